//! The group's side of the two-phase commit, with one function for each stage.

use std::{mem, time::Duration};

use jiff::Timestamp;
use serin_api::GroupPlan;

use super::{GroupEnding, GroupStage, GroupState, GroupWaitReason, MemberFailure, Participant, Progress, RunSummary};
use crate::{Cause, Delay, Limits};

/// How long a wave may take to roll back before the earlier waves roll back regardless.
const WAVE_ROLLBACK_TIMEOUT: Duration = Duration::from_secs(600);

/// More than the longest chain of stages that one observation can justify.
const MAX_STAGES_PER_DECISION: usize = 8;

/// What was read of a group and its members.
#[derive(Clone, Debug)]
pub struct GroupObservation {
    /// When it was read.
    pub now: Timestamp,
    /// The group's name.
    pub name: String,
    /// Its plan, or `None` while it is blocked. Nothing starts or is promoted then, but rollbacks still happen.
    pub plan: Option<GroupPlan>,
    /// Whether it is being deleted.
    pub deleting: bool,
    /// The Canaries that it selects, and those that are participants, by name.
    pub members: Vec<Member>,
    /// What the administrators allow.
    pub limits: Limits,
}

/// A Canary, as its group sees it.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// Its name.
    pub name: String,
    /// Its uid.
    pub uid: String,
    /// Its wave, or `None` if the group no longer selects it.
    pub wave: Option<u32>,
    /// What it has stored.
    pub run_summary: RunSummary,
    /// Whether it is suspended.
    pub is_suspended: bool,
    /// Whether it is blocked, and so may not even see a change.
    pub is_blocked: bool,
    /// Whether what it has stored cannot be read, so that `run_summary` says nothing. It may be anywhere in its run.
    pub is_unreadable: bool,
    /// Whether its status is out of date, so that it may have a change that it has yet to store.
    pub has_stale_status: bool,
    /// Whether it is being deleted.
    pub deleting: bool,
}

impl Member {
    fn cannot_act(&self) -> bool {
        self.is_suspended || self.is_blocked || self.is_unreadable
    }
}

/// The result of [`decide_group`]. There is nothing to write but the state, which the members read.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupDecision {
    /// The state to store.
    pub group_state: GroupState,
    /// The members that it waits for.
    pub awaited: Vec<String>,
    /// What to tell users once it is stored.
    pub events: Vec<GroupEvent>,
    /// When to decide again even if nothing changes.
    pub wake: Option<Timestamp>,
    /// Whether a release starts. Under a cap, that may be stored only once its slots are reserved.
    pub takes_slots: bool,
    /// Whether it commits to promoting. That may be stored only once the participants' votes are confirmed.
    pub commits: bool,
}

/// Something to report to users, once.
#[derive(Clone, Debug, PartialEq)]
pub enum GroupEvent {
    /// A release has taken its slots.
    Started,
    /// These members, which make up this wave, may start.
    Wave(u32, Vec<String>),
    /// Every member has passed. The caller should first confirm that its cached copies of them are current.
    Committed,
    /// A member's promotion has stalled.
    Stalled(MemberFailure),
    /// The members roll back, because of this failure or, with none, to start again.
    RollingBack(Option<MemberFailure>),
    /// The release has ended.
    Ended(GroupEnding),
}

/// Decides a group's next state, from the stored `group_state` and one `observation`.
pub fn decide_group(group_state: &GroupState, observation: &GroupObservation) -> GroupDecision {
    let next = GroupDecision {
        group_state: group_state.clone(),
        awaited: Vec::new(),
        events: Vec::new(),
        wake: None,
        takes_slots: false,
        commits: false,
    };
    let mut builder = GroupDecisionBuilder {
        observation,
        earlier_wait: group_state.wait.clone(),
        next,
    };
    let mut stage = mem::take(&mut builder.next.group_state.stage);
    for _ in 0..MAX_STAGES_PER_DECISION {
        builder.next.group_state.wait = None;
        builder.next.awaited.clear();
        builder.next.wake = None;
        let next = match stage {
            GroupStage::Resting { ending } => builder.resting(ending),
            GroupStage::Gathering {
                arrived, changed, last, ..
            } => builder.gathering(arrived, changed, last),
            GroupStage::Analysing { wave, changed } => builder.analysing(wave, changed),
            GroupStage::Promoting { stalled } => builder.promoting(stalled),
            GroupStage::RollingBack {
                wave,
                since,
                member_failure: failure,
            } => builder.rolling_back(wave, since, failure),
        };
        match next {
            Next::Go(next) => stage = next,
            Next::Stay(last) => {
                stage = last;
                break;
            }
        }
    }
    builder.next.group_state.stage = stage;
    builder.next
}

