//! Where a strategy needs other words than those for a routed primary. This file is the only one of the reports that
//! chooses between strategies.

use serin_api::TrafficMode;
use serin_release::{Cause, Ending, ReleaseEvent, Stage, WaitReason};
use serin_runtime::Name;

use super::EventMessage;

/// Each method gives `None` where the usual words are right.
pub(super) trait Wording {
    fn headline(&self, _stage: &Stage) -> Option<&'static str> {
        None
    }

    /// The end of a sentence that begins with "Waiting for".
    fn wait(&self, _reason: &WaitReason) -> Option<&'static str> {
        None
    }

    fn events(&self, _event: &ReleaseEvent, _target: &Name) -> Option<Vec<EventMessage>> {
        None
    }
}

pub(super) fn wording(traffic_mode: TrafficMode) -> &'static dyn Wording {
    match traffic_mode {
        TrafficMode::Routes | TrafficMode::Endpoints => &Usual,
        TrafficMode::Workers => &Workers,
        TrafficMode::StatefulSet => &Partition,
    }
}

struct Usual;

impl Wording for Usual {}

struct Workers;

impl Wording for Workers {
    fn events(&self, event: &ReleaseEvent, target: &Name) -> Option<Vec<EventMessage>> {
        Some(match event {
            ReleaseEvent::Withdrawing(Ending::Promoted | Ending::Skipped) => Vec::new(),
            ReleaseEvent::ReplicasContested => vec![EventMessage::warning(format!(
                "spec.replicas of {target} is contested: something has scaled it up, and it is scaled to 0 again, \
                 since its pods would take work. Remove replicas from its manifest, or have your GitOps tool ignore \
                 that field"
            ))],
            _ => return None,
        })
    }
}

struct Partition;

impl Wording for Partition {
    fn headline(&self, stage: &Stage) -> Option<&'static str> {
        match stage {
            Stage::Promoting { .. } => Some("Canary analysis completed, updating the remaining pods."),
            Stage::Resting {
                ending: Ending::Failed(_),
                ..
            } => Some("Canary analysis failed, pods rolled back."),
            Stage::Withdrawing { ending, .. } => match ending {
                Ending::Initialized => None,
                Ending::Promoted | Ending::Skipped => Some("Every pod is updated."),
                Ending::Failed(_) | Ending::Superseded | Ending::Reverted => {
                    Some("Returning pods to the promoted revision.")
                }
            },
            _ => None,
        }
    }

    fn wait(&self, reason: &WaitReason) -> Option<&'static str> {
        matches!(reason, WaitReason::Pods(_)).then_some("all of the StatefulSet's pods to be available")
    }

    fn events(&self, event: &ReleaseEvent, target: &Name) -> Option<Vec<EventMessage>> {
        let (normal, warning) = (EventMessage::normal, EventMessage::warning);
        let message = match event {
            ReleaseEvent::Withdrawing(Ending::Promoted | Ending::Skipped)
            | ReleaseEvent::Ended(Ending::Failed(Cause::Bypassed)) => return Some(Vec::new()),
            ReleaseEvent::ScalingUp => normal(format!("New revision detected! Updating {target} in place")),
            ReleaseEvent::Promoting => normal(format!("Updating the remaining pods of {target}")),
            ReleaseEvent::Ended(Ending::Promoted) => normal(format!("Promotion completed! {target} is updated")),
            ReleaseEvent::Ended(Ending::Failed(_)) => warning(format!("Canary failed! {target} is rolled back")),
            ReleaseEvent::HandingBackUnpromoted => warning(format!(
                "{target} gets its update strategy back, which rolls out a revision that was never promoted"
            )),
            ReleaseEvent::ReplicasContested => warning(format!(
                "The partition of {target} is contested: something has lowered it, and it is raised again. Remove it \
                 from the manifest, or turn on the admission webhook"
            )),
            _ => return None,
        };
        Some(vec![message])
    }
}
