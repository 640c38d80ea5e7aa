//! Others who act between a decision and its writes.

use std::time::Duration;

use serin_api::{Action, Kind, crd};
use serin_promises::Side;

use super::{NOW, assert_no_breach, assert_no_excuse, image, seconds};
use crate::{
    faults::FaultSchedule,
    model::{objects::ROUTE, policies::Refusal},
    run::run,
    scenario::{Act::*, App, Defect, Operators, Routing, Scenario, Trigger::*},
};

#[test]
fn a_step_is_not_sent_to_pods_that_the_watch_has_shown_to_fail_since_they_were_confirmed() {
    let slow_confirmation = (
        Stage("Analysing", seconds(1)),
        DelayReply("get", Kind::DEPLOYMENT, seconds(8)),
    );
    let eviction = (After(seconds(16)), Evict(Side::Candidate, 2));
    assert_no_excuse(App::PLAIN, &[(Rest, image("v2")), slow_confirmation, eviction]);
}

#[test]
fn workers_that_are_handed_back_keep_their_pods_until_their_primary_has_gone() {
    let app = App {
        has_autoscaler: true,
        reverts: true,
        replicas: 3,
        ..App::PLAIN
    };
    let slow_end = (
        Stage("Terminating", Duration::ZERO),
        Refuse(Kind::CONTROLLER_REVISION, seconds(60)),
    );
    assert_no_excuse(app.by_pods(Routing::Workers), &[(Rest, DeleteCanary), slow_end]);
}

#[test]
fn a_route_that_its_user_has_reset_is_not_split_again_for_a_primary_that_has_gone_unseen() {
    let app = App {
        routing: Routing::UsersRoute,
        ..App::PLAIN
    };
    let script = [
        (Rest, image("v2")),
        (
            Stage("Analysing", seconds(3)),
            DelayWatch(Kind::DEPLOYMENT, seconds(20)),
        ),
        // The repair of the main Service would read the primary.
        (NOW, DelayWatch(Kind::SERVICE, seconds(20))),
        (NOW, DeletePrimary),
        (NOW, ApplyOthers(6)),
    ];
    assert_no_excuse(app, &script);
}

#[test]
fn keda_is_not_paused_while_the_pods_that_it_started_are_the_only_ones() {
    let app = App {
        has_autoscaler: true,
        uses_keda: true,
        ..App::PLAIN
    };
    let script = [
        (Rest, image("v2")),
        (
            Stage("Withdrawing", Duration::ZERO),
            Refuse(Kind::SCALED_OBJECT, seconds(60)),
        ),
        (After(seconds(58)), Crash(seconds(5))),
        (NOW, DeletePrimary),
    ];
    assert_no_excuse(app, &script);
}

#[test]
fn a_pause_of_keda_that_timed_out_cannot_land_once_its_pods_stand_in_for_a_deleted_primary() {
    let app = App {
        has_autoscaler: true,
        uses_keda: true,
        ..App::PLAIN
    };
    let script = [
        (Rest, image("v2")),
        (
            Stage("Withdrawing", Duration::ZERO),
            DelayCall("patch", Kind::SCALED_OBJECT, seconds(20)),
        ),
        // After the drain, between that pause and the scaling of the target.
        (After(Duration::from_millis(5090)), DeletePrimary),
    ];
    let trace = assert_no_excuse(app, &script).trace;
    let is_fence = |line: &str| line.contains("writes ScaledObject web ") && line.contains("recalled-for");
    assert!(trace.lines().any(is_fence), "{trace}");
}

#[test]
fn a_pool_keeps_the_pods_that_its_autoscaler_has_added_in_place_of_a_deleted_primarys() {
    let app = App {
        has_autoscaler: true,
        ..App::PLAIN
    };
    let script = [
        (Rest, image("v2")),
        (Stage("Promoting", Duration::ZERO), Crash(seconds(60))),
        (NOW, ApplyOthers(7)),
        (NOW, DeletePrimary),
    ];
    assert_no_excuse(app.by_pods(Routing::Endpoints), &script);
}

