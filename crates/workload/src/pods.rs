//! Why pods are not ready, as their status reports it.

use serde_json::Value;
use serin_api::items;

/// The first problem that a pod reports, such as `pod web-1: container web: OOMKilled (exit code 137)`.
pub fn diagnose(pods: &[Value]) -> Option<String> {
    let first = |problem: fn(&Value) -> Option<String>| {
        let mut unready = pods
            .iter()
            .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null() && !is_ready(pod));
        unready.find_map(|pod| Some(format!("pod {}: {}", pod["metadata"]["name"].as_str()?, problem(pod)?)))
    };
    first(container_failure).or_else(|| first(unmet_condition))
}

pub(crate) fn is_ready(pod: &Value) -> bool {
    items(&pod["status"]["conditions"]).any(|condition| condition["type"] == "Ready" && condition["status"] == "True")
}

fn container_failure(pod: &Value) -> Option<String> {
    let containers = items(&pod["status"]["initContainerStatuses"]).chain(items(&pod["status"]["containerStatuses"]));
    containers
        .filter(|container| container["ready"] != true)
        .find_map(|container| {
            let waiting = &container["state"]["waiting"];
            let starting = matches!(
                waiting["reason"].as_str(),
                Some("ContainerCreating" | "PodInitializing")
            );
            // A termination message is the application's own output, which may hold secrets, so it is left out.
            let termination = [&container["state"]["terminated"], &container["lastState"]["terminated"]]
                .into_iter()
                .find_map(|end| {
                    Some((
                        end["reason"].as_str()?,
                        end["exitCode"].as_i64().filter(|code| *code != 0)?,
                    ))
                })
                .map(|(reason, code)| format!("{reason} (exit code {code})"));
            let waiting_reason = if starting { None } else { waiting["reason"].as_str() };
            let problem = match (waiting_reason, termination) {
                (Some(reason), Some(termination)) => format!("{reason} after {termination}"),
                (Some(_), None) => reason_and_message(waiting)?,
                (None, termination) => termination?,
            };
            Some(format!("container {}: {problem}", container["name"].as_str()?))
        })
}

fn unmet_condition(pod: &Value) -> Option<String> {
    let conditions = items(&pod["status"]["conditions"]);
    conditions
        .filter(|condition| condition["status"] == "False")
        .find_map(reason_and_message)
        .or_else(|| reason_and_message(&pod["status"]))
}

fn reason_and_message(state: &Value) -> Option<String> {
    let reason = state["reason"].as_str()?;
    Some(
        state["message"]
            .as_str()
            .map_or_else(|| reason.to_owned(), |message| format!("{reason} ({message})")),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(status: Value) -> Value {
        json!({"metadata": {"name": "web-1"}, "status": status})
    }

    #[test]
    fn a_failing_container_is_named_ahead_of_a_pod_that_is_merely_waiting() {
        let pending =
            pod(json!({"conditions": [{"status": "False", "reason": "Unschedulable", "message": "no nodes"}]}));
        let waiting = json!({"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}});
        let pulling = pod(json!({"containerStatuses": [{"name": "app", "state": waiting}]}));
        assert_eq!(
            diagnose(std::slice::from_ref(&pending)).unwrap(),
            "pod web-1: Unschedulable (no nodes)"
        );
        assert_eq!(
            diagnose(&[pending, pulling]).unwrap(),
            "pod web-1: container app: ImagePullBackOff (no such image)"
        );
    }

    #[test]
    fn a_crash_loop_gives_its_cause_but_not_the_applications_output() {
        let crashing = pod(json!({"containerStatuses": [{
            "name": "app",
            "state": {"waiting": {"reason": "CrashLoopBackOff"}},
            "lastState": {"terminated": {"reason": "OOMKilled", "exitCode": 137, "message": "token=1"}},
        }]}));
        let expected = "pod web-1: container app: CrashLoopBackOff after OOMKilled (exit code 137)";
        assert_eq!(diagnose(&[crashing]).unwrap(), expected);
    }

    #[test]
    fn a_ready_pod_reports_no_problem() {
        let conditions = json!([{"type": "Ready", "status": "True"}, {"status": "False", "reason": "Other"}]);
        assert_eq!(diagnose(&[pod(json!({"conditions": conditions}))]), None);
    }
}
