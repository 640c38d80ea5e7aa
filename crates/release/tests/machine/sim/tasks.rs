//! Checks, gates and hooks.

use std::mem::discriminant;

use serin_api::Verdict;
use serin_release::{GateState, TaskId, TaskResult};

use super::{NO_DATA, Sim};
use crate::deployment::Time;

/// Work that runs beside reconciliations.
#[derive(Default)]
pub struct Tasks {
    /// Each with the time at which it answers.
    asked: Vec<(TaskId, Time)>,
    /// An answer stays after its task is no longer requested, until the next of its kind.
    pub results: Vec<TaskResult>,
}

impl Tasks {
    pub fn ask(&mut self, tasks: &[TaskId], due: Time) {
        self.asked.retain(|(id, _)| tasks.contains(id));
        for id in tasks {
            if self.asked.iter().all(|(asked, _)| asked != id) {
                self.asked.push((id.clone(), due));
            }
        }
    }

    fn answer(&mut self, result: TaskResult) {
        match self
            .results
            .iter_mut()
            .find(|it| discriminant(*it) == discriminant(&result))
        {
            Some(earlier) => *earlier = result,
            None => self.results.push(result),
        }
    }
}

impl Sim {
    pub(super) fn answer_tasks(&mut self) {
        for (id, due) in self.local.tasks.asked.clone() {
            if due <= self.cluster.now
                && let Some(result) = self.result_of(id)
            {
                self.local.tasks.answer(result);
            }
        }
    }

    fn result_of(&mut self, id: TaskId) -> Option<TaskResult> {
        Some(match id {
            TaskId::Check(id) => {
                let verdict = match self.failing_from {
                    _ if self.too_early => Verdict::Undecided,
                    Some(round) if id.round >= round => Verdict::Fail(NO_DATA),
                    _ if self.has_low_traffic => Verdict::Provisional,
                    _ => Verdict::Pass,
                };
                TaskResult::Check(id, verdict, self.findings.clone())
            }
            TaskId::Gate(id) if self.closed_gates.contains(&id.gate) => {
                TaskResult::Gate(id, GateState::Closed("hook".into()))
            }
            TaskId::Gate(id) => TaskResult::Gate(id, GateState::Open),
            TaskId::Diagnose(id) => TaskResult::Diagnose(id, Some("ImagePullBackOff".into())),
            TaskId::Abort(run) if self.aborting => TaskResult::Abort(run, "hook".into()),
            TaskId::Abort(_) => return None,
            TaskId::Report(report) => {
                self.reports.push(report.clone());
                TaskResult::Report(report)
            }
        })
    }
}
