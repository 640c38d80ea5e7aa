//! Putting a revision back on the target: its pod template and its config together, or neither.
//!
//! Secrets stay as they are unless the user asks, since the old content may be a password that has leaked.

use serde_json::{Value, json};
use serin_api::{Binding, Kind, Revision, crd, items, merge_patch, shortened, without_nulls};
use serin_workload::{
    config::{self, Reference, Source, SourceChecksum},
    history, template_of,
};

use crate::{
    args::RestoreOptions,
    canary::Canary,
    cluster::{Cluster, name_of, text},
    error::{Error, Result},
    operator,
    output::{Level, print_message},
    view::history::Entry,
};

/// Parts of the keys and field managers that show which tool applies an object, each with the warning for that tool.
const MANAGING_TOOLS: [(&str, &str); 7] = [
    ("toolkit.fluxcd.io/", FLUX),
    ("kustomize-controller", FLUX),
    ("helm-controller", FLUX),
    ("argocd.argoproj.io/", ARGO),
    ("argocd-controller", ARGO),
    (
        "fleet.cattle.io/",
        "Fleet, whose next sync will overwrite this: revert the change in Git too",
    ),
    (
        "meta.helm.sh/",
        "Helm, whose next upgrade will overwrite this: revert the chart's values too",
    ),
];
const FLUX: &str = "Flux, whose next sync will overwrite this: revert the change in Git too";
const ARGO: &str = "Argo CD, whose next sync will overwrite this: revert the change in Git too";

const RESTORED: &str = "is restored";

struct Edit {
    kind: Kind,
    name: String,
    /// The object in the cluster, or null if there is none.
    live: Value,
    before: Value,
    after: Value,
    /// What the user is told once the edit is made.
    done_message: &'static str,
}

impl Edit {
    async fn apply(&self, cluster: &Cluster) -> Result<Value> {
        match merge_patch(&self.before, &self.after) {
            _ if self.live.is_null() => cluster.create(self.kind, &without_nulls(&self.after)).await,
            patch => cluster.patch(self.kind, &self.name, &patch.unwrap_or(json!({}))).await,
        }
    }

    async fn undo(&self, cluster: &Cluster, made: &Value) -> Result<()> {
        match merge_patch(&self.after, &self.before) {
            _ if self.live.is_null() => cluster.delete(self.kind, made).await,
            patch => cluster
                .patch(self.kind, &self.name, &patch.unwrap_or(json!({})))
                .await
                .map(drop),
        }
    }
}

/// What the target has afterwards.
pub(super) struct Restored {
    /// The entry's revision, unless a Secret was not restored.
    pub revision: Revision,
    /// The keys of the Secrets that differ from the entry's, and were left as they are.
    pub unrestored_secrets: Vec<String>,
    /// Whether anything had to change.
    pub changed: bool,
}

pub(super) async fn restore(
    cluster: &Cluster,
    canary: &Canary,
    history: &[Entry],
    entry: &Entry,
    options: RestoreOptions,
) -> Result<Restored> {
    let (edits, restored) = edits(
        cluster,
        canary,
        history.iter().find(|entry| entry.serving),
        entry,
        options,
    )
    .await?;
    for edit in &edits {
        edit.apply(&cluster.dry_run()).await?;
    }
    warn(cluster, canary.binding()?, &edits).await;
    for key in &restored.unrestored_secrets {
        let message = format!("{key} has changed since revision {}, and stays as it is", entry.number);
        print_message(
            Level::Warning,
            format_args!("{message}; --restore-secrets would put the old content back"),
        );
    }
    if edits.len() < 2 {
        return apply_all(cluster, &edits).await?.map(|()| restored);
    }

    // Between two edits the target is a revision that nobody meant, and the operator must not release it.
    let (name, number) = (canary.name(), entry.number);
    let remedy =
        format!("run `kubectl serin undo {name} --to-revision {number}`, and then `kubectl serin resume {name}`");
    print_message(
        Level::Note,
        format_args!("{name} is suspended for a moment. If this is cut short, {remedy}"),
    );
    let left_suspended = |error| Error::Unavailable(format!("{error}. The Canary is left suspended: {remedy}"));
    let made = match operator::patch_and_wait(cluster, canary, canary.suspension(true)).await {
        Ok(_) => apply_all(cluster, &edits).await.map_err(left_suspended)?,
        Err(Error::Unanswered(_)) => Err(Error::Unanswered(format!(
            "no operator answered for {name}, so nothing was changed"
        ))),
        Err(error) => Err(error),
    };
    if made.is_ok() {
        let is_seen = |now: &Canary| now.summary.latest() == Some(&restored.revision);
        canary
            .poll_until(cluster, cluster.timeout, is_seen)
            .await
            .map_err(left_suspended)?;
    }
    if !canary.is_suspended() {
        cluster
            .patch(crd::CANARY, name, &canary.suspension(false))
            .await
            .map_err(left_suspended)?;
    }
    made.map(|()| restored)
}

