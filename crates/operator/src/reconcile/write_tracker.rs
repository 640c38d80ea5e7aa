//! The recent outcome of each write, which decides when it may be made again.
//!
//! Each object backs off by itself, and only for the same intent, so no failing write delays a rollback.

use std::{cell::LazyCell, fmt::Debug, time::Duration};

use jiff::Timestamp;
use serin_release::Denial;
use serin_runtime::{Address, ApiError, ErrorClass, cache::hash};

use crate::{cache::PackedJson, record::Blocker};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(15);

/// Conflicts are retried at once this many times. More than that means another busy writer, or a cache that cannot
/// catch up.
const IMMEDIATE_CONFLICT_RETRIES: u32 = 5;

/// A write that is undone is made again at once this many times, and then counts as contested.
const IMMEDIATE_REPAIRS: u32 = 4;

/// How to deal with someone who undoes a write.
#[derive(Clone, Copy, Debug)]
pub(super) struct DriftPolicy {
    /// For how many seconds the write must stay in effect to be no longer contested.
    stable_for: u32,
    /// Whether a contested write is repeated only now and again, to learn if it would stay.
    repairs_rarely: bool,
}

impl DriftPolicy {
    pub const DEFAULT: Self = Self {
        stable_for: 60,
        repairs_rarely: false,
    };

    /// For a route, which is contested until it has stayed in effect for a whole step.
    pub fn for_route(step: Duration, is_users: bool) -> Self {
        let step = u32::try_from(step.as_secs()).unwrap_or(u32::MAX);
        Self {
            stable_for: Self::DEFAULT.stable_for.max(step),
            repairs_rarely: is_users,
        }
    }

    fn stable_for(self) -> Duration {
        Duration::from_secs(self.stable_for.into())
    }
}

/// What is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum WriteKey {
    /// The content of a Service, route, autoscaler or copy of config, as opposed to its metadata.
    Spec(Address),
    /// The labels and annotations of a Service or route. They are written apart, so that a bad one stops no rollback.
    Metadata(Address),
    /// The weights alone, of a route whose spec is refused.
    Weights(Address),
    /// The marks by which the admission webhook holds an object, and the ownership of its fields.
    Hold(Address),
    Target,
    /// The pods of a StatefulSet.
    Pods,
    Primary,
    History,
    Ownership,
}

/// Identifies what a write is meant to achieve, whatever the object's current content. It is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Intent(u64);

pub(super) fn intent(desired: &impl Debug) -> Intent {
    Intent(hash(&format!("{desired:?}")))
}

/// One write that a reconciliation wants.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub key: WriteKey,
    pub intent: Intent,
    /// Such as `Service web`.
    pub what: String,
    /// The run that fails if this is denied. With none, it keeps traffic safe and is tried for ever.
    pub run: Option<u32>,
    pub drift_policy: DriftPolicy,
}

impl Write {
    /// A write whose denial fails no run.
    pub fn new(key: WriteKey, what: impl ToString, desired: &impl Debug) -> Self {
        Self {
            key,
            intent: intent(desired),
            what: what.to_string(),
            run: None,
            drift_policy: DriftPolicy::DEFAULT,
        }
    }

    /// A write to the object at `address` whose denial fails no run.
    pub fn of(address: &Address, desired: &impl Debug) -> Self {
        Self::new(WriteKey::Spec(address.clone()), address, desired)
    }
}

/// Why a wanted write is not in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct WriteError {
    /// `None` when the write succeeds, but someone keeps undoing it.
    pub class: Option<ErrorClass>,
    pub message: String,
    run_to_fail: Option<u32>,
}

impl WriteError {
    pub fn blocker(&self) -> Option<Blocker> {
        let reason = match self.class {
            None => Blocker::CONTESTED,
            Some(ErrorClass::Blocked) => Blocker::CLUSTER,
            Some(ErrorClass::Terminal) if self.run_to_fail.is_none() => Blocker::DENIED,
            Some(_) => return None,
        };
        Some(Blocker::new(reason, &self.message))
    }
}

#[derive(Debug, Default)]
pub(super) struct WriteTracker(Vec<TrackedWrite>);

#[derive(Debug)]
struct TrackedWrite {
    key: WriteKey,
    intent: Intent,
    at: Timestamp,
    failures: u32,
    conflicts: u32,
    successes: u32,
    not_before: Timestamp,
    drift_policy: DriftPolicy,
    reply: Option<u64>,
    write_error: Option<WriteError>,
}

