//! The StatefulSet controller under `RollingUpdate`. Its pods are objects, so it only says which to create and delete.

use serde_json::{Value, json};

/// A StatefulSet and its pods.
#[derive(Clone, Debug)]
pub struct StatefulSet<'a> {
    /// How many pods it asks for.
    pub replicas: u32,
    /// Pods with a lower ordinal are not updated.
    pub partition: u32,
    /// Whether its `podManagementPolicy` is `OrderedReady`.
    pub is_ordered: bool,
    /// The revision of a pod before the partition.
    pub current: &'a str,
    /// The revision of its template.
    pub latest: &'a str,
    /// Its own pods, by ordinal.
    pub pods: Vec<Option<Pod<'a>>>,
}

/// A pod of a StatefulSet.
#[derive(Clone, Copy, Debug)]
pub struct Pod<'a> {
    /// What it runs.
    pub revision: &'a str,
    /// Whether its node calls it ready, which it may do while the pod stops.
    pub is_ready: bool,
    /// Whether it has been deleted.
    pub is_stopping: bool,
}

/// What the controller does to the pod with an ordinal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'a> {
    /// Creates it, on this revision.
    Create(u32, &'a str),
    /// Deletes it.
    Delete(u32),
}

impl Pod<'_> {
    fn is_available(self) -> bool {
        self.is_ready && !self.is_stopping
    }
}

impl<'a> StatefulSet<'a> {
    fn pod(&self, ordinal: u32) -> Option<Pod<'a>> {
        *self.pods.get(ordinal as usize)?
    }

    /// What one reconciliation does. Under `OrderedReady`, each pod waits for those before it.
    pub fn actions(&self) -> Vec<Action<'a>> {
        let mut actions = Vec::new();
        for ordinal in 0..self.replicas {
            if self.pod(ordinal).is_none() {
                let is_held = ordinal < self.partition;
                actions.push(Action::Create(
                    ordinal,
                    if is_held { self.current } else { self.latest },
                ));
            }
            if self.is_ordered && !self.pod(ordinal).is_some_and(Pod::is_available) {
                return actions;
            }
        }
        let surplus = self.replicas..self.pods.len() as u32;
        for ordinal in surplus.rev().filter(|ordinal| self.pod(*ordinal).is_some()) {
            actions.push(Action::Delete(ordinal));
            if self.is_ordered {
                return actions;
            }
        }
        let is_done = |pod: Pod| pod.revision == self.latest && pod.is_available();
        let mut updatable = (self.partition..self.replicas).rev();
        if let Some(next) = updatable.find(|ordinal| !self.pod(*ordinal).is_some_and(is_done))
            && self.pod(next).is_some_and(|pod| pod.revision != self.latest)
        {
            actions.push(Action::Delete(next));
        }
        actions
    }

    /// Its status as of `generation`. Like the real one, it counts a pod that is stopping as available.
    pub fn status(&self, generation: &Value) -> Value {
        let pods = || self.pods.iter().flatten();
        let pods_on = |revision| {
            pods()
                .filter(|pod| !pod.is_stopping && pod.revision == revision)
                .count()
        };
        let ready = pods().filter(|pod| pod.is_ready).count();
        let is_updated = pods_on(self.latest).min(ready) >= self.replicas as usize;
        let current = if is_updated { self.latest } else { self.current };
        json!({
            "observedGeneration": generation,
            "currentRevision": current,
            "updateRevision": self.latest,
            "replicas": pods().count(),
            "currentReplicas": pods_on(current),
            "updatedReplicas": pods_on(self.latest),
            "availableReplicas": ready,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::{Action::*, *};

    /// Three replicas on their way from `a` to `b`. A capital is a ready pod, and `-` a missing one.
    fn set(partition: u32, pods: &str) -> StatefulSet<'static> {
        let pod = |letter: char| {
            letter.is_alphabetic().then_some(Pod {
                revision: if letter.eq_ignore_ascii_case(&'a') { "a" } else { "b" },
                is_ready: letter.is_uppercase(),
                is_stopping: false,
            })
        };
        StatefulSet {
            replicas: 3,
            partition,
            is_ordered: true,
            current: "a",
            latest: "b",
            pods: pods.chars().map(pod).collect(),
        }
    }

    #[test]
    fn pods_are_updated_one_at_a_time_from_the_last_down_to_the_partition() {
        assert_eq!(set(1, "AAA").actions(), [Delete(2)]);
        assert_eq!(set(1, "AAb").actions(), []);
        assert_eq!(set(1, "AAB").actions(), [Delete(1)]);
        assert_eq!(set(1, "ABB").actions(), []);
    }

    #[test]
    fn a_missing_pod_comes_back_on_the_revision_of_its_ordinal() {
        let parallel = StatefulSet {
            is_ordered: false,
            ..set(2, "-A-")
        };
        assert_eq!(parallel.actions(), [Create(0, "a"), Create(2, "b")]);
        assert_eq!(set(2, "-A-").actions(), [Create(0, "a")]);
    }

    #[test]
    fn raising_the_partition_puts_no_pod_back() {
        assert_eq!(set(9, "ABB").actions(), []);
    }

    #[test]
    fn a_scale_down_begins_with_the_last_pod() {
        assert_eq!(set(9, "AAAAA").actions(), [Delete(4)]);
    }

    #[test]
    fn a_revision_is_current_once_every_pod_runs_it_and_is_ready() {
        let current = |pods| set(0, pods).status(&json!(1))["currentRevision"].clone();
        assert_eq!([current("ABB"), current("bBB"), current("BBB")], ["a", "a", "b"]);
    }
}
