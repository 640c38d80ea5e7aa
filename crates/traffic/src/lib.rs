//! The Services and routes for a given split of traffic. Nothing here does any I/O.
//!
//! ```text
//! App + Split ─► lanes ─► a Router's own schema ─► Object ─► merged into the live object
//! ```
//!
//! A [`Router`] declares what it can do and renders its own objects. [`Object::applied_to`] is the one path by which
//! any of them is created, adopted, repaired, handed back or removed.

mod acceptance;
pub mod admission;
mod app;
mod lanes;
mod lookup;
mod object;
mod original;
mod ports;
mod replaced;
mod routed_app;
mod routers;
mod services;
#[cfg(test)]
mod tests;

use self::routed_app::RoutedApp;
pub use self::{
    app::{App, Cookies, Found, Reference, Revisions, Settings},
    lookup::{IN_ANY_NAMESPACE, LookedUp, Lookup, lookup_keys, optional_kinds},
    object::{Object, stop_flux},
    original::{is_adopted, is_selector_reset, users_selector},
    ports::without_new_node_ports,
    replaced::edited_routes,
    routers::{CANARY_ANNOTATIONS, Router},
    services::{LiveServices, OtherService},
};
