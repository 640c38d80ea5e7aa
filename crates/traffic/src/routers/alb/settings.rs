//! The controller's annotations, which the user may put on the Ingress or on the Service. The Service's win.

use std::time::Duration;

use serde_json::Value;
use serin_api::{Kind, LabelMap, Lag, label_map};

use super::{PREFIX, action_key, ingress, leads_to_sides, parsed, ports, target_groups};
use crate::{Lookup, RoutedApp, routers::overlap};

const LOGIN: &str = "auth-";

/// The controller's defaults.
const CHECK_INTERVAL_SECONDS: u32 = 15;
const CHECKS_TO_BE_HEALTHY: u32 = 2;

/// Whether the controller reads the annotation `key` on each Service of an action.
pub(super) fn is_for_a_target_group(key: &str) -> bool {
    key.strip_prefix(PREFIX)
        .and_then(|rest| rest.strip_prefix('/'))
        .is_some_and(|name| !name.starts_with(LOGIN))
}

fn service<'a>(app: &'a RoutedApp) -> &'a Value {
    app.find(&app.reference(Kind::SERVICE, app.main()), "service")
        .unwrap_or(&Value::Null)
}

fn source<'a>(app: &'a RoutedApp) -> &'a Value {
    app.find(&ingress::reference(app), "ingressRef").unwrap_or(&Value::Null)
}

/// The main Service's annotations, as it has them or is about to.
fn service_annotations(app: &RoutedApp) -> LabelMap {
    match service(app) {
        Value::Null => app.plan.service.apex.annotations.clone(),
        live => label_map(&live["metadata"]["annotations"]),
    }
}

fn ingress_annotations(app: &RoutedApp) -> LabelMap {
    label_map(&source(app)["metadata"]["annotations"])
}

/// The values that a setting has for the two sides.
fn settings(app: &RoutedApp, name: &str) -> [Option<String>; 2] {
    let key = format!("{PREFIX}/{name}");
    let shared = service_annotations(app)
        .remove(&key)
        .or(ingress_annotations(app).remove(&key));
    [&app.plan.service.primary, &app.plan.service.canary]
        .map(|own| own.annotations.get(&key).cloned().or(shared.clone()))
}

/// An annotation by which the Service asks for another login than the Ingress does, or for none.
pub(super) fn login_on_service(app: &RoutedApp) -> Option<String> {
    let on_service = service_annotations(app);
    let on_ingress = ingress_annotations(app);
    let login = format!("{PREFIX}/{LOGIN}");
    let has_login = |annotations: &LabelMap| annotations.get(&format!("{login}type")).is_some_and(|it| it != "none");
    if !has_login(&on_service) && !has_login(&on_ingress) {
        return None;
    }
    let differs = |(key, value): &(String, String)| key.starts_with(&login) && on_ingress.get(key) != Some(value);
    on_service.into_iter().find(differs).map(|(key, _)| key)
}

pub(super) fn validate(app: &RoutedApp) -> Result<(), String> {
    let source = ingress::source(app)?;
    let main = app.main();
    let key = action_key(app);
    let refuse = |problem: String| Err(format!("Ingress {} {problem}", ingress::name(app)));
    if ports(app, &mut source["spec"].clone()).is_empty() {
        return refuse(format!("leads to Service {main}, but not to spec.service.port"));
    }
    if let Some(login) = login_on_service(app) {
        return refuse(format!(
            "lacks the {login} of Service {main}, which the controller drops from a weighted action; move the \
             {LOGIN} annotations to the Ingress, or to an Ingress of the same group for this Service alone"
        ));
    }
    // Unless its controller is configured otherwise, a load balancer targets node ports.
    let has_node_ports = matches!(service(app)["spec"]["type"].as_str(), Some("NodePort" | "LoadBalancer"));
    if settings(app, "target-type")
        .into_iter()
        .any(|kind| kind.map_or(has_node_ports, |kind| kind == "instance"))
    {
        return refuse(format!(
            "needs {PREFIX}/target-type: ip, since the two sides' Services have no node ports"
        ));
    }
    let action = &source["metadata"]["annotations"][&key];
    let mut attributes = settings(app, "target-group-attributes").into_iter().flatten();
    let is_sticky = attributes.any(|it| it.replace(' ', "").contains("stickiness.enabled=true"));
    if is_sticky && parsed(action)["forwardConfig"]["targetGroupStickinessConfig"].is_null() {
        return refuse(format!(
            "has sticky target groups, which AWS weighs only under a targetGroupStickinessConfig in {key}"
        ));
    }
    if action.is_string() && !leads_to_sides(app, action) && !forwards_to(main, action) {
        return refuse(format!(
            "has a {key} that does more than forward to Service {main}, and would be replaced; rename it"
        ));
    }
    Ok(())
}