/// What a stage returns.
enum Next {
    /// The decision is complete, and this stage is stored.
    Stay(GroupStage),
    /// Run this stage now.
    Go(GroupStage),
}

/// The decision so far.
struct GroupDecisionBuilder<'a> {
    observation: &'a GroupObservation,
    earlier_wait: Option<(GroupWaitReason, Timestamp)>,
    next: GroupDecision,
}

impl<'a> GroupDecisionBuilder<'a> {
    fn resting(&mut self, ending: GroupEnding) -> Next {
        self.next.group_state.participants.clear();
        if self.has_new_change() {
            return Next::Go(GroupStage::Gathering {
                arrived: self.observation.now,
                changed: self.observation.now,
                last: ending,
                delay: None,
            });
        }
        // Keep a failure that a deleted member caused, since nothing else still reports it.
        let has_failed = matches!(&ending, GroupEnding::Failed(failure) | GroupEnding::Incomplete(failure) if failure.cause != Cause::Deleted);
        let all_are_readable = self.observation.members.iter().all(|member| !member.is_unreadable);
        let is_over = has_failed && all_are_readable && self.wanted_participants().is_empty();
        Next::Stay(GroupStage::Resting {
            ending: if is_over { GroupEnding::Reverted } else { ending },
        })
    }

    fn gathering(&mut self, arrived: Timestamp, changed: Timestamp, last: GroupEnding) -> Next {
        let aborted = self.failures().find(|failure| failure.cause != Cause::Deleted);
        if let Some(failure) = aborted {
            return self.roll_back(Some(failure));
        }
        if !self.has_new_change() {
            return Next::Go(GroupStage::Resting { ending: last });
        }
        let changed = self.update_participants(changed);
        let limits = &self.observation.limits;
        let now = self.observation.now;
        // A member that began on its own holds a slot already, and gives it up only once the group has started.
        let has_begun = |participant| {
            self.member_in_run(participant)
                .is_some_and(|member| member.run_summary.progress == Progress::Analysing)
        };
        let has_no_free_slot = limits.has_no_free_slot && !self.participants().iter().any(has_begun);
        let delay = |plan: &GroupPlan| {
            limits
                .freeze_or_window_delay(&plan.windows, now)
                .or(has_no_free_slot.then_some(Delay::Slot))
        };
        if let Some(obstacle) = self.obstacle(changed, delay) {
            let delay = match &obstacle {
                GroupWaitReason::Schedule(delay) => Some(delay.clone()),
                _ => None,
            };
            self.wait_for_obstacle(obstacle, changed);
            return Next::Stay(GroupStage::Gathering {
                arrived,
                changed,
                last,
                delay,
            });
        }
        self.next.takes_slots = true;
        self.next.events.push(GroupEvent::Started);
        self.advance(0, changed)
    }

    fn analysing(&mut self, wave: u32, changed: Timestamp) -> Next {
        let failed = self.failures().next();
        if let Some(failure) = failed {
            return self.roll_back(Some(failure));
        }
        // Later waves were analysed against the earlier waves' revisions, so a change to those restarts the release.
        let (participants, wanted) = (self.participants(), self.wanted_participants());
        let is_earlier = |participant: &&Participant| participant.wave < wave;
        if self.observation.deleting
            || participants
                .iter()
                .filter(is_earlier)
                .ne(wanted.iter().filter(is_earlier))
        {
            return self.roll_back(None);
        }
        let is_outside_window = self
            .observation
            .plan
            .as_ref()
            .is_some_and(|plan| plan.windows.next_opening(self.observation.now).is_some());
        let is_new = |new: &Participant| {
            participants
                .iter()
                .all(|old| (&old.uid, &old.run_id) != (&new.uid, &new.run_id))
        };
        if is_outside_window && wanted.iter().any(is_new) {
            return self.roll_back(None);
        }
        if wanted.is_empty() {
            return self.end(GroupEnding::Reverted);
        }
        let changed = self.update_participants(changed);
        let passed = Progress::Passed(self.observation.name.clone());
        let limits = &self.observation.limits;
        let has_passed = |participant: &Participant| {
            self.member_in_run(participant)
                .is_some_and(|member| member.run_summary.progress == passed)
        };
        let awaited = self.participant_names_where(|participant| participant.wave <= wave && !has_passed(participant));
        if !awaited.is_empty() {
            let blocker = self
                .blocker()
                .or(self.unless_promotion_requested(limits.freeze_delay()));
            self.wait(blocker.unwrap_or(GroupWaitReason::Analyses), awaited);
        } else if let Some(obstacle) = self.obstacle(changed, |_| limits.freeze_delay()) {
            self.wait_for_obstacle(obstacle, changed);
        } else {
            return self.advance(wave, changed);
        }
        Next::Stay(GroupStage::Analysing { wave, changed })
    }

