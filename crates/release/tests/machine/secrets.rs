//! Secrets that change while no release can carry them.

use serde_json::json;
use serin_api::{Action, Request, Revision, Rules, Side, resources::Phase};
use serin_release::{Ending, Outcome, ReleaseEvent, State, WaitReason};

use crate::{
    cluster::{WriteKind, v},
    deployment::{NEVER, RolloutBehaviour},
    sim::{DEADLINE, INTERVAL, RECREATE, ROLLING, Sim, weighted},
    vault::checksums,
};

const PASSWORD: &str = "secret/password";
const CERTIFICATE: &str = "secret/certificate";

/// A template with these contents of the password and the certificate.
fn revision_with(template: u32, password: u32, certificate: u32) -> Revision {
    v(template).with_config(&checksums(&[(PASSWORD, password), (CERTIFICATE, certificate)]))
}

pub fn initialized_with_secrets(behaviour: RolloutBehaviour) -> Sim {
    let mut sim = Sim::new(weighted(&[20, 50]), behaviour, 4);
    sim.cluster
        .start_with_secrets(checksums(&[(PASSWORD, 1), (CERTIFICATE, 1)]));
    sim.assert_ends(Phase::Initialized, &revision_with(1, 1, 1));
    sim.emitted.clear();
    sim
}

/// `v2` has failed along with this content of the password.
fn failed_with(password: u32, behaviour: RolloutBehaviour) -> Sim {
    let mut sim = initialized_with_secrets(behaviour);
    sim.failing_from = Some(0);
    sim.cluster.edit(v(2));
    sim.cluster.set_secret(PASSWORD, password);
    sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));
    sim.emitted.clear();
    sim
}

/// The old password stops working at once.
pub fn rotate(sim: &mut Sim) {
    sim.cluster.set_secret(PASSWORD, 2);
    sim.cluster.revoke(PASSWORD, 1);
}

fn is_released_again(sim: &Sim) -> bool {
    sim.events().contains(&ReleaseEvent::ScalingUp)
}

#[track_caller]
fn assert_serves(sim: &mut Sim, phase: Phase, revision: &Revision) {
    sim.assert_ends(phase, revision);
    assert_eq!(sim.cluster.observe_stable().capacity.ready, 4);
    let entry = sim.history.iter().rfind(|entry| entry.revision == *revision);
    assert_eq!(entry.and_then(|entry| entry.outcome), Some(Outcome::Promoted));
}

#[test]
fn beside_a_healthy_stable_side_a_secret_is_analysed_like_any_change() {
    let mut sim = initialized_with_secrets(ROLLING);
    sim.cluster.set_secret(PASSWORD, 2);
    assert_serves(&mut sim, Phase::Succeeded, &revision_with(1, 2, 1));
    assert_eq!(sim.endings(), [Ending::Promoted]);
}

#[test]
fn a_password_that_is_rotated_at_rest_reaches_a_stable_side_that_is_down_past_every_gate() {
    for behaviour in [ROLLING, RECREATE] {
        let mut sim = initialized_with_secrets(behaviour);
        (sim.limits.freeze, sim.rules.approvals.start, sim.failing_from) = (Some("incident".into()), true, Some(0));
        rotate(&mut sim);
        assert_serves(&mut sim, Phase::Succeeded, &revision_with(1, 2, 1));
        assert_eq!((sim.endings(), sim.state.runs), (vec![Ending::Skipped], 2));
    }
}

#[test]
fn a_password_that_is_rotated_in_any_stage_brings_the_stable_side_back_and_the_release_goes_on() {
    for stage in [
        "Queued",
        "Starting",
        "Analysing",
        "Promoting",
        "Returning",
        "Withdrawing",
    ] {
        for behaviour in [ROLLING, RECREATE] {
            let mut sim = initialized_with_secrets(behaviour);
            (sim.rules.return_step, sim.limits.has_no_free_slot) = (20.into(), stage == "Queued");
            sim.cluster.edit(v(2));
            sim.reach(stage);
            rotate(&mut sim);
            sim.limits.has_no_free_slot = false;
            assert_serves(&mut sim, Phase::Succeeded, &revision_with(2, 2, 1));
        }
    }
}

#[test]
fn no_check_counts_against_a_candidate_beside_a_stable_side_that_awaits_its_password() {
    let mut sim = initialized_with_secrets(ROLLING);
    sim.rules.threshold = 1.try_into().unwrap();
    sim.cluster.edit(v(2));
    sim.cluster.set_secret(PASSWORD, 2);
    sim.reach_weight(20);
    sim.run_for(INTERVAL / 2);
    sim.cluster.revoke(PASSWORD, 1);
    sim.failing_from = Some(0);
    sim.run_until(|sim| sim.state.promoted == Some(revision_with(1, 2, 1)));
    sim.failing_from = None;
    assert_serves(&mut sim, Phase::Succeeded, &revision_with(2, 2, 1));
    assert_eq!(sim.endings(), [Ending::Superseded, Ending::Promoted]);
    let numbers = Vec::from_iter(sim.history.iter().filter(|it| it.outcome.is_some()).map(|it| it.run));
    assert_eq!(numbers, [1, 2, 3, 4]);
}

