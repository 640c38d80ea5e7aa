//! Where a run needs a yes from a person or a hook, and how either can end it.

use crate::{
    Cause, Command, Gate, GateId, GateState, ReleaseEvent, TaskId, TaskResult, Wait, WaitReason, draft::Draft,
    flow::Waiting,
};

/// Why a run has not passed a gate.
pub(super) enum NotOpen {
    /// A person has yet to approve, or a hook has said no.
    Closed(Waiting),
    /// The hooks are being asked.
    Unanswered(Waiting),
}

impl From<NotOpen> for Waiting {
    fn from(not_open: NotOpen) -> Self {
        let (NotOpen::Closed(waiting) | NotOpen::Unanswered(waiting)) = not_open;
        waiting
    }
}

/// Done if `gate` needs no person's approval, or has it.
pub(super) fn await_approval(draft: &mut Draft, gate: Gate) -> Result<(), NotOpen> {
    let approvals = draft.observation.rules.approvals;
    match gate {
        Gate::Start if approvals.start => await_command(draft, gate, Command::Start),
        Gate::Promotion if approvals.promotion => await_command(draft, gate, Command::Promotion),
        Gate::Start | Gate::Increase | Gate::Promotion => Ok(()),
    }
}

/// Done once a person has given the `command` that opens `gate`.
pub(super) fn await_command(draft: &mut Draft, gate: Gate, command: Command) -> Result<(), NotOpen> {
    if draft.state.has_command(command) || draft.state.has_command(Command::Skip) {
        return Ok(());
    }
    Err(close(
        draft,
        WaitReason::Approval(gate),
        ReleaseEvent::AwaitsApproval(gate),
    ))
}

/// Polls the hooks at this gate, and is done once they have opened it.
pub(super) fn await_hooks(draft: &mut Draft, id: GateId) -> Result<(), NotOpen> {
    if !draft.observation.gates.contains(&id.gate) || draft.state.has_command(Command::Skip) {
        return Ok(());
    }
    let answer = draft.observation.results.iter().find_map(|result| match result {
        TaskResult::Gate(answered, answer) if *answered == id => Some(answer),
        _ => None,
    });
    let not_open = match answer {
        Some(GateState::Open) => return Ok(()),
        Some(GateState::Closed(by)) => {
            let reason = WaitReason::Gate {
                gate: id.gate,
                by: by.clone(),
            };
            close(draft, reason, ReleaseEvent::Held(id.gate, by.clone()))
        }
        None => NotOpen::Unanswered(last_refusal(draft, id.gate)),
    };
    draft.tasks.push(TaskId::Gate(id));
    Err(not_open)
}

/// Emits `event`, unless the status has told users of this wait already.
fn close(draft: &mut Draft, reason: WaitReason, event: ReleaseEvent) -> NotOpen {
    if draft.state.wait.as_ref().is_none_or(|wait| wait.on != reason) {
        draft.emit(event);
    }
    NotOpen::Closed(reason.into())
}

/// After a restart, the status goes on naming the hook that last closed `gate`.
fn last_refusal(draft: &Draft, gate: Gate) -> Waiting {
    match &draft.state.wait {
        Some(Wait {
            on: reason @ WaitReason::Gate { gate: closed, .. },
            ..
        }) if *closed == gate => reason.clone().into(),
        _ => Waiting::default(),
    }
}

/// Whether hooks may roll the latest run back. A person's word overrides them.
fn heeds_rollback_hooks(draft: &Draft) -> bool {
    let is_decided = draft.state.has_command(Command::Abort) || draft.state.has_command(Command::Skip);
    draft.observation.hooks.abort && !is_decided
}

pub(super) fn poll_rollback_hooks(draft: &mut Draft, run: u32) {
    if heeds_rollback_hooks(draft) {
        draft.tasks.push(TaskId::Abort(run));
    }
}

/// The cause, if a person or a hook has asked to roll back the run with this number.
pub(super) fn abort_cause(draft: &Draft, run: u32) -> Option<Cause> {
    if draft.state.has_command(Command::Abort) {
        return Some(Cause::Requested);
    }
    if !heeds_rollback_hooks(draft) {
        return None;
    }
    draft.observation.results.iter().find_map(|result| match result {
        TaskResult::Abort(aborted, by) if *aborted == run => Some(Cause::Aborted(by.clone())),
        _ => None,
    })
}
