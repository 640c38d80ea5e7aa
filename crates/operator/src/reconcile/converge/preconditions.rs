//! Checking with the API server that what a write rests on still holds, since a watch may be behind.

use serde_json::Value;
use serin_api::{Kind, Side, Split, crd};
use serin_release::Precondition;
use serin_runtime::{Address, ApiError, Call, ErrorClass};
use serin_traffic::Object;
use serin_workload::target;

use super::WriteContext;
use crate::reconcile::{expected::Expected, observed_object::ObservedObject};

/// The workloads that [`Precondition::Workload`] has read, if they exist. One that was fenced is not read.
#[derive(Default)]
pub(super) struct Confirmed {
    pub target: Option<Value>,
    pub primary: Option<Value>,
}

impl<'a> WriteContext<'a> {
    /// Fails with a conflict unless every precondition of the planned write holds.
    pub(super) async fn check_preconditions(self) -> Result<Confirmed, ApiError> {
        self.check(&self.planned.requires).await
    }

    pub(super) async fn check(self, preconditions: &[Precondition]) -> Result<Confirmed, ApiError> {
        let mut confirmed = Confirmed::default();
        // A fence is guarded by the version that was observed, so it confirms its workload too.
        let fenced = |side| self.fenced[side].get();
        let workloads = &self.snapshot.workloads;
        let asks_for_fence = |side| {
            preconditions.contains(&Precondition::Fenced(side))
                || preconditions.contains(&Precondition::FencedIfPossible(side))
        };
        for precondition in preconditions {
            match *precondition {
                Precondition::Canary => self.confirm_canary_unless_just_stored().await?,
                Precondition::Routes => self.confirm_routes_except(&[]).await?,
                Precondition::RoutesAwayFromStable => {
                    let at_rest = self.snapshot.routing(Split::AT_REST);
                    self.confirm_routes_except(&at_rest).await?;
                }
                Precondition::Config => self.confirm_config().await?,
                Precondition::MainService => self.confirm_main_service().await?,
                // A denial would never end, and so does not stop the write.
                Precondition::Fenced(side) => self.fence(side, &[ErrorClass::Conflict, ErrorClass::Retriable]).await?,
                Precondition::FencedIfPossible(side) => self.fence(side, &[ErrorClass::Conflict]).await?,
                Precondition::Workload(side) if fenced(side).is_some() && asks_for_fence(side) => {
                    self.confirmations
                        .add(&workloads.observed(side).address, Expected::same_spec_as(fenced(side)));
                }
                Precondition::Workload(side) => {
                    let live = self.confirm_unchanged(workloads.observed(side)).await?;
                    match side {
                        Side::Stable => confirmed.primary = live,
                        Side::Candidate => confirmed.target = live,
                    }
                }
                Precondition::StableIsNoWorse | Precondition::StableIsNoWorseIfEdited
                    if fenced(Side::Stable).is_some() =>
                {
                    let address = &workloads.observed(Side::Stable).address;
                    self.confirmations
                        .add(address, Expected::no_worse_than(fenced(Side::Stable)));
                }
                Precondition::StableIsNoWorse | Precondition::StableIsNoWorseIfEdited => {
                    self.confirm_stable_is_no_worse().await?
                }
                Precondition::BudgetAllowsDisruption => self.ask_disruption_budget().await?,
            }
        }
        Ok(confirmed)
    }

    async fn confirm(self, address: &Address, expected: Expected) -> Result<Option<Value>, ApiError> {
        let live = self.reconciler.confirm(address, &expected).await?;
        self.confirmations.add(address, expected);
        Ok(live)
    }

    async fn confirm_unchanged(self, observed: &ObservedObject) -> Result<Option<Value>, ApiError> {
        self.confirm(&observed.address, Expected::unchanged(observed.cached.as_ref()))
            .await
    }

