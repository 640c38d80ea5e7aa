//! Starting the candidate, and taking it through its steps.

use std::time::Duration;

use serin_api::{Exposure, Pause, Percent, Progression, Rules, Side, Split, TrafficMode, Verdict};

use super::withdraw::withdraw;
use crate::{
    Cause, CheckId, Command, Ending, Gate, GateId, ReleaseEvent, Run, Stage, Step, Vote, WaitReason,
    builder::{DecisionBuilder, Next},
    requests::pause_of,
};

pub(super) fn starting(builder: &mut DecisionBuilder, mut run: Run) -> Next {
    if let Some(ending) = interruption(builder, &run).or(builder.ended_by_group(run.number, &run.revision)) {
        return withdraw(builder, run, ending);
    }
    let saved = builder.save_template(
        &run,
        if builder.observation.invalid {
            &[WaitReason::Spec]
        } else {
            &[]
        },
    );
    // Pods that the user started are about to be replaced, and the main Service may have been pointed at them.
    let has_users_pods = builder.traffic_mode() == TrafficMode::Endpoints && builder.declared_size().is_some();
    if has_users_pods && builder.observation.stable.capacity.ready > 0 && !builder.drained() {
        return Next::Stay(Stage::Starting { run });
    }
    match builder.await_candidate(&mut run, Percent::NONE) {
        Err(cause) => return withdraw(builder, run, Ending::Failed(cause)),
        Ok(false) => return Next::Stay(Stage::Starting { run }),
        // The last good spec is stored without its hooks, so it cannot say whether the first step needs a check.
        Ok(true) if !saved || builder.observation.invalid => {
            // If the size changes meanwhile, the added pods get the whole deadline.
            run.time_without_pods = Duration::ZERO;
            builder.wait(if saved { WaitReason::Spec } else { WaitReason::History });
            return Next::Stay(Stage::Starting { run });
        }
        Ok(true) => {}
    }
    if !builder.skips_analysis() {
        builder.emit(ReleaseEvent::AnalysisStarted);
    }
    run.time_without_pods = Duration::ZERO;
    // With no traffic there is nothing to measure yet, so step 0 passes unless a hook checks before traffic.
    let step = Step {
        passed: !builder.observation.hooks.before_traffic,
        ..step(builder, 0, Percent::NONE)
    };
    Next::Go(Stage::Analysing { run, step })
}

pub(super) fn analysing(builder: &mut DecisionBuilder, mut run: Run, mut step: Step) -> Next {
    if builder.state.is_committed(builder.observation, &run) {
        return promote(builder, run);
    }
    let own_ending = builder
        .state
        .abort_vote()
        .cloned()
        .or_else(|| interruption(builder, &run));
    let ending = match own_ending.or(builder.ended_by_group(run.number, &run.revision)) {
        Some(ending) => ending,
        None => match analyse(builder, &mut run, &mut step) {
            Ok(Some(next)) => return make_move(builder, run, step, next),
            Ok(None) => return Next::Stay(Stage::Analysing { run, step }),
            Err(cause) => Ending::Failed(cause),
        },
    };
    let is_ended_by_group = builder.ended_by_group(run.number, &run.revision).is_some();
    // The group may have committed already, so a run that has voted can only ask to end.
    let vote = match &mut builder.state.vote {
        Some(vote) if !is_ended_by_group => vote,
        _ => return withdraw(builder, run, ending),
    };
    let group_decision = WaitReason::Verdict(vote.group.clone());
    if vote.abort_vote.replace(ending).is_none() {
        // Run the stage again: the stable side's reserve was lowered for a candidate that was still trusted.
        return Next::Go(Stage::Analysing { run, step });
    }
    withhold_traffic(builder, &mut run, group_decision);
    Next::Stay(Stage::Analysing { run, step })
}