/// The Services that an Ingress's actions forward to, but for an action that is named after its Service.
pub(super) fn in_other_actions(ingress: &Value) -> Vec<String> {
    let mut services = Vec::new();
    for (key, action) in ingress["metadata"]["annotations"].as_object().into_iter().flatten() {
        let Some(name) = key.strip_prefix(PREFIX).and_then(|rest| rest.strip_prefix("/actions.")) else {
            continue;
        };
        let groups = target_groups(action);
        let named = groups.iter().filter_map(|group| group["serviceName"].as_str());
        services.extend(named.filter(|service| *service != name).map(str::to_owned));
    }
    services
}

/// Looks up the Ingresses that lead to the main Service, for as long as they can block the Canary.
pub(super) fn other_ingresses(app: &RoutedApp) -> Option<Lookup> {
    overlap::would_switch_main_selector(app).then(|| Lookup::new(Kind::INGRESS, overlap::backend_key(app.main())))
}

/// Fails if a load balancer has a backend on the main Service that would get no overlap.
pub(super) fn validate_other_backends(app: &RoutedApp) -> Result<(), String> {
    let Some(lookup) = other_ingresses(app) else {
        return Ok(());
    };
    let class = |ingress: &Value| {
        let annotated = &ingress["metadata"]["annotations"]["kubernetes.io/ingress.class"];
        ingress["spec"].get("ingressClassName").unwrap_or(annotated).clone()
    };
    for (name, live) in app.answer_to(&lookup) {
        let has_settings = label_map(&live["metadata"]["annotations"])
            .keys()
            .any(|key| key.starts_with(PREFIX));
        let is_served = has_settings || class(live) == class(source(app));
        let moved = if name == ingress::name(app) {
            ports(app, &mut live["spec"].clone()).len()
        } else {
            0
        };
        let backends = ingress::backends(live)
            .filter(|backend| backend["name"] == app.main())
            .count();
        let in_actions = in_other_actions(live).iter().any(|service| service == app.main());
        if is_served && (backends > moved || in_actions) {
            let remedy = format!(
                "keep only backends on spec.service.port, all in Ingress {}",
                ingress::name(app)
            );
            overlap::refuse_route_without_overlap(app, Kind::INGRESS, name, &remedy)?;
        }
    }
    Ok(())
}

fn forwards_to(service: &str, action: &Value) -> bool {
    parsed(action)["forwardConfig"].is_object() && target_groups(action).iter().all(|it| it["serviceName"] == service)
}

/// A pod gets requests once it has passed its health checks. With a readiness gate it is not ready before.
pub(super) fn lag(app: &RoutedApp) -> Option<Lag> {
    let number = |name, default| {
        let values = settings(app, name).map(|text| text.and_then(|it| it.parse::<u32>().ok()).unwrap_or(default));
        values[0].max(values[1])
    };
    let interval = Duration::from_secs(number("healthcheck-interval-seconds", CHECK_INTERVAL_SECONDS).into());
    let checks = interval.saturating_mul(number("healthy-threshold-count", CHECKS_TO_BE_HEALTHY));
    Some(Lag {
        endpoints: Lag::AWS.route.saturating_add(checks),
        ..Lag::AWS
    })
}