impl TrackedWrite {
    fn has_failed_with(&self, class: ErrorClass) -> bool {
        self.write_error.as_ref().is_some_and(|it| it.class == Some(class))
    }

    fn expires_at(&self) -> Timestamp {
        after(self.at, self.drift_policy.stable_for())
    }
}

impl WriteTracker {
    /// The time before which `write` may not be made, if that is after `now`.
    pub fn backs_off_until(&self, write: &Write, now: Timestamp) -> Option<Timestamp> {
        let tracked = self
            .0
            .iter()
            .find(|tracked| tracked.key == write.key && tracked.intent == write.intent)?;
        Some(tracked.not_before).filter(|time| *time > now)
    }

    /// Whether `live` is what the server made of this intent, defaults and other people's webhooks included.
    ///
    /// An intent is costly to work out, and after a start there is no reply to compare it with.
    pub fn is_reply(&self, intent: impl FnOnce() -> Intent, live: &PackedJson) -> bool {
        let (intent, live) = (LazyCell::new(intent), LazyCell::new(|| hash(live)));
        self.0
            .iter()
            .any(|tracked| tracked.reply.is_some_and(|reply| reply == *live) && tracked.intent == *intent)
    }

    /// Whether `live` is what the server made of any last write.
    pub fn is_any_reply(&self, live: &PackedJson) -> bool {
        let live = Some(hash(live));
        self.0.iter().any(|tracked| tracked.reply == live)
    }

    pub fn succeeded(&mut self, write: &Write, reply: Option<&PackedJson>, now: Timestamp) {
        let tracked = self.entry_for(write, now);
        (tracked.failures, tracked.conflicts) = (0, 0);
        tracked.write_error = None;
        tracked.reply = reply.map(hash);
        tracked.successes = tracked.successes.saturating_add(1);
        if let Some(excess) = tracked.successes.checked_sub(IMMEDIATE_REPAIRS + 1) {
            let delay = if write.drift_policy.repairs_rarely {
                write.drift_policy.stable_for() * 3 / 4
            } else {
                backoff(excess.saturating_add(2))
            };
            tracked.not_before = after(now, delay);
            let advice = "have it ignore the fields that serin manages";
            let message = format!(
                "{} is contested: something keeps undoing serin's writes; {advice}",
                write.what
            );
            tracked.write_error = Some(WriteError {
                class: None,
                message,
                run_to_fail: None,
            });
        }
    }

    /// Returns when to try again.
    pub fn failed(&mut self, write: &Write, error: &ApiError, now: Timestamp) -> Timestamp {
        let tracked = self.entry_for(write, now);
        // The conflict that ends an outage must not wait as long as the outage's last try did.
        let count = match error.class {
            ErrorClass::Conflict => &mut tracked.conflicts,
            _ => &mut tracked.failures,
        };
        tracked.not_before = after(now, retry_delay(error.class, *count));
        *count = count.saturating_add(1);
        if error.class != ErrorClass::Conflict {
            // A series of errors of one class keeps its first message, or each retry would rewrite the status.
            let earlier = tracked.write_error.take().filter(|it| it.class == Some(error.class));
            tracked.write_error = Some(WriteError {
                class: Some(error.class),
                message: earlier.map_or_else(|| format!("{} cannot be written: {error}", write.what), |it| it.message),
                run_to_fail: write.run,
            });
        }
        tracked.not_before
    }

    /// Clears the errors of writes that are no longer `wanted`. Returns when the next contested write will stop
    /// counting as contested.
    pub fn clear_resolved_errors(&mut self, wanted: &[WriteKey], now: Timestamp) -> Option<Timestamp> {
        for tracked in self.0.iter_mut().filter(|tracked| !wanted.contains(&tracked.key)) {
            let has_expired = now >= tracked.expires_at();
            tracked
                .write_error
                .take_if(|write_error| write_error.class.is_some() || has_expired);
        }
        let contested = self
            .0
            .iter()
            .filter(|tracked| tracked.write_error.as_ref().is_some_and(|it| it.class.is_none()));
        contested.map(TrackedWrite::expires_at).min()
    }

    /// The error to show. One that needs a person comes first.
    pub fn write_error(&self) -> Option<&WriteError> {
        self.0
            .iter()
            .filter_map(|tracked| tracked.write_error.as_ref())
            .min_by_key(|write_error| write_error.blocker().is_none())
    }

