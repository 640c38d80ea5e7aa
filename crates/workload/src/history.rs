//! The revision history: one ControllerRevision for each pod template. This is a stored format.

use std::cmp::Reverse;

use serde_json::{Value, json};
use serin_api::{Kind, Owner, Revision};

/// How many revisions are kept.
pub const KEPT: usize = 10;

const TARGET_LABEL: &str = "serin.dev/target";
const OUTCOME: &str = "serin.dev/outcome";

/// The history of one target.
#[derive(Clone, Copy, Debug)]
pub struct History<'a> {
    /// Its Canary.
    pub owner: &'a Owner,
    /// The target's name.
    pub target: &'a str,
}

impl History<'_> {
    /// The name of the object that holds `revision`.
    pub fn name(&self, revision: &Revision) -> String {
        format!("{}-{revision}", shortened(self.target, 230))
    }

    /// A label selector that finds at least this history.
    pub fn selector(&self) -> String {
        format!("{TARGET_LABEL}={}", shortened(self.target, 63))
    }

    /// All of an entry but its template, which cannot change. It serves as a merge patch.
    pub fn heading(&self, revision: &Revision, run: u32, outcome: Option<&str>) -> Value {
        let mut entry = self.owner.new_object(Kind::CONTROLLER_REVISION, &self.name(revision));
        entry["metadata"]["labels"][TARGET_LABEL] = json!(shortened(self.target, 63));
        entry["metadata"]["annotations"][OUTCOME] = json!(outcome);
        entry["revision"] = json!(run);
        entry
    }

    /// The names of the `entries` to delete: the oldest, but never one of the `needed`.
    pub fn surplus(&self, entries: &[Value], needed: &[&Revision]) -> Vec<String> {
        let needed: Vec<_> = needed.iter().map(|revision| self.name(revision)).collect();
        let mut ours: Vec<_> = entries
            .iter()
            .filter(|entry| Owner::of(entry).as_ref() == Some(self.owner))
            .filter_map(|entry| Some((entry["metadata"]["name"].as_str()?.to_owned(), entry["revision"].as_i64())))
            .collect();
        ours.sort_by_key(|(name, run)| Reverse((needed.contains(name), *run)));
        ours.into_iter().skip(KEPT).map(|(name, _)| name).collect()
    }
}

/// A new entry: `heading` with the pod template of `workload`.
pub fn snapshot(mut heading: Value, workload: &Value) -> Value {
    heading["data"] = json!({"template": workload["spec"]["template"]});
    heading
}

/// The pod template that `entry` holds.
pub fn template(entry: &Value) -> Option<&Value> {
    Some(&entry["data"]["template"]).filter(|template| template["spec"].is_object())
}

fn shortened(name: &str, longest: usize) -> &str {
    name.get(..longest).unwrap_or(name).trim_end_matches(['-', '.'])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner() -> Owner {
        Owner { namespace: "shop".into(), name: "release".into(), uid: "1".into() }
    }

    #[test]
    fn the_oldest_go_but_never_one_that_is_needed() {
        let history = History { owner: &owner(), target: "web" };
        let revision = |run: u32| Revision::stored(run.to_string());
        let entries: Vec<_> = (1..=12).map(|run| history.heading(&revision(run), run, None)).collect();
        assert_eq!(history.surplus(&entries, &[&revision(1)]), ["web-3", "web-2"]);

        let stranger = Owner { uid: "2".into(), ..owner() };
        assert!(History { owner: &stranger, target: "web" }.surplus(&entries, &[]).is_empty());
    }

    #[test]
    fn an_entry_keeps_its_stored_shape() {
        let heading = History { owner: &owner(), target: "web" }.heading(&Revision::stored("s1-0"), 3, Some("Failed"));
        let entry = snapshot(heading, &json!({"spec": {"replicas": 2, "template": {"spec": {}}}}));
        assert_eq!(entry["metadata"]["name"], "web-s1-0");
        assert_eq!(entry["metadata"]["labels"], json!({"serin.dev/target": "web"}));
        assert_eq!(entry["metadata"]["annotations"], json!({"serin.dev/outcome": "Failed"}));
        assert_eq!((&entry["revision"], &entry["data"]), (&json!(3), &json!({"template": {"spec": {}}})));
        assert_eq!(template(&entry), Some(&json!({"spec": {}})));
    }
}
