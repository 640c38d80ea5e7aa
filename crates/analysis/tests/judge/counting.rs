//! Releases over time, against a real Prometheus and a real VictoriaMetrics.

use serin_api::resources::{AtLimit, Compare};

use super::{
    store::{MetricsDatabase, during},
    *,
};

const TOO_EARLY: &str = "Undecided: too early for new samples";
const COUNTER: &str = "traefik_service_request_duration_seconds_count";

fn canary(code: u16) -> String {
    format!("{COUNTER} service=shop-web-canary-80@kubernetescrd protocol=http code={code}")
}

fn primary(code: u16) -> String {
    canary(code).replace("canary", "primary")
}

/// Both sides have this many good requests a second.
fn both_sides_serving(rate: f64) -> MetricsDatabase {
    let mut database = MetricsDatabase::prometheus();
    database
        .steady_counter(&canary(200), rate)
        .counter(&primary(200), |_| rate);
    database
}

fn builtin(mut check: Check, edit: impl FnOnce(&mut BuiltinMeasure)) -> Check {
    if let Measure::Builtin(measure) = &mut check.measure {
        edit(measure);
    }
    check
}

/// Runs the rounds at `seconds` until one is not undecided.
async fn first_verdict(run: &mut Run, seconds: impl IntoIterator<Item = i64>) -> (i64, String) {
    for second in seconds {
        let describe = run.verdict_at(second).await;
        if !describe.starts_with("Undecided") {
            return (second, describe);
        }
    }
    panic!("no verdict: {:?}", run.round.earlier)
}

#[tokio::test]
async fn the_errors_in_a_new_series_first_sample_are_counted() {
    let mut run = both_sides_serving(10.0)
        .counter(&canary(500), during(25..35, 13.0))
        .run(&[success_rate()])
        .await;
    assert_eq!(run.verdict_at(60).await, "Fail: success rate 80.00% < 99%");
}

#[tokio::test]
async fn a_pod_that_has_gone_and_a_counter_that_was_reset_lose_no_errors() {
    let mut database = both_sides_serving(10.0);
    database.gauge(&format!("{} pod=gone", canary(500)), |second| {
        (0..30).contains(&second).then_some(100.0)
    });
    let mut run = database
        .gauge(&canary(503), |second| Some(if second < 20 { 5000.0 } else { 30.0 }))
        .run(&[success_rate()])
        .await;
    assert_eq!(run.verdict_at(60).await, "Fail: success rate 80.00% < 99%");
}

#[tokio::test]
async fn a_good_release_passes_each_step_at_a_scrape_a_minute_with_default_flags() {
    let mut database = MetricsDatabase::prometheus();
    database.scrape_interval = 60;
    database
        .steady_counter(&canary(200), 50.0)
        .steady_counter(&primary(200), 50.0);
    let query = format!("sum(rate({COUNTER}[{{{{ interval }}}}])) / 100");
    for interval in [10, 60] {
        let (mut run, mut since) = (
            database
                .run(&[success_rate(), compared(success_rate()), custom(&query)])
                .await,
            0,
        );
        run.round.interval = Duration::from_secs(interval as u64);
        for is_last in [false, false, true] {
            run.step(since, 50, is_last);
            let (second, verdict) = first_verdict(&mut run, (1..).map(|round| since + round * interval).take(18)).await;
            assert_eq!(verdict, "Pass: 100", "after {since}, every {interval}");
            since = second;
        }
    }
}

