//! When each type of webhook is called, and what its answer means.

use std::{collections::HashSet, sync::Arc, time::Duration};

use serin_api::{CheckFailure, HookKind, Hooks, Plan, resources::Phase};
use serin_egress::Payload;
use serin_release::{Gate, GateId, GateState, PendingReport, TaskResult};
use serin_runtime::Reply;

use super::output::Output;
use crate::{
    backends::HookFailure,
    context::Context,
    reconcile::{Reconciler, canary::Canary},
    report::{EventDestination, EventMessage},
};

/// A task's result, or the name of the rollback hook that asked for an abort first.
type UnlessAborted<T> = Result<T, String>;

/// The kind of hook that must say yes at `gate`.
pub(in crate::reconcile) fn hook_kind(gate: Gate) -> HookKind {
    match gate {
        Gate::Start => HookKind::ConfirmRollout,
        Gate::Increase => HookKind::ConfirmTrafficIncrease,
        Gate::Promotion => HookKind::ConfirmPromotion,
    }
}

/// Calls one Canary's hooks.
pub(super) struct HookCaller {
    context: Arc<Context>,
    hooks: Hooks,
    event_destination: EventDestination,
    interval: Duration,
}

impl HookCaller {
    pub fn new(reconciler: Reconciler, canary: &Canary, plan: &Plan) -> Self {
        Self {
            context: reconciler.context.clone(),
            hooks: plan.hooks.clone(),
            event_destination: canary.event_destination(),
            interval: plan.rules.interval,
        }
    }

    pub async fn check(&self, before_traffic: bool) -> Result<(), CheckFailure> {
        let kind = if before_traffic {
            HookKind::PreRollout
        } else {
            HookKind::Rollout
        };
        let failure = self.first_failure(kind, Phase::Progressing).await;
        match failure {
            Some((name, error)) => {
                return Err(CheckFailure::Hook {
                    name,
                    before_traffic,
                    error: error.to_string(),
                });
            }
            None if before_traffic => self.publish_passed_events(kind, "Pre-rollout"),
            None => {}
        }
        Ok(())
    }

    /// Asks at each interval until the gate opens. `earlier_phase` is what the Canary was in when the change was found.
    pub async fn ask_gate(self, id: GateId, earlier_phase: Phase, reply: Reply<Output>) {
        let gate = id.gate;
        let was_at_rest = matches!(earlier_phase, Phase::Initialized | Phase::Succeeded | Phase::Failed);
        let (label, mut phase) = match gate {
            Gate::Start => (
                "Confirm-rollout",
                if was_at_rest { earlier_phase } else { Phase::Waiting },
            ),
            Gate::Increase => ("Confirm-traffic-increase", Phase::Progressing),
            Gate::Promotion => ("Confirm-promotion", Phase::Progressing),
        };
        let (mut closed_by, mut unreachable_hooks) = (None, HashSet::new());
        while let Some((name, error)) = self.first_failure(hook_kind(gate), phase).await {
            self.report_failure(label, &name, &error, &mut unreachable_hooks);
            if closed_by.replace(name.clone()).as_ref() != Some(&name) {
                reply.send(TaskResult::Gate(id, GateState::Closed(name)).into());
            }
            if gate == Gate::Start {
                phase = Phase::Waiting;
            }
            tokio::time::sleep(self.interval).await;
        }
        self.publish_passed_events(hook_kind(gate), label);
        if gate == Gate::Promotion
            && let Err(by) = self.check_for_abort().await
        {
            return reply.send(TaskResult::Abort(id.run, by).into());
        }
        reply.send(TaskResult::Gate(id, GateState::Open).into());
    }

    /// Asks at each interval until a hook says to roll back.
    pub async fn ask_for_rollback(self, run: u32, reply: Reply<Output>) {
        let mut unreachable_hooks = HashSet::new();
        loop {
            if let Err(by) = self
                .call_rollback_hooks(|name, error| self.report_failure("Rollback", name, error, &mut unreachable_hooks))
                .await
            {
                return reply.send(TaskResult::Abort(run, by).into());
            }
            tokio::time::sleep(self.interval).await;
        }
    }

    /// Calls the rollback hooks once more just before the run advances, since their next regular call could be too
    /// late.
    pub async fn check_for_abort(&self) -> UnlessAborted<()> {
        self.call_rollback_hooks(|_, _| {}).await
    }

    /// A hook that cannot be reached does not ask for a rollback.
    async fn call_rollback_hooks(&self, mut declined: impl FnMut(&str, &HookFailure)) -> UnlessAborted<()> {
        for hook in self.hooks.of(HookKind::Rollback) {
            match self
                .context
                .backends
                .call_hook(&hook, &self.event_destination.payload)
                .await
            {
                Ok(()) => return Err(hook.name),
                Err(error) => declined(&hook.name, &error),
            }
        }
        Ok(())
    }

    /// A hook that says no is only logged. One that cannot be reached has the same effect, so it gets one warning
    /// Event.
    fn report_failure(&self, label: &str, name: &str, error: &HookFailure, unreachable_hooks: &mut HashSet<String>) {
        if !error.is_answer && unreachable_hooks.insert(name.to_owned()) {
            self.publish(EventMessage::warning(format!(
                "{label} hook {name} cannot be reached: {error}"
            )));
        } else {
            tracing::debug!("{label} hook {name} says no: {error}");
        }
    }

    /// Tells every hook how a run ended, whatever the others answer.
    pub async fn report(self, report: PendingReport, reply: Reply<Output>) {
        let phase = if report.succeeded {
            Phase::Succeeded
        } else {
            Phase::Failed
        };
        let payload = Payload {
            phase,
            revision: Some(report.revision.clone()),
            ..self.event_destination.payload.clone()
        };
        for hook in self.hooks.of(HookKind::PostRollout) {
            self.publish(match self.context.backends.call_hook(&hook, &payload).await {
                Ok(()) => EventMessage::normal(format!("Post-rollout check {} passed", hook.name)),
                Err(error) => EventMessage::warning(format!("Post-rollout hook {} failed {error}", hook.name)),
            });
        }
        reply.send(TaskResult::Report(report).into());
    }

    async fn first_failure(&self, kind: HookKind, phase: Phase) -> Option<(String, HookFailure)> {
        let payload = Payload {
            phase,
            ..self.event_destination.payload.clone()
        };
        for hook in self.hooks.of(kind) {
            if let Err(error) = self.context.backends.call_hook(&hook, &payload).await {
                return Some((hook.name, error));
            }
        }
        None
    }

    fn publish_passed_events(&self, kind: HookKind, label: &str) {
        for hook in self.hooks.of(kind) {
            self.publish(EventMessage::normal(format!("{label} check {} passed", hook.name)));
        }
    }

    pub fn publish(&self, event_message: EventMessage) {
        self.context.events.publish(&self.event_destination, event_message);
    }
}
