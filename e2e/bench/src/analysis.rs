//! What a stretch of the audit log shows. Calls are in the order received, and times are in seconds.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;

use crate::{
    apps::{App, INTERVAL, MAX_WEIGHT},
    audit::{Call, User},
    figures::Figure,
};

/// A time for each of some apps.
pub type Times = BTreeMap<App, Timestamp>;
/// A number for each verb and resource, as in `patch deployments`.
pub type CallCounts = BTreeMap<String, f64>;

pub fn seconds(from: Timestamp, to: Timestamp) -> f64 {
    to.duration_since(from).as_secs_f64()
}

/// The subject's calls, without those that are [upkeep](Call::is_upkeep).
pub fn work(calls: &[Call]) -> impl Iterator<Item = &Call> {
    calls
        .iter()
        .filter(|call| call.user == User::Subject && !call.is_upkeep())
}

/// Counts calls by verb and resource, and divides by `per`.
pub fn count_calls<'a>(calls: impl IntoIterator<Item = &'a Call>, per: f64) -> CallCounts {
    let mut count_calls = CallCounts::new();
    for call in calls {
        *count_calls
            .entry(format!("{} {}", call.verb, call.resource))
            .or_default() += 1.0;
    }
    count_calls.values_mut().for_each(|count| *count /= per);
    count_calls
}

/// When each app first appears in `calls`.
pub fn firsts<'a>(calls: impl IntoIterator<Item = &'a Call>) -> Times {
    let mut times = Times::new();
    for (app, at) in calls.into_iter().filter_map(|call| Some((call.app?, call.at))) {
        times.entry(app).or_insert(at);
    }
    times
}

/// From each change to `user`'s first write for that app. With no write by `end`, that wait is a lower bound.
pub fn reactions(calls: &[Call], changes: &Times, user: User, end: Timestamp) -> Vec<Figure> {
    let writes = firsts(
        calls
            .iter()
            .filter(|call| call.user == user && call.is_write() && follows(call, changes)),
    );
    waits(changes, &writes, end)
}

/// Each gap between two rises of a canary's weight, less the interval. A step overdue at `end` is a lower bound.
pub fn lateness(calls: &[Call], changes: &Times, end: Timestamp) -> Vec<Figure> {
    let late = |from, to| seconds(from, to) - INTERVAL.as_secs_f64();
    let (mut samples, mut latest) = (Vec::new(), BTreeMap::new());
    for call in work(calls).filter(|call| call.succeeded && follows(call, changes)) {
        match (call.weight, latest.get(&call.app)) {
            (Some(0), _) => drop(latest.remove(&call.app)),
            (Some(weight), None) => drop(latest.insert(call.app, (weight, call.at))),
            (Some(weight), Some(&(before, since))) if weight > before && before < MAX_WEIGHT => {
                samples.push(Figure::exact(late(since, call.at)));
                latest.insert(call.app, (weight, call.at));
            }
            _ => {}
        }
    }
    let unfinished = latest.into_values().filter(|(weight, _)| *weight < MAX_WEIGHT);
    samples.extend(
        unfinished
            .map(|(_, since)| late(since, end))
            .filter(|late| *late > 0.0)
            .map(Figure::at_least),
    );
    samples
}

/// The canary's weight that each app's route was last given.
pub fn weights(calls: &[Call]) -> BTreeMap<App, u64> {
    let written = work(calls).filter(|call| call.succeeded);
    written.filter_map(|call| call.app.zip(call.weight)).collect()
}

/// From each of `since` to the write that left that app's canary no traffic. With none by `end`, it is a lower bound.
pub fn rollback_waits(calls: &[Call], since: &Times, end: Timestamp) -> Vec<Figure> {
    let rollbacks = firsts(work(calls).filter(|call| call.succeeded && call.weight == Some(0) && follows(call, since)));
    waits(since, &rollbacks, end)
}

fn waits(from: &Times, to: &Times, end: Timestamp) -> Vec<Figure> {
    let wait = |(app, &from)| match to.get(app) {
        Some(&to) => Figure::exact(seconds(from, to)),
        None => Figure::at_least(seconds(from, end)),
    };
    from.iter().map(wait).collect()
}

/// The calls that releases cost: all about a released app from its change to its success, and all that name no app.
///
/// Writes count after the success too, since the last Event follows it. Reads then do not: a poller makes those at rest too.
pub fn release_calls<'a>(calls: &'a [Call], changes: &Times, successes: &Times) -> Vec<&'a Call> {
    let counts = |call: &&Call| match call.app {
        Some(app) => follows(call, changes) && (call.is_write() || successes.get(&app).is_none_or(|at| call.at <= *at)),
        None => true,
    };
    work(calls).filter(counts).collect()
}

/// The resources that the subject has listed and then watched. One that it only watches has no list to repeat.
pub fn watched(calls: &[Call]) -> BTreeSet<String> {
    let mut resources = BTreeSet::from_iter(work(calls).map(|call| call.resource.clone()));
    resources.retain(|resource| relisted(calls, resource).is_some());
    resources
}

