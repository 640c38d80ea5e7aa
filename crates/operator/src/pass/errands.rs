//! Work that runs aside from the pass, so that nothing slow can delay a rollback or another Canary.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serin_analysis::{Judgement, Subject};
use serin_api::{Check, CheckFailure, Kind, Plan, Side, Verdict};
use serin_release::Decision;
use tokio::task::AbortHandle;
use tracing::Instrument;

use super::{Pass, canary::Canary, notes::Notes, observe::Scene};
use crate::{cluster::Call, report::Notice};

/// Enough pods to find one with a symptom.
const PODS_LISTED: u32 = 50;

/// One task at a time, whose answer is tied to the question that it was started for.
pub(super) struct Errand<Id, T>(Option<Task<Id, T>>);

struct Task<Id, T> {
    id: Id,
    answer: Arc<OnceLock<T>>,
    handle: AbortHandle,
}

impl<Id, T> Default for Errand<Id, T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<Id, T> Drop for Task<Id, T> {
    fn drop(&mut self) {
        self.handle.abort();
    }
}

impl<Id: Copy + PartialEq, T: Send + Sync + 'static> Errand<Id, T> {
    pub fn answer(&self) -> Option<(Id, &T)> {
        self.0.as_ref().and_then(|task| Some((task.id, task.answer.get()?)))
    }

    /// Makes `id` the question being worked on, dropping any other. The answer wakes the Canary.
    fn pursue<Work>(&mut self, pass: Pass, id: Option<Id>, start: impl FnOnce(Id) -> Work)
    where
        Work: Future<Output = T> + Send + 'static,
    {
        if self.0.as_ref().map(|task| task.id) == id {
            return;
        }
        self.0 = id.map(|id| {
            let answer = Arc::new(OnceLock::new());
            let (work, slot) = (start(id), answer.clone());
            let (waker, name) = (pass.context.waker.clone(), pass.name.clone());
            let task = async move {
                let result = work.await;
                slot.get_or_init(|| result);
                waker.now(&name);
            };
            Task { id, answer, handle: tokio::spawn(task.in_current_span()).abort_handle() }
        });
    }
}

/// One finished round of checks.
pub(super) struct Round {
    pub judgement: Judgement,
    took: Duration,
}

pub(super) fn run(pass: Pass, scene: &Scene, decision: &Decision, notes: &mut Notes) {
    let plan = &scene.plan;
    if let Some((_, round)) = notes.check.answer().filter(|(id, _)| decision.check != Some(*id)) {
        let (values, took) = (round.judgement.values.clone(), round.took);
        notes.series(pass.context, pass.name, plan).measured(&values, took);
    }

    notes.check.pursue(pass, decision.check, |_| {
        let (prometheus, server) = (pass.context.prometheus.clone(), plan.metrics_server.clone());
        let checks = within_this_run(&plan.checks, decision.state.quiet_since, pass.now);
        let subject = Subject {
            provider: plan.binding.provider,
            namespace: pass.name.namespace.clone(),
            target: plan.binding.target.clone(),
            service: plan.binding.service.clone(),
            port: plan.service.port.number.get(),
        };
        let cut_short: Vec<_> = checks.iter().filter(|it| !plan.checks.contains(it)).map(|it| it.metric).collect();
        async move {
            let started = Instant::now();
            let mut judgement = serin_analysis::judge(&prometheus, &server, &subject, &checks).await;
            // The window may be too short to hold two scrapes, which says nothing about the canary.
            if matches!(&judgement.verdict, Verdict::Fail(CheckFailure::NoData { metric }) if cut_short.contains(metric)) {
                judgement.verdict = Verdict::TooEarly;
            }
            Round { judgement, took: started.elapsed() }
        }
    });

    notes.diagnosis.pursue(pass, decision.diagnose, |id| {
        let (context, list) = (pass.context.clone(), pods_of(scene, id.side));
        async move {
            match context.call(list).await {
                Ok(pods) => serin_workload::pods::diagnose(pods["items"].as_array()?),
                Err(fault) => Some(format!("its pods could not be listed: {fault}")),
            }
        }
    });
}

fn pods_of(scene: &Scene, side: Side) -> Call {
    let labels = format!("{}={}", scene.selector.key, scene.selector.value_for(side));
    Call::List { kind: Kind::POD, namespace: Some(scene.owner.namespace.clone()), labels, limit: PODS_LISTED }
}

/// Shortens each window so that it holds none of an earlier run's traffic.
fn within_this_run(checks: &[Check], quiet_since: Option<Timestamp>, now: Timestamp) -> Vec<Check> {
    let seconds = quiet_since.map(|since| now.duration_since(since).as_secs().max(1).unsigned_abs());
    let longest = seconds.map_or(Duration::MAX, Duration::from_secs);
    checks.iter().map(|check| Check { window: check.window.min(longest), ..check.clone() }).collect()
}

/// Tells a new Canary's owner whether its checks have a backend. Initialization does not wait for the answer.
pub(super) fn probe_metrics(pass: Pass, canary: &Canary, plan: &Plan) {
    if plan.checks.is_empty() || plan.rules.skip_analysis {
        return;
    }
    let (context, owner, server) = (pass.context.clone(), canary.owner.clone(), plan.metrics_server.clone());
    let probe = async move {
        let notice = match context.prometheus.probe(&server).await {
            Ok(()) => Notice::normal("all the metrics providers are available!"),
            Err(error) => Notice::warning(format!("Error checking metric providers: {error}")),
        };
        context.events.publish(&owner, notice);
    };
    tokio::spawn(probe.in_current_span());
}

#[cfg(test)]
mod tests {
    use serin_api::{Bounds, Builtin};

    use super::*;

    #[test]
    fn a_window_never_reaches_back_into_an_earlier_run() {
        let check = Check { metric: Builtin::SuccessRate, window: Duration::from_secs(60), bounds: Bounds::default() };
        let at = |millis| Timestamp::from_millisecond(millis).unwrap();
        let window = |quiet, now| within_this_run(std::slice::from_ref(&check), quiet, at(now))[0].window.as_secs();
        assert_eq!(window(None, 10_000), 60);
        assert_eq!(window(Some(at(0)), 10_900), 10);
        assert_eq!(window(Some(at(0)), 90_000), 60);
    }
}
