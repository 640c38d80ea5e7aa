//! The one change that the operator cannot see: config that is edited and put back before it has looked.
//!
//! The canary's pods read the user's own ConfigMap, so any that start in between run the other content.

use serin_api::Kind;

use crate::model::{
    objects::{CONFIG_NAME, text},
    storage::Change,
};

#[derive(Default)]
pub(super) struct UnseenConfigEdits {
    /// The ConfigMap's contents since the status last recorded a revision.
    unnoticed: Vec<String>,
    /// Each content that the operator never saw, with the content that it believed was there.
    mistaken: Vec<(String, String)>,
}

impl UnseenConfigEdits {
    pub fn observe(&mut self, change: &Change) {
        let revision = "/status/release/state/sighting/withConfig";
        if matches!(change.kind, Kind::CONFIG_MAP | Kind::SECRET) && change.name == CONFIG_NAME {
            let content = text(&change.object["data"]["content"]).to_owned();
            let between = self.unnoticed.iter().skip_while(|earlier| **earlier != content).skip(1);
            self.mistaken
                .extend(between.map(|unseen| (unseen.clone(), content.clone())));
            self.unnoticed.push(content);
        } else if change.before.as_ref().and_then(|it| it.pointer(revision)) != change.object.pointer(revision) {
            self.unnoticed.drain(..self.unnoticed.len().saturating_sub(1));
        }
    }

    /// The contents that pods may have run while the operator believed that they ran `content`.
    pub fn mistaken_for<'a>(&'a self, content: &'a str) -> impl Iterator<Item = &'a String> {
        self.mistaken
            .iter()
            .filter(move |(_, believed)| believed == content)
            .map(|(unseen, _)| unseen)
    }
}