/// Keeps the step in place and under check, and returns the move that is due, if any.
fn analyse(builder: &mut DecisionBuilder, run: &mut Run, step: &mut Step) -> Result<Option<Move>, Cause> {
    if builder.observation.invalid {
        withhold_traffic(builder, run, WaitReason::Spec);
        return Ok(None);
    }
    let fatal = apply_verdict(builder, run, step);
    if builder.skips_analysis() {
        return skip(builder, run, step);
    }
    if let Some(cause) = fatal {
        return Err(cause);
    }
    if let Some(last) = &step.failure
        && run.failed_checks >= builder.observation.rules.threshold.get()
    {
        return Err(Cause::Checks {
            failed: run.failed_checks,
            last: last.clone(),
        });
    }
    // The steps may have been edited since the round ran, so it may not have been judged as the last step's.
    let is_inconclusive = step.provisional || is_stale(builder, step);
    let may_advance = step.passed && !(is_inconclusive && is_last_step(&builder.observation.rules, run, step));
    let next = (may_advance && builder.state.vote.is_none()).then(|| next_move(&builder.observation.rules, run, step));
    // In a split by pods, the pods of the next step must not start before its gate has opened.
    let next_weight = match &next {
        Some(next) if !builder.traffic_mode().is_by_pods() => next.weight(),
        _ => step.weight,
    };
    let Some(is_in_place) = maintain_step(builder, run, step, next_weight)? else {
        if builder.serves_before_step_is_reached(step) {
            check_if_due(builder, run, step);
        }
        return Ok(None);
    };
    if builder.awaits_job(run, step) {
        return Ok(None);
    }
    if let Some(next) = next
        && is_in_place
        && may_move(builder, run, step, &next)
    {
        return Ok(Some(next));
    }
    // Checks go on behind a closed gate or an unready stable side: a bad candidate must not keep its share.
    check_if_due(builder, run, step);
    wait_for_group_or_freeze(builder);
    Ok(None)
}

/// Whether the next round is long overdue, as after a suspension, so that the last says little of the present.
fn is_stale(builder: &DecisionBuilder, step: &Step) -> bool {
    const MIN_OVERDUE_MARGIN: Duration = Duration::from_secs(60);
    let interval = builder.observation.rules.interval.max(builder.state.findings.pause);
    let overdue_at = step
        .since
        .checked_add(interval.saturating_add(interval.max(MIN_OVERDUE_MARGIN)));
    step.number > 0 && overdue_at.is_ok_and(|it| builder.observation.now > it)
}

/// Goes straight to the promotion, unless the run must wait for a freeze or for its group.
fn skip(builder: &mut DecisionBuilder, run: &mut Run, step: &mut Step) -> Result<Option<Move>, Cause> {
    step.passed = true;
    step.provisional = false;
    step.failure = None;
    if builder.state.vote.is_none() && builder.freeze().is_none() && !builder.awaits_participation(run) {
        return Ok(Some(Move::Promote));
    }
    maintain_step(builder, run, step, step.weight)?;
    wait_for_group_or_freeze(builder);
    Ok(None)
}

/// Gives the candidate the step's share, and the pods for `next_weight` too. Returns `None` while it lacks the pods,
/// and then whether the share is in place.
fn maintain_step(
    builder: &mut DecisionBuilder,
    run: &mut Run,
    step: &Step,
    next_weight: Percent,
) -> Result<Option<bool>, Cause> {
    // A capped candidate takes every step all the same, and so is checked for as long as any other.
    let cap = builder.largest_share(run);
    let load_share = load_share(&builder.observation.rules, next_weight.max(step.weight)).min(cap);
    if !builder.await_candidate(run, load_share)? {
        builder.reduce_candidate_share(run);
        return Ok(None);
    }
    if step.number > 0 && !builder.may_share_service() {
        return Ok(None);
    }
    builder.route(split_at(&builder.observation.rules, step, cap));
    if builder.observation.rules.exposure == Exposure::Sticky && step.weight > Percent::NONE {
        builder.state.pinned = Some(run.number);
    }
    let accepted = builder.await_acceptance()?;
    let moved = builder.move_replicas(run);
    Ok(Some(moved && accepted))
}

/// If the run has no other wait, records the wait for its group's decision or for a freeze.
fn wait_for_group_or_freeze(builder: &mut DecisionBuilder) {
    if builder.state.wait.is_some() {
        return;
    }
    if let Some(vote) = &builder.state.vote {
        builder.wait(WaitReason::Verdict(vote.group.clone()));
    } else if let Some(freeze) = builder.freeze() {
        builder.wait(WaitReason::Schedule(freeze));
    }
}

