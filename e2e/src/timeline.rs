//! Replays a namespace's writes as the states of one workload, and checks them with the monitors of `serin_promises`.

use std::{collections::HashMap, fmt, sync::Arc, time::Duration};

use serde_json::Value;
use serin_promises::{Monitor, Pods, Pool, Side, TrafficAndPods, Violation};

use crate::{
    api::{items, text},
    audit::Call,
    routes::candidate_share,
};

/// The node selector that keeps a DaemonSet from having pods.
pub const SCALE_TO_ZERO: &str = "flagger.app/scale-to-zero";

/// The label by which a Service selects the pods of both sides.
pub const POOL: &str = "serin.dev/pool";

const HELM_NAME: &str = "app.kubernetes.io/name";

/// A pod spec.
pub type Version = Arc<Value>;

/// A write, and the workload just after it.
pub struct Moment {
    /// The write.
    pub write: Arc<Call>,
    /// What it left.
    pub state: TrafficAndPods<Version>,
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let TrafficAndPods {
            routed,
            service,
            pool,
            stable,
            candidate,
            ..
        } = &self.state;
        for (name, pods) in [("primary", stable), ("target", candidate)] {
            write!(
                f,
                "{name} {}/{} {}, ",
                pods.ready,
                pods.wanted,
                image(pods).unwrap_or("-")
            )?;
        }
        match pool {
            Some(pool) => write!(f, "pooled as {pool:?}"),
            None => write!(f, "route {routed:?}, Service {service:?}"),
        }
    }
}

/// The image that `pods` are told to run.
pub fn image(pods: &Pods<Version>) -> Option<&str> {
    pods.version.as_ref()?["containers"][0]["image"].as_str()
}

/// The history of one target, its primary, its main Service and its routes.
pub struct Timeline {
    pub(crate) target: String,
    primary: String,
    /// One for each write to the namespace, in order.
    pub moments: Vec<Moment>,
}

impl Timeline {
    /// Follows the Deployment or DaemonSet `target`, whose Service shares its name. So does its `app` label, unless
    /// it has Helm's labels.
    pub fn replay(target: &str, writes: Vec<Arc<Call>>) -> Self {
        let primary = format!("{target}-primary");
        let mut timeline = Self {
            target: target.into(),
            primary,
            moments: Vec::new(),
        };
        let mut state = TrafficAndPods::default();
        let (mut ready, mut routes) = (HashMap::new(), HashMap::new());
        let origin = writes.first().map(|write| write.at).unwrap_or_default();
        for write in writes {
            // Times are those at which the server received each write, so the time between two is never shorter than
            // the operator's wait between them.
            state.at = write.at.duration_since(origin).try_into().unwrap_or_default();
            if !write.is_to_route() {
                timeline.fold(&write, &mut state, &mut ready);
            } else if write.name.starts_with(target) {
                routes.insert(
                    (write.resource.clone(), write.name.clone()),
                    candidate_share(&write.object),
                );
                state.routed = routes.values().flatten().copied().max();
            }
            timeline.moments.push(Moment {
                write,
                state: state.clone(),
            });
        }
        timeline
    }

    /// Like [`Timeline::replay`], without the writes to other apps' objects, whose names begin otherwise.
    pub fn replay_only(target: &str, writes: &[Arc<Call>]) -> Self {
        let concerns = |write: &&Arc<Call>| {
            write.name.starts_with(target)
                || (write.resource == "canaries" && write.object["spec"]["targetRef"]["name"] == target)
        };
        Self::replay(target, writes.iter().filter(concerns).cloned().collect())
    }

    fn side(&self, name: &str) -> Option<Side> {
        let candidate = (name == self.target).then_some(Side::Candidate);
        candidate.or((name == self.primary).then_some(Side::Stable))
    }

    /// The side that has `labels`, which are those of the pod `name` or the selector of the Service `name`.
    fn side_by_labels(&self, name: &str, labels: &Value) -> Option<Side> {
        match (labels["app"].as_str(), labels[HELM_NAME].as_str()) {
            (Some(app), _) => self.side(app),
            (None, Some(chart)) if name.starts_with(&self.target) => Some(if chart.ends_with("-primary") {
                Side::Stable
            } else {
                Side::Candidate
            }),
            _ => None,
        }
    }

    fn fold(&self, write: &Call, state: &mut TrafficAndPods<Version>, ready: &mut HashMap<String, Option<Side>>) {
        let (object, spec) = (&write.object, &write.object["spec"]);
        match (write.resource.as_str(), self.side(&write.name)) {
            ("pods", _) => {
                let side = self.side_by_labels(&write.name, &object["metadata"]["labels"]);
                ready.insert(write.name.clone(), side.filter(|_| is_ready(object)));
                let count = |side| ready.values().filter(|it| **it == Some(side)).count() as u32;
                state.stable.ready = count(Side::Stable);
                state.candidate.ready = count(Side::Candidate);
            }
            ("deployments", Some(Side::Stable)) => read_deployment(&mut state.stable, spec),
            ("deployments", Some(Side::Candidate)) => read_deployment(&mut state.candidate, spec),
            ("daemonsets", Some(Side::Stable)) => read_daemon_set(&mut state.stable, object),
            ("daemonsets", Some(Side::Candidate)) => read_daemon_set(&mut state.candidate, object),
            ("services", Some(Side::Candidate)) => {
                state.service = self.side_by_labels(&write.name, &spec["selector"]);
                state.pool = spec["selector"][POOL].is_string().then_some(Pool::Endpoints);
            }
            ("canaries", _)
                if spec["targetRef"]["name"] == *self.target && splits_pods(spec) && spec["service"].is_null() =>
            {
                state.pool = Some(Pool::Workers);
            }
            _ => {}
        }
    }

