//! The policies that select the target's pods, and the copies that keep them in force for the primary's.

use serin_api::{Kind, LabelMap, Side};
use serin_release::Stage;
use serin_runtime::{Name, cache::Unknown};
use serin_workload::protections::{
    self, IGNORED, Key, PROTECTED, Plan, Pods, Policy, PolicyCopy, PolicyKind, PolicyLookup, Request,
};

use super::NoSnapshot;
use crate::{
    cache::{Reader, View, policy},
    reconcile::{Reconciler, observed_object::ObservedObject, snapshot::Snapshot},
    record::Blocker,
    report::ProtectedCondition,
};

#[derive(Default)]
pub(in crate::reconcile) struct Protections {
    /// The copies to keep, in the order in which to write them.
    pub copies: Vec<(PolicyCopy, ObservedObject)>,
    /// The copies to delete.
    pub unwanted: Vec<(&'static PolicyKind, ObservedObject)>,
    /// Why the primary may not be made, or given the next revision.
    pub blocker: Option<Blocker>,
    /// A message that names a copy which must be written before a run begins.
    pub unwritten_copy: Option<String>,
    /// Whether it is known that no copy is waiting for someone to turn the protections on.
    pub withholds_nothing: bool,
    /// `None` leaves the condition as it is.
    pub status: Option<ProtectedCondition>,
}

impl Protections {
    /// This fails only for a Canary whose primary has yet to serve, so no rollback waits.
    pub(super) fn read(reconciler: Reconciler, snapshot: &Snapshot, reader: &mut Reader) -> Result<Self, NoSnapshot> {
        let (workloads, binding) = (&snapshot.workloads, &snapshot.plan.binding);
        let Some((selector, target)) = workloads.selector.as_ref().zip(workloads.candidate.as_ref()) else {
            return Ok(Self::default());
        };
        // The copies were made for the labels that the primary has, and stay until it goes.
        if selector.successor.is_some() {
            return Ok(Self::default());
        }
        let primary = workloads.stable.as_ref();
        let is_unseen = snapshot.state.stage == Stage::Unseen;
        let is_inherited = primary.is_some_and(|primary| is_unseen || !primary.is_protected);
        let is_serving = snapshot.state.promoted.is_some() || is_inherited || snapshot.deleting;
        let unsynced = || {
            if is_serving {
                Ok(Self::default())
            } else {
                Err(NoSnapshot::Unsynced)
            }
        };

        let Some(mut unreadable) = reader.unreadable_policies(&reconciler.name.namespace) else {
            return unsynced();
        };
        let request = Request {
            owner: &snapshot.owner,
            primary: &binding.workload(Side::Stable),
            pods: Pods::new(&reconciler.name.namespace, selector, target, primary),
            may_restrict: primary.is_none_or(|primary| primary.is_protected),
            ignored: snapshot.annotations[IGNORED].as_str().unwrap_or_default(),
        };
        unreadable.retain(|(kind, _)| !request.ignores_kind(*kind));
        let mut policies = CachedPolicies {
            reconciler,
            snapshot,
            reader,
            unreadable: &unreadable,
            is_listing: false,
        };
        let plan = protections::plan(request, &mut policies);
        if policies.is_listing {
            return unsynced();
        }

        // A gap that affects only pods that already serve blocks no release, since that would not help them.
        let blocks_release = |is_for_running: bool| !(snapshot.deleting || (is_serving && is_for_running));
        let mut protections = Self {
            withholds_nothing: plan.withheld.is_empty(),
            ..Self::default()
        };
        if let Some(gap) = plan.gaps.iter().find(|gap| blocks_release(gap.is_for_running)) {
            protections.blocker = Some(Blocker::new(Blocker::UNPROTECTED, &gap.message));
        } else if let Some((_, reason)) = unreadable.first()
            && !is_serving
        {
            protections.blocker = Some(Blocker::new(Blocker::CLUSTER, reason));
        }
        if is_unseen
            && !is_serving
            && let Some(blocker) = protections.blocker
        {
            return Err(blocker.into());
        }
        let status = status(snapshot, &plan, &unreadable);
        let mut observed =
            |kind: &PolicyKind, name: &str| ObservedObject::read(reader, reconciler.name.sibling(kind.kind, name)).ok();
        protections.unwanted = plan
            .unwanted
            .iter()
            .filter_map(|(kind, name)| Some((*kind, observed(kind, name)?)))
            .collect();
        protections.copies = plan
            .copies
            .into_iter()
            .filter_map(|it| observed(it.kind, &it.name).map(|observed| (it, observed)))
            .collect();

        let mut missing = protections
            .copies
            .iter()
            .filter(|(_, observed)| observed.cached.is_none());
        let is_complete = missing.clone().next().is_none();
        protections.unwritten_copy = missing
            .find(|(copy, _)| blocks_release(copy.is_for_running))
            .map(|(_, observed)| format!("{}, which is for the primary, has yet to be written", observed.address));
        if is_complete || !matches!(status, ProtectedCondition::InForce(_)) {
            protections.status = Some(status);
        }
        Ok(protections)
    }

