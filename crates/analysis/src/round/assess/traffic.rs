//! Whether the canary has had the traffic that a pass needs, and what it means if it has not.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{BuiltinMeasure, Check, CheckFailure, Percent, RequestTotals, RunningTotals};

use super::{Assessment, Outcome};
use crate::{Period, Round, Traffic, compare::Slice};

/// The natural logarithm of the odds beyond which a lack of requests is not put down to chance: about 8,000 to 1.
pub(super) const SIGNIFICANT_LOG_ODDS: f64 = 9.0;
/// A canary is starved if its requests, relative to the primary's, are under this fraction of what its weight implies.
const STARVED_FRACTION: f64 = 0.25;
/// The canary's weight must imply at least this many requests before it can be said to have had its share.
const MIN_IMPLIED_REQUESTS: f64 = 10.0;
/// The requests that may be kubelet probes, as a multiple of the number that the pods' specs imply.
const PROBE_MARGIN: f64 = 1.1;

/// How unlikely a Poisson count of `seen` is if the mean is `expected`: the exponent of the Chernoff bound.
pub(super) fn log_likelihood_ratio(seen: f64, expected: f64) -> f64 {
    seen * (seen / expected).ln() - seen + expected
}

/// One measurement of a built-in metric, with what is needed to assess it.
#[derive(Clone, Copy)]
pub(super) struct RequestAssessor<'a> {
    pub round: &'a Round,
    pub check: &'a Check,
    pub measure: &'a BuiltinMeasure,
    pub traffic: &'a Traffic,
    /// The time up to which all of the canary's requests had been counted before.
    pub sampled: Option<Timestamp>,
    /// The run's requests before these.
    pub earlier: RequestTotals,
}

/// The requests of both sides, those of the canary, and the number that the canary's weight implies.
#[derive(Clone, Copy)]
struct Shares {
    all: f64,
    canary: f64,
    implied: f64,
}

impl Shares {
    /// Whether chance is unlikely to explain the canary's count, by the Chernoff bound.
    fn is_significant(self) -> bool {
        let term = |seen: f64, expected: f64| if seen > 0.0 { seen * (seen / expected).ln() } else { 0.0 };
        term(self.canary, self.implied) + term(self.all - self.canary, self.all - self.implied) >= SIGNIFICANT_LOG_ODDS
    }

    fn is_far_too_low(self) -> bool {
        let odds = |canary: f64| canary / (self.all - canary);
        self.implied < self.all && odds(self.canary) < STARVED_FRACTION * odds(self.implied)
    }

    fn is_starved(self) -> bool {
        self.is_far_too_low() && self.is_significant()
    }

    fn has_had_its_share(self) -> bool {
        self.implied >= MIN_IMPLIED_REQUESTS && !self.is_far_too_low()
    }

    fn stored(self) -> [u64; 3] {
        [self.all, self.canary, self.implied].map(|it| (100.0 * it).round() as u64)
    }

    fn from_stored(stored: [u64; 3]) -> Self {
        let [all, canary, implied] = stored.map(|it| it as f64 / 100.0);
        Self { all, canary, implied }
    }
}

impl<'a> RequestAssessor<'a> {
    /// Adds `new_requests` to the run's totals, and marks its period as judged.
    pub fn add_to_totals(self, new_requests: &Slice, gathered: &mut RunningTotals) {
        let RequestTotals {
            canary,
            primary,
            primary_unanswered,
            probes,
            shares,
        } = &mut gathered.requests;
        *canary = canary.saturating_add(new_requests.canary.requests);
        *primary = primary.saturating_add(self.primary_requests(new_requests).round() as u64);
        *primary_unanswered = primary_unanswered.saturating_add(new_requests.primary.unanswered);
        *probes =
            probes.saturating_add((100.0 * self.traffic.probes[0] * new_requests.period.length().as_secs_f64()) as u64);
        if let Some(now) = self.shares(new_requests) {
            // Restart the sums once the canary has had its share. Earlier good periods must not hide a later shortage,
            // and a shortage that is over must not delay the release.
            let starts_afresh = now.has_had_its_share() || Shares::from_stored(*shares).has_had_its_share();
            let earlier = if starts_afresh { [0; 3] } else { *shares };
            *shares = std::array::from_fn(|index| earlier[index].saturating_add(now.stored()[index]));
        }
        gathered.until = new_requests.period.to;
        gathered.sampled = gathered.sampled.max(new_requests.scraped_at);
        gathered.has_data |= new_requests.canary.requests > 0;
    }

