//! List and watch, decoding only the few fields that the stand-ins read: they share processors with the subject.

use std::{pin::pin, time::Duration};

use anyhow::{Result, ensure};
use futures::{AsyncBufReadExt, TryStreamExt};
use kube::Client;
use serde::{Deserialize, de::DeserializeOwned};

use super::requests;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub generation: u64,
    resource_version: String,
    #[serde(rename = "continue")]
    next_page: String,
}

/// An object with as much of its spec and status as the caller cares for.
#[derive(Deserialize)]
pub struct Object<Spec, Status> {
    pub metadata: Metadata,
    pub spec: Option<Spec>,
    pub status: Option<Status>,
}

#[derive(Deserialize)]
struct List<T> {
    metadata: Metadata,
    items: Vec<T>,
}

#[derive(Deserialize)]
struct Event<T> {
    #[serde(rename = "type")]
    kind: String,
    object: T,
}

/// One resource in all namespaces.
pub struct Watch {
    client: Client,
    path: String,
    /// Where to resume, or empty if a list is due.
    version: String,
}

impl Watch {
    /// Will show what exists, and then every change.
    pub fn everything(client: Client, (group, resource): (&str, &str)) -> Self {
        Self {
            client,
            path: format!("/{group}/{resource}"),
            version: String::new(),
        }
    }

    /// Will show the changes from now on.
    pub async fn changes(client: Client, kind: (&str, &str)) -> Result<Self> {
        let watch = Self::everything(client, kind);
        let page = requests::text(&watch.client, &format!("{}?limit=1", watch.path)).await?;
        let page: List<serde::de::IgnoredAny> = serde_json::from_str(&page)?;
        Ok(Self {
            version: page.metadata.resource_version,
            ..watch
        })
    }

    /// Runs for ever. Errors are expected while the API server restarts; any that last show as a missed deadline.
    pub async fn run<A: DeserializeOwned, B: DeserializeOwned>(mut self, mut on_change: impl FnMut(Object<A, B>)) {
        loop {
            let listed = if self.version.is_empty() {
                self.list(&mut on_change).await
            } else {
                Ok(())
            };
            if listed.is_err() || self.watch(&mut on_change).await.is_err() {
                self.version.clear();
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    async fn list<T: DeserializeOwned>(&mut self, on_change: &mut impl FnMut(T)) -> Result<()> {
        let mut next = String::new();
        loop {
            let page = requests::text(&self.client, &format!("{}?limit=500&continue={next}", self.path)).await?;
            let List { metadata, items } = serde_json::from_str::<List<T>>(&page)?;
            items.into_iter().for_each(&mut *on_change);
            if metadata.next_page.is_empty() {
                self.version = metadata.resource_version;
                return Ok(());
            }
            next = metadata.next_page;
        }
    }

    async fn watch<A: DeserializeOwned, B: DeserializeOwned>(
        &mut self,
        on_change: &mut impl FnMut(Object<A, B>),
    ) -> Result<()> {
        let request = http::Request::get(format!("{}?watch=true&resourceVersion={}", self.path, self.version));
        let mut lines = pin!(self.client.request_stream(request.body(Vec::new())?).await?.lines());
        while let Some(line) = lines.try_next().await? {
            let Event { kind, object } = serde_json::from_str::<Event<Object<A, B>>>(&line)?;
            ensure!(kind != "ERROR", "the watch has expired");
            self.version.clone_from(&object.metadata.resource_version);
            if kind != "DELETED" {
                on_change(object);
            }
        }
        Ok(())
    }
}
