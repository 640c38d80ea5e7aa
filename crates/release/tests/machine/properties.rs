//! The promises P1 to P5 of `docs/architecture.md`, over random runs. At every step the model checks P1 to P3, and that
//! no wait goes unreported (P4).

use std::{cell::RefCell, collections::BTreeSet, env};

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed, TestRunner},
};
use serin_api::{Side, resources::Phase};
use serin_release::{
    Outcome,
    ReleaseEvent::{CheckFailed, Ended, Iteration, Rotated, Weight},
    Stage, decide,
};

use crate::{
    cluster::{WriteKind, v},
    deployment::{NEVER, timestamp},
    random::{Event, Pause, script, setup, wait, wait_and_apply},
    sim::{Sim, stage_name},
    vault::checksums,
};

fn for_all<S: Strategy>(cases: u32, inputs: S, test: impl Fn(S::Value)) {
    let mut config = Config {
        failure_persistence: None,
        ..Config::default()
    };
    if env::var_os("PROPTEST_CASES").is_none() {
        config.cases = cases;
    }
    if env::var_os("PROPTEST_RNG_SEED").is_none() {
        config.rng_seed = RngSeed::Fixed(1);
    }
    let outcome = TestRunner::new(config).run(&inputs, |input| {
        test(input);
        Ok(())
    });
    if let Err(failure) = outcome {
        panic!("{failure}");
    }
}

fn assert_comes_to_rest(sim: &mut Sim) {
    sim.clear_failures();
    if sim.cluster.candidate.is_none() {
        sim.cluster.edit(v(1));
    }
    // A denied initialization is tried again only once something changes.
    sim.run_for(25);
    sim.generation += 1;
    sim.run_until_at_rest();

    let (target, stable) = (sim.cluster.candidate.as_ref().unwrap(), sim.cluster.observe_stable());
    assert_eq!(sim.state.applied, Some(target.revision()), "an edit was lost");
    assert_eq!(sim.state.promoted, stable.revision);
    let released = stable.revision == Some(target.revision());
    assert_eq!(released, sim.state.phase() != Phase::Failed);
    let contested = matches!(sim.state.stage, Stage::Resting { contested: true, .. });
    assert!(target.hold.is_none() && (target.size == 0 || contested));
}

fn assert_no_work_at_rest(sim: &Sim) {
    let mut observation = sim.observe();
    observation.now = timestamp(sim.cluster.now + 1_000_000);
    let decision = decide(&sim.state, &observation);
    assert_eq!((&decision.state, &decision.state.wait), (&sim.state, &None));
    assert_eq!((decision.wake, &decision.tasks), (None, &vec![]));
    assert_eq!((&decision.desired.history, decision.desired.reserve), (&None, 0));
    assert!(
        !WriteKind::ALL
            .into_iter()
            .any(|write_kind| sim.cluster.differs(&decision.desired, write_kind))
    );
}

#[test]
fn whatever_happens_the_promises_hold_and_the_release_comes_to_rest() {
    let (stages, phases) = (RefCell::new(BTreeSet::new()), RefCell::new(BTreeSet::new()));
    for_all(
        300,
        (setup(), prop::bool::weighted(0.1), script()),
        |(setup, target_comes_late, script)| {
            let mut sim = setup.start();
            if target_comes_late {
                sim.cluster.delete_target();
            }
            script
                .iter()
                .for_each(|(pause, event)| wait_and_apply(&mut sim, pause, event));
            assert_comes_to_rest(&mut sim);
            assert_no_work_at_rest(&sim);

            sim.cluster.edit(v(99));
            sim.assert_ends(Phase::Succeeded, &sim.cluster.revision());
            assert_no_work_at_rest(&sim);
            sim.assert_every_outcome_was_reported();

            sim.deleting = true;
            sim.reach("Terminating");
            for (_, state) in &sim.stored {
                stages.borrow_mut().insert(stage_name(&state.stage));
                phases.borrow_mut().insert(format!("{:?}", state.phase()));
            }
        },
    );
    let stages = Vec::from_iter(stages.take()).join(" ");
    assert_eq!(
        stages,
        "Adopting Analysing Promoting Queued Resting Restoring Returning Stalled Starting \
         Terminating Unseen Withdrawing"
    );
    assert_eq!(
        Vec::from_iter(phases.take()).join(" "),
        "Failed Finalising Initialized Initializing Progressing Promoting Succeeded Terminating \
         Waiting WaitingPromotion"
    );
}

