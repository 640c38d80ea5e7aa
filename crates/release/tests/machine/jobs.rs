//! Jobs before, during and after a release.

use std::time::Duration;

use serin_api::{
    Job, JobState,
    resources::{JobTime, Phase},
};
use serin_release::{Cause, Ending, ReleaseEvent, WaitReason};

use crate::{
    cluster::v,
    sim::{DEADLINE, INTERVAL, ROLLING, Sim, weighted},
};

/// Each Job is named after its `JobTime`.
fn releasing(times: &[JobTime]) -> Sim {
    let mut sim = Sim::releasing(weighted(&[20, 40]), ROLLING);
    sim.jobs.spec = times
        .iter()
        .map(|&when| Job {
            name: when.to_string(),
            cron_job: "tests".into(),
            when,
        })
        .collect();
    sim
}

fn running(when: JobTime) -> Sim {
    let mut sim = releasing(&[when]);
    sim.run_until(|sim| !sim.jobs.live.is_empty());
    sim
}

#[track_caller]
fn fails_with(sim: &mut Sim, message: &str) {
    sim.assert_ends(Phase::Failed, &v(1));
    assert_eq!(sim.endings(), [Ending::Failed(Cause::Rejected(message.into()))]);
    assert!(sim.jobs.live.is_empty() && sim.state.jobs.is_empty());
}

#[test]
fn each_runs_once_at_its_time_wherever_the_operator_crashes() {
    for writes in [u32::MAX, 0, 1, 2] {
        let mut sim = releasing(&JobTime::ALL);
        sim.crashes = [(writes, 1); 60].into();
        sim.run_until(|sim| sim.jobs.running() == ["before"]);
        assert_eq!(sim.observe().candidate.capacity.ready, 4);
        sim.run_for(3 * DEADLINE);
        assert_eq!(
            (sim.waits_on(), sim.state.weight().get()),
            (Some(WaitReason::Job("before".into())), 0)
        );
        sim.jobs.end("before", JobState::Succeeded);
        sim.reach_weight(40);
        assert_eq!(sim.jobs.running(), ["during"]);
        sim.reach("Withdrawing");
        assert!(sim.jobs.live.is_empty());
        sim.assert_ends(Phase::Succeeded, &v(2));
        sim.jobs.end("after", JobState::Succeeded);
        sim.run_until(|sim| sim.state.jobs.is_empty());
        assert_eq!(
            Vec::from_iter(sim.jobs.created.iter().map(|it| it.id.succeeded)),
            [None, None, Some(true)]
        );
        assert!(sim.jobs.live.is_empty());
    }
}

#[test]
fn a_failure_ends_the_release_at_once_even_under_an_invalid_spec() {
    for (when, invalid) in [
        (JobTime::Before, false),
        (JobTime::During, false),
        (JobTime::During, true),
    ] {
        let mut sim = running(when);
        sim.invalid = invalid;
        sim.jobs.end(when.as_str(), JobState::Failed("no".into()));
        sim.tick();
        assert!(matches!(
            sim.events().last(),
            Some(ReleaseEvent::Withdrawing(_) | ReleaseEvent::Ended(_))
        ));
        sim.invalid = false;
        fails_with(&mut sim, &format!("Job {when} failed: no"));
    }
}

#[test]
fn one_that_is_deleted_fails_and_is_not_made_again() {
    let mut sim = running(JobTime::Before);
    sim.jobs.live.clear();
    fails_with(&mut sim, "Job before failed: it was deleted");
    assert_eq!(sim.jobs.created.len(), 1);
}

#[test]
fn one_that_never_starts_or_never_ends_meets_a_deadline() {
    let mut sim = releasing(&[JobTime::Before]);
    sim.jobs.creation_error = Some("the webhook is down".into());
    fails_with(&mut sim, "Job before failed: the webhook is down");
    let mut sim = releasing(&[JobTime::Before]);
    sim.jobs.limit = Some(Duration::from_secs(5));
    fails_with(&mut sim, "Job before failed: it did not end in time");
}

#[test]
fn no_release_is_promoted_before_its_load_has_started() {
    let mut sim = releasing(&[JobTime::During]);
    sim.jobs.creation_error = Some("the webhook is down".into());
    fails_with(&mut sim, "Job during failed: the webhook is down");
}

#[test]
fn a_suspension_uses_up_no_deadline() {
    let mut sim = releasing(&[JobTime::Before]);
    sim.jobs.creation_error = Some("the webhook is down".into());
    sim.reach("Analysing");
    sim.suspended = true;
    sim.run_for(2 * DEADLINE);
    sim.suspended = false;
    sim.run_for(INTERVAL);
    assert_eq!(sim.waits_on(), Some(WaitReason::Job("before".into())));
}

#[test]
fn the_operators_downtime_after_a_failed_create_uses_up_no_deadline() {
    let mut sim = releasing(&[JobTime::Before]);
    sim.jobs.creation_error = Some("the webhook is down".into());
    sim.run_until(|sim| sim.state.jobs.iter().any(|job| job.due.is_some()));
    sim.jobs.creation_error = None;
    let restarted = serin_release::decide(&sim.state, &sim.observe());
    assert_eq!(restarted.state.jobs[0].due, None);
}

#[test]
fn one_that_leaves_the_spec_is_deleted_and_not_waited_for() {
    let mut sim = running(JobTime::Before);
    sim.jobs.spec.clear();
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert!(sim.jobs.live.is_empty() && sim.state.jobs.is_empty());
}

#[test]
fn a_newer_revision_gets_a_job_of_its_own() {
    let mut sim = running(JobTime::Before);
    sim.cluster.edit(v(3));
    sim.run_until(|sim| sim.jobs.created.len() == 2);
    assert_eq!((sim.jobs.live.len(), &sim.jobs.created[1].revision), (1, &v(3)));
}

#[test]
fn one_that_follows_a_release_delays_no_other_and_its_failure_is_only_announced() {
    let mut sim = releasing(&[JobTime::After]);
    sim.failing_from = Some(0);
    sim.assert_ends(Phase::Failed, &v(1));
    assert_eq!(sim.jobs.created[0].id.succeeded, Some(false));
    sim.failing_from = None;
    sim.cluster.edit(v(3));
    sim.reach_weight(20);
    sim.jobs.end("after", JobState::Failed("no".into()));
    sim.assert_ends(Phase::Succeeded, &v(3));
    sim.time_of(&ReleaseEvent::JobFailed("Job after failed: no".into()));
}
