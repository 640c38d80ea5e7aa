//! The writes to the routes, the target and the primary, and what each rests on.

use serin_api::{Percent, Side, Split};

use super::{hand_back, with_primary::WithPrimary};
use crate::{
    DesiredHold, DesiredSize, DesiredStable, Part, PlannedWrite, Precondition, PrimaryChange, Stage, draft::Draft,
};

const BOTH_SIDES: &[Side] = &[Side::Stable, Side::Candidate];

pub(super) fn plan(strategy: &dyn WithPrimary, draft: &Draft) -> Vec<PlannedWrite> {
    // Traffic goes first, because a rollback is the one write that is urgent.
    let mut writes = traffic(strategy, draft);
    // An autoscaler is written before its workload, or it would undo the workload's new size.
    if draft.state.promoted.is_some() && may_size_primary(draft) {
        // It stops the pods above a maximum that is lowered.
        let requires = if draft.desired.moved_replicas > 0 {
            to_stop_primarys_pods(draft)
        } else {
            Vec::new()
        };
        writes.push(of_run(draft, Part::PrimaryAutoscaler).requiring(requires));
    }
    let to_stop_if = |is_needed: bool| {
        if is_needed {
            to_stop_candidates_pods(strategy, draft)
        } else {
            Vec::new()
        }
    };
    let stops_pods = shrinks_candidate(draft) || replaces_candidates_pods(draft);

    // A write to the target is guarded by its version, and one to its autoscaler is not.
    let may_pause = stops_pods || matches!(draft.desired.size, DesiredSize::Zero | DesiredSize::Idle);
    let same_pods = may_pause.then_some(Precondition::Workload(Side::Candidate));
    let to_steer = to_stop_if(stops_pods || idles_candidates_pods(draft));
    writes.push(of_run(draft, Part::TargetAutoscaler).requiring(to_steer.into_iter().chain(same_pods)));
    writes.push(of_run(draft, Part::Target).requiring(to_stop_if(stops_pods).into_iter().chain(to_start_pods(draft))));
    if draft.desired.history.is_some() {
        writes.push(PlannedWrite::from(Part::History).failing(draft.state.run().map(|run| run.number)));
    }
    if !draft.observation.deleting {
        writes.push(PlannedWrite::from(Part::ConfigCopies).requiring([Precondition::Canary, Precondition::Routes]));
    }
    writes.extend(primary(strategy, draft));
    writes.extend(undo(draft));
    writes
}

/// A new template would replace pods that may still have traffic, so it waits until they have stopped.
fn undo(draft: &Draft) -> Option<PlannedWrite> {
    let (target, deleting) = (&draft.observation.candidate, draft.observation.deleting);
    let would_replace_pods = target.is_undone && !deleting && target.capacity.size > 0;
    (!would_replace_pods).then(|| PlannedWrite::from(Part::Undo).requiring([Precondition::Workload(Side::Candidate)]))
}

fn primary(strategy: &dyn WithPrimary, draft: &Draft) -> Vec<PlannedWrite> {
    if draft.desired.stable == DesiredStable::Gone {
        return vec![primarys_deletion(draft)];
    }
    match primarys_revision(draft) {
        Some(write) => vec![write],
        None => primarys_size_and_labels(strategy, draft),
    }
}

/// A strategy that shrinks the primary marks it itself, along with the step that calls for that.
pub(super) fn record_stops(draft: &mut Draft) {
    if shrinks_candidate(draft) || idles_candidates_pods(draft) {
        draft.state.allow_stop(Side::Candidate);
    }
    // A rotation takes no ready pod away.
    let updates_primary =
        matches!(draft.desired.stable, DesiredStable::Run { .. }) && draft.observation.stable_exists();
    if updates_primary && primarys_revision(draft).is_some() {
        draft.state.allow_stop(Side::Stable);
    }
}

/// A write whose denial fails the run, for as long as that can be rolled back.
fn of_run(draft: &Draft, part: Part) -> PlannedWrite {
    PlannedWrite::from(part).failing(draft.run_that_can_roll_back())
}

