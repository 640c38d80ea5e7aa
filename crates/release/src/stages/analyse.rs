//! Starting the candidate, and taking it through its steps.

use std::time::Duration;

use serin_api::{Division, Exposure, Pause, Percent, Rules, Side, Split, Strategy, Verdict};

use super::withdraw::withdraw;
use crate::{
    Announcement, Cause, CheckId, Ending, Gate, GateId, Obstacle, Order, Pledge, Run, Stage, Step,
    pass::{Next, Pass},
    requests::pause_of,
};

pub(super) fn starting(pass: &mut Pass, mut run: Run) -> Next {
    if let Some(ending) = interruption(pass, &run).or(pass.recalled(run.number, &run.revision)) {
        return withdraw(pass, run, ending);
    }
    let saved = pass.saved(&run, if pass.seen.invalid { &[Obstacle::Spec] } else { &[] });
    // Pods that the user started are about to be replaced, and the main Service may have been pointed at them.
    let has_users_pods = pass.division() == Division::Endpoints && pass.declared_size().is_some();
    if has_users_pods && pass.seen.stable.capacity.ready > 0 && !pass.drained() {
        return Next::Stay(Stage::Starting { run });
    }
    match pass.await_candidate(&mut run, Percent::NONE) {
        Err(cause) => return withdraw(pass, run, Ending::Failed(cause)),
        Ok(false) => return Next::Stay(Stage::Starting { run }),
        // An outline has no hooks, so it cannot say whether the first step is free.
        Ok(true) if !saved || pass.seen.invalid => {
            // Any more pods that a new count calls for get their whole deadline.
            run.lost = Duration::ZERO;
            pass.wait(if saved { Obstacle::Spec } else { Obstacle::History });
            return Next::Stay(Stage::Starting { run });
        }
        Ok(true) => {}
    }
    if !pass.skips_analysis() {
        pass.announce(Announcement::AnalysisStarted);
    }
    run.lost = Duration::ZERO;
    // With no traffic there is nothing to measure yet, so the first step is free unless someone asks to check.
    let step = Step { passed: !pass.seen.listeners.before_traffic, ..step(pass, 0, Percent::NONE) };
    Next::Go(Stage::Analysing { run, step })
}

pub(super) fn analysing(pass: &mut Pass, mut run: Run, mut step: Step) -> Next {
    if pass.state.is_committed(pass.seen, &run) {
        return promote(pass, run);
    }
    let own_ending = pass.state.dissent().cloned().or_else(|| interruption(pass, &run));
    let ending = match own_ending.or(pass.recalled(run.number, &run.revision)) {
        Some(ending) => ending,
        None => match analyse(pass, &mut run, &mut step) {
            Ok(Some(next)) => return make_move(pass, run, step, next),
            Ok(None) => return Next::Stay(Stage::Analysing { run, step }),
            Err(cause) => Ending::Failed(cause),
        },
    };
    let is_let_go = pass.recalled(run.number, &run.revision).is_some();
    // The Rollout may have committed already, so a pledged run can only ask to end.
    let Some(pledge) = pass.state.pledge.as_mut().filter(|_| !is_let_go) else { return withdraw(pass, run, ending) };
    let verdict = Obstacle::Verdict(pledge.rollout.clone());
    if pledge.dissent.replace(ending).is_none() {
        // The pods that the stable side may lend were counted on a candidate that was trusted.
        return Next::Go(Stage::Analysing { run, step });
    }
    set_aside(pass, &mut run, verdict);
    Next::Stay(Stage::Analysing { run, step })
}

/// Keeps the step in place and under check, and returns the move that is due, if any.
fn analyse(pass: &mut Pass, run: &mut Run, step: &mut Step) -> Result<Option<Move>, Cause> {
    if pass.seen.invalid {
        set_aside(pass, run, Obstacle::Spec);
        return Ok(None);
    }
    let fatal = take_verdict(pass, run, step);
    if pass.skips_analysis() {
        return skip(pass, run, step);
    }
    let last = step.failure.clone().filter(|_| run.failed_checks >= pass.seen.rules.threshold.get());
    if let Some(cause) = fatal.or(last.map(|last| Cause::Checks { failed: run.failed_checks, last })) {
        return Err(cause);
    }
    // The steps may have been edited since the round, which then did not know that this one is the last.
    let is_weak = step.provisional || is_stale(pass, step);
    let is_earned = step.passed && !(is_weak && is_last_step(&pass.seen.rules, run, step));
    let next = (is_earned && pass.state.pledge.is_none()).then(|| next_move(&pass.seen.rules, run, step));
    // Where pods are the share, those of the next step must not start before its gate has opened.
    let ahead = next.as_ref().filter(|_| !pass.division().is_by_pods());
    let Some(is_placed) = hold_step(pass, run, step, ahead.map_or(step.weight, Move::weight))? else {
        if pass.works_while_held_up(step) {
            check_if_due(pass, run, step);
        }
        return Ok(None);
    };
    if pass.awaits_job(run, step) {
        return Ok(None);
    }
    if let Some(next) = next.filter(|next| is_placed && may_move(pass, run, step, next)) {
        return Ok(Some(next));
    }
    // Checks go on behind a closed gate or an unready stable side: a bad candidate must not keep its share.
    check_if_due(pass, run, step);
    await_others(pass);
    Ok(None)
}

