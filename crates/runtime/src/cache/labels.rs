//! Finding objects by label, without a walk through their namespace.

use std::{collections::BTreeSet, sync::Arc};

use super::{Dependency, Indexer, Labels, dependents::StoreId};
use crate::Name;

/// For each label, the objects that [have it](Indexer::labels). An entry may outlive its object.
#[derive(Default)]
pub(super) struct LabelIndex(BTreeSet<(Dependency, Arc<Name>)>);

/// What stands for each of `labels` in the index, and for its readers.
pub(super) fn dependencies<I: Indexer>(store: StoreId, namespace: &str, labels: &Labels) -> Vec<Dependency> {
    let dependency = |label: (&String, &String)| {
        let namespace = if I::spans_namespaces(label.0) { "" } else { namespace };
        Dependency::new(store, &(namespace, label))
    };
    labels.iter().map(dependency).collect()
}

impl LabelIndex {
    /// Notes that an object's labels have changed.
    pub fn update(&mut self, name: &Name, before: &[Dependency], after: &[Dependency]) {
        let name = Arc::new(name.clone());
        for label in before {
            self.0.remove(&(*label, name.clone()));
        }
        self.0.extend(after.iter().map(|label| (*label, name.clone())));
    }

    pub fn with_all(&self, first: Dependency, rest: &[Dependency]) -> impl Iterator<Item = &Name> {
        let with_first = self
            .0
            .range((first, Arc::default())..)
            .take_while(move |(label, _)| *label == first);
        let has_rest = move |name: &&Arc<Name>| rest.iter().all(|it| self.0.contains(&(*it, Arc::clone(name))));
        with_first.map(|(_, name)| name).filter(has_rest).map(Arc::as_ref)
    }
}
