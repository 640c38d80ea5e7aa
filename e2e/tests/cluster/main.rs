//! The end-to-end tests. They share one cluster, and each has its own namespace and operator.
//!
//! Besides what it asserts, every test must pass [`Site::verify`]: no promise broken, no request dropped, no conflict
//! shown. Run some with `make e2e T=part_of_a_name`.

mod access;
mod admission;
mod alerts;
mod apisix;
mod applying;
mod autoscalers;
mod by_pods;
mod chart;
mod checks;
mod config;
mod control_plane;
mod crashes;
mod crowd;
mod deletion;
mod edits;
mod election;
mod found_scalers;
mod hangs;
mod harness;
mod helm_wait;
mod hooks;
mod initialization;
mod install;
mod jobs;
mod keda;
mod kinds;
mod manifests;
mod monitoring;
mod obstacles;
mod ordinary_chart;
mod parity;
mod plugin;
mod process;
mod promotion;
mod protections;
mod rate;
mod real;
mod recovery;
mod removal;
mod restore;
mod revisions;
mod rollback;
mod rollouts;
mod router_troubles;
mod routers;
mod runner;
mod runtime_example;
mod scenario;
mod scope;
mod secrets;
mod selectors;
mod services;
mod shared_ingress;
mod splits;
mod stalls;
mod status;
mod stored;
mod suspend;
mod takeover;
mod users_routes;
mod verdicts;
mod webhook;

use runner::{Test, tests};

