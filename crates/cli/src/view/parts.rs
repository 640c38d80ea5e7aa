//! The two sides of a release, and its checks.

use serde::Serialize;
use serde_json::Value;
use serin_api::{Bounds, Builtin, Criterion, Measure, MetricName, Side, Split, resources::CheckVerdict};
use serin_workload::{Settings, View, template_of};

use super::{RelatedObjects, history};
use crate::{canary::Canary, output::Tone};

#[derive(Debug, PartialEq, Serialize)]
pub struct Pods {
    pub side: &'static str,
    pub traffic: String,
    pub ready: Option<u32>,
    pub wanted: Option<u32>,
    pub revision: Option<String>,
    pub images: Vec<String>,
}

impl Pods {
    pub fn count(&self) -> String {
        self.ready
            .zip(self.wanted)
            .map_or("-".into(), |(ready, wanted)| format!("{ready}/{wanted}"))
    }
}

pub(super) fn sides(canary: &Canary, related: &RelatedObjects) -> Vec<Pods> {
    let Ok(binding) = canary.binding() else {
        return Vec::new();
    };
    let (kind, status) = (binding.kind, &canary.status);
    let properties = serin_workload::of(kind).properties();
    let view = |object: &Option<Value>| match object {
        Some(object) if properties.has_pod_template => Some(View::of(kind, object, &Settings::default())),
        _ => None,
    };
    let count = |view: &View| (view.capacity.ready, view.capacity.size);
    let stable = view(&related.primary).as_ref().map(count);
    let target = view(&related.target);
    let (stable, candidate) = match target.as_ref().and_then(View::as_candidate).as_ref().map(count) {
        // The target is both sides, and the stable one is what is left.
        Some(part) => (
            stable.map(|all| (all.0.saturating_sub(part.0), all.1.saturating_sub(part.1))),
            Some(part),
        ),
        None => (stable, target.as_ref().map(count)),
    };
    let images = |object: &Option<Value>| {
        object
            .iter()
            .flat_map(|it| history::images(&template_of(kind, it)))
            .collect()
    };
    let promoted = history::find(&related.history, canary.summary.promoted.as_ref());
    let stable_images = if properties.is_copied() {
        images(&related.primary)
    } else {
        promoted.map(|entry| entry.images.clone()).unwrap_or_default()
    };
    let stable_revision = view(&related.primary)
        .and_then(|it| it.revision)
        .map(|it| it.to_string());
    let pods = |name, side, count: Option<(u32, u32)>, revision, images| {
        let (ready, wanted) = count.unzip();
        Pods {
            side: name,
            traffic: traffic(canary, side),
            ready,
            wanted,
            revision,
            images,
        }
    };
    vec![
        pods(
            "primary",
            Side::Stable,
            stable,
            stable_revision.or(status.last_promoted_spec.clone()),
            stable_images,
        ),
        pods(
            "canary",
            Side::Candidate,
            candidate,
            status.last_applied_spec.clone(),
            images(&related.target),
        ),
    ]
}

fn traffic(canary: &Canary, side: Side) -> String {
    let weight = canary.status.canary_weight;
    match (canary.summary.split, side) {
        (Some(Split::Mirrored), Side::Candidate) => "mirrored".into(),
        (Some(Split::Matched(share)), Side::Candidate) => format!("{}% of matching", share.get()),
        (Some(Split::Matched(_)), Side::Stable) => "the rest".into(),
        (_, Side::Candidate) => format!("{weight}%"),
        (_, Side::Stable) => format!("{}%", 100 - weight.clamp(0, 100)),
    }
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Check {
    pub name: String,
    pub value: Option<String>,
    pub unit: &'static str,
    pub min: Option<f64>,
    pub max: Option<f64>,
    /// `min` and `max` as text.
    pub bound: String,
    pub verdict: Option<CheckVerdict>,
    pub message: Option<String>,
    pub dry_run: bool,
}

impl Check {
    pub fn reading(&self) -> String {
        self.value
            .as_ref()
            .map_or("-".into(), |value| format!("{value}{}", self.unit))
    }

    pub fn result(&self) -> (String, Tone) {
        let tone = match self.verdict {
            None => Tone::Faint,
            Some(CheckVerdict::Passed) => Tone::Good,
            Some(verdict) if verdict == CheckVerdict::Waiting || self.dry_run => Tone::Held,
            Some(_) => Tone::Bad,
        };
        let dry_run = if self.dry_run { " (dry run)" } else { "" };
        (
            format!("{}{dry_run}", self.verdict.map_or("-", CheckVerdict::as_str)),
            tone,
        )
    }
}

pub(super) fn checks(canary: &Canary) -> Vec<Check> {
    let check = |check: &serin_api::Check| {
        let name = check.label();
        let found = canary.status.checks.iter().find(|found| found.name == name);
        let unit = match check.signal() {
            MetricName::Builtin(Builtin::SuccessRate) => "%",
            MetricName::Builtin(Builtin::RequestDuration) => " ms",
            MetricName::Custom(_) => "",
        };
        let Bounds { min, max } = match (&check.criterion, &check.measure) {
            (Criterion::Bounds(bounds), _) => *bounds,
            (Criterion::Traffic(_), Measure::Builtin(it)) => Bounds {
                min: Some(it.min_requests as f64),
                max: None,
            },
            _ => Bounds::default(),
        };
        let bound = match (min, max) {
            _ if matches!(check.criterion, Criterion::Comparison(_)) => "the primary's".into(),
            (Some(min), Some(max)) => format!("{min} to {max}{unit}"),
            (Some(min), None) => format!("≥ {min}{unit}"),
            (None, Some(max)) => format!("≤ {max}{unit}"),
            (None, None) => "none".into(),
        };
        let (value, message) = found
            .map(|it| (it.value.clone(), it.message.clone()))
            .unwrap_or_default();
        Check {
            name,
            value,
            unit,
            min,
            max,
            bound,
            verdict: found.map(|it| it.verdict),
            message,
            dry_run: check.dry_run,
        }
    };
    canary.plan.iter().flat_map(|plan| &plan.checks).map(check).collect()
}
