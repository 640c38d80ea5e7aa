//! One Canary's access to the cache.

use std::ops::{Deref, DerefMut};

use serin_api::{Kind, LabelMap};
use serin_runtime::{Name, cache::Unknown};
use serin_traffic::{IN_ANY_NAMESPACE, Lookup};

use super::{Cached, View, Views};

/// The runtime's reader, and serin's own queries. Any change to a result wakes the Canary.
pub(crate) struct Reader<'a> {
    reader: serin_runtime::cache::Reader<'a, Views>,
    /// The Canary's.
    pub(super) namespace: &'a str,
}

impl<'a> Deref for Reader<'a> {
    type Target = serin_runtime::cache::Reader<'a, Views>;

    fn deref(&self) -> &Self::Target {
        &self.reader
    }
}

impl DerefMut for Reader<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.reader
    }
}

impl<'a> Reader<'a> {
    pub(super) fn new(reader: serin_runtime::cache::Reader<'a, Views>, namespace: &'a str) -> Self {
        Self { reader, namespace }
    }

    /// The objects in the Canary's namespace, or in none, that are indexed under all of `labels`.
    pub fn with_labels(&mut self, kind: Kind, labels: &LabelMap) -> Result<Vec<(Name, Cached)>, Unknown> {
        self.reader.with_labels(kind, self.namespace, labels)
    }

    /// The answer to a router's `lookup`.
    pub fn look_up(&mut self, Lookup { kind, key, namespace }: &Lookup) -> Result<Vec<(Name, Cached)>, Unknown> {
        let labels = View::lookup_index_label(key);
        if key.starts_with(IN_ANY_NAMESPACE) {
            match self.in_any_namespace(*kind, &labels) {
                // Routes in other namespaces are read only to find conflicts, and a rollback must not wait for their
                // list.
                Err(_) if self.is_urgent() => {}
                found => return found,
            }
        }
        let namespace = namespace.unwrap_or(self.namespace);
        self.reader.namespace(*kind, namespace)?;
        self.reader.with_labels(*kind, namespace, &labels)
    }

    fn in_any_namespace(&mut self, kind: Kind, labels: &LabelMap) -> Result<Vec<(Name, Cached)>, Unknown> {
        let mut found = Vec::new();
        for watch_key in self.cache().scope.watch_keys(kind) {
            found.extend(
                self.reader
                    .with_labels(kind, &watch_key.namespace.unwrap_or_default(), labels)?,
            );
        }
        Ok(found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serin_runtime::WatchKey;

    use super::*;
    use crate::{cache::for_test, queue_key::QueueKey};

    #[test]
    fn a_route_for_the_same_host_is_found_in_another_namespace_and_wakes_the_canary() {
        let (cache, mut wakes) = for_test();
        let (canary, mut read) = (Name::new("shop", "web"), Vec::new());
        let rules = json!([{"host": "shop.example.com", "http": {"paths": [{"path": "/"}]}}]);
        let ingress = json!({"metadata": {"namespace": "blog", "name": "a"}, "spec": {"rules": rules}});
        let mut keys = serin_traffic::lookup_keys(Kind::INGRESS, || ingress.clone()).into_iter();
        let key = keys.find(|key| key.ends_with("shop.example.com")).unwrap();
        let lookup = Lookup {
            kind: Kind::INGRESS,
            key,
            namespace: None,
        };
        cache.list_ended(
            &WatchKey {
                kind: Kind::INGRESS,
                namespace: None,
            },
            None,
        );
        assert!(cache.reader(&canary, &mut read).look_up(&lookup).unwrap().is_empty());

        cache.watched(Kind::INGRESS, &ingress);
        assert_eq!(wakes.take(), [QueueKey::from(&canary)]);
        assert_eq!(
            cache.reader(&canary, &mut read).look_up(&lookup).unwrap()[0].0,
            Name::new("blog", "a")
        );
    }
}
