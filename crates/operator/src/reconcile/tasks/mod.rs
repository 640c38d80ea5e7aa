//! Work that runs beside the reconciliation, so that nothing slow can delay a rollback or another Canary.

mod checks;
mod hooks;
mod inputs;
mod jobs;
mod output;
mod provider_check;
mod task;

use std::mem;

use futures::FutureExt;
use serin_api::{
    CheckFailure, Findings, Kind, PING, Side, Verdict,
    resources::{CheckStatus, Phase, ProbeStatus},
};
use serin_release::{Decision, DiagnosisId, Starts, TaskId, TaskResult};
use serin_runtime::{Call, Permit, Priority, Reply};

pub(super) use self::hooks::hook_kind;
use self::{hooks::HookCaller, inputs::Inputs, jobs::JobTasks, output::Output, task::Task};
use super::{Reconciler, canary::Canary, local::LocalState, snapshot::Snapshot};

/// Enough pods to find one that shows why they are not ready.
const PODS_LISTED: u32 = 50;

/// One Canary's work under way.
#[derive(Default)]
pub(super) struct Tasks {
    /// One for each task of the last decision.
    requested: Vec<Task<Key, Output, Inputs>>,
    pub jobs: JobTasks,
    probe: Task<String, Vec<CheckStatus>, inputs::Analysis>,
}

/// A task that polls the rollback hooks starts again in each phase, since that is in their payload.
type Key = (TaskId, Option<Phase>);

impl Tasks {
    pub fn results(&self) -> Vec<TaskResult> {
        let result = |task: &Task<Key, Output, Inputs>| match task.panicked() {
            // A release must not wait for an answer that cannot come, nor go on without one.
            Some((TaskId::Check(id), _)) => Some(TaskResult::Check(
                id,
                Verdict::Fail(CheckFailure::Panicked),
                Findings::default(),
            )),
            _ => task.answer().map(|(_, output)| output.result),
        };
        self.requested.iter().filter_map(result).collect()
    }

    pub fn probed(&self) -> Option<ProbeStatus> {
        self.probe.answer().map(|(text, checks)| ProbeStatus { text, checks })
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
    if decision.starts.is_some() {
        reconciler.context.rediscover.notify_one();
    }
    if decision.starts == Some(Starts::Adoption) {
        provider_check::check_metric_providers(reconciler, canary, snapshot);
    }

    let plan = &snapshot.plan;
    let mut earlier = mem::take(&mut local.tasks.requested);
    for id in &decision.tasks {
        let key = (
            id.clone(),
            matches!(id, TaskId::Abort(_)).then(|| decision.state.phase()),
        );
        let running = earlier.iter().position(|task| task.id() == Some(&key));
        let mut task = running.map(|index| earlier.swap_remove(index)).unwrap_or_default();
        let inputs = |_: &_| Inputs::of(id, plan, &decision.state);
        task.run_for(reconciler, canary, Some(key), inputs, |(id, _), reply| {
            let caller = HookCaller::new(reconciler, canary, plan);
            match id {
                TaskId::Check(id) => checks::round(reconciler, snapshot, caller, id, reply).boxed(),
                TaskId::Gate(id) => caller.ask_gate(id, earlier_phase, reply).boxed(),
                TaskId::Abort(run) => caller.ask_for_rollback(run, reply).boxed(),
                TaskId::Report(report) => caller.report(report, reply).boxed(),
                TaskId::Diagnose(id) => diagnose(reconciler, snapshot, id, reply).boxed(),
            }
        });
        local.tasks.requested.push(task);
    }
    // A round that is no longer asked for has been counted.
    for round in earlier.iter().filter_map(|task| task.answer()?.1.round) {
        let series = local.series(reconciler.context, reconciler.name, plan);
        series.measured(&round.judgement.values, round.took);
    }

    let tasks = &mut local.tasks;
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
}

fn diagnose(
    reconciler: Reconciler,
    snapshot: &Snapshot,
    id: DiagnosisId,
    reply: Reply<Output>,
) -> impl Future<Output = ()> + use<> {
    let (context, list) = (reconciler.context.clone(), pods_of(snapshot, id.side, PODS_LISTED));
    async move {
        let Some(list) = list else {
            return reply.send(TaskResult::Diagnose(id, None).into());
        };
        let permit = Permit::waiting(Priority::Underway);
        let reason = match context.handle.api(&permit).call(list).await {
            Ok(pods) => pods["items"]
                .as_array()
                .and_then(|pods| serin_workload::pods::diagnose(pods)),
            Err(api_error) => Some(format!("its pods could not be listed: {api_error}")),
        };
        reply.send(TaskResult::Diagnose(id, reason).into());
    }
}

fn pods_of(snapshot: &Snapshot, side: Side, limit: u32) -> Option<Call> {
    let labels = match &snapshot.workloads.selector {
        Some(selector) => selector.query(side),
        None => {
            let properties = snapshot.workload().properties();
            let label = properties.revision_label.filter(|_| properties.has_pod_template)?;
            format!("{label}={}", snapshot.state.run()?.revision)
        }
    };
    Some(Call::List {
        kind: Kind::POD,
        namespace: Some(snapshot.owner.namespace.clone()),
        labels,
        limit,
    })
}
