//! Posts a Canary's events to its event hooks.

use std::sync::Arc;

use futures::future::join_all;
use jiff::Timestamp;
use serin_api::Hook;
use serin_egress::{Egress, Payload};
use tokio::runtime::Handle;
use tracing::warn;

use crate::queues::{Pushed, Queues};

/// For each Canary. A whole release seldom has this many events.
const QUEUE_LENGTH: usize = 64;

/// Something that happened to a Canary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    /// What happened.
    pub message: String,
    /// Whether its type is `Warning` and not `Normal`.
    pub is_warning: bool,
    /// When it happened, which may be well before it is delivered.
    pub at: Timestamp,
}

/// Delivers events in order for each Canary, and with no Canary waiting on another. Clones share the queues.
#[derive(Clone, Debug)]
pub struct EventHooks {
    egress: Egress,
    queues: Arc<Queues<CanaryKey, Delivery>>,
}

/// A namespace and a name.
type CanaryKey = (String, String);

#[derive(Debug)]
struct Delivery {
    hooks: Vec<Hook>,
    payload: Payload,
}

impl EventHooks {
    /// Starts no task until there is something to deliver.
    pub fn new(egress: Egress) -> Self {
        Self {
            egress,
            queues: Arc::new(Queues::new(QUEUE_LENGTH)),
        }
    }

    /// Queues `event` for each of `hooks`, and returns at once. If the Canary's queue is full, its oldest event is
    /// dropped. Call it from within a Tokio runtime, on which the delivery then runs.
    pub fn post(&self, mut hooks: Vec<Hook>, payload: Payload, event: Event) {
        if hooks.is_empty() {
            return;
        }
        let canary = (payload.namespace.clone(), payload.name.clone());
        let Ok(runtime) = Handle::try_current() else {
            warn!(
                namespace = canary.0,
                canary = canary.1,
                "dropped an event: there is no runtime to deliver it"
            );
            return;
        };
        let metadata = event.metadata();
        for hook in &mut hooks {
            hook.metadata.extend(metadata.clone());
        }
        match self.queues.push(canary.clone(), Delivery { hooks, payload }) {
            Pushed::First => drop(runtime.spawn(self.clone().deliver(canary))),
            Pushed::Queued => {}
            Pushed::DroppedOldest => {
                warn!(
                    namespace = canary.0,
                    canary = canary.1,
                    "dropped an event: the event hooks are too far behind"
                );
            }
        }
    }

    /// Waits until every event has been delivered or given up on. Slow receivers can make that long, so a shutdown
    /// should put its own deadline on it.
    pub async fn flush(&self) {
        self.queues.wait_until_idle().await;
    }

    async fn deliver(self, canary: CanaryKey) {
        while let Some(Delivery { hooks, payload }) = self.queues.next(&canary) {
            join_all(hooks.iter().map(|hook| self.call(hook, &payload))).await;
        }
    }

    async fn call(&self, hook: &Hook, payload: &Payload) {
        if let Err(error) = self.egress.call_hook(hook, payload).await {
            warn!(namespace = payload.namespace, canary = payload.name, hook = hook.name, %error, "event hook failed");
        }
    }
}

impl Event {
    fn metadata(self) -> [(String, String); 3] {
        let [message, r#type, timestamp] = Hook::EVENT_KEYS.map(String::from);
        [
            (message, self.message),
            (r#type, if self.is_warning { "Warning" } else { "Normal" }.into()),
            (timestamp, self.at.as_millisecond().to_string()),
        ]
    }
}
