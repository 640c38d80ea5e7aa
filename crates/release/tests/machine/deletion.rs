//! Deletion, with and without a hand-back.

use serin_api::{Side, TrafficMode, resources::Phase};
use serin_release::{DesiredSize, ReleaseEvent, WaitReason, decide};

use crate::{
    capacity::scaled,
    cluster::{WriteKind, v},
    deployment::{NEVER, timestamp},
    sim::{DEADLINE, DRAIN, ROLLING, Sim, weighted},
};

fn hand_back(mut sim: Sim) -> Sim {
    (sim.deleting, sim.hands_back) = (true, true);
    sim
}

fn idle() -> Sim {
    Sim::initialized(weighted(&[50]), ROLLING)
}

#[test]
fn the_target_is_ready_before_it_gets_the_traffic_and_that_drains_before_the_end() {
    let mut sim = hand_back(idle());
    sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
    sim.run_for(2 * DEADLINE);
    assert_eq!(
        (sim.state.phase(), sim.waits_on()),
        (Phase::Terminating, Some(WaitReason::Pods(Side::Candidate)))
    );
    sim.clear_failures();
    sim.reach_weight(100);
    let moved = sim.cluster.now;
    assert_eq!(sim.cluster.observe_candidate().capacity.ready, 4);
    sim.reach("Terminating");
    assert_eq!(
        (sim.cluster.now, sim.events()),
        (moved + DRAIN, vec![ReleaseEvent::Terminating])
    );
}

#[test]
fn a_hand_back_grows_with_the_primarys_autoscaler() {
    let mut sim = hand_back(scaled(weighted(&[50])));
    sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
    sim.reach("HandingBack");
    sim.run_until(|sim| sim.state.revert.is_none());
    let mut observation = sim.observe();
    observation.stable.capacity.size = 12;
    assert_eq!(decide(&sim.state, &observation).desired.size, DesiredSize::AtLeast(12));
}

#[test]
fn a_delayed_hand_back_waits_for_pods_that_were_lost_meanwhile() {
    let mut sim = hand_back(idle());
    sim.fail_writes(WriteKind::Route, false);
    sim.fail_writes(WriteKind::Service, false);
    sim.run_until(|sim| sim.waits_on() == Some(WaitReason::Route));
    sim.cluster.crash_pods(Side::Candidate, 3, NEVER);
    sim.failing_writes.clear();
    sim.run_for(DEADLINE);
    assert_eq!(
        (sim.cluster.routed, sim.cluster.service),
        (Some(0.into()), Side::Stable)
    );
}

#[test]
fn a_delayed_hand_back_does_not_count_on_pods_that_an_edit_is_about_to_replace() {
    let mut sim = hand_back(idle());
    sim.fail_writes(WriteKind::Service, false);
    sim.run_until(|sim| sim.waits_on() == Some(WaitReason::Route));
    sim.cluster.edit(v(2));
    let observation = sim.observe();
    assert_eq!(
        (
            observation.candidate.capacity.ready,
            decide(&sim.state, &observation).desired.split
        ),
        (4, None)
    );
}

#[test]
fn a_deletion_does_not_wait_for_a_target_that_is_gone() {
    let mut sim = hand_back(idle());
    sim.cluster.delete_target();
    sim.tick();
    assert!(sim.cluster.stable.is_some(), "its requests have not drained");
    sim.run_for(DRAIN + 1);
    assert!(sim.cluster.stable.is_none());
}

#[test]
fn a_plain_deletion_moves_nothing_and_lifts_the_hold() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    sim.deleting = true;
    sim.tick();
    assert_eq!(
        (sim.state.phase(), sim.cluster.routed),
        (Phase::Terminating, Some(50.into()))
    );
    assert_eq!(sim.cluster.candidate.as_ref().unwrap().hold, None);
}

#[test]
fn pods_without_traffic_lose_their_hold_before_they_are_handed_any() {
    let mut sim = Sim::releasing(crate::sim::blue_green(9), ROLLING);
    sim.reach("Analysing");
    let mut sim = hand_back(sim);
    sim.run_until(|sim| sim.state.split() == Some(serin_api::Split::HandedBack));
    assert_eq!(sim.cluster.candidate.as_ref().unwrap().hold, None);
}

