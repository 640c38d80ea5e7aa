//! What is read of a workload, whatever its kind.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serin_api::{
    Capacity, Claim, ContainerPort, Dip, Hold, LabelMap, Revision, WorkloadKind, hold::Marks, items, label_map,
};

use crate::{
    Deadline, Ordinals, Settings, config, filter, mark, pod_labels, primary, protections,
    replicas::{self, Counts},
};

/// All that the cache keeps of a workload.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct View {
    /// Its kind.
    pub kind: WorkloadKind,
    /// Its uid.
    pub uid: String,
    /// Its generation.
    pub generation: i64,
    /// Whether it is being deleted.
    pub deleting: bool,
    /// The labels that it selects its pods by.
    pub selects: LabelMap,
    /// The labels of its pod template.
    pub pod_labels: LabelMap,
    /// For a primary, whether it has the [`PROTECTED`](protections::PROTECTED) mark.
    pub is_protected: bool,
    /// The digest of the labels and annotations that a copy takes from it, or for a primary, that it last took.
    pub metadata: Option<Revision>,
    /// The marks that the admission webhook reads.
    pub marks: Marks,
    /// Whether that webhook pauses it in any write that edits its template, so that serin need not pause it in advance.
    pub is_paused_on_edit: bool,
    /// Whether its owner has paused it during serin's hold.
    pub has_owners_pause: bool,
    /// The replica counts in its annotations.
    pub counts: replicas::Counts,
    /// The digest of its pod template.
    pub digest: Revision,
    /// For a primary, the revision that it was pointed at.
    pub revision: Option<Revision>,
    /// For a primary, the config that was promoted with that revision.
    pub copies: config::Checksums,
    /// The ConfigMaps and Secrets that its pods use.
    pub references: Vec<config::Reference>,
    /// The ports of its containers, less those of mesh proxies.
    pub ports: Vec<ContainerPort>,
    /// The Canary that it belongs to.
    pub claim: Option<Claim>,
    /// Why it cannot be a target, if it cannot.
    pub unsupported_reason: Option<String>,
    /// Its pods.
    pub capacity: Capacity,
    /// Whether edits reach its pods.
    pub hold: Hold,
    /// The Canary that paused it or holds its partition, as its annotation says.
    pub held_by: Option<String>,
    /// The `resourceVersion` of the Canary for which it last had a [`fence`](target::fence).
    pub fenced_for: Option<String>,
    /// For a DaemonSet, the digest of the template that its owner has asked to go back from.
    pub undo: Option<Revision>,
    /// The size that serin last gave it in a split by pods, while it has the annotation for that.
    pub sized_to: Option<u32>,
    /// Whether its template has the pool's label.
    pub pooled: bool,
    /// For a StatefulSet, how its pods are divided between the two sides.
    pub ordinals: Option<Ordinals>,
    /// Who set its progress deadline.
    pub deadline: Deadline,
    /// How many pods an update may take away.
    pub dip: Dip,
}

/// The containers whose ports belong to the mesh, and not to the application.
const PROXIES: [&str; 2] = ["istio-proxy", "envoy"];

impl View {
    /// The view of a workload as the API server sent it.
    pub fn of(kind: WorkloadKind, object: &Value, settings: &Settings) -> Self {
        let metadata = &object["metadata"];
        let workload = crate::of(kind);
        let template = workload.template(object);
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
            copies: primary::config_of(&template),
            references: if settings.track_config && workload.properties().tracks_config() {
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
        workload.read(&mut view, object, settings);
        if view.deleting {
            view.capacity.ready = 0;
        }
        view
    }

    /// Whether `object` has the template that this view's digest names.
    pub fn describes(&self, object: &Value) -> bool {
        crate::of(self.kind).digest(object).as_ref() == Some(&self.digest)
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

pub(crate) fn is_observed(object: &Value) -> bool {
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
