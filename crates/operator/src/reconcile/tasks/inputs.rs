//! What each task takes from the Canary's spec. An edit that changes none of it leaves the task running, since a hook
//! may be a test that takes minutes, or one that should not be called twice.

use std::time::Duration;

use serin_api::{Binding, Check, Exposure, Hook, HookKind, Plan, resources::MetricsAccess};
use serin_release::{Gate, Stage, State, TaskId};
use url::Url;

use super::hook_kind;

#[derive(PartialEq)]
pub(super) enum Inputs {
    Round(Box<Analysis>),
    Polling(Polling),
    Hooks(Vec<Hook>),
    None,
}

impl Inputs {
    pub fn of(task: &TaskId, plan: &Plan, state: &State) -> Self {
        match task {
            TaskId::Check(_) => Self::Round(Box::new(round(plan, state))),
            TaskId::Gate(id) => Self::Polling(gate(plan, id.gate)),
            TaskId::Abort(_) => Self::Polling(abort(plan)),
            TaskId::Report(_) => Self::Hooks(report(plan)),
            TaskId::Diagnose(_) => Self::None,
        }
    }
}

/// For a task that calls hooks at each interval.
#[derive(PartialEq)]
pub(in crate::reconcile) struct Polling {
    hooks: Vec<Hook>,
    interval: Duration,
}

/// For a round of checks, or a probe.
#[derive(PartialEq)]
pub(in crate::reconcile) struct Analysis {
    hooks: Vec<Hook>,
    checks: Vec<Check>,
    binding: Binding,
    port: u16,
    metrics_server: Url,
    metrics_access: MetricsAccess,
    template_names: [Option<String>; 2],
    error_tolerance: Option<Duration>,
    interval: Duration,
    deadline: Duration,
    exposure: Exposure,
    has_tests: bool,
    is_last_step: bool,
}

fn gate(plan: &Plan, gate: Gate) -> Polling {
    let mut hooks = hooks(plan, &[hook_kind(gate)]);
    if gate == Gate::Promotion {
        hooks.extend(plan.hooks.of(HookKind::Rollback));
    }
    Polling {
        hooks,
        interval: plan.rules.interval,
    }
}

fn abort(plan: &Plan) -> Polling {
    Polling {
        hooks: hooks(plan, &[HookKind::Rollback]),
        interval: plan.rules.interval,
    }
}

fn report(plan: &Plan) -> Vec<Hook> {
    hooks(plan, &[HookKind::PostRollout])
}

fn round(plan: &Plan, state: &State) -> Analysis {
    // The round before any traffic calls hooks of its own, and measures nothing.
    if matches!(&state.stage, Stage::Analysing { step, .. } if step.number == 0) {
        let hooks = hooks(plan, &[HookKind::PreRollout, HookKind::Rollback]);
        return Analysis {
            hooks,
            checks: Vec::new(),
            ..probe(plan, state)
        };
    }
    Analysis {
        hooks: hooks(plan, &[HookKind::Rollout, HookKind::Rollback]),
        ..probe(plan, state)
    }
}

pub(super) fn probe(plan: &Plan, state: &State) -> Analysis {
    Analysis {
        hooks: Vec::new(),
        checks: plan.checks.clone(),
        binding: plan.binding.clone(),
        port: plan.service.port.number.get(),
        metrics_server: plan.metrics_server.clone(),
        metrics_access: plan.metrics_access.clone(),
        template_names: plan.template_names.clone(),
        error_tolerance: plan.error_tolerance,
        interval: plan.rules.interval,
        deadline: plan.rules.deadline,
        exposure: plan.rules.exposure,
        has_tests: plan.has_tests(),
        is_last_step: state.is_at_last_step(&plan.rules),
    }
}

/// The hooks of `kinds`, and the event hooks, to which a task sends its Events.
fn hooks(plan: &Plan, kinds: &[HookKind]) -> Vec<Hook> {
    kinds
        .iter()
        .chain([&HookKind::Event])
        .flat_map(|kind| plan.hooks.of(*kind))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use serin_api::{Defaults, apply_patch, resources::Provider};

    use super::*;

    fn plan(edit: Value) -> Plan {
        let mut spec = json!({
            "targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
            "service": {"port": 80},
            "analysis": {"interval": "1m", "threshold": 2, "stepWeight": 10, "maxWeight": 50},
        });
        apply_patch(&mut spec, edit);
        let defaults = Defaults {
            provider: Provider::Traefik,
            metrics_server: "http://prometheus.invalid".parse().unwrap(),
            min_interval: Duration::from_secs(10),
            drain: None,
            kstatus: false,
        };
        serin_plan::Source::read(&spec)
            .unwrap()
            .plan(
                "shop",
                serin_plan::Settings {
                    defaults: &defaults,
                    holds_edits: true,
                    cross_namespace_refs: true,
                },
            )
            .unwrap()
    }

    /// The tasks whose inputs `edit` changes.
    fn restarted_by(edit: Value) -> String {
        let (old, new, state) = (plan(json!({})), plan(edit), State::default());
        let changes = [
            ("round", round(&old, &state) != round(&new, &state)),
            ("start", gate(&old, Gate::Start) != gate(&new, Gate::Start)),
            ("promotion", gate(&old, Gate::Promotion) != gate(&new, Gate::Promotion)),
            ("abort", abort(&old) != abort(&new)),
            ("report", report(&old) != report(&new)),
        ];
        Vec::from_iter(
            changes
                .into_iter()
                .filter_map(|(task, has_changed)| has_changed.then_some(task)),
        )
        .join(" ")
    }

    #[test]
    fn an_edit_changes_the_inputs_of_only_the_tasks_that_use_the_field() {
        let hook = |kind: &str| json!({"analysis": {"webhooks": [{"name": "a", "type": kind, "url": "http://a"}]}});
        for (edit, tasks) in [
            (json!({"analysis": {"threshold": 5}, "revertOnDeletion": true}), ""),
            (json!({"metricsServer": "http://other.invalid"}), "round"),
            (json!({"analysis": {"interval": "2m"}}), "round start promotion abort"),
            (hook("rollout"), "round"),
            (hook("confirm-rollout"), "start"),
            (hook("rollback"), "round promotion abort"),
            (hook("post-rollout"), "report"),
            (hook("event"), "round start promotion abort report"),
        ] {
            assert_eq!(restarted_by(edit.clone()), tasks, "{edit}");
        }
    }
}
