//! The DaemonSet controller, on nodes that all fit its pods or none of which does.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Pod, Strategy};

/// How long a pod takes to go once it is deleted.
const STOPS_IN: Duration = Duration::from_secs(2);

/// What a DaemonSet asks for.
#[derive(Clone, Copy, Debug)]
pub struct Spec<'a, T> {
    /// What its pods should run.
    pub template: &'a T,
    /// Whether its node selector matches the nodes.
    pub fits_nodes: bool,
    /// How pods are replaced.
    pub strategy: Strategy,
}

/// The pods of one DaemonSet.
#[derive(Clone, Debug)]
pub struct DaemonSet<T, S> {
    nodes: Vec<Node<T, S>>,
}

/// A node has two pods only during a surge.
#[derive(Clone, Debug)]
struct Node<T, S> {
    /// The older comes first.
    pods: Vec<Pod<T, S>>,
    /// The pods that have been deleted, and when each will be gone.
    stopping: Vec<(Pod<T, S>, Duration)>,
}

impl<T, S> Node<T, S> {
    /// The pod by which the status judges this node. It may be one that is stopping.
    fn oldest(&self) -> Option<&Pod<T, S>> {
        self.stopping.first().map(|(pod, _)| pod).or(self.pods.first())
    }

    fn is_available(&self) -> bool {
        self.pods.iter().any(|pod| pod.is_ready)
    }

    fn delete(&mut self, now: Duration, mut which: impl FnMut(&Pod<T, S>) -> bool) {
        let deleted = self.pods.extract_if(.., |pod| which(pod));
        self.stopping.extend(deleted.map(|pod| (pod, now + STOPS_IN)));
    }
}

impl<T: Clone + PartialEq, S> DaemonSet<T, S> {
    /// One with no pods yet.
    pub fn on(nodes: u32) -> Self {
        let empty = |_| Node {
            pods: Vec::new(),
            stopping: Vec::new(),
        };
        Self {
            nodes: (0..nodes).map(empty).collect(),
        }
    }

    /// The pods that have not been deleted.
    pub fn pods(&self) -> impl Iterator<Item = &Pod<T, S>> {
        self.nodes.iter().flat_map(|node| &node.pods)
    }

    /// The same, for the caller to start or break them.
    pub fn pods_mut(&mut self) -> impl Iterator<Item = &mut Pod<T, S>> {
        self.nodes.iter_mut().flat_map(|node| &mut node.pods)
    }

    /// Removes the pods of the first `nodes` nodes at once, as a reboot does.
    pub fn lose_pods(&mut self, nodes: usize) {
        self.nodes.iter_mut().take(nodes).for_each(|node| node.pods.clear());
    }

    /// When the next deleted pod will be gone.
    pub fn next_stop(&self) -> Option<Duration> {
        let stopping = self.nodes.iter().flat_map(|node| &node.stopping);
        stopping.map(|(_, time)| *time).min()
    }

    /// One reconciliation. `create` makes a pod from a template.
    pub fn sync(&mut self, spec: Spec<T>, now: Duration, mut create: impl FnMut(T) -> Pod<T, S>) {
        for node in &mut self.nodes {
            node.stopping.retain(|(_, time)| *time > now);
            node.pods.iter_mut().for_each(|pod| pod.observe(now));
        }
        if !spec.fits_nodes {
            return self.nodes.iter_mut().for_each(|node| node.delete(now, |_| true));
        }
        let is_old = |pod: &Pod<T, S>| pod.template != *spec.template;
        for node in &mut self.nodes {
            let is_replaced = node.pods.iter().any(|pod| pod.is_ready && !is_old(pod));
            node.delete(now, |pod| is_old(pod) && (is_replaced || !pod.is_ready));
        }
        let surges = spec.strategy.max_surge > 0;
        let has_only_old = |node: &&mut Node<T, S>| node.pods.len() == 1 && is_old(&node.pods[0]);
        if surges {
            let surging = self.nodes.iter().filter(|node| node.pods.len() > 1).count();
            let room = (spec.strategy.max_surge as usize).saturating_sub(surging);
            for node in self.nodes.iter_mut().filter(has_only_old).take(room) {
                node.pods.push(create(spec.template.clone()));
            }
        } else {
            let available = self.nodes.iter().filter(|node| node.is_available()).count();
            let spare = available.saturating_sub(spec.strategy.min_available as usize);
            for node in self.nodes.iter_mut().filter(has_only_old).take(spare) {
                node.delete(now, |_| true);
            }
        }
        for node in &mut self.nodes {
            if node.pods.is_empty() && (surges || node.stopping.is_empty()) {
                node.pods.push(create(spec.template.clone()));
            }
        }
    }

