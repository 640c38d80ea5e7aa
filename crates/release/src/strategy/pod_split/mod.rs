//! A split by pods: a side's share is its number of pods, and both sides together make up the full size.

mod replicas;
mod state;

use serin_api::{Hold, Lag, Percent, Readiness, Rules, Side, Sizing, Split};

pub(crate) use self::state::RunState;
use super::{
    pod_counts,
    primary::{WithPrimary, candidate, stable},
    traits::Expose,
};
use crate::{
    Awaited, DesiredSize, Ending, Observation, Run, Stage, Step,
    draft::Draft,
    flow::{Flow, Waiting},
    shared::{
        pods, sizing,
        traffic::{self, Share},
    },
};

/// How the pods get their work.
#[derive(PartialEq, Eq)]
pub(super) enum PodSplit {
    /// From the main Service, which selects the pods of both sides while the candidate has a share.
    Endpoints,
    /// They fetch it, as soon as they run.
    Workers,
}

impl PodSplit {
    /// Whether its ready pods get work now, whatever split is wanted.
    fn candidate_gets_work(&self, draft: &Draft) -> bool {
        *self == Self::Workers || draft.observation.route.is_some_and(Split::exposes_candidate)
    }

    /// Whether the candidate has been scaled and labelled as its share requires.
    fn is_scaled_to_share(&self, draft: &Draft, run: &Run) -> bool {
        let target = &draft.observation.candidate;
        let is_labelled = target.pooled || *self == Self::Workers;
        is_labelled && target.is_sized_by_serin && target.capacity.size == self.candidate_size(draft, run)
    }

    /// The full size, less the pods that the candidate runs in place of the primary's.
    fn reserve(&self, draft: &Draft, stage: &Stage) -> u32 {
        let full_size = match stage {
            _ if stage.is_initializing() => return draft.desired.reserve,
            Stage::HandingBack { size } if self.hand_back_needs_full_primary(draft) => *size,
            _ => stage
                .run()
                .map_or(draft.desired.reserve, |run| run.size.max(run.reserve)),
        };
        let max = match draft.observation.candidate.sizing {
            Sizing::Scaled { max, .. } => max,
            _ => u32::MAX,
        };
        full_size.min(max).saturating_sub(draft.desired.moved_replicas)
    }

    fn hand_back_needs_full_primary(&self, draft: &Draft) -> bool {
        // The candidate's pods go on serving until the Service has been written.
        let may_still_be_selected = *self == Self::Endpoints && !draft.state.is_routed();
        // Lifting that hold replaces workers, which have work whatever the split.
        let is_held_on_other = matches!(&draft.observation.candidate.hold, Hold::On(on) if Some(on) != draft.latest());
        let replaces_pods = draft.state.revert.is_some() || (*self == Self::Workers && is_held_on_other);
        replaces_pods || draft.state.split().is_some_and(Split::is_shared) || may_still_be_selected
    }

    /// Done unless the candidate has more pods than its share, and those may be needed: the primary is short of its own,
    /// or the main Service has been pointed at the candidate alone.
    fn await_room_to_shrink(&self, draft: &Draft, run: &Run) -> Result<(), Waiting> {
        if draft.observation.candidate.capacity.size <= self.candidate_size(draft, run) {
            return Ok(());
        }
        let split = draft.state.split();
        let is_at_work = match self {
            Self::Endpoints => split.is_some_and(Split::exposes_candidate),
            Self::Workers => {
                let has_own_pods =
                    draft.observation.candidate.is_sized_by_serin && candidate::ready_pods(draft, run) > 0;
                has_own_pods || candidate::is_held(draft, run)
            }
        };
        if is_at_work && self.primary_can_carry(draft) < Percent::ALL {
            return Err(Waiting::default());
        }
        match self {
            Self::Workers => Ok(()),
            Self::Endpoints if split.is_some_and(Split::is_shared) => traffic::await_route(draft),
            Self::Endpoints if split == Some(Split::Evacuated) && candidate::is_held(draft, run) => {
                Err(Waiting::default())
            }
            Self::Endpoints => traffic::await_drain(draft),
        }
    }

    /// Done once the main Service would select the primary's pods as well as the candidate's.
    fn await_pooled_primary(&self, draft: &Draft) -> Result<(), Waiting> {
        let primary = &draft.observation.stable.capacity;
        let is_first_share = *self == Self::Endpoints && draft.state.split() == Some(Split::AT_REST);
        if is_first_share && primary.readiness != Readiness::Updated && primary.ready > 0 {
            return Err(draft.timer(Awaited::Pods(Side::Stable)).into());
        }
        Ok(())
    }
}