    async fn confirm_canary_unless_just_stored(self) -> Result<(), ApiError> {
        let address = self.reconciler.name.at(crd::CANARY);
        let expected = Expected::unchanged(Some(&self.canary.cached));
        if self.canary.confirmed {
            self.confirmations.add(&address, expected);
            return Ok(());
        }
        self.confirm(&address, expected).await.map(drop)
    }

    async fn confirm_routes_except(self, harmless: &[Object]) -> Result<(), ApiError> {
        let Some(split) = self.snapshot.state.split() else {
            return Ok(());
        };
        for object in self.snapshot.routing(split) {
            let Some(observed) = self.snapshot.observed(&object).filter(|_| !harmless.contains(&object)) else {
                continue;
            };
            if observed.cached.is_some() {
                self.confirm_unchanged(observed).await?;
            } else if self.snapshot.deleting {
                // No create will meet one that the watch has yet to show. Its kind need not be served.
                match self.confirm_unchanged(observed).await {
                    Err(error) if error.class != ErrorClass::Blocked => return Err(error),
                    _ => {}
                }
            }
        }
        Ok(())
    }

    async fn confirm_main_service(self) -> Result<(), ApiError> {
        match self.main_service() {
            Some(observed) => self.confirm_unchanged(observed).await.map(drop),
            None => Ok(()),
        }
    }

    fn main_service(self) -> Option<&'a ObservedObject> {
        let main = self
            .reconciler
            .name
            .sibling(Kind::SERVICE, &self.snapshot.plan.binding.service);
        self.snapshot.traffic.iter().find(|it| it.address == main)
    }

    async fn confirm_config(self) -> Result<(), ApiError> {
        for source in self.snapshot.config.tracked() {
            self.confirm_unchanged(source).await?;
        }
        Ok(())
    }

    async fn confirm_stable_is_no_worse(self) -> Result<(), ApiError> {
        let observed = self.snapshot.workloads.observed(Side::Stable);
        self.confirm(&observed.address, Expected::no_worse_than(observed.cached.as_ref()))
            .await
            .map(drop)
    }

    /// Gives `side`'s workload a new version, so that a write which timed out can no longer land. Only an error of one
    /// of the `fatal` classes is returned.
    async fn fence(self, side: Side, fatal: &[ErrorClass]) -> Result<(), ApiError> {
        if self.fenced[side].get().is_some() {
            return Ok(());
        }
        let canary_version = self.canary.cached.version.as_str();
        if side == Side::Candidate
            && let Err(error) = self.fence_autoscaler(canary_version).await
            && fatal.contains(&error.class)
        {
            return Err(error);
        }
        let workload = self.snapshot.workloads.observed(side);
        let has_pods = self.snapshot.workloads.selector.is_some();
        let view = workload.cached.as_ref().and_then(|cached| cached.view.workload());
        let patch = match view.and_then(|view| target::fence(view.fenced_for.as_deref(), canary_version)) {
            Some(patch) if has_pods => patch,
            _ => return Ok(()),
        };
        match self.apply(workload, patch).await {
            Ok(reply) => {
                self.fenced[side].get_or_init(|| self.reconciler.context.cache.cached(workload.address.kind, &reply));
            }
            Err(error) if fatal.contains(&error.class) => return Err(error),
            Err(_) => {}
        }
        Ok(())
    }

    /// A write to the user's autoscaler can stop the candidate's pods too.
    async fn fence_autoscaler(self, canary_version: &str) -> Result<(), ApiError> {
        let Some(pair) = &self.snapshot.scalers.current else {
            return Ok(());
        };
        match pair.scaler().and_then(|scaler| scaler.fence(canary_version)) {
            Some(patch) => self.apply(&pair.source, patch).await.map(drop),
            None => Ok(()),
        }
    }

    /// Asks by a dry-run eviction of the next pod, since the StatefulSet controller deletes pods without asking.
    async fn ask_disruption_budget(self) -> Result<(), ApiError> {
        let Some(pod) = self.next_pod_to_update() else {
            return Ok(());
        };
        self.reconciler.api.call(Call::Evict { pod, uid: None }).await.map(drop)
    }
}
