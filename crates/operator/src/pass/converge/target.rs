//! The user's workload.

use serin_api::Kind;
use serin_release::{HoldWish, SizeWish};
use serin_workload::target::{Change, Pause};

use super::Writer;
use crate::{
    cache::View,
    cluster::{Call, Fault},
    pass::{
        Pass,
        attempts::{Slot, Write, intent},
    },
};

impl Writer<'_> {
    pub(super) async fn target(&mut self) {
        let (job, world) = (self.job, &self.job.decision.world);
        let seen = &job.scene.target;
        let Some((view, cached)) = job.scene.live_target().zip(seen.cached.as_ref()) else { return };
        let change = Change {
            size: match world.size {
                SizeWish::Leave => None,
                SizeWish::AtLeast(size) => Some(size.max(view.capacity.size)),
                SizeWish::Zero => Some(0),
            },
            pause: match &world.hold {
                HoldWish::Leave => None,
                HoldWish::On(revision) => Some(Pause::Begin { by: job.pass.name.name.clone(), on: revision.clone() }),
                HoldWish::Release => Some(Pause::End),
            },
        };
        let Some(patch) = change.patch(view) else { return };

        let write = Write {
            slot: Slot::Target,
            intent: intent(&(job.decision.state.runs, &change)),
            what: seen.address.to_string(),
            run: job.run().filter(|_| job.is_undecided()),
        };
        let call = async {
            if world.size == SizeWish::Zero && view.capacity.size > 0 {
                job.confirm_canary_and_routes().await?;
                job.confirmed(&job.scene.primary).await?;
            }
            job.pass
                .context
                .write(&seen.address, Call::guarded_patch(&seen.address, cached.version.as_str(), patch))
                .await
        };
        if let Some(reply) = self.attempt(write, call).await {
            self.notes.own_generation = reply["metadata"]["generation"].as_i64().map(|it| (view.uid.clone(), it));
        }
    }
}

/// Resumes whatever a Canary that no longer exists left paused.
pub(in crate::pass) async fn release_orphans(pass: Pass<'_>) -> Result<(), Fault> {
    let ours = |view: &View| view.workload().is_some_and(|it| it.held_by.as_ref() == Some(&pass.name.name));
    for (name, cached) in pass.context.cache.find(Kind::DEPLOYMENT, &pass.name.namespace, ours) {
        let address = name.at(Kind::DEPLOYMENT);
        if let Some(patch) =
            cached.view.workload().and_then(|it| Change { size: None, pause: Some(Pause::End) }.patch(it))
        {
            pass.context.write(&address, Call::guarded_patch(&address, cached.version.as_str(), patch)).await?;
            tracing::info!("resumed {address}, whose Canary was deleted in the middle of a release");
        }
    }
    Ok(())
}
