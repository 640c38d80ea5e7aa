//! Settings that a mesh accepts and then ignores.

use serde_json::Value;
use serin_api::Routing;
use serin_api::{
    Kind, Part, Plan,
    resources::{GatewayRef, Provider},
};

use crate::{
    cluster::{Cluster, name_of},
    error::{Error, Result},
};

const SERVICE_PROFILE: Kind = Kind::mesh("linkerd.io", "v1alpha2", "ServiceProfile", "serviceprofiles");
const USE_WAYPOINT: &str = "istio.io/use-waypoint";

/// A warning for each setting of `plan` that its mesh ignores. `namespace` is the Canary's.
pub(super) async fn ignored_settings(cluster: &Cluster, namespace: &str, plan: &Plan) -> Result<Vec<String>> {
    let mut found = Vec::new();
    for routing in &plan.routers {
        found.extend(ignored_by_mesh(cluster, namespace, plan, routing).await?);
    }
    Ok(found)
}

async fn ignored_by_mesh(cluster: &Cluster, namespace: &str, plan: &Plan, routing: &Routing) -> Result<Vec<String>> {
    match routing.choice.provider {
        Provider::GatewayApiV1 | Provider::GatewayApiV1beta1 | Provider::GatewayApiGrpc => {
            ignored_by_linkerd(cluster, namespace, plan, routing).await
        }
        Provider::Istio => {
            let Some(field) = source_labels(routing) else {
                return Ok(Vec::new());
            };
            let service = cluster
                .get(Kind::SERVICE, &plan.binding.service)
                .await?
                .unwrap_or_default();
            let namespace = cluster.get(Kind::NAMESPACE, namespace).await?.unwrap_or_default();
            let warning =
                |name| format!("{field} cannot be tested behind waypoint {name}, which does not know the caller");
            Ok(Vec::from_iter(waypoint(&service, &namespace).map(warning)))
        }
        _ => Ok(Vec::new()),
    }
}

/// A route on a Service is taken to be Linkerd's if the cluster has Linkerd's CRD.
async fn ignored_by_linkerd(cluster: &Cluster, namespace: &str, plan: &Plan, routing: &Routing) -> Result<Vec<String>> {
    let is_service = |parent: &&GatewayRef| parent.kind.as_deref() == Some(Kind::SERVICE.name);
    let mut found = Vec::new();
    let mut is_meshed = false;
    for parent in routing.service.gateway_refs.iter().flatten().filter(is_service) {
        let namespace = parent.namespace.as_deref().unwrap_or(namespace);
        let profiles = match cluster.in_namespace(namespace).list(SERVICE_PROFILE, "").await {
            Err(Error::Missing(_)) => continue,
            profiles => profiles?,
        };
        is_meshed = true;
        found.extend(overriding_profile(&profiles, &parent.name, namespace));
    }
    if is_meshed {
        found.extend(unsupported_filters(plan, routing).map(|field| format!("{field} makes Linkerd ignore the route")));
    }
    Ok(found)
}

/// A ServiceProfile has the full DNS name of its Service.
fn overriding_profile(profiles: &[Value], service: &str, namespace: &str) -> Option<String> {
    let name = profiles
        .iter()
        .map(name_of)
        .find(|name| name.starts_with(&format!("{service}.{namespace}.svc.")))?;
    Some(format!(
        "ServiceProfile {name} overrides the route, so Linkerd sends the canary nothing; delete it"
    ))
}

/// The fields that ask for a filter which Linkerd lacks.
fn unsupported_filters(plan: &Plan, routing: &Routing) -> impl Iterator<Item = &'static str> + use<> {
    let service = &routing.service;
    let fields = [
        ("spec.analysis.mirror", plan.rules.mirror.is_some()),
        ("spec.service.mirror", service.mirror.iter().flatten().next().is_some()),
        ("spec.service.rewrite", service.rewrite.is_some()),
    ];
    fields.into_iter().filter_map(|(field, is_set)| is_set.then_some(field))
}

