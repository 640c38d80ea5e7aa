//! Promise P10: a release passes only on evidence, which is new data from the canary in its last step.

use std::{fmt, time::Duration};

use serde_json::Value;

/// One status that the operator wrote for a Canary.
#[derive(Clone, Copy, Debug)]
pub struct StatusWrite<'a> {
    /// Time since any fixed origin.
    pub at: Duration,
    /// The whole Canary.
    pub canary: &'a Value,
}

/// Something that a release should have had in order to pass, and did not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MissingEvidence {
    /// A passing verdict from the check of this name.
    Pass(String),
    /// A round at its last step that did not fail.
    Round,
    /// A request that the canary answered in that step.
    Traffic,
    /// A status message which says that nothing checked it.
    Admission,
}

impl fmt::Display for MissingEvidence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pass(check) => write!(f, "a release passed although {check} had not"),
            Self::Round => write!(f, "a release passed with no good round at its last step"),
            Self::Traffic => write!(
                f,
                "a release passed although the canary answered nothing at its last step"
            ),
            Self::Admission => write!(f, "a release was promoted unchecked, and did not say so"),
        }
    }
}

/// What was missing for each release that passed in one Canary's `reports`. `answers` are the times at which the
/// canary's pods really answered a request, if the built-in metrics are meant to have counted those.
pub fn missing_evidence(reports: &[StatusWrite], answers: Option<&[Duration]>) -> Vec<MissingEvidence> {
    let (mut missing, mut step_began) = (Vec::new(), Duration::ZERO);
    for (before, after) in reports.iter().zip(reports.iter().skip(1)) {
        if before.step() != after.step() {
            // A status write can be deferred, so the step may have begun as early as the previous status.
            step_began = before.at;
        }
        if before.is_under_analysis() && after.has_passed() && !after.skips_analysis() {
            let has_answered =
                answers.is_none_or(|answers| answers.iter().any(|at| (step_began..=after.at).contains(at)));
            missing.extend(after.missing_evidence(has_answered));
        }
    }
    missing
}

fn items(list: &Value) -> impl Iterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// The hooks and Jobs that can fail a release. Gates, event hooks and whatever runs after it cannot.
fn hooks_and_jobs_that_can_fail(analysis: &Value) -> impl Iterator<Item = &Value> {
    let is_one_of = |field: &Value, values: &[&str]| values.contains(&field.as_str().unwrap_or_default());
    let hooks = items(&analysis["webhooks"]).filter(move |hook| {
        // Flagger's load tester says yes as soon as it has started a command.
        let only_starts_load =
            hook["metadata"]["cmd"].is_string() && hook["metadata"]["type"].as_str().is_none_or(|kind| kind == "cmd");
        is_one_of(&hook["type"], &["", "rollout", "pre-rollout"]) && !only_starts_load
    });
    hooks.chain(items(&analysis["jobs"]).filter(|job| job["when"] != "after"))
}

