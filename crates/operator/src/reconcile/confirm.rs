//! Confirming with the API server what a decision rests on, before it is stored.

use serin_api::Side;
use serin_release::{Decision, Observation, Stage, decide};
use serin_runtime::{ApiError, ErrorClass};

use super::{Reconciler, local::LocalState, refusal, snapshot::Snapshot};

impl Reconciler<'_> {
    /// Another process may have stored a decision on a newer target than this one's watch has shown. The older template
    /// would look like an undo.
    pub(super) async fn confirm_target_if_behind(self, snapshot: &Snapshot) -> Result<(), ApiError> {
        let may_be_behind =
            |target: &serin_workload::View| snapshot.state.may_have_seen_newer_than(&target.uid, target.generation);
        if snapshot.workloads.candidate.as_ref().is_some_and(may_be_behind) {
            self.confirmed(&snapshot.workloads.target).await?;
        }
        Ok(())
    }

    /// Returns the decision to store: `decision`, or one that waits if its config may not be read.
    pub(super) async fn confirm_decision(
        self,
        decision: Decision,
        snapshot: &mut Snapshot,
        observation: &mut Observation,
        local: &mut LocalState,
    ) -> Result<Decision, ApiError> {
        // A sole process has listed everything since the one before it ended. With no record, none came before it.
        let is_sole_process = self.context.handle.lease.is_none() && self.context.shard.is_none();
        local.has_caught_up |= is_sole_process || snapshot.state.stage == Stage::Unseen;
        if !local.has_caught_up && must_catch_up(&decision, snapshot) {
            self.confirm_sides(snapshot, &Side::ALL).await?;
            local.has_caught_up = true;
        } else {
            self.confirm_sides(snapshot, &decision.rests_on).await?;
        }
        if decision.rests_on_config
            && let Some(refusal) = self.confirm_config(snapshot).await?
        {
            snapshot.config.lacks.get_or_insert(refusal);
            observation.cannot_confirm_config = true;
            self.context.waker.after(self.name, refusal::RETRY);
            return Ok(decide(&snapshot.state, observation));
        }
        Ok(decision)
    }

    async fn confirm_sides(self, snapshot: &Snapshot, sides: &[Side]) -> Result<(), ApiError> {
        for side in sides {
            match self.confirmed(snapshot.workloads.observed(*side)).await {
                // A refusal would never end, and only a stored decision can report it.
                Err(error) if error.class != ErrorClass::Blocked => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns the refusal, if there is one.
    async fn confirm_config(self, snapshot: &Snapshot) -> Result<Option<String>, ApiError> {
        for source in snapshot.config.tracked() {
            match self.confirmed(source).await {
                Ok(_) => {}
                Err(error) if matches!(error.class, ErrorClass::Blocked | ErrorClass::Terminal) => {
                    return Ok(Some(format!("{} cannot be read: {error}", source.address)));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }
}

/// Whether a process that has taken a Canary over must first confirm its workloads, of which it may have an older view
/// than the process before it. An urgent move of traffic does not wait for that, unless an old view could be its cause.
fn must_catch_up(decision: &Decision, snapshot: &Snapshot) -> bool {
    let (stored, next) = (&snapshot.state, &decision.state);
    let must_not_wait =
        decision.is_urgent && next.promoted == stored.promoted && snapshot.workloads.candidate.is_some();
    next != stored && !must_not_wait
}
