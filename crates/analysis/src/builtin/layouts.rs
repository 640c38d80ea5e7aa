//! The series in which each router, or the application itself, records requests.

use serin_api::{Side, resources::Provider};

use super::{
    outcome::OutcomeLabels,
    selectors::{self, Matchers},
};
use crate::MeasuredCanary;

/// One way in which requests are recorded.
#[derive(Clone, Copy, Debug)]
pub(super) struct Layout {
    pub sides: SideSelector,
    /// A counter of answered requests.
    pub requests: &'static str,
    /// How its labels tell what became of them.
    pub outcomes: OutcomeLabels,
    /// Their durations.
    pub histogram: Option<Histogram>,
    /// Counters of what `requests` leaves out.
    pub uncounted_failures: UncountedFailures,
    pub probes: KubeletProbes,
}

/// How one side's series are selected.
#[derive(Clone, Copy, Debug)]
pub(super) enum SideSelector {
    ByName(fn(&MeasuredCanary, Side) -> Matchers),
    /// By the addresses of its pods and of its Service.
    ByAddress(fn(&[&str]) -> Vec<String>),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Histogram {
    /// Without a suffix.
    pub name: &'static str,
    /// What it needs beside the side's matchers, each after a comma.
    pub matchers: &'static str,
    /// The milliseconds in its unit.
    pub millis: f64,
    /// Whether bounds are on the mean, and not the 99th percentile. Users' bounds are tuned to what Flagger measures.
    pub is_mean: bool,
}

/// The failures that a counter of answers does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum UncountedFailures {
    Nothing,
    /// Envoy records no answer when the client gives up, and gRPC's errors as 200.
    Envoy,
    /// Linkerd records no answer when the client gives up.
    Linkerd,
    /// A gRPC server records a call only when its handler returns.
    Grpc,
    /// Skipper's default series leave out whatever its backend did not answer.
    Skipper,
}

/// Whether the kubelet's probes are among the requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum KubeletProbes {
    /// They are not, or the outcome's labels identify them.
    Excluded,
    /// They may be, perhaps with their path in a label.
    Included,
    /// They are calls of gRPC's health service.
    GrpcHealth,
}

const fn seconds(name: &'static str) -> Histogram {
    Histogram {
        name,
        matchers: "",
        millis: 1000.0,
        is_mean: false,
    }
}

const fn millis(name: &'static str) -> Histogram {
    Histogram {
        millis: 1.0,
        ..seconds(name)
    }
}

const fn mean(histogram: Histogram) -> Histogram {
    Histogram {
        is_mean: true,
        ..histogram
    }
}

const fn layout(
    sides: fn(&MeasuredCanary, Side) -> Matchers,
    requests: &'static str,
    outcomes: OutcomeLabels,
    histogram: Option<Histogram>,
) -> Layout {
    let sides = SideSelector::ByName(sides);
    Layout {
        sides,
        requests,
        outcomes,
        histogram,
        uncounted_failures: UncountedFailures::Nothing,
        probes: KubeletProbes::Excluded,
    }
}

const fn envoy(sides: fn(&MeasuredCanary, Side) -> Matchers) -> Layout {
    let (outcomes, histogram) = (
        OutcomeLabels::Http(&["envoy_response_code"]),
        millis("envoy_cluster_upstream_rq_time"),
    );
    Layout {
        uncounted_failures: UncountedFailures::Envoy,
        ..layout(sides, "envoy_cluster_upstream_rq", outcomes, Some(histogram))
    }
}

const fn traefik(sides: fn(&MeasuredCanary, Side) -> Matchers) -> Layout {
    let histogram = seconds("traefik_service_request_duration_seconds");
    layout(
        sides,
        "traefik_service_request_duration_seconds_count",
        OutcomeLabels::Traefik,
        Some(histogram),
    )
}

const STATUS: OutcomeLabels = OutcomeLabels::Http(&["status", "code", "status_code", "http_response_status_code"]);

const fn application(requests: &'static str, histogram: Option<Histogram>) -> Layout {
    Layout {
        probes: KubeletProbes::Included,
        ..layout(selectors::pods, requests, STATUS, histogram)
    }
}

const OPEN_TELEMETRY: Layout = application(
    "http_server_request_duration_seconds_count",
    Some(seconds("http_server_request_duration_seconds")),
);

const HTTP_APPLICATION: [Layout; 4] = [
    application(
        "http_request_duration_seconds_count",
        Some(seconds("http_request_duration_seconds")),
    ),
    OPEN_TELEMETRY,
    application(
        "http_server_requests_seconds_count",
        Some(seconds("http_server_requests_seconds")),
    ),
    application("http_requests_total", None),
];

