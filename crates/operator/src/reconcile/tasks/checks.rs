//! One round of checks: the hooks, and then the metrics.

use std::time::Duration;

use serde_json::Value;
use serin_analysis::{Judgement, MeasuredCanary, Period, Step};
use serin_api::{
    Bounds, Check, Criterion, Exposure, Kind, Measure, OnNoData, PerSide, Percent, Plan, PodNames, ServiceSource, Side,
    Split, Verdict,
    resources::{CheckStatus, CheckVerdict},
};
use serin_gotemplate::Scope;
use serin_release::{CheckId, Stage, State, TaskResult};
use serin_runtime::Reply;
use tokio::time::Instant;

use super::{
    hooks::HookCaller,
    output::{FinishedRound, Output},
    pods_of,
};
use crate::{
    reconcile::{Reconciler, snapshot::Snapshot},
    report::EventMessage,
    sources::CanarySources,
};

/// The period that a probe measures, which is long enough for a slow backend.
const PROBE_WINDOW: Duration = Duration::from_secs(300);
/// Enough to know the addresses and the liveness and readiness probes of any workload that is released in steps.
const PODS_LISTED: u32 = 500;

pub(super) fn round(
    reconciler: Reconciler,
    snapshot: &Snapshot,
    caller: HookCaller,
    id: CheckId,
    reply: Reply<Output>,
) -> impl Future<Output = ()> + use<> {
    let state = &snapshot.state;
    let before_traffic = matches!(&state.stage, Stage::Analysing { step, .. } if step.number == 0);
    let (context, sources) = (reconciler.context.clone(), sources(reconciler, snapshot));
    let mut round = analysis_round(reconciler, snapshot, state, &sources);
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
        judgement
            .warnings
            .iter()
            .for_each(|warning| caller.publish(EventMessage::warning(warning)));
        let took = started.elapsed();
        // Only a passing verdict waits for this, so that a slow hook never delays a rollback.
        if matches!(judgement.verdict, Verdict::Pass | Verdict::Provisional)
            && let Err(by) = caller.check_for_abort().await
        {
            return reply.send(TaskResult::Abort(id.run, by).into());
        }
        reply.send(Output {
            result: TaskResult::Check(id, judgement.verdict.clone(), judgement.findings.clone()),
            round: Some(FinishedRound { judgement, took }),
        });
    }
}

/// Asks each check's backend once, and judges nothing. While the canary has no share, it asks about the primary.
pub(super) fn probe(
    reconciler: Reconciler,
    snapshot: &Snapshot,
    state: &State,
) -> impl Future<Output = Vec<CheckStatus>> + use<> {
    let (context, sources) = (reconciler.context.clone(), sources(reconciler, snapshot));
    let mut round = analysis_round(reconciler, snapshot, state, &sources);
    let since = Period::ending(reconciler.now, PROBE_WINDOW).from;
    (round.earlier, round.horizon, round.error_tolerance) = (Default::default(), since, None);
    (round.api_server_error_limit, round.quiet_since) = (Duration::ZERO, None);
    round.step = Step {
        since,
        split_since: since,
        share: None,
        primary_serves: true,
        is_last: false,
    };
    if !state.split().is_some_and(Split::exposes_candidate) {
        round.measured_canary.side = Side::Stable;
    }
    async move {
        let mut found = Vec::new();
        for check in std::mem::take(&mut round.checks) {
            round.checks = vec![for_probe(check)];
            let judgement = context.backends.judge(&sources, &round).await;
            found.extend(judgement.findings.checks.into_iter().map(|finding| finding.shown));
        }
        // A probe has no later round, so a check that waits for a value has no data.
        let waiting = found
            .iter_mut()
            .filter(|it| it.verdict == CheckVerdict::Waiting && it.value.is_none());
        waiting.for_each(|it| it.verdict = CheckVerdict::NoData);
        found
    }
}

/// `check` as a probe runs it: a single measurement of one side.
fn for_probe(mut check: Check) -> Check {
    if let Criterion::Comparison(_) = check.criterion {
        check.criterion = Criterion::Bounds(Bounds::default());
    }
    if let Measure::Builtin(measure) = &mut check.measure {
        (measure.window, measure.min_requests) = (PROBE_WINDOW, 0);
    }
    Check {
        on_no_data: OnNoData::Fail,
        dry_run: false,
        ..check
    }
}

fn sources(reconciler: Reconciler, snapshot: &Snapshot) -> CanarySources {
    let pods = [Side::Stable, Side::Candidate].map(|side| pods_of(snapshot, side, PODS_LISTED));
    CanarySources::new(reconciler.context, reconciler.name, &snapshot.plan).with_pods(pods)
}

