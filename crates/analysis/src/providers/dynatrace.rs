//! Dynatrace's Metrics API, version 2.

use std::time::Duration;

use serde::Deserialize;
use serin_egress::{Request, text::quote};
use url::Url;

use super::{
    CallError, Dialect, Question, Reading, Source, Time, Timing,
    reply::{List, Number, from_epoch_seconds, json},
};
use crate::Period;

/// The finest that Dynatrace has. One value for the whole range would dilute a late failure.
const BUCKET_WIDTH: Duration = Duration::from_secs(60);
/// The transformations after which each bucket still holds the count of its own minute.
const KEEP_COUNTS: [&str; 12] = [
    "filter", "splitBy", "merge", "parents", "names", "sort", "limit", "default", "auto", "value", "sum", "count",
];

pub(super) struct Dynatrace;

impl Dialect for Dynatrace {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        // Only whole buckets: `:fold` would stamp its one point with the end of a bucket that is still open.
        let bucket_millis = BUCKET_WIDTH.as_millis() as i64;
        let to = question.period.to.as_millisecond().div_euclid(bucket_millis) * bucket_millis;
        let from = question.period.from.as_millisecond().min(to - bucket_millis);
        let mut url = source.url(&["api", "v2", "metrics", "query"])?;
        url.query_pairs_mut()
            .append_pair("metricSelector", question.text())
            .append_pair("resolution", "1m")
            .append_pair("from", &from.to_string())
            .append_pair("to", &to.to_string());
        get(source, url)
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let Reply { result, next_page_key } = json(body)?;
        if next_page_key.is_some() || result.iter().any(Metric::is_truncated) {
            return Err(CallError::Partial(
                "the query matches more than Dynatrace will read".into(),
            ));
        }
        let warning = result
            .iter()
            .flat_map(|metric| &metric.warnings.0)
            .next()
            .map(|warning| quote(warning));
        let mut reading = Reading {
            warning,
            ..Reading::default()
        };
        for Series {
            dimensions: List(dimensions),
            timestamps,
            values,
        } in result.into_iter().flat_map(|it| it.data)
        {
            let series = Vec::from_iter(dimensions.into_iter().flatten()).join(",");
            for (end, value) in timestamps.into_iter().zip(values) {
                let Period { from, to } = Period::ending(from_epoch_seconds(end / 1000.0)?, BUCKET_WIDTH);
                reading.push(&series, value, Time::Bucket(from, to))?;
            }
        }
        Ok(reading)
    }

    fn timing(&self) -> Timing {
        Timing::Range
    }

    /// Only `builtin:service` metrics show by their names that they are counts. Elsewhere `.count` may be a gauge, as
    /// of threads, and `:sum` may add gauges up.
    fn is_count(&self, query: &str) -> bool {
        let top_level = top_level(query);
        let Some(selector) = top_level.strip_prefix("builtin:service.") else {
            return false;
        };
        let mut parts = selector.split(':');
        let (key, transformations) = (parts.next().unwrap_or_default(), Vec::from_iter(parts));
        let is_one_key = key.chars().all(|it| it.is_ascii_alphanumeric() || it == '.');
        let counts =
            key.split('.').any(|word| word == "count" || word.ends_with("Count")) || transformations.contains(&"count");
        is_one_key
            && counts
            && transformations
                .iter()
                .all(|transformation| KEEP_COUNTS.contains(transformation))
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        let mut url = source.url(&["api", "v2", "metrics"])?;
        url.set_query(Some("pageSize=1"));
        get(source, url)
    }
}

/// `selector` without white space, and without what is in quotes or brackets.
fn top_level(selector: &str) -> String {
    let mut depth = 0usize;
    let is_outside = |character: &char| {
        match character {
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            _ => return depth == 0 && !character.is_whitespace(),
        }
        false
    };
    selector
        .split('"')
        .step_by(2)
        .flat_map(str::chars)
        .filter(is_outside)
        .collect()
}

fn get(source: &Source, url: Url) -> Result<Request, CallError> {
    source.with_key(Request::get(url), "authorization", "Api-Token ", "dynatrace_token")
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reply {
    result: Vec<Metric>,
    next_page_key: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metric {
    data: Vec<Series>,
    warnings: List<String>,
    data_point_count_ratio: Option<f64>,
    dimension_count_ratio: Option<f64>,
}

impl Metric {
    /// Each ratio is of what the query needs to what one query may read.
    fn is_truncated(&self) -> bool {
        [self.data_point_count_ratio, self.dimension_count_ratio]
            .into_iter()
            .flatten()
            .any(|ratio| ratio > 1.0)
    }
}

#[derive(Deserialize)]
struct Series {
    dimensions: List<Option<String>>,
    /// The millisecond at which each bucket ends.
    timestamps: Vec<f64>,
    values: Vec<Option<Number>>,
}
