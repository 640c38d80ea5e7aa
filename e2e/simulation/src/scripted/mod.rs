//! Hard cases, each written out as a script. Unlike a seed, a script still means the same after the random choices have
//! changed.

mod applies;
mod groups;
mod jobs;
mod processes;
mod races;
mod rebuilds;
mod regressions;
mod requests;
mod rollbacks;
mod secrets;

use std::time::Duration;

use crate::{
    faults::FaultSchedule,
    run::{Report, run},
    scenario::{Act, App, Scenario, Trigger},
};

const NOW: Trigger = Trigger::After(Duration::ZERO);

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Runs `script` with no faults but its own, and keeps the trace.
fn run_script(app: App, script: &[(Trigger, Act)]) -> Report {
    let scenario = Scenario {
        seed: 0,
        app,
        script: script.to_vec(),
        fault_schedule: FaultSchedule::default(),
    };
    run(&scenario, true)
}

#[track_caller]
fn assert_no_breach(app: App, script: &[(Trigger, Act)]) -> Report {
    let report = run_script(app, script);
    assert!(report.breach.is_none(), "\n{}", report.trace);
    report
}

/// The same, with no breach excused either.
#[track_caller]
fn assert_no_excuse(app: App, script: &[(Trigger, Act)]) -> Report {
    let report = assert_no_breach(app, script);
    assert!(report.excuses.is_empty(), "\n{}", report.trace);
    report
}

fn image(name: &str) -> Act {
    Act::SetImage(name.to_owned())
}
