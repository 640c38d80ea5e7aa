//! InfluxQL, which InfluxDB 1, 2 and 3 all answer at `/query`.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use serin_egress::Request;

use super::{DEADLINE, only_number, select};
use crate::providers::{
    CallError, Dialect, Question, Reading, Source, Time, Timing, counting,
    reply::{List, from_epoch_seconds, json, series_name},
};

/// The functions that pick one stored point, and keep its time.
const SELECTORS: [&str; 2] = ["last", "first"];

pub(in crate::providers) struct InfluxQl;

impl Dialect for InfluxQl {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        select(source, &["query"], question.text(), ("epoch", "ms"))
    }

    fn read(&self, body: &[u8], question: &Question) -> Result<Reading, CallError> {
        let query = question.text();
        // The time of an aggregate is where its range starts.
        let is_aggregate = counting::selected_functions(query)
            .iter()
            .any(|it| !SELECTORS.contains(&it.as_str()));
        let (is_bucketed, mut reading) = (is_grouped_by_time(query), Reading::default());
        for Series {
            tags,
            values: List(rows),
            ..
        } in series(body)?
        {
            let name = series_name(tags.unwrap_or_default());
            let point = |row: &Vec<Value>| {
                let (time, cells) = row.split_first().ok_or(CallError::Unreadable)?;
                Ok((
                    from_epoch_seconds(time.as_f64().ok_or(CallError::Unreadable)? / 1000.0)?,
                    only_number(cells.iter())?,
                ))
            };
            let points = rows.iter().map(point).collect::<Result<Vec<_>, CallError>>()?;
            if is_bucketed {
                reading.push_buckets(&name, &points, None)?;
                continue;
            }
            for (time, value) in points {
                reading.push(
                    &name,
                    value,
                    if is_aggregate {
                        Time::QueriedWindow
                    } else {
                        Time::At(time)
                    },
                )?;
            }
        }
        Ok(reading)
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        select(source, &["query"], "SHOW RETENTION POLICIES", ("epoch", "ms"))
    }

    fn check_ping_reply(&self, reply: Result<Vec<u8>, CallError>) -> Result<(), CallError> {
        series(&reply?).map(drop)
    }

    fn timing(&self) -> Timing {
        Timing::CurrentOnly
    }

    fn is_count(&self, query: &str) -> bool {
        counting::is_select_count(query) && !is_grouped_by_time(query)
    }

    fn deadline(&self) -> Duration {
        DEADLINE
    }
}

fn is_grouped_by_time(query: &str) -> bool {
    let mut grouping = counting::keywords(query)
        .skip_while(|word| word != "group")
        .take_while(|word| word != "order");
    grouping.any(|word| word == "time")
}

/// A statement's error comes under the status 200.
fn series(body: &[u8]) -> Result<Vec<Series>, CallError> {
    let (Reply { results }, mut all) = (json(body)?, Vec::new());
    for Statement {
        series: List(series),
        error,
    } in results
    {
        if let Some(error) = error {
            return Err(CallError::Failed(error));
        }
        all.extend(series);
    }
    if all.iter().any(|series| series.partial == Some(true)) {
        return Err(CallError::Partial(
            "the query gives more rows than the server allows".into(),
        ));
    }
    Ok(all)
}

#[derive(Deserialize)]
struct Reply {
    results: Vec<Statement>,
}

#[derive(Deserialize)]
struct Statement {
    series: List<Series>,
    error: Option<String>,
}

#[derive(Deserialize)]
struct Series {
    tags: Option<BTreeMap<String, String>>,
    /// Each row starts with its time.
    values: List<Vec<Value>>,
    partial: Option<bool>,
}
