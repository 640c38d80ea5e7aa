//! Finding a revision whose history entry has been deleted, in what `kubectl rollout history` shows.

use serde_json::Value;
use serin_api::{Revision, Side, items};
use serin_runtime::{ApiError, Call, ErrorClass};
use serin_workload::{config::Checksums, primary};

use super::{Reconciler, snapshot::Snapshot};

/// The limit for a list. A controller keeps ten entries by default.
const ENTRIES_LISTED: u32 = 100;

/// The template and config of `revision`. A revision is their digest, so whatever has that digest is right.
pub(super) async fn find_in_rollout_history(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    revision: &Revision,
) -> Result<Option<(Value, Checksums)>, ApiError> {
    let templates = earlier_templates(reconciler, snapshot, Side::Candidate).await?;
    let find_with = |config: &Checksums| find(revision, &templates, config);
    if let Some(found) = find_with(&snapshot.config.checksums).or_else(|| find_with(&Checksums::new())) {
        return Ok(Some(found));
    }
    // The config has changed too, and only the primary's pod templates say what it was.
    let primarys = earlier_templates(reconciler, snapshot, Side::Stable).await?;
    Ok(primarys
        .iter()
        .find_map(|template| find_with(&primary::config_of(template))))
}

async fn earlier_templates(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    side: Side,
) -> Result<Vec<Value>, ApiError> {
    let (workload, selector) = (snapshot.workload(), snapshot.workloads.selector.as_ref());
    let Some((kind, selector)) = workload.properties().rollout_history.zip(selector) else {
        return Ok(Vec::new());
    };
    let call = Call::List {
        kind,
        namespace: Some(snapshot.owner.namespace.clone()),
        labels: selector.query(side),
        limit: ENTRIES_LISTED,
    };
    let list = match reconciler.api.call(call).await {
        // A role need not allow this, and the entry's loss is then what to report.
        Err(error) if error.class == ErrorClass::Blocked => Value::Null,
        list => list?,
    };
    let templates = items(&list["items"]).filter_map(|entry| workload.template_in_rollout_history(entry));
    let without_our_marks = |template| workload.template(&workload.with_template(template));
    Ok(templates.map(without_our_marks).collect())
}

fn find(revision: &Revision, templates: &[Value], config: &Checksums) -> Option<(Value, Checksums)> {
    let template = templates
        .iter()
        .find(|template| Revision::of(template).with_config(config) == *revision)?;
    Some((template.clone(), config.clone()))
}
