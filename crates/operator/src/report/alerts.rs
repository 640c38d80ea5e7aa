//! Which decisions are worth an alert, and its text.

use serin_api::{
    Percent, Plan, Rules, Style,
    resources::{Phase, Severity},
};
use serin_notify::Alert;
use serin_release::{Cause, Ending, Gate, ReleaseEvent};
use serin_runtime::Name;

use super::summary;

/// What alerts are made from: one decision, and what came before it.
pub(crate) struct AlertSource<'a> {
    pub canary: &'a Name,
    pub plan: &'a Plan,
    /// If not, `plan` comes from the last good spec, and its rules are not the user's.
    pub is_valid: bool,
    pub earlier_phase: Phase,
    pub events: &'a [ReleaseEvent],
}

impl AlertSource<'_> {
    /// `is_muted` says whether the hook of some name at a gate has `muteAlert`.
    ///
    /// A failure is reported when it is decided, and not when its run ends: that may be much later, or never.
    pub fn alerts(&self, is_muted: impl Fn(Gate, &str) -> bool) -> impl Iterator<Item = Alert> {
        let is_restart = self.events.contains(&ReleaseEvent::Ended(Ending::Superseded));
        let Name { namespace, name } = self.canary;
        let alert = move |severity, headline, detail| {
            let (namespace, name) = (namespace.to_string(), name.to_string());
            Alert {
                namespace,
                name,
                severity,
                headline,
                detail,
                fields: Vec::new(),
            }
        };
        let info = move |headline| alert(Severity::Info, headline, None);
        let error = move |headline, cause| alert(Severity::Error, headline, Some(summary::cause(cause)));
        self.events.iter().filter_map(move |event| {
            Some(match event {
                ReleaseEvent::Ended(Ending::Initialized) => {
                    let target = format!("{} {}", self.plan.binding.kind, self.plan.binding.target);
                    Alert {
                        fields: self.details(),
                        ..alert(Severity::Info, "Initialization done", Some(target))
                    }
                }
                ReleaseEvent::ScalingUp if !is_restart => Alert {
                    fields: self.details(),
                    ..info("New revision detected, starting its release")
                },
                ReleaseEvent::Ended(Ending::Promoted) => info("Analysis passed, promotion completed"),
                ReleaseEvent::Ended(Ending::Skipped) => info("Analysis skipped, promotion completed"),
                ReleaseEvent::Held(gate, by) if !is_muted(*gate, by) => {
                    alert(Severity::Warn, waiting_headline(*gate), Some(by.clone()))
                }
                ReleaseEvent::AwaitsApproval(gate) => alert(
                    Severity::Warn,
                    waiting_headline(*gate),
                    Some(format!("kubectl serin approve {name} -n {namespace}")),
                ),
                ReleaseEvent::Withdrawing(Ending::Failed(cause @ Cause::Bypassed)) => error("Analysis bypassed", cause),
                ReleaseEvent::Withdrawing(Ending::Failed(cause)) => error("Canary failed, rolling back", cause),
                ReleaseEvent::PromotionStalled(cause) => error("Promotion failed", cause),
                // One that has stalled already can go on to be denied.
                ReleaseEvent::AdoptionStalled(cause) if self.earlier_phase != Phase::Failed => {
                    error("Initialization failed", cause)
                }
                _ => return None,
            })
        })
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        let Plan { binding, rules, .. } = self.plan;
        let mut fields = vec![(
            "Target",
            format!("{}/{}.{}", binding.kind, binding.target, self.canary.namespace),
        )];
        if self.is_valid {
            fields.push(("Failed checks threshold", rules.threshold.to_string()));
            fields.push(("Progress deadline", format!("{}s", rules.deadline.as_secs())));
            if !rules.skip_analysis {
                fields.push(("Traffic routing", routing(rules)));
            }
        }
        fields
    }
}

fn waiting_headline(gate: Gate) -> &'static str {
    match gate {
        Gate::Start => "The release is waiting for approval",
        Gate::Increase => "The next traffic increase is waiting for approval",
        Gate::Promotion => "The promotion is waiting for approval",
    }
}

