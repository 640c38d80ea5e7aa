//! Which faults are injected, and how often.

use std::{collections::BTreeMap, num::NonZeroU32, time::Duration};

use fastrand::Rng;
use serin_api::Kind;
use serin_runtime::Rate;
use tokio::time::Instant;

use crate::world::World;

/// The number of faults is limited, since the operator cannot be required to finish while they go on.
const FAULTS_PER_ACT: u32 = 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    /// The operator crashes just after a write took effect.
    Crash,
    /// The same, and it stays down for longer than the progress deadline.
    LongCrash,
    /// A call fails and has no effect.
    Refused,
    /// Every call fails for a while, with no effect.
    Outage,
    /// A call takes effect, and the operator is told that it failed.
    LostReply,
    /// A write fails, and takes effect afterwards.
    LateWrite,
    /// A reply arrives after events that are newer than it.
    SlowReply,
    /// One kind's events are delayed, so that other kinds' and replies overtake them.
    StaleWatch,
    /// One kind's events are lost until it is listed again.
    BrokenWatch,
    /// A list brings some of its objects, and then nothing for a long time.
    HungList,
    /// A process that has a standby stops for a while, as it makes a write. One of a Canary lands only when it thaws.
    Frozen,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::Crash,
        Self::LongCrash,
        Self::Refused,
        Self::Outage,
        Self::LostReply,
        Self::LateWrite,
        Self::SlowReply,
        Self::StaleWatch,
        Self::BrokenWatch,
        Self::HungList,
        Self::Frozen,
    ];
}

/// The default has none.
#[derive(Clone, Debug, Default)]
pub(crate) struct FaultSchedule {
    /// A fault with the value `n` occurs at one in `n` of the points where it can.
    odds: BTreeMap<Fault, u32>,
    /// How many faults were injected since the last act.
    spent: u32,
    /// A rate limit on calls, so low that reconciliations have to wait for it.
    pub rate: Option<Rate>,
}

impl FaultSchedule {
    /// About half of the faults are left out, since with all of them at once the severe ones mask the subtle ones.
    pub fn any(rng: &mut Rng) -> Self {
        let odds = |fault| Some((fault, *[8, 25, 80].get(rng.usize(..6))?));
        let fault_schedule = Self::of(Fault::ALL.into_iter().filter_map(odds));
        if rng.u8(..4) == 0 {
            fault_schedule.with_low_rate()
        } else {
            fault_schedule
        }
    }

    pub fn with_low_rate(self) -> Self {
        let rate = NonZeroU32::new(5).map(|per_second| Rate {
            per_second,
            burst: NonZeroU32::MIN,
        });
        Self { rate, ..self }
    }

    pub fn of(odds: impl IntoIterator<Item = (Fault, u32)>) -> Self {
        Self {
            odds: odds.into_iter().collect(),
            spent: 0,
            rate: None,
        }
    }

    pub fn reset_fault_count(&mut self) {
        self.spent = 0;
    }
}

impl World {
    /// Picks which of `faults`, if any, affects a call or watch of `kind`.
    pub(super) fn pick_fault(&mut self, faults: &[Fault], kind: Kind) -> Option<Fault> {
        let Self {
            fault_schedule, rng, ..
        } = self;
        let occurs = |fault: &Fault| fault_schedule.odds.get(fault).is_some_and(|odds| rng.u32(..*odds) == 0);
        let fault = faults
            .iter()
            .copied()
            .find(occurs)
            .filter(|_| fault_schedule.spent < FAULTS_PER_ACT)?;
        self.fault_schedule.spent += 1;
        self.coverage.count("faults", fault);
        self.note(|| format!("FAULT {fault:?} on {}", kind.name));
        Some(fault)
    }

    /// Notes that a fault or an act lasts for `span`, and returns when it ends. Until then the cluster is not at rest,
    /// and a rollback is not timed.
    pub fn note_activity_for(&mut self, span: Duration) -> Instant {
        let end = Instant::now() + span;
        self.last_activity = self.last_activity.max(end);
        self.disturbed_until = self.disturbed_until.max(end);
        end
    }

    /// How long a fault lasts, which is up to `seconds`.
    pub(super) fn fault_duration(&mut self, seconds: u64) -> Duration {
        Duration::from_millis(self.rng.u64(1..=seconds * 1000))
    }

    /// How long a message takes when nothing is wrong.
    pub(super) fn latency(&mut self) -> Duration {
        Duration::from_millis(self.rng.u64(1..=10))
    }
}
