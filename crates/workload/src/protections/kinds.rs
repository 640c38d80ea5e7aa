//! The kinds of policy, and where each keeps its selectors.

use serin_api::Kind;

/// How to read and copy one kind of policy.
#[derive(Debug, PartialEq, Eq)]
pub struct PolicyKind {
    /// The kind.
    pub kind: Kind,
    /// Whether it comes with a CRD, which a cluster may lack.
    pub is_optional: bool,
    pub(super) syntax: SelectorSyntax,
    /// The field of the spec that selects its subject.
    pub(super) subject: Option<&'static str>,
    pub(super) directions: &'static [Direction],
    /// The paths in the spec to each list of the subject's own ports.
    pub(super) ports: &'static [&'static [&'static str]],
    pub(super) coexistence: Coexistence,
    /// Whether it can stop a request.
    pub(super) restricts: bool,
}

/// How selectors are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum SelectorSyntax {
    Kubernetes,
    /// The spec also chooses namespaces.
    Monitor,
    /// A key may have a prefix, and some keys stand for the namespace and its labels.
    Cilium,
    /// Labels alone, in the named field. With `is_global`, one in the mesh's root namespace applies in every other.
    Istio {
        field: &'static str,
        is_global: bool,
    },
}

/// A list of rules that name peers.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Direction {
    pub rules: &'static str,
    pub peers: &'static str,
    /// The entry of `policyTypes` without which these rules are ignored.
    pub policy_type: Option<&'static str>,
    pub denies: bool,
}

/// What happens when two policies of one kind select the same pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Coexistence {
    /// Both apply.
    Additive,
    /// The same port would be scraped twice.
    ScrapesTwice,
    /// A pod must have no more than one.
    Forbidden,
    /// The same, for each port.
    ForbiddenPerPort,
}

const fn direction(rules: &'static str, peers: &'static str) -> Direction {
    Direction {
        rules,
        peers,
        policy_type: None,
        denies: false,
    }
}

const fn crd_policy(
    kind: Kind,
    syntax: SelectorSyntax,
    subject: Option<&'static str>,
    coexistence: Coexistence,
) -> PolicyKind {
    PolicyKind {
        kind,
        is_optional: true,
        syntax,
        subject,
        directions: &[],
        ports: &[],
        coexistence,
        restricts: true,
    }
}

const fn kind(group: &'static str, versions: &'static [&'static str], names: [&'static str; 2]) -> Kind {
    Kind {
        fallbacks: versions.split_at(1).1,
        ..Kind::new(group, versions[0], names[0], names[1])
    }
}

const fn istio(kind: Kind, subject: &'static str, is_global: bool, coexistence: Coexistence) -> PolicyKind {
    let field = if matches!(subject.as_bytes(), b"selector") {
        "matchLabels"
    } else {
        "labels"
    };
    crd_policy(
        Kind { in_mesh: true, ..kind },
        SelectorSyntax::Istio { field, is_global },
        Some(subject),
        coexistence,
    )
}