#[test]
fn pods_above_the_ceiling_stay_while_they_stand_in_for_a_stalled_primary() {
    let app = App {
        replicas: 3,
        ceiling: Some(1),
        ..App::PLAIN
    };
    let script = [
        (Rest, image(&Defect::NeverReadyAsPrimary.append_to("v2"))),
        (Rest, Crash(seconds(20))),
        (NOW, Apply(Defect::NeverReadyAsPrimary.append_to("v2"))),
    ];
    assert_no_excuse(app, &script);
}

#[test]
fn a_daemon_set_is_let_go_although_its_canary_was_deleted_while_the_operator_was_down() {
    let app = App {
        has_webhook: true,
        ..App::PLAIN
    };
    assert_no_excuse(app.as_daemon_set(), &[(Rest, Crash(seconds(60))), (NOW, DeleteCanary)]);
}

#[test]
fn a_deletion_waits_until_the_stateful_set_that_it_holds_can_be_read() {
    let script = [
        (Rest, Crash(seconds(10))),
        (NOW, SetPolicy(Refusal::Forbidden, Kind::STATEFUL_SET, seconds(60))),
        (NOW, DeleteCanary),
        (After(seconds(30)), Crash(seconds(60))),
    ];
    assert_no_excuse(App::PLAIN.by_pods(Routing::InPlace), &script);
}

