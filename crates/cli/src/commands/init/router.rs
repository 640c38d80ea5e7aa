//! Which router carries a Service's traffic: the one with a route to it, or else the mesh that its pods are in.

use serde_json::{Value, json};
use serin_api::{Kind, resources::Provider};
use serin_traffic::Router;

use super::{list_if_available, reference};
use crate::{
    cluster::{Cluster, name_of, text},
    error::{Error, Result},
};

const NAMESPACE: Kind = Kind::cluster_scoped("", "Namespace", "namespaces");

/// Kinds of route, each with the fields that name a backend, in order of preference.
const ROUTES: [(Kind, Provider, &[&str]); 7] = [
    (
        Kind::new("gateway.networking.k8s.io", "v1", "HTTPRoute", "httproutes"),
        Provider::GatewayApiV1,
        &["backendRefs"],
    ),
    (
        Kind::new("gateway.networking.k8s.io", "v1", "GRPCRoute", "grpcroutes"),
        Provider::GatewayApiGrpc,
        &["backendRefs"],
    ),
    (
        Kind::new("networking.istio.io", "v1beta1", "VirtualService", "virtualservices"),
        Provider::Istio,
        &["destination"],
    ),
    (
        Kind::new("traefik.io", "v1alpha1", "IngressRoute", "ingressroutes"),
        Provider::Traefik,
        &["services"],
    ),
    (
        Kind::new("projectcontour.io", "v1", "HTTPProxy", "httpproxies"),
        Provider::Contour,
        &["services"],
    ),
    (
        Kind::new("apisix.apache.org", "v2", "ApisixRoute", "apisixroutes"),
        Provider::Apisix,
        &["backends"],
    ),
    (Kind::INGRESS, Provider::Nginx, &["service"]),
];

/// The label or annotation, of a pod or its namespace, that asks for a mesh's proxy.
const MESHES: [(&str, Provider); 7] = [
    ("istio-injection", Provider::Istio),
    ("istio.io/rev", Provider::Istio),
    ("sidecar.istio.io/inject", Provider::Istio),
    ("linkerd.io/inject", Provider::Linkerd),
    ("kuma.io/sidecar-injection", Provider::KumaMeshHttpRoute),
    ("openservicemesh.io/sidecar-injection", Provider::Osm),
    ("appmesh.k8s.aws/sidecarInjectorWebhook", Provider::AppMeshV1beta2),
];

pub struct Routing {
    /// To merge into the spec.
    pub fields: Value,
    /// Why, and what is left for the user to do.
    pub note: String,
}

pub async fn choose(cluster: &Cluster, deployment: &Value, service: &str, wanted: Option<Provider>) -> Result<Routing> {
    for (kind, provider, backends) in ROUTES {
        let mut routes = list_if_available(cluster, kind).await?;
        routes.retain(|route| leads_to(&route["spec"], backends, service, false));
        let provider = if kind == Kind::INGRESS {
            routes.first().and_then(ingress_provider).or(wanted)
        } else {
            Some(provider)
        };
        if let (Some(provider), Some(first)) = (provider, routes.first())
            && wanted.is_none_or(|wanted| wanted == provider)
        {
            return Ok(by_routes(kind, provider, name_of(first), &routes, service));
        }
    }
    let provider = match wanted {
        None => mesh(cluster, deployment).await?,
        Some(Provider::GatewayApiV1 | Provider::GatewayApiV1beta1 | Provider::GatewayApiGrpc) => {
            return Err(Error::Failed(format!(
                "no Gateway API route leads to Service {service}; make one first"
            )));
        }
        wanted => wanted,
    };
    Ok(match provider.filter(|provider| *provider != Provider::Kubernetes) {
        Some(provider) => Routing {
            fields: json!({"provider": provider}),
            note: format!(
                "provider {provider}: no route of yours leads to Service {service}, so serin makes one{}",
                caveat(provider)
            ),
        },
        None => Routing {
            fields: json!({"provider": Provider::Kubernetes, "analysis": {"split": "pods"}}),
            note: format!(
                "no router that serin can steer leads to Service {service}, so a share is a number of pods; \
                 the checks read the app's own http_request_duration_seconds"
            ),
        },
    })
}

fn by_routes(kind: Kind, provider: Provider, first: &str, routes: &[Value], service: &str) -> Routing {
    let existing = Vec::from_iter(
        routes
            .iter()
            .map(|route| json!({"kind": kind.name, "name": name_of(route)})),
    );
    let (mut fields, to_do) = match provider {
        Provider::Traefik if routes.iter().all(|route| uses_only_traefik_service(route, service)) => {
            (json!({}), String::new())
        }
        Provider::Traefik => (
            json!({}),
            format!("; once the Canary is initialized, point that at TraefikService {service}"),
        ),
        Provider::Contour => (
            json!({}),
            format!("; once the Canary is initialized, have that include HTTPProxy {service}"),
        ),
        Provider::Apisix => (json!({"routeRef": reference(kind, first)}), String::new()),
        _ if kind == Kind::INGRESS => (json!({"ingressRef": reference(kind, first)}), String::new()),
        _ => (json!({"existingRoutes": existing}), String::new()),
    };
    fields["provider"] = json!(provider);
    let caveat = caveat(provider);
    Routing {
        fields,
        note: format!(
            "provider {provider}, since {} {first} leads to Service {service}{to_do}{caveat}",
            kind.name
        ),
    }
}

