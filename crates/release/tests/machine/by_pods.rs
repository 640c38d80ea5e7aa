//! Single decisions of a split by pods. The model cluster here has only routers, so whole releases are left to the
//! simulation.

use serin_api::{Hold, Readiness, Side, Sizing, Split, TrafficMode};
use serin_release::{
    Cause, Command, Decision, DesiredHold, DesiredSize, DesiredStable, Ending, Observation, Part, Precondition,
    PrimaryChange, Stage, State, decide,
};

use crate::{
    cluster::v,
    readiness::AUTOSCALED,
    sim::{DRAIN, INTERVAL, ROLLING, Sim, weighted},
    stops::stopping,
    writes::{at_half_weight, write_of},
};

/// A step of 50% that is in place. The canary has two pods, and the primary has yet to give up two of its four.
fn at_half(traffic_mode: TrafficMode) -> (State, Observation) {
    let mut sim = at_half_weight();
    sim.run_for(DRAIN);
    let (mut state, mut observation) = (sim.state.clone(), sim.observe());
    if let Stage::Analysing { run, .. } = &mut state.stage {
        run.pods = 2;
    }
    observation.rules.traffic_mode = traffic_mode;
    let candidate = &mut observation.candidate;
    (candidate.capacity.size, candidate.capacity.ready) = (2, 2);
    (candidate.is_sized_by_serin, candidate.pooled) = (true, traffic_mode == TrafficMode::Endpoints);
    (state, observation)
}

/// The same, once the primary has two pods.
fn after_the_move(traffic_mode: TrafficMode) -> (State, Observation) {
    let (state, mut observation) = at_half(traffic_mode);
    let state = decide(&state, &observation).state;
    (observation.stable.capacity.size, observation.stable.capacity.ready) = (2, 2);
    (decide(&state, &observation).state, observation)
}

fn plans(decision: &Decision, change: PrimaryChange) -> bool {
    decision.writes.iter().any(|write| write.part == Part::Primary(change))
}

#[test]
fn the_primary_gives_up_pods_only_if_the_routes_and_the_canary_are_as_observed() {
    let (state, observation) = at_half(TrafficMode::Endpoints);
    let decision = decide(&state, &observation);
    assert_eq!(
        write_of(&decision, Part::Primary(PrimaryChange::Shrink)).requires,
        [
            Precondition::Canary,
            Precondition::Routes,
            Precondition::Workload(Side::Candidate)
        ]
    );
    assert!(!plans(&decision, PrimaryChange::Grow));
    assert_eq!(stopping(&decision.state), [Side::Stable]);
}

#[test]
fn a_primary_gives_up_pods_only_behind_a_fence_on_a_candidate_that_may_be_stopping() {
    let parts = [
        (Sizing::Replicas, Part::Primary(PrimaryChange::Shrink)),
        (AUTOSCALED, Part::PrimaryAutoscaler),
    ];
    for ((sizing, part), is_marked) in parts.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        let (state, mut observation) = at_half(TrafficMode::Workers);
        observation.candidate.sizing = sizing;
        let mut stored = serde_json::to_value(state).unwrap();
        stored["stopping"] = serde_json::json!(Vec::from_iter(is_marked.then_some(Side::Candidate)));
        let decision = decide(&serde_json::from_value(stored).unwrap(), &observation);
        let requires = &write_of(&decision, part).requires;
        assert_eq!(requires.contains(&Precondition::Fenced(Side::Candidate)), is_marked);
        assert_eq!(requires.last(), Some(&Precondition::Workload(Side::Candidate)));
    }
}

#[test]
fn the_primarys_autoscaler_keeps_its_bounds_until_the_main_service_selects_the_candidate() {
    let (state, mut observation) = at_half(TrafficMode::Endpoints);
    observation.candidate.sizing = AUTOSCALED;
    assert_eq!(decide(&state, &observation).desired.moved_replicas, 2);
    observation.route = Some(Split::AT_REST);
    let decision = decide(&state, &observation);
    assert_eq!(decision.desired.moved_replicas, 0);
    assert_eq!(write_of(&decision, Part::PrimaryAutoscaler).requires, []);
}

#[test]
fn a_primary_that_has_given_up_its_pods_is_not_shrunk_again() {
    let (state, observation) = after_the_move(TrafficMode::Endpoints);
    let decision = decide(&state, &observation);
    assert_eq!((decision.desired.reserve, decision.desired.moved_replicas), (2, 2));
    assert!(!plans(&decision, PrimaryChange::Shrink));
}

