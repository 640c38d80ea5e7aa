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
    pods,
    write_tracker::{Write, WriteKey},
};

impl Writer<'_> {
    pub(super) async fn partition(&mut self) {
        let (ctx, observed) = (self.ctx, &self.ctx.snapshot.workloads.target);
        let set = observed.cached.as_ref().and_then(|cached| cached.view.workload());
        let (Some(set), Some(_)) = (set, &ctx.snapshot.workloads.candidate) else {
            return self.history().await;
        };
        let updated_pods = ctx.desired.size.updated_pods();
        let patch = match updated_pods {
            Some(pods) => partition::update_pods(&set, &ctx.reconciler.name.name, pods),
            None if ctx.desired.size == DesiredSize::Free => partition::hand_back(&set),
            None => None,
        };
        if let Some(patch) = patch {
            let desired = (ctx.snapshot.state.runs, updated_pods, set.capacity.size);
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
            // Until its controller has observed it, the revisions in its status may be those of an earlier template.
            self.outdated_pods(&set).await;
            self.history().await;
        }
    }

    async fn outdated_pods(&mut self, set: &View) {
        let (ctx, observed) = (self.ctx, &self.ctx.snapshot.workloads.target);
        let version = observed.cached.as_ref().map(|cached| cached.version.clone());
        if !ctx.desired.replaces_outdated_pods || self.local.outdated_pods_seen_at == version {
            return;
        }
        let write = Write::new(WriteKey::Pods, format!("The pods of {}", observed.address), &version);
        if self.attempt(write, ctx.replace_outdated_pods(set)).await.is_some() {
            self.local.outdated_pods_seen_at = version;
        }
    }
}

impl WriteContext<'_> {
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
        let live = self.reconciler.confirmed(observed).await?.unwrap_or_default();
        let pods = pods::list(self.reconciler, &live).await?;
        let address = |pod: &Value| self.pod(pod["metadata"]["name"].as_str().unwrap_or_default());
        match partition::replacement(set, &pods) {
            Replacement::Delete(idle) => {
                for pod in idle {
                    api.delete(address(pod), pod).await?;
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
