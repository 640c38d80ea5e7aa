//! A group promotes all of its members or none, and `--max-concurrent-releases` (the cap) is never exceeded.

use std::{collections::BTreeMap, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use serin_api::{Kind, crd};
use serin_promises::Side;
use serin_release::{Cause, Ending, GroupStage, GroupState, Outcome, Stage, WaitReason};
use tokio::time::Instant;

use super::{CheckResult, in_place, require, rest, stage_name, stored::State, stored_state};
use crate::{
    coverage::Coverage,
    model::{
        objects::{FREEZE, ROLLOUT, WEB, items, text},
        storage::{Change, Storage},
    },
    scenario::{App, Defect, GroupFixture, ROUNDS, Version},
    world::World,
};

/// Far more rounds than an analysis takes, under any fault.
const STUCK_AFTER: u32 = 100;

/// How long a release that has been given a slot may take to store that.
const TIME_TO_STORE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct GroupChecks {
    /// The rounds of checks that each application has passed in its current run.
    rounds: BTreeMap<String, u32>,
    /// The uid and run of each participant that a commit has named.
    committed: Vec<(String, u32)>,
    /// Those of them that a deleted Rollout did not wait for, since they could not act.
    given_up: Vec<(String, u32)>,
    /// When each member last joined a release that was under way.
    joined_at: BTreeMap<String, Instant>,
}

impl GroupChecks {
    pub fn passed_round(&mut self, name: &str) {
        *self.rounds.entry(name.to_owned()).or_default() += 1;
    }

    /// Whether some run has passed more than [`STUCK_AFTER`] rounds. If so, the counts are reset.
    pub fn is_stuck(&mut self) -> bool {
        let is_stuck = self.rounds.values().any(|rounds| *rounds > STUCK_AFTER);
        if is_stuck {
            // Reset every count, since the other runs were waiting for the same thing.
            self.rounds
                .values_mut()
                .for_each(|rounds| *rounds = ROUNDS.min(*rounds));
        }
        is_stuck
    }

    pub fn check(&mut self, app: &App, change: &Change, storage: &Storage, coverage: &mut Coverage) -> CheckResult {
        let Some((group_fixture, before)) = app.group_fixture.zip(change.before.as_deref()) else {
            return Ok(());
        };
        match change.kind {
            crd::ROLLOUT => self.check_group(app, &group_of(before), &group_of(&change.object), storage, coverage),
            crd::CANARY => self.check_member(group_fixture, change, &stored_state(before), storage, coverage),
            _ => Ok(()),
        }
    }

    fn check_group(
        &mut self,
        app: &App,
        old: &GroupState,
        new: &GroupState,
        storage: &Storage,
        coverage: &mut Coverage,
    ) -> CheckResult {
        if old.is_under_way() {
            let joined = new
                .participant_names()
                .filter(|name| old.participant_names().all(|it| it != *name));
            self.joined_at
                .extend(joined.map(|name| (name.to_owned(), Instant::now())));
        }
        if std::mem::discriminant(&old.stage) == std::mem::discriminant(&new.stage) {
            return Ok(());
        }
        match &new.stage {
            GroupStage::Resting { ending } => coverage.count("endings of a Rollout", ending),
            stage => coverage.count("stages of a Rollout", stage),
        }
        let is_deleted = storage
            .get(crd::ROLLOUT, ROLLOUT)
            .is_none_or(|it| it["metadata"]["deletionTimestamp"].is_string());
        let cannot_act = app.is_suspended || storage.canary().and_then(rest::blocked_by).is_some();
        if matches!(old.stage, GroupStage::Promoting { .. }) && is_deleted && cannot_act {
            let web = old.participants.iter().filter(|it| it.name == WEB);
            self.given_up.extend(web.map(|it| (it.uid.clone(), it.run_id.run)));
        }
        match (&old.stage, &new.stage) {
            (GroupStage::Promoting { .. }, GroupStage::RollingBack { .. }) => Err("a commit was taken back".into()),
            (_, GroupStage::Promoting { .. }) => new.participants.iter().try_for_each(|participant| {
                self.committed.push((participant.uid.clone(), participant.run_id.run));
                let has_passed = self.rounds.get(&participant.name) >= Some(&ROUNDS)
                    || (participant.name == WEB && app.skips_analysis);
                require(has_passed, || {
                    format!("the Rollout committed, and {} has not passed (P2)", participant.name)
                })
            }),
            (GroupStage::Gathering { .. }, GroupStage::Analysing { .. }) => {
                self.check_cap(app.group_fixture, &Vec::from_iter(new.participant_names()), storage)
            }
            _ => Ok(()),
        }
    }

    fn check_member(
        &mut self,
        group_fixture: GroupFixture,
        change: &Change,
        old: &State,
        storage: &Storage,
        coverage: &mut Coverage,
    ) -> CheckResult {
        let (name, new) = (change.name.as_str(), stored_state(&change.object));
        if new.runs != old.runs {
            self.rounds.remove(name);
        }
        if old.vote.is_some() && new.vote.as_ref().is_some_and(|it| it.abort_vote.is_some()) {
            coverage.count_named("members", "objected after they had passed");
        }
        let is_member = group_fixture.members().any(|(member, _)| member == name);
        let starts = new.is_under_test() && (!old.is_under_test() || new.runs != old.runs);
        if starts && !is_member {
            self.check_cap(Some(group_fixture), &[name], storage)?;
        }
        let (Stage::Analysing { .. }, Some(run)) = (&old.stage, &old.run) else {
            return Ok(());
        };
        let id = (text(&change.object["metadata"]["uid"]).to_owned(), run.number);
        let is_committed = self.committed.contains(&id);
        match &new.stage {
            Stage::Promoting { .. } if old.vote.is_some() => require(is_committed, || {
                format!("{name} is promoted, and its Rollout has not committed to that")
            }),
            // After a commit, a member may roll back only if it has tried to promote and could not.
            Stage::Withdrawing { ending, .. } if is_committed && Outcome::from(ending) != Outcome::Promoted => {
                let has_tried = change.object["status"]["release"]["state"]["calledOff"] == run.revision.as_str();
                require(
                    has_tried || self.given_up.contains(&id) || *ending == Ending::Failed(Cause::Bypassed),
                    || format!("{name} rolls back, although its Rollout has committed"),
                )
            }
            _ => Ok(()),
        }
    }

    fn check_cap(&self, group_fixture: Option<GroupFixture>, entering: &[&str], storage: &Storage) -> CheckResult {
        // A member that joins late does not ask, and may have come just after `entering` was given its slots.
        let has_just_joined = |name: &str| self.joined_at.get(name).is_some_and(|at| at.elapsed() < TIME_TO_STORE);
        let others = storage
            .of_kind(crd::CANARY)
            .filter(|(name, _)| !entering.contains(&name.as_str()) && !has_just_joined(name));
        let running = others
            .filter(|(_, canary)| stored_state(canary).is_under_test())
            .count();
        let cap = group_fixture.map_or(0, |group_fixture| group_fixture.cap);
        let has_begun = |name: &&str| {
            storage
                .get(crd::CANARY, name)
                .is_some_and(|it| stored_state(it).is_under_test())
        };
        let joins_one_that_began_alone = entering.len() > 1 && entering.iter().any(has_begun);
        require(
            cap == 0 || joins_one_that_began_alone || running == 0 || running + entering.len() <= cap,
            || format!("{entering:?} began beside {running} others, under a cap of {cap}"),
        )
    }
}

/// What each member's stable side runs.
pub(crate) fn promoted(world: &World) -> Vec<Option<Version>> {
    members(world).map(|name| version(world, name, Side::Stable)).collect()
}

/// After one `Act::Sync` that began and ended at rest: every member runs what was applied, or each runs what it did `before`.
pub(crate) fn all_or_nothing(world: &World, before: &[Option<Version>]) -> CheckResult {
    let now = promoted(world);
    let applied = Vec::from_iter(members(world).map(|it| version(world, it, Side::Candidate)));
    let is_sound =
        applied.iter().flatten().all(Version::is_sound) && !before.iter().flatten().any(|it| it.has(Defect::Vetoed));
    // A Canary outside the group counts too, since it keeps its slot.
    let is_stalled = GroupFixture::all_apps()
        .iter()
        .any(|name| has_stalled(&world.storage, name));
    require(now == applied || (now == before && !is_sound) || is_stalled, || {
        format!("the members went from {before:?} to {now:?}, where {applied:?} was applied")
    })
}

/// Whether there is a group, and it has no reason to wait.
pub(crate) fn group_can_release(world: &World) -> bool {
    world.storage.get(crd::ROLLOUT, ROLLOUT).is_some() && !has_reason_to_wait(world)
}

/// P4 (nothing hangs in silence) for the group and every Canary: all have ended, unless they wait because of something
/// that the user did.
pub(crate) fn at_rest(world: &World) -> CheckResult {
    if world.app.group_fixture.is_none() || has_reason_to_wait(world) {
        return Ok(());
    }
    for (name, canary) in world.storage.of_kind(crd::CANARY) {
        require(stage_name(canary) == "Resting", || {
            format!("{name} is left in {} (P4)", stage_name(canary))
        })?;
    }
    let Some(group) = world.storage.get(crd::ROLLOUT, ROLLOUT) else {
        return Ok(());
    };
    let is_over = matches!(group_of(group).stage, GroupStage::Resting { .. });
    require(is_over && items(&group["metadata"]["finalizers"]).is_empty(), || {
        format!("the Rollout is left with {} (P4)", group["status"]["message"])
    })
}

pub(crate) fn has_reason_to_wait(world: &World) -> bool {
    let storage = &world.storage;
    let waits_or_is_blocked = |canary: &Value| {
        let is_own = |on: &WaitReason| {
            !matches!(
                on,
                WaitReason::Schedule(_) | WaitReason::Wave(_) | WaitReason::Verdict(_)
            )
        };
        stored_state(canary).wait.is_some_and(|wait| is_own(&wait.on)) || rest::blocked_by(canary).is_some()
    };
    storage.get(crd::FREEZE, FREEZE).is_some()
        || world.app.is_suspended
        || storage.canary().is_none_or(waits_or_is_blocked)
        || in_place::lacks_pods(storage)
        || GroupFixture::all_apps().iter().any(|name| has_stalled(storage, name))
}

fn has_stalled(storage: &Storage, name: &str) -> bool {
    storage
        .get(crd::CANARY, name)
        .is_some_and(|canary| stage_name(canary) == "Stalled")
}

fn members(world: &World) -> impl Iterator<Item = &'static str> {
    world
        .app
        .group_fixture
        .into_iter()
        .flat_map(GroupFixture::members)
        .map(|(name, _)| name)
}

fn version(world: &World, name: &str, side: Side) -> Option<Version> {
    if name == WEB {
        return rest::version_of(world, side);
    }
    let name = if side == Side::Stable {
        format!("{name}-primary")
    } else {
        name.to_owned()
    };
    Some(Version::image_of(
        &world.storage.get(Kind::DEPLOYMENT, &name)?["spec"]["template"],
    ))
}

fn group_of(group: &Value) -> GroupState {
    group
        .pointer("/status/release/state")
        .map(|it| GroupState::deserialize(it).expect("a state"))
        .unwrap_or_default()
}

/// Whether `images` give some member a version to release.
pub(crate) fn has_new_version(world: &World, images: &[(&str, String)]) -> bool {
    let has = |name, side, image: &String| version(world, name, side).is_some_and(|it| it.image == *image);
    let is_new = |name, image| !has(name, Side::Stable, image) && !has(name, Side::Candidate, image);
    images
        .iter()
        .any(|(name, image)| members(world).any(|it| it == *name) && is_new(name, image))
}
