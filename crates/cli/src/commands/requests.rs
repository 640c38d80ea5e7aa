//! Requests, `suspend`, `resume` and `restart`.

use jiff::Timestamp;
use serde_json::json;
use serin_api::{Action, Activity, Request, Revision, Side};

use super::CommandContext;
use crate::{
    error::{Error, Result},
    operator,
    view::Summary,
};

pub(super) async fn request(context: CommandContext, action: Action, revision: Option<String>) -> Result<()> {
    let CommandContext { cluster, canary, .. } = &context;
    let Some(revision) = revision.or(canary.status.last_applied_spec.clone()) else {
        let why = format!("{} has had no release. {}", canary.name(), Summary::of(canary).message);
        return Err(if canary.is_observed() {
            Error::Failed(why)
        } else {
            Error::Unanswered(why)
        });
    };
    let answer = operator::request(
        cluster,
        canary,
        &Request {
            action,
            revision: Revision::stored(revision),
        },
    )
    .await?;
    if answer.accepted {
        return context.print_done(&answer.message);
    }
    Err(Error::Failed(format!(
        "cannot {} {}. {}",
        action.as_str(),
        canary.name(),
        answer.message
    )))
}

pub(super) async fn suspend(context: CommandContext, suspends: bool) -> Result<()> {
    let CommandContext { cluster, canary, .. } = &context;
    if canary.is_suspended() == suspends {
        operator::ensure_running(cluster, canary).await?;
        return context.print_done(if suspends {
            "It is already suspended."
        } else {
            "It is not suspended."
        });
    }
    let now = Summary::of(&operator::patch_and_wait(cluster, canary, canary.suspension(suspends)).await?);
    context.print_done(&match (suspends, now.weight) {
        (true, 0) => now.message,
        (true, weight) => format!("{} The canary keeps its {weight}%, unchecked.", now.message),
        (false, _) => format!("Resumed. {}", now.message),
    })
}

/// The operator leaves an edit of the primary alone between releases, so this works without the operator.
pub(super) async fn restart(context: CommandContext) -> Result<()> {
    let CommandContext { cluster, canary, .. } = &context;
    let binding = canary.binding()?;
    let refuse = |why: &str| Err(Error::Failed(format!("cannot restart {}: {why}", canary.name())));
    let (kind, properties) = (binding.kind, serin_workload::of(binding.kind).properties());
    if !properties.has_pod_template {
        return refuse(&format!("a {kind} has no pods of its own"));
    }
    if !properties.is_copied() {
        return refuse(&format!("a {kind} has no primary; delete its pods one at a time"));
    }
    canary.require_summary()?;
    if canary.summary.activity != Activity::Resting {
        return refuse("it is not at rest; wait with `kubectl serin status`, or abort the release");
    }
    let (kind, name) = (binding.target_kind(), binding.workload(Side::Stable));
    let primary = cluster.named(kind, &name).await?;
    if primary["spec"]["strategy"]["type"] == "Recreate" {
        return refuse("under the strategy Recreate all of its pods would stop at once; release a change instead");
    }
    let annotation = json!({"kubectl.kubernetes.io/restartedAt": format!("{:.3}", Timestamp::now())});
    cluster
        .patch(
            kind,
            &name,
            &json!({"spec": {"template": {"metadata": {"annotations": annotation}}}}),
        )
        .await?;
    context.print_done(&format!(
        "The pods are being replaced. To wait, run `kubectl rollout status {}/{name}`.",
        kind.plural
    ))
}
