//! What is kept of each kind of object.

use std::{collections::BTreeMap, time::Duration};

use serde_json::Value;

use super::{HarmMonitor, ProtectionKind, Write};

pub type Labels = BTreeMap<String, String>;

/// A Canary. It is kept after its deletion, since the objects that it owns are only deleted afterwards.
#[derive(Debug)]
pub struct Canary {
    pub target: String,
    /// Whether the target is itself a Service, whose copies select whatever their user says.
    pub targets_service: bool,
    /// The main Service's name.
    pub service: String,
    /// `spec.service`.
    pub settings: Value,
    pub hands_back: bool,
    pub is_deleted: bool,
    /// Whether serin has written to it.
    pub is_managed_by_serin: bool,
    /// The policies that its user wants no copy of, as `Kind` or `Kind/name`.
    pub ignored: Vec<String>,
    /// Whether its status says that a policy misses the primary.
    pub reports_gap: bool,
}

impl Canary {
    /// Whether `service` is its main Service or that of a side.
    pub fn has_service_named(&self, service: &str) -> bool {
        matches!(service.strip_prefix(&self.service), Some("" | "-primary" | "-canary"))
    }

    pub fn ignores(&self, protection: &Protection) -> bool {
        let kind = protection.kind_and_name.split('/').next();
        self.ignored
            .iter()
            .any(|it| !it.is_empty() && (*it == protection.kind_and_name || Some(it.as_str()) == kind))
    }
}

#[derive(Debug)]
pub struct Workload {
    pub selector: Value,
    pub pod_labels: Labels,
    pub wants_pods: bool,
    pub is_made_by_serin: bool,
    /// For a primary, when someone else last changed a budget or a policy.
    pub protection_changed_at: Option<Duration>,
}

/// A ready pod. Others are not kept.
#[derive(Debug)]
pub struct Pod {
    pub labels: Labels,
    pub workload: Option<String>,
}

#[derive(Debug, Default)]
pub struct Service {
    pub selector: Labels,
    pub ports: Vec<Value>,
    /// The selector that someone else last gave it.
    pub users_selector: Labels,
    /// Its ports as someone else last set them, without those that serin added.
    pub users_ports: Vec<Value>,
    /// Whether someone else made it, and not for a Canary.
    pub is_users: bool,
    /// Whether its user wants it to select the canary's pods alone.
    pub is_canary_only: bool,
    /// Whether serin has written to it.
    pub is_adopted: bool,
    /// The targets of the Canaries whose Service it was when serin wrote to it.
    pub targets: Vec<String>,
}

/// A budget or a NetworkPolicy.
#[derive(Debug, PartialEq)]
pub struct Protection {
    /// `Kind/name`.
    pub kind_and_name: String,
    pub selector: Value,
    pub kinds: Vec<ProtectionKind>,
    pub is_made_by_serin: bool,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn labels(value: &Value) -> Labels {
    value
        .as_object()
        .into_iter()
        .flatten()
        .map(|(key, value)| (key.clone(), text(value).to_owned()))
        .collect()
}

/// The target of a primary. For any other workload, its own name.
pub fn app_of(workload: &str) -> &str {
    workload.strip_suffix("-primary").unwrap_or(workload)
}

/// Whether a Service's selector picks `labels`. An empty one picks nothing.
pub fn service_selects(selector: &Labels, labels: &Labels) -> bool {
    !selector.is_empty() && selector.iter().all(|(key, value)| labels.get(key) == Some(value))
}

/// Whether a label selector matches `labels`. An empty one matches everything, and a missing one nothing.
pub fn matches(selector: &Value, labels: &Labels) -> bool {
    let term_matches = |term: &Value| {
        let value = labels.get(text(&term["key"]));
        let is_listed = value.is_some_and(|value| items(&term["values"]).iter().any(|it| it == value));
        match text(&term["operator"]) {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            _ => value.is_none(),
        }
    };
    let mut pairs = selector["matchLabels"].as_object().into_iter().flatten();
    selector.is_object()
        && pairs.all(|(key, value)| labels.get(key).is_some_and(|it| value == it))
        && items(&selector["matchExpressions"]).iter().all(term_matches)
}

fn is_deleted_or_terminating(object: &Value) -> bool {
    object.is_null() || !object["metadata"]["deletionTimestamp"].is_null()
}

impl HarmMonitor {
    pub(super) fn store_canary(
        &mut self,
        Write {
            name, object, by_serin, ..
        }: Write,
    ) {
        if object.is_null() {
            self.canaries
                .entry(name.to_owned())
                .and_modify(|canary| canary.is_deleted = true);
            return;
        }
        let (spec, is_deleted) = (&object["spec"], is_deleted_or_terminating(object));
        let target = text(&spec["targetRef"]["name"]);
        let was_managed_by_serin = self
            .canaries
            .get(name)
            .is_some_and(|was| was.is_managed_by_serin && (is_deleted || !was.is_deleted));
        let ignored = text(&object["metadata"]["annotations"]["serin.dev/ignore-policies"]);
        let conditions = items(&object["status"]["conditions"]);
        let canary = Canary {
            target: target.to_owned(),
            targets_service: spec["targetRef"]["kind"] == "Service",
            service: spec["service"]["name"].as_str().unwrap_or(target).to_owned(),
            settings: spec["service"].clone(),
            hands_back: spec["revertOnDeletion"] != false,
            is_deleted,
            is_managed_by_serin: by_serin || was_managed_by_serin,
            ignored: ignored.split(',').map(|it| it.trim().to_owned()).collect(),
            reports_gap: conditions
                .iter()
                .any(|it| it["type"] == "Protected" && it["status"] == "False"),
        };
        self.canaries.insert(name.to_owned(), canary);
    }

