//! What clients are shown of a state.

use serin_api::{Activity, Awaits, ReleaseSummary, RunResult};

use super::observed_revision::ObservedRevision;
use crate::{Ending, Gate, Stage, State, WaitReason};

impl State {
    /// What clients may rely on, while the state's own shape changes.
    pub fn summary(&self) -> ReleaseSummary {
        let run_summary = self.run_summary();
        ReleaseSummary {
            activity: activity(&self.stage),
            result: result(&self.stage),
            awaits: self.wait.as_ref().map(|wait| awaits(&wait.on)),
            last_round_failed: matches!(&self.stage, Stage::Analysing { step, .. } if step.failure.is_some()),
            suspended: self.suspended_since.is_some(),
            split: self.split(),
            target: self.observed_revision.as_ref().map(ObservedRevision::seen_target),
            applied: self.applied.clone(),
            promoted: self.promoted.clone(),
            member_state: run_summary.shown(),
            change: run_summary.change.map(|change| change.revision),
        }
    }
}

fn activity(stage: &Stage) -> Activity {
    match stage {
        Stage::Unseen | Stage::Adopting { .. } => Activity::Initializing,
        Stage::Resting { .. } => Activity::Resting,
        Stage::Queued(_) => Activity::Queued,
        Stage::Starting { .. } => Activity::Starting,
        Stage::Analysing { .. } => Activity::Analysing,
        Stage::Promoting { .. } | Stage::Returning { .. } => Activity::Promoting,
        Stage::Stalled { .. } | Stage::Restoring { .. } => Activity::Stalled,
        Stage::Withdrawing { ending, .. } => match ending {
            Ending::Initialized => Activity::Initializing,
            Ending::Promoted | Ending::Skipped => Activity::Promoting,
            Ending::Failed(_) | Ending::Superseded | Ending::Reverted => Activity::Withdrawing,
        },
        Stage::HandingBack { .. } | Stage::Terminating => Activity::Terminating,
    }
}

fn result(stage: &Stage) -> Option<RunResult> {
    let (Stage::Resting { ending, .. } | Stage::Withdrawing { ending, .. }) = stage else {
        return None;
    };
    match ending {
        Ending::Promoted | Ending::Skipped => Some(RunResult::Promoted),
        Ending::Failed(_) => Some(RunResult::Failed),
        Ending::Initialized | Ending::Superseded | Ending::Reverted => None,
    }
}

fn awaits(reason: &WaitReason) -> Awaits {
    match reason {
        WaitReason::Approval(Gate::Start) => Awaits::StartApproval,
        WaitReason::Approval(Gate::Increase) => Awaits::StepApproval,
        WaitReason::Approval(Gate::Promotion) => Awaits::PromotionApproval,
        WaitReason::Verdict(_) => Awaits::Group,
        _ => Awaits::Other,
    }
}
