//! The namespaces that one controller looks after, and the watches that cover them.

use std::collections::BTreeSet;

use serin_object::Kind;

/// A set of namespaces.
#[derive(Clone, Debug, Default)]
pub struct Scope {
    /// If this is empty, all of them.
    pub namespaces: BTreeSet<String>,
}

/// What one watch covers. Each watch has its own order of events, and fails apart from the others.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WatchKey {
    /// The kind that is watched.
    pub kind: Kind,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
}

impl Scope {
    /// The watches that together cover `kind`.
    pub fn watch_keys(&self, kind: Kind) -> impl Iterator<Item = WatchKey> + use<> {
        let namespaces = if self.has_one_watch(kind) {
            vec![None]
        } else {
            self.namespaces.iter().cloned().map(Some).collect()
        };
        namespaces
            .into_iter()
            .map(move |namespace| WatchKey { kind, namespace })
    }

    /// The watch that covers the objects of `kind` in `namespace`.
    pub fn watch_key(&self, kind: Kind, namespace: &str) -> WatchKey {
        let namespace = if self.has_one_watch(kind) {
            None
        } else {
            Some(namespace.to_owned())
        };
        WatchKey { kind, namespace }
    }

    /// Whether `namespace` is one of them.
    pub fn covers(&self, namespace: &str) -> bool {
        self.namespaces.is_empty() || self.namespaces.contains(namespace)
    }

    fn has_one_watch(&self, kind: Kind) -> bool {
        self.namespaces.is_empty() || !kind.namespaced
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_scoped_kind_has_one_watch_however_many_namespaces_there_are() {
        let scope = Scope {
            namespaces: ["a".into(), "b".into()].into(),
        };
        assert_eq!(
            Vec::from_iter(scope.watch_keys(Kind::NAMESPACE)),
            [scope.watch_key(Kind::NAMESPACE, "a")]
        );
        assert_eq!(
            Vec::from_iter(scope.watch_keys(Kind::POD)),
            ["a", "b"].map(|it| scope.watch_key(Kind::POD, it))
        );
    }
}