#[test]
fn whatever_happens_to_its_secrets_the_promises_hold_and_the_release_comes_to_rest() {
    const KEYS: [&str; 2] = ["secret/a", "secret/b"];
    let rotations = RefCell::new(0);
    // Beside each event: which Secret changes, if any, and whether its old content is revoked.
    let changes = vec((0..7usize, any::<bool>()), 30);
    for_all(
        200,
        (setup(), script(), changes, any::<bool>()),
        |(setup, script, changes, fails)| {
            let (mut sim, mut contents) = (setup.start(), [0; 2]);
            sim.cluster.start_with_secrets(checksums(&KEYS.map(|key| (key, 0))));
            sim.run_until_at_rest();
            sim.failing_from = fails.then_some(0);
            for ((pause, event), (which, revokes)) in script.iter().zip(changes) {
                if !matches!(event, Event::Configure) {
                    wait_and_apply(&mut sim, pause, event);
                }
                let Some((key, content)) = KEYS.get(which).zip(contents.get_mut(which)) else {
                    continue;
                };
                if revokes {
                    sim.cluster.revoke(key, *content);
                }
                *content += 1;
                sim.cluster.set_secret(key, *content);
            }
            assert_comes_to_rest(&mut sim);
            assert_no_work_at_rest(&sim);
            *rotations.borrow_mut() += sim.events().iter().filter(|event| **event == Rotated).count();

            sim.cluster.edit(v(99));
            sim.assert_ends(Phase::Succeeded, &sim.cluster.revision());
            sim.assert_every_outcome_was_reported();
        },
    );
    assert!(rotations.take() > 20);
}

#[test]
fn a_deletion_in_any_stage_ends_and_a_hand_back_drops_nothing() {
    let stages = RefCell::new(BTreeSet::new());
    let moments = select(&[
        "Queued",
        "Starting",
        "Analysing",
        "Promoting",
        "Stalled",
        "Restoring",
        "Returning",
        "Withdrawing",
    ]);
    let deletion = (moments, prop::bool::weighted(0.8), 0..30usize);
    for_all(
        300,
        (setup(), script(), deletion),
        |(setup, script, (moment, hands_back, at))| {
            let mut sim = setup.start();
            sim.hands_back = hands_back;
            let (before, after) = script.split_at(at.min(script.len()));
            before
                .iter()
                .for_each(|(pause, event)| wait_and_apply(&mut sim, pause, event));
            if at > 0 {
                drive_towards(&mut sim, moment);
            }
            stages.borrow_mut().insert(stage_name(&sim.state.stage));
            sim.deleting = true;
            for (pause, event) in after {
                if sim.state.stage != Stage::Terminating {
                    wait_and_apply(&mut sim, pause, event);
                }
            }
            // Neither of these may delay a deletion.
            let suspended_and_invalid = (sim.suspended, sim.invalid);
            sim.clear_failures();
            (sim.suspended, sim.invalid) = suspended_and_invalid;
            sim.reach("Terminating");
            sim.run_for(25);
            assert!(sim.cluster.stable.is_none(), "the stable side was made again");
            assert!(
                sim.cluster
                    .candidate
                    .as_ref()
                    .is_none_or(|target| target.hold.is_none())
            );
            assert!(
                !hands_back
                    || sim
                        .cluster
                        .autoscaler()
                        .is_none_or(|scaler| scaler.candidate_bounds.is_none())
            );
        },
    );
    assert_eq!(
        Vec::from_iter(stages.take()).join(" "),
        "Adopting Analysing Promoting Queued Resting Restoring Returning Stalled Starting Unseen Withdrawing"
    );
}

