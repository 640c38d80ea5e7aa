//! Posts to receivers whose URL is itself a credential, such as chat services.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, RETRY_AFTER};
use tokio::time::{Instant, timeout_at};
use url::Url;

use super::{Egress, Request, RequestError, sensitive};
use crate::{
    retry_after,
    text::{Secrets, origin, without_last_word},
};

const DEADLINE: Duration = Duration::from_secs(5);
/// Room for an API that repeats the message in its reply.
const MAX_BODY_BYTES: usize = 64 << 10;

/// A JSON document and where it goes. Every field may hold a credential, so there is no `Debug`.
#[derive(Clone, PartialEq, Eq)]
pub struct Post {
    /// The receiver.
    pub url: Url,
    /// The body.
    pub json: String,
    /// A token for the `Authorization` header. With one, a redirect to another origin is an error.
    pub bearer: Option<String>,
    /// An HTTP or HTTPS proxy, in place of the environment's. It must pass the allow-list, as must the receiver.
    pub proxy: Option<Url>,
}

/// A receiver's reply, whatever its status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The HTTP status.
    pub status: u16,
    /// What arrived in time of the first 64 KiB, without the token or the secret parts of the URLs.
    pub body: String,
    /// The wait that the reply's `Retry-After` asks for.
    pub retry_after: Option<Duration>,
}

/// A post that got no reply. It displays as one short line, with only the scheme, host and port of the URL.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {cause}")]
pub struct PostError {
    origin: String,
    cause: Cause,
}

#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("the token has a character that no header may hold")]
    Token,
    #[error("no answer within {DEADLINE:?}")]
    Deadline,
    #[error(transparent)]
    Send(#[from] RequestError),
}

impl PostError {
    /// Whether the connection failed, so that another attempt may succeed. After a timeout the post may have arrived.
    pub fn is_connection_failure(&self) -> bool {
        matches!(self.cause, Cause::Send(RequestError::Transport(_)))
    }
}

impl Egress {
    /// Sends `post` once, and waits up to five seconds.
    pub async fn post(&self, post: Post) -> Result<Answer, PostError> {
        let origin = origin(&post.url);
        self.send_post(post).await.map_err(|cause| PostError { origin, cause })
    }

    async fn send_post(
        &self,
        Post {
            url,
            json,
            bearer,
            proxy,
        }: Post,
    ) -> Result<Answer, Cause> {
        let mut secrets = Secrets::default();
        [Some(&url), proxy.as_ref()]
            .into_iter()
            .flatten()
            .for_each(|url| secrets.add_url(url));
        let mut request = Request {
            proxy,
            ..Request::json(url, json)
        };
        if let Some(token) = bearer.as_deref().map(str::trim) {
            secrets.add(token);
            request.headers.insert(
                AUTHORIZATION,
                sensitive(&format!("Bearer {token}")).ok_or(Cause::Token)?,
            );
        }

        let deadline = Instant::now() + DEADLINE;
        let mut response = timeout_at(deadline, self.send(request))
            .await
            .map_err(|_| Cause::Deadline)??;
        secrets.add_url(response.url());
        // An error in reading the body is ignored, so that the status is still reported.
        let mut body = Vec::new();
        let is_complete = loop {
            match timeout_at(deadline, response.chunk()).await {
                Ok(Ok(Some(chunk))) if body.len() < MAX_BODY_BYTES => body.extend_from_slice(&chunk),
                end => break matches!(end, Ok(Ok(None))) && body.len() <= MAX_BODY_BYTES,
            }
        };
        body.truncate(MAX_BODY_BYTES);
        let body = String::from_utf8_lossy(&body);
        let body = if is_complete { &body } else { without_last_word(&body) };
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| retry_after(value.to_str().ok()?));
        Ok(Answer {
            status: response.status().as_u16(),
            body: secrets.hide(body),
            retry_after,
        })
    }
}
