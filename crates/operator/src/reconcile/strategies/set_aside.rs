//! Repairing a StatefulSet whose `status.currentRevision` is a template that was never promoted.
//!
//! The controller keeps the promoted revision in the status, which a restore drops and a scale to zero overwrites. Only
//! a completed update changes it again. So the template is set aside, every pod is updated to the promoted one, and the
//! template is put back behind the partition.

use serde_json::{Value, json};
use serin_api::{Kind, Readiness, Revision, resources::Phase};
use serin_release::{Outcome, RestoredHistory};
use serin_runtime::{ApiError, Call, Name, or_null};
use serin_workload::{
    View,
    history::{self, History},
    partition::{self, Replacement},
    revert,
};

use crate::{
    cache::Reader,
    reconcile::{Reconciler, canary::Canary, observed_object::ObservedObject, snapshot::Snapshot, stateful_pods},
    record::{Blocker, Record},
};

/// Keeps a StatefulSet that is scaled to zero from coming back on a revision that has not passed.
///
/// It comes before all else, since a StatefulSet with no pods blocks its Canary.
pub(super) async fn after_scale_to_zero(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    record: &Record,
    reader: &mut Reader<'_>,
) -> Result<Option<Blocker>, ApiError> {
    let Ok(observed) = ObservedObject::read(
        reader,
        reconciler
            .name
            .sibling(record.binding.target_kind(), &record.binding.target),
    ) else {
        return Ok(None);
    };
    let set = observed.cached.as_ref().and_then(|cached| cached.view.workload());
    let set = set.filter(|set| set.held_by.as_ref() == Some(&canary.owner.name) && !set.deleting && !canary.deleting);
    let Some((set, promoted)) = set.zip(record.state.promoted.as_ref()) else {
        return Ok(None);
    };
    // A user who lowers the partition to 0 wants the pods to be updated, so that is not undone.
    let has_wrong_revision = !set.has_update() && record.state.withholds(&set.digest) && partition::is_holding(&set);
    // A revision that was under test is not put back. It would be released again, although its owner may have rolled it
    // back meanwhile without our seeing it.
    let puts_back = record.state.phase() == Phase::Failed;
    let recovery = StatefulSetRecovery {
        reconciler,
        canary,
        observed: &observed,
        set: &set,
        promoted,
        is_restore: false,
        puts_back,
    };
    let wait = recovery.step(has_wrong_revision).await?;
    Ok(wait.map(|it| {
        Blocker::new(
            Blocker::RESTORING,
            format!("{} was scaled down, and {it}", observed.address),
        )
    }))
}

/// Returns what is waited for, until a StatefulSet's controller is right about what was promoted.
pub(super) async fn after_restore(
    reconciler: Reconciler<'_>,
    canary: &Canary,
    snapshot: &Snapshot,
    restored: &RestoredHistory,
) -> Result<Option<String>, ApiError> {
    if canary.deleting {
        return Ok(None);
    }
    let observed = &snapshot.workloads.target;
    // It need not be held: one that arrived before its Canary was handed back as an orphan.
    let set = observed.cached.as_ref().and_then(|cached| cached.view.workload());
    let Some((set, promoted)) = set.zip(restored.promoted()) else {
        return Ok(None);
    };
    let has_passed = set.digest == *promoted || restored.outcome(&set.digest) == Some(Outcome::Promoted);
    let may_have_wrong_revision =
        set.capacity.readiness == Readiness::GenerationNotObserved || !(set.has_update() || has_passed);
    let wait = StatefulSetRecovery {
        reconciler,
        canary,
        observed,
        set: &set,
        promoted,
        is_restore: true,
        puts_back: true,
    }
    .step(may_have_wrong_revision)
    .await?;
    Ok(wait.map(|it| format!("{} has been restored from a backup, and {it}", observed.address)))
}

struct StatefulSetRecovery<'a> {
    reconciler: Reconciler<'a>,
    canary: &'a Canary,
    observed: &'a ObservedObject,
    set: &'a View,
    promoted: &'a Revision,
    /// Whether a promoted template that is missing may yet arrive.
    is_restore: bool,
    /// Whether the template that is set aside is to be put back.
    puts_back: bool,
}

