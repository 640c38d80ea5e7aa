//! Kubernetes Events, sent from a bounded queue so that they never delay a release.
//!
//! kube's `Recorder` is not used. It folds Events that share a reason and keeps the first message, and
//! every Event here has the reason `Synced`, so "weight 20" would vanish behind "weight 10".

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicI64, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use serde_json::json;
use serin_api::{Hook, Kind, crd, shortened};
use serin_egress::Payload;
use serin_notify::{Alerts, Event, EventHooks};
use serin_runtime::{Access, Call, Clock, ErrorClass, Name, Permit, Priority};
use smol_str::SmolStr;
use tokio::sync::{
    OwnedSemaphorePermit, Semaphore,
    mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
};

use crate::cache::Handle;

/// The most Events that wait to be sent.
const QUEUE_CAPACITY: usize = 4096;
const NAMESPACES_AT_ONCE: usize = 16;
/// How long hooks and alerts may delay a stop.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// One thing to tell an object's owner.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct EventMessage {
    is_warning: bool,
    text: String,
}

impl EventMessage {
    pub fn normal(text: impl Into<String>) -> Self {
        Self {
            is_warning: false,
            text: crate::record::truncated(text.into()),
        }
    }

    pub fn warning(text: impl Into<String>) -> Self {
        Self {
            is_warning: true,
            ..Self::normal(text)
        }
    }
}

/// The Canary that an Event is about, and its event hooks.
#[derive(Clone)]
pub(crate) struct EventDestination {
    pub uid: String,
    pub payload: Payload,
    pub hooks: Vec<Hook>,
}

pub(crate) struct Events {
    clock: Clock,
    hooks: Option<EventHooks>,
    /// For Canaries with no event hook of their own.
    global_hook: Option<Hook>,
    queue: UnboundedSender<Box<Queued>>,
    /// One permit for each Event that may still be queued.
    room: Arc<Semaphore>,
    /// The nanosecond that named the last Event. Names must be unique, and sort in the order of events.
    last_stamp: AtomicI64,
}

/// The receiving end of the queue.
pub(crate) struct Outbox(UnboundedReceiver<Box<Queued>>);

/// An Event in a tenth of the memory of its JSON, since thousands may wait.
struct Queued {
    kind: &'static Kind,
    about: Name,
    uid: String,
    event_message: EventMessage,
    at: Timestamp,
    stamp: i64,
    _room: OwnedSemaphorePermit,
}

impl Events {
    pub fn new(clock: Clock, hooks: Option<EventHooks>, global_hook: Option<Hook>) -> (Self, Outbox) {
        let (queue, outbox) = unbounded_channel();
        let room = Arc::new(Semaphore::new(QUEUE_CAPACITY));
        (
            Self {
                clock,
                hooks,
                global_hook,
                queue,
                room,
                last_stamp: AtomicI64::new(0),
            },
            Outbox(outbox),
        )
    }

    /// Logs `event_message`, and queues it for the event hooks and as an Event on the Canary.
    pub fn publish(&self, event_destination: &EventDestination, event_message: EventMessage) {
        let canary = &event_destination.payload;
        if let Some(event_hooks) = &self.hooks {
            let own = Some(event_destination.hooks.clone()).filter(|hooks| !hooks.is_empty());
            let event = Event {
                message: event_message.text.clone(),
                is_warning: event_message.is_warning,
                at: self.clock.now(),
            };
            event_hooks.post(
                own.unwrap_or_else(|| self.global_hook.iter().cloned().collect()),
                canary.clone(),
                event,
            );
        }
        self.record(
            &crd::CANARY,
            Name::new(&canary.namespace, &canary.name),
            &event_destination.uid,
            event_message,
        );
    }

    /// Logs `event_message`, and queues it as an Event on the object.
    pub fn record(&self, kind: &'static Kind, about: Name, uid: &str, event_message: EventMessage) {
        if event_message.is_warning {
            tracing::warn!("{}", event_message.text);
        } else {
            tracing::info!("{}", event_message.text);
        }
        let at = self.clock.now();
        self.last_stamp
            .fetch_max(at.as_nanosecond().try_into().unwrap_or(0), Ordering::Relaxed);
        let stamp = self.last_stamp.fetch_add(1, Ordering::Relaxed);
        let Ok(_room) = self.room.clone().try_acquire_owned() else {
            return tracing::warn!("an Event was dropped because too many are waiting to be sent");
        };
        // The receiver is gone only when the operator is stopping.
        let _ = self.queue.send(Box::new(Queued {
            kind,
            about,
            uid: uid.to_owned(),
            event_message,
            at,
            stamp,
            _room,
        }));
    }
}

