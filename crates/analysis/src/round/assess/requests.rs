//! Assesses the requests that were counted for a built-in metric.

use serin_api::{Bounds, BuiltinMeasure, Check, CheckFailure, Comparison, Criterion, RunningTotals};

use super::{Assessment, Outcome, comparison, statistic, traffic::RequestAssessor};
use crate::{
    Round, Traffic,
    compare::{Slice, counts::join_until, requests::Look},
};

pub(super) fn assess(
    round: &Round,
    check: &Check,
    measure: &BuiltinMeasure,
    traffic: &Traffic,
    gathered: &mut RunningTotals,
) -> Assessment {
    let traffic = &without_first_sample(round, traffic, gathered);
    if traffic.slices.is_empty() {
        return Assessment::too_early();
    }
    let assessor = RequestAssessor {
        round,
        check,
        measure,
        traffic,
        sampled: gathered.sampled,
        earlier: gathered.requests,
    };
    match &assessor.check.criterion {
        Criterion::Bounds(bounds) => assess_bounds(assessor, *bounds, gathered),
        Criterion::Comparison(comparison) => assess_comparison(assessor, *comparison, gathered),
        Criterion::Traffic(_) => {
            let counted = assess_bounds(assessor, Bounds::default(), gathered);
            Assessment {
                value: counted.value.map(|_| gathered.requests.canary as f64),
                ..counted
            }
        }
    }
}

/// Leaves out the slices that may count the requests of a warm-up, or of the revision before.
fn without_first_sample(round: &Round, traffic: &Traffic, gathered: &mut RunningTotals) -> Traffic {
    let mut traffic = traffic.clone();
    if !round.skips_first_sample(Some(gathered)) || traffic.slices.iter().all(|slice| slice.scraped_at.is_none()) {
        return traffic;
    }
    let last = traffic
        .slices
        .iter()
        .position(|slice| round.has_first_samples(slice.scraped_at, slice.period.to));
    let kept = last.map_or(Vec::new(), |last| traffic.slices.split_off(last + 1));
    let skipped = Slice::sum(&std::mem::replace(&mut traffic.slices, kept));
    gathered.until = skipped.period.to;
    gathered.floor = Some(skipped.period.to);
    gathered.sampled = skipped.scraped_at;
    traffic.before.take_if(|before| before.period.from >= round.horizon);
    traffic
}

/// The windows that are each judged on their own: as long as the check's, and longer if they have too few requests.
fn windows(assessor: RequestAssessor, new_requests: &Slice) -> Vec<Slice> {
    let RequestAssessor { measure, traffic, .. } = assessor;
    let has_enough = |it: &Slice| it.canary.requests >= measure.min_requests.max(1);
    let mut windows = match &traffic.before {
        Some(before) => vec![Slice::sum([before, new_requests])],
        None => {
            let half_a_slice = new_requests.period.length().div_f64(2.0 * traffic.slices.len() as f64);
            let is_whole = |it: &Slice| has_enough(it) && it.period.length() + half_a_slice >= measure.window;
            let (mut windows, rest) = join_until(&traffic.slices, is_whole);
            match (windows.last_mut(), rest) {
                (Some(last), Some(rest)) => last.extend(&rest),
                (_, rest) => windows.extend(rest),
            }
            windows
        }
    };
    // The last step's requests are also judged alone, so that good ones from the step before cannot hide bad ones.
    let since_split = assessor.slices_since_split();
    if assessor.round.step.is_last && since_split.len() < traffic.slices.len() {
        windows.extend(Some(Slice::sum(since_split)).filter(has_enough));
    }
    windows
}

fn assess_bounds(assessor: RequestAssessor, bounds: Bounds, gathered: &mut RunningTotals) -> Assessment {
    let RequestAssessor {
        check,
        measure,
        traffic,
        ..
    } = assessor;
    let new_requests = Slice::sum(&traffic.slices);
    if new_requests.canary.requests == 0 {
        let no_requests = assessor.assess_no_requests(gathered);
        // A period in which only the primary had requests is counted now, or they would count against the next weight.
        if no_requests.outcome != Outcome::NoNewRequests || new_requests.primary.requests == 0 {
            return no_requests;
        }
        assessor.add_to_totals(&new_requests, gathered);
        return assessor
            .starvation(&new_requests, gathered.requests)
            .unwrap_or(no_requests);
    }

    let windows = windows(assessor, &new_requests);
    let value = |window: &Slice, ignored| statistic::value(measure.metric, window, gathered.requests, ignored);
    let values = windows.iter().filter_map(|window| Some((value(window, 0)?, window)));
    let Some((worst, window)) = statistic::worst(bounds, values) else {
        return assessor.assess_no_requests(gathered);
    };

    if let Some(bound) = bounds.crossed_by(worst) {
        let requests = window.canary.requests;
        // The window stays open, until it has enough requests or a second bad one.
        if requests < measure.min_requests && value(window, 1).is_none_or(|it| bounds.crossed_by(it).is_none()) {
            if let Some(starved) = assessor.starvation(&new_requests, gathered.requests) {
                return starved;
            }
            let message = format!("one request of only {requests} puts it beyond its bound, so more must come");
            return Assessment {
                value: Some(worst),
                ..Assessment::new(Outcome::NeedsMoreData, message)
            };
        }
        assessor.add_to_totals(&new_requests, gathered);
        gathered.floor = Some(gathered.until);
        let unanswered = window.canary.unanswered;
        let origin = (unanswered > 0).then(|| format!("{unanswered} of {requests} requests got no answer"));
        let failure = CheckFailure::OutOfBounds {
            metric: check.signal(),
            value: worst,
            bound,
            origin,
        };
        return Assessment::of_value(Outcome::Fail(failure), worst);
    }
    assessor.add_to_totals(&new_requests, gathered);
    match assessor.reason_not_to_pass(&new_requests, gathered) {
        Some(reason_not_to_pass) => Assessment {
            value: Some(worst),
            ..reason_not_to_pass
        },
        None => Assessment::of_value(Outcome::Pass, worst),
    }
}

fn assess_comparison(assessor: RequestAssessor, comparison: Comparison, gathered: &mut RunningTotals) -> Assessment {
    let RequestAssessor {
        round,
        check,
        measure,
        traffic,
        ..
    } = assessor;
    let mut look = Look {
        comparison,
        metric: measure.metric,
        pods: round.pods,
        cold_until: round.cold_until(),
        all_traffic_since: (!round.step.primary_serves).then_some(round.step.split_since),
        is_last: false,
    };
    if let Some(before) = &traffic.before {
        look.set_baseline(&mut gathered.evidence, &before.primary);
    }
    let slices = look.paired(&traffic.slices);
    if slices.is_empty() {
        return assessor.assess_no_requests(gathered);
    }
    look.is_last = comparison::update_wait(round, comparison, gathered);
    let result = look.fold(&mut gathered.evidence, &slices);
    let new_requests = Slice::sum(&slices);
    assessor.add_to_totals(&new_requests, gathered);
    let Some(result) = result else {
        return Assessment::no_data(check, "the primary has no requests in the same buckets to compare with");
    };
    comparison::assess_if_worse(check, &result)
        .or_else(|| assessor.reason_not_to_pass(&new_requests, gathered))
        .unwrap_or_else(|| comparison::verdict(round, comparison, &result, gathered))
}
