//! Flux queries to InfluxDB 2, which answers in annotated CSV.

use std::time::Duration;

use csv::{ReaderBuilder, StringRecord};
use jiff::Timestamp;
use serde_json::json;
use serin_egress::Request;

use super::DEADLINE;
use crate::providers::{CallError, Dialect, Question, Reading, Source, Time, Timing, reply::series_name};

/// The columns that do not tell one series from another.
const NOT_TAGS: [&str; 7] = ["", "result", "table", "_start", "_stop", "_time", "_value"];
/// The functions that pick rows by their value.
const BY_VALUE: [&str; 8] = [
    "max",
    "min",
    "top",
    "bottom",
    "highestMax",
    "lowestMin",
    "median",
    "quantile",
];
/// After these, a row covers only a part of the range.
const BY_TIME: [&str; 5] = ["window", "last", "first", "tail", "limit"];

pub(in crate::providers) struct Flux;

impl Dialect for Flux {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        flux(source, question.text(), question.period.to)
    }

    fn read(&self, body: &[u8], question: &Question) -> Result<Reading, CallError> {
        let mut reading = read(body)?;
        if picks_from_whole_range(question.text()) {
            reading
                .points
                .iter_mut()
                .for_each(|point| point.time = Time::QueriedWindow);
        }
        Ok(reading)
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        flux(source, "buckets() |> limit(n: 1)", Timestamp::now())
    }

    fn check_ping_reply(&self, reply: Result<Vec<u8>, CallError>) -> Result<(), CallError> {
        read(&reply?).map(drop)
    }

    fn timing(&self) -> Timing {
        Timing::Instant
    }

    /// A pipeline that only picks rows, and then adds them up.
    fn is_count(&self, query: &str) -> bool {
        let functions = piped_functions(query);
        let adds = |function: &&str| matches!(*function, "count" | "sum");
        let picks = |function: &&str| matches!(*function, "range" | "filter" | "group" | "keep" | "drop" | "yield");
        functions.iter().any(adds) && functions.iter().all(|function| adds(function) || picks(function))
    }

    fn deadline(&self) -> Duration {
        DEADLINE
    }
}

/// The functions that `query` pipes its rows through.
fn piped_functions(query: &str) -> Vec<&str> {
    query
        .split("|>")
        .skip(1)
        .filter_map(|function| function.split('(').next())
        .map(str::trim)
        .collect()
}

/// Whether each row stands for the whole range, though it keeps the time of the one that was picked.
fn picks_from_whole_range(query: &str) -> bool {
    let functions = piped_functions(query);
    let Some(at) = functions.iter().rposition(|function| BY_VALUE.contains(function)) else {
        return false;
    };
    let (before, after) = functions.split_at(at);
    !before.iter().any(|function| BY_TIME.contains(function)) && !after.contains(&"aggregateWindow")
}

/// `now` is what the query's relative times count from.
fn flux(source: &Source, query: &str, now: Timestamp) -> Result<Request, CallError> {
    let dialect = json!({ "header": true, "annotations": ["datatype"] });
    let body = json!({ "query": query, "type": "flux", "dialect": dialect, "now": now });
    let mut request = Request::json(source.url(&["api", "v2", "query"])?, body.to_string());
    if !source.has_credentials() {
        return Ok(request);
    }
    request
        .url
        .query_pairs_mut()
        .append_pair("org", source.required("org")?);
    source.with_key(request, "authorization", "Token ", "token")
}

/// Where the reader is. Each block is a row of types, a row of names, and the records of one or more tables.
enum Block {
    None,
    Typed(StringRecord),
    Named { types: StringRecord, names: StringRecord },
}

/// The `_value` of every record. A query that fails midway ends in an error table.
fn read(body: &[u8]) -> Result<Reading, CallError> {
    if !body.is_empty() && !body.ends_with(b"\n") {
        return Err(CallError::Unreadable);
    }
    let (mut block, mut reading) = (Block::None, Reading::default());
    for row in ReaderBuilder::new()
        .has_headers(false)
        .flexible(true)
        .from_reader(body)
        .into_records()
    {
        let row = row.map_err(|_| CallError::Unreadable)?;
        block = match (row.get(0), block) {
            (Some("#datatype"), _) => Block::Typed(row),
            (Some("#group" | "#default"), block) => block,
            (Some(""), Block::Typed(types)) if types.len() == row.len() => Block::Named { types, names: row },
            (Some(""), Block::Named { types, names }) if names.len() == row.len() => {
                let column = |name| names.iter().position(|known| known == name);
                let cell = |name| row.get(column(name)?);
                if names.iter().eq(["", "error", "reference"]) {
                    return Err(CallError::Failed(cell("error").unwrap_or_default().into()));
                }
                let value = value(column("_value").and_then(|at| types.get(at)), cell("_value"))?;
                // An aggregate of the whole range has no time.
                let time = cell("_time").filter(|it| !it.is_empty()).map(str::parse).transpose();
                let time = time
                    .map_err(|_| CallError::Unreadable)?
                    .map_or(Time::QueriedWindow, Time::At);
                let tags = names.iter().zip(&row).filter(|(name, _)| !NOT_TAGS.contains(name));
                reading.push(&series_name(tags), value, time)?;
                Block::Named { types, names }
            }
            _ => return Err(CallError::Unreadable),
        };
    }
    if matches!(block, Block::Typed(_)) {
        return Err(CallError::Unreadable);
    }
    Ok(reading)
}

fn value(datatype: Option<&str>, cell: Option<&str>) -> Result<Option<f64>, CallError> {
    match (datatype, cell) {
        (_, None | Some("")) => Ok(None),
        (Some("double" | "long" | "unsignedLong"), Some(text)) => {
            text.parse().map(Some).map_err(|_| CallError::Unreadable)
        }
        _ => Err(CallError::NotANumber("of another type")),
    }
}
