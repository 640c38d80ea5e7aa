//! Services and routes.

use serin_api::{Kind, Percent, ServiceSource, Side, Split};
use serin_release::Precondition;
use serin_runtime::ErrorClass;
use serin_traffic::Object;

use super::{WriteContext, Writer};
use crate::{
    reconcile::{
        observed_object::ObservedObject,
        write_tracker::{DriftPolicy, Write, WriteKey},
    },
    report::EventMessage,
};

impl Writer<'_> {
    pub(super) async fn side_objects(&mut self) {
        let (snapshot, split) = (self.ctx.snapshot, self.ctx.desired.split);
        for side_object in snapshot.side_objects(split) {
            let is_missing = snapshot.observed(&side_object).is_some_and(|it| it.cached.is_none());
            // With no split to write, one that exists may be serving, and stays as it is.
            if split.is_some() || is_missing {
                self.write_object(&side_object).await;
            }
        }
    }

    pub(super) async fn routes(&mut self, split: Split) {
        self.write_split(split, |object| object.kind != Kind::SERVICE).await;
    }

    pub(super) async fn services(&mut self, split: Split) {
        self.write_split(split, |object| object.kind == Kind::SERVICE).await;
    }

    async fn write_split(&mut self, split: Split, is_part: impl Fn(&Object) -> bool) {
        if !self.ctx.has_services_for(split) {
            return;
        }
        let snapshot = self.ctx.snapshot;
        let unwritten = self.earlier.routing.get_or_insert_with(|| snapshot.routing(split));
        for object in Vec::from_iter(unwritten.extract_if(.., |object| is_part(object))) {
            self.write_object(&object).await;
            if split == Split::AT_REST {
                self.reset_weights_if_denied(&object).await;
            }
        }
    }

    /// A route that is handed back leads to the main Service, which must select the target by then.
    pub(super) async fn hand_back_traffic(&mut self) {
        let snapshot = self.ctx.snapshot;
        let is_main = |object: &Object| object.kind == Kind::SERVICE && object.name == snapshot.plan.binding.service;
        let (main, others): (Vec<_>, Vec<_>) = snapshot.routing(Split::HandedBack).into_iter().partition(is_main);
        for service in main {
            if !self.write_object(&service).await {
                return;
            }
        }
        for object in others {
            self.write_object(&object).await;
        }
    }

    pub(super) async fn restore_users_routes(&mut self) {
        for object in self.ctx.snapshot.routing(Split::HandedBack) {
            if object.is_users() {
                self.write_object(&object).await;
            }
        }
    }

    /// A setting that the router refuses must not keep traffic on a candidate that is being rolled back.
    async fn reset_weights_if_denied(&mut self, object: &Object) {
        let ctx = self.ctx;
        let is_denied = |observed: &&ObservedObject| {
            self.local
                .write_tracker
                .is_denied(&WriteKey::Spec(observed.address.clone()))
        };
        let Some(observed) = ctx.snapshot.observed(object).filter(is_denied) else {
            return;
        };
        let Some(weights) = observed.json().and_then(|live| object.weights_only_rollback(live)) else {
            return;
        };
        if let Some(change) = ctx.snapshot.change(&weights, &self.local.write_tracker) {
            let write = Write::new(WriteKey::Weights(observed.address.clone()), &observed.address, &weights);
            // This is the last resort, and must not wait for a candidate whose pods keep changing.
            let mut requires = self.preconditions_for(object, observed);
            requires.retain(|it| *it != Precondition::Workload(Side::Candidate));
            let call = async {
                ctx.check(&requires).await?;
                ctx.apply(observed, change).await
            };
            self.attempt(write, call).await;
        }
    }

    /// Writes a Service or route, and returns whether it now routes as it should. Only a change of routing has
    /// preconditions.
    async fn write_object(&mut self, whole: &Object) -> bool {
        let ctx = self.ctx;
        let Some(observed) = ctx.snapshot.observed(whole) else {
            return true;
        };
        let (address, routing) = (&observed.address, whole.routing_only());
        let reroutes = ctx.snapshot.change(&routing, &self.local.write_tracker).is_some();
        let object = if reroutes && observed.cached.is_some() {
            &routing
        } else {
            whole
        };
        let Some(mut change) = ctx.snapshot.change(object, &self.local.write_tracker) else {
            return true;
        };
        if reroutes {
            ctx.add_hold_of_main_service(observed, &mut change);
        }
        let write = match Write::of(address, &object.without_times()) {
            write if reroutes => {
                let drift_policy = DriftPolicy::for_route(ctx.snapshot.plan.rules.interval, object.is_users());
                Write {
                    run: ctx.planned.fails_run,
                    drift_policy,
                    ..write
                }
            }
            write => Write {
                key: WriteKey::Metadata(address.clone()),
                ..write
            },
        };
        let requires = reroutes.then(|| self.preconditions_for(whole, observed));
        let call = async {
            if let Some(requires) = &requires {
                ctx.check(requires).await?;
            }
            let without_node_ports = observed
                .json()
                .and_then(|live| serin_traffic::without_new_node_ports(&change, live));
            match (ctx.apply(observed, change).await, without_node_ports) {
                (Err(error), Some(without_node_ports)) if error.class == ErrorClass::Terminal => {
                    ctx.apply(observed, without_node_ports).await
                }
                (reply, _) => reply,
            }
        };
        if self.attempt(write, call).await.is_none() {
            return !reroutes;
        }
        if observed.json().is_some_and(serin_traffic::is_selector_reset) && !ctx.snapshot.deleting {
            let webhook_state = if ctx.reconciler.context.workloads.holds_edits {
                "did not see that edit"
            } else {
                "would prevent that, and is off"
            };
            let warning = format!(
                "The selector of {address} was replaced, and has been repaired. Requests may have failed meanwhile. \
                 serin's admission webhook {webhook_state}"
            );
            ctx.reconciler.publish(ctx.canary, EventMessage::warning(warning));
        }
        true
    }

    /// The planned write's preconditions, less those that are not about `object`.
    fn preconditions_for(&self, object: &Object, observed: &ObservedObject) -> Vec<Precondition> {
        let applies = |precondition: &Precondition| match precondition {
            Precondition::MainService => object.is_users() && self.ctx.snapshot.app().main_selects_stable(),
            Precondition::StableIsNoWorseIfEdited => !observed.is_as_written(&self.local.write_tracker),
            _ => true,
        };
        self.ctx.planned.requires.iter().copied().filter(applies).collect()
    }
}

impl WriteContext<'_> {
    /// A route to a Service that could not be created would fail every request.
    fn has_services_for(self, split: Split) -> bool {
        let binding = &self.snapshot.plan.binding;
        let exists = |side| {
            let address = self.reconciler.name.sibling(Kind::SERVICE, &binding.service_of(side));
            self.reconciler.context.cache.version(&address).is_some()
        };
        let stable_is_routable = split.share(Side::Stable) == Percent::NONE || exists(Side::Stable);
        let candidate_is_routable = split == Split::AT_REST || exists(Side::Candidate);
        let are_made_by_controller = self.snapshot.plan.service.source == Some(ServiceSource::PerRevision);
        are_made_by_controller || (stable_is_routable && candidate_is_routable)
    }
}
