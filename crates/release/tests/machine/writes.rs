//! Each write of a decision says what it rests on, and which run its denial would fail.

use serin_api::{Hold, Side, Split};
use serin_release::{
    Cause, Decision, DesiredSize, Ending, Part, PlannedWrite, Precondition, PrimaryChange, Run, Stage, decide,
};

use crate::{
    cluster::{WriteKind, v},
    deployment::NEVER,
    readiness::AUTOSCALED,
    sim::{INTERVAL, ROLLING, Sim, weighted},
};

pub fn decision(sim: &Sim) -> Decision {
    decide(&sim.state, &sim.observe())
}

#[track_caller]
pub fn write_of(decision: &Decision, part: Part) -> &PlannedWrite {
    decision.writes.iter().find(|write| write.part == part).unwrap()
}

pub fn at_half_weight() -> Sim {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    sim
}

#[test]
fn a_step_rests_on_the_candidates_pods_and_fails_the_run_if_it_is_denied() {
    let sim = at_half_weight();
    let decision = decision(&sim);
    let step = write_of(&decision, Part::Routes(Split::Weighted(50.into())));
    assert_eq!(
        step.requires,
        [
            Precondition::Canary,
            Precondition::Workload(Side::Candidate),
            Precondition::StableIsNoWorseIfEdited
        ]
    );
    assert_eq!(step.fails_run, Some(sim.state.runs));
}

#[test]
fn a_share_that_follows_from_the_primarys_pods_or_size_rests_on_both_sides() {
    let sim = at_half_weight();
    let both = [
        Precondition::Canary,
        Precondition::Workload(Side::Stable),
        Precondition::Workload(Side::Candidate),
    ];
    let mut autoscaled = sim.observe();
    autoscaled.candidate.sizing = AUTOSCALED;
    let step = Part::Routes(Split::Weighted(50.into()));
    assert_eq!(write_of(&decide(&sim.state, &autoscaled), step).requires, both);

    let mut short_of_pods = sim.observe();
    short_of_pods.candidate.capacity.ready = 1;
    let reduced = Part::Routes(Split::Weighted(25.into()));
    assert_eq!(write_of(&decide(&sim.state, &short_of_pods), reduced).requires, both);
}

#[test]
fn nothing_is_made_for_the_sides_of_a_canary_with_no_target() {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    assert!(plans(&sim, Part::SideObjects));
    sim.cluster.delete_target();
    assert!(!plans(&sim, Part::SideObjects));
}

#[test]
fn the_users_routes_are_given_back_on_their_own_only_if_there_was_no_hand_back() {
    for hands_back in [true, false] {
        let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
        (sim.hands_back, sim.deleting) = (hands_back, true);
        sim.reach("Terminating");
        assert_eq!(plans(&sim, Part::UsersRoutes), !hands_back);
    }
}

#[test]
fn a_hand_back_that_is_asked_for_too_late_does_not_start_the_target() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    sim.deleting = true;
    sim.reach("Terminating");
    sim.hands_back = true;
    assert_eq!(decision(&sim).desired.size, DesiredSize::Leave);
    assert!(plans(&sim, Part::UsersRoutes));
}

#[test]
fn a_rollback_comes_before_any_workload_and_rests_on_the_stable_side_alone() {
    let sim = at_half_weight();
    let mut observation = sim.observe();
    observation.candidate.is_undone = true;
    let writes = decide(&sim.state, &observation).writes;
    let [side_objects, routes, ..] = writes.as_slice() else {
        panic!("{writes:?}")
    };
    assert_eq!(side_objects.part, Part::SideObjects);
    let rollback = PlannedWrite {
        part: Part::Routes(Split::AT_REST),
        requires: vec![Precondition::StableIsNoWorse, Precondition::MainService],
        fails_run: None,
    };
    assert_eq!(*routes, rollback);
}

#[test]
fn pods_are_stopped_only_if_the_routes_and_the_stable_side_are_as_observed() {
    let mut sim = at_half_weight();
    assert_eq!(write_of(&decision(&sim), Part::Target).requires, []);
    sim.run_until(|sim| decision(sim).desired.size == DesiredSize::Zero);
    let stable = Precondition::Workload(Side::Stable);
    assert_eq!(
        write_of(&decision(&sim), Part::Target).requires,
        [Precondition::Canary, Precondition::Routes, stable]
    );
}

#[test]
fn traffic_returns_to_a_primary_whose_update_was_called_off_only_behind_a_fence() {
    let mut sim = at_half_weight();
    sim.fail_writes(WriteKind::Stable, false);
    sim.reach("Promoting");
    let update = Part::Primary(PrimaryChange::Revision { may_replace: false });
    sim.run_until(|sim| decision(sim).writes.iter().any(|write| write.part == update));
    sim.cluster.delete_target();
    let decision = decision(&sim);
    let back = write_of(&decision, Part::Routes(Split::AT_REST));
    assert_eq!(back.requires[0], Precondition::FencedIfPossible(Side::Stable));
}

