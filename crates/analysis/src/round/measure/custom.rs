//! Sends the user's query to its backend, for all the time that has yet to be judged.

use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use serin_api::{Check, Criterion, CustomMeasure, Query, RunningTotals, Side, duration, resources::MetricProviderType};
use serin_gotemplate::{Scope, Template};

use super::{Measurement, Measurer, placeholder};
use crate::{CheckError, Period, Question, Reading, Source, builtin, providers::Timing};

/// How long a backend that ingests data late may have nothing new.
const SLOW_BACKEND_GRACE: Duration = Duration::from_secs(300);
/// The default delay for a backend that gives one value for each period, where data that arrives later is never seen.
const SUMMARY_DELAY: Duration = Duration::from_secs(30);
/// The default delay for a backend that ingests data late.
const SLOW_BACKEND_DELAY: Duration = Duration::from_secs(60);
const CLOUDWATCH_DELAY: Duration = Duration::from_secs(120);
/// How much of the last step a value must cover, unless its interval is shorter. A round may come a little early.
const MIN_TIME_IN_LAST_STEP: Duration = Duration::from_secs(50);

/// What a backend answered to a query of the user's.
#[derive(Debug)]
pub struct Answers {
    /// The time that had yet to be judged.
    pub(in crate::round) period: Period,
    pub(in crate::round) windows: Vec<Window>,
    /// The time that the check's bounds are for.
    pub(in crate::round) interval: Option<Duration>,
    /// Whether the values grow with the time that is asked about.
    pub(in crate::round) is_count: bool,
    pub(in crate::round) delay: Duration,
    /// How long it may have nothing new.
    pub(in crate::round) grace: Duration,
    /// How far into the step a value must reach before it is that step's.
    pub(in crate::round) min_time_in_step: Duration,
    /// At the last step, since when the traffic has been split as it is.
    pub(in crate::round) last_split_since: Option<Timestamp>,
    /// Whether the backend gives its current values, whatever time is asked about.
    pub(in crate::round) ignores_query_time: bool,
}

/// The answers about one period.
#[derive(Debug)]
pub(in crate::round) struct Window {
    pub period: Period,
    pub canary: Reading,
    /// If it was asked about.
    pub primary: Option<Reading>,
}

/// A query, and where it goes.
struct QuerySender<'a> {
    measurer: &'a Measurer<'a>,
    measure: &'a CustomMeasure,
    source: Source,
    template: Template,
    /// Where the query is written, for errors.
    location: String,
    is_compared: bool,
}

impl Measurer<'_> {
    pub(super) async fn ask(
        &self,
        check: &Check,
        measure: &CustomMeasure,
        earlier: Option<&RunningTotals>,
    ) -> Result<Measurement, CheckError> {
        let round = self.round;
        let sender = QuerySender::new(self, check, measure).await?;
        let source = &sender.source;
        let interval = duration::positive(&measure.interval).ok();
        let query = sender.render(round.measured_canary.side, &measure.interval)?;
        let depends_on_window = match source.timing() {
            Timing::Summary | Timing::Range => true,
            Timing::Instant | Timing::CurrentOnly => query != sender.render(round.measured_canary.side, "1ms")?,
        };
        let delay = check.delay.unwrap_or(self.usual_delay(source));
        let period = round.unjudged(earlier, delay);
        // A comparison takes its windows for independent, so they must not overlap.
        let shortest = match interval {
            Some(interval) if sender.is_compared => interval * 3 / 4,
            _ => Duration::ZERO,
        };
        if period.length() <= shortest {
            return Ok(Measurement::TooEarly);
        }
        let whole = match interval {
            _ if sender.is_compared => Some(period),
            Some(interval) if source.is_scraped() && depends_on_window => {
                round.scraped_window(period, interval, earlier)
            }
            Some(interval) => Some(round.lengthened(period, interval, earlier)),
            None => Some(period),
        };
        let Some(whole) = whole else {
            return Ok(Measurement::TooEarly);
        };
        let mut periods = match (source.timing(), interval) {
            (Timing::Instant | Timing::Summary, Some(interval)) if sender.is_compared => whole.slices(interval),
            (Timing::Instant | Timing::Summary, Some(interval)) => whole.windows(interval),
            (Timing::CurrentOnly, _) => vec![Period { to: round.now, ..whole }],
            _ => vec![whole],
        };
        // A query with a default, such as `or vector(0)`, gives a value even if its window has too few samples. That
        // can happen with one scrape a minute, so a window of two scrapes is asked about too.
        if source.is_scraped() && depends_on_window && !sender.is_compared && query.contains("vector(") {
            let two_scrapes = Period::ending(period.to, round.longest_scrape_interval().saturating_mul(2));
            let is_long_enough = interval >= Some(two_scrapes.length()) && whole.length() >= two_scrapes.length();
            if !is_long_enough {
                if two_scrapes.from >= round.floor(earlier) {
                    periods.push(two_scrapes);
                } else if round.step.is_last {
                    return Ok(Measurement::TooEarly);
                }
            }
        }
        let mut windows = try_join_all(periods.iter().map(|period| sender.ask(*period))).await?;
        // A rate needs two samples in its window, which slow scrapes give only to a longer one.
        if periods.len() > 1 && windows.iter().any(Window::is_empty) {
            if sender.is_compared {
                windows.clear();
            }
            windows.push(sender.ask(whole).await?);
        }

        Ok(Measurement::Answers(Answers {
            period,
            windows,
            interval,
            is_count: interval.is_some() && depends_on_window && source.is_count(&query),
            delay,
            grace: if source.ingests_late() {
                SLOW_BACKEND_GRACE
            } else {
                round.scrape_grace()
            },
            min_time_in_step: match source.timing() {
                _ if source.is_scraped() => round.scrape_interval,
                Timing::CurrentOnly => Duration::ZERO,
                _ if round.step.is_last => interval.unwrap_or_default().min(MIN_TIME_IN_LAST_STEP),
                _ => Duration::ZERO,
            },
            last_split_since: round.step.is_last.then_some(round.step.split_since),
            ignores_query_time: source.timing() == Timing::CurrentOnly,
        }))
    }

    fn usual_delay(&self, source: &Source) -> Duration {
        match source.timing() {
            _ if source.is_scraped() => self.round.delay,
            Timing::CurrentOnly => Duration::ZERO,
            _ if source.provider.r#type == MetricProviderType::CloudWatch => CLOUDWATCH_DELAY,
            _ if source.ingests_late() => SLOW_BACKEND_DELAY,
            Timing::Summary => SUMMARY_DELAY,
            Timing::Instant | Timing::Range => Duration::ZERO,
        }
    }
}

