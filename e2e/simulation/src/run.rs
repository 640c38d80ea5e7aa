//! One scenario from its start to its last rest.

use std::{cell::Cell, sync::Once, time::Duration};

use fastrand::Rng;
use serin_api::crd;
use serin_promises::Side;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{
    checks::{CheckResult, final_state::FinalState, group_checks, rest, stage_name, stored_state, windows},
    coverage::Coverage,
    excuses::Excuse,
    faults::FaultSchedule,
    model, processes,
    scenario::{Act, DEADLINE, Operators, Scenario, Trigger, Version, reviewer},
    trace::Trace,
    world::{SharedWorld, World},
    write_log::WriteLog,
};

/// The cluster is at rest once nothing has changed for this long, which is longer than any timer of the operator.
const QUIET_PERIOD: Duration = Duration::from_secs(2 * 3600);

/// The same under an election, whose renewals make two hours slow to simulate. It is longer than any backoff or deadline.
const QUIET_PERIOD_WITH_LEASE: Duration = Duration::from_secs(400);

/// How long calls may go on after the last change, which is enough to send the Events about it.
const CALLS_ALLOWED_FOR: Duration = Duration::from_secs(60);

/// How long the cluster may keep changing after an act. The faults that follow one act take less than half of it.
const MAX_TIME_TO_REST: Duration = Duration::from_secs(3 * 3600);

pub(crate) struct Report {
    pub breach: Option<String>,
    pub excuses: Vec<Excuse>,
    pub coverage: Coverage,
    /// Empty unless it was asked for.
    pub trace: String,
    pub writes: WriteLog,
}

/// Runs `scenario`. A patient one is first run without faults, and the final states are compared.
pub(crate) fn run(scenario: &Scenario, traced: bool) -> Report {
    let mut without_faults = Vec::new();
    if scenario.is_patient() {
        let report;
        (report, without_faults) = run_once(
            &Scenario {
                fault_schedule: FaultSchedule::default(),
                ..scenario.clone()
            },
            Vec::new(),
            traced,
        );
        if report.breach.is_some() {
            return report;
        }
    }
    run_once(scenario, without_faults, traced).0
}

/// What the operator writes in `scenario`.
pub(crate) fn writes(scenario: &Scenario) -> WriteLog {
    run_once(scenario, Vec::new(), false).0.writes
}

fn run_once(scenario: &Scenario, without_faults: Vec<FinalState>, traced: bool) -> (Report, Vec<FinalState>) {
    // The operator draws its jitter from this thread's generator.
    fastrand::seed(scenario.seed);
    let panics = panics_on_this_thread();
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .unwrap();
    runtime.block_on(async {
        let Scenario {
            seed,
            app,
            script,
            fault_schedule,
        } = scenario.clone();
        let world = SharedWorld::new(app, fault_schedule, Rng::with_seed(seed), Trace::new(traced));
        world.lock().note(|| format!("{scenario:?}"));
        for feature in scenario.app.features() {
            world.lock().coverage.count_named("applications", &feature);
        }
        let mut runner = ScenarioRunner {
            world,
            final_states: Vec::new(),
            without_faults,
            awaits_promotion: false,
            before_sync: None,
        };
        let began = Instant::now();
        let result = runner.run_script(script).await;

        let mut world = runner.world.lock();
        if panics_on_this_thread() > panics {
            world.fail("a task panicked".to_owned());
        }
        // If the promoted template is lost, the operator never comes to rest: it keeps looking for the template, and
        // checking a canary. Even so, it must make less than one call a second.
        let has_low_call_rate = world.network.calls < began.elapsed().as_secs();
        match result {
            Err(_) if has_low_call_rate && world.breach.is_none() && rest::has_lost_the_promoted_template(&world) => {
                world.excuse(Excuse::PromotedTemplateLost);
            }
            Err(breach) => world.fail(breach),
            Ok(()) => {}
        }
        // Most are deleted after all, by the garbage collector or the finalizer, and only the rest break a promise.
        if rest::has_late_create(&world) {
            world.excuse(Excuse::LateCreate);
        }
        let coverage = std::mem::take(&mut world.coverage);
        (
            Report {
                breach: world.breach.take(),
                excuses: std::mem::take(&mut world.excuses),
                coverage,
                trace: world.trace.take(),
                writes: world.writes.clone(),
            },
            runner.final_states,
        )
    })
}

