//! The end-to-end tests. They share one cluster, and each has its own namespace and operator.
//!
//! Besides what it asserts, every test is held to [`Site::verify`]: no promise broken, no request
//! dropped, no conflict shown. Run some with `make e2e T=part_of_a_name`.

mod edits;
mod harness;
mod initialization;
mod manifests;
mod obstacles;
mod process;
mod promotion;
mod recovery;
mod revisions;
mod rollback;
mod runner;
mod status;

use runner::{Test, tests};

fn main() -> anyhow::Result<std::process::ExitCode> {
    let alone = tests![process::a_missing_crd_gives_one_line, process::one_operator_serves_every_namespace,];
    let under_both_strategies = tests![
        initialization::traffic_moves_only_to_a_ready_primary,
        promotion::a_good_version_is_promoted_step_by_step,
        promotion::blue_green_needs_no_router,
        rollback::errors_roll_a_release_back,
        edits::a_newer_version_restarts_the_release,
    ];
    let others = tests![
        harness::stopping_pods_under_traffic_is_caught,
        harness::troubled_pods_stop_serving_and_recover,
        initialization::a_refused_service_write_leaves_the_target_up,
        initialization::a_refused_route_write_leaves_the_target_up,
        initialization::no_route_leads_to_a_refused_service,
        promotion::real_traffic_follows_step_weights,
        promotion::traffic_returns_in_steps,
        promotion::blue_green_switches_all_at_once,
        promotion::skipping_analysis_still_waits_for_pods,
        promotion::a_stalled_promotion_keeps_the_healthy_pods,
        rollback::latency_rolls_a_release_back,
        rollback::the_apps_own_metrics_roll_blue_green_back,
        rollback::an_unpullable_image_is_named,
        rollback::an_oom_kill_is_named,
        rollback::a_dead_candidate_loses_its_traffic_at_once,
        rollback::a_denied_promotion_fails_with_the_servers_words,
        edits::a_revert_ends_the_release,
        edits::an_edit_during_promotion_waits_its_turn,
        edits::a_change_is_acted_on_at_once_whatever_the_interval,
        edits::reapplied_replicas_are_harmless,
        status::it_says_which_change_it_describes,
        status::kubectl_shows_phase_and_weight,
        status::rest_is_free,
        obstacles::a_late_target_is_waited_for,
        obstacles::a_missing_port_is_named,
        obstacles::an_unreachable_prometheus_is_named,
        obstacles::an_undecodable_canary_harms_no_other,
        obstacles::an_invalid_edit_holds_a_release_without_traffic,
        obstacles::an_invalid_label_does_not_stop_a_rollback,
        recovery::a_killed_operator_resumes_its_release,
        recovery::a_deleted_primary_is_rebuilt_as_promoted,
        recovery::drifted_routes_and_services_are_repaired,
        revisions::each_run_records_its_template_and_outcome,
        revisions::ten_are_kept_with_the_promoted_one,
        process::an_unreachable_api_server_gives_one_line,
        process::it_serves_health_and_metrics_and_stops_cleanly,
        manifests::real_ones_read_back_whole,
    ];
    let alone = alone.into_iter().map(Test::alone);
    let doubled = under_both_strategies.into_iter().flat_map(Test::under_both_strategies);
    runner::run(alone.chain(doubled).chain(others).collect())
}
