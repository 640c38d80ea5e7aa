//! Whatever the status holds, a round ends, its waits reach their limits, and a bad canary fails.

use serin_analysis::{
    Measurement, Period, Traffic,
    compare::{Counts, Slice},
    weigh,
};
use serin_api::{Evidence, Finding, RequestTotals, RunningTotals, Tally, resources::CheckStatus};
use serin_api::{PerSide, PodNames};

use super::*;

const OUT_OF_BOUNDS: &str = "Fail: errors 2.00 > 1";

fn year(year: u16) -> Timestamp {
    format!("{year:04}-01-01T00:00:00Z").parse().unwrap()
}

fn finding(check: &Check) -> Finding {
    Finding {
        shown: CheckStatus {
            name: check.label(),
            ..Default::default()
        },
        ..Default::default()
    }
}

/// A run of `check`, whose backend always gives `reply`.
async fn run(check: Check, reply: Reply, stored: Finding) -> Run {
    let mut run = Run::new(&Mock::start(vec![reply; 50]).await.url, &[check]);
    run.round.earlier.checks = vec![stored];
    run
}

#[tokio::test]
async fn a_bad_value_fails_whatever_time_is_said_to_have_been_judged() {
    for time in [year(1), year(9999)] {
        for gathered in [
            RunningTotals {
                until: time,
                ..Default::default()
            },
            RunningTotals {
                floor: Some(time),
                ..Default::default()
            },
            RunningTotals {
                sampled: Some(time),
                ..Default::default()
            },
        ] {
            let stored = Finding {
                gathered: Some(gathered.clone()),
                ..finding(&custom("up"))
            };
            let mut run = run(custom("up"), vector(&["2"]), stored).await;
            assert_eq!(run.verdict_at(60).await, OUT_OF_BOUNDS, "{gathered:?}");
            assert!(!json!(run.round.earlier).to_string().contains("9999-"), "{gathered:?}");
        }
    }
}

#[tokio::test]
async fn what_a_leader_with_a_fast_clock_has_judged_is_not_judged_again() {
    let mut run = run(custom("up"), vector(&["2"]), finding(&custom("up"))).await;
    run.round.earlier.checks[0].gathered = Some(RunningTotals {
        until: run.time(90),
        ..Default::default()
    });
    assert_eq!(run.verdict_at(60).await, "Undecided: too early for new samples");
    assert_eq!(run.verdict_at(180).await, OUT_OF_BOUNDS);
}

#[tokio::test]
async fn a_step_is_judged_whenever_it_and_its_run_are_said_to_have_begun() {
    let sane = round(&[]).horizon;
    let times = [year(1), sane, year(9999)];
    for (value, verdict) in [("2", OUT_OF_BOUNDS), ("1", "Pass: 1")] {
        for index in 0..27 {
            let Run { backend, mut round, .. } = run(custom("up"), vector(&[value]), Finding::default()).await;
            let starts = [index % 3, index / 3 % 3, index / 9].map(|digit| times[digit]);
            [round.horizon, round.step.split_since, round.step.since] = starts;
            assert_eq!(
                describe(&serin_analysis::judge(&prometheus(), &backend, &round).await),
                verdict,
                "{starts:?}"
            );
        }
    }
}

#[tokio::test]
async fn a_wait_reaches_its_limit_whenever_it_is_said_to_have_begun() {
    let limit = 2 * MINUTE;
    let unavailable = (StatusCode::SERVICE_UNAVAILABLE, String::new());
    // An old `asked_at` moves a wait's start forward by all the time since.
    for (since, asked_at) in [(year(9999), None), (round(&[]).now, Some(year(1)))] {
        for (query, reply) in [
            ("up", vector(&[])),
            ("up", unavailable.clone()),
            (UNREADABLE, vector(&[])),
        ] {
            let check = Check {
                on_no_data: OnNoData::Wait(limit),
                ..custom(query)
            };
            let since = Some(since);
            let stored = Finding {
                empty_since: since,
                erring_since: since,
                unread_since: since,
                asked_at,
                ..finding(&check)
            };
            let mut run = run(check, reply, stored).await;
            run.round.error_tolerance = Some(limit);
            run.round.api_server_error_limit = limit;
            assert_eq!(run.judge(240).await.verdict, Verdict::Undecided, "{query} {since:?}");
            assert_eq!(run.judge(300).await.verdict, Verdict::Undecided, "{query} {since:?}");
            let verdict = run.judge(360).await.verdict;
            assert!(
                matches!(verdict, Verdict::Fail(_) | Verdict::Fatal(_)),
                "{query} {since:?}: {verdict:?}"
            );
        }
    }
}

