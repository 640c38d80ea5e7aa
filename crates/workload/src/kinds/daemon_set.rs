//! A DaemonSet, which is turned off with a node selector that no node matches.

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Capacity, Dip, Kind, Percent, PodNames, Readiness, Revision, Side, Sizing, items};

use crate::{
    Copied, GenerationMark, Layout, Properties, Settings, View, Workload, mark,
    primary::Primary,
    target::Change,
    view::{count, is_observed},
};

const OFF_SELECTOR_KEY: &str = "flagger.app/scale-to-zero";

/// The fields beside the template that a primary takes from its target at each promotion.
const COPIED_FIELDS: [&str; 3] = ["minReadySeconds", "revisionHistoryLimit", "updateStrategy"];

pub(super) struct DaemonSet;

static PROPERTIES: Properties = Properties {
    sizing: Sizing::Controller,
    takes_hold_marks: true,
    generation_mark: GenerationMark::Uncounted,
    rollout_history: Some(Kind::CONTROLLER_REVISION),
    ..Properties::with_layout(Layout::Copied(&DaemonSet))
};

impl Workload for DaemonSet {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn template(&self, daemon_set: &Value) -> Value {
        let mut template = daemon_set["spec"]["template"].clone();
        if let Some(spec) = template.get_mut("spec").and_then(Value::as_object_mut)
            && let Some(selector) = spec.get_mut("nodeSelector").and_then(Value::as_object_mut)
        {
            selector.remove(OFF_SELECTOR_KEY);
            if selector.is_empty() {
                spec.remove("nodeSelector");
            }
        }
        template
    }

    fn read(&self, view: &mut View, daemon_set: &Value, _settings: &Settings) {
        let (status, strategy) = (&daemon_set["status"], &daemon_set["spec"]["updateStrategy"]);
        // One that is on but fits no node still has to be turned off.
        let size = if is_off(daemon_set) {
            0
        } else {
            count(&status["desiredNumberScheduled"]).max(1)
        };
        let scheduled = count(&status["currentNumberScheduled"]);
        view.capacity = Capacity {
            size,
            ready: count(&status["numberAvailable"]).min(size),
            running: scheduled.saturating_add(count(&status["numberMisscheduled"])),
            // A node that has just joined has no pod yet. Only pods on an old template make it `Updating`.
            readiness: match (
                is_observed(daemon_set),
                count(&status["updatedNumberScheduled"]) >= scheduled,
            ) {
                (false, _) => Readiness::GenerationNotObserved,
                (true, false) => Readiness::Updating,
                (true, true) => Readiness::Updated,
            },
            creation_error: None,
        };
        view.dip = match &strategy["rollingUpdate"]["maxUnavailable"] {
            Value::String(share) => share
                .trim_end_matches('%')
                .parse()
                .map_or(Dip::All, |share| Dip::Pods(Percent::clamped(share).of_rounded_up(size))),
            pods => Dip::Pods(count(pods)),
        };
        if strategy["type"] == "OnDelete" {
            view.unsupported_reason =
                Some("has the update strategy OnDelete, under which no release could ever roll out".into());
        } else if let Some(port) = host_port(&daemon_set["spec"]["template"]["spec"]) {
            view.unsupported_reason = Some(format!(
                "takes port {port} of each node, where a release needs a pod of both sides; serve it through a Service, with \
             no hostPort or hostNetwork"
            ));
        }
    }

    fn pod_names(&self, _stable: Option<&View>, _side: Side) -> PodNames {
        PodNames::Random
    }

    /// It counts pods that are stopping, and one on a lost node may never finish.
    fn is_scaling_down(&self, target: &Capacity) -> bool {
        target.size == 0 && target.readiness == Readiness::GenerationNotObserved
    }

    fn admit(&self, old: &Value, new: &Value, _now: Timestamp) -> Result<Value, String> {
        let (was_off, is_off) = (is_off(old), is_off(new));
        let template = |workload| self.template(workload);
        let mut admitted = new.clone();
        // A DaemonSet's history holds each switch between on and off, so this is what `kubectl rollout undo` sends. The
        // user means the promoted template, which only serin has, so the request is annotated for the reconciler.
        if is_off && !was_off && template(old) == template(new) {
            admitted["metadata"]["annotations"][mark::UNDO] = json!(Revision::of(&template(old)));
        }
        if was_off != is_off {
            serin_api::apply_patch(&mut admitted, on_off_patch(!was_off));
        }
        Ok(admitted)
    }

    fn end_hold(&self, target: &View, now: Timestamp) -> Option<Value> {
        Change::ending_hold(target).patch(target, now)
    }
}

impl Copied for DaemonSet {
    fn render_primary(&self, primary: &Primary, live: Option<&Value>) -> Option<Value> {
        let mut daemon_set = primary.with_pods(live, &COPIED_FIELDS)?;
        if primary.surge {
            let rolling = json!({"maxSurge": "25%", "maxUnavailable": 0});
            daemon_set["spec"]["updateStrategy"] = json!({"type": "RollingUpdate", "rollingUpdate": rolling});
        }
        Some(daemon_set)
    }

