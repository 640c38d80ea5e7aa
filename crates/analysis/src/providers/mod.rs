//! The metric backends that a MetricTemplate can name.
//!
//! ```text
//! Source + Question -> Dialect::request -> send (headers, identity, Egress, limits) -> Dialect::read -> Reading
//!                   \-> keptn, externalmetrics -> KubeApi -------------------------------------------/
//! ```
//!
//! A new backend is a [`Dialect`] in a file of its own, and a line in [`Backend::of`].

mod cloudwatch;
mod counting;
mod datadog;
mod dynatrace;
mod error;
mod externalmetrics;
mod graphite;
mod identity;
mod influxdb;
mod keptn;
mod kube;
mod newrelic;
mod prometheus;
mod quantity;
mod reply;
mod send;
mod source;
mod splunk;
mod sse;
mod stackdriver;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use backon::Retryable;
use jiff::Timestamp;
use serin_api::resources::{MetricProviderType as Type, QueryApi};
use serin_egress::Egress;

pub(crate) use self::prometheus::Series;
pub use self::{
    error::QueryError,
    kube::{KubeApi, KubeError},
    reply::{MAX_REPLY_BYTES, Point, Reading, Time},
    source::{Question, Source},
};
use self::{
    error::{CallError, ErrorContext},
    identity::Identities,
    send::Dialect,
};

/// The limit on each attempt, from finding credentials to the last byte, unless a backend has its own.
const DEADLINE: Duration = Duration::from_secs(5);

/// The pause before each further attempt. Together they outlast a proxy's change of backend.
const RETRIES: &[Duration] = &[
    Duration::from_millis(200),
    Duration::from_secs(1),
    Duration::from_secs(3),
];

/// An attempt that timed out is made once more, if the second would end within this long of the first one's start.
const RETRY_BUDGET: Duration = Duration::from_secs(15);

/// Asks any number of metric backends. Clones share their connections and cloud credentials.
#[derive(Clone, Debug)]
pub struct Providers {
    egress: Egress,
    identities: Arc<Identities>,
    /// Replaces the deadline of every backend.
    deadline: Option<Duration>,
    retries: &'static [Duration],
}

/// How a backend is told the time in question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    /// It evaluates the query at an instant, over the window that the query names.
    Instant,
    /// It aggregates the period into one value.
    Summary,
    /// It gives the points of the period.
    Range,
    /// It takes no time range, and gives its current values.
    CurrentOnly,
}

enum Backend {
    Http(&'static dyn Dialect),
    Keptn,
    /// External metrics through the cluster's own API server.
    Aggregated,
}

impl Backend {
    fn of(source: &Source) -> Result<Self, CallError> {
        use QueryApi::*;
        let api = source.api(match source.provider.r#type {
            Type::Datadog => &[V1, V2],
            Type::InfluxDb => &[Flux, InfluxQl, Sql],
            Type::Stackdriver => &[Mql, PromQl],
            _ => &[],
        })?;
        Ok(match (source.provider.r#type, api) {
            (Type::Prometheus | Type::AzureMonitor, _) | (_, Some(PromQl)) => Self::Http(&prometheus::Prometheus),
            (Type::CloudWatch, _) => Self::Http(&cloudwatch::CloudWatch),
            (Type::Datadog, Some(V2)) => Self::Http(&datadog::Scalar),
            (Type::Datadog, _) => Self::Http(&datadog::Timeseries),
            (Type::Dynatrace, _) => Self::Http(&dynatrace::Dynatrace),
            (Type::ExternalMetrics, _) if source.address().is_none() => Self::Aggregated,
            (Type::ExternalMetrics, _) => Self::Http(&externalmetrics::Adapter),
            (Type::Graphite, _) => Self::Http(&graphite::Graphite),
            (Type::InfluxDb, Some(InfluxQl)) => Self::Http(&influxdb::InfluxQl),
            (Type::InfluxDb, Some(Sql)) => Self::Http(&influxdb::Sql),
            (Type::InfluxDb, _) => Self::Http(&influxdb::Flux),
            (Type::Keptn, _) => Self::Keptn,
            (Type::NewRelic, _) if source.has(newrelic::USER_KEY) => Self::Http(&newrelic::NerdGraph),
            (Type::NewRelic, _) => Self::Http(&newrelic::Insights),
            (Type::Splunk, _) => Self::Http(&splunk::Splunk),
            (Type::Stackdriver, _) => Self::Http(&stackdriver::Stackdriver),
        })
    }

    fn deadline(&self) -> Duration {
        match self {
            Self::Http(dialect) => dialect.deadline(),
            Self::Keptn => keptn::DEADLINE,
            Self::Aggregated => DEADLINE,
        }
    }
}

