//! Makes what was read from the Canary's status safe to judge with.
//!
//! Anyone who may write the status may have put anything there, and a node's clock may once have been wrong. A time in
//! the future would stop a check until it came, and a long list would cost time and memory in every round.

use std::{borrow::Cow, time::Duration};

use jiff::Timestamp;
use serin_api::{Finding, RunningTotals};

use super::Round;
use crate::{Period, compare::MOST_EDGES};

/// How far the last leader's clock may have been ahead. Such times are waited for, so that nothing is judged twice.
const MAX_CLOCK_SKEW: Duration = Duration::from_secs(300);

impl Round {
    /// Whether `time` is too far in the future to have been stored by an earlier round.
    pub(super) fn is_in_future(&self, time: Timestamp) -> bool {
        time > Period::starting(self.now, MAX_CLOCK_SKEW).to
    }

    /// This round, with any start of the run, the split or the step that is in the future replaced by the latest of the
    /// others. If all three are in the future they become the epoch, so the round reads as far back as it ever may.
    pub(super) fn without_future_starts(&self) -> Cow<'_, Self> {
        let starts = [self.horizon, self.step.split_since, self.step.since];
        if !starts.into_iter().any(|start| self.is_in_future(start)) {
            return Cow::Borrowed(self);
        }
        let latest = starts
            .into_iter()
            .filter(|start| !self.is_in_future(*start))
            .max()
            .unwrap_or_default();
        let mut round = self.clone();
        for start in [&mut round.horizon, &mut round.step.split_since, &mut round.step.since] {
            if self.is_in_future(*start) {
                *start = latest;
            }
        }
        Cow::Owned(round)
    }

    /// What the last round found for the check at `index`. Checks with one label take its findings in order.
    pub(super) fn earlier_finding(&self, index: usize) -> Option<Finding> {
        let label = self.checks.get(index)?.label();
        let same_label_before = self
            .checks
            .iter()
            .take(index)
            .filter(|check| check.label() == label)
            .count();
        let stored = self
            .earlier
            .checks
            .iter()
            .filter(|finding| finding.shown.name == label)
            .nth(same_label_before)?;
        let mut finding = stored.clone();
        // The evidence is dropped together with its times, or a period could be counted twice. The check starts again
        // from the horizon.
        finding.gathered.take_if(|gathered| self.reaches_into_future(gathered));
        if let Some(gathered) = &mut finding.gathered {
            gathered.evidence.tallies.truncate(MOST_EDGES);
        }
        Some(finding)
    }

    fn reaches_into_future(&self, gathered: &RunningTotals) -> bool {
        [Some(gathered.until), gathered.floor, gathered.sampled]
            .into_iter()
            .flatten()
            .any(|it| self.is_in_future(it))
    }
}
