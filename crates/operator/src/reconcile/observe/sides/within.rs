//! A target that has both sides within it.

use serde_json::Value;
use serin_api::Binding;
use serin_release::{Stage, State};
use serin_runtime::cache::Unknown;
use serin_workload::{LiveTarget, ObservedSides, Within};

use super::{NoSnapshot, yield_to_older_canary};
use crate::{
    cache::Reader,
    reconcile::{Reconciler, canary::Canary, observed_object::ObservedObject, snapshot::Workloads},
    record::Blocker,
};

pub(super) fn read(
    reconciler: Reconciler,
    canary: &Canary,
    (binding, kind): (&Binding, &dyn Within),
    state: &State,
    reader: &mut Reader,
) -> Result<Workloads, NoSnapshot> {
    // A deletion with a record has been past this point, and could not end if it were blocked now.
    let has_been_seen = canary.deleting && canary.readable_record().is_some();
    if state.stage == Stage::Unseen && !has_been_seen {
        yield_to_older_canary(reconciler, canary, reader)?;
    }
    let target = ObservedObject::read(reader, reconciler.name.sibling(binding.target_kind(), &binding.target))?;
    let mut sides = observe(reconciler, kind, &target, state, reader)?;

    let holder = sides
        .candidate
        .as_ref()
        .and_then(|candidate| candidate.held_by.as_ref());
    if let Some(other) = holder.filter(|holder| **holder != canary.owner.name) {
        if !canary.deleting {
            return Err(Blocker::new(
                Blocker::CONFLICT,
                format!("{} is held by Canary {other}", target.address),
            )
            .into());
        }
        sides = ObservedSides::default();
    }
    if !canary.deleting {
        check_usable(&target, &sides, state)?;
    }

    let primary = match &sides.stable_object {
        Some((kind, name)) => ObservedObject::read(reader, reconciler.name.sibling(*kind, name))?,
        None => target.clone(),
    };
    Ok(Workloads {
        target,
        primary,
        copy: None,
        candidate: sides.candidate,
        stable: sides.stable,
        selector: None,
        no_candidate: sides.no_candidate,
    })
}

fn observe(
    reconciler: Reconciler,
    kind: &dyn Within,
    target: &ObservedObject,
    state: &State,
    reader: &mut Reader,
) -> Result<ObservedSides, Unknown> {
    let live = LiveTarget {
        view: target.cached.as_ref().and_then(|cached| cached.view.workload()),
        object: target.json().cloned().unwrap_or_default(),
        status: status(target),
    };
    let mut unknown = None;
    let mut status_of = |kind, name: &str| match ObservedObject::read(reader, reconciler.name.sibling(kind, name)) {
        Ok(observed) => status(&observed),
        Err(why) => {
            unknown.get_or_insert(why);
            Value::Null
        }
    };
    let sides = kind.sides(&live, state.under_test(), &mut status_of);
    unknown.map_or(Ok(sides), Err)
}

fn status(observed: &ObservedObject) -> Value {
    observed
        .report()
        .map(|mut report| report["status"].take())
        .unwrap_or_default()
}

/// A run that is under way goes on as long as it can be ended.
fn check_usable(target: &ObservedObject, sides: &ObservedSides, state: &State) -> Result<(), Blocker> {
    let is_in_run = state.run().is_some();
    let Some(candidate) = &sides.candidate else {
        return if is_in_run {
            Ok(())
        } else {
            Err(target.missing_target(sides.no_candidate))
        };
    };
    match &candidate.unsupported_reason {
        Some(problem) if !is_in_run || sides.cannot_end_run => Err(Blocker::new(
            Blocker::INVALID_TARGET,
            format!("{} {problem}", target.address),
        )),
        _ => Ok(()),
    }
}
