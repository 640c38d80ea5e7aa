//! What the work queue holds.

use serin_runtime::Name;
use tracing::Span;

/// The object that one reconciliation is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum QueueKey {
    Canary(Name),
    Group(Name),
}

pub(crate) type Waker = serin_runtime::work_queue::Waker<QueueKey>;

impl QueueKey {
    pub fn name(&self) -> &Name {
        let (Self::Canary(name) | Self::Group(name)) = self;
        name
    }

    /// Names it in the log.
    pub fn span(&self) -> Span {
        match self {
            Self::Canary(name) => tracing::error_span!("reconcile", canary = %name),
            Self::Group(name) => tracing::error_span!("reconcile", rollout = %name),
        }
    }
}

/// Where only a name is given to a [`Waker`], it is a Canary's.
impl From<&Name> for QueueKey {
    fn from(canary: &Name) -> Self {
        Self::Canary(canary.clone())
    }
}