impl Window {
    fn is_empty(&self) -> bool {
        self.canary.points.is_empty() || self.primary.as_ref().is_some_and(|reading| reading.points.is_empty())
    }
}

impl<'a> QuerySender<'a> {
    async fn new(measurer: &'a Measurer<'a>, check: &Check, measure: &'a CustomMeasure) -> Result<Self, CheckError> {
        let ((source, text), location) = match &measure.query {
            Query::Inline(text) => ((measurer.sources.server().await?, text.clone()), "its query".to_owned()),
            Query::Template(it) => (
                measurer.sources.template(it).await?,
                format!("MetricTemplate {}", it.name),
            ),
        };
        let template = Template::parse(&text).map_err(|error| unrenderable(&location, error))?;
        let is_compared = matches!(check.criterion, Criterion::Comparison(_));
        let sender = Self {
            measurer,
            measure,
            source,
            template,
            location,
            is_compared,
        };
        let query = sender.render(measurer.round.measured_canary.side, &measure.interval)?;
        if is_compared && query == sender.render(Side::Stable, &measure.interval)? {
            let hint = "name the side with {{ target }}, {{ pods }} or {{ side }}";
            return Err(CheckError::permanent(format!(
                "{} is the same for the primary as for the canary; {hint}",
                sender.location
            )));
        }
        Ok(sender)
    }

    fn render(&self, side: Side, interval: &str) -> Result<String, CheckError> {
        let (measured_canary, shared) = (&self.measurer.round.measured_canary, self.measurer.round.scope.clone());
        let written = self.measure.interval.as_str();
        let is_stable_revision = side == Side::Stable && measured_canary.has_route_per_revision;
        let scope = Scope {
            target: builtin::workload(measured_canary, side),
            route: if is_stable_revision {
                measured_canary.stable_route.clone()
            } else {
                shared.route.clone()
            },
            // A backslash would need another one in some query languages, and not in others.
            pods: builtin::pod_names(measured_canary, side)
                .unwrap_or_default()
                .replace(r"\.", "[.]"),
            side: builtin::side_suffix(side).to_owned(),
            interval: if interval == written {
                interval
            } else {
                placeholder::INTERVAL_TOKEN
            }
            .to_owned(),
            variables: self.measure.variables.clone(),
            ..shared
        };
        let rendered = self
            .template
            .render(&scope)
            .map_err(|error| unrenderable(&self.location, error))?;
        Ok(placeholder::fill(
            &rendered,
            interval,
            written,
            self.source.timing() == Timing::Instant,
        ))
    }

    async fn ask(&self, period: Period) -> Result<Window, CheckError> {
        let round = self.measurer.round;
        let canary = self.ask_about(round.measured_canary.side, period).await?;
        let primary = match self.is_compared && round.step.primary_serves {
            true => Some(self.ask_about(Side::Stable, period).await?),
            false => None,
        };
        Ok(Window {
            period,
            canary,
            primary,
        })
    }

    async fn ask_about(&self, side: Side, period: Period) -> Result<Reading, CheckError> {
        let (
            Measurer {
                providers,
                sources,
                round,
            },
            written,
        ) = (self.measurer, &self.measure.interval);
        let seconds = Duration::from_secs(period.length().as_secs_f64().ceil() as u64);
        let interval = match duration::parse(written) {
            // If the time range is a separate parameter, the query's interval is its bucket width, and stays as
            // written.
            Ok(length) if length != seconds && self.source.timing() != Timing::Range => {
                format!("{}s", seconds.as_secs())
            }
            _ => written.clone(),
        };
        let allowed_namespace = round.own_namespace_only.then(|| round.scope.namespace.clone());
        let question = Question {
            query: self.render(side, &interval)?,
            interval,
            period,
            allowed_namespace,
        };
        Ok(providers.query(&self.source, &question, &sources.cluster()).await?)
    }
}

fn unrenderable(location: &str, error: serin_gotemplate::TemplateError) -> CheckError {
    CheckError::permanent(format!("{location} cannot be rendered: {error}"))
}
