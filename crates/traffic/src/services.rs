//! The three Services that every application gets.

use serde_json::{Value, json};
use serin_api::{Kind, Metadata, ServicePlan, Side, Split};

use crate::{App, Object, object::Body};

pub(crate) fn for_sides(app: &App) -> [Object; 2] {
    [(Side::Candidate, &app.service.canary), (Side::Stable, &app.service.primary)]
        .map(|(side, metadata)| service(app, app.binding.service_of(side), side, metadata))
}

pub(crate) fn main(app: &App, split: Split) -> Object {
    let side = if split == Split::Evacuated { Side::Candidate } else { Side::Stable };
    service(app, app.binding.service.clone(), side, &app.service.apex)
}

fn service(app: &App, name: String, side: Side, metadata: &Metadata) -> Object {
    let mut metadata = metadata.clone();
    metadata.labels.insert(app.selector.key.clone(), name.clone());
    let selector = json!({&app.selector.key: app.selector.value_for(side)});
    Object {
        kind: Kind::SERVICE,
        name,
        metadata: Some(metadata),
        body: Body::Service { selector, plan: Box::new(app.service.clone()) },
    }
}

/// Sets the parts of a Service's `spec` that are ours.
pub(crate) fn shape(spec: &mut Value, selector: &Value, plan: &ServicePlan, owned: bool) {
    let port = &plan.port;
    let live_ports = spec["ports"].as_array().cloned().unwrap_or_default();
    let same_number = live_ports.iter().find(|live| live["port"] == port.number.get() && live["protocol"] != "UDP");
    // Proxies match endpoints to a port by its name, so renaming one that serves drops requests.
    let name = port.name.as_deref().or(match same_number {
        Some(live) if !owned => live["name"].as_str(),
        _ => Some("http"),
    });
    let same_name = live_ports.iter().find(|live| live["name"].as_str() == name);

    let mut wanted = json!({"protocol": "TCP", "port": port.number, "targetPort": port.target});
    let optional = [
        ("name", json!(name)),
        ("appProtocol", json!(port.app_protocol)),
        ("nodePort", same_name.or(same_number).map_or(Value::Null, |live| live["nodePort"].clone())),
    ];
    for (field, value) in optional.into_iter().filter(|(_, value)| !value.is_null()) {
        wanted[field] = value;
    }
    spec["ports"] = json!([wanted]);
    spec["selector"] = selector.clone();
    if owned || plan.traffic_distribution.is_some() {
        spec["trafficDistribution"] = json!(plan.traffic_distribution);
    }
}

/// The numbers of the ports that a Service had `before` and lacks `after`, if there are any.
pub fn lost_ports(before: &Value, after: &Value) -> Option<String> {
    let numbers = |service: &Value| -> Vec<String> {
        service["spec"]["ports"].as_array().into_iter().flatten().map(|port| port["port"].to_string()).collect()
    };
    let kept = numbers(after);
    let lost: Vec<_> = numbers(before).into_iter().filter(|port| !kept.contains(port)).collect();
    (!lost.is_empty()).then(|| lost.join(", "))
}
