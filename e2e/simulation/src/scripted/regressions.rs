//! Races and bugs, each as the shortest scenario that shows it.

use std::time::Duration;

use serin_api::{Kind, crd};
use serin_promises::Side;

use super::{NOW, assert_no_breach, assert_no_excuse, image, seconds};
use crate::{
    faults::{Fault, FaultSchedule},
    model::{objects::ROUTE, policies::Refusal},
    run::run,
    scenario::{
        Act::{self, *},
        App, DRAIN, Defect, GroupFixture, Routing, Scenario,
        Trigger::{self, *},
    },
};

#[track_caller]
fn assert_no_breach_with_faults(fault_schedule: FaultSchedule, app: App, script: &[(Trigger, Act)]) {
    let report = run(
        &Scenario {
            seed: 0,
            app,
            script: script.to_vec(),
            fault_schedule,
        },
        true,
    );
    assert!(report.breach.is_none(), "\n{}", report.trace);
}

#[test]
fn a_crash_after_every_write_that_outlasts_the_deadline_fails_no_release() {
    let app = App {
        has_hooks: true,
        ..App::PLAIN
    };
    let fault_schedule = |odds| FaultSchedule::of([(Fault::LongCrash, odds)]);
    (1..=2).for_each(|odds| assert_no_breach_with_faults(fault_schedule(odds), app.clone(), &[(Rest, image("v2"))]));
}

#[test]
fn config_that_cannot_be_read_at_first_is_not_taken_for_another_revision() {
    assert_no_breach_with_faults(
        FaultSchedule::of([(Fault::Refused, 1)]),
        App {
            has_config: true,
            ..App::PLAIN
        },
        &[],
    );
}

#[test]
fn a_restart_does_not_begin_the_wait_of_a_stalled_initialization_again() {
    assert_no_breach(
        App::PLAIN,
        &[(NOW, image(&Defect::NeverReadyAsPrimary.append_to("v2")))],
    );
}

#[test]
fn a_step_sends_nothing_to_a_target_whose_deletion_the_watch_has_yet_to_show() {
    let watch_delay = (
        Stage("Analysing", seconds(1)),
        DelayWatch(Kind::DEPLOYMENT, seconds(60)),
    );
    assert_no_breach(
        App::PLAIN,
        &[
            (Rest, image("v2")),
            watch_delay,
            (After(seconds(9) + Duration::from_millis(100)), DeleteTarget),
        ],
    );
}

#[test]
fn a_rollback_sends_nothing_to_a_primary_whose_deletion_the_watch_has_yet_to_show() {
    let watch_delay = (
        Stage("Analysing", seconds(1)),
        DelayWatch(Kind::DEPLOYMENT, seconds(60)),
    );
    assert_no_breach(
        App::PLAIN,
        &[
            (Rest, image(&Defect::FailsChecks.append_to("v2"))),
            watch_delay,
            (NOW, DeletePrimary),
        ],
    );
}

#[test]
fn a_deletion_spares_a_primary_that_has_become_the_last_healthy_copy() {
    let app = App {
        reverts: true,
        routing: Routing::BlueGreen,
        ..App::PLAIN
    };
    let crash = (Stage("Terminating", Duration::ZERO), Crash(seconds(1)));
    assert_no_breach(app, &[(Rest, DeleteCanary), crash, (NOW, Evict(Side::Candidate, 2))]);
}

#[test]
fn a_deletion_does_not_finish_the_first_hand_over_to_a_primary_that_has_lost_pods() {
    for routing in [App::PLAIN.routing, Routing::BlueGreen] {
        let app = App {
            reverts: true,
            has_service: true,
            replicas: 3,
            routing,
            ..App::PLAIN
        };
        // The target is paused meanwhile, and cannot take over until its controller is seen to have noticed.
        let watch_delay = (
            Stage("Withdrawing", Duration::ZERO),
            DelayWatch(Kind::DEPLOYMENT, seconds(15)),
        );
        assert_no_breach(
            app,
            &[
                watch_delay,
                (NOW, Evict(Side::Stable, 2)),
                (After(Duration::from_millis(60)), DeleteCanary),
            ],
        );
    }
}

