//! Reading what the controllers of a route's parents report in its status.

use serde_json::Value;
use serin_api::{Objection, items};

use crate::{RoutedApp, acceptance};

/// A condition by which a controller says that a part of an accepted route does not work.
pub(in crate::routers) struct Flaw {
    pub condition: &'static str,
    /// The status with which it says so.
    status: &'static str,
    /// Whether it can clear with no change to the route.
    is_transient: bool,
}

const FLAWS: [Flaw; 4] = [
    Flaw {
        condition: "ResolvedRefs",
        status: "False",
        is_transient: false,
    },
    Flaw {
        condition: "PartiallyInvalid",
        status: "True",
        is_transient: false,
    },
    Flaw {
        condition: "kgateway.dev/Programmed",
        status: "False",
        is_transient: false,
    },
    // Envoy Gateway's, for a Service whose endpoints it has yet to see.
    Flaw {
        condition: "BackendsAvailable",
        status: "False",
        is_transient: true,
    },
];

/// The current entries of a route's status: for each parent that it names, those on the latest generation.
///
/// Nobody clears the entry for a former parent, or that of a controller which has been removed.
pub(super) fn parents<'a>(app: &RoutedApp, route: &'a Value) -> Vec<&'a Value> {
    let is_same = |one: &Value, other: &Value| {
        let namespace = |it: &Value| it["namespace"].as_str().unwrap_or(&app.owner.namespace).to_owned();
        ["name", "sectionName"].iter().all(|field| one[field] == other[field]) && namespace(one) == namespace(other)
    };
    let generation = |entry: &Value| {
        items(&entry["conditions"])
            .filter_map(|it| it["observedGeneration"].as_i64())
            .max()
    };
    let mut current = Vec::new();
    for named in items(&route["spec"]["parentRefs"]) {
        let entries = items(&route["status"]["parents"]).filter(|entry| is_same(named, &entry["parentRef"]));
        let entries = Vec::from_iter(entries);
        let latest = entries.iter().filter_map(|entry| generation(entry)).max();
        current.extend(
            entries
                .into_iter()
                .filter(|entry| generation(entry).is_none_or(|it| Some(it) == latest)),
        );
    }
    current
}

/// Each flaw that is reported of `route`, with the condition that reports it.
pub(in crate::routers) fn flaws<'a>(app: &RoutedApp, route: &'a Value) -> Vec<(&'static Flaw, &'a Value)> {
    let conditions = parents(app, route)
        .into_iter()
        .flat_map(|parent| items(&parent["conditions"]));
    let flaw = |condition: &Value| {
        FLAWS
            .iter()
            .find(|it| condition["type"] == it.condition && condition["status"] == it.status)
    };
    conditions
        .filter_map(|condition| Some((flaw(condition)?, condition)))
        .collect()
}

/// The parents' objection to the route in `report`, leaving out the flaws for which `is_ignored` is true.
pub(in crate::routers) fn objection(
    app: &RoutedApp,
    report: &Value,
    is_ignored: impl Fn(&Flaw, &Value) -> bool,
) -> Option<Objection> {
    let generation = &report["generation"];
    let mut objections = Vec::new();
    for parent in parents(app, report) {
        objections.extend(acceptance_objection(&parent["conditions"], generation));
        // GKE's. Until it is true, the load balancer goes on with the route that it had.
        let unreconciled = acceptance::condition(&parent["conditions"], "Reconciled", generation);
        objections.extend(unreconciled.map(|objection| Objection::Pending(objection.to_string())));
        objections.extend(super::controllers::linkerd_objection(
            &parent["controllerName"],
            &report["spec"],
        ));
    }
    for (flaw, condition) in flaws(app, report) {
        if is_ignored(flaw, condition) || acceptance::is_older_generation(&condition["observedGeneration"], generation)
        {
            continue;
        }
        let why = format!(
            "has {}={}{}",
            flaw.condition,
            flaw.status,
            acceptance::explanation(condition)
        );
        objections.push(if flaw.is_transient {
            Objection::Pending(why)
        } else {
            Objection::Refused(why)
        });
    }
    Objection::most_serious(objections)
}

/// Why a controller has refused the copy of a policy in `report`.
pub(in crate::routers) fn objection_to_policy(report: &Value) -> Option<Objection> {
    let status = &report["status"];
    let lists = items(&status["ancestors"])
        .chain([status])
        .map(|holder| &holder["conditions"]);
    let objections = lists
        .flat_map(|list| ["Accepted", "Attached"].map(|kind| acceptance::condition(list, kind, &report["generation"])));
    // No controller is obliged to report on a policy again, so only a refusal counts.
    objections
        .flatten()
        .find(|objection| matches!(objection, Objection::Refused(_)))
}

fn acceptance_objection(conditions: &Value, generation: &Value) -> Option<Objection> {
    let objection = acceptance::condition(conditions, "Accepted", generation)?;
    let is_undecided = items(conditions).any(|it| it["type"] == "Accepted" && it["reason"] == "Pending");
    Some(if is_undecided {
        Objection::Pending(objection.to_string())
    } else {
        objection
    })
}