    /// The messages of the other errors that need a person, for which the status has no room.
    pub fn hidden_blockers(&self) -> Vec<String> {
        let errors = self.0.iter().filter_map(|tracked| tracked.write_error.as_ref());
        let hidden = errors.filter(|it| it.blocker().is_some() && Some(*it) != self.write_error());
        hidden.map(|it| it.message.clone()).collect()
    }

    /// Whether a write that is still wanted has failed in a way that leaves its outcome unknown.
    pub fn has_unanswered_write(&self) -> bool {
        self.0
            .iter()
            .any(|tracked| tracked.has_failed_with(ErrorClass::Retriable))
    }

    /// The same for the write to `key`.
    pub fn is_unanswered(&self, key: &WriteKey) -> bool {
        self.0
            .iter()
            .any(|tracked| tracked.key == *key && tracked.has_failed_with(ErrorClass::Retriable))
    }

    /// Whether the last write to `key` was refused for good.
    pub fn is_denied(&self, key: &WriteKey) -> bool {
        self.0
            .iter()
            .any(|tracked| tracked.key == *key && tracked.has_failed_with(ErrorClass::Terminal))
    }

    /// Whether writes to the workloads are failing, for a reason that has nothing to do with their revision.
    pub fn workload_writes_are_failing(&self) -> bool {
        let workloads = self
            .0
            .iter()
            .filter(|tracked| matches!(tracked.key, WriteKey::Target | WriteKey::Primary));
        let mut classes = workloads.filter_map(|tracked| tracked.write_error.as_ref()?.class);
        classes.any(|class| matches!(class, ErrorClass::Retriable | ErrorClass::Blocked))
    }

    pub fn denial(&self) -> Option<Denial> {
        let mut write_errors = self.0.iter().filter_map(|tracked| tracked.write_error.as_ref());
        write_errors.find_map(|write_error| {
            if write_error.class != Some(ErrorClass::Terminal) {
                return None;
            }
            let run = write_error.run_to_fail?;
            Some(Denial {
                run,
                message: write_error.message.clone(),
            })
        })
    }

    /// The entry for the key of `write`. It is replaced unless it is recent and has the same intent.
    fn entry_for(&mut self, write: &Write, now: Timestamp) -> &mut TrackedWrite {
        let (key, intent) = (write.key.clone(), write.intent);
        self.0
            .retain(|it| it.key != key || (it.intent == intent && now < it.expires_at()));
        let index = self.0.iter().position(|tracked| tracked.key == key).unwrap_or_else(|| {
            // These are kept for every Canary, so none gets spare room.
            self.0.reserve_exact(1);
            self.0.push(TrackedWrite {
                key,
                intent,
                at: now,
                failures: 0,
                conflicts: 0,
                successes: 0,
                not_before: now,
                drift_policy: write.drift_policy,
                reply: None,
                write_error: None,
            });
            self.0.len() - 1
        });
        self.0[index].at = now;
        &mut self.0[index]
    }
}

/// How long to wait after an error of this class that follows `earlier_failures` others.
pub(super) fn retry_delay(class: ErrorClass, earlier_failures: u32) -> Duration {
    match class {
        ErrorClass::Conflict => earlier_failures
            .checked_sub(IMMEDIATE_CONFLICT_RETRIES)
            .map_or(Duration::ZERO, backoff),
        ErrorClass::Retriable | ErrorClass::Terminal | ErrorClass::Blocked => backoff(earlier_failures),
    }
}