impl Expose for PodSplit {
    fn lag(&self, rules: &Rules) -> Lag {
        match self {
            Self::Endpoints => rules.lag,
            Self::Workers => pod_counts::lag_without_services(rules),
        }
    }

    fn is_written(&self, written: Option<Split>, wanted: Split) -> bool {
        match self {
            Self::Endpoints if wanted.is_shared() => written.is_some_and(Split::is_shared),
            Self::Endpoints => written == Some(wanted),
            Self::Workers => true,
        }
    }

    fn candidate_size(&self, draft: &Draft, run: &Run) -> u32 {
        let least = match self {
            // One pod can be tested, through its own Service, before the main one selects it.
            Self::Endpoints => 1,
            Self::Workers => draft.skips_analysis().into(),
        };
        sizing::within_ceiling(draft.observation, run.pods.max(least))
    }

    fn pods_for(&self, draft: &Draft, run: &Run, share: Percent) -> u32 {
        pod_counts::pods_for(draft.observation, run, share)
    }

    fn largest_share(&self, _draft: &Draft, _run: &Run) -> Percent {
        pod_counts::largest_share()
    }

    fn share_at(&self, draft: &Draft, run: &Run, weight: Percent) -> Percent {
        pod_counts::share_at(draft.observation, run, weight)
    }

    fn update_full_size(&self, draft: &Draft, stage: &mut Stage) {
        replicas::update_full_size(draft, stage);
    }

    fn before_stage(&self, draft: &mut Draft, stage: &Stage) {
        draft.desired.moved_replicas = replicas::moved_so_far(draft, stage, self.candidate_gets_work(draft));
        draft.desired.reserve = self.reserve(draft, stage);
    }

    fn after_last_stage(&self, draft: &mut Draft, stage: &mut Stage) {
        draft.desired.reserve = self.reserve(draft, stage);
        draft.state.reached = replicas::reached_share(draft, stage);
        replicas::note_requested_size(draft, stage);
    }

    fn start(&self, draft: &mut Draft, run: &mut Run) -> Flow {
        // Pods that the user started are about to be replaced, and the main Service may have been pointed at them.
        let has_users_pods = *self == Self::Endpoints && draft.observation.declared_size().is_some();
        if has_users_pods && draft.observation.stable.capacity.ready > 0 {
            traffic::await_drain(draft)?;
        }
        candidate::await_pods(self, draft, run, Percent::NONE)
    }

    /// The next step's pods would get work at once, so they do not start before its gate has opened.
    fn expose(&self, draft: &mut Draft, run: &mut Run, step: &Step, _next_weight: Percent) -> Flow<Share> {
        let cap = pod_counts::largest_share();
        candidate::await_pods_or_reduce_share(self, draft, run, step.weight.min(cap))?;
        if step.number > 0 {
            self.await_pooled_primary(draft)?;
            // The primary is about to give up pods. Recorded with the step, that needs no status write of its own.
            draft.state.allow_stop(Side::Stable);
        }
        let share = traffic::route_step(draft, run, step, cap)?;
        Ok(share.after(replicas::move_to_candidate(draft, run)))
    }

    fn withhold(&self, draft: &mut Draft, run: &mut Run) {
        if self.primary_can_carry(draft) == Percent::ALL {
            draft.state.set_split(Split::AT_REST);
        }
        if *self == Self::Workers && draft.state.split() == Some(Split::AT_REST) {
            run.pods = 0;
        }
        self.keep_candidate(draft, run);
        self.reduce_share(draft, run);
    }

    fn begin_promotion(&self, draft: &Draft, run: &mut Run) {
        // A run that skips its analysis has one worker, which must stay if `skipAnalysis` is turned off.
        if *self == Self::Workers {
            run.pods = self.candidate_size(draft, run);
        }
    }
}

impl WithPrimary for PodSplit {
    fn size_for(&self, draft: &Draft, run: &mut Run, share: Percent) {
        run.pods = run.pods.max(self.pods_for(draft, run, share));
    }

    fn keep_candidate(&self, draft: &mut Draft, run: &Run) {
        let size = match self.candidate_size(draft, run) {
            // Its pods may be the last healthy ones.
            0 if draft.observation.stable.capacity.ready == 0 => DesiredSize::Leave,
            0 => DesiredSize::Zero,
            pods => DesiredSize::Exactly(pods),
        };
        let size = match self.await_room_to_shrink(draft, run) {
            Ok(()) => size,
            Err(waiting) => {
                draft.wake_for(&waiting);
                DesiredSize::Leave
            }
        };
        let has_size = self.is_scaled_to_share(draft, run);
        candidate::keep(draft, run, size, has_size);
    }

