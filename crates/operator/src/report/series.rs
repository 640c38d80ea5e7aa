//! The series of one Canary.

use std::{sync::Arc, time::Duration};

use serin_api::{Binding, Builtin, Plan, Side, Strategy, resources::Phase};
use serin_release::{Announcement, Cause, Ending, State};

use super::metrics::PerCanary;

const COMPLETED: &str = "completed";
const SKIPPED: &str = "skipped";

/// Exports a Canary's series for as long as it lives, so that none outlives its Canary.
pub(crate) struct Series {
    families: Arc<PerCanary>,
    namespace: String,
    binding: Binding,
    strategy: &'static str,
}

impl Series {
    pub(super) fn new(families: Arc<PerCanary>, namespace: &str, plan: &Plan) -> Self {
        let series =
            Self { families, namespace: namespace.to_owned(), binding: plan.binding.clone(), strategy: strategy(plan) };
        let families = &series.families;
        families.total.with_label_values(&[namespace]).inc();
        // A counter that first appears at 1 hides its first increase from `rate`.
        families.successes.with_label_values(&series.outcome(COMPLETED));
        families.successes.with_label_values(&series.outcome(SKIPPED));
        families.failures.with_label_values(&series.outcome(COMPLETED));
        series
    }

    /// Whether these series have the labels that `plan` calls for.
    pub fn describes(&self, plan: &Plan) -> bool {
        self.binding.target == plan.binding.target && self.strategy == strategy(plan)
    }

    pub fn show(&self, state: &State, stale_configs: usize) {
        let status = match state.phase() {
            Phase::Initializing => return,
            Phase::Progressing => 0,
            Phase::Failed => 2,
            _ => 1,
        };
        self.families.status.with_label_values(&self.target()).set(status);
        self.families.stale.with_label_values(&self.target()).set(stale_configs.try_into().unwrap_or(i64::MAX));
        for (side, share) in [(Side::Candidate, state.weight()), (Side::Stable, state.weight().rest())] {
            let workload = self.binding.workload(side);
            self.families.weight.with_label_values(&[&workload, &self.namespace]).set(share.get().into());
        }
    }

    pub fn count(&self, announcement: &Announcement) {
        let (family, analysis) = match announcement {
            Announcement::Ended(Ending::Promoted) => (&self.families.successes, COMPLETED),
            Announcement::Ended(Ending::Skipped) => (&self.families.successes, SKIPPED),
            // This one was counted when it stalled.
            Announcement::Ended(Ending::Failed(Cause::Deadline { side: Side::Stable, .. })) => return,
            Announcement::Ended(Ending::Failed(_)) | Announcement::PromotionStalled(_) => {
                (&self.families.failures, COMPLETED)
            }
            _ => return,
        };
        family.with_label_values(&self.outcome(analysis)).inc();
    }

    pub fn measured(&self, values: &[(Builtin, f64)], took: Duration) {
        self.families.duration.with_label_values(&self.target()).observe(took.as_secs_f64());
        for (metric, value) in values {
            // Flagger exports this one in seconds, though its bounds are in milliseconds.
            let value = if *metric == Builtin::RequestDuration { value / 1000.0 } else { *value };
            self.families.analysis.with_label_values(&self.metric(*metric)).set(value);
        }
    }

    fn target(&self) -> [&str; 2] {
        [&self.binding.target, &self.namespace]
    }

    fn metric(&self, metric: Builtin) -> [&str; 3] {
        [&self.binding.target, &self.namespace, metric.name()]
    }

    fn outcome(&self, analysis: &'static str) -> [&str; 4] {
        [&self.binding.target, &self.namespace, self.strategy, analysis]
    }
}

/// Removing a series that was never set is an error, and of no interest.
impl Drop for Series {
    fn drop(&mut self) {
        let families = &self.families;
        families.total.with_label_values(&[&self.namespace]).dec();
        let _ = families.status.remove_label_values(&self.target());
        let _ = families.stale.remove_label_values(&self.target());
        let _ = families.duration.remove_label_values(&self.target());
        for side in [Side::Candidate, Side::Stable] {
            let _ = families.weight.remove_label_values(&[&self.binding.workload(side), &self.namespace]);
        }
        for metric in [Builtin::SuccessRate, Builtin::RequestDuration] {
            let _ = families.analysis.remove_label_values(&self.metric(metric));
        }
        for analysis in [COMPLETED, SKIPPED] {
            let _ = families.successes.remove_label_values(&self.outcome(analysis));
            let _ = families.failures.remove_label_values(&self.outcome(analysis));
        }
    }
}

fn strategy(plan: &Plan) -> &'static str {
    match plan.rules.strategy {
        Strategy::Weighted(_) => "canary",
        Strategy::BlueGreen(_) => "blue-green",
    }
}
