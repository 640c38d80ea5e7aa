//! Random Canaries, and random things that happen to them.

use std::{num::NonZeroU32, time::Duration};

use proptest::{
    collection::{btree_set, vec},
    prelude::*,
    sample::{select, subsequence},
};
use serin_api::{Action, Dip, Exposure, Percent, Request, Rules, Side};
use serin_release::{ConfiguredHooks, Gate};

use crate::{
    autoscaler::Autoscaler,
    cluster::{Kind, WriteKind, config, v},
    deployment::{RolloutBehaviour, Time, revision_with_config},
    sim::{FailingWrite, Sim, ab_test, blue_green, mirrored, stage_name, weighted, without_weights},
};

const GATES: [Gate; 3] = [Gate::Start, Gate::Increase, Gate::Promotion];

#[derive(Clone, Debug)]
pub struct Setup {
    rules: Rules,
    behaviour: RolloutBehaviour,
    replicas: u32,
    gates: Vec<Gate>,
    latency: Time,
    write_order: [WriteKind; 8],
    kind: Kind,
    tracks_config: bool,
    hooks: ConfiguredHooks,
}

impl Setup {
    pub fn start(&self) -> Sim {
        let mut sim = Sim::new(self.rules.clone(), self.behaviour, self.replicas);
        (sim.gates, sim.latency, sim.write_order) = (self.gates.clone(), self.latency, self.write_order);
        (sim.cluster.kind, sim.hooks) = (self.kind.clone(), self.hooks);
        if self.tracks_config {
            sim.cluster.start_with_config(config(0));
        }
        sim
    }
}

fn steps() -> impl Strategy<Value = Rules> {
    btree_set(1..=10i64, 1..4).prop_map(|tens| weighted(&tens.iter().map(|ten| ten * 10).collect::<Vec<_>>()))
}

fn rules() -> impl Strategy<Value = Rules> {
    let progression = prop_oneof![
        4 => steps(),
        1 => (1..3u32).prop_map(blue_green),
        1 => (1..3u32).prop_map(ab_test),
        1 => prop_oneof![steps(), (1..3u32).prop_map(blue_green)].prop_map(mirrored),
        1 => (steps(), select(&[Exposure::Sticky, Exposure::Matching])).prop_map(|(rules, exposure)| Rules { exposure, ..rules }),
        1 => (1..3u32).prop_map(without_weights),
    ];
    let share = |shares: &'static [u32]| select(shares).prop_map(Percent::from);
    let shares = (share(&[100, 30, 60]), share(&[100, 100, 50, 0]), share(&[100, 50, 0]));
    // The deadline leaves healthy pods time to start, so that a cluster with no faults always promotes.
    let times = (1..6u64, 0..5u64, 18..30u64);
    (progression, prop::bool::weighted(0.15), 1..4u32, shares, times).prop_map(
        |(base, skip_analysis, threshold, shares, (interval, drain, deadline))| Rules {
            skip_analysis,
            threshold: threshold.try_into().unwrap(),
            return_step: if base.weights && !skip_analysis {
                shares.0
            } else {
                Percent::ALL
            },
            stable_ready: shares.1,
            candidate_ready: shares.2,
            interval: Duration::from_secs(interval),
            lag: serin_api::Lag::WATCHING.with_drain(Duration::from_secs(drain)),
            deadline: Duration::from_secs(deadline),
            ..base
        },
    )
}

