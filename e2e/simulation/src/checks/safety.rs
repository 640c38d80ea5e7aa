//! P1 to P3: no dropped request, no promotion without analysis, and the last healthy copy keeps running. The monitor is
//! given the cluster's real state after each change, not the operator's cache.

mod hand_back;
mod rotation;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::Value;
use serin_api::{Kind, crd};
use serin_models::keda;
use serin_promises::{Breach, Monitor, Pods, Pool, Side, TrafficAndPods, Violation};
use serin_release::Stage;

use self::{hand_back::HandBack, rotation::Rotations};
use super::{
    CheckResult, in_place::InPlaceChecks, require, stage_name, stored_state, unseen_config_edits::UnseenConfigEdits,
};
use crate::{
    excuses::Excuse,
    model::{
        objects::{Counts, POOL, PRIMARY, ROUTE, WEB, items, strategy_of},
        storage::{Change, Storage},
    },
    scenario::{App, DRAIN, Defect, ROUNDS, Routing, Version},
    world::Writer,
};

pub(crate) struct Safety {
    app: App,
    monitor: Monitor<Version>,
    in_place_checks: InPlaceChecks,
    /// Traffic and pods after the last change.
    last: TrafficAndPods<Version>,
    /// The rounds of checks that pods of each version have passed in the current run.
    rounds: BTreeMap<Version, u32>,
    /// The revisions that a person has asked to promote.
    forced: Vec<String>,
    unseen_config_edits: UnseenConfigEdits,
    rotations: Rotations,
    hand_back: HandBack,
    canaries: u32,
    /// Whether the garbage collector has yet to delete objects of an earlier Canary.
    has_leftovers: bool,
    /// Whether the operator has sent traffic to this target since it last had no pods. If so, it must hold any edit.
    target_is_under_test: bool,
    /// Whether the Canary's deletion has had `revertOnDeletion: false`, or has lost its target. Neither can be undone.
    has_no_hand_back: bool,
    /// Whether `revertOnDeletion` has been turned on, and something that serves has yet to lose its owner reference.
    awaits_owner_removal: bool,
    /// Whether pods that their user started have done the work of some of the primary's.
    users_pods_replaced_primarys: bool,

    /// Whether the primary's autoscaler had yet to catch up with the load when the latest run began.
    began_undersized: bool,
    /// Until when the primary was forbidden for most of its deadline, if that was in the latest run or hand-back.
    primary_unwritable_until: Option<Duration>,
}

impl Safety {
    pub fn new(app: &App) -> Self {
        let mut monitor = Monitor::new(if app.routing.has_services() {
            DRAIN
        } else {
            Duration::ZERO
        });
        let is_sized_by_share = app.has_autoscaler || app.ceiling.is_some() || app.routing.shares_replicas();
        monitor.set_full_size(is_sized_by_share.then_some(app.replicas));
        Self {
            app: app.clone(),
            monitor,
            in_place_checks: InPlaceChecks::default(),
            last: TrafficAndPods::default(),
            rounds: BTreeMap::new(),
            forced: Vec::new(),
            unseen_config_edits: UnseenConfigEdits::default(),
            hand_back: HandBack::default(),
            rotations: Rotations::default(),
            canaries: 0,
            has_leftovers: false,
            target_is_under_test: false,
            has_no_hand_back: false,
            awaits_owner_removal: false,
            users_pods_replaced_primarys: false,

            began_undersized: false,
            primary_unwritable_until: None,
        }
    }

    pub fn passed_round(&mut self, version: Version) {
        let rounds = self.rounds.entry(version.clone()).or_default();
        *rounds += 1;
        if *rounds >= ROUNDS {
            self.in_place_checks.monitor.passed(version.clone());
            self.monitor.passed(version);
        }
    }

    /// Notes that a person has asked to promote `revision`, which then needs no analysis.
    pub fn force(&mut self, revision: &str) {
        self.forced.push(revision.to_owned());
        self.in_place_checks.force(revision);
    }

    /// Notes that the next edit of the target gets past a webhook that is down, as its user has allowed.
    pub fn expect_unheld_edit(&mut self) {
        self.target_is_under_test = false;
    }

    pub fn expect_unwritable_primary(&mut self, until: Duration) {
        self.primary_unwritable_until = Some(until);
    }

    /// A later Canary starts from a target that an earlier one has scaled, and so knows nothing of the app's size.
    pub fn is_first_canary(&self) -> bool {
        self.canaries <= 1
    }

    /// Traffic and pods as they are.
    pub fn last(&self) -> &TrafficAndPods<Version> {
        &self.last
    }

