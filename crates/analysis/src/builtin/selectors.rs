//! The label matchers by which each provider's series are one side's.

use serin_api::{
    Side,
    resources::{Provider, TargetKind},
};

use crate::{
    Subject,
    promql::{regex, string},
};

type Matchers = Result<String, Unmeasurable>;

/// Why no query can measure a subject.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unmeasurable {
    /// The canary's pods cannot be selected.
    #[error("the target's name is over {LONGEST_TARGET} characters, so its pods are named like the primary's")]
    LongTarget,
    /// The primary's pods cannot be selected.
    #[error("the primary's name is over {LONGEST_TARGET} characters, so its pods cannot be told by their names")]
    LongPrimary,
    /// The primary's requests cannot be selected.
    #[error("the metrics of provider {} do not tell the primary from the canary", .0.as_str())]
    OneSided(Provider),
}

/// A port, a hash or a namespace, in a name that a router has made.
const ID: &str = "[0-9a-zA-Z-]+";

/// The characters of the names that Kubernetes generates. With no vowels, they cannot spell `primary`.
pub(super) const GENERATED: &str = "[bcdfghjklmnpqrstvwxz2456789]";
/// Kubernetes cuts a pod's name to this length before it adds five random characters.
const POD_PREFIX: usize = 58;
/// Leaves room for a dash and the first character of the template's hash.
const LONGEST_TARGET: usize = POD_PREFIX - 2;
const LONGEST_HASH: usize = 10;

/// What follows the main Service's name in that of a side's Service.
fn role(side: Side) -> &'static str {
    if side == Side::Stable { "primary" } else { "canary" }
}

fn workload(Subject { target, kind, .. }: &Subject, side: Side) -> String {
    if side == Side::Stable && *kind != TargetKind::StatefulSet { format!("{target}-primary") } else { target.clone() }
}

/// A side's pods, by name.
pub(super) fn pods(subject: &Subject, side: Side) -> Matchers {
    let pod = string(&pod_names(subject, side)?);
    Ok(format!("kubernetes_namespace={},kubernetes_pod_name=~{pod}", string(&subject.namespace)))
}

/// A regular expression for the names of a side's pods.
pub(crate) fn pod_names(subject: &Subject, side: Side) -> Result<String, Unmeasurable> {
    let name = workload(subject, side);
    let too_long = if side == Side::Stable { Unmeasurable::LongPrimary } else { Unmeasurable::LongTarget };
    let room = LONGEST_TARGET.checked_sub(name.len()).ok_or(too_long).map(|room| room + 1);
    let suffix = match subject.kind {
        // The primary's pods have at least the `p` of `primary` before their five characters.
        TargetKind::DaemonSet => room.map(|_| format!("{GENERATED}{{5}}"))?,
        // A Service says nothing of its pods' names, so they are taken to be from a Deployment of its name.
        TargetKind::Deployment | TargetKind::Service => deployment_suffix(room?),
        TargetKind::StatefulSet => {
            let [stable, candidate] = subject.ordinals.clone();
            let ordinals = if side == Side::Stable { stable } else { candidate };
            format!("({})", Vec::from_iter(ordinals.map(|ordinal| ordinal.to_string())).join("|"))
        }
    };
    Ok(format!("{}-{suffix}", regex(&name)))
}

/// `<hash of the template>-<five characters>`, where all but the five is cut to `room` characters.
fn deployment_suffix(room: usize) -> String {
    let mut suffix = format!("{GENERATED}{{1,{LONGEST_HASH}}}-{GENERATED}{{5}}");
    if room <= LONGEST_HASH {
        // The cut takes the second dash. It may leave only the `p` of `primary`, with which no hash starts.
        suffix = format!("({suffix}|[^p]{GENERATED}{{{}}})", room - 1 + 5);
    }
    suffix
}

/// A side's Service, reached through our route or through an IngressRoute of its name, as load tests do.
/// Traefik ends the first name with the port and the second with a hash. A wider match could catch another app.
pub(super) fn traefik_service(subject: &Subject, side: Side) -> Matchers {
    let name = format!("{}-{}-{}", subject.namespace, subject.service, role(side));
    // Traefik turns each run of punctuation into one dash.
    let words: Vec<_> = name.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    let pattern = format!("{}-({}|[0-9a-f]{{20}})@kubernetescrd", regex(&words.join("-")), subject.port);
    Ok(format!("service=~{}", string(&pattern)))
}

pub(super) fn istio(subject: &Subject, side: Side) -> Matchers {
    let (namespace, target) = (string(&subject.namespace), string(&workload(subject, side)));
    Ok(format!("destination_workload_namespace={namespace},destination_workload={target}"))
}

pub(super) fn linkerd(subject: &Subject, side: Side) -> Matchers {
    let (namespace, kind) = (string(&subject.namespace), workload_kind(subject).to_lowercase());
    Ok(format!(r#"namespace={namespace},{kind}={},direction="inbound""#, string(&workload(subject, side))))
}

pub(super) fn osm(subject: &Subject, side: Side) -> Matchers {
    let [namespace, kind, name] = [&subject.namespace, workload_kind(subject), &workload(subject, side)].map(string);
    Ok(format!("destination_namespace={namespace},destination_kind={kind},destination_name={name}"))
}

fn workload_kind(subject: &Subject) -> &'static str {
    if subject.kind == TargetKind::Service { TargetKind::Deployment } else { subject.kind }.as_str()
}

pub(super) fn contour(Subject { namespace, service, .. }: &Subject, side: Side) -> Matchers {
    like("envoy_cluster_name", &format!("{namespace}_{service}-{}_", role(side)), ID)
}

pub(super) fn gloo(Subject { namespace, service, .. }: &Subject, side: Side) -> Matchers {
    like("envoy_cluster_name", &format!("{namespace}-{service}-{}upstream-", role(side)), &format!("{ID}_{ID}"))
}

pub(super) fn kuma(Subject { namespace, service, .. }: &Subject, side: Side) -> Matchers {
    like("service", &format!("{service}-{}_{namespace}_svc_", role(side)), ID)
}

/// Only ever the canary.
pub(super) fn knative(Subject { namespace, route, .. }: &Subject, _: Side) -> Matchers {
    Ok(format!("envoy_cluster_name={}", string(&format!("{namespace}/{route}"))))
}

pub(super) fn nginx(Subject { namespace, service, route, .. }: &Subject, side: Side) -> Matchers {
    let backend = match side {
        Side::Candidate => r#"canary!="""#.to_owned(),
        // The Ingress may have paths to other Services too.
        Side::Stable => format!(r#"canary="",service={}"#, string(service)),
    };
    Ok(format!("namespace={},ingress={},{backend}", string(namespace), string(route)))
}

/// The route that serves both sides.
pub(super) fn apisix(Subject { namespace, service, route, .. }: &Subject, _: Side) -> Matchers {
    like("route", &format!("{namespace}_{route}-{service}-canary_"), ".+")
}

pub(super) fn skipper(Subject { namespace, service, route, .. }: &Subject, side: Side) -> Matchers {
    let [namespace, ingress, service] =
        [namespace, route, service].map(|name| name.replace(|it: char| !it.is_ascii_alphanumeric(), "_"));
    like("route", "", &format!("kube(ew)?_{namespace}__{ingress}_canary__.*__{service}_{}(_[0-9]+)?", role(side)))
}

/// The matcher for a `label` that is this `text` and then this `pattern`.
fn like(label: &str, text: &str, pattern: &str) -> Matchers {
    Ok(format!("{label}=~{}", string(&(regex(text) + pattern))))
}
