//! `kubectl serin` and its dashboard, and the requests that they make of the operator.

mod dashboard;
mod revisions;
mod setup;
mod steering;

pub use self::dashboard::{a_thousand_canaries_are_listed_and_can_be_filtered, browser};
use crate::runner::{Test, tests};

pub fn table() -> impl Iterator<Item = Test> {
    let with_traffic = tests![
        steering::a_release_is_followed_approved_and_promoted_across_a_restart,
        steering::an_abort_holds_until_one_retry_and_a_pipeline_hears_of_both,
        steering::one_promote_ships_a_fix_past_a_broken_primary,
        revisions::undo_restores_code_and_config_together_or_refuses,
        revisions::restart_starts_no_release_and_eject_hands_the_promoted_revision_back,
        setup::init_prints_a_canary_that_works_and_doctor_finds_what_does_not,
        dashboard::it_shows_a_release_live_and_aborts_it_by_button,
    ];
    let without = tests![
        steering::status_waits_for_the_knative_revision_that_was_applied,
        revisions::undo_and_eject_leave_a_rotated_secret_as_it_is,
        revisions::a_stateful_set_is_shown_undone_and_ejected,
        setup::init_finds_the_router_by_its_route_or_its_mesh,
        setup::a_wrong_name_no_permission_or_no_operator_is_one_line,
        dashboard::no_other_site_can_read_or_drive_it,
    ];
    with_traffic
        .into_iter()
        .chain(without.map(Test::low_cost))
        .map(|test| test.within("plugin"))
}