impl StatusWrite<'_> {
    fn status(&self) -> &Value {
        &self.canary["status"]
    }

    fn state(&self) -> &Value {
        &self.status()["release"]["state"]
    }

    fn step(&self) -> [&Value; 2] {
        [&self.status()["run"], &self.status()["step"]]
    }

    fn is_under_analysis(&self) -> bool {
        self.state()["stage"]["name"] == "Analysing" && !self.has_passed()
    }

    /// A member of a group has passed once it has a vote, which is stored as `pledge`.
    fn has_passed(&self) -> bool {
        self.status()["phase"] == "Promoting" || self.state()["pledge"].is_object()
    }

    fn skips_analysis(&self) -> bool {
        let spec = &self.canary["spec"];
        spec["skipAnalysis"] == true
            || spec["analysis"].is_null()
            || items(&self.state()["orders"]).any(|it| it == "Skip")
    }

    fn missing_evidence(&self, has_answered: bool) -> Vec<MissingEvidence> {
        let (analysis, status) = (&self.canary["spec"]["analysis"], self.status());
        let metrics = items(&analysis["metrics"]).filter(|metric| metric["dryRun"] != true);
        let has_passed = |name: &str| {
            let mut checks = items(&status["checks"])
                .filter(|it| it["name"].as_str().is_some_and(|it| it.starts_with(name)))
                .peekable();
            checks.peek().is_some() && checks.all(|check| check["verdict"] == "Passed")
        };
        let names = metrics.clone().filter_map(|metric| metric["name"].as_str());
        let mut missing = Vec::from_iter(
            names
                .filter(|name| !has_passed(name))
                .map(|name| MissingEvidence::Pass(name.to_owned())),
        );

        let has_good_round = items(&status["rounds"])
            .last()
            .is_some_and(|round| round["failed"] == false);
        missing.extend((!has_good_round).then_some(MissingEvidence::Round));
        let counts_requests =
            |it: &Value| it["query"].is_null() && it["templateRef"].is_null() && it["onNoData"] != "pass";
        missing.extend((!has_answered && metrics.clone().any(counts_requests)).then_some(MissingEvidence::Traffic));

        let has_checks = metrics.chain(hooks_and_jobs_that_can_fail(analysis)).next().is_some();
        let says_unchecked = status["message"]
            .as_str()
            .is_some_and(|message| message.contains("unchecked"));
        missing.extend(
            (!has_checks && !says_unchecked && status["phase"] == "Promoting").then_some(MissingEvidence::Admission),
        );
        missing
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// What is missing for a release that takes its second step at second 10, and is promoted at second 20 with this
    /// `last` status.
    fn missing_for(metrics: Value, last: Value, answers: &[u64]) -> Vec<MissingEvidence> {
        let canary = |status: Value| json!({"spec": {"analysis": {"metrics": metrics}}, "status": status});
        let at_step = |step| canary(json!({"step": step, "release": {"state": {"stage": {"name": "Analysing"}}}}));
        let mut promoting = canary(json!({"phase": "Promoting", "step": 2, "rounds": [{"failed": false}]}));
        promoting["status"]
            .as_object_mut()
            .unwrap()
            .extend(last.as_object().unwrap().clone());
        let canaries = [(0, at_step(1)), (9, at_step(1)), (10, at_step(2)), (20, promoting)];
        let reports = canaries.each_ref().map(|(at, canary)| StatusWrite {
            at: Duration::from_secs(*at),
            canary,
        });
        missing_evidence(
            &reports,
            Some(&Vec::from_iter(answers.iter().copied().map(Duration::from_secs))),
        )
    }

    #[test]
    fn a_promotion_needs_every_check_to_have_passed_on_requests_of_its_last_step() {
        let (rate, checks) = (
            json!([{"name": "rate"}]),
            |verdict| json!([{"name": "rate", "verdict": verdict}]),
        );
        assert_eq!(
            missing_for(rate.clone(), json!({"checks": checks("Passed")}), &[15]),
            []
        );
        assert_eq!(
            missing_for(rate.clone(), json!({"checks": checks("Passed")}), &[5]),
            [MissingEvidence::Traffic]
        );
        assert_eq!(
            missing_for(rate.clone(), json!({"checks": checks("Waiting")}), &[15]),
            [MissingEvidence::Pass("rate".into())]
        );
        assert_eq!(
            missing_for(
                rate,
                json!({"checks": checks("Passed"), "rounds": [{"failed": true}]}),
                &[15]
            ),
            [MissingEvidence::Round]
        );
    }

    #[test]
    fn a_promotion_that_nothing_checked_must_say_so() {
        assert_eq!(
            missing_for(json!([]), json!({"message": "The release is unchecked"}), &[]),
            []
        );
        assert_eq!(missing_for(json!([]), json!({}), &[]), [MissingEvidence::Admission]);
    }

    #[test]
    fn only_a_hook_or_a_job_that_can_fail_a_release_is_a_check() {
        for (field, entry, is_check) in [
            ("webhooks", json!({}), true),
            (
                "webhooks",
                json!({"type": "pre-rollout", "metadata": {"type": "bash", "cmd": "test"}}),
                true,
            ),
            ("webhooks", json!({"metadata": {"cmd": "hey"}}), false),
            ("webhooks", json!({"type": "event"}), false),
            ("webhooks", json!({"type": "post-rollout"}), false),
            ("webhooks", json!({"type": "confirm-promotion"}), false),
            ("jobs", json!({}), true),
            ("jobs", json!({"when": "after"}), false),
        ] {
            let status = json!({"phase": "Promoting", "rounds": [{"failed": false}]});
            let canary = json!({"spec": {"analysis": {field: [entry]}}, "status": status});
            let missing = StatusWrite {
                at: Duration::ZERO,
                canary: &canary,
            }
            .missing_evidence(true);
            assert_eq!(
                missing,
                Vec::from_iter((!is_check).then_some(MissingEvidence::Admission)),
                "{entry}"
            );
        }
    }
}
