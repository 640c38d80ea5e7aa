//! `--dry-run`: the real reconciliations against the real cluster, with every write kept in memory and reported.

mod changes;
mod overlay;

use std::{
    future::pending,
    io::{self, Write},
    sync::Arc,
    time::Duration,
};

use futures::future::BoxFuture;
use serin_analysis::{Judgement, Round, Sources};
use serin_api::{Check, Hook};
use serin_egress::Payload;
use serin_runtime::ApiServer;
use tokio::time::{sleep, timeout};

use self::overlay::Overlay;
use crate::{
    backends::{Backends, HookFailure},
    cache::watch_config,
    context::{Context, Queues, Setup},
    reconcile,
};

/// With no call for this long, every Canary is at rest or waits for a time, a check or pods.
const QUIET: Duration = Duration::from_secs(2);

const TIME_LIMIT: Duration = Duration::from_secs(900);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error("cannot register metrics: {0}")]
    Metrics(#[from] prometheus::Error),
    #[error("cannot print the report: {0}")]
    Print(#[from] io::Error),
    #[error("the report is not complete: {0}")]
    Incomplete(String),
}

pub(crate) async fn run(server: ApiServer, setup: Setup) -> Result<(), Error> {
    let overlay = Overlay::new(setup.cluster);
    let (
        context,
        Queues {
            wakes,
            outbox: _unsent,
            needs,
        },
    ) = Context::new(Setup {
        cluster: Box::new(overlay.clone()),
        backends: Box::new(SilentBackends),
        metric_apis: None,
        lease: None,
        event_hooks: None,
        alerts: None,
        ..setup
    })?;
    let context = Arc::new(context);
    tracing::info!("this is a dry run: nothing that follows is written, and no hook or metric backend is called");
    let config = watch_config(context.rediscover.clone());
    let watches = serin_runtime::watch::serve(server, context.handle.clone(), config, needs.watches);
    tokio::spawn(serin_runtime::direct_reads::serve(context.handle.clone(), needs.reads));
    tokio::spawn(reconcile::serve(context.clone(), wakes, pending()));

    let ended = tokio::select! {
        ended = timeout(TIME_LIMIT, until_quiet(&context, &overlay)) => ended,
        watch = watches => return Err(Error::Incomplete(watch.to_string())),
    };
    write!(io::stdout(), "{}", changes::report(&overlay.changes()))?;
    let late = ended
        .err()
        .map(|_| format!("the cluster was still changing after {TIME_LIMIT:?}"));
    let problems = Vec::from_iter(context.cache.blocked_watches().into_iter().chain(late));
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Error::Incomplete(problems.join("; ")))
    }
}

async fn until_quiet(context: &Context, overlay: &Overlay) {
    let mut last = None;
    loop {
        let calls = if context.cache.is_listing() {
            None
        } else {
            overlay.calls_if_idle()
        };
        if calls.is_some() && calls == last {
            return;
        }
        last = calls;
        sleep(QUIET).await;
    }
}

/// Backends that never answer, so that no release advances on the result of a call that was not made.
struct SilentBackends;

impl Backends for SilentBackends {
    fn judge<'a>(&'a self, _: &'a dyn Sources, _: &'a Round) -> BoxFuture<'a, Judgement> {
        Box::pin(pending())
    }

    fn check_reachable<'a>(&'a self, _: &'a dyn Sources, _: &'a [Check]) -> BoxFuture<'a, Result<(), String>> {
        Box::pin(pending())
    }

    fn call_hook<'a>(&'a self, _: &'a Hook, _: &'a Payload) -> BoxFuture<'a, Result<(), HookFailure>> {
        Box::pin(pending())
    }
}
