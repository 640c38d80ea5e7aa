//! Graphite's render API.

use std::time::Duration;

use serde::Deserialize;
use serin_egress::Request;
use url::form_urlencoded;

use super::{
    CallError, Dialect, Question, Reading, Source, Timing,
    reply::{Number, from_epoch_seconds, json},
    source::collapse_whitespace,
};
use crate::Period;

/// Graphite leaves out the bucket in which a range begins, and gives no width for a single one.
const MARGIN: Duration = Duration::from_secs(600);
/// The functions whose every value depends on where the range begins.
const RANGE_DEPENDENT_FUNCTIONS: [&str; 9] = [
    "integral(",
    "integralByInterval(",
    "aggregateLine(",
    "hitcount(",
    "smartSummarize(",
    "nPercentile(",
    "linearRegression(",
    "offsetToZero(",
    "minMax(",
];

pub(super) struct Graphite;

impl Dialect for Graphite {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        render(source, question.text(), Some(question.period))
    }

    fn read(&self, body: &[u8], question: &Question) -> Result<Reading, CallError> {
        let (is_range_dependent, mut reading) = (depends_on_range(question.text()), Reading::default());
        for Target { target, datapoints } in json::<Vec<Target>>(body)? {
            let buckets = datapoints
                .into_iter()
                .map(|(value, start)| Ok((from_epoch_seconds(start)?, value)));
            let buckets = buckets.collect::<Result<Vec<_>, CallError>>()?;
            // A range that is aggregated into one point has the timestamp of its start, and reaches to its end.
            let width = match buckets.as_slice() {
                [(start, _)] if is_range_dependent => Some(question.period.to.max(*start).duration_since(*start)),
                _ => None,
            };
            reading.push_buckets(&target.unwrap_or_default(), &buckets, width)?;
        }
        Ok(reading)
    }

    fn timing(&self) -> Timing {
        Timing::Range
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        render(source, "target=test", None)
    }

    fn check_ping_reply(&self, reply: Result<Vec<u8>, CallError>) -> Result<(), CallError> {
        json::<Vec<Target>>(&reply?).map(drop)
    }
}

/// Whether a longer range would change the values of `query`, and not only add to them.
fn depends_on_range(query: &str) -> bool {
    form_urlencoded::parse(query.as_bytes()).any(|(name, value)| {
        let aligns_to_from = value.contains("summarize(") && value.to_ascii_lowercase().contains("true");
        name == "maxDataPoints"
            || aligns_to_from
            || RANGE_DEPENDENT_FUNCTIONS
                .iter()
                .any(|function| value.contains(function))
    })
}

/// `query` is a URL's query string, as loosely escaped as people write one. Unless its values depend on its range, its
/// own `from` is replaced by one before `period`, since a later one would leave time unseen.
fn render(source: &Source, query: &str, period: Option<Period>) -> Result<Request, CallError> {
    let query = collapse_whitespace(query);
    let pairs = form_urlencoded::parse(query.as_bytes());
    let (own, margin) = match depends_on_range(&query) {
        true => (pairs.filter(|(name, _)| name == "from").last(), Duration::ZERO),
        false => (None, MARGIN),
    };
    let ours = period.map(|it| Period::ending(it.from, margin).from.as_second().to_string());
    let mut url = source.url(&["render"])?;
    url.query_pairs_mut()
        .extend_pairs(pairs.filter(|(name, _)| name != "format" && name != "from"))
        .extend_pairs(
            own.map(|(_, from)| from.into_owned())
                .or(ours)
                .map(|from| ("from", from)),
        )
        .append_pair("format", "json");
    if source.has_credentials() {
        source.with_login(Request::get(url))
    } else {
        Ok(Request::get(url))
    }
}

#[derive(Deserialize)]
struct Target {
    target: Option<String>,
    /// Each is a value, and the second at which its bucket starts.
    datapoints: Vec<(Option<Number>, f64)>,
}