    pub fn check(
        &mut self,
        by: Writer,
        change: &Change,
        storage: &Storage,
        at: Duration,
        excuses: &mut Vec<Excuse>,
    ) -> CheckResult {
        let runs = |canary: &Value| canary["status"]["release"]["state"]["runs"].as_u64();
        if change.kind == crd::CANARY && change.before.as_deref().and_then(runs) != storage.canary().and_then(runs) {
            self.rounds.values_mut().for_each(|rounds| *rounds = 0);
            self.primary_unwritable_until = None;
        }
        if change.kind == crd::CANARY {
            // A run gets its size as it leaves the queue, which it need not have entered.
            let is_new_run = change.before.as_deref().and_then(runs) != storage.canary().and_then(runs);
            if is_new_run || change.before.as_deref().map(stage_name) == Some("Queued") {
                self.began_undersized = self.app.has_autoscaler && self.last.stable.wanted < self.app.replicas;
            }
            if change.before.as_deref().map(stage_name) == Some("Resting") {
                self.primary_unwritable_until.take_if(|until| *until < at);
            }
        }
        if self.app.skips_analysis
            && let Some(set) = storage.stateful_set()
        {
            self.in_place_checks
                .monitor
                .passed(Version::image_of(&set["spec"]["template"]));
        }
        self.hand_back.check(by, change, storage)?;
        match self.app.routing {
            Routing::InPlace => self.in_place_checks.check(by, change, storage, at, excuses),
            _ => self.check_sides(by, change, storage, at, excuses),
        }
    }

