//! NRQL, through NerdGraph or the Insights query API that New Relic has deprecated.

use std::{collections::BTreeSet, time::Duration};

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::items;
use serin_egress::Request;

use super::{
    CallError, Dialect, Question, Reading, Source, Time, Timing, counting,
    reply::{self, Number, from_epoch_seconds, unquoted_text},
    source::url_under,
};
use crate::Period;

/// The key of the Secret that chooses NerdGraph.
pub(super) const USER_KEY: &str = "newrelic_api_key";
const ACCOUNT: &str = "newrelic_account_id";
const PING_QUERY: &str = "SELECT count(*) FROM Metric";
const GRAPHQL: &str = "query($id: Int!, $nrql: Nrql!) { actor { account(id: $id) { nrql(query: $nrql) { results metadata { facets } } } } }";
const BUCKET: [&str; 2] = ["beginTimeSeconds", "endTimeSeconds"];

pub(super) struct NerdGraph;

impl Dialect for NerdGraph {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        graphql(source, &with_time_range(question.text(), question.period)?)
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let result = nrql_result(body)?;
        let facets = BTreeSet::from_iter(items(&result["metadata"]["facets"]).filter_map(Value::as_str));
        let mut reading = Reading::default();
        for row in result["results"].as_array().ok_or(CallError::Unreadable)? {
            let mut fields = row.as_object().ok_or(CallError::Unreadable)?.clone();
            fields.retain(|key, _| key != "facet" && !facets.contains(key.as_str()) && !BUCKET.contains(&key.as_str()));
            reading.push(
                &row.get("facet").map(unquoted_text).unwrap_or_default(),
                number(&fields.into())?,
                time(row)?,
            )?;
        }
        Ok(reading)
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        graphql(source, &ping_nrql()?)
    }

    fn check_ping_reply(&self, reply: Result<Vec<u8>, CallError>) -> Result<(), CallError> {
        nrql_result(&reply?).map(drop)
    }

    fn timing(&self) -> Timing {
        Timing::Summary
    }

    fn is_count(&self, query: &str) -> bool {
        is_count(query)
    }
}

fn graphql(source: &Source, nrql: &str) -> Result<Request, CallError> {
    let invalid = |_| CallError::setup(format!("the Secret's key {ACCOUNT} is not a number"));
    let id: u64 = source.required(ACCOUNT)?.parse().map_err(invalid)?;
    let address = source
        .address()
        .unwrap_or("https://api.newrelic.com")
        .trim_end_matches('/');
    let url = url_under(address.trim_end_matches("/graphql"), &["graphql"])?;
    let body = json!({"query": GRAPHQL, "variables": {"id": id, "nrql": nrql}});
    source.with_key(Request::json(url, body.to_string()), "api-key", "", USER_KEY)
}

/// GraphQL reports its errors under the status 200.
fn nrql_result(body: &[u8]) -> Result<Value, CallError> {
    let mut reply: Value = reply::json(body)?;
    if let Some(error) = items(&reply["errors"]).next() {
        return Err(CallError::Failed(unquoted_text(&error["message"])));
    }
    reply
        .pointer_mut("/data/actor/account/nrql")
        .map(Value::take)
        .filter(Value::is_object)
        .ok_or(CallError::Unreadable)
}

pub(super) struct Insights;

impl Dialect for Insights {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        insights(source, &with_time_range(question.text(), question.period)?)
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let (reply, mut reading) = (reply::json::<Value>(body)?, Reading::default());
        for facet in parts(&reply, "facets") {
            let name = facet.get("name").map(unquoted_text).unwrap_or_default();
            for bucket in parts(facet, "timeSeries") {
                let value = match bucket["results"].as_array().ok_or(CallError::Unreadable)?.as_slice() {
                    [] => None,
                    [only] => number(only.get("result").unwrap_or(only))?,
                    _ => return Err(CallError::NotANumber("several values")),
                };
                reading.push(&name, value, time(bucket)?)?;
            }
        }
        Ok(reading)
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        insights(source, &ping_nrql()?)
    }

    fn timing(&self) -> Timing {
        Timing::Summary
    }

    fn is_count(&self, query: &str) -> bool {
        is_count(query)
    }
}

fn insights(source: &Source, nrql: &str) -> Result<Request, CallError> {
    let address = source.address().unwrap_or("https://insights-api.newrelic.com");
    let mut url = url_under(address, &["v1", "accounts", source.required(ACCOUNT)?, "query"])?;
    url.query_pairs_mut().append_pair("nrql", nrql);
    source.with_key(Request::get(url), "x-query-key", "", "newrelic_query_key")
}

/// The list under `key`, or `whole` itself if it is not divided in that way.
fn parts<'a>(whole: &'a Value, key: &str) -> &'a [Value] {
    whole[key].as_array().map_or(std::slice::from_ref(whole), Vec::as_slice)
}

fn ping_nrql() -> Result<String, CallError> {
    with_time_range(PING_QUERY, Period::ending(Timestamp::now(), Duration::from_secs(60)))
}

fn with_time_range(query: &str, Period { from, to }: Period) -> Result<String, CallError> {
    if counting::keywords(query).any(|word| word == "since" || word == "until") {
        return Err(CallError::setup(
            "the query has a SINCE or UNTIL, which serin adds itself",
        ));
    }
    Ok(format!(
        "{query} SINCE {} UNTIL {}",
        from.as_millisecond(),
        to.as_millisecond()
    ))
}

/// With `TIMESERIES`, the user has chosen what each point counts.
fn is_count(query: &str) -> bool {
    counting::is_select_count(query) && counting::keywords(query).all(|word| word != "timeseries")
}

fn time(row: &Value) -> Result<Time, CallError> {
    match BUCKET.map(|key| row[key].as_f64()) {
        [_, Some(end)] => Ok(Time::At(from_epoch_seconds(end)?)),
        _ => Ok(Time::QueriedWindow),
    }
}

/// A result is keyed by its function, as in `{"count": 3}` or `{"percentiles": {"99": 0.2}}`.
fn number(result: &Value) -> Result<Option<Number>, CallError> {
    match result {
        Value::Null => Ok(None),
        Value::Object(fields) if fields.len() > 1 => Err(CallError::NotANumber("several values")),
        Value::Object(fields) => fields.values().next().map_or(Ok(None), number),
        Value::Array(_) => Err(CallError::NotANumber("a list")),
        other => other
            .clone()
            .try_into()
            .map(Some)
            .map_err(|_| CallError::NotANumber("text")),
    }
}
