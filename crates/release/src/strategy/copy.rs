//! A primary beside the target, with a router or the main Service's selector between them. This is Flagger's way.

use serin_api::{Lag, Percent, Readiness, Rules, Side, Sizing, Split};

use super::{
    primary::{WithPrimary, candidate, stable},
    traits::Expose,
};
use crate::{
    Awaited, DesiredSize, Ending, ReleaseEvent, Run, Stage, Step,
    draft::Draft,
    flow::{Flow, Waiting},
    progression,
    shared::{
        sizing,
        traffic::{self, Share},
    },
};

pub(super) struct RoutedCopy;

impl RoutedCopy {
    /// Pods that someone has started above the ceiling stay while their share needs them, and until it has drained.
    fn spare_pods_above_ceiling(&self, draft: &mut Draft, run: &Run) {
        let pods = draft.observation.candidate.capacity.size;
        let Some(ceiling) = draft.desired.ceiling.filter(|ceiling| pods > *ceiling) else {
            return;
        };
        let needed = match traffic::await_drain(draft) {
            Ok(()) => self.pods_for(draft, run, draft.state.weight()),
            Err(waiting) => {
                draft.wake_for(&waiting);
                pods
            }
        };
        draft.desired.ceiling = Some(needed.clamp(ceiling, pods));
    }
}

impl Expose for RoutedCopy {
    fn lag(&self, rules: &Rules) -> Lag {
        rules.lag
    }

    fn is_written(&self, written: Option<Split>, wanted: Split) -> bool {
        written == Some(wanted)
    }

    fn candidate_size(&self, draft: &Draft, run: &Run) -> u32 {
        let size = match draft.observation.candidate.sizing {
            Sizing::Scaled { min, .. } => run.pods.max(min).max(1),
            _ => run.size,
        };
        sizing::within_ceiling(draft.observation, size)
    }

    fn pods_for(&self, draft: &Draft, run: &Run, share: Percent) -> u32 {
        let pods = share.of_rounded_up(run.size);
        if share <= self.largest_share(draft, run) {
            sizing::within_ceiling(draft.observation, pods)
        } else {
            pods
        }
    }

    fn largest_share(&self, draft: &Draft, run: &Run) -> Percent {
        match draft.observation.rules.ceiling {
            // At least 1%: a router cannot send less, and a candidate with no traffic cannot be analysed.
            Some(ceiling) => Percent::ratio(ceiling.get(), run.size).max(1.into()),
            None => Percent::ALL,
        }
    }

    fn share_at(&self, draft: &Draft, run: &Run, weight: Percent) -> Percent {
        weight.min(self.largest_share(draft, run))
    }

    fn update_full_size(&self, draft: &Draft, stage: &mut Stage) {
        let Some(run) = stage.run_with_candidate_mut() else {
            return;
        };
        let observation = draft.observation;
        let target = &observation.candidate.capacity;
        match observation.candidate.sizing {
            // Whoever has scaled the primary up needs those pods after the promotion too.
            Sizing::Replicas => run.size = run.size.max(observation.stable.capacity.size),
            Sizing::Scaled { max, .. } => {
                stable::follow_autoscaler(observation, run);
                // Pods that the candidate's autoscaler adds show load that a rollback would move to the primary.
                let added = target.size.saturating_sub(self.candidate_size(draft, run));
                if added > 0 && draft.state.split().is_some_and(Split::exposes_candidate) {
                    run.reserve = run.reserve.max(run.size.saturating_add(added).min(max));
                }
            }
            Sizing::Controller if target.size > 0 && target.readiness != Readiness::GenerationNotObserved => {
                run.size = target.size;
            }
            Sizing::Controller => {}
        }
    }

    fn after_last_stage(&self, draft: &mut Draft, stage: &mut Stage) {
        draft.state.reached = None;
        if let Some(run) = stage.run() {
            self.spare_pods_above_ceiling(draft, run);
        }
    }