pub fn setup() -> impl Strategy<Value = Setup> {
    let quarter = Dip::Share {
        share: 25.into(),
        at_least: 0,
    };
    let dip = select(vec![Dip::Pods(0), Dip::Pods(1), quarter, Dip::All]);
    let behaviour = (0..3u64, 0..4u64, dip).prop_map(|(lag, startup, dip)| RolloutBehaviour { lag, startup, dip });
    let gates = subsequence(&GATES, 0..=3);
    let hooks = any::<[bool; 3]>().prop_map(|[before_traffic, abort, outcome]| ConfiguredHooks {
        before_traffic,
        abort,
        outcome,
    });
    let operator = (0..3u64, Just(WriteKind::ALL).prop_shuffle());
    (
        rules(),
        behaviour,
        workload(),
        gates,
        operator,
        hooks,
        prop::bool::weighted(0.3),
    )
        .prop_map(
            |(rules, behaviour, (kind, replicas, ceiling), gates, (latency, write_order), hooks, tracks_config)| {
                Setup {
                    rules: Rules { ceiling, ..rules },
                    // A capped candidate cannot carry the stable side through a dip, so the operator updates it
                    // without one.
                    behaviour: if ceiling.is_some() {
                        RolloutBehaviour {
                            dip: Dip::Pods(0),
                            ..behaviour
                        }
                    } else {
                        behaviour
                    },
                    replicas,
                    gates,
                    latency,
                    write_order,
                    kind,
                    tracks_config,
                    hooks,
                }
            },
        )
}

/// A kind, its size, and the candidate's ceiling.
fn workload() -> impl Strategy<Value = (Kind, u32, Option<NonZeroU32>)> {
    let ceiling = || prop::option::weighted(0.3, 1..5u32).prop_map(|pods| pods.and_then(NonZeroU32::new));
    let scaled = (1..3u32, 0..5u32, 0..4u32, ceiling()).prop_map(|(min, busy, spare, ceiling)| {
        (
            Kind::Scaled(Autoscaler::new(min, min + busy + spare, min + busy)),
            min + busy,
            ceiling,
        )
    });
    prop_oneof![
        3 => (Just(Kind::Replicas), 1..6u32, ceiling()),
        2 => scaled,
        1 => (Just(Kind::DaemonSet), 1..6u32, Just(None)),
    ]
}

#[derive(Clone, Debug)]
pub enum Event {
    /// There are few versions, so that failed and superseded ones come back.
    Edit(u32),
    Revert,
    DeleteTarget,
    ReapplyReplicas,
    ScaleToZero,
    EditSteps(Rules),
    ToggleSkip,
    FailChecks(bool),
    CrashPods(Side, usize, Time),
    StickPods(Side, Time),
    Refuse(WriteKind, Time, bool),
    CloseGates(Vec<Gate>),
    Drift(u32),
    Restart(Time),
    CrashAfter(u32, Time),
    Configure,
    /// The pods that all of the traffic needs, and those that the candidate wants on top of its share.
    Load(u32, u32),
    Abort(bool),
    Ask(Action),
    Suspend(bool),
    Invalid(bool),
    Lack(bool),
    /// Whether the router reports an objection to every route.
    Object(bool),
}

