//! Answering what people ask of a release.

use serin_api::{Action, Pause, Request};

use crate::{
    Answer, Command, Ending, QueuedRun, ReleaseEvent, Stage,
    draft::Draft,
    progression::{self, Move},
    strategy::Strategy,
};

/// Answers the request in the observation, if there is one.
pub(super) fn answer(strategy: &dyn Strategy, draft: &mut Draft) {
    let observation = draft.observation;
    let Some(request) = &observation.request else { return };
    let answer = match commands_for(strategy, draft, request) {
        Ok(commands) => {
            draft.state.add_commands(commands);
            let is_grouped =
                observation.membership.is_some() && !draft.state.has_command(Command::WithinRollbackWindow);
            match request.action {
                _ if observation.suspended => Answer::Deferred,
                Action::Abort if draft.state.vote.is_some() => Answer::UnlessCommitted,
                Action::Abort | Action::Retry | Action::Promote if is_grouped => Answer::Grouped,
                _ => Answer::Accepted,
            }
        }
        Err(rejection) => rejection,
    };
    draft.emit(ReleaseEvent::Answered(request.action, answer));
}

fn commands_for(strategy: &dyn Strategy, draft: &Draft, request: &Request) -> Result<Vec<Command>, Answer> {
    let (observation, state) = (draft.observation, &draft.state);
    if observation.deleting {
        return Err(Answer::NoRelease);
    }
    if state.applied.as_ref() != Some(&request.revision) || !state.is_current() {
        return Err(Answer::OtherRevision);
    }
    if request.action == Action::Retry {
        return retry(draft);
    }
    let can_abort_promotion =
        strategy.can_abort_promotion(observation) && state.stage.can_roll_back(&observation.stable);
    match &state.stage {
        Stage::Promoting { .. } if request.action == Action::Abort && can_abort_promotion => Ok(vec![Command::Abort]),
        Stage::Analysing { run, .. } if state.is_committed(observation, run) => Err(Answer::Promoting),
        Stage::Analysing { .. } if state.abort_vote().is_some() => Err(Answer::Withdrawing),
        Stage::Queued(_) | Stage::Starting { .. } | Stage::Analysing { .. } => match request.action {
            Action::Abort => Ok(vec![Command::Abort]),
            _ if state.has_command(Command::Abort) => Err(Answer::Withdrawing),
            Action::Promote => Ok(skip_commands(strategy, draft, &state.stage)),
            _ => approve(draft),
        },
        Stage::Promoting { .. } | Stage::Stalled { .. } | Stage::Restoring { .. } | Stage::Returning { .. } => {
            Err(Answer::Promoting)
        }
        Stage::Withdrawing { ending, .. } => match ending {
            Ending::Promoted | Ending::Skipped => Err(Answer::Promoting),
            Ending::Failed(_) | Ending::Superseded | Ending::Reverted => Err(Answer::Withdrawing),
            Ending::Initialized => Err(Answer::NoRelease),
        },
        Stage::Unseen
        | Stage::Adopting { .. }
        | Stage::Resting { .. }
        | Stage::HandingBack { .. }
        | Stage::Terminating => Err(Answer::NoRelease),
    }
}

fn retry(draft: &Draft) -> Result<Vec<Command>, Answer> {
    let state = &draft.state;
    let is_releasable = draft.observation.candidate.template.is_some() && state.applied != state.promoted;
    match &state.stage {
        Stage::Adopting { stall: Some(_), .. } => Ok(vec![Command::Retry]),
        Stage::Stalled { .. } | Stage::Restoring { .. } => Err(Answer::Promoting),
        stage if !stage.has_failed() => Err(Answer::NotFailed),
        _ if is_releasable => Ok(vec![Command::Retry]),
        _ => Err(Answer::NothingToRetry),
    }
}

/// Gives the approvals that the run waits for. A step that has only just begun awaits none, or an approval that was
/// sent twice would approve two steps.
fn approve(draft: &Draft) -> Result<Vec<Command>, Answer> {
    let rules = &draft.observation.rules;
    let mut commands = match &draft.state.stage {
        Stage::Queued(_) if rules.approvals.start => vec![Command::Start],
        Stage::Analysing { step, run }
            if progression::pause_of(rules, step) == Some(Pause::Manual) && (step.passed || step.failure.is_some()) =>
        {
            match Move::after(rules, run, step) {
                Move::Take(_) => vec![Command::Step(step.number)],
                // One approval will do for a last step that is followed by the promotion's gate.
                Move::Promote => vec![Command::Step(step.number), Command::Promotion],
            }
        }
        Stage::Analysing { step, .. } if step.at_promotion_gate && rules.approvals.promotion => {
            vec![Command::Promotion]
        }
        _ => Vec::new(),
    };
    commands.retain(|command| !draft.state.has_command(*command));
    if commands.is_empty() {
        return Err(Answer::NotAwaited);
    }
    Ok(commands)
}

fn skip_commands(strategy: &dyn Strategy, draft: &Draft, stage: &Stage) -> Vec<Command> {
    if strategy.needs_force(draft.observation, stage) {
        vec![Command::Skip, Command::Force]
    } else {
        vec![Command::Skip]
    }
}

/// Lets a `queued` run skip its analysis if its revision is within the rollback window.
pub(super) fn skip_if_within_rollback_window(strategy: &dyn Strategy, draft: &mut Draft, queued: &QueuedRun) {
    let mut window = draft.state.former.iter().take(draft.observation.rules.rollback_window);
    let is_within = window.any(|former| *former == queued.revision);
    if is_within && !draft.state.has_command(Command::WithinRollbackWindow) {
        let commands = skip_commands(strategy, draft, &Stage::Queued(queued.clone()));
        draft.state.add_commands(commands);
        draft.state.add_commands([Command::WithinRollbackWindow]);
        draft.emit(ReleaseEvent::WithinRollbackWindow);
    }
}
