//! Tells other systems what happens to a Canary, in the background, so that no release waits for it.
//!
//! ```text
//! Event -> EventHooks::post -> that Canary's queue -> its own task -> Egress -> every event hook
//! Alert -> Alerts::post -----> a queue for each receiver -> its own task -> AlertContext::chat -> Limiter -> Egress
//! ```
//!
//! Delivery is best effort: what fails or overflows is reported, and nothing survives a restart.

mod alerts;
mod chat;
mod events;
mod pacing;
mod queues;
mod retired;

pub use alerts::{Alert, AlertContext, Alerts, Loss};
pub use chat::{BadSetting, Chat, ChatSettings};
pub use events::{Event, EventHooks};
