//! Starting the candidate, and taking it through its steps.

use std::time::Duration;

use serin_api::{Percent, Split};

use super::{gates, moves, rounds};
use crate::{
    Command, Ending, ReleaseEvent, Run, Stage, Step, WaitReason,
    draft::Draft,
    flow::{Flow, Halt, Next, Waiting},
    group::member,
    jobs,
    progression::{self, Move},
    shared::{history, runs, traffic::Share},
    strategy::Strategy,
};

pub(super) fn starting(strategy: &dyn Strategy, draft: &mut Draft, mut run: Run) -> Next {
    gates::poll_rollback_hooks(draft, run.number);
    if let Some(ending) = interruption(strategy, draft, &run) {
        return runs::withdraw(draft, run, ending);
    }
    match start(strategy, draft, &mut run) {
        Ok(()) => {}
        Err(Halt::Wait(waiting)) => return Next::Stay(Stage::Starting { run }, waiting),
        Err(Halt::Fail(cause)) => return runs::withdraw(draft, run, Ending::Failed(cause)),
    }
    if !draft.skips_analysis() {
        draft.emit(ReleaseEvent::AnalysisStarted);
    }
    // With no traffic there is nothing to measure yet, so step 0 passes unless a hook checks before traffic.
    let step = Step {
        passed: !draft.observation.hooks.before_traffic,
        ..Step::new(0, Percent::NONE, draft.observation.now)
    };
    Next::Go(Stage::Analysing { run, step })
}

/// Saves the run's template and starts its pods, both at once.
fn start(strategy: &dyn Strategy, draft: &mut Draft, run: &mut Run) -> Flow {
    // The last good spec is stored without its hooks, so it cannot say whether the first step needs a check. That wait
    // may be long, and a restart during it must write nothing, so the save is left until it is over.
    let saved = if draft.observation.invalid {
        Err(WaitReason::Spec.into())
    } else {
        history::write_entry(draft, run, None)
    };
    strategy.start(draft, run)?;
    // If the size changes from now on, the added pods get the whole deadline.
    run.time_without_pods = Duration::ZERO;
    Ok(saved?)
}

pub(super) fn analysing(strategy: &dyn Strategy, draft: &mut Draft, mut run: Run, mut step: Step) -> Next {
    if draft.state.is_committed(draft.observation, &run) {
        // An abort that the commit has overtaken must not roll back this member alone.
        draft.state.drop_command(Command::Abort);
        return moves::promote(strategy, draft, run);
    }
    if let Some(vote) = &mut draft.state.vote {
        vote.awaits_only_decision = false;
    }
    // A step only takes traffic from the stable side, which a threshold of zero allows to be down.
    if draft.state.split() != Some(Split::AT_REST) && draft.state.weight() <= step.weight {
        let may_be_down = draft.observation.rules.stable_ready == Percent::NONE;
        draft.pods_for_split.stable = Some(if may_be_down { 0 } else { 1 });
    }
    if let Some(ending) = draft.state.abort_vote().cloned() {
        return end(strategy, draft, run, step, ending);
    }
    gates::poll_rollback_hooks(draft, run.number);
    if let Some(ending) = interruption(strategy, draft, &run) {
        return end(strategy, draft, run, step, ending);
    }
    match analyse(strategy, draft, &mut run, &mut step) {
        Ok(next) => moves::make(strategy, draft, run, step, next),
        Err(Halt::Wait(waiting)) => Next::Stay(Stage::Analysing { run, step }, waiting),
        Err(Halt::Fail(cause)) => end(strategy, draft, run, step, Ending::Failed(cause)),
    }
}

/// Ends an analysis without promotion. The group may have committed already, so a run that has voted can only ask to.
fn end(strategy: &dyn Strategy, draft: &mut Draft, mut run: Run, step: Step, ending: Ending) -> Next {
    let is_ended_by_group = member::ending_by_group(draft, run.number, &run.revision).is_some();
    let vote = match &mut draft.state.vote {
        Some(vote) if !is_ended_by_group => vote,
        _ => return runs::withdraw(draft, run, ending),
    };
    if vote.abort_vote.replace(ending).is_none() {
        // Run the stage again: the stable side's reserve was lowered for a candidate that was still trusted.
        return Next::Go(Stage::Analysing { run, step });
    }
    let decision = WaitReason::Verdict(vote.group.clone());
    strategy.withhold(draft, &mut run);
    Next::Stay(Stage::Analysing { run, step }, decision.into())
}

