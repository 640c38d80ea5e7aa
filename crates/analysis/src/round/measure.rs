//! Asking a backend on behalf of one check.

use std::time::Duration;

use futures::future::try_join_all;
use serin_api::{Bounds, Builtin, Check, Comparison, Evidence, Finding, Gathered, Measure, Query, duration};

use super::{Blame, Round, Sources, Trouble};
use crate::{Providers, Question, Scope, Source, Template, builtin, compare};

/// A window may be empty for this long after the horizon, for lack of samples and not of traffic.
const FIRST_SAMPLES: Duration = Duration::from_secs(60);
const FIRST_SAMPLES_OF_SLOW_BACKENDS: Duration = Duration::from_secs(300);

/// What a backend said.
#[derive(Debug)]
pub(super) enum Measurement {
    Value {
        value: f64,
        bounds: Bounds,
        series: usize,
        /// Whether it may be a count over a window that was cut short, and so too low.
        may_be_short: bool,
    },
    NoData,
    /// There has been no time for samples, which says nothing about the canary.
    TooEarly,
    Compared(compare::Finding, Gathered),
    /// All traffic is on the candidate, by design.
    NothingToCompareWith,
}

pub(super) struct Meter<'a> {
    pub providers: &'a Providers,
    pub sources: &'a dyn Sources,
    pub round: &'a Round,
}

impl Meter<'_> {
    pub async fn measure(&self, check: &Check, earlier: &Finding) -> Result<Measurement, Trouble> {
        match &check.measure {
            Measure::Compared(..) if !self.round.primary_serves => Ok(Measurement::NothingToCompareWith),
            Measure::Compared(metric, comparison) => self.compare(*metric, *comparison, earlier.gathered.clone()).await,
            Measure::Builtin { metric, window, bounds } => {
                let shorter = self.shortened(*window);
                let query = builtin::query(&self.round.subject, *metric, shorter.unwrap_or(*window));
                let question = self.question(query.map_err(Trouble::lasting)?, String::new());
                self.ask(&self.sources.server().await?, &question, *bounds, shorter.is_some(), false).await
            }
            Measure::Custom { query, interval, variables, bounds, .. } => {
                let ((source, text), place) = match query {
                    Query::Inline(text) => ((self.sources.server().await?, text.clone()), "its query".to_owned()),
                    Query::Template(it) => (self.sources.template(it).await?, format!("MetricTemplate {}", it.name)),
                };
                // A backslash would need another one in some query languages, and not in others.
                let pods = builtin::pod_names(&self.round.subject, self.round.subject.side)
                    .unwrap_or_default()
                    .replace(r"\.", "[.]");
                let render = |interval: &str| {
                    let (interval, variables) = (interval.into(), variables.clone());
                    let scope = Scope { interval, variables, pods: pods.clone(), ..self.round.scope.clone() };
                    let query = Template::parse(&text).and_then(|template| template.render(&scope));
                    query.map_err(|error| Trouble::lasting(format!("{place} cannot be rendered: {error}")))
                };
                let window = duration::parse(interval).ok();
                let shorter = window.and_then(|window| self.shortened(window));
                let asked = shorter.map_or(interval.clone(), |window| format!("{}s", window.as_secs()));
                let query = render(&asked)?;
                let span = window.and_then(|window| source.span_of_value(window));
                let may_be_short = span.and_then(|span| self.shortened(span)).is_some()
                    || (shorter.is_some() && query != render(interval)?);
                self.ask(&source, &self.question(query, asked), *bounds, shorter.is_some(), may_be_short).await
            }
        }
    }

    /// The whole seconds since the horizon, if `window` would reach beyond it.
    fn shortened(&self, window: Duration) -> Option<Duration> {
        let seconds = self.round.now.duration_since(self.round.horizon?).as_secs().max(1).unsigned_abs();
        Some(Duration::from_secs(seconds)).filter(|longest| *longest < window)
    }

    fn question(&self, query: String, interval: String) -> Question {
        let confined_to = self.round.is_confined.then(|| self.round.scope.namespace.clone());
        Question { query, interval, now: self.round.now, horizon: self.round.horizon, confined_to }
    }

    async fn ask(
        &self,
        source: &Source,
        question: &Question,
        bounds: Bounds,
        was_cut_short: bool,
        may_be_short: bool,
    ) -> Result<Measurement, Trouble> {
        let reading = self.providers.query(source, question, &self.sources.cluster()).await?;
        let is_early = match source.is_slow() {
            true => self.shortened(FIRST_SAMPLES_OF_SLOW_BACKENDS).is_some(),
            false => {
                was_cut_short
                    && self.shortened(FIRST_SAMPLES.max(self.round.scrape_interval.saturating_mul(4))).is_some()
            }
        };
        let series = reading.series;
        let value = reading.value.map(|value| Measurement::Value { value, bounds, series, may_be_short });
        Ok(value.unwrap_or(if is_early { Measurement::TooEarly } else { Measurement::NoData }))
    }

    async fn compare(
        &self,
        metric: Builtin,
        comparison: Comparison,
        earlier: Option<Gathered>,
    ) -> Result<Measurement, Trouble> {
        let Round { subject, now, horizon, split_since, scrape_interval: slice, delay, .. } = self.round;
        let start =
            Gathered { evidence: Evidence::default(), until: horizon.unwrap_or(*split_since).max(*split_since) };
        let Gathered { mut evidence, until: from } = earlier.unwrap_or(start);
        let to = now.checked_sub(*delay).unwrap_or(*now);
        let queries = compare::queries(subject, metric, compare::Period { from, to, slice: *slice });
        let (queries, server) = (queries.map_err(Trouble::lasting)?, self.sources.server().await?);
        let results =
            try_join_all(queries.iter().map(|it| self.providers.vector(&server, &it.promql, it.time))).await?;

        // A counter's reset can spoil one slice, which is then left out.
        let slices: Vec<_> = results.iter().map(|result| compare::read(subject, metric, result)).collect();
        let mut faults = slices.iter().filter_map(|slice| slice.as_ref().err());
        if let Some(fault) =
            faults.find(|it| **it != compare::BadCounts::Histogram || slices.iter().all(Result::is_err))
        {
            return Err(Trouble::new(Blame::Backend, fault));
        }
        let requests = |evidence: &Evidence| evidence.tallies.first().map_or(0, |tally| tally.canary);
        let before = requests(&evidence);
        let finding = compare::fold(&mut evidence, comparison, metric, &Vec::from_iter(slices.into_iter().flatten()));
        // A period with nothing to compare may only have fallen between two samples, and is asked about again.
        let until = if requests(&evidence) == before { from } else { to };
        if until == from && to.duration_since(from).as_secs_f64() < 2.0 * slice.as_secs_f64() {
            return Ok(Measurement::TooEarly);
        }
        Ok(Measurement::Compared(finding, Gathered { evidence, until }))
    }
}
