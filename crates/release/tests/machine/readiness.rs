//! Single decisions on which pods count, how long they are waited for, and when traffic may go to them.

use std::time::Duration;

use serin_api::{Exposure, Hold, Percent, Readiness, Side, Sizing, Split};
use serin_release::{
    Cause, DesiredSize, DiagnosisId, Ending, Observation, Pinning, Stage, State, TaskId, TaskResult, WaitReason, decide,
};

use crate::{
    cluster::v,
    deployment::NEVER,
    sim::{DEADLINE, INTERVAL, ROLLING, Sim, weighted},
    writes::at_half_weight,
};

pub const AUTOSCALED: Sizing = Sizing::Scaled {
    min: 1,
    max: 9,
    may_idle: false,
};

/// The candidate's four pods have been requested, and none is ready. No time has passed on their timer.
fn awaiting_pods() -> (State, Observation) {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
    sim.reach("Starting");
    sim.run_for(2);
    let mut observation = sim.observe();
    observation.now = sim.state.timer.unwrap().since;
    (sim.state.clone(), observation)
}

fn past_the_deadline() -> (State, Observation, DiagnosisId) {
    let (state, mut observation) = awaiting_pods();
    observation.now += Duration::from_secs(DEADLINE);
    let id = DiagnosisId {
        run: state.runs,
        side: Side::Candidate,
    };
    (state, observation, id)
}

#[test]
fn a_missed_deadline_waits_for_the_diagnosis_of_this_runs_pods() {
    let (state, mut observation, id) = past_the_deadline();
    observation.results = vec![TaskResult::Diagnose(DiagnosisId { run: id.run - 1, ..id }, None)];
    assert_eq!(decide(&state, &observation).tasks, [TaskId::Diagnose(id)]);
}

#[test]
fn a_missed_deadline_says_how_many_pods_are_ready_and_whether_some_are_old() {
    for (ready, readiness, detail) in [
        (0, Readiness::Updating, "0 of 5 pods are ready"),
        (2, Readiness::Updated, "2 of 5 pods are ready"),
        (2, Readiness::Updating, "2 of 5 pods are ready, and not all are updated"),
    ] {
        let (state, mut observation, id) = past_the_deadline();
        observation.results = vec![TaskResult::Diagnose(id, None)];
        let pods = &mut observation.candidate.capacity;
        (pods.size, pods.ready, pods.readiness) = (5, ready, readiness);
        let Stage::Withdrawing { ending, .. } = decide(&state, &observation).state.stage else {
            panic!("the run goes on")
        };
        assert_eq!(
            ending,
            Ending::Failed(Cause::Deadline {
                side: Side::Candidate,
                detail: detail.into()
            })
        );
    }
}

#[test]
fn ready_pods_miss_no_deadline_while_only_our_hold_is_awaited() {
    for (hold, readiness, is_late) in [
        (Hold::Off, Readiness::Updated, false),
        (Hold::On(v(2)), Readiness::GenerationNotObserved, false),
        (Hold::On(v(9)), Readiness::GenerationNotObserved, true),
    ] {
        let (state, mut observation, id) = past_the_deadline();
        let candidate = &mut observation.candidate;
        (candidate.hold, candidate.capacity.ready, candidate.capacity.readiness) = (hold, 4, readiness);
        assert_eq!(
            decide(&state, &observation).tasks.contains(&TaskId::Diagnose(id)),
            is_late
        );
    }
}

#[test]
fn the_timer_of_pods_not_yet_requested_restarts_after_a_tenth_of_the_deadline_unless_the_write_fails() {
    let tenth = DEADLINE / 10;
    for (seconds, write_is_failing, restarts) in [
        (tenth, false, false),
        (tenth + 1, false, true),
        (tenth + 1, true, false),
    ] {
        let (state, mut observation) = awaiting_pods();
        observation.candidate.capacity.size = 0;
        observation.now += Duration::from_secs(seconds);
        observation.write_is_failing = write_is_failing;
        let timer = decide(&state, &observation).state.timer.unwrap();
        assert_eq!(timer.since == observation.now, restarts);
    }
}

#[test]
fn the_time_that_the_first_pods_took_does_not_count_against_later_ones() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.rules.lag.endpoints = Duration::ZERO;
    sim.reach("Analysing");
    assert_eq!(sim.state.run().unwrap().time_without_pods, Duration::ZERO);
}

