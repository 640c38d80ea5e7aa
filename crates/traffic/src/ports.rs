//! The ports of each Service. A user's Service keeps its own, and the sides inherit those of the main one.

use serde_json::{Value, json};
use serin_api::{ContainerPort, Side, items};

use crate::{App, original::Original};

/// Whether two entries of `spec.ports` are the same port, whatever they are called and wherever they lead.
pub(crate) fn is_same_port(one: &Value, other: &Value) -> bool {
    one["port"] == other["port"] && protocol(one) == protocol(other)
}

pub(crate) fn protocol(port: &Value) -> &str {
    port["protocol"].as_str().unwrap_or("TCP")
}

fn same_port_in<'a>(service: Option<&'a Value>, port: &Value) -> Option<&'a Value> {
    items(&service?["spec"]["ports"]).find(|live| is_same_port(live, port))
}

/// The ports of the main Service while it selects `side`, or both sides.
pub(crate) fn of_main(app: &App, side: Option<Side>) -> Vec<Value> {
    let live = app.services.main.as_ref();
    let mut ports = users_ports(app, live);
    let main = with_main_port(app, &mut ports);
    let asked = json!(app.plan.service.port.name);
    let is_in_use = same_port_in(live, &ports[main]).is_some_and(|live| live["name"] == asked);
    // Clients and routes may know the user's port by its name.
    if asked.is_string() && (ports[main]["name"].is_null() || is_in_use) {
        ports[main]["name"] = asked;
    }
    if live.is_none_or(|live| app.owner.owns(live)) && ports[main]["name"].is_null() {
        ports[main]["name"] = json!("http");
    }
    // An unanalysed revision's ports never reach this Service's clients.
    add_discovered_ports(app, &mut ports, main, app.ports.stable);
    if side != Some(Side::Candidate) {
        keep_stable_targets(app, &mut ports, app.services.stable.as_ref());
    }
    with_unique_names(ports, main)
}

/// The ports of the Service that always selects `side`.
pub(crate) fn of_side(app: &App, side: Side) -> Vec<Value> {
    let (live, declared) = match side {
        Side::Stable => (app.services.stable.as_ref(), app.ports.stable),
        Side::Candidate => (app.services.candidate.as_ref(), app.ports.candidate),
    };
    let mut ports = users_ports(app, live);
    for mut inherited in users_ports(app, app.services.main.as_ref()) {
        inherited
            .as_object_mut()
            .into_iter()
            .for_each(|fields| drop(fields.remove("nodePort")));
        if !ports.iter().any(|own| is_same_port(own, &inherited)) {
            ports.push(inherited);
        }
    }
    let main = with_main_port(app, &mut ports);
    // Proxies match endpoints to a port by its name, so renaming one that serves drops requests.
    let in_use = same_port_in(live, &ports[main]).map(|live| live["name"].clone());
    let names = [
        json!(app.plan.service.port.name),
        in_use.into(),
        ports[main]["name"].take(),
        json!("http"),
    ];
    let is_free = |name: &Value| name.is_string() && ports.iter().all(|port| port["name"] != *name);
    ports[main]["name"] = names.into_iter().find(is_free).into();
    add_discovered_ports(app, &mut ports, main, declared);
    if side == Side::Stable {
        keep_stable_targets(app, &mut ports, live);
    }
    with_unique_names(ports, main)
}

/// The ports of another Service of the user's while it selects `side`, or both sides.
pub(crate) fn of_other(app: &App, live: &Value, side: Option<Side>) -> Vec<Value> {
    let mut ports = users_ports(app, Some(live));
    if side != Some(Side::Candidate) {
        keep_stable_targets(app, &mut ports, Some(live));
    }
    ports
}

/// The ports that the user wrote, if `service` is theirs.
fn users_ports(app: &App, service: Option<&Value>) -> Vec<Value> {
    let users = service
        .filter(|service| !app.owner.owns(service))
        .map(|it| Original::users_field(it, "ports"));
    items(&users.unwrap_or_default())
        .filter(|port| port.is_object())
        .cloned()
        .collect()
}

/// Applies `spec.service` to the port of that number, which is added if need be. Returns its index.
fn with_main_port(app: &App, ports: &mut Vec<Value>) -> usize {
    let asked = &app.plan.service.port;
    let new = json!({"protocol": "TCP", "port": asked.number, "targetPort": asked.number});
    let main = ports
        .iter()
        .position(|port| is_same_port(port, &new))
        .unwrap_or_else(|| {
            ports.push(new);
            ports.len() - 1
        });
    let port = &mut ports[main];
    if let Some(target) = asked.target.as_ref().map(|target| json!(target)) {
        let leads_to = |target: &Value| declared_port(app.ports.candidate, "TCP", target);
        if leads_to(&target).is_none() || leads_to(&target) != leads_to(&port["targetPort"]) {
            port["targetPort"] = target;
        }
    }
    if let Some(app_protocol) = &asked.app_protocol {
        port["appProtocol"] = json!(app_protocol);
    }
    main
}

/// With `portDiscovery`, adds the declared ports that the main port does not lead to and whose numbers are free.
fn add_discovered_ports(app: &App, ports: &mut Vec<Value>, main: usize, declared: &[ContainerPort]) {
    if !app.plan.service.port_discovery {
        return;
    }
    let target = ports[main]["targetPort"].clone();
    let mut others = Vec::from_iter(declared.iter().filter(|port| !is_target_port(port, "TCP", &target)));
    others.sort();
    for ContainerPort {
        number, protocol, name, ..
    } in others
    {
        let port = json!({"name": name, "protocol": protocol, "port": number, "targetPort": number});
        if !ports.iter().any(|earlier| is_same_port(earlier, &port)) {
            ports.push(port);
        }
    }
}

