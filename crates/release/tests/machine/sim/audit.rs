//! The invariants that every decision must meet, beyond those of the monitors.

use jiff::Timestamp;
use serin_api::{Action, Percent, Revision, Side, Sizing, Split, Verdict, resources::Phase};
use serin_release::{
    Cause, CheckId, Checksums, Decision, Ending, Observation, Outcome, ReleaseEvent, Stage, State, TaskId, TaskResult,
    Wait, WaitReason, decide,
};

use super::Sim;
use crate::cluster::WriteKind;

/// What was seen to happen, recorded independently of the state under test.
#[derive(Default)]
pub struct Audit {
    /// The run whose last round passed, and what its pods ran at the time.
    last_pass: Option<(u32, Revision)>,
    /// The run that last skipped its analysis, for a person or the rollback window.
    run_without_analysis: Option<u32>,
    /// The pods that served all of the traffic when the run or the hand-back began.
    full_size: u32,
    /// Each run that was judged, and whether it succeeded.
    outcomes: Vec<(u32, bool)>,
    /// The Secrets that the stable side did not have when the last run failed.
    withheld_secrets: Option<Checksums>,
    /// The candidate's size a tick ago.
    last_candidate_size: u32,
}

impl Sim {
    /// With a ready threshold of zero, two things may send traffic to a stable side that is down:
    /// replacing the candidate with a fix, and repairing a step's route.
    pub(super) fn goes_on_past_a_dead_stable_side(&self) -> bool {
        let stable = self.cluster.observe_stable();
        let goes_on = match (&self.state.stage, &self.cluster.candidate) {
            (Stage::Withdrawing { run, ending, .. }, Some(target)) => {
                Outcome::from(ending) != Outcome::Promoted
                    && target.revision() != run.revision
                    && Some(target.revision()) != stable.revision
            }
            (Stage::Queued(_), _) => self.waits_on() == Some(WaitReason::ScaleDown),
            (Stage::Analysing { .. }, _) => self.cluster.drifted,
            _ => false,
        };
        goes_on && self.rules.stable_ready == Percent::NONE && stable.capacity.ready == 0
    }

    pub(super) fn check_decision(&self, observation: &Observation, decision: &Decision) {
        let Decision {
            state,
            desired,
            events,
            tasks,
            wake,
            ..
        } = decision;
        let finished = match &state.stage {
            Stage::Adopting { stall: Some(stall), .. } => matches!(stall.cause, Cause::Denied(_)),
            stage => matches!(stage, Stage::Resting { .. } | Stage::Terminating),
        };
        let task = tasks
            .iter()
            .any(|it| matches!(it, TaskId::Check(_) | TaskId::Gate(_) | TaskId::Diagnose(_)));
        let has_write = WriteKind::ALL
            .into_iter()
            .any(|write_kind| self.differs(desired, write_kind));
        assert!(
            finished || observation.suspended || wake.is_some() || task || has_write || state.wait.is_some(),
            "P4: silent"
        );
        assert!(
            wake.is_none_or(|wake| wake > observation.now),
            "a wake that is due is a busy loop"
        );
        let answers = events
            .iter()
            .filter(|it| matches!(it, ReleaseEvent::Answered(..)))
            .count();
        assert_eq!(
            answers,
            usize::from(observation.request.is_some()),
            "each request has one answer"
        );
        assert!(
            *state != self.state || events.len() == answers,
            "it would be emitted again"
        );
        let without_events = Decision {
            events: vec![],
            starts: None,
            rests_on: vec![],
            rests_on_config: false,
            is_urgent: decision.state.is_taking_traffic_back(),
            ..decision.clone()
        };
        assert_eq!(
            decide(
                state,
                &Observation {
                    request: None,
                    ..observation.clone()
                }
            ),
            without_events,
            "deciding again is not stable"
        );
        self.check_capacity(observation, decision);
        check_that_the_reported_wait_steers_nothing(&self.decided_from(), observation, decision);
        let mut migrated = state.clone();
        migrated.migrate();
        assert_eq!(migrated, *state, "the migration changes a state of this release");
        if let (Phase::Succeeded, Some(target), false) = (state.phase(), &self.cluster.candidate, observation.suspended)
        {
            assert!(state.is_current(), "success is claimed for an earlier template");
            assert_eq!(observation.stable.revision, Some(target.revision()), "a false success");
        }
    }

    /// Tells the monitor what passed, going by the verdicts and the pods and not by the state under test.
    pub(super) fn record_verdicts(&mut self, observation: &Observation, decision: &Decision) {
        let target = self.cluster.candidate.as_ref();
        let version = target.and_then(|target| target.under_test());
        let current = self.state.run().map(|run| CheckId {
            run: run.number,
            round: run.rounds,
        });
        for result in &observation.results {
            if let TaskResult::Check(id, verdict, _) = result
                && Some(*id) == current
            {
                let passed = version.clone().filter(|_| *verdict == Verdict::Pass);
                self.audit.last_pass = passed.map(|version| (id.run, version));
            }
        }
        for event in &decision.events {
            match event {
                ReleaseEvent::Answered(Action::Promote, answer) if answer.is_accepted() => {
                    self.audit.run_without_analysis = Some(self.state.runs)
                }
                ReleaseEvent::WithinRollbackWindow => self.audit.run_without_analysis = Some(decision.state.runs),
                _ => {}
            }
        }
        // A run that is queued gives its number to a rotation that has ended, and takes the next.
        let is_same_run = matches!(self.state.stage, Stage::Queued(_)) && self.state.applied == decision.state.applied;
        if is_same_run && self.audit.run_without_analysis == Some(self.state.runs) {
            self.audit.run_without_analysis = Some(decision.state.runs);
        }
        if decision.events.contains(&ReleaseEvent::Promoting) {
            let analysed = self.audit.last_pass.clone().filter(|(run, _)| *run == self.state.runs);
            let skipped = version
                .filter(|_| self.rules.skip_analysis || self.audit.run_without_analysis == Some(self.state.runs));
            if let Some(version) = analysed.map(|(_, version)| version).or(skipped) {
                self.cluster.monitor.passed(version);
            }
        }
    }