fn analysis_round(
    reconciler: Reconciler,
    snapshot: &Snapshot,
    state: &State,
    sources: &CanarySources,
) -> serin_analysis::Round {
    let (plan, stable) = (&snapshot.plan, snapshot.workloads.stable.as_ref());
    let context = reconciler.context;
    let binding = &plan.binding;
    let workload = snapshot.workload();
    let properties = workload.properties();
    let measured_canary = MeasuredCanary {
        provider: serin_analysis::metrics_provider(
            plan,
            context.defaults.provider,
            context.routers.smi_mesh.as_deref(),
        ),
        namespace: reconciler.name.namespace.to_string(),
        // A workload with no pods of its own is taken to lead to those of a Deployment of its name.
        workload_kind: if properties.has_pod_template {
            binding.kind.name()
        } else {
            Kind::DEPLOYMENT.name
        },
        has_primary: properties.is_copied(),
        side: Side::Candidate,
        target: binding.target.clone(),
        pod_names: PerSide::from_fn(|side| workload.pod_names(stable, side)),
        service: binding.service.clone(),
        service_addresses: PerSide {
            stable: cluster_ip(&snapshot.services.stable),
            candidate: cluster_ip(&snapshot.services.candidate),
        },
        port: plan.service.port.number.get(),
        route: binding
            .source
            .clone()
            .or(state.run().map(|run| run.revision.to_string()))
            .unwrap_or_default(),
        stable_route: binding
            .source
            .clone()
            .or(state.promoted.as_ref().map(ToString::to_string))
            .unwrap_or_default(),
        matchers: sources.matchers(),
    };
    let [ingress, route] = plan
        .template_names
        .clone()
        .map(|name| name.unwrap_or(binding.target.clone()));
    let scope = Scope {
        name: reconciler.name.name.to_string(),
        namespace: reconciler.name.namespace.to_string(),
        service: binding.service.clone(),
        ingress,
        route: if properties.services == ServiceSource::PerRevision {
            measured_canary.route.clone()
        } else {
            route
        },
        ..Scope::default()
    };
    let (step, run) = (step(reconciler, plan, state), state.run());
    // A pod that is updated in place has the name, and so the series, of the one that ran the old revision.
    let keeps_names = matches!(measured_canary.pod_names.candidate, PodNames::Ordinals(_));
    let updated_in_place_at = keeps_names.then_some(step.split_since);
    let warm_at = run.and_then(|run| run.warm_at);
    serin_analysis::Round {
        checks: plan.checks.clone(),
        has_tests: plan.has_tests(),
        pods: [Side::Candidate, Side::Stable].map(|side| match &measured_canary.pod_names[side] {
            PodNames::Ordinals(ordinals) => ordinals.len().try_into().unwrap_or(u32::MAX),
            PodNames::Hashed | PodNames::Random => snapshot.workloads.view(side).map_or(0, |it| it.capacity.ready),
        }),
        measured_canary,
        scope,
        earlier: state.findings.clone(),
        now: reconciler.now,
        horizon: run
            .and_then(|run| run.exposed_at)
            .max(warm_at)
            .max(updated_in_place_at)
            .unwrap_or(step.since),
        is_warmed_up: warm_at.is_some(),
        quiet_since: state.quiet_since.max(warm_at).max(updated_in_place_at),
        step: Step {
            since: step.since.max(warm_at.unwrap_or(step.since)),
            ..step
        },
        scrape_interval: context.default_prometheus.scrape_interval,
        delay: context.default_prometheus.delay,
        interval: plan.rules.interval,
        error_tolerance: plan.error_tolerance,
        api_server_error_limit: plan.rules.deadline,
        own_namespace_only: !context.cross_namespace_refs,
    }
}

fn cluster_ip(service: &Option<Value>) -> Option<String> {
    service.as_ref()?["spec"]["clusterIP"].as_str().map(str::to_owned)
}

fn step(reconciler: Reconciler, plan: &Plan, state: &State) -> Step {
    let split_since = state.route.and_then(|route| route.since).unwrap_or(reconciler.now);
    let began = if let Stage::Analysing { step, .. } = &state.stage {
        step.began
    } else {
        None
    };
    // Clients that are kept by cookie, or chosen by a match, are not shared out by the weight.
    let is_weighted = matches!(state.split(), Some(Split::Weighted(_))) && plan.rules.exposure == Exposure::Everyone;
    Step {
        since: began.unwrap_or(split_since).max(split_since),
        split_since,
        share: is_weighted.then(|| state.shown_weight()),
        primary_serves: state.weight() < Percent::ALL,
        is_last: state.is_at_last_step(&plan.rules),
    }
}
