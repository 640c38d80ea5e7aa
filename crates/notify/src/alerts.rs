//! Sends a Canary's alerts to its chats.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::BoxFuture;
use serin_api::{Recipient, Recipients, resources::Severity};
use serin_egress::Egress;
use tokio::runtime::Handle;

use crate::{
    Chat,
    chat::Address,
    pacing::Limiters,
    queues::{Pushed, Queues},
    retired::RetiredAddressWarnings,
};

/// For each Canary and receiver. A release has two alerts, and one more for each wait at a gate.
const QUEUE_LENGTH: usize = 32;
/// Between two posts to one address. Slack and Google Chat take one a second.
const SPACING: Duration = Duration::from_secs(1);
/// The pause before each retry, as a multiple of [`SPACING`], unless the receiver sends a `Retry-After`.
const RETRY_PAUSES: [u32; 5] = [1, 2, 4, 8, 16];
/// The most of a `Retry-After` that is honoured.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

/// A message about a Canary, for people to read. Only its static strings are trusted to be free of markup.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alert {
    /// The Canary's namespace.
    pub namespace: String,
    /// The Canary's name.
    pub name: String,
    /// Decides who receives it, and its colour.
    pub severity: Severity,
    /// What happened.
    pub headline: &'static str,
    /// What completes the headline, such as a cause.
    pub detail: Option<String>,
    /// Facts to list beneath, each with its title. Services' limits leave room for four.
    pub fields: Vec<(&'static str, String)>,
}

/// What a delivery needs of the cluster that the Canary is in.
pub trait AlertContext: Send + Sync + 'static {
    /// The chat that `recipient`'s AlertProvider names now, or none if its address is empty.
    fn chat<'a>(&'a self, recipient: &'a Recipient) -> BoxFuture<'a, Result<Option<Chat>, String>>;

    /// Reports an alert that did not reach one of its receivers. `problem` holds no secret.
    fn report_loss(&self, loss: Loss, problem: String);
}

/// How an alert was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Its queue was full, and it was the oldest.
    Dropped,
    /// Its AlertProvider is missing or cannot be used.
    Unaddressed,
    /// Its receiver did not take it.
    Undelivered,
}

impl Loss {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::Dropped, Self::Unaddressed, Self::Undelivered];

    /// Its name in a metric's label.
    pub fn label(self) -> &'static str {
        match self {
            Self::Dropped => "dropped",
            Self::Unaddressed => "unaddressed",
            Self::Undelivered => "undelivered",
        }
    }
}

/// Delivers alerts in order for each Canary and receiver, and within its rate limit. Clones share the queues.
#[derive(Clone)]
pub struct Alerts(Arc<Inner>);

struct Inner {
    egress: Egress,
    global: Option<Chat>,
    cluster: Option<String>,
    queues: Queues<QueueKey, Delivery>,
    retired: RetiredAddressWarnings,
    limiters: Limiters<Address>,
    spacing: Duration,
}

/// A namespace and a name.
pub(crate) type NamespacedName = (String, String);

/// A Canary, and an AlertProvider or else the global receiver. Each has a queue, so that none waits for another.
type QueueKey = (NamespacedName, Option<NamespacedName>);

/// An alert, as all of its deliveries share it.
struct SharedAlert {
    alert: Alert,
    context: Box<dyn AlertContext>,
    /// Whether it has gone to the global receiver because a listed one failed.
    is_forwarded: AtomicBool,
}

struct Delivery {
    shared: Arc<SharedAlert>,
    /// With none, it is for the global receiver.
    recipient: Option<Recipient>,
}

impl Delivery {
    fn key(&self) -> QueueKey {
        let Alert { namespace, name, .. } = &self.shared.alert;
        ((namespace.clone(), name.clone()), self.recipient.as_ref().map(provider))
    }
}

impl Alerts {
    /// `global` gets the alerts of Canaries that list no recipient, and those that did not reach a listed one.
    /// `cluster` is named in every alert.
    pub fn new(egress: Egress, global: Option<Chat>, cluster: Option<String>) -> Self {
        Self::with_spacing(egress, global, cluster, SPACING)
    }

    /// The same, with another time between posts, so that a test need not wait out the real one.
    pub fn with_spacing(egress: Egress, global: Option<Chat>, cluster: Option<String>, spacing: Duration) -> Self {
        let (queues, limiters) = (Queues::new(QUEUE_LENGTH), Limiters::new(spacing));
        let retired = RetiredAddressWarnings::default();
        if let Some(global) = &global {
            retired.warn_once(None, global);
        }
        Self(Arc::new(Inner {
            egress,
            global,
            cluster,
            queues,
            retired,
            limiters,
            spacing,
        }))
    }

