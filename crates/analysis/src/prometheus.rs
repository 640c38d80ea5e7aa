//! A client for Prometheus' instant queries.

use std::{error::Error, iter, time::Duration};

use reqwest::{Client, StatusCode};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

const DEADLINE: Duration = Duration::from_secs(5);
/// A check needs one number, so a reply anywhere near this size is a mistake.
const MAX_REPLY_BYTES: usize = 1 << 20;
/// Errors end up in Events and in the status, which have little room.
const MAX_QUOTE_CHARS: usize = 160;

/// Asks any number of Prometheus servers. Clones share one pool of connections.
#[derive(Clone, Debug)]
pub struct Prometheus {
    client: Client,
    deadline: Duration,
}

/// The HTTP client could not be built.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up an HTTP client: {}", root_cause(.0))]
pub struct SetupError(reqwest::Error);

/// A query that got no usable answer. It displays as one short line, with only the scheme, host and port of the
/// server: the rest of a URL may hold credentials.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct QueryError {
    origin: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("not an http or https URL")]
    Scheme,
    #[error("{0}")]
    Transport(String),
    #[error("no answer within {0:?}")]
    Deadline(Duration),
    #[error("the reply is over {} MiB", MAX_REPLY_BYTES >> 20)]
    Oversized,
    #[error("HTTP {0}")]
    Status(StatusCode),
    #[error("HTTP {0}: {1}")]
    Refused(StatusCode, String),
    #[error("the reply is not from Prometheus' query API")]
    Unreadable,
    #[error("the result is {0}, not a number")]
    Shape(&'static str),
    #[error("the query vector(1) did not give 1")]
    WrongAnswer,
}

impl Prometheus {
    /// A client that gives each call five seconds. It installs `ring` as the process's TLS provider, if there is none.
    pub fn new() -> Result<Self, SetupError> {
        // This fails only if a provider is there already, and any will do.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let builder = || Client::builder().user_agent(concat!("serin/", env!("CARGO_PKG_VERSION")));
        // With no CA roots on disk the first attempt fails. Trusting no certificate still leaves plain HTTP.
        let client = builder().build().or_else(|_| builder().tls_certs_only([]).build()).map_err(SetupError)?;
        Ok(Self { client, deadline: DEADLINE })
    }

    /// The same client, with another limit on each call from connecting to the last byte.
    #[must_use]
    pub fn with_deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// Checks that `server` can be reached and answers queries.
    pub async fn probe(&self, server: &Url) -> Result<(), QueryError> {
        let answer = self.query(server, "vector(1)").await?;
        if answer == Some(1.0) { Ok(()) } else { Err(QueryError::new(server, Cause::WrongAnswer)) }
    }

    /// The value of `query` now, or `None` if the result is empty or NaN.
    pub(crate) async fn query(&self, server: &Url, query: &str) -> Result<Option<f64>, QueryError> {
        let reply = tokio::time::timeout(self.deadline, self.fetch(server, query)).await;
        let reply = reply.unwrap_or(Err(Cause::Deadline(self.deadline)));
        reply.and_then(|(status, body)| read(status, &body)).map_err(|cause| QueryError::new(server, cause))
    }

    async fn fetch(&self, server: &Url, query: &str) -> Result<(StatusCode, Vec<u8>), Cause> {
        let mut response = self.client.get(endpoint(server, query)?).send().await?;
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Cause::Oversized);
            }
            body.extend_from_slice(&chunk);
        }
        Ok((response.status(), body))
    }
}

impl QueryError {
    fn new(server: &Url, cause: Cause) -> Self {
        let origin = match (server.host_str(), server.port()) {
            (Some(host), Some(port)) => format!("{}://{host}:{port}", server.scheme()),
            (Some(host), None) => format!("{}://{host}", server.scheme()),
            (None, _) => server.scheme().to_owned(),
        };
        Self { origin, cause }
    }
}

impl From<reqwest::Error> for Cause {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(root_cause(&error.without_url()))
    }
}

/// The query API under `server`, whose path is kept as a prefix.
fn endpoint(server: &Url, query: &str) -> Result<Url, Cause> {
    if !matches!(server.scheme(), "http" | "https") {
        return Err(Cause::Scheme);
    }
    let mut url = server.clone();
    url.set_path(&format!("{}/api/v1/query", server.path().trim_end_matches('/')));
    url.set_fragment(None);
    url.query_pairs_mut().clear().append_pair("query", query);
    Ok(url)
}

#[derive(Deserialize)]
#[serde(tag = "status", rename_all = "lowercase")]
enum Reply {
    Success { data: Data },
    Error { error: String },
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Value,
}

fn read(status: StatusCode, body: &[u8]) -> Result<Option<f64>, Cause> {
    match serde_json::from_slice(body) {
        Ok(Reply::Error { error }) => Err(Cause::Refused(status, quote(&error))),
        // Any other body is a proxy's page, which is long and may repeat the URL.
        _ if !status.is_success() => Err(Cause::Status(status)),
        Ok(Reply::Success { data }) => value(&data),
        Err(_) => Err(Cause::Unreadable),
    }
}

fn value(data: &Data) -> Result<Option<f64>, Cause> {
    let sample = match (data.result_type.as_str(), &data.result) {
        ("scalar", sample) => sample,
        // Some servers write an empty list as null.
        ("vector", Value::Null) => return Ok(None),
        // Of several series the last counts, as it does for Flagger.
        ("vector", Value::Array(series)) => match series.last() {
            None => return Ok(None),
            Some(last) if last.get("histogram").is_some() => {
                return Err(Cause::Shape("a histogram"));
            }
            Some(last) => &last["value"],
        },
        ("matrix", _) => return Err(Cause::Shape("a range")),
        ("string", _) => return Err(Cause::Shape("a string")),
        _ => return Err(Cause::Unreadable),
    };
    let value: f64 = sample[1].as_str().and_then(|text| text.parse().ok()).ok_or(Cause::Unreadable)?;
    Ok((!value.is_nan()).then_some(value))
}

/// The innermost error: the outer ones only say that a request failed.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    let root = iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error);
    quote(&root.to_string())
}

/// Someone else's text, cut down to one short line.
fn quote(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    let line = words.join(" ");
    match line.char_indices().nth(MAX_QUOTE_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}
