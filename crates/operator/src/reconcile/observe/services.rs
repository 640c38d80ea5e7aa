//! The Services that select the application's pods, and whether this Canary may change their selectors.

use serde_json::Value;
use serin_api::{Kind, LabelMap, POOL_LABEL, Selector, Side, has_labels, items, label_map};
use serin_runtime::{Address, Name, cache::Unknown};
use serin_traffic::{LiveServices, OtherService, is_adopted, users_selector};
use serin_workload::View;

use super::siblings;
use crate::{
    cache::Reader,
    reconcile::{observed_object::ObservedObject, snapshot::Snapshot},
};

/// On a Service of the user's that is meant for the canary's pods alone.
const CANARY_ONLY: &str = "serin.dev/canary-only";

#[derive(Default)]
pub(super) struct Services {
    pub live: LiveServices,
    /// The Services as they were read. A write must name the `resourceVersion` that it was rendered from.
    pub observed: Vec<ObservedObject>,
    /// Those that this Canary would need and must not touch, each with the reason.
    pub conflicts: Vec<(Address, String)>,
    /// A warning, if the main Service's manifest selects other pods.
    pub selector_warning: Option<String>,
    /// Why the other Services that select the pods are not known. No step is taken without them, but a rollback is.
    pub unreadable: Option<String>,
}

pub(super) fn read(canary: &Name, snapshot: &Snapshot, reader: &mut Reader) -> Result<Services, Unknown> {
    let (binding, mut services) = (&snapshot.plan.binding, Services::default());
    let Some(selector) = &snapshot.workloads.selector else {
        return Ok(services);
    };
    let matcher = ServiceMatcher { snapshot, selector };

    if binding.traffic_mode.has_services() {
        let mut named = |name: &str| {
            let observed = ObservedObject::read(reader, canary.sibling(Kind::SERVICE, name))?;
            let live = observed.json().cloned();
            if let Some(service) = live.as_ref().filter(|it| observed.claim().is_none() && !is_adopted(it)) {
                let conflict = matcher.conflict_with_named(&observed.address, service, reader)?;
                services
                    .conflicts
                    .extend(conflict.map(|why| (observed.address.clone(), why)));
            }
            services.observed.push(observed);
            Ok::<_, Unknown>(live)
        };
        services.live.main = named(&binding.service)?;
        services.live.stable = named(&binding.service_of(Side::Stable))?;
        services.live.candidate = named(&binding.service_of(Side::Candidate))?;
        services.selector_warning = services
            .live
            .main
            .as_ref()
            .and_then(|main| matcher.selector_warning(main));
    }

    match reader.namespace(Kind::SERVICE, &canary.namespace) {
        Err(Unknown::Blocked(why)) if reader.is_urgent() => {
            return Ok(Services {
                unreadable: Some(why),
                ..services
            });
        }
        known => known?,
    }
    let sides = [Side::Candidate, Side::Stable].map(|side| (selector.key.clone(), selector.value_for(side)));
    for label in sides
        .into_iter()
        .chain([(POOL_LABEL.to_owned(), selector.value.clone())])
    {
        for (name, cached) in reader.with_labels(Kind::SERVICE, &LabelMap::from([label]))? {
            let observed = ObservedObject::new(name.at(Kind::SERVICE), Some(cached));
            let is_known = services.observed.iter().any(|known| known.address == observed.address);
            if is_known {
                continue;
            }
            let Some(live) = observed.json().cloned() else { continue };
            let follows = matcher.should_select_serving_pods(&live);
            if follows
                && !is_adopted(&live)
                && let Some(why) = matcher.shared_with_sibling(&observed.address, &live, reader)?
            {
                services.conflicts.push((observed.address, why));
            } else if follows || matcher.was_steered(&live) {
                services.live.others.push(OtherService {
                    name: name.name.to_string(),
                    live,
                    follows,
                });
                services.observed.push(observed);
            }
        }
    }
    Ok(services)
}

