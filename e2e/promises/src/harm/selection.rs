//! Whose pods a Service selects.

use super::{
    Harm, HarmMonitor, Write,
    objects::{Canary, Pod, Service, app_of, matches, service_selects},
};

impl HarmMonitor {
    /// Judged by pod templates, so that a workload with no pods yet counts too.
    pub(super) fn foreign_pods(&self) -> Vec<Harm> {
        let mut harms = Vec::new();
        for (name, service) in &self.services {
            let is_a_copy = self
                .canaries
                .values()
                .any(|it| it.targets_service && it.has_service_named(name));
            if service.selector == service.users_selector || is_a_copy {
                continue;
            }
            for (workload, it) in &self.workloads {
                if service_selects(&service.selector, &it.pod_labels) && !self.may_select(service, app_of(workload)) {
                    harms.push(Harm::ForeignPods {
                        service: name.clone(),
                        workload: workload.clone(),
                    });
                }
            }
        }
        harms
    }

    /// Whether `app` is the Service's target, is picked by its user's own selector, or is one that the target's own
    /// selector cannot tell from it.
    fn may_select(&self, service: &Service, app: &str) -> bool {
        let mut sides = self
            .workloads
            .iter()
            .filter(|(name, _)| app_of(name) == app)
            .map(|(_, it)| &it.pod_labels);
        let targets = || service.targets.iter().filter_map(|target| self.workloads.get(target));
        service.targets.iter().any(|target| target == app)
            || sides.any(|pods| {
                service_selects(&service.users_selector, pods) || targets().any(|it| matches(&it.selector, pods))
            })
    }

    /// The user's Services that have ready pods before `write`, and must have some after it.
    pub(super) fn services_that_must_keep_pods(&self, write: Write) -> Vec<String> {
        // The garbage collector carries out a Canary's deletion.
        let is_garbage_collected_with = |canary: &Canary| match write.resource {
            "services" => false,
            _ => {
                canary.is_managed_by_serin
                    && canary.is_deleted
                    && write.name.strip_suffix("-primary") == Some(&canary.target)
            }
        };
        if !write.by_serin && !self.canaries.values().any(is_garbage_collected_with) {
            return Vec::new();
        }
        let must_be_served = |pod: &Pod| !pod.workload.as_ref().is_some_and(|it| self.is_abandoned(app_of(it)));
        let must_keep_pods = self
            .services
            .keys()
            .filter(|name| self.is_users(name) && self.pods_of(name).any(must_be_served));
        must_keep_pods.cloned().collect()
    }

    pub(super) fn left_without_pods(&self, mut services: Vec<String>) -> Vec<Harm> {
        services.retain(|service| self.pods_of(service).next().is_none());
        services.into_iter().map(|service| Harm::NoPods { service }).collect()
    }

    /// The ready pods that `service` selects, without those that have been told to stop.
    pub(super) fn pods_of(&self, service: &str) -> impl Iterator<Item = &Pod> {
        let service = self.services.get(service);
        let is_wanted = |workload: &String| self.workloads.get(workload).is_some_and(|it| it.wants_pods);
        self.pods.values().filter(move |pod| {
            service.is_some_and(|it| service_selects(&it.selector, &pod.labels))
                && pod.workload.as_ref().is_none_or(is_wanted)
        })
    }
}
