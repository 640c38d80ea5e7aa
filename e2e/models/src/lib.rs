//! The rules of the controllers that serin works beside, for tests that do not run the real ones.
//!
//! A model does no I/O, reads no clock and shares no code with serin. Its caller stores the objects, says what time it
//! is, and decides how long a pod takes to start.

pub mod autoscaler;
pub mod daemon_set;
pub mod deployment;
pub mod job;
pub mod keda;
mod pod;
pub mod stateful_set;
mod strategy;

pub use self::{pod::Pod, strategy::Strategy};

fn count(value: &serde_json::Value) -> Option<u32> {
    value.as_u64()?.try_into().ok()
}