    fn resize(&self, target: &View, change: &Change, _now: Timestamp) -> Value {
        let patch = change
            .size
            .and_then(|size| on_off_patch_if_allowed(&target.capacity, size > 0));
        patch.unwrap_or_default()
    }
}

/// A port that the scheduler gives to only one pod on each node.
fn host_port(pod: &Value) -> Option<u32> {
    let sidecars = items(&pod["initContainers"]).filter(|container| container["restartPolicy"] == "Always");
    let field = if pod["hostNetwork"] == true {
        "containerPort"
    } else {
        "hostPort"
    };
    let ports = items(&pod["containers"])
        .chain(sidecars)
        .flat_map(|container| items(&container["ports"]));
    ports.map(|port| count(&port[field])).find(|port| *port > 0)
}

fn is_off(daemon_set: &Value) -> bool {
    !daemon_set["spec"]["template"]["spec"]["nodeSelector"][OFF_SELECTOR_KEY].is_null()
}

/// The merge patch that turns a DaemonSet with `capacity` on or off, if it needs one and that is safe now.
///
/// Its status counts a pod that is stopping as available, and as updated if the template is the same. Turned on before
/// its last pods have gone, it would look ready while it has none that can serve.
fn on_off_patch_if_allowed(capacity: &Capacity, on: bool) -> Option<Value> {
    let may_switch = if on { capacity.is_empty() } else { capacity.size > 0 };
    may_switch.then(|| on_off_patch(on))
}

fn on_off_patch(on: bool) -> Value {
    json!({"spec": {"template": {"spec": {"nodeSelector": {OFF_SELECTOR_KEY: (!on).then_some("true")}}}}})
}

#[cfg(test)]
mod tests {
    use serin_api::WorkloadKind;

    use super::*;
    use crate::{Settings, target::Change, template_of};

    fn view(daemon_set: &Value) -> View {
        View::of(WorkloadKind::DaemonSet, daemon_set, &Settings::default())
    }

    #[test]
    fn turning_it_off_changes_neither_its_revision_nor_what_a_primary_gets() {
        let on = json!({"spec": {"template": {"spec": {}}}, "status": {"desiredNumberScheduled": 3}});
        let off = on_off_patch(false);
        assert_eq!((view(&on).capacity.size, view(&off).capacity.size), (3, 0));
        assert_eq!(view(&on).digest, view(&off).digest);
        assert_eq!(template_of(WorkloadKind::DaemonSet, &off), json!({"spec": {}}));
    }

    #[test]
    fn a_share_of_unavailable_pods_rounds_up() {
        let strategy = json!({"rollingUpdate": {"maxUnavailable": "10%"}});
        let daemon_set = json!({"spec": {"updateStrategy": strategy}, "status": {"desiredNumberScheduled": 3}});
        assert_eq!(view(&daemon_set).dip.floor(3), 2);
    }

    #[test]
    fn it_is_not_turned_on_while_its_last_pods_are_stopping() {
        let turned_on = |status: Value| {
            let mut off = on_off_patch(false);
            (off["metadata"], off["status"]) = (json!({"generation": 2}), status);
            Change {
                size: Some(3),
                ..Change::default()
            }
            .patch(&view(&off), jiff::Timestamp::UNIX_EPOCH)
        };
        assert_eq!(turned_on(json!({"observedGeneration": 1})), None);
        assert_eq!(
            turned_on(json!({"observedGeneration": 2, "numberMisscheduled": 1})),
            None
        );
        assert_eq!(turned_on(json!({"observedGeneration": 2})), Some(on_off_patch(true)));
    }

    #[test]
    fn one_whose_two_sides_cannot_share_a_node_cannot_be_released() {
        let unsupported_reason = |pod: Value| view(&json!({"spec": {"template": {"spec": pod}}})).unsupported_reason;
        let (own, nodes) = (
            json!([{"containerPort": 80}]),
            json!([{"containerPort": 80, "hostPort": 8080}]),
        );
        assert!(
            unsupported_reason(json!({"containers": [{"ports": nodes}]}))
                .unwrap()
                .contains("port 8080")
        );
        assert!(
            unsupported_reason(json!({"hostNetwork": true, "containers": [{"ports": own}]}))
                .unwrap()
                .contains("port 80 ")
        );
        assert!(unsupported_reason(json!({"initContainers": [{"restartPolicy": "Always", "ports": nodes}]})).is_some());
        assert_eq!(
            unsupported_reason(json!({"containers": [{"ports": own}], "initContainers": [{"ports": nodes}]})),
            None
        );
        assert_eq!(
            unsupported_reason(json!({"hostNetwork": true, "containers": [{}]})),
            None
        );
    }

    #[test]
    fn on_delete_cannot_be_released() {
        assert!(
            view(&json!({"spec": {"updateStrategy": {"type": "OnDelete"}}}))
                .unsupported_reason
                .is_some()
        );
    }
}
