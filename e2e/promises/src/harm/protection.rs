//! Budgets and NetworkPolicies, which select the target's pods and so miss the primary's.

use std::time::Duration;

use super::{
    Harm, HarmMonitor, MAX_PROTECTION_DELAY, ProtectionKind,
    objects::{Canary, Labels, Pod, Protection, labels, matches},
};

impl HarmMonitor {
    pub(super) fn unprotected_primaries(&self, now: Duration) -> Vec<Harm> {
        if self.protections.is_empty() {
            return Vec::new();
        }
        let canaries = self
            .canaries
            .values()
            .filter(|it| it.is_managed_by_serin && !self.is_abandoned(&it.target));
        let mut harms = Vec::new();
        for harm in canaries.flat_map(|canary| self.protection_harms(canary, now)) {
            if !harms.contains(&harm) {
                harms.push(harm);
            }
        }
        harms
    }

    fn protection_harms(&self, canary: &Canary, now: Duration) -> Vec<Harm> {
        let name = format!("{}-primary", canary.target);
        let (Some(target), Some(primary)) = (self.workloads.get(&canary.target), self.workloads.get(&name)) else {
            return Vec::new();
        };
        // A policy that is created after the primary cannot block its creation. If it cannot be copied, it must be reported.
        if primary
            .protection_changed_at
            .is_some_and(|then| now <= then + MAX_PROTECTION_DELAY || canary.reports_gap)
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
            let mut labels_as_target = own.clone();
            labels_as_target.extend(labels(&target.selector["matchLabels"]));
            for lacks in [ProtectionKind::Budget, ProtectionKind::Ingress, ProtectionKind::Egress] {
                let is_required = self
                    .protections_of(&labels_as_target, lacks)
                    .any(|it| !it.is_made_by_serin && !canary.ignores(it));
                // An upgrade of serin must not isolate pods that an earlier version started.
                if is_required && primary.is_made_by_serin && self.protections_of(own, lacks).next().is_none() {
                    harms.push(Harm::Unprotected {
                        primary: name.clone(),
                        lacks,
                    });
                }
            }
            let budgets = || self.protections_of(own, ProtectionKind::Budget);
            if budgets().count() > 1 && budgets().any(|budget| budget.is_made_by_serin) {
                harms.push(Harm::SecondBudget { primary: name.clone() });
            }
        }
        harms
    }

    fn protections_of(&self, pod: &Labels, kind: ProtectionKind) -> impl Iterator<Item = &Protection> {
        self.protections
            .values()
            .filter(move |it| it.kinds.contains(&kind) && matches(&it.selector, pod))
    }
}
