//! Several Canaries released as one.

mod fixture;

use serin_api::{
    Action, Request, Rules, Side, Windows,
    resources::{Phase, Window},
};
use serin_release::{
    Answer, Cause, Delay, Ending, GroupEnding, GroupEvent, GroupStage, GroupWaitReason, MemberFailure, ReleaseEvent,
    Stage, WaitReason, decide,
};

use self::fixture::{GroupFixture, SETTLE};
use crate::{
    cluster::v,
    deployment::{NEVER, Time},
    sim::{DEADLINE, INTERVAL, Sim, blue_green, weighted},
};

const API: usize = 0;
const WEB: usize = 1;
const DOCS: usize = 2;

/// `api` and `web` have v2.
fn releasing(mut fixture: GroupFixture) -> GroupFixture {
    [API, WEB]
        .into_iter()
        .for_each(|member| fixture.sims[member].cluster.edit(v(2)));
    fixture
}

/// The same, when `api` has passed and `web` has its first share.
fn in_second_wave() -> GroupFixture {
    let mut fixture = releasing(GroupFixture::new());
    fixture.run_until(|it| it.sims[WEB].cluster.routed == Some(20.into()));
    fixture
}

fn time_of_first(sim: &Sim, matches: impl Fn(&ReleaseEvent) -> bool) -> Time {
    sim.emitted.iter().find(|(_, it)| matches(it)).unwrap().0
}

fn passed_at(sim: &Sim) -> Time {
    time_of_first(sim, |it| matches!(it, ReleaseEvent::Voted(_)))
}

fn ending(fixture: &GroupFixture) -> &GroupEnding {
    let GroupStage::Resting { ending } = &fixture.group_state.stage else {
        panic!("{:?}", fixture.group_state)
    };
    ending
}

fn failed_member_named_by(sim: &Sim) -> Option<&str> {
    match &sim.state.stage {
        Stage::Resting {
            ending: Ending::Failed(Cause::Group { member_failure, .. }),
            ..
        } => Some(&member_failure.member),
        _ => None,
    }
}

fn ask(sim: &mut Sim, action: Action, version: u32) {
    sim.request = Some(Request {
        action,
        revision: v(version),
    });
}

#[test]
fn a_wave_starts_when_the_last_has_passed_and_all_are_promoted_together() {
    for rules in [
        weighted(&[20, 50]),
        blue_green(2),
        Rules {
            skip_analysis: true,
            ..weighted(&[50])
        },
    ] {
        let mut fixture = releasing(GroupFixture::with(rules));
        assert_eq!(fixture.finish(), ["v2", "v2", "v1"]);
        let [api, web, docs] = &fixture.sims[..] else { panic!() };
        assert!(passed_at(api) < web.time_of(&ReleaseEvent::ScalingUp));
        assert!(passed_at(web) < api.time_of(&ReleaseEvent::Promoting));
        assert_eq!(
            api.time_of(&ReleaseEvent::Promoting),
            web.time_of(&ReleaseEvent::Promoting)
        );
        assert_eq!((docs.events(), ending(&fixture)), (vec![], &GroupEnding::Promoted));
    }
}

#[test]
fn if_one_fails_all_roll_back_later_waves_first_and_each_names_it() {
    let mut fixture = releasing(GroupFixture::new());
    fixture.sims[DOCS].cluster.edit(v(2));
    fixture.sims[DOCS].failing_from = Some(0);
    assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
    let left = |member: usize| time_of_first(&fixture.sims[member], |it| matches!(it, ReleaseEvent::Withdrawing(_)));
    let ended = |member: usize| time_of_first(&fixture.sims[member], |it| matches!(it, ReleaseEvent::Ended(_)));
    assert!(ended(DOCS) < left(WEB) && ended(WEB) < left(API));
    assert_eq!(
        [API, WEB].map(|member| failed_member_named_by(&fixture.sims[member])),
        [Some("docs"); 2]
    );
    assert!(
        matches!(ending(&fixture), GroupEnding::Failed(MemberFailure { member, cause: Cause::Checks { .. } }) if member == "docs")
    );
}

#[test]
fn a_fix_or_a_retry_of_one_member_takes_the_others_along() {
    for is_fixed in [true, false] {
        let mut fixture = releasing(GroupFixture::new());
        fixture.sims[API].failing_from = Some(0);
        assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
        assert!(!fixture.sims[WEB].events().contains(&ReleaseEvent::ScalingUp));
        fixture.sims[API].clear_failures();
        if is_fixed {
            fixture.sims[API].cluster.edit(v(3))
        } else {
            ask(&mut fixture.sims[WEB], Action::Retry, 2)
        }
        assert_eq!(fixture.finish(), [if is_fixed { "v3" } else { "v2" }, "v2", "v1"]);
    }
}

