//! Failed checks, missed deadlines, denials and stalled promotions.

use std::time::Duration;

use serin_api::{Dip, Hold, Percent, Rules, Side, Verdict, resources::Phase};
use serin_release::{Cause, CheckId, Ending, ReleaseEvent, TaskResult, WaitReason, decide};

use crate::{
    cluster::{WriteKind, v},
    deployment::{NEVER, RolloutBehaviour},
    sim::{DEADLINE, INTERVAL, NO_DATA, RECREATE, ROLLING, Sim, blue_green, stage_name, weighted},
};

fn at_half_weight() -> Sim {
    let mut sim = Sim::releasing(weighted(&[50, 75]), ROLLING);
    sim.reach_weight(50);
    sim
}

fn missed_deadline(sim: &Sim) -> Option<Side> {
    match sim.endings().first() {
        Some(Ending::Failed(Cause::Deadline { side, .. })) => Some(*side),
        _ => None,
    }
}

#[test]
fn the_round_that_reaches_the_threshold_rolls_back() {
    let mut sim = at_half_weight();
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
    let failed = ReleaseEvent::CheckFailed(NO_DATA);
    let failures = Vec::from_iter(sim.emitted.iter().filter(|(_, event)| *event == failed));
    let ending = Ending::Failed(Cause::Checks {
        failed: 2,
        last: NO_DATA.to_string(),
    });
    assert_eq!(failures.len(), 2);
    assert_eq!(sim.time_of(&ReleaseEvent::Withdrawing(ending)), failures[1].0);
    assert!(sim.statuses().iter().all(|(_, weight)| *weight <= 50));
}

#[test]
fn a_stored_pause_is_cut_to_the_longest_that_the_spec_allows() {
    let (mut sim, hour) = (at_half_weight(), Duration::from_secs(3600));
    for (tolerance, longest) in [(None, Duration::from_secs(300)), (Some(hour), hour)] {
        sim.state.findings.pause = Duration::MAX;
        sim.state
            .limit_stored_waits(sim.observe().now, Duration::ZERO, tolerance);
        assert_eq!(sim.state.findings.pause, longest);
    }
}

#[test]
fn a_rollback_takes_traffic_back_and_an_ordinary_release_never_does() {
    let stages_taking_traffic_back = |failing_from, phase, version| {
        let mut sim = at_half_weight();
        sim.failing_from = failing_from;
        sim.assert_ends(phase, &v(version));
        let stages_taking_traffic_back = sim
            .stored
            .iter()
            .filter(|(_, state)| state.is_taking_traffic_back() && state.runs == sim.state.runs);
        Vec::from_iter(stages_taking_traffic_back.map(|(_, state)| stage_name(&state.stage)))
    };
    assert_eq!(
        stages_taking_traffic_back(Some(0), Phase::Failed, 1).last(),
        Some(&"Withdrawing")
    );
    assert_eq!(stages_taking_traffic_back(None, Phase::Succeeded, 2), [""; 0]);
}

#[test]
fn a_fatal_verdict_rolls_back_whatever_the_threshold() {
    let sim = at_half_weight();
    let mut observation = sim.observe();
    let id = CheckId {
        run: sim.state.runs,
        round: 0,
    };
    observation.results = vec![TaskResult::Check(id, Verdict::Fatal(NO_DATA), Default::default())];
    let ending = Ending::Failed(Cause::Rejected(NO_DATA.to_string()));
    assert!(
        decide(&sim.state, &observation)
            .events
            .contains(&ReleaseEvent::Withdrawing(ending))
    );
}

#[test]
fn a_warm_up_delays_the_first_round_alone_and_a_backends_pause_the_next() {
    let times = |warm_up, pause| {
        let mut sim = Sim::releasing(
            Rules {
                warm_up: Duration::from_secs(warm_up),
                ..weighted(&[20, 40, 60])
            },
            ROLLING,
        );
        sim.findings.pause = Duration::from_secs(pause);
        sim.reach_weight(60);
        let [first, second, third] = [20, 40, 60].map(|weight| sim.time_of(&ReleaseEvent::Weight(weight.into())));
        [second - first, third - second]
    };
    let [first, second] = times(0, 0);
    assert_eq!(times(25, 0), [first + 25, second]);
    assert_eq!(times(0, INTERVAL + 7), [first, second + 7]);
}

