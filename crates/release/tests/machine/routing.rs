//! A/B tests, mirrors, cookies, and routers that report whether they accept a route.

use serin_api::{
    Exposure, Lag, Objection, Percent, Rules, Side,
    Split::{self, Matched, Mirrored},
    resources::Phase::{Failed, Succeeded},
};
use serin_release::{Cause, Ending, Gate, Pinning, ReleaseEvent, WaitReason};

use crate::{
    capacity::scaled,
    cluster::v,
    deployment::NEVER,
    sim::{DEADLINE, DRAIN, INTERVAL, RECREATE, ROLLING, Sim, ab_test, blue_green, mirrored, weighted},
};

const REST: Split = Split::AT_REST;

fn at(weight: u32) -> Split {
    Split::Weighted(weight.into())
}

/// The splits of a release that is promoted.
fn splits(mut sim: Sim) -> Vec<Split> {
    sim.assert_ends(Succeeded, &v(2));
    let mut splits: Vec<_> = sim.stored.iter().filter_map(|(_, state)| state.split()).collect();
    splits.dedup();
    splits
}

fn reach(sim: &mut Sim, split: Split) {
    sim.run_until(|sim| sim.state.split() == Some(split) && sim.cluster.matches(split));
}

#[test]
fn an_ab_test_gives_the_candidate_only_matching_requests_until_it_has_passed() {
    assert_eq!(
        splits(Sim::releasing(ab_test(2), ROLLING)),
        [REST, Matched(Percent::ALL), REST]
    );
    assert_eq!(
        splits(Sim::releasing(ab_test(2), RECREATE)),
        [REST, Matched(Percent::ALL), Split::Evacuated, REST]
    );
}

#[test]
fn weights_beside_a_match_stay_within_it_and_only_they_are_shown() {
    let rules = Rules {
        exposure: Exposure::Matching,
        ..weighted(&[20, 50])
    };
    assert_eq!(
        splits(Sim::releasing(rules.clone(), ROLLING)),
        [REST, Matched(20.into()), Matched(50.into()), REST]
    );
    for (rules, weight, shown) in [(rules, 20, 20), (ab_test(1), 100, 0)] {
        let mut sim = Sim::releasing(rules, ROLLING);
        reach(&mut sim, Matched(weight.into()));
        assert_eq!(sim.state.shown_weight().get(), shown);
    }
}

#[test]
fn a_mirror_comes_before_the_first_weight_or_the_switch() {
    assert_eq!(
        splits(Sim::releasing(mirrored(weighted(&[20])), ROLLING)),
        [REST, Mirrored, at(20), REST]
    );
    assert_eq!(
        splits(Sim::releasing(mirrored(blue_green(2)), ROLLING)),
        [REST, Mirrored, at(100), REST]
    );
}

#[test]
fn a_candidate_that_fails_on_copies_never_answers_a_request() {
    let mut sim = Sim::releasing(mirrored(weighted(&[20])), ROLLING);
    sim.failing_from = Some(0);
    sim.assert_ends(Failed, &v(1));
    assert!(
        sim.stored
            .iter()
            .all(|(_, state)| !state.split().unwrap().exposes_candidate())
    );
}

#[test]
fn the_gate_for_a_mirror_covers_the_first_weight_and_no_other() {
    let mut sim = Sim::releasing(mirrored(weighted(&[20, 40])), ROLLING);
    sim.gates = vec![Gate::Increase];
    reach(&mut sim, Mirrored);
    sim.closed_gates = vec![Gate::Increase];
    sim.run_for(5 * INTERVAL);
    assert_eq!(sim.state.split(), Some(at(20)));
}

#[test]
fn matching_requests_leave_a_candidate_that_has_no_pods() {
    let mut sim = Sim::releasing(ab_test(9), ROLLING);
    reach(&mut sim, Matched(Percent::ALL));
    sim.cluster.crash_pods(Side::Candidate, 4, NEVER);
    sim.run_for(2);
    assert!(sim.cluster.matches(REST));
}

#[test]
fn an_autoscaled_candidate_has_the_pods_for_its_copies_and_for_all_whom_it_may_match_or_keep() {
    let copies = Rules {
        mirror: Some(50.into()),
        ..mirrored(weighted(&[20]))
    };
    for (rules, split, pods) in [
        (copies, Mirrored, 5),
        (ab_test(2), Matched(Percent::ALL), 10),
        (
            Rules {
                exposure: Exposure::Sticky,
                ..weighted(&[20])
            },
            at(20),
            10,
        ),
    ] {
        let mut sim = scaled(rules);
        reach(&mut sim, split);
        assert_eq!(sim.cluster.observe_candidate().capacity.ready, pods);
    }
}

