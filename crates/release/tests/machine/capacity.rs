//! Sizes under an autoscaler or a ceiling.

use std::num::NonZeroU32;

use serin_api::{Dip, Rules, Side, resources::Phase};
use serin_release::{Part, Precondition, ReleaseEvent};

use crate::{
    autoscaler::Autoscaler,
    cluster::{Kind, WriteKind, v},
    deployment::{NEVER, RolloutBehaviour},
    sim::{DRAIN, INTERVAL, RECREATE, ROLLING, Sim, blue_green, weighted},
    writes::write_of,
};

/// The load needs ten pods, of two to twelve, and `v2` has just been applied.
pub fn scaled(rules: Rules) -> Sim {
    let mut sim = Sim::of_kind(Kind::Scaled(Autoscaler::new(2, 12, 10)), rules, ROLLING, 10);
    sim.cluster.edit(v(2));
    sim
}

fn capped(rules: Rules, ceiling: u32) -> Rules {
    Rules {
        ceiling: NonZeroU32::new(ceiling),
        ..rules
    }
}

fn ready_at(sim: &mut Sim, weight: u32) -> u32 {
    sim.reach_weight(weight);
    sim.cluster.observe_candidate().capacity.ready
}

#[test]
fn an_autoscaled_candidate_has_the_pods_for_each_share_and_no_more() {
    let mut sim = scaled(weighted(&[20, 50]));
    assert_eq!([20, 50].map(|weight| ready_at(&mut sim, weight)), [2, 5]);
    sim.assert_ends(Phase::Succeeded, &v(2));
    let scaler = sim.cluster.autoscaler().unwrap();
    assert_eq!((scaler.reserve, scaler.candidate_bounds), (0, None));
    assert_eq!(ready_at(&mut scaled(blue_green(1)), 100), 10);
}

#[test]
fn the_stable_side_keeps_the_pods_to_take_all_traffic_back() {
    let mut sim = scaled(weighted(&[60]));
    sim.failing_from = Some(0);
    sim.reach_weight(60);
    sim.reach("Withdrawing");
    assert_eq!(sim.cluster.observe_stable().capacity.ready, 10);
    sim.assert_ends(Phase::Failed, &v(1));
}

#[test]
fn traffic_returns_to_a_shrunken_stable_side_only_as_it_grows() {
    let mut sim = scaled(weighted(&[60]));
    sim.fail_writes(WriteKind::Reserve, false);
    sim.reach_weight(60);
    sim.run_for(INTERVAL / 2);
    sim.cluster.edit(v(1));
    sim.tick();
    assert_eq!(
        (sim.cluster.size(Side::Stable), sim.cluster.routed),
        (4, Some(60.into()))
    );
    sim.clear_failures();
    sim.reach_weight(0);
    assert_eq!(sim.cluster.observe_stable().capacity.ready, 10);
}

#[test]
fn pods_that_the_candidates_autoscaler_adds_are_reserved_on_the_stable_side_too() {
    for (extra_pods, stable) in [(1, 11), (5, 12)] {
        let mut sim = scaled(weighted(&[50]));
        sim.reach_weight(50);
        sim.cluster.autoscaler().unwrap().extra_pods = extra_pods;
        sim.run_for(2);
        assert_eq!(sim.cluster.size(Side::Stable), stable);
    }
}

