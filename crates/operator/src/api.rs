//! Calls to the API server, with all that goes with them: the rate limit, the lease, the cache and the count.

use serde_json::Value;

use crate::{
    cache::Version,
    cluster::{Address, Call, Class, Fault, Turn},
    context::Context,
};

/// The API server, as one piece of work uses it.
#[derive(Clone, Copy)]
pub(crate) struct Api<'a> {
    pub context: &'a Context,
    pub turn: &'a Turn,
}

impl Api<'_> {
    /// Makes one call, and counts it. A write needs the lease at that very moment.
    pub async fn call(self, call: Call) -> Result<Value, Fault> {
        let Self { context, turn } = self;
        turn.pay(&context.throttle).await;
        if call.is_write() && context.lease.as_ref().is_some_and(|lease| !lease.is_held()) {
            return Err(Fault::retriable("this operator no longer leads"));
        }
        let (verb, kind) = (call.verb(), call.kind());
        let reply = context.cluster.call(call).await;
        context.metrics.count_call(verb, kind, reply.as_ref().err());
        reply
    }

    /// Reads an object from the API server, and tells the cache what was found.
    pub async fn fetch(self, address: &Address) -> Result<Option<Value>, Fault> {
        let cache = &self.context.cache;
        let (known, era) = (cache.version(address), cache.era(address));
        match self.call(Call::Get(address.clone())).await {
            Ok(object) => {
                cache.replied(address, &object, era);
                Ok(Some(object))
            }
            Err(fault) if fault.not_found => {
                cache.vanished(address, known);
                Ok(None)
            }
            Err(fault) => Err(fault),
        }
    }

    /// Deletes `object`, unless it is gone already. If it has changed since it was read, that is a conflict.
    pub async fn delete(self, address: Address, object: &Value) -> Result<(), Fault> {
        match self.call(Call::guarded_delete(address, object)).await {
            Err(fault) if !fault.not_found => Err(fault),
            _ => Ok(()),
        }
    }

    /// Patches `object`. If it has changed since it was read, that is a conflict.
    pub async fn patch(self, address: &Address, object: &Value, patch: Value) -> Result<Value, Fault> {
        self.write(address, Call::guarded_patch(address, Version::of(object).as_str(), patch)).await
    }

    /// Writes a watched object. The cache learns the result, or after a conflict what the object has become.
    pub async fn write(self, address: &Address, call: Call) -> Result<Value, Fault> {
        let (cache, guard) = (&self.context.cache, call.guard());
        // A workload's controller often gets a word in between a pass's decision and its write.
        let is_overtaken = || guard.is_some() && cache.version(address) > guard;
        if is_overtaken() {
            return Err(Fault::overtaken(address));
        }
        let era = cache.era(address);
        let reply = self.call(call).await;
        match &reply {
            Ok(object) => cache.replied(address, object, era),
            Err(fault) if fault.class == Class::Conflict && !is_overtaken() => drop(self.fetch(address).await?),
            Err(_) => {}
        }
        reply
    }
}
