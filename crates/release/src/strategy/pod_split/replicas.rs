//! Moving replicas between the sides: the primary gives up a pod for each of the candidate's, and gets it back at the
//! end of the run.

use serin_api::{Percent, Sizing, Split};

use crate::{
    Run, Stage, WaitReason,
    draft::Draft,
    flow::Waiting,
    strategy::{
        pod_counts,
        primary::{candidate, stable},
    },
};

/// Updates the run's full size when a person or an autoscaler has resized the primary.
pub(super) fn update_full_size(draft: &Draft, stage: &mut Stage) {
    let observation = draft.observation;
    let may_have_moved_replicas = stage.can_roll_back(&observation.stable);
    let Some(run) = stage.run_with_candidate_mut() else {
        return;
    };
    if !may_have_moved_replicas {
        if observation.is_autoscaled() {
            stable::follow_autoscaler(observation, run);
        }
        return;
    }
    let size = observation.stable.capacity.size;
    let added = run
        .pod_split
        .requested_primary_size
        .map_or(0, |requested| size.saturating_sub(requested));
    run.size = match observation.candidate.sizing {
        Sizing::Scaled { max, .. } if added > 0 => {
            // While the primary had one pod, the candidate's was an extra one, outside the full size.
            run.size = run.size.max(size.min(2));
            let both_sides = size.saturating_add(replaceable_pods(draft, run));
            run.size.max(both_sides).min(max)
        }
        Sizing::Scaled { max, .. } => run.size.min(max).max(1),
        _ => run.size.saturating_add(added),
    };
    run.pod_split.requested_primary_size = (size > 0).then_some(size);
}

/// The pods that the primary can give up, because as many of the candidate's are serving.
fn replaceable_pods(draft: &Draft, run: &Run) -> u32 {
    if !draft.may_expose_candidate() {
        return 0;
    }
    pod_counts::pods_for(draft.observation, run, draft.state.weight())
        .min(run.size.saturating_sub(1))
        .min(candidate::ready_pods(draft, run))
}

/// The pods that the primary has given up, as far as the candidate still has them.
pub(super) fn moved_so_far(draft: &Draft, stage: &Stage, candidate_gets_work: bool) -> u32 {
    let observation = draft.observation;
    let run = match stage.run() {
        Some(run) if stage.can_roll_back(&observation.stable) => run,
        _ => return 0,
    };
    let replaceable = replaceable_pods(draft, run);
    if observation.is_autoscaled() {
        return if candidate_gets_work { replaceable } else { 0 };
    }
    replaceable.min(run.size.saturating_sub(observation.stable.capacity.size))
}

/// Takes a pod from the primary for each of the candidate's.
///
/// Under an autoscaler only its bounds are lowered, since it would add back any pod that was removed directly.
pub(super) fn move_to_candidate(draft: &mut Draft, run: &Run) -> Result<(), Waiting> {
    let replaceable = replaceable_pods(draft, run);
    let has_surplus = draft.observation.stable.capacity.size > run.size.saturating_sub(replaceable);
    if draft.observation.is_autoscaled() || replaceable == 0 || !has_surplus {
        return Ok(());
    }
    let Some(since) = draft.state.routed_since() else {
        return Err(Waiting::default());
    };
    draft.await_elapsed(since, draft.lag.endpoints, WaitReason::Resize)?;
    draft.desired.moved_replicas = replaceable;
    Err(WaitReason::Resize.into())
}

/// Done once the primary has been scaled back up by all the pods that it gave up.
pub(super) fn move_back(draft: &mut Draft) -> Result<(), Waiting> {
    if !draft.observation.stable_exists() {
        return Ok(());
    }
    let size = draft.observation.stable.capacity.size;
    if size < draft.desired.reserve {
        return Err(WaitReason::Resize.into());
    }
    draft.state.size = size;
    Ok(())
}

/// Stores the size that the primary is asked for, so that those pods are not taken for someone else's.
pub(super) fn note_requested_size(draft: &Draft, stage: &mut Stage) {
    if let Stage::Starting { run } | Stage::Analysing { run, .. } | Stage::Promoting { run } = stage
        && draft.observation.stable_exists()
    {
        let reserve = draft.desired.reserve;
        let requested = &mut run.pod_split.requested_primary_size;
        *requested = (*requested).max((reserve > 0).then_some(reserve));
    }
}

/// The candidate's share of the pods. It ignores changes within a step, each of which would cost a status write.
pub(super) fn reached_share(draft: &Draft, stage: &Stage) -> Option<Percent> {
    let observation = draft.observation;
    let run = stage.run()?;
    if !draft.state.split().is_some_and(Split::is_shared) {
        return None;
    }
    if matches!(stage, Stage::Withdrawing { .. }) {
        return draft.state.reached;
    }
    let wanted = pod_counts::pods_for(observation, run, draft.state.weight());
    let pods = observation.candidate.capacity.ready.min(wanted);
    Some(pod_counts::share_of(
        pods,
        pods.saturating_add(observation.stable.capacity.size),
    ))
}
