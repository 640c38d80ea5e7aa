//! Which time a check is asked about, how long its data may take, and how fresh a pass must be.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{BuiltinMeasure, Check, Criterion, Finding, RunningTotals};

use super::Round;
use crate::{Period, period::whole_millis};

/// The longest period that a round judges, as after a long suspension.
const LONGEST_PERIOD: Duration = Duration::from_secs(60 * 60);
/// Prometheus's default scrape interval.
const DEFAULT_SCRAPE_INTERVAL: Duration = Duration::from_secs(60);
/// How long Prometheus takes to find a new pod.
const POD_DISCOVERY_TIME: Duration = Duration::from_secs(15);
const SHORTEST_GRACE: Duration = Duration::from_secs(60);
/// How long a new pod is taken to be slow, unless the user has set a warm-up.
const COLD_START: Duration = Duration::from_secs(180);

impl Round {
    /// The time that a check has yet to judge, if it stays `delay` behind the clock.
    pub(super) fn unjudged(&self, earlier: Option<&RunningTotals>, delay: Duration) -> Period {
        let to = whole_millis(Period::ending(self.now, delay).from);
        let from = earlier.map(|it| it.until).unwrap_or_default().max(self.horizon);
        Period {
            from: whole_millis(from.max(Period::ending(to, LONGEST_PERIOD).from)),
            to,
        }
    }

    /// The slices of time in which a check of a built-in metric counts requests.
    pub fn slices(&self, check: &Check, measure: &BuiltinMeasure, earlier: &Finding) -> Vec<Period> {
        let period = self.unjudged(earlier.gathered.as_ref(), check.delay.unwrap_or(self.delay));
        let is_compared = matches!(check.criterion, Criterion::Comparison(_));
        let needs_each_sample = is_compared || self.step.is_last || self.skips_first_sample(earlier.gathered.as_ref());
        period.slices(if needs_each_sample {
            self.scrape_interval
        } else {
            measure.window
        })
    }

    /// Whether the canary's first sample after the horizon is yet to come, and may count requests from before that.
    pub(super) fn skips_first_sample(&self, earlier: Option<&RunningTotals>) -> bool {
        let follows_traffic = self
            .quiet_since
            .is_some_and(|it| it > Period::ending(self.horizon, self.longest_scrape_interval()).from);
        follows_traffic && !earlier.is_some_and(|it| self.has_first_samples(it.sampled, it.until))
    }

    /// Whether every series has been scraped since the horizon: `sampled` is after it, or by `now` the longest scrape
    /// interval has passed.
    pub(super) fn has_first_samples(&self, sampled: Option<Timestamp>, now: Timestamp) -> bool {
        sampled > Some(self.horizon) || now >= Period::starting(self.horizon, self.longest_scrape_interval()).to
    }

    /// The longest scrape interval that is allowed for. A cluster that scrapes once a minute, as Prometheus does by
    /// default, must not fail because the operator's flag was left at its shorter default.
    pub(super) fn longest_scrape_interval(&self) -> Duration {
        self.scrape_interval
            .saturating_mul(4)
            .min(DEFAULT_SCRAPE_INTERVAL)
            .max(self.scrape_interval)
    }

    /// The earliest start of any window. A period that has failed once must not fail again.
    pub(super) fn floor(&self, earlier: Option<&RunningTotals>) -> Timestamp {
        earlier.and_then(|it| it.floor).unwrap_or_default().max(self.horizon)
    }

    /// `period`, lengthened to `window` with time that has passed under the same split.
    pub(super) fn lengthened(&self, period: Period, window: Duration, earlier: Option<&RunningTotals>) -> Period {
        let start = Period::ending(period.to, window)
            .from
            .max(self.step.split_since)
            .max(self.floor(earlier));
        Period {
            from: period.from.min(whole_millis(start)),
            ..period
        }
    }

    /// The window for a Prometheus query that uses `{{ interval }}`, or `None` if it could hold too few samples. The
    /// query would then give no value, or a default such as `or vector(0)`.
    pub(super) fn scraped_window(
        &self,
        period: Period,
        interval: Duration,
        earlier: Option<&RunningTotals>,
    ) -> Option<Period> {
        let enough = interval.min(self.scrape_interval.saturating_mul(4)).mul_f64(0.9);
        let mut window = self.lengthened(period, interval, earlier);
        let floor = self.floor(earlier);
        if !self.step.is_last {
            window.from = window
                .from
                .min(whole_millis(Period::ending(period.to, enough).from.max(floor)));
        }
        // After a failure two samples are enough, so that a rollback is not delayed.
        let follows_failure = floor > self.horizon && window.from <= floor;
        let least = if follows_failure {
            enough.min(self.scrape_interval.saturating_mul(2))
        } else {
            enough
        };
        (window.length() >= least).then_some(window)
    }

    /// How long Prometheus may have nothing new only because it has not scraped yet. A rate needs two samples.
    pub(super) fn scrape_grace(&self) -> Duration {
        let four_scrapes = self.scrape_interval.saturating_mul(4);
        self.longest_scrape_interval()
            .saturating_mul(2)
            .saturating_add(POD_DISCOVERY_TIME)
            .max(four_scrapes)
            .max(SHORTEST_GRACE)
    }

    /// Whether data that ends at `until` is far enough into this step to pass it: by `min_time_in_step`, and at the
    /// last step by half an interval too.
    pub(super) fn is_in_step(&self, until: Timestamp, min_time_in_step: Duration) -> bool {
        let margin = if self.step.is_last {
            self.interval / 2
        } else {
            Duration::ZERO
        };
        until > Period::starting(self.step.since, margin.max(min_time_in_step)).to
    }

    /// How long the counters must stay flat before the canary is taken to have no traffic. Some of its series may be
    /// scraped later than others.
    pub(super) fn idle_after(&self, window: Duration) -> Duration {
        window
            .max(DEFAULT_SCRAPE_INTERVAL + POD_DISCOVERY_TIME)
            .min(self.scrape_grace())
    }

    /// Until when the canary may be slow only because its pods are new.
    pub(super) fn cold_until(&self) -> Timestamp {
        Period::starting(
            self.horizon,
            if self.is_warmed_up { Duration::ZERO } else { COLD_START },
        )
        .to
    }
}