/// How long to wait before an event. Some stages are too brief to be hit by chance.
#[derive(Clone, Debug)]
pub enum Pause {
    For(Time),
    Until(&'static str),
}

pub fn script() -> impl Strategy<Value = Vec<(Pause, Event)>> {
    let side = || select(&[Side::Stable, Side::Candidate]);
    let event = prop_oneof![
        8 => (1..6u32).prop_map(Event::Edit),
        1 => Just(Event::Revert),
        1 => Just(Event::DeleteTarget),
        1 => select(vec![Event::ReapplyReplicas, Event::ScaleToZero]),
        1 => prop_oneof![steps().prop_map(Event::EditSteps), Just(Event::ToggleSkip)],
        1 => any::<bool>().prop_map(Event::FailChecks),
        5 => (side(), 1..6usize, 1..60u64).prop_map(|(s, n, t)| Event::CrashPods(s, n, t)),
        3 => (side(), 1..150u64).prop_map(|(side, time)| Event::StickPods(side, time)),
        4 => (select(&WriteKind::ALL), 1..40u64, any::<bool>()).prop_map(|(p, t, d)| Event::Refuse(p, t, d)),
        1 => subsequence(&GATES, 0..=2).prop_map(Event::CloseGates),
        1 => (0..=100u32).prop_map(Event::Drift),
        1 => (0..20u64).prop_map(Event::Restart),
        2 => (0..6u32, 0..10u64).prop_map(|(writes, time)| Event::CrashAfter(writes, time)),
        2 => Just(Event::Configure),
        4 => select(&Action::ALL).prop_map(Event::Ask),
        3 => (1..10u32, 0..3u32).prop_map(|(load, extra_pods)| Event::Load(load, extra_pods)),
        // Each of these stops all else from happening, so they are more often off.
        5 => (select(vec![Event::Abort as fn(bool) -> Event, Event::Suspend, Event::Invalid, Event::Lack, Event::Object]), prop::bool::weighted(0.3))
            .prop_map(|(event, on)| event(on)),
    ];
    let stages = &["Analysing", "Promoting", "Stalled", "Returning", "Withdrawing"];
    let pause = prop_oneof![
        3 => (0..10u64).prop_map(Pause::For),
        1 => select(stages).prop_map(Pause::Until),
    ];
    vec((pause, event), 0..30)
}

pub fn wait(sim: &mut Sim, pause: &Pause) {
    match *pause {
        Pause::For(time) => sim.run_for(time),
        Pause::Until(stage) => {
            let limit = sim.cluster.now + 50;
            sim.run_until(|sim| stage_name(&sim.state.stage) == stage || sim.cluster.now >= limit);
        }
    }
}

pub fn wait_and_apply(sim: &mut Sim, pause: &Pause, event: &Event) {
    wait(sim, pause);
    let (now, cluster) = (sim.cluster.now, &mut sim.cluster);
    match event.clone() {
        Event::Edit(version) => cluster.edit(v(version)),
        Event::Revert => {
            let config = cluster.candidate.as_ref().and_then(|target| target.config.as_ref());
            let promoted = (1..6)
                .map(v)
                .find(|it| Some(revision_with_config(it, config)) == sim.state.promoted);
            cluster.edit(promoted.unwrap_or(v(1)));
        }
        Event::DeleteTarget => cluster.delete_target(),
        Event::ReapplyReplicas => cluster.scale(cluster.replicas),
        // Before initialization it would set the size of the whole application.
        Event::ScaleToZero if sim.state.promoted.is_none() => {}
        Event::ScaleToZero => cluster.scale(0),
        Event::EditSteps(_) if !sim.rules.weights => {}
        Event::EditSteps(rules) => {
            sim.rules.steps = if sim.rules.mirror.is_some() {
                mirrored(rules).steps
            } else {
                rules.steps
            };
        }
        Event::ToggleSkip => sim.rules.skip_analysis ^= true,
        Event::FailChecks(fail) => sim.failing_from = fail.then_some(0),
        Event::CrashPods(side, pods, time) => cluster.crash_pods(side, pods, now + time),
        Event::StickPods(side, time) => cluster.block_new_pods_until(side, now + time),
        Event::Refuse(write_kind, time, denied) => {
            sim.failing_writes.push(FailingWrite {
                write_kind,
                until: now + time,
                denied,
            });
        }
        Event::CloseGates(gates) => sim.closed_gates = gates,
        Event::Drift(weight) => cluster.drift(weight.into()),
        Event::Restart(downtime) => sim.restart(downtime),
        Event::CrashAfter(writes, downtime) => sim.crashes.push_back((writes, downtime)),
        Event::Configure => {
            // Never an earlier value: a change that is undone before anyone looks cannot be seen.
            if cluster.candidate.as_ref().is_some_and(|target| target.config.is_some()) {
                cluster.set_config(config(now.try_into().unwrap()));
            }
        }
        Event::Load(load, extra_pods) => {
            if let Some(scaler) = cluster.autoscaler() {
                (scaler.load, scaler.extra_pods) = (load, extra_pods);
            }
        }
        Event::Abort(on) => sim.aborting = on,
        Event::Ask(action) => sim.request = sim.state.applied.clone().map(|revision| Request { action, revision }),
        Event::Suspend(on) => sim.suspended = on,
        Event::Invalid(on) => sim.invalid = on,
        Event::Object(on) => sim.objection = on.then(|| serin_api::Objection::Pending("no".into())),
        Event::Lack(on) => cluster.lacks = on.then(|| "a Secret".into()),
    }
}
