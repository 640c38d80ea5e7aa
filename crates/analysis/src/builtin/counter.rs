//! The query for one side's requests in one period, and the reading of its result.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::BuiltinMeasure;

use super::{
    Pod, RequiredData,
    layouts::{Histogram, KubeletProbes, Layout, UncountedFailures},
    native,
    outcome::{Labels, Outcome, OutcomeSettings},
};
use crate::{
    compare::{Counts, InvalidCounts, counts::count},
    promql,
    providers::Series,
};

/// How far back a counter's last value is sought. Without that, a series would look new after one failed scrape.
pub(super) const LOOKBACK: &str = "[10m]";
/// One query joins several expressions, its parts, with `or`. This label says which part a series is from.
pub(super) const PART: &str = "serin_part";

/// The labels in which libraries put a request's path.
const PATH_LABELS: [&str; 7] = [
    "path",
    "handler",
    "route",
    "http_route",
    "uri",
    "url",
    "exported_endpoint",
];
/// The usual paths of scrapes, and of kubelet probes whose path a pod's spec does not show, such as `exec` probes.
const USUAL_PROBES: [&str; 7] = [
    "health",
    "healthz",
    "ready",
    "readyz",
    "livez",
    "metrics",
    "actuator/prometheus",
];

/// The fewest requests that must have started with no answer recorded before they are counted as unanswered.
const FEWEST_MISSING: f64 = 5.0;

/// Which of a layout's series are queried.
#[derive(Clone, Copy, Debug)]
pub(super) enum SeriesKind {
    Outcomes,
    Mean(Histogram),
    Buckets(Histogram),
    /// A native histogram, from which outcomes, the mean and buckets can all be read.
    Native(Histogram, RequiredData),
}

impl SeriesKind {
    /// The kinds of series in `layout` that give `required_data`, best first.
    pub fn all(layout: &Layout, required_data: RequiredData) -> Vec<Self> {
        let classic = match (required_data, layout.histogram) {
            (RequiredData::Outcomes, _) => Some(Self::Outcomes),
            (RequiredData::DurationStatistic, Some(histogram)) if histogram.is_mean => Some(Self::Mean(histogram)),
            (_, histogram) => histogram.map(Self::Buckets),
        };
        let is_own_count = |it: &Histogram| layout.requests.strip_suffix("_count") == Some(it.name);
        let native = layout
            .histogram
            .filter(|it| required_data != RequiredData::Outcomes || is_own_count(it));
        classic
            .into_iter()
            .chain(native.map(|histogram| Self::Native(histogram, required_data)))
            .collect()
    }

    fn has_outcomes(self) -> bool {
        matches!(self, Self::Outcomes | Self::Native(_, RequiredData::Outcomes))
    }
}

/// One side's series.
#[derive(Clone, Debug)]
pub(crate) struct Counter<'a> {
    pub(super) layout: Layout,
    pub(super) series_kind: SeriesKind,
    pub(super) selector: String,
    pub(super) measure: &'a BuiltinMeasure,
    pub(super) unknown_is_success: bool,
}

/// What a [`Counter`] shows of one period.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct PeriodCounts {
    pub counts: Counts,
    /// When its newest sample was taken.
    pub scraped_at: Option<Timestamp>,
    /// The oldest of its series' newest samples. Pods are scraped at different moments.
    pub all_scraped_at: Option<Timestamp>,
    /// Whether it has series with no path label, in which kubelet probes cannot be told from traffic.
    pub lacks_paths: bool,
}

/// One of the queries about a period.
pub(crate) struct Query {
    pub text: String,
    /// The part that its whole result belongs to, or `None` if the query sets the label [`PART`] itself.
    part: Option<&'static str>,
}

impl Query {
    /// Its `result`, with each series labelled as a part.
    pub fn with_part_label(&self, mut result: Vec<Series>) -> Vec<Series> {
        for series in &mut result {
            series
                .labels
                .extend(self.part.map(|name| (PART.to_owned(), name.to_owned())));
        }
        result
    }
}