#[test]
fn a_stable_side_that_is_only_short_of_pods_does_not_hold_up_the_analysis_of_a_secret() {
    let mut sim = initialized_with_secrets(ROLLING);
    sim.cluster.crash_pods(Side::Stable, 1, NEVER);
    sim.cluster.set_secret(PASSWORD, 2);
    assert_serves(&mut sim, Phase::Succeeded, &revision_with(1, 2, 1));
    assert_eq!(sim.endings(), [Ending::Promoted]);
}

#[test]
fn pods_that_are_only_restarting_get_no_unanalysed_secret() {
    let mut sim = initialized_with_secrets(ROLLING);
    sim.failing_from = Some(0);
    sim.cluster.set_secret(PASSWORD, 2);
    sim.cluster.crash_pods(Side::Stable, 4, sim.cluster.now + INTERVAL / 2);
    sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));
}

#[test]
fn a_password_that_is_rotated_after_a_failure_reaches_the_promoted_template() {
    let mut sim = failed_with(1, ROLLING);
    rotate(&mut sim);
    assert_serves(&mut sim, Phase::Failed, &revision_with(1, 2, 1));
    assert!(!is_released_again(&sim));
}

#[test]
fn a_later_secret_reaches_the_promoted_template_with_no_dip_and_the_one_that_failed_stays_held() {
    for behaviour in [ROLLING, RECREATE] {
        let mut sim = failed_with(2, behaviour);
        for certificate in [2, 3, 1] {
            sim.cluster.set_secret(CERTIFICATE, certificate);
            sim.run_for(DEADLINE);
            assert_serves(&mut sim, Phase::Failed, &revision_with(1, 1, certificate));
        }
        assert!(!is_released_again(&sim));

        sim.failing_from = None;
        sim.request = Some(Request {
            action: Action::Retry,
            revision: revision_with(2, 2, 1),
        });
        assert_serves(&mut sim, Phase::Succeeded, &revision_with(2, 2, 1));
    }
}

#[test]
fn a_secret_that_changes_while_a_failure_is_withdrawn_is_a_later_one() {
    let mut sim = initialized_with_secrets(ROLLING);
    sim.failing_from = Some(0);
    sim.cluster.edit(v(2));
    sim.reach("Withdrawing");
    sim.cluster.set_secret(CERTIFICATE, 2);
    assert_serves(&mut sim, Phase::Failed, &revision_with(1, 1, 2));
    assert_eq!(sim.endings().len(), 1);
}

#[test]
fn a_secret_that_came_with_a_failed_template_stays_held_even_from_a_stable_side_that_is_down() {
    let mut sim = failed_with(2, ROLLING);
    sim.cluster.revoke(PASSWORD, 1);
    sim.run_for(5 * DEADLINE);
    sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));

    sim.request = Some(Request {
        action: Action::Retry,
        revision: revision_with(2, 2, 1),
    });
    assert_serves(&mut sim, Phase::Failed, &revision_with(1, 2, 1));
}

#[test]
fn a_secret_that_failed_alone_or_came_mid_release_is_the_last_resort_of_a_stable_side_that_stays_down() {
    for (template, phase) in [(1, Phase::Succeeded), (2, Phase::Failed)] {
        let mut sim = initialized_with_secrets(ROLLING);
        if template == 2 {
            sim.cluster.edit(v(2));
            sim.reach_weight(20);
        }
        sim.failing_from = Some(0);
        sim.cluster.set_secret(PASSWORD, 2);
        sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));
        sim.cluster.revoke(PASSWORD, 1);
        sim.run_for(DEADLINE - 1);
        assert_eq!(sim.cluster.observe_stable().revision, Some(revision_with(1, 1, 1)));
        assert_serves(&mut sim, phase, &revision_with(1, 2, 1));
    }
}

#[test]
fn a_failure_that_is_over_lets_no_secret_past_the_analysis_although_the_target_is_gone() {
    let mut sim = initialized_with_secrets(ROLLING);
    sim.failing_from = Some(0);
    sim.cluster.set_secret(PASSWORD, 2);
    sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));
    sim.cluster.delete_target();
    sim.cluster.revoke(PASSWORD, 1);
    assert_serves(&mut sim, Phase::Succeeded, &revision_with(1, 2, 1));
    sim.cluster.set_secret(CERTIFICATE, 2);
    assert_serves(&mut sim, Phase::Succeeded, &revision_with(1, 2, 1));
}

#[test]
fn a_secret_that_is_applied_just_before_its_template_is_not_taken_for_a_later_one() {
    let mut sim = failed_with(1, ROLLING);
    sim.cluster.set_secret(PASSWORD, 2);
    sim.run_for(2);
    sim.cluster.edit(v(3));
    sim.run_for(5 * DEADLINE);
    sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));
}

