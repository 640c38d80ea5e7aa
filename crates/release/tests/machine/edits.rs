//! What counts as a new version, and what one does in each stage.

use serin_api::{Revision, Rules, Side, Split, resources::Phase};
use serin_release::{
    Cause, DesiredSize,
    Ending::{self, Promoted, Reverted, Superseded},
    Gate, ReleaseEvent, decide,
};

use crate::{
    cluster::v,
    deployment::NEVER,
    sim::{DEADLINE, RECREATE, ROLLING, Sim, weighted},
};

/// How runs end when `version` is applied while `v2` is in `stage`.
fn endings_after_edit(stage: &str, version: u32) -> Vec<Ending> {
    let [rolling, recreate] = [ROLLING, RECREATE].map(|behaviour| {
        let mut sim = Sim::releasing(
            Rules {
                return_step: 20.into(),
                ..weighted(&[50])
            },
            behaviour,
        );
        sim.gates = vec![Gate::Start];
        sim.reach(stage);
        sim.cluster.edit(v(version));
        sim.assert_ends(Phase::Succeeded, &v(version));
        let successes = sim.statuses().iter().filter(|it| it.0 == Phase::Succeeded).count();
        assert_eq!(successes, 1, "success showed before the edit in {stage} was judged");
        sim.endings()
    });
    assert_eq!(rolling, recreate);
    rolling
}

fn failed() -> Sim {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
    sim.clear_failures();
    sim
}

#[test]
fn a_new_version_replaces_one_that_is_not_yet_being_promoted() {
    assert_eq!(endings_after_edit("Queued", 3), [Promoted]);
    for stage in ["Starting", "Analysing"] {
        assert_eq!(endings_after_edit(stage, 3), [Superseded, Promoted], "{stage}");
    }
}

#[test]
fn going_back_ends_a_run_that_is_not_yet_being_promoted() {
    for stage in ["Queued", "Starting", "Analysing"] {
        assert_eq!(endings_after_edit(stage, 1), [Reverted], "{stage}");
    }
}

#[test]
fn a_promotion_finishes_before_any_edit_is_taken_up() {
    for stage in ["Promoting", "Returning", "Withdrawing"] {
        for version in [1, 3] {
            assert_eq!(endings_after_edit(stage, version), [Promoted, Promoted], "{stage}");
        }
    }
}

#[test]
fn going_back_during_a_stall_restores_the_stable_side_with_no_new_run() {
    let mut sim = Sim::stalled(RECREATE);
    let runs = sim.state.runs;
    sim.cluster.edit(v(1));
    sim.reach("Restoring");
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(1));
    assert_eq!((sim.state.runs, sim.endings().pop()), (runs, Some(Reverted)));
}

#[test]
fn a_deleted_target_fails_its_run() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    sim.cluster.delete_target();
    sim.assert_ends(Phase::Failed, &v(1));
    assert_eq!(sim.endings(), [Ending::Failed(Cause::TargetDeleted)]);
}

#[test]
fn a_reverted_version_is_still_new_to_a_recreated_target() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    sim.cluster.edit(v(1));
    sim.reach("Withdrawing");
    sim.cluster.delete_target();
    sim.run_until_at_rest();
    sim.cluster.edit(v(2));
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn a_failed_revision_is_not_retried() {
    let mut sim = failed();
    let emitted = sim.emitted.len();
    sim.cluster.edit(v(2));
    sim.restart(0);
    sim.run_for(DEADLINE);
    assert_eq!((sim.state.phase(), sim.emitted.len()), (Phase::Failed, emitted));
}

#[test]
fn going_back_clears_a_failure_and_lets_the_failed_revision_try_again() {
    let mut sim = failed();
    for version in [1, 2] {
        sim.cluster.edit(v(version));
        sim.assert_ends(Phase::Succeeded, &v(version));
    }
}

#[test]
fn a_changed_digest_with_no_new_generation_is_not_a_version() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    sim.cluster.changed_digest = Some(Revision::stored("v1-with-a-new-default"));
    sim.run_for(DEADLINE);
    assert_eq!(sim.events(), []);
    sim.cluster.scale(4);
    sim.run_for(DEADLINE);
    assert_eq!(
        (sim.state.phase(), sim.state.latest()),
        (Phase::Initialized, Some(&v(1)))
    );
}

#[test]
fn reapplied_replicas_are_announced_once_and_left_alone() {
    let mut sim = Sim::initialized(weighted(&[50]), ROLLING);
    for size in [4, 0, 4] {
        sim.cluster.scale(size);
        sim.restart(0);
        sim.run_for(DEADLINE);
        assert_eq!(sim.cluster.observe_candidate().capacity.size, size);
    }
    assert_eq!(sim.events(), [ReleaseEvent::ReplicasContested]);
    assert_eq!(sim.statuses(), [(Phase::Initialized, 0)]);
}

#[test]
fn a_status_is_not_current_while_a_later_template_waits_to_be_judged() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach("Promoting");
    assert!(sim.state.is_current());
    sim.cluster.edit(v(3));
    sim.reach("Withdrawing");
    assert!(!sim.state.is_current());
    sim.reach("Starting");
    assert!(sim.state.is_current());
    assert!(sim.statuses().iter().all(|(phase, _)| *phase != Phase::Succeeded));
}

#[test]
fn a_version_applied_after_a_failure_outlasts_an_unready_stable_side_and_a_crash() {
    let mut sim = failed();
    sim.cluster.crash_pods(Side::Stable, 4, NEVER);
    sim.cluster.edit(v(3));
    sim.crashes.push_back((0, 5));
    sim.run_for(DEADLINE);
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(3));
}

#[test]
fn a_version_that_never_starts_does_not_fail_the_promotion_that_it_interrupted() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach("Promoting");
    sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
    sim.cluster.edit(v(3));
    sim.assert_ends(Phase::Failed, &v(2));
    assert_eq!(sim.endings().first(), Some(&Promoted));
}

#[test]
fn pods_that_came_with_a_new_count_are_stopped_only_once_their_traffic_has_drained() {
    let sim = Sim::initialized(weighted(&[50]), ROLLING);
    let mut observation = sim.observe();
    (
        observation.candidate.has_new_size,
        observation.candidate.capacity.size,
        observation.candidate.capacity.ready,
    ) = (true, 2, 2);
    observation.route = None;
    let diverted = decide(&sim.state, &observation).state;
    observation.route = Some(Split::AT_REST);
    let repaired = decide(&diverted, &observation);
    assert_eq!(repaired.desired.size, DesiredSize::Idle);
    observation.now = repaired.wake.unwrap();
    assert_eq!(decide(&repaired.state, &observation).desired.size, DesiredSize::Zero);
}

#[test]
fn an_undo_takes_the_traffic_away_before_any_pod_is_touched() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    let mut observation = sim.observe();
    observation.candidate.is_undone = true;
    let called_off = decide(&sim.state, &observation);
    assert_eq!(
        (called_off.desired.split, called_off.desired.size),
        (Some(Split::AT_REST), DesiredSize::Leave)
    );
    assert_eq!(called_off.events, [ReleaseEvent::Withdrawing(Reverted)]);
}

#[test]
fn an_undo_ends_a_stalled_promotion() {
    let sim = Sim::stalled(ROLLING);
    let mut observation = sim.observe();
    observation.candidate.is_undone = true;
    assert_eq!(decide(&sim.state, &observation).events, [ReleaseEvent::Restoring]);
}
