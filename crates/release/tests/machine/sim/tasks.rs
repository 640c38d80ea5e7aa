//! Checks, gates and hooks.

use serin_api::Verdict;
use serin_release::{CheckId, Decision, DiagnosisId, GateId, GateState, PendingReport};

use super::{NO_DATA, Sim};
use crate::deployment::Time;

/// Work that runs beside reconciliations. Its answer stays in the observation after it is no longer requested.
pub struct Task<Id, Answer> {
    asked: Option<(Id, Time)>,
    pub answer: Option<(Id, Answer)>,
}

impl<Id, Answer> Default for Task<Id, Answer> {
    fn default() -> Self {
        Self {
            asked: None,
            answer: None,
        }
    }
}

impl<Id: Clone + PartialEq, Answer> Task<Id, Answer> {
    fn ask(&mut self, id: Option<Id>, due: Time) {
        self.asked = id.map(|id| self.asked.take().filter(|asked| asked.0 == id).unwrap_or((id, due)));
    }

    fn answer(&mut self, now: Time, answer: impl FnOnce(Id) -> Answer) {
        if let Some((id, _)) = self.asked.clone().filter(|(_, due)| *due <= now) {
            self.answer = Some((id.clone(), answer(id)));
        }
    }
}

#[derive(Default)]
pub struct Tasks {
    pub check: Task<CheckId, Verdict>,
    pub gate: Task<GateId, GateState>,
    pub diagnosis: Task<DiagnosisId, Option<String>>,
    pub abort: Task<u32, String>,
    pub report: Task<PendingReport, ()>,
}

impl Tasks {
    pub fn ask(&mut self, decision: &Decision, due: Time) {
        self.check.ask(decision.check, due);
        self.gate.ask(decision.gate, due);
        self.diagnosis.ask(decision.diagnose, due);
        self.abort.ask(decision.abort, due);
        self.report.ask(decision.report.clone(), due);
    }
}

impl Sim {
    pub(super) fn answer_tasks(&mut self) {
        let (now, tasks) = (self.cluster.now, &mut self.local.tasks);
        tasks.check.answer(now, |id| match self.failing_from {
            _ if self.too_early => Verdict::Undecided,
            Some(round) if id.round >= round => Verdict::Fail(NO_DATA),
            _ if self.has_low_traffic => Verdict::Provisional,
            _ => Verdict::Pass,
        });
        tasks.gate.answer(now, |id| match self.closed_gates.contains(&id.gate) {
            true => GateState::Closed("hook".into()),
            false => GateState::Open,
        });
        tasks.diagnosis.answer(now, |_| Some("ImagePullBackOff".into()));
        if self.aborting {
            tasks.abort.answer(now, |_| "hook".into());
        }
        tasks.report.answer(now, |report| self.reports.push(report));
    }
}
