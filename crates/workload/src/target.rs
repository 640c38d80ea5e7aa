//! What serin changes on a user's workload: its size, whether it is paused, and the marks of a split by pods.

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Hold, POOL_LABEL, Revision};

use crate::{Layout, View, mark, replicas};

/// A change to a target. The default changes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Change {
    /// Its new size.
    pub size: Option<u32>,
    /// The user's own count, if a new size would overwrite one.
    pub users_size: Option<u32>,
    /// Whether serin stops managing its size, and removes the annotations that hold replica counts.
    pub returns_size_to_user: bool,
    /// What becomes of serin's pause.
    pub pause: Option<Pause>,
    /// What becomes of the marks of a split by pods.
    pub share: Option<PodSplitMarks>,
}

/// What to do with the two marks of a split by pods: the annotation with the size that serin set, and the pool's label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum PodSplitMarks {
    /// Annotate the size as set by serin, and give the pods this pool's label, if any.
    SizeAndPool(Option<String>),
    /// Between releases: remove the size annotation, and give the pods this pool's label, if any.
    PoolOnly(Option<String>),
    /// Remove both marks.
    Remove,
}

/// serin's pause on a target.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Pause {
    /// Pause the target.
    Begin {
        /// The Canary that does so.
        by: String,
        /// The revision that every pod runs.
        on: Revision,
    },
    /// Resume it.
    End,
}

impl Change {
    /// The change that leaves nothing of a hold. A target at zero keeps the note of its user's count, for a later Canary.
    pub(crate) fn ending_hold(target: &View) -> Self {
        Self {
            pause: Some(Pause::End),
            returns_size_to_user: target.capacity.size > 0,
            ..Self::default()
        }
    }

    /// The merge patch for this change, or `None` if `target` needs none. Its owner's own pause is left alone.
    pub fn patch(&self, target: &View, now: Timestamp) -> Option<Value> {
        let Layout::Copied(kind) = crate::of(target.kind).properties().layout else {
            return None;
        };
        let mut patch = kind.resize(target, self, now);
        if self.returns_size_to_user && !target.counts.is_empty() {
            replicas::remove_annotations(&mut patch);
        }
        let annotate_hold = |patch: &mut Value, by: Option<&str>, on: Option<&Revision>| {
            let annotations = &mut patch["metadata"]["annotations"];
            annotations[mark::PAUSED_BY] = json!(by);
            annotations[mark::PAUSED_ON] = json!(on);
            annotations[mark::HELD_TEMPLATE] = Value::Null;
        };
        match (&self.pause, &target.hold) {
            (Some(Pause::Begin { by, on }), hold @ (Hold::Off | Hold::On(_))) if *hold != Hold::On(on.clone()) => {
                annotate_hold(&mut patch, Some(by), Some(on));
                if target.is_paused_on_edit && *hold == Hold::Off {
                    patch["metadata"]["annotations"][mark::HELD_TEMPLATE] = json!(target.digest);
                } else {
                    patch["spec"]["paused"] = json!(true);
                    target.deadline.lift(&mut patch);
                }
            }
            // Remove the marks even if someone else resumed the target, or their next pause would be mistaken for
            // serin's.
            (Some(Pause::End), hold) if matches!(hold, Hold::On(_)) || target.held_by.is_some() => {
                if matches!(hold, Hold::On(_)) && !target.has_owners_pause {
                    patch["spec"]["paused"] = Value::Null;
                }
                annotate_hold(&mut patch, None, None);
                target.deadline.restore(&mut patch);
            }
            _ => {}
        }
        let (sized_to, pool) = match &self.share {
            Some(PodSplitMarks::SizeAndPool(pool)) => (self.size, pool.as_ref()),
            Some(PodSplitMarks::PoolOnly(pool)) => (None, pool.as_ref()),
            Some(PodSplitMarks::Remove) | None => (None, None),
        };
        if self.share.is_some() && sized_to != target.sized_to {
            patch["metadata"]["annotations"][mark::SIZED_TO] = json!(sized_to.map(|size| size.to_string()));
        }
        if self.share.is_some() && pool.is_some() != target.pooled {
            patch["spec"]["template"]["metadata"]["labels"][POOL_LABEL] = json!(pool);
        }
        if self.pause == Some(Pause::End) && target.fenced_for.is_some() {
            patch["metadata"]["annotations"][mark::FENCED_FOR] = Value::Null;
        }
        Some(patch).filter(|patch| !patch.is_null())
    }
}

