//! Single decisions about a StatefulSet. Whole releases are left to the simulation.

use serin_api::{Readiness, Side, TrafficMode};
use serin_release::{Command, Decision, DesiredSize, Ending, Part, Precondition, ReleaseEvent, Run, Stage, decide};

use crate::{
    cluster::v,
    sim::{ROLLING, Sim, weighted},
};

#[test]
fn a_forced_fix_updates_every_pod_at_once_only_while_some_are_down() {
    for (ready, updated) in [(3, 4), (4, 1)] {
        let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
        sim.cluster.edit(v(2));
        let (mut state, mut observation) = (sim.state.clone(), sim.observe());
        state.stage = Stage::Promoting {
            run: Run::new(state.runs, v(2), 4),
        };
        state.commands = vec![Command::Skip, Command::Force];
        observation.rules.traffic_mode = TrafficMode::StatefulSet;
        observation.candidate.capacity.readiness = Readiness::Updated;
        observation.stable.capacity.ready = ready;
        assert_eq!(decide(&state, &observation).desired.size, DesiredSize::Exactly(updated));
    }
}

#[test]
fn a_retry_changes_nothing_once_the_controller_has_finished_the_update() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach("Promoting");
    sim.run_until_at_rest();
    sim.state.commands = vec![Command::Abort, Command::Retry];
    let decision = decide(&sim.state, &sim.observe());
    assert_eq!(
        (decision.state.stage, decision.events),
        (Stage::resting(Ending::Promoted), vec![])
    );
}

#[test]
fn outdated_pods_are_replaced_only_on_a_confirmed_view_that_the_controller_has_observed() {
    let sim = Sim::initialized(weighted(&[50]), ROLLING);
    let mut observation = sim.observe();
    observation.rules.traffic_mode = TrafficMode::StatefulSet;
    observation.candidate.capacity.running = 1;
    let confirmed = vec![Precondition::Canary, Precondition::Workload(Side::Candidate)];
    for (readiness, requires) in [
        (Readiness::Updated, Some(confirmed)),
        (Readiness::GenerationNotObserved, None),
    ] {
        observation.candidate.capacity.readiness = readiness;
        let mut writes = decide(&sim.state, &observation).writes.into_iter();
        let write = writes.find(|write| write.part == Part::OutdatedPods);
        assert_eq!(write.map(|write| write.requires), requires);
    }
}

#[test]
fn the_promoted_template_is_released_again_if_the_controller_has_made_another_current() {
    let sim = Sim::initialized(weighted(&[50]), ROLLING);
    let mut observation = sim.observe();
    observation.rules.traffic_mode = TrafficMode::StatefulSet;
    observation.stable.revision = Some(v(2));
    let Decision { state, rests_on, .. } = decide(&sim.state, &observation);
    assert_eq!(rests_on, [Side::Stable], "it may be an old view");
    assert_eq!((state.promoted, state.applied), (Some(v(2)), Some(v(1))));
    assert_eq!(state.runs, sim.state.runs + 1);
}

#[test]
fn a_promotion_that_was_called_off_and_completes_after_its_run_is_a_run_of_its_own() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.failing_from = Some(0);
    sim.run_until_at_rest();
    let mut stored = serde_json::to_value(&sim.state).unwrap();
    stored["calledOff"] = serde_json::json!(v(2));
    let mut observation = sim.observe();
    observation.rules.traffic_mode = TrafficMode::StatefulSet;
    observation.stable.revision = Some(v(2));
    let decision = decide(&serde_json::from_value(stored).unwrap(), &observation);
    assert!(decision.events.contains(&ReleaseEvent::Withdrawing(Ending::Promoted)));
    assert_eq!(decision.state.runs, sim.state.runs + 1);
}

#[test]
fn a_failed_revision_that_its_controller_has_made_current_is_not_handed_back() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.failing_from = Some(0);
    sim.run_until_at_rest();
    let mut observation = sim.observe();
    observation.rules.traffic_mode = TrafficMode::StatefulSet;
    observation.stable.revision = Some(v(2));
    (observation.deleting, observation.hands_back) = (true, true);
    observation.candidate.is_sized_by_serin = true;
    let revert = decide(&sim.state, &observation).state.revert;
    assert_eq!(revert.map(|revert| revert.revision), Some(v(1)));
}
