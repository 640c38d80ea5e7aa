//! Status writes that are put off, because they only add detail.
//!
//! Each step of a release is followed by small changes of status: the route is in place, the drain has begun, the
//! target has a new generation. Written one by one, they would be more than half of all status writes. For a short
//! while after a write they are kept here instead, and usually go along with the next step.

use jiff::{SignedDuration, Timestamp};

use serin_api::resources::{CanaryStatus, Condition};
use serin_release::State;

use crate::{record::Record, report::Report};

/// How long a status may be out of date, and so how much of a wait a crash may cause to be repeated.
const MAX_DEFERRAL: SignedDuration = SignedDuration::from_secs(15);

pub(super) struct DeferredStatus {
    stored: State,
    latest: State,
    /// When whatever is left must be stored.
    pub due: Timestamp,
}

impl DeferredStatus {
    /// Starts deferring after `report` has been stored, if it is of a run with no blocker or write error.
    pub fn after(report: &Report, now: Timestamp) -> Option<Box<Self>> {
        let state = report
            .state
            .filter(|state| state.run().is_some() && has_no_problem(report))?;
        Some(Box::new(Self {
            stored: state.clone(),
            latest: state.clone(),
            due: now.checked_add(MAX_DEFERRAL).ok()?,
        }))
    }

    /// The state to decide from, unless the status no longer holds the one that we stored.
    pub fn latest(&self, stored: &State) -> Option<State> {
        (self.stored == *stored).then(|| self.latest.clone())
    }

    /// Keeps the state of `report`, and returns whether the difference between the `old` status and the `new` can wait.
    pub fn defer(&mut self, report: &Report, old: &CanaryStatus, new: &CanaryStatus, now: Timestamp) -> bool {
        let Some(state) = report
            .state
            .filter(|state| state.may_be_stored_later_than(&self.stored))
        else {
            return false;
        };
        // A new message about the same wait, such as why pods are refused, is written at once.
        let message_can_wait = state.wait != self.stored.wait || new.message == old.message;
        self.latest = state.clone();
        now < self.due && message_can_wait && has_no_problem(report) && without_detail(new) == without_detail(old)
    }

    /// Forgets the deferred state, when the stored status is up to date.
    pub fn clear(&mut self) {
        self.latest = self.stored.clone();
    }
}

fn has_no_problem(report: &Report) -> bool {
    report.blocker.is_none() && report.write_error.is_none()
}

fn without_detail(status: &CanaryStatus) -> CanaryStatus {
    let mut status = status.clone();
    status
        .conditions
        .iter_mut()
        .for_each(|Condition { message, .. }| *message = None);
    if let Some(record) = &mut status.release {
        Record::remove_detail(record);
    }
    CanaryStatus {
        message: None,
        observed_target_generation: None,
        last_transition_time: None,
        ..status
    }
}
