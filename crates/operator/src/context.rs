//! What every pass shares.

use serde_json::Value;
use serin_analysis::{Egress, Prometheus};
use serin_api::Defaults;

use crate::{
    cache::Cache,
    cluster::{Address, Call, Class, Cluster, Fault, Lease},
    dispatch::Waker,
    report::{Events, Metrics},
};

pub(crate) struct Context {
    pub cluster: Box<dyn Cluster>,
    /// With none, there is no election and this operator always acts.
    pub lease: Option<Lease>,
    pub cache: Cache,
    pub waker: Waker,
    pub defaults: Defaults,
    pub workloads: serin_workload::Settings,
    pub egress: Egress,
    pub prometheus: Prometheus,
    pub events: Events,
    pub metrics: Metrics,
}

impl Context {
    /// Makes one call, and counts it. A write needs the lease at that very moment.
    pub async fn call(&self, call: Call) -> Result<Value, Fault> {
        if call.is_write() && self.lease.as_ref().is_some_and(|lease| !lease.is_held()) {
            return Err(Fault::retriable("this operator no longer leads"));
        }
        let (verb, kind) = (call.verb(), call.kind());
        let reply = self.cluster.call(call).await;
        self.metrics.count_call(verb, kind, reply.as_ref().err());
        reply
    }

    /// Reads an object from the API server, and tells the cache what was found.
    pub async fn fetch(&self, address: &Address) -> Result<Option<Value>, Fault> {
        let known = self.cache.version(address);
        match self.call(Call::Get(address.clone())).await {
            Ok(object) => {
                self.cache.replied(address, &object);
                Ok(Some(object))
            }
            Err(fault) if fault.not_found => {
                self.cache.vanished(address, known);
                Ok(None)
            }
            Err(fault) => Err(fault),
        }
    }

    /// Deletes an object, unless it is gone already.
    pub async fn delete(&self, address: Address) -> Result<(), Fault> {
        match self.call(Call::Delete(address)).await {
            Err(fault) if !fault.not_found => Err(fault),
            _ => Ok(()),
        }
    }

    /// Writes a watched object. The cache learns the result, or after a conflict what the object has become.
    pub async fn write(&self, address: &Address, call: Call) -> Result<Value, Fault> {
        let reply = self.call(call).await;
        match &reply {
            Ok(object) => self.cache.replied(address, object),
            Err(fault) if fault.class == Class::Conflict => drop(self.fetch(address).await?),
            Err(_) => {}
        }
        reply
    }
}