#[derive(Clone, Copy)]
struct ServiceMatcher<'a> {
    snapshot: &'a Snapshot,
    selector: &'a Selector,
}

impl ServiceMatcher<'_> {
    /// Whether `selects` picks pods of either side's template, if those had the label of `side`.
    fn selects_side(self, selects: &LabelMap, side: Side) -> bool {
        let workloads = &self.snapshot.workloads;
        let mut templates = workloads
            .candidate
            .iter()
            .chain(&workloads.stable)
            .map(|view| view.pod_labels.clone());
        !selects.is_empty()
            && templates.any(|mut labels| {
                labels.insert(self.selector.key.clone(), self.selector.value_for(side));
                labels.insert(POOL_LABEL.to_owned(), self.selector.value.clone());
                has_labels(&labels, selects)
            })
    }

    /// Whether a Service, as its user wrote it, selects the target's pods and misses the primary's.
    fn should_select_serving_pods(self, service: &Value) -> bool {
        let selects = label_map(&users_selector(service));
        service["metadata"]["annotations"][CANARY_ONLY] != "true"
            && selects.contains_key(&self.selector.key)
            && self.selects_side(&selects, Side::Candidate)
    }

    fn selector_warning(self, main: &Value) -> Option<String> {
        let selects = label_map(&users_selector(main));
        let is_ours = [Side::Stable, Side::Candidate]
            .into_iter()
            .any(|side| self.selects_side(&selects, side));
        (is_adopted(main) && !is_ours).then(|| {
            format!(
                "Service {} was given a selector that picks other pods, and stays on the target's; to let it go, set \
                 another spec.service.name or delete the Canary",
                self.snapshot.plan.binding.service
            )
        })
    }

    /// Whether a Service has a selector that this Canary gave it.
    fn was_steered(self, service: &Value) -> bool {
        let selects = label_map(&service["spec"]["selector"]);
        is_adopted(service)
            && [Side::Stable, Side::Candidate]
                .into_iter()
                .any(|side| self.selects_side(&selects, side))
    }

    /// Why a Service that has one of our three names is not ours to adopt.
    fn conflict_with_named(
        self,
        address: &Address,
        service: &Value,
        reader: &mut Reader,
    ) -> Result<Option<String>, Unknown> {
        let selects = label_map(&service["spec"]["selector"]);
        let is_main = address.name.name == self.snapshot.plan.binding.service;
        // Once the target is at zero, to leave the main Service on it would be an outage.
        if is_main && self.snapshot.is_new() && self.selects_side(&selects, Side::Candidate) {
            return self.shared_with_sibling(address, service, reader);
        }
        if [Side::Stable, Side::Candidate]
            .into_iter()
            .any(|side| self.selects_side(&selects, side))
        {
            return Ok(None);
        }
        let target = &self.snapshot.workloads.target.address;
        Ok(Some(format!(
            "{address} exists, and does not select the pods of {target}; set another spec.service.name"
        )))
    }

    /// No selector picks both the primary's pods and a sibling's, so changing the Service's selector would cut that
    /// sibling off.
    fn shared_with_sibling(
        self,
        address: &Address,
        service: &Value,
        reader: &mut Reader,
    ) -> Result<Option<String>, Unknown> {
        let workloads = &self.snapshot.workloads;
        let selects = label_map(&service["spec"]["selector"]);
        // A pod that lacks a named target port is no endpoint for it.
        let is_served = |sibling: &View| {
            let mut targets = items(&service["spec"]["ports"]).map(|port| port["targetPort"].as_str());
            targets.any(|name| name.is_none_or(|name| sibling.ports.iter().any(|port| port.name == name)))
        };
        let siblings = siblings::with_labels(workloads, &selects, self.snapshot.is_new(), reader)?;
        Ok(siblings
            .iter()
            .find(|(_, sibling)| is_served(sibling))
            .map(|(sibling, _)| {
                let target = &workloads.target.address;
                format!(
                    "{address} selects the pods of {sibling} as well as those of {target}; make it select one of them"
                )
            }))
    }
}
