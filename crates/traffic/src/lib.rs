//! The Services and routes for a given split of traffic. Nothing here does any I/O.
//!
//! A [`Router`] says what it can do and renders its own objects. [`Object::laid_over`] is the one path by which
//! any of them is created, adopted or repaired.

mod object;
mod routers;
mod services;
#[cfg(test)]
mod tests;

use serin_api::{Binding, Owner, Selector, ServicePlan, Split};

pub use self::{object::Object, routers::Router, services::lost_ports};

/// The application whose traffic is routed.
#[derive(Clone, Copy, Debug)]
pub struct App<'a> {
    /// Its Canary.
    pub owner: &'a Owner,
    /// The names of its objects come from here.
    pub binding: &'a Binding,
    /// Its Services.
    pub service: &'a ServicePlan,
    /// The label that tells its two sides apart.
    pub selector: &'a Selector,
}

impl App<'_> {
    /// The two Services that each select one side, whatever the split.
    pub fn side_services(&self) -> [Object; 2] {
        services::for_sides(self)
    }

    /// The objects that decide where traffic goes: the router's, and the main Service.
    pub fn routing(&self, router: &Router, split: Split) -> Vec<Object> {
        let mut objects = (router.render)(self, split);
        objects.push(services::main(self, split));
        objects
    }
}