#[test]
fn a_delete_that_is_held_up_spares_the_primary_of_the_next_canary() {
    let delayed_call = (Rest, DelayCall("delete", Kind::DEPLOYMENT, seconds(120)));
    assert_no_breach(
        App {
            reverts: true,
            ..App::PLAIN
        },
        &[delayed_call, (NOW, DeleteCanary), (After(seconds(60)), CreateCanary)],
    );
}

#[test]
fn a_write_to_the_history_that_is_held_up_does_not_undo_a_later_one() {
    let bad = Defect::FailsChecks.append_to("v2");
    let delayed_call = (Rest, DelayCall("patch", Kind::CONTROLLER_REVISION, seconds(120)));
    assert_no_breach(
        App::PLAIN,
        &[
            (Rest, image(&bad)),
            (Rest, image("v1")),
            delayed_call,
            (NOW, image(&bad)),
        ],
    );
}

#[test]
fn a_status_write_that_is_held_up_does_not_undo_a_later_one() {
    assert_no_breach(
        App::PLAIN,
        &[
            (Rest, DelayCall("update", crd::CANARY, seconds(30))),
            (NOW, image("v2")),
        ],
    );
}

#[test]
fn a_template_is_never_saved_under_the_revision_of_the_one_before_it() {
    let script = [
        (Rest, Refuse(Kind::CONTROLLER_REVISION, seconds(10))),
        (NOW, image("v2")),
        (After(seconds(9)), DelayWatch(Kind::DEPLOYMENT, seconds(30))),
        (NOW, image(&Defect::FailsChecks.append_to("v3"))),
        (Rest, image("v2")),
        // What was saved is used only once the target has moved on.
        (Rest, image(&Defect::FailsChecks.append_to("v4"))),
        (Rest, DeletePrimary),
    ];
    assert_no_breach(App::PLAIN, &script);
}

#[test]
fn initialization_moves_no_traffic_to_a_primary_that_was_deleted_once_it_was_ready() {
    assert_no_breach(
        App::PLAIN,
        &[
            (Stage("Withdrawing", Duration::ZERO), Crash(seconds(1))),
            (NOW, DeletePrimary),
        ],
    );
}

#[test]
fn an_autoscaler_is_let_go_although_its_canary_was_deleted_while_the_operator_was_down() {
    let app = App {
        has_autoscaler: true,
        replicas: 4,
        ..App::PLAIN
    };
    assert_no_breach(
        app,
        &[
            (Rest, image("v2")),
            (Stage("Promoting", seconds(1)), Crash(seconds(5))),
            (NOW, DeleteCanary),
        ],
    );
}

#[test]
fn a_restart_does_not_begin_the_wait_for_a_valid_spec_again() {
    assert_no_breach(
        App::PLAIN,
        &[(Rest, image("v2")), (Stage("Starting", seconds(1)), BreakSpec)],
    );
}

