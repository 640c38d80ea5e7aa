//! The operator's Prometheus series. Those named `flagger_*` keep Flagger's labels and meanings.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
    core::Collector,
};
use serin_api::{
    Kind, Plan,
    resources::{Phase, Provider},
};
use serin_notify::Loss;
use serin_release::{GroupEnding, GroupEvent};
use serin_runtime::{ApiError, ErrorClass, Name};

use super::{Series, canary_metrics::SeriesRegistry, series::status_code};

pub(crate) struct Metrics {
    registry: Registry,
    canaries: Arc<SeriesRegistry>,
    reconciles: IntCounter,
    reconcile_duration: Histogram,
    errors: IntCounterVec,
    calls: IntCounterVec,
    lost_alerts: IntCounterVec,
    blocked: IntGaugeVec,
    groups: GroupFamilies,
    queue: IntGaugeVec,
    frozen: IntGaugeVec,
    leader: IntGauge,
    watches: IntGaugeVec,
}

#[derive(Clone)]
struct GroupFamilies {
    status: IntGaugeVec,
    blocked: IntGaugeVec,
    releases: IntCounterVec,
}

const OUTCOMES: [&str; 3] = ["promoted", "failed", "incomplete"];

/// Exports a group's series until it is dropped.
pub(crate) struct GroupSeries(GroupFamilies, Name);

impl GroupSeries {
    pub fn show(&self, phase: Option<Phase>, is_blocked: bool) {
        let Self(families, Name { namespace, name }) = self;
        families
            .blocked
            .with_label_values(&[name, namespace])
            .set(is_blocked.into());
        if let Some(phase) = phase {
            families
                .status
                .with_label_values(&[name, namespace])
                .set(status_code(phase).into());
        }
    }

    pub fn count(&self, group_event: &GroupEvent) {
        let [promoted, failed, incomplete] = OUTCOMES;
        let outcome = match group_event {
            GroupEvent::Ended(GroupEnding::Promoted) => promoted,
            GroupEvent::Ended(GroupEnding::Failed(_)) => failed,
            GroupEvent::Ended(GroupEnding::Incomplete(_)) => incomplete,
            _ => return,
        };
        self.0
            .releases
            .with_label_values(&[&self.1.name, &self.1.namespace, outcome])
            .inc();
    }
}

impl Drop for GroupSeries {
    fn drop(&mut self) {
        let Self(
            GroupFamilies {
                status,
                blocked,
                releases,
            },
            Name { namespace, name },
        ) = &*self;
        // These fail only for a series that was never set.
        [status, blocked]
            .iter()
            .for_each(|family| drop(family.remove_label_values(&[name, namespace])));
        OUTCOMES
            .iter()
            .for_each(|outcome| drop(releases.remove_label_values(&[name, namespace, *outcome])));
    }
}

/// Exports that a Canary is blocked, until it is dropped. A Canary whose spec is invalid has no other series.
pub(crate) struct BlockedSeries(IntGaugeVec, Name);

impl Drop for BlockedSeries {
    fn drop(&mut self) {
        // This fails only if the series is gone already.
        let _ = self.0.remove_label_values(&[&self.1.name, &self.1.namespace]);
    }
}

impl Metrics {
    pub fn new(provider: Provider) -> prometheus::Result<Self> {
        let registry = Registry::new();
        let gauges = |name, help, labels: &[&str]| add(&registry, IntGaugeVec::new(Opts::new(name, help), labels));
        let counters = |name, help, labels: &[&str]| add(&registry, IntCounterVec::new(Opts::new(name, help), labels));

        let info = gauges(
            "flagger_info",
            "The operator's version and default provider.",
            &["version", "mesh_provider"],
        )?;
        info.with_label_values(&[env!("CARGO_PKG_VERSION"), provider.as_str()])
            .set(1);
        let errors = counters("serin_errors_total", "Errors, by what is done about them.", &["class"])?;
        ErrorClass::ALL
            .into_iter()
            .for_each(|class| errors.with_label_values(&[class.label()]).reset());
        let lost_alerts = counters(
            "serin_alerts_lost_total",
            "Alerts that did not reach a receiver.",
            &["reason"],
        )?;
        Loss::ALL
            .into_iter()
            .for_each(|loss| lost_alerts.with_label_values(&[loss.label()]).reset());

        let reconcile_duration = HistogramOpts::new(
            "serin_reconcile_duration_seconds",
            "The time that a reconciliation took.",
        );
        Ok(Self {
            canaries: Arc::default(),
            reconciles: add(
                &registry,
                IntCounter::new("serin_reconciles_total", "Reconciliations of a Canary or a Rollout."),
            )?,
            reconcile_duration: add(&registry, Histogram::with_opts(reconcile_duration))?,
            errors,
            lost_alerts,
            calls: counters(
                "serin_api_calls_total",
                "API calls, other than those of watches.",
                &["verb", "resource", "result"],
            )?,
            blocked: gauges(
                "serin_canary_blocked",
                "1 for each Canary that is blocked.",
                &["name", "namespace"],
            )?,
            groups: GroupFamilies {
                status: gauges(
                    "serin_rollout_status",
                    "0 while Progressing, 2 when Failed, else 1.",
                    &["name", "namespace"],
                )?,
                blocked: gauges(
                    "serin_rollout_blocked",
                    "1 if the Rollout is blocked.",
                    &["name", "namespace"],
                )?,
                releases: counters(
                    "serin_rollout_releases_total",
                    "A Rollout's releases, by how they ended.",
                    &["name", "namespace", "outcome"],
                )?,
            },
            queue: gauges(
                "serin_capped_releases",
                "Under the cap, places taken and releases that wait.",
                &["state"],
            )?,
            frozen: gauges(
                "serin_namespace_frozen",
                "1 for each namespace that has a Freeze.",
                &["namespace"],
            )?,
            leader: add(
                &registry,
                IntGauge::new("serin_leader", "1 while this process may write."),
            )?,
            watches: gauges(
                "serin_watch_healthy",
                "1 if the watch of a resource works, else 0.",
                &["resource"],
            )?,
            registry,
        })
    }

