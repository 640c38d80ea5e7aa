//! Confirming with the API server that an object is as it was observed, since a watch may be behind.

use std::sync::Arc;

use serde_json::Value;
use serin_api::crd;
use serin_runtime::{Address, ApiError};

use super::{Reconciler, canary::Canary, observed_object::ObservedObject};
use crate::cache::{Cached, View};

/// What a decision or a write needs of an object.
pub(super) enum Expected {
    /// It has this view, or is still absent.
    Unchanged(Option<Arc<View>>),
    /// It is this workload with this template, and has no fewer ready pods.
    NoWorseThan(Box<serin_workload::View>),
    /// It is this workload with this spec, and has no fewer ready pods. Its controller may have observed it since.
    SameSpecAs(Box<serin_workload::View>),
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

    /// For a workload that has just been written, and whose controller is about to answer that with a new status.
    pub fn same_spec_as(cached: Option<&Cached>) -> Self {
        match cached.and_then(|cached| cached.view.workload()) {
            Some(was) => Self::SameSpecAs(Box::new(was)),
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
            Self::SameSpecAs(was) => view.and_then(|view| view.workload()).is_some_and(|is| {
                let has_same_spec = is.uid == was.uid && is.generation == was.generation;
                has_same_spec && is.capacity.size == was.capacity.size && is.capacity.ready >= was.capacity.ready
            }),
        }
    }
}

impl Reconciler<'_> {
    /// The whole object from the API server, or a conflict unless it is as `expected`.
    pub(super) async fn confirm(self, address: &Address, expected: &Expected) -> Result<Option<Value>, ApiError> {
        let live = self.api.fetch(address).await?;
        let cached = live.as_ref().map(|live| self.context.cache.cached(address.kind, live));
        if !expected.is_met_by(cached.as_ref()) {
            return Err(ApiError::overtaken(address));
        }
        Ok(live)
    }

    /// For a write that rests on the stored record with no decision between, whose status write would have met a conflict.
    pub(super) async fn confirm_canary(self, canary: &Canary) -> Result<(), ApiError> {
        let expected = Expected::unchanged(Some(&canary.cached));
        self.confirm(&self.name.at(crd::CANARY), &expected).await.map(drop)
    }

    /// The whole object, or a conflict unless it is unchanged.
    pub(super) async fn confirmed(self, observed: &ObservedObject) -> Result<Option<Value>, ApiError> {
        self.confirm(&observed.address, &Expected::unchanged(observed.cached.as_ref()))
            .await
    }
}