/// What ends a run before its promotion, other than its checks and its pods.
fn interruption(strategy: &dyn Strategy, draft: &Draft, run: &Run) -> Option<Ending> {
    if let Some(ending) = runs::ending_from_edit(draft, run) {
        return Some(ending);
    }
    let cause = gates::abort_cause(draft, run.number)
        .or(draft.observation.denial_of(run))
        .or(jobs::failure(draft, run))
        .or(strategy.cause_to_refuse(run));
    if let Some(cause) = cause {
        return Some(Ending::Failed(cause));
    }
    // The run starts again after the rotation, when there is a healthy stable side to compare with.
    if draft.state.is_rotating() {
        return Some(Ending::Superseded);
    }
    // So it does if its config was edited and put back during a suspension, since pods may have read the edit.
    if draft.state.has_met_other_config && draft.state.config.is_some() && !draft.skips_analysis() {
        return Some(Ending::Superseded);
    }
    member::ending_by_group(draft, run.number, &run.revision)
}

/// Keeps the step in place and under check, until a move is due.
fn analyse(strategy: &dyn Strategy, draft: &mut Draft, run: &mut Run, step: &mut Step) -> Flow<Move> {
    if draft.observation.invalid {
        strategy.withhold(draft, run);
        return Err(WaitReason::Spec.into());
    }
    let verdict = rounds::apply_verdict(strategy, draft, run, step);
    if draft.skips_analysis() {
        return skip(strategy, draft, run, step);
    }
    verdict?;
    rounds::fail_at_threshold(draft, run, step)?;

    let next = earned_move(draft, run, step);
    let share = strategy.expose(draft, run, step, next.map_or(step.weight, Move::weight))?;
    if step.number == 0
        && let Err(job) = jobs::await_those_before_traffic(draft, run)
    {
        return Err(Waiting::from(share).or(job).into());
    }
    let waiting = match (share, next) {
        (Share::InPlace, Some(next)) => match moves::await_permission(draft, run, step, next) {
            Ok(()) => return Ok(next),
            Err(waiting) => waiting,
        },
        (share, _) => await_group_or_round(draft, share),
    };
    // Checks go on behind a closed gate or an unready stable side: a bad candidate must not keep its share.
    rounds::request_if_due(draft, run, step);
    let freeze = moves::await_no_freeze(draft).err().unwrap_or_default();
    Err(waiting.or(freeze).into())
}

/// The move that the last round has earned. A run that has voted has none left.
fn earned_move(draft: &Draft, run: &Run, step: &Step) -> Option<Move> {
    let rules = &draft.observation.rules;
    if !step.passed || draft.state.vote.is_some() {
        return None;
    }
    // The steps may have been edited since the round ran, so it may not have been judged as the last step's.
    let is_inconclusive = step.provisional || rounds::is_stale(draft, step);
    if is_inconclusive && progression::is_last_step(rules, run, step) {
        return None;
    }
    Some(Move::after(rules, run, step))
}

/// Goes straight to the promotion, unless the run must wait for a freeze or for its group.
fn skip(strategy: &dyn Strategy, draft: &mut Draft, run: &mut Run, step: &mut Step) -> Flow<Move> {
    step.passed = true;
    step.provisional = false;
    step.failure = None;
    let waiting = if draft.state.vote.is_some() {
        Waiting::default()
    } else if let Err(waiting) = moves::await_no_freeze(draft).and(member::await_participation(draft, run)) {
        waiting
    } else {
        return Ok(Move::Promote);
    };
    let share = strategy.expose(draft, run, step, step.weight)?;
    Err(await_group_or_round(draft, share).or(waiting).into())
}

/// The wait of a run that has no move to make. If it has voted, its group may commit once its share is in place.
fn await_group_or_round(draft: &mut Draft, share: Share) -> Waiting {
    match (share, &mut draft.state.vote) {
        (Share::InPlace, Some(vote)) => {
            vote.awaits_only_decision = true;
            WaitReason::Verdict(vote.group.clone()).into()
        }
        (share, _) => share.into(),
    }
}
