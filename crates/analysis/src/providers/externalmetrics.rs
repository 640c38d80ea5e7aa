//! Kubernetes' external metrics API, through the API server or straight from an adapter.

use std::collections::BTreeMap;

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serin_egress::Request;
use url::form_urlencoded;

use super::{
    CallError, Dialect, KubeApi, Question, Reading, Source, Time, Timing, kube, quantity,
    reply::{json, series_name},
    send::ignore_body,
};

const API: &str = "/apis/external.metrics.k8s.io/v1beta1";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) async fn query(source: &Source, question: &Question, kube: &dyn KubeApi) -> Result<Reading, CallError> {
    Adapter.read(&kube::get(kube, &path(question)?, token(source)?).await?, question)
}

/// Asks for the list of metrics, since an adapter may refuse a name that it does not know.
pub(super) async fn ping(source: &Source, kube: &dyn KubeApi) -> Result<(), CallError> {
    ignore_body(kube::get(kube, API, token(source)?).await)
}

/// A server at a template's address. It gets the Secret's token or none, and never the operator's.
pub(super) struct Adapter;

impl Dialect for Adapter {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        get(source, &path(question)?)
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let Reply { kind, items } = json(body)?;
        let is_a_list = kind.is_some_and(|kind| kind == "ExternalMetricValueList");
        let items = items.or(is_a_list.then(Vec::new)).ok_or(CallError::Unreadable)?;
        let mut reading = Reading::default();
        for Item {
            metric_labels,
            timestamp,
            value,
        } in items
        {
            let value = value
                .map(|text| quantity::parse(&text).ok_or(CallError::Unreadable))
                .transpose()?;
            // An adapter that gives no time works its value out when it is asked.
            let time = timestamp.map_or(Time::QueriedWindow, Time::ComputedAt);
            reading.push(&series_name(metric_labels.unwrap_or_default()), value, time)?;
        }
        Ok(reading)
    }

    fn timing(&self) -> Timing {
        Timing::CurrentOnly
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        get(source, API)
    }
}

fn token(source: &Source) -> Result<Option<&str>, CallError> {
    source.optional("token")?.map(|_| source.required("token")).transpose()
}

fn get(source: &Source, path: &str) -> Result<Request, CallError> {
    let (path, query) = path
        .split_once('?')
        .map_or((path, None), |(path, query)| (path, Some(query)));
    let mut url = source.url(&[])?;
    url.set_path(&format!("{}{path}", url.path().trim_end_matches('/')));
    url.set_query(query);
    match token(source)? {
        Some(_) => source.with_key(Request::get(url), "authorization", "Bearer ", "token"),
        None => Ok(Request::get(url)),
    }
}

/// The API path for a query of the form `[namespace/]metric[?labelSelector=...]`. The server judges the selector.
pub(super) fn path(question: &Question) -> Result<String, CallError> {
    let (name, options) = question.text().split_once('?').unwrap_or((question.text(), ""));
    let name = name.strip_prefix('/').unwrap_or(name);
    let (namespace, metric) = name.split_once('/').unwrap_or(("default", name));
    let metric = percent_encoding::percent_decode_str(metric).decode_utf8_lossy();
    if matches!(&*metric, "" | "." | "..") || metric.contains(['/', '%']) {
        return Err(CallError::setup(
            "the query is not of the form [namespace/]metric[?labelSelector=selector]",
        ));
    }
    question.check_namespace(namespace)?;
    let mut path = format!("{API}/namespaces/{namespace}/{}", utf8_percent_encode(&metric, ESCAPED));
    if let Some((_, selector)) = form_urlencoded::parse(options.as_bytes()).find(|(name, _)| name == "labelSelector") {
        path = format!("{path}?labelSelector={}", utf8_percent_encode(&selector, ESCAPED));
    }
    Ok(path)
}

#[derive(Deserialize)]
struct Reply {
    kind: Option<String>,
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    metric_labels: Option<BTreeMap<String, String>>,
    timestamp: Option<Timestamp>,
    value: Option<String>,
}
