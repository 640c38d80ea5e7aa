//! A Service as a target. Its spec is the revision, and each side is a copy of it.

use serde_json::{Value, json};
use serin_api::{
    Capacity, Dip, Field, Kind, Owner, Readiness, Revision, ServiceSource, Side, Sizing, items_mut, non_empty,
    resources::CanarySpec, short_hash,
};

use crate::{Copied, Layout, Properties, Settings, View, Workload, filter, mark, primary::Primary};

/// Fields that the cluster allocates to one Service only, and that a copy must therefore not take.
const ALLOCATED: [&str; 6] = [
    "clusterIP",
    "clusterIPs",
    "externalIPs",
    "healthCheckNodePort",
    "ipFamilies",
    "loadBalancerIP",
];

pub(super) struct Service;

static PROPERTIES: Properties = Properties {
    has_pod_template: false,
    sizing: Sizing::Controller,
    services: ServiceSource::Target,
    ..Properties::with_layout(Layout::Copied(&Service))
};

impl Workload for Service {
    fn properties(&self) -> &'static Properties {
        &PROPERTIES
    }

    fn ignored_fields(&self, spec: &CanarySpec) -> Vec<&'static str> {
        settings_of_generated_services(spec)
    }

    fn template(&self, service: &Value) -> Value {
        let mut spec = service["spec"].as_object().cloned().unwrap_or_default();
        spec.retain(|field, value| !ALLOCATED.contains(&field.as_str()) || (field == "clusterIP" && value == "None"));
        for port in items_mut(spec.get_mut("ports")).filter_map(Value::as_object_mut) {
            port.remove("nodePort");
        }
        json!({"spec": spec})
    }

    fn with_template(&self, template: Value) -> Value {
        template
    }

    fn read(&self, view: &mut View, service: &Value, _settings: &Settings) {
        view.generation = generation_for(&view.digest);
        view.revision = service["metadata"]["annotations"][mark::REVISION]
            .as_str()
            .map(Revision::stored);
        view.capacity = Capacity {
            size: 1,
            ready: 1,
            running: 0,
            readiness: Readiness::Updated,
            creation_error: None,
        };
        view.dip = Dip::Pods(0);
    }
}

impl Copied for Service {
    fn render_primary(&self, primary: &Primary, live: Option<&Value>) -> Option<Value> {
        let name = primary.binding.workload(Side::Stable);
        let content = (primary.revision, primary.template);
        Some(copy_service(
            (primary.owner, &name),
            live,
            primary.target,
            content,
            primary.settings,
        ))
    }
}

/// The fields that `spec` sets for Services which serin would generate.
pub(super) fn settings_of_generated_services(spec: &CanarySpec) -> Vec<&'static str> {
    let name = spec.service.as_ref().and_then(|service| non_empty(&service.name));
    let has_other_name = name.is_some_and(|name| name != spec.target_ref.name);
    let mut fields = Vec::from_iter(has_other_name.then_some("spec.service.name"));
    let others = [
        Field::PORT_DISCOVERY,
        Field::HEADLESS,
        Field::PRIMARY_METADATA,
        Field::CANARY_METADATA,
    ];
    fields.extend(others.into_iter().filter(|field| field.is_set(spec)).map(Field::path));
    fields
}

/// A Service has no generation, so a number that changes along with its digest is used instead.
pub(super) fn generation_for(digest: &Revision) -> i64 {
    i64::from_str_radix(short_hash(digest.as_str()).get(..12).unwrap_or("0"), 16).unwrap_or(0)
}

/// A copy of a Service target with `template`, marked as `revision`: `live` with our parts replaced, or a new one.
pub fn copy_service(
    (owner, name): (&Owner, &str),
    live: Option<&Value>,
    target: Option<&Value>,
    (revision, template): (&Revision, &Value),
    settings: &Settings,
) -> Value {
    let mut copy = live.cloned().unwrap_or_else(|| owner.new_object(Kind::SERVICE, name));
    let mut spec = template["spec"].clone();
    for field in ALLOCATED.into_iter().filter(|field| !copy["spec"][field].is_null()) {
        spec[field] = copy["spec"][field].clone();
    }
    // The API server keeps node ports through a write, but they would count as a difference.
    if Service.template(&copy) != *template {
        copy["spec"] = spec;
    }
    if let Some(target) = target {
        filter::copy_metadata(target, &mut copy, None, settings);
    }
    copy["metadata"]["annotations"][mark::REVISION] = json!(revision);
    copy
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_takes_nothing_that_was_allocated_and_keeps_its_own_address_and_owner() {
        let owner = Owner {
            namespace: "shop".into(),
            name: "web".into(),
            uid: "1".into(),
            by_label: false,
        };
        let target = json!({"spec": {
            "selector": {"version": "2"}, "clusterIP": "a", "clusterIPs": ["a"], "ports": [{"port": 80, "nodePort": 30080}],
        }});
        let copy = |live| {
            copy_service(
                (&owner, "web-primary"),
                live,
                Some(&target),
                (&Revision::stored("r"), &Service.template(&target)),
                &Settings::default(),
            )
        };
        let mut live = copy(None);
        assert_eq!(
            live["spec"],
            json!({"selector": {"version": "2"}, "ports": [{"port": 80}]})
        );

        live["spec"] = json!({"selector": {"version": "1"}, "clusterIP": "b"});
        let promoted = copy(Some(&live));
        assert_eq!(
            promoted["spec"],
            json!({"selector": {"version": "2"}, "clusterIP": "b", "ports": [{"port": 80}]})
        );
        assert!(owner.owns(&promoted));
    }
}
