//! Prometheus' instant queries, as Thanos, Mimir, VictoriaMetrics and the clouds also answer them.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;
use serin_api::resources::MetricProviderType as Type;
use serin_egress::{Request, text::quote};
use url::{Url, form_urlencoded};

use super::{
    CallError, Dialect, Question, Reading, Source, Time, Timing, counting,
    error::ErrorReply,
    identity::SignIn,
    reply::{List, Number, json, series_name},
    source::collapse_whitespace,
    stackdriver,
};

/// Parameters that Prometheus ignores. Without the first, Thanos leaves out a store that does not answer. Without the
/// second, VictoriaMetrics answers any time in the last 30 seconds as of 30 seconds ago.
const EXTRA_PARAMETERS: [(&str, &str); 2] = [("partial_response", "false"), ("nocache", "1")];

/// Proxies refuse a request line of 8 KiB.
const LONGEST_QUERY_STRING: usize = 6000;

const FORM: &str = "application/x-www-form-urlencoded";

/// One element of a vector.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Series {
    pub labels: BTreeMap<String, String>,
    /// For a native histogram, its count.
    pub value: f64,
    /// For a native histogram, each bucket's lower edge, upper edge and count.
    pub buckets: Option<Vec<[f64; 3]>>,
    /// For a native histogram, the sum of what it has observed.
    pub sum: f64,
}

pub(super) struct Prometheus;

impl Dialect for Prometheus {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        instant(source, question.text(), Some(question.period.to))
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let (all, warning) = series(body)?;
        let mut reading = Reading {
            warning,
            ..Reading::default()
        };
        for Series {
            labels, value, buckets, ..
        } in all
        {
            if buckets.is_some() {
                return Err(CallError::NotANumber("a histogram"));
            }
            reading.push(&series_name(labels), Some(value), Time::QueriedWindow)?;
        }
        Ok(reading)
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        instant(source, "vector(1)", None)
    }

    fn check_ping_reply(&self, reply: Result<Vec<u8>, CallError>) -> Result<(), CallError> {
        match series(&reply?)?.0.as_slice() {
            [Series { value: 1.0, .. }] => Ok(()),
            _ => Err(CallError::Failed("the query vector(1) did not give 1".into())),
        }
    }

    fn timing(&self) -> Timing {
        Timing::Instant
    }

    fn is_count(&self, query: &str) -> bool {
        counting::is_promql_count(query)
    }

    fn sign_in(&self, source: &Source) -> Result<Option<SignIn>, CallError> {
        SignIn::for_prometheus(source, &endpoint(source)?)
    }

    /// A strict server refuses a parameter that it does not know, and names it.
    fn without_rejected_part(&self, mut request: Request, error_reply: &ErrorReply) -> Option<Request> {
        let is_refused =
            |name: &str| EXTRA_PARAMETERS.iter().any(|it| it.0 == name) && error_reply.message.contains(name);
        let url = request.url.clone();
        request
            .url
            .query_pairs_mut()
            .clear()
            .extend_pairs(url.query_pairs().filter(|(name, _)| !is_refused(name)));
        let has_shrunk = request.url.query_pairs().count() < url.query_pairs().count();
        (error_reply.status == 400 && has_shrunk).then_some(request)
    }
}

fn endpoint(source: &Source) -> Result<Url, CallError> {
    match source.provider.r#type {
        Type::Stackdriver => stackdriver::url(
            source,
            "v1",
            &["location", "global", "prometheus", "api", "v1", "query"],
        ),
        _ => source.url(&["api", "v1", "query"]),
    }
}

