//! What no data, errors and dry runs mean over several rounds.

use super::*;

/// Its check has one window, however long the time between rounds.
async fn run(on_no_data: OnNoData, replies: impl IntoIterator<Item = Reply>) -> Run {
    let mut check = Check {
        on_no_data,
        ..custom("up")
    };
    if let Measure::Custom(measure) = &mut check.measure {
        measure.interval = "24h".into();
    }
    let mut run = Run::new(&Mock::start(replies).await.url, &[check]);
    run.round.interval = 2 * MINUTE;
    run
}

async fn tolerating(seconds: u64, replies: impl IntoIterator<Item = Reply>) -> Run {
    let mut run = run(OnNoData::Fail, replies).await;
    run.round.error_tolerance = Some(Duration::from_secs(seconds));
    run
}

fn status(code: u16) -> Reply {
    (code.try_into().unwrap(), String::new())
}

#[tokio::test]
async fn first_samples_are_waited_for_whatever_the_policy_and_then_it_applies() {
    for (on_no_data, then) in [
        (OnNoData::Pass, "Pass: no data"),
        (OnNoData::Fail, "Fail: no values found for metric errors"),
    ] {
        let mut run = run(on_no_data, vec![vector(&[]); 4]).await;
        for second in [10, 139] {
            assert_eq!(run.verdict_at(second).await, "Undecided: too early for new samples");
        }
        assert_eq!([run.verdict_at(140).await, run.verdict_at(150).await], [then; 2]);
    }
}

#[tokio::test]
async fn no_data_may_wait_for_a_bounded_time_which_a_value_starts_again() {
    let mut run = run(OnNoData::Wait(2 * MINUTE), [&[][..], &["1"], &[], &[], &[]].map(vector)).await;
    for (second, verdict) in [
        (200, "Undecided"),
        (300, "Pass"),
        (440, "Undecided"),
        (559, "Undecided"),
        (560, "Fail"),
    ] {
        assert!(run.verdict_at(second).await.starts_with(verdict), "at {second}");
    }
    assert_eq!(run.round.earlier.checks[0].shown.verdict, CheckVerdict::NoData);
}

#[tokio::test]
async fn a_check_that_waits_hides_no_later_failure() {
    let mock = Mock::start([vector(&[]), vector(&["2"])]).await;
    assert_eq!(
        describe(&mock.judge(&[custom("a"), custom("b")]).await),
        "Fail: errors 2.00 > 1"
    );
}

#[tokio::test]
async fn checks_whose_data_comes_in_turn_still_pass_a_step_together_and_not_the_next() {
    let mock = Mock::start([&["1"][..], &[], &[], &["1"], &[], &["1"]].map(vector)).await;
    let mut run = Run::new(&mock.url, &[custom("a"), custom("b")]);
    assert_eq!(
        [run.judge(30).await.verdict, run.judge(40).await.verdict],
        [Verdict::Undecided, Verdict::Pass]
    );
    run.step(40, 20, false);
    assert_eq!(run.judge(70).await.verdict, Verdict::Undecided);
}

#[tokio::test]
async fn tolerated_errors_wait_with_growing_pauses_and_then_end_the_release() {
    let mut run = tolerating(120, [503, 429, 503, 503, 503].map(status)).await;
    let mut seen = Vec::new();
    for second in [60, 70, 130, 170] {
        let judgement = run.judge(second).await;
        assert_eq!(judgement.verdict, Verdict::Undecided);
        seen.push((judgement.findings.pause.as_secs(), judgement.warnings.len()));
    }
    assert_eq!(seen, [(0, 1), (30, 0), (35, 0), (10, 0)]);
    let end = run.verdict_at(180).await;
    assert!(
        end.starts_with("Fatal") && end.contains("the backend has failed for over 120s: http://127.0.0.1"),
        "{end}"
    );
}

