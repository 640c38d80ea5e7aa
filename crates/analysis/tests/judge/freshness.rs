//! Which of a backend's values are judged: all that are new, and no others.

use super::*;

const NO_DATA: &str = "Fail: no values found for metric errors";
const TOO_EARLY: &str = "Undecided: too early for new samples";

fn second(second: i64) -> Timestamp {
    round(&[]).horizon + SignedDuration::from_secs(second)
}

async fn run_against(r#type: MetricProviderType, check: Check, bodies: impl IntoIterator<Item = Value>) -> (Run, Mock) {
    let mock = Mock::start(bodies.into_iter().map(|body| (StatusCode::OK, body.to_string()))).await;
    let mut run = Run::new(&mock.url, &[check]);
    let keys = [
        "token",
        "datadog_api_key",
        "datadog_application_key",
        "newrelic_account_id",
        "newrelic_query_key",
    ];
    run.backend.source.secret = Some(keys.map(|key| (key.into(), b"1".into())).into());
    run.backend.source.provider.r#type = r#type;
    (run, mock)
}

/// Datadog, which always has these series of 20-second buckets, each given by its start.
async fn datadog(check: Check, series: &[&[(i64, f64)]]) -> Run {
    let series = series.iter().zip(["pod:a", "pod:b"]).map(|(points, scope)| {
        let points = points
            .iter()
            .map(|(start, value)| json!([second(*start).as_millisecond(), value]));
        json!({"scope": scope, "interval": 20, "pointlist": Value::from_iter(points)})
    });
    let check = Check {
        delay: Some(Duration::ZERO),
        ..check
    };
    run_against(
        MetricProviderType::Datadog,
        check,
        vec![json!({"series": Value::from_iter(series)}); 9],
    )
    .await
    .0
}

#[tokio::test]
async fn a_point_from_before_the_release_is_no_data_once_a_slow_backend_has_had_its_time() {
    let mut run = datadog(custom("q"), &[&[(-420, 0.0), (-10, 0.0)]]).await;
    assert_eq!(
        [
            run.verdict_at(60).await,
            run.verdict_at(330).await,
            run.verdict_at(340).await
        ],
        [TOO_EARLY, TOO_EARLY, NO_DATA]
    );
}

#[tokio::test]
async fn a_value_that_an_adapter_made_years_ago_is_no_data_and_a_new_one_is_judged() {
    for (made, outcome) in [(second(-1_000_000), NO_DATA), (second(141), "Pass: 0")] {
        let body = json!({"items": [{"value": "0", "timestamp": made}]});
        assert_eq!(
            run_against(MetricProviderType::ExternalMetrics, custom("shop/a"), [body])
                .await
                .0
                .verdict_at(140)
                .await,
            outcome
        );
    }
}

#[tokio::test]
async fn every_new_point_is_judged_and_none_twice_or_before_it_is_complete() {
    let mut run = datadog(custom("q"), &[&[(0, 90.0), (20, 0.0), (40, 0.0), (60, 0.5), (80, 7.0)]]).await;
    assert_eq!(run.verdict_at(60).await, "Fail: errors 30.00 > 1");
    assert_eq!(
        [run.verdict_at(70).await, run.verdict_at(90).await],
        [TOO_EARLY, "Pass: 0.5"]
    );
    assert_eq!(run.verdict_at(100).await, "Fail: errors 3.75 > 1");
}

#[tokio::test]
async fn a_point_of_the_step_before_passes_no_later_step_and_still_fails_it() {
    for (late, outcome) in [(0.0, TOO_EARLY), (5.0, "Fail: errors 5.00 > 1")] {
        let mut run = datadog(custom("q"), &[&[(0, 0.0), (20, late)]]).await;
        assert_eq!(run.verdict_at(20).await, "Pass: 0");
        run.step(45, 20, false);
        assert_eq!(run.verdict_at(100).await, outcome);
    }
}

#[tokio::test]
async fn a_promotion_needs_more_than_the_first_moments_of_its_step() {
    for (points, outcome) in [
        (&[(0, 0.0), (20, 0.0)][..], TOO_EARLY),
        (&[(0, 0.0), (20, 0.0), (40, 0.0)], "Pass: 0"),
    ] {
        let mut run = datadog(custom("q"), &[points]).await;
        run.step(0, 50, true);
        assert_eq!(run.verdict_at(60).await, outcome);
    }
}

