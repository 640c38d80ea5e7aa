//! Tells other systems what happens to a Canary, off the path of its release.
//!
//! ```text
//! Event -> EventHooks::post -> that Canary's queue -> its own task -> Egress -> every event hook
//! ```
//!
//! Delivery is best effort: what fails or overflows is logged, and nothing survives a restart.

mod events;
mod queues;

pub use events::{Event, EventHooks};
