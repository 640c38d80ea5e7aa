//! The metric backends that a MetricTemplate can name.
//!
//! ```text
//! Source + Question -> Dialect::request -> send (headers, identity, Egress, limits) -> Dialect::read -> Reading
//!                   \-> keptn, externalmetrics -> KubeApi -------------------------------------------/
//! ```
//!
//! A new backend is a [`Dialect`] in a file of its own, and a line in [`Backend::of`].

mod cloudwatch;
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

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serin_api::resources::MetricProviderType as Type;

pub use self::{
    error::QueryError,
    kube::{KubeApi, KubeError},
    reply::{MAX_REPLY_BYTES, Reading},
    source::{Question, Source},
};
use self::{
    error::{Cause, Context},
    identity::Identities,
    send::Dialect,
};
use crate::Egress;

/// The limit on a whole call, from finding credentials to the last byte, unless a backend has its own.
const DEADLINE: Duration = Duration::from_secs(5);

/// Asks any number of metric backends. Clones share their connections and cloud credentials.
#[derive(Clone, Debug)]
pub struct Providers {
    egress: Egress,
    identities: Arc<Identities>,
    /// Replaces the deadline of every backend.
    deadline: Option<Duration>,
}

enum Backend {
    Http(&'static dyn Dialect),
    Keptn,
    /// External metrics through the cluster's own API server.
    Aggregated,
}

impl Backend {
    fn of(source: &Source) -> Self {
        match source.provider.r#type {
            Type::CloudWatch => Self::Http(&cloudwatch::CloudWatch),
            Type::Datadog => Self::Http(&datadog::Datadog),
            Type::Dynatrace => Self::Http(&dynatrace::Dynatrace),
            Type::ExternalMetrics if source.address().is_none() => Self::Aggregated,
            Type::ExternalMetrics => Self::Http(&externalmetrics::Adapter),
            Type::Graphite => Self::Http(&graphite::Graphite),
            Type::InfluxDb => Self::Http(&influxdb::InfluxDb),
            Type::Keptn => Self::Keptn,
            Type::NewRelic => Self::Http(&newrelic::NewRelic),
            Type::Prometheus => Self::Http(&prometheus::Prometheus),
            Type::Splunk => Self::Http(&splunk::Splunk),
            Type::Stackdriver => Self::Http(&stackdriver::Stackdriver),
        }
    }

    fn deadline(&self) -> Duration {
        match self {
            Self::Http(dialect) => dialect.deadline(),
            Self::Keptn => keptn::DEADLINE,
            Self::Aggregated => DEADLINE,
        }
    }
}

impl Providers {
    /// Does no I/O. The operator's cloud identity is looked for when a query first needs it.
    pub fn new(egress: Egress) -> Self {
        Self { egress, identities: Arc::default(), deadline: None }
    }

    /// The same, with one limit on each call whatever its backend, so that a test need not wait out the real ones.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Asks `source` for one number. Dropping the future ends the call.
    pub async fn query(
        &self,
        source: &Source,
        question: &Question,
        kube: &Arc<dyn KubeApi>,
    ) -> Result<Reading, QueryError> {
        let (backend, context) = (Backend::of(source), Context::new(source));
        let work = async {
            if question.text().is_empty() {
                return Err(Cause::setup("the query is empty"));
            }
            match backend {
                Backend::Http(dialect) => {
                    let request = dialect.request(source, question)?;
                    dialect.read(&self.send(dialect, source, request, &context).await?, question)
                }
                Backend::Keptn => keptn::query(question, kube).await,
                Backend::Aggregated => externalmetrics::query(source, question, &**kube).await,
            }
        };
        self.within(backend.deadline(), &context, work).await
    }

    /// Checks that `source` can be reached and accepts its credentials.
    pub async fn probe(&self, source: &Source, kube: &Arc<dyn KubeApi>) -> Result<(), QueryError> {
        let (backend, context) = (Backend::of(source), Context::new(source));
        let work = async {
            match backend {
                Backend::Http(dialect) => {
                    dialect.healthy(self.send(dialect, source, dialect.probe(source)?, &context).await)
                }
                Backend::Keptn => keptn::probe(&**kube).await,
                Backend::Aggregated => externalmetrics::probe(source, &**kube).await,
            }
        };
        self.within(backend.deadline(), &context, work).await
    }

    /// The labels and value of every series that a Prometheus gives for `query` at the time `at`. A NaN among them is
    /// an error, since a series that is left out could be taken for zero.
    pub async fn vector(
        &self,
        source: &Source,
        query: &str,
        at: Timestamp,
    ) -> Result<Vec<(BTreeMap<String, String>, f64)>, QueryError> {
        let context = Context::new(source);
        let work = async {
            if source.provider.r#type != Type::Prometheus {
                return Err(Cause::setup("only the type prometheus can give several series"));
            }
            let request = prometheus::instant(source, query, Some(at))?;
            prometheus::numbers(&self.send(&prometheus::Prometheus, source, request, &context).await?)
        };
        self.within(DEADLINE, &context, work).await
    }

    async fn within<T>(
        &self,
        deadline: Duration,
        context: &Context,
        work: impl Future<Output = Result<T, Cause>>,
    ) -> Result<T, QueryError> {
        let deadline = self.deadline.unwrap_or(deadline);
        let outcome = tokio::time::timeout(deadline, work).await.unwrap_or(Err(Cause::Deadline(deadline)));
        outcome.map_err(|cause| context.explain(&cause))
    }
}