    pub(super) fn store_pod(&mut self, Write { name, object, .. }: Write) {
        let conditions = items(&object["status"]["conditions"]);
        if is_deleted_or_terminating(object)
            || !conditions
                .iter()
                .any(|it| it["type"] == "Ready" && it["status"] == "True")
        {
            self.pods.remove(name);
            return;
        }
        let owner = &object["metadata"]["ownerReferences"][0];
        let workload = match text(&owner["kind"]) {
            "ReplicaSet" => text(&owner["name"])
                .rsplit_once('-')
                .map(|(deployment, _hash)| deployment),
            "DaemonSet" | "StatefulSet" => owner["name"].as_str(),
            _ => None,
        };
        let pod = Pod {
            labels: labels(&object["metadata"]["labels"]),
            workload: workload.map(str::to_owned),
        };
        self.pods.insert(name.to_owned(), pod);
    }

    pub(super) fn store_workload(
        &mut self,
        Write {
            name, object, by_serin, ..
        }: Write,
    ) {
        let before = self.workloads.remove(name);
        if is_deleted_or_terminating(object) {
            return;
        }
        let (spec, template) = (&object["spec"], &object["spec"]["template"]);
        let is_turned_off = !template["spec"]["nodeSelector"]["flagger.app/scale-to-zero"].is_null();
        let workload = Workload {
            selector: spec["selector"].clone(),
            pod_labels: labels(&template["metadata"]["labels"]),
            wants_pods: spec["replicas"] != 0 && !is_turned_off,
            is_made_by_serin: before.as_ref().map_or(by_serin, |it| it.is_made_by_serin),
            protection_changed_at: before.and_then(|it| it.protection_changed_at),
        };
        self.workloads.insert(name.to_owned(), workload);
    }

    pub(super) fn store_service(
        &mut self,
        Write {
            name, object, by_serin, ..
        }: Write,
    ) {
        let before = self.services.remove(name);
        if object.is_null() {
            return;
        }
        let canaries = || self.canaries.values().filter(|canary| canary.has_service_named(name));
        let mut service = before.unwrap_or_else(|| {
            let metadata = &object["metadata"];
            let is_generated = items(&metadata["ownerReferences"])
                .iter()
                .any(|it| it["kind"] == "Canary")
                || metadata["labels"]["serin.dev/canary"].is_string();
            Service {
                is_users: !by_serin && !is_generated,
                ..Service::default()
            }
        });
        let (selector, ports) = (labels(&object["spec"]["selector"]), items(&object["spec"]["ports"]));
        if by_serin {
            service.is_adopted = true;
            service.targets.extend(canaries().map(|canary| canary.target.clone()));
            service.targets.dedup();
        } else {
            if selector != service.selector {
                service.users_selector = selector.clone();
            }
            let is_users = |port: &&Value| service.users_ports.contains(port) || !service.ports.contains(port);
            service.users_ports = ports.iter().filter(is_users).cloned().collect();
        }
        service.is_canary_only = object["metadata"]["annotations"]["serin.dev/canary-only"] == "true";
        (service.selector, service.ports) = (selector, ports.to_vec());
        self.services.insert(name.to_owned(), service);
    }

    pub(super) fn store_protection(
        &mut self,
        Write {
            at,
            resource,
            name,
            object,
            by_serin,
        }: Write,
    ) {
        let key = (resource.to_owned(), name.to_owned());
        let before = self.protections.remove(&key);
        if !object.is_null() {
            let spec = &object["spec"];
            let direction = |it: &Value| {
                if it == "Egress" {
                    ProtectionKind::Egress
                } else {
                    ProtectionKind::Ingress
                }
            };
            let (selector, kinds) = match resource {
                "networkpolicies" => (
                    &spec["podSelector"],
                    items(&spec["policyTypes"]).iter().map(direction).collect(),
                ),
                _ => (&spec["selector"], vec![ProtectionKind::Budget]),
            };
            let is_made_by_serin = before.as_ref().map_or(by_serin, |it| it.is_made_by_serin);
            let kind_and_name = format!("{}/{name}", text(&object["kind"]));
            self.protections.insert(
                key.clone(),
                Protection {
                    kind_and_name,
                    selector: selector.clone(),
                    kinds,
                    is_made_by_serin,
                },
            );
        }
        if !by_serin && before.as_ref() != self.protections.get(&key) {
            self.workloads
                .values_mut()
                .for_each(|workload| workload.protection_changed_at = Some(at));
        }
    }

    /// Whether `service` is the user's own, and no side's. A side's Service is empty whenever that side has no pods.
    pub(super) fn is_users(&self, service: &str) -> bool {
        let is_for_a_side = |it: &Canary| it.has_service_named(service) && it.service != service;
        self.services
            .get(service)
            .is_some_and(|it| it.is_users && !it.is_canary_only)
            && !self.canaries.values().any(is_for_a_side)
    }

    /// Whether its user has asked for `app` to end: by deleting its Canary with no hand-back, or its target too.
    pub(super) fn is_abandoned(&self, app: &str) -> bool {
        let mut canaries = self.canaries.values().filter(|canary| canary.target == app).peekable();
        let has_target = self.workloads.contains_key(app);
        canaries.peek().is_some() && canaries.all(|it| it.is_deleted && !(it.hands_back && has_target))
    }
}