    /// The series of one Canary, which are exported until the value is dropped.
    pub fn series(&self, namespace: &str, plan: &Plan) -> Series {
        Series::new(self.canaries.clone(), namespace, plan)
    }

    pub fn blocked(&self, canary: &Name) -> BlockedSeries {
        self.blocked
            .with_label_values(&[&canary.name, &canary.namespace])
            .set(1);
        BlockedSeries(self.blocked.clone(), canary.clone())
    }

    pub fn group(&self, name: &Name) -> GroupSeries {
        for outcome in OUTCOMES {
            self.groups
                .releases
                .with_label_values(&[&name.name, &name.namespace, outcome])
                .reset();
        }
        GroupSeries(self.groups.clone(), name.clone())
    }

    /// Call before each scrape. `queue` is how many releases hold a slot and how many wait for one, if slots are
    /// limited.
    pub fn show_limits(&self, queue: Option<(usize, usize)>, frozen: BTreeSet<String>) {
        if let Some((running, waiting)) = queue {
            for (state, count) in [("running", running), ("waiting", waiting)] {
                self.queue
                    .with_label_values(&[state])
                    .set(count.try_into().unwrap_or(i64::MAX));
            }
        }
        self.frozen.reset();
        frozen
            .iter()
            .for_each(|namespace| self.frozen.with_label_values(&[namespace]).set(1));
    }

    /// Call before each scrape. `leads` says whether this process may write, and `watches` whether the watch of each
    /// resource works.
    pub fn show_health(&self, leads: bool, watches: &[(String, bool)]) {
        self.leader.set(leads.into());
        self.watches.reset();
        for (resource, is_healthy) in watches {
            self.watches.with_label_values(&[resource]).set((*is_healthy).into());
        }
    }

    pub fn count_reconcile(&self, took: Duration) {
        self.reconciles.inc();
        self.reconcile_duration.observe(took.as_secs_f64());
    }

    pub fn count_error(&self, class: ErrorClass) {
        self.errors.with_label_values(&[class.label()]).inc();
    }

    pub fn count_lost_alert(&self, loss: Loss) {
        self.lost_alerts.with_label_values(&[loss.label()]).inc();
    }

    pub fn text(&self) -> prometheus::Result<String> {
        let mut text = TextEncoder::new().encode_to_string(&self.registry.gather())?;
        self.canaries.write(&mut text)?;
        Ok(text)
    }
}

impl serin_runtime::Observer for Metrics {
    fn called(&self, verb: &str, kind: Kind, api_error: Option<&ApiError>) {
        let result = match api_error {
            None => "ok",
            Some(api_error) if api_error.not_found => "not-found",
            Some(api_error) => api_error.class.label(),
        };
        self.calls.with_label_values(&[verb, kind.plural, result]).inc();
        if let Some(api_error) = api_error.filter(|api_error| !api_error.not_found) {
            self.count_error(api_error.class);
        }
    }

    fn watch_failed(&self, class: ErrorClass) {
        self.count_error(class);
    }
}

fn add<C: Collector + Clone + 'static>(registry: &Registry, family: prometheus::Result<C>) -> prometheus::Result<C> {
    let family = family?;
    registry.register(Box::new(family.clone()))?;
    Ok(family)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn health_is_exported_as_last_shown() {
        let metrics = Metrics::new(Provider::Istio).unwrap();
        let health = || {
            let text = metrics.text().unwrap();
            let is_health = |line: &&str| line.starts_with("serin_leader") || line.starts_with("serin_watch_healthy");
            text.lines().filter(is_health).collect::<Vec<_>>().join("; ")
        };
        metrics.show_health(true, &[("pods".to_owned(), true), ("secrets".to_owned(), false)]);
        assert_eq!(
            health(),
            r#"serin_leader 1; serin_watch_healthy{resource="pods"} 1; serin_watch_healthy{resource="secrets"} 0"#
        );
        metrics.show_health(false, &[("pods".to_owned(), false)]);
        assert_eq!(health(), r#"serin_leader 0; serin_watch_healthy{resource="pods"} 0"#);
    }
}
