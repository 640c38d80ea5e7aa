//! The figures of every Canary, as plain numbers that become series only when they are scraped.
//!
//! A metrics library would keep a copy of the labels with each series, and make another for each scrape. That is more
//! memory than all else that is kept of a Canary.

use std::{
    collections::BTreeMap,
    fmt::{self, Display, Write},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use prometheus::DEFAULT_BUCKETS;
use serin_api::Percent;

#[derive(Default)]
pub(super) struct SeriesRegistry(Mutex<BTreeMap<Arc<Labels>, Box<CanaryMetrics>>>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Labels {
    pub namespace: Box<str>,
    /// The target's, as in Flagger.
    pub name: Box<str>,
    pub primary: Box<str>,
}

#[derive(Default)]
pub(super) struct CanaryMetrics {
    /// Targets of different kinds may have one name, and a series may not appear twice.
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
    within: [u32; DEFAULT_BUCKETS.len()],
    count: u32,
    sum: f64,
}

impl Durations {
    pub fn observe(&mut self, seconds: f64) {
        for (within, bound) in self.within.iter_mut().zip(DEFAULT_BUCKETS) {
            *within = within.saturating_add((seconds <= *bound).into());
        }
        (self.count, self.sum) = (self.count.saturating_add(1), self.sum + seconds);
    }
}

impl CanaryMetrics {
    pub fn measured(&mut self, metric: &str, value: f64) {
        self.values.retain(|(name, _)| **name != *metric);
        self.values.push((metric.into(), value));
    }
}

impl SeriesRegistry {
    pub fn open(&self, labels: Arc<Labels>, strategy: &'static str) {
        let mut all = self.lock();
        let canary_metrics = all.entry(labels).or_default();
        (canary_metrics.canaries, canary_metrics.strategy) = (canary_metrics.canaries + 1, strategy);
    }

    pub fn edit(&self, labels: &Labels, edit: impl FnOnce(&mut CanaryMetrics)) {
        if let Some(canary_metrics) = self.lock().get_mut(labels) {
            edit(canary_metrics);
        }
    }

    pub fn close(&self, labels: &Labels) {
        let mut all = self.lock();
        if let Some(canary_metrics) = all.get_mut(labels) {
            canary_metrics.canaries -= 1;
            if canary_metrics.canaries == 0 {
                all.remove(labels);
            }
        }
    }

    /// Appends every series to `text`, in Prometheus's text format.
    pub fn write(&self, text: &mut String) -> fmt::Result {
        let (all, mut out) = (self.lock(), Exposition { text, family: "", heading: None });
        let each = || {
            all.iter().map(|(labels, canary_metrics)| (&**labels, ("namespace", &*labels.namespace), canary_metrics))
        };
        let named =
            || each().map(|(labels, namespace, canary_metrics)| (("name", &*labels.name), namespace, canary_metrics));

        out.family("flagger_canary_total", "gauge", "Canaries that are managed.");
        let mut totals = BTreeMap::new();
        each().for_each(|(_, namespace, canary_metrics)| {
            *totals.entry(namespace).or_insert(0) += canary_metrics.canaries
        });
        totals.into_iter().try_for_each(|(namespace, total)| out.sample("", &[namespace], total))?;

        let all_gauges = || named().filter_map(|(name, namespace, it)| Some(([name, namespace], it.gauges.as_ref()?)));
        out.family("flagger_canary_status", "gauge", "0 while Progressing, 2 when Failed, else 1.");
        all_gauges().try_for_each(|(labels, gauges)| out.sample("", &labels, gauges.status))?;
        out.family(
            "serin_canary_stale_configs",
            "gauge",
            "ConfigMaps and Secrets that the primary has an older copy of.",
        );
        all_gauges().try_for_each(|(labels, gauges)| out.sample("", &labels, gauges.stale_configs))?;

        out.family("flagger_canary_weight", "gauge", "A workload's share of traffic, in percent.");
        for (labels, namespace, canary_metrics) in each() {
            if let Some(Gauges { weight, .. }) = canary_metrics.gauges {
                out.sample("", &[namespace, ("workload", &labels.name)], weight.get())?;
                out.sample("", &[namespace, ("workload", &labels.primary)], weight.rest().get())?;
            }
        }

        // A counter that first appears at 1 hides its first increase from `rate`, so these are there from the start.
        let outcome = |analysis, name, namespace, canary_metrics: &CanaryMetrics| {
            [("analysis_status", analysis), ("deployment_strategy", canary_metrics.strategy), name, namespace]
        };
        out.family("flagger_canary_successes_total", "counter", "Releases that were promoted.");
        for (name, namespace, canary_metrics) in named() {
            out.sample("", &outcome("completed", name, namespace, canary_metrics), canary_metrics.promoted)?;
            out.sample("", &outcome("skipped", name, namespace, canary_metrics), canary_metrics.skipped)?;
        }
        out.family("flagger_canary_failures_total", "counter", "Rollbacks and stalled promotions.");
        for (name, namespace, canary_metrics) in named() {
            out.sample("", &outcome("completed", name, namespace, canary_metrics), canary_metrics.failed)?;
        }

        out.family("flagger_canary_metric_analysis", "gauge", "The last value that a check obtained.");
        for (name, namespace, canary_metrics) in named() {
            for (metric, value) in &canary_metrics.values {
                out.sample("", &[("metric", metric), name, namespace], value)?;
            }
        }
        out.family("flagger_canary_duration_seconds", "histogram", "The time that a round of checks took.");
        let mut timed = named().filter(|(_, _, canary_metrics)| canary_metrics.rounds.count > 0);
        timed.try_for_each(|(name, namespace, canary_metrics)| out.histogram([name, namespace], &canary_metrics.rounds))
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<Arc<Labels>, Box<CanaryMetrics>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

struct Exposition<'a> {
    text: &'a mut String,
    family: &'static str,
    /// The type and the help, until a first sample calls for them.
    heading: Option<(&'static str, &'static str)>,
}

impl Exposition<'_> {
    fn family(&mut self, name: &'static str, kind: &'static str, help: &'static str) {
        (self.family, self.heading) = (name, Some((kind, help)));
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) -> fmt::Result {
        let Self { text, family, heading } = self;
        if let Some((kind, help)) = heading.take() {
            writeln!(text, "# HELP {family} {help}\n# TYPE {family} {kind}")?;
        }
        write!(text, "{family}{suffix}")?;
        for (index, (label, value)) in labels.iter().enumerate() {
            write!(text, "{}{label}=\"", if index == 0 { '{' } else { ',' })?;
            for character in value.chars() {
                match character {
                    '\\' | '"' | '\n' => text.extend(character.escape_default()),
                    _ => text.push(character),
                }
            }
            text.push('"');
        }
        writeln!(text, "}} {value}")
    }

    fn histogram(&mut self, [name, namespace]: [(&str, &str); 2], durations: &Durations) -> fmt::Result {
        let bounds = DEFAULT_BUCKETS.iter().map(f64::to_string).chain(["+Inf".to_owned()]);
        for (bound, count) in bounds.zip(durations.within.iter().chain([&durations.count])) {
            self.sample("_bucket", &[name, namespace, ("le", &bound)], count)?;
        }
        self.sample("_sum", &[name, namespace], durations.sum)?;
        self.sample("_count", &[name, namespace], durations.count)
    }
}

#[cfg(test)]
mod tests {
    use prometheus::{HistogramOpts, HistogramVec, TextEncoder, core::Collector};

    use super::*;

    fn labels(name: &str) -> Arc<Labels> {
        Arc::new(Labels { namespace: "shop".into(), name: name.into(), primary: "p".into() })
    }

    fn text(registry: &SeriesRegistry) -> String {
        let mut text = String::new();
        registry.write(&mut text).unwrap();
        text
    }

    #[test]
    fn a_histogram_with_an_awkward_label_is_written_as_the_library_writes_it() {
        let (registry, name) = (SeriesRegistry::default(), "a\"b\\c\nd é");
        let options = HistogramOpts::new("flagger_canary_duration_seconds", "The time that a round of checks took.");
        let library = HistogramVec::new(options, &["name", "namespace"]).unwrap();
        registry.open(labels(name), "canary");
        for seconds in [0.005, 0.3, 99.0] {
            registry.edit(&labels(name), |canary_metrics| canary_metrics.rounds.observe(seconds));
            library.with_label_values(&[name, "shop"]).observe(seconds);
        }
        let (ours, theirs) = (text(&registry), TextEncoder::new().encode_to_string(&library.collect()).unwrap());
        assert!(ours.ends_with(&theirs), "{ours}\n{theirs}");
    }

    #[test]
    fn series_that_two_canaries_share_appear_once_and_go_with_the_last() {
        let registry = SeriesRegistry::default();
        registry.open(labels("web"), "canary");
        registry.open(labels("web"), "canary");
        assert!(text(&registry).contains("flagger_canary_total{namespace=\"shop\"} 2\n"));
        for failure_series in [1, 1, 0] {
            assert_eq!(text(&registry).matches("flagger_canary_failures_total{").count(), failure_series);
            registry.close(&labels("web"));
        }
    }
}
