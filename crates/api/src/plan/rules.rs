//! `spec.analysis`: the steps of a release and their timing.

use std::{num::NonZeroU32, time::Duration};

use super::{SpecError, Steps, Warning, Windows, non_empty, optional_duration};
use crate::{
    Lag, Percent, TrafficMode, duration,
    resources::{Analysis, Approvals, CanarySpec, Provider},
};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const DEFAULT_DEADLINE_SECONDS: i64 = 600;
const DEFAULT_ITERATIONS: NonZeroU32 = NonZeroU32::MIN.saturating_add(9);

/// How a release proceeds: all that the state machine reads of a plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rules {
    /// The steps.
    pub steps: Steps,
    /// Whether the steps are skipped.
    pub skip_analysis: bool,
    /// Whether the candidate can be given a share.
    pub weights: bool,
    /// What gives it that share.
    pub traffic_mode: TrafficMode,
    /// Which requests a share is taken from.
    pub exposure: Exposure,
    /// The share of requests of which the candidate gets copies before it answers any.
    pub mirror: Option<Percent>,
    /// The time between rounds of checks.
    pub interval: Duration,
    /// The time between the first traffic and the first interval.
    pub warm_up: Duration,
    /// The failed rounds that end a release.
    pub threshold: NonZeroU32,
    /// The share that returns to the stable side at each interval after a promotion.
    pub return_step: Percent,
    /// How long the router is given to follow a change.
    pub lag: Lag,
    /// The drain that the Canary or the operator's flag sets explicitly. `None` leaves it to the router.
    pub chosen_drain: Option<Duration>,
    /// How long pods may take to become ready.
    pub deadline: Duration,
    /// The share of the stable side's pods that must be ready.
    pub stable_ready: Percent,
    /// The share of the candidate's pods that must be ready.
    pub candidate_ready: Percent,
    /// The most pods that the candidate may have. Its share of traffic is capped to match.
    pub ceiling: Option<NonZeroU32>,
    /// Where a release waits for a person.
    pub approvals: Approvals,
    /// How many of the revisions before the promoted one can be gone back to without analysis.
    pub rollback_window: usize,
    /// When a release may start.
    pub windows: Windows,
}

/// What [`Rules`] depend on, beside the spec.
#[derive(Clone, Copy, Debug)]
pub struct RulesInput {
    /// The provider, for messages.
    pub provider: Provider,
    /// What gives the candidate its share.
    pub traffic_mode: TrafficMode,
    /// Whether it can be given one.
    pub weights: bool,
    /// The routers' own lag.
    pub lag: Lag,
    /// The drain that the Canary or the operator's flag sets.
    pub drain: Option<Duration>,
    /// The shortest interval that the operator allows.
    pub min_interval: Duration,
}

/// Which requests the candidate's share is taken from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exposure {
    /// All of them.
    Everyone,
    /// All of them, and a client that has met the candidate stays with it.
    Sticky,
    /// Those that meet a match.
    Matching,
}

impl Rules {
    /// Validates the rules in `spec`, which has only fields that the routers and the workload honour.
    pub fn new(spec: &CanarySpec, input: RulesInput, warnings: &mut Vec<Warning>) -> Result<Self, SpecError> {
        let RulesInput {
            traffic_mode,
            weights,
            lag,
            drain,
            min_interval,
            ..
        } = input;
        let skip_analysis = spec.skip_analysis == Some(true) || spec.analysis.is_none();
        let no_analysis = Analysis::default();
        let analysis = spec.analysis.as_ref().unwrap_or(&no_analysis);
        let exposure = match (&analysis.r#match, &analysis.session_affinity) {
            (Some(entries), _) if !entries.is_empty() => Exposure::Matching,
            (_, Some(_)) => Exposure::Sticky,
            _ => Exposure::Everyone,
        };
        let mirrored = analysis
            .mirror_weight
            .filter(|share| *share > 0)
            .map_or(Percent::ALL, Percent::clamped);
        let steps = steps(analysis, skip_analysis, exposure, input, warnings)?;
        let returns_in_steps = weights && !skip_analysis;
        let return_step = if returns_in_steps {
            return_step(analysis.step_weight_promotion)?
        } else {
            Percent::ALL
        };
        let deadline =
            u32::try_from(spec.progress_deadline_seconds.unwrap_or(DEFAULT_DEADLINE_SECONDS)).map_err(|_| {
                SpecError::invalid(
                    "spec.progressDeadlineSeconds",
                    format!("must be from 0 to {}", u32::MAX),
                )
            })?;

        let approvals = analysis.approvals.unwrap_or_default();
        if approvals.promotion && skip_analysis {
            warnings.push(Warning::about(
                "spec.analysis.approvals.promotion",
                " has no effect with skipAnalysis",
            ));
        }

        Ok(Self {
            approvals,
            rollback_window: spec
                .rollback_window
                .and_then(|count| count.try_into().ok())
                .unwrap_or(0),
            windows: Windows::new(spec.windows.as_deref().unwrap_or_default())?,
            steps,
            skip_analysis,
            weights,
            traffic_mode,
            exposure,
            mirror: (analysis.mirror == Some(true)).then_some(mirrored),
            interval: interval(analysis, min_interval, warnings),
            threshold: positive(analysis.threshold).unwrap_or(NonZeroU32::MIN),
            return_step,
            lag: drain.map_or(lag, |drain| lag.with_drain(drain)),
            chosen_drain: drain,
            warm_up: optional_duration("spec.analysis.warmUp", &analysis.warm_up)?.unwrap_or_default(),
            deadline: Duration::from_secs(deadline.into()),
            stable_ready: analysis.primary_ready_threshold.map_or(Percent::ALL, Percent::clamped),
            ceiling: positive(analysis.max_canary_replicas),
            candidate_ready: analysis.canary_ready_threshold.map_or(Percent::ALL, Percent::clamped),
        })
    }
}

