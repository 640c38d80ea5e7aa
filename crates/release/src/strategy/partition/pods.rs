//! Updating a StatefulSet's pods, one at a time, and putting them back.

use std::time::Duration;

use serin_api::{Percent, Readiness, Side, Split};

use crate::{
    Awaited, Command, DesiredSize, Observation, Run, Stage, Step, WaitReason,
    draft::Draft,
    flow::{Flow, Halt, Waiting},
    group::member,
    shared::pods::{self, Unready},
    strategy::pod_counts,
};

/// Whether the user has said that a fix must ship although pods are down.
pub(super) fn is_forced(draft: &Draft) -> bool {
    let rules = &draft.observation.rules;
    draft.state.has_command(Command::Force) || (rules.skip_analysis && rules.stable_ready == Percent::NONE)
}

/// The pods that should run the new revision.
pub(super) fn wanted(draft: &Draft, run: &Run) -> u32 {
    // With no analysis, a group would otherwise commit to a version that may never start.
    let is_untested_member = draft.skips_analysis() && member::group(draft).is_some();
    let needs_test_pod = is_untested_member && draft.may_expose_candidate() && !is_forced(draft) && run.size > 1;
    run.pods.max(needs_test_pod.into())
}

/// Whether every pod is available, and on its own side's revision.
fn all_are_ready(observation: &Observation) -> bool {
    let all = &observation.stable.capacity;
    all.readiness == Readiness::Updated && all.ready >= all.size
}

/// Moves the partition towards the wanted pods. An update takes a pod down for a while, so it frees one at a time.
pub(super) fn move_partition(draft: &mut Draft, run: &Run) {
    let released = draft.observation.candidate.capacity.size;
    draft.desired.size = match wanted(draft, run) {
        wanted if wanted > released => {
            let may_update_one = all_are_ready(draft.observation) && draft.latest() == Some(&run.revision);
            DesiredSize::Exactly(released.saturating_add(may_update_one.into()))
        }
        0 => DesiredSize::Zero,
        wanted => DesiredSize::Exactly(wanted),
    };
}

/// Updates the pods that `share` needs. Done once they are ready.
pub(super) fn update(draft: &mut Draft, run: &mut Run, share: Percent) -> Flow {
    let observation = draft.observation;
    run.pods = run.pods.max(pod_counts::pods_for(observation, run, share));
    move_partition(draft, run);
    let wanted = wanted(draft, run);
    let has_partition = observation.candidate.is_sized_by_serin && observation.candidate.capacity.size == wanted;
    if wanted == 0 || (has_partition && all_are_ready(observation)) {
        return Ok(pods::end_wait_for_candidate(draft, run)?);
    }
    if let Err(waiting) = await_replacement(draft) {
        // Each pod that is replaced has a deadline of its own.
        run.time_without_pods = Duration::ZERO;
        return Err(waiting.into());
    }
    Err(await_deadline(draft, run, pods::candidate_deadline(draft, run)))
}

/// Waits while the next pod has yet to be replaced. Done if a pod has to start first.
fn await_replacement(draft: &Draft) -> Result<(), Waiting> {
    let all = &draft.observation.stable.capacity;
    let updated = &draft.observation.candidate.capacity;
    if draft.desired.size != DesiredSize::Exactly(updated.size) {
        return Err(WaitReason::Partition.into());
    }
    if updated.running > updated.size && all.ready >= all.size {
        return Err(draft.timer(Awaited::Return).into());
    }
    Ok(())
}

/// Updates every pod that is left.
pub(super) fn update_all(draft: &mut Draft, run: &mut Run) -> Halt {
    if is_forced(draft) {
        draft.desired.size = DesiredSize::Exactly(run.size);
        // The controller would wait for ever for a pod that is down.
        draft.desired.replaces_outdated_pods = draft.observation.stable.capacity.ready < run.size;
        return await_deadline(draft, run, draft.observation.rules.deadline.saturating_mul(run.size));
    }
    match update(draft, run, Percent::ALL) {
        // The controller has yet to make the revision its current one.
        Ok(()) => draft.timer(Awaited::Pods(Side::Candidate)).into(),
        Err(halt) => halt,
    }
}

fn await_deadline(draft: &mut Draft, run: &Run, deadline: Duration) -> Halt {
    let unready = Unready {
        side: Side::Candidate,
        deadline,
        counts: &draft.observation.stable.capacity,
    };
    pods::await_deadline(draft, run, &unready)
}

/// Holds every pod on the promoted revision.
pub(super) fn put_all_back(draft: &mut Draft) {
    draft.state.set_split(Split::AT_REST);
    draft.desired.size = DesiredSize::Zero;
}

/// Whether updated pods are serving, with none starting, although there are too few for `step`.
pub(super) fn serve_before_step_is_reached(draft: &Draft, step: &Step) -> bool {
    let was_reached = draft.state.weight() == step.weight.min(pod_counts::largest_share());
    let is_settled = all_are_ready(draft.observation) || was_reached;
    step.number > 0 && draft.observation.candidate.capacity.ready > 0 && is_settled
}

/// The updated pods' share. It ignores changes within a step, each of which would cost a status write.
pub(super) fn reached_share(draft: &Draft, stage: &Stage) -> Option<Percent> {
    let observation = draft.observation;
    let updated = observation.candidate.capacity.running;
    let share = pod_counts::share_of(updated, observation.stable.capacity.size);
    match stage {
        _ if stage.run().is_none() => None,
        Stage::Withdrawing { .. } => draft.state.reached.map(|before| before.min(share)),
        _ if all_are_ready(observation) && updated > 0 => Some(share),
        _ => draft.state.reached,
    }
}
