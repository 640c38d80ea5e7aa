//! How a reconciliation updates its Canary's metrics.

use std::{sync::Arc, time::Duration};

use serin_api::{Builtin, MetricName, Plan, Side, Split, Style, resources::Phase};
use serin_release::{Cause, Ending, ReleaseEvent, State};

use super::canary_metrics::{CanaryMetrics, Gauges, Labels, SeriesRegistry};

/// Exports a Canary's series until it is dropped, so that none outlives its Canary.
pub(crate) struct Series {
    registry: Arc<SeriesRegistry>,
    labels: Arc<Labels>,
    strategy: &'static str,
}

impl Series {
    pub(super) fn new(registry: Arc<SeriesRegistry>, namespace: &str, plan: &Plan) -> Self {
        let [name, primary] = [Side::Candidate, Side::Stable].map(|side| plan.binding.workload(side).into());
        let labels = Arc::new(Labels {
            namespace: namespace.into(),
            name,
            primary,
        });
        registry.register(labels.clone(), strategy(plan));
        Self {
            registry,
            labels,
            strategy: strategy(plan),
        }
    }

    /// Whether these series have the labels that `plan` calls for.
    pub fn describes(&self, plan: &Plan) -> bool {
        *self.labels.name == plan.binding.target && self.strategy == strategy(plan)
    }

    pub fn show(&self, state: &State, stale_configs: usize) {
        if state.phase() == Phase::Initializing {
            return;
        }
        let status = status_code(state.phase());
        let weight = if let Some(Split::Matched(weight)) = state.split() {
            weight
        } else {
            state.shown_weight()
        };
        self.edit(|canary_metrics| {
            canary_metrics.gauges = Some(Gauges {
                status,
                weight,
                stale_configs,
            })
        });
    }

    pub fn count(&self, event: &ReleaseEvent) {
        self.edit(|canary_metrics| match event {
            ReleaseEvent::Ended(Ending::Promoted) => canary_metrics.promoted += 1,
            ReleaseEvent::Ended(Ending::Skipped) => canary_metrics.skipped += 1,
            // This one was counted when it stalled.
            ReleaseEvent::Ended(Ending::Failed(Cause::Deadline { side: Side::Stable, .. })) => {}
            ReleaseEvent::Ended(Ending::Failed(_)) | ReleaseEvent::PromotionStalled(_) => canary_metrics.failed += 1,
            _ => {}
        });
    }

    pub fn measured(&self, values: &[(MetricName, f64)], took: Duration) {
        self.edit(|canary_metrics| {
            canary_metrics.rounds.observe(took.as_secs_f64());
            for (metric, value) in values {
                // Flagger exports this one in seconds, though its bounds are in milliseconds.
                let value = if *metric == MetricName::Builtin(Builtin::RequestDuration) {
                    value / 1000.0
                } else {
                    *value
                };
                canary_metrics.measured(metric.name(), value);
            }
        });
    }

    fn edit(&self, edit: impl FnOnce(&mut CanaryMetrics)) {
        self.registry.edit(&self.labels, edit);
    }
}

impl Drop for Series {
    fn drop(&mut self) {
        self.registry.unregister(&self.labels);
    }
}

/// The number that Flagger exports for `phase`.
pub(super) fn status_code(phase: Phase) -> u8 {
    match phase {
        Phase::Progressing => 0,
        Phase::Failed => 2,
        _ => 1,
    }
}

fn strategy(plan: &Plan) -> &'static str {
    match plan.rules.steps.style() {
        Style::Weighted => "canary",
        Style::BlueGreen => "blue-green",
        Style::AbTest => "ab-testing",
    }
}
