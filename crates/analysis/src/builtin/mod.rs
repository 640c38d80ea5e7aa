//! The queries behind the built-in metrics, for each provider.

pub(crate) mod meter;
mod selectors;
pub(crate) mod sides;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serin_api::{Builtin, Side, resources::Provider};

pub use self::selectors::Unmeasurable;
pub(crate) use self::selectors::pod_names;
use crate::{Subject, promql};

/// Where one provider records a canary's requests.
struct Row {
    /// The label matchers that select one side's series.
    selector: fn(&Subject, Side) -> Result<String, Unmeasurable>,
    /// Matchers for two proxies that may both report a request. The second counts only where the first has no series.
    reporters: Option<[&'static str; 2]>,
    /// A counter of requests.
    requests: Series,
    /// The label with a request's outcome, and the test of it that leaves out failures.
    success: (&'static str, &'static str),
    /// A histogram of request duration, without its suffix, and the milliseconds in its unit.
    duration: (Series, u32),
    /// Whether the mean is judged, and not the 99th percentile. Users' bounds are tuned to what Flagger measures.
    mean: bool,
}

/// A name, and any matchers that it needs beside the selector.
type Series = (&'static str, &'static [&'static str]);

const SECONDS: u32 = 1000;
const MILLIS: u32 = 1;
const LAST_BUCKET: &[&str] = &[r#"le="+Inf""#];

/// The application's own series.
const APP: Row = Row {
    selector: selectors::pods,
    reporters: None,
    requests: ("http_request_duration_seconds_count", &[]),
    success: ("status", r#"!~"5.*""#),
    duration: (("http_request_duration_seconds", &[]), SECONDS),
    mean: false,
};

const ENVOY: Row = Row {
    requests: ("envoy_cluster_upstream_rq", &[]),
    success: ("envoy_response_code", r#"!~"5.*""#),
    duration: (("envoy_cluster_upstream_rq_time", &[]), MILLIS),
    ..APP
};

const ISTIO: Row = Row {
    selector: selectors::istio,
    // In ambient mode only a waypoint sees requests. One that leads to a sidecar reports them a second time.
    reporters: Some([r#"reporter="destination""#, r#"reporter="waypoint""#]),
    requests: ("istio_requests_total", &[]),
    success: ("response_code", r#"!~"5.*""#),
    duration: (("istio_request_duration_milliseconds", &[]), MILLIS),
    mean: false,
};

const LINKERD: Row = Row {
    selector: selectors::linkerd,
    reporters: None,
    requests: ("response_total", &[]),
    success: ("classification", r#"!="failure""#),
    duration: (("response_latency_ms", &[]), MILLIS),
    mean: false,
};

const OSM: Row = Row {
    selector: selectors::osm,
    reporters: None,
    requests: ("osm_request_total", &[]),
    duration: (("osm_request_duration_ms", &[]), MILLIS),
    ..ISTIO
};

const NGINX: Row = Row {
    selector: selectors::nginx,
    requests: ("nginx_ingress_controller_requests", &[]),
    duration: (("nginx_ingress_controller_response_duration_seconds", &[]), SECONDS),
    mean: true,
    ..APP
};

const TRAEFIK: Row = Row {
    selector: selectors::traefik_service,
    reporters: None,
    requests: ("traefik_service_request_duration_seconds_bucket", LAST_BUCKET),
    success: ("code", r#"!~"5..""#),
    duration: (("traefik_service_request_duration_seconds", &[]), SECONDS),
    mean: false,
};

const APISIX: Row = Row {
    selector: selectors::apisix,
    requests: ("apisix_http_status", &[]),
    duration: (("apisix_http_latency", &[r#"type="request""#]), MILLIS),
    ..TRAEFIK
};

const SKIPPER: Row = Row {
    selector: selectors::skipper,
    requests: ("skipper_response_duration_seconds_bucket", LAST_BUCKET),
    duration: (("skipper_serve_route_duration_seconds", &[]), SECONDS),
    mean: true,
    ..TRAEFIK
};

fn row(provider: Provider) -> Row {
    use Provider::*;
    match provider {
        Alb | GatewayApiGrpc | GatewayApiV1 | GatewayApiV1beta1 | Kubernetes => APP,
        Apisix => APISIX,
        AppMesh | AppMeshV1beta2 => ENVOY,
        Contour => Row { selector: selectors::contour, ..ENVOY },
        Gloo => Row { selector: selectors::gloo, ..ENVOY },
        Istio | SmiV1alpha1 | SmiV1alpha2 | SmiV1alpha3 => ISTIO,
        Knative => Row { selector: selectors::knative, ..ENVOY },
        Kuma | KumaMeshHttpRoute => Row { selector: selectors::kuma, ..ENVOY },
        Linkerd => LINKERD,
        Nginx => NGINX,
        Osm => OSM,
        Skipper => SKIPPER,
        Traefik => TRAEFIK,
    }
}

impl Row {
    /// `apply` of one side's series with this name and suffix, and `more` matchers.
    fn select(
        &self,
        subject: &Subject,
        side: Side,
        ((name, own), suffix): (Series, &str),
        more: &[&str],
        apply: impl Fn(&str) -> String,
    ) -> Result<String, Unmeasurable> {
        let mut selector = (self.selector)(subject, side)?;
        selector.extend(subject.matchers.iter().map(|(label, value)| format!(",{label}={}", promql::string(value))));
        let series = |reporter: &[&str], more: &[&str]| {
            format!("{name}{suffix}{{{}}}", [reporter, &[selector.as_str()], own, more].concat().join(","))
        };
        let Some([first, second]) = self.reporters else { return Ok(apply(&series(&[], more))) };
        let [preferred, fallback] = [first, second].map(|reporter| apply(&series(&[reporter], more)));
        Ok(format!("{preferred} or ({fallback} unless on () {})", series(&[first], &[])))
    }
}

/// PromQL that gives `metric` over `window`, in percent or milliseconds.
pub(crate) fn query(subject: &Subject, metric: Builtin, window: Duration) -> Result<String, Unmeasurable> {
    let (row, range) = (row(subject.provider), promql::range(window));
    let rate = |series: Series, suffix: &str, more: &[&str]| {
        row.select(subject, subject.side, (series, suffix), more, |series| format!("rate({series}{range})"))
    };
    let (histogram, millis) = row.duration;
    Ok(match metric {
        // When every request has failed there is no good series, and that is 0%, not a lack of data.
        // Dividing first makes a clean record exactly 100.
        Builtin::SuccessRate => {
            let success = [row.success.0, row.success.1].concat();
            let (good, all) = (rate(row.requests, "", &[&success])?, rate(row.requests, "", &[])?);
            format!("(sum({good}) or vector(0)) / sum({all}) * 100")
        }
        Builtin::RequestDuration if row.mean => {
            format!("sum({}) / sum({}) * {millis}", rate(histogram, "_sum", &[])?, rate(histogram, "_count", &[])?)
        }
        Builtin::RequestDuration => {
            format!("histogram_quantile(0.99, sum by (le) ({})) * {millis}", rate(histogram, "_bucket", &[])?)
        }
    })
}