impl StatefulSetRecovery<'_> {
    /// Takes the next step. Returns what is waited for, or `None` once the controller is right about what was promoted.
    async fn step(&self, has_wrong_revision: bool) -> Result<Option<String>, ApiError> {
        let Self {
            reconciler,
            set,
            promoted,
            ..
        } = *self;
        let set_aside = set.ordinals.as_ref().and_then(|ordinals| ordinals.set_aside.as_ref());
        if !has_wrong_revision && set_aside.is_none() {
            return Ok(None);
        }
        if set.capacity.readiness == Readiness::GenerationNotObserved {
            return Ok(Some("its controller has yet to look at it".into()));
        }
        // With no pods, the controller would make the template current again as soon as it was put back.
        let is_empty = set.capacity.size == 0;
        if is_empty && set.digest == *promoted {
            return Ok(None);
        }
        if self.canary.suspended {
            return Ok(Some(
                "its pods go back to the promoted revision once the Canary is resumed".into(),
            ));
        }
        // An old record would take a revision that has since been promoted for one that never passed.
        reconciler.confirm_canary(self.canary).await?;
        let live = reconciler.confirmed(self.observed).await?.unwrap_or_default();
        let Some(template) = self.template_of(promoted).await? else {
            if !self.is_restore {
                // There is nothing to go back to, so the release reports the revision that the controller has made
                // current.
                return match set_aside {
                    Some(_) => self
                        .steer(&live, None, 0, None)
                        .await
                        .map(|()| Some("it cannot go back".into())),
                    None => Ok(None),
                };
            }
            return Ok(Some(format!(
                "ControllerRevision {promoted} is missing; to take its template as promoted, remove the Canary's \
                 annotation {}",
                serin_api::CHECKPOINT
            )));
        };
        let to_promoted = revert::patch(set.kind, &live, template);
        let to_all_pods = partition::update_pods(set, &self.canary.owner.name, set.capacity.size);
        let is_repaired = set.revision.as_ref() == Some(promoted);
        match (to_promoted, set_aside) {
            // Another cluster may have another name for the same template.
            (None, None) => return Ok(None),
            (None, Some(_)) if is_empty => return Ok(None),
            // An upgrade with no pods running may have migrated their data, which the promoted revision must not then
            // run on.
            (Some(_), Some(revision)) if is_empty && set.digest != *revision => {
                self.steer(&live, None, 0, None).await?
            }
            // This write leaves the template alone, or the release would for a moment take the promoted one for the
            // user's.
            (Some(_), Some(revision)) if set.has_update() && (set.digest == *revision || is_repaired) => {
                self.steer(&live, None, 0, None).await?;
            }
            (Some(patch), _) => {
                self.steer(&live, Some(patch), set.capacity.size, Some(&set.digest))
                    .await?
            }
            (None, Some(_)) if set.has_update() && to_all_pods.is_some() => {
                self.steer(&live, None, set.capacity.size, set_aside).await?;
            }
            (None, Some(_)) if set.has_update() => self.delete_idle_outdated_pods(&live).await?,
            (None, Some(_)) if !self.puts_back => self.steer(&live, None, 0, None).await?,
            (None, Some(revision)) => {
                let template = self.template_of(revision).await?;
                let patch = template.and_then(|template| revert::patch(set.kind, &live, template));
                let set_aside = if patch.is_some() { set_aside } else { None };
                self.steer(&live, patch, 0, set_aside).await?;
            }
        }
        Ok(Some("its pods are going back to the promoted revision".into()))
    }

    /// Patches the template, gives it to `updated_pods` pods, and notes which one is to be put back.
    async fn steer(
        &self,
        live: &Value,
        template: Option<Value>,
        updated_pods: u32,
        set_aside: Option<&Revision>,
    ) -> Result<(), ApiError> {
        let mut patch = partition::update_pods(self.set, &self.canary.owner.name, updated_pods).unwrap_or_default();
        if let Some(mut template) = template {
            patch["spec"]["template"] = template["spec"]["template"].take();
        }
        patch["metadata"]["annotations"][partition::SET_ASIDE] = json!(set_aside);
        self.reconciler
            .api
            .patch(&self.observed.address, live, patch)
            .await
            .map(drop)
    }

    /// The template of `revision`, from our history or else from the controller's.
    async fn template_of(&self, revision: &Revision) -> Result<Option<Value>, ApiError> {
        let get = async |name: &str| {
            or_null(
                self.reconciler
                    .api
                    .call(Call::Get(self.reconciler.name.sibling(Kind::CONTROLLER_REVISION, name)))
                    .await,
            )
        };
        let history = History {
            owner: &self.canary.owner,
            target: &self.observed.address.name.name,
        };
        let entry = get(&history.name(revision)).await?;
        if let Some(template) = history::template(&entry)
            && history.revision_in(&entry).is_some()
        {
            return Ok(Some(template.clone()));
        }
        Ok(revert::controllers_template(&get(revision.as_str()).await?))
    }

    /// The controller would wait for ever for a pod that cannot become ready.
    async fn delete_idle_outdated_pods(&self, live: &Value) -> Result<(), ApiError> {
        let pods = stateful_pods::list(self.reconciler, live).await?;
        if let Replacement::Delete(idle) = partition::replacement(self.set, &pods) {
            for pod in idle {
                let Some(name) = Name::of(pod) else { continue };
                self.reconciler.api.delete(name.at(Kind::POD), pod).await?;
            }
        }
        Ok(())
    }
}
