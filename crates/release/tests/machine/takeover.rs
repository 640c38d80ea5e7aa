//! Takeover from Flagger's status. The model's own operator plays Flagger's part, and its state is then discarded.

use serin_api::{Revision, Rules, resources::Phase};
use serin_release::ReleaseEvent;
use serin_takeover::FlaggerImport;

use crate::{
    cluster::v,
    sim::{DEADLINE, ROLLING, Sim, ab_test, blue_green, weighted},
};

fn status(phase: Phase, weight: u32) -> FlaggerImport {
    let (stable, applied) = (v(1), Revision::stored("5c8d"));
    FlaggerImport {
        phase,
        weight: weight.into(),
        iterations: 0,
        failed_checks: 0,
        stable,
        applied,
        is_current: true,
    }
}

fn take_over(sim: &mut Sim, flagger_import: FlaggerImport) {
    sim.state = flagger_import.state(&sim.observe());
    sim.restart(0);
    sim.stored.clear();
    sim.emitted.clear();
}

fn at_40() -> Sim {
    let mut sim = Sim::releasing(weighted(&[20, 40, 60]), ROLLING);
    sim.reach_weight(40);
    sim
}

fn weights(sim: &Sim) -> Vec<u32> {
    let analysed = sim
        .statuses()
        .into_iter()
        .filter(|(phase, _)| *phase == Phase::Progressing);
    analysed.map(|(_, weight)| weight).collect()
}

#[test]
fn a_canary_at_rest_stays_so_and_nothing_is_announced() {
    for phase in [Phase::Initialized, Phase::Succeeded] {
        let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
        take_over(&mut sim, status(phase, 0));
        sim.run_for(DEADLINE);
        assert_eq!((sim.state.phase(), sim.events()), (phase, Vec::<ReleaseEvent>::new()));
    }
}

#[test]
fn a_release_goes_on_from_its_weight() {
    let mut sim = at_40();
    take_over(&mut sim, status(Phase::Progressing, 40));
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert_eq!(weights(&sim), [40, 60]);
}

#[test]
fn a_release_whose_target_has_moved_on_starts_again() {
    let mut sim = at_40();
    take_over(
        &mut sim,
        FlaggerImport {
            is_current: false,
            ..status(Phase::Progressing, 40)
        },
    );
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert!(weights(&sim).ends_with(&[0, 20, 40, 60]), "{:?}", weights(&sim));
}

#[test]
fn failed_checks_still_count() {
    let mut sim = at_40();
    take_over(
        &mut sim,
        FlaggerImport {
            failed_checks: 1,
            ..status(Phase::Progressing, 40)
        },
    );
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
    assert_eq!(
        sim.events()
            .iter()
            .filter(|it| matches!(it, ReleaseEvent::CheckFailed(_)))
            .count(),
        1
    );
}

#[test]
fn a_version_that_failed_is_not_tried_again() {
    let mut sim = at_40();
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
    sim.failing_from = None;
    take_over(&mut sim, status(Phase::Failed, 0));
    sim.run_for(DEADLINE);
    assert_eq!((sim.state.phase(), sim.events()), (Phase::Failed, Vec::new()));
}

#[test]
fn a_promotion_that_had_failed_keeps_the_canary_serving_until_the_primary_recovers() {
    let mut sim = Sim::stalled(ROLLING);
    take_over(
        &mut sim,
        FlaggerImport {
            stable: v(2),
            ..status(Phase::Failed, 100)
        },
    );
    sim.run_for(DEADLINE);
    assert_eq!(
        (sim.state.phase(), sim.cluster.routed),
        (Phase::Failed, Some(100.into()))
    );
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn a_promotion_is_finished_without_a_new_analysis() {
    let strategies: [fn() -> Rules; 3] = [|| weighted(&[50]), || blue_green(2), || ab_test(2)];
    for rules in strategies {
        for (stage, phase) in [("Promoting", Phase::Promoting), ("Withdrawing", Phase::Finalising)] {
            let mut sim = Sim::releasing(rules(), ROLLING);
            sim.reach(stage);
            sim.tick();
            let (weight, iterations) = (sim.state.shown_weight(), 3);
            take_over(
                &mut sim,
                FlaggerImport {
                    stable: v(2),
                    weight,
                    iterations,
                    ..status(phase, 0)
                },
            );
            sim.assert_ends(Phase::Succeeded, &v(2));
            assert_eq!(weights(&sim), [0; 0]);
        }
    }
}