fn backoff(doublings: u32) -> Duration {
    serin_runtime::backoff::doubled(FIRST_DELAY, doublings, LONGEST_DELAY)
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn write(desired: &str, run: Option<u32>) -> Write {
        Write {
            run,
            ..Write::new(WriteKey::Target, "Deployment web", &desired)
        }
    }

    #[test]
    fn a_failing_write_does_not_delay_another_intent_for_the_same_object() {
        let mut write_tracker = WriteTracker::default();
        write_tracker.failed(&write("raise", None), &ApiError::retriable("busy"), NOW);
        assert!(write_tracker.backs_off_until(&write("raise", None), NOW).is_some());
        assert_eq!(write_tracker.backs_off_until(&write("roll back", None), NOW), None);
    }

    #[test]
    fn a_conflict_is_retried_at_once_and_is_not_reported() {
        let mut write_tracker = WriteTracker::default();
        assert_eq!(
            write_tracker.failed(&write("a", Some(1)), &ApiError::new(ErrorClass::Conflict, "stale"), NOW),
            NOW
        );
        assert_eq!(write_tracker.write_error(), None);
    }

    #[test]
    fn a_series_of_errors_keeps_its_first_message_until_the_write_is_not_wanted() {
        let mut write_tracker = WriteTracker::default();
        write_tracker.failed(&write("a", Some(1)), &ApiError::retriable("first"), NOW);
        write_tracker.failed(&write("a", Some(1)), &ApiError::retriable("second"), NOW);
        assert_eq!(
            write_tracker.write_error().unwrap().message,
            "Deployment web cannot be written: first"
        );
        assert_eq!(write_tracker.denial(), None);
        write_tracker.clear_resolved_errors(&[], NOW);
        assert_eq!(write_tracker.write_error(), None);
    }

    #[test]
    fn a_denial_fails_its_run_unless_the_write_keeps_traffic_safe() {
        for run in [Some(7), None] {
            let mut write_tracker = WriteTracker::default();
            write_tracker.failed(&write("a", run), &ApiError::new(ErrorClass::Terminal, "no"), NOW);
            assert_eq!(write_tracker.denial().map(|denial| denial.run), run);
            assert_eq!(write_tracker.write_error().unwrap().blocker().is_some(), run.is_none());
        }
    }

    #[test]
    fn a_denial_that_lasts_fails_whichever_run_meets_it() {
        let mut write_tracker = WriteTracker::default();
        for run in [Some(1), None, Some(2)] {
            write_tracker.failed(&write("a", run), &ApiError::new(ErrorClass::Terminal, "no"), NOW);
            assert_eq!(write_tracker.denial().map(|denial| denial.run), run);
        }
    }

    #[test]
    fn a_conflict_after_an_outage_is_retried_at_once() {
        let (mut write_tracker, write) = (WriteTracker::default(), write("a", None));
        for _ in 0..20 {
            write_tracker.failed(&write, &ApiError::retriable("down"), NOW);
        }
        assert_eq!(
            write_tracker.failed(&write, &ApiError::new(ErrorClass::Conflict, "stale"), NOW),
            NOW
        );
    }

    #[test]
    fn a_refusal_that_another_keeps_out_of_the_status_is_told_apart() {
        let (mut write_tracker, denial) = (WriteTracker::default(), ApiError::new(ErrorClass::Terminal, "no"));
        write_tracker.failed(&write("a", None), &denial, NOW);
        assert!(write_tracker.hidden_blockers().is_empty());
        write_tracker.failed(&Write::new(WriteKey::History, "The history", &()), &denial, NOW);
        assert_eq!(write_tracker.hidden_blockers(), ["The history cannot be written: no"]);
    }

    #[test]
    fn a_users_route_that_is_reset_once_in_each_long_step_is_reported_and_then_left_alone() {
        let minutes = |count: u32| after(NOW, Duration::from_secs(60) * count);
        let repair = Write {
            drift_policy: DriftPolicy::for_route(Duration::from_secs(300), true),
            ..write("a", None)
        };
        let mut write_tracker = WriteTracker::default();
        (0..=IMMEDIATE_REPAIRS).for_each(|reset| write_tracker.succeeded(&repair, None, minutes(2 * reset)));
        assert_eq!(
            write_tracker.write_error().unwrap().blocker().unwrap().reason,
            Blocker::CONTESTED
        );
        assert!(
            write_tracker
                .backs_off_until(&repair, minutes(2 * IMMEDIATE_REPAIRS + 3))
                .is_some()
        );
    }

    #[test]
    fn a_write_that_keeps_being_undone_is_slowed_and_reported_until_it_stands() {
        let (mut write_tracker, repair) = (WriteTracker::default(), write("a", None));
        for _ in 0..=IMMEDIATE_REPAIRS {
            assert_eq!(
                (write_tracker.backs_off_until(&repair, NOW), write_tracker.write_error()),
                (None, None)
            );
            write_tracker.succeeded(&repair, None, NOW);
        }
        assert!(write_tracker.backs_off_until(&repair, NOW).is_some());
        let expires_at = write_tracker.clear_resolved_errors(&[], NOW).unwrap();
        assert_eq!(
            write_tracker.write_error().unwrap().blocker().unwrap().reason,
            Blocker::CONTESTED
        );
        write_tracker.clear_resolved_errors(&[], expires_at);
        assert_eq!(write_tracker.write_error(), None);
    }
}
