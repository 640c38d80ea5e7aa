//! A release that moves a container port changes the policies that name it, while the primary still listens on the old one.

use serde_json::{Value, json};
use serin_api::ContainerPort;

/// A port of the target, and the one that the primary has in its place.
#[derive(Clone, Debug)]
pub(super) struct MovedPort {
    new: ContainerPort,
    old: ContainerPort,
}

/// The ports that have kept their name and changed their number, or the other way round.
pub(super) fn moved(target: &[ContainerPort], primary: &[ContainerPort]) -> Vec<MovedPort> {
    let replaced = |new: &ContainerPort| {
        let mut gone = primary
            .iter()
            .filter(|old| !target.contains(old) && old.protocol == new.protocol);
        let old = gone.find(|old| old.name == new.name || old.number == new.number)?;
        Some(MovedPort {
            new: new.clone(),
            old: old.clone(),
        })
    };
    target
        .iter()
        .filter(|new| !primary.contains(new))
        .filter_map(replaced)
        .collect()
}

/// Adds the old port wherever a list at `path` names a new one. Lists on the way are walked through.
pub(super) fn add_old_ports(value: &mut Value, path: &[&str], moved: &[MovedPort]) {
    match (value, path) {
        (Value::Array(entries), []) => {
            let old_entries = Vec::from_iter(
                entries
                    .iter()
                    .filter_map(|entry| moved.iter().find_map(|it| it.old_entry(entry))),
            );
            for old_entry in old_entries {
                if !entries.contains(&old_entry) {
                    entries.push(old_entry);
                }
            }
        }
        (Value::Array(items), _) => items.iter_mut().for_each(|item| add_old_ports(item, path, moved)),
        (Value::Object(fields), [field, rest @ ..]) => {
            if let Some(inner) = fields.get_mut(*field) {
                add_old_ports(inner, rest, moved);
            }
        }
        _ => {}
    }
}

impl MovedPort {
    /// `entry` with the old port, if it names the new one.
    fn old_entry(&self, entry: &Value) -> Option<Value> {
        let mut old_entry = entry.clone();
        let port = if old_entry.is_object() {
            old_entry.get_mut("port")?
        } else {
            &mut old_entry
        };
        *port = if *port == self.new.number {
            json!(self.old.number)
        } else if port.as_str().and_then(|text| text.parse().ok()) == Some(self.new.number) {
            json!(self.old.number.to_string())
        } else if *port == self.new.name && self.old.is_named {
            json!(self.old.name)
        } else {
            return None;
        };
        // The start of a range is not this port alone.
        entry.get("endPort").is_none().then_some(old_entry)
    }
}
