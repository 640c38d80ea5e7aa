//! Jobs whose calls fail.

use serin_api::Kind;

use super::{NOW, assert_no_breach, image, seconds};
use crate::scenario::{
    Act::{self, *},
    App, Operators,
    Trigger::{self, *},
};

#[track_caller]
fn assert_promoted(script: &[(Trigger, Act)]) {
    let app = App {
        has_jobs: true,
        ..App::PLAIN
    };
    let report = assert_no_breach(app, script);
    assert!(report.coverage.has("other endings", "Promoted"), "{}", report.trace);
}

#[test]
fn a_job_that_could_not_be_created_is_not_failed_by_a_long_crash() {
    assert_promoted(&[
        (Rest, Refuse(Kind::JOB, seconds(20))),
        (NOW, image("v2")),
        (After(seconds(18)), Crash(seconds(300))),
    ]);
}

#[test]
fn a_job_that_could_not_be_created_is_not_failed_by_a_long_outage() {
    assert_promoted(&[
        (Rest, Refuse(Kind::JOB, seconds(20))),
        (NOW, image("v2")),
        (After(seconds(18)), Outage(seconds(300))),
    ]);
}

#[test]
fn a_new_leader_whose_watch_is_behind_does_not_take_a_job_for_deleted() {
    let app = App {
        has_jobs: true,
        operators: Operators::Replicas,
        ..App::PLAIN
    };
    let script = [
        (Rest, DelayStandbysWatch(Kind::JOB, seconds(60))),
        (NOW, image("v2")),
        (Stage("Analysing", seconds(3)), Crash(seconds(100))),
    ];
    let report = assert_no_breach(app, &script);
    assert!(report.coverage.has("other endings", "Promoted"), "{}", report.trace);
}

#[test]
fn a_create_that_lands_after_its_job_has_ended_does_not_run_it_again() {
    assert_promoted(&[(Rest, DelayCall("create", Kind::JOB, seconds(35))), (NOW, image("v2"))]);
}

#[test]
fn a_late_create_of_an_earlier_process_does_not_run_a_job_again() {
    assert_promoted(&[
        (Rest, DelayCall("create", Kind::JOB, seconds(35))),
        (NOW, image("v2")),
        (Stage("Analysing", seconds(1)), Crash(seconds(1))),
    ]);
}