impl Queued {
    fn call(&self) -> Call {
        let Self {
            kind,
            about,
            uid,
            event_message,
            at,
            stamp,
            ..
        } = self;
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
    /// Sends Events until `stop`, and then those that are still queued. Those of one namespace go in order, and an
    /// admission webhook that hangs there holds up no other.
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
                && tokio::time::timeout(FLUSH_TIMEOUT, alerts.flush()).await.is_err()
            {
                tracing::warn!("some alerts were not sent before the stop");
            }
        });
        let senders = Semaphore::new(NAMESPACES_AT_ONCE);
        let access = Mutex::new(Access::Unproven);
        // A namespace is here for as long as one of its Events is being sent.
        let mut waiting: BTreeMap<SmolStr, VecDeque<Box<Queued>>> = BTreeMap::new();
        let mut sending = FuturesUnordered::new();
        let send_one = async |event: Box<Queued>| {
            let _sender = senders.acquire().await;
            send(handle, &event, &access).await;
            event.about.namespace
        };
        let mut is_stopping = false;
        loop {
            tokio::select! {
                biased;
                Some(namespace) = sending.next() => match waiting.get_mut(&namespace).and_then(VecDeque::pop_front) {
                    Some(event) => sending.push(send_one(event)),
                    None => drop(waiting.remove(&namespace)),
                },
                Some(event) = self.0.recv() => match waiting.get_mut(&event.about.namespace) {
                    Some(later) => later.push_back(event),
                    None => {
                        waiting.insert(event.about.namespace.clone(), VecDeque::new());
                        sending.push(send_one(event));
                    }
                },
                () = &mut stop, if !is_stopping => is_stopping = true,
            }
            if is_stopping && sending.is_empty() && self.0.is_empty() {
                break;
            }
        }
        // The next leader is waiting, and a slow receiver must not keep it.
        if let Some(hooks) = &events.hooks
            && tokio::time::timeout(FLUSH_TIMEOUT, hooks.flush()).await.is_err()
        {
            tracing::warn!("some Events did not reach their hooks before the stop");
        }
    }
}

/// Retries for long enough to outlast a restart of the API server, while its namespace's later Events wait. The text is
/// in the log either way.
async fn send(handle: &Handle, event: &Queued, access: &Mutex<Access>) {
    let mut pauses = serin_runtime::backoff::bounded();
    let permit = Permit::waiting(Priority::Background);
    while let Err(api_error) = handle.api(&permit).call(event.call()).await {
        if api_error.is_namespace_terminating() {
            return;
        }
        let class = lock(access).weigh(api_error.class, tokio::time::Instant::now());
        match (class, pauses.next()) {
            // It arrived after all.
            (ErrorClass::Conflict, _) => break,
            (ErrorClass::Retriable, Some(pause)) => tokio::time::sleep(pause).await,
            _ => return tracing::warn!("an Event was lost: {api_error}"),
        }
    }
    *lock(access) = Access::Granted;
}

fn lock(access: &Mutex<Access>) -> MutexGuard<'_, Access> {
    access.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::{FutureExt, future::BoxFuture};
    use serde_json::Value;
    use serin_runtime::{ApiError, Cluster, RateLimiter};

    use super::*;

    /// Never answers in the namespace `hung`, and reports the other Events.
    struct Server(UnboundedSender<Value>);

    impl Cluster for Server {
        fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
            match call {
                Call::Create(to, event) if to.name.namespace != "hung" => {
                    self.0.send(event["message"].clone()).unwrap();
                    async { Ok(event) }.boxed()
                }
                _ => pending().boxed(),
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_that_hangs_holds_up_no_other_namespace_and_each_keeps_its_order() {
        let (events, outbox) = Events::new(Clock::new(Timestamp::now), None, None);
        for (namespace, text) in [("hung", "a"), ("shop", "b"), ("hung", "c"), ("shop", "d")] {
            events.record(
                &crd::CANARY,
                Name::new(namespace, "web"),
                "1",
                EventMessage::normal(text),
            );
        }
        let (created, mut messages) = unbounded_channel();
        let handle = Handle {
            cluster: Box::new(Server(created)),
            cache: crate::cache::for_test().0.0,
            rate_limiter: RateLimiter::new(None),
            lease: None,
            observer: Arc::new(()),
        };
        tokio::time::timeout(FLUSH_TIMEOUT, outbox.deliver(&handle, &events, None, pending()))
            .await
            .unwrap_err();
        assert_eq!(
            Vec::from_iter(std::iter::from_fn(|| messages.try_recv().ok())),
            ["b", "d"]
        );
    }
}
