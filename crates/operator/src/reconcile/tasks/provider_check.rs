//! Whether a new Canary's metric providers answer. Initialization does not wait for that.

use tracing::Instrument;

use crate::{
    reconcile::{Reconciler, canary::Canary, snapshot::Snapshot},
    report::EventMessage,
    sources::CanarySources,
};

pub(super) fn check_metric_providers(reconciler: Reconciler, canary: &Canary, snapshot: &Snapshot) {
    let plan = &snapshot.plan;
    if plan.rules.skip_analysis || plan.checks.is_empty() {
        return;
    }
    let (context, event_destination, checks) = (
        reconciler.context.clone(),
        canary.event_destination(),
        plan.checks.clone(),
    );
    let sources = CanarySources::new(reconciler.context, reconciler.name, plan);
    let check = async move {
        let event_message = match context.backends.check_reachable(&sources, &checks).await {
            Ok(()) => EventMessage::normal("all the metrics providers are available!"),
            Err(error) => EventMessage::warning(format!("Error checking metric providers: {error}")),
        };
        context.events.publish(&event_destination, event_message);
    };
    tokio::spawn(check.in_current_span());
}
