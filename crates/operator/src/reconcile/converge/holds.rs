//! Making it safe to apply the application's manifests again. serin labels a user's object so that the admission
//! webhook selects it, and gives up its ownership of the object's fields.

use serde_json::{Value, json};
use serin_api::{
    Hold, Kind,
    hold::{HELD, HELD_BY, without_operators_fields},
};
use serin_release::Part;
use serin_workload::{GenerationMark, observed_generation};

use super::{WriteContext, Writer};
use crate::reconcile::{
    observed_object::ObservedObject,
    write_tracker::{Write, WriteKey},
};

impl Writer<'_> {
    /// Marks the objects in `held`, and unmarks any others.
    pub(super) async fn holds(&mut self, held: Vec<&ObservedObject>) {
        let ctx = self.ctx;
        for observed in &held {
            let patch = observed
                .marks()
                .and_then(|marks| marks.patch(Some(&ctx.snapshot.owner.name)));
            self.mark(observed, patch).await;
        }
        for observed in ctx
            .snapshot
            .held
            .iter()
            .filter(|observed| held.iter().all(|held| held.address != observed.address))
        {
            self.mark(observed, observed.marks().as_ref().and_then(serin_api::hold::unmark))
                .await;
        }
        self.update_observed_generation().await;
        // Without the webhook, a conflict is all that keeps an apply from cutting traffic.
        if ctx.reconciler.context.workloads.holds_edits {
            for observed in ctx.with_fields_to_give_up(&held) {
                self.give_up_fields(observed).await;
            }
        }
    }

    async fn mark(&mut self, observed: &ObservedObject, patch: Option<Value>) {
        let Some(patch) = patch else { return };
        if !self.may_write_hold(observed) {
            return;
        }
        let write = Write::new(WriteKey::Hold(observed.address.clone()), &observed.address, &patch);
        self.attempt(write, self.ctx.apply(observed, patch)).await;
    }

    /// Updates the target's observed-generation annotation after someone else's edit. serin's own writes already carry
    /// it.
    async fn update_observed_generation(&mut self) {
        let (ctx, observed) = (self.ctx, &self.ctx.snapshot.workloads.target);
        let Some(target) = &ctx.snapshot.workloads.candidate else {
            return;
        };
        // While its revision is under test it has another mark, and its autoscaler may add many generations.
        let is_under_test = matches!(target.hold, Hold::On(_));
        if is_under_test || ctx.snapshot.deleting || !observed_generation::is_outdated(target) {
            return;
        }
        if !self.may_write_hold(observed) {
            return;
        }
        // Another webhook that changes the template in every write would keep an uncounted annotation out of date for
        // ever.
        let is_own_write = self.local.own_generation == Some((target.uid.clone(), target.generation));
        let is_uncounted = ctx.snapshot.workload().properties().generation_mark == GenerationMark::Uncounted;
        if is_own_write && is_uncounted && target.marks.observed_generation.is_some() {
            return;
        }
        let mut patch = Value::Null;
        observed_generation::annotate(&mut patch, target);
        // The generation is part of the intent, so that a write after each edit does not count as contested.
        let write = Write::new(
            WriteKey::Hold(observed.address.clone()),
            &observed.address,
            &target.generation,
        );
        if let Some(reply) = self.attempt(write, ctx.apply(observed, patch)).await {
            // What other webhooks add to this write must not count as a new revision.
            self.local.own_generation = reply["metadata"]["generation"]
                .as_i64()
                .map(|it| (target.uid.clone(), it));
        }
    }

    /// Removes serin from the object's `managedFields`. The webhook does that during serin's own write, so this is for
    /// routes, and for writes that it did not see.
    async fn give_up_fields(&mut self, observed: &ObservedObject) {
        let (api, address) = (self.ctx.reconciler.api, &observed.address);
        if !self.may_write_hold(observed) {
            return;
        }
        let call = async {
            let Some(live) = api.fetch(address).await? else {
                return Ok(Value::Null);
            };
            match without_operators_fields(&live) {
                Some(others) => {
                    api.patch(address, &live, json!({"metadata": {"managedFields": others}}))
                        .await
                }
                None => Ok(live),
            }
        };
        // The version is part of the intent, so that repeating this after each of serin's writes does not count as
        // contested.
        let version = observed.cached.as_ref().map(|cached| &cached.version);
        self.attempt(Write::new(WriteKey::Hold(address.clone()), address, &version), call)
            .await;
    }

    /// Whether this is the first of the object's writes that share a backoff. If an earlier write has changed the object,
    /// it is left to the next reconciliation.
    fn may_write_hold(&mut self, observed: &ObservedObject) -> bool {
        let key = WriteKey::Hold(observed.address.clone());
        if self.earlier.wanted.contains(&key) {
            return false;
        }
        let is_current = self.ctx.is_current(observed);
        if !is_current {
            self.earlier.wanted.push(key);
            self.ctx.reconciler.context.waker.now(self.ctx.reconciler.name);
        }
        is_current
    }
}

