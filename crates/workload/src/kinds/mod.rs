//! What the kinds of workload have in common. Each other file here holds the code for one kind.

pub(crate) mod daemon_set;
mod deployment;
pub(crate) mod knative;
pub(crate) mod service;
pub(crate) mod stateful_set;

use serde_json::Value;
use serin_api::{
    Capacity, Claim, ContainerPort, Dip, Hold, Revision, hold::Marks, items, label_map, resources::TargetKind,
};

use crate::{Deadline, Settings, View, config, filter, mark, pod_labels, protections, replicas::Counts};

/// The containers whose ports belong to the mesh, and not to the application.
const PROXIES: [&str; 2] = ["istio-proxy", "envoy"];

impl View {
    /// The view of a workload as the API server sent it.
    pub fn of(kind: TargetKind, object: &Value, settings: &Settings) -> Self {
        let metadata = &object["metadata"];
        let template = template_of(kind, object);
        let marks = &template["metadata"]["annotations"];
        let mut view = Self {
            kind,
            uid: metadata["uid"].as_str().unwrap_or_default().to_owned(),
            generation: metadata["generation"].as_i64().unwrap_or_default(),
            deleting: !metadata["deletionTimestamp"].is_null(),
            is_protected: metadata["annotations"][protections::PROTECTED] == "true",
            selects: pod_labels::required_by(object),
            pod_labels: label_map(&template["metadata"]["labels"]),
            metadata: Some(filter::metadata_digest(object, settings)),
            marks: Marks::of(object),
            is_paused_on_edit: false,
            has_owners_pause: false,
            counts: Counts::of(object),
            digest: Revision::of(&template),
            revision: marks[mark::REVISION].as_str().map(Revision::stored),
            copies: marks[mark::CONFIG]
                .as_str()
                .and_then(|text| serde_json::from_str(text).ok())
                .unwrap_or_default(),
            references: if settings.track_config {
                config::references(&template)
            } else {
                Vec::new()
            },
            ports: ports(&template),
            claim: Claim::of(object),
            unsupported_reason: None,
            capacity: Capacity::default(),
            hold: Hold::Impossible,
            held_by: None,
            fenced_for: metadata["annotations"][mark::FENCED_FOR].as_str().map(str::to_owned),
            undo: metadata["annotations"][mark::UNDO].as_str().map(Revision::stored),
            sized_to: None,
            pooled: false,
            ordinals: None,
            deadline: Deadline::of(object),
            dip: Dip::All,
        };
        match kind {
            TargetKind::Deployment => deployment::read(&mut view, object, settings),
            TargetKind::DaemonSet => daemon_set::read(&mut view, object),
            TargetKind::Service => service::read(&mut view, object),
            TargetKind::StatefulSet => stateful_set::read(&mut view, object),
        }
        if view.deleting {
            view.capacity.ready = 0;
        }
        view
    }

    /// Whether `object` has the template that this view's digest names.
    pub fn describes(&self, object: &Value) -> bool {
        match self.kind {
            TargetKind::StatefulSet => {
                is_observed(object) && object["status"]["updateRevision"] == self.digest.as_str()
            }
            kind => Revision::of(&template_of(kind, object)) == self.digest,
        }
    }
}

/// The part of a workload that a revision names, without anything that serin or the cluster put there.
pub fn template_of(kind: TargetKind, object: &Value) -> Value {
    match kind {
        TargetKind::Deployment => deployment::template(object),
        TargetKind::StatefulSet => object["spec"]["template"].clone(),
        TargetKind::DaemonSet => daemon_set::template(object),
        TargetKind::Service => service::template(object),
    }
}

/// The fields beside the template that a primary takes from its target at each promotion.
pub(crate) fn copied_fields(kind: TargetKind) -> &'static [&'static str] {
    match kind {
        TargetKind::Deployment => &[
            "minReadySeconds",
            "progressDeadlineSeconds",
            "revisionHistoryLimit",
            "strategy",
        ],
        TargetKind::DaemonSet => &["minReadySeconds", "revisionHistoryLimit", "updateStrategy"],
        TargetKind::Service | TargetKind::StatefulSet => &[],
    }
}

fn ports(template: &Value) -> Vec<ContainerPort> {
    let containers = items(&template["spec"]["containers"]);
    let mut ports = Vec::new();
    for container in containers.filter(|container| !PROXIES.iter().any(|proxy| container["name"] == *proxy)) {
        ports.extend(items(&container["ports"]).enumerate().filter_map(|(index, port)| {
            let protocol = port["protocol"].as_str().unwrap_or("TCP");
            let container = serin_api::shortened(container["name"].as_str()?, 50);
            let generated_name = || format!("{}-{container}-{index}", protocol.to_lowercase());
            Some(ContainerPort {
                number: port["containerPort"].as_u64()?.try_into().ok()?,
                protocol: protocol.to_owned(),
                name: port["name"].as_str().map_or_else(generated_name, str::to_owned),
                is_named: port["name"].is_string(),
            })
        }));
    }
    ports
}

fn is_observed(object: &Value) -> bool {
    object["status"]["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64()
}

pub(crate) fn count(value: &Value) -> u32 {
    value.as_u64().and_then(|count| count.try_into().ok()).unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn ports_keep_their_protocol_and_leave_out_the_mesh_proxy() {
        let found = ports(&json!({"spec": {"containers": [
            {"name": "envoy", "ports": [{"containerPort": 9901}]},
            {"name": "app", "ports": [{"containerPort": 80, "name": "web"}, {"containerPort": 53, "protocol": "UDP"}]},
        ]}}));
        let found: Vec<_> = found
            .iter()
            .map(|port| format!("{} {}/{}", port.name, port.number, port.protocol))
            .collect();
        assert_eq!(found, ["web 80/TCP", "udp-app-1 53/UDP"]);
    }
}