#[test]
fn a_verdict_of_another_run_or_round_is_dropped() {
    let sim = at_half_weight();
    let run = sim.state.runs;
    let failed_checks = |run, round| {
        let mut observation = sim.observe();
        let id = CheckId { run, round };
        observation.results = vec![TaskResult::Check(id, Verdict::Fail(NO_DATA), Default::default())];
        decide(&sim.state, &observation).state.run().unwrap().failed_checks
    };
    assert_eq!(
        [failed_checks(run, 0), failed_checks(run - 1, 0), failed_checks(run, 1)],
        [1, 0, 0]
    );
}

#[test]
fn pods_that_never_start_fail_at_the_deadline_and_say_why() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
    sim.assert_ends(Phase::Failed, &v(1));
    let detail = "0 of 4 pods are ready; ImagePullBackOff".into();
    let ending = Ending::Failed(Cause::Deadline {
        side: Side::Candidate,
        detail,
    });
    assert_eq!(
        sim.time_of(&ReleaseEvent::Withdrawing(ending)),
        sim.time_of(&ReleaseEvent::ScalingUp) + DEADLINE + sim.latency
    );
}

#[test]
fn flapping_pods_meet_the_deadline_too() {
    let mut sim = at_half_weight();
    for _ in 0..4 {
        sim.cluster
            .crash_pods(Side::Candidate, 4, sim.cluster.now + DEADLINE / 3);
        sim.run_for(DEADLINE / 3 + INTERVAL / 2);
    }
    sim.assert_ends(Phase::Failed, &v(1));
    assert_eq!(missed_deadline(&sim), Some(Side::Candidate));
}

#[test]
fn a_candidate_that_loses_pods_loses_their_share_at_once() {
    let mut sim = at_half_weight();
    for (crashed, weight) in [(3, 25), (4, 0)] {
        sim.cluster.crash_pods(Side::Candidate, crashed, NEVER);
        sim.tick();
        assert_eq!(sim.cluster.routed, Some(weight.into()));
    }
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn a_denied_promotion_fails_with_the_servers_message() {
    let mut sim = Sim::releasing(weighted(&[50]), RECREATE);
    sim.fail_writes(WriteKind::Stable, true);
    sim.assert_ends(Phase::Failed, &v(1));
    assert_eq!(sim.endings(), [Ending::Failed(Cause::Denied("denied".into()))]);
}

#[test]
fn a_rollback_gives_a_short_stable_side_one_interval() {
    let mut sim = at_half_weight();
    sim.cluster.crash_pods(Side::Stable, 1, NEVER);
    sim.cluster.edit(v(1));
    sim.run_for(INTERVAL);
    assert_eq!(sim.cluster.routed, Some(25.into()));
    sim.tick();
    assert_eq!(sim.cluster.routed, Some(0.into()));
}

#[test]
fn a_rollback_moves_nothing_onto_a_dead_stable_side() {
    let mut sim = at_half_weight();
    sim.cluster.crash_pods(Side::Stable, 4, NEVER);
    sim.failing_from = Some(0);
    sim.run_for(2 * DEADLINE);
    assert_eq!(sim.waits_on(), Some(WaitReason::Pods(Side::Stable)));
    assert_eq!(sim.cluster.routed, Some(50.into()));
    sim.clear_failures();
    sim.assert_ends(Phase::Failed, &v(1));
}

#[test]
fn a_dead_stable_side_is_named_as_what_a_release_waits_for() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.cluster.crash_pods(Side::Stable, 4, NEVER);
    sim.run_for(2 * DEADLINE);
    assert_eq!(sim.events(), [ReleaseEvent::StableNotReady]);
    assert_eq!(sim.waits_on(), Some(WaitReason::Pods(Side::Stable)));
}

