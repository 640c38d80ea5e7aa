//! One round of metric checks.
//!
//! [`measure`] does all of the I/O. [`assess`] says what one measurement shows, and [`weigh`] what that means for the
//! release after the rounds before. Both are pure.

mod assess;
mod measure;
mod stored;
mod timing;
mod weigh;

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use jiff::Timestamp;
use serin_api::{Check, Findings, MetricName, Percent, Side, Verdict, resources::NamespacedRef};
use serin_gotemplate::Scope;

use self::measure::Measurer;
pub use self::{
    measure::{Measurement, Traffic},
    weigh::{Weighed, weigh},
};
use crate::{KubeApi, MeasuredCanary, Pod, Providers, QueryError, Source};

/// The input of a round: its checks, its settings, and what the rounds before it found.
#[derive(Clone, Debug)]
pub struct Round {
    /// The checks, in order.
    pub checks: Vec<Check>,
    /// Whether a hook or a Job judges the release too.
    pub has_tests: bool,
    /// For built-in metrics.
    pub measured_canary: MeasuredCanary,
    /// The values for query templates. Those that depend on the check or the side are filled in later.
    pub scope: Scope,
    /// What the last round found.
    pub earlier: Findings,
    /// When the round runs.
    pub now: Timestamp,
    /// The canary's first traffic, or the end of its warm-up. No window reaches back beyond this.
    pub horizon: Timestamp,
    /// Whether there was such a warm-up.
    pub is_warmed_up: bool,
    /// The end of the last run before this one, or of any other traffic that the canary's series have had.
    pub quiet_since: Option<Timestamp>,
    /// Where the release is.
    pub step: Step,
    /// How many pods the canary has, and the primary.
    pub pods: [u32; 2],
    /// Prometheus's scrape interval, as the operator's flag gives it.
    pub scrape_interval: Duration,
    /// How long its samples take to be stored.
    pub delay: Duration,
    /// The time between rounds.
    pub interval: Duration,
    /// How long a backend's errors may delay the release before they fail it. With none, each is a failed check.
    pub error_tolerance: Option<Duration>,
    /// How long a step may wait while the API server fails to give a template, a Secret or pods.
    pub api_server_error_limit: Duration,
    /// Whether queries may name only the Canary's own namespace.
    pub own_namespace_only: bool,
}

/// The step that a round is to judge.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    /// When the step took effect. A check passes only on data from after this.
    pub since: Timestamp,
    /// Since when the traffic has been split as it is, which may be for several steps.
    pub split_since: Timestamp,
    /// The share of all requests that the canary should get, if its weight says.
    pub share: Option<Percent>,
    /// Whether the primary is meant to have traffic.
    pub primary_serves: bool,
    /// Whether passing it gives the canary all traffic: for good, or in blue/green all at once.
    pub is_last: bool,
}

/// Where a round finds its backends and their credentials.
pub trait Sources: Send + Sync {
    /// The Prometheus for built-in metrics and inline queries.
    fn server(&self) -> BoxFuture<'_, Result<Source, CheckError>>;

    /// A MetricTemplate's backend, and its query.
    fn template<'a>(&'a self, reference: &'a NamespacedRef) -> BoxFuture<'a, Result<(Source, String), CheckError>>;

    /// The pods of `side`, for the series that cannot be read without them.
    fn pods(&self, side: Side) -> BoxFuture<'_, Result<Vec<Pod>, CheckError>>;

    /// For the backends that are behind the cluster's API server.
    fn cluster(&self) -> Arc<dyn KubeApi>;
}

/// Why a check got no answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckError {
    /// The cause in one line, without credentials.
    pub message: String,
    /// Where the cause lies.
    pub blame: Blame,
    /// How long the backend asked us to wait, as by `Retry-After`.
    pub retry_after: Option<Duration>,
}

/// Where the cause of a [`CheckError`] lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    /// In the configuration, which someone must put right.
    Setup,
    /// In the backend. It may be temporary.
    Backend,
    /// In the API server, as a template, a Secret or pods were read. It may be temporary, and says nothing of the
    /// release.
    Cluster,
}