    fn pods_are_requested(&self, draft: &Draft, run: &Run) -> bool {
        self.is_scaled_to_share(draft, run)
    }

    fn primary_can_carry(&self, draft: &Draft) -> Percent {
        let primary = &draft.observation.stable.capacity;
        // Until its controller has observed the last resize, its status may still count a pod that was removed.
        let ready = match primary.readiness {
            Readiness::GenerationNotObserved => primary.ready.min(primary.size.saturating_sub(1)),
            _ => primary.ready,
        };
        stable::share_for(draft, ready)
    }

    fn reduce_share(&self, draft: &mut Draft, run: &Run) {
        self.route_away_if_empty(draft, run);
    }

    fn route_away_if_empty(&self, draft: &mut Draft, run: &Run) {
        // Under any other split, a pod that is not ready gets no traffic anyway.
        if draft.state.split() == Some(Split::Evacuated) {
            candidate::route_away_if_empty(draft, run);
        }
    }

    /// The primary's old pods keep serving until new ones are ready.
    fn stands_in_for_unready_primary(&self, draft: &Draft) -> bool {
        draft.observation.stable.capacity.ready == 0
    }

    fn serves_in_place_of_primary(&self, draft: &Draft) -> bool {
        match self {
            Self::Endpoints => !draft.state.is_routed(),
            Self::Workers => draft.observation.candidate_is_up(),
        }
    }

    fn await_room_on_primary(&self, draft: &mut Draft, run: &Run, ending: &Ending) -> Result<(), Waiting> {
        // In an adoption the main Service still leads to the user's pods alone, which took no replica from the primary.
        let may_share_work = *ending != Ending::Initialized || *self == Self::Workers;
        let has_work = draft.state.split().is_some_and(Split::exposes_candidate)
            || (may_share_work && self.serves_in_place_of_primary(draft));
        if !has_work || candidate::ready_pods(draft, run) == 0 {
            return Ok(());
        }
        if self.primary_can_carry(draft) == Percent::ALL {
            if draft.state.is_routed() {
                traffic::await_endpoints(draft, Side::Stable)?;
            }
            return Ok(());
        }
        // The pods that it gave up have yet to start, and get the whole deadline. After that, a primary that is short
        // of pods is better than a rejected candidate.
        let timer = stable::timer(self, draft);
        draft.await_timer(timer, draft.observation.rules.deadline)
    }

    fn restore_primary_size(&self, draft: &mut Draft) -> Result<(), Waiting> {
        replicas::move_back(draft)
    }

    /// A worker takes work even at rest, whoever started it.
    fn keep_target_idle(&self, draft: &mut Draft) -> Waiting {
        match self {
            Self::Endpoints => pods::keep_idle(draft),
            Self::Workers => pods::stop_idle_pods(draft),
        }
    }

    fn withholds_split(&self, draft: &Draft) -> bool {
        let takes_work_from_candidate =
            draft.state.split() == Some(Split::AT_REST) && draft.observation.candidate.capacity.ready > 0;
        let primary_is_short = match &draft.state.stage {
            // An autoscaler may have shrunk it since the candidate's traffic was taken away.
            Stage::Analysing { step, .. } => step.number > 0 && self.primary_can_carry(draft) < Percent::ALL,
            Stage::Withdrawing { .. } => draft.state.awaits_pods(),
            Stage::HandingBack { .. } => draft.running_timer(Awaited::Pods(Side::Stable)).is_some(),
            _ => false,
        };
        (takes_work_from_candidate && primary_is_short) || is_evacuation_outdated(draft)
    }

    fn selects_both_sides(&self, split: Split) -> bool {
        split.is_shared()
    }

    fn moves_work_without_routes(&self) -> bool {
        *self == Self::Workers
    }

    fn moves_replicas_back(&self, draft: &Draft) -> bool {
        draft.desired.reserve > 0 && draft.observation.stable_exists()
    }

    fn primarys_full_size(&self, draft: &Draft) -> u32 {
        let size = draft.observation.stable.capacity.size;
        draft.state.run().map_or(size, |run| run.size.max(size))
    }

    fn moved_replicas(&self, observation: &Observation) -> u32 {
        let target = &observation.candidate;
        if target.is_sized_by_serin {
            target.capacity.size
        } else {
            0
        }
    }
}

/// Whether a primary that had no pods when the candidate was to take all work has some again, and is needed.
fn is_evacuation_outdated(draft: &Draft) -> bool {
    let Stage::Withdrawing { run, .. } = &draft.state.stage else {
        return false;
    };
    let Observation { stable, candidate, .. } = draft.observation;
    draft.state.split() == Some(Split::Evacuated) && stable.capacity.ready > 0 && candidate.capacity.ready < run.size
}
