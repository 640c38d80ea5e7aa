//! From the cache to a [`Snapshot`], and from that to an [`Observation`].

mod config;
mod jobs;

mod membership;
mod protections;
mod scaler_search;
mod scalers;
mod secrets;
mod services;
mod siblings;
mod sides;
mod spec;
mod traffic;

use serin_api::{
    Candidate, Capacity, Dip, HookKind, Kind, LabelMap, Plan, Readiness, Stable, Template, WorkloadKind, hold::HELD_BY,
};
use serin_release::{ConfiguredHooks, Gate, Observation};
use serin_runtime::cache::Unknown;

pub(super) use self::{
    config::{ChecksumCache, Config},
    jobs::Jobs,
    protections::Protections,
    scalers::Scalers,
    secrets::{HistoryRead, secrets},
};
use super::{
    Reconciler, canary::Canary, local::LocalState, observed_object::ObservedObject, snapshot::Snapshot,
    tasks::hook_kind,
};
use crate::{cache::Reader, record::Blocker};

/// Why there is no snapshot.
pub(super) enum NoSnapshot {
    /// A list is under way, and its end wakes the Canary.
    Unsynced,
    Blocked {
        blocker: Blocker,
        plan: Option<Box<Plan>>,
    },
}

impl From<Blocker> for NoSnapshot {
    fn from(blocker: Blocker) -> Self {
        Self::Blocked { blocker, plan: None }
    }
}

impl From<Unknown> for NoSnapshot {
    fn from(unknown: Unknown) -> Self {
        match unknown {
            Unknown::Listing => Self::Unsynced,
            Unknown::Blocked(reason) => Blocker::new(Blocker::CLUSTER, reason).into(),
        }
    }
}

/// Reads the cache alone. The content of config is filled in by [`Config::read_changes`].
pub(super) fn snapshot(reconciler: Reconciler, canary: &Canary, reader: &mut Reader) -> Result<Snapshot, NoSnapshot> {
    let spec = spec::read(reconciler, canary, reader)?;
    let (plan, invalid) = (spec.plan.clone(), spec.invalid.clone());
    read_objects(reconciler, canary, spec, reader).map_err(|halt| match halt {
        NoSnapshot::Blocked { blocker, .. } => NoSnapshot::Blocked {
            blocker: match invalid {
                // This one keeps even a rollback from being made.
                Some(invalid) if blocker.reason == Blocker::CLUSTER => {
                    Blocker::new(invalid.reason, format!("{}. {}", invalid.message, blocker.message))
                }
                invalid => invalid.unwrap_or(blocker),
            },
            plan: Some(Box::new(plan)),
        },
        NoSnapshot::Unsynced => NoSnapshot::Unsynced,
    })
}

fn read_objects(
    reconciler: Reconciler,
    canary: &Canary,
    spec: spec::Spec,
    reader: &mut Reader,
) -> Result<Snapshot, NoSnapshot> {
    let spec::Spec {
        mut plan,
        last_good_spec,
        invalid,
        is_giving_routes_back,
        state,
        scaler,
        inheritance,
    } = spec;
    let mut workloads = sides::read(reconciler, canary, &plan.binding, &state, reader)?;
    if let Some((primary, inheritance)) = workloads.stable.as_mut().zip(inheritance.as_ref()) {
        inheritance.name_revision(primary);
    }
    let mut snapshot = Snapshot {
        now: reconciler.now,
        owner: canary.owner.clone(),
        deleting: canary.deleting,
        scalers: Scalers::read(reconciler.name, canary, &mut plan, scaler, (&state, &workloads), reader)?,
        config: Config::read(reconciler.name, &plan.binding, &workloads, reader)?,
        jobs: Jobs::default(),
        protections: Protections::default(),
        groups: reader.groups()?,
        traffic: Vec::new(),
        services: Default::default(),
        conflict: None,
        is_primary_ambiguous: false,
        held: held(canary, &plan, reader),
        found: Vec::new(),
        looked_up: Vec::new(),
        router_lacks: None,
        has_unread_routes: false,
        lacks_readiness_gate: false,
        broken_watch: None,
        annotations: canary.annotations.clone(),
        routers: reconciler.context.routers.clone(),
        plan,
        last_good_spec,
        invalid,
        is_giving_routes_back,
        state,
        inheritance,
        workloads,
    };
    siblings::narrow_selector(&mut snapshot, reader)?;
    siblings::check_primary(&mut snapshot, reader)?;
    traffic::read(reconciler, &mut snapshot, reader)?;
    snapshot.jobs = Jobs::read(reconciler.name, &snapshot, reader)?;
    snapshot.broken_watch = reader.blocked_watch();
    // These are read after `broken_watch` is set, since a policy or a namespace that cannot be watched must not block a
    // Canary that serves.
    snapshot.lacks_readiness_gate = traffic::lacks_readiness_gate(reconciler, &snapshot, reader);
    snapshot.protections = Protections::read(reconciler, &snapshot, reader)?;
    Ok(snapshot)
}

