//! Assesses the requests that were counted for a built-in metric.

use serin_api::{Bounds, BuiltinMeasure, Check, CheckFailure, Comparison, Criterion, Gathered};

use super::{Assessment, Outcome, comparison, statistic, traffic::RequestAssessor};
use crate::{
    Round, Traffic,
    compare::{Slice, counts::joined, requests::Look},
};

pub(super) fn assess(
    round: &Round,
    check: &Check,
    measure: &BuiltinMeasure,
    traffic: &Traffic,
    gathered: &mut Gathered,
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
        Criterion::Bounds(bounds) => bounded(assessor, *bounds, gathered),
        Criterion::Comparison(comparison) => compared(assessor, *comparison, gathered),
        Criterion::Traffic(_) => {
            let counted = bounded(assessor, Bounds::default(), gathered);
            Assessment {
                value: counted.value.map(|_| gathered.requests.canary as f64),
                ..counted
            }
        }
    }
}

/// Leaves out the slices that may count the requests of a warm-up, or of the revision before.
fn without_first_sample(round: &Round, traffic: &Traffic, gathered: &mut Gathered) -> Traffic {
    let mut traffic = traffic.clone();
    if !round.skips_first_sample(Some(gathered)) || traffic.slices.iter().all(|slice| slice.taken.is_none()) {
        return traffic;
    }
    let last = traffic
        .slices
        .iter()
        .position(|slice| round.has_first_samples(slice.taken, slice.period.to));
    let kept = last.map_or(Vec::new(), |last| traffic.slices.split_off(last + 1));
    let skipped = Slice::sum(&std::mem::replace(&mut traffic.slices, kept));
    gathered.until = skipped.period.to;
    gathered.floor = Some(skipped.period.to);
    gathered.sampled = skipped.taken;
    traffic.before.take_if(|before| before.period.from >= round.horizon);
    traffic
}

/// The windows that are each judged on their own: as long as the check's, and longer if they have too few requests.
fn windows(assessor: RequestAssessor, fresh: &Slice) -> Vec<Slice> {
    let RequestAssessor { measure, traffic, .. } = assessor;
    let has_enough = |it: &Slice| it.canary.requests >= measure.min_requests.max(1);
    let mut windows = match &traffic.before {
        Some(before) => vec![Slice::sum([before, fresh])],
        None => {
            let half_a_slice = fresh.period.length().div_f64(2.0 * traffic.slices.len() as f64);
            let is_whole = |it: &Slice| has_enough(it) && it.period.length() + half_a_slice >= measure.window;
            let (mut windows, rest) = joined(&traffic.slices, is_whole);
            match (windows.last_mut(), rest) {
                (Some(last), Some(rest)) => last.extend(&rest),
                (_, rest) => windows.extend(rest),
            }
            windows
        }
    };
    // The requests of the step before must not make up for those that a promotion rests on.
    let own = assessor.own_slices();
    if assessor.round.step.is_last && own.len() < traffic.slices.len() {
        windows.extend(Some(Slice::sum(own)).filter(has_enough));
    }
    windows
}

fn bounded(assessor: RequestAssessor, bounds: Bounds, gathered: &mut Gathered) -> Assessment {
    let RequestAssessor {
        check,
        measure,
        traffic,
        ..
    } = assessor;
    let fresh = Slice::sum(&traffic.slices);
    if fresh.canary.requests == 0 {
        let silence = assessor.silence(gathered);
        // A period in which only the primary had requests is counted now, or they would count against the next weight.
        if silence.outcome != Outcome::NoNewRequests || fresh.primary.requests == 0 {
            return silence;
        }
        assessor.take(&fresh, gathered);
        return assessor.starvation(&fresh, gathered.requests).unwrap_or(silence);
    }

    let windows = windows(assessor, &fresh);
    let value = |window: &Slice, forgiven| statistic::value(measure.metric, window, gathered.requests, forgiven);
    let values = windows.iter().filter_map(|window| Some((value(window, 0)?, window)));
    let Some((worst, window)) = statistic::worst(bounds, values) else {
        return assessor.silence(gathered);
    };

    if let Some(bound) = bounds.crossed_by(worst) {
        let requests = window.canary.requests;
        // The window stays open, until it has enough requests or a second bad one.
        if requests < measure.min_requests && value(window, 1).is_none_or(|it| bounds.crossed_by(it).is_none()) {
            if let Some(starved) = assessor.starvation(&fresh, gathered.requests) {
                return starved;
            }
            let message = format!("one request of only {requests} puts it beyond its bound, so more must come");
            return Assessment {
                value: Some(worst),
                ..Assessment::new(Outcome::Hold, message)
            };
        }
        assessor.take(&fresh, gathered);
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
    assessor.take(&fresh, gathered);
    match assessor.shortfall(&fresh, gathered) {
        Some(shortfall) => Assessment {
            value: Some(worst),
            ..shortfall
        },
        None => Assessment::of_value(Outcome::Pass, worst),
    }
}

fn compared(assessor: RequestAssessor, comparison: Comparison, gathered: &mut Gathered) -> Assessment {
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
        alone_since: (!round.step.primary_serves).then_some(round.step.split_since),
        is_last: false,
    };
    if let Some(before) = &traffic.before {
        look.set_baseline(&mut gathered.evidence, &before.primary);
    }
    let slices = look.paired(&traffic.slices);
    if slices.is_empty() {
        return assessor.silence(gathered);
    }
    look.is_last = comparison::count_wait(round, comparison, gathered);
    let finding = look.fold(&mut gathered.evidence, &slices);
    let fresh = Slice::sum(&slices);
    assessor.take(&fresh, gathered);
    let Some(finding) = finding else {
        return Assessment::no_data(check, "the primary has no requests in the same buckets to compare with");
    };
    comparison::if_worse(check, &finding)
        .or_else(|| assessor.shortfall(&fresh, gathered))
        .unwrap_or_else(|| comparison::verdict(round, comparison, &finding, gathered))
}
