//! Group releases, with a crash after each write in turn, and in their known races.

use std::time::Duration;

use serin_api::{Action, Kind, crd};
use serin_promises::Side;

use super::{NOW, assert_no_breach};
use crate::{
    faults::FaultSchedule,
    run::run,
    scenario::{
        Act::{self, *},
        App, Defect, GroupFixture, Routing, Scenario,
        Trigger::*,
    },
};

/// `api` and then `web`, under a cap that is smaller than the two.
const APP: App = App {
    replicas: 1,
    group_fixture: Some(GroupFixture {
        waves: [Some(2), Some(1), None],
        cap: 1,
    }),
    ..App::PLAIN
};

/// Longer than the time for which a group waits for more changes (`settle`).
const DOWNTIME: Duration = Duration::from_secs(15);

fn sync(api: &str, web: &str) -> Act {
    Sync(vec![("api", api.to_owned()), ("web", web.to_owned())])
}

fn assert_ending_after_a_crash_at_any_write(web: &str, ending: &str) {
    let crashes = (0..).take_while(|writes| {
        let report = assert_no_breach(APP, &[(Rest, CrashAfter(*writes, DOWNTIME)), (Rest, sync("v2", web))]);
        assert!(
            report.coverage.has("endings of a Rollout", ending),
            "after write {writes}:\n{}",
            report.trace
        );
        assert!(report.coverage.has("compared with what a sync applied", "rests"));
        report.trace.contains(&format!("down for {DOWNTIME:?}"))
    });
    assert!(crashes.count() > 30);
}

#[test]
fn all_are_promoted_whichever_write_a_crash_follows() {
    assert_ending_after_a_crash_at_any_write("v2", "Promoted");
}

#[test]
fn none_is_promoted_whichever_write_a_crash_follows() {
    assert_ending_after_a_crash_at_any_write(&Defect::FailsChecks.append_to("v2"), "Failed");
}

#[test]
fn a_member_that_votes_to_abort_after_a_commit_that_it_has_yet_to_see_is_still_promoted() {
    // The commit is stored, but neither its reply nor its event arrives.
    let hide_commit = [
        DelayWatch(crd::ROLLOUT, DOWNTIME),
        DelayCall("update", crd::ROLLOUT, Duration::from_millis(1)),
    ];
    let mut script = vec![(Rest, sync("v2", "v2"))];
    script.extend([Passed(Duration::ZERO), NOW].into_iter().zip(hide_commit));
    script.push((After(Duration::from_millis(100)), SetImage("v3".into())));
    let report = assert_no_breach(APP, &script);
    assert!(
        report.coverage.has("members", "objected after they had passed"),
        "{}",
        report.trace
    );
}

#[test]
fn a_rollout_that_is_deleted_at_any_point_strands_no_member() {
    for writes in 0..24 {
        let report = assert_no_breach(
            APP,
            &[
                (Rest, sync("v2", "v2")),
                (Progress(writes, Duration::ZERO), DeleteRollout),
            ],
        );
        assert!(
            report
                .trace
                .trim_end()
                .rsplit("REST ")
                .next()
                .is_some_and(|last| last.starts_with("Succeeded"))
        );
    }
}

#[test]
fn workers_that_vote_to_abort_stay_until_the_primary_has_its_pods_back() {
    let group_fixture = Some(GroupFixture {
        waves: [Some(1), Some(2), None],
        cap: 0,
    });
    let app = App {
        replicas: 3,
        group_fixture,
        ..App::PLAIN
    }
    .by_pods(Routing::Workers);
    let script = vec![
        (Rest, sync("v2", "v2")),
        (Passed(Duration::from_secs(1)), SetImage("v3".into())),
    ];
    let report = run(
        &Scenario {
            seed: 0,
            app,
            script,
            fault_schedule: FaultSchedule::default(),
        },
        true,
    );
    assert!(
        report.breach.is_none() && report.coverage.has("members", "objected after they had passed"),
        "{}",
        report.trace
    );
}

