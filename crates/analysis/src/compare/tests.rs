use std::time::Duration;

use jiff::Timestamp;
use serin_api::{
    Builtin, Tally,
    resources::{Compare, Worse},
};

use super::{Conclusion::*, requests::Look, values::Pair, *};
use crate::Period;

const PERIOD: Period = Period {
    from: Timestamp::UNIX_EPOCH,
    to: Timestamp::constant(15, 0),
};

/// Each side's requests and failures.
fn errors(canary: (u32, u32), primary: (u32, u32)) -> Slice {
    let counts = |(all, failed): (u32, u32)| Counts::errors((all - failed).into(), failed.into()).unwrap();
    Slice {
        period: PERIOD,
        canary: counts(canary),
        primary: counts(primary),
        scraped_at: None,
    }
}

/// Each side has 1,000 requests, of which so many took over 100ms, 250ms and 1s.
fn latency(canary: [u32; 3], primary: [u32; 3]) -> Slice {
    let counts = |slower: [u32; 3]| {
        let buckets = [100.0, 250.0, 1000.0]
            .into_iter()
            .zip(slower.map(|slower| f64::from(1000 - slower)));
        Counts::latency(buckets.chain([(f64::INFINITY, 1000.0)])).unwrap()
    };
    Slice {
        period: PERIOD,
        canary: counts(canary),
        primary: counts(primary),
        scraped_at: None,
    }
}

fn with(spec: Compare) -> Comparison {
    Comparison::new(&spec).unwrap()
}

fn look(metric: Builtin) -> Look {
    let (comparison, cold_until) = (Comparison::default(), Timestamp::UNIX_EPOCH);
    Look {
        comparison,
        metric,
        pods: [4, 4],
        cold_until,
        all_traffic_since: None,
        is_last: false,
    }
}

fn repeated(repeats: &[(usize, Slice)]) -> Vec<Slice> {
    repeats
        .iter()
        .flat_map(|(times, slice)| vec![slice.clone(); *times])
        .collect()
}

fn judge(look: Look, repeats: &[(usize, Slice)]) -> LookResult {
    look.fold(&mut Evidence::default(), &look.paired(&repeated(repeats)))
        .unwrap()
}

fn judge_errors(repeats: &[(usize, Slice)]) -> LookResult {
    judge(look(Builtin::SuccessRate), repeats)
}

fn fold_errors(evidence: &mut Evidence, slices: &[Slice]) -> LookResult {
    look(Builtin::SuccessRate).fold(evidence, slices).unwrap()
}

#[test]
fn a_failing_canary_is_suspect_at_once_and_worse_after_seven_slices() {
    let slice = errors((200, 10), (800, 0));
    assert_eq!(
        [1, 6].map(|times| judge_errors(&[(times, slice.clone())]).conclusion),
        [Suspect, Suspect]
    );
    assert_eq!(
        judge_errors(&[(7, slice)]).to_string(),
        "worse than the primary: errors 5.00% against the primary's 0%: at least 3 times as many"
    );
}

#[test]
fn a_slice_of_a_minute_counts_for_two_of_fifteen_seconds() {
    let slice = Slice {
        period: Period::starting(PERIOD.from, Duration::from_secs(60)),
        ..errors((100, 10), (900, 0))
    };
    assert_eq!(
        [3, 4].map(|times| judge_errors(&[(times, slice.clone())]).conclusion),
        [Suspect, Conclusion::Worse]
    );
}

#[test]
fn a_canary_that_fails_most_requests_is_mostly_failing_unless_the_primary_does_too() {
    assert_eq!(
        judge_errors(&[(1, errors((500, 490), (500, 1)))]).conclusion,
        MostlyFailing
    );
    assert!(judge_errors(&[(1, errors((500, 490), (500, 480)))]).conclusion < Suspect);
}

