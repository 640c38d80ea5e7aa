//! The sentences that describe a state in the status.
//!
//! Pod counts stay out of these sentences while they can change, or every pod would cost a status write.

use jiff::Timestamp;
use serin_api::{Binding, Finding, Side, resources::CheckVerdict};
use serin_release::{
    Cause, Checksums, Delay, Ending, Gate, MemberFailure, Observation, Rotation, Stage, State, Wait, WaitReason,
};

use super::strategies::wording;

const BYPASSED: Ending = Ending::Failed(Cause::Bypassed);

/// What the phase means. Where Flagger's sentence is true, it is Flagger's, since users match on it.
pub(super) fn headline(state: &State, binding: Option<&Binding>) -> String {
    let (kind, traffic_mode) = binding.map(|it| (it.kind, it.traffic_mode)).unwrap_or_default();
    let sentence = match &state.stage {
        Stage::Resting { ending, .. } | Stage::Withdrawing { ending, .. } if *ending == BYPASSED => {
            "Canary analysis was bypassed."
        }
        Stage::Resting {
            ending: Ending::Failed(Cause::Group { .. }),
            ..
        } => "Rolled back with its Rollout.",
        Stage::Analysing { .. } if state.vote.is_some() => "Canary analysis completed, waiting for its Rollout.",
        stage => wording(traffic_mode)
            .headline(stage)
            .unwrap_or_else(|| usual_headline(state)),
    };
    sentence.replace("{kind}", kind.name())
}

fn usual_headline(state: &State) -> &'static str {
    match &state.stage {
        Stage::Unseen
        | Stage::Adopting { stall: None, .. }
        | Stage::Withdrawing {
            ending: Ending::Initialized,
            ..
        } => "New {kind} detected, starting initialization.",
        Stage::Adopting { .. } => "Initialization failed, the {kind} keeps serving.",
        Stage::Resting {
            ending: Ending::Initialized,
            ..
        } => "{kind} initialization completed.",
        Stage::Resting {
            ending: Ending::Promoted,
            ..
        } => "Canary analysis completed successfully, promotion finished.",
        Stage::Resting {
            ending: Ending::Skipped,
            ..
        } => "Canary analysis was skipped, promotion finished.",
        Stage::Resting {
            ending: Ending::Failed(_),
            ..
        } => "Canary analysis failed, {kind} scaled to zero.",
        Stage::Resting { .. } => "The {kind} is back at the promoted revision.",
        Stage::Queued(_)
            if !matches!(
                state.wait,
                Some(Wait {
                    on: WaitReason::Gate { .. } | WaitReason::Approval(_),
                    ..
                })
            ) =>
        {
            "New revision detected, waiting to start."
        }
        Stage::Queued(_) => "Waiting for approval.",
        Stage::Analysing { step, .. } if step.at_promotion_gate => "Waiting for approval.",
        Stage::Starting { .. } | Stage::Analysing { .. } => "New revision detected, progressing canary analysis.",
        Stage::Promoting { .. } | Stage::Returning { .. } => {
            "Canary analysis completed, starting primary rolling update."
        }
        Stage::Stalled { .. } => "Promotion failed, the canary stays up until the primary is ready.",
        Stage::Restoring { .. } => "Promotion failed, returning the primary to the promoted revision.",
        Stage::Withdrawing {
            ending: Ending::Promoted | Ending::Skipped,
            ..
        } => "Canary analysis completed, routing all traffic to primary.",
        Stage::Withdrawing { .. } => "Routing all traffic to primary, without promotion.",
        Stage::HandingBack { .. } => "The Canary is being deleted, handing traffic back to the {kind}.",
        Stage::Terminating => "The Canary is being deleted.",
    }
}

