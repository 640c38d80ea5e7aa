//! The metric backend and the hooks. They answer from what the canary's pods really run.

use std::{collections::BTreeSet, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use serin::in_process::{Backends, HookFailure};
use serin_analysis::{Judgement, Round, Sources};
use serin_api::{Check, CheckFailure, Hook, HookKind, Verdict};
use serin_egress::Payload;
use serin_promises::Side;
use tokio::time::sleep;

use crate::{
    checks::rest::version_of,
    faults::SimulatedClient,
    model::objects::WEB,
    scenario::{Defect, Version},
    world::World,
};

/// The servers that the hooks call.
#[derive(Default)]
pub(crate) struct HookServers {
    gates_open_at: Duration,
    pub are_checks_broken: bool,
    /// The outcomes that the post-rollout hook has received, each at least once.
    pub reports: BTreeSet<String>,
}

impl Backends for SimulatedClient {
    fn judge<'a>(&'a self, _: &'a dyn Sources, round: &'a Round) -> BoxFuture<'a, Judgement> {
        self.ask(|world| {
            Judgement::unmeasured(
                world.verdict(&round.measured_canary.target, &round.checks),
                &round.earlier,
            )
        })
        .boxed()
    }

    fn check_reachable<'a>(&'a self, _: &'a dyn Sources, _: &'a [Check]) -> BoxFuture<'a, Result<(), String>> {
        self.ask(|_| Ok(())).boxed()
    }

    fn call_hook<'a>(&'a self, hook: &'a Hook, payload: &'a Payload) -> BoxFuture<'a, Result<(), HookFailure>> {
        let no = HookFailure {
            message: "HTTP 403".to_owned(),
            is_answer: true,
        };
        self.ask(|world| world.says_yes(hook.kind, payload).then_some(()).ok_or(no))
            .boxed()
    }
}

impl SimulatedClient {
    /// The answer is about the moment of the question, and may be out of date when it arrives.
    async fn ask<T>(&self, answer: impl FnOnce(&mut World) -> T) -> T {
        self.while_running().await;
        let answer = answer(&mut self.world.lock());
        let delay = self.world.lock().any_duration(Duration::from_secs(4));
        sleep(delay).await;
        self.while_running().await;
        answer
    }
}

impl World {
    /// Closes the gates for 0, 15 or 30 seconds, as if a person had to review each change.
    pub fn close_gates(&mut self) {
        self.hook_servers.gates_open_at = self.elapsed() + Duration::from_secs(self.rng.u64(..3) * 15);
    }

    fn verdict(&mut self, target: &str, checks: &[Check]) -> Verdict {
        let Some(metric) = checks.first().map(Check::signal) else {
            return Verdict::Pass;
        };
        assert!(
            !self.hook_servers.are_checks_broken,
            "the scenario has broken the checks"
        );
        let versions = BTreeSet::from_iter(if target == WEB {
            self.serving(Side::Candidate)
        } else {
            self.serving_in(target)
        });
        let verdict = if versions.is_empty() {
            Verdict::Fail(CheckFailure::NoData { metric })
        } else if versions.iter().any(|version| version.has(Defect::FailsChecks)) {
            Verdict::Fail(CheckFailure::Backend {
                metric,
                error: "too many errors".to_owned(),
            })
        } else {
            versions
                .iter()
                .filter(|_| target == WEB)
                .for_each(|version| self.safety.passed_round(version.clone()));
            self.group_checks.passed_round(target);
            Verdict::Pass
        };
        self.note(|| format!("CHECK of {target} {versions:?}: {verdict:?}"));
        verdict
    }

    fn says_yes(&mut self, kind: HookKind, payload: &Payload) -> bool {
        let is_open = self.elapsed() >= self.hook_servers.gates_open_at;
        match kind {
            HookKind::ConfirmRollout => is_open,
            HookKind::ConfirmTrafficIncrease | HookKind::ConfirmPromotion => is_open || self.rng.bool(),
            HookKind::Rollback => {
                // Pods that are left from an earlier template say nothing of this release.
                let is_vetoed = |version: &Version| version.has(Defect::Vetoed);
                version_of(self, Side::Candidate).iter().any(is_vetoed)
                    && self.serving(Side::Candidate).iter().any(is_vetoed)
            }
            HookKind::PostRollout => {
                self.hook_servers
                    .reports
                    .insert(format!("{:?} {:?}", payload.revision, payload.phase));
                true
            }
            _ => true,
        }
    }
}
