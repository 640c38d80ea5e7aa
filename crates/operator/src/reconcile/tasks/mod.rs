//! Work that runs beside the reconciliation, so that nothing slow can delay a rollback or another Canary.

mod checks;
mod hooks;
mod inputs;
mod jobs;
mod provider_check;
mod task;

use serin_api::{
    CheckFailure, Findings, Hook, Kind, PING, Side, TrafficMode, Verdict,
    resources::{CheckStatus, Phase, ProbeStatus},
};
use serin_release::{CheckId, Decision, DiagnosisId, GateId, GateState, PendingReport, ReleaseEvent};
use serin_runtime::{Call, Permit, Priority};
use serin_workload::partition::REVISION_LABEL;

use self::{
    checks::FinishedRound,
    hooks::{HookCaller, UnlessAborted},
    jobs::JobTasks,
    task::Task,
};
pub(super) use self::{checks::validate, hooks::hook_kind};
use super::{Reconciler, canary::Canary, local::LocalState, snapshot::Snapshot};

/// Enough pods to find one that shows why they are not ready.
const PODS_LISTED: u32 = 50;

/// One Canary's work under way.
#[derive(Default)]
pub(super) struct Tasks {
    check: Task<CheckId, UnlessAborted<FinishedRound>, inputs::Analysis>,
    gate: Task<GateId, UnlessAborted<GateState>, inputs::Polling>,
    /// The phase is part of the task's id, since it is in the hooks' payload.
    abort: Task<(u32, Phase), String, inputs::Polling>,
    pub report: Task<PendingReport, (), Vec<Hook>>,
    pub diagnosis: Task<DiagnosisId, Option<String>, ()>,
    pub jobs: JobTasks,
    probe: Task<String, Vec<CheckStatus>, inputs::Analysis>,
}

impl Tasks {
    pub fn verdict(&self) -> Option<(CheckId, Verdict)> {
        // A release must not wait for an answer that cannot come, nor go on without one.
        if let Some(id) = self.check.panicked() {
            return Some((id, Verdict::Fail(CheckFailure::Panicked)));
        }
        self.check
            .answer()
            .and_then(|(id, round)| Some((id, round.ok()?.judgement.verdict)))
    }

    pub fn findings(&self) -> Findings {
        self.check
            .answer()
            .and_then(|(_, round)| Some(round.ok()?.judgement.findings))
            .unwrap_or_default()
    }

    pub fn probed(&self) -> Option<ProbeStatus> {
        self.probe.answer().map(|(text, checks)| ProbeStatus { text, checks })
    }

    pub fn gate(&self) -> Option<(GateId, GateState)> {
        self.gate.answer().and_then(|(id, state)| Some((id, state.ok()?)))
    }

    pub fn abort(&self) -> Option<(u32, String)> {
        let polled = self.abort.answer().map(|((run, _), by)| (run, by));
        let at_check = || self.check.answer().and_then(|(id, round)| Some((id.run, round.err()?)));
        polled
            .or_else(at_check)
            .or_else(|| self.gate.answer().and_then(|(id, state)| Some((id.run, state.err()?))))
    }
}

/// Starts what `decision` asks for, and drops what it no longer does.
pub(super) fn run(
    reconciler: Reconciler,
    canary: &Canary,
    snapshot: &Snapshot,
    decision: &Decision,
    earlier_phase: Phase,
    local: &mut LocalState,
) {
    if decision
        .events
        .iter()
        .any(|it| matches!(it, ReleaseEvent::Adopting | ReleaseEvent::ScalingUp))
    {
        reconciler.context.rediscover.notify_one();
    }
    if decision.events.contains(&ReleaseEvent::Adopting) {
        provider_check::check_metric_providers(reconciler, canary, snapshot);
    }
    if let Some((_, Ok(round))) = local.tasks.check.answer().filter(|(id, _)| decision.check != Some(*id)) {
        local
            .series(reconciler.context, reconciler.name, &snapshot.plan)
            .measured(&round.judgement.values, round.took);
    }

    let (tasks, caller) = (&mut local.tasks, || HookCaller::new(reconciler, canary, &snapshot.plan));
    let plan = &snapshot.plan;
    let check_inputs = |_: &_| inputs::round(plan, &decision.state);
    tasks
        .check
        .run_for(reconciler, canary, decision.check, check_inputs, |_, reply| {
            let round = checks::round(reconciler, snapshot, &decision.state, caller());
            async move { reply.send(round.await) }
        });
    let gate_inputs = |id: &GateId| inputs::gate(plan, id.gate);
    tasks
        .gate
        .run_for(reconciler, canary, decision.gate, gate_inputs, |id, reply| {
            caller().ask_gate(id.gate, earlier_phase, reply)
        });
    let abort = decision.abort.map(|run| (run, decision.state.phase()));
    let abort_inputs = |_: &_| inputs::abort(plan);
    tasks
        .abort
        .run_for(reconciler, canary, abort, abort_inputs, |_, reply| {
            caller().ask_for_rollback(reply)
        });
    let report_inputs = |_: &_| inputs::report(plan);
    tasks.report.run_for(
        reconciler,
        canary,
        decision.report.clone(),
        report_inputs,
        |pending_reports, reply| caller().report(pending_reports, reply),
    );
    let probe_inputs = |_: &_| inputs::probe(plan, &decision.state);
    tasks.probe.run_for(
        reconciler,
        canary,
        canary.probe().map(str::to_owned),
        probe_inputs,
        |text, reply| {
            let (probe, is_ping) = (
                checks::probe(reconciler, snapshot, &decision.state),
                text.starts_with(PING),
            );
            async move { reply.send(if is_ping { Vec::new() } else { probe.await }) }
        },
    );
    tasks.jobs.run(reconciler, canary, snapshot, decision);
    let no_inputs = |_: &_| ();
    tasks
        .diagnosis
        .run_for(reconciler, canary, decision.diagnose, no_inputs, |id, reply| {
            let (context, list) = (reconciler.context.clone(), pods_of(snapshot, id.side, PODS_LISTED));
            async move {
                let Some(list) = list else { return reply.send(None) };
                let permit = Permit::waiting(Priority::Underway);
                let api = context.handle.api(&permit);
                reply.send(match api.call(list).await {
                    Ok(pods) => pods["items"]
                        .as_array()
                        .and_then(|pods| serin_workload::pods::diagnose(pods)),
                    Err(api_error) => Some(format!("its pods could not be listed: {api_error}")),
                });
            }
        });
}

fn pods_of(snapshot: &Snapshot, side: Side, limit: u32) -> Option<Call> {
    let labels = match &snapshot.workloads.selector {
        Some(selector) => Vec::from_iter(
            selector
                .labels(side)
                .iter()
                .map(|(key, value)| format!("{key}={value}")),
        )
        .join(","),
        None if snapshot.plan.binding.traffic_mode == TrafficMode::StatefulSet => {
            format!("{REVISION_LABEL}={}", snapshot.state.run()?.revision)
        }
        None => return None,
    };
    Some(Call::List {
        kind: Kind::POD,
        namespace: Some(snapshot.owner.namespace.clone()),
        labels,
        limit,
    })
}
