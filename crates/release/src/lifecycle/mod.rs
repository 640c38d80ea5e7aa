//! The order of a release, which is the same for every strategy: adopt, rest, queue, analyse, promote, withdraw.

mod adopt;
mod analyse;
mod delete;
mod gates;
mod moves;
mod queue;
mod requests;
mod rest;
mod rounds;
mod route;
mod suspension;
mod withdraw;
mod writes;

use std::mem;

use serin_api::{PerSide, Side, Sizing};

use crate::{
    Decision, DesiredStable, DesiredState, Observation, Stage, State, TaskId, TaskResult, Wait, WaitReason,
    draft::Draft,
    flow::{Next, Waiting},
    jobs,
    secrets::rotation,
    shared::sizing,
    strategy::{self, Promotion, Strategy},
};

/// More than the longest chain of stages that one observation can justify.
const MAX_STAGES_PER_DECISION: usize = 16;

/// Decides the next state and the desired state, from the stored `state` and one `observation`.
///
/// Stages that need no wait all run in one call. A release that ends with a newer revision
/// already applied therefore never shows `Succeeded`, which a pipeline would take for the newer one's.
pub fn decide(state: &State, observation: &Observation) -> Decision {
    let strategy = strategy::of(&observation.rules);
    let mut draft = Draft::new(state.clone(), observation, strategy.lag(&observation.rules));
    if observation.suspended && !observation.deleting {
        return suspension::suspended(strategy, draft);
    }
    suspension::resume(&mut draft.state, observation.now);
    draft.state.observe_revision(observation);
    drop_delivered_reports(&mut draft);
    requests::answer(strategy, &mut draft);

    let mut stage = mem::take(&mut draft.state.stage);
    for _ in 0..MAX_STAGES_PER_DECISION {
        rotation::update(&mut draft, &mut stage);
        update_full_size(strategy, &mut draft, &mut stage);
        begin_stage(strategy, &mut draft, &stage);
        jobs::update(&mut draft, &stage);
        let split = draft.state.split();
        match run_stage(strategy, &mut draft, stage) {
            Next::Go(next) => stage = next,
            // What a stage waits for depends on the split, so run the stage again when it has changed the split.
            Next::Stay(same, _) if draft.state.split() != split => stage = same,
            Next::Stay(last, waiting) => return finish(strategy, draft, last, waiting),
        }
    }
    begin_stage(strategy, &mut draft, &stage);
    finish(strategy, draft, stage, Waiting::default().until(Some(observation.now)))
}

fn run_stage(strategy: &dyn Strategy, draft: &mut Draft, stage: Stage) -> Next {
    let is_deleted = matches!(stage, Stage::HandingBack { .. } | Stage::Terminating);
    if draft.observation.deleting && !is_deleted {
        return delete::begin(strategy, draft, &stage);
    }
    let is_managed = !is_deleted && stage != Stage::Unseen;
    if is_managed && let Some(next) = strategy.follow_controller(draft, &stage) {
        return next;
    }
    match stage {
        Stage::Unseen => adopt::unseen(strategy, draft),
        Stage::Adopting { run, stall } => strategy.adopt(draft, run, stall),
        Stage::Resting { ending, contested } => rest::resting(strategy, draft, ending, contested),
        Stage::Queued(pending) => queue::queued(strategy, draft, pending),
        Stage::Starting { run } => analyse::starting(strategy, draft, run),
        Stage::Analysing { run, step } => analyse::analysing(strategy, draft, run, step),
        Stage::Promoting { run } => strategy.promote(draft, run, Promotion::Promoting),
        Stage::Stalled { run, cause } => strategy.promote(draft, run, Promotion::Stalled(cause)),
        Stage::Restoring { run, cause } => strategy.promote(draft, run, Promotion::Restoring(cause)),
        Stage::Returning { run } => strategy.promote(draft, run, Promotion::Returning),
        Stage::Withdrawing { run, ending, next_size } => withdraw::withdrawing(strategy, draft, run, ending, next_size),
        Stage::HandingBack { size } => delete::handing_back(strategy, draft, size),
        Stage::Terminating => delete::terminating(strategy, draft),
    }
}

fn update_full_size(strategy: &dyn Strategy, draft: &mut Draft, stage: &mut Stage) {
    let size = |stage: &Stage| stage.run().map(|run| run.size);
    let earlier = size(stage);
    strategy.update_full_size(draft, stage);
    // No autoscaler will take back pods that came from an old view.
    if size(stage) > earlier && draft.observation.candidate.sizing == Sizing::Replicas {
        draft.rest_on(Side::Stable);
    }
}

fn drop_delivered_reports(draft: &mut Draft) {
    let observation = draft.observation;
    if !observation.may_have_outcome_hooks() {
        draft.state.pending_reports.clear();
    }
    for result in &observation.results {
        if let TaskResult::Report(delivered) = result {
            draft.state.pending_reports.retain(|report| report != delivered);
        }
    }
}

/// Resets the desired state to the default for `stage`: the promoted revision exists, and nothing else is touched.
fn begin_stage(strategy: &dyn Strategy, draft: &mut Draft, stage: &Stage) {
    route::observe(strategy, draft, stage);
    if !matches!(stage, Stage::Analysing { .. }) {
        draft.state.vote = None;
    }
    if !matches!(stage, Stage::Queued(_)) {
        draft.state.arrived = None;
    }
    let stable = match draft.state.promoted.clone() {
        Some(revision) => DesiredStable::Exist {
            revision,
            size: draft.state.size.max(1),
        },
        None => DesiredStable::Leave,
    };
    draft.desired = DesiredState {
        stable,
        reserve: sizing::reserve(draft, stage),
        ..DesiredState::default()
    };
    strategy.before_stage(draft, stage);
    draft.pods_for_split = PerSide::default();
    draft.tasks.clear();
    draft.wake = None;
}

fn finish(strategy: &dyn Strategy, mut draft: Draft, mut stage: Stage, waiting: Waiting) -> Decision {
    draft.desired.reserve = sizing::reserve(&draft, &stage);
    strategy.after_last_stage(&mut draft, &mut stage);
    rotation::request(&mut draft, &stage);
    if !matches!(stage, Stage::Analysing { .. }) {
        for finding in &mut draft.state.findings.checks {
            finding.gathered = None;
            finding.passed_step = None;
        }
    }
    if draft.observation.hooks.outcome
        && let Some(report) = draft.state.pending_reports.first()
    {
        draft.tasks.push(TaskId::Report(report.clone()));
    }
    draft.wake_for(&waiting);
    draft.state.stage = stage;
    draft.state.timer = waiting.timer;
    draft.state.wait = reported_wait(&draft, waiting.reason);
    draft.desired.split = strategy.writable_split(&draft);
    strategy.record_stops(&mut draft);
    draft.state.settle_stops(draft.observation);
    let writes = writes::plan(strategy, &draft);
    draft.into_decision(writes)
}

/// What the status says that the release waits for. A wait that goes on keeps its start.
fn reported_wait(draft: &Draft, reason: Option<WaitReason>) -> Option<Wait> {
    let state = &draft.state;
    let awaits_route = state.route.is_some() && !state.is_routed() && state.stage != Stage::Terminating;
    let on = reason.or(awaits_route.then_some(WaitReason::Route))?;
    let since = match (state.timer, &state.wait) {
        (Some(timer), _) if WaitReason::from(timer.on) == on => timer.since,
        (_, Some(earlier)) if earlier.on == on => earlier.since,
        _ => draft.observation.now,
    };
    Some(Wait { on, since })
}
