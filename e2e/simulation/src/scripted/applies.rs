//! A user who applies the manifests again at the worst moment. `checks::applies` judges each update.

use serin_api::Kind;

use super::{NOW, assert_no_breach, seconds};
use crate::scenario::{Act::*, App, Routing, Trigger::*};

const APP: App = App {
    routing: Routing::UsersRoute,
    replicas: 4,
    has_webhook: true,
    ..App::PLAIN
};

#[test]
fn an_apply_in_a_promotion_keeps_the_service_the_route_and_either_kind_of_autoscaler() {
    for uses_keda in [false, true] {
        let app = App {
            has_autoscaler: true,
            uses_keda,
            ..APP
        };
        let script = [
            (Rest, SetImage("v2".into())),
            (Stage("Promoting", seconds(1)), ApplyOthers(8)),
        ];
        let report = assert_no_breach(app.clone(), &script);
        for kind in ["Service", "HTTPRoute", app.autoscaler_kind().name] {
            assert!(report.coverage.has("updates that were reviewed", kind), "{kind}");
        }
    }
}

#[test]
fn an_apply_between_releases_starts_no_pod_of_either_kind_of_workload() {
    for app in [APP, APP.as_daemon_set()] {
        let report = assert_no_breach(app.clone(), &[(Rest, Apply("v1".into()))]);
        assert!(report.coverage.has("updates that were reviewed", app.kind().name));
    }
}

#[test]
fn an_apply_keeps_a_main_service_that_serin_made_after_the_users_was_deleted() {
    let app = App {
        has_webhook: true,
        ..App::PLAIN
    };
    let report = assert_no_breach(app, &[(Rest, DeleteService("web")), (Rest, ApplyOthers(6))]);
    assert!(report.coverage.has("updates that were reviewed", "Service"));
}

#[test]
fn a_users_route_does_not_return_to_a_main_service_that_an_unseen_apply_has_pointed_at_the_target() {
    let app = App {
        has_webhook: false,
        has_autoscaler: true,
        ..APP
    };
    let unseen = (Stage("Promoting", seconds(1)), DelayWatch(Kind::SERVICE, seconds(60)));
    assert_no_breach(app, &[(Rest, SetImage("v2".into())), unseen, (NOW, ResetSelector)]);
}