    /// Why no primary is made and no run begins.
    pub fn wait_reason(&self) -> Option<String> {
        self.blocker
            .as_ref()
            .map(|blocker| blocker.message.clone())
            .or(self.unwritten_copy.clone())
    }
}

fn status(snapshot: &Snapshot, plan: &Plan, unreadable: &[(Kind, String)]) -> ProtectedCondition {
    let mut problems = Vec::new();
    if !plan.withheld.is_empty() {
        let primary = &snapshot.workloads.primary.address;
        let (kind, Name { namespace, name }) = (primary.kind.name.to_lowercase(), &primary.name);
        let message = format!(
            "the primary has run without some of the target's policies, which could stop its traffic; to turn them on, \
             run `kubectl -n {namespace} annotate --overwrite {kind} {name} {PROTECTED}=true`. They are {}",
            plan.withheld.join(", ")
        );
        problems.push(("NotTurnedOn", message));
    }
    problems.extend(plan.gaps.iter().map(|gap| (Blocker::UNPROTECTED, gap.message.clone())));
    problems.extend(unreadable.first().map(|(_, reason)| (Blocker::CLUSTER, reason.clone())));
    match problems.first() {
        Some((reason, _)) => {
            let messages = Vec::from_iter(problems.iter().map(|(_, message)| message.as_str()));
            ProtectedCondition::NotInForce(Blocker::new(reason, messages.join(". ")))
        }
        None if plan.copies.is_empty() => ProtectedCondition::NotNeeded,
        None => ProtectedCondition::InForce(
            plan.copies
                .iter()
                .map(|it| format!("{}/{}", it.kind.kind.name, it.name))
                .collect(),
        ),
    }
}

/// What `protections::plan` reads from the cache.
struct CachedPolicies<'a, 'r> {
    reconciler: Reconciler<'a>,
    snapshot: &'a Snapshot,
    reader: &'a mut Reader<'r>,
    unreadable: &'a [(Kind, String)],
    is_listing: bool,
}

impl PolicyLookup for CachedPolicies<'_, '_> {
    /// Kinds of one API group refer to each other, so all are left alone while one may be out of date.
    fn find(&mut self, key: &Key) -> Vec<Policy> {
        let mut found = self.reader.policies(key);
        found.retain(|policy| {
            !self
                .unreadable
                .iter()
                .any(|(kind, _)| kind.group == policy.kind.kind.group)
        });
        found
    }

    fn get(&mut self, kind: &'static PolicyKind, name: &str) -> Option<Policy> {
        let cached = self.reader.get(&self.reconciler.name.sibling(kind.kind, name)).ok()??;
        Some(policy(kind, &cached.view))
    }

    fn namespace_labels(&mut self) -> Option<LabelMap> {
        // An operator for some namespaces has no rights outside them.
        if !self.reconciler.context.cache.scope.namespaces.is_empty() {
            return None;
        }
        let namespace = ObservedObject::read(
            self.reader,
            self.reconciler
                .name
                .sibling(Kind::NAMESPACE, &self.reconciler.name.namespace),
        );
        self.is_listing |= matches!(namespace, Err(Unknown::Listing));
        serde_json::from_value(namespace.ok()?.json()?["metadata"]["labels"].clone()).ok()
    }

    fn other_workload(&mut self, selects: &dyn Fn(&LabelMap) -> bool) -> Option<String> {
        self.is_listing |=
            self.reader.watch(Kind::DEPLOYMENT, &self.reconciler.name.namespace) == Err(Unknown::Listing);
        let (cache, sides) = (&self.reconciler.context.cache, &self.snapshot.workloads);
        let is_selected = |_: &Name, view: &View| view.workload().is_some_and(|it| selects(&it.pod_labels));
        let other = serin_workload::with_pod_template()
            .map(|kind| kind.object_kind())
            .flat_map(|kind| {
                cache
                    .find(kind, &self.reconciler.name.namespace, is_selected)
                    .into_iter()
                    .map(move |it| it.0.at(kind))
            })
            .find(|address| *address != sides.target.address && *address != sides.primary.address)?;
        // Read, so that its deletion wakes the Canary.
        self.reader.get(&other).ok()?.map(|_| other.to_string())
    }
}
