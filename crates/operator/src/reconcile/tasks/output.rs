//! What the task of a decision answers.

use std::time::Duration;

use serin_analysis::Judgement;
use serin_release::TaskResult;

#[derive(Clone)]
pub(super) struct Output {
    pub result: TaskResult,
    /// For the metrics, if that is the verdict of a round.
    pub round: Option<FinishedRound>,
}

#[derive(Clone)]
pub(super) struct FinishedRound {
    pub judgement: Judgement,
    pub took: Duration,
}

impl From<TaskResult> for Output {
    fn from(result: TaskResult) -> Self {
        Self { result, round: None }
    }
}
