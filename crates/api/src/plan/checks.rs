//! `spec.analysis.metrics`: what each round measures.

use std::time::Duration;

use super::{Refusal, set};
use crate::{Bounds, Builtin, Check, duration, resources::Metric};

const DEFAULT_WINDOW: Duration = Duration::from_secs(60);

pub(super) fn validate(metrics: &[Metric], warnings: &mut Vec<String>) -> Result<Vec<Check>, Refusal> {
    let field = |index| format!("spec.analysis.metrics[{index}]");
    metrics.iter().enumerate().map(|(index, metric)| check(metric, &field(index), warnings)).collect()
}

fn check(spec: &Metric, field: &str, warnings: &mut Vec<String>) -> Result<Check, Refusal> {
    if spec.template_ref.is_some() {
        return Err(Refusal::NotBuilt(format!("{field}.templateRef")));
    }
    if set(&spec.query).is_some() {
        return Err(Refusal::NotBuilt(format!("{field}.query")));
    }
    let metric = Builtin::named(&spec.name).ok_or_else(|| {
        let problem = format!("{:?} has no query, and is not request-success-rate or request-duration", spec.name);
        Refusal::invalid(format!("{field}.name"), problem)
    })?;
    if spec.template_variables.as_ref().is_some_and(|variables| !variables.is_empty()) {
        warnings.push(format!("{field}.templateVariables has no effect on a built-in metric"));
    }
    let window = set(&spec.interval).map_or(Ok(DEFAULT_WINDOW), duration::parse);
    let window = window.map_err(|error| Refusal::invalid(format!("{field}.interval"), error))?;
    if window.is_zero() {
        return Err(Refusal::invalid(format!("{field}.interval"), "must be above zero"));
    }

    let threshold = Some(spec.threshold.unwrap_or_default());
    let bounds = match (&spec.threshold_range, metric) {
        (Some(range), _) => Bounds { min: range.min, max: range.max },
        (None, Builtin::SuccessRate) => Bounds { min: threshold, max: None },
        (None, Builtin::RequestDuration) => Bounds { min: None, max: threshold },
    };
    if bounds == Bounds::default() || (spec.threshold_range.is_none() && threshold == Some(0.0)) {
        warnings.push(format!("{field} ({}) sets no bound; give it a thresholdRange", spec.name));
    } else if bounds.min.zip(bounds.max).is_some_and(|(min, max)| min > max) {
        warnings.push(format!("{field}.thresholdRange has min above max, so {} can never pass", spec.name));
    }
    Ok(Check { metric, window, bounds })
}