#[test]
fn a_failure_is_cleared_once_every_member_is_back_and_not_before() {
    let mut fixture = releasing(GroupFixture::new());
    fixture.sims[API].failing_from = Some(0);
    for (member, phase) in [(API, Phase::Failed), (WEB, Phase::Succeeded)] {
        fixture.finish();
        fixture.sims[member].cluster.edit(v(1));
        assert_eq!(
            (fixture.finish(), fixture.group_state.phase()),
            (vec!["v1".into(); 3], phase)
        );
    }
}

#[test]
fn changes_a_few_seconds_apart_are_one_release_whichever_comes_first() {
    let mut fixture = GroupFixture::new();
    for member in [DOCS, WEB, API] {
        fixture.sims[member].cluster.edit(v(2));
        fixture.run_for(SETTLE - 2);
    }
    assert_eq!(fixture.finish(), ["v2", "v2", "v2"]);
    assert!(fixture.sims.iter().all(|sim| sim.endings() == [Ending::Promoted]));
}

#[test]
fn a_revert_that_lands_one_member_at_a_time_promotes_neither() {
    let mut fixture = in_second_wave();
    fixture.sims[WEB].cluster.edit(v(1));
    fixture.run_for(SETTLE - 2);
    fixture.sims[API].cluster.edit(v(1));
    assert_eq!(
        (fixture.finish(), fixture.group_state.phase()),
        (vec!["v1".into(); 3], Phase::Succeeded)
    );
    assert!(!fixture.events.contains(&GroupEvent::Committed));
}

#[test]
fn an_edit_restarts_its_member_alone_unless_a_later_wave_has_begun() {
    use Ending::*;
    for (edited, others_endings) in [(WEB, vec![Promoted]), (API, vec![Superseded, Promoted])] {
        let mut fixture = in_second_wave();
        fixture.sims[edited].cluster.edit(v(3));
        assert_eq!(fixture.finish()[edited], "v3");
        assert_eq!(fixture.sims[1 - edited].endings(), others_endings);
    }
}

#[test]
fn a_late_change_in_a_later_wave_joins_the_release() {
    let mut fixture = in_second_wave();
    fixture.sims[DOCS].cluster.edit(v(2));
    fixture.sims[DOCS].failing_from = Some(0);
    assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
}

#[test]
fn a_member_that_fails_after_it_has_passed_gives_its_traffic_back_and_waits_for_the_verdict() {
    let mut fixture = in_second_wave();
    fixture.is_down = true;
    fixture.sims[API].failing_from = Some(0);
    fixture.run_for(2 * DEADLINE);
    let api = &fixture.sims[API];
    assert_eq!(
        (api.cluster.routed, api.waits_on()),
        (Some(0.into()), Some(WaitReason::Verdict("shop".into())))
    );
    fixture.is_down = false;
    assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
    assert_eq!(failed_member_named_by(&fixture.sims[WEB]), Some("api"));
}

#[test]
fn no_commit_is_made_while_a_member_that_had_passed_is_failing_checks() {
    let mut fixture = releasing(GroupFixture::with(Rules {
        threshold: 9.try_into().unwrap(),
        ..weighted(&[20, 50])
    }));
    fixture.run_until(|it| it.sims[WEB].cluster.routed == Some(20.into()));
    fixture.sims[API].failing_from = Some(0);
    assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
}

#[test]
fn a_suspended_member_holds_the_release_only_if_it_has_a_change() {
    let mut fixture = in_second_wave();
    (fixture.sims[DOCS].suspended, fixture.sims[API].suspended) = (true, true);
    fixture.run_for(2 * DEADLINE);
    assert_eq!(
        fixture.group_state.wait.clone().unwrap().0,
        GroupWaitReason::Member("api".into())
    );
    fixture.sims[API].suspended = false;
    assert_eq!(fixture.finish(), ["v2", "v2", "v1"]);
}

#[test]
fn a_suspended_member_holds_up_no_rollback_and_rolls_back_when_it_is_resumed() {
    let mut fixture = in_second_wave();
    fixture.sims[WEB].suspended = true;
    fixture.sims[DOCS].cluster.edit(v(2));
    fixture.run_for(INTERVAL);
    ask(&mut fixture.sims[DOCS], Action::Abort, 2);
    fixture.run_for(DEADLINE);
    assert_eq!(
        (
            failed_member_named_by(&fixture.sims[API]),
            fixture.sims[WEB].cluster.routed
        ),
        (Some("docs"), Some(20.into()))
    );
    assert_eq!(
        (fixture.group_state.phase(), fixture.group_state.slot_claim()),
        (Phase::Failed, None)
    );
    fixture.sims[WEB].suspended = false;
    assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
}

