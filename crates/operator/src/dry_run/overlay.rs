//! A cluster that is only ever read. What is written to it is laid over what it has.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use serin_api::apply_patch;

use super::changes::Change;
use crate::cluster::{Address, ApiError, Call, Cluster, ErrorClass};

/// Beyond any real `resourceVersion`, so that no watch takes a written object back.
const FIRST_VERSION: u128 = 1 << 64;

#[derive(Clone)]
pub(super) struct Overlay {
    real: Arc<dyn Cluster>,
    registry: Arc<Mutex<SeriesRegistry>>,
}

#[derive(Default)]
struct SeriesRegistry {
    changes: HashMap<Address, Change>,
    begun: u64,
    ended: u64,
}

/// Counts a call as ended even if it is dropped.
struct Underway<'a>(&'a Overlay);

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        self.0.registry().ended += 1;
    }
}

impl Overlay {
    pub fn new(real: Box<dyn Cluster>) -> Self {
        Self { real: real.into(), registry: Arc::default() }
    }

    pub fn changes(&self) -> Vec<(Address, Change)> {
        self.registry().changes.clone().into_iter().collect()
    }

    /// How many calls there have been, unless one is under way.
    pub fn calls_if_idle(&self) -> Option<u64> {
        let registry = self.registry();
        (registry.begun == registry.ended).then_some(registry.ended)
    }

    async fn answer(&self, call: Call) -> Result<Value, ApiError> {
        self.registry().begun += 1;
        let _underway = Underway(self);
        match call {
            Call::List { .. } | Call::ListEvents { .. } => self.real.call(call).await,
            Call::Get(address) => self.get(&address).await,
            Call::Create(address, object) => match self.get(&address).await {
                Ok(_) => Err(ApiError::new(ErrorClass::Conflict, format!("{address} exists"))),
                Err(api_error) if api_error.not_found => Ok(self.keep(address, Value::Null, object)),
                Err(api_error) => Err(api_error),
            },
            Call::Patch(address, patch) => self.edit(address, |object| apply_patch(object, patch)).await,
            Call::PutStatus(address, mut body) => self.edit(address, |it| it["status"] = body["status"].take()).await,
            Call::Evict { uid: None, .. } => Ok(Value::Null),
            Call::Delete(address, ..) | Call::Evict { pod: address, .. } => {
                self.edit(address, |object| *object = Value::Null).await
            }
        }
    }

    async fn get(&self, address: &Address) -> Result<Value, ApiError> {
        let written = self.registry().changes.get(address).map(|change| change.after.clone());
        match written {
            None => self.real.call(Call::Get(address.clone())).await,
            Some(Value::Null) => {
                Err(ApiError { not_found: true, ..ApiError::new(ErrorClass::Conflict, format!("{address} is gone")) })
            }
            Some(object) => Ok(object),
        }
    }

    async fn edit(&self, address: Address, edit: impl FnOnce(&mut Value)) -> Result<Value, ApiError> {
        let before = self.get(&address).await?;
        let mut after = before.clone();
        edit(&mut after);
        Ok(self.keep(address, before, after))
    }

    fn keep(&self, address: Address, before: Value, mut after: Value) -> Value {
        let mut registry = self.registry();
        if !after.is_null() {
            after["metadata"]["resourceVersion"] = (FIRST_VERSION + u128::from(registry.begun)).to_string().into();
        }
        registry.changes.entry(address).or_insert(Change { before, after: Value::Null }).after = after.clone();
        after
    }

    fn registry(&self) -> MutexGuard<'_, SeriesRegistry> {
        self.registry.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cluster for Overlay {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        self.answer(call).boxed()
    }
}
