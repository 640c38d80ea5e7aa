//! The one way in which a condition is set.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serin_api::resources::{Condition, Phase};

use crate::record::Blocker;

/// The API keeps whole seconds, and a status must compare equal to itself when it comes back.
pub(super) fn stored_time(time: Timestamp) -> Time {
    Time(Timestamp::from_second(time.as_second()).unwrap_or(time))
}

/// What the conditions of a Canary or a group are derived from.
pub(super) struct ConditionInput<'a> {
    pub noun: &'static str,
    /// `None` if nothing is known but the blocker.
    pub phase: Option<Phase>,
    /// What the phase means.
    pub headline: String,
    /// What has gone wrong and what is waited for, if anything.
    pub detail: String,
    /// The reason that goes with the phase `Failed`.
    pub failure: &'static str,
    pub blocker: Option<&'a Blocker>,
    pub kstatus: bool,
    /// Whether the target's controller has yet to finish scaling it down.
    pub scaling_down: bool,
}

/// A status's conditions. Their order is stable, and other people's are left alone.
pub(super) struct Conditions<'a> {
    pub list: &'a mut Vec<Condition>,
    pub generation: i64,
    pub now: &'a Time,
}

impl Conditions<'_> {
    /// Sets the conditions together, so that they never contradict each other. Returns `status.message`.
    pub fn show(&mut self, input: ConditionInput) -> String {
        let ConditionInput {
            noun,
            phase,
            headline,
            detail,
            failure,
            blocker,
            kstatus,
            scaling_down,
        } = input;
        let promoted = match phase {
            Some(Phase::Initialized | Phase::Succeeded) => Some(true),
            Some(Phase::Failed) => Some(false),
            _ => None,
        };
        if let Some(phase) = phase {
            self.set(
                "Promoted",
                promoted,
                phase.as_str(),
                format!("{headline} {detail}").trim_end(),
            );
        }
        let mut message = if detail.is_empty() { headline } else { detail };
        if let Some(Blocker { reason, message: text }) = blocker {
            self.set("Blocked", Some(true), reason, text);
            // The blocker is seldom the cause of a failure, so the message keeps both.
            message = if promoted == Some(false) {
                format!("{message} Blocked: {text}")
            } else {
                text.clone()
            };
        } else if self.has("Blocked") {
            self.set(
                "Blocked",
                Some(false),
                "Resolved",
                &format!("Nothing blocks this {noun}."),
            );
        }
        let (ready, reason, text) = match (blocker, promoted) {
            (Some(blocker), _) => (Some(false), blocker.reason, message.as_str()),
            (None, Some(false)) => (promoted, failure, message.as_str()),
            // Helm stops waiting at `Ready`, and fails if the scale-down reaches it just afterwards by another watch.
            (None, Some(true)) if scaling_down && !self.is_true("Ready") => (
                None,
                "ScalingDown",
                "Waiting for the target's controller to stop its pods.",
            ),
            (None, _) => (
                promoted,
                phase.unwrap_or(Phase::Initializing).as_str(),
                message.as_str(),
            ),
        };
        let only_if = |is_true: bool| is_true.then_some(Some(true));
        let kstatus_conditions = [
            ("Ready", Some(ready)),
            ("Reconciling", only_if(ready.is_none())),
            ("Stalled", only_if(ready == Some(false))),
        ];
        for (kind, status) in kstatus_conditions {
            match status {
                Some(is_true) if kstatus => self.set(kind, is_true, reason, text),
                _ => self.remove(kind),
            }
        }
        crate::record::truncated(message)
    }

    pub fn has(&self, kind: &str) -> bool {
        self.list.iter().any(|condition| condition.r#type == kind)
    }

    fn is_true(&self, kind: &str) -> bool {
        self.list
            .iter()
            .any(|condition| condition.r#type == kind && condition.status == "True")
    }

    pub fn remove(&mut self, kind: &str) {
        self.list.retain(|condition| condition.r#type != kind);
    }

    /// `is_true` is `None` for `Unknown`. The times move only when the status or, for the update time, the reason has
    /// changed.
    pub fn set(&mut self, kind: &str, is_true: Option<bool>, reason: &str, message: &str) {
        let status = is_true.map_or("Unknown", |is_true| if is_true { "True" } else { "False" });
        if !self.has(kind) {
            self.list.push(Condition {
                r#type: kind.to_owned(),
                ..Condition::default()
            });
        }
        for condition in self.list.iter_mut().filter(|condition| condition.r#type == kind) {
            if condition.status != status {
                condition.last_transition_time = Some(self.now.clone());
            }
            if condition.status != status || condition.reason != reason {
                condition.last_update_time = Some(self.now.clone());
            }
            condition.status = status.to_owned();
            condition.reason = reason.to_owned();
            condition.message = Some(crate::record::truncated(message.to_owned()));
            condition.observed_generation = Some(self.generation);
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn ready_waits_for_the_scale_down_but_a_failure_does_not_and_a_later_scaling_leaves_it_true() {
        let (mut list, now) = (Vec::new(), Time(Timestamp::UNIX_EPOCH));
        let mut true_ones = |phase, scaling_down| {
            Conditions {
                list: &mut list,
                generation: 1,
                now: &now,
            }
            .show(ConditionInput {
                noun: "Canary",
                phase: Some(phase),
                headline: String::new(),
                detail: String::new(),
                failure: "ChecksFailed",
                blocker: None,
                kstatus: true,
                scaling_down,
            });
            Vec::from_iter(list.iter().filter(|it| it.status == "True").map(|it| it.r#type.clone()))
        };
        assert_eq!(true_ones(Phase::Succeeded, true), ["Promoted", "Reconciling"]);
        assert_eq!(true_ones(Phase::Succeeded, false), ["Promoted", "Ready"]);
        assert_eq!(true_ones(Phase::Succeeded, true), ["Promoted", "Ready"]);
        assert_eq!(true_ones(Phase::Failed, true), ["Stalled"]);
    }

    #[test]
    fn a_new_reason_moves_the_update_time_and_only_a_new_status_moves_the_transition_time() {
        let mut list = Vec::new();
        let mut set = |second, is_true, reason, message| {
            let now = Time(Timestamp::from_second(second).unwrap());
            Conditions {
                list: &mut list,
                generation: 1,
                now: &now,
            }
            .set("Promoted", is_true, reason, message);
            [&list[0].last_update_time, &list[0].last_transition_time].map(|time| time.as_ref().unwrap().0.as_second())
        };
        assert_eq!(set(1, None, "Progressing", "a"), [1, 1]);
        assert_eq!(set(2, None, "Progressing", "b"), [1, 1]);
        assert_eq!(set(3, None, "Promoting", "b"), [3, 1]);
        assert_eq!(set(4, Some(true), "Succeeded", "b"), [4, 4]);
    }
}
