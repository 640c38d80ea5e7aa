//! SQL, as InfluxDB 3 Core and Enterprise answer it over HTTP.

use std::{collections::BTreeMap, time::Duration};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use serde_json::{Map, Value};
use serin_egress::Request;

use super::{DEADLINE, only_number, select};
use crate::providers::{
    CallError, Dialect, Question, Reading, Source, Time, Timing, counting,
    reply::{json, series_name},
};

const PATH: [&str; 3] = ["api", "v3", "query_sql"];
/// The functions that give the start of the bin that a time is in.
const BINS: [&str; 5] = [
    "date_bin",
    "date_bin_gapfill",
    "date_bin_wallclock",
    "date_bin_wallclock_gapfill",
    "date_trunc",
];

pub(in crate::providers) struct Sql;

impl Dialect for Sql {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        select(source, &PATH, question.text(), ("format", "json"))
    }

    fn read(&self, body: &[u8], question: &Question) -> Result<Reading, CallError> {
        let bin = bin(question.text());
        let (mut reading, mut buckets) = (Reading::default(), BTreeMap::<_, Vec<_>>::new());
        for mut row in json::<Vec<Map<String, Value>>>(body)? {
            // A bin's column may have any name, since `time` would clash with the table's own.
            let renamed = || row.iter().find(|(_, cell)| bin.is_some() && instant(cell).is_ok());
            let column = row.get_key_value("time").or_else(renamed).map(|(name, _)| name.clone());
            let time = column
                .and_then(|name| row.remove(&name))
                .as_ref()
                .map(instant)
                .transpose()?;
            let tags = row.iter().filter_map(|(name, cell)| Some((name, cell.as_str()?)));
            let (name, value) = (series_name(tags), only_number(row.values())?);
            match time {
                Some(start) if bin.is_some() => buckets.entry(name).or_default().push((start, value)),
                _ => reading.push(&name, value, time.map_or(Time::QueriedWindow, Time::At))?,
            }
        }
        let width = bin.as_deref().and_then(width);
        for (name, mut buckets) in buckets {
            buckets.sort_by_key(|(start, _)| *start);
            reading.push_buckets(&name, &buckets, width)?;
        }
        Ok(reading)
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        select(source, &PATH, "SELECT 1", ("format", "json"))
    }

    fn timing(&self) -> Timing {
        Timing::CurrentOnly
    }

    /// With bins, the user has chosen what each row counts.
    fn is_count(&self, query: &str) -> bool {
        counting::is_select_count(query) && bin(query).is_none()
    }

    fn deadline(&self) -> Duration {
        DEADLINE
    }
}

/// The first argument of the function that cuts time into bins, in lower case, if `query` has one.
fn bin(query: &str) -> Option<String> {
    let query = query.to_ascii_lowercase();
    let mut calls = query.split('(').zip(query.split('(').skip(1));
    let (_, arguments) = calls.find(|(before, _)| BINS.iter().any(|name| before.trim_end().ends_with(name)))?;
    arguments.split(',').next().map(str::to_owned)
}

/// Reads `interval '5 minutes'`, `interval '5' minute`, `'5m'::interval` and `'minute'`.
fn width(bin: &str) -> Option<SignedDuration> {
    let words = bin.replace("interval", "").replace(['\'', ':'], "");
    let words = words.trim();
    let span: Span = words.parse().or_else(|_| format!("1 {words}").parse()).ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours())
        .ok()
        .filter(SignedDuration::is_positive)
}

/// Its times are in UTC, and do not say so.
fn instant(time: &Value) -> Result<Timestamp, CallError> {
    let text = time.as_str().ok_or(CallError::Unreadable)?;
    text.parse()
        .or_else(|_| format!("{text}Z").parse())
        .map_err(|_| CallError::Unreadable)
}
