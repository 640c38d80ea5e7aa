//! Config is part of a revision.

use serin_api::{Side, resources::Phase};
use serin_release::{Ending, Gate, WaitReason};

use crate::{
    cluster::{config, v},
    deployment::NEVER,
    sim::{DEADLINE, DRAIN, ROLLING, Sim, weighted},
};

fn initialized_with_config() -> Sim {
    let mut sim = Sim::new(weighted(&[50]), ROLLING, 4);
    sim.cluster.start_with_config(config(1));
    sim.assert_ends(Phase::Initialized, &v(1).with(&config(1)));
    sim.emitted.clear();
    sim
}

#[test]
fn a_change_of_config_alone_is_released() {
    let mut sim = initialized_with_config();
    sim.cluster.set_config(config(2));
    sim.assert_ends(Phase::Succeeded, &v(1).with(&config(2)));
}

#[test]
fn code_and_config_fail_together_and_going_back_starts_no_run() {
    let (mut sim, promoted) = (initialized_with_config(), v(1).with(&config(1)));
    sim.failing_from = Some(0);
    sim.cluster.edit(v(2));
    sim.cluster.set_config(config(2));
    sim.assert_ends(Phase::Failed, &promoted);
    sim.cluster.edit(v(1));
    sim.cluster.set_config(config(1));
    sim.assert_ends(Phase::Succeeded, &promoted);
    assert_eq!(sim.state.runs, 2);
}

#[test]
fn a_change_of_config_mid_run_is_analysed_on_pods_that_hold_it() {
    let mut sim = initialized_with_config();
    sim.cluster.edit(v(2));
    sim.reach_weight(50);
    sim.cluster.set_config(config(2));
    sim.reach_weight(0);
    sim.reach_weight(50);
    assert_eq!(
        sim.cluster.candidate.as_ref().unwrap().under_test(),
        Some(v(2).with(&config(2)))
    );
    sim.run_until_at_rest();
    assert_eq!(sim.endings(), [Ending::Superseded, Ending::Promoted]);
}

#[test]
fn pods_with_old_config_are_stopped_only_once_the_run_may_start() {
    let mut sim = initialized_with_config();
    (sim.gates, sim.closed_gates) = (vec![Gate::Start], vec![Gate::Start]);
    sim.cluster.scale(4);
    sim.run_for(DEADLINE);
    sim.cluster.set_config(config(2));
    sim.run_for(DEADLINE);
    assert_eq!(sim.cluster.size(Side::Candidate), 4);
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(1).with(&config(2)));
}

#[test]
fn nothing_begins_while_something_that_the_target_needs_is_missing() {
    for mut sim in [
        Sim::new(weighted(&[50]), ROLLING, 4),
        Sim::releasing(weighted(&[50]), ROLLING),
    ] {
        sim.cluster.lacks = Some("a Secret".into());
        let sizes = |sim: &Sim| [Side::Stable, Side::Candidate].map(|side| sim.cluster.size(side));
        let before = sizes(&sim);
        sim.run_for(2 * DEADLINE);
        assert_eq!(
            (sim.waits_on(), sizes(&sim)),
            (Some(WaitReason::Missing("a Secret".into())), before)
        );
        sim.clear_failures();
        sim.run_until_at_rest();
        assert_eq!(sim.state.promoted, Some(sim.cluster.revision()));
    }
}

#[test]
fn pods_with_old_config_that_are_the_last_healthy_ones_go_only_with_a_ready_threshold_of_zero() {
    for (stable_ready, runs_with) in [(100, config(1)), (0, config(2))] {
        let mut sim = initialized_with_config();
        (sim.rules.skip_analysis, sim.rules.stable_ready) = (true, stable_ready.into());
        sim.cluster.scale(4);
        sim.run_for(DEADLINE);
        sim.cluster.crash_pods(Side::Stable, 4, NEVER);
        sim.cluster.set_config(config(2));
        sim.run_for(DEADLINE);
        assert_eq!(sim.state.promoted, Some(v(1).with(&runs_with)));
    }
}

#[test]
fn pods_with_old_config_outlive_traffic_that_someone_else_sent_them() {
    let mut sim = initialized_with_config();
    sim.cluster.scale(4);
    sim.run_for(DEADLINE);
    sim.cluster.drift(50.into());
    sim.cluster.set_config(config(2));
    sim.run_for(DRAIN);
    assert_eq!(
        (sim.cluster.routed, sim.cluster.size(Side::Candidate)),
        (Some(0.into()), 4)
    );
    sim.assert_ends(Phase::Succeeded, &v(1).with(&config(2)));
}
