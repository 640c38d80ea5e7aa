//! Checking with the API server that what a write rests on still holds, since a watch may be behind.

use serde_json::Value;
use serin_api::{Side, Split, crd};
use serin_release::Precondition;
use serin_runtime::{ApiError, Call, ErrorClass};
use serin_traffic::Object;
use serin_workload::{View, target};

use super::WriteContext;
use crate::reconcile::snapshot::ObservedObject;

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
        let is_fenced = |side| self.fenced[side].get().is_some();
        for precondition in preconditions {
            match *precondition {
                Precondition::Canary => self.confirm_canary().await?,
                Precondition::Routes => self.confirm_routes_except(&[]).await?,
                Precondition::RoutesAwayFromStable => {
                    let at_rest = self.snapshot.routing(Split::AT_REST);
                    self.confirm_routes_except(&at_rest).await?;
                }
                Precondition::Config => self.confirm_config().await?,
                Precondition::Fenced(side) => {
                    if !is_fenced(side) && self.fence(side).await? {
                        self.fenced[side].get_or_init(|| ());
                    }
                }
                Precondition::Workload(side)
                    if is_fenced(side) && preconditions.contains(&Precondition::Fenced(side)) => {}
                Precondition::Workload(side) => {
                    let live = self.reconciler.confirmed(self.workload(side)).await?;
                    match side {
                        Side::Stable => confirmed.primary = live,
                        Side::Candidate => confirmed.target = live,
                    }
                }
                Precondition::StableIsNoWorse if is_fenced(Side::Stable) => {}
                Precondition::StableIsNoWorse => self.confirm_stable_is_no_worse().await?,
                Precondition::BudgetAllowsDisruption => self.ask_disruption_budget().await?,
            }
        }
        Ok(confirmed)
    }

    fn workload(self, side: Side) -> &'a ObservedObject {
        match side {
            Side::Stable => &self.snapshot.workloads.primary,
            Side::Candidate => &self.snapshot.workloads.target,
        }
    }

    async fn confirm_canary(self) -> Result<(), ApiError> {
        if self.canary.confirmed {
            return Ok(());
        }
        let canary = ObservedObject {
            address: self.reconciler.name.at(crd::CANARY),
            cached: Some(self.canary.cached.clone()),
        };
        self.reconciler.confirmed(&canary).await.map(drop)
    }

    async fn confirm_routes_except(self, harmless: &[Object]) -> Result<(), ApiError> {
        let Some(split) = self.snapshot.state.split() else {
            return Ok(());
        };
        for object in self.snapshot.routing(split) {
            if let Some(observed) = self.snapshot.observed(&object)
                && observed.cached.is_some()
                && !harmless.contains(&object)
            {
                self.reconciler.confirmed(observed).await?;
            }
        }
        Ok(())
    }

    async fn confirm_config(self) -> Result<(), ApiError> {
        for source in self.snapshot.config.tracked() {
            self.reconciler.confirmed(source).await?;
        }
        Ok(())
    }

    async fn confirm_stable_is_no_worse(self) -> Result<(), ApiError> {
        let observed = self.workload(Side::Stable);
        let was = match &self.snapshot.workloads.stable {
            Some(was) if self.snapshot.workload().properties().is_copied() => was,
            _ => return self.reconciler.confirmed(observed).await.map(drop),
        };
        let live = self.reconciler.api.fetch(&observed.address).await?;
        let is = live.map(|live| View::of(was.kind, &live, &self.reconciler.context.workloads));
        let is_no_worse =
            |is: View| is.uid == was.uid && is.digest == was.digest && is.capacity.ready >= was.capacity.ready;
        if !is.is_some_and(is_no_worse) {
            return Err(ApiError::overtaken(&observed.address));
        }
        Ok(())
    }

    /// Gives `side`'s workload a new version, so that a write which timed out can no longer land. Returns whether it
    /// was written. A denial does not stop the traffic from moving.
    async fn fence(self, side: Side) -> Result<bool, ApiError> {
        let workload = self.workload(side);
        let has_pods = self.snapshot.workloads.selector.is_some();
        let view = workload.cached.as_ref().and_then(|cached| cached.view.workload());
        let patch = match view.and_then(|view| target::fence(&view, self.canary.cached.version.as_str())) {
            Some(patch) if has_pods => patch,
            _ => return Ok(false),
        };
        match self.apply(workload, patch).await {
            Err(error) if error.class == ErrorClass::Conflict => Err(error),
            written => Ok(written.is_ok()),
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