    fn start(&self, draft: &mut Draft, run: &mut Run) -> Flow {
        candidate::await_pods(self, draft, run, Percent::NONE)
    }

    fn expose(&self, draft: &mut Draft, run: &mut Run, step: &Step, next_weight: Percent) -> Flow<Share> {
        // A capped candidate takes every step all the same, and so is checked for as long as any other.
        let cap = self.largest_share(draft, run);
        // The next step's pods get no traffic until it begins, so they can start now.
        let load = progression::load_share(&draft.observation.rules, next_weight.max(step.weight));
        candidate::await_pods_or_reduce_share(self, draft, run, load.min(cap))?;
        traffic::route_step(draft, run, step, cap)
    }

    fn withhold(&self, draft: &mut Draft, run: &mut Run) {
        if self.primary_can_carry(draft) == Percent::ALL {
            draft.state.set_split(Split::AT_REST);
        }
        self.keep_candidate(draft, run);
        self.reduce_share(draft, run);
    }
}

impl WithPrimary for RoutedCopy {
    fn size_for(&self, draft: &Draft, run: &mut Run, share: Percent) {
        if draft.observation.is_autoscaled() {
            run.pods = run.pods.max(self.pods_for(draft, run, share));
        }
    }

    fn keep_candidate(&self, draft: &mut Draft, run: &Run) {
        let size = self.candidate_size(draft, run);
        let has_size = draft.observation.candidate.capacity.size >= size;
        candidate::keep(draft, run, DesiredSize::AtLeast(size), has_size);
    }

    fn pods_are_requested(&self, draft: &Draft, run: &Run) -> bool {
        let target = &draft.observation.candidate;
        match target.sizing {
            Sizing::Replicas | Sizing::Scaled { .. } => target.capacity.size >= self.candidate_size(draft, run),
            // It is only turned on once its old pods have gone. One that never goes must not stop the deadline.
            Sizing::Controller => !target.capacity.is_empty(),
        }
    }

    fn primary_can_carry(&self, draft: &Draft) -> Percent {
        stable::share_for(draft, draft.observation.stable.capacity.ready)
    }

    fn reduce_share(&self, draft: &mut Draft, run: &Run) {
        let pods = candidate::ready_pods(draft, run);
        let share = Percent::ratio(pods, run.size);
        let primary_has_room = share.rest() <= self.primary_can_carry(draft);
        if pods == 0 {
            self.route_away_if_empty(draft, run);
        } else if share < draft.state.weight() && primary_has_room && draft.observation.rules.weights {
            draft.state.set_split(Split::Weighted(share));
            draft.emit(ReleaseEvent::ShareReduced(share));
        }
    }

    fn route_away_if_empty(&self, draft: &mut Draft, run: &Run) {
        candidate::route_away_if_empty(draft, run);
    }

    fn stands_in_for_unready_primary(&self, _draft: &Draft) -> bool {
        true
    }

    fn await_room_on_primary(&self, draft: &mut Draft, run: &Run, _ending: &Ending) -> Result<(), Waiting> {
        let has_traffic = draft.state.split().is_some_and(Split::exposes_candidate);
        if !has_traffic || candidate::ready_pods(draft, run) == 0 {
            return Ok(());
        }
        let excess = self.primary_can_carry(draft).rest();
        if excess == Percent::NONE {
            let primary_has_no_traffic = draft.state.weight() == Percent::ALL && draft.state.is_routed();
            if primary_has_no_traffic {
                traffic::await_endpoints(draft, Side::Stable)?;
            }
            return Ok(());
        }
        // A pod that is restarting gets one interval. After that, a primary that is short of pods is better than a
        // rejected candidate.
        let rules = &draft.observation.rules;
        let grace = draft.await_timer(draft.timer(Awaited::Pods(Side::Stable)), rules.interval);
        if grace.is_err() && excess < draft.state.weight() && rules.weights {
            draft.state.set_split(Split::Weighted(excess));
        }
        grace
    }
}
