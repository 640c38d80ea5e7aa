//! Runs many seeds, on every core.

use std::{
    fmt,
    ops::Range,
    sync::{
        Mutex,
        atomic::{AtomicU64, Ordering},
    },
    thread,
};

use super::{coverage::Coverage, excuses::Excused, run::run, scenario::Scenario};

/// The search stops once about this many seeds have failed.
const MAX_FAILURES: usize = 20;

#[derive(Default)]
pub(crate) struct Findings {
    pub coverage: Coverage,
    excused: Excused,
    /// Each seed that broke a promise, and how.
    failures: Vec<(u64, String)>,
}

/// Runs those of `seeds` that are `wanted`. Panics with the trace of the first that breaks a promise, or if a class of
/// excuse is above its ceiling.
pub(crate) fn search(seeds: Range<u64>, wanted: impl Fn(&Scenario) -> bool + Sync) -> Findings {
    let (next, findings) = (AtomicU64::new(seeds.start), Mutex::new(Findings::default()));
    let work = || {
        while let seed = next.fetch_add(1, Ordering::Relaxed)
            && seed < seeds.end
            && findings.lock().unwrap().failures.len() < MAX_FAILURES
        {
            let scenario = Scenario::of(seed);
            if !wanted(&scenario) {
                continue;
            }
            let report = run(&scenario, false);
            // A long search may be interrupted before its summary.
            if let Some(breach) = &report.breach {
                println!("seed {seed} fails: {breach}");
            }
            let mut findings = findings.lock().unwrap();
            findings.coverage.add(report.coverage);
            findings.excused.add(seed, &report.excuses);
            findings.failures.extend(report.breach.map(|breach| (seed, breach)));
        }
    };
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });
    let mut findings = findings.into_inner().unwrap();
    findings.failures.sort();
    if let Some((first, _)) = findings.failures.first() {
        let trace = run(&Scenario::of(*first), true).trace;
        panic!("\n{trace}\n{findings}\nThe trace is that of seed {first}. To replay it: make soak SERIN_SEEDS={first}");
    }
    let above = findings.excused.above_ceiling(seeds.end - seeds.start);
    assert!(above.is_empty(), "\n{findings}\n{}", above.join("\n"));
    findings
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.coverage, self.excused)?;
        self.failures
            .iter()
            .try_for_each(|(seed, breach)| writeln!(f, "seed {seed}: {breach}"))
    }
}