/// `expression`, with a label that names it among the parts of a query.
pub(super) fn part(name: &str, expression: &str) -> String {
    format!(r#"label_replace({expression}, "{PART}", "{name}", "", "")"#)
}

impl<'a> Counter<'a> {
    pub(super) fn new(layout: Layout, series_kind: SeriesKind, selector: &str, measure: &'a BuiltinMeasure) -> Self {
        Self {
            layout,
            series_kind,
            selector: selector.to_owned(),
            measure,
            unknown_is_success: false,
        }
    }

    /// Whether the kubelet's probes may be among its requests.
    pub fn may_count_probes(&self) -> bool {
        self.layout.probes == KubeletProbes::Included
    }

    /// Leaves out the requests that their labels show to be kubelet probes of `pods`. A probe of `/` cannot be told
    /// from traffic.
    pub fn without_probes(mut self, pods: &[Pod]) -> Self {
        let declared = pods
            .iter()
            .flat_map(|pod| &pod.probes)
            .filter_map(|probe| probe.path.split('?').next());
        let paths = declared
            .map(|path| path.trim_matches('/'))
            .filter(|path| !path.is_empty())
            .chain(USUAL_PROBES);
        // Some libraries drop the first slash, and write the others as underscores.
        let paths = std::collections::BTreeSet::from_iter(paths.map(|path| promql::regex(path).replace('/', "[/_]")));
        let pattern = promql::string(&format!("/?({})/?", Vec::from_iter(paths).join("|")));
        match self.layout.probes {
            KubeletProbes::Excluded => {}
            KubeletProbes::Included => self
                .selector
                .extend(PATH_LABELS.map(|label| format!(",{label}!~{pattern}"))),
            KubeletProbes::GrpcHealth => self.selector.push_str(r#",grpc_service!="grpc.health.v1.Health""#),
        }
        self
    }

    fn named(&self, name: &str) -> String {
        format!("{name}{{{}}}", self.selector)
    }

    fn of_histogram(&self, histogram: Histogram, suffix: &str, more: &str) -> String {
        format!(
            "{}{suffix}{{{}{}{more}}}",
            histogram.name, self.selector, histogram.matchers
        )
    }

    /// The series that count its requests, with `more` matchers.
    fn requests(&self, more: &str) -> String {
        match self.series_kind {
            SeriesKind::Outcomes => format!("{}{{{}{more}}}", self.layout.requests, self.selector),
            SeriesKind::Mean(histogram) => self.of_histogram(histogram, "_count", more),
            SeriesKind::Buckets(histogram) => self.of_histogram(histogram, "_bucket", &format!(r#",le="+Inf"{more}"#)),
            // A summary's quantiles have the same name.
            SeriesKind::Native(histogram, _) => self.of_histogram(histogram, "", &format!(r#",quantile=""{more}"#)),
        }
    }

    /// The sum of `expression`, by the labels that are read and by `more`.
    fn sum(&self, more: &[&str], expression: &str) -> String {
        let outcomes = if self.series_kind.has_outcomes() {
            self.layout.outcomes.labels()
        } else {
            &[]
        };
        format!(
            "sum by ({}) ({expression})",
            [outcomes, self.layout.outcomes.probe_labels(), more]
                .concat()
                .join(", ")
        )
    }

    /// An expression with a series for each outcome that it has had within `range`.
    pub(super) fn totals_query(&self, range: &str) -> String {
        match self.series_kind {
            SeriesKind::Native(..) => self.sum(&[], &format!("count_over_time({}{range})", self.requests(""))),
            _ => self.sum(&[], &format!("last_over_time({}{range})", self.requests(""))),
        }
    }

    pub(super) fn can_read(&self, labels: &Labels, settings: OutcomeSettings) -> bool {
        !self.series_kind.has_outcomes() || self.layout.outcomes.read(labels, settings).is_some()
    }

    /// The queries for a period of this `length`, to be evaluated at its end.
    pub fn queries(&self, length: Duration) -> Vec<Query> {
        let offset = promql::duration(length);
        let grown = |name: &str, more: &[&str], series: &str| part(name, &self.sum(more, &growth(series, &offset)));
        let (requests, mut queries) = (self.requests(""), Vec::new());
        let mut parts = match self.series_kind {
            SeriesKind::Outcomes => [
                vec![grown("requests", &[], &requests)],
                self.uncounted_failure_parts(&offset),
            ]
            .concat(),
            SeriesKind::Mean(it) => {
                vec![
                    grown("requests", &[], &requests),
                    grown("time", &[], &self.of_histogram(it, "_sum", "")),
                ]
            }
            SeriesKind::Buckets(it) => vec![grown("requests", &["le"], &self.of_histogram(it, "_bucket", ""))],
            // Older servers drop a histogram whose labels are changed.
            SeriesKind::Native(..) => {
                let ends = ["requests", "before"]
                    .into_iter()
                    .zip(native::now_and_before(&requests, &offset));
                queries.extend(ends.map(|(name, end)| Query {
                    text: self.sum(&[], &end),
                    part: Some(name),
                }));
                Vec::new()
            }
        };
        parts.extend(["max", "min"].map(|end| part(&format!("taken.{end}"), &format!("{end}(timestamp({requests}))"))));
        if self.may_count_probes() {
            let no_path = String::from_iter(PATH_LABELS.map(|label| format!(r#",{label}="""#)));
            parts.push(part("pathless", &format!("count({})", self.requests(&no_path))));
        }
        queries.push(Query {
            text: parts.join(" or "),
            part: None,
        });
        queries
    }

    /// The query parts for the failures that the layout's counter of answers does not show.
    fn uncounted_failure_parts(&self, offset: &str) -> Vec<String> {
        let grown = |name: &str, series: &str| part(name, &self.sum(&[], &growth(&self.named(series), offset)));
        match self.layout.uncounted_failures {
            UncountedFailures::Nothing => Vec::new(),
            UncountedFailures::Linkerd => vec![
                grown("started", "request_total"),
                grown("answered", "response_latency_ms_count"),
            ],
            UncountedFailures::Grpc => {
                let unary = |name: &str| format!(r#"{name}{{{},grpc_type="unary"}}"#, self.selector);
                let ends = [
                    ("started", "grpc_server_started_total"),
                    ("answered", self.layout.requests),
                ];
                ends.map(|(name, series)| part(name, &self.sum(&[], &growth(&unary(series), offset))))
                    .into()
            }
            UncountedFailures::Skipper => vec![grown("unrecorded", "skipper_backend_error_total")],
            UncountedFailures::Envoy => {
                let open = self.named("envoy_cluster_upstream_rq_active");
                let mut parts = vec![
                    grown("started", "envoy_cluster_upstream_rq_total"),
                    grown("retried", "envoy_cluster_upstream_rq_retry"),
                    part("open", &format!("sum({open})")),
                    part("were_open", &format!("sum({open} offset {offset})")),
                ];
                // Envoy counts a failed gRPC call as a 200, and again in a counter named after its status. Each name is
                // asked for separately, because Google's Prometheus takes no pattern for names.
                let of_code = |code| grown(&format!("misrecorded.{code}"), &format!("envoy_cluster_grpc_{code}"));
                parts.extend(self.measure.failure_codes.grpc().map(of_code));
                parts
            }
        }
    }

    /// Reads the labelled results of [`Self::queries`].
    pub fn read(&self, result: &[Series]) -> Result<PeriodCounts, InvalidCounts> {
        let result = Parts(Vec::from_iter(
            result.iter().filter(|it| !self.layout.outcomes.is_probe(&it.labels)),
        ));
        let counts = match self.series_kind {
            SeriesKind::Outcomes | SeriesKind::Native(_, RequiredData::Outcomes) => self.outcomes(&result)?,
            SeriesKind::Mean(it) => Counts::timed(result.total("requests"), result.total("time") * it.millis)?,
            SeriesKind::Native(it, RequiredData::DurationStatistic) if it.is_mean => {
                let time = |name| result.named(name).map(|series| series.sum).sum::<f64>();
                let requests = result.total("requests") - result.total("before");
                Counts::timed(requests, (time("requests") - time("before")) * it.millis)?
            }
            _ if result.named("requests").next().is_none() => Counts::default(),
            SeriesKind::Native(it, _) => native::growth(result.named("requests"), result.named("before"), it.millis)?,
            SeriesKind::Buckets(it) => {
                let edge = |series: &Series| {
                    series
                        .labels
                        .get("le")
                        .and_then(|le| le.parse().ok())
                        .unwrap_or(f64::NAN)
                };
                Counts::latency(
                    result
                        .named("requests")
                        .map(|series| (edge(series) * it.millis, series.value)),
                )?
            }
        };
        let time = |series: &Series| Timestamp::from_millisecond((series.value * 1000.0).round() as i64).ok();
        let times = result.named("taken").filter_map(time);
        let (scraped_at, all_scraped_at) = (times.clone().max(), times.min());
        Ok(PeriodCounts {
            counts,
            scraped_at,
            all_scraped_at,
            lacks_paths: result.total("pathless") > 0.0,
        })
    }

    fn outcomes(&self, result: &Parts) -> Result<Counts, InvalidCounts> {
        let settings = OutcomeSettings {
            codes: &self.measure.failure_codes,
            unknown_is_success: self.unknown_is_success,
        };
        let [mut succeeded, mut failed, mut unanswered] = [0.0; 3];
        for (series, sign) in result
            .named("requests")
            .map(|it| (it, 1.0))
            .chain(result.named("before").map(|it| (it, -1.0)))
        {
            let sum = match self.layout.outcomes.read(&series.labels, settings) {
                Some(Outcome::Succeeded) => &mut succeeded,
                Some(Outcome::Failed) => &mut failed,
                // A request with no status is not known to have been answered.
                Some(Outcome::Unanswered) | None => &mut unanswered,
            };
            *sum += sign * count(series.value)? as f64;
        }
        let grpc_failures_as_200 = result.total("misrecorded").min(succeeded);
        let started = result.total("started") - result.total("retried");
        let newly_open = (result.total("open") - result.total("were_open")).max(0.0);
        // Counters are not read at one instant, and only Envoy says how many requests are still open, so some requests
        // may be missing by chance. Streams stay open for long, so the most is tolerated where they cannot be told from
        // requests that wait for an answer.
        let (answered, tolerated_fraction) = match self.layout.uncounted_failures {
            UncountedFailures::Envoy => (succeeded + failed + unanswered, 0.005),
            _ if result.named("answered").next().is_some() => (result.total("answered"), 0.2),
            _ => (succeeded + failed + unanswered, 0.5),
        };
        let missing = started - newly_open - answered;
        if missing >= FEWEST_MISSING.max(tolerated_fraction * started) {
            unanswered += missing;
        }
        Counts::errors(
            succeeded - grpc_failures_as_200,
            failed + grpc_failures_as_200 + result.total("unrecorded"),
        )?
        .with_unanswered(unanswered)
    }
}

/// By how much each of `series` has grown since `offset` ago, if it has had a sample since. One that is new, or has
/// fallen and so was reset, has counted all that it holds in that time.
fn growth(series: &str, offset: &str) -> String {
    let now = format!("last_over_time({series}[{offset}])");
    let before = format!("last_over_time({series}{LOOKBACK} offset {offset})");
    format!("{now} - {before} >= 0 or {now}")
}

/// The series of a result, to be looked up by their label [`PART`].
struct Parts<'a>(Vec<&'a Series>);

impl<'a> Parts<'a> {
    fn named(&self, name: &str) -> impl Iterator<Item = &'a Series> + Clone {
        self.0
            .iter()
            .copied()
            .filter(move |series| series.labels.get(PART).and_then(|part| part.split('.').next()) == Some(name))
    }

    fn total(&self, name: &str) -> f64 {
        self.named(name).map(|series| series.value).sum()
    }
}