#[test]
fn pods_that_cannot_be_held_count_once_all_are_updated_and_routers_know_of_them() {
    for (readiness, wait) in [
        (Readiness::Updating, WaitReason::Pods(Side::Candidate)),
        (Readiness::Updated, WaitReason::Endpoints(Side::Candidate)),
    ] {
        let (state, mut observation) = awaiting_pods();
        let candidate = &mut observation.candidate;
        (candidate.hold, candidate.capacity.ready, candidate.capacity.readiness) = (Hold::Impossible, 4, readiness);
        assert_eq!(decide(&state, &observation).state.wait.unwrap().on, wait);
    }
}

#[test]
fn pods_that_have_lost_their_hold_lose_their_traffic_once_they_are_being_replaced() {
    let sim = at_half_weight();
    for (readiness, weight) in [(Readiness::Updated, 50), (Readiness::Updating, 0)] {
        let mut observation = sim.observe();
        (observation.candidate.hold, observation.candidate.capacity.readiness) = (Hold::Off, readiness);
        assert_eq!(decide(&sim.state, &observation).state.weight(), weight.into());
    }
}

#[test]
fn a_candidate_with_no_pods_keeps_its_share_while_the_primary_has_none_either() {
    let sim = at_half_weight();
    for (stable_pods, weight) in [(0, 50), (1, 0)] {
        let mut observation = sim.observe();
        (observation.stable.capacity.ready, observation.candidate.capacity.ready) = (stable_pods, 0);
        assert_eq!(decide(&sim.state, &observation).state.weight(), weight.into());
    }
}

#[test]
fn a_candidate_that_is_short_of_pods_gets_all_traffic_from_a_worse_primary_and_no_part_of_it() {
    for (weight, is_written) in [(50, false), (100, true)] {
        let mut sim = Sim::releasing(weighted(&[weight.into()]), ROLLING);
        sim.reach_weight(weight);
        let mut observation = sim.observe();
        observation.route = None;
        (observation.stable.capacity.ready, observation.candidate.capacity.ready) = (1, 1);
        let split = is_written.then_some(Split::Weighted(weight.into()));
        assert_eq!(decide(&sim.state, &observation).desired.split, split);
    }
}

#[test]
fn only_a_newer_revision_under_a_threshold_of_zero_takes_the_traffic_from_the_last_pods() {
    for (latest, threshold, weight) in [
        (3, Percent::NONE, 0),
        (3, Percent::ALL, 50),
        (2, Percent::NONE, 50),
        (1, Percent::NONE, 50),
    ] {
        let mut sim = at_half_weight();
        sim.cluster.edit(v(latest));
        let (mut state, mut observation) = (sim.state.clone(), sim.observe());
        state.stage = Stage::withdrawing(state.run().unwrap().clone(), Ending::Failed(Cause::Requested));
        (observation.rules.stable_ready, observation.stable.capacity.ready) = (threshold, 0);
        let state = decide(&state, &observation).state;
        observation.now += Duration::from_secs(INTERVAL);
        assert_eq!(decide(&state, &observation).state.weight(), weight.into());
    }
}

#[test]
fn clients_are_pinned_only_under_affinity_and_from_the_first_share() {
    for exposure in [Exposure::Sticky, Exposure::Everyone] {
        let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
        (sim.rules.exposure, sim.hooks.before_traffic) = (exposure, true);
        sim.reach("Analysing");
        assert_eq!(sim.state.pinning(), None);
        sim.reach_weight(50);
        let pinning = (exposure == Exposure::Sticky).then_some(Pinning::Active(sim.state.runs));
        assert_eq!(sim.state.pinning(), pinning);
    }
}

#[test]
fn an_autoscaler_is_idled_at_rest_unless_pods_that_it_started_may_serve() {
    let sim = Sim::initialized(weighted(&[50]), ROLLING);
    let size_after = |change: fn(&mut Observation)| {
        let mut observation = sim.observe();
        let candidate = &mut observation.candidate;
        (candidate.sizing, candidate.capacity.size, candidate.capacity.ready) = (AUTOSCALED, 1, 1);
        change(&mut observation);
        decide(&sim.state, &observation).desired.size
    };
    assert_eq!(size_after(|_| {}), DesiredSize::Idle);
    assert_eq!(size_after(|it| it.stable.capacity.ready = 0), DesiredSize::Leave);
    assert_eq!(size_after(|it| it.route = None), DesiredSize::Leave);
    assert_eq!(
        size_after(|it| (it.route, it.candidate.capacity.size) = (None, 0)),
        DesiredSize::Idle
    );
}
