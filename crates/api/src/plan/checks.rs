//! `spec.analysis.metrics`: what each round measures.

use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;

use super::{Rules, SpecError, Warning, non_empty, optional_duration};
use crate::{
    Bounds, Builtin, BuiltinMeasure, Check, Comparison, Criterion, CustomMeasure, FailureCodes, Measure, OnNoData,
    Percent, Query, duration,
    resources::{Metric, MetricsAccess, NoDataPolicy},
};

const DEFAULT_WINDOW: &str = "1m";

/// The checks in the order in which they run: those with a MetricTemplate come last.
pub fn validate(metrics: &[Metric], rules: &Rules, warnings: &mut Vec<Warning>) -> Result<Vec<Check>, SpecError> {
    let first_step = rules.steps.weights().next();
    let mut checks = Vec::new();
    for (index, spec) in metrics.iter().enumerate() {
        let entry = Entry {
            spec,
            path: format!("spec.analysis.metrics[{index}]"),
        };
        if spec.compare.is_some() && first_step == Some(Percent::ALL) && !rules.skip_analysis {
            return Err(entry.invalid("compare", "needs a step below 100, with traffic on both sides"));
        }
        checks.extend(entry.checks(warnings)?);
        warnings.extend(entry.ignored_fields());
    }
    checks.sort_by_key(|check| check.template().is_some());
    Ok(checks)
}

/// One entry of the list.
struct Entry<'a> {
    spec: &'a Metric,
    path: String,
}