fn is_target_port(port: &ContainerPort, protocol: &str, target: &Value) -> bool {
    port.protocol == protocol && (*target == *port.name || *target == port.number)
}

fn declared_port<'a>(declared: &'a [ContainerPort], protocol: &str, target: &Value) -> Option<&'a ContainerPort> {
    declared.iter().find(|port| is_target_port(port, protocol, target))
}

/// A manifest changes a target port together with the pods that listen on it. Until those are promoted, the primary's
/// pods are reached as the Service `served` reaches them now.
fn keep_stable_targets(app: &App, ports: &mut [Value], served: Option<&Value>) {
    for port in ports {
        let Some(now) = same_port_in(served, port).map(|live| &live["targetPort"]) else {
            continue;
        };
        let on = |declared, target| declared_port(declared, protocol(port), target);
        // If no container declares the port, use the manifest's value.
        let Some(old) = on(app.ports.stable, now) else { continue };
        let kept = match (
            on(app.ports.stable, &port["targetPort"]),
            on(app.ports.candidate, &port["targetPort"]),
        ) {
            (Some(new), _) if new == old && app.stable_is_updating => now.clone(),
            (Some(_), _) => continue,
            // A name leads each pod to its own number, so it also serves while the primary's pods are replaced.
            (None, Some(new)) if new.name == old.name && old.is_named => json!(old.name),
            (None, _) => now.clone(),
        };
        port["targetPort"] = kept;
    }
}

/// Several ports need a name each, and no two the same. The earlier one, which is the user's, keeps its own.
fn with_unique_names(mut ports: Vec<Value>, main: usize) -> Vec<Value> {
    let is_alone = ports.len() == 1;
    for index in 0..ports.len() {
        let port = &ports[index];
        let is_taken = |name: &Value| ports[..index].iter().any(|earlier| earlier["name"] == *name);
        if !is_alone && (port["name"].is_null() || is_taken(&port["name"])) {
            let prefix = if index == main {
                "http".to_owned()
            } else {
                protocol(port).to_lowercase()
            };
            let is_http_free = index == main && ports.iter().all(|other| other["name"] != "http");
            ports[index]["name"] = json!(if is_http_free {
                prefix
            } else {
                format!("{prefix}-{}", port["port"])
            });
        }
        ports[index]
            .as_object_mut()
            .into_iter()
            .for_each(|fields| fields.retain(|_, value| !value.is_null()));
    }
    ports
}

/// `wanted` as it is written over the `spec` of a Service, whose node ports stay.
pub(crate) fn applied_to(mut wanted: Vec<Value>, spec: &Value) -> Vec<Value> {
    let live = Vec::from_iter(items(&spec["ports"]).cloned());
    let renumbered = Vec::from_iter(
        live.iter()
            .filter(|live| !wanted.iter().any(|port| is_same_port(port, live))),
    );
    let has_node_ports = spec["type"] == "NodePort" || spec["type"] == "LoadBalancer";
    for port in &mut wanted {
        let was = live.iter().find(|live| is_same_port(live, port));
        let was = was.or(renumbered.iter().copied().find(|live| live["name"] == port["name"]));
        let node_port = if has_node_ports {
            was.unwrap_or(port).get("nodePort").cloned()
        } else {
            None
        };
        if let Some(fields) = port.as_object_mut() {
            fields.remove("nodePort");
            fields.extend(node_port.map(|number| ("nodePort".to_owned(), number)));
        }
    }
    // The order has no effect, so a different one is not worth a write.
    if wanted.len() == live.len() && live.iter().all(|port| wanted.contains(port)) {
        live
    } else {
        wanted
    }
}

/// The merge patch `change` of a `live` Service without the node ports that it would newly take, if it has any.
/// A saved one may have been given to another Service since.
pub fn without_new_node_ports(change: &Value, live: &Value) -> Option<Value> {
    let mut stripped = change.clone();
    for port in serin_api::items_mut(stripped.pointer_mut("/spec/ports")) {
        if !items(&live["spec"]["ports"]).any(|live| live["nodePort"] == port["nodePort"]) {
            port.as_object_mut()?.remove("nodePort");
        }
    }
    (stripped != *change).then_some(stripped)
}

/// Says which port of the primary does not lead where the manifests ask, if no release is about to put that right.
pub(crate) fn outdated_target_port_warning(app: &App) -> Option<String> {
    let stable = of_side(app, Side::Stable);
    of_side(app, Side::Candidate).iter().find_map(|asked| {
        let kept = &stable.iter().find(|port| is_same_port(port, asked))?["targetPort"];
        let target = &asked["targetPort"];
        (kept != target && declared_port(app.ports.candidate, protocol(asked), target).is_none()).then(|| {
            format!(
                "port {} still leads to {kept}, since no container declares the port {target}",
                asked["port"]
            )
        })
    })
}

/// The port of the main Service that will lead to the application once the Service has been given back.
pub(crate) fn after_hand_back(app: &App) -> Option<u64> {
    let ports = users_ports(app, app.services.main.as_ref());
    let asked = &app.plan.service.port;
    let target = asked
        .target
        .as_ref()
        .map_or(json!(asked.number), |target| json!(target));
    let with = |field: &str, value: Value| ports.iter().find(|port| port[field] == value);
    with("port", json!(asked.number))
        .or(with("targetPort", target))
        .or(ports.first())?["port"]
        .as_u64()
}