#[tokio::test]
async fn enormous_lists_are_not_handed_on() {
    let evidence = Evidence {
        tallies: vec![Tally::default(); 10_000],
        ..Default::default()
    };
    let stored = Finding {
        gathered: Some(RunningTotals {
            evidence,
            ..Default::default()
        }),
        ..finding(&custom("up"))
    };
    let mut run = run(custom("up"), vector(&["2"]), stored).await;
    run.round.earlier.checks.extend(vec![finding(&custom("up")); 10_000]);
    assert_eq!(run.verdict_at(60).await, OUT_OF_BOUNDS);
    let [kept] = run.round.earlier.checks.as_slice() else {
        panic!("not one finding for one check")
    };
    assert_eq!(kept.gathered.as_ref().unwrap().evidence.tallies.len(), 6);
}

#[tokio::test]
async fn a_nan_is_not_taken_for_the_primarys_worst_value() {
    let check = compared(custom("up{side='{{ side }}'}"));
    let mut run = run(check.clone(), vector(&["2"]), finding(&check)).await;
    run.judge(60).await;
    let reference = |run: &Run| {
        run.round.earlier.checks[0]
            .gathered
            .as_ref()
            .unwrap()
            .evidence
            .reference
            .clone()
    };
    assert_eq!(reference(&run).unwrap(), "2");
    run.round.earlier.checks[0]
        .gathered
        .as_mut()
        .unwrap()
        .evidence
        .reference = Some("NaN".into());
    run.judge(120).await;
    assert_eq!(reference(&run).unwrap(), "2");
}

#[test]
fn the_greatest_totals_overflow_nothing_and_hide_no_failure() {
    let most = u64::MAX;
    let requests = RequestTotals {
        canary: most,
        primary: most,
        primary_unanswered: most,
        probes: most,
        shares: [most; 3],
    };
    let gathered = RunningTotals {
        requests,
        waited: Duration::MAX,
        ..Default::default()
    };
    for weight in [50, 100] {
        let mut round = round(&[]);
        round.step.share = Some(Percent::clamped(weight));
        round.earlier.pause = Duration::MAX;
        let verdict = |check: &Check, succeeded: f64, failed: f64| {
            let slice = Slice {
                period: Period {
                    from: round.horizon,
                    to: round.now,
                },
                canary: Counts::errors(succeeded, failed).unwrap(),
                primary: Counts::errors(1000.0, 0.0).unwrap(),
                scraped_at: Some(round.now),
            };
            let traffic = Traffic {
                slices: vec![slice],
                scraped_at: [Some(round.now); 2],
                ..Default::default()
            };
            let stored = Finding {
                gathered: Some(gathered.clone()),
                ..finding(check)
            };
            weigh(&round, check, stored, Ok(Measurement::Traffic(traffic))).verdict
        };
        for check in [success_rate(), compared(success_rate())] {
            assert_ne!(verdict(&check, 0.0, 0.0), Verdict::Pass, "no requests at {weight}");
            assert!(
                !matches!(verdict(&check, 1000.0, 0.0), Verdict::Fatal(_)),
                "no errors at {weight}"
            );
        }
        assert!(matches!(
            verdict(&success_rate(), 500.0, 500.0),
            Verdict::Fail(CheckFailure::OutOfBounds { .. })
        ));
    }
}

#[tokio::test]
async fn a_stateful_set_with_billions_of_replicas_is_refused_and_not_listed() {
    let mock = Mock::start([]).await;
    let measured_canary = MeasuredCanary {
        provider: Provider::Kubernetes,
        has_primary: false,
        pod_names: PerSide {
            stable: PodNames::Ordinals(0..1),
            candidate: PodNames::Ordinals(1..u32::MAX),
        },
        ..measured_canary()
    };
    let error = backend_error(judge(&prometheus(), &mock.url, &measured_canary, &[success_rate()]).await);
    assert!(error.starts_with("the StatefulSet has over 10000 pods"), "{error}");
}