#[tokio::test]
async fn a_minute_of_errors_between_two_distant_rounds_is_seen_undiluted() {
    let mut database = both_sides_serving(97.0);
    database.gauge(&canary(500), |second| Some(3.0 * (second - 52).clamp(0, 60) as f64));
    let fixed = format!(r#"sum(rate({COUNTER}{{code="500"}}[1m]))"#);
    assert_eq!(
        database.run(&[success_rate()]).await.verdict_at(305).await,
        "Fail: success rate 97.00% < 99%"
    );
    assert_eq!(
        database.run(&[custom(&fixed)]).await.verdict_at(305).await,
        "Fail: errors 3.00 > 1"
    );
}

#[tokio::test]
async fn one_burst_fails_one_round_however_often_they_come() {
    let mut run = both_sides_serving(10.0)
        .counter(&canary(500), during(40..45, 20.0))
        .run(&[success_rate()])
        .await;
    let mut failures = 0;
    for second in (10..130).step_by(10) {
        failures += u32::from(run.verdict_at(second).await.starts_with("Fail"));
    }
    assert_eq!(failures, 1);
}

#[tokio::test]
async fn the_last_step_is_judged_on_its_own_requests() {
    let mut run = both_sides_serving(97.0)
        .counter(&canary(500), during(60.., 3.0))
        .run(&[success_rate()])
        .await;
    assert_eq!(run.verdict_at(60).await, "Pass: 100");
    run.step(60, 50, true);
    let (_, verdict) = first_verdict(&mut run, [62, 80]).await;
    assert!(verdict.starts_with("Fail: success rate 98."), "{verdict}");
}

#[tokio::test]
async fn a_sample_that_reaches_into_the_step_before_cannot_promote() {
    for check in [success_rate(), compared(success_rate())] {
        let mut database = MetricsDatabase::prometheus();
        database.scrape_interval = 60;
        // It answers nothing once it has the last weight.
        let mut run = database
            .counter(&canary(200), during(0..90, 90.0))
            .steady_counter(&primary(200), 90.0)
            .run(&[check])
            .await;
        assert!(run.verdict_at(90).await.starts_with("Pass"));
        run.step(90, 50, true);
        let (_, verdict) = first_verdict(&mut run, (150..900).step_by(60)).await;
        assert!(verdict.starts_with("Fail"), "{verdict}");
    }
}

#[tokio::test]
async fn the_errors_of_a_warm_up_or_of_the_revision_before_are_not_held_against_a_release() {
    let mut database = both_sides_serving(10.0);
    database.counter(&canary(500), during(..0, 10.0));
    for check in [success_rate(), compared(success_rate())] {
        let mut run = database.run(&[check]).await;
        run.round.quiet_since = Some(run.time(-5));
        run.step(0, 10, false);
        let verdict = run.verdict_at(60).await;
        assert!(
            verdict == "Pass: 100" || verdict.contains("errors 0% against"),
            "{verdict}"
        );
    }
}

#[tokio::test]
async fn a_low_traffic_canary_that_loses_its_traffic_fails_though_it_had_its_share_before() {
    let mut database = MetricsDatabase::prometheus();
    let mut run = database
        .counter(&canary(200), during(0..600, 0.1))
        .steady_counter(&primary(200), 0.1)
        .run(&[success_rate()])
        .await;
    let mut verdicts = Vec::new();
    for second in (60..1500).step_by(60) {
        verdicts.push(run.verdict_at(second).await);
    }
    let first_failure = verdicts
        .iter()
        .position(|it| it.starts_with("Fail: request-success-rate: the canary got"));
    assert!(first_failure > Some(10), "{verdicts:#?}");
}

#[tokio::test]
async fn a_canary_that_has_all_traffic_from_the_start_is_compared_with_the_primarys_past() {
    for (errors, expected) in [(0.0, "Pass: ruled out"), (10.0, "Fatal")] {
        let mut database = MetricsDatabase::prometheus();
        database
            .steady_counter(&canary(200), 50.0)
            .steady_counter(&canary(500), errors)
            .counter(&primary(200), during(..0, 50.0));
        let mut run = database.run(&[compared(success_rate())]).await;
        run.step(0, 100, true);
        let (_, verdict) = first_verdict(&mut run, (60..600).step_by(60)).await;
        assert!(verdict.starts_with(expected), "{verdict}");
    }
}

#[tokio::test]
async fn other_statuses_are_failures_if_they_are_named() {
    let mut database = both_sides_serving(1.0);
    database.steady_counter(&canary(404), 9.0);
    let named = builtin(success_rate(), |it| it.failure_codes.0.push("4xx".parse().unwrap()));
    assert_eq!(database.run(&[success_rate()]).await.verdict_at(60).await, "Pass: 100");
    assert_eq!(
        database.run(&[named]).await.verdict_at(60).await,
        "Fail: success rate 10.00% < 99%"
    );
}

#[tokio::test]
async fn clients_that_give_up_as_often_on_the_primary_are_no_failure_and_a_hang_of_both_is() {
    for (rate_of, expected) in [
        ([1.0, 1.0], "Pass: 100"),
        ([5.0, 1.0], "Fail: success rate 80.00%"),
        ([20.0, 20.0], "Fail: success rate 50.00%"),
    ] {
        let mut run = both_sides_serving(20.0)
            .steady_counter(&canary(499), rate_of[0])
            .steady_counter(&primary(499), rate_of[1])
            .run(&[success_rate()])
            .await;
        let found = run.verdict_at(60).await;
        assert!(found.starts_with(expected), "{found}");
    }
}

#[tokio::test]
async fn thin_traffic_goes_on_to_the_last_step_and_waits_there_for_enough_requests() {
    for check in [success_rate(), compared(success_rate())] {
        let mut database = MetricsDatabase::prometheus();
        let mut run = database
            .counter(&canary(200), during(70.., 0.25))
            .counter(&primary(200), |_| 0.25)
            .run(&[check])
            .await;
        run.step(0, 1, false);
        assert_eq!(
            run.verdict_at(60).await,
            "Provisional: too little traffic to tell: the canary has had no new request"
        );
        run.step(60, 25, false);
        assert!(run.verdict_at(120).await.starts_with("Provisional"));
        run.step(120, 50, true);
        assert_eq!(
            run.verdict_at(180).await,
            "Undecided: too little traffic to tell: the canary has had 25 requests, and minRequests is 100"
        );
        assert!(
            first_verdict(&mut run, (240..1500).step_by(60))
                .await
                .1
                .starts_with("Pass")
        );
    }
}

#[tokio::test]
async fn one_bad_request_among_few_delays_the_step_and_a_second_fails_it() {
    for (errors, expected) in [
        (during(10..11, 1.0), "Pass: 99."),
        (during(10..12, 1.0), "Fail: success rate 92.86%"),
    ] {
        let mut run = both_sides_serving(0.5)
            .counter(&canary(500), errors)
            .run(&[success_rate()])
            .await;
        let (_, verdict) = first_verdict(&mut run, (60..300).step_by(60)).await;
        assert!(verdict.starts_with(expected), "{verdict}");
    }
}

#[tokio::test]
async fn no_traffic_at_all_is_no_data_after_the_grace_and_so_is_traffic_that_stops() {
    let mut database = MetricsDatabase::prometheus();
    let mut run = database.run(&[success_rate()]).await;
    assert_eq!(
        [run.verdict_at(130).await, run.verdict_at(140).await],
        [TOO_EARLY, "Fail: no values found for metric request-success-rate"]
    );
    let mut run = database
        .counter(&canary(200), during(0..200, 9.0))
        .counter(&primary(200), during(0..200, 9.0))
        .run(&[success_rate()])
        .await;
    assert_eq!(run.verdict_at(240).await, "Pass: 100");
    run.step(240, 50, false);
    assert_eq!(run.verdict_at(300).await, TOO_EARLY);
    assert!(run.verdict_at(320).await.starts_with("Fail: no values found"));
}

#[tokio::test]
async fn a_canary_with_far_fewer_requests_than_its_weight_implies_does_not_pass() {
    let mut database = MetricsDatabase::prometheus();
    let mut run = database
        .steady_counter(&canary(200), 5.0)
        .steady_counter(&primary(200), 95.0)
        .run(&[success_rate()])
        .await;
    assert_eq!(
        run.verdict_at(60).await,
        "Undecided: the canary got 260 of 5200 requests, where its weight implies 2600"
    );
    let (second, verdict) = first_verdict(&mut run, (120..600).step_by(60)).await;
    assert!(
        second == 360 && verdict.starts_with("Fail: request-success-rate: the canary got"),
        "{second}: {verdict}"
    );
    assert_eq!(
        database
            .run(&[builtin(success_rate(), |it| it.min_requests = 0)])
            .await
            .verdict_at(60)
            .await,
        "Pass: 100"
    );
}

#[tokio::test]
async fn the_last_step_is_lengthened_until_harm_is_ruled_out_or_the_limit_is_reached() {
    let limited = |at_limit| {
        let spec = Compare {
            limit: Some("3m".into()),
            at_limit: Some(at_limit),
            ..Compare::default()
        };
        Check {
            criterion: Criterion::Comparison(Comparison::new(&spec).unwrap()),
            ..success_rate()
        }
    };
    let mut database = both_sides_serving(5.0);
    for (check, minutes, start, caveats) in [
        (
            compared(success_rate()),
            8,
            "Pass: ruled out 0.3% of requests failing beyond the tolerance",
            0,
        ),
        (limited(AtLimit::Hold), 8, "Pass: ruled out", 0),
        (
            limited(AtLimit::Promote),
            5,
            "Pass: 0.3% of requests failing beyond the tolerance was not ruled out within the limit",
            1,
        ),
    ] {
        let mut run = database.run(&[check]).await;
        run.step(0, 40, false);
        assert!(run.verdict_at(60).await.starts_with("Pass: not shown to be worse"));
        run.step(60, 45, true);
        assert!(
            run.verdict_at(120).await.ends_with("takes about 1800 more requests"),
            "{:?}",
            run.round.earlier
        );
        let (second, verdict) = first_verdict(&mut run, (180..900).step_by(60)).await;
        assert!(
            second == 60 * minutes && verdict.starts_with(start),
            "{second}: {verdict}"
        );
        assert_eq!(run.round.earlier.caveats().count(), caveats);
    }
}

#[tokio::test]
async fn a_canary_that_fails_every_request_under_all_traffic_is_rolled_back_at_the_second_look() {
    let mut database = MetricsDatabase::prometheus();
    database
        .counter(&canary(200), during(0..60, 10.0))
        .counter(&primary(200), during(..60, 10.0));
    let mut run = database
        .counter(&canary(500), during(60.., 20.0))
        .run(&[compared(success_rate())])
        .await;
    run.step(0, 40, false);
    assert!(run.verdict_at(60).await.starts_with("Pass"));
    run.step(60, 100, true);
    let (second, verdict) = first_verdict(&mut run, [120, 180]).await;
    assert!(second == 180 && verdict.starts_with("Fatal"), "{second}: {verdict}");
}

#[tokio::test]
async fn suspicion_without_proof_fails_after_ten_periods() {
    // One burst on the canary and three lone errors on the primary in each minute, which prove nothing.
    let mut database = both_sides_serving(20.0);
    database.counter(&canary(500), |second| during(1..2, 60.0)(second.rem_euclid(60)));
    database.counter(&primary(500), |second| {
        f64::from([15, 30, 45].contains(&second.rem_euclid(60)))
    });
    let (second, verdict) = first_verdict(
        &mut database.run(&[compared(success_rate())]).await,
        (60..900).step_by(60),
    )
    .await;
    assert!(
        second == 600 && verdict.starts_with("Fail: request-success-rate: looks worse"),
        "{second}: {verdict}"
    );
}

#[tokio::test]
async fn any_metric_is_compared_by_asking_it_of_each_side() {
    for (bytes, expected) in [
        (110.0, "Pass: ruled out a value over 25% worse"),
        (
            200.0,
            "Fatal: errors: worse than the primary: 200 against the primary's 100",
        ),
    ] {
        let mut database = MetricsDatabase::prometheus();
        database
            .gauge("memory pod=web-5d4f-x2x2x", |_| Some(bytes))
            .gauge("memory pod=web-primary-5d4f-x2x2x", |_| Some(100.0));
        let mut run = database
            .run(&[compared(custom(r#"avg(memory{pod=~"{{ pods }}"})"#))])
            .await;
        let (_, verdict) = first_verdict(&mut run, (60..900).step_by(60)).await;
        assert!(verdict.starts_with(expected), "{verdict}");
    }
}

#[tokio::test]
async fn every_series_of_a_query_is_judged_in_whatever_order_they_come() {
    let mut database = MetricsDatabase::prometheus();
    database
        .gauge("errors pod=a", |_| Some(90.0))
        .gauge("errors pod=b", |_| Some(0.0));
    let mut run = database.run(&[custom("sort_desc(sum by (pod) (errors))")]).await;
    assert_eq!(
        run.verdict_at(60).await,
        "Fail: errors 90.00 > 1 (the worst series is pod=a)"
    );
}

#[tokio::test]
async fn victoria_metrics_has_each_scrape_counted_once_up_to_the_present() {
    let mut database = MetricsDatabase::victoria_metrics(120);
    let mut run = database
        .steady_counter(&canary(200), 10.0)
        .steady_counter(&primary(200), 10.0)
        .run(&[compared(success_rate())])
        .await;
    let mut stored = database.run(&[custom(&format!("count({COUNTER})"))]).await;
    while stored.verdict_at(60).await != "Fail: errors 2.00 > 1" {
        stored.round.earlier = Findings::default();
        assert!(Timestamp::now() < stored.time(300), "the samples were not stored");
        database.flush().await;
    }
    for (second, requests) in [(60, 520), (120, 1120)] {
        run.judge(second).await;
        assert_eq!(
            run.round.earlier.checks[0].gathered.as_ref().unwrap().requests.canary,
            requests
        );
    }
}

#[tokio::test]
async fn a_default_in_a_query_hides_no_errors_at_a_scrape_a_minute() {
    let mut database = MetricsDatabase::prometheus();
    database.scrape_interval = 60;
    let check = custom("sum(rate(errors[{{ interval }}])) or vector(0)");
    let mut run = database.steady_counter("errors", 9.0).run(&[check]).await;
    run.step(0, 50, true);
    let (_, verdict) = first_verdict(&mut run, (60..600).step_by(60)).await;
    assert!(verdict.starts_with("Fail: errors"), "{verdict}");
}

#[tokio::test]
async fn a_promotion_waits_until_every_pod_has_been_scraped_in_its_step() {
    let mut database = MetricsDatabase::prometheus();
    database.scrape_interval = 60;
    database.steady_counter(&primary(200), 20.0);
    for scrape_offset in [3, 18, 33, 48] {
        database.scrape_offset = scrape_offset;
        database.counter(&format!("{} pod={scrape_offset}", canary(200)), during(0..120, 10.0));
    }
    let mut run = database.run(&[success_rate()]).await;
    assert_eq!(run.verdict_at(120).await, "Pass: 100");
    run.step(120, 50, true);
    let (_, verdict) = first_verdict(&mut run, (180..900).step_by(60)).await;
    assert!(verdict.starts_with("Fail"), "{verdict}");
}

#[tokio::test]
async fn a_drop_in_throughput_under_all_traffic_fails_though_no_error_is_recorded() {
    for (answered, expected) in [(100.0, "Pass"), (2.0, "Fail: request-success-rate: with all traffic")] {
        let mut database = MetricsDatabase::prometheus();
        database.counter(&canary(200), |second| {
            during(0..120, 50.0)(second) + during(120.., answered)(second)
        });
        let mut run = database
            .counter(&primary(200), during(..120, 50.0))
            .run(&[success_rate()])
            .await;
        assert_eq!(run.verdict_at(120).await, "Pass: 100");
        run.step(120, 100, true);
        let (_, verdict) = first_verdict(&mut run, (180..900).step_by(60)).await;
        assert!(verdict.starts_with(expected), "{verdict}");
    }
}

#[tokio::test]
async fn a_business_rate_is_compared_for_each_sides_share_and_may_be_worse_when_lower() {
    let spec = json!({"worse": "lower", "perTraffic": true});
    let criterion = Criterion::Comparison(Comparison::new(&serde_json::from_value(spec).unwrap()).unwrap());
    for (orders, expected) in [(50.0, "Pass: ruled out"), (20.0, "Fail: errors: looks worse")] {
        let mut database = MetricsDatabase::prometheus();
        database
            .gauge("orders side=canary", |_| Some(orders))
            .gauge("orders side=primary", |_| Some(200.0));
        let mut run = database
            .run(&[Check {
                criterion: criterion.clone(),
                ..custom(r#"orders{side="{{ side }}"}"#)
            }])
            .await;
        run.step(0, 20, true);
        let (_, verdict) = first_verdict(&mut run, (60..900).step_by(60)).await;
        assert!(verdict.starts_with(expected), "{verdict}");
    }
}
