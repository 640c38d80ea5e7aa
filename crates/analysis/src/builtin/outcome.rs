//! What a series' labels say became of its requests.

use std::collections::BTreeMap;

use serin_api::{FailureCodes, StatusCode};

pub(super) type Labels = BTreeMap<String, String>;

/// gRPC's statuses.
const CANCELLED: u16 = 1;
const UNKNOWN: u16 = 2;

/// What became of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    Succeeded,
    Failed,
    /// The client gave up first.
    Unanswered,
}

/// The labels that hold the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum OutcomeLabels {
    /// An HTTP status, in one of these.
    Http(&'static [&'static str]),
    /// A gRPC status by name.
    Grpc,
    /// One label holds an HTTP status or a gRPC one, as the protocol says.
    Traefik,
    /// An HTTP status, and a gRPC one beside it.
    Istio,
    /// The proxy's own verdict, beside both statuses.
    Linkerd,
}

/// How outcomes are read for one check.
#[derive(Clone, Copy, Debug)]
pub(super) struct OutcomeSettings<'a> {
    pub codes: &'a FailureCodes,
    /// Whether Traefik records this server's successful gRPC calls as UNKNOWN. It does so when the status comes in a
    /// trailer that was not announced, which is the usual way.
    pub unknown_is_success: bool,
}

impl OutcomeLabels {
    /// The labels to keep when series are added up.
    pub fn labels(self) -> &'static [&'static str] {
        match self {
            Self::Http(labels) => labels,
            Self::Grpc => &["grpc_code"],
            Self::Traefik => &["code", "protocol"],
            Self::Istio => &["response_code", "grpc_response_status"],
            Self::Linkerd => &["classification", "status_code", "grpc_status"],
        }
    }

    /// The labels that [`Self::is_probe`] reads.
    pub fn probe_labels(self) -> &'static [&'static str] {
        if self == Self::Linkerd {
            &["route_name", "tls"]
        } else {
            &[]
        }
    }

    /// Linkerd gives its route `probe` to any request for a probe's path, but a kubelet is never in the mesh.
    pub fn is_probe(self, labels: &Labels) -> bool {
        self == Self::Linkerd && text(labels, "route_name") == "probe" && text(labels, "tls") != "true"
    }

    /// The outcome, unless the labels hold none.
    pub fn read(self, labels: &Labels, settings: OutcomeSettings) -> Option<Outcome> {
        let of = |status: StatusCode| {
            if settings.codes.include(&status) {
                Outcome::Failed
            } else {
                Outcome::Succeeded
            }
        };
        let http = |label: &str| match text(labels, label) {
            "0" | "499" => Some(Outcome::Unanswered),
            status => status
                .parse()
                .ok()
                .filter(|it| matches!(it, StatusCode::Http(_)))
                .map(of),
        };
        match self {
            Self::Http(names) => names.iter().find_map(|label| http(label)),
            Self::Grpc => match text(labels, "grpc_code").parse().ok()? {
                StatusCode::Grpc(CANCELLED) => Some(Outcome::Unanswered),
                status => Some(of(status)),
            },
            Self::Traefik => match traefiks_grpc_status(labels) {
                Some(UNKNOWN) if settings.unknown_is_success => Some(Outcome::Succeeded),
                Some(number) => Some(of(StatusCode::Grpc(number))),
                // A connection that was taken over, as for a WebSocket, has no status.
                None if text(labels, "code") == "0" => Some(Outcome::Succeeded),
                None => http("code"),
            },
            Self::Istio => match (http("response_code")?, grpc(labels, "grpc_response_status")) {
                (Outcome::Succeeded, Some(status)) => Some(of(status)),
                (outcome, _) => Some(outcome),
            },
            Self::Linkerd => {
                let classification = labels.get("classification")?;
                // It gives UNKNOWN to a stream that the client has closed, and passes UNIMPLEMENTED.
                let grpc = grpc(labels, "grpc_status").filter(|status| *status != StatusCode::Grpc(UNKNOWN));
                let mut statuses = text(labels, "status_code").parse().into_iter().chain(grpc);
                let has_failed = classification == "failure" || statuses.any(|status| settings.codes.include(&status));
                Some(if has_failed {
                    Outcome::Failed
                } else {
                    Outcome::Succeeded
                })
            }
        }
    }
}

/// Whether, among these series of Traefik's and their counts, UNKNOWN is commoner than OK. `None` if neither occurs.
pub(super) fn unknown_is_success<'a>(series: impl Iterator<Item = (&'a Labels, f64)> + Clone) -> Option<bool> {
    let count = |status| -> f64 {
        series
            .clone()
            .filter(|(labels, _)| traefiks_grpc_status(labels) == Some(status))
            .map(|it| it.1)
            .sum()
    };
    let (unknown, ok) = (count(UNKNOWN), count(0));
    (unknown + ok > 0.0).then_some(unknown > ok)
}

/// Whether most requests of these series are gRPC calls that Traefik has recorded as UNKNOWN.
pub(super) fn is_mostly_unknown<'a>(series: impl Iterator<Item = (&'a Labels, f64)>) -> bool {
    let signed_count = |(labels, count): (_, f64)| {
        if traefiks_grpc_status(labels) == Some(UNKNOWN) {
            count
        } else {
            -count
        }
    };
    series.map(signed_count).sum::<f64>() > 0.0
}

fn traefiks_grpc_status(labels: &Labels) -> Option<u16> {
    text(labels, "code")
        .parse()
        .ok()
        .filter(|code| text(labels, "protocol").starts_with("grpc") && *code < 100)
}

fn grpc(labels: &Labels, label: &str) -> Option<StatusCode> {
    text(labels, label).parse().ok().map(StatusCode::Grpc)
}

fn text<'a>(labels: &'a Labels, label: &str) -> &'a str {
    labels.get(label).map_or("", String::as_str)
}
