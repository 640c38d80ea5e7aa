//! The commands that take `rollout/NAME`. Requests go to the group's members, since a group only follows them.

use std::time::Duration;

use futures::future::try_join_all;
use serin_api::{
    Action, Revision,
    resources::{MemberState, Phase},
};

use super::{CommandContext, requests, show, status::AppliedTarget, waiter::Waiter};
use crate::{
    args::{Command, RequestArgs},
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
    output::{self, Format, Page, Tone},
    rollout::Rollout,
    view::{RolloutDetails, RolloutSummary, Summary, text},
};

pub(super) async fn run(cluster: &Cluster, name: &str, command: &Command, format: Option<Format>) -> Result<()> {
    let rollout = Rollout::named(cluster, name).await?;
    let ask = async |action, asked: &RequestArgs| match asked.revision {
        Some(_) => Err(Error::Failed("--revision is for one Canary; name the member".into())),
        None => request(cluster, &rollout, action, format).await,
    };
    match command {
        Command::Get { watch, .. } => {
            let reload = async || RolloutDetails::read(cluster, &rollout.reload(cluster).await?).await;
            show::show(
                RolloutDetails::read(cluster, &rollout).await?,
                text::rollout,
                format,
                watch.then_some(reload),
            )
            .await
        }
        Command::Status { timeout, .. } => status(cluster, &rollout, *timeout, format).await,
        Command::Abort(asked) => ask(Action::Abort, asked).await,
        Command::Retry(asked) => ask(Action::Retry, asked).await,
        Command::Approve(asked) => ask(Action::Approve, asked).await,
        Command::Promote(asked) => ask(Action::Promote, asked).await,
        Command::Suspend(_) | Command::Resume(_) => {
            for (_, canary) in rollout.members(cluster).await? {
                let context = CommandContext {
                    cluster: cluster.clone(),
                    canary,
                    format,
                };
                requests::suspend(context, matches!(command, Command::Suspend(_))).await?;
            }
            Ok(())
        }
        _ => Err(Error::Failed(format!(
            "that is for one Canary; `kubectl serin get rollout/{name}` lists the members"
        ))),
    }
}

async fn request(cluster: &Cluster, rollout: &Rollout, action: Action, format: Option<Format>) -> Result<()> {
    let details = RolloutDetails::read(cluster, rollout).await?;
    let mut members = details.members_to_ask(action);
    if members.is_empty() {
        let (name, message) = (rollout.name(), &details.summary.message);
        return Err(Error::Failed(format!(
            "no member of rollout/{name} has a release to {}. {message}",
            action.as_str()
        )));
    }
    if action == Action::Promote {
        // A member that failed before is part of this release, but can be promoted only after a retry.
        for failed in details
            .members
            .iter()
            .filter(|it| it.state == MemberState::Failed)
            .flat_map(|it| &it.canary)
        {
            ask_member(cluster, failed, Action::Retry, format).await?;
            members.push(failed);
        }
    }
    // Those that have passed go first, since the last one's promotion commits them all.
    members.sort_by_key(|member| member.phase != Some(Phase::WaitingPromotion));
    for member in members {
        ask_member(cluster, member, action, format).await?;
    }
    Ok(())
}

async fn ask_member(cluster: &Cluster, member: &Summary, action: Action, format: Option<Format>) -> Result<()> {
    let context = CommandContext {
        canary: Canary::named(cluster, &member.name).await?,
        cluster: cluster.clone(),
        format,
    };
    requests::request(context, action, member.revision.clone()).await
}