    fn check_sides(
        &mut self,
        by: Writer,
        change: &Change,
        storage: &Storage,
        at: Duration,
        excuses: &mut Vec<Excuse>,
    ) -> CheckResult {
        let workers = (self.app.routing == Routing::Workers).then_some(Pool::Workers);
        let now = TrafficAndPods {
            at,
            pool: workers.or(storage.selects_pool().then_some(Pool::Endpoints)),
            routed: storage.routed_share(),
            service: storage.selected_side(),
            stable: self.pods(Side::Stable, storage),
            candidate: self.pods(Side::Candidate, storage),
        };
        let before = std::mem::replace(&mut self.last, now.clone());
        if change.kind == crd::CANARY && change.before.is_none() {
            // A new Canary initializes again, from whatever the last one left.
            self.has_no_hand_back = false;
            self.canaries += 1;
            self.restart_monitor();
        }
        // Until what that has left is gone and its last writes are made, the application is ending, as its user has asked.
        let is_undecided = storage.canary().is_some_and(|it| it["status"]["release"].is_null());
        let has_leftovers = !self.is_first_canary()
            && (is_undecided || storage.all().any(|(.., it)| belongs_to_earlier_canary(it, storage)));
        if std::mem::replace(&mut self.has_leftovers, has_leftovers) && !has_leftovers {
            self.restart_monitor();
        }
        self.has_no_hand_back |= storage.is_canary_deleted()
            && storage
                .canary()
                .is_some_and(|canary| canary["spec"]["revertOnDeletion"] == false);
        let is_target_deletion = change.kind == self.app.kind() && change.name == WEB && change.is_deletion;
        self.has_no_hand_back |= is_target_deletion && storage.is_canary_deleted();
        let reverts = |canary: &Value| canary["spec"]["revertOnDeletion"] != false;
        self.awaits_owner_removal |= change
            .before
            .as_deref()
            .is_some_and(|was| reverts(&change.object) && !reverts(was));
        let primary = storage.workload(Side::Stable);
        let is_owned_route = |(kind, _, object): (Kind, _, &Arc<Value>)| {
            [Kind::SERVICE, ROUTE].contains(&kind) && belongs_to_canary(object, storage)
        };
        self.awaits_owner_removal = self.awaits_owner_removal
            && (storage.is_canary_deleted()
                || primary.is_none_or(|it| belongs_to_canary(it, storage))
                || storage.all().any(is_owned_route));
        self.unseen_config_edits.observe(change);
        if let Some(rotated) = self.rotations.observe(storage, &before, &now) {
            self.monitor.passed(rotated);
        }
        // With `skipAnalysis`, whatever the user applies counts as analysed.
        if self.app.skips_analysis
            && let Some(target) = storage.workload(Side::Candidate)
            && let Some(version) = Version::of(&target["spec"]["template"], storage)
        {
            self.monitor.passed(version);
        }
        // So does a revision that a person has asked to promote.
        if let Some((primary, version)) = primary.zip(now.stable.version.clone())
            && let Some(revision) =
                primary["spec"]["template"]["metadata"]["annotations"]["serin.dev/revision"].as_str()
            && self.forced.iter().any(|forced| forced == revision)
        {
            self.monitor.passed(version);
        }
        // So does a first primary, even if an earlier Canary has left the main Service pointing at its name.
        if change.name == PRIMARY
            && storage
                .canary()
                .is_some_and(|it| it["status"]["lastPromotedSpec"].is_null())
            && let Some(version) = &now.stable.version
        {
            self.monitor.passed(version.clone());
        }

        let is_target = change.kind == self.app.kind() && change.name == WEB;
        let gained = now.share(Side::Candidate) > before.share(Side::Candidate);
        self.target_is_under_test |= by == Writer::Operator && gained;
        let is_new_target = is_target && change.before.is_none();
        self.target_is_under_test &= !storage.is_canary_deleted() && !is_new_target && now.candidate.wanted > 0;
        let starts_beside_short_primary = before.candidate.wanted == 0 && now.stable.ready < now.stable.wanted;
        let is_scaled_up =
            now.candidate.wanted > before.candidate.wanted && (self.app.has_autoscaler || starts_beside_short_primary);
        let has_users_size = |target: &Value| {
            let ours = &target["metadata"]["annotations"]["serin.dev/sized-to"];
            now.candidate.wanted > 0 && *ours != *now.candidate.wanted.to_string()
        };
        let is_primary_deletion = change.kind == self.app.kind() && change.name == PRIMARY && change.is_deletion;
        let is_unheld = storage
            .target()
            .is_some_and(|it| it["metadata"]["annotations"]["serin.dev/paused-on"].is_null());
        let awaits_run = matches!(
            storage.canary().map(stage_name),
            Some("Resting" | "Queued" | "Starting" | "Analysing")
        );
        let evicts_workers = workers.is_some() && awaits_run && is_unheld && now.stable.ready < before.stable.ready;
        let replaces_primary = is_primary_deletion || evicts_workers || (is_target && now.stable.ready == 0);
        self.users_pods_replaced_primarys |= by == Writer::User
            && self.canaries > 0
            && ((self.app.routing.shares_replicas() && is_new_target)
                || (replaces_primary && storage.workload(Side::Candidate).is_some_and(has_users_size)));
        self.users_pods_replaced_primarys |=
            matches!(by, Writer::User | Writer::Controller) && workers.is_some() && is_scaled_up;
        self.users_pods_replaced_primarys &=
            before.candidate.wanted + now.candidate.wanted > 0 || now.stable.wanted < self.app.replicas;

        let is_first_primary = !self.is_first_canary()
            && storage
                .canary()
                .is_some_and(|it| it["status"]["lastPromotedSpec"].is_null());
        let is_judged = match by {
            _ if has_leftovers => false,
            // An earlier Canary has left the application down, and this one's primary has yet to serve.
            _ if is_primary_deletion
                && is_first_primary
                && now.candidate.wanted == 0
                && !before.has_traffic(Side::Stable) =>
            {
                false
            }
            // The target is the user's again, and an edit that the pause held back rolls out as any other would.
            _ if is_target && storage.canary().map(stage_name) == Some("Terminating") => false,
            // What an earlier Canary left behind is deleted because its user asked for that.
            Writer::Collector if !belongs_to_canary(&change.object, storage) => false,
            // That breaks the promise of a hand-back once, however many objects go.
            Writer::Collector if self.awaits_owner_removal => {
                if !std::mem::replace(&mut self.has_no_hand_back, true) {
                    excuses.push(Excuse::EarlyForegroundDeletion);
                }
                false
            }
            Writer::Operator | Writer::Overtaken { .. } | Writer::Collector => {
                !is_deleted_without_hand_back(storage) && !self.has_no_hand_back
            }
            // A DaemonSet cannot be paused.
            Writer::User if self.app.is_daemon_set => false,
            Writer::User => is_target && self.target_is_under_test && is_edit_of_template(&before, &now),
            Writer::Controller => false,
        };
        if !is_judged {
            self.monitor.accept(now);
            return Ok(());
        }
        let mut violations = self.monitor.observe(now.clone());
        // KEDA stops the pods, so the pause is judged as if it had done that at once.
        if asks_keda_to_stop_target(change) {
            let mut stopped = now.clone();
            stopped.candidate.wanted = 0;
            violations.extend(self.monitor.clone().observe(stopped));
        }
        if before.candidate.version == now.candidate.version {
            violations.retain(|it| !self.is_cut_to_ceiling(it));
        }
        for violation in violations {
            let excuse = self
                .excuse(by, &violation, change, storage)
                .ok_or_else(|| violation.to_string())?;
            excuses.push(excuse);
        }
        let is_outside = |side| {
            storage
                .workload(side)
                .is_some_and(|it| it["spec"]["template"]["metadata"]["labels"][POOL] != WEB)
        };
        require(
            now.pool == before.pool || !storage.selects_pool() || !is_outside(Side::Stable),
            || "the main Service selects a pool that the primary's pods are not in (P1)".to_owned(),
        )?;
        let is_routed_to = storage
            .route_backends()
            .iter()
            .any(|backend| backend["name"] == *change.name);
        require(
            !(change.kind == Kind::SERVICE && change.is_deletion && is_routed_to),
            || format!("Service {} was deleted while the route leads to it (P1)", change.name),
        )
    }