/// The steps that will be taken, whichever fields gave them.
fn routing(rules: &Rules) -> String {
    match rules.steps.style() {
        Style::AbTest => return "A/B Testing".into(),
        Style::BlueGreen => return "Blue/Green".into(),
        Style::Weighted => {}
    }
    let weights = Vec::from_iter(rules.steps.weights().map(Percent::get));
    let [step, max] = [weights.first(), weights.last()].map(|weight| weight.copied().unwrap_or_default());
    if weights
        .iter()
        .zip(1..)
        .all(|(weight, number)| *weight == max.min(step * number))
    {
        format!("Weight step: {step} max: {max}")
    } else {
        format!(
            "Weight steps: {} max: {max}",
            Vec::from_iter(weights.iter().map(u32::to_string)).join(",")
        )
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};
    use serin_api::{Defaults, Side, resources::Provider};
    use serin_release::{Cause, ReleaseEvent::*};

    use super::*;

    fn alerts_under(analysis: Value, earlier_phase: Phase, events: &[ReleaseEvent]) -> Vec<Alert> {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": "app"});
        let spec = json!({"targetRef": target, "service": {"port": 80}, "analysis": analysis});
        let defaults = Defaults {
            provider: Provider::Istio,
            metrics_server: "http://prometheus.invalid".parse().unwrap(),
            min_interval: Duration::ZERO,
            drain: None,
            kstatus: false,
        };
        let plan = &serin_plan::Source::read(&spec)
            .unwrap()
            .plan(
                "shop",
                serin_plan::Settings {
                    defaults: &defaults,
                    holds_edits: true,
                    cross_namespace_refs: true,
                },
            )
            .unwrap();
        let source = AlertSource {
            canary: &Name::new("shop", "web"),
            plan,
            is_valid: true,
            earlier_phase,
            events,
        };
        source.alerts(|_, by| by == "muted").collect()
    }

    fn alerts(events: &[ReleaseEvent]) -> Vec<Alert> {
        alerts_under(json!({"stepWeight": 10}), Phase::Progressing, events)
    }

    #[test]
    fn every_way_to_fail_is_one_error_with_its_cause() {
        let late = |side| Cause::Deadline {
            side,
            detail: "why".into(),
        };
        let rollback = |cause: Cause| vec![Withdrawing(Ending::Failed(cause.clone())), Ended(Ending::Failed(cause))];
        let runs = [
            rollback(Cause::Checks {
                failed: 2,
                last: "why".into(),
            }),
            rollback(late(Side::Candidate)),
            rollback(Cause::Denied("why".into())),
            rollback(Cause::Unaccepted("why".into())),
            rollback(Cause::Aborted("why".into())),
            vec![
                PromotionStalled(late(Side::Stable)),
                Restoring,
                Ended(Ending::Failed(late(Side::Stable))),
            ],
            vec![AdoptionStalled(late(Side::Stable))],
        ];
        for run in runs {
            let [alert] = &alerts(&run)[..] else { panic!("{run:?}") };
            assert!(
                alert.severity == Severity::Error && alert.detail.as_ref().unwrap().contains("why"),
                "{alert:?}"
            );
        }
        let again = [AdoptionStalled(Cause::Denied("why".into()))];
        assert_eq!(alerts_under(json!({"stepWeight": 10}), Phase::Failed, &again), []);
    }

    #[test]
    fn a_revert_a_restart_and_a_muted_gate_send_nothing() {
        assert_eq!(alerts(&[Withdrawing(Ending::Reverted), Ended(Ending::Reverted)]), []);
        assert_eq!(
            alerts(&[Withdrawing(Ending::Superseded), Ended(Ending::Superseded), ScalingUp]),
            []
        );
        let held = alerts(&["muted", "loud"].map(|by| Held(Gate::Start, by.into())));
        assert_eq!(
            Vec::from_iter(held.iter().map(|it| (it.severity, it.detail.as_deref()))),
            [(Severity::Warn, Some("loud"))]
        );
    }

    #[test]
    fn a_new_revision_lists_the_rules_in_effect() {
        let fields = |analysis| {
            alerts_under(analysis, Phase::Initialized, &[ScalingUp])
                .remove(0)
                .fields
        };
        let values = |analysis| Vec::from_iter(fields(analysis).into_iter().map(|(_, value)| value));
        assert_eq!(
            values(json!({"stepWeight": 30})),
            ["Deployment/app.shop", "1", "600s", "Weight step: 30 max: 100"]
        );
        assert_eq!(
            values(json!({"stepWeights": [1, 10, 50]}))[3],
            "Weight steps: 1,10,50 max: 50"
        );
        assert_eq!(values(json!({"iterations": 2}))[3], "Blue/Green");
        assert_eq!(
            values(json!({"iterations": 2, "match": [{"headers": {"a": {"exact": "b"}}}]}))[3],
            "A/B Testing"
        );
        assert_eq!(values(Value::Null).len(), 3);
    }
}
