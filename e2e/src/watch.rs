//! Watches that decode only the fields that their caller reads, since they share processors with what is measured.

use std::{borrow::Cow, fmt::Debug, pin::pin, time::Duration};

use anyhow::Result;
use futures::StreamExt;
use kube::{
    Resource,
    api::{ApiResource, ListParams, ObjectMeta, WatchEvent, WatchParams},
    core::DynamicResourceScope,
    runtime::{WatchStreamExt, watcher},
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};

use crate::api::{Api, Kind};

const RETRY: Duration = Duration::from_secs(1);

/// As much of a spec or a status as a caller reads.
pub trait Part: DeserializeOwned + Clone + Debug + Send + 'static {}

impl<T: DeserializeOwned + Clone + Debug + Send + 'static> Part for T {}

/// An object, with a part of its spec and of its status.
#[derive(Clone, Debug, Deserialize)]
pub struct Object<Spec, Status> {
    /// Only its name, namespace, generation and version.
    #[serde(deserialize_with = "brief_metadata")]
    pub metadata: ObjectMeta,
    /// Its spec.
    pub spec: Option<Spec>,
    /// Its status.
    pub status: Option<Status>,
}

impl Api {
    /// Shows `on_change` each object of `kind` in all namespaces, and then each change but deletions, for ever.
    ///
    /// Errors are expected while the API server restarts, and are not reported.
    pub async fn follow<A: Part, B: Part>(self, kind: Kind<'_>, mut on_change: impl FnMut(Object<A, B>)) {
        let mut objects = pin!(watcher(self.everywhere(kind), watcher::Config::default()).applied_objects());
        while let Some(object) = objects.next().await {
            match object {
                Ok(object) => on_change(object),
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    /// Returns a task that shows `on_change` each update to `kind` from now on. It lists nothing, and ends with its one
    /// watch, after some minutes.
    pub async fn follow_updates<A: Part, B: Part, F: FnMut(Object<A, B>)>(
        &self,
        kind: Kind<'_>,
        mut on_change: F,
    ) -> Result<impl Future<Output = ()> + use<A, B, F>> {
        let api = self.everywhere::<A, B>(kind);
        let version = api
            .list(&ListParams::default().limit(1))
            .await?
            .metadata
            .resource_version;
        let events = api.watch(&WatchParams::default(), &version.unwrap_or_default()).await?;
        Ok(events.for_each(move |event| {
            if let Ok(WatchEvent::Modified(object)) = event {
                on_change(object);
            }
            std::future::ready(())
        }))
    }

    fn everywhere<A: Part, B: Part>(&self, kind: Kind) -> kube::Api<Object<A, B>> {
        kube::Api::all_with(self.client.clone(), &kind.resource())
    }
}

fn brief_metadata<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Brief {
        name: Option<String>,
        namespace: Option<String>,
        generation: Option<i64>,
        resource_version: Option<String>,
    }

    let brief = Brief::deserialize(deserializer)?;
    Ok(ObjectMeta {
        name: brief.name,
        namespace: brief.namespace,
        generation: brief.generation,
        resource_version: brief.resource_version,
        ..ObjectMeta::default()
    })
}

impl<Spec, Status> Resource for Object<Spec, Status> {
    type DynamicType = ApiResource;
    type Scope = DynamicResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}
