//! Why a query got no answer, and how that is shown without credentials.

use std::{
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use reqwest::{
    StatusCode,
    header::{HeaderMap, RETRY_AFTER},
};
use serde_json::Value;
use serin_egress::{
    Request, RequestError, retry_after,
    text::{Secrets, origin, quote, without_last_word},
};
use url::Url;

use super::{MAX_REPLY_BYTES, Source, reply::MAX_POINTS};

/// The most of a `Retry-After` that is passed on to the round.
const LONGEST_WAIT: Duration = Duration::from_secs(60 * 60);
/// The longest `Retry-After` that is waited out within a round.
const SHORT_WAIT: Duration = Duration::from_secs(5);
/// Far more than is quoted. Every secret is looked for in this much of a server's message.
const MAX_SEARCHED_BYTES: usize = 16 << 10;
/// Where the backends put the message in a JSON error.
const MESSAGES: [&str; 8] = [
    "/error_description",
    "/error",
    "/error/message",
    "/message",
    "/Message",
    "/errors/0",
    "/errors/0/message",
    "/errors",
];

/// A query that got no usable answer. It displays as one short line, with only the scheme, host and port of the
/// server, and without credentials even if the server repeats them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{line}")]
pub struct QueryError {
    line: String,
    retry_after: Option<Duration>,
    misconfigured: bool,
}

impl QueryError {
    /// How long the server asked us to wait, up to an hour.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// Whether no waiting will mend it: a missing key, a bad or refused address or certificate, a result that is not a
    /// number, or the status 400, 401 or 403.
    pub fn is_misconfigured(&self) -> bool {
        self.misconfigured
    }
}

/// Holds servers' messages as they came, so it is shown only through [`ErrorContext::to_query_error`].
#[derive(Debug, thiserror::Error)]
pub(super) enum CallError {
    /// Our own message about the template, the Secret or the query.
    #[error("{0}")]
    Setup(String),
    #[error(transparent)]
    Send(#[from] RequestError),
    #[error("no answer within {0:?}")]
    Deadline(Duration),
    #[error("the reply is over {} MiB", MAX_REPLY_BYTES >> 20)]
    Oversized,
    #[error("the reply has over {MAX_POINTS} values: aggregate them in the query")]
    TooManyPoints,
    #[error(transparent)]
    ErrorStatus(#[from] ErrorReply),
    /// A failure that came with no HTTP status, or in a reply with the status 200.
    #[error("{0}")]
    Failed(String),
    #[error("the reply is partial: {0}")]
    Partial(String),
    #[error("the reply is not from the provider's query API")]
    Unreadable,
    #[error("the result is {0}, not a number")]
    NotANumber(&'static str),
}

impl CallError {
    pub fn setup(problem: impl Into<String>) -> Self {
        Self::Setup(problem.into())
    }

    /// Whether asking again soon may well get an answer.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Send(error) => matches!(error, RequestError::Transport(_)),
            Self::ErrorStatus(error_reply) => error_reply.is_transient && self.wait() <= SHORT_WAIT,
            _ => false,
        }
    }

    /// How long the server asked us to wait.
    pub fn wait(&self) -> Duration {
        if let Self::ErrorStatus(error_reply) = self {
            error_reply.retry_after.unwrap_or_default()
        } else {
            Duration::ZERO
        }
    }

    fn is_permanent(&self) -> bool {
        match self {
            Self::Setup(_) | Self::NotANumber(_) => true,
            Self::Send(error) => !matches!(error, RequestError::Transport(_) | RequestError::Redirects),
            Self::ErrorStatus(error_reply) => error_reply.is_permanent,
            Self::Deadline(_)
            | Self::Oversized
            | Self::TooManyPoints
            | Self::Failed(_)
            | Self::Partial(_)
            | Self::Unreadable => false,
        }
    }
}

/// A reply with a status other than 200.
#[derive(Debug, thiserror::Error)]
#[error("HTTP {status}{}{message}", if .message.is_empty() { "" } else { ": " })]
pub(super) struct ErrorReply {
    pub status: StatusCode,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// Whether asking again would get the same.
    pub is_permanent: bool,
    /// Whether the server is only busy or failing for now.
    pub is_transient: bool,
}

impl ErrorReply {
    pub fn new(status: StatusCode, message: String) -> Self {
        // Not 404, which a proxy gives while it has no route, nor 422, which Prometheus gives when a store fails.
        let is_permanent = matches!(status.as_u16(), 400 | 401 | 403);
        let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Self {
            status,
            message,
            retry_after: None,
            is_permanent,
            is_transient,
        }
    }

    pub fn read(status: StatusCode, headers: &HeaderMap, body: &[u8]) -> Self {
        let message = match serde_json::from_slice::<Value>(body) {
            Ok(json) => {
                let found = || MESSAGES.iter().filter_map(|path| json.pointer(path));
                let text = found().find_map(Value::as_str).map(str::to_owned);
                text.or_else(|| found().next().map(Value::to_string))
                    .unwrap_or_default()
            }
            // A proxy's page says no more than its status does.
            Err(_) if body.trim_ascii_start().starts_with(b"<") => String::new(),
            Err(_) => String::from_utf8_lossy(body.trim_ascii()).into_owned(),
        };
        let retry_after = headers
            .get(RETRY_AFTER)
            .and_then(|value| retry_after(value.to_str().ok()?));
        Self {
            retry_after,
            ..Self::new(status, message)
        }
    }
}

/// What a call has learnt that its error will need: the server that it asked, and what must not be shown.
pub(super) struct ErrorContext(Mutex<(String, Secrets)>);

impl ErrorContext {
    pub fn new(source: &Source) -> Self {
        let mut secrets = Secrets::default();
        // Other keys are sent as they are in a header, where `note_request` finds them.
        for key in ["token", "username", "password", "clientSecret"] {
            secrets.add(source.optional(key).ok().flatten().unwrap_or_default());
        }
        if let Some(address) = source.address().and_then(|address| Url::parse(address).ok()) {
            secrets.add_url(&address);
        }
        Self(Mutex::new((source.provider.r#type.as_str().into(), secrets)))
    }

    pub fn note_request(&self, request: &Request) {
        let (server, secrets) = &mut *self.lock();
        *server = origin(&request.url);
        for value in request.headers.values().filter(|value| value.is_sensitive()) {
            let value = String::from_utf8_lossy(value.as_bytes());
            secrets.add(&value);
            // The token alone, without a scheme such as `Bearer`.
            secrets.add(value.split_once(' ').map_or("", |(_, token)| token));
        }
    }

    /// Adds a credential that is only a part of a header.
    pub fn hide(&self, secret: &str) {
        self.lock().1.add(secret);
    }

    pub fn to_query_error(&self, cause: &CallError) -> QueryError {
        let (server, secrets) = &*self.lock();
        let text = cause.to_string();
        let hidden = || match text.get(..text.floor_char_boundary(MAX_SEARCHED_BYTES)) {
            Some(start) if start.len() < text.len() => secrets.hide(without_last_word(start)) + "...",
            _ => secrets.hide(&text),
        };
        let (text, retry_after) = match cause {
            CallError::ErrorStatus(error_reply) => (hidden(), error_reply.retry_after),
            CallError::Failed(_) | CallError::Partial(_) => (hidden(), None),
            _ => (text, None),
        };
        QueryError {
            // Cut after hiding, or half of a secret could be left.
            line: format!("{server}: {}", quote(&text)),
            retry_after: retry_after.map(|wait| wait.min(LONGEST_WAIT)),
            misconfigured: cause.is_permanent(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, (String, Secrets)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