#[tokio::test]
async fn every_series_must_be_within_bounds_and_the_worst_is_named() {
    let mut run = datadog(custom("q"), &[&[(0, 2.0)], &[(0, 90.0)]]).await;
    assert_eq!(
        run.verdict_at(60).await,
        "Fail: errors 90.00 > 1 (the worst series is pod:b)"
    );
}

#[tokio::test]
async fn a_count_is_for_the_checks_interval_however_it_is_cut_up() {
    let mut run = datadog(custom("sum:errors{*}.as_count()"), &[&[(0, 1.0), (20, 1.0), (40, 1.0)]]).await;
    assert_eq!(run.verdict_at(60).await, "Fail: errors 3.00 > 1");
}

#[tokio::test]
async fn in_a_short_window_a_count_is_scaled_and_a_ratio_is_judged_as_it_is() {
    const COUNT: &str = "sum(increase(orders[{{ interval }}]))";
    let ratio = "sum(increase(good[{{ interval }}])) / sum(increase(all[{{ interval }}])) * 100";
    for (check, value, outcome) in [
        (at_least(99.0, custom(ratio)), "20", "Fail: errors 20.00 < 99"),
        (
            at_least(99.0, custom("avg_over_time(replicas[{{ interval }}])")),
            "20",
            "Fail: errors 20.00 < 99",
        ),
        (
            at_least(600.0, custom(COUNT)),
            "150",
            "Pass: scaled from a count of 150",
        ),
        (
            at_least(600.0, custom(COUNT)),
            "20",
            "Fail: errors 80.00 < 600 (scaled from a count of 20)",
        ),
        (
            at_least(1.0, custom(COUNT)),
            "0",
            "Undecided: a count of 0 in so short a window may be chance",
        ),
        (custom(COUNT), "2", "Fail: errors 8.00 > 1 (scaled from a count of 2)"),
        (custom("sum(increase(errors[1m]))"), "1", "Pass: 1"),
    ] {
        let mock = Mock::start([vector(&[value])]).await;
        let mut run = Run::new(&mock.url, &[check]);
        run.round.scrape_interval = Duration::from_secs(1);
        assert_eq!(run.verdict_at(20).await, outcome);
    }
}

#[tokio::test]
async fn a_window_starts_where_the_last_ended_and_stays_behind_the_clock() {
    let mock = Mock::start(["0", "0", "5", "0"].map(|value| vector(&[value]))).await;
    let check = custom("{{ target }}-{{ side }}{code={{ variables.code }}}[{{ interval }}]");
    let mut run = Run::new(
        &mock.url,
        &[Check {
            delay: Some(Duration::from_secs(20)),
            ..check
        }],
    );
    run.round.scrape_interval = Duration::from_secs(1);
    assert_eq!(run.verdict_at(20).await, TOO_EARLY);
    run.judge(30).await;
    run.step(32, 20, false);
    for second in [90, 100, 110] {
        run.judge(second).await;
    }
    // The third reaches back into its step for its interval. The fourth does not reach into the failure.
    assert_eq!(
        mock.asked("query"),
        ["10s", "1m", "48s", "10s"].map(|it| format!("web-canary{{code=5..}}[{it}]"))
    );
    assert_eq!(
        mock.asked("time"),
        [10, 70, 80, 90].map(|it| format!("{}.000", second(it).as_second()))
    );
}

#[tokio::test]
async fn new_relic_is_asked_about_each_minute_between_two_rounds_once_its_events_have_arrived() {
    let bodies = vec![json!({"results": [{"average": 0}]}); 3];
    let (mut run, mock) = run_against(MetricProviderType::NewRelic, custom("q"), bodies).await;
    assert_eq!(run.verdict_at(240).await, "Pass: 0");
    let (mut asked, millis) = (mock.asked("nrql"), |it| second(it).as_millisecond());
    asked.sort();
    assert_eq!(
        asked,
        [0, 60, 120].map(|start| format!("q SINCE {} UNTIL {}", millis(start), millis(start + 60)))
    );
}

