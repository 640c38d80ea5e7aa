//! Two processes: a leader and its standby, or two shards. `checks::writers` judges each of their writes.

use std::time::Duration;

use serin_api::{Action, Kind, crd};

use super::{NOW, assert_no_breach, seconds};
use crate::{
    run::Report,
    scenario::{Act::*, App, Defect, Operators, Trigger::*},
};

const REPLICAS: App = App {
    operators: Operators::Replicas,
    ..App::PLAIN
};

const SHARDS: App = App {
    operators: Operators::Shards,
    ..App::PLAIN
};

#[track_caller]
fn assert_occurred(report: &Report, category: &'static str, name: &str) {
    assert!(
        report.coverage.has(category, name),
        "{category}: {name}\n{}",
        report.trace
    );
}

#[test]
fn a_leader_that_is_frozen_past_its_lease_writes_nothing_when_it_thaws() {
    let script = [
        (Rest, SetImage("v2".into())),
        (Stage("Analysing", seconds(9)), FreezeProcess(seconds(20))),
    ];
    let report = assert_no_breach(REPLICAS, &script);
    assert_occurred(&report, "elections", "Deposed");
    assert_occurred(&report, "other endings", "Promoted");
}

#[test]
fn a_standby_rolls_back_in_time_while_the_leader_stays_away() {
    for absence in [Crash(seconds(300)), FreezeProcess(seconds(300))] {
        let script = [
            (Rest, SetImage("v2".into())),
            (Stage("Analysing", seconds(2)), absence),
            (NOW, Request(Action::Abort)),
        ];
        let report = assert_no_breach(REPLICAS, &script);
        assert_occurred(&report, "rollbacks that were timed", "Abort");
        assert_occurred(&report, "rollbacks", "Requested");
    }
}

#[test]
fn a_canary_that_moves_to_another_shard_in_any_stage_is_promoted_there() {
    for stage in ["Starting", "Analysing", "Promoting", "Withdrawing"] {
        let script = [(Rest, SetImage("v2".into())), (Stage(stage, Duration::ZERO), MoveShard)];
        assert_occurred(&assert_no_breach(SHARDS, &script), "other endings", "Promoted");
    }
}

#[test]
fn a_shard_that_has_yet_to_see_a_canary_leave_does_not_undo_the_other_shards_rollback() {
    let script = [
        (Rest, SetImage(Defect::FailsChecks.append_to("v2"))),
        (Stage("Analysing", seconds(1)), DelayWatch(crd::CANARY, seconds(120))),
        (NOW, MoveShard),
        (NOW, Request(Action::Abort)),
    ];
    let report = assert_no_breach(SHARDS, &script);
    let (_, after) = report.trace.split_once("ACT MoveShard").unwrap();
    let route_writes = after.matches("writes TraefikService").count();
    assert_eq!(route_writes, 1, "\n{}", report.trace);
}

#[test]
fn a_shard_whose_watch_of_the_target_is_behind_does_not_take_a_release_for_reverted() {
    let second_shard_lags = [
        (Rest, MoveShard),
        (Rest, DelayWatch(Kind::DEPLOYMENT, seconds(60))),
        (NOW, MoveShard),
    ];
    let release = [
        (NOW, SetImage("v2".into())),
        (Stage("Analysing", seconds(1)), MoveShard),
    ];
    let report = assert_no_breach(SHARDS, &[&second_shard_lags[..], &release].concat());
    assert!(!report.trace.contains("Reverted"), "\n{}", report.trace);
}
