//! `spec.analysis.metrics`: what each round measures.

use std::time::Duration;

use super::{Refusal, Rules, Strategy, optional_duration, set};
use crate::{
    Bounds, Builtin, Check, Comparison, Measure, OnNoData, Percent, Query, duration,
    resources::{Metric, MetricsAccess, NoDataPolicy},
};

const DEFAULT_WINDOW: &str = "1m";
const DEFAULT_WAIT: Duration = Duration::from_secs(300);

/// The checks in the order in which they run: those with a MetricTemplate come last.
pub(super) fn validate(metrics: &[Metric], rules: &Rules, warnings: &mut Vec<String>) -> Result<Vec<Check>, Refusal> {
    let first_step = if let Strategy::Weighted(steps) = &rules.strategy { steps.after(Percent::NONE) } else { None };
    let mut checks = Vec::new();
    for (index, metric) in metrics.iter().enumerate() {
        let field = format!("spec.analysis.metrics[{index}]");
        if metric.compare.is_some() && first_step == Some(Percent::ALL) && !rules.skip_analysis {
            return Err(Refusal::invalid(
                format!("{field}.compare"),
                "needs a step below 100, with traffic on both sides",
            ));
        }
        for measure in measures(metric, &field, warnings)? {
            let on_no_data = on_no_data(metric, &measure, &field)?;
            checks.push(Check { measure, on_no_data, dry_run: metric.dry_run == Some(true) });
        }
        let waits = metric.on_no_data.map_or(metric.compare.is_some(), |policy| policy == NoDataPolicy::Wait);
        if set(&metric.max_wait).is_some() && !waits {
            warnings.push(format!("{field}.maxWait has no effect without onNoData: wait"));
        }
    }
    checks.sort_by_key(|check| check.template().is_some());
    Ok(checks)
}

fn measures(spec: &Metric, field: &str, warnings: &mut Vec<String>) -> Result<Vec<Measure>, Refusal> {
    let interval = set(&spec.interval).unwrap_or(DEFAULT_WINDOW);
    let variables = spec.template_variables.clone().unwrap_or_default();
    let (template, inline) = (spec.template_ref.clone(), set(&spec.query).map(str::to_owned));
    let queries = Vec::from_iter(inline.map(Query::Inline).into_iter().chain(template.map(Query::Template)));
    if !queries.is_empty() {
        if spec.compare.is_some() {
            return Err(Refusal::invalid(format!("{field}.compare"), "needs a built-in metric, with no query"));
        }
        let (name, interval, bounds) = (&spec.name, interval.to_owned(), bounds(spec, false, field, warnings));
        let custom = |query| Measure::Custom {
            name: name.clone(),
            query,
            interval: interval.clone(),
            variables: variables.clone(),
            bounds,
        };
        return Ok(queries.into_iter().map(custom).collect());
    }

    let metric = Builtin::named(&spec.name).ok_or_else(|| {
        let problem = format!("{:?} has no query, and is not request-success-rate or request-duration", spec.name);
        Refusal::invalid(format!("{field}.name"), problem)
    })?;
    if !variables.is_empty() {
        warnings.push(format!("{field}.templateVariables has no effect on a built-in metric"));
    }
    let window = duration::parse(interval).map_err(|error| Refusal::invalid(format!("{field}.interval"), error))?;
    if window.is_zero() {
        return Err(Refusal::invalid(format!("{field}.interval"), "must be above zero"));
    }
    let comparison = spec.compare.map(|it| Comparison::new(it.tolerance, it.false_alarm_rate)).transpose();
    let comparison = comparison.map_err(|error| Refusal::invalid(format!("{field}.compare"), error))?;
    let is_bounded = comparison.is_none() || spec.threshold.is_some() || spec.threshold_range.is_some();
    let bounds = is_bounded.then(|| bounds(spec, metric == Builtin::SuccessRate, field, warnings));
    let bounded = bounds.map(|bounds| Measure::Builtin { metric, window, bounds });
    Ok(bounded.into_iter().chain(comparison.map(|comparison| Measure::Compared(metric, comparison))).collect())
}

fn bounds(spec: &Metric, threshold_is_min: bool, field: &str, warnings: &mut Vec<String>) -> Bounds {
    let threshold = Some(spec.threshold.unwrap_or_default());
    let bounds = match &spec.threshold_range {
        Some(range) => Bounds { min: range.min, max: range.max },
        None if threshold_is_min => Bounds { min: threshold, max: None },
        None => Bounds { min: None, max: threshold },
    };
    if bounds == Bounds::default() || (spec.threshold_range.is_none() && threshold == Some(0.0)) {
        warnings.push(format!("{field} ({}) sets no bound; give it a thresholdRange", spec.name));
    } else if bounds.min.zip(bounds.max).is_some_and(|(min, max)| min > max) {
        warnings.push(format!("{field}.thresholdRange has min above max, so {} can never pass", spec.name));
    }
    bounds
}

/// A comparison gathers requests from round to round, so waiting is what mends its lack of them.
fn on_no_data(spec: &Metric, measure: &Measure, field: &str) -> Result<OnNoData, Refusal> {
    let wait = optional_duration(&format!("{field}.maxWait"), &spec.max_wait)?.unwrap_or(DEFAULT_WAIT);
    Ok(match (spec.on_no_data, measure) {
        (Some(NoDataPolicy::Wait), _) | (None, Measure::Compared(..)) => OnNoData::Wait(wait),
        (Some(NoDataPolicy::Pass), _) => OnNoData::Pass,
        (Some(NoDataPolicy::Fail) | None, _) => OnNoData::Fail,
    })
}

pub(super) fn access(access: &Option<MetricsAccess>) -> Result<MetricsAccess, Refusal> {
    let access = access.clone().unwrap_or_default();
    match access.labels.iter().flatten().find(|(name, _)| !is_label_name(name)) {
        Some((name, _)) => {
            Err(Refusal::invalid("spec.metricsAccess.labels", format!("{name:?} is not a label's name")))
        }
        None => Ok(access),
    }
}

/// Whether `name` can stand unquoted as a label in PromQL, and is not one of those that Prometheus keeps for itself.
pub fn is_label_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && !name.starts_with("__")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
