//! From a Canary's spec to its [`Plan`](serin_api::Plan). Nothing here does any I/O.
//!
//! ```text
//! JSON ─► Source ─► defaults ─► what the workload and the router honour ─► validation ─► Plan, with its warnings
//! ```
//!
//! The operator, its admission webhook and `kubectl serin lint` all call [`Source::plan`], so they cannot disagree.
//! An error and a warning each carry the path of their field.

mod defaults;
mod last_good;
mod partial;
mod pipeline;
mod restrictions;
mod source;
mod support;
#[cfg(test)]
mod tests;

pub use self::{partial::PartialSpec, pipeline::Settings, source::Source};
