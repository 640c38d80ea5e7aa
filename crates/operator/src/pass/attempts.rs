//! The recent fate of each write, which decides when it may be made again.
//!
//! Each object backs off by itself, and only for the same intent, so no failing write delays a rollback.

use std::{cell::LazyCell, fmt::Debug, time::Duration};

use jiff::Timestamp;
use serin_release::Denial;

use crate::{
    cache::{Compact, hash},
    cluster::{Address, ApiError, ErrorClass},
    report::Blocker,
};

const FIRST_DELAY: Duration = Duration::from_millis(250);
const LONGEST_DELAY: Duration = Duration::from_secs(15);

/// Conflicts are retried at once this many times. More than that is a fight, or a cache that cannot catch up.
const FREE_CONFLICTS: u32 = 5;

/// A write that is undone is made again at once this many times, and then counts as contested.
const FREE_REPAIRS: u32 = 4;

/// How to deal with someone who undoes a write.
#[derive(Clone, Copy, Debug)]
pub(super) struct Contest {
    /// The seconds for which the write must stand to have won.
    peace: u32,
    /// Whether it is then only tried now and again, to learn if it would stand.
    yields: bool,
}

impl Contest {
    pub const USUAL: Self = Self { peace: 60, yields: false };

    /// For a route, which has not won until it has stood for a whole step.
    pub fn for_route(step: Duration, is_users: bool) -> Self {
        let step = u32::try_from(step.as_secs()).unwrap_or(u32::MAX);
        Self { peace: Self::USUAL.peace.max(step), yields: is_users }
    }

    fn peace(self) -> Duration {
        Duration::from_secs(self.peace.into())
    }
}

/// What is written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Slot {
    /// What a Service, route, autoscaler or copy of config is for.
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

/// Identifies what a write is meant to achieve, whatever it finds. It is never stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Intent(u64);

pub(super) fn intent(wish: &impl Debug) -> Intent {
    Intent(hash(&format!("{wish:?}")))
}

/// One write that a pass wants.
#[derive(Clone, Debug)]
pub(super) struct Write {
    pub slot: Slot,
    pub intent: Intent,
    /// Such as `Service web`.
    pub what: String,
    /// The run that fails if this is denied. With none, it keeps traffic safe and is tried for ever.
    pub run: Option<u32>,
    pub contest: Contest,
}

impl Write {
    /// A write whose denial fails no run.
    pub fn new(slot: Slot, what: impl ToString, wish: &impl Debug) -> Self {
        Self { slot, intent: intent(wish), what: what.to_string(), run: None, contest: Contest::USUAL }
    }

    /// A write to the object at `address` whose denial fails no run.
    pub fn of(address: &Address, wish: &impl Debug) -> Self {
        Self::new(Slot::Spec(address.clone()), address, wish)
    }
}

/// Why a wanted write is not in effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Trouble {
    /// `None` when the write succeeds, but someone keeps undoing it.
    pub class: Option<ErrorClass>,
    pub message: String,
    fails: Option<u32>,
}

impl Trouble {
    pub fn blocker(&self) -> Option<Blocker> {
        let reason = match self.class {
            None => Blocker::CONTESTED,
            Some(ErrorClass::Blocked) => Blocker::CLUSTER,
            Some(ErrorClass::Terminal) if self.fails.is_none() => Blocker::DENIED,
            Some(_) => return None,
        };
        Some(Blocker::new(reason, &self.message))
    }
}

#[derive(Debug, Default)]
pub(super) struct Attempts(Vec<Attempt>);

#[derive(Debug)]
struct Attempt {
    slot: Slot,
    intent: Intent,
    at: Timestamp,
    failures: u32,
    successes: u32,
    not_before: Timestamp,
    contest: Contest,
    reply: Option<u64>,
    trouble: Option<Trouble>,
}

impl Attempt {
    fn won_at(&self) -> Timestamp {
        after(self.at, self.contest.peace())
    }
}

impl Attempts {
    /// The time before which `write` may not be made, if that is after `now`.
    pub fn held_until(&self, write: &Write, now: Timestamp) -> Option<Timestamp> {
        let attempt = self.0.iter().find(|attempt| attempt.slot == write.slot && attempt.intent == write.intent)?;
        Some(attempt.not_before).filter(|time| *time > now)
    }