/// Whether the next round is long overdue, as after a suspension, so that the last says little of the present.
fn is_stale(pass: &Pass, step: &Step) -> bool {
    const LEAST_SLACK: Duration = Duration::from_secs(60);
    let interval = pass.seen.rules.interval.max(pass.state.findings.pause);
    let overdue_at = step.since.checked_add(interval.saturating_add(interval.max(LEAST_SLACK)));
    step.number > 0 && overdue_at.is_ok_and(|it| pass.seen.now > it)
}

/// Goes straight to the promotion, unless a freeze or a Rollout holds the run where it is.
fn skip(pass: &mut Pass, run: &mut Run, step: &mut Step) -> Result<Option<Move>, Cause> {
    (step.passed, step.provisional, step.failure) = (true, false, None);
    if pass.state.pledge.is_none() && pass.freeze().is_none() && !pass.awaits_seat(run) {
        return Ok(Some(Move::Promote));
    }
    hold_step(pass, run, step, step.weight)?;
    await_others(pass);
    Ok(None)
}

/// Gives the candidate the step's share, and pods for `ahead` too. Says whether that is in place, once it has the pods.
fn hold_step(pass: &mut Pass, run: &mut Run, step: &Step, ahead: Percent) -> Result<Option<bool>, Cause> {
    // A capped candidate takes every step all the same, and so is checked for as long as any other.
    let cap = pass.largest_share(run);
    let burden = burden(&pass.seen.rules, ahead.max(step.weight)).min(cap);
    if !pass.await_candidate(run, burden)? {
        pass.relieve_candidate(run);
        return Ok(None);
    }
    if step.number > 0 && !pass.may_share_service() {
        return Ok(None);
    }
    pass.route(split_at(&pass.seen.rules, step, cap));
    if pass.seen.rules.exposure == Exposure::Sticky && step.weight > Percent::NONE {
        pass.state.pinned = Some(run.number);
    }
    let accepted = pass.await_acceptance()?;
    Ok(Some(pass.lend_pods(run) && accepted))
}

/// Says what a run waits for that has nothing of its own to wait for.
fn await_others(pass: &mut Pass) {
    let verdict = pass.state.pledge.as_ref().map(|pledge| Obstacle::Verdict(pledge.rollout.clone()));
    if let Some(obstacle) = verdict.or(pass.freeze().map(Obstacle::Schedule)).filter(|_| pass.state.wait.is_none()) {
        pass.wait(obstacle);
    }
}

fn check_if_due(pass: &mut Pass, run: &mut Run, step: &Step) {
    if check_is_due(pass, run, step) {
        pass.check = Some(CheckId { run: run.number, round: run.rounds });
    }
}

/// Where traffic goes at `step`. It follows the rules as they now are, so an edit applies at once.
pub(crate) fn split_at(rules: &Rules, step: &Step, cap: Percent) -> Split {
    match (&rules.strategy, step.weight.min(cap)) {
        _ if step.number == 0 => Split::AT_REST,
        (Strategy::AbTest(_), _) => Split::Matched(Percent::ALL),
        (_, Percent::NONE) if rules.mirror.is_some() => Split::Mirrored,
        (_, weight) if weight > Percent::NONE && rules.exposure == Exposure::Matching => Split::Matched(weight),
        (_, weight) => Split::Weighted(weight),
    }
}

/// The share of the load that the candidate may have to bear at `weight`.
fn burden(rules: &Rules, weight: Percent) -> Percent {
    // Any request may match. And each is one more chance to be kept, so busy clients soon all are.
    if matches!(rules.strategy, Strategy::AbTest(_)) || (rules.exposure == Exposure::Sticky && weight > Percent::NONE) {
        return Percent::ALL;
    }
    weight.max(rules.mirror.unwrap_or(Percent::NONE))
}