#[test]
fn the_interval_closes_around_the_ratio() {
    assert_eq!(
        judge_errors(&[(60, errors((5000, 20), (5000, 5)))]).to_string(),
        "worse than the primary: errors 0.40% against the primary's 0.10%: 2 to 5 times as many"
    );
    assert_eq!(
        judge_errors(&[(60, errors((500, 25), (500, 25)))]).to_string(),
        "ruled out 0.3% of requests failing beyond the tolerance: errors 5.00% against the primary's 5.00%: 0.75 to 1.25 times as many"
    );
}

#[test]
fn the_requests_that_are_said_to_be_missing_are_enough_to_rule_the_harm_out() {
    let (mut evidence, clean) = (Evidence::default(), |requests| [errors((requests, 0), (requests, 0))]);
    assert_eq!(
        fold_errors(&mut evidence, &clean(100)).to_string(),
        "not shown to be worse: errors 0% against the primary's 0%; \
         ruling out 0.3% of requests failing beyond the tolerance takes about 2300 more requests"
    );
    assert!(matches!(
        fold_errors(&mut evidence, &clean(2100)).conclusion,
        Inconclusive(_)
    ));
    assert_eq!(fold_errors(&mut evidence, &clean(200)).conclusion, Harmless);
}

#[test]
fn the_last_look_finds_a_steady_excess_that_the_bet_has_not_proved_and_not_one_burst() {
    let last = Look {
        is_last: true,
        ..look(Builtin::SuccessRate)
    };
    let steady = [(14, errors((600, 3), (600, 1))), (1, errors((600, 1), (600, 1)))];
    assert!(judge_errors(&steady).conclusion < Conclusion::Worse);
    assert_eq!(judge(last, &steady).conclusion, Conclusion::Worse);
    let burst = [(14, errors((600, 1), (600, 1))), (1, errors((600, 200), (600, 1)))];
    assert!(judge(last, &burst).conclusion < Conclusion::Worse);
}

#[test]
fn only_what_is_beyond_the_tolerance_is_worse() {
    let judge = |tolerance| {
        let comparison = with(Compare {
            tolerance: Some(tolerance),
            ..Compare::default()
        });
        judge(
            Look {
                comparison,
                ..look(Builtin::SuccessRate)
            },
            &[(200, errors((10_000, 200), (10_000, 100)))],
        )
        .conclusion
    };
    assert_eq!([80.0, 100.0].map(judge), [Conclusion::Worse, Harmless]);
}

#[test]
fn an_outage_of_both_sides_at_a_high_weight_does_not_count_against_the_canary() {
    let result = judge_errors(&[(20, errors((100, 0), (900, 0))), (20, errors((500, 150), (500, 150)))]);
    assert!(
        result.conclusion < Suspect
            && result
                .estimate
                .starts_with("errors 25.00% against the primary's 25.00%"),
        "{result}"
    );
}

#[test]
fn one_burst_however_large_is_suspect_for_one_period() {
    let mut evidence = Evidence::default();
    assert!(fold_errors(&mut evidence, &[errors((100_000, 100_000), (900_000, 0))]).conclusion < Conclusion::Worse);
    assert!(fold_errors(&mut evidence, &[errors((100_000, 0), (900_000, 0))]).conclusion < Suspect);
}

#[test]
fn a_long_healthy_start_does_not_hide_a_late_regression() {
    let result = judge_errors(&[(500, errors((300, 0), (700, 5))), (25, errors((300, 100), (700, 5)))]);
    assert_eq!(result.conclusion, Conclusion::Worse, "{result}");
}

#[test]
fn with_all_traffic_the_canary_is_held_against_the_primarys_earlier_requests() {
    let conclusion = |failed| {
        let mut evidence = Evidence::default();
        fold_errors(&mut evidence, &repeated(&[(20, errors((200, 0), (800, 0)))]));
        // The few requests that the primary still gets say nothing.
        let alone = Look {
            all_traffic_since: Some(PERIOD.from),
            ..look(Builtin::SuccessRate)
        };
        alone
            .fold(
                &mut evidence,
                &alone.paired(&repeated(&[(8, errors((1000, failed), (2, 0)))])),
            )
            .unwrap()
            .conclusion
    };
    assert_eq!([0, 20].map(conclusion), [Harmless, Conclusion::Worse]);
}

