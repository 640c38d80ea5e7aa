//! Rollbacks that could be kept waiting. `checks::rollback` times each.

use std::time::Duration;

use serin_api::{Action, Kind, crd};

use super::{NOW, assert_no_excuse, image, run_script};
use crate::{
    model::objects::ROUTE,
    run::Report,
    scenario::{
        Act::{self, *},
        App, Defect, GroupFixture, Routing,
        Trigger::{self, *},
    },
};

const SECOND: Duration = Duration::from_secs(1);

/// Far longer than the monitor allows.
const HANG: Duration = Duration::from_secs(900);

/// Each kind that a release of [`app`] lists.
const LISTED: [Kind; 11] = [
    crd::CANARY,
    crd::ROLLOUT,
    crd::FREEZE,
    ROUTE,
    Kind::DEPLOYMENT,
    Kind::DAEMON_SET,
    Kind::STATEFUL_SET,
    Kind::SERVICE,
    Kind::SECRET,
    Kind::HPA,
    Kind::DISRUPTION_BUDGET,
];

fn app() -> App {
    App {
        has_config: true,
        config_is_secret: true,
        has_autoscaler: true,
        ..App::PLAIN
    }
}

/// Restarts the operator once `image` has traffic, and hangs its list of `kind`.
fn restart_in_a_release(image: String, kind: Kind) -> Vec<(Trigger, Act)> {
    vec![
        (Rest, SetImage(image)),
        (Stage("Analysing", 8 * SECOND), HangList(kind, HANG)),
        (NOW, Crash(SECOND)),
    ]
}

#[track_caller]
fn assert_timed(report: &Report, reason: &str) {
    let was_timed = report.coverage.has("rollbacks that were timed", reason) && report.trace.contains("hangs for 900s");
    assert!(report.breach.is_none() && was_timed, "\n{}", report.trace);
}

#[test]
fn a_failing_canary_is_rolled_back_after_a_restart_whichever_list_hangs() {
    for kind in LISTED {
        let report = run_script(app(), &restart_in_a_release(Defect::FailsChecks.append_to("v2"), kind));
        assert_timed(&report, "FailingChecks");
        assert_timed(&report, "Decided");
    }
}

#[test]
fn an_abort_is_carried_out_after_a_restart_whichever_list_hangs() {
    let split_by_pods = [Kind::DEPLOYMENT, Kind::SECRET].map(|kind| (app().by_pods(Routing::Endpoints), kind));
    for (app, kind) in LISTED.map(|kind| (app(), kind)).into_iter().chain(split_by_pods) {
        let mut script = restart_in_a_release("v2".into(), kind);
        script.push((After(5 * SECOND), Request(Action::Abort)));
        assert_timed(&run_script(app, &script), "Abort");
    }
}

#[test]
fn checks_that_panic_count_as_failed() {
    let report = run_script(App::PLAIN, &[(Rest, BreakChecks), (NOW, SetImage("v2".into()))]);
    assert_eq!(report.breach.as_deref(), Some("a task panicked"));
    assert!(report.coverage.has("rollbacks", "Checks"), "\n{}", report.trace);
}

#[test]
fn a_stored_time_in_the_future_does_not_keep_a_failing_canary_from_its_checks() {
    let edits = [
        r#"{"stage": {"step": {"since": "2999-01-01T00:00:00Z"}}}"#,
        r#"{"route": {"since": "2999-01-01T00:00:00Z"}}"#,
        r#"{"stage": {"run": {"warmAt": "2999-01-01T00:00:00Z"}}}"#,
    ];
    for edit in edits {
        let script = [
            (Rest, SetImage(Defect::FailsChecks.append_to("v2"))),
            (Stage("Analysing", 8 * SECOND), EditState(edit)),
        ];
        let report = run_script(App::PLAIN, &script);
        assert!(
            report.breach.is_none() && report.coverage.has("rollbacks", "Checks"),
            "\n{}",
            report.trace
        );
    }
}

#[test]
fn a_group_rolls_back_although_a_member_with_nothing_to_release_waits_for_a_list() {
    let group_fixture = Some(GroupFixture {
        waves: [Some(2), Some(1), Some(2)],
        cap: 0,
    });
    let mut script = restart_in_a_release(String::new(), ROUTE);
    script[0] = (
        Rest,
        Sync(vec![("api", "v2".into()), ("web", Defect::FailsChecks.append_to("v2"))]),
    );
    let report = run_script(
        App {
            group_fixture,
            ..App::PLAIN
        },
        &script,
    );
    let seconds_at = |text: &str| {
        let line = report.trace.lines().find(|line| line.contains(text)).expect(text);
        line.split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    let waited = seconds_at("RollingBack") - seconds_at("hangs for 900s");
    assert!(
        report.breach.is_none() && (0.0..60.0).contains(&waited),
        "\n{}",
        report.trace
    );
}

#[test]
fn a_finalizer_that_is_no_longer_wanted_is_removed_only_after_the_rollback() {
    let app = App {
        reverts: true,
        ..App::PLAIN
    };
    let script = [
        (Rest, image(&Defect::FailsChecks.append_to("v2"))),
        (Stage("Analysing", Duration::ZERO), ToggleRevert),
    ];
    let trace = assert_no_excuse(app, &script).trace;
    let (_, after_opting_out) = trace.split_once("ACT ToggleRevert").unwrap();
    let position = |text| after_opting_out.find(text).expect(text);
    assert!(
        position(r#""name":"Resting""#) < position(r#""finalizers":"#),
        "\n{trace}"
    );
}
