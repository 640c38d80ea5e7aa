//! Google Cloud Monitoring: its address, and queries in MQL, which Google has deprecated for PromQL.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use serin_egress::Request;
use url::Url;

use super::{
    CallError, Dialect, Question, Reading, Source, Time, Timing,
    identity::SignIn,
    reply::{self, List, Number, unquoted_text},
    send::ignore_body,
    source::url_under,
};

/// Fixed, since the token may be the operator's.
pub(super) const ADDRESS: &str = "https://monitoring.googleapis.com/";

pub(super) struct Stackdriver;

impl Dialect for Stackdriver {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        mql(source, question.text())
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let Reply {
            time_series_data: List(series),
            partial_errors: List(errors),
            next_page_token,
        } = reply::json(body)?;
        if let Some(error) = errors.into_iter().next() {
            return Err(CallError::Partial(
                error.message.unwrap_or_else(|| "no reason was given".into()),
            ));
        }
        if next_page_token.is_some_and(|token| !token.is_empty()) {
            return Err(CallError::Partial(
                "the query gives more series than fit in one reply".into(),
            ));
        }
        let mut reading = Reading::default();
        for Series {
            label_values: List(labels),
            point_data: List(points),
        } in series
        {
            let name = Vec::from_iter(labels.iter().flat_map(Map::values).map(unquoted_text)).join(",");
            for point in points {
                reading.push(&name, point.value()?, Time::At(point.time_interval.end_time))?;
            }
        }
        Ok(reading)
    }

    fn timing(&self) -> Timing {
        Timing::CurrentOnly
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        mql(source, "")
    }

    fn check_ping_reply(&self, reply: Result<Vec<u8>, CallError>) -> Result<(), CallError> {
        match reply {
            // The empty query was refused. Bad credentials give 401 or 403.
            Err(CallError::ErrorStatus(error_reply)) if error_reply.status == 400 => Ok(()),
            other => ignore_body(other),
        }
    }

    fn sign_in(&self, _: &Source) -> Result<Option<SignIn>, CallError> {
        Ok(Some(SignIn::Google))
    }
}

fn mql(source: &Source, query: &str) -> Result<Request, CallError> {
    Ok(Request::json(
        url(source, "v3", &["timeSeries:query"])?,
        json!({ "query": query }).to_string(),
    ))
}

/// The URL of `path` within the Secret's project.
pub(super) fn url(source: &Source, version: &str, path: &[&str]) -> Result<Url, CallError> {
    let project = source.required("project")?;
    if !project.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !project.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c))
    {
        return Err(CallError::setup(
            "the Secret's key project is not a project's ID or number",
        ));
    }
    url_under(ADDRESS, &[&[version, "projects", project], path].concat())
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    time_series_data: List<Series>,
    partial_errors: List<Status>,
    next_page_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Series {
    label_values: List<Map<String, Value>>,
    point_data: List<Point>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Point {
    /// One for each column. Each has one field, named for its type.
    values: List<Map<String, Value>>,
    time_interval: Interval,
}

impl Point {
    fn value(&self) -> Result<Option<Number>, CallError> {
        let typed = self.values.0.first().and_then(|first| first.iter().next());
        match typed.map(|(kind, value)| (kind.as_str(), value)) {
            None | Some((_, Value::Null)) => Ok(None),
            Some(("doubleValue" | "int64Value", value)) => Number::try_from(value.clone()).map(Some),
            Some(("distributionValue", _)) => Err(CallError::NotANumber("a distribution")),
            Some(_) => Err(CallError::NotANumber("of another type")),
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Interval {
    end_time: Timestamp,
}

#[derive(Deserialize)]
struct Status {
    message: Option<String>,
}
