//! A cluster that sends reads to the real one, and keeps writes in memory, where later reads see them.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{FutureExt, future::BoxFuture};
use serde_json::Value;
use serin_api::apply_patch;
use serin_runtime::{Address, ApiError, Call, Cluster, ErrorClass};

use super::changes::Change;

/// Higher than any real `resourceVersion`, so that no watch event replaces a written object in the cache.
const FIRST_VERSION: u128 = 1 << 64;

#[derive(Clone)]
pub(super) struct Overlay {
    real: Arc<dyn Cluster>,
    writes: Arc<Mutex<Writes>>,
}

#[derive(Default)]
struct Writes {
    changes: HashMap<Address, Change>,
    begun: u64,
    ended: u64,
}

/// Counts a call as ended even if it is dropped.
struct CallGuard<'a>(&'a Overlay);

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.0.writes().ended += 1;
    }
}

impl Overlay {
    pub fn new(real: Box<dyn Cluster>) -> Self {
        Self {
            real: real.into(),
            writes: Arc::default(),
        }
    }

    pub fn changes(&self) -> Vec<(Address, Change)> {
        self.writes().changes.clone().into_iter().collect()
    }

    /// How many calls there have been, unless one is under way.
    pub fn calls_if_idle(&self) -> Option<u64> {
        let writes = self.writes();
        (writes.begun == writes.ended).then_some(writes.ended)
    }

    async fn answer(&self, call: Call) -> Result<Value, ApiError> {
        self.writes().begun += 1;
        let _guard = CallGuard(self);
        match call {
            Call::List { .. } | Call::ListEvents { .. } => self.real.call(call).await,
            Call::Get(address) => self.get(&address).await,
            Call::Create(address, object) => match self.get(&address).await {
                Ok(_) => Err(ApiError::new(ErrorClass::Conflict, format!("{address} exists"))),
                Err(error) if error.not_found => Ok(self.store_change(address, Value::Null, object)),
                Err(error) => Err(error),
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
        let written = self.writes().changes.get(address).map(|change| change.after.clone());
        match written {
            None => self.real.call(Call::Get(address.clone())).await,
            Some(Value::Null) => Err(ApiError {
                not_found: true,
                ..ApiError::new(ErrorClass::Conflict, format!("{address} is gone"))
            }),
            Some(object) => Ok(object),
        }
    }

    async fn edit(&self, address: Address, edit: impl FnOnce(&mut Value)) -> Result<Value, ApiError> {
        let before = self.get(&address).await?;
        let mut after = before.clone();
        edit(&mut after);
        Ok(self.store_change(address, before, after))
    }

    fn store_change(&self, address: Address, before: Value, mut after: Value) -> Value {
        let mut writes = self.writes();
        if !after.is_null() {
            after["metadata"]["resourceVersion"] = (FIRST_VERSION + u128::from(writes.begun)).to_string().into();
        }
        writes
            .changes
            .entry(address)
            .or_insert(Change {
                before,
                after: Value::Null,
            })
            .after = after.clone();
        after
    }

    fn writes(&self) -> MutexGuard<'_, Writes> {
        self.writes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Cluster for Overlay {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>> {
        self.answer(call).boxed()
    }
}
