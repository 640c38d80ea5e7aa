//! Windows, freezes and the limit on concurrent releases, for one Canary.

use serin_api::{
    Action, Request, Rules, Windows,
    resources::{Phase, Window},
};
use serin_release::{Delay, Gate, ReleaseEvent, SlotClaim, WaitReason};

use crate::{
    cluster::v,
    deployment::{Time, timestamp},
    sim::{DEADLINE, INTERVAL, ROLLING, Sim, weighted},
};

const HOUR: Time = 3600;

/// Open for one minute, an hour after the clock's start.
fn with_window() -> Rules {
    let [start, end] = [HOUR, HOUR + 60].map(|time| Some(timestamp(time).strftime("%R").to_string()));
    Rules {
        windows: Windows::new(&[Window {
            start,
            end,
            ..Window::default()
        }])
        .unwrap(),
        ..weighted(&[10, 20, 30, 40, 50, 60, 70])
    }
}

fn freeze(sim: &mut Sim) {
    sim.limits.freeze = Some("incident".into());
}

fn candidate_has_no_pods(sim: &Sim) -> bool {
    sim.cluster.observe_candidate().capacity.size == 0
}

#[test]
fn a_release_starts_when_its_window_opens_uses_no_deadline_until_then_and_outlasts_the_window() {
    let mut sim = Sim::releasing(with_window(), ROLLING);
    sim.run_for(HOUR - 1 - sim.cluster.now);
    let Some(WaitReason::Schedule(Delay::Window(opening, _))) = sim.waits_on() else {
        panic!("{:?}", sim.state)
    };
    assert!(candidate_has_no_pods(&sim) && sim.state.phase() == Phase::Waiting);
    sim.assert_ends(Phase::Succeeded, &v(2));
    assert_eq!(timestamp(sim.time_of(&ReleaseEvent::ScalingUp)), opening);
    assert!(sim.time_of(&ReleaseEvent::Promoting) > HOUR + 60);
}

#[test]
fn a_promote_and_a_quick_return_pass_a_window_a_freeze_and_the_cap() {
    let mut sim = Sim::releasing(
        Rules {
            rollback_window: 1,
            ..with_window()
        },
        ROLLING,
    );
    freeze(&mut sim);
    sim.limits.has_no_free_slot = true;
    sim.reach("Queued");
    sim.request = Some(Request {
        action: Action::Promote,
        revision: v(2),
    });
    sim.assert_ends(Phase::Succeeded, &v(2));
    sim.cluster.edit(v(1));
    sim.assert_ends(Phase::Succeeded, &v(1));
    assert!(sim.cluster.now < HOUR);
}

#[test]
fn nothing_starts_or_advances_in_a_freeze_and_all_goes_on_after_it() {
    for skip_analysis in [false, true] {
        let mut sim = Sim::releasing(
            Rules {
                skip_analysis,
                ..weighted(&[20, 50])
            },
            ROLLING,
        );
        freeze(&mut sim);
        sim.run_for(2 * DEADLINE);
        assert!(candidate_has_no_pods(&sim));
        sim.limits.freeze = None;
        if skip_analysis {
            sim.reach("Starting")
        } else {
            sim.reach_weight(20)
        }
        freeze(&mut sim);
        sim.run_for(2 * DEADLINE);
        assert_eq!(
            (sim.state.phase(), sim.state.weight().get()),
            (Phase::Waiting, if skip_analysis { 0 } else { 20 })
        );
        assert_eq!(
            sim.waits_on(),
            Some(WaitReason::Schedule(Delay::Freeze("incident".into())))
        );
        sim.limits.freeze = None;
        sim.assert_ends(Phase::Succeeded, &v(2));
    }
}

#[test]
fn a_frozen_release_is_still_checked_and_rolled_back_and_a_promotion_is_finished() {
    let mut sim = Sim::releasing(weighted(&[20, 50]), ROLLING);
    sim.reach_weight(20);
    freeze(&mut sim);
    sim.failing_from = Some(3);
    sim.assert_ends(Phase::Failed, &v(1));

    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.reach("Promoting");
    freeze(&mut sim);
    sim.assert_ends(Phase::Succeeded, &v(2));
}

#[test]
fn a_queued_release_keeps_its_place_through_an_edit_a_freeze_and_a_restart() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    sim.limits.has_no_free_slot = true;
    sim.reach("Queued");
    let slot_claim = sim.state.slot_claim();
    assert!(matches!(slot_claim, Some(SlotClaim::Queued { from: None, .. })));
    sim.cluster.edit(v(3));
    freeze(&mut sim);
    sim.restart(INTERVAL);
    sim.run_for(2 * DEADLINE);
    sim.limits.freeze = None;
    sim.run_for(INTERVAL);
    assert!(candidate_has_no_pods(&sim) && sim.state.slot_claim() == slot_claim);
    sim.limits.has_no_free_slot = false;
    sim.reach("Starting");
    assert_eq!(sim.state.slot_claim(), Some(SlotClaim::Held));
    sim.assert_ends(Phase::Succeeded, &v(3));
    assert_eq!(sim.state.slot_claim(), None);
}

#[test]
fn a_release_that_its_hook_holds_leaves_the_queue_and_is_announced_once() {
    let mut sim = Sim::releasing(weighted(&[50]), ROLLING);
    (sim.gates, sim.closed_gates) = (vec![Gate::Start], vec![Gate::Start]);
    for has_no_free_slot in [true, false, true, false, true] {
        sim.limits.has_no_free_slot = has_no_free_slot;
        sim.run_for(INTERVAL);
    }
    assert_eq!(sim.state.slot_claim(), None);
    sim.closed_gates.clear();
    sim.run_for(INTERVAL);
    assert_eq!(sim.waits_on(), Some(WaitReason::Schedule(Delay::Slot)));
    sim.limits.has_no_free_slot = false;
    sim.assert_ends(Phase::Succeeded, &v(2));
    sim.time_of(&ReleaseEvent::Held(Gate::Start, "hook".into()));
}

#[test]
fn a_release_whose_window_closes_while_it_is_queued_stands_aside_until_the_next() {
    let mut sim = Sim::releasing(with_window(), ROLLING);
    sim.limits.has_no_free_slot = true;
    sim.run_for(HOUR + 30 - sim.cluster.now);
    assert_eq!(sim.waits_on(), Some(WaitReason::Schedule(Delay::Slot)));
    sim.run_for(60);
    assert!(matches!(
        sim.state.slot_claim(),
        Some(SlotClaim::Queued { from: Some(_), .. })
    ));
}