    /// Every breach of a promise, given that pods must outlive their traffic by `drain`.
    pub fn violations(&self, drain: Duration) -> Vec<Violation<Version>> {
        let mut monitor = Monitor::new(drain);
        let mut violations = Vec::new();
        let (mut phase, mut deleted, mut is_flaggers) = ("", false, false);
        for Moment { write, state } in &self.moments {
            let state = state.clone();
            if write.resource == "canaries" && write.object["spec"]["targetRef"]["name"] == *self.target {
                let before = std::mem::replace(&mut phase, text(&write.object["status"]["phase"]));
                deleted = !write.object["metadata"]["deletionTimestamp"].is_null();
                if phase != before && matches!(phase, "Progressing" | "Terminating") {
                    let spec = &write.object["spec"];
                    let by_share = !spec["autoscalerRef"].is_null() || !spec["analysis"]["maxCanaryReplicas"].is_null();
                    // While some of the primary's replicas are moved to the target, its size is not the full one.
                    if !splits_pods(spec) || state.candidate.wanted == 0 {
                        monitor.set_full_size((by_share || splits_pods(spec)).then_some(state.stable.wanted));
                    }
                }
                // What passed is what the candidate's pods ran, whatever the target says by now.
                let passed = phase == "Promoting" && matches!(before, "Progressing" | "WaitingPromotion");
                if let Some(version) = state.candidate.version.clone().filter(|_| passed) {
                    monitor.passed(version);
                }
            }
            // A user's edit of the target is judged too: the operator should have made it harmless.
            let judged = write.by_operator() || (write.is_to_workload() && write.name == self.target);
            // Whoever deletes both the target and its Canary has asked for the app to end.
            let abandoned = deleted && state.candidate.version.is_none();
            // Flagger has made no such promises.
            is_flaggers = if write.by_operator() {
                write.by_flagger()
            } else {
                is_flaggers
            };
            if judged && !abandoned && !is_flaggers {
                violations.extend(monitor.observe(state));
            } else {
                monitor.accept(state);
            }
        }
        violations
    }

    /// The candidate's share on the route, each time that it changed.
    pub fn shares(&self) -> Vec<u8> {
        let mut shares: Vec<_> = self.moments.iter().filter_map(|it| it.state.routed).collect();
        shares.dedup();
        shares
    }

    /// The images that the primary was told to run, in order.
    pub fn primary_images(&self) -> Vec<&str> {
        let moments = self.moments.iter();
        let mut images: Vec<_> = moments.filter_map(|it| image(&it.state.stable)).collect();
        images.dedup();
        images
    }
}

fn splits_pods(canary_spec: &Value) -> bool {
    canary_spec["analysis"]["split"] == "pods"
}

pub(crate) fn is_ready(pod: &Value) -> bool {
    let conditions = items(&pod["status"]["conditions"]);
    pod["metadata"]["deletionTimestamp"].is_null()
        && conditions
            .iter()
            .any(|it| it["type"] == "Ready" && it["status"] == "True")
}

fn read_deployment(pods: &mut Pods<Version>, spec: &Value) {
    pods.wanted = spec["replicas"].as_u64().unwrap_or(0) as u32;
    pods.guaranteed = guaranteed(pods.wanted, &spec["strategy"]);
    if spec["paused"] != true {
        pods.version = spec
            .pointer("/template/spec")
            .map(crate::config::with_sources)
            .map(Arc::new);
    }
}

fn read_daemon_set(pods: &mut Pods<Version>, daemon_set: &Value) {
    let mut spec = daemon_set.pointer("/spec/template/spec").cloned();
    // The selector that turns it off is no part of its version.
    let selector = spec
        .as_mut()
        .and_then(Value::as_object_mut)
        .and_then(|spec| spec.remove("nodeSelector"));
    let is_on = spec.is_some() && selector.is_none_or(|selector| selector[SCALE_TO_ZERO].is_null());
    let nodes = daemon_set["status"]["desiredNumberScheduled"].as_u64().unwrap_or(0) as u32;
    pods.wanted = if is_on { nodes.max(1) } else { 0 };
    let unavailable = &daemon_set["spec"]["updateStrategy"]["rollingUpdate"]["maxUnavailable"];
    pods.guaranteed = pods
        .wanted
        .saturating_sub(hundredths(unavailable, pods.wanted).div_ceil(100));
    pods.version = spec.map(Arc::new);
}

/// A number or a percentage of `wanted` pods, in hundredths of a pod.
fn hundredths(amount: &Value, wanted: u32) -> u32 {
    match amount.as_u64() {
        Some(pods) => pods as u32 * 100,
        None => text(amount).trim_end_matches('%').parse().unwrap_or(0) * wanted,
    }
}

/// The Deployment controller's arithmetic: surge rounds up, unavailability rounds down.
fn guaranteed(wanted: u32, strategy: &Value) -> u32 {
    let Some(rolling) = strategy.get("rollingUpdate") else {
        return 0;
    };
    let hundredths = |field: &str| hundredths(&rolling[field], wanted);
    let at_least = u32::from(hundredths("maxSurge") == 0);
    wanted.saturating_sub((hundredths("maxUnavailable") / 100).max(at_least))
}
