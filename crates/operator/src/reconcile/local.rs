//! What is kept of a Canary or a group in memory. All of it may be lost, at the cost of some calls and a longer wait.

use jiff::Timestamp;
use serin_api::{Owner, Plan, Warning};
use serin_release::Entry;
use serin_runtime::{ApiError, ErrorClass, Name, Version, cache::Dependency};
use tokio::time::Instant;

use super::{
    deferred_status::DeferredStatus,
    indeterminate_writes::IndeterminateWrites,
    observe::{ChecksumCache, HistoryRead},
    tasks::Tasks,
    write_tracker::WriteTracker,
};
use crate::{
    context::Context,
    report::{BlockedSeries, GroupSeries, Series},
};

#[derive(Default)]
pub(super) struct LocalState {
    uid: String,
    /// What the last reconciliation read, and is woken for.
    pub(super) dependencies: Vec<Dependency>,
    pub(super) failed_reconciles: u32,
    /// The last error of each class that an Event has reported in the current series of failed reconciliations.
    reported_errors: Vec<ApiError>,
    /// The plan's warnings at the last reconciliation, if this process has made one.
    warnings: Option<Box<[Warning]>>,
    /// Whether the last reconciliation could not do what a deadline is waiting for.
    pub(super) was_blocked: bool,
    /// Whether this process made the last decision, and stored it.
    pub(super) has_stored_last_decision: bool,
    /// Whether its view of the workloads is known to be no older than that of any process before it.
    pub(super) has_caught_up: bool,
    /// When a status last came back without its record.
    pub(super) pruned_at: Option<Timestamp>,
    /// When a refusal that came before a decision was last stored as the blocker.
    pub(super) refusal_shown_at: Option<Instant>,
    pub(super) deferred_status: Option<Box<DeferredStatus>>,
    pub(super) indeterminate_writes: IndeterminateWrites,
    pub(super) write_tracker: WriteTracker,
    pub(super) written_entry: Option<Entry>,
    /// The version of the ControllerRevision in which that is recorded.
    pub(super) entry_version: Option<Version>,
    /// When a create of a copy of config that has timed out can no longer land.
    pub(super) copies_settle_at: Option<Timestamp>,
    /// Whether a hand-back has put the promoted revision back on the target.
    pub(super) reverted: bool,
    /// The target's uid and generation after our last write to it.
    pub(super) own_generation: Option<(String, i64)>,
    /// The version of a StatefulSet at which its outdated pods were last dealt with.
    pub(super) outdated_pods_seen_at: Option<Version>,
    pub(super) tasks: Tasks,
    pub(super) checksum_cache: ChecksumCache,
    pub(super) promoted_entry_read: Option<Box<HistoryRead>>,
    series: Option<Series>,
    blocked: Option<Box<BlockedSeries>>,
    pub(super) group: Option<Box<GroupSeries>>,
}

impl LocalState {
    /// Resets the state if it is that of an earlier Canary of the same name.
    pub(super) fn reset_unless_for(&mut self, owner: &Owner) {
        if self.uid != owner.uid {
            *self = Self {
                uid: owner.uid.clone(),
                dependencies: std::mem::take(&mut self.dependencies),
                ..Self::default()
            };
        }
    }

    /// The error with which a reconciliation ended, if it is the first of its kind in a series. Conflicts are not
    /// reported.
    pub(super) fn error_to_report<'a>(&mut self, outcome: &'a Result<(), ApiError>) -> Option<&'a ApiError> {
        let Err(error) = outcome else {
            self.reported_errors.clear();
            return None;
        };
        // Each missing permission needs mending by itself. Other errors may be worded differently each time.
        let is_same = |it: &ApiError| it == error || (it.class == error.class && it.class != ErrorClass::Blocked);
        if error.class == ErrorClass::Conflict || self.reported_errors.iter().any(is_same) {
            return None;
        }
        self.reported_errors.retain(|it| it.class != error.class);
        self.reported_errors.push(error.clone());
        Some(error)
    }

    /// Those of `warnings` that the last reconciliation did not have. A restart repeats none.
    pub(super) fn new_warnings<'a>(&mut self, warnings: &'a [Warning]) -> Vec<&'a Warning> {
        let Some(earlier) = self.warnings.replace(warnings.into()) else {
            return Vec::new();
        };
        warnings.iter().filter(|it| !earlier.contains(it)).collect()
    }

    /// Drops the tasks, backoffs and deferred status of a blocked Canary. They would be stale by the time it is
    /// unblocked.
    pub(super) fn block(&mut self) {
        self.was_blocked = true;
        self.tasks = Tasks::default();
        self.write_tracker = WriteTracker::default();
        self.deferred_status = None;
    }

    pub(super) fn show_blocked(&mut self, context: &Context, name: &Name, is_blocked: bool) {
        if is_blocked != self.blocked.is_some() {
            self.blocked = is_blocked.then(|| Box::new(context.metrics.blocked(name)));
        }
    }

    pub(super) fn series(&mut self, context: &Context, name: &Name, plan: &Plan) -> &mut Series {
        self.series.take_if(|series| !series.describes(plan));
        self.series
            .get_or_insert_with(|| context.metrics.series(&name.namespace, plan))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_is_reported_although_a_time_out_came_first() {
        let mut local = LocalState::default();
        let mut is_reported = |class| local.error_to_report(&Err(ApiError::new(class, "no"))).is_some();
        let series = [
            ErrorClass::Retriable,
            ErrorClass::Terminal,
            ErrorClass::Retriable,
            ErrorClass::Terminal,
        ];
        assert_eq!(series.map(&mut is_reported), [true, true, false, false]);
    }
}