    /// Opens the first wave after `passed` that has a change, or commits.
    fn advance(&mut self, passed: u32, changed: Timestamp) -> Next {
        let Some(wave) = self
            .participants()
            .iter()
            .map(|participant| participant.wave)
            .filter(|wave| *wave > passed)
            .min()
        else {
            self.next.commits = true;
            self.next.events.push(GroupEvent::Committed);
            return Next::Go(GroupStage::Promoting { stalled: None });
        };
        self.next.events.push(GroupEvent::Wave(
            wave,
            self.participant_names_where(|participant| participant.wave == wave),
        ));
        self.earlier_wait = None;
        Next::Go(GroupStage::Analysing { wave, changed })
    }

    fn promoting(&mut self, stored_stall: Option<MemberFailure>) -> Next {
        let observation = self.observation;
        for participant in &mut self.next.group_state.participants {
            let promoted = observation
                .member(participant)
                .and_then(|member| member.run_summary.promoted.as_ref());
            participant.promoted |= promoted == Some(&participant.run_id.revision);
        }
        let awaited = self.participant_names_where(|participant| {
            self.member_in_run(participant)
                .is_some_and(|member| self.is_worth_waiting_for(member))
        });
        if awaited.is_empty() {
            let unpromoted = self
                .participants()
                .iter()
                .find(|participant| !participant.promoted)
                .map(|participant| {
                    let stalled = stored_stall.filter(|failure| failure.member == participant.name);
                    self.failure_of(participant).or(stalled).unwrap_or(MemberFailure {
                        member: participant.name.clone(),
                        cause: Cause::Overtaken,
                    })
                });
            return self.end(unpromoted.map_or(GroupEnding::Promoted, GroupEnding::Incomplete));
        }
        let stalled = self
            .participants()
            .iter()
            .filter(|participant| !participant.promoted)
            .find_map(|participant| {
                match self
                    .member_in_run(participant)
                    .map(|member| &member.run_summary.progress)
                {
                    Some(Progress::Stalled(cause)) => Some(MemberFailure {
                        member: participant.name.clone(),
                        cause: Cause::clone(cause),
                    }),
                    Some(_) => None,
                    None => self.failure_of(participant),
                }
            });
        if stalled != stored_stall
            && let Some(failure) = &stalled
        {
            self.next.events.push(GroupEvent::Stalled(failure.clone()));
        }
        self.wait(GroupWaitReason::Promotions, awaited);
        Next::Stay(GroupStage::Promoting { stalled })
    }

    fn roll_back(&mut self, failure: Option<MemberFailure>) -> Next {
        self.next.events.push(GroupEvent::RollingBack(failure.clone()));
        let wave = self
            .participants()
            .iter()
            .map(|participant| participant.wave)
            .max()
            .unwrap_or_default();
        Next::Go(GroupStage::RollingBack {
            wave,
            since: self.observation.now,
            member_failure: failure,
        })
    }

