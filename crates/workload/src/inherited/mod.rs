//! Reading the workloads that Flagger has left.
//!
//! Its hashes depend on its Go types and cannot be checked. So what a primary runs is worked out from the primary, and
//! whether a target has been edited is worked out from timestamps in the cluster.

#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use serin_api::{Selector, crd, go_json, items, resources::TargetKind, short_hash};

use crate::{
    config::{self, Source},
    filter, mark, placement,
    primary::PROMOTION_ID,
    template_of,
};

const SUFFIX: &str = "-primary";

/// A stuck Deployment counts as rolled out once it is scaled to zero, which happens within this time of a rollback.
const MAX_SCALE_DOWN_TIME: SignedDuration = SignedDuration::from_secs(30);

/// The source that `copy` would be of, going by its name.
pub fn source_of(copy: &Source) -> Option<Source> {
    Source::of_key(copy.key().strip_suffix(SUFFIX)?)
}

/// The uids of the Canaries that own `object`. Those that share a source share Flagger's copy of it too.
pub fn canaries_of(object: &Value) -> impl Iterator<Item = &str> {
    let references = items(&object["metadata"]["ownerReferences"]);
    references
        .filter(|it| it["kind"] == crd::CANARY.name)
        .filter_map(|it| it["uid"].as_str())
}

/// The checksum that Flagger's status has for a ConfigMap or Secret, which leaves `binaryData` out.
pub fn checksum(config: &Value) -> String {
    short_hash(&go_json(&config["data"]))
}

/// What is needed to work out a target's template from the primary that was copied from it.
#[derive(Clone, Copy, Debug)]
pub struct PrimaryOrigin<'a> {
    /// Their kind.
    pub kind: TargetKind,
    /// The target's name.
    pub target: &'a str,
    /// The label that sets their pods apart, or `None` for Services.
    pub selector: Option<&'a Selector>,
    /// The copies of config that the primary uses.
    pub copies: &'a [Source],
}

impl PrimaryOrigin<'_> {
    /// The target's template, as near as it can be told from the `primary` that was made of it.
    pub fn origin(&self, primary: &Value) -> Value {
        let template = template_of(self.kind, primary);
        let Some(selector) = self.selector else { return template };
        let mut labels = filter::copyable(&template["metadata"]["labels"]);
        labels.insert(selector.key.clone(), selector.value.clone());
        let mut annotations = filter::copyable(&template["metadata"]["annotations"]);
        annotations.remove(PROMOTION_ID);

        let mut spec = template["spec"].clone();
        config::for_each_reference(&mut spec, |copy, reference, field| {
            if self.copies.contains(&copy)
                && let Some(source) = source_of(&copy)
            {
                reference[field] = json!(source.name);
            }
        });
        // Only serin adds the primary to placement rules. On a primary of Flagger's, a rule that covers both sides was
        // written so by the user.
        if template["metadata"]["annotations"][mark::REVISION].is_string() {
            placement::cover_target_only(&mut spec, selector);
        }
        // Flagger gives the suffix to the target's name under any of the selector labels.
        placement::for_each_spread_value(&mut spec, |value| {
            if let Some(bare) = value
                .strip_suffix(SUFFIX)
                .filter(|it| [self.target, &selector.value].contains(it))
            {
                value.truncate(bare.len());
            }
        });
        let mut origin = json!({"metadata": {"labels": labels}, "spec": spec});
        if !annotations.is_empty() {
            origin["metadata"]["annotations"] = json!(annotations);
        }
        origin
    }

    /// Whether a promotion of `target` would give the `primary` the pods that it has.
    pub fn matches(&self, target: &Value, primary: &Value) -> bool {
        self.origin(target) == self.origin(primary)
    }
}

/// When Flagger last gave `primary` a template, if `managedFields` shows it.
pub fn promoted_at(primary: &Value) -> Option<Timestamp> {
    let id = format!("/f:spec/f:template/f:metadata/f:annotations/f:{PROMOTION_ID}");
    last_write(primary, |entry| entry["fieldsV1"].pointer(&id).is_some())
}

/// Whether the template of `target` has been edited at or after `time`, or `None` if nothing shows.
///
/// `managedFields` has the time of each client's last write, whatever that changed, unless it only removed fields. So
/// it can show an edit, but not rule one out. Only a Deployment can do that: its status has the time of its last
/// rollout, and any edit begins one.
pub fn edited_since(target: &Value, time: Timestamp) -> Option<bool> {
    let template = if target["spec"]["template"].is_null() {
        "/f:spec"
    } else {
        "/f:spec/f:template"
    };
    let is_users = |entry: &Value| !matches!(entry["manager"].as_str(), Some("flagger" | "serin"));
    let written = last_write(target, |entry| {
        is_users(entry) && entry["fieldsV1"].pointer(template).is_some()
    });
    let written = written.map(|written| written >= time);

    let is_status_current =
        target["spec"]["paused"] != true && target["status"]["observedGeneration"] == target["metadata"]["generation"];
    let rollout = items(&target["status"]["conditions"]).find(|it| it["type"] == "Progressing" && is_status_current);
    match rollout.and_then(|it| it["lastUpdateTime"].as_str()?.parse::<Timestamp>().ok()) {
        Some(rolled) => {
            Some(rolled.duration_since(time) > MAX_SCALE_DOWN_TIME || (rolled >= time && written != Some(false)))
        }
        None => written.filter(|is_later| *is_later),
    }
}

fn last_write(object: &Value, is_relevant: impl Fn(&Value) -> bool) -> Option<Timestamp> {
    let entries = items(&object["metadata"]["managedFields"]).filter(|entry| is_relevant(entry));
    entries.filter_map(|entry| entry["time"].as_str()?.parse().ok()).max()
}