fn traffic(strategy: &dyn WithPrimary, draft: &Draft) -> Vec<PlannedWrite> {
    let mut writes = match draft.state.stage {
        // Nothing is created for a Canary that is refused from the start.
        Stage::Unseen => return Vec::new(),
        Stage::Terminating if !hand_back::has_handed_back(draft) => vec![Part::UsersRoutes.into()],
        _ => Vec::new(),
    };
    // A return to the stable side is tried for ever.
    let fails_run = match draft.desired.split {
        None | Some(Split::AT_REST) => None,
        Some(_) => draft.run_that_can_roll_back(),
    };
    writes.push(PlannedWrite::from(Part::SideObjects).failing(fails_run));
    let Some(split) = draft.desired.split else {
        return writes;
    };
    let parts = match split {
        Split::HandedBack => vec![Part::HandedBackTraffic],
        split => vec![Part::Routes(split), Part::Services(split)],
    };
    for part in parts {
        let sides = sides_at_stake(strategy, draft, part, split);
        // An old view of the Canary may have a step that has since been rolled back.
        let canary = split.exposes_candidate().then_some(Precondition::Canary);
        let pods = sides.iter().flat_map(|side| to_give_traffic(draft, *side, split));
        let main_service = (part == Part::Routes(Split::AT_REST)).then_some(Precondition::MainService);
        // A step only takes traffic from the stable side, unless someone else has taken more.
        let may_repair = !sides.contains(&Side::Stable) && split.share(Side::Stable) > Percent::NONE;
        let repair = may_repair.then_some(Precondition::StableIsNoWorseIfEdited);
        writes.push(
            PlannedWrite::from(part)
                .failing(fails_run)
                .requiring(canary.into_iter().chain(pods).chain(main_service).chain(repair)),
        );
    }
    writes
}

/// The sides whose pods `split` was chosen for, as far as `part` can send them more traffic.
fn sides_at_stake(strategy: &dyn WithPrimary, draft: &Draft, part: Part, split: Split) -> &'static [Side] {
    let primary = &draft.observation.stable.capacity;
    let lacks_moved_pods = strategy.moves_replicas_back(draft) && primary.ready < draft.desired.reserve;
    let primary_is_short = primary.ready < primary.size.max(1) || lacks_moved_pods;
    // Under an autoscaler, the primary's size says how many pods a share needs.
    let follows_primarys_size = draft.observation.is_autoscaled() && split != Split::AT_REST;
    if primary_is_short || follows_primarys_size || strategy.selects_both_sides(split) {
        return BOTH_SIDES;
    }
    match (split, &draft.state.stage) {
        (Split::Evacuated | Split::HandedBack, _) => &[Side::Candidate],
        _ if split == Split::AT_REST || matches!(part, Part::Services(_)) => &[Side::Stable],
        (Split::Matched(_) | Split::Mirrored, _) => &[Side::Candidate],
        (Split::Weighted(share), Stage::Analysing { step, .. }) if share == step.weight => &[Side::Candidate],
        (Split::Weighted(_), _) => BOTH_SIDES,
    }
}

fn to_give_traffic(draft: &Draft, side: Side, split: Split) -> impl Iterator<Item = Precondition> + use<> {
    let pods = match side {
        Side::Stable if split == Split::AT_REST => Precondition::StableIsNoWorse,
        side => Precondition::Workload(side),
    };
    let gets_traffic = match side {
        Side::Stable => !matches!(split, Split::Evacuated | Split::HandedBack),
        Side::Candidate => split != Split::AT_REST,
    };
    let fence = match split {
        Split::AT_REST | Split::Evacuated => Precondition::FencedIfPossible(side),
        _ => Precondition::Fenced(side),
    };
    let needs_fence = gets_traffic && draft.state.may_be_stopping(side);
    needs_fence.then_some(fence).into_iter().chain([pods])
}

fn shrinks_candidate(draft: &Draft) -> bool {
    let pods = draft.observation.candidate.capacity.size;
    match draft.desired.size {
        DesiredSize::Zero => pods > 0,
        DesiredSize::Exactly(size) => size < pods,
        DesiredSize::AtLeast(_) => draft.desired.ceiling.is_some_and(|ceiling| ceiling < pods),
        DesiredSize::Leave | DesiredSize::Idle | DesiredSize::Free => false,
    }
}

/// To keep an autoscaler from starting pods may be to pause it at zero.
fn idles_candidates_pods(draft: &Draft) -> bool {
    let observation = draft.observation;
    draft.desired.size == DesiredSize::Idle && observation.is_autoscaled() && observation.candidate_is_up()
}

/// Lifting a hold in a hand-back replaces the pods.
fn replaces_candidates_pods(draft: &Draft) -> bool {
    let has_pods = draft.observation.candidate.capacity.size > 0;
    has_pods && matches!(draft.state.stage, Stage::HandingBack { .. }) && draft.desired.hold == DesiredHold::Lift
}

/// What it takes to stop any of the candidate's pods.
fn to_stop_candidates_pods(strategy: &dyn WithPrimary, draft: &Draft) -> Vec<Precondition> {
    let mut requires = vec![Precondition::Canary, Precondition::Routes];
    if strategy.moves_work_without_routes() && draft.state.may_be_stopping(Side::Stable) {
        requires.push(Precondition::FencedIfPossible(Side::Stable));
    }
    requires.push(Precondition::Workload(Side::Stable));
    requires
}

