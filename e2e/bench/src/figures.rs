//! What is measured, and the results of one subject with one set of flags.

use std::collections::BTreeMap;

use crate::{analysis::CallCounts, settings::Limit, subject::Program};

/// A measured value, or a lower bound where a deadline cut the measurement short.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    pub is_lower_bound: bool,
}

impl Figure {
    pub fn exact(value: f64) -> Self {
        Self {
            value,
            is_lower_bound: false,
        }
    }

    pub fn at_least(value: f64) -> Self {
        Self {
            value,
            is_lower_bound: true,
        }
    }

    pub fn times(self, factor: f64) -> Self {
        Self {
            value: self.value * factor,
            ..self
        }
    }
}

/// The nearest-rank percentile. It is a lower bound if a sample at or below it is one.
pub fn percentile(samples: &[Figure], percent: usize) -> Option<Figure> {
    let mut sorted = samples.to_vec();
    sorted.sort_by(|a, b| a.value.total_cmp(&b.value));
    sorted.truncate((samples.len() * percent).div_ceil(100));
    Some(Figure {
        value: sorted.last()?.value,
        is_lower_bound: sorted.iter().any(|it| it.is_lower_bound),
    })
}

/// The rows of the report, in its order. Sizes are in bytes and times in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    RestMemory,
    RestAnonymousMemory,
    RestCpu,
    RestCalls,
    RestUpkeep,
    StartPeak,
    Ready,
    StartCpu,
    StartServerCpu,
    StartEtcdCpu,
    RestartWrites,
    RelistPeak,
    RelistTime,
    RelistPages,
    RelistWrites,
    Released,
    Succeeded,
    ReleaseTime,
    ReleasePeak,
    ReleaseCpu,
    ReleaseCalls,
    ReleaseCallsNet,
    Reaction(usize),
    BareReaction(usize),
    Steps,
    Lateness(usize),
    BurstSucceeded,
    BurstReaction(usize),
    BurstBareReaction(usize),
    BurstLateness(usize),
    Rollbacks,
    Rollback(usize),
    RestartRollback(usize),

    WebhookRollback(usize),
    StandbyMemory,
    Handover,
    Failover,
    /// After this many releases.
    ChurnMemory(u32),
    ChurnGrowth,
    MemoryWithoutBystanders,
    UnrelatedSecrets,
    UnrelatedSecretWatched,
    UnrelatedSecretListed,
    Bystanders,
    BystanderWatched,
    BystanderListed,
}

/// The breakdowns by verb and resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breakdown {
    Release,
    Rest,
    Restart,
    Relist,
}

/// One column of the report: one subject, at one count of Canaries, under one rate limit.
pub struct Column {
    pub subject: String,
    pub is_ours: bool,
    pub canaries: u32,
    pub limit: Limit,
    pub figures: BTreeMap<Measure, Figure>,
    pub breakdowns: BTreeMap<Breakdown, CallCounts>,
    /// Deadlines that were missed, and whatever else qualifies the figures.
    pub notes: Vec<String>,
    /// Whether an error ended the measurements early.
    pub broke_off: bool,
}

impl Column {
    pub fn new(program: &Program, canaries: u32, limit: Limit) -> Self {
        Self {
            subject: program.name.clone(),
            is_ours: program.is_ours,
            canaries,
            limit,
            figures: BTreeMap::new(),
            breakdowns: BTreeMap::new(),
            notes: Vec::new(),
            broke_off: false,
        }
    }

    pub fn get(&self, measure: Measure) -> Option<Figure> {
        self.figures.get(&measure).copied()
    }

    pub fn set(&mut self, measure: Measure, value: f64) {
        self.set_if_complete(measure, value, true);
    }

    /// Records a value, as a lower bound unless its phase was complete.
    pub fn set_if_complete(&mut self, measure: Measure, value: f64, complete: bool) {
        self.figures.insert(
            measure,
            Figure {
                value,
                is_lower_bound: !complete,
            },
        );
    }

    /// Records p50 and p99, if there are samples.
    pub fn set_percentiles(&mut self, measure: fn(usize) -> Measure, samples: &[Figure]) {
        self.figures.extend(
            [50, 99]
                .into_iter()
                .filter_map(|at| Some((measure(at), percentile(samples, at)?))),
        );
    }

    pub fn title(&self) -> String {
        format!("{}, {} Canaries, {}", self.subject, self.canaries, self.limit.label())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_sample_of_nearest_rank() {
        let samples: Vec<_> = (1..=200).rev().map(|value| Figure::exact(value.into())).collect();
        assert_eq!(percentile(&samples, 50), Some(Figure::exact(100.0)));
        assert_eq!(percentile(&samples, 99), Some(Figure::exact(198.0)));
        assert_eq!(percentile(&samples[..3], 99), Some(Figure::exact(200.0)));
        assert_eq!(percentile(&[], 50), None);
    }

    #[test]
    fn a_lower_bound_taints_only_the_percentiles_that_it_could_move() {
        let samples = [
            Figure::exact(1.0),
            Figure::exact(2.0),
            Figure::at_least(3.0),
            Figure::exact(4.0),
        ];
        assert_eq!(percentile(&samples, 50), Some(Figure::exact(2.0)));
        assert_eq!(percentile(&samples, 99), Some(Figure::at_least(4.0)));
    }
}
