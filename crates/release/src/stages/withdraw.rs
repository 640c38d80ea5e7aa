//! The end of every run: traffic leaves the candidate, drains, and only then do its pods go.

use serin_api::{Hold, Lag, Percent, Side, Sizing, Split, TrafficMode};

use super::{in_place, rest::begin_run};
use crate::{
    Cause, DesiredHold, DesiredSize, Ending, Outcome, ReleaseEvent, Route, Run, Stage, WaitReason,
    builder::{DecisionBuilder, Next},
};

/// In multiples of `Lag::WATCHING.drain`. That is 40 seconds, which covers a metrics scrape and an autoscaler's period.
const AUTOSCALER_LAG: u32 = 4;

pub(super) fn withdraw(builder: &mut DecisionBuilder, run: Run, ending: Ending) -> Next {
    builder.emit(ReleaseEvent::Withdrawing(ending.clone()));
    Next::Go(Stage::Withdrawing {
        run,
        ending,
        next_size: None,
    })
}

pub(super) fn withdrawing(builder: &mut DecisionBuilder, run: Run, ending: Ending, next_size: Option<u32>) -> Next {
    let candidate = &builder.observation.candidate;
    // The next run's size came with its template, and is about to be overwritten with zero.
    let next_size = match candidate.capacity.size {
        0 => next_size,
        ours if candidate.is_sized_by_serin || ours == builder.candidate_size(&run) => Some(run.size),
        users => Some(users),
    };
    if ending == Ending::Initialized && candidate.hold == Hold::Off && builder.latest() == Some(&run.revision) {
        builder.desired.hold = DesiredHold::On(run.revision.clone());
    }
    let is_withdrawn = if builder.traffic_mode() == TrafficMode::StatefulSet {
        in_place::return_pods(builder, &run, &ending)
    } else {
        // Each step changes the decision, and runs only once the one before it is done.
        return_traffic(builder, &run, &ending)
            && stop_candidate(builder, &run, &ending)
            && builder.replicas_are_restored()
    };
    // Until its template is back, the same revision would be released again.
    let is_withdrawn = is_withdrawn && !builder.observation.candidate.is_undone;
    if !(is_withdrawn && record_outcome(builder, &run, &ending) && autoscalers_caught_up(builder, &run)) {
        return Next::Stay(Stage::Withdrawing { run, ending, next_size });
    }

    if ending != Ending::Initialized {
        builder.state.quiet_since = Some(builder.observation.now);
    }
    match &ending {
        Ending::Promoted | Ending::Skipped => builder.queue_report(&run, true),
        // A stall was reported when it happened.
        Ending::Failed(Cause::Deadline { side: Side::Stable, .. }) => {}
        Ending::Failed(_) => builder.queue_report(&run, false),
        Ending::Initialized | Ending::Superseded | Ending::Reverted => {}
    }
    builder.emit(ReleaseEvent::Ended(ending.clone()));
    match builder.latest().cloned() {
        // A run that was superseded or reverted has not failed, so its revision may be run again.
        Some(latest) if latest != run.revision || matches!(ending, Ending::Superseded | Ending::Reverted) => {
            begin_run(builder, latest, next_size, Some(ending))
        }
        None if ending == Ending::Superseded => Next::Go(Stage::Queued {
            number: builder.begin_run(&run.revision),
            revision: run.revision,
            size: next_size,
        }),
        // The target is gone, and its last template was the promoted revision.
        None if ending == Ending::Reverted => {
            builder.state.applied = builder.state.promoted.clone();
            Next::Go(Stage::Resting {
                ending,
                contested: false,
            })
        }
        _ => Next::Go(Stage::Resting {
            ending,
            contested: false,
        }),
    }
}