impl<'a> WriteContext<'a> {
    /// Whether the object is still as it was read, which it is not once this reconciliation has written it.
    fn is_current(self, observed: &ObservedObject) -> bool {
        let version = observed.cached.as_ref().map(|cached| cached.version.clone());
        self.reconciler.context.cache.version(&observed.address) == version
    }

    /// Marks the main Service in the `change` that creates or adopts it, since its manifest may be applied a moment later.
    pub(super) fn add_hold_of_main_service(self, observed: &ObservedObject, change: &mut Value) {
        let is_main = matches!(self.planned.part, Part::Services(_))
            && observed.address.name.name == self.snapshot.plan.binding.service;
        if is_main {
            self.add_hold(observed, change);
        }
    }

    /// The same for a target that has been made again, in the `change` that first sizes it.
    pub(super) fn add_hold_of_target(self, change: &mut Value) {
        if self.snapshot.workload().properties().takes_hold_marks && !self.snapshot.deleting {
            self.add_hold(&self.snapshot.workloads.target, change);
        }
    }

    fn add_hold(self, observed: &ObservedObject, change: &mut Value) {
        let is_held = observed.marks().is_some_and(|marks| marks.is_labelled);
        if !is_held && self.reconciler.context.workloads.holds_edits {
            change["metadata"]["labels"][HELD] = json!("true");
            change["metadata"]["annotations"][HELD_BY] = json!(self.snapshot.owner.name);
        }
    }

    /// The user's objects in which the webhook has something to keep.
    pub(super) fn to_hold(self) -> Vec<&'a ObservedObject> {
        let snapshot = self.snapshot;
        if !self.reconciler.context.workloads.holds_edits {
            return Vec::new();
        }
        // A main Service that serin has made may be in the user's manifests too, which arrive later.
        let is_main = |observed: &ObservedObject| {
            observed.address.name.name == snapshot.plan.binding.service && observed.belongs_to(&snapshot.owner)
        };
        let is_adopted = |observed: &ObservedObject| observed.json().is_some_and(serin_traffic::is_adopted);
        let services = snapshot
            .traffic
            .iter()
            .filter(|observed| observed.address.kind == Kind::SERVICE);
        let mut held = Vec::from_iter(services.filter(|observed| is_main(observed) || is_adopted(observed)));
        if snapshot.workload().properties().takes_hold_marks && snapshot.workloads.candidate.is_some() {
            held.push(&snapshot.workloads.target);
        }
        held
    }

    /// The user's objects in which serin owns fields, and need not.
    fn with_fields_to_give_up(self, held: &[&ObservedObject]) -> Vec<&'a ObservedObject> {
        let snapshot = self.snapshot;
        let scaler = snapshot.scalers.current.as_ref().map(|pair| &pair.source);
        let mut objects = Vec::from_iter(snapshot.traffic.iter().chain(scaler));
        if objects
            .iter()
            .all(|observed| observed.address != snapshot.workloads.target.address)
        {
            objects.push(&snapshot.workloads.target);
        }
        objects.retain(|observed| {
            let Some(marks) = observed.marks().filter(|marks| marks.has_operators_fields) else {
                return false;
            };
            let awaits_label = !marks.is_labelled && held.iter().any(|held| held.address == observed.address);
            !awaits_label && observed.claim().is_none() && !snapshot.deleting
        });
        objects
    }
}