struct ScenarioRunner {
    world: SharedWorld,
    /// One for each rest so far.
    final_states: Vec<FinalState>,
    without_faults: Vec<FinalState>,
    /// Whether the last act brought a new image to a cluster at rest.
    awaits_promotion: bool,
    /// What a Rollout's members ran, if the last act was a sync that nothing kept from being released.
    before_sync: Option<Vec<Option<Version>>>,
}

impl ScenarioRunner {
    async fn run_script(&mut self, script: Vec<(Trigger, Act)>) -> CheckResult {
        model::start(&self.world);
        self.world.lock().install_app();
        sleep(Duration::from_secs(10)).await;
        processes::start(&self.world);
        if self.world.lock().app.has_approvals {
            tokio::spawn(reviewer::approve_when_asked(self.world.clone()));
        }
        self.perform(&Act::CreateCanary, false);
        for (trigger, act) in script {
            let at_rest = self.await_trigger(trigger).await?;
            self.perform(&act, at_rest);
        }
        self.await_trigger(Trigger::Rest).await?;
        self.restart_writes_nothing().await
    }

    fn perform(&mut self, act: &Act, at_rest: bool) {
        let mut world = self.world.lock();
        let stage = world.storage.canary().map_or("no Canary", stage_name).to_owned();
        world.coverage.count("acts", act);
        world.coverage.count_named("acts by the stage that they met", &stage);
        world.note(|| format!("ACT {act:?}"));
        let target = world.storage.target();
        self.awaits_promotion = match act {
            _ if world.app.group_fixture.is_some() => false,
            Act::SetImage(image) | Act::Apply(image) => {
                // A StatefulSet's revision is named after its image. One that has failed is not tried again by itself.
                let has_failed = |canary: &serde_json::Value| {
                    canary["status"]["phase"] == "Failed" && canary["status"]["lastAppliedSpec"] == **image
                };
                at_rest
                    && !world.storage.canary().is_some_and(has_failed)
                    && target.is_some_and(|it| Version::image_of(&it["spec"]["template"]).image != *image)
            }
            _ => false,
        };
        let has_new_version = matches!(act, Act::Sync(images) if group_checks::has_new_version(&world, images));
        self.before_sync = (at_rest && has_new_version && group_checks::group_can_release(&world))
            .then(|| group_checks::promoted(&world));
        world.fault_schedule.reset_fault_count();
        world.close_gates();
        world.note_activity_for(Duration::ZERO);
        world.act(act);
    }

    /// Says whether the cluster came to rest.
    async fn await_trigger(&mut self, trigger: Trigger) -> Result<bool, String> {
        let mut deadline = Instant::now() + MAX_TIME_TO_REST;
        let mut changes = self.world.lock().subscribe(&[crd::CANARY]);
        let mut status_writes = 0;
        loop {
            self.unblock_stuck_releases()?;
            let (delay, rest_at) = {
                let world = self.world.lock();
                world.breach.clone().map_or(Ok(()), Err)?;
                if world.last_activity > deadline {
                    return Err("it never comes to rest (P4)".to_owned());
                }
                let delay = match trigger {
                    Trigger::After(delay) => Some(delay),
                    Trigger::Progress(writes, delay) if status_writes >= writes => Some(delay),
                    Trigger::Stage(name, delay) if world.storage.canary().map(stage_name) == Some(name) => Some(delay),
                    Trigger::Passed(delay)
                        if world.storage.canary().is_some_and(|it| stored_state(it).vote.is_some()) =>
                    {
                        Some(delay)
                    }
                    _ => None,
                };
                (delay, rest_time(&world))
            };
            if let Some(delay) = delay {
                (self.awaits_promotion, self.before_sync) = (false, None);
                sleep(delay).await;
                return Ok(false);
            }
            if rest_at <= Instant::now() {
                return self.check_at_rest().map(|()| true);
            }
            let asleep_since = Instant::now();
            let is_written = timeout(rest_at - asleep_since, changes.recv()).await.is_ok();
            status_writes += u32::from(is_written);
            // The time for which a release has waited for its window does not count.
            if is_written && self.world.lock().app.has_window && asleep_since.elapsed() > DEADLINE * 2 {
                deadline += asleep_since.elapsed();
            }
        }
    }