#[test]
fn a_stateful_set_that_skips_its_analysis_fails_the_others_if_its_pods_cannot_start() {
    let app = App {
        replicas: 3,
        skips_analysis: true,
        ..APP
    }
    .by_pods(Routing::InPlace);
    for (web, ending) in [
        (Defect::NeverReady.append_to("v2"), "Failed"),
        ("v2".to_owned(), "Promoted"),
    ] {
        let script = vec![(Rest, sync("v2", &web))];
        let report = run(
            &Scenario {
                seed: 0,
                app: app.clone(),
                script,
                fault_schedule: FaultSchedule::default(),
            },
            true,
        );
        assert!(
            report.breach.is_none() && report.coverage.has("endings of a Rollout", ending),
            "{}",
            report.trace
        );
    }
}

#[test]
fn promote_excuses_a_stateful_set_with_a_pod_down_from_showing_a_new_one() {
    let app = App {
        replicas: 3,
        skips_analysis: true,
        ..APP
    }
    .by_pods(Routing::InPlace);
    let script = vec![
        (Rest, sync("v2", "v2")),
        // Long enough for the status to show the eviction, and too short for the pod to be back.
        (Stage("Starting", Duration::ZERO), Crash(Duration::from_secs(5))),
        (NOW, Evict(Side::Stable, 1)),
        (NOW, Request(Action::Promote)),
    ];
    // How soon the pod is back differs from seed to seed.
    let was_forced = [0, 1, 2, 3, 4, 5].map(|seed| {
        let report = run(
            &Scenario {
                seed,
                app: app.clone(),
                script: script.clone(),
                fault_schedule: FaultSchedule::default(),
            },
            true,
        );
        assert!(
            report.breach.is_none() && report.coverage.has("endings of a Rollout", "Promoted"),
            "{}",
            report.trace
        );
        report.trace.contains(r#""orders":["Skip","Force"]"#)
    });
    assert!(was_forced.contains(&true));
}

#[test]
fn no_member_is_promoted_while_a_list_keeps_the_change_of_another_from_view() {
    let bad = Defect::FailsChecks.append_to("v2");
    let script = [
        (Rest, HangList(Kind::DEPLOYMENT, Duration::from_secs(120))),
        (NOW, BreakWatch(Kind::DEPLOYMENT)),
        (Rest, sync("v2", &bad)),
    ];
    let report = assert_no_breach(APP, &script);
    assert!(
        report.trace.contains("the list of deployments hangs"),
        "{}",
        report.trace
    );
    assert!(report.coverage.has("compared with what a sync applied", "rests"));
}

#[test]
fn a_group_that_waits_for_a_list_does_not_take_and_give_up_its_slots_without_end() {
    let script = [
        (Rest, HangList(Kind::DEPLOYMENT, Duration::from_secs(120))),
        (NOW, sync("v2", "v2")),
        (After(Duration::from_secs(2)), BreakWatch(Kind::DEPLOYMENT)),
        (NOW, Evict(Side::Stable, 1)),
        (After(Duration::from_secs(1)), Freeze),
        (After(Duration::from_secs(40)), Unfreeze),
    ];
    assert_no_breach(APP, &script);
}

#[test]
fn no_member_is_promoted_while_a_stalled_watch_hides_a_change_of_another() {
    let app = App {
        skips_analysis: true,
        replicas: 2,
        ..APP
    };
    let script = [
        (Rest, DelayWatch(Kind::DEPLOYMENT, Duration::from_secs(90))),
        (NOW, sync(&Defect::FailsChecks.append_to("v2"), "v2")),
    ];
    let report = assert_no_breach(app.by_pods(Routing::InPlace), &script);
    assert!(
        !report.coverage.has("stages of a Rollout", "Promoting"),
        "\n{}",
        report.trace
    );
}