#[test]
fn clients_are_pinned_only_while_their_run_has_a_share_and_is_under_test() {
    let mut sim = Sim::releasing(
        Rules {
            exposure: Exposure::Sticky,
            return_step: 50.into(),
            ..weighted(&[20])
        },
        RECREATE,
    );
    sim.assert_ends(Succeeded, &v(2));
    sim.cluster.edit(v(3));
    reach(&mut sim, at(20));
    let mut pinnings: Vec<_> = sim
        .stored
        .iter()
        .map(|(_, state)| (state.split().unwrap(), state.pinning()))
        .collect();
    pinnings.dedup();
    let (active, over) = (|run| Some(Pinning::Active(run)), Some(Pinning::Over(2)));
    assert_eq!(
        pinnings,
        [
            (REST, None),
            (at(20), active(2)),
            (Split::Evacuated, over),
            (at(50), over),
            (REST, over),
            (at(20), active(3))
        ]
    );
}

#[test]
fn no_step_is_taken_or_timed_while_the_router_objects() {
    let mut sim = Sim::releasing(weighted(&[20, 40]), ROLLING);
    sim.reach_weight(20);
    sim.run_for(INTERVAL / 2);
    sim.objection = Some(Objection::Pending("no".into()));
    sim.run_for(3 * INTERVAL);
    assert_eq!(
        (sim.state.split(), sim.waits_on()),
        (Some(at(20)), Some(WaitReason::Acceptance))
    );

    // A repair is a new route, which the router has not accepted either.
    sim.cluster.drift(0.into());
    sim.run_for(INTERVAL);
    assert_eq!(
        (sim.cluster.routed, sim.state.route.unwrap().since),
        (Some(20.into()), None)
    );
    sim.objection = None;
    sim.assert_ends(Succeeded, &v(2));
}

#[test]
fn a_route_that_is_never_accepted_fails_the_run_and_the_rollback_does_not_wait() {
    let mut sim = Sim::releasing(weighted(&[20]), ROLLING);
    sim.objection = Some(Objection::Pending("no listener".into()));
    sim.assert_ends(Failed, &v(1));
    let ending = Ending::Failed(Cause::Unaccepted("no listener".into()));
    let began = sim.time_of(&ReleaseEvent::Withdrawing(ending.clone()));
    assert_eq!(began, sim.time_of(&ReleaseEvent::AnalysisStarted) + DEADLINE);
    assert!(sim.time_of(&ReleaseEvent::Ended(ending)) <= began + DRAIN + 2);
}

#[test]
fn after_a_promotion_the_candidates_pods_wait_for_the_router_but_not_for_ever() {
    let mut sim = Sim::releasing(weighted(&[20]), ROLLING);
    sim.run_until(|sim| sim.cluster.observe_stable().revision == Some(v(2)));
    sim.objection = Some(Objection::Pending("no".into()));
    sim.assert_ends(Succeeded, &v(2));
    let began = sim.time_of(&ReleaseEvent::Withdrawing(Ending::Promoted));
    assert!(sim.time_of(&ReleaseEvent::Ended(Ending::Promoted)) >= began + DEADLINE + DRAIN);
}

#[test]
fn a_refusal_of_a_step_ends_the_run_at_once() {
    let mut sim = Sim::releasing(weighted(&[20, 40]), ROLLING);
    sim.reach_weight(20);
    sim.objection = Some(Objection::Refused("no filter".into()));
    sim.run_for(1);
    assert_eq!(sim.state.split(), Some(Split::AT_REST));
    sim.assert_ends(Failed, &v(1));
    sim.time_of(&ReleaseEvent::Ended(Ending::Failed(Cause::Unaccepted(
        "no filter".into(),
    ))));
}

#[test]
fn a_step_is_timed_from_when_a_silent_router_will_have_taken_it_up() {
    let time_at_a_step = |route| {
        let rules = weighted(&[20, 40]);
        let lag = Lag {
            route: std::time::Duration::from_secs(route),
            ..rules.lag
        };
        let mut sim = Sim::releasing(Rules { lag, ..rules }, ROLLING);
        sim.assert_ends(Succeeded, &v(2));
        sim.time_of(&ReleaseEvent::Withdrawing(Ending::Promoted)) - sim.time_of(&ReleaseEvent::AnalysisStarted)
    };
    assert_eq!(time_at_a_step(3), time_at_a_step(0) + 2 * 3);
}

#[test]
fn the_primary_is_not_updated_under_an_evacuation_that_is_refused_late() {
    let mut sim = Sim::releasing(weighted(&[20]), RECREATE);
    sim.run_until(|sim| {
        sim.state
            .route
            .is_some_and(|it| it.split == Split::Evacuated && it.since.is_some())
    });
    sim.objection = Some(Objection::Refused("no".into()));
    sim.assert_ends(Failed, &v(1));
}