/// Makes all the edits. An inner error means that they have been undone. After an outer one, the state is unknown.
async fn apply_all(cluster: &Cluster, edits: &[Edit]) -> Result<Result<()>> {
    let mut made: Vec<(&Edit, Value)> = Vec::new();
    for edit in edits {
        match edit.apply(cluster).await {
            Ok(object) => made.push((edit, object)),
            // It may have landed, or be about to.
            Err(error @ Error::Unavailable(_)) => return Err(error),
            Err(error) => {
                for (edit, object) in made.iter().rev() {
                    edit.undo(cluster, object).await?;
                }
                return Ok(Err(error));
            }
        }
    }
    for Edit {
        kind,
        name,
        done_message,
        ..
    } in edits
    {
        print_message(Level::Note, format_args!("{} {name} {done_message}", kind.name));
    }
    Ok(Ok(()))
}

/// The edits that restore `entry`. The config comes first, and the template last.
async fn edits(
    cluster: &Cluster,
    canary: &Canary,
    serving: Option<&Entry>,
    entry: &Entry,
    options: RestoreOptions,
) -> Result<(Vec<Edit>, Restored)> {
    let binding = canary.binding()?;
    let cannot_restore = |why: String| cannot_restore(entry, &why);
    let live = cluster.named(binding.target_kind(), &binding.target).await?;
    let placed = |template: Value| serin_workload::of(binding.kind).with_template(template);
    let (before, after) = (placed(template_of(binding.kind, &live)), placed(entry.template.clone()));

    let mut edits = Vec::new();
    let mut unrestored_secrets = Vec::new();
    let mut config = entry.config.clone();
    // A StatefulSet's config is no part of its revision, but its user may well think that it is.
    for reference in config::references(&entry.template) {
        let (key, kind) = (reference.source.key(), reference.source.kind());
        let is_tracked = canary
            .status
            .tracked_configs
            .as_ref()
            .is_some_and(|tracked| tracked.contains_key(&key));
        if kind == Kind::SECRET && !options.restore_secrets && (is_tracked || entry.config.contains_key(&key)) {
            let present = present_checksum(cluster, canary, entry, &reference).await?;
            if config.remove(&key) != present {
                unrestored_secrets.push(key.clone());
            }
            config.extend(present.map(|checksum| (key, checksum)));
            continue;
        }
        let source = reference.source;
        let Some(checksum) = entry.config.get(&key) else {
            if is_tracked {
                return Err(cannot_restore(format!(
                    "it ran without a copy of {key}, which is now tracked"
                )));
            }
            print_message(Level::Warning, format_args!("{key} is not tracked, and stays as it is"));
            continue;
        };
        let live = cluster.get(kind, &source.name).await?.unwrap_or_default();
        if !live.is_null() && SourceChecksum::of(&live).checksum == *checksum {
            continue;
        }
        let copy = copy_of(cluster, &source, &binding.target, checksum).await?;
        let copy = copy.ok_or_else(|| cannot_restore(format!("its copy of {key} is gone")))?;
        let content = |object: &Value| json!({"data": object["data"], "binaryData": object["binaryData"]});
        let named = |object: &Value, name: &str| json!({"metadata": {"name": name}, "type": object["type"], "data": object["data"], "binaryData": object["binaryData"]});
        let after = if live.is_null() {
            named(&copy, &source.name)
        } else {
            content(&copy)
        };
        // A rotated password may exist nowhere else, and serin keeps no copy of what it has not promoted.
        let present = SourceChecksum::of(&live).checksum;
        let backup_name = format!("{}-replaced-{present}", shortened(&source.name, 220));
        let is_promoted = serving.is_some_and(|serving| serving.config.get(&key) == Some(&present));
        if !live.is_null() && !is_promoted && cluster.get(kind, &backup_name).await?.is_none() {
            let done_message = "keeps the content that was replaced; delete it when you are sure";
            edits.push(Edit {
                kind,
                after: named(&live, &backup_name),
                name: backup_name,
                live: Value::Null,
                before: Value::Null,
                done_message,
            });
        }
        edits.push(Edit {
            kind,
            name: source.name,
            before: content(&live),
            after,
            live,
            done_message: RESTORED,
        });
    }
    if merge_patch(&before, &after).is_some() {
        edits.push(Edit {
            kind: binding.target_kind(),
            name: binding.target.clone(),
            live,
            before,
            after,
            done_message: RESTORED,
        });
    }
    let revision = if unrestored_secrets.is_empty() {
        entry.revision.clone()
    } else {
        history::revision(&entry.template, &config)
    };
    let changed = !edits.is_empty();
    Ok((
        edits,
        Restored {
            revision,
            unrestored_secrets,
            changed,
        },
    ))
}

