//! What `--no-cross-namespace-refs` rules out.

use serin_api::{
    Check, SpecError, non_empty,
    resources::{Alert, NamespacedRef},
};

pub(crate) fn require_same_namespace(checks: &[Check], alerts: &[Alert], namespace: &str) -> Result<(), SpecError> {
    let require = |reference: &NamespacedRef, field: String| match non_empty(&reference.namespace) {
        Some(named) if named != namespace => Err(SpecError::invalid(
            field,
            "is in another namespace, which --no-cross-namespace-refs forbids",
        )),
        _ => Ok(()),
    };
    for check in checks {
        if let Some(template) = check.template() {
            require(
                template,
                format!("spec.analysis.metrics[{}].templateRef", check.signal().name()),
            )?;
        }
    }
    for (index, alert) in alerts.iter().enumerate() {
        require(
            &alert.provider_ref,
            format!("spec.analysis.alerts[{index}].providerRef"),
        )?;
    }
    Ok(())
}