/// When the subject had listed `resource` and began to watch it again.
pub fn relisted(calls: &[Call], resource: &str) -> Option<Timestamp> {
    let ours = calls
        .iter()
        .filter(|call| call.user == User::Subject && call.resource == resource && call.succeeded);
    ours.skip_while(|call| call.verb != "list")
        .find(|call| call.verb == "watch")
        .map(|call| call.at)
}

fn follows(call: &Call, changes: &Times) -> bool {
    call.app
        .and_then(|app| changes.get(&app))
        .is_some_and(|changed| call.at >= *changed)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn call(second: i64, what: &str, app: u32) -> Call {
        let (verb, resource) = what.split_once(' ').unwrap();
        let (verb, resource, app) = (verb.into(), resource.into(), Some(App(app)));
        Call {
            at: at(second),
            user: User::Subject,
            verb,
            resource,
            app,
            succeeded: true,
            weight: None,
        }
    }

    fn step(second: i64, app: u32, weight: u64) -> Call {
        Call {
            weight: Some(weight),
            ..call(second, "patch traefikservices", app)
        }
    }

    fn times(pairs: &[(u32, i64)]) -> Times {
        pairs.iter().map(|&(app, second)| (App(app), at(second))).collect()
    }

    #[test]
    fn a_reaction_is_the_first_write_after_the_change_and_silence_is_a_lower_bound() {
        let calls = [
            call(4, "patch deployments", 1),
            Call {
                user: User::Bare,
                ..call(6, "create events", 1)
            },
            call(7, "get deployments", 1),
            call(8, "update canaries/status", 1),
            call(9, "patch deployments", 1),
        ];
        let found = reactions(&calls, &times(&[(1, 5), (2, 10)]), User::Subject, at(30));
        assert_eq!(found, [Figure::exact(3.0), Figure::at_least(20.0)]);
    }

    #[test]
    fn only_a_rise_in_weight_that_took_effect_is_a_step() {
        let refused = Call {
            succeeded: false,
            ..step(20, 1, 40)
        };
        let calls = [
            step(1, 1, 0),
            step(10, 1, 30),
            step(15, 1, 30),
            refused,
            step(22, 1, 40),
            step(32, 1, 50),
        ];
        let calls = [&calls[..], &[step(50, 1, 100), step(60, 1, 0)]].concat();
        assert_eq!(
            lateness(&calls, &times(&[(1, 0)]), at(99)),
            [Figure::exact(2.0), Figure::exact(0.0)]
        );
    }

    #[test]
    fn a_rollback_is_the_first_write_of_no_weight_that_took_effect_after_the_verdict() {
        let refused = Call {
            succeeded: false,
            ..step(11, 1, 0)
        };
        let calls = [step(1, 1, 0), step(5, 1, 10), refused, step(12, 1, 0), step(13, 2, 20)];
        assert_eq!(
            rollback_waits(&calls, &times(&[(1, 10), (2, 10)]), at(30)),
            [Figure::exact(2.0), Figure::at_least(20.0)]
        );
    }

    #[test]
    fn a_step_that_never_came_is_late_once_it_is_due() {
        let calls = [step(10, 1, 10), step(10, 3, 10), step(35, 2, 10)];
        assert_eq!(
            lateness(&calls, &times(&[(1, 0), (2, 0)]), at(40)),
            [Figure::at_least(20.0)]
        );
    }

    #[test]
    fn a_release_is_charged_its_last_event_but_no_polling_outside_it() {
        let calls = [
            call(1, "get canaries", 1),
            call(3, "get canaries", 1),
            call(3, "get canaries", 2),
            Call {
                app: None,
                ..call(4, "list pods", 0)
            },
            Call {
                app: None,
                ..call(4, "watch deployments", 0)
            },
            Call {
                app: None,
                ..call(4, "patch leases", 0)
            },
            call(6, "create events", 1),
            call(7, "get canaries", 1),
        ];
        let charged = count_calls(release_calls(&calls, &times(&[(1, 2)]), &times(&[(1, 5)])), 2.0);
        assert_eq!(
            charged,
            ["create events", "get canaries", "list pods"]
                .map(|it| (it.to_owned(), 0.5))
                .into()
        );
    }

    #[test]
    fn a_relist_is_expected_only_of_what_was_listed_and_watched() {
        let calls = ["list pods", "list services", "watch services", "watch namespaces"].map(|what| call(1, what, 0));
        assert_eq!(watched(&calls), ["services".to_owned()].into());
    }

    #[test]
    fn a_watch_that_merely_resumes_is_no_relist() {
        let calls = [
            call(1, "watch services", 0),
            call(2, "list services", 0),
            call(3, "watch services", 0),
        ];
        assert_eq!(relisted(&calls[..2], "services"), None);
        assert_eq!(relisted(&calls, "services"), Some(at(3)));
    }
}