/// What to know before one starts out with `provider`, as the end of a note.
fn caveat(provider: Provider) -> &'static str {
    use Provider::*;
    match provider {
        AppMesh | AppMeshV1beta2 => "; AWS shut App Mesh down on 30 September 2026",
        Gloo => "; Gloo OSS has reached its end of life, and its successor kgateway takes provider gatewayapi:v1",
        Kuma => "; the mesh needs a TrafficRoute from * to *, and Kuma 3 has no TrafficRoutes",
        KumaMeshHttpRoute => {
            "; the mesh needs MeshServices turned on, and the port an appProtocol of http, http2 or grpc"
        }
        Linkerd => "; Linkerd's SMI extension is deprecated, and provider gatewayapi:v1 does not need it",
        Nginx => "; ingress-nginx has had no fixes since March 2026, but Traefik reads the same annotations",
        Osm | SmiV1alpha1 | SmiV1alpha2 | SmiV1alpha3 => "; SMI and Open Service Mesh were archived in 2023",
        _ => "",
    }
}

/// Whether an IngressRoute reaches `service` only through the TraefikService of that name.
fn uses_only_traefik_service(route: &Value, service: &str) -> bool {
    let rules = route["spec"]["routes"].as_array().into_iter().flatten();
    let backends = rules.filter_map(|rule| rule["services"].as_array()).flatten();
    backends
        .filter(|backend| backend["name"] == service)
        .all(|backend| backend["kind"] == "TraefikService")
}

/// Whether `service` is named anywhere under one of the fields `backends`.
fn leads_to(value: &Value, backends: &[&str], service: &str, is_backend: bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| leads_to(item, backends, service, is_backend)),
        Value::Object(_) if is_backend => ["name", "serviceName", "host"]
            .iter()
            .any(|field| text(&value[field]).split('.').next() == Some(service)),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, it)| leads_to(it, backends, service, backends.contains(&&**key))),
        _ => false,
    }
}

fn ingress_provider(ingress: &Value) -> Option<Provider> {
    let annotated = &ingress["metadata"]["annotations"]["kubernetes.io/ingress.class"];
    let class = ingress["spec"]["ingressClassName"].as_str().unwrap_or(text(annotated));
    [Provider::Nginx, Provider::Skipper, Provider::Alb]
        .into_iter()
        .find(|provider| class.contains(provider.as_str()))
}

async fn mesh(cluster: &Cluster, deployment: &Value) -> Result<Option<Provider>> {
    let namespace = cluster
        .get(NAMESPACE, text(&deployment["metadata"]["namespace"]))
        .await
        .ok()
        .flatten()
        .unwrap_or_default();
    // A pod's own setting overrides its namespace's.
    let settings = [&deployment["spec"]["template"]["metadata"], &namespace["metadata"]]
        .into_iter()
        .flat_map(|metadata| {
            let setting = |key| {
                metadata["labels"][key]
                    .as_str()
                    .or(metadata["annotations"][key].as_str())
            };
            MESHES
                .into_iter()
                .filter_map(move |(key, provider)| Some((provider, !matches!(setting(key)?, "disabled" | "false"))))
        });
    let Some((provider, true)) = settings.into_iter().next() else {
        return Ok(None);
    };
    for kind in Router::kinds_of(provider) {
        if !cluster.serves(*kind).await? {
            return Ok(None);
        }
    }
    Ok(Some(provider))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_route_that_bypasses_the_traefik_service_is_to_be_repointed() {
        let is_asked = |kind| {
            let route = json!({"spec": {"routes": [{"services": [{"name": "web", "kind": kind}]}]}});
            by_routes(Kind::INGRESS, Provider::Traefik, "shop", &[route], "web")
                .note
                .contains("point that at")
        };
        assert_eq!(
            [None, Some("Service"), Some("TraefikService")].map(is_asked),
            [true, true, false]
        );
    }

    #[test]
    fn the_choice_of_a_retired_router_says_so() {
        let note = |provider| by_routes(Kind::INGRESS, provider, "shop", &[], "web").note;
        assert!(note(Provider::Nginx).contains("no fixes since March 2026"));
        assert!(note(Provider::Skipper).ends_with("leads to Service web"));
    }
}
