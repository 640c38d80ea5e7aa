//! The steps of a release that goes well.

use serin_api::{
    Rules, Side,
    resources::Phase::{Finalising, Progressing, Promoting, Succeeded},
};
use serin_release::{
    Ending,
    ReleaseEvent::{self, AllToCandidate, Iteration, StableWeight, Weight},
};

use crate::{
    cluster::{WriteKind, v},
    deployment::NEVER,
    sim::{DRAIN, INTERVAL, RECREATE, ROLLING, Sim, blue_green, weighted},
};

fn promotes(sim: &mut Sim) -> Vec<ReleaseEvent> {
    sim.assert_ends(Succeeded, &v(2));
    let mut steps = sim.events();
    steps.retain(|event| matches!(event, Weight(_) | Iteration(..) | AllToCandidate | StableWeight(_)));
    steps
}

#[test]
fn a_weighted_release_takes_each_step_and_then_promotes() {
    let mut sim = Sim::releasing(weighted(&[20, 40, 50]), ROLLING);
    sim.assert_ends(Succeeded, &v(2));
    assert_eq!(
        sim.events(),
        [
            ReleaseEvent::ScalingUp,
            ReleaseEvent::AnalysisStarted,
            Weight(20.into()),
            Weight(40.into()),
            Weight(50.into()),
            ReleaseEvent::Promoting,
            ReleaseEvent::Withdrawing(Ending::Promoted),
            ReleaseEvent::Ended(Ending::Promoted),
        ]
    );
    let analysis = [0, 20, 40, 50].map(|weight| (Progressing, weight));
    let promotion = [(Promoting, 50), (Finalising, 0), (Succeeded, 0)];
    assert_eq!(sim.statuses(), [&analysis[..], &promotion].concat());
}

#[test]
fn a_step_lasts_one_interval_from_when_its_split_is_in_place() {
    let mut sim = Sim::releasing(weighted(&[20, 40]), ROLLING);
    sim.fail_writes(WriteKind::Route, false);
    sim.run_for(3 * INTERVAL);
    sim.clear_failures();
    sim.reach_weight(20);
    let placed = sim.cluster.now - 1;
    sim.reach_weight(40);
    assert_eq!(sim.time_of(&Weight(40.into())), placed + INTERVAL + sim.latency);
}

#[test]
fn a_delayed_step_waits_for_pods_that_were_lost_meanwhile() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.fail_writes(WriteKind::Route, false);
    sim.reach("Analysing");
    sim.cluster.crash_pods(Side::Candidate, 3, NEVER);
    sim.cluster.crash_pods(Side::Stable, 2, NEVER);
    sim.failing_writes.clear();
    sim.run_for(INTERVAL);
    assert_eq!(sim.cluster.routed, Some(0.into()));
}

#[test]
fn edited_steps_go_on_from_the_first_weight_above_the_current_one() {
    let mut sim = Sim::releasing(weighted(&[20, 40]), ROLLING);
    sim.reach_weight(20);
    sim.rules = weighted(&[10, 30, 60]);
    assert_eq!(promotes(&mut sim), [20, 30, 60].map(|weight| Weight(weight.into())));
}

#[test]
fn blue_green_iterates_with_no_traffic_and_then_switches() {
    let mut sim = Sim::releasing(blue_green(2), ROLLING);
    assert_eq!(promotes(&mut sim), [Iteration(1, 2), Iteration(2, 2), AllToCandidate]);
    assert_eq!(
        sim.statuses(),
        [
            (Progressing, 0),
            (Progressing, 100),
            (Promoting, 100),
            (Finalising, 0),
            (Succeeded, 0)
        ]
    );
}

#[test]
fn without_weights_traffic_moves_only_for_an_update_that_would_dip() {
    let rules = crate::sim::without_weights(1);
    assert_eq!(promotes(&mut Sim::releasing(rules.clone(), ROLLING)), [Iteration(1, 1)]);
    assert_eq!(
        promotes(&mut Sim::releasing(rules, RECREATE)),
        [Iteration(1, 1), AllToCandidate]
    );
}

