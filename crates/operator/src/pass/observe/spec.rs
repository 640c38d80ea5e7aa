//! The plan that a pass works from, which is the spec's only while that is valid.

use serde_json::Value;
use serin_api::{Binding, Plan, Refusal};
use serin_release::State;
use serin_traffic::Router;

use crate::{
    context::Context,
    pass::canary::Canary,
    report::{Blocker, ScalerName},
};

pub(super) struct Spec {
    pub plan: Plan,
    pub outline: Value,
    pub invalid: Option<Blocker>,
    pub router: Router,
    pub state: State,
    /// The autoscaler that was last worked on.
    pub scaler: Option<ScalerName>,
}

pub(super) fn read(context: &Context, canary: &Canary) -> Result<Spec, Blocker> {
    let record = canary.record()?;
    let in_use = |state: &State| canary.deleting || (state.run().is_some() && state.split().is_some());
    let pinned = record.as_ref().filter(|record| in_use(&record.state)).map(|record| &record.binding);
    let routers = |provider| Router::of(provider).map(|router| router.capabilities);
    let plan = |spec, pinned| Plan::new(spec, &context.defaults, routers, pinned).map_err(refused);
    let (mut plan, outline, invalid) = match (plan(&canary.spec, pinned), &record) {
        (Ok(plan), _) => (plan, Plan::outline(&canary.spec), None),
        (Err(invalid), None) => return Err(invalid),
        (Err(invalid), Some(record)) => {
            let fallback = plan(&record.outline, Some(&record.binding)).map_err(|_| invalid.clone())?;
            (Plan { warnings: Vec::new(), ..fallback }, record.outline.clone(), Some(invalid))
        }
    };
    let Binding { kind, target, provider, .. } = &plan.binding;
    let router = Router::of(*provider).ok_or_else(|| refused(Refusal::NotBuilt(format!("provider {provider}"))))?;
    let Some(record) = record else {
        return Ok(Spec { plan, outline, invalid, router, state: State::default(), scaler: None });
    };
    let same_target = record.binding.kind == *kind && record.binding.target == *target;
    let state = if same_target { record.state } else { record.state.restarted() };
    plan.warnings.extend((record.binding != plan.binding).then(|| left_behind(&record.binding)));
    Ok(Spec { plan, outline, invalid, router, state, scaler: record.scaler })
}

fn left_behind(Binding { kind, target, service, provider }: &Binding) -> String {
    format!(
        "what was made for {kind} {target}, Service {service} and provider {provider} is no longer managed \
         unless it is still named; move its clients, and then delete it"
    )
}

fn refused(refusal: Refusal) -> Blocker {
    let reason = if matches!(refusal, Refusal::NotBuilt(_)) { Blocker::UNSUPPORTED } else { Blocker::INVALID };
    Blocker::new(reason, refusal.to_string())
}
