//! Annotating a target with which of its generations the Canary's status accounts for.
//!
//! An edit of the target does not change the Canary, whose status describes an earlier revision until serin next writes
//! it. A GitOps tool judges each object alone, so only the target can show that the status is out of date.

use serde_json::{Value, json};
use serin_api::hold::OBSERVED_GENERATION;

use crate::{GenerationMark, View};

/// Whether `target` should have the annotation, and has none or an old one.
pub fn is_outdated(target: &View) -> bool {
    gets_annotation(target) && target.marks.observed_generation != Some(target.generation)
}

/// Adds to the merge patch of `target` the generation that it will have afterwards. The patch must be sent with the
/// `resourceVersion` of `target`.
pub fn annotate(patch: &mut Value, target: &View) {
    if !gets_annotation(target) {
        return;
    }

    let is_counted = mark_of(target) == GenerationMark::Counted || !patch["spec"].is_null();
    let generation = target.generation.saturating_add(is_counted.into());
    // To write the value that is there would change nothing. A restore from backup can bring such an annotation.
    let changes_nothing = patch.is_null() && target.marks.observed_generation == Some(generation);
    let annotation = if changes_nothing {
        Value::Null
    } else {
        json!(generation.to_string())
    };
    patch["metadata"]["annotations"][OBSERVED_GENERATION] = annotation;
}

fn gets_annotation(target: &View) -> bool {
    mark_of(target) != GenerationMark::None && target.marks.holder.is_some()
}

fn mark_of(target: &View) -> GenerationMark {
    crate::of(target.kind).properties().generation_mark
}

#[cfg(test)]
mod tests {
    use serin_api::{apply_patch, hold::Marks};

    use serin_api::WorkloadKind;

    use super::*;
    use crate::Settings;

    /// Counts the writes until the annotation is up to date, on a server that counts generations as Kubernetes does.
    fn writes_needed(kind: WorkloadKind, annotation: Option<&str>, mut patch: Value) -> usize {
        let mut target =
            json!({"metadata": {"generation": 4, "annotations": {OBSERVED_GENERATION: annotation}}, "spec": {}});
        apply_patch(&mut target, Marks::default().patch(Some("web")).unwrap());
        let view = |target: &Value| View::of(kind, target, &Settings::default());
        for writes in 0..5 {
            if patch.is_null() && !is_outdated(&view(&target)) {
                return writes;
            }
            let before = target.clone();
            annotate(&mut patch, &view(&before));
            apply_patch(&mut target, patch.take());
            if before["spec"] != target["spec"] || (kind == WorkloadKind::Deployment && before != target) {
                target["metadata"]["generation"] = json!(view(&before).generation + 1);
            }
        }
        panic!("the note on {target} never catches up")
    }

    #[test]
    fn the_annotation_allows_for_the_generation_that_its_own_write_adds() {
        for kind in [WorkloadKind::Deployment, WorkloadKind::DaemonSet] {
            assert_eq!(writes_needed(kind, Some("4"), Value::Null), 0);
            assert_eq!(writes_needed(kind, None, Value::Null), 1);
            assert_eq!(
                writes_needed(kind, Some("4"), json!({"spec": {"minReadySeconds": 1}})),
                1
            );
        }
    }

    #[test]
    fn an_annotation_from_a_backup_that_is_one_ahead_is_replaced() {
        assert_eq!(writes_needed(WorkloadKind::Deployment, Some("5"), Value::Null), 2);
    }
}
