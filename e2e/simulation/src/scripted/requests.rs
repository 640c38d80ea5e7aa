//! Requests that must have no effect. `checks::requests` judges each answer.

use serin_api::Action;

use super::{assert_no_breach, seconds};
use crate::scenario::{Act::*, App, Defect, Trigger::*};

#[test]
fn a_request_about_an_earlier_revision_does_not_act_on_the_latest() {
    let bad = Defect::FailsChecks.append_to("v2");
    for action in [Action::Abort, Action::Promote] {
        let script = [
            (Rest, SetImage(bad.clone())),
            (Stage("Analysing", seconds(1)), OutdatedRequest(action)),
        ];
        let report = assert_no_breach(App::PLAIN, &script);
        assert!(
            report
                .coverage
                .has("requests that were refused", &format!("{action:?}"))
        );
        assert!(report.coverage.has("rollbacks", "Checks"), "\n{}", report.trace);
    }
}
