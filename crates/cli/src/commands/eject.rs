//! `eject`: leaving serin with the promoted revision still serving.

use std::time::Duration;

use serde_json::json;
use serin_api::{Activity, crd, resources::Phase};

use super::{
    CommandContext,
    restore::{managing_tool, restore},
    status::{AppliedTarget, CanaryWait},
};
use crate::{
    args::RestoreOptions,
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
    operator,
    output::{Level, print_message},
    view::history,
};

pub(super) async fn run(context: CommandContext, timeout: Duration, options: RestoreOptions) -> Result<()> {
    let CommandContext { cluster, canary, .. } = &context;
    canary.require_summary()?;
    let target = canary.binding()?.target.clone();
    let is_deleted = !canary.json["metadata"]["deletionTimestamp"].is_null();
    if is_deleted && canary.json["spec"]["revertOnDeletion"] == false {
        return Err(Error::Failed(format!(
            "{} is already being deleted, with no hand-back",
            canary.name()
        )));
    }
    let mut wait = CanaryWait::new(cluster, canary.reload(cluster).await?, timeout);
    if !is_deleted {
        prepare_hand_back(cluster, &mut wait, options).await?;
        cluster.delete(crd::CANARY, &canary.json).await?;
    }
    loop {
        match wait.next(Some("Handing the traffic back.")).await {
            Ok(()) => {}
            Err(Error::Missing(_)) => return context.print_done(&format!("The Canary is gone, and {target} serves.")),
            Err(error) => return Err(error),
        }
    }
}

/// Returns once a deletion would hand back the promoted revision. Secrets that were not restored may still differ.
async fn prepare_hand_back(cluster: &Cluster, wait: &mut CanaryWait<'_>, options: RestoreOptions) -> Result<()> {
    let canary = &wait.canary;
    if let Some(why) = wait_reason(canary) {
        return Err(Error::Failed(format!("cannot eject {}: {why}", canary.name())));
    }
    cluster.dry_run().delete(crd::CANARY, &canary.json).await?;
    operator::ping(cluster, canary).await?;
    if let Some(managing_tool) = managing_tool(&canary.json) {
        print_message(Level::Warning, format_args!("the Canary is applied by {managing_tool}"));
    }
    let canary = &operator::patch_and_wait(cluster, canary, json!({"spec": {"revertOnDeletion": true}})).await?;
    let promoted = canary.summary.promoted.clone();
    if promoted.is_none() {
        return Ok(());
    }
    let not_deleted = |why: &str| Error::Failed(format!("{} was not deleted: {why}", canary.name()));
    let mut expected = promoted.clone();
    if canary.summary.latest() != promoted.as_ref() {
        let entries = history::read(cluster, canary).await?;
        let not_in_history = || not_deleted("the promoted revision is not in its history; apply that version first");
        let entry = history::find(&entries, promoted.as_ref()).ok_or_else(not_in_history)?;
        expected = Some(restore(cluster, canary, &entries, entry, options).await?.revision);
    }

    let applied = AppliedTarget::read(cluster, canary).await?;
    loop {
        wait.next(Some("Waiting for the target to be at the promoted revision."))
            .await?;
        let now = &wait.canary;
        let is_expected = now.summary.applied == expected && [&promoted, &expected].contains(&&now.summary.promoted);
        // A Secret that was not restored begins a release, which the hand-back does not wait for.
        let is_settled = now.summary.activity == Activity::Resting || expected != promoted;
        match applied.observed_revision(cluster, now).await? {
            Some(_) if !is_expected => {
                return Err(not_deleted("another revision was applied or promoted meanwhile"));
            }
            Some(_) if is_settled && has_finalizer(now) => return Ok(()),
            _ => {}
        }
    }
}

fn wait_reason(canary: &Canary) -> Option<String> {
    match canary.status.phase {
        _ if canary.is_suspended() => Some("it is suspended; resume it first".into()),
        Some(Phase::Promoting | Phase::Finalising) => {
            Some("a promotion is under way; wait with `kubectl serin status`".into())
        }
        Some(Phase::Initializing) => Some("it is being initialized; wait with `kubectl serin status`".into()),
        _ => canary.blocker().map(|blocker| format!("it is blocked: {blocker}")),
    }
}

fn has_finalizer(canary: &Canary) -> bool {
    serin_api::items(&canary.json["metadata"]["finalizers"]).any(|finalizer| finalizer == serin_api::FINALIZER)
}
