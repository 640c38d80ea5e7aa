//! Secrets that must reach the primary when no release can promote them, even with a crash after any write.

use std::time::Duration;

use serin_api::Kind;

use super::{NOW, assert_no_breach};
use crate::{
    model::policies::Refusal,
    scenario::{
        Act::{self, *},
        App, DEADLINE, Defect, Routing,
        Trigger::{self, *},
    },
};

const APP: App = App {
    has_config: true,
    config_is_secret: true,
    ..App::PLAIN
};

/// Runs `script`, and requires that the primary's pods end up ready with `image` and `content`. Returns the trace.
#[track_caller]
fn assert_primary_ends_with(app: &App, script: &[(Trigger, Act)], image: &str, content: &str) -> String {
    let report = assert_no_breach(app.clone(), script);
    let served = format!("SERVED {:?}", vec![(image, content); app.replicas as usize]);
    let last = report.trace.lines().rfind(|line| line.contains("SERVED"));
    assert!(last.is_some_and(|line| line.ends_with(&served)), "\n{}", report.trace);
    report.trace
}

fn failure() -> (Trigger, Act) {
    (Rest, SetImage(Defect::FailsChecks.append_to("v2")))
}

#[test]
fn a_history_that_may_not_be_read_is_reported_once_a_secret_has_changed() {
    let forbidden = SetPolicy(Refusal::Forbidden, Kind::CONTROLLER_REVISION, Duration::from_secs(120));
    let script = [failure(), (Rest, forbidden), (NOW, Configure("c2".into()))];
    let trace = assert_primary_ends_with(&APP, &script, "v1", "c2");
    assert!(trace.contains("the promoted revision cannot be read"), "{trace}");
}

#[test]
fn a_rotated_password_reaches_the_primary_at_rest_mid_release_and_after_a_failure() {
    let rotation = |trigger| (trigger, Rotate("c2".into()));
    for routing in [
        Routing::Weighted,
        Routing::BlueGreen,
        Routing::Endpoints,
        Routing::Workers,
    ] {
        let app = App {
            routing,
            has_service: routing.has_services(),
            recreates: routing == Routing::Weighted,
            ..APP
        };
        assert_primary_ends_with(&app, &[rotation(Rest)], "v1", "c2");
        assert_primary_ends_with(&app, &[failure(), rotation(Rest)], "v1", "c2");
        for stage in ["Analysing", "Promoting"] {
            assert_primary_ends_with(
                &app,
                &[
                    (Rest, SetImage("v2".into())),
                    rotation(Stage(stage, Duration::from_secs(1))),
                ],
                "v2",
                "c2",
            );
        }
    }
}

#[test]
fn a_later_secret_reaches_the_promoted_template_whichever_write_a_crash_follows() {
    let (app, downtime) = (App { recreates: true, ..APP }, 2 * DEADLINE);
    let crashes = (0..).take_while(|writes| {
        let script = [
            failure(),
            (Rest, CrashAfter(*writes, downtime)),
            (Rest, Configure("c2".into())),
        ];
        assert_primary_ends_with(&app, &script, "v1", "c2").contains(&format!("down for {downtime:?}"))
    });
    assert!(crashes.count() > 5);
}

#[test]
fn a_secret_that_fails_with_its_template_or_starts_no_pod_does_not_stay_on_the_primary() {
    assert_primary_ends_with(
        &APP,
        &[(Rest, Configure("c2".into())), (After(Duration::ZERO), failure().1)],
        "v1",
        "c1",
    );
    assert_primary_ends_with(
        &APP,
        &[failure(), (Rest, Configure(Defect::NeverReady.append_to("c2")))],
        "v1",
        "c1",
    );
}

#[test]
fn a_restart_reads_a_secret_only_if_it_has_changed() {
    let crash = (Rest, Crash(Duration::from_secs(5)));
    let is_read_after_restart = |trace: String| {
        let (_, after) = trace.split_once("starts again").unwrap();
        after.contains("Operator reads Secret")
    };
    let trace = assert_primary_ends_with(&APP, std::slice::from_ref(&crash), "v1", "c1");
    assert!(!is_read_after_restart(trace));

    let edit = (After(Duration::ZERO), Configure("c2".into()));
    assert!(is_read_after_restart(assert_primary_ends_with(
        &APP,
        &[crash, edit],
        "v1",
        "c2"
    )));
}

#[test]
fn a_secret_that_fails_while_the_spec_is_invalid_is_not_handed_back() {
    let app = App { reverts: true, ..APP };
    let script = [
        (Rest, Configure(Defect::NeverReady.append_to("c2"))),
        (Stage("Starting", Duration::from_secs(1)), BreakSpec),
        (Rest, DeleteCanary),
    ];
    assert_no_breach(app, &script);
}