#[test]
fn a_new_leader_does_not_take_replicas_that_were_moved_for_added_ones() {
    let app = App {
        replicas: 3,
        operators: Operators::Replicas,
        ..App::PLAIN
    };
    let script = [
        (Rest, image("v2")),
        (
            Stage("Analysing", Duration::ZERO),
            DelayStandbysWatch(Kind::DEPLOYMENT, seconds(40)),
        ),
        (After(seconds(9)), Crash(seconds(100))),
    ];
    let report = assert_no_excuse(app.by_pods(Routing::Workers), &script);
    assert!(!report.trace.contains(r#""size":5"#), "{}", report.trace);
}

#[test]
fn a_new_leader_with_an_old_view_of_the_canary_does_not_take_a_promoted_stateful_set_back() {
    let app = App {
        operators: Operators::Replicas,
        ..App::PLAIN
    };
    let script = [
        (Rest, image("v2")),
        (
            Stage("Analysing", seconds(1)),
            DelayStandbysWatch(crd::CANARY, seconds(180)),
        ),
        (Stage("Resting", Duration::ZERO), Crash(seconds(120))),
    ];
    assert_no_excuse(app.by_pods(Routing::InPlace), &script);
}

#[test]
fn a_controllers_answer_to_a_fence_does_not_undo_it() {
    let app = App {
        has_autoscaler: true,
        ..App::PLAIN
    };
    let script = vec![
        (Rest, image("v2")),
        (Stage("Analysing", seconds(12)), Request(Action::Abort)),
        (After(seconds(1)), Request(Action::Retry)),
    ];
    // The rate limit leaves the controller time to answer, and each seed gives it other delays.
    for seed in 0..8 {
        let scenario = Scenario {
            seed,
            app: app.clone().by_pods(Routing::Endpoints),
            script: script.clone(),
            fault_schedule: FaultSchedule::default().with_low_rate(),
        };
        let report = run(&scenario, true);
        let is_fence_of_target =
            |line: &&str| line.contains("writes Deployment web @") && line.contains(r#"recalled-for":""#);
        let fences = report.trace.lines().filter(is_fence_of_target).count();
        assert!(
            report.breach.is_none() && (1..=3).contains(&fences),
            "{fences} fences\n{}",
            report.trace
        );
    }
}

#[test]
fn keda_is_not_paused_until_traffic_has_drained_from_the_pods_that_it_started() {
    let app = App {
        has_autoscaler: true,
        uses_keda: true,
        ..App::PLAIN
    };
    let script = [
        (Rest, image("v2")),
        (
            Stage("Withdrawing", Duration::ZERO),
            Refuse(Kind::SCALED_OBJECT, seconds(60)),
        ),
        (After(seconds(58)), Crash(seconds(5))),
        (NOW, EditRoute(70)),
    ];
    assert_no_excuse(app, &script);
}

#[test]
fn a_promotion_waits_for_an_edit_of_the_config_that_a_new_pod_has_read() {
    let script = [
        (Rest, image("v2")),
        (
            Stage("Analysing", seconds(12)),
            DelayWatch(Kind::CONFIG_MAP, seconds(60)),
        ),
        (NOW, Configure("c2".into())),
        (NOW, Evict(Side::Candidate, 4)),
    ];
    assert_no_excuse(
        App {
            has_config: true,
            ..App::PLAIN
        },
        &script,
    );
}

#[test]
fn pods_that_started_under_a_config_that_has_been_put_back_are_not_analysed() {
    let script = [
        (Rest, Freeze),
        (NOW, Configure("c2".into())),
        (After(seconds(20)), Apply("v1".into())),
        (After(seconds(20)), Apply("v2".into())),
        (After(seconds(20)), Configure("c1".into())),
        (After(seconds(20)), Unfreeze),
    ];
    assert_no_excuse(
        App {
            has_config: true,
            ..App::PLAIN
        },
        &script,
    );
}

#[test]
fn a_promotion_waits_quietly_while_its_config_may_not_be_read() {
    let refusal = SetPolicy(Refusal::Forbidden, Kind::CONFIG_MAP, seconds(200));
    let script = [(Rest, image("v2")), (Stage("Analysing", seconds(1)), refusal)];
    let trace = assert_no_excuse(
        App {
            has_config: true,
            ..App::PLAIN
        },
        &script,
    )
    .trace;
    let reports = trace.matches("settings cannot be read").count();
    assert!(
        (1..=3).contains(&reports) && trace.contains("REST Succeeded"),
        "\n{trace}"
    );
}

#[test]
fn a_run_starts_again_if_its_pods_have_read_a_config_that_was_put_back_during_a_suspension() {
    let script = [
        (Rest, image("v2")),
        (Stage("Analysing", seconds(1)), Suspend),
        (After(seconds(1)), Configure("c2".into())),
        (After(seconds(1)), Evict(Side::Candidate, 4)),
        (After(seconds(20)), Configure("c1".into())),
        (After(seconds(1)), Resume),
    ];
    let trace = assert_no_excuse(
        App {
            has_config: true,
            ..App::PLAIN
        },
        &script,
    )
    .trace;
    assert!(trace.contains("REST Succeeded"), "\n{trace}");
}

#[test]
fn a_new_leader_does_not_take_a_target_that_it_has_yet_to_see_for_deleted() {
    let script = [
        (Rest, DeleteTarget),
        (Rest, DelayStandbysWatch(Kind::DEPLOYMENT, seconds(60))),
        (NOW, Apply("v2".into())),
        (Stage("Starting", seconds(1)), Crash(seconds(120))),
    ];
    let trace = assert_no_excuse(
        App {
            operators: Operators::Replicas,
            ..App::PLAIN
        },
        &script,
    )
    .trace;
    assert!(trace.contains("REST Succeeded"), "\n{trace}");
}

#[test]
fn a_new_leader_with_an_old_view_of_the_primary_releases_a_return_to_the_revision_before() {
    let script = [
        (Rest, image("v2")),
        (
            Stage("Analysing", seconds(1)),
            DelayStandbysWatch(Kind::DEPLOYMENT, seconds(180)),
        ),
        (Stage("Resting", seconds(1)), Crash(seconds(200))),
        (NOW, image("v1")),
    ];
    assert_no_excuse(
        App {
            operators: Operators::Replicas,
            ..App::PLAIN
        },
        &script,
    );
}

#[test]
fn a_hand_back_moves_a_route_that_the_watch_has_yet_to_show() {
    let script = [
        (Rest, DelayCall("create", ROUTE, Duration::from_millis(100))),
        (NOW, DeleteRoute),
        (After(Duration::from_millis(60)), DelayWatch(ROUTE, seconds(60))),
        (NOW, DeleteCanary),
    ];
    assert_no_breach(
        App {
            reverts: true,
            ..App::PLAIN
        },
        &script,
    );
}