    fn restart_monitor(&mut self) {
        self.monitor = Self::new(&self.app).monitor;
        let is_capped = self.app.ceiling.is_some() && !self.app.has_autoscaler;
        if !self.is_first_canary() && (self.app.routing.shares_replicas() || is_capped) {
            self.monitor.set_full_size(Some(1));
        }
    }

    /// Whether only pods above `maxCanaryReplicas` have gone from a canary, which keeps enough for its share. Their user
    /// has started them, and has also asked for that.
    fn is_cut_to_ceiling(&self, violation: &Violation<Version>) -> bool {
        let is_under_traffic = violation.breach == Breach::Undrained { quiet_for: None };
        let (pods, share) = (self.last.candidate.wanted, u32::from(self.last.share(Side::Candidate)));
        let has_enough = pods * 100 >= self.app.replicas * share;
        violation.side == Side::Candidate
            && is_under_traffic
            && self.app.ceiling.is_some_and(|ceiling| pods >= ceiling)
            && has_enough
    }

    /// Why no operator could have avoided `breach`, if that is so. docs/reliability.md lists these as known gaps.
    fn excuse(&self, by: Writer, violation: &Violation<Version>, change: &Change, storage: &Storage) -> Option<Excuse> {
        let breach = &violation.breach;
        let version = match (breach, by) {
            (Breach::Unanalysed(version), _) => version,
            (
                Breach::TrafficBeforePods { .. } | Breach::Dip { .. } | Breach::LastCopyStopped,
                Writer::Overtaken { on_pods: true, .. },
            ) => {
                return Some(Excuse::PodsChangedAfterCheck);
            }
            (Breach::TrafficBeforePods { needed, .. }, _) if counts_stopping_pods(violation.side, *needed, storage) => {
                return Some(Excuse::PodsChangedAfterCheck);
            }
            (
                Breach::Undrained { .. } | Breach::TrafficBeforePods { .. },
                Writer::Overtaken { on_routes: true, .. },
            ) => {
                return Some(Excuse::RouteChangedAfterCheck);
            }

            (Breach::Dip { .. }, _)
                if storage.canary().map(stage_name) == Some("HandingBack")
                    && self
                        .last
                        .stable
                        .version
                        .as_ref()
                        .is_some_and(|it| it.has(Defect::NeverReadyAsPrimary)) =>
            {
                return Some(Excuse::PrimaryMissedDeadline);
            }
            (Breach::Dip { .. }, _)
                if storage.canary().map(stage_name) == Some("HandingBack")
                    && self.app.has_autoscaler
                    && change.kind == Kind::SERVICE
                    && self.last.stable.wanted == self.app.replicas =>
            {
                return Some(Excuse::HandBackFromGrowingPrimary);
            }
            (Breach::Dip { .. }, _)
                if self.primary_unwritable_until.is_some()
                    && matches!(storage.canary().map(stage_name), Some("Withdrawing" | "HandingBack")) =>
            {
                return Some(Excuse::PrimaryMissedDeadline);
            }
            (Breach::Dip { .. }, _) if self.users_pods_replaced_primarys => {
                return Some(Excuse::UsersPodsStopped);
            }

            (Breach::Dip { .. }, _) if self.app.routing.shares_replicas() && edit_had_reached_pods(change, storage) => {
                return Some(Excuse::EditedPodsStopped);
            }
            (Breach::TrafficBeforePods { .. } | Breach::Dip { .. }, _)
                if self.load_was_underestimated(breach, storage) =>
            {
                return Some(Excuse::LoadUnderestimated);
            }
            _ => return None,
        };
        let was_analysed = |config: &String| {
            self.rounds.contains_key(&Version {
                config: config.clone(),
                ..version.clone()
            })
        };
        self.unseen_config_edits
            .mistaken_for(&version.config)
            .any(was_analysed)
            .then_some(Excuse::UnseenConfigEdit)
    }

