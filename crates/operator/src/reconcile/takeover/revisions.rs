//! Finding out what the primary that Flagger left runs, and whether the target has changed since. This only reads.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde_json::Value;
use serin_api::{Revision, canaries_of, resources::CanaryStatus};
use serin_runtime::ApiError;
use serin_takeover as flagger;
use serin_workload::{
    config::{Checksums, Source, SourceChecksum},
    history,
    origin::PrimaryOrigin,
    template_of,
};

use crate::reconcile::{Reconciler, snapshot::Snapshot};

pub(super) struct FlaggerRevisions {
    /// The revision that the primary runs.
    pub stable: Revision,
    /// What that consists of, unless the primary names it itself.
    pub promoted: Option<SavedRevision>,
    /// What the target holds.
    pub latest: Option<SavedRevision>,
    /// Whether that is the revision that Flagger last began to release.
    pub is_current: bool,
    /// The keys of Flagger's copies of config.
    pub copies: Vec<String>,
}

pub(super) struct SavedRevision {
    pub template: Value,
    pub config: Checksums,
    /// The content of that config, as far as it can still be read.
    pub contents: BTreeMap<Source, Value>,
}

impl SavedRevision {
    pub fn revision(&self) -> Revision {
        history::revision(&self.template, &self.config)
    }
}

/// `has_promoted` says whether the primary was given the revision that Flagger last began to release.
pub(super) async fn run(
    reconciler: Reconciler<'_>,
    snapshot: &Snapshot,
    status: &CanaryStatus,
    has_promoted: bool,
) -> Result<FlaggerRevisions, ApiError> {
    let (binding, workloads) = (&snapshot.plan.binding, &snapshot.workloads);
    let keeps_own_history = snapshot.workload().properties().keeps_own_history;
    let last_read = flagger::last_read_by_flagger(status, snapshot.plan.rules.interval);
    let target = reconciler.confirmed(&workloads.target).await?;
    let tracked = status.tracked_configs.clone().unwrap_or_default();
    let mut sources = BTreeMap::new();
    for source in workloads
        .candidate
        .iter()
        .flat_map(|target| &target.references)
        .map(|it| &it.source)
    {
        let content = read(reconciler, source)
            .await?
            .filter(|content| SourceChecksum::of(content).tracked);
        sources.extend(content.map(|content| (source.clone(), content)));
    }
    let checksums = |of: fn(&Value) -> String| Checksums::from_iter(sources.iter().map(|(at, it)| (at.key(), of(it))));
    let has_same_config = !reconciler.context.workloads.track_config || checksums(flagger::checksum) == tracked;
    let is_edited = |time: Option<Timestamp>| flagger::edited_since(target.as_ref()?, time?);
    // If it is unknown whether the target was edited, a run begins again, but a version that failed is not retried. Where
    // its controller names the revisions, the name tells.
    let is_current_if_unknown = !flagger::is_in_run(status) || keeps_own_history;
    let is_current = has_same_config && is_edited(last_read).map_or(is_current_if_unknown, |edited| !edited);
    let latest = match &target {
        Some(target) if !keeps_own_history => Some(SavedRevision {
            template: template_of(binding.kind, target),
            config: checksums(|content| SourceChecksum::of(content).checksum),
            contents: sources.clone(),
        }),
        _ => None,
    };
    if let Some(stable) = workloads.stable.as_ref().and_then(|primary| primary.revision.clone()) {
        return Ok(FlaggerRevisions {
            stable,
            promoted: None,
            latest,
            is_current,
            copies: Vec::new(),
        });
    }

    let primary = reconciler.confirmed(&workloads.primary).await?.unwrap_or_default();
    let mut promoted = SavedRevision {
        template: Value::Null,
        config: Checksums::new(),
        contents: BTreeMap::new(),
    };
    let mut copies = Vec::new();
    for copy in workloads
        .stable
        .iter()
        .flat_map(|primary| &primary.references)
        .map(|it| &it.source)
    {
        let Some(source) = flagger::source_of(copy) else {
            continue;
        };
        let content = read(reconciler, copy)
            .await?
            .filter(|it| canaries_of(it).next().is_some());
        // Another Canary may have overwritten a copy that the two share, so the checksum in the status is preferred.
        let recorded = if has_promoted || content.is_none() {
            tracked.get(&source.key()).cloned()
        } else {
            None
        };
        let Some(checksum) = recorded.or(content.as_ref().map(flagger::checksum)) else {
            continue;
        };
        let content = sources
            .get(&source)
            .cloned()
            .into_iter()
            .chain(content)
            .find(|it| flagger::checksum(it) == checksum);
        promoted.config.insert(
            source.key(),
            content.as_ref().map_or(checksum, |it| SourceChecksum::of(it).checksum),
        );
        promoted.contents.extend(content.map(|content| (source, content)));
        copies.push(copy.clone());
    }
    let lineage = PrimaryOrigin {
        kind: binding.kind,
        target: &binding.target,
        selector: workloads.selector.as_ref(),
        copies: &flagger::with_sources(copies.clone()),
    };
    // A restart or a policy engine may have changed the primary, which is no reason for a release.
    let promoted_at = flagger::promoted_at(&primary).or(last_read);
    let is_promoted =
        |target: &&Value| lineage.matches(target, &primary) || (has_promoted && is_edited(promoted_at) == Some(false));
    let origin = target
        .as_ref()
        .filter(is_promoted)
        .map(|target| template_of(binding.kind, target));
    promoted.template = origin.unwrap_or_else(|| lineage.origin(&primary));
    let copies = copies.iter().map(Source::key).collect();
    Ok(FlaggerRevisions {
        stable: promoted.revision(),
        promoted: Some(promoted),
        latest,
        is_current,
        copies,
    })
}

async fn read(reconciler: Reconciler<'_>, source: &Source) -> Result<Option<Value>, ApiError> {
    reconciler
        .api
        .fetch(&reconciler.name.sibling(source.kind(), &source.name))
        .await
}
