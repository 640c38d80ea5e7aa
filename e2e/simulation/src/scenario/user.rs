//! What a user can do. An act on something that does not exist does nothing.

use std::time::Duration;

use serde_json::{Value, json};
use serin_api::{Action, Kind, REQUEST, apply_patch, crd, merge_patch, without_nulls};
use serin_promises::Side;
use serin_runtime::Call;
use tokio::time::Instant;

use super::{App, FIRST_CONFIG, FIRST_IMAGE, Routing};
use crate::{
    checks::{applies, stage_name},
    faults::{Fault, ScriptedFault},
    model::{
        admission::Admission,
        jobs::JOBS,
        objects::{
            CANARY_SERVICE, CONFIG_NAME, FREEZE, HTTP_ROUTE, POOL, PRIMARY, ROLLOUT, ROUTE, WEB, address_of, deletion,
            items, text,
        },
        policies::Refusal,
    },
    world::{World, Writer},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Act {
    SetImage(String),
    /// The whole workload with this image, which sets its replicas and its partition too, and creates it if need be.
    Apply(String),
    /// Sets a StatefulSet's replicas.
    Scale(u32),
    /// Sets the content of the user's ConfigMap or Secret.
    Configure(String),
    /// The same, and no pod is ready with the content that it replaces. Only scripted tests do this.
    Rotate(String),
    ChangeInterval,
    ToggleRevert,
    /// Makes the Canary's spec invalid.
    BreakSpec,
    /// Makes it valid again.
    MendSpec,
    Suspend,
    Resume,
    DeletePrimary,
    DeleteTarget,
    DeleteService(&'static str),
    DeleteRoute,
    /// Gives the canary this weight, as someone with `kubectl edit` might.
    EditRoute(u32),
    /// Points the main Service at the target, as applying the user's own manifest does.
    ResetSelector,
    /// Applies the user's own Service, route and autoscaler again, the last with this maximum.
    ApplyOthers(u32),
    DeleteHistory,
    DeleteCanary,
    DeleteCanaryInForeground,
    CreateCanary,
    Evict(Side, usize),
    /// Gives several applications these images at one instant.
    Sync(Vec<(&'static str, String)>),
    DeleteRollout,
    CreateRollout,
    Freeze,
    Unfreeze,
    /// Asks for something by annotation, about the revision that the status names.
    Request(Action),
    /// The same about the promoted revision, as by someone who has not seen that a newer one is under way.
    OutdatedRequest(Action),
    /// Relabels the Canary for the other shard.
    MoveShard,
    /// The operator's calls about this kind are refused for so long.
    SetPolicy(Refusal, Kind, Duration),
    /// The API server cannot reach the webhook for so long.
    CutOffWebhook(Duration),
    /// Delays one kind's watch events for so long. This and the acts below inject a fault at an exact point in a script.
    DelayWatch(Kind, Duration),
    /// The same for the process that is not in charge.
    DelayStandbysWatch(Kind, Duration),
    /// The next event of this kind breaks its watch.
    BreakWatch(Kind),
    /// The next list of this kind hangs for so long.
    HangList(Kind, Duration),
    /// Every round of checks panics from now on.
    BreakChecks,
    /// Merges this JSON into the state in the Canary's status.
    EditState(&'static str),
    /// Crashes the process that is in charge, and restarts it after so long.
    Crash(Duration),
    /// Freezes that process for so long.
    FreezeProcess(Duration),
    /// Lets so many more writes through, and crashes the operator for this long after the next one.
    CrashAfter(u32, Duration),
    /// The next call with this verb and kind fails, and takes effect this much later.
    DelayCall(&'static str, Kind, Duration),
    /// Every call about this kind fails for so long.
    Refuse(Kind, Duration),
    /// Every call fails for so long.
    Outage(Duration),
    /// The next call with this verb and kind is answered this much later.
    DelayReply(&'static str, Kind, Duration),
}

impl World {
    /// Applies all but `web`'s Canary.
    pub fn install_app(&mut self) {
        let app = self.app.clone();
        if app.has_config {
            self.act(&Act::Configure(FIRST_CONFIG.into()));
        }
        self.act(&Act::Apply(FIRST_IMAGE.into()));
        if app.has_service {
            self.create(Kind::SERVICE, WEB, app.service());
        }
        if app.has_autoscaler {
            self.create(app.autoscaler_kind(), WEB, app.autoscaler());
        }
        if app.routing == Routing::UsersRoute {
            self.create(HTTP_ROUTE, WEB, app.http_route());
        }
        if app.has_jobs {
            JOBS.iter()
                .for_each(|name| self.create(Kind::CRON_JOB, name, app.cron_job(name)));
        }
        if app.group_fixture.is_some() {
            self.install_neighbours();
        }
    }

    pub fn act(&mut self, act: &Act) {
        let in_charge = self.process_in_charge().unwrap_or(0);
        match act {
            Act::SetImage(image) => self.patch(
                self.app.kind(),
                WEB,
                json!({"spec": {"template": self.app.template(image)}}),
            ),
            Act::Apply(image) => {
                let mut workload = self.app.workload(image);
                // It drops the selector that keeps a DaemonSet off, as `kubectl replace` does.
                workload["spec"]["template"]["spec"]["nodeSelector"] = Value::Null;
                self.apply(self.app.kind(), WEB, workload);
            }
            Act::Scale(replicas) => self.patch(Kind::STATEFUL_SET, WEB, json!({"spec": {"replicas": replicas}})),
            Act::Configure(content) => self.apply(
                self.app.config_kind(),
                CONFIG_NAME,
                json!({"data": {"content": content}}),
            ),
            Act::Rotate(content) => {
                self.revoke_config();
                self.act(&Act::Configure(content.clone()));
            }
            Act::ChangeInterval => self.edit_spec(|app| app.interval_seconds += 5),
            Act::ToggleRevert => self.edit_spec(|app| app.reverts = !app.reverts),
            Act::BreakSpec => self.edit_spec(|app| app.is_invalid = true),
            Act::MendSpec => self.edit_spec(|app| app.is_invalid = false),
            Act::Suspend => self.edit_spec(|app| app.is_suspended = true),
            Act::Resume => self.edit_spec(|app| app.is_suspended = false),
            Act::DeletePrimary => self.delete(self.app.kind(), PRIMARY),
            Act::DeleteTarget => self.delete(self.app.kind(), WEB),
            Act::DeleteService(name) => self.delete(Kind::SERVICE, name),
            Act::DeleteRoute => self.delete(ROUTE, WEB),
            // The route has been handed back, and the Services of the sides are being deleted.
            Act::EditRoute(_)
                if self
                    .storage
                    .canary()
                    .is_none_or(|canary| stage_name(canary) == "Terminating") => {}
            Act::EditRoute(weight) => {
                let backend = |name, weight| json!({"name": name, "port": 80, "weight": weight});
                let services = [backend(PRIMARY, 100 - weight), backend(CANARY_SERVICE, *weight)];
                self.patch(ROUTE, WEB, json!({"spec": {"weighted": {"services": services}}}));
            }
            Act::ResetSelector => self.patch(
                Kind::SERVICE,
                WEB,
                json!({"spec": {"selector": {"app": WEB, POOL: null}}}),
            ),
            Act::ApplyOthers(max_replicas) => {
                self.app.max_replicas = *max_replicas;
                if self.app.has_service {
                    self.act(&Act::ResetSelector);
                }
                self.patch(HTTP_ROUTE, WEB, self.app.http_route());
                self.patch(self.app.autoscaler_kind(), WEB, self.app.autoscaler());
            }
            Act::DeleteHistory => {
                let names = Vec::from_iter(self.storage.history().map(|(name, _)| name.clone()));
                names
                    .iter()
                    .for_each(|name| self.delete(Kind::CONTROLLER_REVISION, name));
            }
            Act::DeleteCanary => self.delete(crd::CANARY, WEB),
            Act::DeleteCanaryInForeground => self.delete_canary_in_foreground(),
            Act::CreateCanary => {
                let canary = json!({"metadata": {"labels": self.app.canary_labels()}, "spec": self.app.canary_spec()});
                self.create(crd::CANARY, WEB, without_nulls(&canary));
            }
            Act::Evict(_, index) if self.app.kind() == Kind::STATEFUL_SET => self.evict_stateful_set_pod(*index),
            Act::Evict(side, pods) => self.evict(*side, *pods),
            Act::Sync(images) => self.sync(images),
            Act::DeleteRollout => self.delete(crd::ROLLOUT, ROLLOUT),
            Act::CreateRollout => self.create_rollout(),
            Act::Request(action) => self.request(*action, "lastAppliedSpec"),
            Act::OutdatedRequest(action) => self.request(*action, "lastPromotedSpec"),
            Act::MoveShard => {
                self.app.is_in_second_shard = !self.app.is_in_second_shard;
                self.patch(
                    crd::CANARY,
                    WEB,
                    json!({"metadata": {"labels": self.app.canary_labels()}}),
                );
            }
            Act::SetPolicy(refusal, kind, span) => self.refuse(*refusal, *kind, *span),
            Act::CutOffWebhook(span) => {
                self.webhook_down_until = self.webhook_down_until.max(Instant::now() + *span);
                self.last_activity = self.last_activity.max(self.webhook_down_until);
            }
            Act::Freeze => self.create(crd::FREEZE, FREEZE, json!({"spec": {}})),
            Act::Unfreeze => self.delete(crd::FREEZE, FREEZE),
            Act::CrashAfter(writes, downtime) => self.network.crash_after = Some((*writes, *downtime)),
            Act::DelayWatch(kind, span) => self.delay_watch(in_charge, *kind, *span),
            Act::DelayStandbysWatch(kind, span) => self.delay_watch(1 - in_charge, *kind, *span),
            Act::BreakWatch(kind) => self.network.broken_watch = Some(*kind),
            Act::HangList(kind, span) => self.network.hung_list = Some((*kind, *span)),
            Act::EditState(patch) => {
                let Some(mut canary) = self.storage.canary().cloned() else {
                    return;
                };
                let patch = serde_json::from_str(patch).expect("the patch is JSON");
                apply_patch(&mut canary["status"]["release"]["state"], patch);
                self.call_or_panic(Writer::User, Call::PutStatus(address_of(crd::CANARY, WEB), canary));
            }
            Act::BreakChecks => self.hook_servers.are_checks_broken = true,
            Act::Crash(downtime) => self.crash(in_charge, *downtime),
            Act::FreezeProcess(span) => self.freeze(in_charge, *span),
            Act::DelayCall(verb, kind, span) => {
                self.network.scripted = Some(ScriptedFault {
                    fault: Fault::LateWrite,
                    call: (verb, *kind),
                    span: *span,
                })
            }
            Act::DelayReply(verb, kind, span) => {
                self.network.scripted = Some(ScriptedFault {
                    fault: Fault::SlowReply,
                    call: (verb, *kind),
                    span: *span,
                })
            }
            Act::Outage(span) => self.network.down_until = Some(self.note_activity_for(*span)),
            Act::Refuse(kind, span) => self.network.refused = Some((*kind, self.note_activity_for(*span))),
        }
    }

    /// Asks for `action` on the revision in this `field` of the status.
    fn request(&mut self, action: Action, field: &str) {
        let Some(canary) = self.storage.canary() else { return };
        let revision = text(&canary["status"][field]);
        // The last word makes each text a new one.
        let request = format!("{} {revision} #{}", action.as_str(), self.storage.version());
        self.patch(
            crd::CANARY,
            WEB,
            json!({"metadata": {"annotations": {REQUEST: request}}}),
        );
    }

    fn edit_spec(&mut self, edit: impl FnOnce(&mut App)) {
        edit(&mut self.app);
        let mut spec = self.app.canary_spec();
        // The default is left out of the manifest, and a patch needs a null for that.
        spec["revertOnDeletion"] = spec["revertOnDeletion"].clone();
        self.patch(crd::CANARY, WEB, json!({"spec": spec}));
    }

    fn delete_canary_in_foreground(&mut self) {
        let Some(canary) = self.storage.canary() else { return };
        let finalizers = [items(&canary["metadata"]["finalizers"]), &[json!("foregroundDeletion")]].concat();
        self.patch(crd::CANARY, WEB, json!({"metadata": {"finalizers": finalizers}}));
        self.delete(crd::CANARY, WEB);
    }

    fn apply(&mut self, kind: Kind, name: &str, object: Value) {
        self.patch(kind, name, object.clone());
        self.create(kind, name, without_nulls(&object));
    }

    pub(super) fn create(&mut self, kind: Kind, name: &str, object: Value) {
        if self.storage.get(kind, name).is_none() {
            self.call_or_panic(Writer::User, Call::Create(address_of(kind, name), object));
        }
    }

    pub(super) fn patch(&mut self, kind: Kind, name: &str, patch: Value) {
        let Some(old) = self.storage.get(kind, name).cloned() else {
            return;
        };
        let mut new = Value::clone(&old);
        apply_patch(&mut new, patch);
        let admission = self.admit(kind, &old, &mut new);
        let Some(patch) = merge_patch(&old, &new).filter(|_| admission != Admission::Refused) else {
            return;
        };
        if admission == Admission::Unreviewed && kind == self.app.kind() && self.app.webhook_fails_open {
            self.safety.expect_unheld_edit();
        }
        let before = self.safety.last().clone();
        self.call_or_panic(Writer::User, Call::Patch(address_of(kind, name), patch));
        if name == WEB
            && admission != Admission::Unreviewed
            && let Err(breach) = applies::check(self, kind, &old, &before)
        {
            self.fail(breach);
        }
    }

    fn delete(&mut self, kind: Kind, name: &str) {
        if let Some(call) = self.storage.get(kind, name).map(|object| deletion(kind, object)) {
            self.call_or_panic(Writer::User, call);
        }
    }
}
