//! `list`, `get` and `history`, which only read.

use std::{
    io::{IsTerminal, Write},
    time::Duration,
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use serin_api::{Activity, crd};

use super::CommandContext;
use crate::{
    args::Scope,
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
    output::{self, Format, Level, Page, plain},
    rollout::Rollout,
    view::{self, Freeze, Release, RolloutSummary, Summary, text},
};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The most time that a round of checks is expected to take.
const SLOWEST_ROUND: Duration = Duration::from_secs(120);

pub async fn list(cluster: &Cluster, scope: &Scope, only_rollouts: bool, format: Option<Format>) -> Result<()> {
    let summaries = |all: Vec<Value>| Vec::from_iter(all.into_iter().map(|it| RolloutSummary::of(&Rollout::new(it))));
    let rollouts_page = |rows: &Vec<_>| text::list_rollouts(rows, scope.all_namespaces, Timestamp::now());
    if only_rollouts {
        return output::show(
            format,
            &summaries(cluster.list(crd::ROLLOUT, &scope.selector).await?),
            rollouts_page,
        );
    }
    let canaries = cluster.list(crd::CANARY, &scope.selector).await?;
    let rows = Vec::from_iter(canaries.into_iter().map(|json| Summary::of(&Canary::new(json))));
    if rows.is_empty() && format.is_none() {
        output::print_stderr([plain(format_args!("No Canaries {}.", cluster.scope_phrase()))]);
    } else {
        output::show(format, &rows, |rows| {
            text::list(rows, scope.all_namespaces, Timestamp::now())
        })?;
    }
    if format.is_none() {
        let rollouts = summaries(view::list_optional(cluster, crd::ROLLOUT, &scope.selector).await?);
        if !rollouts.is_empty() {
            output::print("\n").and_then(|()| output::show(None, &rollouts, rollouts_page))?;
        }
        let freezes = Vec::from_iter(
            view::list_optional(cluster, crd::FREEZE, "")
                .await?
                .iter()
                .map(Freeze::of),
        );
        Freeze::notice(&freezes)
            .into_iter()
            .for_each(|notice| output::print_message(Level::Warning, notice));
    }
    Ok(())
}

pub(super) async fn get(
    CommandContext {
        cluster,
        canary,
        format,
    }: CommandContext,
    watch: bool,
) -> Result<()> {
    let shown = Release::read(&cluster, &canary).await?;
    if is_overdue(&canary) {
        output::print_message(
            Level::Warning,
            "the next round of checks is overdue, so this may be out of date. Is serin running?",
        );
    }
    let reload = async || Release::read(&cluster, &canary.reload(&cluster).await?).await;
    show(shown, text::release, format, watch.then_some(reload)).await
}

/// Prints `shown`. With `reload`, keeps reading it and shows each change.
pub(super) async fn show<T: PartialEq + Serialize>(
    mut shown: T,
    text: fn(&T) -> Page,
    format: Option<Format>,
    reload: Option<impl AsyncFn() -> Result<T>>,
) -> Result<()> {
    let Some(reload) = reload else {
        return output::show(format, &shown, text);
    };
    loop {
        start_frame(format)?;
        output::show(format, &shown, text)?;
        shown = next_change(&shown, &reload).await?;
    }
}

/// While a canary has traffic, each round of checks writes the status.
fn is_overdue(canary: &Canary) -> bool {
    let is_checked =
        canary.summary.activity == Activity::Analysing && canary.status.step > Some(0) && !canary.is_suspended();
    let (Ok(plan), Some(written)) = (&canary.plan, &canary.status.last_transition_time) else {
        return false;
    };
    let since_last_write = Timestamp::now().duration_since(written.0).unsigned_abs();
    is_checked && since_last_write > 2 * plan.rules.interval + plan.rules.warm_up + SLOWEST_ROUND
}

async fn next_change<T: PartialEq>(shown: &T, read: &impl AsyncFn() -> Result<T>) -> Result<T> {
    let mut has_warned = false;
    loop {
        tokio::time::sleep(REFRESH_INTERVAL).await;
        match read().await {
            Ok(now) if now != *shown || has_warned => return Ok(now),
            Err(Error::Unavailable(why)) if !has_warned => {
                output::print_message(Level::Warning, format_args!("this is out of date: {why}"));
                has_warned = true;
            }
            Ok(_) | Err(Error::Unavailable(_)) => {}
            Err(error) => return Err(error),
        }
    }
}

fn start_frame(format: Option<Format>) -> Result<()> {
    match format {
        // Written past anstream, which under `NO_COLOR` would strip the codes that clear the screen too.
        None if std::io::stdout().is_terminal() => drop(std::io::stdout().write_all(b"\x1b[H\x1b[J")),
        None | Some(Format::Yaml) => output::print("---\n")?,
        Some(Format::Json) => {}
    }
    Ok(())
}

pub(super) async fn history(
    CommandContext {
        cluster,
        canary,
        format,
    }: CommandContext,
) -> Result<()> {
    if serin_workload::of(canary.binding()?.kind)
        .properties()
        .keeps_own_history
    {
        return Err(Error::Failed(
            "Knative keeps its own revisions: run `kubectl get revisions`".into(),
        ));
    }
    let entries = view::history::read(&cluster, &canary).await?;
    output::show(format, &entries, |entries| text::history(entries, Timestamp::now()))
}