#[test]
fn a_hand_back_never_routes_through_a_main_service_that_still_selects_a_dead_primary() {
    let script = [
        (Rest, image("v2")),
        (Stage("Analysing", seconds(1)), Crash(seconds(1))),
        (NOW, DeletePrimary),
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

#[test]
fn initialization_from_a_target_at_zero_does_not_wait_for_pods_that_nobody_will_start() {
    let script = [
        (Rest, DeleteCanary),
        (Rest, CreateCanary),
        (Stage("Adopting", seconds(1)), Crash(seconds(20))),
        (NOW, image("v2")),
    ];
    assert_no_breach(
        App {
            recreates: true,
            ..App::PLAIN
        },
        &script,
    );
}

#[test]
fn pods_are_not_analysed_as_if_they_had_config_that_a_lagging_watch_still_shows() {
    let watch_delay = (Rest, DelayWatch(Kind::CONFIG_MAP, seconds(100)));
    assert_no_breach(
        App {
            has_config: true,
            ..App::PLAIN
        },
        &[watch_delay, (NOW, Configure("c2".into())), (NOW, image("v2"))],
    );
}

#[test]
fn a_hand_back_that_needs_a_stalled_primary_to_stand_in_says_that_it_waits_for_the_primary() {
    let stalled_promotion = (Rest, image(&Defect::NeverReadyAsPrimary.append_to("v2")));
    let app = App {
        reverts: true,
        recreates: true,
        ..App::PLAIN
    };
    assert_no_breach(
        app,
        &[
            stalled_promotion,
            (Rest, Crash(seconds(1))),
            (NOW, image("v3")),
            (NOW, DeleteCanary),
        ],
    );
}

#[test]
fn initialization_does_not_restart_a_primary_that_an_earlier_canarys_service_still_selects() {
    let script = [
        (Rest, DeleteCanary),
        (Rest, Apply("v1".into())),
        (Rest, CreateCanary),
        (Stage("Adopting", seconds(1)), Crash(seconds(20))),
        (NOW, image("v2")),
    ];
    assert_no_breach(
        App {
            recreates: true,
            ..App::PLAIN
        },
        &script,
    );
}

#[test]
fn a_hand_back_that_needs_the_primary_to_stand_in_makes_its_service_again() {
    let (release, crash) = ((Rest, image(&Defect::FailsChecks.append_to("v2"))), Crash(seconds(10)));
    let rollback = Stage("Withdrawing", Duration::ZERO);
    let (app, deletions) = (
        App {
            reverts: true,
            ..App::PLAIN
        },
        [DeleteService("web-primary"), DeleteCanary],
    );
    let script = [release, (rollback, crash)];
    assert_no_breach(app, &[&script[..], &deletions.map(|act| (NOW, act))].concat());
}

#[test]
fn a_hand_back_replaces_no_pods_beside_a_primary_whose_deletion_the_watch_has_yet_to_show() {
    let app = App {
        reverts: true,
        recreates: true,
        ..App::PLAIN
    };
    let drained = (
        Stage("HandingBack", seconds(1)),
        DelayWatch(Kind::DEPLOYMENT, seconds(60)),
    );
    let edit = [
        (Stage("Analysing", seconds(1)), Crash(seconds(2))),
        (NOW, image("v3")),
        (NOW, DeleteCanary),
    ];
    assert_no_breach(
        app,
        &[&[(Rest, image("v2"))], &edit[..], &[drained, (NOW, DeletePrimary)]].concat(),
    );
}

/// The next write to a workload in `stage` fails, and takes effect `late`. The user does `acts` before it can be
/// retried.
#[track_caller]
fn assert_no_breach_with_a_late_write(app: &App, stage: &'static str, late: Duration, acts: &[Act]) {
    // The write comes at once or after the drain, give or take the latency of the calls before it.
    for delay in [Duration::ZERO, DRAIN]
        .into_iter()
        .flat_map(|it| (1..8).map(move |n| it + n * seconds(1) / 10))
    {
        let delayed_call = (Stage(stage, Duration::ZERO), DelayCall("patch", Kind::DEPLOYMENT, late));
        let triggers = [After(delay)].into_iter().chain(std::iter::repeat(NOW));
        let script = [(Rest, image("v2")), delayed_call]
            .into_iter()
            .chain(triggers.zip(acts.iter().cloned()));
        assert_no_breach(app.clone(), &script.collect::<Vec<_>>());
    }
}

#[test]
fn a_scale_to_zero_that_is_held_up_spares_a_canary_that_has_the_traffic_again() {
    assert_no_breach_with_a_late_write(&App::PLAIN, "Withdrawing", seconds(2), &[Evict(Side::Stable, 2)]);
}

#[test]
fn a_promotion_that_is_held_up_spares_a_primary_that_has_the_traffic_again() {
    let app = App {
        recreates: true,
        ..App::PLAIN
    };
    assert_no_breach_with_a_late_write(&app, "Promoting", seconds(2), &[Evict(Side::Candidate, 2)]);
    assert_no_breach_with_a_late_write(&app, "Promoting", seconds(2), &[DeleteTarget]);
}

#[test]
fn a_promotion_that_lands_after_it_was_given_up_is_released_over() {
    let app = App {
        routing: Routing::BlueGreen,
        ..App::PLAIN
    };
    assert_no_breach_with_a_late_write(&app, "Promoting", seconds(60), &[DeleteTarget, Apply("v1".into())]);
}

#[test]
fn a_deletion_during_initialization_hands_back_a_service_that_already_leads_to_the_primary() {
    let app = App {
        routing: Routing::BlueGreen,
        ..App::PLAIN
    };
    let crash = (Stage("Adopting", seconds(1)), Crash(seconds(20)));
    let again = [(Rest, DeleteCanary), (Rest, ToggleRevert), (NOW, CreateCanary), crash];
    assert_no_breach(app, &[&again[..], &[(After(seconds(15)), DeleteCanary)]].concat());
}

#[test]
fn a_deletion_during_initialization_hands_back_a_route_that_already_leads_to_the_primary() {
    let again = [
        (Rest, image(&Defect::NeverReadyAsPrimary.append_to("v2"))),
        (NOW, DeleteCanary),
        (Rest, CreateCanary),
    ];
    let deletion = [(Rest, EditRoute(0)), (After(seconds(1)), DeleteCanary)];
    assert_no_breach(
        App {
            reverts: true,
            ..App::PLAIN
        },
        &[&again[..], &deletion].concat(),
    );
}

#[test]
fn a_step_is_not_sized_from_a_primary_that_its_autoscaler_has_since_enlarged() {
    let app = App {
        has_autoscaler: true,
        has_service: false,
        replicas: 3,
        ..App::PLAIN
    };
    // A primary that is made from an idle target starts with one pod.
    let again = [
        (Rest, DeleteCanary),
        (Rest, CreateCanary),
        (Stage("Withdrawing", Duration::ZERO), image("v2")),
    ];
    let watch_delay = (
        Stage("Analysing", seconds(1)),
        DelayWatch(Kind::DEPLOYMENT, seconds(60)),
    );
    assert_no_breach(app, &[&again[..], &[watch_delay]].concat());
}

#[test]
fn a_pod_that_worked_beside_a_primary_of_one_is_counted_once_that_has_grown() {
    let app = App {
        has_autoscaler: true,
        has_service: true,
        ..App::PLAIN
    }
    .by_pods(Routing::Endpoints);
    // While the Service leads elsewhere, the primary's autoscaler sees no load.
    let script = [(Rest, Crash(seconds(240))), (NOW, ResetSelector), (NOW, image("v2"))];
    assert_no_excuse(App { replicas: 3, ..app }, &script);
}

#[test]
fn a_hand_back_replaces_no_pod_that_an_unseen_edit_of_the_route_gives_traffic() {
    let app = App {
        reverts: true,
        ..App::PLAIN
    };
    let held_edit = [
        (Rest, image("v2")),
        (Stage("Analysing", seconds(3)), Crash(seconds(1))),
        (NOW, image("v3")),
    ];
    let unseen = [
        (Stage("HandingBack", seconds(2)), DelayWatch(ROUTE, seconds(20))),
        (NOW, EditRoute(70)),
    ];
    assert_no_breach(app, &[&held_edit[..], &[(NOW, DeleteCanary)], &unseen].concat());
}

#[test]
fn an_invalid_spec_takes_no_worker_from_a_stalled_promotion() {
    let app = App {
        replicas: 3,
        skips_analysis: true,
        ..App::PLAIN
    }
    .by_pods(Routing::Workers);
    assert_no_breach(
        app,
        &[
            (Rest, image(&Defect::NeverReadyAsPrimary.append_to("v2"))),
            (Rest, Evict(Side::Stable, 2)),
            (Rest, BreakSpec),
        ],
    );
}

#[test]
fn pods_that_the_user_started_and_pointed_the_service_at_are_drained_before_a_run_replaces_them() {
    let app = App::PLAIN.by_pods(Routing::Endpoints);
    let (services, deployments) = (
        DelayWatch(Kind::SERVICE, seconds(60)),
        DelayWatch(Kind::DEPLOYMENT, seconds(20)),
    );
    assert_no_breach(
        app,
        &[
            (Rest, services),
            (NOW, deployments),
            (NOW, Apply("v2".into())),
            (After(seconds(15)), ResetSelector),
        ],
    );
}

#[test]
fn a_stateful_set_is_not_held_before_its_canary_has_the_finalizer_that_lets_it_go() {
    let slow_finalizer = DelayCall("patch", crd::CANARY, seconds(3));
    let gone_unseen = [
        (After(Duration::from_millis(100)), Crash(seconds(60))),
        (NOW, DeleteCanary),
    ];
    assert_no_breach(
        App::PLAIN.by_pods(Routing::InPlace),
        &[&[(NOW, slow_finalizer)], &gone_unseen[..]].concat(),
    );
}

#[test]
fn the_users_workers_stay_until_a_primary_that_lost_a_pod_is_whole_again() {
    assert_no_breach(
        App::PLAIN.by_pods(Routing::Workers),
        &[(Stage("Withdrawing", Duration::ZERO), Evict(Side::Stable, 1))],
    );
}

#[test]
fn a_hand_back_after_a_failure_or_in_a_release_serves_the_promoted_version_in_every_kind_of_split() {
    let routed = App {
        reverts: true,
        has_config: true,
        ..App::PLAIN
    };
    let bad = Defect::FailsChecks.append_to("2");
    for app in Routing::BY_PODS
        .map(|routing| routed.clone().by_pods(routing))
        .into_iter()
        .chain([routed.clone()])
    {
        let config = app.has_config.then(|| Configure(bad.clone()));
        for release in [image(&bad), image(&Defect::NeverReady.append_to("2"))]
            .into_iter()
            .chain(config)
        {
            for moment in [Rest, Stage("Analysing", seconds(5))] {
                assert_no_breach(
                    app.clone(),
                    &[(Rest, release.clone()), (moment, DeleteCanaryInForeground)],
                );
            }
            assert_no_breach(
                app.clone(),
                &[(Rest, release), (Rest, DeleteHistory), (NOW, DeleteCanary)],
            );
        }
    }
}

#[test]
fn a_hand_back_gives_a_stateful_set_its_template_back_only_behind_a_raised_partition() {
    let app = App {
        replicas: 3,
        reverts: true,
        ..App::PLAIN
    }
    .by_pods(Routing::InPlace);
    // In the second step, two pods have been updated.
    let failed_write = (
        Stage("Analysing", seconds(28)),
        DelayCall("patch", Kind::STATEFUL_SET, seconds(2)),
    );
    assert_no_breach(app, &[(Rest, image("v2")), failed_write, (NOW, DeleteCanary)]);
}

#[test]
fn a_scaled_object_is_let_go_although_its_canary_was_deleted_while_the_operator_was_down() {
    let app = App {
        has_autoscaler: true,
        uses_keda: true,
        ..App::PLAIN
    };
    assert_no_breach(app, &[(Rest, Crash(seconds(60))), (NOW, DeleteCanary)]);
}

#[test]
fn a_target_that_is_made_again_above_its_ceiling_is_drained_before_it_is_scaled_down() {
    let app = App {
        replicas: 4,
        ceiling: Some(2),
        group_fixture: Some(GroupFixture {
            waves: [Some(1), Some(2), None],
            cap: 0,
        }),
        ..App::PLAIN
    };
    let script = [
        (Rest, Sync(vec![("web", "v2".into()), ("api", "v2".into())])),
        (Passed(Duration::from_millis(200)), Crash(seconds(15))),
        (NOW, DeleteTarget),
        (NOW, Apply("v3".into())),
    ];
    assert_no_breach(app, &script);
}

#[test]
fn a_denial_of_the_writes_that_drop_the_finalizer_is_reported() {
    let app = App {
        reverts: true,
        ..App::PLAIN
    };
    let denial = SetPolicy(Refusal::Denied, Kind::SERVICE, seconds(120));
    assert_no_breach(
        app,
        &[
            (Rest, denial),
            (NOW, Refuse(Kind::HPA, seconds(2))),
            (NOW, ToggleRevert),
        ],
    );
}

#[test]
fn a_refusal_that_keeps_a_stateful_set_at_zero_from_being_prepared_is_reported() {
    let refusal = SetPolicy(Refusal::Forbidden, Kind::STATEFUL_SET, seconds(120));
    let script = [
        (Rest, image(&Defect::FailsChecks.append_to("v2"))),
        (Rest, refusal),
        (NOW, Scale(0)),
    ];
    assert_no_breach(App::PLAIN.by_pods(Routing::InPlace), &script);
}

#[test]
fn a_refusal_before_the_first_decision_is_shown_in_the_status() {
    let refusal = SetPolicy(Refusal::Forbidden, Kind::CONTROLLER_REVISION, seconds(120));
    let trace = assert_no_excuse(App::PLAIN, &[(NOW, refusal)]).trace;
    let shows_it = |line: &str| line.contains("writes Canary") && line.contains("its objects cannot be checked");
    assert!(trace.lines().any(shows_it), "\n{trace}");
}

#[test]
fn a_template_that_is_applied_to_an_empty_stateful_set_is_released() {
    let script = [
        (Rest, image("v2")),
        (Stage("Analysing", seconds(1)), Scale(0)),
        (Rest, Apply("v3".into())),
    ];
    let trace = assert_no_breach(App::PLAIN.by_pods(Routing::InPlace), &script).trace;
    assert!(trace.contains(r#"SERVED [("v3""#), "\n{trace}");
}

#[test]
fn a_target_that_is_made_again_is_held_by_the_write_that_stops_it() {
    let app = App {
        has_webhook: true,
        ..App::PLAIN
    };
    for writes in 0..4 {
        let script = [
            (Rest, DeleteTarget),
            (Rest, CrashAfter(writes, seconds(60))),
            (NOW, Apply("v1".into())),
            (After(seconds(30)), Apply("v1".into())),
        ];
        assert_no_breach(app.clone(), &script);
    }
}

#[test]
fn a_second_refusal_that_no_status_can_show_gets_an_event_of_its_own() {
    let script = [
        (Rest, SetPolicy(Refusal::Forbidden, Kind::SERVICE, seconds(60))),
        (NOW, ToggleRevert),
        (
            After(seconds(20)),
            SetPolicy(Refusal::Forbidden, Kind::CONTROLLER_REVISION, seconds(120)),
        ),
    ];
    assert_no_breach(
        App {
            reverts: true,
            ..App::PLAIN
        },
        &script,
    );
}

#[test]
fn the_operators_downtime_does_not_use_up_the_deadline_for_the_canarys_pods() {
    let app = App {
        replicas: 4,
        ..App::PLAIN
    };
    for writes in 0..10 {
        let script = [(Rest, CrashAfter(writes, seconds(300))), (NOW, image("v2"))];
        let report = assert_no_breach(app.clone().by_pods(Routing::Endpoints), &script);
        assert!(report.trace.contains("REST Succeeded"), "\n{}", report.trace);
    }
}

#[test]
fn a_copy_of_config_whose_create_timed_out_does_not_outlive_its_run() {
    let script = [
        (Rest, DelayCall("create", Kind::CONFIG_MAP, seconds(20))),
        (NOW, Configure("c2".into())),
        (After(seconds(1)), Request(serin_api::Action::Abort)),
    ];
    let trace = assert_no_excuse(
        App {
            has_config: true,
            ..App::PLAIN
        },
        &script,
    )
    .trace;
    let count = |verb| trace.matches(&format!("{verb} ConfigMap settings-web")).count();
    assert_eq!(count("creates"), count("deletes") + 1, "\n{trace}");
}
