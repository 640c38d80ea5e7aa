//! Keeping serin's changes to a target through someone else's edit, such as an apply of the application's manifests.

pub mod autoscaler;
#[cfg(test)]
mod tests;

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{POOL_LABEL, Revision, resources::TargetKind};

use crate::{Deadline, kinds::daemon_set, mark, partition, replicas, template_of};

/// serin's annotations on a target. `kubectl rollout undo` puts old ones back, and `kubectl replace` drops them.
pub const MARKS: [&str; 11] = [
    mark::DEADLINE_LIFTED,
    mark::HELD_TEMPLATE,
    mark::LAST_SHARE,
    mark::LOWERED_FROM,
    mark::PAUSED_BY,
    mark::PAUSED_ON,
    mark::FENCED_FOR,
    mark::REPLICAS,
    mark::SCALED_TO,
    mark::SIZED_TO,
    mark::UNDO,
];

/// What to store when someone other than serin updates a held target from `old` to `new`, or why nothing may be.
/// `new` must have the current [`MARKS`].
pub fn admit(kind: TargetKind, old: &Value, new: &Value, now: Timestamp) -> Result<Value, String> {
    match kind {
        TargetKind::Deployment => Ok(deployment(old, new, now)),
        TargetKind::DaemonSet => Ok(daemon_set(old, new)),
        TargetKind::StatefulSet => partition::admit(old, new).map_err(|why| format!("spec.updateStrategy.type: {why}")),
        TargetKind::Service => Ok(new.clone()),
    }
}

fn deployment(old: &Value, new: &Value, now: Timestamp) -> Value {
    let mut admitted = new.clone();
    replicas::admit(old, &mut admitted, now);
    if let Some(pool) = old["spec"]["template"]["metadata"]["labels"].get(POOL_LABEL) {
        admitted["spec"]["template"]["metadata"]["labels"][POOL_LABEL] = pool.clone();
    }
    if new["metadata"]["annotations"][mark::PAUSED_ON].is_string() {
        keep_edit_from_pods(&mut admitted);
    }
    if Deadline::of(old) == Deadline::Lifted && Deadline::of(new) == Deadline::Default {
        Deadline::Default.lift(&mut admitted);
    }
    admitted
}

/// The target is paused only by the edit that needs it, since kubectl refuses to undo one that is paused.
fn keep_edit_from_pods(target: &mut Value) {
    let digest = Revision::of(&template_of(TargetKind::Deployment, target));
    let held = &target["metadata"]["annotations"][mark::HELD_TEMPLATE];
    if *held == digest.as_str() || target["spec"]["paused"] == true {
        return;
    }
    target["spec"]["paused"] = json!(true);
    // A paused target with that annotation counts as paused by its owner. Remove it, so that serin lifts this pause.
    if let Some(annotations) = target["metadata"]["annotations"].as_object_mut() {
        annotations.remove(mark::HELD_TEMPLATE);
    }
}

fn daemon_set(old: &Value, new: &Value) -> Value {
    let (was_off, is_off) = (daemon_set::is_off(old), daemon_set::is_off(new));
    let template = |workload| template_of(TargetKind::DaemonSet, workload);
    let mut admitted = new.clone();
    // A DaemonSet's history holds each switch between on and off, so this is what `kubectl rollout undo` sends. The
    // user means the promoted template, which only serin has, so the request is annotated for the reconciler.
    if is_off && !was_off && template(old) == template(new) {
        admitted["metadata"]["annotations"][mark::UNDO] = json!(Revision::of(&template(old)));
    }
    if was_off != is_off {
        serin_api::apply_patch(&mut admitted, daemon_set::on_off_patch(!was_off));
    }
    admitted
}
