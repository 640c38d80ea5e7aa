//! Google Cloud Monitoring: its address, and queries in MQL, which Google has deprecated for PromQL.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use serin_egress::Request;
use url::Url;

use super::{
    Cause, Dialect, Question, Reading, Source, Time, Timing,
    identity::SignIn,
    reply::{self, List, Number, plain},
    send::answered,
    source::under,
};

/// Fixed, since the token may be the operator's.
pub(super) const ADDRESS: &str = "https://monitoring.googleapis.com/";

pub(super) struct Stackdriver;

impl Dialect for Stackdriver {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, Cause> {
        mql(source, question.text())
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, Cause> {
        let Reply {
            time_series_data: List(series),
            partial_errors: List(errors),
            next_page_token,
        } = reply::json(body)?;
        if let Some(error) = errors.into_iter().next() {
            return Err(Cause::Partial(
                error.message.unwrap_or_else(|| "no reason was given".into()),
            ));
        }
        if next_page_token.is_some_and(|token| !token.is_empty()) {
            return Err(Cause::Partial(
                "the query gives more series than fit in one reply".into(),
            ));
        }
        let mut reading = Reading::default();
        for Series {
            label_values: List(labels),
            point_data: List(points),
        } in series
        {
            let name = Vec::from_iter(labels.iter().flat_map(Map::values).map(plain)).join(",");
            for point in points {
                reading.push(&name, point.value()?, Time::At(point.time_interval.end_time))?;
            }
        }
        Ok(reading)
    }

    fn timing(&self) -> Timing {
        Timing::Present
    }

    fn probe(&self, source: &Source) -> Result<Request, Cause> {
        mql(source, "")
    }

    fn healthy(&self, reply: Result<Vec<u8>, Cause>) -> Result<(), Cause> {
        match reply {
            // The empty query was refused. Bad credentials give 401 or 403.
            Err(Cause::Refused(refusal)) if refusal.status == 400 => Ok(()),
            other => answered(other),
        }
    }

    fn sign_in(&self, _: &Source) -> Result<Option<SignIn>, Cause> {
        Ok(Some(SignIn::Google))
    }
}

fn mql(source: &Source, query: &str) -> Result<Request, Cause> {
    Ok(Request::json(
        url(source, "v3", &["timeSeries:query"])?,
        json!({ "query": query }).to_string(),
    ))
}

/// The URL of `path` within the Secret's project.
pub(super) fn url(source: &Source, version: &str, path: &[&str]) -> Result<Url, Cause> {
    let project = source.required("project")?;
    if !project.starts_with(|c: char| c.is_ascii_alphanumeric())
        || !project.chars().all(|c| c.is_ascii_alphanumeric() || "-.:".contains(c))
    {
        return Err(Cause::setup("the Secret's key project is not a project's ID or number"));
    }
    under(ADDRESS, &[&[version, "projects", project], path].concat())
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
    fn value(&self) -> Result<Option<Number>, Cause> {
        let typed = self.values.0.first().and_then(|first| first.iter().next());
        match typed.map(|(kind, value)| (kind.as_str(), value)) {
            None | Some((_, Value::Null)) => Ok(None),
            Some(("doubleValue" | "int64Value", value)) => Number::try_from(value.clone()).map(Some),
            Some(("distributionValue", _)) => Err(Cause::Shape("a distribution")),
            Some(_) => Err(Cause::Shape("of another type")),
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
