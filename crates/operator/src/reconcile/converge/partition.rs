//! A StatefulSet's partition, and the pods that its controller will not replace.

use serde_json::Value;
use serin_api::{Kind, Readiness, Side};
use serin_release::DesiredSize;
use serin_runtime::{Address, ApiError, Call};
use serin_workload::{
    View,
    partition::{self, Replacement},
};

use super::{WriteContext, Writer};
use crate::reconcile::{
    stateful_pods,
    write_tracker::{Write, WriteKey},
};

impl Writer<'_> {
    pub(super) async fn partition(&mut self) {
        let (ctx, observed) = (self.ctx, &self.ctx.snapshot.workloads.target);
        let Some(set) = ctx.stateful_set() else {
            return self.history().await;
        };
        if let Some(patch) = ctx.partition_patch(&set) {
            let desired = (
                ctx.snapshot.state.runs,
                ctx.desired.size.updated_pods(),
                set.capacity.size,
            );
            let write = Write {
                run: ctx.planned.fails_run,
                ..Write::new(WriteKey::Target, &observed.address, &desired)
            };
            let call = async {
                ctx.check_preconditions().await?;
                ctx.apply(observed, patch).await
            };
            self.attempt(write, call).await;
        } else if set.capacity.readiness != Readiness::GenerationNotObserved {
            self.history().await;
        }
    }

    pub(super) async fn outdated_pods(&mut self) {
        let (ctx, observed) = (self.ctx, &self.ctx.snapshot.workloads.target);
        let version = observed.cached.as_ref().map(|cached| cached.version.clone());
        let Some(set) = ctx.stateful_set() else { return };
        if ctx.partition_patch(&set).is_some() || self.local.outdated_pods_seen_at == version {
            return;
        }
        let write = Write::new(WriteKey::Pods, format!("The pods of {}", observed.address), &version);
        if self.attempt(write, ctx.replace_outdated_pods(&set)).await.is_some() {
            self.local.outdated_pods_seen_at = version;
        }
    }
}

impl WriteContext<'_> {
    /// The whole StatefulSet, unless it has gone or is going.
    fn stateful_set(self) -> Option<View> {
        let workloads = &self.snapshot.workloads;
        workloads.candidate.as_ref()?;
        workloads.target.cached.as_ref()?.view.workload()
    }

    fn partition_patch(self, set: &View) -> Option<Value> {
        match self.desired.size.updated_pods() {
            Some(pods) => partition::update_pods(set, &self.reconciler.name.name, pods),
            None if self.desired.size == DesiredSize::Free => partition::hand_back(set),
            None => None,
        }
    }

    fn pod(self, name: &str) -> Address {
        self.reconciler.name.sibling(Kind::POD, name)
    }

    /// The pod that a lower partition would take down first.
    pub(super) fn next_pod_to_update(self) -> Option<Address> {
        let set = self.snapshot.workloads.target.cached.as_ref()?.view.workload()?;
        let ordinal = set.ordinals_of(Side::Stable)?.next_back()?;
        Some(self.pod(&format!("{}-{ordinal}", self.snapshot.plan.binding.target)))
    }

    async fn replace_outdated_pods(self, set: &View) -> Result<Value, ApiError> {
        let (api, observed) = (self.reconciler.api, &self.snapshot.workloads.target);
        let live = self.check_preconditions().await?.target.unwrap_or_default();
        let pods = stateful_pods::list(self.reconciler, &live).await?;
        let address = |pod: &Value| self.pod(pod["metadata"]["name"].as_str().unwrap_or_default());
        match partition::replacement(set, &pods) {
            Replacement::Delete(idle) => {
                for pod in idle {
                    api.delete(address(pod), pod).await?;
                    // The StatefulSet's status now changes, which must not hold up the rest.
                    self.confirmations.clear();
                }
            }
            Replacement::Evict(pod) => {
                let uid = pod["metadata"]["uid"].as_str().map(str::to_owned);
                api.call(Call::Evict { pod: address(pod), uid }).await?;
            }
            Replacement::PollAgain => return Err(ApiError::overtaken(&observed.address)),
        }
        Ok(Value::Null)
    }
}