fn cannot_restore(entry: &Entry, why: &str) -> Error {
    Error::Failed(format!(
        "cannot restore revision {}: {why}. Nothing was changed",
        entry.number
    ))
}

/// The checksum that a Secret which stays as it is will have in the target's revision.
async fn present_checksum(
    cluster: &Cluster,
    canary: &Canary,
    entry: &Entry,
    Reference { source, optional }: &Reference,
) -> Result<Option<String>> {
    let key = source.key();
    match cluster.get(Kind::SECRET, &source.name).await {
        Ok(Some(secret)) => {
            let reading = SourceChecksum::of(&secret);
            Ok(reading.tracked.then_some(reading.checksum))
        }
        Ok(None) if *optional => Ok(None),
        Ok(None) => {
            let why = format!("its pods need {key}, which is gone; create it, or pass --restore-secrets");
            Err(cannot_restore(entry, &why))
        }
        // The Secret is not changed, so the user need not be allowed to read it.
        Err(Error::Forbidden(_)) => {
            let tracked = canary
                .status
                .tracked_configs
                .as_ref()
                .and_then(|tracked| tracked.get(&key));
            Ok(tracked.or(entry.config.get(&key)).cloned())
        }
        Err(error) => Err(error),
    }
}

async fn copy_of(cluster: &Cluster, source: &Source, target: &str, checksum: &str) -> Result<Option<Value>> {
    // The second name is the one that Flagger gives its copy.
    for name in [source.copy_name(target, checksum), format!("{}-primary", source.name)] {
        if let Some(copy) = cluster
            .get(source.kind(), &name)
            .await?
            .filter(|it| SourceChecksum::of(it).checksum == checksum)
        {
            return Ok(Some(copy));
        }
    }
    Ok(None)
}

async fn warn(cluster: &Cluster, binding: &Binding, edits: &[Edit]) {
    for edit in edits {
        if let Some(managing_tool) = managing_tool(&edit.live) {
            print_message(
                Level::Warning,
                format_args!("{} {} is applied by {managing_tool}", edit.kind.name, edit.name),
            );
        }
    }
    if edits.iter().all(|edit| edit.kind == binding.target_kind()) {
        return;
    }
    for workload in serin_workload::with_pod_template() {
        let kind = workload.object_kind();
        for other in cluster.list(kind, "").await.unwrap_or_default() {
            if kind == binding.target_kind() && name_of(&other) == binding.target {
                continue;
            }
            let used = config::references(&template_of(workload, &other))
                .into_iter()
                .map(|reference| reference.source);
            let is_edited = |source: &Source| {
                edits
                    .iter()
                    .any(|edit| edit.kind == source.kind() && edit.name == source.name)
            };
            for source in used.filter(is_edited) {
                print_message(
                    Level::Warning,
                    format_args!(
                        "{} {} also uses {}, and gets the same change",
                        kind.name,
                        name_of(&other),
                        source.key()
                    ),
                );
            }
        }
    }
}

/// The tool that applies `object`, and what that means for an edit.
pub(super) fn managing_tool(object: &Value) -> Option<&'static str> {
    let metadata = &object["metadata"];
    let keys = ["labels", "annotations"]
        .into_iter()
        .filter_map(|map| metadata[map].as_object())
        .flat_map(|map| map.keys());
    let markers = Vec::from_iter(
        keys.map(String::as_str)
            .chain(items(&metadata["managedFields"]).map(|it| text(&it["manager"]))),
    );
    MANAGING_TOOLS
        .into_iter()
        .find(|(marker, _)| markers.iter().any(|found| found.contains(marker)))
        .map(|(_, message)| message)
}
