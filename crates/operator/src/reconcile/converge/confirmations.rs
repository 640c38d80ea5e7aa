//! What a write's preconditions have confirmed, which is checked once more against the cache as the write is sent.
//!
//! A slow reply or the rate limit can put seconds between a confirmation and its write. The watches go on meanwhile.

use std::sync::{Mutex, MutexGuard, PoisonError};

use serin_runtime::{Address, ApiError, Call};

use crate::{cache::Cache, reconcile::expected::Expected};

#[derive(Default)]
pub(super) struct Confirmations(Mutex<Vec<(Address, Expected)>>);

impl Confirmations {
    pub fn add(&self, address: &Address, expected: Expected) {
        self.lock().push((address.clone(), expected));
    }

    pub fn clear(&self) {
        self.lock().clear();
    }

    /// Fails with a conflict if `cache` has learnt that a confirmed object has changed.
    pub fn check_before(&self, write: &Call, cache: &Cache) -> Result<(), ApiError> {
        let mut confirmed = self.lock();
        // The write's own guard covers its object, which is meant to change.
        confirmed.retain(|(address, _)| Some(address) != write.address());
        for (address, expected) in confirmed.iter() {
            if !expected.is_met_by(cache.peek(address).as_ref()) {
                return Err(ApiError::overtaken(address));
            }
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Vec<(Address, Expected)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