    /// A member that waits for its group goes on being checked, so the cluster would never come to rest. If the wait
    /// has a reason, the user ends it by deleting the Rollout and the Freeze.
    fn unblock_stuck_releases(&mut self) -> CheckResult {
        let mut world = self.world.lock();
        if world.app.group_fixture.is_none() || !world.group_checks.is_stuck() {
            return Ok(());
        }
        if !group_checks::has_reason_to_wait(&world) {
            return Err("a release is held for no reason (P4)".to_owned());
        }
        world.coverage.count_named("members", "were freed by their user");
        [Act::DeleteRollout, Act::Unfreeze]
            .iter()
            .for_each(|act| world.act(act));
        self.before_sync = None;
        Ok(())
    }

    fn check_at_rest(&mut self) -> CheckResult {
        let mut world = self.world.lock();
        if let Some((at, call)) = world
            .network
            .last_call
            .as_ref()
            .filter(|(at, _)| *at > world.last_activity + CALLS_ALLOWED_FOR)
        {
            return Err(format!(
                "it called {call} {:?} after the last change (P6)",
                *at - world.last_activity
            ));
        }
        let description = rest::check(&world)?;
        world.note(|| format!("REST {description}"));
        let served = world.serving(Side::Stable);
        world.note(|| {
            format!(
                "SERVED {:?}",
                Vec::from_iter(served.iter().map(|it| (&it.image, &it.config)))
            )
        });
        world.coverage.count_named("rests", &description);
        if self.awaits_promotion {
            rest::sound_version_was_promoted(&world)?;
        }
        group_checks::at_rest(&world)?;
        if let Some(before) = self.before_sync.take() {
            world.coverage.count_named("compared with what a sync applied", "rests");
            group_checks::all_or_nothing(&world, &before)?;
        }
        let final_state = FinalState::of(&world);
        if let Some(without_faults) = self.without_faults.get(self.final_states.len()) {
            world.coverage.count_named("compared with the undisturbed run", "rests");
            final_state.check_against(without_faults)?;
        }
        self.final_states.push(final_state);
        Ok(())
    }

    async fn restart_writes_nothing(&mut self) -> CheckResult {
        let (writes, rest_at) = {
            let mut world = self.world.lock();
            world.fault_schedule = FaultSchedule::default();
            (0..world.processes.len()).for_each(|process| world.crash(process, Duration::ZERO));
            (world.network.writes, rest_time(&world))
        };
        sleep_until(rest_at).await;
        match self.world.lock().network.writes - writes {
            0 => Ok(()),
            writes => Err(format!("a restart at rest made {writes} writes (P6)")),
        }
    }
}

/// When the cluster will be at rest, if nothing more happens.
fn rest_time(world: &World) -> Instant {
    if world.app.operators == Operators::Replicas {
        world.last_activity + QUIET_PERIOD_WITH_LEASE
    } else if world.app.has_window {
        world.began + windows::next_opening(world.last_activity - world.began) + QUIET_PERIOD
    } else {
        world.last_activity + QUIET_PERIOD
    }
}

/// tokio and the work queue both carry on after a task panics, so panics are counted in a panic hook.
fn panics_on_this_thread() -> u32 {
    thread_local!(static PANICS: Cell<u32> = const { Cell::new(0) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            PANICS.set(PANICS.get() + 1);
            usual(panic);
        }));
    });
    PANICS.get()
}