    fn rolling_back(&mut self, mut wave: u32, mut since: Timestamp, failure: Option<MemberFailure>) -> Next {
        // With no failure the runs only restart, so one that is still queued has nothing to roll back.
        let needs_rollback = |member: &&Member| failure.is_some() || member.run_summary.progress != Progress::Queued;
        let participants = self.participants().to_vec();
        let unfinished = Vec::from_iter(participants.iter().filter_map(|participant| {
            let included = self
                .observation
                .member(participant)
                .filter(|it| it.run_summary.change.as_ref() == Some(&participant.run_id));
            Some((
                participant,
                self.member_in_run(participant).or(included).filter(needs_rollback)?,
            ))
        }));
        while let Some(earlier) = participants
            .iter()
            .map(|participant| participant.wave)
            .filter(|earlier| *earlier < wave)
            .max()
        {
            let is_rolling_back = unfinished
                .iter()
                .any(|(participant, it)| participant.wave == wave && !it.cannot_act());
            if is_rolling_back && let Some(timeout) = self.pending_end(since, WAVE_ROLLBACK_TIMEOUT) {
                self.next.wake = Some(timeout);
                break;
            }
            wave = earlier;
            since = self.observation.now;
        }
        let awaited = Vec::from_iter(
            unfinished
                .iter()
                .map(|(_, it)| *it)
                .filter(|member| self.is_worth_waiting_for(member)),
        );
        match (awaited.first(), failure) {
            (Some(first), failure) => {
                let none_can_act = awaited.iter().all(|member| member.cannot_act());
                let on = if none_can_act {
                    GroupWaitReason::Member(first.name.clone())
                } else {
                    GroupWaitReason::Rollbacks
                };
                self.wait(on, awaited.iter().map(|member| member.name.clone()).collect());
                Next::Stay(GroupStage::RollingBack {
                    wave,
                    since,
                    member_failure: failure,
                })
            }
            (None, Some(failure)) => self.end(GroupEnding::Failed(failure)),
            (None, None) => Next::Go(GroupStage::Resting {
                ending: GroupEnding::Reverted,
            }),
        }
    }

    fn end(&mut self, ending: GroupEnding) -> Next {
        self.next.events.push(GroupEvent::Ended(ending.clone()));
        Next::Go(GroupStage::Resting { ending })
    }

    /// What keeps the next wave from starting, or the commit from being made.
    fn obstacle(&self, changed: Timestamp, delay: impl FnOnce(&GroupPlan) -> Option<Delay>) -> Option<GroupWaitReason> {
        let is_behind = self.observation.members.iter().any(|member| member.has_stale_status);
        self.blocker()
            .or(self.settles_at(changed).map(|_| GroupWaitReason::Quiet))
            .or_else(|| self.unless_promotion_requested(self.observation.plan.as_ref().and_then(delay)))
            .or(is_behind.then_some(GroupWaitReason::Statuses))
    }

    fn wait_for_obstacle(&mut self, reason: GroupWaitReason, changed: Timestamp) {
        self.next.wake = match (&reason, &self.observation.plan) {
            (GroupWaitReason::Schedule(delay), Some(plan)) => delay.recheck_at(&plan.windows, self.observation.now),
            _ => self.settles_at(changed),
        };
        let awaited = if reason == GroupWaitReason::Statuses {
            let behind = self.observation.members.iter().filter(|member| member.has_stale_status);
            behind.map(|member| member.name.clone()).collect()
        } else {
            Vec::new()
        };
        self.wait(reason, awaited);
    }

    /// When the members will have been quiet for long enough, unless they have.
    fn settles_at(&self, changed: Timestamp) -> Option<Timestamp> {
        self.pending_end(changed, self.observation.plan.as_ref()?.settle)
    }

    /// A problem with the group or a member that a person must put right.
    fn blocker(&self) -> Option<GroupWaitReason> {
        let is_blocking = |member: &&Member| {
            let is_participant = self
                .participants()
                .iter()
                .any(|participant| participant.uid == member.uid);
            let may_hide_a_change =
                member.is_unreadable || (member.is_blocked && member.run_summary.promoted.is_some());
            !member.deleting
                && ((is_participant && member.cannot_act()) || (member.wave.is_some() && may_hide_a_change))
        };
        if self.observation.plan.is_none() {
            return Some(GroupWaitReason::Repair);
        }
        self.observation
            .members
            .iter()
            .find(is_blocking)
            .map(|member| GroupWaitReason::Member(member.name.clone()))
    }

    fn unless_promotion_requested(&self, delay: Option<Delay>) -> Option<GroupWaitReason> {
        let is_promotion_requested = |participant| {
            self.member_in_run(participant)
                .is_some_and(|member| member.run_summary.is_promotion_requested)
        };
        if self.participants().iter().all(is_promotion_requested) {
            return None;
        }
        delay.map(GroupWaitReason::Schedule)
    }

