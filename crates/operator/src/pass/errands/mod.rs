//! Work that runs aside from the pass, so that nothing slow can delay a rollback or another Canary.

mod advice;
mod checks;
mod errand;
mod hooks;
mod jobs;

use serin_api::{
    Division, Findings, Kind, PING, Side, Verdict,
    resources::{CheckStatus, Phase, ProbeStatus},
};
use serin_release::{Announcement, CheckId, Decision, DiagnosisId, GateId, GateState, Owed};
use serin_workload::partition::REVISION_LABEL;

use self::{
    checks::Round,
    errand::Errand,
    hooks::{Caller, Vetoable},
    jobs::Chores,
};
pub(super) use self::{checks::vet, hooks::hook_kind};
use super::{Pass, canary::Canary, notes::Notes, scene::Scene};
use crate::{
    api_client::ApiClient,
    cluster::{Call, Permit, Priority},
};

/// Enough pods to find one with a symptom.
const PODS_LISTED: u32 = 50;

/// One Canary's work under way.
#[derive(Default)]
pub(super) struct Errands {
    check: Errand<CheckId, Vetoable<Round>>,
    gate: Errand<GateId, Vetoable<GateState>>,
    /// The phase is part of the question, since the hooks are told it.
    abort: Errand<(u32, Phase), String>,
    pub report: Errand<Owed, ()>,
    pub diagnosis: Errand<DiagnosisId, Option<String>>,
    pub jobs: Chores,
    probe: Errand<String, Vec<CheckStatus>>,
}

impl Errands {
    pub fn verdict(&self) -> Option<(CheckId, Verdict)> {
        self.check.answer().and_then(|(id, round)| Some((id, round.ok()?.judgement.verdict)))
    }

    pub fn findings(&self) -> Findings {
        self.check.answer().and_then(|(_, round)| Some(round.ok()?.judgement.findings)).unwrap_or_default()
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
        polled.or_else(at_check).or_else(|| self.gate.answer().and_then(|(id, state)| Some((id.run, state.err()?))))
    }
}

/// Starts what `decision` asks for, and drops what it no longer does.
pub(super) fn run(
    pass: Pass,
    canary: &Canary,
    scene: &Scene,
    decision: &Decision,
    earlier_phase: Phase,
    notes: &mut Notes,
) {
    if decision.announcements.iter().any(|it| matches!(it, Announcement::Adopting | Announcement::ScalingUp)) {
        pass.context.rediscover.notify_one();
    }
    if decision.announcements.contains(&Announcement::Adopting) {
        advice::give(pass, canary, scene);
    }
    if let Some((_, Ok(round))) = notes.errands.check.answer().filter(|(id, _)| decision.check != Some(*id)) {
        notes.series(pass.context, pass.name, &scene.plan).measured(&round.judgement.values, round.took);
    }

    let (errands, caller) = (&mut notes.errands, || Caller::new(pass, canary, &scene.plan));
    errands.check.pursue(pass, canary, decision.check, |_, reply| {
        let round = checks::round(pass, scene, &decision.state, caller());
        async move { reply.send(round.await) }
    });
    errands.gate.pursue(pass, canary, decision.gate, |id, reply| caller().ask_gate(id.gate, earlier_phase, reply));
    errands.abort.pursue(pass, canary, decision.abort.map(|run| (run, decision.state.phase())), |_, reply| {
        caller().ask_for_rollback(reply)
    });
    errands.report.pursue(pass, canary, decision.report.clone(), |owed, reply| caller().report(owed, reply));
    errands.probe.pursue(pass, canary, canary.probe().map(str::to_owned), |text, reply| {
        let (probe, is_ping) = (checks::probe(pass, scene, &decision.state), text.starts_with(PING));
        async move { reply.send(if is_ping { Vec::new() } else { probe.await }) }
    });
    errands.jobs.run(pass, canary, scene, decision);
    errands.diagnosis.pursue(pass, canary, decision.diagnose, |id, reply| {
        let (context, list) = (pass.context.clone(), pods_of(scene, id.side, PODS_LISTED));
        async move {
            let Some(list) = list else { return reply.send(None) };
            let api = ApiClient { context: &context, permit: &Permit::waiting(Priority::Underway) };
            reply.send(match api.call(list).await {
                Ok(pods) => pods["items"].as_array().and_then(|pods| serin_workload::pods::diagnose(pods)),
                Err(api_error) => Some(format!("its pods could not be listed: {api_error}")),
            });
        }
    });
}

fn pods_of(scene: &Scene, side: Side, limit: u32) -> Option<Call> {
    let labels = match &scene.workloads.selector {
        Some(selector) => {
            Vec::from_iter(selector.labels(side).iter().map(|(key, value)| format!("{key}={value}"))).join(",")
        }
        None if scene.plan.binding.division == Division::Ordinals => {
            format!("{REVISION_LABEL}={}", scene.state.run()?.revision)
        }
        None => return None,
    };
    Some(Call::List { kind: Kind::POD, namespace: Some(scene.owner.namespace.clone()), labels, limit })
}