#[test]
fn a_candidate_that_has_all_traffic_keeps_the_pods_above_its_ceiling() {
    let (state, mut observation) = at_half(TrafficMode::Endpoints);
    observation.rules.ceiling = Some(1.try_into().unwrap());
    let size_under = |split| {
        let mut state = state.clone();
        state.stage = Stage::Stalled {
            run: state.run().unwrap().clone(),
            cause: Cause::Requested,
        };
        let route = state.route.as_mut().unwrap();
        (route.split, route.since) = (split, Some(observation.now - observation.rules.lag.drain));
        let mut observation = observation.clone();
        observation.stable.revision = state.under_test().cloned();
        observation.stable.capacity.readiness = Readiness::Updating;
        observation.route = Some(split);
        decide(&state, &observation).desired.size
    };
    assert_eq!(size_under(Split::Evacuated), DesiredSize::Leave);
    assert_eq!(size_under(Split::Weighted(50.into())), DesiredSize::Exactly(1));
}

#[test]
fn a_pool_is_written_only_if_both_sides_are_as_observed() {
    let (state, observation) = at_half(TrafficMode::Endpoints);
    let decision = decide(&state, &observation);
    let requires = &write_of(&decision, Part::Services(Split::Weighted(50.into()))).requires;
    assert!(
        Side::ALL
            .iter()
            .all(|side| requires.contains(&Precondition::Workload(*side)))
    );
}

#[test]
fn surplus_pods_are_stopped_behind_a_fence_on_a_primary_that_may_be_shrinking() {
    let stable = Precondition::Workload(Side::Stable);
    for (traffic_mode, fence) in [
        (TrafficMode::Workers, Some(Precondition::FencedIfPossible(Side::Stable))),
        (TrafficMode::Endpoints, None),
    ] {
        let (state, mut observation) = at_half(traffic_mode);
        observation.candidate.capacity.size = 3;
        let decision = decide(&state, &observation);
        let expected = [Precondition::Canary, Precondition::Routes]
            .into_iter()
            .chain(fence)
            .chain([stable]);
        assert_eq!(decision.desired.size, DesiredSize::Exactly(2));
        assert_eq!(write_of(&decision, Part::Target).requires, Vec::from_iter(expected));
    }
}

#[test]
fn a_canary_at_its_size_is_written_with_no_precondition() {
    let (state, observation) = after_the_move(TrafficMode::Workers);
    assert_eq!(write_of(&decide(&state, &observation), Part::Target).requires, []);
}

#[test]
fn surplus_pods_stay_while_the_primary_is_short_of_its_own() {
    for traffic_mode in [TrafficMode::Workers, TrafficMode::Endpoints] {
        let (state, mut observation) = after_the_move(traffic_mode);
        observation.candidate.capacity.size = 3;
        observation.stable.capacity.ready = 1;
        assert_eq!(decide(&state, &observation).desired.size, DesiredSize::Leave);
    }
}

#[test]
fn surplus_pods_stay_while_the_main_service_may_select_them_alone() {
    let (state, mut observation) = after_the_move(TrafficMode::Endpoints);
    observation.candidate.capacity.size = 3;
    assert_eq!(decide(&state, &observation).desired.size, DesiredSize::Exactly(2));
    observation.route = None;
    assert_eq!(decide(&state, &observation).desired.size, DesiredSize::Leave);
}

#[test]
fn the_first_pods_start_only_if_the_config_is_as_observed() {
    let (state, mut observation) = at_half(TrafficMode::Workers);
    (
        observation.candidate.capacity.size,
        observation.candidate.capacity.ready,
    ) = (0, 0);
    assert_eq!(
        write_of(&decide(&state, &observation), Part::Target).requires,
        [Precondition::Config]
    );
}

#[test]
fn pods_that_someone_adds_to_the_primary_are_confirmed_before_the_run_keeps_them() {
    let (state, mut observation) = after_the_move(TrafficMode::Workers);
    assert_eq!(decide(&state, &observation).rests_on, []);
    observation.stable.capacity.size = 3;
    let decision = decide(&state, &observation);
    assert_eq!(
        (decision.state.run().unwrap().size, decision.rests_on),
        (5, vec![Side::Stable])
    );
}

#[test]
fn workers_stop_only_once_the_primary_serves_or_needs_no_pods() {
    let sim = Sim::initialized(weighted(&[50]), ROLLING);
    let mut observation = sim.observe();
    observation.rules.traffic_mode = TrafficMode::Workers;
    observation.candidate.capacity.size = 1;
    assert_eq!(decide(&sim.state, &observation).desired.size, DesiredSize::Zero);
    observation.stable.capacity.ready = 0;
    assert_eq!(decide(&sim.state, &observation).desired.size, DesiredSize::Idle);
}

