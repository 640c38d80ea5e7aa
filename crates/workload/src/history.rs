//! The revision history: one ControllerRevision for each pod template. This is a stored format.

use std::{cmp::Reverse, collections::BTreeSet};

use serde_json::{Value, json};
use serin_api::{Claim, Expression, Kind, Owner, Revision, items, shortened};

use crate::config::Checksums;

/// How many revisions are kept.
pub const KEPT: usize = 10;

/// The outcome of a revision that the primary has run.
pub const PROMOTED: &str = "Promoted";

const TARGET_LABEL: &str = "serin.dev/target";
const OUTCOME: &str = "serin.dev/outcome";
/// Set once a revision has been promoted. Unlike the outcome, a later run of the same revision does not replace it.
const HAS_SERVED: &str = "serin.dev/has-served";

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

    /// The revision that `entry` holds, if it is one of this history's.
    pub fn revision_in(&self, entry: &Value) -> Option<Revision> {
        if !self.has_entry(entry) {
            return None;
        }
        let name = entry["metadata"]["name"].as_str()?;
        name.strip_prefix(&self.name(&Revision::stored("")))
            .map(Revision::stored)
    }

    /// A restore from backup drops owner references, and leaves only our label to say whose an entry is.
    fn has_entry(&self, entry: &Value) -> bool {
        let metadata = &entry["metadata"];
        let is_unclaimed = Claim::of(entry).is_none() && items(&metadata["ownerReferences"]).next().is_none();
        self.owner.owns(entry) || (is_unclaimed && metadata["labels"][TARGET_LABEL] == shortened(self.target, 63))
    }

    /// A label selector that finds at least this history.
    pub fn selector(&self) -> String {
        Expression::Equal(TARGET_LABEL.into(), shortened(self.target, 63).into()).to_string()
    }

    /// All of an entry but its template and config, which cannot change. It serves as a merge patch.
    pub fn heading(&self, revision: &Revision, run: u32, outcome: Option<&str>) -> Value {
        let mut entry = self.owner.new_object(Kind::CONTROLLER_REVISION, &self.name(revision));
        entry["metadata"]["labels"][TARGET_LABEL] = json!(shortened(self.target, 63));
        entry["metadata"]["annotations"][OUTCOME] = json!(outcome);
        if outcome == Some(PROMOTED) {
            entry["metadata"]["annotations"][HAS_SERVED] = json!("true");
        }
        entry["revision"] = json!(run);
        entry
    }

    /// What to delete, given all `entries` and the revisions that are `needed` whatever their age.
    pub fn surplus(&self, entries: &[Value], needed: &[&Revision]) -> Surplus {
        let needed: Vec<_> = needed.iter().map(|revision| self.name(revision)).collect();
        let name = |entry: &Value| entry["metadata"]["name"].as_str().unwrap_or_default().to_owned();
        let is_needed = |entry: &Value| needed.contains(&name(entry));
        let mut ours: Vec<_> = entries
            .iter()
            .filter(|entry| self.revision_in(entry).is_some())
            .collect();
        ours.sort_by_key(|entry| Reverse((is_needed(entry), entry["revision"].as_i64())));

        // A revision that has served can be restored, which needs its config too.
        let kept = ours.iter().take(KEPT);
        let served = kept.filter(|entry| is_needed(entry) || has_served(entry));
        let in_use: BTreeSet<_> = served.flat_map(|entry| config(entry)).collect();
        let all: BTreeSet<_> = ours.iter().flat_map(|entry| config(entry)).collect();
        Surplus {
            copies: all.difference(&in_use).cloned().collect(),
            entries: ours.into_iter().skip(KEPT).map(name).collect(),
        }
    }
}

/// The history entries and copies of config that can be deleted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Surplus {
    /// Copies of config, by source and checksum. Delete them before the entries, which are the only place that lists
    /// them.
    pub copies: Vec<(String, String)>,
    /// The names of ControllerRevisions.
    pub entries: Vec<String>,
}

/// Removes from `entry` the large fields that [`History::surplus`] does not read.
pub fn keep_heading_and_config(entry: &mut Value) {
    for large_field in ["/data/template", "/metadata/managedFields"] {
        entry.pointer_mut(large_field).map(Value::take);
    }
}

/// The revision of `template` with `config`.
pub fn revision(template: &Value, config: &Checksums) -> Revision {
    let bare = Revision::of(template);
    crate::config::digest(config).map_or(bare.clone(), |config| bare.with(&config))
}

/// A new history entry: `heading` with the template and the config's checksums.
pub fn new_entry(mut heading: Value, template: Value, config: &Checksums) -> Value {
    heading["data"] = json!({"template": template});
    if !config.is_empty() {
        heading["data"]["config"] = json!(config);
    }
    heading
}

