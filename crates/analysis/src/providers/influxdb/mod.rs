//! InfluxDB, in each of its languages.

mod flux;
mod influxql;
mod sql;

use std::time::Duration;

use serde_json::Value;
use serin_egress::Request;

pub(super) use self::{flux::Flux, influxql::InfluxQl, sql::Sql};
use super::{CallError, Source, reply::Number};

const DEADLINE: Duration = Duration::from_secs(15);

/// A GET of `path` that asks the template's database. InfluxDB 1 has logins, and later ones have tokens.
fn select(source: &Source, path: &[&str], query: &str, option: (&str, &str)) -> Result<Request, CallError> {
    let database = serin_api::non_empty(&source.provider.database)
        .ok_or_else(|| CallError::setup("provider.database is missing"))?;
    let mut url = source.url(path)?;
    url.query_pairs_mut()
        .extend_pairs([("db", database), ("q", query), option]);
    match source.optional("token")? {
        Some(_) => source.with_key(Request::get(url), "authorization", "Token ", "token"),
        None if source.has_credentials() => source.with_login(Request::get(url)),
        None => Ok(Request::get(url)),
    }
}

/// The one number among a row's `cells`, which are those other than its time. Text names its series.
fn only_number<'a>(cells: impl Iterator<Item = &'a Value>) -> Result<Option<Number>, CallError> {
    let cells = Vec::from_iter(cells);
    match Vec::from_iter(cells.iter().filter_map(|cell| cell.as_f64())).as_slice() {
        [number] => Ok(Some(Number(*number))),
        [] if cells
            .iter()
            .any(|cell| cell.is_boolean() || cell.is_array() || cell.is_object()) =>
        {
            Err(CallError::NotANumber("of another type"))
        }
        [] => Ok(None),
        _ => Err(CallError::NotANumber("several values")),
    }
}
