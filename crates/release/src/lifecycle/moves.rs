//! Going on from a step that has passed.

use serin_api::{Pause, Percent, PlannedStep, Side, Split};

use super::gates::{self, NotOpen};
use crate::{
    Awaited, Command, Gate, GateId, ReleaseEvent, Run, Stage, Step, Vote, WaitReason,
    draft::{Draft, time_after},
    flow::{Next, Waiting},
    group::member,
    jobs,
    progression::{self, Move},
    secrets::choice,
    strategy::Strategy,
};

/// Everything that `next` waits for once it has been earned, in order.
pub(super) fn await_permission(draft: &mut Draft, run: &Run, step: &mut Step, next: Move) -> Result<(), Waiting> {
    if !choice::stable_is_healthy(draft) {
        return Err(draft.timer(Awaited::Pods(Side::Stable)).into());
    }
    await_no_freeze(draft)?;
    if matches!(next, Move::Promote) {
        jobs::await_start(draft, run)?;
        member::await_participation(draft, run)?;
    }
    await_pause(draft, step)?;
    let gate = next.gate(draft.state.split());
    let passage = await_gate(draft, run, step, gate);
    if gate == Some(Gate::Promotion) && matches!(passage, Err(NotOpen::Closed(_))) {
        step.at_promotion_gate = true;
    }
    passage?;
    if matches!(next, Move::Promote) && draft.observation.cannot_confirm_config {
        return Err(Waiting::default());
    }
    Ok(())
}

/// A person's `promote` and a return within the rollback window override a freeze.
pub(super) fn await_no_freeze(draft: &Draft) -> Result<(), Waiting> {
    match draft.observation.limits.freeze_delay() {
        Some(freeze) if !draft.state.has_command(Command::Skip) => Err(WaitReason::Schedule(freeze).into()),
        _ => Ok(()),
    }
}

/// Done once the step's share is in place, and has been for as long as the step asks.
fn await_pause(draft: &Draft, step: &Step) -> Result<(), Waiting> {
    let routed_since = draft.state.routed_since().ok_or_else(Waiting::default)?;
    let Some(Pause::For(pause)) = progression::pause_of(&draft.observation.rules, step) else {
        return Ok(());
    };
    let since = step.began.map_or(routed_since, |began| began.max(routed_since));
    draft.await_elapsed(since, pause, WaitReason::Pause(time_after(since, pause)))
}

/// People are asked first, so that the hooks' answer is recent when it is acted on.
fn await_gate(draft: &mut Draft, run: &Run, step: &Step, gate: Option<Gate>) -> Result<(), NotOpen> {
    if progression::pause_of(&draft.observation.rules, step) == Some(Pause::Manual) {
        gates::await_command(draft, gate.unwrap_or(Gate::Increase), Command::Step(step.number))?;
    }
    let Some(gate) = gate else { return Ok(()) };
    gates::await_approval(draft, gate)?;
    let id = GateId {
        run: run.number,
        step: step.number,
        gate,
    };
    gates::await_hooks(draft, id)
}

pub(super) fn make(strategy: &dyn Strategy, draft: &mut Draft, mut run: Run, last: Step, next: Move) -> Next {
    let Move::Take(next) = next else {
        return promote_or_vote(strategy, draft, run, last);
    };
    match next {
        PlannedStep::Mirror => draft.emit(ReleaseEvent::Mirroring),
        PlannedStep::Weight { weight, .. } => draft.emit(ReleaseEvent::Weight(strategy.share_at(draft, &run, weight))),
        PlannedStep::Iterations { count, .. } => {
            run.iterations = run.iterations.saturating_add(1);
            draft.emit(ReleaseEvent::Iteration(run.iterations, count));
        }
        PlannedStep::Switch { weight, .. } => {
            run.iterations = run.iterations.saturating_add(1);
            match weight.min(strategy.largest_share(draft, &run)) {
                Percent::NONE => {}
                Percent::ALL if draft.state.split() == Some(Split::Mirrored) => draft.emit(ReleaseEvent::MirrorToAll),
                Percent::ALL => draft.emit(ReleaseEvent::AllToCandidate),
                capped => draft.emit(ReleaseEvent::Weight(capped)),
            }
        }
    }
    let step = Step::new(last.number.saturating_add(1), next.weight(), draft.observation.now);
    Next::Go(Stage::Analysing { run, step })
}

fn promote_or_vote(strategy: &dyn Strategy, draft: &mut Draft, run: Run, mut step: Step) -> Next {
    // A pod that started after an edit which the watch has yet to show was analysed with that edit.
    draft.rests_on_config = !draft.skips_analysis();
    let Some(group) = member::group(draft) else {
        return promote(strategy, draft, run);
    };
    draft.state.vote = Some(Vote {
        group: group.clone(),
        abort_vote: None,
        awaits_only_decision: false,
    });
    draft.emit(ReleaseEvent::Voted(group.clone()));
    step.at_promotion_gate = true;
    Next::Go(Stage::Analysing { run, step })
}

pub(super) fn promote(strategy: &dyn Strategy, draft: &mut Draft, mut run: Run) -> Next {
    strategy.begin_promotion(draft, &mut run);
    draft.emit(ReleaseEvent::Promoting);
    Next::Go(Stage::Promoting { run })
}