/// The first field that matches on a caller in the mesh. An operator for some namespaces cannot see a namespace's
/// waypoint, and so does not refuse it.
fn source_labels(routing: &Routing) -> Option<&str> {
    let gateways = routing.service.gateways.as_deref().unwrap_or_default();
    if !gateways.is_empty() && !gateways.iter().any(|gateway| gateway == "mesh") {
        return None;
    }
    let mut clauses = routing
        .requests
        .iter()
        .chain(&routing.audience)
        .flat_map(|entry| &entry.clauses);
    let clause = clauses.find(|clause| matches!(clause.part, Part::SourceLabel(_) | Part::Other("sourceNamespace", _)));
    clause.map(|clause| clause.field.as_str())
}

/// A Service's label overrides its namespace's.
fn waypoint<'a>(service: &'a Value, namespace: &'a Value) -> Option<&'a str> {
    let name = [service, namespace]
        .into_iter()
        .find_map(|it| it["metadata"]["labels"][USE_WAYPOINT].as_str());
    name.filter(|name| !["", "none"].contains(name))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn plan(provider: Provider, service: Value, analysis: Value) -> Plan {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"});
        let spec = json!({"targetRef": target, "service": service, "analysis": analysis});
        crate::canary::plan(&spec, provider, Duration::ZERO).unwrap()
    }

    fn filters_of(plan: &Plan) -> impl Iterator<Item = &'static str> + use<> {
        unsupported_filters(plan, &plan.routers[0])
    }

    fn labels_of(plan: &Plan) -> Option<&str> {
        source_labels(&plan.routers[0])
    }

    #[test]
    fn only_the_parents_own_service_profile_overrides_a_route() {
        let overrides =
            |name: &str| overriding_profile(&[json!({"metadata": {"name": name}})], "web", "shop").is_some();
        assert!(overrides("web.shop.svc.cluster.local"));
        assert!(!overrides("web-canary.shop.svc.cluster.local") && !overrides("web.other.svc.cluster.local"));
    }

    #[test]
    fn a_mirror_and_a_rewrite_are_named_as_filters_that_linkerd_lacks() {
        let mut service = json!({"port": 80, "gatewayRefs": [{"group": "core", "kind": "Service", "name": "web"}]});
        assert_eq!(
            filters_of(&plan(Provider::GatewayApiV1, service.clone(), json!({"iterations": 1}))).count(),
            0
        );
        service["rewrite"] = json!({"uri": "/"});
        let plan = plan(
            Provider::GatewayApiV1,
            service,
            json!({"iterations": 1, "mirror": true}),
        );
        assert_eq!(
            Vec::from_iter(filters_of(&plan)),
            ["spec.analysis.mirror", "spec.service.rewrite"]
        );
    }

    #[test]
    fn source_labels_are_lost_behind_the_waypoint_of_a_service_or_else_of_its_namespace() {
        let ab_test = |entry| {
            plan(
                Provider::Istio,
                json!({"port": 80}),
                json!({"iterations": 1, "match": [entry]}),
            )
        };
        assert!(labels_of(&ab_test(json!({"sourceLabels": {"app": "a"}}))).is_some());
        assert!(labels_of(&ab_test(json!({"headers": {"a": {"exact": "b"}}}))).is_none());
        let through = |gateway| {
            let service = json!({"port": 80, "gateways": [gateway], "match": [{"sourceNamespace": "a"}]});
            plan(Provider::Istio, service, json!({"iterations": 1}))
        };
        assert!(labels_of(&through("mesh")).is_some() && labels_of(&through("public")).is_none());
        let using = |name: &str| json!({"metadata": {"labels": {USE_WAYPOINT: name}}});
        assert_eq!(waypoint(&Value::Null, &using("shared")), Some("shared"));
        assert_eq!(waypoint(&using("own"), &using("shared")), Some("own"));
        assert_eq!(waypoint(&using("none"), &using("shared")), None);
    }
}
