//! Changes of state that need not be stored at once, because losing them only lengthens a wait. They are called
//! *detail* here.

use std::time::Duration;

use crate::{Awaited, Route, Stage, State, Timer, Wait, WaitReason};

impl State {
    /// Whether this differs from `stored` only in how far a run's own writes and short timers have got.
    ///
    /// Such a state may be acted on before it is stored. After a restart from `stored`, the operator observes the same
    /// things again, only later, so a wait can get longer but never shorter.
    pub fn may_be_stored_later_than(&self, stored: &Self) -> bool {
        let same_route = match (self.route, stored.route) {
            (Some(ours), Some(Route { split, since: None })) => ours.split == split,
            (ours, theirs) => ours == theirs,
        };
        self.run().is_some()
            && same_route
            && self.has_stored_its_stops(stored)
            && timer_can_wait(self.timer, stored.timer)
            && report_can_wait(self.wait.as_ref(), stored.wait.as_ref())
            && self.without_detail() == stored.without_detail()
    }

    fn without_detail(&self) -> Self {
        let mut state = Self {
            route: None,
            stopping: None,
            timer: None,
            wait: None,
            ..self.clone()
        };
        state.observed_revision = state.observed_revision.map(|observed| observed.without_generation());
        // `run.time_without_pods`, the time spent waiting for pods, can be recomputed from the stored timer.
        if let Stage::Starting { run } | Stage::Analysing { run, .. } | Stage::Promoting { run } = &mut state.stage {
            run.time_without_pods = Duration::ZERO;
        }
        state
    }
}

fn timer_can_wait(ours: Option<Timer>, stored: Option<Timer>) -> bool {
    match (ours.map(|timer| timer.on), stored.map(|timer| timer.on)) {
        (Some(Awaited::Endpoints(side)), Some(Awaited::Pods(awaited))) => side == awaited,
        (None | Some(Awaited::Acceptance), None | Some(Awaited::Acceptance)) => true,
        _ => ours == stored,
    }
}

/// Users are told at once of a wait that may need their help.
fn report_can_wait(ours: Option<&Wait>, stored: Option<&Wait>) -> bool {
    match (ours.map(|wait| &wait.on), stored.map(|wait| &wait.on)) {
        (Some(WaitReason::Endpoints(side)), Some(WaitReason::Pods(awaited))) => side == awaited,
        _ => ours == stored || (is_brief(ours) && is_brief(stored)),
    }
}

/// Whether this wait normally ends within moments, with no one's help.
fn is_brief(wait: Option<&Wait>) -> bool {
    wait.is_none_or(|wait| {
        matches!(
            wait.on,
            WaitReason::Route
                | WaitReason::Acceptance
                | WaitReason::Drain
                | WaitReason::ScaleDown
                | WaitReason::Resize
                | WaitReason::History
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const T: &str = "2030-01-01T00:00:00Z";

    fn state(changes: &[(&str, Value)]) -> State {
        let run = json!({"number": 2, "revision": "b", "size": 4, "failedChecks": 0, "iterations": 0, "rounds": 0});
        let mut state = json!({
            "stage": {"name": "Promoting", "run": run},
            "runs": 2,
            "size": 4,
            "route": {"split": {"weighted": 20}, "since": null},
            "wait": {"on": "Route", "since": T},
            "sighting": {"generation": ["uid", 3], "digest": "b", "revision": "b"},
        });
        for (path, value) in changes {
            *state.pointer_mut(path).unwrap() = value.clone();
        }
        let mut state: State = serde_json::from_value(state).unwrap();
        state.migrate();
        state
    }

    #[test]
    fn the_progress_of_our_own_writes_is_detail() {
        let placed = state(&[
            ("/route/since", json!(T)),
            ("/wait/on", json!("Drain")),
            ("/sighting/generation/1", json!(4)),
        ]);
        assert!(placed.may_be_stored_later_than(&state(&[])));
        let waiting = |on: &str| state(&[("/wait/on", json!({on: "stable"}))]);
        assert!(waiting("Endpoints").may_be_stored_later_than(&waiting("Pods")));
    }

    #[test]
    fn a_route_that_has_broken_is_not_detail_since_a_restart_would_cut_its_drain_short() {
        let placed = state(&[("/route/since", json!(T))]);
        assert!(!state(&[]).may_be_stored_later_than(&placed));
        assert!(!state(&[("/route/since", json!("2030-01-01T00:00:09Z"))]).may_be_stored_later_than(&placed));
    }

    #[test]
    fn a_decision_or_a_wait_for_someone_else_is_not_detail() {
        let changes = [
            ("/route/split/weighted", json!(40)),
            ("/stage/name", json!("Returning")),
            ("/stage/run/failedChecks", json!(1)),
            ("/sighting/digest", json!("c")),
            ("/sighting/generation/0", json!("another")),
            ("/wait/on", json!({"Pods": "stable"})),
            ("/wait/on", json!({"Endpoints": "stable"})),
        ];
        for change in changes {
            let (changed, stored) = (state(std::slice::from_ref(&change)), state(&[]));
            assert!(
                !changed.may_be_stored_later_than(&stored) && !stored.may_be_stored_later_than(&changed),
                "{change:?}"
            );
        }
    }
}
