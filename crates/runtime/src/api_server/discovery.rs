//! Asking the API server at which version it serves a kind.

use std::{collections::BTreeMap, sync::PoisonError};

use serde_json::Value;
use serin_object::{Kind, items};

use super::ApiServer;
use crate::ApiError;

/// One round of questions, in which each discovery document is read at most once.
pub(crate) struct Discovery<'a> {
    server: &'a ApiServer,
    /// By whether it is the remote mesh's, and by path.
    read: BTreeMap<(bool, String), Result<Value, ApiError>>,
}

impl ApiServer {
    /// `kind` at the version that the cluster was last found to serve.
    pub(crate) fn last_served(&self, kind: Kind) -> Kind {
        let versions = self.versions.lock().unwrap_or_else(PoisonError::into_inner);
        Kind {
            version: versions.get(&kind).unwrap_or(&kind.version),
            ..kind
        }
    }
}

impl<'a> Discovery<'a> {
    pub fn new(server: &'a ApiServer) -> Self {
        Self {
            server,
            read: BTreeMap::new(),
        }
    }

    /// `kind` at the first of its versions that is served, or `None` if none is. The server remembers the version.
    pub async fn served(&mut self, kind: Kind) -> Result<Option<Kind>, ApiError> {
        // The core group is always served, and is not under `/apis`.
        if kind.group.is_empty() {
            return Ok(Some(kind));
        }
        let groups = self.get(kind, "apis".to_owned()).await?;
        for version in [kind.version].into_iter().chain(kind.fallbacks.iter().copied()) {
            let name = format!("{}/{version}", kind.group);
            if !items(&groups["groups"])
                .flat_map(|it| items(&it["versions"]))
                .any(|it| it["groupVersion"] == name)
            {
                continue;
            }
            let resources = self.get(kind, format!("apis/{name}")).await?;
            if items(&resources["resources"]).any(|resource| resource["name"] == kind.plural) {
                self.remember(kind, version);
                return Ok(Some(Kind { version, ..kind }));
            }
        }
        Ok(None)
    }

    fn remember(&self, kind: Kind, version: &'static str) {
        let mut versions = self.server.versions.lock().unwrap_or_else(PoisonError::into_inner);
        if versions.insert(kind, version).unwrap_or(kind.version) != version {
            tracing::info!(
                "{} is served as {version}, and not as {}",
                kind.resource(),
                kind.version
            );
        }
    }

    async fn get(&mut self, kind: Kind, path: String) -> Result<Value, ApiError> {
        let key = (kind.in_mesh && self.server.has_remote_mesh, path);
        if let Some(document) = self.read.get(&key) {
            return document.clone();
        }
        // A 404 here comes from a proxy, or from a server that is starting. It says nothing about the kind.
        let document = self.server.document(kind, &key.1).await.map_err(|error| match error {
            error if error == ApiError::not_served(kind) => ApiError::retriable(format!("/{} was not found", key.1)),
            error => error,
        });
        self.read.insert(key, document.clone());
        document
    }
}