const GRPC_APPLICATION: Layout = Layout {
    probes: KubeletProbes::GrpcHealth,
    uncounted_failures: UncountedFailures::Grpc,
    ..layout(
        selectors::pods,
        "grpc_server_handled_total",
        OutcomeLabels::Grpc,
        Some(seconds("grpc_server_handling_seconds")),
    )
};

const ISTIO: Layout = layout(
    selectors::istio,
    "istio_requests_total",
    OutcomeLabels::Istio,
    Some(millis("istio_request_duration_milliseconds")),
);

const LINKERD: Layout = Layout {
    uncounted_failures: UncountedFailures::Linkerd,
    ..layout(
        selectors::linkerd,
        "response_total",
        OutcomeLabels::Linkerd,
        Some(millis("response_latency_ms")),
    )
};

const OSM: Layout = layout(
    selectors::osm,
    "osm_request_total",
    OutcomeLabels::Istio,
    Some(millis("osm_request_duration_ms")),
);

const NGINX: Layout = layout(
    selectors::nginx,
    "nginx_ingress_controller_requests",
    STATUS,
    Some(mean(seconds("nginx_ingress_controller_response_duration_seconds"))),
);

const APISIX: Layout = Layout {
    sides: SideSelector::ByAddress(selectors::apisix),
    requests: "apisix_http_status",
    outcomes: STATUS,
    histogram: Some(Histogram {
        matchers: r#",type="request""#,
        ..millis("apisix_http_latency")
    }),
    uncounted_failures: UncountedFailures::Nothing,
    probes: KubeletProbes::Excluded,
};

/// The first needs `-serve-route-metrics`.
const SKIPPER: [Layout; 2] = [
    layout(
        selectors::skipper,
        "skipper_serve_route_duration_seconds_count",
        STATUS,
        Some(mean(seconds("skipper_serve_route_duration_seconds"))),
    ),
    Layout {
        uncounted_failures: UncountedFailures::Skipper,
        ..layout(
            selectors::skipper,
            "skipper_response_duration_seconds_count",
            STATUS,
            Some(mean(seconds("skipper_backend_duration_seconds"))),
        )
    },
];

const KNATIVE: [Layout; 3] = [
    envoy(selectors::kourier),
    layout(
        selectors::knative_opencensus,
        "revision_request_count",
        OutcomeLabels::Http(&["response_code"]),
        Some(millis("revision_request_latencies")),
    ),
    Layout {
        sides: SideSelector::ByName(selectors::knative_opentelemetry),
        probes: KubeletProbes::Excluded,
        ..OPEN_TELEMETRY
    },
];

/// The gateways and meshes whose series tell the two backends of one rule apart.
const GATEWAYS: [Layout; 4] = [
    ISTIO,
    LINKERD,
    traefik(selectors::traefik_gateway),
    envoy(selectors::envoy_gateway),
];

/// Where the requests that `provider` routes may be recorded, best first. A proxy sees failures that an application
/// does not.
pub(super) fn of(provider: Provider) -> Vec<Layout> {
    use Provider::*;
    let application = [&HTTP_APPLICATION[..], &[GRPC_APPLICATION]].concat();
    match provider {
        Apisix => [vec![APISIX], application].concat(),
        AppMesh | AppMeshV1beta2 => vec![Layout {
            probes: KubeletProbes::Included,
            ..envoy(selectors::pods)
        }],
        Contour => vec![envoy(selectors::contour)],
        // An application's HTTP series show a failed call as 200.
        GatewayApiGrpc => [&GATEWAYS[..], &[GRPC_APPLICATION]].concat(),
        GatewayApiV1 | GatewayApiV1beta1 => [GATEWAYS.to_vec(), application].concat(),
        Gloo => vec![envoy(selectors::gloo)],
        Istio | SmiV1alpha1 | SmiV1alpha2 | SmiV1alpha3 => vec![ISTIO],
        Knative => KNATIVE.into(),
        Kuma | KumaMeshHttpRoute => vec![envoy(selectors::kuma)],
        Linkerd => vec![LINKERD],
        Nginx => vec![NGINX, traefik(selectors::traefik_nginx), GRPC_APPLICATION],
        Osm => vec![OSM],
        Skipper => SKIPPER.into(),
        Traefik => vec![traefik(selectors::traefik), GRPC_APPLICATION],
        // A router with no series that tell the sides apart leaves the counting to the application.
        _ => application,
    }
}
