//! A closed gate delays a release with no deadline, and never fails it.

use serin_api::resources::Phase;
use serin_release::{Gate, ReleaseEvent, WaitReason};

use crate::{
    cluster::v,
    sim::{DEADLINE, ROLLING, Sim, weighted},
};

fn waiting_at(gate: Gate) -> Sim {
    let mut sim = Sim::releasing(weighted(&[20, 50]), ROLLING);
    (sim.gates, sim.closed_gates) = (vec![gate], vec![gate]);
    sim.run_for(2 * DEADLINE);
    sim
}

#[test]
fn a_closed_gate_holds_the_release_and_is_announced_once() {
    for (gate, phase, weight, pods) in [
        (Gate::Start, Phase::Waiting, 0, 0),
        (Gate::Increase, Phase::Progressing, 0, 4),
        (Gate::Promotion, Phase::WaitingPromotion, 50, 4),
    ] {
        let mut sim = waiting_at(gate);
        sim.restart(0);
        sim.run_for(DEADLINE);
        assert_eq!(sim.statuses().last(), Some(&(phase, weight)));
        assert_eq!(sim.cluster.observe_candidate().capacity.size, pods);
        assert_eq!(
            sim.waits_on(),
            Some(WaitReason::Gate {
                gate,
                by: "hook".into()
            })
        );
        let since = sim.state.wait.as_ref().unwrap().since.as_second().unsigned_abs();
        assert_eq!(sim.time_of(&ReleaseEvent::Held(gate, "hook".into())), since);
        sim.clear_failures();
        sim.assert_ends(Phase::Succeeded, &v(2));
    }
}

#[test]
fn a_gate_that_opens_for_one_step_opens_no_other() {
    let mut sim = waiting_at(Gate::Increase);
    sim.closed_gates.clear();
    sim.reach_weight(20);
    sim.closed_gates.push(Gate::Increase);
    sim.run_for(DEADLINE);
    assert_eq!(sim.cluster.routed, Some(20.into()));
}

#[test]
fn checks_go_on_behind_a_closed_gate() {
    let mut sim = waiting_at(Gate::Promotion);
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
}

#[test]
fn a_version_applied_mid_run_asks_to_start_again() {
    let mut sim = waiting_at(Gate::Start);
    sim.closed_gates.clear();
    sim.reach_weight(20);
    sim.closed_gates.push(Gate::Start);
    sim.cluster.edit(v(3));
    sim.run_for(DEADLINE);
    assert_eq!(sim.statuses().last(), Some(&(Phase::Waiting, 0)));
}

#[test]
fn the_increase_gate_is_not_asked_at_the_top_weight() {
    let mut sim = waiting_at(Gate::Increase);
    sim.closed_gates.clear();
    sim.reach_weight(50);
    sim.closed_gates.push(Gate::Increase);
    sim.assert_ends(Phase::Succeeded, &v(2));
}