#[test]
fn with_a_ready_threshold_of_zero_a_fix_ships_past_a_dead_stable_side() {
    for rules in [weighted(&[20, 50]), blue_green(1)] {
        let mut sim = Sim::releasing(
            Rules {
                stable_ready: Percent::NONE,
                ..rules
            },
            ROLLING,
        );
        sim.cluster.crash_pods(Side::Stable, 4, NEVER);
        sim.assert_ends(Phase::Succeeded, &v(2));
    }
}

#[test]
fn an_unheld_candidate_is_held_again_before_it_stands_in_for_a_dead_stable_side() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach("Withdrawing");
    sim.fail_writes(WriteKind::Size, false);
    sim.run_for(INTERVAL);
    sim.cluster.crash_pods(Side::Stable, 4, NEVER);
    sim.reach_weight(100);
    assert_eq!(sim.cluster.observe_candidate().hold, Hold::On(v(2)));
}

#[test]
fn with_a_ready_threshold_of_zero_a_second_fix_ships_past_a_dead_stable_side() {
    let mut sim = Sim::releasing(
        Rules {
            stable_ready: Percent::NONE,
            ..weighted(&[50])
        },
        ROLLING,
    );
    sim.cluster.crash_pods(Side::Stable, 4, NEVER);
    sim.reach_weight(50);
    sim.cluster.edit(v(3));
    sim.assert_ends(Phase::Succeeded, &v(3));
}

#[test]
fn a_stalled_promotion_keeps_the_candidate_serving_and_recovers_by_itself() {
    let mut sim = Sim::stalled(RECREATE);
    sim.run_for(2 * DEADLINE);
    assert_eq!(sim.statuses().last(), Some(&(Phase::Failed, 100)));
    assert_eq!(sim.cluster.service, Side::Candidate);
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn a_fix_pushed_during_a_stall_is_released_once_the_stable_side_is_restored() {
    for behaviour in [RECREATE, ROLLING] {
        let mut sim = Sim::stalled(behaviour);
        sim.cluster.edit(v(3));
        sim.run_until(|sim| sim.cluster.observe_stable().revision == Some(v(1)));
        assert_eq!(sim.cluster.candidate.as_ref().unwrap().version(), &v(2));
        sim.clear_failures();
        sim.assert_ends(Phase::Succeeded, &v(3));
        assert_eq!(missed_deadline(&sim), Some(Side::Stable));
    }
}

#[test]
fn the_pods_of_a_restored_stable_side_get_a_deadline_of_their_own() {
    let mut sim = Sim::stalled(ROLLING);
    let missed = sim.state.timer.unwrap();
    sim.cluster.edit(v(3));
    sim.reach("Restoring");
    let timer = sim.state.timer.unwrap();
    assert_eq!(timer.on, missed.on);
    assert!(timer.since >= missed.since + Duration::from_secs(DEADLINE));
}

#[test]
fn a_stall_that_clears_after_its_target_was_deleted_is_a_promotion() {
    let mut sim = Sim::stalled(RolloutBehaviour {
        dip: Dip::Pods(1),
        ..ROLLING
    });
    sim.cluster.delete_target();
    sim.reach("Restoring");
    sim.clear_failures();
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn an_invalid_spec_takes_traffic_from_the_candidate_until_it_is_mended() {
    let mut sim = Sim::releasing(weighted(&[20, 40, 60]), ROLLING);
    sim.reach_weight(40);
    sim.invalid = true;
    sim.run_for(2 * DEADLINE);
    assert_eq!((sim.state.weight().get(), sim.waits_on()), (0, Some(WaitReason::Spec)));
    sim.invalid = false;
    sim.tick();
    assert_eq!(sim.state.weight().get(), 40);
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn pods_do_not_miss_their_deadline_while_they_cannot_be_asked_for() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.fail_writes(WriteKind::Size, false);
    sim.run_for(2 * DEADLINE);
    assert_eq!(stage_name(&sim.state.stage), "Starting");
}
