//! The Deployment controller, together with its ReplicaSets. A pod that is deleted is gone at once.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{Pod, Strategy};

/// What a Deployment asks for.
#[derive(Clone, Copy, Debug)]
pub struct Spec<'a, T> {
    /// What its pods should run.
    pub template: &'a T,
    /// How many there should be.
    pub replicas: u32,
    /// While it is paused it is still scaled, but no pod is replaced and none gets a new template.
    pub is_paused: bool,
    /// How pods are replaced.
    pub strategy: Strategy,
}

/// The pods of one Deployment.
#[derive(Clone, Debug)]
pub struct Deployment<T, S> {
    /// Old ones come first.
    pub pods: Vec<Pod<T, S>>,
    /// That of the newest ReplicaSet.
    template: Option<T>,
}

impl<T, S> Default for Deployment<T, S> {
    fn default() -> Self {
        Self {
            pods: Vec::new(),
            template: None,
        }
    }
}

impl<T: Clone + PartialEq, S> Deployment<T, S> {
    /// One reconciliation. `create` makes a pod from a template.
    pub fn sync(&mut self, spec: Spec<T>, now: Duration, mut create: impl FnMut(T) -> Pod<T, S>) {
        self.pods.iter_mut().for_each(|pod| pod.observe(now));
        // Pods are removed from the end, so this makes the unready ones go first.
        self.pods.sort_by_key(|pod| !pod.is_ready);
        if !spec.is_paused && self.template.as_ref() != Some(spec.template) {
            self.template = Some(spec.template.clone());
        }
        let Some(template) = &self.template else { return };
        let is_new = |pod: &Pod<T, S>| spec.is_paused || pod.template == *template;
        let (mut new, mut old): (Vec<_>, Vec<_>) = self.pods.drain(..).partition(is_new);
        let replicas = spec.replicas as usize;
        new.truncate(replicas);
        old.retain(|pod| pod.is_ready);
        loop {
            let ready = new.iter().filter(|pod| pod.is_ready).count();
            old.truncate((spec.strategy.min_available as usize).saturating_sub(ready));
            let has_room = old.len() + new.len() < replicas + spec.strategy.max_surge as usize;
            if new.len() == replicas || !has_room {
                break;
            }
            let mut pod = create(template.clone());
            pod.observe(now);
            new.push(pod);
        }
        self.pods = old.into_iter().chain(new).collect();
    }

    /// The status of a Deployment whose spec has `template`, as of `generation`.
    pub fn status(&self, template: &T, generation: &Value) -> Value {
        let ready = self.pods.iter().filter(|pod| pod.is_ready).count();
        json!({
            "observedGeneration": generation,
            "replicas": self.pods.len(),
            "updatedReplicas": self.pods.iter().filter(|pod| pod.template == *template).count(),
            "readyReplicas": ready,
            "availableReplicas": ready,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pods of the template `x` never start. Others take a second.
    #[derive(Default)]
    struct Test {
        deployment: Deployment<char, ()>,
        now: Duration,
        is_paused: bool,
    }

    impl Test {
        fn running(replicas: u32) -> Self {
            let mut test = Self::default();
            test.sync('a', replicas, (0, 0));
            test.sync('a', replicas, (0, 0));
            test
        }

        /// The pods a second later. Those that are ready are in capitals.
        fn sync(&mut self, template: char, replicas: u32, (min_available, max_surge): (u32, u32)) -> String {
            self.now += Duration::from_secs(1);
            let spec = Spec {
                template: &template,
                replicas,
                is_paused: self.is_paused,
                strategy: Strategy {
                    min_available,
                    max_surge,
                },
            };
            let ready_at = self.now + Duration::from_secs(1);
            let create = |template| Pod::new(template, (template != 'x').then_some(ready_at), ());
            self.deployment.sync(spec, self.now, create);
            let letter = |pod: &Pod<char, ()>| match pod.is_ready {
                true => pod.template.to_ascii_uppercase(),
                false => pod.template,
            };
            self.deployment.pods.iter().map(letter).collect()
        }
    }

    #[test]
    fn a_rolling_update_stays_within_both_limits() {
        let mut test = Test::running(4);
        let steps = [(); 3].map(|()| test.sync('b', 4, (3, 1)));
        assert_eq!(steps, ["AAAbb", "ABBbb", "BBBB"]);
    }

    #[test]
    fn recreate_stops_every_old_pod_first() {
        assert_eq!(Test::running(2).sync('b', 2, (0, 0)), "bb");
    }

    #[test]
    fn pods_that_never_start_leave_the_minimum_serving_until_a_fix_replaces_them() {
        let mut test = Test::running(2);
        test.sync('x', 2, (2, 1));
        assert_eq!(test.sync('x', 2, (2, 1)), "AAx");
        assert_eq!(test.sync('b', 2, (2, 1)), "AAb");
    }

    #[test]
    fn a_paused_deployment_is_scaled_on_its_old_template() {
        let mut test = Test::running(2);
        test.is_paused = true;
        assert_eq!(test.sync('b', 3, (0, 0)), "AAa");
        assert_eq!(test.deployment.status(&'b', &json!(2))["updatedReplicas"], 0);
    }

    #[test]
    fn one_that_is_created_paused_has_no_pods() {
        let mut test = Test {
            is_paused: true,
            ..Test::default()
        };
        assert_eq!(test.sync('a', 2, (0, 0)), "");
    }

    #[test]
    fn a_scale_down_takes_unready_pods_first() {
        let mut test = Test::running(2);
        test.deployment.pods[0].ready_at = None;
        assert_eq!(test.sync('a', 1, (1, 1)), "A");
    }
}