#[test]
fn a_stable_side_that_its_autoscaler_has_stopped_is_scaled_up_for_a_release() {
    let mut sim = Sim::of_kind(Kind::Scaled(Autoscaler::new(0, 4, 1)), weighted(&[50]), ROLLING, 1);
    sim.cluster.autoscaler().unwrap().load = 0;
    sim.run_for(INTERVAL);
    assert_eq!((sim.cluster.size(Side::Stable), sim.events()), (0, vec![]));
    sim.cluster.edit(v(2));
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn a_ceiling_caps_the_share_and_leaves_every_step_its_check() {
    let mut sim = scaled(capped(weighted(&[20, 50, 80]), 3));
    sim.reach("Promoting");
    assert_eq!(
        (sim.cluster.size(Side::Candidate), sim.state.run().unwrap().rounds),
        (3, 3)
    );
    let mut weights = sim.events();
    weights.retain(|event| matches!(event, ReleaseEvent::Weight(_)));
    assert_eq!(weights, [20, 30, 30].map(|weight| ReleaseEvent::Weight(weight.into())));
}

#[test]
fn a_cut_to_the_ceiling_rests_on_the_routes_and_the_stable_side() {
    let mut sim = Sim::releasing(capped(weighted(&[50]), 2), ROLLING);
    sim.reach_weight(50);
    sim.run_for(DRAIN + 1);
    let to_stop = vec![
        Precondition::Canary,
        Precondition::Routes,
        Precondition::Workload(Side::Stable),
    ];
    for (pods, requires) in [(2, vec![]), (3, to_stop)] {
        let mut observation = sim.observe();
        observation.candidate.capacity.size = pods;
        let decision = serin_release::decide(&sim.state, &observation);
        assert_eq!(write_of(&decision, Part::Target).requires, requires);
        let same_pods = (pods > 2).then_some(Precondition::Workload(Side::Candidate));
        assert_eq!(
            write_of(&decision, Part::TargetAutoscaler).requires,
            [requires, Vec::from_iter(same_pods)].concat()
        );
    }
}

#[test]
fn pods_above_the_ceiling_are_stopped_only_once_the_last_change_of_traffic_has_drained() {
    let mut sim = Sim::releasing(capped(weighted(&[50]), 2), ROLLING);
    sim.reach_weight(50);
    let ceiling_after = |span| {
        let mut observation = sim.observe();
        observation.candidate.capacity.size = 4;
        let mut state = sim.state.clone();
        state.route.as_mut().unwrap().since = Some(observation.now - span);
        serin_release::decide(&state, &observation).desired.ceiling
    };
    assert_eq!(ceiling_after(std::time::Duration::ZERO), Some(4));
    assert_eq!(ceiling_after(sim.rules.lag.drain), Some(2));
}

#[test]
fn a_capped_candidate_is_promoted_at_the_full_size() {
    let mut sim = Sim::releasing(capped(blue_green(1), 1), ROLLING);
    sim.reach_weight(25);
    sim.cluster.edit(v(3));
    sim.assert_ends(Phase::Succeeded, &v(3));
    assert_eq!(sim.cluster.size(Side::Stable), 4);
}

#[test]
fn a_stall_is_undone_although_a_capped_candidate_cannot_stand_in() {
    let mut sim = Sim::of_kind(
        Kind::Scaled(Autoscaler::new(2, 12, 4)),
        capped(weighted(&[20]), 3),
        ROLLING,
        4,
    );
    sim.cluster.autoscaler().unwrap().load = 10;
    sim.run_for(INTERVAL);
    sim.cluster.edit(v(2));
    sim.cluster.block_new_pods_until(Side::Stable, NEVER);
    sim.reach("Stalled");
    sim.cluster.edit(v(1));
    sim.assert_ends(Phase::Succeeded, &v(1));
    assert_eq!(sim.cluster.size(Side::Stable), 10);
}

#[test]
fn a_target_scaled_to_zero_does_not_take_the_stable_side_with_it() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.fail_writes(WriteKind::Stable, false);
    sim.reach("Promoting");
    sim.cluster.scale(0);
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert_eq!(sim.cluster.size(Side::Stable), 4);
}

#[test]
fn load_that_grows_while_the_candidate_stands_in_is_reserved_on_the_stable_side() {
    let mut sim = Sim::of_kind(Kind::Scaled(Autoscaler::new(2, 12, 4)), weighted(&[50]), RECREATE, 4);
    sim.cluster.edit(v(2));
    sim.cluster.block_new_pods_until(Side::Stable, NEVER);
    sim.reach("Stalled");
    sim.cluster.autoscaler().unwrap().load = 10;
    sim.run_for(INTERVAL);
    sim.clear_failures();
    sim.reach("Withdrawing");
    assert_eq!(sim.cluster.observe_stable().capacity.ready, 10);
}

#[test]
fn the_dip_of_an_update_is_reckoned_from_the_size_that_the_autoscaler_has_left() {
    let behaviour = RolloutBehaviour {
        dip: Dip::Pods(1),
        ..ROLLING
    };
    let mut sim = Sim::of_kind(Kind::Scaled(Autoscaler::new(1, 2, 2)), weighted(&[50]), behaviour, 2);
    sim.fail_writes(WriteKind::Reserve, false);
    sim.cluster.edit(v(2));
    sim.run_until(|sim| sim.cluster.observe_stable().revision == Some(v(2)));
    assert_eq!(sim.cluster.service, Side::Candidate);
}

#[test]
fn the_reserve_outlasts_the_traffic_and_a_late_write_by_the_autoscaler_is_undone() {
    let mut sim = scaled(weighted(&[50]));
    sim.reach("Withdrawing");
    sim.run_until(|sim| sim.cluster.size(Side::Candidate) == 0);
    sim.run_for(DRAIN);
    assert_eq!(serin_release::decide(&sim.state, &sim.observe()).desired.reserve, 10);
    sim.cluster.scale(2);
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert!(!sim.events().contains(&serin_release::ReleaseEvent::ReplicasContested));
}

#[test]
fn the_reserve_outlasts_a_revert_too() {
    let mut sim = scaled(weighted(&[50]));
    sim.reach_weight(50);
    sim.cluster.edit(v(1));
    sim.run_for(3 * DRAIN);
    assert_eq!(serin_release::decide(&sim.state, &sim.observe()).desired.reserve, 10);
    sim.assert_ends(Phase::Succeeded, &v(1));
}