#[test]
fn a_promotion_whose_update_has_landed_needs_no_fence() {
    let mut sim = at_half_weight();
    sim.reach("Withdrawing");
    let decision = decision(&sim);
    assert_eq!(
        write_of(&decision, Part::Routes(Split::AT_REST)).requires,
        [Precondition::StableIsNoWorse, Precondition::MainService]
    );
}

#[test]
fn a_hand_back_fences_a_target_that_a_withdrawal_may_still_be_stopping() {
    let mut sim = at_half_weight();
    sim.hands_back = true;
    sim.reach("Withdrawing");
    sim.fail_writes(WriteKind::Size, false);
    sim.run_until(|sim| decision(sim).desired.size == DesiredSize::Zero);
    sim.failing_writes.clear();
    sim.deleting = true;
    let hands_back = |sim: &Sim| decision(sim).writes.iter().any(|it| it.part == Part::HandedBackTraffic);
    sim.run_until(hands_back);
    let decision = decision(&sim);
    assert_eq!(
        write_of(&decision, Part::HandedBackTraffic).requires[1],
        Precondition::Fenced(Side::Candidate)
    );
}

#[test]
fn a_rollback_to_a_primary_that_is_short_of_pods_does_not_fence_the_candidate() {
    let sim = at_half_weight();
    let mut observation = sim.observe();
    observation.candidate.is_undone = true;
    let rolling_back = decide(&sim.state, &observation).state;
    observation.stable.capacity.size += 1;
    let decision = decide(&rolling_back, &observation);
    assert_eq!(
        write_of(&decision, Part::Routes(Split::AT_REST)).requires,
        [
            Precondition::StableIsNoWorse,
            Precondition::Workload(Side::Candidate),
            Precondition::MainService
        ]
    );
}

#[test]
fn a_hand_back_fences_a_target_whose_pods_were_being_stopped_at_rest() {
    let mut sim = at_half_weight();
    sim.hands_back = true;
    sim.reach("Resting");
    sim.cluster.scale(sim.cluster.replicas);
    sim.run_for(INTERVAL);
    let mut observation = sim.observe();
    observation.candidate.has_new_size = true;
    let stop = decide(&sim.state, &observation);
    assert_eq!(stop.desired.size, DesiredSize::Zero);
    sim.state = stop.state;
    sim.deleting = true;
    sim.run_until(|sim| decision(sim).writes.iter().any(|it| it.part == Part::HandedBackTraffic));
    assert_eq!(
        write_of(&decision(&sim), Part::HandedBackTraffic).requires[1],
        Precondition::Fenced(Side::Candidate)
    );
}

#[test]
fn a_hand_back_of_a_target_that_was_seen_to_stop_needs_no_fence() {
    let mut sim = at_half_weight();
    sim.hands_back = true;
    sim.reach("Resting");
    sim.cluster.scale(sim.cluster.replicas);
    sim.run_for(INTERVAL);
    sim.deleting = true;
    sim.run_until(|sim| decision(sim).writes.iter().any(|it| it.part == Part::HandedBackTraffic));
    assert_eq!(
        write_of(&decision(&sim), Part::HandedBackTraffic).requires,
        [Precondition::Canary, Precondition::Workload(Side::Candidate)]
    );
}

#[test]
fn a_denial_fails_no_run_once_the_primary_has_its_revision() {
    let mut sim = at_half_weight();
    sim.cluster.block_new_pods_until(Side::Stable, NEVER);
    sim.run_until(|sim| sim.observe().stable.revision == sim.state.applied);
    let writes = decision(&sim).writes;
    assert!(writes.iter().any(|write| write.part == Part::Target));
    assert_eq!(writes.iter().find(|write| write.fails_run.is_some()), None);
}

#[test]
fn a_suspended_canary_writes_nothing_to_its_traffic_or_workloads() {
    let mut sim = at_half_weight();
    sim.hands_back = true;
    sim.suspended = true;
    let parts = Vec::from_iter(decision(&sim).writes.iter().map(|write| write.part));
    assert_eq!(parts, [Part::Protections, Part::Claims]);
}

pub fn plans(sim: &Sim, part: Part) -> bool {
    decision(sim).writes.iter().any(|write| write.part == part)
}

#[test]
fn holds_and_protections_are_kept_until_the_end_of_a_deletion() {
    let mut sim = at_half_weight();
    sim.hands_back = true;
    let planned = |sim: &Sim| [Part::Holds, Part::Protections, Part::NoHolds].map(|part| plans(sim, part));
    assert_eq!(planned(&sim), [true, true, false]);
    sim.deleting = true;
    sim.reach("HandingBack");
    assert_eq!(planned(&sim), [true, true, false]);
    sim.reach("Terminating");
    assert_eq!(planned(&sim), [false, false, true]);
}