#[test]
fn opting_out_ends_a_hand_back_that_is_stuck() {
    let mut sim = hand_back(idle());
    sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
    sim.run_for(DEADLINE);
    sim.hands_back = false;
    sim.tick();
    assert!(sim.cluster.stable.is_none());
}

fn failed() -> Sim {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
    sim.emitted.clear();
    hand_back(sim)
}

#[track_caller]
fn ends_on(sim: &mut Sim, version: u32) {
    sim.reach("Terminating");
    let target = sim.cluster.candidate.as_ref().unwrap();
    assert!(target.template == v(version) && target.runs_only(&v(version)) && target.ready(sim.cluster.now) == 4);
}

#[test]
fn a_failed_revision_is_replaced_before_any_pod_starts_even_across_crashes() {
    for crashes in [0, 20] {
        let mut sim = failed();
        sim.crashes = vec![(0, 1); crashes].into();
        sim.run_until(|sim| sim.cluster.size(Side::Candidate) > 0);
        assert_eq!(sim.cluster.revision(), v(1));
        ends_on(&mut sim, 1);
        assert_eq!(sim.events(), [ReleaseEvent::Terminating, ReleaseEvent::Reverting(v(1))]);
    }
}

#[test]
fn a_revision_under_test_loses_its_traffic_and_is_replaced() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    let mut sim = hand_back(sim);
    sim.tick();
    assert_eq!((sim.cluster.routed, sim.state.revert.is_some()), (Some(0.into()), true));
    ends_on(&mut sim, 1);
}

#[test]
fn a_revision_that_has_passed_is_kept() {
    ends_on(&mut hand_back(Sim::stalled(ROLLING)), 2);
}

#[test]
fn an_edit_after_the_deletion_stands_and_ends_a_revert_that_is_refused() {
    let mut sim = failed();
    sim.fail_writes(WriteKind::Revert, true);
    sim.run_for(2 * DEADLINE);
    assert_eq!(
        (sim.waits_on(), sim.cluster.size(Side::Candidate)),
        (Some(WaitReason::Revert), 0)
    );
    sim.cluster.edit(v(3));
    ends_on(&mut sim, 3);
}

#[test]
fn the_last_healthy_pods_are_handed_back_as_they_are_once_the_primary_has_had_its_time() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    sim.cluster.crash_pods(Side::Stable, 4, NEVER);
    let mut sim = hand_back(sim);
    let deleted = sim.cluster.now;
    ends_on(&mut sim, 2);
    assert_eq!(sim.time_of(&ReleaseEvent::HandingBackUnpromoted), deleted + DEADLINE);
}

#[test]
fn no_release_begins_or_stops_the_target_once_a_deletion_has() {
    let mut sim = hand_back(idle());
    sim.suspended = true;
    sim.tick();
    sim.cluster.edit(v(2));
    sim.run_for(2 * DEADLINE);
    assert_eq!((sim.state.runs, sim.cluster.size(Side::Candidate)), (1, 4));
    assert!(sim.cluster.stable.is_none());
}

#[test]
fn a_hand_back_mid_release_keeps_the_stable_side_whole_and_brings_the_target_to_the_full_size() {
    let mut sim = scaled(weighted(&[60]));
    sim.reach_weight(60);
    sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
    let mut sim = hand_back(sim);
    sim.run_for(DEADLINE);
    assert_eq!(
        [Side::Stable, Side::Candidate].map(|side| sim.cluster.size(side)),
        [10, 10]
    );
    sim.clear_failures();
    sim.reach("Terminating");
    assert_eq!(sim.cluster.autoscaler().unwrap().candidate_bounds, None);
}

#[test]
fn an_outage_before_the_primary_gets_its_replicas_back_does_not_use_up_their_deadline() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    let mut observation = sim.observe();
    observation.rules.traffic_mode = TrafficMode::Workers;
    observation.stable.capacity.size = 2;
    observation.stable.capacity.ready = 2;
    observation.deleting = true;
    observation.hands_back = true;
    let stored = decide(&sim.state, &observation).state;
    observation.now = timestamp(sim.cluster.now + 2 * DEADLINE);
    let desired = decide(&stored, &observation).desired;
    assert_eq!((desired.reserve, desired.size), (4, DesiredSize::Leave));
}
