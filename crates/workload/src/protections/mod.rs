//! Copying the protections that select the target's pods, so that they also apply to the primary's, which have another
//! label.
//!
//! Here each protection is a [`Policy`]: a disruption budget, a network or mesh policy, or a monitor. Its *subject* is
//! the pods that it applies to, and its rules may name other pods as *peers*. [`plan`] works out the copies that one
//! primary needs, and the [`Gap`]s that no copy can close.
//!
//! ```text
//! user's policy ─► subject copy ─► peer copy
//!       └──────────────────────────────▲
//! ```
//!
//! Nothing is copied against these arrows, so copies cannot multiply. The second arrow lets one primary reach another.

mod copy;
mod keys;
mod kinds;
mod linkerd;
mod plan;
mod pods;
mod policy;
mod ports;
mod selection;
#[cfg(test)]
mod tests;

pub use self::{
    copy::PolicyCopy,
    keys::{Anchor, Key},
    kinds::{PolicyKind, policy_kinds},
    plan::{Gap, Plan, PolicyLookup, Request, plan},
    pods::Pods,
    policy::Policy,
};

/// On a primary, as `"true"`: copies that restrict its traffic may be made. A primary that has already served without
/// such copies does not have this annotation.
pub const PROTECTED: &str = "serin.dev/protected";

/// On a Canary: the policies to ignore, as `Kind`, `Kind/name` or `Kind/namespace/name`, with commas between them.
pub const IGNORED: &str = "serin.dev/ignore-policies";