#[test]
fn evidence_is_the_same_however_often_it_is_stored_and_looked_at() {
    let slices: Vec<_> = (1..30).map(|n| errors((100 * n, n % 7), (3000, n % 5))).collect();
    let (mut once, mut often) = (Evidence::default(), Evidence::default());
    fold_errors(&mut once, &slices);
    for slice in slices.chunks(1) {
        fold_errors(&mut often, slice);
        often = serde_json::from_str(&serde_json::to_string(&often).unwrap()).unwrap();
    }
    assert_eq!(once, often);
}

#[test]
fn evidence_under_other_settings_does_not_count() {
    let after = |earlier: Slice, spec| {
        let mut evidence = Evidence::default();
        fold_errors(&mut evidence, &vec![earlier; 50]);
        let look = Look {
            comparison: with(spec),
            ..look(Builtin::SuccessRate)
        };
        look.fold(&mut evidence, &[errors((10, 0), (10, 0))])
            .unwrap()
            .conclusion
    };
    let lenient = Compare {
        tolerance: Some(200.0),
        ..Compare::default()
    };
    assert!(matches!(
        after(errors((1000, 200), (1000, 100)), lenient),
        Inconclusive(_)
    ));
    assert!(matches!(
        after(
            errors((1000, 0), (1000, 0)),
            Compare {
                harm: Some(0.1),
                ..Compare::default()
            }
        ),
        Inconclusive(_)
    ));
}

#[test]
fn sides_that_are_scraped_in_different_slices_are_still_compared() {
    let apart = [
        errors((100, 3), (0, 0)),
        Slice::default(),
        errors((100, 2), (0, 0)),
        errors((0, 0), (800, 1)),
    ];
    assert_eq!(
        judge_errors(&apart.map(|slice| (1, slice))),
        judge_errors(&[(1, errors((200, 5), (800, 1)))])
    );
}

#[test]
fn latency_is_judged_at_the_median_in_the_tail_and_in_the_far_tail() {
    let judge = |canary| judge(look(Builtin::RequestDuration), &[(60, latency(canary, [500, 100, 5]))]).to_string();
    assert!(judge([500, 100, 5]).starts_with("ruled out"));
    assert!(judge([950, 100, 5]).starts_with("worse than the primary: requests over 100ms 95.00% against"));
    assert!(judge([500, 300, 5]).starts_with("worse than the primary: requests over 250ms 30.00% against"));
    assert!(judge([500, 100, 25]).starts_with("worse than the primary: requests over 1000ms 2.50% against"));
}

#[test]
fn a_regression_cannot_hide_behind_a_slow_path_that_both_versions_have() {
    let result = judge(
        look(Builtin::RequestDuration),
        &[(20, latency([1000, 80, 0], [80, 80, 0]))],
    );
    assert!(
        result
            .to_string()
            .starts_with("worse than the primary: requests over 100ms 100.00%"),
        "{result}"
    );
}

#[test]
fn a_slightly_slower_canary_is_tolerated_with_few_pods_and_not_with_many() {
    let conclusion = |pods, spread| {
        let comparison = with(Compare {
            pod_spread: spread,
            ..Compare::default()
        });
        judge(
            Look {
                pods,
                comparison,
                ..look(Builtin::RequestDuration)
            },
            &[(200, latency([580, 50, 0], [500, 33, 0]))],
        )
        .conclusion
    };
    let conclusions = [
        conclusion([2, 2], None),
        conclusion([100, 100], None),
        conclusion([2, 2], Some(0.0)),
    ];
    assert_eq!(conclusions, [Harmless, Conclusion::Worse, Conclusion::Worse]);
}

#[test]
fn a_slow_start_leaves_no_evidence() {
    let (cold, mut evidence) = (
        Look {
            cold_until: PERIOD.to,
            ..look(Builtin::RequestDuration)
        },
        Evidence::default(),
    );
    let result = cold
        .fold(&mut evidence, &repeated(&[(12, latency([990, 400, 5], [500, 30, 0]))]))
        .unwrap();
    assert_eq!((result.conclusion, evidence.tallies), (MaybeColdStart, vec![]));
}