/// What it takes to stop those of the primary's pods whose work the candidate has.
fn to_stop_primarys_pods(draft: &Draft) -> Vec<Precondition> {
    let mut requires = vec![Precondition::Canary, Precondition::Routes];
    if draft.state.may_be_stopping(Side::Candidate) {
        requires.push(Precondition::Fenced(Side::Candidate));
    }
    requires.push(Precondition::Workload(Side::Candidate));
    requires
}

/// Pods read their config as they start, and the observed config is what will be promoted. A run that is analysed
/// confirms it again at its end.
fn to_start_pods(draft: &Draft) -> Option<Precondition> {
    let has_no_pods = draft.observation.candidate.capacity.size == 0;
    let starts_first_pods = has_no_pods && matches!(draft.desired.size, DesiredSize::Exactly(_));
    let is_starting = matches!(draft.state.stage, Stage::Starting { .. });
    (starts_first_pods || (is_starting && (has_no_pods || draft.skips_analysis()))).then_some(Precondition::Config)
}

fn primarys_deletion(draft: &Draft) -> PlannedWrite {
    let needs_fence = draft.state.may_be_stopping(Side::Candidate);
    let fence = needs_fence.then_some(Precondition::Fenced(Side::Candidate));
    let sides = Side::ALL.map(Precondition::Workload);
    let requires = [Precondition::Canary].into_iter().chain(fence).chain(sides);
    PlannedWrite::from(Part::Primary(PrimaryChange::Delete)).requiring(requires)
}

/// The write that creates the primary or updates its pods, if it needs one.
fn primarys_revision(draft: &Draft) -> Option<PlannedWrite> {
    let (observation, state) = (draft.observation, &draft.state);
    let fails_run = match (&draft.desired.stable, &state.stage) {
        (DesiredStable::Exist { .. }, _) if !observation.stable_exists() => None,
        (DesiredStable::Run { revision, .. }, _) if observation.stable_is_at(revision) => return None,
        (DesiredStable::Run { .. }, Stage::Adopting { run, .. }) => Some(run.number),
        (DesiredStable::Run { .. }, _) => draft.run_that_can_roll_back(),
        (DesiredStable::Rotate { revision, .. }, _)
            if observation.stable_exists() && !observation.stable_is_at(revision) =>
        {
            None
        }
        _ => return None,
    };
    let may_replace = matches!(state.stage, Stage::Promoting { .. }) && state.split() == Some(Split::Evacuated);
    let write = PlannedWrite::from(Part::Primary(PrimaryChange::Revision { may_replace }));
    let routes = if may_replace {
        Precondition::Routes
    } else {
        Precondition::RoutesAwayFromStable
    };
    // These apply to a new primary too: when a Canary is deleted, the cache may see the primary go first.
    Some(write.failing(fails_run).requiring([
        Precondition::Canary,
        routes,
        Precondition::Workload(Side::Candidate),
        Precondition::Workload(Side::Stable),
    ]))
}

fn primarys_size_and_labels(strategy: &dyn WithPrimary, draft: &Draft) -> Vec<PlannedWrite> {
    let (observation, desired) = (draft.observation, &draft.desired);
    if !observation.stable_exists() || !may_size_primary(draft) {
        return Vec::new();
    }
    let write = |change| PlannedWrite::from(Part::Primary(change));
    let target = Precondition::Workload(Side::Candidate);
    let has_surplus = desired.moved_replicas > 0 && observation.stable.capacity.size > desired.reserve;
    if has_surplus && !observation.is_autoscaled() {
        return vec![write(PrimaryChange::Shrink).requiring(to_stop_primarys_pods(draft))];
    }
    let mut writes = vec![write(PrimaryChange::Grow)];
    if observation.deleting {
        return writes;
    }
    let primary = Precondition::Workload(Side::Stable);
    writes.push(write(PrimaryChange::JoinPool).requiring([primary]));
    if draft.state.promoted.is_some() {
        writes.push(write(users_size(strategy, draft)).requiring([Precondition::Canary, target]));
    }
    writes.push(write(PrimaryChange::Metadata).requiring([target, primary]));
    writes
}

/// In a deletion the primary is not created, and is grown only to a reserve that the hand-back may wait for.
fn may_size_primary(draft: &Draft) -> bool {
    !draft.observation.deleting || (draft.desired.reserve > 0 && draft.observation.stable_exists())
}

/// A run never shrinks the primary.
fn users_size(strategy: &dyn WithPrimary, draft: &Draft) -> PrimaryChange {
    let primary = &draft.observation.stable.capacity;
    let full_size = strategy.primarys_full_size(draft);
    let floor = match draft.state.stage {
        Stage::Resting { .. } => Some(0),
        // These wait for a primary whose count may be more than the cluster has room for.
        Stage::Queued(_) | Stage::Stalled { .. } | Stage::Restoring { .. } if full_size == primary.size => {
            Some(primary.ready)
        }
        _ => None,
    };
    PrimaryChange::UsersSize { full_size, floor }
}