    /// Whether the run has enough pods for the load that the primary's autoscaler showed, but the real load is higher.
    fn load_was_underestimated(&self, breach: &Breach<Version>, storage: &Storage) -> bool {
        let state = storage.canary().map(stored_state).unwrap_or_default();
        let (size, reserve) = match (&state.run, &state.stage) {
            (Some(run), _) => (run.size, run.reserve),
            (None, Stage::HandingBack { size }) => (*size, 0),
            (None, _) => return false,
        };
        let shown = size.max(self.last.stable.wanted);
        size < self.app.replicas
            && match *breach {
                Breach::TrafficBeforePods { share, ready, .. } => {
                    let has_followed = self.began_undersized && size == shown;
                    ready * 100 >= size * u32::from(share) && (has_followed || reserve >= self.app.replicas)
                }
                Breach::Dip { left, .. } => self.began_undersized && left >= shown,
                _ => false,
            }
    }

    fn pods(&self, side: Side, storage: &Storage) -> Pods<Version> {
        let Some(workload) = storage.workload(side) else {
            return Pods::default();
        };
        let (spec, last) = (&workload["spec"], &self.last.pods(side).version);
        let version = match side {
            _ if spec["paused"] == true => last.clone(),
            // A copy of config that has gone changes nothing about the pods that have read it.
            Side::Stable => Version::of(&spec["template"], storage).or(last.clone()),
            // Nor does an edit of the user's own config replace any pod.
            Side::Candidate => Some(Version::image_of(&spec["template"])),
        };
        let counts = Counts::of(workload);
        Pods {
            wanted: counts.wanted,
            ready: counts.serving,
            version,
            guaranteed: strategy_of(workload).min_available,
        }
    }
}

/// Whether `side` is a DaemonSet whose status shows the `needed` pods. It counts one as available until it has stopped.
fn counts_stopping_pods(side: Side, needed: u32, storage: &Storage) -> bool {
    storage.workload(side).is_some_and(|it| {
        let available = it["status"]["numberAvailable"].as_u64();
        available >= Some(needed.into()) && available > Some(Counts::of(it).serving.into())
    })
}

fn asks_keda_to_stop_target(change: &Change) -> bool {
    let is_seen = |before: &Value| keda::reacts_to(before, &change.object);
    change.kind == Kind::SCALED_OBJECT
        && change.name == WEB
        && change.before.as_deref().is_some_and(is_seen)
        && keda::paused_at(&change.object) == Some(0)
}

fn is_edit_of_template(before: &TrafficAndPods<Version>, now: &TrafficAndPods<Version>) -> bool {
    now.candidate.version.is_some() && now.candidate.version != before.candidate.version
}

/// Whether the target was not paused before `change`, and has another template than its run.
fn edit_had_reached_pods(change: &Change, storage: &Storage) -> bool {
    let is_target = change.kind == Kind::DEPLOYMENT && change.name == WEB;
    let target = if is_target {
        change.before.as_deref()
    } else {
        storage.target()
    };
    let was_unheld = target.is_some_and(|it| it["spec"]["paused"] != true);
    was_unheld
        && storage
            .canary()
            .map(stored_state)
            .is_some_and(|state| state.run.is_some() && state.is_superseded())
}

fn belongs_to_earlier_canary(object: &Value, storage: &Storage) -> bool {
    let is_webs = |owner: &Value| owner["kind"] == crd::CANARY.name && owner["name"] == WEB;
    items(&object["metadata"]["ownerReferences"]).iter().any(is_webs) && !belongs_to_canary(object, storage)
}

fn belongs_to_canary(object: &Value, storage: &Storage) -> bool {
    let owners = items(&object["metadata"]["ownerReferences"]);
    storage
        .canary()
        .is_some_and(|canary| owners.iter().any(|owner| owner["uid"] == canary["metadata"]["uid"]))
}

/// Whoever deletes the Canary with no hand-back, or with no target to hand back to, has asked for the app to end.
fn is_deleted_without_hand_back(storage: &Storage) -> bool {
    let hands_back = |canary: &Value| {
        let has_finalizer = items(&canary["metadata"]["finalizers"])
            .iter()
            .any(|it| it == "finalizer.flagger.app");
        has_finalizer && canary["spec"]["revertOnDeletion"] != false && storage.workload(Side::Candidate).is_some()
    };
    storage
        .canary()
        .is_none_or(|canary| !canary["metadata"]["deletionTimestamp"].is_null() && !hands_back(canary))
}