#[test]
fn claims_are_changed_only_for_a_hand_back_that_has_yet_to_begin() {
    let mut sim = at_half_weight();
    sim.hands_back = false;
    assert!(!plans(&sim, Part::Claims));
    sim.hands_back = true;
    assert!(plans(&sim, Part::Claims));
    sim.deleting = true;
    assert!(!plans(&sim, Part::Claims));
}

#[test]
fn a_run_whose_pods_may_never_have_been_seen_ends_only_once_its_target_is_confirmed() {
    for (rounds, expected) in [(0, vec![Side::Candidate]), (1, vec![])] {
        let sim = Sim::initialized(weighted(&[50]), ROLLING);
        let (mut state, mut observation) = (sim.state.clone(), sim.observe());
        let mut run = Run::new(state.runs, v(2), 4);
        run.rounds = rounds;
        state.stage = Stage::withdrawing(run, Ending::Failed(Cause::Requested));
        observation.now += sim.rules.lag.drain;
        observation.written_entry = decide(&state, &observation).desired.history;
        let decision = decide(&state, &observation);
        assert!(matches!(decision.state.stage, Stage::Resting { .. }));
        assert_eq!(decision.rests_on, expected);
    }
}

#[test]
fn an_undo_waits_until_the_targets_pods_have_stopped_unless_it_has_no_effect() {
    let sim = at_half_weight();
    for (is_undone, pods, deleting, is_planned) in [
        (true, 2, false, false),
        (true, 0, false, true),
        (false, 2, false, true),
        (true, 2, true, true),
    ] {
        let mut observation = sim.observe();
        (observation.candidate.is_undone, observation.candidate.capacity.size) = (is_undone, pods);
        observation.deleting = deleting;
        let writes = decide(&sim.state, &observation).writes;
        assert_eq!(writes.iter().any(|write| write.part == Part::Undo), is_planned);
    }
}

#[test]
fn a_hand_back_follows_the_primarys_autoscaler_until_the_traffic_has_moved() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    (sim.hands_back, sim.deleting) = (true, true);
    sim.run_until(|sim| sim.state.split() == Some(Split::HandedBack));
    let mut observation = sim.observe();
    observation.candidate.sizing = AUTOSCALED;
    (observation.stable.capacity.size, observation.stable.capacity.ready) = (6, 6);
    observation.route = Some(Split::AT_REST);
    let decision = decide(&sim.state, &observation);
    assert_eq!(decision.desired.size, DesiredSize::AtLeast(6));
    assert_ne!(decision.desired.split, Some(Split::HandedBack));
}

#[test]
fn a_hand_back_chooses_between_a_failed_secret_and_the_old_one_on_a_confirmed_primary() {
    let mut sim = at_half_weight();
    (sim.hands_back, sim.deleting) = (true, true);
    sim.run_until(|sim| sim.state.revert.is_some());
    let mut observation = sim.observe();
    let pods = &mut observation.candidate.capacity;
    (pods.size, pods.ready, pods.running) = (0, 0, 0);
    observation.candidate.hold = Hold::Off;
    let confirms_primary = |state| {
        let decision = decide(state, &observation);
        write_of(&decision, Part::Revert)
            .requires
            .contains(&Precondition::Workload(Side::Stable))
    };
    let mut with_secret = sim.state.clone();
    let failed_secrets = &mut with_secret.revert.as_mut().unwrap().failed_secrets;
    failed_secrets.insert("secret/login".into(), "new".into());
    assert_eq!([&sim.state, &with_secret].map(confirms_primary), [false, true]);
}

#[test]
fn a_hand_back_grows_a_primary_that_is_below_the_reserve_that_it_waits_for() {
    let sim = at_half_weight();
    let (mut state, mut observation) = (sim.state.clone(), sim.observe());
    state.stage = Stage::HandingBack { size: 5 };
    (observation.deleting, observation.hands_back) = (true, true);
    (observation.candidate.sizing, observation.candidate.hold) = (AUTOSCALED, Hold::On(v(3)));
    let decision = decide(&state, &observation);
    assert_eq!(decision.desired.reserve, 5);
    let parts = Vec::from_iter(decision.writes.iter().map(|write| write.part));
    assert!(parts.contains(&Part::PrimaryAutoscaler) && parts.contains(&Part::Primary(PrimaryChange::Grow)));
}

#[test]
fn traffic_is_not_handed_back_to_pods_that_their_autoscaler_would_take_away() {
    let sim = Sim::initialized(weighted(&[50]), ROLLING);
    let (mut state, mut observation) = (sim.state.clone(), sim.observe());
    state.stage = Stage::HandingBack { size: 4 };
    (observation.deleting, observation.hands_back) = (true, true);
    observation.candidate.capacity = observation.stable.capacity.clone();
    for (is_held_down, split) in [(true, Split::AT_REST), (false, Split::HandedBack)] {
        observation.candidate.is_held_down = is_held_down;
        assert_eq!(decide(&state, &observation).state.split(), Some(split));
    }
}