    /// Whether `live` is what the server made of this intent, defaults and other people's webhooks included.
    ///
    /// An intent is costly to work out, and after a start there is no reply to compare it with.
    pub fn is_reply(&self, intent: impl FnOnce() -> Intent, live: &Compact) -> bool {
        let (intent, live) = (LazyCell::new(intent), LazyCell::new(|| hash(live)));
        self.0.iter().any(|attempt| attempt.reply.is_some_and(|reply| reply == *live) && attempt.intent == *intent)
    }

    pub fn succeeded(&mut self, write: &Write, reply: Option<&Compact>, now: Timestamp) {
        let attempt = self.begin(write, now);
        (attempt.failures, attempt.trouble, attempt.reply) = (0, None, reply.map(hash));
        attempt.successes = attempt.successes.saturating_add(1);
        if let Some(excess) = attempt.successes.checked_sub(FREE_REPAIRS + 1) {
            let rest =
                if write.contest.yields { write.contest.peace() * 3 / 4 } else { backoff(excess.saturating_add(2)) };
            attempt.not_before = after(now, rest);
            let advice = "have it ignore the fields that serin manages";
            let message = format!("{} is contested: something keeps undoing serin's writes; {advice}", write.what);
            attempt.trouble = Some(Trouble { class: None, message, fails: None });
        }
    }

    /// Returns when to try again.
    pub fn failed(&mut self, write: &Write, api_error: &ApiError, now: Timestamp) -> Timestamp {
        let attempt = self.begin(write, now);
        attempt.not_before = after(now, retry_delay(api_error.class, attempt.failures));
        attempt.failures = attempt.failures.saturating_add(1);
        // A spell keeps its first words, or each retry would rewrite the status.
        let same_spell = attempt.trouble.as_ref().is_some_and(|trouble| trouble.class == Some(api_error.class));
        if api_error.class != ErrorClass::Conflict && !same_spell {
            let message = format!("{} cannot be written: {api_error}", write.what);
            attempt.trouble = Some(Trouble { class: Some(api_error.class), message, fails: write.run });
        }
        attempt.not_before
    }

    /// Ends the troubles of writes that are no longer `wanted`. Returns when a contest will have been won.
    pub fn settle(&mut self, wanted: &[Slot], now: Timestamp) -> Option<Timestamp> {
        for attempt in self.0.iter_mut().filter(|attempt| !wanted.contains(&attempt.slot)) {
            let has_won = now >= attempt.won_at();
            attempt.trouble.take_if(|trouble| trouble.class.is_some() || has_won);
        }
        let contested = self.0.iter().filter(|attempt| attempt.trouble.as_ref().is_some_and(|it| it.class.is_none()));
        contested.map(Attempt::won_at).min()
    }

    /// The trouble to show. One that needs a person comes first.
    pub fn trouble(&self) -> Option<&Trouble> {
        self.0.iter().filter_map(|attempt| attempt.trouble.as_ref()).min_by_key(|trouble| trouble.blocker().is_none())
    }

    /// Whether the last write to `slot` was refused for good.
    pub fn is_denied(&self, slot: &Slot) -> bool {
        let is_denial = |trouble: &Trouble| trouble.class == Some(ErrorClass::Terminal);
        self.0.iter().any(|attempt| attempt.slot == *slot && attempt.trouble.as_ref().is_some_and(is_denial))
    }

    /// Whether pods cannot be asked for just now, through no fault of their revision.
    pub fn hinder_workloads(&self) -> bool {
        let workloads = self.0.iter().filter(|attempt| matches!(attempt.slot, Slot::Target | Slot::Primary));
        let mut classes = workloads.filter_map(|attempt| attempt.trouble.as_ref()?.class);
        classes.any(|class| matches!(class, ErrorClass::Retriable | ErrorClass::Blocked))
    }

    pub fn denial(&self) -> Option<Denial> {
        let mut troubles = self.0.iter().filter_map(|attempt| attempt.trouble.as_ref());
        troubles.find_map(|trouble| {
            let run = trouble.fails.filter(|_| trouble.class == Some(ErrorClass::Terminal))?;
            Some(Denial { run, message: trouble.message.clone() })
        })
    }

    /// The slot's attempt, made anew unless it is a recent one of the same intent.
    fn begin(&mut self, write: &Write, now: Timestamp) -> &mut Attempt {
        let (slot, intent) = (write.slot.clone(), write.intent);
        self.0.retain(|it| it.slot != slot || (it.intent == intent && now < it.won_at()));
        let index = self.0.iter().position(|attempt| attempt.slot == slot).unwrap_or_else(|| {
            // These are kept for every Canary, so none gets spare room.
            self.0.reserve_exact(1);
            self.0.push(Attempt {
                slot,
                intent,
                at: now,
                failures: 0,
                successes: 0,
                not_before: now,
                contest: write.contest,
                reply: None,
                trouble: None,
            });
            self.0.len() - 1
        });
        self.0[index].at = now;
        &mut self.0[index]
    }
}

