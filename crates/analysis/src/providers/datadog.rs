//! Datadog's queries: timeseries in version 1, and scalars with formulas in version 2.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Timestamp};
use reqwest::{StatusCode, header::HeaderMap};
use serde::Deserialize;
use serde_json::{Value, json};
use serin_egress::Request;
use url::Url;

use super::{
    CallError, Dialect, Question, Reading, Source, Time, Timing,
    error::ErrorReply,
    reply::{self, List, Number, from_epoch_seconds, unquoted_text},
    source::url_under,
};
use crate::Period;

/// Any account can be asked for this. Datadog's own check of keys ignores the application key.
const PING_QUERY: &str = "avg:datadog.agent.running{*}";
/// More tags than fit in the name of a series.
const MAX_GROUPS: usize = 64;

pub(super) struct Timeseries;

impl Dialect for Timeseries {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        timeseries(source, question.text(), question.range()?)
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let Reply {
            status,
            error,
            errors: List(errors),
            series,
        } = reply::json(body)?;
        let error = if status.as_deref() == Some("ok") { None } else { error };
        let error = error.or(errors.into_iter().next());
        let series = match (status.as_deref(), error, series) {
            (_, Some(error), _) => return Err(CallError::Failed(error)),
            (Some("error"), ..) => return Err(CallError::Failed("the query failed".into())),
            (Some("ok"), _, None) => Vec::new(),
            (.., series) => series.ok_or(CallError::Unreadable)?,
        };
        let mut reading = Reading::default();
        for Series {
            scope,
            interval,
            pointlist: List(points),
        } in series
        {
            let bucket = |(Number(millis), value)| Ok((from_epoch_seconds(millis / 1000.0)?, value));
            let buckets = points.into_iter().map(bucket).collect::<Result<Vec<_>, CallError>>()?;
            let width = interval.and_then(|seconds| SignedDuration::try_from_secs_f64(seconds).ok());
            reading.push_buckets(&scope.unwrap_or_default(), &buckets, width)?;
        }
        Ok(reading)
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        timeseries(source, PING_QUERY, last_minute())
    }

    fn timing(&self) -> Timing {
        Timing::Range
    }

    /// With a rollup of a stated length, the user has chosen what each point counts.
    fn is_count(&self, query: &str) -> bool {
        let rollups = query.split(".rollup(").skip(1);
        let states_length = rollups
            .filter_map(|rest| rest.split(')').next())
            .any(|it| it.contains(char::is_numeric));
        is_count(query) && !divides(query) && !states_length
    }

    fn read_error_reply(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ErrorReply {
        read_error_reply(status, headers, body)
    }
}

fn timeseries(source: &Source, query: &str, Period { from, to }: Period) -> Result<Request, CallError> {
    let mut url = endpoint(source, &["api", "v1", "query"])?;
    url.query_pairs_mut()
        .append_pair("query", query)
        .append_pair("from", &from.as_second().to_string())
        .append_pair("to", &to.as_second().to_string());
    with_keys(source, Request::get(url))
}

#[derive(Deserialize)]
struct Reply {
    status: Option<String>,
    error: Option<String>,
    errors: List<String>,
    series: Option<Vec<Series>>,
}

#[derive(Deserialize)]
struct Series {
    scope: Option<String>,
    /// The seconds that a point covers.
    interval: Option<f64>,
    /// Each is the millisecond at which it starts, and a value.
    pointlist: List<(Number, Option<Number>)>,
}

pub(super) struct Scalar;

/// A query of version 2 that is more than one metric query.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Formula {
    queries: BTreeMap<String, String>,
    formula: String,
    /// How each query's points become one value.
    aggregator: Option<String>,
}

impl Formula {
    fn of(text: &str) -> Result<Self, CallError> {
        if !text.starts_with('{') {
            return Ok(Self {
                queries: [("a".into(), text.into())].into(),
                formula: "a".into(),
                aggregator: None,
            });
        }
        let invalid = |why| {
            CallError::setup(format!(
                "the query is not a JSON object with queries and a formula: {why}"
            ))
        };
        serde_json::from_str(text).map_err(invalid)
    }