#[test]
fn a_member_that_is_deleted_fails_the_release() {
    let mut fixture = in_second_wave();
    fixture.sims[WEB].deleting = true;
    assert_eq!(fixture.finish()[API], "v1");
    assert_eq!(
        ending(&fixture),
        &GroupEnding::Failed(MemberFailure {
            member: "web".into(),
            cause: Cause::Deleted
        })
    );
}

#[test]
fn a_deleted_group_finishes_a_commit_and_otherwise_has_its_members_start_again_alone() {
    for is_committed in [true, false] {
        let mut fixture = in_second_wave();
        fixture.run_until(|it| !is_committed || it.group_state.phase() == Phase::Promoting);
        fixture.deleting = true;
        assert_eq!(fixture.finish(), ["v2", "v2", "v1"]);
        assert_eq!(fixture.sims[API].endings().contains(&Ending::Superseded), !is_committed);
    }
}

#[test]
fn a_stalled_promotion_is_named_and_takes_no_other_member_back() {
    let mut fixture = in_second_wave();
    fixture.run_until(|it| it.sims[WEB].state.vote.is_some());
    fixture.sims[WEB].cluster.block_new_pods_until(Side::Stable, NEVER);
    fixture.run_for(3 * DEADLINE);
    assert!(matches!(&fixture.group_state.stage, GroupStage::Promoting { stalled: Some(it) } if it.member == "web"));
    assert_eq!(
        (fixture.group_state.phase(), fixture.sims[API].state.phase()),
        (Phase::Failed, Phase::Succeeded)
    );
    fixture.sims[WEB].clear_failures();
    assert_eq!(
        (fixture.finish()[WEB].as_str(), ending(&fixture)),
        ("v2", &GroupEnding::Promoted)
    );
}

#[test]
fn a_promote_spares_one_member_its_analysis_and_not_the_others() {
    let mut fixture = releasing(GroupFixture::new());
    fixture.run_until(|it| it.sims[API].cluster.routed == Some(20.into()));
    ask(&mut fixture.sims[API], Action::Promote, 2);
    fixture.sims[WEB].failing_from = Some(0);
    assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
}

#[test]
fn a_return_within_the_rollback_window_waits_for_no_group() {
    let mut fixture = releasing(GroupFixture::with(Rules {
        rollback_window: 1,
        ..weighted(&[50])
    }));
    fixture.finish();
    fixture.is_down = true;
    fixture.sims[WEB].cluster.edit(v(1));
    assert_eq!(fixture.finish(), ["v2", "v1", "v1"]);
}

#[test]
fn a_freeze_or_a_block_holds_the_commit_and_the_cap_holds_only_the_start() {
    let mut fixture = releasing(GroupFixture::new());
    fixture.limits.has_no_free_slot = true;
    fixture.run_for(DEADLINE);
    assert_eq!(
        fixture.group_state.wait.clone().unwrap().0,
        GroupWaitReason::Schedule(Delay::Slot)
    );
    fixture.limits.has_no_free_slot = false;
    fixture.run_until(|it| it.group_state.is_under_way());
    fixture.limits.has_no_free_slot = true;
    fixture.run_until(|it| it.sims[WEB].state.vote.is_some());
    fixture.limits.freeze = Some("incident".into());
    fixture.run_for(DEADLINE);
    assert_eq!(fixture.group_state.phase(), Phase::Waiting);
    let (plan, _) = (fixture.plan.take(), fixture.limits.freeze.take());
    fixture.run_for(DEADLINE);
    assert_eq!(fixture.group_state.wait.clone().unwrap().0, GroupWaitReason::Repair);
    fixture.plan = plan;
    assert_eq!(fixture.finish(), ["v2", "v2", "v1"]);
}

#[test]
fn a_member_that_began_on_its_own_does_not_wait_for_the_slot_that_it_holds() {
    let mut fixture = GroupFixture::new();
    fixture.waves[API] = None;
    fixture.sims[API].cluster.edit(v(2));
    fixture.run_until(|it| it.sims[API].cluster.routed == Some(20.into()));
    (fixture.waves[API], fixture.limits.has_no_free_slot) = (Some(1), true);
    assert_eq!(fixture.finish(), ["v2", "v1", "v1"]);
}

#[test]
fn a_members_verdict_from_before_its_suspension_does_not_commit_the_release() {
    let mut fixture = in_second_wave();
    fixture.sims[WEB].suspended = true;
    fixture.run_for(2 * DEADLINE);
    (fixture.sims[WEB].suspended, fixture.sims[WEB].failing_from) = (false, Some(0));
    fixture.sims[WEB].latency = 3;
    assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
}