#[tokio::test]
async fn a_ratio_is_judged_over_the_checks_interval_and_not_by_its_worst_bucket() {
    let mut run = datadog(custom("q"), &[&[(0, 0.0), (20, 2.4), (40, 0.0)]]).await;
    assert_eq!(run.verdict_at(60).await, "Pass: 0.8");
    let quiet_minutes = Vec::from_iter((0..9).map(|index| (20 * index, if index < 3 { 2.0 } else { 0.0 })));
    assert_eq!(
        datadog(custom("q"), &[&quiet_minutes]).await.verdict_at(180).await,
        "Fail: errors 2.00 > 1"
    );
}

#[tokio::test]
async fn a_count_is_not_spread_over_the_bucket_that_was_left_out() {
    let check = at_least(600.0, custom("sum:orders{*}.as_count()"));
    let mut run = datadog(check, &[&[(-1, 200.0), (19, 200.0), (39, 200.0)]]).await;
    assert_eq!(run.verdict_at(60).await, "Pass: scaled from a count of 400");
}

#[tokio::test]
async fn a_slow_backends_bucket_is_judged_only_when_late_data_has_had_a_minute() {
    let body = json!({"series": [{"interval": 20, "pointlist": [[second(40).as_millisecond(), 0]]}]});
    let (mut run, _) = run_against(MetricProviderType::Datadog, custom("q"), vec![body; 2]).await;
    assert_eq!(
        [run.verdict_at(110).await, run.verdict_at(120).await],
        [TOO_EARLY, "Pass: 0"]
    );
}

#[tokio::test]
async fn a_value_that_is_stamped_with_the_servers_own_clock_is_judged() {
    let (mut run, _) = run_against(
        MetricProviderType::InfluxDb,
        custom("SELECT now() AS time, 7"),
        [json!([{"time": second(61), "errors": 7}])],
    )
    .await;
    (run.backend.source.provider.api, run.backend.source.provider.database) =
        (Some(serin_api::resources::QueryApi::Sql), Some("shop".into()));
    assert_eq!(run.verdict_at(60).await, "Fail: errors 7.00 > 1");
}

#[tokio::test]
async fn a_rate_is_not_asked_of_a_window_that_may_hold_no_two_samples() {
    let mock = Mock::start(["0", "0", "5", "5"].map(|value| vector(&[value]))).await;
    let mut run = Run::new(&mock.url, &[custom("rate(errors[{{ interval }}])")]);
    assert_eq!(
        [run.verdict_at(20).await, run.verdict_at(60).await],
        [TOO_EARLY, "Pass: 0"]
    );
    run.step(60, 20, false);
    assert_eq!(run.verdict_at(90).await, "Pass: 0");
    run.step(90, 50, true);
    assert_eq!(
        [run.verdict_at(120).await, run.verdict_at(150).await],
        [TOO_EARLY, "Fail: errors 5.00 > 1"]
    );
    assert_eq!(
        [run.verdict_at(170).await, run.verdict_at(180).await],
        [TOO_EARLY, "Fail: errors 5.00 > 1"]
    );
    let windows = ["55s", "54s", "1m", "30s"];
    assert_eq!(mock.asked("query"), windows.map(|it| format!("rate(errors[{it}])")));
}

#[tokio::test]
async fn the_buckets_of_the_step_before_do_not_dilute_the_last() {
    let buckets = Vec::from_iter((0..15).map(|index| (20 * index, if index < 12 { 0.0 } else { 3.0 })));
    let mut check = custom("q");
    if let Measure::Custom(measure) = &mut check.measure {
        measure.interval = "5m".into();
    }
    let mut run = datadog(check, &[&buckets]).await;
    run.step(240, 50, true);
    assert_eq!(
        [run.verdict_at(260).await, run.verdict_at(300).await],
        [TOO_EARLY, "Fail: errors 3.00 > 1"]
    );
}

#[tokio::test]
async fn a_count_with_no_later_bucket_is_not_undecided_for_ever() {
    let mut run = datadog(custom("sum:errors{*}.as_count()"), &[&[(0, 1.0)]]).await;
    assert!(run.verdict_at(60).await.starts_with("Undecided: a count of 1"));
    assert_eq!(run.verdict_at(180).await, "Pass: 1");
}
