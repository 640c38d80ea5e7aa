//! Kubernetes Events, sent from a bounded queue so that they never delay a release.
//!
//! kube's `Recorder` is not used. It folds Events that share a reason and keeps the first message, and
//! every Event here has the reason `Synced`, so "weight 20" would vanish behind "weight 10".

use std::{
    sync::atomic::{AtomicI64, Ordering},
    time::Duration,
};

use jiff::Timestamp;
use serde_json::json;
use serin_api::{Hook, Kind, crd, shortened};
use serin_egress::Payload;
use serin_notify::{Alerts, Event, EventHooks};
use serin_runtime::{Access, Call, Clock, ErrorClass, Name, Permit, Priority};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use crate::cache::Handle;

const QUEUE: usize = 4096;
const LAST_CALL: Duration = Duration::from_secs(2);

/// One thing to tell an object's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EventMessage {
    is_warning: bool,
    text: String,
}

impl EventMessage {
    pub fn normal(text: impl Into<String>) -> Self {
        Self { is_warning: false, text: crate::record::capped(text.into()) }
    }

    pub fn warning(text: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(text) }
    }
}

/// Whom a notice is about, and who else wants to hear it.
#[derive(Clone)]
pub(crate) struct Audience {
    pub uid: String,
    pub payload: Payload,
    pub hooks: Vec<Hook>,
}

pub(crate) struct Events {
    clock: Clock,
    hooks: Option<EventHooks>,
    /// For Canaries with no event hook of their own.
    global_hook: Option<Hook>,
    queue: Sender<Box<Queued>>,
    /// The nanosecond that named the last Event. Names must be unique, and sort in the order of events.
    last_stamp: AtomicI64,
}

/// The far end of the queue.
pub(crate) struct Outbox(Receiver<Box<Queued>>);

/// An Event in a tenth of the memory of its JSON, since thousands may wait.
struct Queued {
    kind: &'static Kind,
    about: Name,
    uid: String,
    event_message: EventMessage,
    at: Timestamp,
    stamp: i64,
}

impl Events {
    pub fn new(clock: Clock, hooks: Option<EventHooks>, global_hook: Option<Hook>) -> (Self, Outbox) {
        let (queue, outbox) = channel(QUEUE);
        (Self { clock, hooks, global_hook, queue, last_stamp: AtomicI64::new(0) }, Outbox(outbox))
    }

    /// Logs `event_message`, and queues it for the event hooks and as an Event on the Canary.
    pub fn publish(&self, audience: &Audience, event_message: EventMessage) {
        let canary = &audience.payload;
        if let Some(event_hooks) = &self.hooks {
            let own = Some(audience.hooks.clone()).filter(|hooks| !hooks.is_empty());
            let event = Event {
                message: event_message.text.clone(),
                is_warning: event_message.is_warning,
                at: self.clock.now(),
            };
            event_hooks.post(own.unwrap_or_else(|| self.global_hook.iter().cloned().collect()), canary.clone(), event);
        }
        self.record(&crd::CANARY, Name::new(&canary.namespace, &canary.name), &audience.uid, event_message);
    }

    /// Logs `event_message`, and queues it as an Event on the object.
    pub fn record(&self, kind: &'static Kind, about: Name, uid: &str, event_message: EventMessage) {
        if event_message.is_warning {
            tracing::warn!("{}", event_message.text);
        } else {
            tracing::info!("{}", event_message.text);
        }
        let at = self.clock.now();
        self.last_stamp.fetch_max(at.as_nanosecond().try_into().unwrap_or(0), Ordering::Relaxed);
        let stamp = self.last_stamp.fetch_add(1, Ordering::Relaxed);
        if self.queue.try_send(Box::new(Queued { kind, about, uid: uid.to_owned(), event_message, at, stamp })).is_err()
        {
            tracing::warn!("an Event was dropped because too many are waiting to be sent");
        }
    }
}

impl Queued {
    fn call(&self) -> Call {
        let Self { kind, about, uid, event_message, at, stamp } = self;
        let name = Name::new(&about.namespace, &format!("{}.{stamp:x}", shortened(&about.name, 230)));
        let time = format!("{at:.0}");
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name.name},
            "involvedObject": {
                "apiVersion": kind.api_version(),
                "kind": kind.name,
                "namespace": about.namespace,
                "name": about.name,
                "uid": uid,
            },
            "type": if event_message.is_warning { "Warning" } else { "Normal" },
            "reason": "Synced",
            "message": event_message.text,
            "source": {"component": if **kind == crd::CANARY { "flagger" } else { "serin" }},
            "firstTimestamp": time,
            "lastTimestamp": time,
            "count": 1,
        });
        Call::Create(name.at(Kind::EVENT), event)
    }
}

impl Outbox {
    /// Sends Events in order until `stop`, and then those that are still queued.
    pub async fn deliver(
        mut self,
        handle: &Handle,
        events: &Events,
        alerts: Option<&Alerts>,
        stop: impl Future<Output = ()>,
    ) {
        // Alerts end first, since one that fails is an Event.
        let mut stop = std::pin::pin!(async {
            stop.await;
            if let Some(alerts) = alerts
                && tokio::time::timeout(LAST_CALL, alerts.flush()).await.is_err()
            {
                tracing::warn!("some alerts were not sent before the stop");
            }
        });
        let mut access = Access::Unproven;
        loop {
            tokio::select! {
                biased;
                Some(event) = self.0.recv() => send(handle, &event, &mut access).await,
                () = &mut stop => break,
            }
        }
        // The next leader is waiting, and a slow receiver must not keep it.
        if let Some(hooks) = &events.hooks
            && tokio::time::timeout(LAST_CALL, hooks.flush()).await.is_err()
        {
            tracing::warn!("some Events did not reach their hooks before the stop");
        }
    }
}

/// Outlasts a restart of the API server, with the queue waiting behind it. The text is in the log either way.
async fn send(handle: &Handle, event: &Queued, access: &mut Access) {
    let mut pauses = serin_runtime::backoff::bounded();
    let permit = Permit::waiting(Priority::Background);
    while let Err(api_error) = handle.api(&permit).call(event.call()).await {
        if api_error.is_namespace_terminating() {
            return;
        }
        match (access.weigh(api_error.class, tokio::time::Instant::now()), pauses.next()) {
            // It arrived after all.
            (ErrorClass::Conflict, _) => break,
            (ErrorClass::Retriable, Some(pause)) => tokio::time::sleep(pause).await,
            _ => return tracing::warn!("an Event was lost: {api_error}"),
        }
    }
    *access = Access::Granted;
}