    /// A stuck member is waited for, so that it can still read the group's decision, until it is taken out of the group
    /// or the group is deleted.
    fn is_worth_waiting_for(&self, member: &Member) -> bool {
        let is_stuck = member.cannot_act() || matches!(member.run_summary.progress, Progress::Stalled(_));
        !(is_stuck && (self.observation.deleting || member.wave.is_none()))
    }

    /// The participants that the members' current changes call for.
    fn wanted_participants(&self) -> Vec<Participant> {
        let participant = |Member {
                               name,
                               uid,
                               wave,
                               run_summary,
                               is_unreadable,
                               ..
                           }: &Member| {
            if *is_unreadable && wave.is_some() {
                return self
                    .participants()
                    .iter()
                    .find(|participant| participant.uid == *uid)
                    .cloned();
            }
            let (wave, run_id) = wave.zip(run_summary.change.clone())?;
            Some(Participant {
                name: name.clone(),
                uid: uid.clone(),
                wave,
                run_id,
                promoted: false,
            })
        };
        self.observation
            .members
            .iter()
            .filter(|member| !member.deleting)
            .filter_map(participant)
            .collect()
    }

    /// Updates the participants, and returns when they last changed.
    fn update_participants(&mut self, changed: Timestamp) -> Timestamp {
        let wanted = self.wanted_participants();
        let before = mem::replace(&mut self.next.group_state.participants, wanted);
        if before == self.participants() {
            changed
        } else {
            self.observation.now
        }
    }

    fn has_new_change(&self) -> bool {
        let has_new_change =
            |member: &Member| member.wave.is_some() && !member.deleting && member.run_summary.has_new_change();
        !self.observation.deleting && self.observation.members.iter().any(has_new_change)
    }

    fn failures(&self) -> impl Iterator<Item = MemberFailure> {
        self.participants()
            .iter()
            .filter_map(|participant| self.failure_of(participant))
    }

    fn failure_of(&self, participant: &Participant) -> Option<MemberFailure> {
        let cause = match self.observation.member(participant) {
            None => &Cause::Deleted,
            Some(Member { run_summary, .. }) if run_summary.latest.as_ref() == Some(&participant.run_id) => {
                run_summary.failure()?
            }
            Some(_) => return None,
        };
        Some(MemberFailure {
            member: participant.name.clone(),
            cause: cause.clone(),
        })
    }

    /// The member, if it has begun the participant's run and not ended it, or if its state cannot be read.
    fn member_in_run(&self, participant: &Participant) -> Option<&'a Member> {
        self.observation.member(participant).filter(
            |Member {
                 run_summary,
                 is_unreadable,
                 ..
             }| {
                let is_over = matches!(run_summary.progress, Progress::Over(_));
                *is_unreadable || (run_summary.latest.as_ref() == Some(&participant.run_id) && !is_over)
            },
        )
    }

    fn participants(&self) -> &[Participant] {
        &self.next.group_state.participants
    }

    fn participant_names_where(&self, predicate: impl Fn(&Participant) -> bool) -> Vec<String> {
        self.participants()
            .iter()
            .filter(|participant| predicate(participant))
            .map(|participant| participant.name.clone())
            .collect()
    }

    fn wait(&mut self, on: GroupWaitReason, members: Vec<String>) {
        let since = self
            .earlier_wait
            .as_ref()
            .filter(|(earlier, _)| *earlier == on)
            .map(|(_, since)| *since);
        self.next.group_state.wait = Some((on, since.unwrap_or(self.observation.now)));
        self.next.awaited = members;
    }

    /// When `span` will have passed since `since`, unless it has.
    fn pending_end(&self, since: Timestamp, span: Duration) -> Option<Timestamp> {
        let end = since.checked_add(span).unwrap_or(Timestamp::MAX);
        (self.observation.now < end).then_some(end)
    }
}

impl GroupObservation {
    /// The participant's Canary, unless it is deleted or being deleted.
    fn member(&self, participant: &Participant) -> Option<&Member> {
        self.members
            .iter()
            .find(|member| member.uid == participant.uid && !member.deleting)
    }
}
