//! A suspended Canary, and one whose spec is invalid.

use serin_api::{Side, resources::Phase};
use serin_release::{Gate, ReleaseEvent, WaitReason};

use crate::{
    capacity::scaled,
    cluster::v,
    deployment::NEVER,
    sim::{DEADLINE, ROLLING, Sim, weighted},
};

#[test]
fn a_suspended_release_keeps_its_traffic_and_pods_and_says_so_once() {
    let mut sim = scaled(weighted(&[20, 50]));
    sim.reach_weight(20);
    sim.emitted.clear();
    sim.suspended = true;
    sim.run_for(DEADLINE);
    sim.restart(0);
    sim.run_for(DEADLINE);
    assert_eq!(
        (sim.events(), sim.cluster.routed),
        (vec![ReleaseEvent::Suspended], Some(20.into()))
    );
    assert_eq!(
        [Side::Stable, Side::Candidate].map(|side| sim.cluster.size(side)),
        [10, 2]
    );
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn suspended_time_counts_against_no_deadline() {
    let [plain, suspended] = [0, 5 * DEADLINE].map(|pause| {
        let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
        sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
        sim.run_for(DEADLINE / 2);
        sim.suspended = true;
        sim.run_for(pause);
        sim.suspended = false;
        sim.reach("Resting");
        sim.cluster.now
    });
    assert_eq!(suspended, plain + 5 * DEADLINE);
}

#[test]
fn no_release_begins_on_an_invalid_spec() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.invalid = true;
    sim.run_for(2 * DEADLINE);
    assert_eq!(
        (sim.waits_on(), sim.cluster.size(Side::Candidate)),
        (Some(WaitReason::Spec), 0)
    );
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn a_verdict_from_before_a_long_suspension_does_not_promote() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.gates.push(Gate::Promotion);
    sim.closed_gates.push(Gate::Promotion);
    sim.reach_weight(50);
    sim.run_for(DEADLINE);
    sim.suspended = true;
    sim.run_for(5 * DEADLINE);
    sim.clear_failures();
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
}
