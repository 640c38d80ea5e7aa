//! The decision so far.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{Lag, PerSide, Revision, Side};

use crate::{
    Awaited, Command, Decision, DesiredState, Observation, PlannedWrite, ReleaseEvent, Starts, State, TaskId, Timer,
    flow::Waiting,
};

/// A function that takes `&Draft` only asks. One that takes `&mut Draft` adds to the decision.
pub(crate) struct Draft<'a> {
    pub observation: &'a Observation,
    /// The router's lag, as far as it applies under this strategy.
    pub lag: Lag,
    /// The next state. Its stage is passed separately, and its timer and wait are the stored ones until the end.
    pub state: State,
    pub desired: DesiredState,
    /// The ready pods that the stage needs of a side before its split is written, if those are not what the share takes.
    pub pods_for_split: PerSide<Option<u32>>,
    pub tasks: Vec<TaskId>,
    pub events: Vec<ReleaseEvent>,
    /// When something that runs beside the stage, such as a Job or a round of checks, is due.
    pub wake: Option<Timestamp>,
    pub starts: Option<Starts>,
    pub has_failed_check: bool,
    pub rests_on_config: bool,
    rests_on: Vec<Side>,
}

impl<'a> Draft<'a> {
    pub fn new(state: State, observation: &'a Observation, lag: Lag) -> Self {
        Self {
            observation,
            lag,
            state,
            desired: DesiredState::default(),
            pods_for_split: PerSide::default(),
            tasks: Vec::new(),
            events: Vec::new(),
            wake: None,
            starts: None,
            has_failed_check: false,
            rests_on_config: false,
            rests_on: Vec::new(),
        }
    }

    pub fn into_decision(self, writes: Vec<PlannedWrite>) -> Decision {
        Decision {
            is_urgent: self.has_failed_check || self.state.is_taking_traffic_back(),
            state: self.state,
            desired: self.desired,
            writes,
            events: self.events,
            tasks: self.tasks,
            wake: self.wake,
            starts: self.starts,
            rests_on: self.rests_on,
            rests_on_config: self.rests_on_config,
        }
    }

    /// Has `side` confirmed with the API server before the decision is stored.
    pub fn rest_on(&mut self, side: Side) {
        if !self.rests_on.contains(&side) {
            self.rests_on.push(side);
        }
    }

    pub fn emit(&mut self, event: ReleaseEvent) {
        self.events.push(event);
    }

    pub fn wake_for(&mut self, waiting: &Waiting) {
        if let Some(time) = waiting.until {
            self.wake_at(time);
        }
    }

    pub fn wake_at(&mut self, time: Timestamp) {
        self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
    }

    /// The revision that the user has applied, unless their workload is gone.
    pub fn latest(&self) -> Option<&Revision> {
        self.observation.candidate.template.as_ref().and(self.state.latest())
    }

    /// Whether the latest run skips its analysis.
    pub fn skips_analysis(&self) -> bool {
        self.observation.rules.skip_analysis || self.state.has_command(Command::Skip)
    }

    /// Whether the candidate may have a share. It may not while it cannot be checked, or has voted to abort.
    pub fn may_expose_candidate(&self) -> bool {
        !self.observation.invalid && self.state.abort_vote().is_none()
    }

    /// Once the stage is final: the number of its run, unless it is too late to roll that back.
    pub fn run_that_can_roll_back(&self) -> Option<u32> {
        let stage = &self.state.stage;
        let run = stage.run()?;
        stage.can_roll_back(&self.observation.stable).then_some(run.number)
    }

    /// The stored timer, if it runs for `awaited`.
    pub fn running_timer(&self, awaited: Awaited) -> Option<Timer> {
        self.state.timer.filter(|timer| timer.on == awaited)
    }

    /// The timer for `awaited`: the one that runs, or else one that starts now.
    pub fn timer(&self, awaited: Awaited) -> Timer {
        self.running_timer(awaited).unwrap_or(Timer {
            on: awaited,
            since: self.observation.now,
        })
    }

    /// Done once `timer` has run for `span`.
    pub fn await_timer(&self, timer: Timer, span: Duration) -> Result<(), Waiting> {
        self.await_elapsed(timer.since, span, timer)
    }

    /// Done once `span` has passed since `since`. Until then, the wait is `waiting`.
    pub fn await_elapsed(&self, since: Timestamp, span: Duration, waiting: impl Into<Waiting>) -> Result<(), Waiting> {
        let end = time_after(since, span);
        if self.observation.now < end {
            return Err(waiting.into().until(Some(end)));
        }
        Ok(())
    }
}

pub(crate) fn time_after(time: Timestamp, span: Duration) -> Timestamp {
    time.checked_add(span).unwrap_or(Timestamp::MAX)
}