    /// The one exception to P2: the promoted template may get the user's Secrets if the stable side is down, or if they
    /// have changed since a failure.
    pub(super) fn record_rotations(&mut self, decision: &Decision) {
        let (stable, secret_store) = (self.cluster.observe_stable(), &self.cluster.secret_store);
        let Some(served) = stable
            .revision
            .as_ref()
            .and_then(|revision| secret_store.config_of(revision))
        else {
            return;
        };
        let has_failed = |state: &State| {
            matches!(
                &state.stage,
                Stage::Withdrawing {
                    ending: Ending::Failed(_),
                    ..
                } | Stage::Resting {
                    ending: Ending::Failed(_),
                    ..
                }
            )
        };
        if !has_failed(&decision.state) {
            self.audit.withheld_secrets = None;
        } else if !has_failed(&self.state) {
            let is_new = |(key, content): &(String, String)| served.get(key) != Some(content);
            self.audit.withheld_secrets = Some(secret_store.current.clone().into_iter().filter(is_new).collect());
        }
        for event in &decision.events {
            let ReleaseEvent::Rotating(keys) = event else { continue };
            let secrets = Checksums::from_iter(
                keys.iter()
                    .map(|key| (key.clone(), self.cluster.secret_store.current[key].clone())),
            );
            let are_later = |withheld_secrets: &Checksums| {
                secrets
                    .iter()
                    .all(|(key, content)| withheld_secrets.get(key) != Some(content))
            };
            let version = self
                .cluster
                .secret_store
                .rotated(stable.revision.as_ref().unwrap(), &secrets);
            if stable.capacity.ready == 0 || self.audit.withheld_secrets.as_ref().is_some_and(are_later) {
                self.cluster.monitor.passed(version);
            }
        }
    }

    pub(super) fn note_full_size(&mut self, decision: &Decision) {
        let emits = |event| decision.events.contains(&event);
        let scaled = self.cluster.autoscaler().is_some();
        if emits(ReleaseEvent::ScalingUp) || (emits(ReleaseEvent::Terminating) && self.state.weight() == Percent::NONE)
        {
            self.audit.full_size = if scaled {
                self.cluster.size(Side::Stable)
            } else {
                self.cluster.replicas
            };
            let sized_for_share = scaled || self.rules.ceiling.is_some();
            self.cluster
                .monitor
                .set_full_size(sized_for_share.then_some(self.audit.full_size));
        }
    }

    fn check_capacity(&self, observation: &Observation, Decision { state, desired, .. }: &Decision) {
        let may_come_back = state.weight() > Percent::NONE && state.split() != Some(Split::HandedBack);
        if let Sizing::Scaled { max, .. } = observation.candidate.sizing
            && may_come_back
            && state.stage != Stage::Terminating
        {
            assert!(
                desired.reserve >= self.audit.full_size.min(max),
                "the stable side could not take all traffic back"
            );
        }
    }

    /// Only the user may take the candidate above its ceiling, until it is theirs again.
    pub(super) fn check_ceiling(&mut self) {
        let size = self.cluster.size(Side::Candidate);
        let ours = self.cluster.adopted && !self.deleting && !self.cluster.scaled_by_user;
        if let Some(ceiling) = self
            .rules
            .ceiling
            .filter(|_| ours && size > self.audit.last_candidate_size)
        {
            assert!(size <= ceiling.get(), "the candidate has {size} pods");
        }
        self.audit.last_candidate_size = size;
    }

    pub(super) fn note_outcomes(&mut self, observation: &Observation, decision: &Decision) {
        for event in decision.events.iter().filter(|_| self.hooks.outcome) {
            if let ReleaseEvent::Ended(ending @ (Ending::Promoted | Ending::Skipped | Ending::Failed(_))) = event {
                let run = observation.written_entry.as_ref().unwrap().run;
                self.audit.outcomes.push((run, !matches!(ending, Ending::Failed(_))));
            }
        }
    }

    pub fn assert_every_outcome_was_reported(&self) {
        for outcome in &self.audit.outcomes {
            assert!(
                self.reports.iter().any(|it| (it.run, it.succeeded) == *outcome),
                "{outcome:?} was lost"
            );
        }
    }
}

/// With no stored wait, or with another, a decision differs only in what it tells users of its own.
fn check_that_the_reported_wait_steers_nothing(state: &State, observation: &Observation, decision: &Decision) {
    let without_report = |mut decision: Decision| {
        decision.state.wait = None;
        let announces_wait = |it: &ReleaseEvent| matches!(it, ReleaseEvent::Held(..) | ReleaseEvent::AwaitsApproval(_));
        decision.events.retain(|event| !announces_wait(event));
        decision
    };
    let ancient = Wait {
        on: WaitReason::Pods(Side::Candidate),
        since: Timestamp::UNIX_EPOCH,
    };
    let mut changed = state.clone();
    changed.wait = state.wait.is_none().then_some(ancient);
    let other = decide(&changed, observation);
    assert_eq!(without_report(other), without_report(decision.clone()));
}