/// Makes it likely that the release is in `stage`.
fn drive_towards(sim: &mut Sim, stage: &'static str) {
    sim.cluster.edit(v(50));
    if matches!(stage, "Stalled" | "Restoring") {
        sim.cluster.block_new_pods_until(Side::Stable, NEVER);
        wait(sim, &Pause::Until("Promoting"));
        wait(sim, &Pause::Until("Stalled"));
    }
    if stage == "Restoring" {
        sim.cluster.edit(v(51));
    }
    wait(sim, &Pause::Until(stage));
}

/// What becomes of a version, in terms that do not depend on how long anything takes.
#[derive(Clone, Copy, Debug)]
enum ReleaseCase {
    Passes,
    FailsFromRound(u32),
    NeverStarts,
    Aborted,
    Superseded,
    Stalls,
    StallsUntilFixed,
}

fn release(sim: &mut Sim, version: u32, case: ReleaseCase) {
    sim.cluster.edit(v(version));
    let gates = sim.gates.clone();
    match case {
        ReleaseCase::Passes => {}
        // Checks go on behind a gate, so its answer would race with the failing round.
        ReleaseCase::FailsFromRound(round) => (sim.failing_from, sim.gates) = (Some(round), vec![]),
        ReleaseCase::NeverStarts => sim.cluster.block_new_pods_until(Side::Candidate, NEVER),
        ReleaseCase::Aborted => {
            sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
            sim.reach("Starting");
            (sim.hooks.abort, sim.aborting) = (true, true);
        }
        ReleaseCase::Superseded => {
            sim.cluster.block_new_pods_until(Side::Candidate, NEVER);
            sim.reach("Starting");
            sim.cluster.edit(v(version + 100));
            sim.cluster.heal(Side::Candidate);
        }
        ReleaseCase::Stalls | ReleaseCase::StallsUntilFixed => {
            sim.cluster.block_new_pods_until(Side::Stable, NEVER);
            sim.reach("Stalled");
            if matches!(case, ReleaseCase::StallsUntilFixed) {
                sim.cluster.edit(v(version + 100));
                sim.run_until(|sim| sim.cluster.observe_stable().revision == sim.state.promoted);
            }
            sim.cluster.heal(Side::Stable);
        }
    }
    sim.run_until_at_rest();
    (sim.failing_from, sim.gates, sim.aborting) = (None, gates, false);
    sim.cluster.heal(Side::Candidate);
}

#[test]
fn a_crash_after_any_write_changes_nothing() {
    let release_cases = select(&[
        ReleaseCase::Passes,
        ReleaseCase::FailsFromRound(0),
        ReleaseCase::FailsFromRound(1),
        ReleaseCase::NeverStarts,
        ReleaseCase::Aborted,
        ReleaseCase::Superseded,
        ReleaseCase::Stalls,
        ReleaseCase::StallsUntilFixed,
    ]);
    let crashes = vec((0..8u32, 0..2u64), 1..40);
    for_all(
        80,
        (setup(), vec(release_cases, 1..4), crashes),
        |(setup, release_cases, crashes)| {
            let [undisturbed, crashed] = [vec![], crashes].map(|crashes| {
                let mut sim = setup.start();
                sim.crashes = crashes.into();
                sim.run_until_at_rest();
                (2..)
                    .zip(&release_cases)
                    .for_each(|(version, case)| release(&mut sim, version, *case));
                sim.assert_every_outcome_was_reported();
                // An autoscaler follows the traffic a moment later.
                sim.run_for(5);
                let (state, cluster) = (sim.state.clone(), &sim.cluster);
                let sides = [&cluster.stable, &cluster.candidate]
                    .map(|side| side.clone().map(|side| (side.template, side.size, side.hold)));
                // The reasons in the pods' status, and where traffic went during a stall, depend on timing.
                let emitted = Vec::from_iter(sim.emitted.iter().filter_map(|(_, event)| match event {
                    Ended(ending) => Some(format!("{:?}", Outcome::from(ending))),
                    Weight(_) | Iteration(..) | CheckFailed(_) => Some(format!("{event:?}")),
                    _ => None,
                }));
                (
                    state.phase(),
                    state.runs,
                    state.promoted,
                    sides,
                    cluster.routed,
                    cluster.service,
                    emitted,
                )
            });
            assert_eq!(crashed, undisturbed);
        },
    );
}
