//! What each side did in one slice of time.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::Period;

/// More than any service serves in a slice, and few enough that sums stay exact.
const MAX_REQUESTS: f64 = 1e12;

/// Both sides' requests over the same few seconds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slice {
    /// Which seconds.
    pub period: Period,
    /// The canary's.
    pub canary: Counts,
    /// The primary's.
    pub primary: Counts,
    /// At the slice's end, the oldest of the newest samples of the canary's series. No later slice counts an older
    /// request.
    pub scraped_at: Option<Timestamp>,
}

/// One side's requests. The default is none at all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts {
    pub(crate) requests: u64,
    pub(crate) bad: BTreeMap<BadKind, u64>,
    /// Those among the failed ones that got no answer.
    pub(crate) unanswered: u64,
    /// The milliseconds that they took in all, if their mean is what is judged.
    pub(crate) millis: Option<f64>,
}

/// What makes a request bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BadKind {
    Failed,
    SlowerThan { micros: u64 },
}

/// Why numbers cannot be counts of requests.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum InvalidCounts {
    /// A value is NaN, negative or absurd.
    #[error("{0} is not a number of requests")]
    Value(f64),
    /// A series lacks this label, or its value makes no sense.
    #[error("a series has no usable label {0}")]
    Label(&'static str),
    /// The buckets do not add up, as when a counter was reset.
    #[error("the histogram's buckets do not rise to a bucket +Inf")]
    Histogram,
}

pub(crate) fn count(value: f64) -> Result<u64, InvalidCounts> {
    if (0.0..=MAX_REQUESTS).contains(&value) {
        Ok(value.round() as u64)
    } else {
        Err(InvalidCounts::Value(value))
    }
}

impl Counts {
    /// Requests by outcome.
    pub fn errors(succeeded: f64, failed: f64) -> Result<Self, InvalidCounts> {
        let failed = count(failed)?;
        Ok(Self {
            requests: count(succeeded)? + failed,
            bad: BTreeMap::from([(BadKind::Failed, failed)]),
            ..Self::default()
        })
    }

    /// The same, and more requests that have failed by getting no answer.
    pub fn with_unanswered(mut self, unanswered: f64) -> Result<Self, InvalidCounts> {
        self.unanswered = count(unanswered)?;
        self.requests += self.unanswered;
        *self.bad.entry(BadKind::Failed).or_default() += self.unanswered;
        Ok(self)
    }

    /// Requests, and the milliseconds that they took in all.
    pub fn timed(requests: f64, millis: f64) -> Result<Self, InvalidCounts> {
        if !millis.is_finite() {
            return Err(InvalidCounts::Value(millis));
        }
        Ok(Self {
            requests: count(requests)?,
            millis: Some(millis),
            ..Self::default()
        })
    }

    /// A histogram: edges in milliseconds, each with the requests that took no longer. One edge must be infinite.
    pub fn latency(buckets: impl IntoIterator<Item = (f64, f64)>) -> Result<Self, InvalidCounts> {
        let mut within = BTreeMap::<u64, u64>::new();
        for (millis, requests) in buckets {
            if millis.is_nan() || millis < 0.0 {
                return Err(InvalidCounts::Label("le"));
            }
            // Exporters write one edge as both `1` and `1.0`.
            let sum = within.entry((millis * 1000.0).round() as u64).or_default();
            *sum = sum.saturating_add(count(requests)?);
        }
        if !within.values().is_sorted() {
            return Err(InvalidCounts::Histogram);
        }
        let requests = within.remove(&u64::MAX).ok_or(InvalidCounts::Histogram)?;
        let bad = within
            .into_iter()
            .map(|(micros, within)| (BadKind::SlowerThan { micros }, requests - within));
        Ok(Self {
            requests,
            bad: bad.collect(),
            ..Self::default()
        })
    }

    pub(crate) fn failed(&self) -> u64 {
        self.bad.get(&BadKind::Failed).copied().unwrap_or_default()
    }

    /// Adds `other`, keeping the edges that both have.
    pub(crate) fn add(&mut self, other: &Self) {
        if self.requests == 0 {
            self.clone_from(other);
        } else if other.requests > 0 {
            self.requests = self.requests.saturating_add(other.requests);
            self.unanswered = self.unanswered.saturating_add(other.unanswered);
            self.millis = self.millis.zip(other.millis).map(|(own, more)| own + more);
            self.bad.retain(|kind, bad| {
                let Some(more) = other.bad.get(kind) else { return false };
                *bad = bad.saturating_add(*more);
                true
            });
        }
    }
}

impl Slice {
    /// All of `slices` as one.
    pub(crate) fn sum<'a>(slices: impl IntoIterator<Item = &'a Self>) -> Self {
        let mut slices = slices.into_iter();
        let mut sum = slices.next().cloned().unwrap_or_default();
        slices.for_each(|slice| sum.extend(slice));
        sum
    }

    /// Merges in the slice that follows it.
    pub(crate) fn extend(&mut self, next: &Self) {
        self.period.to = next.period.to;
        self.scraped_at = self.scraped_at.max(next.scraped_at);
        self.canary.add(&next.canary);
        self.primary.add(&next.primary);
    }
}

/// Joins adjacent slices until each `is_whole`. The remainder is returned separately.
pub(crate) fn join_until(slices: &[Slice], is_whole: impl Fn(&Slice) -> bool) -> (Vec<Slice>, Option<Slice>) {
    let (mut whole, mut open) = (Vec::new(), None::<Slice>);
    for slice in slices {
        match &mut open {
            Some(open) => open.extend(slice),
            None => open = Some(slice.clone()),
        }
        whole.extend(open.take_if(|open| is_whole(open)));
    }
    (whole, open)
}
