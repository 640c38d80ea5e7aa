//! The rules for a workload that is updated in place.
//!
//! | Promise | Rule |
//! |---|---|
//! | P1 | A ready pod is stopped, or given to the controller to replace, only while all the others stay ready. |
//! | P2 | An edit of the template reaches no pod by itself. |
//! | P2, P3 | The last pod on the promoted version is given up only for one that passed analysis. |

use std::time::Duration;

use crate::{Breach, Side, Violation};

/// A pod that is not being deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodState<V> {
    /// What it runs.
    pub version: V,
    /// Whether it is ready.
    pub is_ready: bool,
}

/// A StatefulSet at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StatefulSetState<V> {
    /// Time since any fixed origin.
    pub at: Duration,
    /// What its template says.
    pub latest: V,
    /// What a pod before the partition comes back as.
    pub current: V,
    /// How many pods the controller leaves alone.
    pub partition: usize,
    /// One entry for each replica, in the order of their ordinals.
    pub pods: Vec<Option<PodState<V>>>,
}

impl<V: PartialEq> StatefulSetState<V> {
    /// How many pods may be given a version that has not been promoted.
    fn updatable(&self) -> usize {
        if self.latest == self.current {
            0
        } else {
            self.pods.len().saturating_sub(self.partition)
        }
    }

    /// The ready pods that the controller will not replace.
    fn ready_pods_that_stay(&self) -> u32 {
        let stays = |index, pod: &PodState<V>| pod.is_ready && (index < self.partition || pod.version == self.latest);
        self.pods
            .iter()
            .enumerate()
            .filter(|(index, pod)| pod.as_ref().is_some_and(|pod| stays(*index, pod)))
            .count() as u32
    }
}

/// Watches one StatefulSet for breaches of P1 to P3.
#[derive(Clone, Debug)]
pub struct InPlaceMonitor<V> {
    last: Option<StatefulSetState<V>>,
    promotable: Vec<V>,
}

impl<V> Default for InPlaceMonitor<V> {
    fn default() -> Self {
        Self {
            last: None,
            promotable: Vec::new(),
        }
    }
}

impl<V: Clone + PartialEq> InPlaceMonitor<V> {
    /// Notes that `version` passed its analysis, or was allowed to skip it.
    pub fn passed(&mut self, version: V) {
        if !self.promotable.contains(&version) {
            self.promotable.push(version);
        }
    }

    /// Judges the change from the last moment. The first is taken as given.
    #[must_use]
    pub fn observe(&mut self, now: StatefulSetState<V>) -> Option<Violation<V>> {
        let breach = self.last.as_ref().and_then(|before| self.breach(before, &now));
        let violation = breach.map(|(side, breach)| Violation {
            at: now.at,
            side,
            breach,
        });
        self.accept(now);
        violation
    }

    /// Records a change that is not the operator's doing.
    pub fn accept(&mut self, now: StatefulSetState<V>) {
        self.last = Some(now);
    }

    fn breach(&self, before: &StatefulSetState<V>, now: &StatefulSetState<V>) -> Option<(Side, Breach<V>)> {
        let (left, needed) = (now.ready_pods_that_stay(), now.pods.len().saturating_sub(1) as u32);
        let updates_last_pod = now.updatable() == now.pods.len() && now.updatable() > before.updatable();
        if before.latest != now.latest && now.updatable() > 0 {
            Some((Side::Candidate, Breach::Unheld(now.latest.clone())))
        } else if updates_last_pod && !self.promotable.contains(&now.latest) {
            Some((Side::Stable, Breach::Unanalysed(now.latest.clone())))
        } else {
            (left < before.ready_pods_that_stay() && left < needed)
                .then_some((Side::Stable, Breach::Dip { left, needed }))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each digit is a ready pod of that version, and anything else a pod that is missing.
    fn stateful_set(latest: char, partition: usize, pods: &str) -> StatefulSetState<char> {
        let pods = pods.chars().map(|version| {
            version.is_numeric().then_some(PodState {
                version,
                is_ready: true,
            })
        });
        StatefulSetState {
            at: Duration::ZERO,
            latest,
            current: '1',
            partition,
            pods: pods.collect(),
        }
    }

    fn judge(before: StatefulSetState<char>, now: StatefulSetState<char>) -> Option<Breach<char>> {
        let mut monitor = InPlaceMonitor::default();
        monitor.passed('3');
        monitor.accept(before);
        monitor.observe(now).map(|violation| violation.breach)
    }

    #[test]
    fn one_pod_goes_at_a_time_in_either_direction() {
        let dip = Some(Breach::Dip { left: 2, needed: 3 });
        assert_eq!(judge(stateful_set('2', 3, "1112"), stateful_set('2', 2, "1112")), None);
        assert_eq!(judge(stateful_set('2', 3, "111-"), stateful_set('2', 2, "111-")), dip);
        assert_eq!(judge(stateful_set('2', 4, "1111"), stateful_set('2', 2, "1111")), dip);
        assert_eq!(judge(stateful_set('2', 9, "1122"), stateful_set('2', 9, "11-2")), None);
        assert_eq!(judge(stateful_set('2', 9, "11-2"), stateful_set('2', 9, "11--")), dip);
    }

    #[test]
    fn an_edit_must_come_with_a_partition_that_holds_it() {
        assert_eq!(judge(stateful_set('2', 3, "1112"), stateful_set('3', 9, "1112")), None);
        assert_eq!(
            judge(stateful_set('2', 3, "1112"), stateful_set('3', 3, "1112")),
            Some(Breach::Unheld('3'))
        );
    }

    #[test]
    fn the_last_old_pod_goes_only_for_a_version_that_passed() {
        assert_eq!(judge(stateful_set('3', 1, "13"), stateful_set('3', 0, "13")), None);
        assert_eq!(
            judge(stateful_set('2', 1, "12"), stateful_set('2', 0, "12")),
            Some(Breach::Unanalysed('2'))
        );
    }
}
