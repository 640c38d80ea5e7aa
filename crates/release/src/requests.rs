//! What people ask of a release. A request that is accepted becomes a [`Command`], which lasts as long as its run.

use serde::{Deserialize, Serialize};
use serin_api::{Action, Pause, Progression, Request, Revision, TrafficMode};

use crate::{Delay, Ending, Gate, Observation, ReleaseEvent, Stage, State, Step, WaitReason, builder::DecisionBuilder};

/// How many earlier revisions are remembered, which is the largest rollback window.
const MAX_FORMER_REVISIONS: usize = 10;

/// A request that has been accepted for the latest run. This is a stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Command {
    /// Roll it back.
    Abort,
    /// Run its revision again once it has failed.
    Retry,
    /// It may start.
    Start,
    /// It may go on from the step of this number.
    Step(u32),
    /// It may be promoted.
    Promotion,
    /// It needs no analysis, and passes every gate but its group.
    Skip,
    /// It returns to a revision within the rollback window, and so bypasses its group too.
    #[serde(rename = "Back")]
    WithinRollbackWindow,
    /// Its pods are updated in place although some are down.
    Force,
}

/// What comes of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    /// It is carried out now.
    Accepted,
    /// It is carried out when the Canary is resumed.
    Deferred,
    /// It is carried out as far as its group allows.
    Grouped,
    /// It names another revision than the latest.
    OtherRevision,
    /// No release is under way.
    NoRelease,
    /// The promotion has begun.
    Promoting,
    /// The release is being ended without promotion.
    Withdrawing,
    /// The revision has not failed.
    NotFailed,
    /// There is nothing to release again: the target is gone, or every pod runs the revision.
    NothingToRetry,
    /// Nothing waits for a person's approval.
    NotAwaited,
}

impl Answer {
    /// Whether the request is carried out, now or later.
    pub fn is_accepted(self) -> bool {
        matches!(self, Self::Accepted | Self::Deferred | Self::Grouped)
    }
}

impl State {
    /// Answers the request in `observation`, if there is one.
    pub(crate) fn answer_request(&mut self, observation: &Observation) -> Option<ReleaseEvent> {
        let request = observation.request.as_ref()?;
        let answer = match self.commands_for(request, observation) {
            Ok(commands) => {
                commands.into_iter().for_each(|command| self.add_command(command));
                let is_grouped = observation.membership.is_some() && !self.has_command(Command::WithinRollbackWindow);
                match request.action {
                    _ if observation.suspended => Answer::Deferred,
                    Action::Abort | Action::Retry | Action::Promote if is_grouped => Answer::Grouped,
                    _ => Answer::Accepted,
                }
            }
            Err(rejection) => rejection,
        };
        Some(ReleaseEvent::Answered(request.action, answer))
    }

    fn commands_for(&self, request: &Request, observation: &Observation) -> Result<Vec<Command>, Answer> {
        if observation.deleting {
            return Err(Answer::NoRelease);
        }
        if self.applied.as_ref() != Some(&request.revision) || !self.is_current() {
            return Err(Answer::OtherRevision);
        }
        let in_place = observation.rules.traffic_mode == TrafficMode::StatefulSet;
        match (request.action, &self.stage) {
            (Action::Retry, Stage::Adopting { stall: Some(_), .. }) => Ok(vec![Command::Retry]),
            (
                Action::Retry,
                Stage::Resting {
                    ending: Ending::Failed(_),
                    ..
                }
                | Stage::Withdrawing {
                    ending: Ending::Failed(_),
                    ..
                },
            ) => {
                let is_releasable = observation.candidate.template.is_some() && self.applied != self.promoted;
                if is_releasable {
                    Ok(vec![Command::Retry])
                } else {
                    Err(Answer::NothingToRetry)
                }
            }
            (Action::Retry, Stage::Stalled { .. } | Stage::Restoring { .. }) => Err(Answer::Promoting),
            (Action::Retry, _) => Err(Answer::NotFailed),
            // While it is suspended, its own controller may finish the update.
            (Action::Abort, Stage::Promoting { .. }) if in_place && !observation.suspended => Ok(vec![Command::Abort]),
            (_, Stage::Analysing { run, .. }) if self.is_committed(observation, run) => Err(Answer::Promoting),
            (_, Stage::Analysing { .. }) if self.abort_vote().is_some() => Err(Answer::Withdrawing),
            (action, Stage::Queued { .. } | Stage::Starting { .. } | Stage::Analysing { .. }) => match action {
                Action::Abort => Ok(vec![Command::Abort]),
                _ if self.has_command(Command::Abort) => Err(Answer::Withdrawing),
                Action::Promote => Ok(self.skip_commands(observation)),
                _ => {
                    let approvals = self.awaited_approvals(observation);
                    if approvals.is_empty() {
                        Err(Answer::NotAwaited)
                    } else {
                        Ok(approvals)
                    }
                }
            },
            (
                _,
                Stage::Promoting { .. } | Stage::Stalled { .. } | Stage::Restoring { .. } | Stage::Returning { .. },
            )
            | (
                _,
                Stage::Withdrawing {
                    ending: Ending::Promoted | Ending::Skipped,
                    ..
                },
            ) => Err(Answer::Promoting),
            (_, Stage::Withdrawing { ending, .. }) if *ending != Ending::Initialized => Err(Answer::Withdrawing),
            _ => Err(Answer::NoRelease),
        }
    }

