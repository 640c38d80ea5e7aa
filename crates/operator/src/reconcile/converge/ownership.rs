//! Changing objects' claims from owner references to labels, and removing the finalizer at the end of a deletion.

use serin_api::{Claim, Kind};
use serin_runtime::Address;
use serin_runtime::cache::Unknown;

use super::{WriteContext, Writer};
use crate::reconcile::{
    finalizer,
    write_tracker::{Write, WriteKey},
};

impl Writer<'_> {
    /// The finalizer goes last, when every other write has been made.
    pub(super) async fn finalize(&mut self) {
        let ctx = self.ctx;
        if !ctx.canary.has_finalizer() || !self.earlier.wanted.is_empty() {
            return;
        }
        let call = async {
            if let Some(target) = ctx.check_preconditions().await?.target {
                ctx.give_up_target_fields(&target).await?;
            }
            finalizer::finalize(ctx.reconciler, ctx.canary).await
        };
        let what = "The finalizer";
        self.attempt(Write::new(WriteKey::Ownership, what, &what), call).await;
    }

    pub(super) async fn claims(&mut self) {
        let ctx = self.ctx;
        let Some(address) = ctx.claimed_by_reference() else {
            return;
        };
        let call = async {
            let object = ctx.reconciler.api.fetch(&address).await?.unwrap_or_default();
            finalizer::update_claim(ctx.reconciler, &ctx.snapshot.owner, &address, &object).await
        };
        let what = address.to_string();
        self.attempt(Write::new(WriteKey::Ownership, &what, &what), call).await;
    }
}

impl WriteContext<'_> {
    /// The next object whose claim is still an owner reference. A foreground deletion would remove it before the
    /// hand-back, while it still serves.
    fn claimed_by_reference(self) -> Option<Address> {
        let snapshot = self.snapshot;
        let is_our_reference = |claim: Option<Claim>| {
            claim.is_some_and(|it| matches!(it, Claim::Reference { .. }) && snapshot.owner.is_named_by(&it))
        };
        let scaler = snapshot.scalers.current.as_ref().map(|pair| &pair.primary);
        let copies = snapshot.config.copies.iter().map(|copy| &copy.observed);
        let mut objects = snapshot
            .traffic
            .iter()
            .chain(&snapshot.workloads.copy)
            .chain(scaler)
            .chain(copies);
        if let Some(observed) = objects.find(|observed| is_our_reference(observed.claim())) {
            return Some(observed.address.clone());
        }
        // Copies for other revisions take a search of the namespace. The primary's claim is changed last, so once it
        // has changed no search is needed.
        let primary = &snapshot.workloads.primary;
        if !is_our_reference(primary.claim()) {
            return None;
        }
        let kinds = [Kind::CONFIG_MAP, Kind::SECRET];
        let cache = &self.reconciler.context.cache;
        let is_listing = |kind| {
            cache
                .lock()
                .store(kind, &snapshot.owner.namespace)
                .is_some_and(|it| it.known() == Err(Unknown::Listing))
        };
        if kinds.into_iter().any(is_listing) {
            return None;
        }
        let other_copy = kinds.into_iter().find_map(|kind| {
            let found = cache.find(kind, &snapshot.owner.namespace, |_, view| {
                is_our_reference(view.claim())
            });
            found.first().map(|(name, _)| name.at(kind))
        });
        other_copy.or(Some(primary.address.clone()))
    }
}
