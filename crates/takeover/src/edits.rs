//! Whether a target has been edited since Flagger last looked, going by timestamps in the cluster.

use jiff::{SignedDuration, Timestamp};
use serde_json::Value;
use serin_api::items;
use serin_workload::primary::PROMOTION_ID;

/// A stuck Deployment counts as rolled out once it is scaled to zero, which happens within this time of a rollback.
const MAX_SCALE_DOWN_TIME: SignedDuration = SignedDuration::from_secs(30);

/// When Flagger last gave `primary` a template, if `managedFields` shows it.
pub fn promoted_at(primary: &Value) -> Option<Timestamp> {
    let id = format!("/f:spec/f:template/f:metadata/f:annotations/f:{PROMOTION_ID}");
    last_write(primary, |entry| entry["fieldsV1"].pointer(&id).is_some())
}

/// Whether the template of `target` has been edited at or after `time`, or `None` if nothing shows.
///
/// `managedFields` has the time of each client's last write, whatever that changed, unless it only removed fields. So
/// it can show an edit, but not rule one out. Only a Deployment can do that: its status has the time of its last
/// rollout, and any edit begins one.
pub fn edited_since(target: &Value, time: Timestamp) -> Option<bool> {
    let template = if target["spec"]["template"].is_null() {
        "/f:spec"
    } else {
        "/f:spec/f:template"
    };
    let is_users = |entry: &Value| !matches!(entry["manager"].as_str(), Some("flagger" | "serin"));
    let written = last_write(target, |entry| {
        is_users(entry) && entry["fieldsV1"].pointer(template).is_some()
    });
    let written = written.map(|written| written >= time);

    let is_status_current =
        target["spec"]["paused"] != true && target["status"]["observedGeneration"] == target["metadata"]["generation"];
    let rollout = items(&target["status"]["conditions"]).find(|it| it["type"] == "Progressing" && is_status_current);
    match rollout.and_then(|it| it["lastUpdateTime"].as_str()?.parse::<Timestamp>().ok()) {
        Some(rolled) => {
            Some(rolled.duration_since(time) > MAX_SCALE_DOWN_TIME || (rolled >= time && written != Some(false)))
        }
        None => written.filter(|is_later| *is_later),
    }
}

fn last_write(object: &Value, is_relevant: impl Fn(&Value) -> bool) -> Option<Timestamp> {
    let entries = items(&object["metadata"]["managedFields"]).filter(|entry| is_relevant(entry));
    entries.filter_map(|entry| entry["time"].as_str()?.parse().ok()).max()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_edit_is_told_from_other_writes_and_from_the_end_of_a_rollback() {
        let at = |second: i64| Timestamp::from_second(1000 + second).unwrap();
        let edited = |manager: &str, written: i64, rolled: Option<i64>| {
            let entry = json!({"manager": manager, "time": at(written), "fieldsV1": {"f:spec": {"f:template": {}}}});
            let conditions = Vec::from_iter(rolled.map(|it| json!({"type": "Progressing", "lastUpdateTime": at(it)})));
            let target = json!({"metadata": {"managedFields": [entry]}, "spec": {"template": {}}, "status": {"conditions": conditions}});
            edited_since(&target, at(0))
        };
        assert_eq!(edited("kubectl", 0, Some(0)), Some(true));
        assert_eq!(
            edited("kubectl", 5, Some(-60)),
            Some(false),
            "replicas were applied again"
        );
        assert_eq!(
            edited("kubectl", -60, Some(1)),
            Some(false),
            "a stuck rollout ended at zero pods"
        );
        assert_eq!(edited("helm", -60, Some(31)), Some(true), "a field was removed");
        assert_eq!(
            [edited("kubectl", 1, None), edited("kubectl", -1, None)],
            [Some(true), None]
        );
        assert_eq!(edited("flagger", 5, None), None);
    }
}
