//! One round of checks: the hooks, and then the metrics.

use std::time::Duration;

use serin_analysis::{Judgement, Scope, Subject, compare::tells_sides_apart, vet_comparisons};
use serin_api::{
    Bounds, Check, Division, Measure, OnNoData, Percent, Plan, Refusal, Side, Split, Verdict,
    resources::{CheckStatus, Provider},
    set,
};
use serin_release::{Stage, State};
use tokio::time::Instant;

use super::hooks::{Caller, Vetoable};
use crate::{
    context::Context,
    pass::{Pass, scene::Scene},
    report::Notice,
    sources::CanarySources,
};

/// The window of a probe for a comparison, which has none of its own.
const PROBED: Duration = Duration::from_secs(60);

/// One finished round.
#[derive(Clone)]
pub(in crate::pass) struct Round {
    pub judgement: Judgement,
    pub took: Duration,
}

pub(super) fn round(
    pass: Pass,
    scene: &Scene,
    state: &State,
    caller: Caller,
) -> impl Future<Output = Vetoable<Round>> + use<> {
    let before_traffic = matches!(&state.stage, Stage::Analysing { step, .. } if step.number == 0);
    let (context, sources) = (pass.context.clone(), CanarySources::new(pass.context, pass.name, &scene.plan));
    let mut round = questions(pass, scene, state, &sources);
    round.checks.retain(|_| !before_traffic);
    async move {
        let started = Instant::now();
        let judgement = match caller.check(before_traffic).await {
            Ok(()) => {
                // A hook may have run for minutes.
                round.now = context.clock.now();
                context.backends.judge(&sources, &round).await
            }
            Err(failure) => Judgement::unmeasured(Verdict::Fail(failure), &round.earlier),
        };
        judgement.warnings.iter().for_each(|warning| caller.publish(Notice::warning(warning)));
        let took = started.elapsed();
        // Only a pass waits for this, so that a slow hook never delays a rollback.
        if judgement.verdict == Verdict::Pass {
            caller.veto().await?;
        }
        Ok(Round { judgement, took })
    }
}

/// Asks each check's backend once, and judges nothing. While the canary has no share, it asks about the primary.
pub(super) fn probe(pass: Pass, scene: &Scene, state: &State) -> impl Future<Output = Vec<CheckStatus>> + use<> {
    let (context, sources) = (pass.context.clone(), CanarySources::new(pass.context, pass.name, &scene.plan));
    let mut round = questions(pass, scene, state, &sources);
    (round.earlier, round.horizon, round.error_tolerance) = Default::default();
    if !state.split().is_some_and(Split::exposes_candidate) {
        round.scope.target = scene.plan.binding.workload(Side::Stable);
        round.subject.side = if tells_sides_apart(round.subject.provider) { Side::Stable } else { Side::Candidate };
    }
    async move {
        let mut found = Vec::new();
        for check in std::mem::take(&mut round.checks) {
            let measure = match check.measure {
                Measure::Compared(metric, _) => Measure::Builtin { metric, window: PROBED, bounds: Bounds::default() },
                measure => measure,
            };
            round.checks = vec![Check { measure, on_no_data: OnNoData::Fail, dry_run: false }];
            let judgement = context.backends.judge(&sources, &round).await;
            found.extend(judgement.findings.checks.into_iter().map(|finding| finding.shown));
        }
        found
    }
}

fn questions(pass: Pass, scene: &Scene, state: &State, sources: &CanarySources) -> serin_analysis::Round {
    let (plan, whole) = (&scene.plan, scene.workloads.stable.as_ref());
    let context = pass.context;
    let binding = &plan.binding;
    let subject = Subject {
        provider: meter(context, plan),
        namespace: pass.name.namespace.to_string(),
        kind: binding.kind,
        side: Side::Candidate,
        target: binding.target.clone(),
        ordinals: [Side::Stable, Side::Candidate].map(|side| whole.and_then(|it| it.ordinals_of(side)).unwrap_or(0..0)),
        service: binding.service.clone(),
        port: plan.service.port.number.get(),
        route: binding.source.clone().or(state.run().map(|run| run.revision.to_string())).unwrap_or_default(),
        matchers: sources.matchers(),
    };
    let [ingress, route] = plan.template_names.clone().map(|name| name.unwrap_or(binding.target.clone()));
    let scope = Scope {
        name: pass.name.name.to_string(),
        namespace: pass.name.namespace.to_string(),
        target: binding.target.clone(),
        service: binding.service.clone(),
        ingress,
        route: if binding.is_knative() { subject.route.clone() } else { route },
        ..Scope::default()
    };
    let placed = state.route.and_then(|route| route.since);
    // A pod that is updated in place has the name, and so the series, of the one that ran the old revision.
    let renamed = placed.filter(|_| binding.division == Division::Ordinals);
    serin_analysis::Round {
        checks: plan.checks.clone(),
        subject,
        scope,
        earlier: state.findings.clone(),
        now: pass.now,
        horizon: state.quiet_since.max(state.run().and_then(|run| run.warm_at)).max(renamed),
        split_since: placed.unwrap_or(pass.now),
        primary_serves: state.weight() < Percent::ALL,
        scrape_interval: context.own_server.scrape_interval,
        delay: context.own_server.delay,
        interval: plan.rules.interval,
        error_tolerance: plan.error_tolerance,
        patience: plan.rules.deadline,
        is_confined: !context.cross_namespace_refs,
    }
}

/// Refuses checks that this operator's settings rule out.
pub(in crate::pass) fn vet(context: &Context, namespace: &str, plan: &Plan) -> Result<(), Refusal> {
    for check in &plan.checks {
        let field = |name: &str| format!("spec.analysis.metrics[{}].{name}", check.signal().name());
        let is_elsewhere = check.template().and_then(|it| set(&it.namespace)).is_some_and(|named| named != namespace);
        if is_elsewhere && !context.cross_namespace_refs {
            let problem = "is in another namespace, which --no-cross-namespace-refs forbids";
            return Err(Refusal::invalid(field("templateRef"), problem));
        }
    }
    vet_comparisons(plan, meter(context, plan))
}

fn meter(context: &Context, plan: &Plan) -> Provider {
    serin_analysis::meter(plan, context.defaults.provider, context.routers.smi_mesh.as_deref())
}
