//! A promoted revision that has to be put back after its history was deleted.

use super::{NOW, assert_no_excuse, image};
use crate::scenario::{Act::*, App, Defect, Routing, Trigger::*};

fn apps() -> [App; 2] {
    let app = App {
        has_config: true,
        ..App::PLAIN
    };
    [app.as_daemon_set(), app]
}

#[test]
fn a_deleted_primary_gets_its_template_from_the_targets_rollout_history() {
    let failure = image(&Defect::FailsChecks.append_to("v2"));
    for app in apps() {
        assert_no_excuse(
            app,
            &[(Rest, failure.clone()), (Rest, DeleteHistory), (NOW, DeletePrimary)],
        );
    }
}

#[test]
fn a_stalled_primary_gets_its_config_from_its_own_rollout_history() {
    let stall = Configure(Defect::NeverReadyAsPrimary.append_to("c2"));
    for app in apps() {
        assert_no_excuse(
            app,
            &[
                (Rest, stall.clone()),
                (Rest, DeleteHistory),
                (NOW, Configure("c3".into())),
            ],
        );
    }
}

#[test]
fn a_rotation_that_has_failed_stays_failed_after_a_restart_with_no_history() {
    let app = App {
        has_config: true,
        config_is_secret: true,
        ..App::PLAIN
    };
    let script = [
        (Rest, image(&Defect::NeverReady.append_to("v2"))),
        (Rest, Configure(Defect::NeverReady.append_to("c2"))),
        (Rest, DeleteHistory),
    ];
    assert_no_excuse(app, &script);
}

#[test]
fn a_stateful_set_is_handed_back_with_the_promoted_template_from_its_controllers_history() {
    let app = App {
        reverts: true,
        ..App::PLAIN
    }
    .by_pods(Routing::InPlace);
    let script = [
        (Rest, image(&Defect::FailsChecks.append_to("v2"))),
        (Rest, DeleteHistory),
        (NOW, DeleteCanary),
    ];
    let trace = assert_no_excuse(app, &script).trace;
    let last_pod = trace.lines().rfind(|line| line.contains("creates Pod")).unwrap();
    assert!(last_pod.contains(r#""controller-revision-hash":"v1""#), "{trace}");
}
