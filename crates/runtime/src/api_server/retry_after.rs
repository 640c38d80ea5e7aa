//! The API server's `Retry-After`.
//!
//! A request that is repeated too soon is refused here, and never sent late: a write that waited could land after the
//! decision behind it had been reversed, or the lease lost.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use http::{Method, Response, StatusCode, header::RETRY_AFTER, request::Parts};
use serin_object::Kind;
use tokio::time::Instant;

/// The API server asks for 32 seconds at most. A proxy in front of it could ask for anything.
const LONGEST_WAIT: Duration = Duration::from_secs(60);

/// What makes one request a repeat of another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RequestKey(u64);

impl RequestKey {
    /// `None` for a request that is never held back.
    pub fn of(request: &Parts, body: &[u8]) -> Option<Self> {
        // A leader has a few seconds to renew its lease, and load must not cost it that.
        if request.uri.path().starts_with(&format!("/apis/{}/", Kind::LEASE.group)) {
            return None;
        }
        // Urgent work begins with a write of the status, which has a backoff of its own.
        if request.method == Method::PUT {
            return None;
        }
        // The body counts, since a write that undoes another is no repeat of it.
        let mut hasher = DefaultHasher::new();
        (&request.method, request.uri.path(), body).hash(&mut hasher);
        Some(Self(hasher.finish()))
    }
}

/// The requests that the server has asked not to see again yet.
#[derive(Default)]
pub(super) struct Waits(Mutex<HashMap<RequestKey, Instant>>);

impl Waits {
    pub fn is_too_soon(&self, key: RequestKey) -> bool {
        self.lock().get(&key).is_some_and(|until| Instant::now() < *until)
    }

    /// Notes the wait that `response` asks for, if any.
    pub fn note<B>(&self, key: RequestKey, response: &Response<B>) {
        let Some(wait) = asked_by(response) else { return };
        let (mut waits, now) = (self.lock(), Instant::now());
        waits.retain(|_, until| now < *until);
        waits.insert(key, now + wait.min(LONGEST_WAIT));
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<RequestKey, Instant>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn asked_by<B>(response: &Response<B>) -> Option<Duration> {
    let status = response.status();
    if status != StatusCode::TOO_MANY_REQUESTS && !status.is_server_error() {
        return None;
    }
    let seconds = response.headers().get(RETRY_AFTER)?.to_str().ok()?.parse().ok()?;
    Some(Duration::from_secs(seconds))
}