fn check_if_due(builder: &mut DecisionBuilder, run: &mut Run, step: &Step) {
    if check_is_due(builder, run, step) {
        builder.check = Some(CheckId {
            run: run.number,
            round: run.rounds,
        });
    }
}

/// Where traffic goes at `step`. It follows the rules as they now are, so an edit applies at once.
pub(crate) fn split_at(rules: &Rules, step: &Step, cap: Percent) -> Split {
    match (&rules.progression, step.weight.min(cap)) {
        _ if step.number == 0 => Split::AT_REST,
        (Progression::AbTest(_), _) => Split::Matched(Percent::ALL),
        (_, Percent::NONE) if rules.mirror.is_some() => Split::Mirrored,
        (_, weight) if weight > Percent::NONE && rules.exposure == Exposure::Matching => Split::Matched(weight),
        (_, weight) => Split::Weighted(weight),
    }
}

/// The share of the load that the candidate may have to bear at `weight`.
fn load_share(rules: &Rules, weight: Percent) -> Percent {
    // Any request may match. With cookies, each request may pin its client, so busy clients soon all are pinned.
    if matches!(rules.progression, Progression::AbTest(_))
        || (rules.exposure == Exposure::Sticky && weight > Percent::NONE)
    {
        return Percent::ALL;
    }
    weight.max(rules.mirror.unwrap_or(Percent::NONE))
}

fn check_is_due(builder: &mut DecisionBuilder, run: &mut Run, step: &Step) -> bool {
    let Some(written) = builder.state.route.and_then(|route| route.since) else {
        return false;
    };
    let in_place_since = written
        .checked_add(builder.observation.rules.lag.route)
        .unwrap_or(written);
    match step {
        // The check before any traffic runs at once, and never again after it has passed.
        Step {
            number: 0,
            passed: true,
            ..
        } => false,
        Step {
            number: 0,
            failure: None,
            ..
        } => true,
        _ => {
            let Rules { warm_up, interval, .. } = builder.observation.rules;
            if step.number > 0 {
                run.exposed_at.get_or_insert(in_place_since.max(step.since));
            }
            if step.number == 1 && !warm_up.is_zero() && run.warm_at.is_none() {
                run.warm_at = in_place_since.max(step.since).checked_add(warm_up).ok();
            }
            let since = in_place_since
                .max(step.since)
                .max(run.warm_at.unwrap_or(in_place_since));
            let interval = match pause_of(step, builder.observation) {
                Some(Pause::For(pause)) => pause.min(interval),
                _ => interval,
            };
            builder.elapsed(since, interval.max(builder.state.findings.pause))
        }
    }
}

/// What ends a run before its promotion, other than its checks and its pods.
fn interruption(builder: &mut DecisionBuilder, run: &Run) -> Option<Ending> {
    // First, because it also keeps the rollback hooks polled.
    let aborted = builder.abort_cause(run.number);
    if let Some(ending) = ending_from_edit(builder, run) {
        return Some(ending);
    }
    if let Some(cause) = aborted.or(builder.denial(run)).or(builder.failed_job(run)) {
        return Some(Ending::Failed(cause));
    }
    if builder.traffic_mode() == TrafficMode::StatefulSet && run.size < 2 {
        return Some(Ending::Failed(Cause::TooFewPods));
    }
    // The run starts again after the rotation, when there is a healthy stable side to compare with.
    builder.state.is_rotating().then_some(Ending::Superseded)
}

/// How a run ends if the user's workload no longer has its revision.
pub(super) fn ending_from_edit(builder: &DecisionBuilder, run: &Run) -> Option<Ending> {
    match builder.latest() {
        None => Some(Ending::Failed(Cause::TargetDeleted)),
        Some(latest) if *latest == run.revision => builder.observation.candidate.is_undone.then_some(Ending::Reverted),
        latest if latest == builder.state.promoted.as_ref() => Some(Ending::Reverted),
        Some(_) => Some(Ending::Superseded),
    }
}

