//! The user's Secrets, what each revision has of them, and which contents no longer work.

use std::collections::HashMap;

use serde_json::json;
use serin_api::Revision;
use serin_release::{Checksums, SecretChanges, Secrets};

pub fn checksums(contents: &[(&str, u32)]) -> Checksums {
    contents
        .iter()
        .map(|(key, content)| (key.to_string(), content.to_string()))
        .collect()
}

#[derive(Default)]
pub struct SecretStore {
    /// All of the workload's config.
    pub current: Checksums,
    /// No pod with one of these is ready.
    pub revoked: Vec<(String, String)>,
    /// The template and config of each revision.
    parts: HashMap<Revision, (Revision, Checksums)>,
}

impl SecretStore {
    pub fn digest(&self) -> Revision {
        Revision::of(&json!(self.current))
    }

    /// Notes that pods of `template` may start with the current Secrets.
    pub fn register_template(&mut self, template: &Revision) {
        self.parts.insert(
            template.with_config(&self.current),
            (template.clone(), self.current.clone()),
        );
    }

    /// Notes and names `revision` with `secrets` in place of its own.
    pub fn rotated(&mut self, revision: &Revision, secrets: &Checksums) -> Revision {
        let (template, mut config) = self.parts[revision].clone();
        config.extend(secrets.clone());
        let rotated = template.with_config(&config);
        self.parts.insert(rotated.clone(), (template, config));
        rotated
    }

    pub fn is_revoked(&self, revision: &Revision) -> bool {
        let has = |(key, content): &(String, String)| {
            self.parts
                .get(revision)
                .is_some_and(|it| it.1.get(key) == Some(content))
        };
        self.revoked.iter().any(has)
    }

    pub fn config_of(&self, revision: &Revision) -> Option<&Checksums> {
        self.parts.get(revision).map(|(_, config)| config)
    }

    pub fn observe_secrets(&self, promoted: &Revision) -> Option<Secrets> {
        let (template, config) = self.parts.get(promoted).cloned().filter(|_| !self.current.is_empty())?;
        let mut changed = self.current.clone();
        changed.retain(|key, content| config.get(key) != Some(content));
        let changes = SecretChanges::Since {
            revision: promoted.clone(),
            template,
            config,
            changed,
        };
        Some(Secrets {
            other_config: Revision::stored("none"),
            changes,
        })
    }
}