/// How long to wait after a fault of this class that follows so many others.
pub(super) fn retry_delay(class: ErrorClass, earlier_failures: u32) -> Duration {
    match class {
        ErrorClass::Conflict => earlier_failures.checked_sub(FREE_CONFLICTS).map_or(Duration::ZERO, backoff),
        ErrorClass::Retriable | ErrorClass::Terminal | ErrorClass::Blocked => backoff(earlier_failures),
    }
}

fn backoff(doublings: u32) -> Duration {
    crate::backoff::doubled(FIRST_DELAY, doublings, LONGEST_DELAY)
}

fn after(time: Timestamp, delay: Duration) -> Timestamp {
    time.checked_add(delay).unwrap_or(time)
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn write(wish: &str, run: Option<u32>) -> Write {
        Write { run, ..Write::new(Slot::Target, "Deployment web", &wish) }
    }

    #[test]
    fn a_failing_write_does_not_delay_another_intent_for_the_same_object() {
        let mut attempts = Attempts::default();
        attempts.failed(&write("raise", None), &ApiError::retriable("busy"), NOW);
        assert!(attempts.held_until(&write("raise", None), NOW).is_some());
        assert_eq!(attempts.held_until(&write("roll back", None), NOW), None);
    }

    #[test]
    fn a_conflict_is_retried_at_once_and_is_nobodys_trouble() {
        let mut attempts = Attempts::default();
        assert_eq!(attempts.failed(&write("a", Some(1)), &ApiError::new(ErrorClass::Conflict, "stale"), NOW), NOW);
        assert_eq!(attempts.trouble(), None);
    }

    #[test]
    fn a_spell_of_errors_is_one_trouble_that_ends_when_the_write_is_not_wanted() {
        let mut attempts = Attempts::default();
        attempts.failed(&write("a", Some(1)), &ApiError::retriable("first"), NOW);
        attempts.failed(&write("a", Some(1)), &ApiError::retriable("second"), NOW);
        assert_eq!(attempts.trouble().unwrap().message, "Deployment web cannot be written: first");
        assert_eq!(attempts.denial(), None);
        attempts.settle(&[], NOW);
        assert_eq!(attempts.trouble(), None);
    }

    #[test]
    fn a_denial_fails_its_run_unless_the_write_keeps_traffic_safe() {
        for run in [Some(7), None] {
            let mut attempts = Attempts::default();
            attempts.failed(&write("a", run), &ApiError::new(ErrorClass::Terminal, "no"), NOW);
            assert_eq!(attempts.denial().map(|denial| denial.run), run);
            assert_eq!(attempts.trouble().unwrap().blocker().is_some(), run.is_none());
        }
    }

    #[test]
    fn a_users_route_that_is_reset_once_in_each_long_step_is_reported_and_then_left_alone() {
        let minutes = |count: u32| after(NOW, Duration::from_secs(60) * count);
        let repair = Write { contest: Contest::for_route(Duration::from_secs(300), true), ..write("a", None) };
        let mut attempts = Attempts::default();
        (0..=FREE_REPAIRS).for_each(|reset| attempts.succeeded(&repair, None, minutes(2 * reset)));
        assert_eq!(attempts.trouble().unwrap().blocker().unwrap().reason, Blocker::CONTESTED);
        assert!(attempts.held_until(&repair, minutes(2 * FREE_REPAIRS + 3)).is_some());
    }

    #[test]
    fn a_write_that_keeps_being_undone_is_slowed_and_reported_until_it_stands() {
        let (mut attempts, repair) = (Attempts::default(), write("a", None));
        for _ in 0..=FREE_REPAIRS {
            assert_eq!((attempts.held_until(&repair, NOW), attempts.trouble()), (None, None));
            attempts.succeeded(&repair, None, NOW);
        }
        assert!(attempts.held_until(&repair, NOW).is_some());
        let won = attempts.settle(&[], NOW).unwrap();
        assert_eq!(attempts.trouble().unwrap().blocker().unwrap().reason, Blocker::CONTESTED);
        attempts.settle(&[], won);
        assert_eq!(attempts.trouble(), None);
    }
}