    /// Its status as of `generation`. Like the real one, it counts a pod that is stopping.
    pub fn status(&self, spec: Spec<T>, generation: &Value) -> Value {
        let pods = || self.nodes.iter().filter_map(Node::oldest);
        let scheduled = || pods().filter(|_| spec.fits_nodes);
        json!({
            "observedGeneration": generation,
            "desiredNumberScheduled": if spec.fits_nodes { self.nodes.len() } else { 0 },
            "currentNumberScheduled": scheduled().count(),
            "numberMisscheduled": pods().count() - scheduled().count(),
            "updatedNumberScheduled": scheduled().filter(|pod| pod.template == *spec.template).count(),
            "numberAvailable": scheduled().filter(|pod| pod.is_ready).count(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ONE_AT_A_TIME: Strategy = Strategy {
        min_available: 1,
        max_surge: 0,
    };

    /// Two nodes. Pods of the template `x` never start.
    struct Test {
        daemon_set: DaemonSet<char, ()>,
        now: Duration,
    }

    fn on(template: &char, strategy: Strategy) -> Spec<'_, char> {
        Spec {
            template,
            fits_nodes: true,
            strategy,
        }
    }

    impl Test {
        fn running() -> Self {
            let mut test = Self {
                daemon_set: DaemonSet::on(2),
                now: Duration::ZERO,
            };
            test.sync(on(&'a', ONE_AT_A_TIME));
            assert_eq!(test.sync(on(&'a', ONE_AT_A_TIME)), "AA");
            test
        }

        /// The pods after those that were starting or stopping have done so. Those that are ready are in capitals.
        fn sync(&mut self, spec: Spec<char>) -> String {
            self.now += STOPS_IN;
            let ready_at = self.now + STOPS_IN;
            let create = |template| Pod::new(template, (template != 'x').then_some(ready_at), ());
            self.daemon_set.sync(spec, self.now, create);
            let letter = |pod: &Pod<char, ()>| match pod.is_ready {
                true => pod.template.to_ascii_uppercase(),
                false => pod.template,
            };
            self.daemon_set.pods().map(letter).collect()
        }
    }

    #[test]
    fn without_a_surge_a_node_gets_its_new_pod_once_the_old_one_has_gone() {
        let mut test = Test::running();
        let steps = [(); 5].map(|()| test.sync(on(&'b', ONE_AT_A_TIME)));
        assert_eq!(steps, ["A", "bA", "B", "Bb", "BB"]);
    }

    #[test]
    fn with_a_surge_an_old_pod_stays_until_its_successor_is_ready() {
        let surge = Strategy {
            min_available: 2,
            max_surge: 1,
        };
        let mut test = Test::running();
        assert_eq!([(); 3].map(|()| test.sync(on(&'b', surge))), ["AbA", "BAb", "BB"]);
    }

    #[test]
    fn a_pod_that_never_starts_stops_the_update() {
        let mut test = Test::running();
        assert_eq!([(); 3].map(|()| test.sync(on(&'x', ONE_AT_A_TIME))), ["A", "xA", "xA"]);
    }

    #[test]
    fn stopping_pods_count_as_misscheduled_while_it_is_off_and_as_available_once_it_is_on() {
        let spec = on(&'a', ONE_AT_A_TIME);
        let off = Spec {
            fits_nodes: false,
            ..spec
        };
        let mut test = Test::running();
        assert_eq!(test.sync(off), "");
        let status = test.daemon_set.status(off, &json!(2));
        assert_eq!([&status["numberMisscheduled"], &status["numberAvailable"]], [2, 0]);
        assert_eq!(test.daemon_set.status(spec, &json!(3))["numberAvailable"], 2);
    }
}
