//! SignalFlow programs on Splunk Observability Cloud, through its REST endpoint, which answers in server-sent events.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serin_egress::{Request, RequestError};
use url::Url;

use super::{
    CallError, Dialect, Question, Reading, Source, Time, Timing,
    reply::{Number, from_epoch_seconds, json, series_name, unquoted_text},
    source::url_under,
    sse,
};

/// More than the event that ends a stream.
const TAIL_BYTES: usize = 512;

pub(super) struct Splunk;

impl Dialect for Splunk {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError> {
        let range = question.range()?;
        let mut url = endpoint(source, "stream", &["v2", "signalflow", "execute"])?;
        url.query_pairs_mut()
            .append_pair("start", &range.from.as_millisecond().to_string())
            .append_pair("stop", &range.to.as_millisecond().to_string())
            .append_pair("immediate", "true");
        with_token(source, Request::post(url, "text/plain", question.text()))
    }

    fn read(&self, body: &[u8], _: &Question) -> Result<Reading, CallError> {
        let (mut reading, mut names) = (Reading::default(), BTreeMap::new());
        for event in sse::events(str::from_utf8(body).map_err(|_| CallError::Unreadable)?) {
            let message: Value = json(event.data.as_bytes())?;
            let text = |path| message.pointer(path).and_then(Value::as_str);
            match (event.name, text("/event")) {
                ("metadata", _) => {
                    let properties = message["properties"].as_object().into_iter().flatten();
                    let dimensions =
                        properties.filter(|(name, _)| !name.starts_with("sf_") && *name != "computationId");
                    names.insert(
                        unquoted_text(&message["tsId"]),
                        series_name(dimensions.map(|(name, it)| (name, unquoted_text(it)))),
                    );
                }
                ("data", _) => {
                    let batch = Batch::deserialize(&message).map_err(|_| CallError::Unreadable)?;
                    let time = Time::At(from_epoch_seconds(batch.logical_timestamp_ms / 1000.0)?);
                    for Point { ts_id, value } in batch.data {
                        reading.push(names.get(&ts_id).unwrap_or(&ts_id), value, time)?;
                    }
                }
                ("message", _) if text("/message/messageCode") == Some("FIND_LIMITED_RESULT_SET") => {
                    return Err(CallError::Partial(
                        "the program matches more series than Splunk will read".into(),
                    ));
                }
                ("error", _) | ("control-message", Some("CHANNEL_ABORT")) => {
                    let why = ["message", "errors", "abortInfo"]
                        .into_iter()
                        .find_map(|key| message.get(key));
                    return Err(CallError::Failed(format!(
                        "the program failed: {}",
                        why.unwrap_or(&message)
                    )));
                }
                ("control-message", Some("END_OF_CHANNEL")) => return Ok(reading),
                _ => {}
            }
        }
        Err(CallError::Failed("the reply ended before the program did".into()))
    }

    fn ping_request(&self, source: &Source) -> Result<Request, CallError> {
        let mut url = endpoint(source, "api", &["v2", "metric"])?;
        url.set_query(Some("limit=1"));
        with_token(source, Request::get(url))
    }

    fn timing(&self) -> Timing {
        Timing::Range
    }

    fn is_complete(&self, body: &[u8]) -> bool {
        let tail = String::from_utf8_lossy(body.get(body.len().saturating_sub(TAIL_BYTES)..).unwrap_or_default());
        sse::events(&tail).any(|event| {
            event.name == "control-message"
                && (event.data.contains("\"END_OF_CHANNEL\"") || event.data.contains("\"CHANNEL_ABORT\""))
        })
    }
}

/// `path` at the realm's `api` or `stream` host. The address may name either, also as a WebSocket.
fn endpoint(source: &Source, service: &str, path: &[&str]) -> Result<Url, CallError> {
    let mut url = source.url(&[])?;
    let scheme = match url.scheme() {
        "ws" | "http" => "http",
        "wss" | "https" => "https",
        _ => return Err(RequestError::Scheme.into()),
    };
    url.set_scheme(scheme).map_err(|()| RequestError::Scheme)?;
    if let Some(("api" | "stream", realm)) = url.domain().and_then(|host| host.split_once('.')) {
        url.set_host(Some(&format!("{service}.{realm}")))
            .map_err(|_| RequestError::Scheme)?;
    }
    url_under(url.as_str(), path)
}

fn with_token(source: &Source, request: Request) -> Result<Request, CallError> {
    source.with_key(request, "x-sf-token", "", "sf_token_key")
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Batch {
    logical_timestamp_ms: f64,
    data: Vec<Point>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Point {
    ts_id: String,
    value: Option<Number>,
}