const fn istio_security(names: [&'static str; 2], is_global: bool, coexistence: Coexistence) -> PolicyKind {
    istio(
        kind("security.istio.io", &["v1beta1", "v1"], names),
        "selector",
        is_global,
        coexistence,
    )
}

/// One of Linkerd's that selects no pods, and refers to a Server or a route.
const fn linkerd_referrer(kind: Kind) -> PolicyKind {
    crd_policy(kind, SelectorSyntax::Kubernetes, None, Coexistence::Additive)
}

const ISTIO_NETWORKING: &str = "networking.istio.io";
pub(super) const LINKERD: &str = "policy.linkerd.io";

pub(super) const SERVER: Kind = kind(LINKERD, &["v1beta3", "v1beta2", "v1beta1"], ["Server", "servers"]);
pub(super) const SERVER_ROUTE: Kind = kind(LINKERD, &["v1beta3", "v1beta2", "v1beta1"], ["HTTPRoute", "httproutes"]);
pub(super) const SERVER_AUTHORIZATION: Kind =
    kind(LINKERD, &["v1beta1"], ["ServerAuthorization", "serverauthorizations"]);

static KINDS: [PolicyKind; 17] = [
    PolicyKind {
        is_optional: false,
        restricts: false,
        ..crd_policy(
            Kind::DISRUPTION_BUDGET,
            SelectorSyntax::Kubernetes,
            Some("selector"),
            Coexistence::Forbidden,
        )
    },
    PolicyKind {
        is_optional: false,
        directions: &[
            Direction {
                policy_type: Some("Ingress"),
                ..direction("ingress", "from")
            },
            Direction {
                policy_type: Some("Egress"),
                ..direction("egress", "to")
            },
        ],
        ports: &[&["ingress", "ports"]],
        ..crd_policy(
            Kind::NETWORK_POLICY,
            SelectorSyntax::Kubernetes,
            Some("podSelector"),
            Coexistence::Additive,
        )
    },
    PolicyKind {
        directions: &[
            direction("ingress", "fromEndpoints"),
            direction("egress", "toEndpoints"),
            Direction {
                denies: true,
                ..direction("ingressDeny", "fromEndpoints")
            },
            Direction {
                denies: true,
                ..direction("egressDeny", "toEndpoints")
            },
        ],
        ports: &[&["ingress", "toPorts", "ports"], &["ingressDeny", "toPorts", "ports"]],
        ..crd_policy(
            kind("cilium.io", &["v2"], ["CiliumNetworkPolicy", "ciliumnetworkpolicies"]),
            SelectorSyntax::Cilium,
            Some("endpointSelector"),
            Coexistence::Additive,
        )
    },
    PolicyKind {
        restricts: false,
        ..crd_policy(
            kind("monitoring.coreos.com", &["v1"], ["PodMonitor", "podmonitors"]),
            SelectorSyntax::Monitor,
            Some("selector"),
            Coexistence::ScrapesTwice,
        )
    },
    PolicyKind {
        ports: &[
            &["rules", "to", "operation", "ports"],
            &["rules", "to", "operation", "notPorts"],
        ],
        ..istio_security(
            ["AuthorizationPolicy", "authorizationpolicies"],
            true,
            Coexistence::Additive,
        )
    },
    istio_security(
        ["RequestAuthentication", "requestauthentications"],
        true,
        Coexistence::Additive,
    ),
    istio_security(
        ["PeerAuthentication", "peerauthentications"],
        false,
        Coexistence::Forbidden,
    ),
    istio(
        kind(ISTIO_NETWORKING, &["v1beta1", "v1"], ["Sidecar", "sidecars"]),
        "workloadSelector",
        false,
        Coexistence::Forbidden,
    ),
    istio(
        kind(ISTIO_NETWORKING, &["v1alpha3"], ["EnvoyFilter", "envoyfilters"]),
        "workloadSelector",
        true,
        Coexistence::Additive,
    ),
    istio(
        kind(ISTIO_NETWORKING, &["v1beta1"], ["ProxyConfig", "proxyconfigs"]),
        "selector",
        false,
        Coexistence::Forbidden,
    ),
    istio(
        kind("extensions.istio.io", &["v1alpha1"], ["WasmPlugin", "wasmplugins"]),
        "selector",
        true,
        Coexistence::Additive,
    ),
    PolicyKind {
        restricts: false,
        ..istio(
            kind("telemetry.istio.io", &["v1alpha1", "v1"], ["Telemetry", "telemetries"]),
            "selector",
            false,
            Coexistence::Forbidden,
        )
    },
    crd_policy(
        SERVER,
        SelectorSyntax::Kubernetes,
        Some("podSelector"),
        Coexistence::ForbiddenPerPort,
    ),
    linkerd_referrer(SERVER_ROUTE),
    linkerd_referrer(SERVER_AUTHORIZATION),
    linkerd_referrer(kind(
        LINKERD,
        &["v1alpha1"],
        ["AuthorizationPolicy", "authorizationpolicies"],
    )),
    linkerd_referrer(kind(
        LINKERD,
        &["v1alpha1"],
        ["HTTPLocalRateLimitPolicy", "httplocalratelimitpolicies"],
    )),
];

/// Every kind of policy.
pub fn policy_kinds() -> impl Iterator<Item = &'static PolicyKind> + Clone {
    KINDS.iter()
}

impl PolicyKind {
    /// The entry for `kind`, if that is a policy's.
    pub fn of(kind: Kind) -> Option<&'static Self> {
        policy_kinds().find(|it| it.kind == kind)
    }

    /// Whether two of them must not select one pod.
    pub fn is_exclusive(&self) -> bool {
        matches!(self.coexistence, Coexistence::Forbidden | Coexistence::ForbiddenPerPort)
    }
}
