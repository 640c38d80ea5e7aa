//! The label matchers by which each provider's series are one side's. Scrapers label them differently, so each function
//! gives alternatives, in the same order for both sides.

use serin_api::{PodNames, Side};

use crate::{
    MeasuredCanary,
    promql::{regex, string},
};

pub(super) type Matchers = Result<Vec<String>, Unmeasurable>;

/// Why no query can measure a subject.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unmeasurable {
    /// The canary's pods cannot be selected.
    #[error("the target's name is over {LONGEST_TARGET} characters, so its pods are named like the primary's")]
    LongTarget,
    /// The primary's pods cannot be selected.
    #[error("the primary's name is over {LONGEST_TARGET} characters, so its pods cannot be told by their names")]
    LongPrimary,
    /// A pattern names each pod of a StatefulSet, and its `replicas` may be in the billions.
    #[error("the StatefulSet has over {MAX_ORDINALS} pods on one side, which is too many to select by their names")]
    TooManyPods,
}

/// A port, a hash or a namespace, in a name that a router has made.
const ID: &str = "[0-9a-zA-Z-]+";

/// The characters of the names that Kubernetes generates. With no vowels, they cannot form `primary`.
pub(super) const GENERATED_CHAR: &str = "[bcdfghjklmnpqrstvwxz2456789]";
/// Kubernetes cuts a pod's name to this length before it adds five random characters.
const POD_PREFIX: usize = 58;
/// Leaves room for a dash and the first character of the template's hash.
const LONGEST_TARGET: usize = POD_PREFIX - 2;
const LONGEST_HASH: usize = 10;
const MAX_ORDINALS: usize = 10_000;

/// What follows the main Service's name in that of a side's Service.
pub(crate) fn side_suffix(side: Side) -> &'static str {
    if side == Side::Stable { "primary" } else { "canary" }
}

/// The name of a side's workload.
pub(crate) fn workload(
    MeasuredCanary {
        target, has_primary, ..
    }: &MeasuredCanary,
    side: Side,
) -> String {
    if side == Side::Stable && *has_primary {
        format!("{target}-primary")
    } else {
        target.clone()
    }
}

/// A side's pods, by name.
pub(super) fn pods(measured_canary: &MeasuredCanary, side: Side) -> Matchers {
    Ok(pods_named(measured_canary, &pod_names(measured_canary, side)?))
}

/// Flagger's Prometheus has the first pair of labels. Prometheus Operator and the community's chart have the second.
fn pods_named(measured_canary: &MeasuredCanary, pattern: &str) -> Vec<String> {
    let (namespace, pod) = (string(&measured_canary.namespace), string(pattern));
    let labels = [["kubernetes_namespace", "kubernetes_pod_name"], ["namespace", "pod"]];
    labels
        .map(|[in_namespace, named]| format!("{in_namespace}={namespace},{named}=~{pod}"))
        .into()
}

/// A regular expression for the names of a side's pods.
pub(crate) fn pod_names(measured_canary: &MeasuredCanary, side: Side) -> Result<String, Unmeasurable> {
    let name = workload(measured_canary, side);
    let too_long = if side == Side::Stable {
        Unmeasurable::LongPrimary
    } else {
        Unmeasurable::LongTarget
    };
    let room = LONGEST_TARGET
        .checked_sub(name.len())
        .ok_or(too_long)
        .map(|room| room + 1);
    let suffix = match &measured_canary.pod_names[side] {
        // The primary's pods have at least the `p` of `primary` before their five characters.
        PodNames::Random => room.map(|_| format!("{GENERATED_CHAR}{{5}}"))?,
        PodNames::Hashed => deployment_suffix(room?),
        PodNames::Ordinals(ordinals) => {
            if ordinals.len() > MAX_ORDINALS {
                return Err(Unmeasurable::TooManyPods);
            }
            format!(
                "({})",
                Vec::from_iter(ordinals.clone().map(|ordinal| ordinal.to_string())).join("|")
            )
        }
    };
    Ok(format!("{}-{suffix}", regex(&name)))
}

/// `<hash of the template>-<five characters>`, where all but the five is cut to `room` characters.
fn deployment_suffix(room: usize) -> String {
    let mut suffix = format!("{GENERATED_CHAR}{{1,{LONGEST_HASH}}}-{GENERATED_CHAR}{{5}}");
    if room <= LONGEST_HASH {
        // Truncation removes the second dash. It may leave only the `p` of `primary`, with which no hash starts.
        suffix = format!("({suffix}|[^p]{GENERATED_CHAR}{{{}}})", room - 1 + 5);
    }
    suffix
}

