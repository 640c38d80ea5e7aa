//! The breaches that are known, and how often each may occur. docs/reliability.md describes them as known gaps.
//!
//! Each is an exception to a promise. A ceiling may be lowered, and is raised only if the seeds have come to try
//! something new.

use std::{collections::BTreeMap, fmt};

/// The number of seeds for which the ceilings are given.
const FULL_RUN: f64 = 100_000.0;

/// How many seeds of each class are named, for someone to read their traces.
const EXAMPLES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Excuse {
    /// Pods changed between their confirmation and the write, or a DaemonSet's status counted one that was stopping.
    PodsChangedAfterCheck,
    /// A route was edited between its confirmation and the write.
    RouteChangedAfterCheck,
    /// A StatefulSet's pod went just before another was given up.
    UnseenEviction,
    /// Pods that their user or its autoscaler had started were stopped.
    UsersPodsStopped,
    /// In a split by pods, those that an edit had reached were taken out of work while the primary was short of its own.
    EditedPodsStopped,
    /// A hand-back or a rollback gave up on a primary that had stalled, or could not be written until its deadline.
    PrimaryMissedDeadline,
    /// A hand-back left the pool while its primary was growing again.
    HandBackFromGrowingPrimary,
    /// A run began with too small a primary, whose size hid the load.
    LoadUnderestimated,
    /// Config was changed and put back unseen.
    UnseenConfigEdit,
    /// The promoted template was deleted, and then needed.
    PromotedTemplateLost,
    /// An object was created after its Canary's deletion, and was left behind or ran again.
    LateCreate,
    /// A foreground deletion came before its objects had lost their owner references.
    EarlyForegroundDeletion,
}

impl Excuse {
    /// The most breaches of this class in 100,000 seeds.
    fn ceiling(self) -> u32 {
        match self {
            Self::PodsChangedAfterCheck => 130,
            Self::RouteChangedAfterCheck => 15,
            Self::UnseenEviction => 60,
            Self::UsersPodsStopped => 100,
            Self::EditedPodsStopped => 20,
            Self::PrimaryMissedDeadline => 10,
            Self::HandBackFromGrowingPrimary => 5,
            Self::LoadUnderestimated => 15,
            Self::UnseenConfigEdit => 5,
            Self::PromotedTemplateLost => 65,
            Self::LateCreate => 15,
            Self::EarlyForegroundDeletion => 35,
        }
    }

    /// The most in so many `seeds`: their share of the ceiling, and room for chance that shrinks to none in a full run.
    fn allowed_in(self, seeds: u64) -> u64 {
        let share = seeds as f64 / FULL_RUN;
        let expected = f64::from(self.ceiling()) * share;
        let deviation = (expected * (1.0 - share).max(0.0)).sqrt();
        // One seed may have two breaches of a class.
        ((expected + 4.0 * deviation).ceil() as u64).max(self.ceiling().min(2).into())
    }
}

/// The seed of each breach that was excused, by its class.
#[derive(Default)]
pub(crate) struct Excused(BTreeMap<Excuse, Vec<u64>>);

impl Excused {
    pub fn add(&mut self, seed: u64, excuses: &[Excuse]) {
        for excuse in excuses {
            let seeds = self.0.entry(*excuse).or_default();
            seeds.insert(seeds.partition_point(|other| *other < seed), seed);
        }
    }

    /// Names each class that is above its ceiling, for a run of so many `seeds`.
    pub fn above_ceiling(&self, seeds: u64) -> Vec<String> {
        let counts = self.0.iter().map(|(excuse, found)| (excuse, found.len() as u64));
        counts
            .map(|(excuse, count)| (excuse, count, excuse.allowed_in(seeds)))
            .filter(|(_, count, allowed)| count > allowed)
            .map(|(excuse, count, allowed)| {
                format!("{excuse:?} was excused {count} times, where {allowed} are allowed")
            })
            .collect()
    }
}

impl fmt::Display for Excused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "excused: {}", self.0.values().map(Vec::len).sum::<usize>())?;
        for (excuse, seeds) in &self.0 {
            let examples = &seeds[..seeds.len().min(EXAMPLES)];
            writeln!(f, "{:>12}  {excuse:?}, as in seeds {examples:?}", seeds.len())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLASS: Excuse = Excuse::PodsChangedAfterCheck;

    fn is_above_ceiling(breaches: u32, seeds: u64) -> bool {
        let mut excused = Excused::default();
        excused.add(7, &vec![CLASS; breaches as usize]);
        !excused.above_ceiling(seeds).is_empty()
    }

    #[test]
    fn a_full_run_fails_with_one_breach_above_the_ceiling() {
        assert!(!is_above_ceiling(CLASS.ceiling(), 100_000));
        assert!(is_above_ceiling(CLASS.ceiling() + 1, 100_000));
    }

    #[test]
    fn a_short_run_has_room_for_chance_and_not_for_the_whole_ceiling() {
        assert!(!is_above_ceiling(CLASS.ceiling() / 10 + 2, 10_000));
        assert!(is_above_ceiling(CLASS.ceiling() / 2, 10_000));
    }
}