fn main() -> anyhow::Result<std::process::ExitCode> {
    let alone = tests![
        process::a_missing_crd_gives_one_line_with_the_cure,
        process::an_outdated_crd_gives_one_line_with_the_cure,
        install::flaggers_release_is_upgraded_in_place_and_rolled_back,
        install::helm_upgrades_the_crds_and_never_deletes_them,
        install::kustomize_installs_it_and_cannot_delete_the_crds,
        monitoring::every_panel_has_data_and_every_alert_holds_only_when_it_should,
        process::one_operator_serves_every_namespace,
        edits::a_change_is_acted_on_at_once_whatever_the_interval,
        rollouts::a_freeze_of_the_cluster_reaches_every_operator_and_later_namespaces,
    ];
    let under_both_strategies = tests![
        initialization::traffic_moves_only_to_a_ready_primary,
        promotion::a_good_version_is_promoted_step_by_step,
        promotion::blue_green_needs_no_router,
        rollback::errors_roll_a_release_back,
        edits::a_newer_version_restarts_the_release,
        crashes::a_promotion_survives_a_kill_after_each_write,
    ];
    let others = tests![
        ordinary_chart::no_step_of_its_life_drops_a_request_or_a_protection,
        harness::stopping_pods_under_traffic_is_caught,
        harness::troubled_pods_stop_serving_and_recover,
        initialization::a_refused_service_write_leaves_the_target_up,
        initialization::a_refused_route_write_leaves_the_target_up,
        initialization::no_route_leads_to_a_refused_service,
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
        edits::reapplied_replicas_are_harmless,
        status::it_says_which_change_it_describes,
        status::kubectl_shows_phase_and_weight,
        status::rest_is_free,
        status::what_is_ignored_or_adjusted_is_said_once_for_each_edit,
        obstacles::a_late_target_is_waited_for,
        obstacles::a_port_that_cannot_exist_is_named,
        obstacles::an_unreachable_prometheus_is_named,
        obstacles::an_undecodable_canary_harms_no_other,
        obstacles::an_invalid_edit_holds_a_release_without_traffic,
        obstacles::an_invalid_label_does_not_stop_a_rollback,
        crashes::a_rollback_survives_a_kill_after_each_write,
        crashes::a_deletion_survives_a_kill_after_each_write,
        hangs::a_hung_prometheus_holds_only_the_release_that_asks_it,
        hangs::a_hung_hook_holds_only_the_release_that_calls_it,
        stalls::an_abort_waits_for_no_list_of_secrets_and_the_hung_list_is_reported,
        stalls::a_start_and_an_abort_wait_for_no_list_of_deployments,
        stalls::a_leader_outlasts_an_outage_says_so_meanwhile_and_then_rolls_back,
        stalls::a_standby_rolls_back_within_25_seconds_of_a_kill_of_the_leader,
        runtime_example::a_mirror_follows_a_source_that_comes_later_and_then_changes,
        election::a_clean_stop_hands_the_release_over,
        election::a_lease_that_flagger_renews_is_left_to_it,
        election::a_new_leader_lifts_the_pause_of_a_canary_that_was_deleted_while_nobody_led,
        election::a_leader_frozen_past_its_lease_undoes_nothing_when_it_wakes,
        rate::under_the_limit_a_rollback_goes_first_and_events_go_last,
        scope::shards_lead_at_once_and_a_relabelled_release_moves_between_them,
        scope::several_namespaces_need_no_rights_outside_them,
        recovery::a_deleted_primary_is_rebuilt_as_promoted,
        recovery::a_deleted_history_is_made_up_for_by_the_targets_replica_sets,
        recovery::drifted_routes_and_services_are_repaired,
        autoscalers::the_canary_grows_from_the_minimum_ahead_of_each_step,
        autoscalers::blue_green_has_every_pod_before_the_switch,
        autoscalers::a_rollback_does_not_flood_the_primary,
        autoscalers::a_ceiling_caps_pods_and_traffic_even_under_recreate,
        autoscalers::a_ceiling_without_an_autoscaler_leaves_the_primary_at_full_size,
        autoscalers::the_primarys_scaler_follows_the_users_without_a_release,
        keda::the_targets_scaler_runs_only_in_a_release_and_the_primarys_always,
        keda::a_primary_that_is_scaled_to_zero_can_be_released,
        deletion::pods_then_traffic_then_the_primary_even_across_crashes,
        deletion::an_adopted_service_gets_back_only_what_was_changed,
        deletion::a_foreground_deletion_leaves_what_serves_to_the_target,
        deletion::a_release_under_way_is_handed_back_with_a_warning,
        deletion::a_plain_deletion_leaves_nothing_held,
        deletion::a_missing_target_and_service_do_not_hold_it_up,
        deletion::a_target_that_was_made_again_with_another_selector_gets_the_traffic,
        deletion::a_namespace_is_never_held_up,
        deletion::an_invalid_spec_does_not_hold_it_up,
        deletion::the_finalizer_and_the_ties_follow_the_spec,
        deletion::a_failed_revision_and_its_config_never_serve_and_no_source_is_written,
        deletion::a_blocked_deletion_waits_for_a_refused_list_and_gives_the_users_route_back,
        removal::after_helm_has_removed_serin_a_canary_goes_and_its_application_serves,
        kinds::a_daemon_set_is_promoted_rolled_back_and_rebuilt,
        kinds::a_daemon_set_that_never_rolls_is_refused_by_name,
        kinds::a_service_is_promoted_and_rolled_back,
        services::discovered_ports_reach_the_main_service_only_with_their_promotion,
        services::generated_ones_follow_the_spec_but_cannot_stop_being_headless,
        config::code_and_config_roll_back_together,
        config::shared_config_is_promoted_per_workload,
        config::each_change_is_analysed_on_pods_that_hold_it,
        config::a_missing_source_blocks_but_hides_no_failure,
        config::a_pod_waits_for_the_config_that_it_requires,
        config::a_rotated_secret_is_reported_and_never_shown,
        secrets::a_renewed_certificate_passes_a_failed_revision_and_its_password_stays_held,
        config::metadata_reaches_the_copies_but_gitops_keys_never_do,
        config::unused_config_costs_no_memory_and_no_call,
        hooks::every_type_is_called_in_order_with_its_payload,
        hooks::a_rollback_hook_aborts_at_any_point_before_promotion,
        hooks::closed_gates_hold_quietly_and_each_revision_asks_anew,
        hooks::an_edit_reaches_a_gate_that_is_being_asked,
        hooks::every_post_rollout_hook_is_called_even_after_a_crash,
        hooks::a_failing_hook_is_quoted_and_a_hanging_one_delays_no_rollback,
        hooks::a_hook_outside_the_allow_list_is_never_called,
        jobs::each_runs_at_its_time_is_told_of_the_release_and_is_cleaned_up,
        jobs::a_failure_or_a_denial_ends_the_release_in_its_own_words,
        jobs::a_kill_after_each_write_starts_none_twice,
        jobs::a_cron_job_must_exist_and_opt_in,
        jobs::one_that_leaves_the_spec_is_stopped_even_after_a_restart,
        alerts::providers_hear_by_severity_and_each_failure_is_one_error,
        alerts::a_broken_receiver_is_warned_of_and_holds_up_no_release,
        alerts::the_global_receiver_hears_and_another_namespaces_provider_can_be_forbidden,
        admission::a_denial_fails_the_release_once_whatever_its_code,
        admission::a_webhook_that_is_down_only_delays_the_release,
        admission::the_old_spelling_and_a_missing_threshold_are_honoured,
        admission::the_newer_of_two_canaries_on_one_target_is_refused,
        suspend::a_suspended_release_uses_no_deadline_and_resumes_where_it_was,
        suspend::a_fix_ships_past_a_broken_primary_once_its_threshold_allows,
        revisions::each_run_records_its_template_and_outcome,
        revisions::ten_are_kept_with_the_promoted_one,
        process::an_unreachable_api_server_gives_one_line,
        process::it_serves_health_and_metrics_and_stops_cleanly,
        process::missing_permissions_are_named_with_the_command_that_grants_them,
        install::every_option_gives_valid_objects_and_arguments_and_flaggers_names,
        install::values_that_cannot_work_are_refused_by_name,
        webhook::even_a_standby_denies_with_the_field_and_warns_of_what_is_ignored,
        webhook::a_lost_certificate_or_bundle_is_replaced_and_rest_is_free,
        webhook::without_its_role_the_advice_in_the_log_brings_it_up,
        takeover::a_daemon_set_stays_at_rest,
        takeover::a_service_stays_at_rest,
        webhook::a_mounted_certificate_is_served_and_followed,
        webhook::an_outage_refuses_only_new_specs_and_only_under_fail,
        webhook::an_outage_refuses_only_a_held_stateful_sets_template_and_only_under_fail,
        webhook::the_crd_refuses_by_field_with_no_webhook,
        helm_wait::it_returns_before_the_verdict,
        helm_wait::so_it_does_under_flagger,
        helm_wait::with_kstatus_it_waits_for_the_verdict,
        checks::compare_rolls_back_errors_that_the_primary_does_not_have,
        checks::compare_promotes_errors_that_the_primary_has_too,
        checks::a_template_decides_and_a_dry_run_only_reports,
        checks::a_throttled_backend_holds_a_release_until_its_tolerance_runs_out,
        checks::the_operators_credentials_go_only_to_its_own_server,
        checks::references_to_other_namespaces_can_be_forbidden,
        manifests::real_ones_read_back_whole,
        splits::a_client_stays_on_its_side_until_a_rollback_takes_its_cookie,
        users_routes::two_http_routes_are_split_and_nothing_else_changes,
        users_routes::an_edit_to_a_virtual_service_outlives_the_release,
        users_routes::a_load_balancers_ingress_changes_only_in_one_action,
        users_routes::an_adopted_virtual_service_is_restored,
        users_routes::a_gitops_controller_is_reported_and_not_fought,
        router_troubles::a_missing_ingress_is_named_and_picked_up,
        router_troubles::a_match_that_cannot_be_expressed_is_refused_and_never_widened,
        router_troubles::a_step_waits_until_the_gateway_accepts_its_route,
        router_troubles::a_rollback_waits_for_no_router,
        router_troubles::a_setting_that_the_schema_refuses_does_not_stop_the_rollback,
        router_troubles::a_kuma_route_is_held_by_one_namespace_at_a_time,
        router_troubles::knative_serves_only_the_revision_that_passed,
    ];
    let without_traffic = tests![
        apisix::the_sides_get_the_upstream_before_the_route_and_lose_it_with_the_canary,
        shared_ingress::two_canaries_that_start_at_once_each_get_a_copy_and_keep_it,
        secrets::a_rotated_password_brings_back_a_primary_that_is_down,
        secrets::a_secret_that_is_missing_keeps_no_other_from_being_rotated,
        router_troubles::a_backends_policy_comes_before_the_route_and_a_refused_step_is_withdrawn,
        removal::a_namespace_that_takes_serin_or_its_role_along_is_not_held_up,
        chart::the_bundled_prometheus_has_a_valid_service_under_the_longest_release_name,
        restore::a_canary_that_comes_first_waits_and_keeps_its_verdicts_and_history,
        restore::the_users_service_is_waited_for_if_it_comes_last,
        restore::objects_that_have_lost_every_tie_are_found_by_their_marks,
        restore::a_stateful_sets_pods_go_back_to_the_promoted_revision,
        access::only_a_secrets_reader_decides_where_it_is_sent,
        access::only_its_reader_refers_to_an_object_in_another_namespace,
        access::the_policies_are_left_out_only_for_an_installer_with_no_cluster_rights,
        found_scalers::the_targets_hpa_is_copied_unasked_and_measures_the_primary,
        found_scalers::a_scaled_object_is_found_by_its_hpa_and_never_guessed_at,
    ];
    // Last, because the cluster takes a while to recover from them.
    let disruptive = tests![
        router_troubles::a_missing_crd_is_named_and_picked_up,
        router_troubles::a_mesh_in_another_cluster_gets_the_routes_and_loses_them,
        control_plane::a_release_outlives_a_restart_of_the_api_server,
        control_plane::what_expired_watches_missed_is_found_by_a_relist,
    ];
    let large_scale = tests![
        crowd::twenty_of_two_hundred_release_on_time_and_the_rest_cost_nothing,
        plugin::a_thousand_canaries_are_listed_and_can_be_filtered,
    ];
    let disruptive = disruptive.into_iter().chain(large_scale.map(Test::long));
    let alone = alone.into_iter().map(Test::alone);
    let doubled = under_both_strategies.into_iter().flat_map(Test::under_both_strategies);
    let low_cost = routers::table()?
        .into_iter()
        .chain(manifests::releases()?)
        .chain(parity::table())
        .map(Test::low_cost);
    let tables = plugin::table()
        .chain(protections::table())
        .chain(rollouts::table())
        .chain(by_pods::table())
        .chain(applying::table())
        .chain(selectors::table())
        .chain(splits::table())
        .chain(real::table())
        .chain(takeover::table())
        .chain(stored::table()?)
        .chain(without_traffic.map(Test::low_cost))
        .chain(low_cost);
    runner::run(
        alone
            .chain(verdicts::table())
            .chain(doubled)
            .chain(others)
            .chain(tables)
            .chain(disruptive.map(Test::alone))
            .collect(),
    )
}
