//! Amazon CloudWatch's `GetMetricData`, in the AWS JSON 1.0 protocol.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use reqwest::{
    StatusCode,
    header::{HeaderMap, HeaderValue},
};
use serde::Deserialize;
use serde_json::{Value, json};
use serin_api::items;
use serin_egress::Request;

use super::{
    CallError, Dialect, Question, Reading, Source, Timing,
    error::ErrorReply,
    identity::{SignIn, is_region},
    reply::{self, List, Number, from_epoch_seconds},
    source::url_under,
};

/// The keys of a `MetricDataQuery` and of all within it.
const KEYS: &str = "Id Expression Label Period ReturnData AccountId MetricStat Metric Stat Unit Namespace MetricName \
                    Dimensions Name Value";
/// The regions that are not under `amazonaws.com`, by how their names start.
const PARTITIONS: [(&str, &str); 4] = [
    ("cn-", "amazonaws.com.cn"),
    ("eusc-", "amazonaws.eu"),
    ("us-iso-", "c2s.ic.gov"),
    ("us-isob-", "sc2s.sgov.gov"),
];

pub(super) struct CloudWatch;

impl Dialect for CloudWatch {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        let range = question.range()?;
        get_metric_data(source, queries(question)?, range.from, range.to)
    }

    fn read(&self, body: &[u8], question: &Question) -> Result<Reading, CallError> {
        let Reply {
            metric_data_results: results,
            messages: List(messages),
        } = reply::json(body)?;
        // A message on the whole reply tells of a limit that was reached.
        if let Some(message) = messages.first() {
            return Err(CallError::Partial(message.to_string()));
        }
        let (queries, mut reading) = (queries(question)?, Reading::default());
        let (operands, period) = (operands(&queries), period(&queries));
        for series in results {
            series.check_complete()?;
            if !operands.contains(series.id.as_str()) {
                let buckets = series
                    .timestamps
                    .0
                    .iter()
                    .zip(series.values.0)
                    .map(|(start, it)| Ok((from_epoch_seconds(*start)?, it)));
                let buckets = buckets.collect::<Result<Vec<_>, CallError>>()?;
                reading.push_buckets(&series.label.unwrap_or(series.id), &buckets, period)?;
            }
        }
        Ok(reading)
    }

    fn timing(&self) -> Timing {
        Timing::Range
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        // A valid query, because this protocol may refuse bad credentials with the same 400 as a bad query.
        let stat = json!({ "Metric": { "Namespace": "serin", "MetricName": "probe" }, "Period": 60, "Stat": "Sum" });
        let now = Timestamp::now();
        let start = now.checked_sub(SignedDuration::from_mins(5)).unwrap_or(now);
        get_metric_data(source, json!([{ "Id": "probe", "MetricStat": stat }]), start, now)
    }

    fn sign_in(&self, source: &Source) -> Result<Option<SignIn>, CallError> {
        Ok(Some(SignIn::Aws {
            service: "monitoring",
            region: region(source)?.to_owned(),
        }))
    }

    fn read_error_reply(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ErrorReply {
        let mut error_reply = ErrorReply::read(status, headers, body);
        if let Ok(Exception { r#type }) = reply::json(body) {
            let name = r#type.rsplit('#').next().unwrap_or_default();
            // Both come as 400 or 403.
            error_reply.is_permanent &= !name.starts_with("Throttling") && !name.starts_with("ExpiredToken");
            error_reply.is_transient |= name.starts_with("Throttling");
            error_reply.message = format!("{name}: {}", error_reply.message);
        }
        error_reply
    }
}

fn queries(question: &Question) -> Result<Value, CallError> {
    let queries: Vec<Value> = serde_json::from_str(question.text()).map_err(|why| {
        CallError::setup(format!(
            "the query is not a JSON list of MetricDataQuery objects: {why}"
        ))
    })?;
    Ok(with_aws_keys(queries.into()))
}

/// The IDs that expressions use. Such a query is returned too, unless it says not to be, and is in other units.
fn operands(queries: &Value) -> BTreeSet<&str> {
    let metrics = items(queries).filter(|query| query["MetricStat"].is_object());
    let (metrics, mut used) = (
        Vec::from_iter(metrics.filter_map(|query| query["Id"].as_str())),
        BTreeSet::new(),
    );
    for query in items(queries) {
        let expression = query["Expression"].as_str().unwrap_or_default();
        let unquoted = expression.split(['"', '\'']).step_by(2);
        let words = unquoted.flat_map(|part| part.split(|it: char| !it.is_ascii_alphanumeric() && it != '_'));
        used.extend(words.filter(|word| !word.is_empty() && query["Id"] != *word));
        // `METRICS("a")` is every metric whose ID holds `a`, and never an expression.
        for argument in expression
            .split("METRICS(")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
        {
            let part = argument.trim().trim_matches(['"', '\'']);
            used.extend(metrics.iter().filter(|id| id.contains(part)));
        }
    }
    used
}

/// The width of the buckets, if the queries state it.
fn period(queries: &Value) -> Option<SignedDuration> {
    let periods = items(queries).flat_map(|query| [&query["Period"], &query["MetricStat"]["Period"]]);
    periods.filter_map(Value::as_i64).max().map(SignedDuration::from_secs)
}

fn region(source: &Source) -> Result<&str, CallError> {
    let region = source.provider.region.as_deref().unwrap_or_default().trim();
    if is_region(region) {
        return Ok(region);
    }
    Err(CallError::setup(format!(
        "provider.region must be a region such as eu-west-1, not {region:?}"
    )))
}

/// Sets no `MaxDatapoints`, under which a long window would look like a partial reply.
fn get_metric_data(source: &Source, queries: Value, start: Timestamp, end: Timestamp) -> Result<Request, CallError> {
    let region = region(source)?;
    let domain = PARTITIONS
        .iter()
        .find(|(start, _)| region.starts_with(start))
        .map_or("amazonaws.com", |found| found.1);
    let body = json!({
        "MetricDataQueries": queries,
        "StartTime": start.as_second(),
        "EndTime": end.as_second(),
        "ScanBy": "TimestampDescending",
    });
    let url = url_under(&format!("https://monitoring.{region}.{domain}"), &[])?;
    let mut request = Request::post(url, "application/x-amz-json-1.0", body.to_string());
    request.headers.insert(
        "x-amz-target",
        HeaderValue::from_static("GraniteServiceVersion20100801.GetMetricData"),
    );
    Ok(request)
}

/// `value` with its keys in AWS's letter case. Templates may use any, and unknown keys are dropped, as Go does.
fn with_aws_keys(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(with_aws_keys).collect(),
        Value::Object(fields) => {
            let known = |key: &str| KEYS.split(' ').find(|known| known.eq_ignore_ascii_case(key));
            let non_null = fields.into_iter().filter(|(_, value)| !value.is_null());
            non_null
                .filter_map(|(key, value)| Some((known(&key)?, with_aws_keys(value))))
                .collect()
        }
        other => other,
    }
}

