//! The check before traffic, aborts, and the outcomes that are reported to hooks.

use serin_api::{Side, resources::Phase};
use serin_release::{Cause, ConfiguredHooks, Ending, Gate, PendingReport, ReleaseEvent};

use crate::{
    cluster::v,
    deployment::NEVER,
    sim::{DEADLINE, INTERVAL, RECREATE, ROLLING, Sim, blue_green, weighted},
};

fn with_all_hooks(mut sim: Sim) -> Sim {
    sim.hooks = ConfiguredHooks {
        before_traffic: true,
        abort: true,
        outcome: true,
    };
    sim
}

fn releasing() -> Sim {
    with_all_hooks(Sim::releasing(weighted(&[20, 40]), ROLLING))
}

fn reports(sim: &Sim) -> Vec<(u32, bool)> {
    sim.reports
        .iter()
        .map(|report| (report.run, report.succeeded))
        .collect()
}

#[test]
fn a_candidate_that_fails_the_check_before_traffic_never_gets_any() {
    let mut sim = releasing();
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
    assert!(sim.statuses().iter().all(|(_, weight)| *weight == 0));
}

#[test]
fn the_check_before_traffic_is_not_run_again_behind_a_closed_gate() {
    let mut sim = releasing();
    (sim.gates, sim.closed_gates) = (vec![Gate::Increase], vec![Gate::Increase]);
    sim.run_for(DEADLINE);
    sim.restart(0);
    sim.run_for(DEADLINE);
    assert_eq!(sim.state.run().unwrap().rounds, 1);
}

#[test]
fn a_single_iteration_is_not_taken_again_at_the_promotion_gate() {
    let mut sim = with_all_hooks(Sim::releasing(blue_green(1), ROLLING));
    (sim.gates, sim.closed_gates) = (vec![Gate::Promotion], vec![Gate::Promotion]);
    sim.run_for(2 * DEADLINE);
    assert_eq!(
        (sim.state.phase(), sim.state.run().unwrap().iterations),
        (Phase::WaitingPromotion, 1)
    );
    assert!(sim.time_of(&ReleaseEvent::Iteration(1, 1)) < sim.cluster.now - DEADLINE);
    sim.closed_gates.clear();
    sim.tick();
    assert_eq!(sim.cluster.routed, Some(100.into()));
}

#[test]
fn an_abort_ends_a_run_at_once_at_any_point_before_promotion() {
    let points: [fn(&mut Sim); 5] = [
        |sim| (sim.gates, sim.closed_gates) = (vec![Gate::Start], vec![Gate::Start]),
        |sim| sim.cluster.crash_pods(Side::Stable, 1, NEVER),
        |sim| sim.cluster.block_new_pods_until(Side::Candidate, NEVER),
        |sim| sim.rules = weighted(&[10, 20, 30, 40, 50, 60]),
        |sim| (sim.gates, sim.closed_gates) = (vec![Gate::Promotion], vec![Gate::Promotion]),
    ];
    for point in points {
        let mut sim = releasing();
        point(&mut sim);
        sim.run_for(4 * INTERVAL);
        let (asked, ending) = (sim.cluster.now, Ending::Failed(Cause::Aborted("hook".into())));
        sim.aborting = true;
        sim.assert_ends(Phase::Failed, &v(1));
        assert_eq!(sim.time_of(&ReleaseEvent::Withdrawing(ending.clone())), asked);
        sim.clear_failures();
        sim.run_for(DEADLINE);
        assert_eq!((sim.endings(), reports(&sim)), (vec![ending], vec![(2, false)]));
    }
}

#[test]
fn an_abort_does_not_undo_a_promotion_or_reach_the_next_run() {
    let mut sim = releasing();
    sim.reach("Promoting");
    sim.aborting = true;
    sim.assert_ends(Phase::Succeeded, &v(2));
    sim.cluster.edit(v(3));
    sim.assert_ends(Phase::Failed, &v(2));
    sim.aborting = false;
    sim.cluster.edit(v(4));
    sim.assert_ends(Phase::Succeeded, &v(4));
}

#[test]
fn an_outcome_is_still_reported_after_a_crash() {
    let mut sim = releasing();
    sim.run_until(|sim| sim.state.phase() == Phase::Succeeded);
    sim.restart(INTERVAL);
    assert_eq!(sim.reports, []);
    sim.run_until_at_rest();
    assert_eq!(
        sim.reports,
        [PendingReport {
            run: 2,
            revision: v(2),
            succeeded: true
        }]
    );
}

#[test]
fn a_stall_is_reported_once_and_so_is_its_recovery() {
    for (template, outcomes) in [(2, &[(2, false), (2, true)][..]), (1, &[(2, false)])] {
        let mut sim = with_all_hooks(Sim::releasing(weighted(&[50]), RECREATE));
        sim.cluster.block_new_pods_until(Side::Stable, NEVER);
        sim.reach("Stalled");
        sim.cluster.edit(v(template));
        sim.run_for(INTERVAL);
        sim.clear_failures();
        sim.run_until_at_rest();
        assert_eq!(reports(&sim), outcomes);
    }
}

#[test]
fn a_run_that_was_cut_short_has_no_outcome() {
    let mut sim = releasing();
    sim.reach_weight(20);
    sim.cluster.edit(v(3));
    sim.assert_ends(Phase::Succeeded, &v(3));
    assert_eq!(reports(&sim), [(3, true)]);
}

#[test]
fn a_spec_that_is_invalid_for_a_while_does_not_skip_the_check_before_traffic() {
    let mut sim = releasing();
    sim.reach("Starting");
    let hooks = std::mem::take(&mut sim.hooks);
    sim.invalid = true;
    sim.run_for(DEADLINE);
    (sim.invalid, sim.hooks) = (false, hooks);
    sim.run_until(|sim| sim.state.weight().get() > 0);
    assert_eq!(sim.state.run().unwrap().rounds, 1);
}
