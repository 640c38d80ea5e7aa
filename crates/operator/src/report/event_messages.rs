//! The text of each Event. Where Flagger has one for the occasion it is kept, since users match on it.

use serin_api::{CheckFailure, MetricName, Plan, Side};
use serin_release::{Cause, Ending, Gate, ReleaseEvent};
use serin_runtime::Name;

use super::{EventMessage, answers, strategies, summary};

/// The Events for `event`.
pub(crate) fn event_messages(event: &ReleaseEvent, canary: &Name, plan: &Plan) -> Vec<EventMessage> {
    let [target, primary] =
        [Side::Candidate, Side::Stable].map(|side| Name::new(&canary.namespace, &plan.binding.workload(side)));
    let normal = |text: String| vec![EventMessage::normal(text)];
    let warning = |text: String| vec![EventMessage::warning(text)];
    if let Some(messages) = strategies::wording(plan.binding.traffic_mode).events(event, &target) {
        return messages;
    }
    let keeps_template = serin_workload::of(plan.binding.kind).properties().keeps_own_history;
    match event {
        ReleaseEvent::Withdrawing(Ending::Failed(cause @ Cause::Bypassed)) => {
            warning(format!("{target}: {}", summary::cause(cause)))
        }
        ReleaseEvent::Adopting => Vec::new(),
        ReleaseEvent::AdoptionStalled(cause) => {
            warning(format!("Initialization of {canary} stalled: {}", summary::cause(cause)))
        }
        ReleaseEvent::StableNotReady => warning(format!("{primary} not ready: the new revision waits for it")),
        ReleaseEvent::ScalingUp => normal(format!("New revision detected! Scaling up {target}")),
        ReleaseEvent::AnalysisStarted => normal(format!("Starting canary analysis for {target}")),
        ReleaseEvent::Weight(weight) => normal(format!("Advance {canary} canary weight {weight}")),
        ReleaseEvent::Iteration(done, of) => normal(format!("Advance {canary} canary iteration {done}/{of}")),
        ReleaseEvent::Mirroring => normal(format!("Mirroring traffic to canary {target}")),
        ReleaseEvent::MirrorToAll => normal("Stop traffic mirroring and route all traffic to canary".to_owned()),
        ReleaseEvent::AllToCandidate => normal("Routing all traffic to canary".to_owned()),
        ReleaseEvent::ShareReduced(weight) => warning(format!(
            "canary {} {target} not ready: its weight is cut to {weight}",
            plan.binding.kind.name().to_lowercase()
        )),
        ReleaseEvent::CheckFailed(CheckFailure::NoData {
            metric: MetricName::Custom(name),
        }) => warning(format!("Halt advancement no values found for custom metric: {name}")),
        ReleaseEvent::CheckFailed(CheckFailure::NoData { metric }) => warning(format!(
            "Halt advancement no values found for {} metric {} probably {target} is not receiving traffic",
            plan.binding.provider,
            metric.name()
        )),
        ReleaseEvent::CheckFailed(failure @ CheckFailure::Backend { .. }) => warning(failure.to_string()),
        ReleaseEvent::CheckFailed(failure) => warning(format!("Halt {canary} advancement {failure}")),
        ReleaseEvent::Held(gate, by) => {
            let approval = match gate {
                Gate::Start => "approval",
                Gate::Increase => "traffic increase approval",
                Gate::Promotion => "promotion approval",
            };
            warning(format!("Halt {canary} advancement waiting for {approval} {by}"))
        }
        ReleaseEvent::AwaitsApproval(gate) => normal(format!(
            "{canary} waits for someone to approve {}",
            summary::after_gate(*gate)
        )),
        ReleaseEvent::Answered(action, answer) => {
            let message = format!(
                "Request to {} {canary}: {}",
                action.as_str(),
                answers::message_for(*action, *answer)
            );
            if answer.is_accepted() {
                normal(message)
            } else {
                warning(message)
            }
        }
        ReleaseEvent::WithinRollbackWindow => normal(format!(
            "{target} is back at a revision within the rollback window, which skips the analysis"
        )),
        ReleaseEvent::JobStarted(name) => normal(format!("Job {name} started")),
        ReleaseEvent::JobPassed(name) => normal(format!("Job {name} succeeded")),
        ReleaseEvent::JobFailed(message) => warning(message.clone()),
        ReleaseEvent::Voted(group) => normal(format!("{canary} has passed, and waits for Rollout {group}")),
        ReleaseEvent::Promoting => normal(format!("Copying {target} template spec to {primary}")),
        ReleaseEvent::PromotionStalled(cause) => warning(format!(
            "Promotion of {target} failed, primary not ready: {}",
            summary::cause(cause)
        )),
        ReleaseEvent::Restoring => warning(format!("Returning {primary} to the promoted revision")),
        ReleaseEvent::StableWeight(weight) => normal(format!("Advance {canary} primary weight {weight}")),
        ReleaseEvent::Withdrawing(ending) => withdrawing(ending, canary, &target, plan),
        ReleaseEvent::Ended(ending) => ended(ending, canary, &target).into_iter().collect(),
        ReleaseEvent::ReplicasContested => warning(format!(
            "spec.replicas of {target} is contested: it rests at 0, and something has given it the same count again. Its \
             pods get no traffic and are left alone. serin's admission webhook prevents this"
        )),
        ReleaseEvent::Rotating(secrets) => warning(format!(
            "Updating {primary} with the new content of {}, unanalysed, since no release can promote it",
            secrets.join(", ")
        )),
        ReleaseEvent::Rotated => normal(format!("{primary} serves the promoted template with its new Secrets")),
        ReleaseEvent::RotationFailed(secrets) => warning(format!(
            "{primary} exceeded its progress deadline with the new content of {}, and keeps the old",
            secrets.join(", ")
        )),
        ReleaseEvent::StableEdited => warning(format!(
            "{primary} was changed by someone else; that stands until the next promotion"
        )),
        ReleaseEvent::StableScaled(from, to) => normal(format!("{primary} was scaled from {from} to {to}")),
        ReleaseEvent::Suspended => normal("skipping canary run as object is suspended".to_owned()),
        ReleaseEvent::Reverting(_) | ReleaseEvent::HandingBackUnpromoted if keeps_template => warning(format!(
            "The traffic of {target} stays with the promoted revision, since the latest is another"
        )),
        ReleaseEvent::Reverting(revision) => warning(format!(
            "{target} has a revision that was never promoted, and is put back on {revision}"
        )),
        ReleaseEvent::HandingBackUnpromoted => warning(format!(
            "{target} takes the traffic back at a revision that was never promoted"
        )),
        ReleaseEvent::Terminating => normal(format!("Terminating canary {canary}")),
    }
}