#[derive(Deserialize)]
struct Exception {
    #[serde(rename = "__type")]
    r#type: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Reply {
    metric_data_results: Vec<Series>,
    messages: List<Message>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Series {
    #[serde(default)]
    id: String,
    label: Option<String>,
    status_code: Option<String>,
    /// The second at which each value's period starts.
    timestamps: List<f64>,
    values: List<Option<Number>>,
    messages: List<Message>,
}

impl Series {
    fn check_complete(&self) -> Result<(), CallError> {
        let messages = self.messages.0.as_slice();
        // Points at which an expression divided by zero are left out. Those are no data, and the rest is whole.
        let only_gaps = !messages.is_empty() && messages.iter().all(|message| message.code == "ArithmeticError");
        match self.status_code.as_deref() {
            None | Some("Complete") => {}
            Some("PartialData") if only_gaps => {}
            Some(status @ "Forbidden") => {
                return Err(CallError::setup(
                    messages.first().map_or(status.into(), Message::to_string),
                ));
            }
            Some(status) => {
                return Err(CallError::Partial(
                    messages.first().map_or(status.into(), Message::to_string),
                ));
            }
        }
        Ok(())
    }
}

#[derive(Debug, Default, Deserialize, thiserror::Error)]
#[serde(default, rename_all = "PascalCase")]
#[error("{code}: {value}")]
struct Message {
    code: String,
    value: String,
}
