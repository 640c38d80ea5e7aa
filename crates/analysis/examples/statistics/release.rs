//! One release of five one-minute steps, from 10% to 50%, judged by the operator's own code with its default flags.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use rand::SeedableRng;
use serin_analysis::{MeasuredCanary, Measurement, Round, Step, Traffic, compare::Slice, weigh};
use serin_api::{
    Builtin, BuiltinMeasure, Check, Comparison, Criterion, Finding, Findings, Measure, OnNoData, Percent, Side,
    Verdict, resources::Provider,
};
use serin_gotemplate::Scope;

use crate::traffic::{self, Conditions};

const WEIGHTS: [i64; 5] = [10, 20, 30, 40, 50];
const MINUTE: Duration = Duration::from_secs(60);
/// A release that has taken so many minutes is counted as neither promoted nor rolled back.
const MOST_ROUNDS: u32 = 60;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Promoted,
    /// At the limit, with harm not ruled out.
    PromotedAtLimit,
    RolledBack,
    Unfinished,
}

/// `compare` on both built-in metrics, with its defaults.
fn checks() -> [Check; 2] {
    [Builtin::SuccessRate, Builtin::RequestDuration].map(|metric| Check {
        measure: Measure::Builtin(BuiltinMeasure::new(metric, MINUTE)),
        criterion: Criterion::Comparison(Comparison::default()),
        on_no_data: OnNoData::Wait(OnNoData::MAX_WAIT),
        delay: None,
        dry_run: false,
    })
}

/// How it ends, and after how many minutes. One failed check rolls it back.
pub fn run(conditions: Conditions, seed: u64) -> (Ending, u32) {
    let random = &mut SeedableRng::seed_from_u64(seed);
    let (mut sides, mut round) = (traffic::sides(conditions, random), first_round(conditions));
    let (checks, mut findings) = (checks(), <[Finding; 2]>::default());
    // The second at which each step so far began.
    let mut starts = vec![0.0];
    for minute in 1..=MOST_ROUNDS {
        let (now, step) = (f64::from(minute) * 60.0, starts.len() - 1);
        let weight = |time: f64| 0.1 * starts.iter().filter(|start| **start <= time).count() as f64;
        sides.iter_mut().for_each(|side| side.run_until(now, &weight, random));
        let (since, share) = (at(starts[step]), Some(Percent::clamped(WEIGHTS[step])));
        round.step = Step {
            since,
            split_since: since,
            share,
            primary_serves: true,
            is_last: step + 1 == WEIGHTS.len(),
        };
        round.now = at(now);

        let mut passes = true;
        for (check, finding) in checks.iter().zip(&mut findings) {
            let measurement = measure(&round, check, finding, &sides);
            let weighed = weigh(&round, check, std::mem::take(finding), Ok(measurement));
            *finding = weighed.finding;
            match weighed.verdict {
                Verdict::Fail(_) | Verdict::Fatal(_) => return (Ending::RolledBack, minute),
                Verdict::Undecided => passes = false,
                Verdict::Pass | Verdict::Provisional => {}
            }
        }
        if passes && round.step.is_last {
            let is_settled = findings.iter().all(|finding| finding.caveat.is_none());
            return (
                if is_settled {
                    Ending::Promoted
                } else {
                    Ending::PromotedAtLimit
                },
                minute,
            );
        }
        starts.extend(passes.then_some(now));
    }
    (Ending::Unfinished, MOST_ROUNDS)
}

fn measure(round: &Round, check: &Check, earlier: &Finding, sides: &[traffic::SimulatedSide; 2]) -> Measurement {
    let Measure::Builtin(measure) = &check.measure else {
        return Measurement::TooEarly;
    };
    let slices = Vec::from_iter(round.slices(check, measure, earlier).into_iter().map(|period| {
        let [canary, primary] = sides
            .each_ref()
            .map(|it| it.counts(measure.metric, seconds(period.from), seconds(period.to)));
        Slice {
            period,
            canary,
            primary,
            scraped_at: sides[0].newest_sample(seconds(period.to)).map(at),
        }
    }));
    let until = seconds(round.now) - round.delay.as_secs_f64();
    let scraped_at = sides.each_ref().map(|side| side.newest_sample(until).map(at));
    Measurement::Traffic(Traffic {
        slices,
        scraped_at,
        ..Traffic::default()
    })
}

const START: Timestamp = Timestamp::constant(1_700_000_000, 0);

fn at(seconds: f64) -> Timestamp {
    START + SignedDuration::from_secs_f64(seconds)
}

fn seconds(time: Timestamp) -> f64 {
    time.duration_since(START).as_secs_f64()
}

fn first_round(conditions: Conditions) -> Round {
    let measured_canary = MeasuredCanary {
        provider: Provider::Traefik,
        namespace: String::new(),
        workload_kind: "Deployment",
        has_primary: true,
        side: Side::Candidate,
        target: String::new(),
        pod_names: Default::default(),
        service: String::new(),
        port: 80,
        route: String::new(),
        service_addresses: Default::default(),
        stable_route: String::new(),
        matchers: Default::default(),
    };
    Round {
        checks: Vec::new(),
        has_tests: false,
        measured_canary,
        scope: Scope::default(),
        earlier: Findings::default(),
        now: START,
        horizon: START,
        is_warmed_up: false,
        quiet_since: None,
        step: Step {
            since: START,
            split_since: START,
            share: None,
            primary_serves: true,
            is_last: false,
        },
        pods: [conditions.pods; 2],
        scrape_interval: Duration::from_secs(15),
        delay: Duration::from_secs(5),
        interval: MINUTE,
        error_tolerance: None,
        api_server_error_limit: Duration::ZERO,
        own_namespace_only: false,
    }
}
