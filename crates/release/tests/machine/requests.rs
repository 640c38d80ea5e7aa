//! What people ask for: abort, retry, approve and promote, and the pauses and the window that they set.

use std::time::Duration;

use serin_api::{
    Action::{self, *},
    Pause, Request, Revision, Rules, Side, Steps,
    resources::{Approvals, Phase},
};
use serin_release::{Answer, Cause, Ending, Gate, ReleaseEvent, WaitReason};

use crate::{
    cluster::{Kind, v},
    deployment::NEVER,
    sim::{DEADLINE, INTERVAL, ROLLING, Sim, blue_green, weighted},
};

const BOTH: Approvals = Approvals {
    start: true,
    promotion: true,
};

fn ask(sim: &mut Sim, action: Action, revision: Revision) -> Answer {
    sim.request = Some(Request { action, revision });
    sim.run_until(|sim| sim.request.is_none());
    let answer = |event| {
        if let ReleaseEvent::Answered(_, answer) = event {
            Some(answer)
        } else {
            None
        }
    };
    sim.events().into_iter().rev().find_map(answer).unwrap()
}

fn awaits(sim: &mut Sim, gate: Gate) {
    sim.run_until(|sim| sim.waits_on() == Some(WaitReason::Approval(gate)));
}

fn pausing(pauses: [Option<Pause>; 2]) -> Rules {
    Rules {
        steps: Steps::weighted(&[20, 50], &pauses).unwrap(),
        ..weighted(&[100])
    }
}

#[test]
fn an_abort_works_at_any_point_before_promotion_and_nothing_starts_again() {
    type Reach = fn(&mut Sim);
    let points: [(Approvals, Reach); 4] = [
        (BOTH, |sim| awaits(sim, Gate::Start)),
        (Approvals::default(), |sim| {
            sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
            sim.reach("Starting");
        }),
        (Approvals::default(), |sim| sim.reach_weight(20)),
        (Approvals { start: false, ..BOTH }, |sim| awaits(sim, Gate::Promotion)),
    ];
    for (approvals, reach) in points {
        let mut sim = Sim::releasing(
            Rules {
                approvals,
                ..weighted(&[20, 50])
            },
            ROLLING,
        );
        reach(&mut sim);
        assert_eq!(ask(&mut sim, Abort, v(2)), Answer::Accepted);
        sim.restart(0);
        sim.run_for(3 * DEADLINE);
        sim.assert_ends(Phase::Failed, &v(1));
        assert_eq!(sim.endings(), [Ending::Failed(Cause::Requested)]);
    }
}

#[test]
fn a_request_that_cannot_be_met_is_told_why_and_changes_nothing() {
    let mut sim = Sim::releasing(weighted(&[20, 50]), ROLLING);
    sim.reach_weight(20);
    assert_eq!(ask(&mut sim, Abort, v(1)), Answer::OtherRevision);
    assert_eq!(ask(&mut sim, Retry, v(2)), Answer::NotFailed);
    assert_eq!(ask(&mut sim, Approve, v(2)), Answer::NotAwaited);
    sim.reach("Promoting");
    assert_eq!(ask(&mut sim, Abort, v(2)), Answer::Promoting);
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert_eq!(ask(&mut sim, Abort, v(2)), Answer::NoRelease);
}