    /// The approvals that the run waits for. A step that has only just begun awaits none, or an approval that was
    /// sent twice would approve two steps.
    fn awaited_approvals(&self, observation: &Observation) -> Vec<Command> {
        let approvals = observation.rules.approvals;
        let mut commands = match (&self.stage, &observation.rules.progression) {
            (Stage::Queued { .. }, _) if approvals.start => vec![Command::Start],
            // One approval will do for a last step that is followed by the promotion's gate.
            (Stage::Analysing { step, .. }, Progression::Weighted(steps))
                if pause_of(step, observation) == Some(Pause::Manual) && (step.passed || step.failure.is_some()) =>
            {
                let is_last = steps.after(step.weight).is_none();
                let approval = Command::Step(step.number);
                if is_last {
                    vec![approval, Command::Promotion]
                } else {
                    vec![approval]
                }
            }
            (Stage::Analysing { step, .. }, _) if step.at_promotion_gate && approvals.promotion => {
                vec![Command::Promotion]
            }
            _ => Vec::new(),
        };
        commands.retain(|command| !self.has_command(*command));
        commands
    }

    /// The commands that skip the analysis. Pods that are down before a run has touched any would block an update in
    /// place for ever, so that update is also forced.
    fn skip_commands(&self, observation: &Observation) -> Vec<Command> {
        let all = &observation.stable.capacity;
        let is_starting = matches!(self.stage, Stage::Starting { .. });
        let no_pod_is_updated = self.run().is_none() || (is_starting && observation.candidate.capacity.size == 0);
        let needs_force =
            observation.rules.traffic_mode == TrafficMode::StatefulSet && no_pod_is_updated && all.ready < all.size;
        if needs_force {
            vec![Command::Skip, Command::Force]
        } else {
            vec![Command::Skip]
        }
    }

    pub(crate) fn has_command(&self, command: Command) -> bool {
        self.commands.contains(&command)
    }

    fn add_command(&mut self, command: Command) {
        if !self.has_command(command) {
            self.commands.push(command);
        }
    }

    /// Records that the stable side serves `revision`. A return to an earlier revision takes the later ones out of the
    /// rollback window.
    pub(crate) fn promote(&mut self, revision: &Revision) {
        let Some(last) = self.promoted.replace(revision.clone()).filter(|last| last != revision) else {
            return;
        };
        match self.former.iter().position(|former| former == revision) {
            Some(index) => drop(self.former.drain(..=index)),
            None => self.former.insert(0, last),
        }
        self.former.truncate(MAX_FORMER_REVISIONS);
    }
}

pub(crate) fn pause_of(step: &Step, observation: &Observation) -> Option<Pause> {
    let Progression::Weighted(steps) = &observation.rules.progression else {
        return None;
    };
    steps.pause_at(step.weight)
}

impl DecisionBuilder<'_> {
    /// Whether the latest run skips its analysis.
    pub fn skips_analysis(&self) -> bool {
        self.observation.rules.skip_analysis || self.state.has_command(Command::Skip)
    }

    /// The freeze that delays the latest run. A person's `promote` and a return within the rollback window override it.
    pub fn freeze(&self) -> Option<Delay> {
        if self.state.has_command(Command::Skip) {
            None
        } else {
            self.observation.limits.freeze_delay()
        }
    }

    /// Lets a queued `revision` skip its analysis if it is within the rollback window.
    pub fn skip_if_within_rollback_window(&mut self, revision: &Revision) {
        let mut window = self.state.former.iter().take(self.observation.rules.rollback_window);
        if !self.state.has_command(Command::WithinRollbackWindow) && window.any(|former| former == revision) {
            for command in self.state.skip_commands(self.observation) {
                self.state.add_command(command);
            }
            self.state.add_command(Command::WithinRollbackWindow);
            self.emit(ReleaseEvent::WithinRollbackWindow);
        }
    }

    /// Whether a person has given the `command` that opens `gate`. If not, records the wait.
    pub fn is_approved(&mut self, gate: Gate, command: Command) -> bool {
        if self.state.has_command(command) || self.state.has_command(Command::Skip) {
            return true;
        }
        if !self.was_waiting(&WaitReason::Approval(gate)) {
            self.emit(ReleaseEvent::AwaitsApproval(gate));
        }
        self.wait(WaitReason::Approval(gate));
        false
    }
}
