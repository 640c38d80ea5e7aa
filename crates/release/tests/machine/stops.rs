//! Which writes count as stopping the candidate's pods, and for how long the candidate stays marked for that.

use std::time::Duration;

use serde::Deserialize;
use serin_api::{Hold, Readiness, Side, Sizing};
use serin_release::{DesiredHold, DesiredSize, Part, Precondition, Stage, State, decide};

use crate::{
    cluster::v,
    readiness::AUTOSCALED,
    sim::{DRAIN, ROLLING, Sim, weighted},
    writes::{at_half_weight, write_of},
};

const TO_STOP: &[Precondition] = &[
    Precondition::Canary,
    Precondition::Routes,
    Precondition::Workload(Side::Stable),
];

/// The sides that are marked, as they are stored.
pub fn stopping(state: &State) -> Vec<Side> {
    let stored = serde_json::to_value(state).unwrap();
    Option::deserialize(&stored["stopping"]).unwrap().unwrap_or_default()
}

#[test]
fn a_candidate_that_is_seen_at_zero_stays_marked_only_if_an_autoscaler_could_start_it_again() {
    let mut sim = at_half_weight();
    sim.reach("Withdrawing");
    for (sizing, marked) in [(Sizing::Replicas, vec![]), (AUTOSCALED, vec![Side::Candidate])] {
        let mut observation = sim.observe();
        (observation.candidate.sizing, observation.candidate.capacity.size) = (sizing, 0);
        let decision = decide(&sim.state, &observation);
        assert_eq!(decision.desired.size, DesiredSize::Zero);
        assert_eq!(write_of(&decision, Part::Target).requires, []);
        assert_eq!(stopping(&decision.state), marked);
    }
}

#[test]
fn an_autoscaled_candidate_stays_marked_into_a_run_that_follows_at_once() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    let mut observation = sim.observe();
    sim.cluster.edit(v(2));
    sim.reach("Starting");
    let mut stored = serde_json::to_value(&sim.state).unwrap();
    stored["stopping"] = serde_json::json!([Side::Candidate]);
    let starting: State = serde_json::from_value(stored).unwrap();
    observation.candidate.template = sim.observe().candidate.template;
    for (sizing, marked) in [(Sizing::Replicas, vec![]), (AUTOSCALED, vec![Side::Candidate])] {
        observation.candidate.sizing = sizing;
        let state = decide(&starting, &observation).state;
        assert!(matches!(state.stage, Stage::Starting { .. }), "{state:?}");
        assert_eq!(stopping(&state), marked);
    }
}

#[test]
fn to_idle_an_autoscaler_that_has_started_pods_is_a_stop() {
    let sim = Sim::initialized(weighted(&[50]), ROLLING);
    for (pods, requires, marked) in [(0, &[][..], vec![]), (1, TO_STOP, vec![Side::Candidate])] {
        let mut observation = sim.observe();
        (observation.candidate.sizing, observation.candidate.capacity.size) = (AUTOSCALED, pods);
        let decision = decide(&sim.state, &observation);
        // The view may be behind on pods that the autoscaler has started, or that have become ready.
        let same_pods = [Precondition::Workload(Side::Candidate)];
        assert_eq!(
            write_of(&decision, Part::TargetAutoscaler).requires,
            [requires, &same_pods].concat()
        );
        assert_eq!(stopping(&decision.state), marked);
    }
}

#[test]
fn to_lift_a_hold_on_pods_in_a_hand_back_is_a_stop() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    (sim.hands_back, sim.deleting) = (true, true);
    let mut state = sim.state.clone();
    state.stage = Stage::HandingBack { size: 4 };
    for (hold, pods, desired, requires) in [
        (Hold::On(v(1)), 4, DesiredHold::Lift, TO_STOP),
        (Hold::On(v(1)), 0, DesiredHold::Lift, &[]),
        (Hold::Off, 2, DesiredHold::Leave, &[]),
    ] {
        let mut observation = sim.observe();
        observation.now += Duration::from_secs(DRAIN);
        let candidate = &mut observation.candidate;
        (candidate.hold, candidate.capacity.size, candidate.capacity.readiness) = (hold, pods, Readiness::Updated);
        let decision = decide(&state, &observation);
        assert_eq!(decision.desired.hold, desired);
        assert_eq!(write_of(&decision, Part::Target).requires, requires);
    }
}
