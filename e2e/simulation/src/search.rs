//! Runs many seeds, on every core.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering},
    thread,
};

use super::{coverage::Coverage, run::run, scenario::Scenario};

/// The search stops once about this many seeds have failed.
const MAX_FAILURES: u64 = 20;

/// Runs `seeds`, or `only` those with the named routings, and panics with the trace of the first that breaks a promise.
pub(crate) fn search(seeds: Range<u64>, only: Option<&str>) -> Coverage {
    let (next, failed) = (AtomicU64::new(seeds.start), AtomicU64::new(0));
    let work = || {
        let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
            && failed.load(Ordering::Relaxed) < MAX_FAILURES
        {
            let scenario = Scenario::of(seed);
            if only.is_some_and(|only| {
                !only
                    .split(',')
                    .any(|name| name == format!("{:?}", scenario.app.routing))
            }) {
                continue;
            }
            let report = run(&scenario, false);
            coverage.add(report.coverage);
            failed.fetch_add(report.breach.is_some().into(), Ordering::Relaxed);
            failures.extend(report.breach.map(|breach| (seed, breach)));
        }
        (coverage, failures)
    };
    let (mut coverage, mut failures) = (Coverage::default(), Vec::new());
    thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        for worker in (0..cores).map(|_| scope.spawn(work)).collect::<Vec<_>>() {
            let (counted, found) = worker.join().unwrap();
            coverage.add(counted);
            failures.extend(found);
        }
    });
    failures.sort();
    let Some((first, _)) = failures.first() else {
        return coverage;
    };
    let list: Vec<_> = failures
        .iter()
        .map(|(seed, breach)| format!("seed {seed}: {breach}"))
        .collect();
    let trace = run(&Scenario::of(*first), true).trace;
    panic!(
        "\n{trace}\n{}\n\nAbove is the trace of seed {first}. To replay it: make soak SERIN_SEEDS={first}",
        list.join("\n")
    );
}