fn check_is_due(pass: &mut Pass, run: &mut Run, step: &Step) -> bool {
    let Some(written) = pass.state.route.and_then(|route| route.since) else { return false };
    let placed = written.checked_add(pass.seen.rules.lag.route).unwrap_or(written);
    match step {
        // The check before any traffic runs at once, and never again after it has passed.
        Step { number: 0, passed: true, .. } => false,
        Step { number: 0, failure: None, .. } => true,
        _ => {
            let Rules { warm_up, interval, .. } = pass.seen.rules;
            if step.number > 0 {
                run.exposed_at.get_or_insert(placed.max(step.since));
            }
            if step.number == 1 && !warm_up.is_zero() && run.warm_at.is_none() {
                run.warm_at = placed.max(step.since).checked_add(warm_up).ok();
            }
            let since = placed.max(step.since).max(run.warm_at.unwrap_or(placed));
            let interval = match pause_of(step, pass.seen) {
                Some(Pause::For(pause)) => pause.min(interval),
                _ => interval,
            };
            pass.elapsed(since, interval.max(pass.state.findings.pause))
        }
    }
}

/// What ends a run before its promotion, other than its checks and its pods.
fn interruption(pass: &mut Pass, run: &Run) -> Option<Ending> {
    let aborted = pass.aborted(run.number);
    let too_few = (pass.division() == Division::Ordinals && run.size < 2).then_some(Cause::TooFewPods);
    let failed = aborted.or(pass.denial(run)).or(pass.failed_job(run)).or(too_few).map(Ending::Failed);
    // It starts again once there is a stable side to measure beside.
    let overtaken = pass.state.is_rotating().then_some(Ending::Superseded);
    edit(pass, run).or(failed).or(overtaken)
}

/// How a run ends if the user's workload no longer has its revision.
pub(super) fn edit(pass: &Pass, run: &Run) -> Option<Ending> {
    match pass.latest() {
        None => Some(Ending::Failed(Cause::TargetDeleted)),
        Some(latest) if *latest == run.revision => pass.seen.candidate.is_undone.then_some(Ending::Reverted),
        latest if latest == pass.state.promoted.as_ref() => Some(Ending::Reverted),
        Some(_) => Some(Ending::Superseded),
    }
}

/// A candidate that cannot be checked, or is no longer trusted, gets no work. It keeps its step, and any pods that can be left idle.
fn set_aside(pass: &mut Pass, run: &mut Run, until: Obstacle) {
    if pass.stable_can_carry() == Percent::ALL || pass.division() == Division::Ordinals {
        pass.route(Split::AT_REST);
    }
    if !pass.division().has_services() && pass.state.split() == Some(Split::AT_REST) {
        run.pods = 0;
    }
    pass.keep_candidate(run);
    pass.relieve_candidate(run);
    pass.wait(until);
}

/// Returns the cause, if this one round ends the run.
fn take_verdict(pass: &mut Pass, run: &mut Run, step: &mut Step) -> Option<Cause> {
    let id = CheckId { run: run.number, round: run.rounds };
    let (_, verdict) = pass.seen.verdict.as_ref().filter(|(answered, _)| *answered == id)?;
    pass.state.findings = pass.seen.findings.clone();
    run.rounds = run.rounds.wrapping_add(1);
    run.lost = Duration::ZERO;
    step.since = pass.seen.now;
    // A round on the pods of the step before says nothing of this one.
    let is_early =
        pass.division() == Division::Ordinals && pass.state.weight() < step.weight.min(pass.largest_share(run));
    step.provisional = *verdict == Verdict::Provisional;
    step.passed = (*verdict == Verdict::Pass || step.provisional) && !is_early;
    step.failure = None;
    if let Verdict::Fail(failure) | Verdict::Fatal(failure) = verdict {
        run.failed_checks = run.failed_checks.saturating_add(1);
        step.failure = Some(failure.to_string());
        pass.announce(Announcement::CheckFailed(failure.clone()));
    }
    step.failure.clone().filter(|_| matches!(verdict, Verdict::Fatal(_))).map(Cause::Rejected)
}

/// What a passed round earns.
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
            // The leave that was given for the mirror covers the first weight.
            Self::Raise(_) if from == Some(Split::Mirrored) => None,
            Self::Mirror | Self::Raise(_) => Some(Gate::Increase),
            Self::Iterate { .. } => None,
            Self::Switch(_) | Self::Promote => Some(Gate::Promotion),
        }
    }
}

