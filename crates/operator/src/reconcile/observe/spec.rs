//! The plan that a reconciliation works from: that of the spec or, while the spec is invalid, of the last good one.

use serin_api::{Binding, Plan, SpecError, Warning};
use serin_plan::Source;
use serin_release::State;
use serin_runtime::cache::Unknown;
use serin_takeover::Inheritance;
use serin_traffic::edited_routes;

use super::{NoSnapshot, scaler_search::RecordedScaler};
use crate::{
    cache::Reader,
    reconcile::{Reconciler, canary::Canary},
    record::{Blocker, Record},
};

const APPLIES_AFTER_RELEASE: &str = "a change to the target, the provider, the split, spec.service.name or the routes that are named applies after this release";

pub(super) const APPLIES_AFTER_ROUTES_ARE_BACK: &str =
    "the new provider, Service or routes apply once your former routes have been given back";

pub(super) struct Spec {
    pub plan: Plan,
    pub last_good_spec: Source,
    pub invalid: Option<Blocker>,
    /// Whether `plan` has the former router and Service, until the user's routes are given back.
    pub is_giving_routes_back: bool,
    pub state: State,
    pub scaler: RecordedScaler,
    pub inheritance: Option<Inheritance>,
}

pub(super) fn read(reconciler: Reconciler, canary: &Canary, reader: &mut Reader) -> Result<Spec, NoSnapshot> {
    let context = reconciler.context;
    let record = canary.record()?;
    let plan = |source: &Source| {
        let plan = source
            .plan(&canary.owner.namespace, context.plan_settings())
            .map_err(invalid_spec)?;
        let last_good_spec = source.last_good(&plan);
        Ok::<_, Blocker>((plan, last_good_spec))
    };
    let source = Source::read(&canary.spec).map_err(invalid_spec);
    let Some(record) = record else {
        let (plan, last_good_spec) = plan(&source?)?;
        return Ok(Spec {
            plan,
            last_good_spec,
            invalid: None,
            is_giving_routes_back: false,
            state: State::default(),
            scaler: RecordedScaler::default(),
            inheritance: None,
        });
    };
    let source = source.as_ref().map_err(Blocker::clone);
    let with_binding = |source: &Source| plan(&source.with_binding(&record.last_good_spec, &record.binding));
    let must_keep_binding = canary.deleting || (record.state.run().is_some() && record.state.split().is_some());
    let with_old_binding = |why: &str| {
        let (mut plan, last_good_spec) = with_binding(source.clone()?)?;
        plan.warnings.insert(0, Warning::worded("spec", why));
        Ok((plan, last_good_spec))
    };
    let mut is_giving_routes_back = false;
    let current = match source.clone().and_then(plan) {
        Ok((wanted, _)) if must_keep_binding && wanted.binding != record.binding => {
            with_old_binding(APPLIES_AFTER_RELEASE)
        }
        Ok((wanted, _)) if would_leave_target_at_zero(reconciler, record, &wanted.binding, reader)? => {
            let Binding { kind, target, .. } = &record.binding;
            let problem = format!(
                "spec.targetRef: {kind} {target} rests at zero, and would be left so; delete this Canary, which hands \
                 it back, and make another"
            );
            Err(Blocker::new(Blocker::INVALID, problem))
        }
        Ok((wanted, _)) if would_leave_a_route_edited(record, &wanted.binding, reader)? => {
            is_giving_routes_back = true;
            with_old_binding(APPLIES_AFTER_ROUTES_ARE_BACK)
        }
        current => current,
    };
    let (mut plan, last_good_spec, invalid) = match current {
        Ok((plan, last_good_spec)) => (plan, last_good_spec, None),
        Err(invalid) => {
            let (fallback, _) = with_binding(&record.last_good_spec).map_err(|_| invalid.clone())?;
            (
                Plan {
                    warnings: Vec::new(),
                    ..fallback
                },
                record.last_good_spec.clone(),
                Some(invalid),
            )
        }
    };
    let (old, new) = (&record.binding, &plan.binding);
    let same_target = (old.target_kind(), &old.target) == (new.target_kind(), &new.target);
    // serin creates no objects for a route of the user's or where there is no primary, so changing those leaves none behind.
    let other_routes = !old.routes.is_empty()
        && Binding {
            routes: new.routes.clone(),
            ..old.clone()
        } == *new;
    let same_objects = other_routes || !old.traffic_mode.has_primary();
    if old != new && !same_objects {
        plan.warnings
            .push(Warning::worded("spec", unmanaged_objects_warning(old)));
    }
    let state = if same_target {
        record.state.clone()
    } else {
        record.state.restarted()
    };
    let inheritance = if same_target { record.inheritance.clone() } else { None };
    if let Some(inheritance) = &inheritance {
        inheritance.keep_cookies(&mut plan);
    }
    let scaler = RecordedScaler {
        scaler: record.scaler.clone(),
        follows_scalers: record.follows_scalers,
    };
    Ok(Spec {
        plan,
        last_good_spec,
        invalid,
        is_giving_routes_back,
        state,
        scaler,
        inheritance,
    })
}

/// Whether the Canary is being pointed at another application, while its primary alone still serves this one.
fn would_leave_target_at_zero(
    reconciler: Reconciler,
    record: &Record,
    new: &Binding,
    reader: &mut Reader,
) -> Result<bool, Unknown> {
    let old = &record.binding;
    let has_primary = serin_workload::of(old.kind).properties().has_primary_pods() && record.state.promoted.is_some();
    // With the same Service, the new target is the same application, and takes its clients.
    if !has_primary || old.target == new.target || old.service == new.service {
        return Ok(false);
    }
    let target = reader.get(&reconciler.name.sibling(old.target_kind(), &old.target))?;
    Ok(target
        .and_then(|it| it.view.workload())
        .is_some_and(|target| target.capacity.size == 0 && !target.deleting))
}

/// Whether a route of the user's is still edited, and would no longer be read under the `new` binding.
fn would_leave_a_route_edited(record: &Record, new: &Binding, reader: &mut Reader) -> Result<bool, Unknown> {
    let old = &record.binding;
    // A Canary that has no split yet writes no route, and would wait for ever.
    if old == new || record.state.split().is_none() {
        return Ok(false);
    }
    let kept = edited_routes(new);
    for lookup in edited_routes(old).iter().filter(|lookup| !kept.contains(lookup)) {
        match reader.look_up(lookup) {
            Ok(routes) if !routes.is_empty() => return Ok(true),
            Err(Unknown::Listing) => return Err(Unknown::Listing),
            // The former router may have been uninstalled.
            Ok(_) | Err(Unknown::Blocked(_)) => {}
        }
    }
    Ok(false)
}

fn unmanaged_objects_warning(
    Binding {
        kind,
        target,
        service,
        provider,
        ..
    }: &Binding,
) -> String {
    format!(
        "what was made for {kind} {target}, Service {service} and provider {provider} is no longer managed \
         unless it is still named; move its clients, and then delete it"
    )
}

fn invalid_spec(error: SpecError) -> Blocker {
    Blocker::new(Blocker::INVALID, error.to_string())
}