#[test]
fn a_skipped_analysis_takes_no_step_and_runs_no_check() {
    let mut sim = Sim::releasing(
        Rules {
            skip_analysis: true,
            ..weighted(&[50])
        },
        ROLLING,
    );
    sim.failing_from = Some(0);
    assert_eq!(promotes(&mut sim), []);
    assert_eq!(sim.endings(), [Ending::Skipped]);
}

#[test]
fn traffic_returns_to_the_promoted_side_in_steps() {
    let mut sim = Sim::releasing(
        Rules {
            return_step: 30.into(),
            ..weighted(&[70])
        },
        ROLLING,
    );
    let [first, second] = [60, 90].map(|weight| StableWeight(weight.into()));
    assert_eq!(promotes(&mut sim), [Weight(70.into()), first.clone(), second.clone()]);
    assert_eq!(sim.time_of(&second), sim.time_of(&first) + INTERVAL);
}

#[test]
fn the_candidate_outlives_its_traffic_by_the_drain() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.assert_ends(Succeeded, &v(2));
    let left = sim.time_of(&ReleaseEvent::Withdrawing(Ending::Promoted));
    assert_eq!(sim.time_of(&ReleaseEvent::Ended(Ending::Promoted)), left + DRAIN);
}

#[test]
fn a_skipped_analysis_still_waits_for_the_stable_side() {
    let mut sim = Sim::releasing(
        Rules {
            skip_analysis: true,
            ..weighted(&[50])
        },
        RECREATE,
    );
    sim.cluster.block_new_pods_until(Side::Stable, NEVER);
    sim.reach("Stalled");
    assert_eq!(
        (sim.endings(), sim.cluster.observe_candidate().capacity.ready),
        (vec![], 4)
    );
}

#[test]
fn a_ready_threshold_of_zero_still_needs_one_pod() {
    let mut sim = Sim::releasing(
        Rules {
            candidate_ready: 0.into(),
            ..weighted(&[10])
        },
        ROLLING,
    );
    sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
    sim.run_for(3 * INTERVAL);
    assert_eq!(sim.events(), [ReleaseEvent::ScalingUp]);
}

#[test]
fn a_round_that_is_too_early_neither_passes_nor_fails() {
    let mut sim = Sim::releasing(weighted(&[20, 40]), ROLLING);
    sim.too_early = true;
    sim.run_until(|sim| sim.state.run().is_some_and(|run| run.rounds == 3));
    assert_eq!(
        (sim.state.run().unwrap().failed_checks, sim.cluster.routed),
        (0, Some(20.into()))
    );
    sim.clear_failures();
    sim.assert_ends(Succeeded, &v(2));
}

#[test]
fn thin_traffic_earns_each_step_and_neither_a_promotion_nor_a_switch_of_all_traffic() {
    for (rules, weight) in [(weighted(&[20, 40]), 40), (blue_green(2), 0)] {
        let mut sim = Sim::releasing(rules, ROLLING);
        sim.has_low_traffic = true;
        sim.run_until(|sim| sim.state.run().is_some_and(|run| run.rounds == 6));
        assert_eq!(
            (sim.state.run().unwrap().failed_checks, sim.cluster.routed),
            (0, Some(weight.into()))
        );
        assert!(sim.state.is_at_last_step(&sim.rules));
        sim.clear_failures();
        sim.assert_ends(Succeeded, &v(2));
    }
}

#[test]
fn iterations_lowered_below_those_done_end_the_analysis() {
    let mut sim = Sim::releasing(blue_green(5), ROLLING);
    sim.run_until(|sim| sim.state.run().is_some_and(|run| run.iterations == 3));
    sim.rules = blue_green(1);
    assert_eq!(promotes(&mut sim), [1, 2, 3].map(|number| Iteration(number, 5)));
}

#[test]
fn a_route_that_is_reset_while_traffic_returns_is_put_back() {
    let mut sim = Sim::releasing(
        Rules {
            return_step: 30.into(),
            ..weighted(&[70])
        },
        ROLLING,
    );
    sim.reach("Returning");
    sim.cluster.drift(0.into());
    sim.restart(0);
    sim.tick();
    assert_eq!(sim.cluster.routed, Some(40.into()));
    sim.assert_ends(Succeeded, &v(2));
}