/// Takes the traffic from a candidate that cannot be checked, or is no longer trusted. It keeps its step, and any pods
/// that can be left idle.
fn withhold_traffic(builder: &mut DecisionBuilder, run: &mut Run, until: WaitReason) {
    if builder.stable_can_carry() == Percent::ALL || builder.traffic_mode() == TrafficMode::StatefulSet {
        builder.route(Split::AT_REST);
    }
    if !builder.traffic_mode().has_services() && builder.state.split() == Some(Split::AT_REST) {
        run.pods = 0;
    }
    builder.keep_candidate(run);
    builder.reduce_candidate_share(run);
    builder.wait(until);
}

/// Applies the verdict of the current round, if it has arrived. Returns the cause, if this one round ends the run.
fn apply_verdict(builder: &mut DecisionBuilder, run: &mut Run, step: &mut Step) -> Option<Cause> {
    let id = CheckId {
        run: run.number,
        round: run.rounds,
    };
    let (_, verdict) = builder
        .observation
        .verdict
        .as_ref()
        .filter(|(answered, _)| *answered == id)?;
    builder.state.findings = builder.observation.findings.clone();
    run.rounds = run.rounds.wrapping_add(1);
    run.time_without_pods = Duration::ZERO;
    step.since = builder.observation.now;
    // A round on the pods of the step before says nothing of this one.
    let ran_on_previous_step = builder.traffic_mode() == TrafficMode::StatefulSet
        && builder.state.weight() < step.weight.min(builder.largest_share(run));
    step.provisional = *verdict == Verdict::Provisional;
    step.passed = (*verdict == Verdict::Pass || step.provisional) && !ran_on_previous_step;
    step.failure = None;
    if let Verdict::Fail(failure) | Verdict::Fatal(failure) = verdict {
        run.failed_checks = run.failed_checks.saturating_add(1);
        step.failure = Some(failure.to_string());
        builder.emit(ReleaseEvent::CheckFailed(failure.clone()));
    }
    match verdict {
        Verdict::Fatal(failure) => Some(Cause::Rejected(failure.to_string())),
        _ => None,
    }
}

/// What follows a round that has passed.
enum Move {
    /// The first step of a weighted run that mirrors.
    Mirror,
    Raise(Percent),
    Iterate {
        of: u32,
    },
    /// The end of blue/green: the last round is checked on live traffic, where the router can send it.
    Switch(Percent),
    Promote,
}

impl Move {
    fn weight(&self) -> Percent {
        match self {
            Self::Raise(weight) | Self::Switch(weight) => *weight,
            Self::Mirror | Self::Iterate { .. } | Self::Promote => Percent::NONE,
        }
    }

    fn gate(&self, from: Option<Split>) -> Option<Gate> {
        match self {
            // The gate that opened for the mirror also covers the first weight.
            Self::Raise(_) if from == Some(Split::Mirrored) => None,
            Self::Mirror | Self::Raise(_) => Some(Gate::Increase),
            Self::Iterate { .. } => None,
            Self::Switch(_) | Self::Promote => Some(Gate::Promotion),
        }
    }
}

fn next_move(rules: &Rules, run: &Run, step: &Step) -> Move {
    match &rules.progression {
        Progression::Weighted(_) if step.number == 0 && rules.mirror.is_some() => Move::Mirror,
        Progression::Weighted(steps) => steps.after(step.weight).map_or(Move::Promote, Move::Raise),
        Progression::BlueGreen(of) | Progression::AbTest(of) if run.iterations < of.get() => {
            Move::Iterate { of: of.get() }
        }
        Progression::AbTest(_) => Move::Promote,
        Progression::BlueGreen(of) if run.iterations > of.get() => Move::Promote,
        Progression::BlueGreen(_) if rules.weights => Move::Switch(Percent::ALL),
        Progression::BlueGreen(_) => Move::Switch(Percent::NONE),
    }
}

/// Whether what follows `step` is the promotion, or blue/green's switch of all traffic.
pub(crate) fn is_last_step(rules: &Rules, run: &Run, step: &Step) -> bool {
    matches!(next_move(rules, run, step), Move::Promote | Move::Switch(_))
}