impl Source {
    pub(crate) fn timing(&self) -> Timing {
        if let Ok(Backend::Http(dialect)) = Backend::of(self) {
            dialect.timing()
        } else {
            Timing::CurrentOnly
        }
    }

    /// Whether the value of `query` grows with the time that it covers.
    pub(crate) fn is_count(&self, query: &str) -> bool {
        matches!(Backend::of(self), Ok(Backend::Http(dialect)) if dialect.is_count(query))
    }

    /// Whether its data comes from scrapes, as Prometheus's does.
    pub(crate) fn is_scraped(&self) -> bool {
        matches!(self.provider.r#type, Type::Prometheus | Type::AzureMonitor)
    }

    /// Whether its data can take minutes to arrive.
    pub(crate) fn ingests_late(&self) -> bool {
        use Type::*;
        matches!(
            self.provider.r#type,
            CloudWatch | Datadog | Dynatrace | NewRelic | Splunk | Stackdriver
        )
    }
}

impl Providers {
    /// Does no I/O. The operator's cloud identity is looked for when a query first needs it.
    pub fn new(egress: Egress) -> Self {
        Self {
            egress,
            identities: Arc::default(),
            deadline: None,
            retries: RETRIES,
        }
    }

    /// The same, with one limit on each call whatever its backend, so that a test need not wait out the real ones.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self {
            deadline: Some(deadline),
            ..self
        }
    }

    /// The same, with these pauses before each further attempt, for the same reason.
    #[must_use]
    pub fn with_retries(self, retries: &'static [Duration]) -> Self {
        Self { retries, ..self }
    }

    /// Asks `source` one question. Dropping the future ends the call.
    pub async fn query(
        &self,
        source: &Source,
        question: &Question,
        kube: &Arc<dyn KubeApi>,
    ) -> Result<Reading, QueryError> {
        let context = ErrorContext::new(source);
        let attempt = || async {
            if question.text().is_empty() {
                return Err(CallError::setup("the query is empty"));
            }
            match Backend::of(source)? {
                Backend::Http(dialect) => {
                    let request = dialect.request(source, question)?;
                    dialect.read(&self.send(dialect, source, request, &context).await?, question)
                }
                Backend::Keptn => keptn::query(question, kube).await,
                Backend::Aggregated => externalmetrics::query(source, question, &**kube).await,
            }
        };
        self.retrying(source, &context, attempt).await
    }

    /// Checks that `source` can be reached and accepts its credentials.
    pub async fn ping(&self, source: &Source, kube: &Arc<dyn KubeApi>) -> Result<(), QueryError> {
        let context = ErrorContext::new(source);
        let attempt = || async {
            match Backend::of(source)? {
                Backend::Http(dialect) => dialect.check_ping_reply(
                    self.send(dialect, source, dialect.ping_request(source)?, &context)
                        .await,
                ),
                Backend::Keptn => keptn::ping(&**kube).await,
                Backend::Aggregated => externalmetrics::ping(source, &**kube).await,
            }
        };
        self.retrying(source, &context, attempt).await
    }

    /// Every series that a Prometheus gives for `query` at the time `at`. A NaN among them is an error, since a series
    /// that is left out could be taken for zero.
    pub(crate) async fn vector(&self, source: &Source, query: &str, at: Timestamp) -> Result<Vec<Series>, QueryError> {
        let context = ErrorContext::new(source);
        let attempt = || async {
            let request = prometheus::instant(source, query, Some(at))?;
            prometheus::series_without_nan(&self.send(&prometheus::Prometheus, source, request, &context).await?)
        };
        self.retrying(source, &context, attempt).await
    }

    /// Makes `attempt` within its deadline, and again after a failure that may be temporary.
    async fn retrying<T, F: Future<Output = Result<T, CallError>>>(
        &self,
        source: &Source,
        context: &ErrorContext,
        attempt: impl Fn() -> F,
    ) -> Result<T, QueryError> {
        let deadline = self
            .deadline
            .unwrap_or_else(|| Backend::of(source).map_or(DEADLINE, |it| it.deadline()));
        let timed = || {
            let attempt = tokio::time::timeout(deadline, attempt());
            async move { attempt.await.unwrap_or(Err(CallError::Deadline(deadline))) }
        };
        let began = tokio::time::Instant::now();
        let mut has_timed_out = false;
        let should_retry = move |cause: &CallError| match cause {
            CallError::Deadline(_) => {
                let is_first_timeout = !has_timed_out;
                has_timed_out = true;
                is_first_timeout && began.elapsed().saturating_add(deadline) <= RETRY_BUDGET
            }
            _ => cause.is_transient(),
        };
        let retried = timed.retry(self.retries.iter().copied()).when(should_retry);
        retried
            .adjust(|cause, pause| Some(pause?.max(cause.wait())))
            .await
            .map_err(|cause| context.to_query_error(&cause))
    }
}