impl CheckError {
    /// An error with no `retry_after`.
    pub fn new(blame: Blame, message: impl ToString) -> Self {
        Self {
            message: message.to_string(),
            blame,
            retry_after: None,
        }
    }

    /// A mistake that someone must put right.
    pub fn permanent(message: impl ToString) -> Self {
        Self::new(Blame::Setup, message)
    }
}

impl From<QueryError> for CheckError {
    fn from(error: QueryError) -> Self {
        let blame = if error.is_misconfigured() {
            Blame::Setup
        } else {
            Blame::Backend
        };
        Self {
            message: error.to_string(),
            blame,
            retry_after: error.retry_after(),
        }
    }
}

/// The outcome of one round.
#[derive(Clone, Debug, PartialEq)]
pub struct Judgement {
    /// What the release is to do.
    pub verdict: Verdict,
    /// What the next round is to be given.
    pub findings: Findings,
    /// Each value obtained, in order and in its metric's unit, including one that was out of bounds.
    pub values: Vec<(MetricName, f64)>,
    /// Warnings for users. They do not affect the verdict.
    pub warnings: Vec<String>,
}

impl Judgement {
    /// The judgement of a round that ran no check.
    pub fn unmeasured(verdict: Verdict, earlier: &Findings) -> Self {
        let findings = Findings {
            pause: Duration::ZERO,
            ..earlier.clone()
        };
        Self {
            verdict,
            findings,
            values: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

/// Runs the checks in order until one fails. Those after it keep what they last found. With no checks, the round passes
/// unchecked.
pub async fn judge(providers: &Providers, sources: &dyn Sources, round: &Round) -> Judgement {
    let mut judgement = Judgement::unmeasured(Verdict::Pass, &Findings::default());
    let round = &*round.without_future_starts();
    for (index, check) in round.checks.iter().enumerate() {
        let earlier = round.earlier_finding(index);
        if matches!(judgement.verdict, Verdict::Fail(_) | Verdict::Fatal(_)) {
            judgement.findings.checks.extend(earlier);
            continue;
        }
        let earlier = earlier.unwrap_or_default();
        let measurement = Measurer {
            providers,
            sources,
            round,
        }
        .measure(check, &earlier)
        .await;
        let weighed = weigh(round, check, earlier, measurement);
        judgement
            .values
            .extend(weighed.value.map(|value| (check.signal(), value)));
        judgement.findings.checks.push(weighed.finding);
        judgement.findings.pause = judgement.findings.pause.max(weighed.pause);
        judgement.warnings.extend(weighed.warnings);
        if severity(&weighed.verdict) > severity(&judgement.verdict) {
            judgement.verdict = weighed.verdict;
        }
    }
    let mut deciding = judgement
        .findings
        .checks
        .iter()
        .filter(|finding| finding.shown.dry_run.is_none());
    judgement.findings.is_unchecked =
        !round.has_tests && !deciding.any(|finding| finding.gathered.as_ref().is_some_and(|it| it.has_data));
    judgement
}

fn severity(verdict: &Verdict) -> u8 {
    match verdict {
        Verdict::Pass => 0,
        Verdict::Provisional => 1,
        Verdict::Undecided => 2,
        Verdict::Fail(_) | Verdict::Fatal(_) => 3,
    }
}

/// Pings each backend of `checks`, to see that it can be reached and accepts its credentials. With no checks, it pings
/// the Prometheus of [`Sources::server`].
pub async fn check_reachable(providers: &Providers, sources: &dyn Sources, checks: &[Check]) -> Result<(), CheckError> {
    if checks.is_empty() || checks.iter().any(|check| check.template().is_none()) {
        providers.ping(&sources.server().await?, &sources.cluster()).await?;
    }
    for reference in checks.iter().filter_map(Check::template) {
        let (source, query) = sources.template(reference).await?;
        let named = |error: &dyn ToString| format!("MetricTemplate {}: {}", reference.name, error.to_string());
        serin_gotemplate::Template::parse(&query).map_err(|error| CheckError::permanent(named(&error)))?;
        providers
            .ping(&source, &sources.cluster())
            .await
            .map_err(|error| CheckError::new(Blame::Backend, named(&error)))?;
    }
    Ok(())
}