/// Gives the stable side as much traffic as it can take, and returns whether that is all of it.
fn return_traffic(builder: &mut DecisionBuilder, run: &Run, ending: &Ending) -> bool {
    let (stable, candidate) = (
        &builder.observation.stable.capacity,
        &builder.observation.candidate.capacity,
    );
    if candidate.ready > 0 && stable.ready == 0 && !builder.fix_may_replace_candidate(run, ending) {
        if Outcome::from(ending) == Outcome::Promoted && builder.candidate_pods(run) > 0 {
            // The hold may have been lifted already, and must be restored before the candidate gets traffic.
            builder.desired.hold = DesiredHold::On(run.revision.clone());
            if builder.is_held_on(run) {
                builder.evacuate();
            }
        }
        // The stable side is missing. The deadline for its pods must not start before it has been recreated.
        if builder.traffic_mode().shares_replicas() && builder.observation.stable.fingerprint.is_none() {
            builder.await_unrequested_pods(Side::Stable);
        } else {
            builder.wait(WaitReason::Pods(Side::Stable));
        }
        return false;
    }
    let has_traffic = builder.state.split().is_some_and(Split::exposes_candidate)
        || ((*ending != Ending::Initialized || builder.traffic_mode() == TrafficMode::Workers)
            && builder.candidate_replaces_stable_pods());
    if has_traffic && builder.candidate_pods(run) > 0 {
        let candidate_share = builder.stable_can_carry().rest();
        if candidate_share > Percent::NONE {
            // A pod that is restarting gets one interval. After that, a stable side that is short of pods is better
            // than a rejected candidate. Pods that were given up have yet to start, and get the whole deadline.
            let is_pending = builder.traffic_mode().shares_replicas() && stable.size < builder.desired.reserve;
            let since = if is_pending {
                builder.await_unrequested_pods(Side::Stable)
            } else {
                builder.wait(WaitReason::Pods(Side::Stable))
            };
            let rules = &builder.observation.rules;
            let grace = if rules.traffic_mode.shares_replicas() {
                rules.deadline
            } else {
                rules.interval
            };
            if !builder.elapsed(since, grace) {
                if candidate_share < builder.state.weight() && builder.routes_weights() {
                    builder.route(Split::Weighted(candidate_share));
                }
                return false;
            }
        } else if (builder.state.weight() == Percent::ALL || builder.traffic_mode().shares_replicas())
            && builder.route_in_place()
            && !builder.endpoints_have_propagated(Side::Stable)
        {
            return false;
        }
    }
    builder.state.wait = None;
    builder.route(Split::AT_REST);
    true
}

fn stop_candidate(builder: &mut DecisionBuilder, run: &Run, ending: &Ending) -> bool {
    let candidate = &builder.observation.candidate;
    // The promotion is done, and a router that never answers must not keep the run from ending.
    if !builder.route_in_place() && builder.await_acceptance().is_err() {
        builder.state.route = Some(Route {
            split: Split::AT_REST,
            since: Some(builder.observation.now),
        });
    }
    if candidate.capacity.size > 0 && !builder.drained() {
        return false;
    }
    builder.desired.size = DesiredSize::Zero;
    builder.desired.hold = DesiredHold::Lift;
    let stopped = !builder.candidate_is_up() && !matches!(candidate.hold, Hold::On(_));
    if !stopped {
        // Write the outcome now too, so that it needs no wait of its own, and so no status write.
        builder.request_history_entry(run, Some(ending.into()));
        builder.wait(WaitReason::ScaleDown);
    }
    stopped && builder.route_in_place()
}

fn record_outcome(builder: &mut DecisionBuilder, run: &Run, ending: &Ending) -> bool {
    let recorded = builder.request_history_entry(run, Some(ending.into()));
    if !recorded {
        builder.wait(WaitReason::History);
    }
    recorded
}

/// An autoscaler acts on metrics that lag. If the run ended too soon, the stable side's autoscaler would scale it down
/// for its earlier share, and the candidate's could make one last write that starts its pods again.
fn autoscalers_caught_up(builder: &mut DecisionBuilder, run: &Run) -> bool {
    let scaled = matches!(builder.observation.candidate.sizing, Sizing::Scaled { .. });
    // There is no need to wait if another run follows, since that sets the autoscalers' bounds itself.
    let is_last = builder
        .latest()
        .is_some_and(|latest| *latest == run.revision || Some(latest) == builder.state.promoted.as_ref());
    if !scaled || !is_last {
        return true;
    }
    let Some(since) = builder.state.route.and_then(|route| route.since) else {
        return true;
    };
    let drain = builder.observation.rules.lag.drain;
    let wait = drain.saturating_add(drain.min(Lag::WATCHING.drain) * AUTOSCALER_LAG);
    let caught_up = builder.elapsed(since, wait);
    if !caught_up {
        builder.wait(WaitReason::Autoscalers);
    }
    caught_up
}
