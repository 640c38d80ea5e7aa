//! The three Services that every application gets.

use serde_json::{Value, json};
use serin_api::{
    ContainerPort, Division, Kind, Metadata, POOL_LABEL, Selector, ServicePlan, Side, Split, items, items_mut,
};

use crate::{App, Object, object::Body};

/// The parts of a Service's spec that are ours.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Shape {
    plan: ServicePlan,
    selector: Option<Selector>,
    /// With none, it selects both sides' pods.
    side: Option<Side>,
    /// The ports that the pods behind it declare.
    declared: Vec<ContainerPort>,
}

pub(crate) fn for_sides(app: &App) -> [Object; 2] {
    [
        (Side::Candidate, &app.plan.service.canary, app.candidate_ports),
        (Side::Stable, &app.plan.service.primary, app.stable_ports),
    ]
    .map(|(side, metadata, ports)| service(app, app.plan.binding.service_of(side), Some(side), metadata, ports))
}

/// Its ports are the primary's whoever serves: an unanalysed revision's ports never reach its clients.
pub(crate) fn main(app: &App, split: Split) -> Object {
    let side = match split {
        Split::Evacuated | Split::HandedBack => Some(Side::Candidate),
        _ if split.is_shared() && app.plan.binding.division == Division::Endpoints => None,
        _ => Some(Side::Stable),
    };
    service(app, app.plan.binding.service.clone(), side, &app.plan.service.apex, app.stable_ports)
}

fn service(app: &App, name: String, side: Option<Side>, metadata: &Metadata, ports: &[ContainerPort]) -> Object {
    let mut metadata = metadata.clone();
    metadata.labels.extend(app.selector.map(|selector| (selector.key.clone(), name.clone())));
    let declared = if app.plan.service.port_discovery { ports.to_vec() } else { Vec::new() };
    let shape = Shape { plan: app.plan.service.clone(), selector: app.selector.cloned(), side, declared };
    Object { sides: None, ..app.object(Kind::SERVICE, name, Body::Service(Box::new(shape))).labelled(metadata) }
}

/// Whether both sides' Services have the TCP port `number`, so far as we make them.
pub(crate) fn sides_have_port(app: &App, number: u64) -> bool {
    sides_have(app, |port| port["port"] == number && port["protocol"] == "TCP")
}

/// Whether `name` is a port's name that only the main Service knows. One that was adopted keeps its own for
/// `service.port`, so a route to a side has to give the number.
pub(crate) fn is_foreign_port_name(app: &App, name: &Value) -> bool {
    name.is_string() && !sides_have(app, |port| port["name"] == *name)
}

fn sides_have(app: &App, port: impl Fn(&Value) -> bool) -> bool {
    let has_it = |service: &Object| match &service.body {
        Body::Service(shape) => shape.ports(&[], true).iter().any(&port),
        _ => false,
    };
    !app.has_services() || for_sides(app).iter().all(has_it)
}

impl Shape {
    pub fn apply_to(&self, spec: &mut Value, owned: bool, new: bool) {
        spec["ports"] = self.ports(spec["ports"].as_array().map_or(&[], Vec::as_slice), owned).into();
        if let Some(selector) = self.selecting(self.side) {
            spec["selector"] = selector;
        }
        if owned || self.plan.traffic_distribution.is_some() {
            spec["trafficDistribution"] = json!(self.plan.traffic_distribution);
        }
        if new && self.plan.headless {
            spec["clusterIP"] = json!("None");
        }
    }

    /// Points the Service at the target, if it is `ours` or would otherwise be left selecting the primary.
    pub fn give_back(&self, spec: &mut Value, ours: bool) {
        // Its type may have changed since its ports were saved, and would then refuse a node port.
        if spec["type"] == "ClusterIP" {
            let ports = items_mut(spec.get_mut("ports"));
            ports.filter_map(Value::as_object_mut).for_each(|port| port.retain(|field, _| field != "nodePort"));
        }
        if let Some(target) = self.selecting(Some(Side::Candidate)).filter(|_| ours || self.selects_stable(spec)) {
            spec["selector"] = target;
        }
    }

    pub fn selects_stable(&self, spec: &Value) -> bool {
        [Some(Side::Stable), None].into_iter().any(|side| self.selecting(side).is_some_and(|it| spec["selector"] == it))
    }

    fn selecting(&self, side: Option<Side>) -> Option<Value> {
        let selector = self.selector.as_ref()?;
        Some(side.map_or(json!({POOL_LABEL: selector.value}), |side| json!({&selector.key: selector.value_for(side)})))
    }

    fn ports(&self, live: &[Value], owned: bool) -> Vec<Value> {
        let main = &self.plan.port;
        let others = self.other_ports();
        let same_number = live.iter().find(|live| live["port"] == main.number.get() && live["protocol"] != "UDP");
        // Proxies match endpoints to a port by its name, so renaming one that serves drops requests.
        let name = main.name.as_deref().or(match same_number {
            Some(live) if !owned && (others.is_empty() || live["name"].is_string()) => live["name"].as_str(),
            _ => Some("http"),
        });

        let mut ports = vec![json!({
            "name": name, "protocol": "TCP", "port": main.number, "targetPort": main.target, "appProtocol": main.app_protocol,
        })];
        for port in others {
            let taken = ports.iter().any(|earlier| earlier["name"] == *port.name);
            let name =
                if taken { format!("{}-{}", port.protocol.to_lowercase(), port.number) } else { port.name.clone() };
            ports
                .push(json!({"name": name, "protocol": port.protocol, "port": port.number, "targetPort": port.number}));
        }
        for port in &mut ports {
            let same = |fields: &[&str]| live.iter().find(|live| fields.iter().all(|field| live[field] == port[field]));
            port["nodePort"] =
                same(&["name"]).or(same(&["port", "protocol"])).map_or(Value::Null, |live| live["nodePort"].clone());
            port.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        }
        // The order means nothing, and someone else's is not worth a write.
        if ports.len() == live.len() && live.iter().all(|port| ports.contains(port)) { live.to_vec() } else { ports }
    }

    /// The declared ports that the main port neither leads to nor collides with, each once.
    fn other_ports(&self) -> Vec<&ContainerPort> {
        let main = &self.plan.port;
        let target = json!(main.target);
        let is_main = |port: &ContainerPort| {
            target == *port.name
                || (port.protocol == "TCP" && (target == port.number || port.number == main.number.get()))
        };
        let mut others: Vec<_> = self.declared.iter().filter(|port| !is_main(port)).collect();
        others.sort();
        others.dedup_by_key(|port| (port.number, &port.protocol));
        others
    }
}

/// The numbers of the ports that a Service had `before` and lacks `after`, if there are any.
pub fn lost_ports(before: &Value, after: &Value) -> Option<String> {
    let numbers = |service: &Value| -> Vec<String> {
        items(&service["spec"]["ports"]).map(|port| port["port"].to_string()).collect()
    };
    let kept = numbers(after);
    let lost: Vec<_> = numbers(before).into_iter().filter(|port| !kept.contains(port)).collect();
    (!lost.is_empty()).then(|| lost.join(", "))
}