#[tokio::test]
async fn an_answer_starts_the_tolerance_again_and_a_mistake_is_never_tolerated() {
    let mut run = tolerating(120, [status(503), vector(&["1"]), status(503), status(401)]).await;
    for (second, verdict) in [
        (60, Verdict::Undecided),
        (160, Verdict::Pass),
        (260, Verdict::Undecided),
    ] {
        assert_eq!(run.judge(second).await.verdict, verdict);
    }
    assert!(backend_error(run.judge(261).await).contains("401"));
}

#[tokio::test]
async fn retry_after_is_honoured_even_when_the_error_counts() {
    let judgement = run(OnNoData::Fail, [status(429)]).await.judge(60).await;
    assert_eq!(judgement.findings.pause, Duration::from_secs(30));
    assert!(backend_error(judgement).contains("429"));
}

#[tokio::test]
async fn a_dry_run_is_reported_once_and_decides_nothing() {
    let mock = Mock::start([vector(&["50"]), vector(&["40"])]).await;
    let mut run = Run::new(
        &mock.url,
        &[Check {
            dry_run: true,
            ..custom("up")
        }],
    );
    assert_eq!(
        run.judge(60).await.warnings,
        ["Dry run, so the release goes on: errors 50.00 > 1"]
    );
    let again = run.judge(70).await;
    let shown =
        json!({"name": "errors", "verdict": "Failed", "value": "40", "message": "errors 40.00 > 1", "dryRun": true});
    assert_eq!(
        (
            again.verdict,
            again.warnings.len(),
            json!(again.findings.checks[0].shown)
        ),
        (Verdict::Pass, 0, shown)
    );
}

#[tokio::test]
async fn a_check_after_a_failure_keeps_what_it_last_found() {
    let mock = Mock::start(["0", "0.5", "7"].map(|value| vector(&[value]))).await;
    let mut run = Run::new(&mock.url, &[custom("a"), custom("b")]);
    run.judge(60).await;
    let values = run
        .judge(70)
        .await
        .findings
        .checks
        .into_iter()
        .map(|it| it.shown.value.unwrap());
    assert_eq!(Vec::from_iter(values), ["7", "0.5"]);
}

#[tokio::test]
async fn a_template_that_cannot_be_rendered_or_cannot_name_a_side_is_never_sent_or_tolerated() {
    let mock = Mock::start([]).await;
    for (check, problem) in [
        (custom("{{ variables.other }}"), "cannot be rendered: line 1"),
        (
            compared(custom("up[{{ interval }}]")),
            "is the same for the primary as for the canary",
        ),
    ] {
        let mut run = Run::new(&mock.url, &[check]);
        run.round.error_tolerance = Some(MINUTE);
        assert!(backend_error(run.judge(60).await).contains(problem));
    }
    assert_eq!(mock.requests(), []);
}

#[tokio::test]
async fn api_server_errors_delay_the_step_for_a_bounded_time_separate_from_a_wait_for_data() {
    let mut run = run(OnNoData::Wait(60 * MINUTE), [vector(&[]), vector(&[])]).await;
    run.round.api_server_error_limit = Duration::from_secs(100);
    run.judge(200).await;
    run.judge(310).await;
    run.round.checks = vec![custom(UNREADABLE)];
    assert_eq!(run.judge(320).await.verdict, Verdict::Undecided);
    assert_eq!(backend_error(run.judge(420).await), "the API server is down");
}

#[tokio::test]
async fn time_in_which_a_backend_was_not_asked_is_not_held_against_it() {
    let mut run = tolerating(200, [503, 503].map(status)).await;
    run.judge(60).await;
    assert_eq!(run.judge(3660).await.verdict, Verdict::Undecided);
}

#[tokio::test]
async fn the_engines_warning_about_a_query_is_shown() {
    let (status, body) = vector(&["1"]);
    let body = body.replacen('{', r#"{"warnings":["PromQL warning: bucket label is missing"],"#, 1);
    assert_eq!(
        run(OnNoData::Fail, [(status, body)]).await.verdict_at(60).await,
        "Pass: PromQL warning: bucket label is missing"
    );
}