fn steps(
    analysis: &Analysis,
    skip_analysis: bool,
    exposure: Exposure,
    input: RulesInput,
    warnings: &mut Vec<Warning>,
) -> Result<Steps, SpecError> {
    let is_by_pods = input.traffic_mode.is_by_pods();
    let last_weight = if input.weights { Percent::ALL } else { Percent::NONE };
    match positive(analysis.iterations) {
        Some(_) if is_by_pods && skip_analysis => {}
        Some(_) if is_by_pods => {
            let problem = "cannot be used with a split by pods, which needs stepWeight or stepWeights";
            return Err(SpecError::invalid("spec.analysis.iterations", problem));
        }
        Some(count) if exposure == Exposure::Matching => return Ok(Steps::ab_test(count)),
        Some(count) => return Ok(Steps::blue_green(count, last_weight)),
        None => {}
    }
    let steps = if skip_analysis {
        // The steps are never taken, so they need not be valid.
        Steps::read(analysis, input.min_interval, &mut Vec::new()).unwrap_or(Steps::all_at_once())
    } else if input.weights {
        Steps::read(analysis, input.min_interval, warnings)?
    } else {
        return steps_without_weights(analysis, input.provider, warnings);
    };
    Ok(if analysis.mirror == Some(true) {
        steps.after_mirror()
    } else {
        steps
    })
}

/// Blue/green, in place of weights that `provider` does not have.
fn steps_without_weights(
    analysis: &Analysis,
    provider: Provider,
    warnings: &mut Vec<Warning>,
) -> Result<Steps, SpecError> {
    if analysis.steps.is_some() {
        let problem = format!("needs a router or `split: pods`, since provider {provider} has no weights");
        return Err(SpecError::invalid("spec.analysis.steps", problem));
    }
    let field = match (analysis.step_weight, &analysis.step_weights) {
        (Some(_), _) => "spec.analysis.stepWeight",
        (None, Some(_)) => "spec.analysis.stepWeights",
        (None, None) => "spec.analysis",
    };
    warnings.extend([
        Warning::worded(
            field,
            format!("Progressive traffic is not supported when using the {provider} provider"),
        ),
        Warning::worded(
            field,
            format!("Setting canaryAnalysis.iterations: {DEFAULT_ITERATIONS}"),
        ),
    ]);
    Ok(Steps::blue_green(DEFAULT_ITERATIONS, Percent::NONE))
}

fn return_step(step: Option<i64>) -> Result<Percent, SpecError> {
    match step {
        None | Some(0) => Ok(Percent::ALL),
        Some(step) if step > 0 => Ok(Percent::clamped(step)),
        Some(_) => Err(SpecError::invalid(
            "spec.analysis.stepWeightPromotion",
            "must not be negative",
        )),
    }
}

fn interval(analysis: &Analysis, min_interval: Duration, warnings: &mut Vec<Warning>) -> Duration {
    let (interval, problem) = match non_empty(&analysis.interval).map(duration::parse) {
        None => (DEFAULT_INTERVAL.max(min_interval), None),
        Some(Ok(interval)) if interval >= min_interval => (interval, None),
        Some(Ok(interval)) => (min_interval, Some(format!("{interval:?} is below --min-interval"))),
        Some(Err(error)) => (DEFAULT_INTERVAL.max(min_interval), Some(error.to_string())),
    };
    if let Some(problem) = problem {
        warnings.push(Warning::about(
            "spec.analysis.interval",
            format_args!(": {problem}; using {interval:?}"),
        ));
    }
    interval
}

fn positive(count: Option<i64>) -> Option<NonZeroU32> {
    NonZeroU32::new(u32::try_from(count?.max(0)).unwrap_or(u32::MAX))
}
