//! When each type of webhook is called, and what its answer means.

use std::{sync::Arc, time::Duration};

use serin_analysis::{HookError, Payload};
use serin_api::{CheckFailure, HookKind, Hooks, Plan, resources::Phase};
use serin_release::{Gate, GateState, Owed};

use super::errand::Reply;
use crate::{
    context::Context,
    pass::{Pass, canary::Canary},
    report::{Audience, Notice},
};

/// The hooks that keep `gate`.
pub(in crate::pass) fn hook_kind(gate: Gate) -> HookKind {
    match gate {
        Gate::Start => HookKind::ConfirmRollout,
        Gate::Increase => HookKind::ConfirmTrafficIncrease,
        Gate::Promotion => HookKind::ConfirmPromotion,
    }
}

/// Calls one Canary's hooks.
pub(super) struct Caller {
    context: Arc<Context>,
    hooks: Hooks,
    audience: Audience,
    interval: Duration,
}

impl Caller {
    pub fn new(pass: Pass, canary: &Canary, plan: &Plan) -> Self {
        Self {
            context: pass.context.clone(),
            hooks: plan.hooks.clone(),
            audience: canary.audience(),
            interval: plan.rules.interval,
        }
    }

    pub async fn check(&self, before_traffic: bool) -> Result<(), CheckFailure> {
        let kind = if before_traffic { HookKind::PreRollout } else { HookKind::Rollout };
        let refusal = self.first_refusal(kind, Phase::Progressing).await;
        match refusal {
            Some((name, error)) => return Err(CheckFailure::Hook { name, before_traffic, error: error.to_string() }),
            None if before_traffic => self.announce_passes(kind, "Pre-rollout"),
            None => {}
        }
        Ok(())
    }

    /// Asks at each interval until the gate opens.
    pub async fn ask_gate(self, gate: Gate, reply: Reply<GateState>) {
        let (label, phase) = match gate {
            Gate::Start => ("Confirm-rollout", Phase::Waiting),
            Gate::Increase => ("Confirm-traffic-increase", Phase::Progressing),
            Gate::Promotion => ("Confirm-promotion", Phase::Progressing),
        };
        let mut last_answer = String::new();
        while let Some((name, error)) = self.first_refusal(hook_kind(gate), phase).await {
            // A gate that cannot be reached is closed too, and only its answer tells the two apart.
            let answer = format!("{label} check {name} is closed: {error}");
            if answer != last_answer {
                tracing::info!("{answer}");
                reply.send(GateState::Closed(name));
            }
            last_answer = answer;
            tokio::time::sleep(self.interval).await;
        }
        self.announce_passes(hook_kind(gate), label);
        reply.send(GateState::Open);
    }

    /// Asks at each interval until a hook says to roll back. One that cannot be reached says no.
    pub async fn ask_for_rollback(self, reply: Reply<String>) {
        loop {
            for hook in self.hooks.of(HookKind::Rollback) {
                match self.context.egress.call_hook(&hook, &self.audience.payload).await {
                    Ok(()) => return reply.send(hook.name),
                    Err(error) => tracing::debug!("Rollback hook {} not signaling a rollback: {error}", hook.name),
                }
            }
            tokio::time::sleep(self.interval).await;
        }
    }

    /// Tells every hook how a run ended, whatever the others answer.
    pub async fn report(self, owed: Owed, reply: Reply<()>) {
        let phase = if owed.succeeded { Phase::Succeeded } else { Phase::Failed };
        let payload = Payload { phase, revision: Some(owed.revision), ..self.audience.payload.clone() };
        for hook in self.hooks.of(HookKind::PostRollout) {
            self.publish(match self.context.egress.call_hook(&hook, &payload).await {
                Ok(()) => Notice::normal(format!("Post-rollout check {} passed", hook.name)),
                Err(error) => Notice::warning(format!("Post-rollout hook {} failed {error}", hook.name)),
            });
        }
        reply.send(());
    }

    async fn first_refusal(&self, kind: HookKind, phase: Phase) -> Option<(String, HookError)> {
        let payload = Payload { phase, ..self.audience.payload.clone() };
        for hook in self.hooks.of(kind) {
            if let Err(error) = self.context.egress.call_hook(&hook, &payload).await {
                return Some((hook.name, error));
            }
        }
        None
    }

    fn announce_passes(&self, kind: HookKind, label: &str) {
        for hook in self.hooks.of(kind) {
            self.publish(Notice::normal(format!("{label} check {} passed", hook.name)));
        }
    }

    fn publish(&self, notice: Notice) {
        self.context.events.publish(&self.audience, notice);
    }
}
