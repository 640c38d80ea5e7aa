//! What a write's preconditions have confirmed, which is checked once more against the cache as the write is sent.
//!
//! A slow reply or the rate limit can put seconds between a confirmation and its write. The watches go on meanwhile.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serin_runtime::{Address, ApiError, Call};

use crate::cache::{Cache, Cached, View};

#[derive(Default)]
pub(super) struct Confirmations(Mutex<Vec<(Address, Expected)>>);

/// What a write needs of an object.
pub(super) enum Expected {
    /// It has this view, or is still absent.
    Unchanged(Option<Arc<View>>),
    /// It is this workload with this template, and has no fewer ready pods.
    NoWorseThan(Box<serin_workload::View>),
}

impl Expected {
    pub fn unchanged(cached: Option<&Cached>) -> Self {
        Self::Unchanged(cached.map(|cached| cached.view.clone()))
    }

    /// An object that counts no pods must be unchanged.
    pub fn no_worse_than(cached: Option<&Cached>) -> Self {
        match cached.and_then(|cached| cached.view.workload()) {
            Some(was) => Self::NoWorseThan(Box::new(was)),
            None => Self::unchanged(cached),
        }
    }

    pub fn is_met_by(&self, now: Option<&Cached>) -> bool {
        let view = now.map(|cached| &cached.view);
        match self {
            Self::Unchanged(was) => view == was.as_ref(),
            Self::NoWorseThan(was) => view.and_then(|view| view.workload()).is_some_and(|is| {
                is.uid == was.uid && is.digest == was.digest && is.capacity.ready >= was.capacity.ready
            }),
        }
    }
}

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