/// A side's Service, reached through our route or through an IngressRoute of its name, as load tests do.
/// Traefik ends the first name with the port and the second with a hash. A wider match could catch another app.
pub(super) fn traefik(measured_canary: &MeasuredCanary, side: Side) -> Matchers {
    let name = traefik_name(&[&measured_canary.namespace, &measured_canary.service, side_suffix(side)]);
    traefik_service(&format!(
        "{name}-({}|[0-9a-f]{{20}})@kubernetescrd",
        measured_canary.port
    ))
}

/// Up to 3.7.5 the name ends with the protocol and the port. Later it starts with the route, and ends with an index.
pub(super) fn traefik_gateway(
    MeasuredCanary {
        namespace,
        service,
        port,
        ..
    }: &MeasuredCanary,
    side: Side,
) -> Matchers {
    let [older, newer] = [
        traefik_name(&[namespace, service, side_suffix(side)]),
        regex(&format!("{namespace}-{service}")),
    ];
    traefik_service(&format!(
        "({older}-(http-)?{port}(-grpc)?|.+-svc-{newer}-{}-[0-9]+)@kubernetesgateway",
        side_suffix(side)
    ))
}

/// Traefik in the place of ingress-nginx, which names both sides after the main Ingress and Service.
pub(super) fn traefik_nginx(
    MeasuredCanary {
        namespace,
        service,
        route,
        ..
    }: &MeasuredCanary,
    side: Side,
) -> Matchers {
    let suffix = if side == Side::Candidate { "-canary" } else { "" };
    let name = traefik_name(&[namespace, route, service]);
    traefik_service(&format!("{name}-[0-9a-z]+{suffix}@kubernetesingressnginx"))
}

/// Traefik turns each run of punctuation into one dash.
fn traefik_name(parts: &[&str]) -> String {
    let words = parts.iter().flat_map(|part| part.split(|c: char| !c.is_alphanumeric()));
    Vec::from_iter(words.filter(|word| !word.is_empty())).join("-")
}

/// A ServiceMonitor sets `service` itself, and renames Traefik's.
fn traefik_service(pattern: &str) -> Matchers {
    Ok(["service", "exported_service"]
        .map(|label| format!("{label}=~{}", string(pattern)))
        .into())
}

