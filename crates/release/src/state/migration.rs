//! Completes a state that an earlier release stored. No other code knows what those lack.

use serin_api::Side;

use super::stops::Stopping;
use crate::{Awaited, GroupStage, GroupState, GroupWaitReason, Stage, StartProgress, State, Timer, WaitReason};

impl State {
    /// Fills in what a state of release 0.1.0 lacks. It changes nothing in a state that this release has stored.
    pub fn migrate(&mut self) {
        self.assume_stops();
        self.read_wait();
    }

    /// That release did not record which pods it had tried to stop, so any that its stage can stop may be stopping.
    fn assume_stops(&mut self) {
        let may_be_stopping = |side| match (&self.stage, side) {
            (Stage::Promoting { .. } | Stage::Stalled { .. } | Stage::Restoring { .. }, Side::Stable) => true,
            (Stage::Analysing { run, .. } | Stage::Withdrawing { run, .. }, Side::Stable) => {
                run.pod_split.has_resized_primary()
            }
            (Stage::Withdrawing { .. } | Stage::HandingBack { .. }, Side::Candidate) => true,
            _ => false,
        };
        if self.stopping.is_none() && Side::ALL.into_iter().any(may_be_stopping) {
            self.stopping = Some(Stopping::of(may_be_stopping));
        }
    }

    /// It kept its timer, its place in the queue and its readiness for a group's commit in `wait` alone.
    fn read_wait(&mut self) {
        let Some(wait) = &self.wait else { return };
        if let Some(on) = awaited(&wait.on) {
            self.timer.get_or_insert(Timer { on, since: wait.since });
        }
        if let Stage::Queued(queued) = &mut self.stage
            && queued.progress.is_none()
        {
            queued.progress = start_progress(&wait.on);
        }
        if let (WaitReason::Verdict(_), Some(vote)) = (&wait.on, &mut self.vote)
            && vote.abort_vote.is_none()
        {
            vote.awaits_only_decision = true;
        }
    }
}

impl GroupState {
    /// The same for a group, whose place in the queue was in `wait` alone.
    pub fn migrate(&mut self) {
        if let GroupStage::Gathering { delay, .. } = &mut self.stage
            && let Some((GroupWaitReason::Schedule(reported), _)) = &self.wait
        {
            delay.get_or_insert_with(|| reported.clone());
        }
    }
}

fn awaited(reason: &WaitReason) -> Option<Awaited> {
    match reason {
        WaitReason::Pods(side) => Some(Awaited::Pods(*side)),
        WaitReason::Endpoints(side) => Some(Awaited::Endpoints(*side)),
        WaitReason::Acceptance => Some(Awaited::Acceptance),
        WaitReason::Return => Some(Awaited::Return),
        _ => None,
    }
}

fn start_progress(reason: &WaitReason) -> Option<StartProgress> {
    match reason {
        WaitReason::Schedule(delay) => Some(StartProgress::Delayed(delay.clone())),
        WaitReason::Gate { .. } => Some(StartProgress::Refused),
        WaitReason::ScaleDown => Some(StartProgress::StoppingPods),
        _ => None,
    }
}
