//! Calls to the API server, with all that goes with them: the rate limit, the lease, the cache and the metrics.

use std::sync::Arc;

use serde_json::Value;
use serin_object::Kind;

use crate::{
    Address, ApiError, Call, Cluster, ErrorClass, Lease, Permit, RateLimiter, Version,
    cache::{Cache, Indexer},
};

/// One cluster, as a controller holds it.
pub struct Handle<I: Indexer> {
    /// Where calls go. A call that is made on this directly skips all of the below.
    pub cluster: Box<dyn Cluster>,
    /// Told of each reply, so that a controller never decides on what it has itself overwritten.
    pub cache: Arc<Cache<I>>,
    /// Shared by all calls and lists.
    pub rate_limiter: RateLimiter,
    /// `None` if there is no election, so that this process may always write.
    pub lease: Option<Lease>,
    /// For metrics.
    pub observer: Arc<dyn Observer>,
}

/// Counts what happens. `()` counts nothing.
pub trait Observer: Send + Sync {
    /// A call has ended.
    fn called(&self, _verb: &str, _kind: Kind, _error: Option<&ApiError>) {}

    /// A list or a watch has failed.
    fn watch_failed(&self, _class: ErrorClass) {}
}

impl Observer for () {}

impl<I: Indexer> Handle<I> {
    /// The client for the work that `permit` belongs to.
    pub fn api<'a>(&'a self, permit: &'a Permit) -> ApiClient<'a, I> {
        ApiClient {
            handle: self,
            permit,
            write_check: None,
        }
    }

    /// Whether this process may write at this moment.
    pub fn leads(&self) -> bool {
        self.lease.as_ref().is_none_or(Lease::is_held)
    }
}

/// The API server, as one piece of work uses it.
pub struct ApiClient<'a, I: Indexer> {
    handle: &'a Handle<I>,
    /// Sets the priority of the calls.
    pub permit: &'a Permit,
    write_check: Option<&'a WriteCheck<'a>>,
}

/// Says whether a write may still be sent.
pub type WriteCheck<'a> = dyn Fn(&Call) -> Result<(), ApiError> + Sync + 'a;

// Deriving these would demand the same of `I`.
impl<I: Indexer> Copy for ApiClient<'_, I> {}

impl<I: Indexer> Clone for ApiClient<'_, I> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, I: Indexer> ApiClient<'a, I> {
    /// The same client, which asks `check` just before it sends a write, after any wait for the rate limit.
    pub fn with_write_check(self, check: &'a WriteCheck<'a>) -> Self {
        Self {
            write_check: Some(check),
            ..self
        }
    }

    /// Makes one call, and counts it. A write needs the lease at that very moment.
    pub async fn call(self, call: Call) -> Result<Value, ApiError> {
        let Self {
            handle,
            permit,
            write_check,
        } = self;
        permit.acquire(&handle.rate_limiter).await;
        if call.is_write() {
            if !handle.leads() {
                return Err(ApiError::retriable("this operator no longer leads"));
            }
            write_check.map_or(Ok(()), |check| check(&call))?;
        }
        let (verb, kind) = (call.verb(), call.kind());
        let reply = handle.cluster.call(call).await;
        handle.observer.called(verb, kind, reply.as_ref().err());
        reply
    }

    /// Reads an object from the API server, and tells the cache what was found.
    pub async fn fetch(self, address: &Address) -> Result<Option<Value>, ApiError> {
        let cache = &self.handle.cache;
        let (known, epoch) = (cache.version(address), cache.expect_reply(address));
        match self.call(Call::Get(address.clone())).await {
            Ok(object) => {
                cache.replied(address, &object, epoch);
                Ok(Some(object))
            }
            Err(api_error) if api_error.not_found => {
                cache.vanished(address, known);
                Ok(None)
            }
            Err(api_error) => Err(api_error),
        }
    }

    /// Deletes `object`, unless it is gone already. If it has changed since it was read, that is a conflict.
    pub async fn delete(self, address: Address, object: &Value) -> Result<(), ApiError> {
        match self.call(Call::guarded_delete(address, object)).await {
            Err(api_error) if !api_error.not_found => Err(api_error),
            _ => Ok(()),
        }
    }

    /// Patches `object`. If it has changed since it was read, that is a conflict.
    pub async fn patch(self, address: &Address, object: &Value, patch: Value) -> Result<Value, ApiError> {
        self.write(
            address,
            Call::guarded_patch(address, Version::of(object).as_str(), patch),
        )
        .await
    }

    /// Writes a watched object. The cache learns the result, or after a conflict what the object has become.
    pub async fn write(self, address: &Address, call: Call) -> Result<Value, ApiError> {
        let (cache, guard) = (&self.handle.cache, call.guard());
        // Another controller often changes an object between a decision and its write, and the call can be saved.
        let is_overtaken = || guard.is_some() && cache.version(address) > guard;
        if is_overtaken() {
            return Err(ApiError::overtaken(address));
        }
        let epoch = cache.expect_reply(address);
        let reply = self.call(call).await;
        match &reply {
            Ok(object) => cache.replied(address, object, epoch),
            Err(api_error) if api_error.class == ErrorClass::Conflict && !is_overtaken() => {
                drop(self.fetch(address).await?)
            }
            Err(_) => {}
        }
        reply
    }
}
