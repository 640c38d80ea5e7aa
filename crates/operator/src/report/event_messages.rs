//! The text of each Event. Where Flagger has one for the occasion it is kept, since users match on it.

use serin_api::{CheckFailure, Division, Plan, Side, Signal};
use serin_release::{Announcement, Cause, Ending, Gate};

use super::{EventMessage, answers, summary};
use crate::cluster::Name;

/// The Events for `announcement`.
pub(crate) fn event_messages(announcement: &Announcement, canary: &Name, plan: &Plan) -> Vec<EventMessage> {
    let [target, primary] =
        [Side::Candidate, Side::Stable].map(|side| Name::new(&canary.namespace, &plan.binding.workload(side)));
    let normal = |text: String| vec![EventMessage::normal(text)];
    let warning = |text: String| vec![EventMessage::warning(text)];
    let division = plan.binding.division;
    let in_place = division == Division::Ordinals;
    match announcement {
        Announcement::ScalingUp if in_place => normal(format!("New revision detected! Updating {target} in place")),
        Announcement::Promoting if in_place => normal(format!("Updating the remaining pods of {target}")),
        Announcement::Ended(Ending::Promoted) if in_place => {
            normal(format!("Promotion completed! {target} is updated"))
        }
        Announcement::Withdrawing(Ending::Failed(cause @ Cause::Bypassed)) => {
            warning(format!("{target}: {}", summary::cause(cause)))
        }
        Announcement::Ended(Ending::Failed(Cause::Bypassed)) => Vec::new(),
        Announcement::Ended(Ending::Failed(_)) if in_place => {
            warning(format!("Canary failed! {target} is rolled back"))
        }
        Announcement::HandingBackUnpromoted if in_place => warning(format!(
            "{target} gets its update strategy back, which rolls out a revision that was never promoted"
        )),
        Announcement::Withdrawing(Ending::Promoted | Ending::Skipped) if !division.has_services() => Vec::new(),
        Announcement::ReplicasContested if in_place => warning(format!(
            "The partition of {target} is contested: something has lowered it, and it is raised again. Remove it from the \
             manifest, or turn on the admission webhook"
        )),
        Announcement::ReplicasContested if division == Division::Workers => warning(format!(
            "spec.replicas of {target} is contested: something has scaled it up, and it is scaled to 0 again, since its \
             pods would take work. Remove replicas from its manifest, or have your GitOps tool ignore that field"
        )),
        Announcement::Adopting => Vec::new(),
        Announcement::AdoptionStalled(cause) => {
            warning(format!("Initialization of {canary} stalled: {}", summary::cause(cause)))
        }
        Announcement::StableNotReady => warning(format!("{primary} not ready: the new revision waits for it")),
        Announcement::ScalingUp => normal(format!("New revision detected! Scaling up {target}")),
        Announcement::AnalysisStarted => normal(format!("Starting canary analysis for {target}")),
        Announcement::Weight(weight) => normal(format!("Advance {canary} canary weight {weight}")),
        Announcement::Iteration(done, of) => normal(format!("Advance {canary} canary iteration {done}/{of}")),
        Announcement::Mirroring => normal(format!("Mirroring traffic to canary {target}")),
        Announcement::MirrorToAll => normal("Stop traffic mirroring and route all traffic to canary".to_owned()),
        Announcement::AllToCandidate => normal("Routing all traffic to canary".to_owned()),
        Announcement::Relieved(weight) => warning(format!(
            "canary {} {target} not ready: its weight is cut to {weight}",
            plan.binding.kind.as_str().to_lowercase()
        )),
        Announcement::CheckFailed(CheckFailure::NoData { metric: Signal::Custom(name) }) => {
            warning(format!("Halt advancement no values found for custom metric: {name}"))
        }
        Announcement::CheckFailed(CheckFailure::NoData { metric }) => warning(format!(
            "Halt advancement no values found for {} metric {} probably {target} is not receiving traffic",
            plan.binding.provider,
            metric.name()
        )),
        Announcement::CheckFailed(failure @ CheckFailure::Backend { .. }) => warning(failure.to_string()),
        Announcement::CheckFailed(failure) => warning(format!("Halt {canary} advancement {failure}")),
        Announcement::Held(gate, by) => {
            let approval = match gate {
                Gate::Start => "approval",
                Gate::Increase => "traffic increase approval",
                Gate::Promotion => "promotion approval",
            };
            warning(format!("Halt {canary} advancement waiting for {approval} {by}"))
        }
        Announcement::AwaitsApproval(gate) => {
            normal(format!("{canary} waits for someone to approve {}", summary::behind(*gate)))
        }
        Announcement::Answered(action, answer) => {
            let words = format!("Request to {} {canary}: {}", action.as_str(), answers::words(*action, *answer));
            if answer.is_accepted() { normal(words) } else { warning(words) }
        }
        Announcement::WithinRollbackWindow => {
            normal(format!("{target} is back at a revision within the rollback window, which skips the analysis"))
        }
        Announcement::JobStarted(name) => normal(format!("Job {name} started")),
        Announcement::JobPassed(name) => normal(format!("Job {name} succeeded")),
        Announcement::JobFailed(words) => warning(words.clone()),
        Announcement::Pledged(rollout) => normal(format!("{canary} has passed, and waits for Rollout {rollout}")),
        Announcement::Promoting => normal(format!("Copying {target} template spec to {primary}")),
        Announcement::PromotionStalled(cause) => {
            warning(format!("Promotion of {target} failed, primary not ready: {}", summary::cause(cause)))
        }
        Announcement::Restoring => warning(format!("Returning {primary} to the promoted revision")),
        Announcement::StableWeight(weight) => normal(format!("Advance {canary} primary weight {weight}")),
        Announcement::Withdrawing(ending) => withdrawing(ending, canary, &target, plan),
        Announcement::Ended(ending) => ended(ending, canary, &target).into_iter().collect(),
        Announcement::ReplicasContested => warning(format!(
            "spec.replicas of {target} is contested: it rests at 0, and something has given it the same count again. Its \
             pods get no traffic and are left alone. serin's admission webhook prevents this"
        )),
        Announcement::Rotating(secrets) => warning(format!(
            "Updating {primary} with the new content of {}, unanalysed, since no release can promote it",
            secrets.join(", ")
        )),
        Announcement::Rotated => normal(format!("{primary} serves the promoted template with its new Secrets")),
        Announcement::RotationFailed(secrets) => warning(format!(
            "{primary} exceeded its progress deadline with the new content of {}, and keeps the old",
            secrets.join(", ")
        )),
        Announcement::StableEdited => {
            warning(format!("{primary} was changed by someone else; that stands until the next promotion"))
        }
        Announcement::StableScaled(from, to) => normal(format!("{primary} was scaled from {from} to {to}")),
        Announcement::Suspended => normal("skipping canary run as object is suspended".to_owned()),
        Announcement::Reverting(_) | Announcement::HandingBackUnpromoted if plan.binding.is_knative() => {
            warning(format!("The traffic of {target} stays with the promoted revision, since the latest is another"))
        }
        Announcement::Reverting(revision) => {
            warning(format!("{target} has a revision that was never promoted, and is put back on {revision}"))
        }
        Announcement::HandingBackUnpromoted => {
            warning(format!("{target} takes the traffic back at a revision that was never promoted"))
        }
        Announcement::Terminating => normal(format!("Terminating canary {canary}")),
    }
}

fn withdrawing(ending: &Ending, canary: &Name, target: &Name, plan: &Plan) -> Vec<EventMessage> {
    let rolling_back = |why: String| vec![EventMessage::warning(format!("Rolling back {canary} {why}"))];
    match ending {
        Ending::Initialized | Ending::Reverted => Vec::new(),
        Ending::Promoted | Ending::Skipped => {
            let last_step = plan.rules.return_step < serin_api::Percent::ALL;
            let step = last_step.then(|| EventMessage::normal(format!("Advance {canary} primary weight 100")));
            step.into_iter().chain([EventMessage::normal("Routing all traffic to primary")]).collect()
        }
        Ending::Superseded => {
            vec![EventMessage::normal(format!("New revision detected! Restarting analysis for {target}"))]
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
