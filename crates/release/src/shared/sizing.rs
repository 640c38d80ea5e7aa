//! How many pods all of the traffic needs, and how many the stable side must keep.

use serin_api::{Sizing, Split};

use crate::{Observation, Stage, draft::Draft};

/// The pods that all of the traffic needs as a run begins. `declared` is the replica count that came with the user's
/// template. A run never shrinks the stable side, since someone else may have scaled it up.
pub(crate) fn full_size(draft: &Draft, declared: Option<u32>) -> u32 {
    let observation = draft.observation;
    let declared = match (observation.candidate.sizing, declared) {
        (Sizing::Replicas, Some(declared)) => declared,
        _ => 0,
    };
    let size = declared.max(observation.stable.capacity.size);
    if size == 0 && !observation.stable_exists() {
        return draft.state.size.max(1);
    }
    size.max(1)
}

/// The minimum for the stable side's autoscaler, which would otherwise shrink it as its traffic leaves.
pub(crate) fn reserve(draft: &Draft, stage: &Stage) -> u32 {
    let Sizing::Scaled { max, .. } = draft.observation.candidate.sizing else {
        return 0;
    };
    let split = draft.state.split();
    let pods = match stage {
        Stage::HandingBack { size } if !matches!(split, None | Some(Split::AT_REST | Split::HandedBack)) => *size,
        _ => stage.run().map_or(0, |run| run.size.max(run.reserve)),
    };
    pods.min(max)
}

/// `pods`, or the Canary's ceiling if that is lower.
pub(crate) fn within_ceiling(observation: &Observation, pods: u32) -> u32 {
    observation
        .rules
        .ceiling
        .map_or(pods, |ceiling| pods.min(ceiling.get()))
}
