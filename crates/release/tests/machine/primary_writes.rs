//! When the primary, its autoscaler and its copies of config are written.

use serin_api::{Side, TrafficMode};
use serin_release::{Decision, DesiredStable, Part, PrimaryChange, decide};

use crate::{
    cluster::{WriteKind, v},
    deployment::NEVER,
    secrets::{initialized_with_secrets, rotate},
    sim::{ROLLING, Sim, weighted},
    stops::stopping,
    writes::{at_half_weight, decision, plans, write_of},
};

const REVISION: Part = Part::Primary(PrimaryChange::Revision { may_replace: false });

#[test]
fn the_primarys_autoscaler_is_written_from_its_first_promotion_until_the_deletion() {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    sim.hands_back = true;
    sim.reach("Adopting");
    assert!(!plans(&sim, Part::PrimaryAutoscaler));
    sim.run_until_at_rest();
    assert!(plans(&sim, Part::PrimaryAutoscaler));
    sim.deleting = true;
    assert!(!plans(&sim, Part::PrimaryAutoscaler));
}

#[test]
fn a_deletion_neither_grows_the_primary_nor_makes_its_copies_of_config_again() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    let planned = |sim: &Sim| [Part::Primary(PrimaryChange::Grow), Part::ConfigCopies].map(|part| plans(sim, part));
    assert_eq!(planned(&sim), [true, true]);
    (sim.hands_back, sim.deleting) = (true, true);
    assert_eq!(planned(&sim), [false, false]);
}

#[test]
fn the_first_primary_is_written_once_stops_no_pods_and_fails_the_adoption_if_it_is_denied() {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    sim.cluster.block_new_pods_until(Side::Stable, NEVER);
    sim.fail_writes(WriteKind::Stable, false);
    sim.run_until(|sim| plans(sim, REVISION));
    let creation = decision(&sim);
    assert_eq!(write_of(&creation, REVISION).fails_run, Some(sim.state.runs));
    assert_eq!(stopping(&creation.state), []);

    sim.failing_writes.clear();
    sim.run_until(|sim| sim.cluster.stable.is_some());
    assert!(matches!(decision(&sim).desired.stable, DesiredStable::Run { .. }));
    assert!(!plans(&sim, REVISION));
}

#[test]
fn a_missing_primary_is_made_again_and_a_denial_of_that_fails_no_run() {
    let sim = at_half_weight();
    let mut observation = sim.observe();
    observation.stable = Default::default();
    assert_eq!(write_of(&decide(&sim.state, &observation), REVISION).fails_run, None);
}

#[test]
fn the_primary_is_marked_as_stopping_before_its_update_is_written() {
    let mut sim = at_half_weight();
    assert_eq!(stopping(&sim.state), []);
    sim.fail_writes(WriteKind::Stable, false);
    sim.run_until(|sim| plans(sim, REVISION));
    assert_eq!(stopping(&decision(&sim).state), [Side::Stable]);
}

#[test]
fn a_rotation_writes_the_primary_until_it_has_the_new_secrets() {
    let mut sim = initialized_with_secrets(ROLLING);
    let rotates = |sim: &Sim| matches!(decision(sim).desired.stable, DesiredStable::Rotate { .. });
    sim.fail_writes(WriteKind::Stable, false);
    rotate(&mut sim);
    sim.run_until(rotates);
    assert!(plans(&sim, REVISION));

    sim.failing_writes.clear();
    sim.run_until(|sim| sim.observe().stable.revision != sim.state.promoted);
    assert!(rotates(&sim) && !plans(&sim, REVISION));
}

/// The least that the primary may be lowered to, if the user asks for that.
fn floor(decision: &Decision) -> Option<u32> {
    let floor = decision.writes.iter().find_map(|write| match write.part {
        Part::Primary(PrimaryChange::UsersSize { floor, .. }) => Some(floor),
        _ => None,
    });
    floor.unwrap()
}

#[test]
fn the_users_replica_count_shrinks_the_primary_at_rest_and_never_in_an_analysis() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    assert_eq!(floor(&decision(&sim)), Some(0));
    sim.cluster.edit(v(2));
    sim.reach_weight(50);
    assert_eq!(floor(&decision(&sim)), None);
}

#[test]
fn a_stalled_primary_may_shrink_to_its_ready_pods_unless_it_is_owed_replicas() {
    let sim = Sim::stalled(ROLLING);
    let mut observation = sim.observe();
    observation.stable.capacity.ready = 3;
    assert_eq!(floor(&decide(&sim.state, &observation)), Some(3));
    observation.rules.traffic_mode = TrafficMode::Endpoints;
    observation.stable.capacity.size = 3;
    assert_eq!(floor(&decide(&sim.state, &observation)), None);
}
