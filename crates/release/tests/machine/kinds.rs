//! Workloads that cannot be held, or have no pods.

use serin_api::{Side, resources::Phase};
use serin_release::{Ending, ReleaseEvent};

use crate::{
    cluster::{Kind, WriteKind, v},
    sim::{DEADLINE, RECREATE, ROLLING, Sim, weighted},
};

#[test]
fn an_edit_takes_the_traffic_from_pods_that_cannot_be_held_at_once() {
    let mut sim = Sim::of_kind(Kind::DaemonSet, weighted(&[50]), ROLLING, 4);
    sim.cluster.edit(v(2));
    sim.reach_weight(50);
    sim.cluster.edit(v(3));
    sim.tick();
    assert_eq!(sim.cluster.routed, Some(0.into()));
    sim.assert_ends(Phase::Succeeded, &v(3));
}

#[test]
fn edited_pods_that_cannot_be_held_do_not_carry_the_stable_side_through_a_dip() {
    for (behaviour, first) in [(ROLLING, Ending::Promoted), (RECREATE, Ending::Superseded)] {
        let mut sim = Sim::of_kind(Kind::DaemonSet, weighted(&[50]), behaviour, 4);
        sim.cluster.edit(v(2));
        sim.fail_writes(WriteKind::Stable, false);
        sim.reach("Promoting");
        sim.cluster.edit(v(3));
        sim.clear_failures();
        sim.assert_ends(Phase::Succeeded, &v(3));
        assert_eq!(sim.endings(), [first, Ending::Promoted]);
    }
}

#[test]
fn the_full_size_follows_the_nodes() {
    let mut sim = Sim::of_kind(Kind::DaemonSet, weighted(&[50]), ROLLING, 4);
    sim.cluster.replicas = 3;
    sim.cluster.edit(v(2));
    sim.reach_weight(50);
    assert_eq!(sim.state.run().unwrap().size, 3);
}

#[test]
fn a_workload_without_pods_is_released_and_never_waited_on_to_stop() {
    let mut sim = Sim::of_kind(Kind::Service, weighted(&[50]), ROLLING, 1);
    sim.cluster.edit(v(2));
    sim.run_until_at_rest();
    sim.run_for(DEADLINE);
    assert_eq!(
        (sim.endings(), sim.cluster.size(Side::Candidate)),
        (vec![Ending::Promoted], 1)
    );
    assert!(!sim.events().contains(&ReleaseEvent::ReplicasContested));
}
