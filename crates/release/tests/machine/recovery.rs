//! Carrying on after the stored state has been lost.

use std::time::Duration;

use serin_api::{Side, resources::Phase};
use serin_release::{Checkpoint, Entry, Outcome, Recovery, ReleaseEvent, RestoredHistory, State};

use crate::{
    cluster::v,
    sim::{DEADLINE, ROLLING, Sim, weighted},
};

const LONG_AGO: Duration = Duration::from_secs(3600);

/// `v2` was promoted, and `v3` has failed.
fn failed() -> Sim {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.assert_ends(Phase::Succeeded, &v(2));
    sim.failing_from = Some(0);
    sim.cluster.edit(v(3));
    sim.assert_ends(Phase::Failed, &v(2));
    sim.failing_from = None;
    sim
}

fn history(runs: &[u32]) -> Vec<Entry> {
    let outcome = |run| Some(if run == 3 { Outcome::Failed } else { Outcome::Promoted });
    runs.iter()
        .map(|run| Entry {
            run: *run,
            revision: v(*run),
            outcome: outcome(*run),
        })
        .collect()
}

#[track_caller]
fn resume(sim: &mut Sim, restored: &RestoredHistory) {
    sim.state = State::default();
    sim.restart(0);
    sim.emitted.clear();
    let Recovery::Resume(state) = restored.recover(&sim.observe()) else {
        panic!("{restored:?} is not enough")
    };
    sim.state = *state;
}

#[test]
fn whatever_has_arrived_the_promoted_revision_serves_and_the_failed_one_is_not_tried_again() {
    for has_checkpoint in [true, false] {
        for (has_primary, runs) in [
            (true, &[][..]),
            (true, &[1, 2]),
            (true, &[1, 2, 3]),
            (false, &[2]),
            (false, &[2, 3]),
        ] {
            let mut sim = failed();
            let checkpoint = sim.state.checkpoint(None).filter(|_| has_checkpoint);
            if !has_primary {
                sim.cluster.stable = None;
            }
            resume(
                &mut sim,
                &RestoredHistory {
                    checkpoint,
                    entries: history(runs),
                    quiet_for: LONG_AGO,
                },
            );
            sim.run_for(2 * DEADLINE);
            sim.assert_ends(Phase::Failed, &v(2));
            assert!(
                !sim.events()
                    .iter()
                    .any(|it| [ReleaseEvent::ScalingUp, ReleaseEvent::StableEdited].contains(it))
            );
            assert!(!has_checkpoint || (sim.state.runs, sim.cluster.size(Side::Stable)) == (3, 4));
        }
    }
}

#[test]
fn a_checkpoint_is_waited_on_for_ever_and_an_idle_target_only_for_a_while() {
    let mut sim = failed();
    sim.cluster.stable = None;
    let recover = |checkpoint, quiet_for| {
        RestoredHistory {
            checkpoint,
            entries: vec![],
            quiet_for,
        }
        .recover(&sim.observe())
    };
    assert_eq!(recover(sim.state.checkpoint(None), LONG_AGO), Recovery::Await(v(2)));
    assert_eq!(
        recover(None, Duration::from_secs(10)),
        Recovery::Settle(Duration::from_secs(20))
    );
    assert_eq!(recover(None, LONG_AGO), Recovery::Initialize);
}

#[test]
fn a_target_that_serves_and_has_no_past_is_initialized_at_once() {
    let sim = Sim::new(weighted(&[50]), ROLLING, 4);
    assert_eq!(RestoredHistory::default().recover(&sim.observe()), Recovery::Initialize);
}

#[test]
fn a_release_that_was_under_way_begins_again_under_a_new_number() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach_weight(50);
    let entries = vec![Entry {
        run: 2,
        revision: v(2),
        outcome: None,
    }];
    let restored = RestoredHistory {
        checkpoint: sim.state.checkpoint(None),
        entries,
        ..RestoredHistory::default()
    };
    resume(&mut sim, &restored);
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert_eq!(sim.state.runs, 3);
    assert!(sim.events().contains(&ReleaseEvent::AnalysisStarted));
}

#[test]
fn a_promotion_that_had_stalled_is_not_taken_for_one_that_has_ended() {
    let mut sim = Sim::stalled(ROLLING);
    let restored = RestoredHistory {
        checkpoint: sim.state.checkpoint(None),
        ..RestoredHistory::default()
    };
    resume(&mut sim, &restored);
    sim.run_for(DEADLINE);
    assert_eq!((sim.state.phase(), &sim.state.promoted), (Phase::Failed, &Some(v(1))));
}

#[test]
fn a_checkpoint_is_written_once_for_each_verdict_and_keeps_its_stored_form() {
    let sim = failed();
    let mut written: Vec<Checkpoint> = Vec::new();
    for (_, state) in &sim.stored {
        written.extend(state.checkpoint(written.last()));
    }
    let expected = serde_json::json!([
        {"promoted": "v1", "runs": 2, "size": 4},
        {"promoted": "v2", "runs": 2, "size": 4},
        {"promoted": "v2", "failed": "v3", "runs": 3, "size": 4},
    ]);
    assert_eq!(serde_json::json!(written), expected);
}