/// Up to three proxies report one request. The pod's sidecar is asked first, then its waypoint, and last the callers,
/// such as a gateway that skips the waypoint. They may not know the workload, but know the Service.
pub(super) fn istio(measured_canary: &MeasuredCanary, side: Side) -> Matchers {
    let (namespace, target) = (
        string(&measured_canary.namespace),
        string(&workload(measured_canary, side)),
    );
    let service = string(&format!("{}-{}", measured_canary.service, side_suffix(side)));
    let workload = format!("destination_workload_namespace={namespace},destination_workload={target}");
    Ok(vec![
        format!(r#"reporter="destination",{workload}"#),
        format!(r#"reporter="waypoint",{workload}"#),
        format!(r#"reporter="source",destination_service_namespace={namespace},destination_service_name={service}"#),
    ])
}

/// 4191 is the proxy's own port, for probes and scrapes.
pub(super) fn linkerd(measured_canary: &MeasuredCanary, side: Side) -> Matchers {
    let (namespace, kind) = (
        string(&measured_canary.namespace),
        measured_canary.workload_kind.to_lowercase(),
    );
    let name = string(&workload(measured_canary, side));
    Ok(vec![format!(
        r#"namespace={namespace},{kind}={name},direction="inbound",target_port!="4191""#
    )])
}

pub(super) fn osm(measured_canary: &MeasuredCanary, side: Side) -> Matchers {
    let [namespace, kind, name] = [
        &measured_canary.namespace,
        measured_canary.workload_kind,
        &workload(measured_canary, side),
    ]
    .map(string);
    Ok(vec![format!(
        "destination_namespace={namespace},destination_kind={kind},destination_name={name}"
    )])
}

pub(super) fn contour(MeasuredCanary { namespace, service, .. }: &MeasuredCanary, side: Side) -> Matchers {
    regex_matcher(
        "envoy_cluster_name",
        &format!(
            "{}{ID}",
            regex(&format!("{namespace}_{service}-{}_", side_suffix(side)))
        ),
    )
}

/// Contour, kgateway and Cilium put the same name after their own prefixes. Envoy Gateway has one cluster for both
/// sides, unless it merges backends.
pub(super) fn envoy_gateway(
    MeasuredCanary {
        namespace,
        service,
        port,
        ..
    }: &MeasuredCanary,
    side: Side,
) -> Matchers {
    let [namespace, service] = [regex(namespace), regex(&format!("{service}-{}", side_suffix(side)))];
    let pattern = format!("(kube_|.+/)?{namespace}_{service}_{port}|service/{namespace}/{service}/{port}(/.+)?");
    regex_matcher("envoy_cluster_name", &pattern)
}

pub(super) fn gloo(MeasuredCanary { namespace, service, .. }: &MeasuredCanary, side: Side) -> Matchers {
    regex_matcher(
        "envoy_cluster_name",
        &format!(
            "{}{ID}_{ID}",
            regex(&format!("{namespace}-{service}-{}upstream-", side_suffix(side)))
        ),
    )
}

/// The requests that a side's own proxies take in. Their other clusters are the calls that it makes.
pub(super) fn kuma(
    measured_canary @ MeasuredCanary { namespace, service, .. }: &MeasuredCanary,
    side: Side,
) -> Matchers {
    let name = format!(
        "{}{ID}",
        regex(&format!("{service}-{}_{namespace}_svc_", side_suffix(side)))
    );
    let by_service = [
        format!("kuma_io_services=~{}", string(&format!(".*,{name},.*"))),
        format!("service=~{}", string(&name)),
    ];
    let inbound = |matchers| format!(r#"{matchers},envoy_cluster_name=~"localhost_.*|self_inbound_.*""#);
    Ok(by_service
        .into_iter()
        .chain(pods(measured_canary, side).unwrap_or_default())
        .map(inbound)
        .collect())
}

fn route(measured_canary: &MeasuredCanary, side: Side) -> &str {
    if side == Side::Stable {
        &measured_canary.stable_route
    } else {
        &measured_canary.route
    }
}

pub(super) fn kourier(measured_canary: &MeasuredCanary, side: Side) -> Matchers {
    Ok(vec![format!(
        "envoy_cluster_name={}",
        string(&format!(
            "{}/{}",
            measured_canary.namespace,
            route(measured_canary, side)
        ))
    )])
}

/// The queue-proxy up to Knative 1.18.
pub(super) fn knative_opencensus(measured_canary: &MeasuredCanary, side: Side) -> Matchers {
    Ok(vec![format!(
        "namespace_name={},revision_name={}",
        string(&measured_canary.namespace),
        string(route(measured_canary, side))
    )])
}

/// The queue-proxy since then, pushed or scraped.
pub(super) fn knative_opentelemetry(measured_canary: &MeasuredCanary, side: Side) -> Matchers {
    let revision = route(measured_canary, side);
    let pushed = format!(
        "k8s_namespace_name={},kn_revision_name={}",
        string(&measured_canary.namespace),
        string(revision)
    );
    Ok([
        vec![pushed],
        pods_named(measured_canary, &format!("{}-deployment-.+", regex(revision))),
    ]
    .concat())
}

/// A PodMonitor renames `namespace`, and a ServiceMonitor renames `service` too.
pub(super) fn nginx(
    MeasuredCanary {
        namespace,
        service,
        route,
        ..
    }: &MeasuredCanary,
    side: Side,
) -> Matchers {
    // The Ingress may have paths to other Services too, and a canary for each.
    let backend = match side {
        Side::Candidate => {
            format!(
                "canary=~{}",
                string(&format!("{}.+", regex(&format!("{namespace}-{service}-canary-"))))
            )
        }
        Side::Stable => r#"canary="""#.to_owned(),
    };
    let [namespace, service, ingress] = [namespace, service, route].map(|it| string(it));
    let with = |[in_namespace, of_service]: [&str; 2]| {
        format!("{in_namespace}namespace={namespace},ingress={ingress},{of_service}service={service},{backend}")
    };
    Ok([["exported_", "exported_"], ["exported_", ""], ["", ""]]
        .map(with)
        .into())
}

/// One route serves both sides, so only the address that a request went to tells them apart.
pub(super) fn apisix(addresses: &[&str]) -> Vec<String> {
    if addresses.is_empty() {
        return Vec::new();
    }
    let pattern = string(&Vec::from_iter(addresses.iter().map(|it| format!(r"\[?{}\]?", regex(it)))).join("|"));
    ["node", "exported_node"]
        .map(|label| format!("{label}=~{pattern}"))
        .into()
}

/// The name of serin's copy of the Ingress includes the Service if another Canary shares the Ingress. An Ingress that
/// turns off the redirect to HTTPS has a second route for plain HTTP.
pub(super) fn skipper(
    MeasuredCanary {
        namespace,
        service,
        route,
        ..
    }: &MeasuredCanary,
    side: Side,
) -> Matchers {
    let [namespace, ingress, service] =
        [namespace, route, service].map(|name| name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
    let (copy, backend) = (
        format!("{ingress}(_{service})?_canary"),
        format!("{service}_{}", side_suffix(side)),
    );
    regex_matcher(
        "route",
        &format!("kube(ew)?_{namespace}__{copy}__.*__{backend}(_[0-9]+)?(_disable_https_redirect)?"),
    )
}

fn regex_matcher(label: &str, pattern: &str) -> Matchers {
    Ok(vec![format!("{label}=~{}", string(pattern))])
}
