//! The tests that run many seeds, and those which show that the seeds cover every fault and replay exactly.

use std::{env, process::Command, time::Instant};

use super::{
    coverage::Coverage,
    faults::Fault,
    run::{run, writes},
    scenario::Scenario,
    search::search,
};

const SEEDS: &str = "SERIN_SEEDS";

/// The quick set has at least the first number of seeds, and at most the second.
const QUICK_SEEDS: u64 = 80;
const MOST_QUICK_SEEDS: u64 = 250;

/// What must occur in the quick set, beside every fault: each category, with the names that are counted in it.
const COVERED: &[(&str, &str)] = &[
    (
        "applications",
        "Deployment DaemonSet StatefulSet HorizontalPodAutoscaler ScaledObject Weighted WeightedBothWays UsersRoute \
         BlueGreen Endpoints Workers Replicas Shards",
    ),
    ("requests that were accepted", "Abort Retry Approve Promote"),
    ("requests that were refused", "Abort Retry Approve Promote"),
    ("windows", "Awaited Entered"),
    ("canaries", "Capped"),
    ("Jobs that started", "before during after"),
    ("Jobs that ended", "Complete Failed"),
    ("calls that were refused", "Denied Forbidden"),
    ("KEDA", "Started Stopped"),
    ("elections", "TakenOver Deposed"),
    ("updates by the webhook's answer", "Reviewed Unreviewed Refused"),
    (
        "updates that were reviewed",
        "Deployment DaemonSet StatefulSet Service HTTPRoute HorizontalPodAutoscaler ScaledObject",
    ),
    ("compared with the undisturbed run", "rests"),
    ("rollbacks that were timed", "FailingChecks Abort Decided"),
    ("stages of a Rollout", "Gathering Analysing Promoting RollingBack"),
    ("endings of a Rollout", "Promoted Failed"),
    ("compared with what a sync applied", "rests"),
    (
        "acts",
        "SetImage Apply Scale Configure ChangeInterval ToggleRevert BreakSpec MendSpec Suspend Resume DeletePrimary \
         DeleteTarget DeleteService DeleteRoute EditRoute ResetSelector DeleteHistory DeleteCanary \
         DeleteCanaryInForeground CreateCanary Evict ApplyOthers Request MoveShard SetPolicy CutOffWebhook",
    ),
    (
        "stages",
        "Adopting Resting Queued Starting Analysing Promoting Stalled Restoring Returning Withdrawing HandingBack \
         Terminating",
    ),
    (
        "acts by the stage that they met",
        "Adopting Resting Starting Analysing Promoting Withdrawing",
    ),
    (
        "rollbacks",
        "Checks Deadline Aborted TargetDeleted Requested Rejected Denied",
    ),
    ("other endings", "Initialized Promoted Superseded"),
];

#[test]
fn every_promise_holds_under_every_fault_for_the_first_seeds() {
    let (mut coverage, mut next) = (search(0..QUICK_SEEDS, |_| true).coverage, QUICK_SEEDS);
    // Whether a seed meets a rare outcome changes with the operator's calls, so a few more may be needed.
    while !missed_by(&coverage).is_empty() && next < MOST_QUICK_SEEDS {
        coverage.add(search(next..next + 10, |_| true).coverage);
        next += 10;
    }
    println!("{coverage}in {next} seeds");
    assert_eq!(missed_by(&coverage), [""; 0], "these never occurred");
}

fn missed_by(coverage: &Coverage) -> Vec<String> {
    let faults = Fault::ALL.map(|fault| format!("{fault:?}")).join(" ");
    let mut missed = Vec::new();
    for (category, names) in COVERED.iter().copied().chain([("faults", &*faults)]) {
        let absent = names.split(' ').filter(|name| !coverage.has(category, name));
        missed.extend(absent.map(|name| format!("{category}: {name}")));
    }
    missed
}

/// `SERIN_SEEDS` is a range such as `0..1000`, or one seed, whose trace is then printed. `SERIN_ROUTINGS`, such
/// as `Workers,InPlace`, leaves out the other seeds of a range.
#[test]
#[ignore = "run by `make soak`"]
fn soak() {
    let seeds = env::var(SEEDS).unwrap_or_else(|_| "0..100000".to_owned());
    let number = |text: &str| {
        text.parse::<u64>()
            .expect("SERIN_SEEDS is a number, or a range such as 0..1000")
    };
    let Some((start, end)) = seeds.split_once("..") else {
        let report = run(&Scenario::of(number(&seeds)), true);
        println!("{}", report.trace);
        return assert_eq!(report.breach, None);
    };
    let (seeds, began) = (number(start)..number(end), Instant::now());
    assert!(!seeds.is_empty(), "SERIN_SEEDS names no seed");
    let routings = env::var("SERIN_ROUTINGS").ok();
    let findings = search(seeds.clone(), |scenario| {
        let routing = format!("{:?}", scenario.app.routing);
        routings
            .as_ref()
            .is_none_or(|names| names.split(',').any(|name| name == routing))
    });
    assert!(
        findings.coverage.has("acts", "CreateCanary"),
        "SERIN_ROUTINGS matches none of these seeds"
    );
    println!(
        "{findings}seeds {seeds:?} kept every promise, in {:.0?}",
        began.elapsed()
    );
}

/// Prints a line for each seed, to compare before and after a change that is meant to keep behaviour.
#[test]
#[ignore = "run by `make write-log`"]
fn write_log() {
    let seeds = env::var(SEEDS).unwrap_or_else(|_| "0..2000".to_owned());
    let (start, end) = seeds.split_once("..").expect("SERIN_SEEDS is a range such as 0..1000");
    for seed in start.parse().unwrap()..end.parse().unwrap() {
        println!("seed {seed}: {}", writes(&Scenario::of(seed)));
    }
}

#[test]
fn a_seed_replays_exactly_in_this_process_and_in_another() {
    for seed in 0..3 {
        let [trace, again] = [(); 2].map(|()| run(&Scenario::of(seed), true).trace);
        assert!(
            trace.contains("FAULT") && trace == again,
            "seed {seed} ran differently the second time"
        );
        let mut replay = Command::new(env::current_exe().unwrap());
        replay
            .args(["--exact", "tests::soak", "--ignored", "--nocapture"])
            .env(SEEDS, seed.to_string());
        let output = String::from_utf8(replay.output().unwrap().stdout).unwrap();
        assert!(
            output.contains(&trace),
            "seed {seed} ran differently in another process"
        );
    }
}