#[test]
fn tallies_that_were_stored_without_edges_go_on_at_the_edges_that_they_were_for() {
    let tallies = [7, 9]
        .map(|bets| Tally {
            canary: 1000,
            primary: 1000,
            bets,
            ..Tally::default()
        })
        .into();
    let mut evidence = Evidence {
        tolerance: 2500,
        tallies,
        ..Evidence::default()
    };
    look(Builtin::RequestDuration).fold(&mut evidence, &[latency([500, 100, 10], [500, 100, 10])]);
    let tallies = Vec::from_iter(
        evidence
            .tallies
            .iter()
            .map(|tally| (tally.edge.unwrap() / 1000, tally.bets)),
    );
    assert_eq!(tallies, [(250, 8), (1000, 10), (100, 1)]);
}

#[test]
fn histograms_with_no_edge_in_common_are_not_compared() {
    let canary = Counts::latency([(7.0, 1000.0), (f64::INFINITY, 1000.0)]).unwrap();
    let slices = [Slice {
        canary,
        ..latency([0; 3], [0; 3])
    }];
    assert_eq!(
        look(Builtin::RequestDuration).fold(&mut Evidence::default(), &slices),
        None
    );
}

#[test]
fn any_stored_numbers_can_be_folded() {
    for (count, score) in [(0, i32::MIN), (u64::MAX, i32::MAX)] {
        let tally = Tally {
            edge: None,
            canary: count,
            primary: count,
            bad: count,
            expected: count,
            bets: u32::MAX,
            beyond: score,
            above: [score; 10],
            below: [score; 10],
            harmless: [score; 4],
            excess: i64::MAX,
            variance: count,
            baseline: [count; 2],
        };
        let mut evidence = Evidence {
            tolerance: 2500,
            harm: 3000,
            tallies: vec![tally],
            reference: None,
        };
        let result = fold_errors(&mut evidence, &[errors((200, 1), (200, 1))]);
        assert!(
            !result.to_string().contains("NaN") && !result.to_string().contains("inf"),
            "{result}"
        );
    }
}

fn judge_values(spec: Compare, repeats: &[(usize, f64, Option<f64>, f64)]) -> Conclusion {
    let pairs = repeats.iter().flat_map(|&(times, canary, primary, weight)| {
        vec![
            Pair {
                canary,
                primary,
                weight: Some(weight),
                is_cold: false
            };
            times
        ]
    });
    values::fold(&mut Evidence::default(), with(spec), &Vec::from_iter(pairs))
        .unwrap()
        .conclusion
}

#[test]
fn a_value_is_worse_after_eight_windows_beyond_the_tolerance_and_harmless_after_five_within() {
    let judge = |(times, canary)| judge_values(Compare::default(), &[(times, canary, Some(100.0), 0.1)]);
    let conclusions = [(7, 126.0), (8, 126.0), (4, 125.0), (5, 125.0)].map(judge);
    assert_eq!(
        conclusions,
        [
            Suspect,
            Conclusion::Worse,
            Inconclusive("1 more window".into()),
            Harmless
        ]
    );
}

#[test]
fn a_business_rate_is_held_against_its_share_of_the_traffic() {
    let orders = Compare {
        worse: Some(Worse::Lower),
        per_traffic: Some(true),
        ..Compare::default()
    };
    let judge = |canary| {
        judge_values(
            orders.clone(),
            &[(8, canary, Some(500.0), 0.5), (40, canary / 5.0, Some(900.0), 0.1)],
        )
    };
    assert_eq!([450.0, 300.0].map(judge), [Harmless, Conclusion::Worse]);
}

#[test]
fn with_all_traffic_a_value_is_held_against_the_primarys_worst() {
    let judge = |alone| {
        judge_values(
            Compare::default(),
            &[
                (1, 1.0, Some(100.0), 0.1),
                (5, 1.0, Some(50.0), 0.5),
                (1, alone, None, 1.0),
            ],
        )
    };
    assert_eq!([120.0, 130.0].map(judge), [Harmless, Suspect]);
}