fn may_move(builder: &mut DecisionBuilder, run: &Run, step: &mut Step, next: &Move) -> bool {
    if !builder.stable_is_healthy() {
        builder.wait(WaitReason::Pods(Side::Stable));
        return false;
    }
    if builder.freeze().is_some() {
        return false;
    }
    let is_last = matches!(next, Move::Promote);
    if is_last && (builder.awaits_start_of_job(run) || builder.awaits_participation(run)) {
        return false;
    }
    let may_pass_gate = |builder: &mut DecisionBuilder, gate| {
        builder.may_pass_gate(GateId {
            run: run.number,
            step: step.number,
            gate,
        })
    };
    let gate = next.gate(builder.state.split());
    let may = pause_is_over(builder, step, gate) && gate.is_none_or(|gate| may_pass_gate(builder, gate));
    step.at_promotion_gate |= builder.is_waiting_at_gate(Gate::Promotion);
    may
}

/// Whether the step's share is in place, and has been for as long as the step asks. `gate` is the one that follows.
fn pause_is_over(builder: &mut DecisionBuilder, step: &Step, gate: Option<Gate>) -> bool {
    let Some(in_place_since) = builder.state.route.and_then(|route| route.since) else {
        return false;
    };
    let since = in_place_since.max(step.began.unwrap_or(in_place_since));
    match pause_of(step, builder.observation) {
        Some(Pause::For(pause)) if !builder.elapsed(since, pause) => {
            builder.wait(WaitReason::Pause(since.checked_add(pause).unwrap_or(since)));
            false
        }
        Some(Pause::Manual) => builder.is_approved(gate.unwrap_or(Gate::Increase), Command::Step(step.number)),
        _ => true,
    }
}

fn make_move(builder: &mut DecisionBuilder, mut run: Run, last: Step, next: Move) -> Next {
    match next {
        Move::Promote => return promote_or_vote(builder, run, last),
        Move::Mirror => builder.emit(ReleaseEvent::Mirroring),
        Move::Raise(weight) => builder.emit(ReleaseEvent::Weight(builder.share_at(&run, weight))),
        Move::Iterate { of } => {
            run.iterations = run.iterations.saturating_add(1);
            builder.emit(ReleaseEvent::Iteration(run.iterations, of));
        }
        Move::Switch(weight) => {
            run.iterations = run.iterations.saturating_add(1);
            match weight.min(builder.largest_share(&run)) {
                Percent::NONE => {}
                Percent::ALL if builder.state.split() == Some(Split::Mirrored) => {
                    builder.emit(ReleaseEvent::MirrorToAll)
                }
                Percent::ALL => builder.emit(ReleaseEvent::AllToCandidate),
                capped => builder.emit(ReleaseEvent::Weight(capped)),
            }
        }
    }
    Next::Go(Stage::Analysing {
        run,
        step: step(builder, last.number.saturating_add(1), next.weight()),
    })
}

fn promote_or_vote(builder: &mut DecisionBuilder, run: Run, step: Step) -> Next {
    let Some(group) = builder.group() else {
        return promote(builder, run);
    };
    builder.state.vote = Some(Vote {
        group: group.clone(),
        abort_vote: None,
    });
    builder.emit(ReleaseEvent::Voted(group.clone()));
    Next::Go(Stage::Analysing {
        run,
        step: Step {
            at_promotion_gate: true,
            ..step
        },
    })
}

fn promote(builder: &mut DecisionBuilder, mut run: Run) -> Next {
    // A run that skips its analysis has one worker pod. Store that, so that it stays if `skipAnalysis` is turned off.
    if builder.traffic_mode() == TrafficMode::Workers {
        run.pods = builder.candidate_size(&run);
    }
    builder.emit(ReleaseEvent::Promoting);
    Next::Go(Stage::Promoting { run })
}

fn step(builder: &DecisionBuilder, number: u32, weight: Percent) -> Step {
    let now = builder.observation.now;
    Step {
        number,
        weight,
        began: Some(now),
        since: now,
        passed: false,
        provisional: false,
        failure: None,
        at_promotion_gate: false,
    }
}