fn withdrawing(ending: &Ending, canary: &Name, target: &Name, plan: &Plan) -> Vec<EventMessage> {
    let rolling_back = |why: String| vec![EventMessage::warning(format!("Rolling back {canary} {why}"))];
    match ending {
        Ending::Initialized | Ending::Reverted => Vec::new(),
        Ending::Promoted | Ending::Skipped => {
            let last_step = plan.rules.return_step < serin_api::Percent::ALL;
            let step = last_step.then(|| EventMessage::normal(format!("Advance {canary} primary weight 100")));
            step.into_iter()
                .chain([EventMessage::normal("Routing all traffic to primary")])
                .collect()
        }
        Ending::Superseded => {
            vec![EventMessage::normal(format!(
                "New revision detected! Restarting analysis for {target}"
            ))]
        }
        Ending::Failed(Cause::Checks { failed, .. }) => {
            rolling_back(format!("failed checks threshold reached {failed}"))
        }
        Ending::Failed(Cause::Deadline { detail, .. }) => rolling_back(format!("progress deadline exceeded {detail}")),
        Ending::Failed(Cause::Aborted(by)) => [
            vec![EventMessage::warning(format!("Rollback check {by} passed"))],
            rolling_back("manual webhook invoked".to_owned()),
        ]
        .concat(),
        Ending::Failed(cause) => rolling_back(summary::cause(cause)),
    }
}

fn ended(ending: &Ending, canary: &Name, target: &Name) -> Option<EventMessage> {
    Some(match ending {
        Ending::Initialized => EventMessage::normal(format!("Initialization done! {canary}")),
        Ending::Promoted => EventMessage::normal(format!("Promotion completed! Scaling down {target}")),
        Ending::Skipped => {
            EventMessage::normal(format!("Promotion completed! Canary analysis was skipped for {target}"))
        }
        Ending::Failed(_) => EventMessage::warning(format!("Canary failed! Scaling down {canary}")),
        Ending::Reverted => EventMessage::normal(format!("{target} is back at the promoted revision")),
        Ending::Superseded => return None,
    })
}