    fn aggregator(&self, query: &str) -> &str {
        self.aggregator
            .as_deref()
            .unwrap_or(if is_count(query) { "sum" } else { "avg" })
    }

    fn request(&self, source: &Source, Period { from, to }: Period) -> Result<Request, CallError> {
        let queries = self.queries.iter().map(|(name, query)| {
            json!({"data_source": "metrics", "name": name, "query": query, "aggregator": self.aggregator(query)})
        });
        let attributes = json!({
            "from": from.as_millisecond(),
            "to": to.as_millisecond(),
            "queries": Value::from_iter(queries),
            "formulas": [{"formula": self.formula}],
        });
        let body = json!({"data": {"type": "scalar_request", "attributes": attributes}});
        with_keys(
            source,
            Request::json(endpoint(source, &["api", "v2", "query", "scalar"])?, body.to_string()),
        )
    }
}

impl Dialect for Scalar {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        Formula::of(question.text())?.request(source, question.period)
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let reply: Value = reply::json(body)?;
        if let Some(errors) = reply.get("errors").filter(|it| !it.is_null() && *it != "") {
            return Err(CallError::Failed(unquoted_text(errors)));
        }
        let columns = reply.pointer("/data/attributes/columns").ok_or(CallError::Unreadable)?;
        let columns = Vec::<Column>::deserialize(columns).map_err(|_| CallError::Unreadable)?;
        let (mut groups, mut numbers) = (Vec::new(), Vec::new());
        for column in columns {
            match column {
                Column::Group { name, values } => {
                    groups.push((name, Vec::from_iter(values.iter().map(|it| it.join("|")))))
                }
                Column::Number { values } => numbers.extend(values.into_iter().enumerate().filter(|it| it.1.is_some())),
            }
        }
        groups.truncate(MAX_GROUPS);
        let mut reading = Reading::default();
        for (row, value) in numbers {
            let tags = groups
                .iter()
                .filter_map(|(name, values)| Some((name, values.get(row)?)));
            reading.push(&reply::series_name(tags), value, Time::QueriedWindow)?;
        }
        Ok(reading)
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        Formula::of(PING_QUERY)?.request(source, last_minute())
    }

    fn timing(&self) -> Timing {
        Timing::Summary
    }

    fn is_count(&self, query: &str) -> bool {
        Formula::of(query.trim()).is_ok_and(|it| {
            !divides(&it.formula)
                && it
                    .queries
                    .values()
                    .all(|query| it.aggregator(query) == "sum" && !divides(query))
        })
    }

    fn read_error_reply(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ErrorReply {
        read_error_reply(status, headers, body)
    }
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
enum Column {
    Group { name: String, values: Vec<Vec<String>> },
    Number { values: Vec<Option<Number>> },
}

fn is_count(query: &str) -> bool {
    query.contains(".as_count()")
}

/// Whether `query` has a division. A tag's value may hold a slash too.
fn divides(query: &str) -> bool {
    query.split(['{', '}']).step_by(2).any(|outside| outside.contains('/'))
}

fn last_minute() -> Period {
    Period::ending(Timestamp::now(), Duration::from_secs(60))
}

fn read_error_reply(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ErrorReply {
    let error_reply = ErrorReply::read(status, headers, body);
    // Datadog's own way to say `Retry-After`, which it sends with other statuses too.
    if status != StatusCode::TOO_MANY_REQUESTS {
        return error_reply;
    }
    let reset = headers.get("x-ratelimit-reset");
    let reset = reset
        .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
        .map(Duration::from_secs);
    ErrorReply {
        retry_after: error_reply.retry_after.or(reset),
        ..error_reply
    }
}

fn endpoint(source: &Source, path: &[&str]) -> Result<Url, CallError> {
    url_under(source.address().unwrap_or("https://api.datadoghq.com"), path)
}

fn with_keys(source: &Source, request: Request) -> Result<Request, CallError> {
    let request = source.with_key(request, "dd-api-key", "", "datadog_api_key")?;
    source.with_key(request, "dd-application-key", "", "datadog_application_key")
}
