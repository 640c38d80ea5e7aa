//! Calls to the API server, with all that goes with them: the rate limit, the lease, the cache and the count.

use serde_json::Value;

use crate::{
    cache::Version,
    cluster::{Address, ApiError, Call, ErrorClass, Permit},
    context::Context,
};

/// The API server, as one piece of work uses it.
#[derive(Clone, Copy)]
pub(crate) struct ApiClient<'a> {
    pub context: &'a Context,
    pub permit: &'a Permit,
}

impl ApiClient<'_> {
    /// Makes one call, and counts it. A write needs the lease at that very moment.
    pub async fn call(self, call: Call) -> Result<Value, ApiError> {
        let Self { context, permit } = self;
        permit.acquire(&context.rate_limiter).await;
        if call.is_write() && context.lease.as_ref().is_some_and(|lease| !lease.is_held()) {
            return Err(ApiError::retriable("this operator no longer leads"));
        }
        let (verb, kind) = (call.verb(), call.kind());
        let reply = context.cluster.call(call).await;
        context.metrics.count_call(verb, kind, reply.as_ref().err());
        reply
    }

    /// Reads an object from the API server, and tells the cache what was found.
    pub async fn fetch(self, address: &Address) -> Result<Option<Value>, ApiError> {
        let cache = &self.context.cache;
        let (known, epoch) = (cache.version(address), cache.epoch(address));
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
        self.write(address, Call::guarded_patch(address, Version::of(object).as_str(), patch)).await
    }

    /// Writes a watched object. The cache learns the result, or after a conflict what the object has become.
    pub async fn write(self, address: &Address, call: Call) -> Result<Value, ApiError> {
        let (cache, guard) = (&self.context.cache, call.guard());
        // A workload's controller often gets a word in between a pass's decision and its write.
        let is_overtaken = || guard.is_some() && cache.version(address) > guard;
        if is_overtaken() {
            return Err(ApiError::overtaken(address));
        }
        let epoch = cache.epoch(address);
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
