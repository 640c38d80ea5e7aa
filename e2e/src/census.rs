//! Replays a namespace's writes pod by pod, for releases in which a share is a number of pods.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    sync::Arc,
    time::Duration,
};

use serde_json::Value;
use serin_promises::{InPlaceMonitor, PodState, StatefulSetState, Violation};

use crate::{api::text, audit::Call, timeline::is_ready};

/// The pods that are not being deleted, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census(pub BTreeMap<String, PodState<String>>);

impl Census {
    /// The pods after each of `writes`.
    pub fn history(writes: Vec<Arc<Call>>) -> impl Iterator<Item = (Arc<Call>, Self)> {
        writes.into_iter().scan(Self::default(), |census, write| {
            let pod = &write.object;
            if write.resource == "pods" {
                census.0.remove(&write.name);
                if pod.is_object() && pod["metadata"]["deletionTimestamp"].is_null() {
                    census.0.insert(
                        write.name.clone(),
                        PodState {
                            version: version(&pod["spec"]),
                            is_ready: is_ready(pod),
                        },
                    );
                }
            }
            Some((write, census.clone()))
        })
    }

    /// How many are ready.
    pub fn ready(&self) -> usize {
        self.0.values().filter(|pod| pod.is_ready).count()
    }

    /// The version of each, in order of version, with `?` after those that are not ready.
    pub fn versions(&self) -> Vec<String> {
        let mut versions = Vec::from_iter(self.0.values().map(state));
        versions.sort();
        versions
    }
}

/// Such as `web-0=v1 web-1=v2?`.
impl fmt::Display for Census {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(name, pod)| format!("{name}={}", state(pod)))).join(" "))
    }
}

fn state(pod: &PodState<String>) -> String {
    format!("{}{}", pod.version, if pod.is_ready { "" } else { "?" })
}

fn version(pod_spec: &Value) -> String {
    text(&pod_spec["containers"][0]["image"])
        .trim_start_matches("demo:")
        .to_owned()
}

/// Every breach of a promise to the StatefulSet `name`, by serin or by an edit that serin should have held.
pub fn in_place_violations(name: &str, writes: Vec<Arc<Call>>) -> Vec<Violation<String>> {
    let (mut monitor, mut violations) = (InPlaceMonitor::default(), Vec::new());
    let (mut set, mut versions) = (Value::Null, HashMap::new());
    let (mut phase, mut edits_are_held) = (String::new(), false);
    let origin = writes.first().map(|write| write.at).unwrap_or_default();
    let is_held = |set: &Value| set["metadata"]["labels"]["serin.dev/held"] == "true";
    for (write, census) in Census::history(writes) {
        let is_held_edit =
            write.is("statefulsets", name) && !write.uri.contains("/status") && edits_are_held && is_held(&set);
        if write.is("statefulsets", name) {
            set = write.object.clone();
        }
        let (spec, status) = (&set["spec"], &set["status"]);
        let latest = version(&spec["template"]["spec"]);
        if status["observedGeneration"] == set["metadata"]["generation"] {
            versions.insert(text(&status["updateRevision"]).to_owned(), latest.clone());
        }
        if write.resource == "canaries" && write.object["spec"]["targetRef"]["name"] == name {
            let canary = crate::site::Status(write.clone());
            edits_are_held = canary.is("EditsHeld");
            if std::mem::replace(&mut phase, canary.phase().to_owned()) != phase && phase == "Promoting" {
                monitor.passed(latest.clone());
            }
        }
        let Some(current) = versions.get(text(&status["currentRevision"])).cloned() else {
            continue;
        };
        let number = |value: &Value| value.as_u64().unwrap_or(0) as usize;
        let ordinals = (number(&spec["ordinals"]["start"])..).take(number(&spec["replicas"]));
        let now = StatefulSetState {
            at: write.at.duration_since(origin).try_into().unwrap_or(Duration::ZERO),
            latest,
            current,
            partition: number(&spec["updateStrategy"]["rollingUpdate"]["partition"]),
            pods: ordinals
                .map(|ordinal| census.0.get(&format!("{name}-{ordinal}")).cloned())
                .collect(),
        };
        // While the template is set aside, `currentRevision` may not be the promoted one, so the write is not judged.
        let is_set_aside = set["metadata"]["annotations"]["serin.dev/set-aside"].is_string();
        if is_held_edit && !write.by_operator() || (write.by_operator() && is_held(&set) && !is_set_aside) {
            violations.extend(monitor.observe(now));
        } else {
            monitor.accept(now);
        }
    }
    violations
}