/// What has gone wrong and what is waited for, if anything.
pub(super) fn detail(
    state: &State,
    observation: Option<&Observation>,
    stale: &[String],
    write_error: Option<&str>,
) -> String {
    let scaled_up = observation
        .is_some_and(|observation| observation.candidate.capacity.size > 0 && !observation.candidate.has_no_pods);
    let resting = matches!(state.stage, Stage::Resting { .. });
    let idle_pods = resting && scaled_up;
    let hides_wait = observation.is_some_and(|observation| is_about_to_write_route(state, observation.now));
    let wait = if hides_wait { None } else { state.wait.as_ref() };
    let sentences = [
        state.suspended_since.map(|since| format!("Suspended since {since:.0}")),
        what_happened(state),
        wait.map(|wait| waiting(wait, observation)),
        state.rotation().map(rotation),
        write_error.map(str::to_owned),
        (resting && !stale.is_empty()).then(|| format!("The primary runs an older copy of {}", stale.join(", "))),
        idle_pods.then(|| "The idle target has pods, because its spec.replicas is contested".to_owned()),
    ];
    sentences
        .into_iter()
        .flatten()
        .map(|it| format!("{}.", it.trim_end_matches('.')))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Whether the wait is for a split that this reconciliation is about to write. The status does not mention that, since
/// the sentence would stay for some seconds after the wait was over.
pub(crate) fn is_about_to_write_route(state: &State, now: Timestamp) -> bool {
    state.wait
        == Some(Wait {
            on: WaitReason::Route,
            since: now,
        })
}

fn what_happened(state: &State) -> Option<String> {
    if let Some(Ending::Failed(why)) = state.vote.as_ref().and_then(|vote| vote.abort_vote.as_ref()) {
        return Some(format!("Failed after it had passed: {}", cause(why)));
    }
    Some(match &state.stage {
        Stage::Resting { ending, .. } | Stage::Withdrawing { ending, .. } if *ending == BYPASSED => {
            format!("Not analysed: {}", cause(&Cause::Bypassed))
        }
        Stage::Adopting { stall: Some(stall), .. } => format!("Initialization stalled: {}", cause(&stall.cause)),
        Stage::Resting {
            ending: Ending::Failed(why),
            ..
        } => format!("Rolled back: {}", cause(why)),
        Stage::Promoting { .. }
        | Stage::Returning { .. }
        | Stage::Withdrawing {
            ending: Ending::Promoted,
            ..
        }
        | Stage::Resting {
            ending: Ending::Promoted,
            ..
        } => {
            return Some(Vec::from_iter(state.findings.caveats()).join(". ")).filter(|caveats| !caveats.is_empty());
        }
        Stage::Analysing { step, run } => match &step.failure {
            Some(failure) => format!("Failed check {}: {failure}", run.failed_checks),
            None => return waiting_for_check(state, run.warm_at.filter(|end| step.since < *end)),
        },
        // This happens only after a takeover.
        Stage::Restoring { run, cause: why } if state.promoted.as_ref() == Some(&run.revision) => format!(
            "Promotion stalled: {}. Flagger kept no earlier revision, so run `kubectl rollout undo` on the primary",
            cause(why)
        ),
        Stage::Stalled { cause: why, .. } | Stage::Restoring { cause: why, .. } => {
            format!("Promotion stalled: {}", cause(why))
        }
        Stage::Withdrawing {
            ending: Ending::Failed(why),
            ..
        } => format!("Rolling back: {}", cause(why)),
        Stage::Withdrawing {
            ending: Ending::Superseded,
            ..
        } if state.is_current() => "It is to start again".to_owned(),
        Stage::Withdrawing {
            ending: Ending::Superseded,
            ..
        } => "A newer revision has arrived".to_owned(),
        Stage::Withdrawing {
            ending: Ending::Reverted,
            ..
        } => "The target is back at the promoted revision".to_owned(),
        _ => return None,
    })
}

fn rotation(rotation: &Rotation) -> String {
    let names = |secrets: &Checksums| Vec::from_iter(secrets.keys().map(String::as_str)).join(", ");
    match rotation {
        Rotation::Due { secrets, at } => format!("The primary gets the new content of {} at {at:.0}", names(secrets)),
        Rotation::Rolling {
            secrets, since: None, ..
        } => {
            format!("The primary is being given the new content of {}", names(secrets))
        }
        Rotation::Rolling {
            secrets,
            since: Some(since),
            ..
        } => {
            format!(
                "Waiting since {since:.0} for the primary to be ready with the new content of {}",
                names(secrets)
            )
        }
        Rotation::Reverting => "The primary is going back to its earlier Secrets".to_owned(),
    }
}

fn waiting_for_check(state: &State, warm_up_until: Option<Timestamp>) -> Option<String> {
    let is_waiting = |it: &&Finding| it.shown.verdict == CheckVerdict::Waiting && it.shown.dry_run.is_none();
    let Some(finding @ Finding { shown, .. }) = state.findings.checks.iter().find(is_waiting) else {
        return warm_up_until.map(|end| format!("Checks begin after a warm-up until {end:.0}"));
    };
    let since = finding
        .undecided_since()
        .map(|since| format!(" since {since:.0}"))
        .unwrap_or_default();
    Some(format!(
        "Waiting{since} for {}: {}",
        shown.name,
        shown.message.as_deref().unwrap_or_default()
    ))
}

pub(super) fn cause(cause: &Cause) -> String {
    match cause {
        Cause::Checks { failed, last } => format!("failed checks threshold reached {failed}; last: {last}"),
        Cause::Deadline { side, detail } => format!("the {} exceeded its progress deadline: {detail}", name(*side)),
        Cause::Unaccepted(objection) => format!("the router did not accept the route: {objection}"),
        Cause::Denied(message) | Cause::Rejected(message) => message.clone(),
        Cause::Aborted(by) => format!("manual abort by rollback hook {by}"),
        Cause::Requested => "manual abort by request".to_owned(),
        Cause::Group {
            name,
            member_failure: why,
        } => format!("in Rollout {name}, {}", member_failure(why)),
        Cause::Deleted => "its Canary was deleted".to_owned(),
        Cause::Overtaken => "it was edited, or left the Rollout, before it could be promoted".to_owned(),
        Cause::TargetDeleted => "the target was deleted".to_owned(),
        Cause::Bypassed => {
            "every pod is on a revision that has not passed, after a scale to zero or an update outside a release"
                .to_owned()
        }
        Cause::TooFewPods => {
            "the target was scaled below 2 replicas, so no pod could keep the promoted revision".to_owned()
        }
    }
}

pub(super) fn member_failure(MemberFailure { member, cause: why }: &MemberFailure) -> String {
    format!("{member} failed: {}", cause(why))
}

/// What is waited for.
pub(super) fn delay(delay: &Delay) -> String {
    match delay {
        Delay::Freeze(freeze) => format!("Freeze {freeze} to be lifted"),
        Delay::Window(_, opening) => format!("the next window, which opens on {opening}"),
        Delay::Slot => "its turn in the queue of --max-concurrent-releases".to_owned(),
    }
}

fn waiting(wait: &Wait, observation: Option<&Observation>) -> String {
    let own_words = observation.and_then(|it| wording(it.rules.traffic_mode).wait(&wait.on));
    let what = own_words.map_or_else(|| awaited(&wait.on), str::to_owned);
    let creation_error = observation.and_then(|observation| match wait.on {
        WaitReason::Pods(Side::Stable) => observation.stable.capacity.creation_error.clone(),
        WaitReason::Pods(Side::Candidate) => observation.candidate.capacity.creation_error.clone(),
        WaitReason::Acceptance => observation.objection.as_ref().map(ToString::to_string),
        _ => None,
    });
    let creation_error = creation_error
        .map(|creation_error| format!(": {creation_error}"))
        .unwrap_or_default();
    format!("Waiting since {:.0} for {what}{creation_error}", wait.since)
}

fn awaited(reason: &WaitReason) -> String {
    match reason {
        WaitReason::Pods(side) => format!("the {}'s pods to be ready", name(*side)),
        WaitReason::Endpoints(side) => format!("routers to learn of the {}'s pods", name(*side)),
        WaitReason::Route => "the Services and routes to be written".to_owned(),
        WaitReason::Acceptance => "the router to accept the route".to_owned(),
        WaitReason::Drain => "requests to drain".to_owned(),
        WaitReason::ScaleDown => "the target to be scaled to zero".to_owned(),
        WaitReason::Resize => "the primary to be resized".to_owned(),
        WaitReason::Partition => "the StatefulSet's partition to be moved".to_owned(),
        WaitReason::Return => "pods to be put back, one at a time while all are available; if one stays down, delete the updated pods yourself".to_owned(),
        WaitReason::OwnUpdate => "the StatefulSet's own update to finish, or to be undone".to_owned(),
        WaitReason::Autoscalers => "the autoscalers to see the load that has moved".to_owned(),
        WaitReason::History => "the ControllerRevision to be written".to_owned(),
        WaitReason::Revert => "the promoted revision to be put back on the target".to_owned(),
        WaitReason::Target => "the target to exist".to_owned(),
        WaitReason::Missing(what) => format!("this to be put right: {what}"),
        WaitReason::Spec => "the spec to be valid".to_owned(),
        WaitReason::OwnersPause => "the target to be resumed by whoever paused it".to_owned(),
        WaitReason::Job(name) => format!("Job {name} to succeed"),
        WaitReason::Pause(end) => format!("the step's pause to end at {end:.0}"),
        WaitReason::Approval(gate) => format!("someone to approve {} with `kubectl serin approve`", after_gate(*gate)),
        WaitReason::Schedule(why) => delay(why),
        WaitReason::Wave(group) => format!("Rollout {group} to reach its wave"),
        WaitReason::Verdict(group) => format!("Rollout {group} to promote its members or roll them back"),
        WaitReason::Gate { by, .. } => format!("approval from {by}"),
    }
}

/// What comes after `gate`.
pub(super) fn after_gate(gate: Gate) -> &'static str {
    match gate {
        Gate::Start => "the start",
        Gate::Increase => "the next step",
        Gate::Promotion => "the promotion",
    }
}

