//! Initialization.

use serin_api::{Percent, Rules, Side, resources::Phase};
use serin_release::WaitReason;

use crate::{
    cluster::{WriteKind, v},
    deployment::NEVER,
    sim::{DEADLINE, RECREATE, ROLLING, Sim, weighted},
};

fn target_still_serves(sim: &Sim) -> bool {
    sim.cluster.service == Side::Candidate && sim.cluster.observe_candidate().capacity.ready == 4
}

#[test]
fn a_target_that_arrives_after_its_canary_is_waited_for() {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    sim.cluster.delete_target();
    sim.run_for(2 * DEADLINE);
    assert_eq!(
        (sim.state.phase(), sim.waits_on()),
        (Phase::Initializing, Some(WaitReason::Target))
    );
    sim.cluster.edit(v(1));
    sim.assert_ends(Phase::Initialized, &v(1));
}

#[test]
fn the_target_stays_up_while_the_service_cannot_be_written() {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    sim.fail_writes(WriteKind::Service, true);
    sim.run_for(2 * DEADLINE);
    assert!(target_still_serves(&sim));
    assert_eq!(sim.waits_on(), Some(WaitReason::Route));
    sim.clear_failures();
    sim.assert_ends(Phase::Initialized, &v(1));
}

#[test]
fn a_failed_initialization_leaves_the_target_serving_and_recovers() {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    sim.cluster.block_new_pods_until(Side::Stable, NEVER);
    sim.run_for(2 * DEADLINE);
    assert_eq!(sim.state.phase(), Phase::Failed);
    assert!(target_still_serves(&sim));
    sim.clear_failures();
    sim.assert_ends(Phase::Initialized, &v(1));
}

#[test]
fn a_low_ready_threshold_does_not_hand_traffic_to_fewer_pods() {
    let mut sim = Sim::new(
        Rules {
            stable_ready: Percent::NONE,
            ..weighted(&[50])
        },
        ROLLING,
        4,
    );
    sim.run_for(2);
    sim.cluster.crash_pods(Side::Stable, 3, NEVER);
    sim.run_for(DEADLINE / 2);
    assert!(target_still_serves(&sim) && sim.state.route.is_none());
}

#[test]
fn a_delayed_hand_over_waits_for_pods_that_were_lost_meanwhile() {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    sim.fail_writes(WriteKind::Service, false);
    sim.reach("Withdrawing");
    sim.cluster.crash_pods(Side::Stable, 1, NEVER);
    sim.failing_writes.clear();
    sim.run_for(DEADLINE);
    assert!(target_still_serves(&sim));
}

#[test]
fn the_copy_is_not_recreated_while_it_is_the_only_healthy_one() {
    let mut sim = Sim::new(weighted(&[50]), RECREATE, 4);
    sim.run_until(|sim| sim.cluster.observe_stable().capacity.ready == 4);
    sim.cluster.edit(v(2));
    sim.cluster.crash_pods(Side::Candidate, 4, NEVER);
    sim.tick();
    assert_eq!(sim.cluster.observe_stable().revision, Some(v(1)));
    sim.assert_ends(Phase::Initialized, &v(2));
}

#[test]
fn a_primary_that_serves_early_follows_a_fix_only_while_its_own_revision_has_not_reached_its_pods() {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    sim.run_until(|sim| sim.observe().stable.revision.is_some());
    sim.cluster.edit(v(2));
    let mut observation = sim.observe();
    (observation.stable_serves_early, observation.stable.capacity.ready) = (true, 1);
    for (readiness, revision) in [
        (serin_api::Readiness::Updated, v(1)),
        (serin_api::Readiness::Updating, v(2)),
    ] {
        observation.stable.capacity.readiness = readiness;
        assert_eq!(
            serin_release::decide(&sim.state, &observation).state.applied,
            Some(revision)
        );
    }
}
