//! The revisions that are kept of a target.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;
use serin_api::{Kind, Revision, items};
use serin_workload::{
    config::Checksums,
    history::{self, History},
};

use crate::{
    canary::Canary,
    cluster::{Cluster, text},
    error::Result,
    output::Tone,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// The number of the revision's last run.
    pub number: i64,
    pub revision: Revision,
    /// None while that run is under way.
    pub outcome: Option<String>,
    /// Whether it is the one that the primary runs.
    pub serving: bool,
    /// Whether any run of it was promoted.
    pub has_served: bool,
    pub first_seen: Option<Timestamp>,
    pub images: Vec<String>,
    pub config: Checksums,
    #[serde(skip)]
    pub template: Value,
}

impl Entry {
    pub fn status_word(&self) -> (&str, Tone) {
        match self.outcome.as_deref() {
            _ if self.serving => ("Serving", Tone::Good),
            None => ("Under way", Tone::Busy),
            Some(outcome @ "Failed") => (outcome, Tone::Bad),
            Some(outcome) => (outcome, Tone::Plain),
        }
    }
}

/// Oldest first.
pub async fn read(cluster: &Cluster, canary: &Canary) -> Result<Vec<Entry>> {
    let history = History {
        owner: &canary.owner,
        target: &canary.binding()?.target,
    };
    let entry = |object: &Value| {
        let (revision, template) = history.revision_in(object).zip(history::template(object))?;
        Some(Entry {
            number: object["revision"].as_i64()?,
            outcome: history::outcome(object).map(Into::into),
            serving: canary.summary.promoted.as_ref() == Some(&revision),
            has_served: history::has_served(object),
            first_seen: text(&object["metadata"]["creationTimestamp"]).parse().ok(),
            images: images(template),
            config: history::config(object),
            template: template.clone(),
            revision,
        })
    };
    let mut entries = Vec::from_iter(
        cluster
            .list(Kind::CONTROLLER_REVISION, &history.selector())
            .await?
            .iter()
            .filter_map(entry),
    );
    entries.sort_by_key(|entry| entry.number);
    Ok(entries)
}

pub fn find<'a>(entries: &'a [Entry], revision: Option<&Revision>) -> Option<&'a Entry> {
    entries.iter().find(|entry| Some(&entry.revision) == revision)
}

/// The last revision to have been promoted, other than `latest`.
pub fn last_promoted_except<'a>(entries: &'a [Entry], latest: Option<&Revision>) -> Option<&'a Entry> {
    let others = entries
        .iter()
        .filter(|entry| (entry.serving || entry.has_served) && Some(&entry.revision) != latest);
    others.max_by_key(|entry| (entry.serving, entry.number))
}

pub fn images(template: &Value) -> Vec<String> {
    items(&template["spec"]["containers"])
        .map(|container| text(&container["image"]).to_owned())
        .collect()
}