fn next_move(rules: &Rules, run: &Run, step: &Step) -> Move {
    match &rules.strategy {
        Strategy::Weighted(_) if step.number == 0 && rules.mirror.is_some() => Move::Mirror,
        Strategy::Weighted(steps) => steps.after(step.weight).map_or(Move::Promote, Move::Raise),
        Strategy::BlueGreen(of) | Strategy::AbTest(of) if run.iterations < of.get() => Move::Iterate { of: of.get() },
        Strategy::AbTest(_) => Move::Promote,
        Strategy::BlueGreen(of) if run.iterations > of.get() => Move::Promote,
        Strategy::BlueGreen(_) if rules.weights => Move::Switch(Percent::ALL),
        Strategy::BlueGreen(_) => Move::Switch(Percent::NONE),
    }
}

/// Whether what follows `step` is the promotion, or blue/green's switch of all traffic.
pub(crate) fn is_last_step(rules: &Rules, run: &Run, step: &Step) -> bool {
    matches!(next_move(rules, run, step), Move::Promote | Move::Switch(_))
}

fn may_move(pass: &mut Pass, run: &Run, step: &mut Step, next: &Move) -> bool {
    if !pass.stable_is_fit() {
        pass.wait(Obstacle::Pods(Side::Stable));
        return false;
    }
    let is_last = matches!(next, Move::Promote);
    if pass.freeze().is_some() || (is_last && (pass.awaits_start_of_job(run) || pass.awaits_seat(run))) {
        return false;
    }
    let passes = |pass: &mut Pass, gate| pass.passes(GateId { run: run.number, step: step.number, gate });
    let gate = next.gate(pass.state.split());
    let may = pause_is_over(pass, step, gate) && gate.is_none_or(|gate| passes(pass, gate));
    step.at_promotion_gate |= pass.is_held_at(Gate::Promotion);
    may
}

/// Whether the step's share is in place, and has been for as long as the step asks. `gate` is the one that follows.
fn pause_is_over(pass: &mut Pass, step: &Step, gate: Option<Gate>) -> bool {
    let Some(placed) = pass.state.route.and_then(|route| route.since) else { return false };
    let since = placed.max(step.began.unwrap_or(placed));
    match pause_of(step, pass.seen) {
        Some(Pause::For(pause)) if !pass.elapsed(since, pause) => {
            pass.wait(Obstacle::Pause(since.checked_add(pause).unwrap_or(since)));
            false
        }
        Some(Pause::Manual) => pass.is_approved(gate.unwrap_or(Gate::Increase), Order::Step(step.number)),
        _ => true,
    }
}

fn make_move(pass: &mut Pass, mut run: Run, last: Step, next: Move) -> Next {
    match next {
        Move::Promote => return promote_or_pledge(pass, run, last),
        Move::Mirror => pass.announce(Announcement::Mirroring),
        Move::Raise(weight) => pass.announce(Announcement::Weight(pass.share_at(&run, weight))),
        Move::Iterate { of } => {
            run.iterations = run.iterations.saturating_add(1);
            pass.announce(Announcement::Iteration(run.iterations, of));
        }
        Move::Switch(weight) => {
            run.iterations = run.iterations.saturating_add(1);
            match weight.min(pass.largest_share(&run)) {
                Percent::NONE => {}
                Percent::ALL if pass.state.split() == Some(Split::Mirrored) => pass.announce(Announcement::MirrorToAll),
                Percent::ALL => pass.announce(Announcement::AllToCandidate),
                capped => pass.announce(Announcement::Weight(capped)),
            }
        }
    }
    Next::Go(Stage::Analysing { run, step: step(pass, last.number.saturating_add(1), next.weight()) })
}

fn promote_or_pledge(pass: &mut Pass, run: Run, step: Step) -> Next {
    let Some(rollout) = pass.rollout() else { return promote(pass, run) };
    pass.state.pledge = Some(Pledge { rollout: rollout.clone(), dissent: None });
    pass.announce(Announcement::Pledged(rollout.clone()));
    Next::Go(Stage::Analysing { run, step: Step { at_promotion_gate: true, ..step } })
}

fn promote(pass: &mut Pass, mut run: Run) -> Next {
    // The one worker of a run that skips its analysis must not go if the spec stops saying so.
    if pass.division() == Division::Workers {
        run.pods = pass.candidate_size(&run);
    }
    pass.announce(Announcement::Promoting);
    Next::Go(Stage::Promoting { run })
}

fn step(pass: &Pass, number: u32, weight: Percent) -> Step {
    let now = pass.seen.now;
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
