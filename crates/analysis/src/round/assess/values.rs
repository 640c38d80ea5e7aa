//! Which values of a backend's reply are new, and what time each covers.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serin_api::Bound;

use crate::{Period, Reading, Time, round::measure::Answers};

/// One value that has not been judged before.
#[derive(Clone, Debug)]
pub(super) struct Value<'a> {
    pub series: &'a str,
    pub number: f64,
    /// The end of the time that it covers.
    pub until: Timestamp,
    /// If it is a count, the time that it covers as a fraction of the check's interval.
    pub interval_fraction: Option<f64>,
}

impl Value<'_> {
    /// The value, with a count scaled to the check's whole interval.
    pub fn scaled(&self) -> f64 {
        self.number / self.interval_fraction.unwrap_or(1.0)
    }

    /// Whether it is a count that is beyond `bound` only when scaled up, and by no more than chance explains.
    pub fn may_be_chance(&self, bound: Bound) -> bool {
        let (Bound::Min(limit) | Bound::Max(limit)) = bound;
        let exceeds_unscaled = matches!(bound, Bound::Max(max) if self.number > max);
        self.interval_fraction
            .filter(|interval_fraction| *interval_fraction < 0.9 && !exceeds_unscaled)
            .is_some_and(|interval_fraction| {
                let expected = (limit * interval_fraction).max(0.0);
                (self.number - expected).abs() <= 1.0 + 3.0 * expected.sqrt()
            })
    }
}

/// A bucket that has not arrived after this long is taken to have a count of zero.
const MAX_BUCKET_DELAY: Duration = Duration::from_secs(120);

type Bucket = (Period, f64);

/// The values of `reading`, about `window`, that are complete and that no earlier round has judged. No bucket may start
/// before `floor`.
pub(super) fn new_values<'a>(
    answers: &Answers,
    window: Period,
    reading: &'a Reading,
    floor: Timestamp,
) -> Vec<Value<'a>> {
    let Answers { period, delay, .. } = *answers;
    let (mut values, mut buckets) = (Vec::new(), BTreeMap::<&str, Vec<Bucket>>::new());
    for point in &reading.points {
        let value = |until| Value {
            series: &point.series,
            number: point.value,
            until,
            interval_fraction: None,
        };
        // A value that the backend stamps with its own current time is the newest that it has.
        let stamped_now = |time| value(Period::ending(time, delay).from.min(period.to));
        match point.time {
            Time::QueriedWindow => values.push(Value {
                interval_fraction: interval_fraction(answers, window),
                ..value(window.to.min(period.to))
            }),
            Time::ComputedAt(time) => values.push(stamped_now(time)),
            Time::At(time) if answers.ignores_query_time => values.push(stamped_now(time)),
            Time::At(time) if time <= period.to => values.push(value(time)),
            Time::Bucket(from, to) if from >= floor && to <= period.to && to > window.from.min(period.from) => {
                buckets
                    .entry(&point.series)
                    .or_default()
                    .push((Period { from, to }, point.value));
            }
            Time::At(_) | Time::Bucket(..) => {}
        }
    }
    values.extend(aggregate(answers, &buckets, period.from));
    if let Some(since) = answers.last_split_since {
        // The last step's buckets are also judged alone, so that good ones from the step before cannot hide bad ones.
        buckets
            .values_mut()
            .for_each(|buckets| buckets.retain(|(bucket, _)| bucket.from >= since));
        let since_split = aggregate(answers, &buckets, period.from.max(since));
        values.extend(
            since_split
                .into_iter()
                .filter(|value| value.until > Period::starting(since, answers.min_time_in_step).to),
        );
    }
    values.retain(|value| value.until > period.from);
    values
}

fn aggregate<'a>(answers: &Answers, buckets: &BTreeMap<&'a str, Vec<Bucket>>, unjudged: Timestamp) -> Vec<Value<'a>> {
    match answers.is_count {
        true => sums(answers, buckets, unjudged),
        false => buckets
            .iter()
            .flat_map(|(series, buckets)| means(answers, series, buckets.clone()))
            .collect(),
    }
}

/// If the values are counts, the length of `counted` as a fraction of the check's interval.
fn interval_fraction(answers: &Answers, counted: Period) -> Option<f64> {
    if !answers.is_count {
        return None;
    }
    answers
        .interval
        .map(|interval| counted.length().div_duration_f64(interval))
}

/// Each series' count in all of its new buckets. Those in which nothing was counted may be missing.
fn sums<'a>(answers: &Answers, buckets: &BTreeMap<&'a str, Vec<Bucket>>, unjudged: Timestamp) -> Vec<Value<'a>> {
    let is_new = |(bucket, _): &&Bucket| bucket.to > unjudged;
    let all = buckets.values().flatten().filter(is_new).map(|(bucket, _)| *bucket);
    let (Some(first), Some(to)) = (all.clone().min_by_key(|it| it.from), all.map(|it| it.to).max()) else {
        return Vec::new();
    };
    let to = to.max(Period::ending(answers.period.to, MAX_BUCKET_DELAY).from);
    let before_first = Period {
        from: unjudged,
        to: first.from,
    }
    .length()
    .as_millis();
    let in_whole_buckets = before_first - before_first % first.length().as_millis().max(1);
    let counted = Period {
        to,
        ..Period::ending(first.from, Duration::from_millis(in_whole_buckets as u64))
    };
    let sum = |(series, buckets): (&&'a str, &Vec<Bucket>)| {
        let number = buckets
            .iter()
            .filter(is_new)
            .map(|(_, count)| *count)
            .reduce(|sum, more| sum + more)?;
        Some(Value {
            series,
            number,
            until: to,
            interval_fraction: interval_fraction(answers, counted),
        })
    };
    buckets.iter().filter_map(sum).collect()
}

/// The means of a series over the check's interval, so that a verdict does not depend on the width of a backend's
/// buckets.
fn means<'a>(answers: &Answers, series: &'a str, mut buckets: Vec<Bucket>) -> Vec<Value<'a>> {
    buckets.sort_by_key(|(bucket, _)| bucket.to);
    let width = buckets
        .first()
        .map(|(bucket, _)| bucket.length())
        .filter(|width| !width.is_zero());
    let group_size = answers
        .interval
        .zip(width)
        .map_or(1.0, |(interval, width)| interval.div_duration_f64(width));
    let group_size = (group_size.round() as usize).clamp(1, buckets.len().max(1));
    let mean = |group: &[Bucket]| {
        let number = group.iter().map(|(_, number)| number).sum::<f64>() / group.len() as f64;
        Some(Value {
            series,
            number,
            until: group.last()?.0.to,
            interval_fraction: None,
        })
    };
    // What is left over at the start overlaps with the next group.
    let left_over = if buckets.len().is_multiple_of(group_size) {
        None
    } else {
        buckets.get(..group_size)
    };
    buckets
        .rchunks_exact(group_size)
        .chain(left_over)
        .filter_map(mean)
        .collect()
}
