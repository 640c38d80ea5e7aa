//! Budgets and NetworkPolicies, which select the target's pods and so miss the primary's.

use std::time::Duration;

use super::{
    Harm, LAG, Namespace, Protection,
    objects::{Canary, Guard, Labels, Pod, labels, matches},
};

impl Namespace {
    pub(super) fn unprotected_primaries(&self, now: Duration) -> Vec<Harm> {
        if self.guards.is_empty() {
            return Vec::new();
        }
        let canaries = self
            .canaries
            .values()
            .filter(|it| it.is_serins && !self.is_abandoned(&it.target));
        let mut harms = Vec::new();
        for harm in canaries.flat_map(|canary| self.gaps(canary, now)) {
            if !harms.contains(&harm) {
                harms.push(harm);
            }
        }
        harms
    }

    fn gaps(&self, canary: &Canary, now: Duration) -> Vec<Harm> {
        let name = format!("{}-primary", canary.target);
        let (Some(target), Some(primary)) = (self.workloads.get(&canary.target), self.workloads.get(&name)) else {
            return Vec::new();
        };
        // A policy that is created after the primary cannot block its creation. If it cannot be copied, it must be reported.
        if primary
            .disturbed_at
            .is_some_and(|then| now <= then + LAG || canary.reports_gap)
        {
            return Vec::new();
        }
        // Its own Service selects the primary from the start, and gets traffic only once the main one does.
        let services = self
            .services
            .keys()
            .filter(|it| **it == canary.service || self.is_users(it));
        let serving = services
            .flat_map(|it| self.pods_of(it))
            .filter(|pod| pod.workload.as_ref() == Some(&name));
        let mut harms = Vec::new();
        for Pod { labels: own, .. } in serving {
            let mut as_targets = own.clone();
            as_targets.extend(labels(&target.selector["matchLabels"]));
            for lacks in [Protection::Budget, Protection::Ingress, Protection::Egress] {
                let is_due = self
                    .guards_of(&as_targets, lacks)
                    .any(|it| !it.is_made_by_serin && !canary.ignores(it));
                // An upgrade of serin must not isolate pods that an earlier version started.
                if is_due && primary.is_made_by_serin && self.guards_of(own, lacks).next().is_none() {
                    harms.push(Harm::Unprotected {
                        primary: name.clone(),
                        lacks,
                    });
                }
            }
            let budgets = || self.guards_of(own, Protection::Budget);
            if budgets().count() > 1 && budgets().any(|budget| budget.is_made_by_serin) {
                harms.push(Harm::SecondBudget { primary: name.clone() });
            }
        }
        harms
    }

    fn guards_of(&self, pod: &Labels, protection: Protection) -> impl Iterator<Item = &Guard> {
        self.guards
            .values()
            .filter(move |it| it.gives.contains(&protection) && matches(&it.selector, pod))
    }
}