pub(super) fn instant(source: &Source, query: &str, at: Option<Timestamp>) -> Result<Request, CallError> {
    // On one line, a comment would swallow the rest of the query.
    let query = if query.contains('#') {
        query.to_owned()
    } else {
        collapse_whitespace(query)
    };
    let form = form_urlencoded::Serializer::new(String::new())
        .append_pair("query", &query)
        .extend_pairs(at.map(|at| ("time", format!("{:.3}", at.as_duration().as_secs_f64()))))
        .finish();
    let mut url = endpoint(source)?;
    let sign_in = SignIn::for_prometheus(source, &url)?;
    if sign_in.as_ref().is_some_and(SignIn::is_cloud) {
        // Google rejects the extra parameters. For AWS's signature, a body is unambiguous where a URL's escaping is
        // not.
        return Ok(Request::post(url, FORM, form));
    }
    let is_long = form.len() > LONGEST_QUERY_STRING;
    url.set_query(if is_long { None } else { Some(&form) });
    url.query_pairs_mut().extend_pairs(EXTRA_PARAMETERS);
    let request = if is_long {
        Request::post(url, FORM, form)
    } else {
        Request::get(url)
    };
    match source.optional("token")? {
        Some(_) => source.with_key(request, "authorization", "Bearer ", "token"),
        None if sign_in.is_none() && source.has_credentials() => source.with_login(request),
        None => Ok(request),
    }
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase", rename_all_fields = "camelCase")]
enum Reply {
    Success {
        data: Data,
        warnings: List<String>,
        is_partial: Option<bool>,
    },
    Error {
        error: String,
    },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Value,
}

#[derive(Deserialize)]
struct Sample {
    metric: Option<BTreeMap<String, String>>,
    value: Option<(IgnoredAny, Number)>,
    histogram: Option<(IgnoredAny, Histogram)>,
}

#[derive(Deserialize)]
struct Histogram {
    count: Number,
    sum: Number,
    /// Each has which of its edges it includes, those edges, and its count.
    buckets: List<(IgnoredAny, Number, Number, Number)>,
}

/// Every series, if none is NaN.
pub(super) fn series_without_nan(body: &[u8]) -> Result<Vec<Series>, CallError> {
    let (series, _) = series(body)?;
    if series.iter().any(|it| it.value.is_nan()) {
        return Err(CallError::Failed("a series is NaN".into()));
    }
    Ok(series)
}

/// The series, and the engine's first warning about the query.
fn series(body: &[u8]) -> Result<(Vec<Series>, Option<String>), CallError> {
    let (Data { result_type, result }, warning) = complete_data(json(body)?)?;
    let unreadable = |_| CallError::Unreadable;
    let series = match result_type.as_str() {
        "scalar" => {
            let (IgnoredAny, Number(value)) = serde_json::from_value(result).map_err(unreadable)?;
            vec![Series {
                value,
                ..Series::default()
            }]
        }
        "vector" => {
            let List(samples) = serde_json::from_value(result).map_err(unreadable)?;
            samples.into_iter().map(element).collect::<Result<_, _>>()?
        }
        "matrix" => return Err(CallError::NotANumber("a range")),
        "string" => return Err(CallError::NotANumber("a string")),
        _ => return Err(CallError::Unreadable),
    };
    Ok((series, warning))
}

fn element(
    Sample {
        metric,
        value,
        histogram,
    }: Sample,
) -> Result<Series, CallError> {
    let labels = metric.unwrap_or_default();
    match (histogram, value) {
        (
            Some((
                _,
                Histogram {
                    count,
                    sum,
                    buckets: List(buckets),
                },
            )),
            _,
        ) => {
            let buckets = buckets
                .into_iter()
                .map(|(_, lower, upper, count)| [lower.0, upper.0, count.0]);
            Ok(Series {
                labels,
                value: count.0,
                buckets: Some(buckets.collect()),
                sum: sum.0,
            })
        }
        (None, Some((_, Number(value)))) => Ok(Series {
            labels,
            value,
            ..Series::default()
        }),
        (None, None) => Err(CallError::Unreadable),
    }
}

/// The data, unless some of it is missing: the absent part may be the one with the errors.
fn complete_data(reply: Reply) -> Result<(Data, Option<String>), CallError> {
    match reply {
        Reply::Error { error } => Err(CallError::Failed(error)),
        Reply::Success {
            is_partial: Some(true), ..
        } => Err(CallError::Partial("a storage node did not answer".into())),
        Reply::Success {
            data,
            warnings: List(warnings),
            ..
        } => {
            // The engine marks its remarks on a query. A store's failure has no fixed message.
            let is_remark = |warning: &str| warning.starts_with("PromQL warning") || warning.starts_with("PromQL info");
            // It drops the series in which it finds floats beside histograms, or both kinds of histogram.
            let drops_series = |warning: &str| warning.contains("a mix of");
            match warnings
                .iter()
                .find(|warning| !is_remark(warning) || drops_series(warning))
            {
                Some(why) => Err(CallError::Partial(why.clone())),
                None => Ok((
                    data,
                    warnings
                        .iter()
                        .find(|it| it.starts_with("PromQL warning"))
                        .map(|it| quote(it)),
                )),
            }
        }
    }
}