#[test]
fn the_primary_of_workers_is_deleted_before_their_target_is_let_go() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    (sim.hands_back, sim.deleting) = (true, true);
    sim.run_until(|sim| sim.state.split() == Some(Split::HandedBack));
    let mut observation = sim.observe();
    observation.rules.traffic_mode = TrafficMode::Workers;
    let routed = decide(&sim.state, &observation).state;
    observation.now += std::time::Duration::from_secs(INTERVAL);
    let decision = decide(&routed, &observation);
    assert_eq!(decision.desired.stable, DesiredStable::Gone);
    assert_eq!(decision.desired.size, DesiredSize::AtLeast(4));
    assert_eq!(
        write_of(&decision, Part::Primary(PrimaryChange::Delete)).requires,
        [
            Precondition::Canary,
            Precondition::Workload(Side::Stable),
            Precondition::Workload(Side::Candidate)
        ]
    );

    observation.stable = Default::default();
    assert_eq!(decide(&decision.state, &observation).desired.size, DesiredSize::Free);
}

#[test]
fn a_rollback_to_a_primary_that_has_given_up_pods_rests_on_the_canary_having_none() {
    let (mut state, mut observation) = after_the_move(TrafficMode::Endpoints);
    observation.candidate.capacity.ready = 0;
    state.commands = vec![Command::Abort];
    let decision = decide(&state, &observation);
    let requires = &write_of(&decision, Part::Services(Split::AT_REST)).requires;
    assert!(
        requires.contains(&Precondition::Workload(Side::Candidate)),
        "{requires:?}"
    );
}

#[test]
fn workers_that_have_yet_to_be_held_stay_while_the_primary_is_short_of_its_own() {
    let (mut state, mut observation) = at_half(TrafficMode::Workers);
    state.route.as_mut().unwrap().split = Split::AT_REST;
    (observation.candidate.hold, observation.invalid) = (Hold::Off, true);
    assert_eq!(decide(&state, &observation).desired.size, DesiredSize::Zero);
    observation.stable.capacity.ready = 3;
    assert_eq!(decide(&state, &observation).desired.size, DesiredSize::Leave);
}

/// A hand-back that has decided to take all work from the target's pods, so as to replace them.
fn replacing_pods(traffic_mode: TrafficMode, primarys_ready_pods: u32) -> Decision {
    let (mut state, mut observation) = at_half(traffic_mode);
    state.stage = Stage::HandingBack { size: 4 };
    let route = state.route.as_mut().unwrap();
    (route.split, route.since) = (Split::AT_REST, Some(observation.now - observation.rules.lag.drain));
    (observation.deleting, observation.hands_back) = (true, true);
    observation.stable.capacity.ready = primarys_ready_pods;
    decide(&state, &observation)
}

#[test]
fn a_hand_back_takes_work_from_the_targets_pods_only_while_the_primary_has_all_of_its_own() {
    assert_eq!(
        replacing_pods(TrafficMode::Endpoints, 4).desired.split,
        Some(Split::AT_REST)
    );
    assert_eq!(replacing_pods(TrafficMode::Endpoints, 3).desired.split, None);
    assert_eq!(replacing_pods(TrafficMode::Workers, 4).desired.hold, DesiredHold::Lift);
    assert_eq!(replacing_pods(TrafficMode::Workers, 3).desired.hold, DesiredHold::Leave);
}

#[test]
fn the_primary_of_workers_gets_its_pods_back_before_an_edit_replaces_the_targets_in_a_hand_back() {
    let (mut state, mut observation) = after_the_move(TrafficMode::Workers);
    state.stage = Stage::HandingBack { size: 4 };
    state.route.as_mut().unwrap().split = Split::AT_REST;
    (observation.deleting, observation.hands_back) = (true, true);
    observation.candidate.hold = Hold::On(v(3));
    let desired = decide(&state, &observation).desired;
    assert_eq!((desired.reserve, desired.hold), (4, DesiredHold::Leave));
}

#[test]
fn a_primary_that_has_pods_again_is_not_taken_out_of_the_pool_for_a_smaller_canary() {
    let (mut state, mut observation) = at_half(TrafficMode::Endpoints);
    state.stage = Stage::withdrawing(state.run().unwrap().clone(), Ending::Promoted);
    let mut split_with = |ready| {
        observation.stable.capacity.ready = ready;
        let decision = decide(&state, &observation);
        state = decision.state;
        decision.desired.split
    };
    assert_eq!([split_with(0), split_with(1)], [Some(Split::Evacuated), None]);
}

#[test]
fn a_promotion_is_called_off_if_an_edit_has_taken_the_pods_of_a_split_that_must_be_repaired() {
    let (mut state, mut observation) = after_the_move(TrafficMode::Endpoints);
    state.stage = Stage::Promoting {
        run: state.run().unwrap().clone(),
    };
    observation.route = None;
    let candidate = &mut observation.candidate;
    (candidate.hold, candidate.capacity.ready, candidate.dip) = (Hold::Off, 0, serin_api::Dip::Pods(0));
    let template = candidate.template.as_mut().unwrap();
    (template.digest, template.generation.1, template.own_write) = (v(3), 99, false);
    assert_eq!(decide(&state, &observation).desired.split, Some(Split::AT_REST));
}
