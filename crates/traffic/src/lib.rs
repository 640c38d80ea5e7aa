//! The Services and routes for a given split of traffic. Nothing here does any I/O.
//!
//! A [`Router`] says what it can do and renders its own objects. [`Object::laid_over`] is the one path by which
//! any of them is created, adopted, repaired or handed back.

mod object;
mod routers;
mod services;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};
use serin_api::{Binding, ContainerPort, Kind, Owner, Selector, ServicePlan, Side, Split, resources::TargetKind};

use self::object::Parting;
pub use self::{
    object::{Object, port_after_hand_back},
    routers::Router,
    services::lost_ports,
};

/// The application whose traffic is routed.
#[derive(Clone, Copy, Debug)]
pub struct App<'a> {
    /// Its Canary.
    pub owner: &'a Owner,
    /// The names of its objects come from here.
    pub binding: &'a Binding,
    /// Its Services.
    pub service: &'a ServicePlan,
    /// The label that tells its two sides apart, unless no workload is left to say.
    pub selector: Option<&'a Selector>,
    /// The ports that the primary's containers declare.
    pub stable_ports: &'a [ContainerPort],
    /// The ports that the target's containers declare.
    pub candidate_ports: &'a [ContainerPort],
    /// The target's uid, if it exists. It inherits what still serves when the Canary goes.
    pub target_uid: Option<&'a str>,
    /// The main Service's port after a hand-back, where that is known.
    pub own_port: Option<u64>,
}

impl App<'_> {
    /// The two Services that each select one side, whatever the split.
    pub fn side_services(&self) -> Vec<Object> {
        if self.has_services() { services::for_sides(self).into() } else { Vec::new() }
    }

    /// The objects that decide where traffic goes: the router's, and the main Service.
    pub fn routing(&self, router: &Router, split: Split) -> Vec<Object> {
        let mut objects = (router.render)(self, split);
        objects.extend(self.has_services().then(|| services::main(self, split)));
        if split == Split::HandedBack {
            let kind = Kind::from(self.binding.kind);
            let heir = self.target_uid.map(|uid| {
                json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": self.binding.target, "uid": uid})
            });
            let ours = [Side::Stable, Side::Candidate].map(|side| self.binding.service_of(side));
            let part = |heir: Option<Value>| {
                let parting = Some(Parting { heir, doomed: ours.clone() });
                move |object| Object { parting: parting.clone(), ..object }
            };
            // The sides' Services have no heir: ours are deleted, and the user's are given back.
            return objects
                .into_iter()
                .map(part(heir))
                .chain(self.side_services().into_iter().map(part(None)))
                .collect();
        }
        objects
    }

    /// A Service target is the main Service, and its two copies are the sides.
    fn has_services(&self) -> bool {
        self.binding.kind != TargetKind::Service
    }
}
