//! Calls to webhooks.

mod payload;
pub(crate) mod retry;
#[cfg(test)]
mod tests;

use std::time::Duration;

use reqwest::{Response, StatusCode, header::RETRY_AFTER};
use serin_api::{Hook, HookKind};
use tokio::time::{Instant, sleep, timeout_at};

pub use self::payload::Payload;
use crate::{Egress, Request, RequestError, text};

/// Far more than an error message quotes, since runs of white space are collapsed first.
const MAX_BODY_BYTES: usize = 8 << 10;

/// A hook that did not pass. It displays as one short line about the last attempt, with only the scheme, host and
/// port of the URL.
#[derive(Debug, thiserror::Error)]
#[error("{origin}: {failure}{}", if *.attempts > 1 { format!(" (after {} attempts)", .attempts) } else { String::new() })]
pub struct HookError {
    origin: String,
    failure: Failure,
    attempts: u64,
}

impl HookError {
    /// Whether the hook replied with a status that does not pass. Otherwise there was no reply.
    pub fn is_answer(&self) -> bool {
        matches!(self.failure, Failure::Reply { .. })
    }
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("HTTP {}{}{body}", describe(*.status), if .body.is_empty() { "" } else { ": " })]
    Reply {
        status: StatusCode,
        body: String,
        retry_after: Option<Duration>,
    },
    #[error("no answer within {0:?}")]
    Timeout(Duration),
    #[error(transparent)]
    Send(#[from] RequestError),
}

impl Egress {
    /// Posts `payload` to `hook`, with its timeout on each attempt and up to its number of retries.
    ///
    /// Only a timeout, a failed connection, 429 or a 5xx other than 501 is retried. The wait doubles from one second,
    /// or is what `Retry-After` asks, and is never over 30 seconds. Dropping the future ends the call.
    pub async fn call_hook(&self, hook: &Hook, payload: &Payload) -> Result<(), HookError> {
        self.call_hook_with(hook, payload, sleep).await
    }

    async fn call_hook_with<F: Future<Output = ()>>(
        &self,
        hook: &Hook,
        payload: &Payload,
        mut sleep: impl FnMut(Duration) -> F,
    ) -> Result<(), HookError> {
        let mut retried = 0;
        while let Err(failure) = self.attempt(hook, payload).await {
            let wait = if retried < hook.retries {
                retry::wait(&failure, retried)
            } else {
                None
            };
            let Some(wait) = wait else {
                return Err(HookError {
                    origin: text::origin(&hook.url),
                    failure,
                    attempts: u64::from(retried) + 1,
                });
            };
            sleep(wait).await;
            retried += 1;
        }
        Ok(())
    }

    async fn attempt(&self, hook: &Hook, payload: &Payload) -> Result<(), Failure> {
        let request =
            Request::json(hook.url.clone(), payload.json(&hook.metadata)).with_tls_verification(hook.verify_tls);
        let deadline = Instant::now() + hook.timeout;
        let timed_out = |_| Failure::Timeout(hook.timeout);

        let response = timeout_at(deadline, self.send(request)).await.map_err(timed_out)??;
        let status = response.status();
        if is_passing_status(hook.kind, status) {
            // A receiver that streams its output has not finished until the body ends.
            return Ok(timeout_at(deadline, drain(response)).await.map_err(timed_out)??);
        }
        let retry_after = response
            .headers()
            .get(RETRY_AFTER)
            .and_then(|header| retry::retry_after(header.to_str().ok()?));
        let last_url = response.url().clone();
        let body = start_of_body(response, deadline).await;
        let body = text::quote(&text::hide_url_secrets(
            &text::hide_url_secrets(&body, &hook.url),
            &last_url,
        ));
        Err(Failure::Reply {
            status,
            body,
            retry_after,
        })
    }
}

fn is_passing_status(kind: HookKind, status: StatusCode) -> bool {
    match kind {
        HookKind::PreRollout | HookKind::Rollout | HookKind::PostRollout | HookKind::Event => status.is_success(),
        // Flagger takes 204 as a refusal, so a receiver may be using it to say no.
        HookKind::ConfirmRollout
        | HookKind::ConfirmTrafficIncrease
        | HookKind::ConfirmPromotion
        | HookKind::Rollback => matches!(status.as_u16(), 200..=202),
    }
}

async fn drain(mut response: Response) -> Result<(), RequestError> {
    while response.chunk().await?.is_some() {}
    Ok(())
}

/// As much of the body as arrives by `deadline`. A read error is ignored, so that the status is still reported.
async fn start_of_body(mut response: Response, deadline: Instant) -> String {
    let mut body = Vec::new();
    while body.len() < MAX_BODY_BYTES
        && let Ok(Ok(Some(chunk))) = timeout_at(deadline, response.chunk()).await
    {
        body.extend(chunk.iter().take(MAX_BODY_BYTES - body.len()));
    }
    String::from_utf8_lossy(&body).into_owned()
}

fn describe(status: StatusCode) -> String {
    let code = status.as_u16();
    status
        .canonical_reason()
        .map_or_else(|| code.to_string(), |reason| format!("{code} {reason}"))
}