#[test]
fn an_abort_that_the_commit_has_overtaken_is_answered_with_that_caveat_and_then_dropped() {
    let mut fixture = in_second_wave();
    fixture.run_until(|it| it.sims[WEB].state.vote.is_some());
    let unaware = fixture.sims[WEB].observe();
    let voted = fixture.sims[WEB].state.clone();
    fixture.run_until(|it| it.group_state.phase() == Phase::Promoting);

    let mut observation = unaware.clone();
    observation.request = Some(Request {
        action: Action::Abort,
        revision: v(2),
    });
    let aborted = decide(&voted, &observation);
    let answer = ReleaseEvent::Answered(Action::Abort, Answer::UnlessCommitted);
    assert!(aborted.events.contains(&answer));

    observation = unaware;
    observation.membership = fixture.sims[WEB].membership.clone();
    let committed = decide(&aborted.state, &observation).state;
    assert_eq!((committed.phase(), committed.commands), (Phase::Promoting, vec![]));
}

#[test]
fn an_abort_that_was_given_in_a_suspension_is_not_overtaken_by_the_commit() {
    let mut fixture = in_second_wave();
    fixture.sims[API].suspended = true;
    ask(&mut fixture.sims[API], Action::Abort, 2);
    fixture.run_for(2 * DEADLINE);
    fixture.sims[API].suspended = false;
    assert_eq!(fixture.finish(), ["v1", "v1", "v1"]);
}

#[test]
fn a_blocked_member_holds_the_release_since_it_may_have_a_change_that_it_cannot_see() {
    let mut fixture = releasing(GroupFixture::new());
    fixture.sims[DOCS].invalid = true;
    fixture.run_for(2 * DEADLINE);
    assert_eq!(
        (fixture.group_state.phase(), fixture.group_state.wait.clone().unwrap().0),
        (Phase::Waiting, GroupWaitReason::Member("docs".into()))
    );
}

#[test]
fn a_newer_revision_outside_the_window_sends_all_back_to_wait_for_the_next() {
    let mut fixture = in_second_wave();
    let noon = Window {
        start: Some("12:00".into()),
        ..Window::default()
    };
    fixture.plan.as_mut().unwrap().windows = Windows::new(&[noon]).unwrap();
    fixture.sims[WEB].cluster.edit(v(3));
    fixture.run_for(2 * DEADLINE);
    assert!(
        matches!(
            fixture.group_state.wait,
            Some((GroupWaitReason::Schedule(Delay::Window(..)), _))
        ),
        "{:?}",
        fixture.group_state
    );
    assert!(
        fixture
            .sims
            .iter()
            .all(|sim| sim.cluster.observe_candidate().capacity.size == 0)
    );
}

#[test]
fn the_deletion_of_the_only_member_that_had_changed_is_not_taken_for_a_success() {
    let mut fixture = GroupFixture::new();
    fixture.sims[API].cluster.edit(v(2));
    fixture.run_until(|it| it.group_state.is_under_way());
    fixture.sims[API].deleting = true;
    fixture.finish();
    assert_eq!(fixture.group_state.phase(), Phase::Failed);
}

#[test]
fn each_wave_is_waited_for_from_its_own_start() {
    let mut fixture = releasing(GroupFixture::new());
    fixture.run_until(|it| it.sims[API].cluster.routed == Some(20.into()));
    let (first, second) = (
        fixture.group_state.wait.unwrap(),
        in_second_wave().group_state.wait.unwrap(),
    );
    assert_eq!(
        (first.0, second.0),
        (GroupWaitReason::Analyses, GroupWaitReason::Analyses)
    );
    assert!(first.1 < second.1);
}

#[test]
fn a_member_whose_state_cannot_be_read_stays_a_participant_and_is_waited_for() {
    type Moment = fn(&GroupFixture) -> bool;
    let moments: [Moment; 2] = [
        |it| it.sims[WEB].cluster.routed == Some(20.into()),
        |it| it.sims[WEB].waits_on() == Some(WaitReason::Verdict("shop".into())),
    ];
    for (moment, is_committed) in moments.into_iter().zip([false, true]) {
        let mut fixture = releasing(GroupFixture::new());
        fixture.run_until(moment);
        if is_committed {
            fixture.sims[WEB].restart(5);
            fixture.run_until(|it| matches!(it.group_state.stage, GroupStage::Promoting { .. }));
        }
        fixture.unreadable = Some("web");
        fixture.run_for(5 * DEADLINE);
        assert_eq!(
            fixture.sims[API].state.promoted,
            Some(v(if is_committed { 2 } else { 1 }))
        );
        fixture.unreadable = None;
        assert_eq!(fixture.finish(), ["v2", "v2", "v1"]);
        assert_eq!(fixture.sims[WEB].endings(), [Ending::Promoted]);
    }
}
