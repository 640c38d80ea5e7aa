//! The interface through which metric backends and users' hooks are called.

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use serin_analysis::{Judgement, Providers, Round, Sources};
use serin_api::{Check, Hook};
use serin_egress::{Egress, Payload};

/// The calls that tasks make outside the cluster. Every call ends within a deadline.
pub trait Backends: Send + Sync {
    /// Runs one round of checks.
    fn judge<'a>(&'a self, sources: &'a dyn Sources, round: &'a Round) -> BoxFuture<'a, Judgement>;

    /// Whether the backends of `checks` answer at all.
    fn check_reachable<'a>(
        &'a self,
        sources: &'a dyn Sources,
        checks: &'a [Check],
    ) -> BoxFuture<'a, Result<(), String>>;

    /// Succeeds if the hook says yes.
    fn call_hook<'a>(&'a self, hook: &'a Hook, payload: &'a Payload) -> BoxFuture<'a, Result<(), HookFailure>>;
}

/// A hook that did not say yes.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct HookFailure {
    /// What went wrong, for the status.
    pub message: String,
    /// Whether the hook itself said no. Otherwise no answer arrived.
    pub is_answer: bool,
}

/// [`Backends`] over HTTP.
pub(crate) struct HttpBackends {
    egress: Egress,
    providers: Providers,
}

impl HttpBackends {
    pub fn new(egress: Egress) -> Self {
        Self {
            providers: Providers::new(egress.clone()),
            egress,
        }
    }
}

impl Backends for HttpBackends {
    fn judge<'a>(&'a self, sources: &'a dyn Sources, round: &'a Round) -> BoxFuture<'a, Judgement> {
        serin_analysis::judge(&self.providers, sources, round).boxed()
    }

    fn check_reachable<'a>(
        &'a self,
        sources: &'a dyn Sources,
        checks: &'a [Check],
    ) -> BoxFuture<'a, Result<(), String>> {
        serin_analysis::check_reachable(&self.providers, sources, checks)
            .map_err(|error| error.message)
            .boxed()
    }

    fn call_hook<'a>(&'a self, hook: &'a Hook, payload: &'a Payload) -> BoxFuture<'a, Result<(), HookFailure>> {
        let call = self.egress.call_hook(hook, payload);
        call.map_err(|error| HookFailure {
            is_answer: error.is_answer(),
            message: error.to_string(),
        })
        .boxed()
    }
}
