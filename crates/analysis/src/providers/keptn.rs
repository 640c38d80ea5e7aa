//! Keptn's metrics and analyses, which are resources in the cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use serin_api::duration;
use tokio::{
    sync::oneshot,
    time::{sleep, timeout},
};

use super::{CallError, KubeApi, KubeError, Question, Reading, Time, kube, reply, send::ignore_body};

/// Keptn tries an analysis again ten seconds after its provider has failed.
pub(super) const DEADLINE: Duration = Duration::from_secs(25);
const POLL: Duration = Duration::from_secs(1);
const DELETE_ATTEMPTS: usize = 3;
const VERSION: &str = "metrics.keptn.sh/v1beta1";

pub(super) async fn query(question: &Question, kube: &Arc<dyn KubeApi>) -> Result<Reading, CallError> {
    let mut reading = Reading::default();
    match parse(question)? {
        Query::Metric { path } => {
            let Status {
                latest,
                interval_results,
                ..
            } = status(&**kube, &path).await?;
            // With `range.storedResults` Keptn writes only the list, oldest first.
            let results = if interval_results.is_empty() {
                vec![latest]
            } else {
                interval_results
            };
            // It may keep an old value beside the error.
            if let Some(newest) = results.last().filter(|newest| !newest.err_msg.is_empty()) {
                return Err(CallError::Failed(newest.err_msg.clone()));
            }
            for Fetched {
                value, last_updated, ..
            } in results.into_iter().filter(|it| !it.value.is_empty())
            {
                let value: f64 = value.parse().map_err(|_| CallError::Unreadable)?;
                last_updated
                    .into_iter()
                    .try_for_each(|time| reading.push("", Some(value), Time::ComputedAt(time)))?;
            }
        }
        Query::Analysis(analysis) => {
            // In a task of its own, which outlives this future to delete what it made.
            let (verdict, receiver) = oneshot::channel();
            tokio::spawn(analysis.run(kube.clone(), verdict));
            let passed = receiver
                .await
                .map_err(|_| CallError::Failed("the analysis was cut short".into()))??;
            reading.push("", Some(u8::from(passed)), Time::QueriedWindow)?;
        }
    }
    Ok(reading)
}

pub(super) async fn ping(kube: &dyn KubeApi) -> Result<(), CallError> {
    ignore_body(kube::get(kube, &format!("/apis/{VERSION}"), None).await)
}

pub(super) enum Query {
    Metric { path: String },
    Analysis(Analysis),
}

pub(super) struct Analysis {
    pub collection: String,
    pub name: String,
    spec: Value,
}

/// Reads `kind/namespace/name[/timeframe[/key=value;...]]`. Only the arguments keep their case.
pub(super) fn parse(question: &Question) -> Result<Query, CallError> {
    let mut parts = question.text().splitn(5, '/');
    let [kind, namespace, name, timeframe] = [(); 4].map(|()| parts.next().unwrap_or_default().to_lowercase());
    if !kube::is_name(&name) {
        return Err(CallError::setup(
            "the query is not of the form kind/namespace/name[/timeframe[/key=value;...]]",
        ));
    }
    question.check_namespace(&namespace)?;
    let within = format!("/apis/{VERSION}/namespaces/{namespace}");
    match kind.as_str() {
        "keptnmetric" | "keptnmetrics" => Ok(Query::Metric {
            path: format!("{within}/keptnmetrics/{name}"),
        }),
        "analysis" | "analyses" => {
            let recent = if timeframe.is_empty() { "1m" } else { &timeframe };
            duration::parse(recent).map_err(|why| CallError::setup(format!("the timeframe {why}")))?;
            let pairs = parts
                .next()
                .unwrap_or_default()
                .split(';')
                .filter_map(|pair| pair.split_once('='));
            let args: BTreeMap<_, _> = pairs.filter(|(_, value)| !value.contains('=')).collect();
            Ok(Query::Analysis(Analysis {
                collection: format!("{within}/analyses"),
                name: format!("{name:.246}-{:06x}", fastrand::u32(..1 << 24)),
                spec: json!({ "analysisDefinition": { "name": name }, "timeframe": { "recent": recent }, "args": args }),
            }))
        }
        _ => Err(CallError::setup(format!(
            "the query's kind is {kind:?}, not keptnmetric or analysis"
        ))),
    }
}

impl Analysis {
    async fn run(self, kube: Arc<dyn KubeApi>, mut verdict: oneshot::Sender<Result<bool, CallError>>) {
        let path = format!("{}/{}", self.collection, self.name);
        let metadata = json!({ "name": self.name, "labels": { "app.kubernetes.io/managed-by": "serin" } });
        let object = json!({ "apiVersion": VERSION, "kind": "Analysis", "metadata": metadata, "spec": self.spec });
        // Awaited even if the caller has gone, or the deletion could overtake it.
        let created = timeout(DEADLINE, kube.create(&self.collection, &object)).await;
        // After a 4xx nothing was created. After a conflict the object is someone else's.
        let refused = matches!(
            created,
            Ok(Err(KubeError {
                status: Some(400..500),
                ..
            }))
        );
        let outcome = match created {
            Ok(Ok(())) => tokio::select! {
                outcome = completion(&*kube, &path) => Some(outcome),
                () = verdict.closed() => None,
            },
            Ok(Err(error)) => Some(Err(error.into())),
            Err(_) => Some(Err(CallError::Deadline(DEADLINE))),
        };
        if let Some(outcome) = outcome {
            let _ = verdict.send(outcome);
        }
        if !refused {
            delete(&*kube, &path).await;
        }
    }
}

async fn completion(kube: &dyn KubeApi, path: &str) -> Result<bool, CallError> {
    loop {
        sleep(POLL).await;
        let Status { state, pass, .. } = status(kube, path).await?;
        if state == "Completed" {
            return Ok(pass);
        }
    }
}

async fn delete(kube: &dyn KubeApi, path: &str) {
    for _ in 0..DELETE_ATTEMPTS {
        match timeout(DEADLINE, kube.delete(path)).await {
            Ok(Ok(()) | Err(KubeError { status: Some(404), .. })) => return,
            _ => sleep(POLL).await,
        }
    }
    tracing::warn!(path, "cannot delete a Keptn Analysis");
}

async fn status(kube: &dyn KubeApi, path: &str) -> Result<Status, CallError> {
    let Object { status } = reply::json(&kube::get(kube, path, None).await?)?;
    Ok(status.unwrap_or_default())
}

#[derive(Deserialize)]
struct Object {
    status: Option<Status>,
}

/// Of either kind. Keptn leaves out what is empty or false.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(flatten)]
    latest: Fetched,
    interval_results: Vec<Fetched>,
    state: String,
    pass: bool,
}

/// What came of one of Keptn's queries for a metric.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fetched {
    value: String,
    err_msg: String,
    last_updated: Option<Timestamp>,
}