    /// The slices that count no request from before the traffic was split as it is.
    pub fn slices_since_split(self) -> &'a [Slice] {
        let (slices, split_since) = (&self.traffic.slices, self.round.step.split_since);
        let is_in_split =
            |scraped_at: Option<Timestamp>| scraped_at.is_some_and(|scraped_at| scraped_at >= split_since);
        if split_since <= self.round.horizon || is_in_split(self.sampled) {
            return slices;
        }
        let straddling = slices.iter().position(|slice| is_in_split(slice.scraped_at));
        straddling.and_then(|index| slices.get(index + 1..)).unwrap_or_default()
    }

    /// Why `new_requests`, which are already in the totals and show nothing wrong, cannot pass the step.
    pub fn reason_not_to_pass(self, new_requests: &Slice, gathered: &RunningTotals) -> Option<Assessment> {
        let sampled = self.traffic.scraped_at[0].map(|scraped_at| scraped_at.min(new_requests.period.to));
        if let Some(starved) = self.starvation(new_requests, gathered.requests) {
            return Some(starved);
        }
        if !sampled.is_some_and(|scraped_at| self.is_in_step(scraped_at)) {
            return Some(self.assess_no_samples(Period {
                from: self.round.step.since,
                to: new_requests.period.to,
            }));
        }
        let mut since_split = self
            .slices_since_split()
            .iter()
            .filter(|slice| slice.period.to <= new_requests.period.to);
        if self.round.step.is_last && !since_split.any(|slice| slice.canary.requests > 0) {
            return Some(Assessment::new(
                Outcome::NeedsMoreData,
                "the requests so far may all be from the step before",
            ));
        }
        let (requests, needed) = (self.requests_without_probes(gathered), self.measure.min_requests);
        (requests < needed).then(|| {
            let beside = if requests < gathered.requests.canary {
                " besides its probes"
            } else {
                ""
            };
            let had = format!("the canary has had {requests} requests{beside}, and minRequests is {needed}");
            Assessment::new(Outcome::TooFewRequests, format!("too little traffic to tell: {had}"))
        })
    }

    /// What it means that there are no requests to judge.
    pub fn assess_no_requests(self, gathered: &RunningTotals) -> Assessment {
        let whole = Slice::sum(&self.traffic.slices);
        let totals = gathered.requests;
        let period = whole.period;
        let grace = self.round.scrape_grace();
        let shares = self.shares(&whole);
        let so_far = Period {
            from: self.round.horizon,
            to: period.from,
        }
        .length()
        .as_secs_f64()
        .max(1.0);
        let has_had_any = [
            totals.canary,
            totals.primary,
            whole.canary.requests,
            whole.primary.requests,
        ] != [0; 4];
        let could_be_chance = |now: u64, before: u64| {
            let is_rare = before as f64 / so_far * period.length().as_secs_f64() < SIGNIFICANT_LOG_ODDS;
            now > 0 || (is_rare && shares.map_or(before > 0, |it| has_had_any && !it.is_significant()))
        };
        let is_scraped = self
            .traffic
            .scraped_at
            .iter()
            .flatten()
            .any(|scraped_at| *scraped_at >= Period::ending(period.to, grace).from);
        let is_low_traffic = could_be_chance(whole.canary.requests, totals.canary)
            && (whole.canary.requests == 0 || could_be_chance(whole.primary.requests, totals.primary));
        if is_scraped && is_low_traffic {
            let side = if whole.canary.requests == 0 {
                "canary"
            } else {
                "primary"
            };
            return Assessment::new(
                Outcome::NoNewRequests,
                format!("too little traffic to tell: the {side} has had no new request"),
            );
        }
        if whole.canary.requests > 0 && period.length() >= grace {
            return Assessment::no_data(self.check, "the primary has no traffic to compare with");
        }
        // If the canary has been scraped and its counters have stayed flat, no late sample is to be waited for. The
        // grace is then counted from the horizon.
        let is_seen = self.traffic.scraped_at[0].is_some_and(|it| it > period.from && self.is_in_step(it));
        let is_idle =
            is_seen && whole.canary.requests == 0 && period.length() >= self.round.idle_after(self.measure.window);
        self.assess_no_samples(Period {
            from: if is_idle { self.round.horizon } else { period.from },
            ..period
        })
    }

    fn is_in_step(self, scraped_at: Timestamp) -> bool {
        self.round.is_in_step(scraped_at, Duration::ZERO)
    }

    /// The assessment when no samples have come in `period`.
    fn assess_no_samples(self, period: Period) -> Assessment {
        // A promotion waits for a sample from well within its step.
        let margin = if self.round.step.is_last {
            self.round.interval / 2
        } else {
            Default::default()
        };
        match period.length() < self.round.scrape_grace().saturating_add(margin) {
            true => Assessment::too_early(),
            false => Assessment::no_data(self.check, "no data"),
        }
    }

    /// The assessment of `new_requests`, with the run's `totals`, if the canary gets far less than its share.
    pub fn starvation(self, new_requests: &Slice, totals: RequestTotals) -> Option<Assessment> {
        let message = match self.round.step.share {
            _ if self.measure.min_requests == 0 => None,
            Some(Percent::ALL) => self.throughput_drop(),
            _ => {
                let shares = [self.shares(new_requests)?, Shares::from_stored(totals.shares)];
                let Shares { all, canary, implied } = shares.into_iter().find(|it| it.is_starved())?;
                Some(format!(
                    "the canary got {canary:.0} of {all:.0} requests, where its weight implies {implied:.0}"
                ))
            }
        }?;
        let failure = CheckFailure::Compared {
            metric: self.check.signal(),
            finding: message.clone(),
        };
        Some(Assessment::new(Outcome::Starved(failure), message))
    }

    /// A message, if a canary with all traffic answers far fewer requests a second than both sides did so far.
    /// Requests that hang may be recorded nowhere.
    fn throughput_drop(self) -> Option<String> {
        let since_split = Slice::sum(self.slices_since_split());
        let so_far = Period {
            from: self.round.horizon,
            to: self.traffic.slices.first()?.period.from,
        }
        .length();
        let rate = self.earlier.canary.saturating_add(self.earlier.primary) as f64 / so_far.as_secs_f64().max(1.0);
        let (seen, implied) = (
            since_split.canary.requests as f64,
            rate * since_split.period.length().as_secs_f64(),
        );
        let is_far_too_low = seen > 0.0
            && seen < STARVED_FRACTION * implied
            && log_likelihood_ratio(seen, implied) >= SIGNIFICANT_LOG_ODDS;
        is_far_too_low.then(|| {
            format!(
                "with all traffic the canary answered {seen:.0} requests, where the run so far implies {implied:.0}"
            )
        })
    }

    fn shares(self, slice: &Slice) -> Option<Shares> {
        let share = self
            .round
            .step
            .share
            .filter(|share| ![Percent::NONE, Percent::ALL].contains(share))?;
        let canary = slice.canary.requests as f64;
        let all = canary + self.primary_requests(slice);
        Some(Shares {
            all,
            canary,
            implied: all * f64::from(share.get()) / 100.0,
        })
    }

    /// The primary's requests in `slice`, less those that may be kubelet probes.
    fn primary_requests(self, slice: &Slice) -> f64 {
        let probes = PROBE_MARGIN * self.traffic.probes[1] * slice.period.length().as_secs_f64();
        (slice.primary.requests as f64 - probes).max(0.0)
    }

    /// The canary's requests in this run, less those that may be kubelet probes.
    fn requests_without_probes(self, gathered: &RunningTotals) -> u64 {
        let (requests, probes) = (gathered.requests.canary as f64, gathered.requests.probes as f64 / 100.0);
        // With far fewer requests than kubelet probes, the counter evidently leaves the probes out.
        if requests < probes / 2.0 {
            requests as u64
        } else {
            (requests - PROBE_MARGIN * probes) as u64
        }
    }
}