fn name(side: Side) -> &'static str {
    match side {
        Side::Stable => "primary",
        Side::Candidate => "canary",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn describe(stage: Value) -> String {
        let binding = json!({"kind": "DaemonSet", "target": "web", "service": "web", "provider": "traefik"});
        let binding = serde_json::from_value(binding).unwrap();
        let state = serde_json::from_value(json!({"stage": stage, "runs": 2, "size": 4})).unwrap();
        format!(
            "{} {}",
            headline(&state, Some(&binding)),
            detail(&state, None, &[], None)
        )
    }

    #[test]
    fn a_stall_and_a_deletion_are_described_as_what_they_are() {
        let run = json!({"number": 2, "revision": "v2", "size": 4, "failedChecks": 0, "iterations": 0, "rounds": 0});
        let stalled = describe(
            json!({"name": "Stalled", "run": run, "cause": {"Deadline": {"side": "stable", "detail": "0 of 4"}}}),
        );
        assert!(
            stalled.contains("the canary stays up") && stalled.ends_with("deadline: 0 of 4."),
            "{stalled}"
        );
        let deleted = describe(json!({"name": "HandingBack", "size": 4}));
        assert_eq!(
            deleted.trim_end(),
            "The Canary is being deleted, handing traffic back to the DaemonSet."
        );
    }
}