/// A merge patch that only changes a workload's `resourceVersion`, so that an earlier write which timed out, and has
/// the old one as its precondition, can no longer land.
///
/// One is enough for each version of the Canary. A process that keeps crashing would otherwise fence for ever.
pub fn fence(fenced_for: Option<&str>, canary_version: &str) -> Option<Value> {
    let patch = json!({"metadata": {"annotations": {mark::FENCED_FOR: canary_version}}});
    (fenced_for != Some(canary_version)).then_some(patch)
}

#[cfg(test)]
mod tests {
    use serin_api::WorkloadKind;

    use super::*;
    use crate::Settings;

    fn target(paused: bool, annotations: Value) -> View {
        let deployment = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 4, "paused": paused}});
        View::of(WorkloadKind::Deployment, &deployment, &Settings::default())
    }

    fn pause() -> Change {
        Change {
            size: Some(4),
            pause: Some(Pause::Begin {
                by: "web".into(),
                on: Revision::stored("r"),
            }),
            ..RESUME
        }
    }

    const RESUME: Change = Change {
        size: None,
        users_size: None,
        returns_size_to_user: false,
        pause: Some(Pause::End),
        share: None,
    };
    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    #[test]
    fn a_pause_is_marked_written_once_and_lifted_without_a_trace() {
        let marks = json!({"serin.dev/paused-by": "web", "serin.dev/paused-on": "r", "serin.dev/held-template": null});
        let patch = json!({"spec": {"paused": true}, "metadata": {"annotations": marks}});
        assert_eq!(pause().patch(&target(false, json!({})), NOW), Some(patch));

        let paused = target(true, marks);
        assert_eq!(pause().patch(&paused, NOW), None);
        let unmarked = json!({"serin.dev/paused-by": null, "serin.dev/paused-on": null, "serin.dev/held-template": null, "serin.dev/deadline-lifted": null});
        let patch = json!({"spec": {"paused": null}, "metadata": {"annotations": unmarked}});
        assert_eq!(RESUME.patch(&paused, NOW), Some(patch));
    }

    #[test]
    fn only_a_default_deadline_is_lifted_and_an_edit_of_it_stands() {
        let deadlines = |first: i32, edit: Value| {
            let mut deployment = json!({"spec": {"replicas": 4, "progressDeadlineSeconds": first}});
            [(pause(), edit), (RESUME, json!({}))].map(|(change, edit)| {
                let patch = change.patch(
                    &View::of(WorkloadKind::Deployment, &deployment, &Settings::default()),
                    NOW,
                );
                [patch.unwrap(), edit]
                    .into_iter()
                    .for_each(|patch| serin_api::apply_patch(&mut deployment, patch));
                deployment["spec"]["progressDeadlineSeconds"].clone()
            })
        };
        assert_eq!(deadlines(600, json!({})), [i32::MAX, 600]);
        assert_eq!(deadlines(600, json!({"spec": {"progressDeadlineSeconds": 9}})), [9, 9]);
        assert_eq!(
            [deadlines(60, json!({})), deadlines(i32::MAX, json!({}))],
            [[60; 2], [i32::MAX; 2]]
        );
    }

    #[test]
    fn the_owners_pause_is_neither_claimed_nor_lifted() {
        let paused = target(true, json!({}));
        assert_eq!((pause().patch(&paused, NOW), RESUME.patch(&paused, NOW)), (None, None));
    }
}