/// The objects that are marked as held by this Canary. A kind that has yet to be listed is skipped, and the end of its
/// list wakes the Canary.
fn held(canary: &Canary, plan: &Plan, reader: &mut Reader) -> Vec<ObservedObject> {
    let holder = LabelMap::from([(HELD_BY.to_owned(), canary.owner.name.clone())]);
    // Any other kind is watched only for the Canaries that have such a target, since it may not be installed.
    let may_be_held = |kind: &WorkloadKind| {
        let properties = serin_workload::of(*kind).properties();
        let is_always_watched = properties.has_pod_template && properties.is_built_in;
        properties.takes_hold_marks && (is_always_watched || *kind == plan.binding.kind)
    };
    let workloads = WorkloadKind::ALL
        .into_iter()
        .filter(may_be_held)
        .map(WorkloadKind::object_kind);
    let mut held = Vec::new();
    for kind in workloads.chain([Kind::SERVICE]) {
        let found = reader.with_labels(kind, &holder).unwrap_or_default();
        held.extend(
            found
                .into_iter()
                .map(|(name, cached)| ObservedObject::new(name.at(kind), Some(cached))),
        );
    }
    held
}

pub(super) fn observation(
    reconciler: Reconciler,
    canary: &Canary,
    snapshot: &Snapshot,
    local: &LocalState,
) -> Observation {
    let stable = snapshot.workloads.stable.as_ref().map(|primary| Stable {
        capacity: match snapshot.pool_for_primary_to_join() {
            Some(_) => Capacity {
                readiness: Readiness::Updating,
                ..primary.capacity.clone()
            },
            None => primary.capacity.clone(),
        },
        revision: primary.revision.clone(),
        fingerprint: Some(primary.digest.clone()),
    });
    let hooks = &snapshot.plan.hooks;
    let analysed = !snapshot.plan.rules.skip_analysis;
    let route = snapshot
        .state
        .split()
        .filter(|split| snapshot.is_in_place(*split, &local.write_tracker));
    Observation {
        now: reconciler.now,
        limits: reconciler.context.cache.limits(&reconciler.name.namespace),
        membership: canary
            .cached
            .view
            .canary_summary()
            .and_then(|summary| membership::of(reconciler.name, summary, snapshot)),
        rules: snapshot.plan.rules.clone(),
        generation: canary.generation,
        deleting: canary.deleting,
        hands_back: canary.owner.by_label,
        suspended: canary.suspended,
        invalid: snapshot.invalid.is_some(),
        write_is_failing: local.write_tracker.workload_writes_are_failing(),
        was_interrupted: !local.has_stored_last_decision,
        cannot_confirm_config: false,
        gates: [Gate::Start, Gate::Increase, Gate::Promotion]
            .into_iter()
            .filter(|gate| hooks.has(hook_kind(*gate)))
            .collect(),
        request: canary.request().and_then(|(_, request)| request.ok()),
        hooks: ConfiguredHooks {
            before_traffic: analysed && hooks.has(HookKind::PreRollout),
            abort: analysed && hooks.has(HookKind::Rollback),
            outcome: hooks.has(HookKind::PostRollout),
        },
        stable: stable.unwrap_or_default(),
        candidate: candidate(snapshot, local),
        secrets: None,
        route,
        objection: route.and_then(|split| snapshot.objection(split)),
        stable_serves_early: snapshot.state.split().is_none() && snapshot.leads_to_primary(),
        written_entry: local.written_entry.clone(),
        denial: local.write_tracker.denial(),
        results: local.tasks.results(),
        jobs: snapshot.plan.jobs.clone(),
        job_states: snapshot.jobs.states(snapshot, local),
    }
}

fn candidate(snapshot: &Snapshot, local: &LocalState) -> Candidate {
    let properties = snapshot.workload().properties();
    let sizing = if properties.is_scaled_by_serin() {
        snapshot.scalers.sizing(&snapshot.plan)
    } else {
        properties.sizing
    };
    let has_no_pods = !properties.has_pod_template;
    // Where its controller names the revisions, it has none until that has seen it.
    let target = snapshot
        .workloads
        .candidate
        .as_ref()
        .filter(|target| !target.digest.as_str().is_empty());
    let Some(target) = target else {
        return Candidate {
            sizing,
            has_no_pods,
            ..Candidate::default()
        };
    };
    let lacks = snapshot
        .lacks()
        .cloned()
        .or_else(|| snapshot.protections.wait_reason())
        .or_else(|| snapshot.unwritten_side_object())
        .or_else(|| {
            snapshot
                .is_giving_routes_back
                .then(|| spec::APPLIES_AFTER_ROUTES_ARE_BACK.to_owned())
        });
    let generation = (target.uid.clone(), target.generation);
    Candidate {
        capacity: target.capacity.clone(),
        template: Some(Template {
            digest: target.digest.clone(),
            own_write: local.own_generation.as_ref() == Some(&generation),
            generation,
            config: serin_workload::config::digest(&snapshot.config.checksums),
        }),
        hold: target.hold.clone(),
        dip: if snapshot.primary_surges() {
            Dip::Pods(0)
        } else if snapshot.update_interrupts_primary() {
            Dip::All
        } else {
            target.dip
        },
        sizing,
        has_no_pods,
        is_sized_by_serin: target.sized_to == Some(target.capacity.size),
        // Without the webhook, the same replica count may be applied again and again, and undoing it each time would be
        // a write loop.
        has_new_size: snapshot
            .size_set_by_others()
            .is_some_and(|size| target.is_paused_on_edit || Some(size) != target.counts.users),
        is_undone: target.undo.as_ref() == Some(&target.digest),
        is_held_down: snapshot.scalers.holds_target_down(),
        pooled: target.pooled,
        lacks,
    }
}
