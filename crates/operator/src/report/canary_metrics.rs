//! The metrics of every Canary, as plain numbers that become series only when they are scraped.
//!
//! The library's own families would keep a copy of the labels with each series, and make another for each scrape. That
//! is more memory than all else that is kept of a Canary.

use std::{
    collections::BTreeMap,
    slice,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use prometheus::{
    DEFAULT_BUCKETS, TextEncoder,
    proto::{
        Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily,
        MetricType::{self, COUNTER, GAUGE, HISTOGRAM},
    },
};
use serin_api::Percent;

/// How many series are built at a time. A `Collector` would build all at once, at about 500 bytes each.
const BATCH: usize = 256;

#[derive(Default)]
pub(super) struct SeriesRegistry(Mutex<BTreeMap<Arc<Labels>, Box<CanaryMetrics>>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels {
    pub namespace: Box<str>,
    /// The target's name and not the Canary's, as in Flagger.
    pub name: Box<str>,
    pub primary: Box<str>,
}

impl Labels {
    fn pairs(&self) -> [(&'static str, &str); 2] {
        [("name", &self.name), ("namespace", &self.namespace)]
    }
}

#[derive(Default)]
pub(super) struct CanaryMetrics {
    /// How many Canaries share these labels. Targets of different kinds may have one name, and a series may not appear
    /// twice.
    canaries: u32,
    strategy: &'static str,
    pub gauges: Option<Gauges>,
    pub promoted: u64,
    pub skipped: u64,
    pub failed: u64,
    pub rounds: Durations,
    values: Vec<(Box<str>, f64)>,
}

pub(super) struct Gauges {
    pub status: u8,
    pub weight: Percent,
    pub stale_configs: usize,
}

/// A histogram, in seconds.
#[derive(Default)]
pub(super) struct Durations {
    /// For each bucket, how many durations were at or below its bound.
    within: [u32; DEFAULT_BUCKETS.len()],
    count: u32,
    sum: f64,
}

impl Durations {
    pub fn observe(&mut self, seconds: f64) {
        for (within, bound) in self.within.iter_mut().zip(DEFAULT_BUCKETS) {
            *within = within.saturating_add((seconds <= *bound).into());
        }
        self.count = self.count.saturating_add(1);
        self.sum += seconds;
    }
}

impl CanaryMetrics {
    pub fn measured(&mut self, metric: &str, value: f64) {
        self.values.retain(|(name, _)| **name != *metric);
        self.values.push((metric.into(), value));
    }
}

impl SeriesRegistry {
    pub fn register(&self, labels: Arc<Labels>, strategy: &'static str) {
        let mut all = self.lock();
        let canary_metrics = all.entry(labels).or_default();
        canary_metrics.canaries += 1;
        canary_metrics.strategy = strategy;
    }

    pub fn edit(&self, labels: &Labels, edit: impl FnOnce(&mut CanaryMetrics)) {
        if let Some(canary_metrics) = self.lock().get_mut(labels) {
            edit(canary_metrics);
        }
    }

    pub fn unregister(&self, labels: &Labels) {
        let mut all = self.lock();
        if let Some(canary_metrics) = all.get_mut(labels) {
            canary_metrics.canaries -= 1;
            if canary_metrics.canaries == 0 {
                all.remove(labels);
            }
        }
    }

    /// Appends every series to `text`, in Prometheus's text format.
    pub fn write(&self, text: &mut String) -> prometheus::Result<()> {
        let all = self.lock();

        let mut totals = BTreeMap::new();
        for (labels, metrics) in all.iter() {
            *totals.entry(&*labels.namespace).or_insert(0) += metrics.canaries;
        }
        let totals = totals
            .into_iter()
            .map(|(namespace, total)| gauge(&[("namespace", namespace)], total.into()));
        append(
            text,
            "flagger_canary_total",
            GAUGE,
            "Canaries that are managed.",
            totals,
        )?;

        let with_gauges = || {
            all.iter()
                .filter_map(|(labels, metrics)| Some((labels, metrics.gauges.as_ref()?)))
        };
        let statuses = with_gauges().map(|(labels, gauges)| gauge(&labels.pairs(), gauges.status.into()));
        append(
            text,
            "flagger_canary_status",
            GAUGE,
            "0 while Progressing, 2 when Failed, else 1.",
            statuses,
        )?;

        let stale = with_gauges().map(|(labels, gauges)| gauge(&labels.pairs(), gauges.stale_configs as f64));
        let help = "ConfigMaps and Secrets that the primary has an older copy of.";
        append(text, "serin_canary_stale_configs", GAUGE, help, stale)?;

        let weights = with_gauges().flat_map(|(labels, gauges)| {
            [(&labels.name, gauges.weight), (&labels.primary, gauges.weight.rest())].map(|(workload, weight)| {
                gauge(
                    &[("namespace", &labels.namespace), ("workload", workload)],
                    weight.get().into(),
                )
            })
        });
        append(
            text,
            "flagger_canary_weight",
            GAUGE,
            "A workload's share of traffic, in percent.",
            weights,
        )?;

        // A counter that first appears at 1 hides its first increase from `rate`, so these are there from the start.
        let releases = |labels: &Labels, metrics: &CanaryMetrics, analysis: &str, count| {
            let [name, namespace] = labels.pairs();
            counter(
                &[
                    ("analysis_status", analysis),
                    ("deployment_strategy", metrics.strategy),
                    name,
                    namespace,
                ],
                count,
            )
        };
        let successes = all.iter().flat_map(|(labels, metrics)| {
            [
                releases(labels, metrics, "completed", metrics.promoted),
                releases(labels, metrics, "skipped", metrics.skipped),
            ]
        });
        append(
            text,
            "flagger_canary_successes_total",
            COUNTER,
            "Releases that were promoted.",
            successes,
        )?;
        let failures = all
            .iter()
            .map(|(labels, metrics)| releases(labels, metrics, "completed", metrics.failed));
        append(
            text,
            "flagger_canary_failures_total",
            COUNTER,
            "Rollbacks and stalled promotions.",
            failures,
        )?;

        let values = all.iter().flat_map(|(labels, metrics)| {
            let [name, namespace] = labels.pairs();
            metrics
                .values
                .iter()
                .map(move |(metric, value)| gauge(&[("metric", metric), name, namespace], *value))
        });
        append(
            text,
            "flagger_canary_metric_analysis",
            GAUGE,
            "The last value that a check obtained.",
            values,
        )?;

        let timed = all.iter().filter(|(_, metrics)| metrics.rounds.count > 0);
        let durations = timed.map(|(labels, metrics)| histogram(&labels.pairs(), &metrics.rounds));
        append(
            text,
            "flagger_canary_duration_seconds",
            HISTOGRAM,
            "The time that a round of checks took.",
            durations,
        )
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Arc<Labels>, Box<CanaryMetrics>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Appends one family to `text`, unless it has no series.
fn append(
    text: &mut String,
    name: &str,
    kind: MetricType,
    help: &str,
    series: impl Iterator<Item = Metric>,
) -> prometheus::Result<()> {
    let mut family = MetricFamily::default();
    family.set_name(name.to_owned());
    family.set_field_type(kind);
    family.set_help(help.to_owned());

    let mut series = series.peekable();
    let mut is_first = true;
    while series.peek().is_some() {
        family.set_metric(series.by_ref().take(BATCH).collect());
        let batch = TextEncoder::new().encode_to_string(slice::from_ref(&family))?;
        // The encoder starts each batch with `# HELP` and `# TYPE`, which may appear only once for a family.
        text.extend(
            batch
                .split_inclusive('\n')
                .filter(|line| is_first || !line.starts_with('#')),
        );
        is_first = false;
    }
    Ok(())
}

fn labelled(labels: &[(&str, &str)]) -> Metric {
    let pairs = labels.iter().map(|&(name, value)| {
        let mut pair = LabelPair::default();
        pair.set_name(name.to_owned());
        pair.set_value(value.to_owned());
        pair
    });
    Metric::from_label(pairs.collect())
}

fn gauge(labels: &[(&str, &str)], value: f64) -> Metric {
    let mut gauge = Gauge::default();
    gauge.set_value(value);
    let mut series = labelled(labels);
    series.set_gauge(gauge);
    series
}

fn counter(labels: &[(&str, &str)], count: u64) -> Metric {
    let mut counter = Counter::default();
    counter.set_value(count as f64);
    let mut series = labelled(labels);
    series.set_counter(counter);
    series
}

fn histogram(labels: &[(&str, &str)], durations: &Durations) -> Metric {
    let buckets = DEFAULT_BUCKETS.iter().zip(durations.within).map(|(bound, count)| {
        let mut bucket = Bucket::default();
        bucket.set_upper_bound(*bound);
        bucket.set_cumulative_count(count.into());
        bucket
    });
    let mut histogram = Histogram::default();
    histogram.set_bucket(buckets.collect());
    histogram.set_sample_count(durations.count.into());
    histogram.set_sample_sum(durations.sum);
    let mut series = labelled(labels);
    series.set_histogram(histogram);
    series
}

#[cfg(test)]
mod tests {
    use prometheus::{HistogramOpts, HistogramVec, core::Collector};

    use super::*;

    fn labels(name: &str) -> Arc<Labels> {
        Arc::new(Labels {
            namespace: "shop".into(),
            name: name.into(),
            primary: "p".into(),
        })
    }

    fn text(registry: &SeriesRegistry) -> String {
        let mut text = String::new();
        registry.write(&mut text).unwrap();
        text
    }

    #[test]
    fn a_histogram_with_an_awkward_label_is_written_as_the_library_writes_it() {
        let (registry, name) = (SeriesRegistry::default(), "a\"b\\c\nd é");
        let options = HistogramOpts::new(
            "flagger_canary_duration_seconds",
            "The time that a round of checks took.",
        );
        let library = HistogramVec::new(options, &["name", "namespace"]).unwrap();
        registry.register(labels(name), "canary");
        for seconds in [0.005, 0.3, 99.0] {
            registry.edit(&labels(name), |canary_metrics| canary_metrics.rounds.observe(seconds));
            library.with_label_values(&[name, "shop"]).observe(seconds);
        }
        let (ours, theirs) = (
            text(&registry),
            TextEncoder::new().encode_to_string(&library.collect()).unwrap(),
        );
        assert!(ours.ends_with(&theirs), "{ours}\n{theirs}");
    }

    #[test]
    fn every_family_keeps_its_released_name_type_and_labels() {
        let registry = SeriesRegistry::default();
        registry.register(labels("web"), "canary");
        registry.edit(&labels("web"), |metrics| {
            metrics.gauges = Some(Gauges {
                status: 2,
                weight: Percent::clamped(30),
                stale_configs: 4,
            });
            (metrics.promoted, metrics.skipped, metrics.failed) = (5, 6, 7);
            metrics.measured("errors", 0.25);
        });
        let expected = r#"# TYPE flagger_canary_total gauge
flagger_canary_total{namespace="shop"} 1
# TYPE flagger_canary_status gauge
flagger_canary_status{name="web",namespace="shop"} 2
# TYPE serin_canary_stale_configs gauge
serin_canary_stale_configs{name="web",namespace="shop"} 4
# TYPE flagger_canary_weight gauge
flagger_canary_weight{namespace="shop",workload="web"} 30
flagger_canary_weight{namespace="shop",workload="p"} 70
# TYPE flagger_canary_successes_total counter
flagger_canary_successes_total{analysis_status="completed",deployment_strategy="canary",name="web",namespace="shop"} 5
flagger_canary_successes_total{analysis_status="skipped",deployment_strategy="canary",name="web",namespace="shop"} 6
# TYPE flagger_canary_failures_total counter
flagger_canary_failures_total{analysis_status="completed",deployment_strategy="canary",name="web",namespace="shop"} 7
# TYPE flagger_canary_metric_analysis gauge
flagger_canary_metric_analysis{metric="errors",name="web",namespace="shop"} 0.25
"#;
        let text = text(&registry);
        assert_eq!(
            String::from_iter(text.split_inclusive('\n').filter(|line| !line.starts_with("# HELP"))),
            expected
        );
    }

    #[test]
    fn a_family_of_several_batches_has_all_its_series_and_one_header() {
        let registry = SeriesRegistry::default();
        (0..=2 * BATCH).for_each(|number| registry.register(labels(&number.to_string()), "canary"));
        let text = text(&registry);
        let counts = ["# HELP ", "# TYPE ", "\n"]
            .map(|start| text.matches(&format!("{start}flagger_canary_failures_total")).count());
        assert_eq!(counts, [1, 1, 2 * BATCH + 1]);
    }

    #[test]
    fn series_that_two_canaries_share_appear_once_and_go_with_the_last() {
        let registry = SeriesRegistry::default();
        registry.register(labels("web"), "canary");
        registry.register(labels("web"), "canary");
        assert!(text(&registry).contains("flagger_canary_total{namespace=\"shop\"} 2\n"));
        for failure_series in [1, 1, 0] {
            assert_eq!(
                text(&registry).matches("flagger_canary_failures_total{").count(),
                failure_series
            );
            registry.unregister(&labels("web"));
        }
    }
}