impl Entry<'_> {
    fn invalid(&self, field: &str, problem: impl ToString) -> SpecError {
        SpecError::invalid(format!("{}.{field}", self.path), problem)
    }

    fn duration(&self, field: &str, text: &Option<String>) -> Result<Option<Duration>, SpecError> {
        optional_duration(&format!("{}.{field}", self.path), text)
    }

    fn interval(&self) -> &str {
        non_empty(&self.spec.interval).unwrap_or(DEFAULT_WINDOW)
    }

    fn queries(&self) -> Vec<Query> {
        let inline = non_empty(&self.spec.query).map(|text| Query::Inline(text.to_owned()));
        inline
            .into_iter()
            .chain(self.spec.template_ref.clone().map(Query::Template))
            .collect()
    }

    /// The built-in metric that it names, unless a query takes its place.
    fn builtin(&self) -> Option<Builtin> {
        if self.queries().is_empty() {
            Builtin::named(&self.spec.name)
        } else {
            None
        }
    }

    fn checks(&self, warnings: &mut Vec<Warning>) -> Result<Vec<Check>, SpecError> {
        let measures = self.measures()?;
        let criteria = self.criteria(warnings)?;
        let mut checks = Vec::new();
        for measure in &measures {
            for criterion in &criteria {
                checks.push(self.check(measure.clone(), criterion.clone())?);
            }
        }
        // A query's value does not say how many requests it covers, so a separate check counts them.
        if self.builtin().is_none() && self.spec.min_requests > Some(0) {
            let requests = self.builtin_measure(Builtin::SuccessRate, Duration::from_secs(60))?;
            checks.push(self.check(requests, Criterion::Traffic(self.spec.name.clone()))?);
        }
        Ok(checks)
    }

    fn check(&self, measure: Measure, criterion: Criterion) -> Result<Check, SpecError> {
        let wait = self
            .duration("maxWait", &self.spec.max_wait)?
            .unwrap_or(OnNoData::MAX_WAIT);
        let on_no_data = match (self.spec.on_no_data, &criterion) {
            // A comparison accumulates evidence over rounds, so by default it waits for more data.
            (Some(NoDataPolicy::Wait), _) | (None, Criterion::Comparison(_)) => OnNoData::Wait(wait),
            (Some(NoDataPolicy::Pass), _) => OnNoData::Pass,
            (Some(NoDataPolicy::Fail) | None, _) => OnNoData::Fail,
        };
        let delay = self.duration("delay", &self.spec.delay)?;
        Ok(Check {
            measure,
            criterion,
            on_no_data,
            delay,
            dry_run: self.spec.dry_run == Some(true),
        })
    }

    fn measures(&self) -> Result<Vec<Measure>, SpecError> {
        let name = &self.spec.name;
        let queries = self.queries();
        if let Some(metric) = self.builtin() {
            let window = duration::positive(self.interval()).map_err(|problem| self.invalid("interval", problem))?;
            return Ok(vec![self.builtin_measure(metric, window)?]);
        }
        if queries.is_empty() {
            let problem = format!("{name:?} has no query, and is not request-success-rate or request-duration");
            return Err(self.invalid("name", problem));
        }
        let variables = self.spec.template_variables.clone().unwrap_or_default();
        let custom = |query| {
            let (name, interval, variables) = (name.clone(), self.interval().to_owned(), variables.clone());
            Measure::Custom(CustomMeasure {
                name,
                query,
                interval,
                variables,
            })
        };
        Ok(queries.into_iter().map(custom).collect())
    }

    fn builtin_measure(&self, metric: Builtin, window: Duration) -> Result<Measure, SpecError> {
        let min_requests = self
            .spec
            .min_requests
            .map_or(Ok(BuiltinMeasure::MIN_REQUESTS), u64::try_from);
        let codes = self.spec.failure_codes.iter().flatten().map(|code| match code {
            IntOrString::Int(number) => number.to_string().parse(),
            IntOrString::String(text) => text.parse(),
        });
        let codes = codes
            .collect::<Result<_, _>>()
            .map_err(|error| self.invalid("failureCodes", error))?;
        let min_requests = min_requests.map_err(|_| self.invalid("minRequests", "must not be negative"))?;
        Ok(Measure::Builtin(BuiltinMeasure {
            metric,
            window,
            min_requests,
            failure_codes: FailureCodes(codes),
        }))
    }

    fn criteria(&self, warnings: &mut Vec<Warning>) -> Result<Vec<Criterion>, SpecError> {
        let comparison = self.spec.compare.as_ref().map(Comparison::new).transpose();
        let comparison = comparison.map_err(|error| self.invalid("compare", error))?;
        let is_bounded = comparison.is_none() || self.spec.threshold.is_some() || self.spec.threshold_range.is_some();
        let bounds = is_bounded.then(|| self.bounds());
        warnings.extend(bounds.and_then(|bounds| self.bounds_warning(bounds)));
        Ok(bounds
            .map(Criterion::Bounds)
            .into_iter()
            .chain(comparison.map(Criterion::Comparison))
            .collect())
    }

    fn bounds(&self) -> Bounds {
        let threshold = Some(self.spec.threshold.unwrap_or_default());
        match &self.spec.threshold_range {
            Some(range) => Bounds {
                min: range.min,
                max: range.max,
            },
            None if self.builtin() == Some(Builtin::SuccessRate) => Bounds {
                min: threshold,
                max: None,
            },
            None => Bounds {
                min: None,
                max: threshold,
            },
        }
    }

    /// Why `bounds` would give the same verdict on a good version and a bad one.
    fn bounds_warning(&self, bounds @ Bounds { min, max }: Bounds) -> Option<Warning> {
        let (path, name) = (&self.path, &self.spec.name);
        let has_no_threshold = self.spec.threshold_range.is_none() && self.spec.threshold.unwrap_or_default() == 0.0;
        if bounds == Bounds::default() || has_no_threshold {
            return Some(Warning::about(
                path,
                format_args!(" ({name}) sets no bound; give it a thresholdRange"),
            ));
        }
        if min.zip(max).is_some_and(|(min, max)| min > max) {
            return Some(Warning::about(
                format!("{path}.thresholdRange"),
                format_args!(" has min above max, so {name} can never pass"),
            ));
        }
        let problem = match (self.builtin()?, min, max) {
            (Builtin::SuccessRate, None, _) => "cannot fail on errors, since it has no min",
            (Builtin::SuccessRate, Some(..=1.0), _) => "can hardly fail, since its min is a percentage: 99, not 0.99",
            (Builtin::SuccessRate, Some(min), _) if min > 100.0 => "can never pass, since its min is above 100%",
            (Builtin::RequestDuration, _, None) => "cannot fail on slow requests, since it has no max",
            _ => return None,
        };
        Some(Warning::about(path, format_args!(" ({name}) {problem}")))
    }

    /// A warning for each field that is set and has no effect.
    fn ignored_fields(&self) -> impl Iterator<Item = Warning> {
        let spec = self.spec;
        let builtin = self.builtin();
        let compare = spec.compare.clone().unwrap_or_default();
        let waits = spec
            .on_no_data
            .map_or(spec.compare.is_some(), |policy| policy == NoDataPolicy::Wait);
        let has_variables = spec
            .template_variables
            .as_ref()
            .is_some_and(|variables| !variables.is_empty());
        let [is_rate, is_duration] = [Builtin::SuccessRate, Builtin::RequestDuration].map(|it| builtin == Some(it));
        let fields = [
            (
                "templateVariables",
                has_variables && builtin.is_some(),
                "on a built-in metric",
            ),
            (
                "maxWait",
                non_empty(&spec.max_wait).is_some() && !waits,
                "without onNoData: wait",
            ),
            (
                "failureCodes",
                spec.failure_codes.is_some() && !is_rate,
                "except on the built-in request-success-rate",
            ),
            (
                "compare.harm",
                compare.harm.is_some() && builtin.is_none(),
                "on a query",
            ),
            (
                "compare.podSpread",
                compare.pod_spread.is_some() && !is_duration,
                "except on the built-in request-duration",
            ),
            (
                "compare.worse",
                compare.worse.is_some() && builtin.is_some(),
                "on a built-in metric",
            ),
            (
                "compare.perTraffic",
                compare.per_traffic.is_some() && builtin.is_some(),
                "on a built-in metric",
            ),
        ];
        let ignored = fields.into_iter().filter(|(_, is_ignored, _)| *is_ignored);
        ignored.map(|(field, _, when)| {
            Warning::about(format!("{}.{field}", self.path), format_args!(" has no effect {when}"))
        })
    }
}

/// Validates `spec.metricsAccess`.
pub fn validate_access(access: &Option<MetricsAccess>) -> Result<MetricsAccess, SpecError> {
    let access = access.clone().unwrap_or_default();
    match access.labels.iter().flatten().find(|(name, _)| !is_label_name(name)) {
        Some((name, _)) => Err(SpecError::invalid(
            "spec.metricsAccess.labels",
            format!("{name:?} is not a label's name"),
        )),
        None => Ok(access),
    }
}

/// Whether `name` can stand unquoted as a label in PromQL, and is not one of those that Prometheus keeps for itself.
pub fn is_label_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && !name.starts_with("__")
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}