    /// Queues `alert` for those of `recipients` that want it, and returns at once. If a receiver's queue is full, its
    /// oldest alert is dropped. Call it from within a Tokio runtime, on which the delivery then runs.
    pub fn post(&self, mut alert: Alert, recipients: Recipients, context: impl AlertContext) {
        let receivers = match recipients {
            Recipients::Global if self.0.global.is_none() => Vec::new(),
            Recipients::Global => vec![None],
            Recipients::Listed(list) => {
                // Two entries for one provider would post the same alert to the same chat.
                let mut seen = BTreeSet::new();
                let wanted = list
                    .into_iter()
                    .filter(|it| it.severity <= alert.severity && seen.insert(provider(it)));
                wanted.map(Some).collect()
            }
        };
        if receivers.is_empty() {
            return;
        }
        let Ok(runtime) = Handle::try_current() else {
            return context.report_loss(
                Loss::Dropped,
                "An alert was dropped: there is no runtime to deliver it".into(),
            );
        };
        alert
            .fields
            .splice(..0, self.0.cluster.clone().map(|cluster| ("Cluster", cluster)));
        let shared = Arc::new(SharedAlert {
            alert,
            context: Box::new(context),
            is_forwarded: false.into(),
        });
        for recipient in receivers {
            self.queue(
                &runtime,
                Delivery {
                    shared: shared.clone(),
                    recipient,
                },
            );
        }
    }

    /// Waits until every alert has been delivered or given up on. A shutdown should put its own deadline on that.
    pub async fn flush(&self) {
        self.0.queues.wait_until_idle().await;
    }

    fn queue(&self, runtime: &Handle, delivery: Delivery) {
        let (key, shared) = (delivery.key(), delivery.shared.clone());
        match self.0.queues.push(key.clone(), delivery) {
            Pushed::First => drop(runtime.spawn(self.clone().deliver(runtime.clone(), key))),
            Pushed::Queued => {}
            Pushed::DroppedOldest => shared.context.report_loss(
                Loss::Dropped,
                "An alert was dropped: its receiver is too far behind".into(),
            ),
        }
    }

    async fn deliver(self, runtime: Handle, key: QueueKey) {
        while let Some(Delivery { shared, recipient }) = self.0.queues.next(&key) {
            let Err((loss, problem)) = self.send_to(recipient.as_ref(), &shared, &key).await else {
                continue;
            };
            let label = recipient
                .as_ref()
                .map_or("the global receiver", |recipient| &recipient.label);
            shared
                .context
                .report_loss(loss, format!("Alert to {label} failed: {problem}"));
            let can_forward = recipient.is_some() && self.0.global.is_some();
            // Only the first listed receiver that fails forwards it.
            if can_forward && !shared.is_forwarded.swap(true, Ordering::Relaxed) {
                self.queue(
                    &runtime,
                    Delivery {
                        shared,
                        recipient: None,
                    },
                );
            }
        }
    }

    async fn send_to(
        &self,
        recipient: Option<&Recipient>,
        shared: &SharedAlert,
        key: &QueueKey,
    ) -> Result<(), (Loss, String)> {
        let chat = match recipient {
            Some(recipient) => shared
                .context
                .chat(recipient)
                .await
                .map_err(|problem| (Loss::Unaddressed, problem))?,
            None => self.0.global.clone(),
        };
        let Some(chat) = chat else { return Ok(()) };
        self.0.retired.warn_once(recipient.map(provider), &chat);
        self.send(&chat, &shared.alert, key)
            .await
            .map_err(|problem| (Loss::Undelivered, problem))
    }

    /// Tries until `chat` takes the alert, refuses it for good, or has had its attempts.
    async fn send(&self, chat: &Chat, alert: &Alert, key: &QueueKey) -> Result<(), String> {
        let (limiter, mut pauses) = (self.0.limiters.of(chat.address()), RETRY_PAUSES.into_iter());
        loop {
            limiter.acquire(self.wait_until_urgent(alert, key)).await;
            let Err(failure) = chat.send(&self.0.egress, alert).await else {
                return Ok(());
            };
            if !failure.is_transient {
                return Err(failure.problem);
            }
            let Some(spacings) = pauses.next() else {
                return Err(failure.problem);
            };
            limiter.pause(
                failure
                    .retry_after
                    .unwrap_or(self.0.spacing * spacings)
                    .min(LONGEST_PAUSE),
            );
        }
    }

    /// Completes once `alert` is urgent: its severity is `Error`, or such an alert is queued behind it.
    async fn wait_until_urgent(&self, alert: &Alert, key: &QueueKey) {
        if alert.severity != Severity::Error {
            self.0
                .queues
                .wait_for_item(key, |later| later.shared.alert.severity == Severity::Error)
                .await;
        }
    }
}

fn provider(recipient: &Recipient) -> NamespacedName {
    (recipient.namespace.clone(), recipient.provider.clone())
}