/// How the last run of `entry` ended, if it has.
pub fn outcome(entry: &Value) -> Option<&str> {
    entry["metadata"]["annotations"][OUTCOME].as_str()
}

/// Whether any run of `entry` was promoted.
pub fn has_served(entry: &Value) -> bool {
    entry["metadata"]["annotations"][HAS_SERVED] == "true"
}

/// The pod template that `entry` holds.
pub fn template(entry: &Value) -> Option<&Value> {
    Some(&entry["data"]["template"]).filter(|template| template["spec"].is_object())
}

/// The checksums of the config that goes with it. The config itself is never in an entry.
pub fn config(entry: &Value) -> Checksums {
    serde_json::from_value(entry["data"]["config"].clone()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn owner() -> Owner {
        Owner {
            namespace: "shop".into(),
            name: "release".into(),
            uid: "1".into(),
            by_label: true,
        }
    }

    #[test]
    fn the_oldest_go_but_never_one_that_is_needed() {
        let history = History {
            owner: &owner(),
            target: "web",
        };
        let revision = |run: u32| Revision::stored(run.to_string());
        let entries: Vec<_> = (1..=12).map(|run| history.heading(&revision(run), run, None)).collect();
        assert_eq!(history.surplus(&entries, &[&revision(1)]).entries, ["web-3", "web-2"]);

        let other_canary = Owner {
            name: "another".into(),
            ..owner()
        };
        assert!(
            History {
                owner: &other_canary,
                target: "web"
            }
            .surplus(&entries, &[])
            .entries
            .is_empty()
        );
    }

    #[test]
    fn an_entry_that_has_lost_its_owner_is_known_by_its_label_and_never_by_its_name_alone() {
        let history = History {
            owner: &owner(),
            target: "web",
        };
        let found = |labels: Value, owners: Value| {
            history.revision_in(&json!({"metadata": {"name": "web-a", "labels": labels, "ownerReferences": owners}}))
        };
        assert_eq!(
            found(json!({TARGET_LABEL: "web"}), Value::Null),
            Some(Revision::stored("a"))
        );
        assert_eq!(found(Value::Null, Value::Null), None);
        assert_eq!(
            found(
                json!({TARGET_LABEL: "web"}),
                json!([{"kind": "StatefulSet", "uid": "2"}])
            ),
            None
        );
    }

    #[test]
    fn an_entry_keeps_its_stored_shape() {
        let heading = History {
            owner: &owner(),
            target: "web",
        }
        .heading(&Revision::stored("s1-0"), 3, Some("Failed"));
        let entry = new_entry(heading, json!({"spec": {}}), &Checksums::new());
        assert_eq!(entry["metadata"]["name"], "web-s1-0");
        assert_eq!(
            entry["metadata"]["labels"],
            json!({"serin.dev/canary": "release", "serin.dev/target": "web"})
        );
        assert_eq!(entry["metadata"]["annotations"], json!({"serin.dev/outcome": "Failed"}));
        assert_eq!(
            (&entry["revision"], &entry["data"]),
            (&json!(3), &json!({"template": {"spec": {}}}))
        );
        assert_eq!(template(&entry), Some(&json!({"spec": {}})));
    }

    #[test]
    fn a_copy_stays_while_a_revision_that_served_or_is_under_test_uses_it() {
        let history = History {
            owner: &owner(),
            target: "web",
        };
        let entry = |run: u32, outcome, checksum: &str| {
            let heading = history.heading(&Revision::stored(run.to_string()), run, outcome);
            new_entry(
                heading,
                json!({}),
                &Checksums::from([("secret/token".to_owned(), checksum.to_owned())]),
            )
        };
        let entries = [
            entry(1, Some(PROMOTED), "a"),
            entry(2, Some("Failed"), "a"),
            entry(3, Some("Failed"), "b"),
            entry(4, None, "c"),
        ];
        assert_eq!(entries[0]["data"]["config"], json!({"secret/token": "a"}));
        assert_eq!(
            history.surplus(&entries, &[&Revision::stored("4")]).copies,
            [("secret/token".into(), "b".into())]
        );
    }

    #[test]
    fn a_revision_that_has_served_stays_so_when_a_later_run_of_it_fails() {
        let owner = Owner {
            namespace: "shop".into(),
            name: "web".into(),
            uid: "1".into(),
            by_label: false,
        };
        let heading = |outcome| {
            History {
                owner: &owner,
                target: "web",
            }
            .heading(&Revision::stored("a"), 1, outcome)
        };
        let mut entry = heading(None);
        for (outcome, expected) in [("Failed", false), (PROMOTED, true), ("Failed", true)] {
            serin_api::apply_patch(&mut entry, heading(Some(outcome)));
            assert_eq!(has_served(&entry), expected);
        }
    }
}
