//! Telling a real edit of the template from a change that only alters its digest.

use serde::{Deserialize, Serialize};
use serin_api::{Revision, SeenTarget, Template};

/// The user's template as last observed, and the revision that it counts as.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObservedRevision {
    generation: (String, i64),
    digest: Revision,
    /// The template's own revision, which is the digest that it had when it was last edited.
    revision: Revision,
    /// That, together with its config.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    with_config: Option<Revision>,
}

impl ObservedRevision {
    /// New server defaults, and webhooks that react to our own writes, change a digest but not the version.
    pub fn next(last: Option<&Self>, template: &Template) -> Self {
        let unedited = |last: &&Self| {
            let (uid, generation) = &last.generation;
            let ours = template.own_write && template.generation == (uid.clone(), generation.saturating_add(1));
            last.digest == template.digest || last.generation == template.generation || ours
        };
        let revision = last
            .filter(unedited)
            .map_or(&template.digest, |last| &last.revision)
            .clone();
        let with_config = template.config.as_ref().map(|config| revision.with(config));
        Self {
            generation: template.generation.clone(),
            digest: template.digest.clone(),
            revision,
            with_config,
        }
    }

    pub fn seen_target(&self) -> SeenTarget {
        SeenTarget {
            uid: self.generation.0.clone(),
            digest: self.digest.clone(),
            revision: self.revision().clone(),
        }
    }

    pub fn may_be_newer_than(&self, uid: &str, generation: i64) -> bool {
        self.generation.0 != uid || self.generation.1 > generation
    }

    pub fn without_generation(self) -> Self {
        Self {
            generation: (self.generation.0, 0),
            ..self
        }
    }

    /// The revision of the template alone, without its config.
    pub fn template(&self) -> &Revision {
        &self.revision
    }

    pub fn revision(&self) -> &Revision {
        self.with_config.as_ref().unwrap_or(&self.revision)
    }
}
