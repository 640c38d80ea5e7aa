//! The one sender behind every HTTP backend.

use std::time::Duration;

use reqwest::{StatusCode, header::HeaderMap};
use serin_egress::{Request, RequestError};

use super::{
    CallError, DEADLINE, ErrorContext, MAX_REPLY_BYTES, Providers, Question, Reading, Source, Timing,
    error::ErrorReply, identity::SignIn,
};

/// How one product is asked and how it answers. It does no I/O.
pub(super) trait Dialect: Sync {
    fn request(&self, source: &Source, question: &Question) -> Result<Request, CallError>;

    /// Reads the whole body of a reply with the status 200.
    fn read(&self, body: &[u8], question: &Question) -> Result<Reading, CallError>;

    /// A request that any healthy server answers, given good credentials.
    fn ping_request(&self, source: &Source) -> Result<Request, CallError>;

    /// Judges the reply to a ping.
    fn check_ping_reply(&self, reply: Result<Vec<u8>, CallError>) -> Result<(), CallError> {
        ignore_body(reply)
    }

    /// How it is told the time in question.
    fn timing(&self) -> Timing;

    /// Whether the value of `query` grows with the time that it covers.
    fn is_count(&self, _query: &str) -> bool {
        false
    }

    fn deadline(&self) -> Duration {
        DEADLINE
    }

    /// How the sender gets credentials for the request, if it has none yet.
    fn sign_in(&self, _source: &Source) -> Result<Option<SignIn>, CallError> {
        Ok(None)
    }

    fn read_error_reply(&self, status: StatusCode, headers: &HeaderMap, body: &[u8]) -> ErrorReply {
        ErrorReply::read(status, headers, body)
    }

    /// `request` without the part that the server rejected, if that part is optional.
    fn without_rejected_part(&self, _request: Request, _error_reply: &ErrorReply) -> Option<Request> {
        None
    }

    /// Whether `body` is complete, though the server has not ended it.
    fn is_complete(&self, _body: &[u8]) -> bool {
        false
    }
}

/// Succeeds if the status was 200, whatever the body was.
pub(super) fn ignore_body<T>(reply: Result<T, CallError>) -> Result<(), CallError> {
    match reply {
        Ok(_) | Err(CallError::Oversized) => Ok(()),
        Err(cause) => Err(cause),
    }
}

impl Providers {
    /// The body of the reply to `request`, if its status is 200. The caller sets the deadline.
    pub(super) async fn send(
        &self,
        dialect: &dyn Dialect,
        source: &Source,
        request: Request,
        context: &ErrorContext,
    ) -> Result<Vec<u8>, CallError> {
        let mut request = match dialect.sign_in(source)? {
            Some(sign_in) => self.authorise(sign_in, source, request, context).await?,
            None => source.with_user_settings(request)?,
        };
        context.note_request(&request);
        loop {
            let error_reply = match self.exchange(dialect, request.clone()).await {
                Err(CallError::ErrorStatus(error_reply)) => error_reply,
                outcome => return outcome,
            };
            request = dialect
                .without_rejected_part(request, &error_reply)
                .ok_or(error_reply)?;
        }
    }

    async fn exchange(&self, dialect: &dyn Dialect, request: Request) -> Result<Vec<u8>, CallError> {
        let (status, headers, body) = self.fetch(request, |body| dialect.is_complete(body)).await?;
        match status {
            StatusCode::OK => body,
            // A broken body must not hide the status.
            status => Err(dialect
                .read_error_reply(status, &headers, &body.unwrap_or_default())
                .into()),
        }
    }

    /// Reads the reply's body until it ends, or `is_whole`.
    pub(super) async fn fetch(
        &self,
        request: Request,
        is_whole: impl Fn(&[u8]) -> bool,
    ) -> Result<(StatusCode, HeaderMap, Result<Vec<u8>, CallError>), CallError> {
        let mut response = self.egress.send(request).await?;
        let body = async {
            let mut body = Vec::new();
            while !is_whole(&body)
                && let Some(chunk) = response.chunk().await.map_err(RequestError::from)?
            {
                if body.len() + chunk.len() > MAX_REPLY_BYTES {
                    return Err(CallError::Oversized);
                }
                body.extend_from_slice(&chunk);
            }
            Ok(body)
        };
        let body = body.await;
        Ok((response.status(), std::mem::take(response.headers_mut()), body))
    }
}