#[test]
fn one_retry_is_one_attempt_from_the_first_step() {
    let mut sim = Sim::releasing(weighted(&[20, 50]), ROLLING);
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
    assert_eq!(ask(&mut sim, Retry, v(2)), Answer::Accepted);
    sim.reach_weight(20);
    assert_eq!(sim.state.run().unwrap().failed_checks, 0);
    sim.run_for(5 * DEADLINE);
    assert_eq!((sim.state.phase(), sim.endings().len()), (Phase::Failed, 2));

    sim.clear_failures();
    assert_eq!(ask(&mut sim, Retry, v(2)), Answer::Accepted);
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn an_approval_outlives_a_restart_and_covers_one_gate_of_one_revision() {
    for rules in [weighted(&[20, 50]), blue_green(2)] {
        let mut sim = Sim::releasing(
            Rules {
                approvals: BOTH,
                ..rules
            },
            ROLLING,
        );
        for version in [2, 3] {
            sim.cluster.edit(v(version));
            for (gate, phase) in [
                (Gate::Start, Phase::Waiting),
                (Gate::Promotion, Phase::WaitingPromotion),
            ] {
                awaits(&mut sim, gate);
                sim.restart(0);
                sim.run_for(2 * DEADLINE);
                assert_eq!(sim.state.phase(), phase);
                assert_eq!(ask(&mut sim, Approve, v(version)), Answer::Accepted);
                sim.restart(5);
            }
            sim.assert_ends(Phase::Succeeded, &v(version));
        }
    }
}

#[test]
fn a_request_to_a_suspended_canary_waits_for_it_to_be_resumed() {
    let mut sim = Sim::releasing(weighted(&[20, 50]), ROLLING);
    sim.reach_weight(20);
    sim.suspended = true;
    assert_eq!(ask(&mut sim, Abort, v(2)), Answer::Deferred);
    sim.run_for(DEADLINE);
    assert_eq!(sim.cluster.routed, Some(20.into()));
    sim.clear_failures();
    sim.assert_ends(Phase::Failed, &v(1));
}

#[test]
fn promote_passes_failing_checks_and_closed_gates_for_that_revision_alone() {
    let mut sim = Sim::releasing(
        Rules {
            approvals: BOTH,
            ..weighted(&[20, 50])
        },
        ROLLING,
    );
    (sim.gates, sim.closed_gates, sim.failing_from) = (vec![Gate::Start], vec![Gate::Start], Some(0));
    awaits(&mut sim, Gate::Start);
    assert_eq!(ask(&mut sim, Promote, v(2)), Answer::Accepted);
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert_eq!(sim.endings(), [Ending::Skipped]);
    sim.cluster.edit(v(3));
    awaits(&mut sim, Gate::Start);
}

#[test]
fn each_step_lasts_for_its_own_pause_and_a_manual_one_until_it_is_approved() {
    let long = 7 * INTERVAL;
    let mut sim = Sim::releasing(
        pausing([Some(Pause::For(Duration::from_secs(long))), Some(Pause::Manual)]),
        ROLLING,
    );
    awaits(&mut sim, Gate::Promotion);
    let [first, second] = [20, 50].map(|weight| sim.time_of(&ReleaseEvent::Weight(weight.into())));
    assert!(
        (long..long + INTERVAL).contains(&(second - first)),
        "{first} to {second}"
    );
    sim.run_for(2 * DEADLINE);
    assert_eq!(ask(&mut sim, Approve, v(2)), Answer::Accepted);
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn a_step_above_the_ceiling_has_a_pause_of_its_own() {
    let long = 7 * INTERVAL;
    let rules = pausing([Some(Pause::For(Duration::from_secs(long))); 2]);
    let mut sim = Sim::of_kind(
        Kind::Replicas,
        Rules {
            ceiling: 1.try_into().ok(),
            ..rules
        },
        ROLLING,
        5,
    );
    sim.cluster.edit(v(2));
    sim.assert_ends(Phase::Succeeded, &v(2));
    let took = sim.time_of(&ReleaseEvent::Promoting) - sim.time_of(&ReleaseEvent::AnalysisStarted);
    assert!(took >= 2 * long, "{took}");
}

#[test]
fn checks_go_on_during_a_pause() {
    for pause in [Pause::For(Duration::from_secs(100_000)), Pause::Manual] {
        let mut sim = Sim::releasing(pausing([Some(pause), None]), ROLLING);
        sim.failing_from = Some(3);
        sim.assert_ends(Phase::Failed, &v(1));
        assert!(sim.statuses().iter().all(|(_, weight)| *weight <= 20));
    }
}

#[test]
fn only_a_revision_within_the_window_is_gone_back_to_without_analysis() {
    for (back_to, ending) in [(2, Ending::Skipped), (1, Ending::Promoted)] {
        let mut sim = Sim::initialized(
            Rules {
                rollback_window: 1,
                ..weighted(&[50])
            },
            ROLLING,
        );
        for version in [2, 3, back_to] {
            sim.cluster.edit(v(version));
            sim.assert_ends(Phase::Succeeded, &v(version));
        }
        assert_eq!(sim.endings(), [Ending::Promoted, Ending::Promoted, ending]);

        // The revision that was rolled away from is likely to be the broken one.
        sim.cluster.edit(v(3));
        sim.assert_ends(Phase::Succeeded, &v(3));
        assert_eq!(sim.endings().last(), Some(&Ending::Promoted));
    }
}

#[test]
fn an_approval_that_is_given_twice_opens_one_step() {
    let mut sim = Sim::releasing(pausing([Some(Pause::Manual); 2]), ROLLING);
    awaits(&mut sim, Gate::Increase);
    assert_eq!(
        [(); 2].map(|()| ask(&mut sim, Approve, v(2))),
        [Answer::Accepted, Answer::NotAwaited]
    );
    awaits(&mut sim, Gate::Promotion);
}

#[test]
fn a_retry_with_no_target_is_refused_and_not_lost() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    sim.cluster.delete_target();
    sim.assert_ends(Phase::Failed, &v(1));
    assert_eq!(ask(&mut sim, Retry, v(2)), Answer::NothingToRetry);
}

#[test]
fn a_retry_that_was_accepted_waits_for_a_target_that_has_gone_since() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.failing_from = Some(0);
    sim.reach("Withdrawing");
    sim.clear_failures();
    assert_eq!(ask(&mut sim, Retry, v(2)), Answer::Accepted);
    sim.cluster.delete_target();
    sim.assert_ends(Phase::Failed, &v(1));
    sim.cluster.edit(v(2));
    sim.assert_ends(Phase::Succeeded, &v(2));
}