#[test]
fn a_secret_that_failed_alone_is_analysed_again_when_it_is_mended() {
    let mut sim = initialized_with_secrets(ROLLING);
    sim.failing_from = Some(0);
    sim.cluster.set_secret(PASSWORD, 2);
    sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));
    sim.failing_from = None;
    sim.cluster.set_secret(PASSWORD, 3);
    assert_serves(&mut sim, Phase::Succeeded, &revision_with(1, 3, 1));
    assert_eq!(sim.endings().last(), Some(&Ending::Promoted));
}

#[test]
fn a_later_secret_with_which_no_pod_starts_is_taken_back_and_holds_up_no_fix() {
    let mut sim = failed_with(1, RECREATE);
    sim.cluster.revoke(CERTIFICATE, 2);
    sim.cluster.set_secret(CERTIFICATE, 2);
    sim.run_for(5 * DEADLINE);
    sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));
    sim.time_of(&ReleaseEvent::RotationFailed(vec![CERTIFICATE.into()]));
    assert_eq!(sim.history.last().unwrap().outcome, Some(Outcome::Failed));

    sim.cluster.set_secret(CERTIFICATE, 3);
    assert_serves(&mut sim, Phase::Failed, &revision_with(1, 1, 3));
}

#[test]
fn a_second_secret_joins_a_rotation_that_needs_both() {
    let mut sim = initialized_with_secrets(ROLLING);
    rotate(&mut sim);
    sim.cluster.revoke(CERTIFICATE, 1);
    sim.run_for(2 * DEADLINE);
    assert_eq!(sim.waits_on(), Some(WaitReason::Pods(Side::Stable)));
    sim.cluster.set_secret(CERTIFICATE, 2);
    assert_serves(&mut sim, Phase::Succeeded, &revision_with(1, 2, 2));
}

#[test]
fn a_freeze_holds_a_later_secret_from_a_healthy_stable_side() {
    let mut sim = failed_with(1, ROLLING);
    sim.limits.freeze = Some("incident".into());
    sim.cluster.set_secret(CERTIFICATE, 2);
    sim.run_for(5 * DEADLINE);
    sim.assert_ends(Phase::Failed, &revision_with(1, 1, 1));
    sim.limits.freeze = None;
    assert_serves(&mut sim, Phase::Failed, &revision_with(1, 1, 2));
}

#[test]
fn a_fix_that_skips_its_analysis_does_not_wait_for_a_rotation() {
    let mut sim = initialized_with_secrets(ROLLING);
    sim.cluster.block_new_pods_until(Side::Stable, NEVER);
    rotate(&mut sim);
    sim.cluster.edit(v(2));
    sim.run_for(2 * DEADLINE);
    sim.rules = Rules {
        skip_analysis: true,
        ..sim.rules.clone()
    };
    sim.reach("Promoting");
    sim.cluster.block_new_pods_until(Side::Stable, 0);
    assert_serves(&mut sim, Phase::Succeeded, &revision_with(2, 2, 1));
}

#[test]
fn what_is_remembered_of_secrets_keeps_its_stored_form() {
    let (one, time) = (json!({"secret/a": "1"}), "2026-01-02T03:04:05Z");
    let forms = [
        json!({"trial": {"base": "b", "together": {}}, "rotation": {"name": "Due", "secrets": one, "at": time}}),
        json!({"trial": {"base": "b", "together": one, "failed": one}, "rotation": {"name": "Reverting"}}),
        json!({"rotation": {"name": "Rolling", "secrets": one, "among": one, "revision": "r", "since": time}}),
        json!({"refused": one, "unrecorded": [["r", "Promoted"], ["s", "Failed"], ["t", "Superseded"]]}),
    ];
    for secrets in forms {
        let stored = json!({"stage": {"name": "Unseen"}, "runs": 0, "size": 0, "secrets": secrets});
        assert_eq!(json!(serde_json::from_value::<State>(stored.clone()).unwrap()), stored);
    }
}

#[test]
fn a_hand_back_keeps_from_the_target_only_the_secrets_that_failed() {
    let withheld_secrets = |mut sim: Sim| {
        (sim.deleting, sim.hands_back) = (true, true);
        sim.fail_writes(WriteKind::Revert, true);
        sim.tick();
        sim.state.revert.take().unwrap().failed_secrets
    };
    let mut sim = failed_with(2, ROLLING);
    sim.limits.freeze = Some("incident".into());
    sim.cluster.set_secret(CERTIFICATE, 2);
    sim.run_for(DEADLINE);
    assert_eq!(withheld_secrets(sim), checksums(&[(PASSWORD, 2)]));

    let mut sim = initialized_with_secrets(ROLLING);
    sim.cluster.set_secret(PASSWORD, 2);
    sim.reach_weight(20);
    assert_eq!(withheld_secrets(sim), checksums(&[]));
}
