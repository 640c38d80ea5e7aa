//! Fields that the workload or the router cannot honour. Each gets a warning or an error.

use serin_api::{
    Capabilities, Field, RouterChoice, SpecError, TrafficMode, Warning, WorkloadKind,
    resources::{CanarySpec, Provider},
};

/// A kind with a router of its own works with no other, and that router with no other kind.
pub(crate) fn require_matching_provider(
    spec: &CanarySpec,
    kind: WorkloadKind,
    provider: Provider,
) -> Result<(), SpecError> {
    for other in WorkloadKind::ALL {
        let Some(own) = serin_workload::of(other).properties().own_router else {
            continue;
        };
        // The CRD has this rule too, and cannot see the operator's default.
        if other == kind && spec.provider != Some(own) {
            let problem = format!("must be {own}, since the target is a {}", kind.noun());
            return Err(SpecError::invalid("spec.provider", problem));
        }
        if other != kind && provider == own {
            let api_version = other.object_kind().api_version();
            let problem = format!("must be a {other} of {api_version}, since the provider is {provider}");
            return Err(SpecError::invalid("spec.targetRef", problem));
        }
    }
    Ok(())
}

/// Warns of the fields that have no effect on a workload of `kind`.
pub(crate) fn fit_to_workload(spec: &mut CanarySpec, kind: WorkloadKind, warnings: &mut Vec<Warning>) {
    let workload = serin_workload::of(kind);
    let mut ignored = Vec::new();
    if !workload.properties().is_scaled_by_serin() {
        let scaling = [Field::AUTOSCALER, Field::CEILING].into_iter();
        ignored.extend(scaling.filter(|field| field.remove_from(spec)).map(Field::path));
    }
    ignored.extend(workload.ignored_fields(spec));
    let warning = |field| Warning::about(field, format_args!(" has no effect on a {kind} target"));
    warnings.extend(ignored.into_iter().map(warning));
}

/// Removes from `spec` the routing fields that will have no effect, with a warning for each.
pub(crate) fn fit_to_router(
    spec: &mut CanarySpec,
    traffic_mode: TrafficMode,
    choice: RouterChoice,
    router: &Capabilities,
    warnings: &mut Vec<Warning>,
) -> Result<(), SpecError> {
    let reads = |field| router.reads.contains(&field) || router.needs == Some(field);
    let provider = choice.provider;
    let name = match choice {
        _ if traffic_mode.is_by_pods() => "a split by pods".to_owned(),
        RouterChoice { existing: true, .. } if reads(Field::EXISTING_ROUTES) => "spec.existingRoutes".to_owned(),
        RouterChoice { tcp: true, .. } => format!("provider {provider} and appProtocol tcp"),
        _ => format!("provider {provider}"),
    };
    if let Some(field) = router.needs.filter(|field| !field.is_set(spec)) {
        return Err(SpecError::invalid(field.path(), format!("is required with {name}")));
    }
    // Ignoring the field would leave the user's routes unsplit, with no sign of it.
    if !reads(Field::EXISTING_ROUTES) && choice.existing {
        let problem = format!("needs Gateway API or Istio, not {name}");
        return Err(SpecError::invalid(Field::EXISTING_ROUTES.path(), problem));
    }
    if !reads(Field::AUDIENCE) && Field::AUDIENCE.remove_from(spec) {
        // Going on would give everyone the version that only matching requests were to see.
        if router.weights {
            let problem = format!("requests cannot be matched with {name}");
            return Err(SpecError::invalid(Field::AUDIENCE.path(), problem));
        }
        let message = format!("A/B testing is not supported when using the {provider} provider");
        warnings.push(Warning::worded(Field::AUDIENCE.path(), message));
    }

    for field in Field::OF_ROUTERS.into_iter().filter(|field| !reads(*field)) {
        warnings.extend(ignore(spec, field, &name));
    }
    if !router.weights || traffic_mode.is_by_pods() {
        warnings.extend(ignore(spec, Field::RETURN_STEP, &name));
    }
    remove_overridden_fields(spec, warnings);
    Ok(())
}

/// Some fields of `spec.analysis` rule others out, whatever the router.
fn remove_overridden_fields(spec: &mut CanarySpec, warnings: &mut Vec<Warning>) {
    if Field::AUDIENCE.is_set(spec) {
        for field in [Field::MIRROR, Field::AFFINITY] {
            warnings.extend(ignore(spec, field, Field::AUDIENCE.path()));
        }
    }
    if Field::ITERATIONS.is_set(spec) {
        warnings.extend(ignore(spec, Field::AFFINITY, Field::ITERATIONS.path()));
    } else if Field::AUDIENCE.is_set(spec) {
        let rest = " without iterations is no A/B test: the weights apply to matching requests alone";
        warnings.push(Warning::about(Field::AUDIENCE.path(), rest));
    }
}

fn ignore(spec: &mut CanarySpec, field: Field, because: &str) -> Option<Warning> {
    field
        .remove_from(spec)
        .then(|| Warning::about(field.path(), format_args!(" has no effect with {because}")))
}