/// Waits for the revisions that are applied to its members now. It fails if one is replaced first.
async fn status(cluster: &Cluster, first: &Rollout, timeout: Duration, format: Option<Format>) -> Result<()> {
    let members = Vec::from_iter(first.members(cluster).await?.into_iter().map(|(_, canary)| canary));
    let applied = try_join_all(members.iter().map(|canary| AppliedTarget::read(cluster, canary))).await?;
    applied.iter().for_each(AppliedTarget::warn_of_forbidden_config);
    let mut waiter = Waiter::new(cluster, timeout);
    let mut revisions = vec![None; members.len()];
    let mut last = None;
    loop {
        let read = async || {
            Ok((
                first.reload(cluster).await?,
                try_join_all(members.iter().map(|it| it.reload(cluster))).await?,
            ))
        };
        let (rollout, canaries) = Waiter::read_again(read).await?;
        for ((revision, applied), canary) in revisions.iter_mut().zip(&applied).zip(&canaries) {
            if revision.is_none() {
                *revision = applied.observed_revision(cluster, canary).await?;
            }
        }
        let now = RolloutSummary::of(&rollout);
        let known = revisions.iter().map(Option::as_ref).collect::<Option<Vec<_>>>();
        if let Some(verdict) = known.and_then(|known| verdict(&rollout, &members, &canaries, &known)) {
            if verdict.is_ok() || format.is_some() {
                let line = |it: &RolloutSummary| Page::of([Tone::Good.of(format_args!("{}: {}", it.name, it.message))]);
                output::show(format, &now, line)?;
            }
            return verdict;
        }
        waiter.print_if_changed(match now.tone() {
            Tone::Good => "Waiting for the operator to take the applied versions up.".to_owned(),
            _ => format!("{:<16} {:>5}   {}", now.status_word(), now.progress(), now.message),
        });
        let previous = last.replace(rollout.status.clone());
        waiter.postpone_ping_if(previous.is_some_and(|previous| previous != rollout.status));
        waiter
            .check_deadlines(&now.name, &now.message, canaries.first())
            .await?;
    }
}

/// `first` are the `members` as they were when the wait began.
fn verdict(rollout: &Rollout, first: &[Canary], members: &[Canary], revisions: &[&Revision]) -> Option<Result<()>> {
    let fails = |why: &str| Some(Err(Error::Failed(format!("{}: {why}", rollout.name()))));
    for (canary, revision) in members.iter().zip(revisions) {
        if ![&canary.summary.applied, &canary.summary.promoted]
            .iter()
            .any(|it| it.as_ref() == Some(revision))
        {
            return fails(&format!(
                "Revision {revision} of {} was replaced before it was promoted.",
                canary.name()
            ));
        }
    }
    // The group's status must agree with each member's state, or its phase may be about an earlier release.
    let is_as_shown = |canary: &Canary| {
        let revision = canary.summary.change.as_ref().map(Revision::to_string);
        let mut shown = rollout.status.members.iter();
        shown.any(|it| {
            (it.name.as_str(), it.state, &it.revision) == (canary.name(), canary.summary.member_state, &revision)
        })
    };
    if !rollout.is_observed() || !members.iter().all(is_as_shown) {
        return None;
    }
    let summary = RolloutSummary::of(rollout);
    let has_failed = |canary: &Canary| canary.status.phase == Some(Phase::Failed);
    let is_at_rest =
        |it: &Canary| has_failed(it) || matches!(it.status.phase, Some(Phase::Initialized | Phase::Succeeded));
    match summary.phase? {
        Phase::Failed => fails(&summary.message),
        Phase::Initialized | Phase::Succeeded if !summary.blocked && members.iter().all(is_at_rest) => {
            // A failure that left nothing to release, and came before this wait, is not about these versions.
            let is_old = |was: &Canary, now: &Canary| {
                has_failed(was) && was.summary.applied == now.summary.applied && now.summary.change.is_none()
            };
            match first
                .iter()
                .zip(members)
                .find(|(was, now)| has_failed(now) && !is_old(was, now))
            {
                Some((_, canary)) => fails(&format!(
                    "{} has failed: {}",
                    canary.name(),
                    Summary::of(canary).message
                )),
                None => Some(Ok(())),
            }
        }
        _ => None,
    }
}
