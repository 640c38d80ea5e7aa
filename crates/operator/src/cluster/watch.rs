//! One watch for each kind, folded into the cache.

use std::{pin::pin, sync::Arc};

use futures::StreamExt;
use kube::{
    Api,
    api::DynamicObject,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde_json::Value;
use serin_api::Kind;
use tokio::{sync::mpsc::UnboundedReceiver, task::JoinSet};

use super::{ApiServer, Class, Fault, client::resource};
use crate::context::Context;

/// A page is held whole while it is folded in, so its size sets the peak of memory.
const PAGE_SIZE: u32 = 50;

/// Watches each kind from the first time that the cache is asked about it.
///
/// Each watch has its own task and backoff, so a missing CRD holds up only the Canaries that need it.
pub(crate) async fn watch_on_demand(
    server: ApiServer,
    namespace: Option<String>,
    context: Arc<Context>,
    mut kinds: UnboundedReceiver<Kind>,
) {
    let mut watches = JoinSet::new();
    while let Some(kind) = kinds.recv().await {
        let api = match &namespace {
            Some(namespace) => Api::namespaced_with(server.client.clone(), namespace, &resource(kind)),
            None => Api::all_with(server.client.clone(), &resource(kind)),
        };
        watches.spawn(watch(api, kind, context.clone()));
    }
}

/// Objects arrive untyped, so that one which cannot be decoded is its own problem and not the list's.
async fn watch(api: Api<DynamicObject>, kind: Kind, context: Arc<Context>) {
    let cache = &context.cache;
    let mut events = pin!(watcher::watcher(api, watcher::Config::default().page_size(PAGE_SIZE)).default_backoff());
    let mut last_fault = None;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => cache.list_began(kind),
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                last_fault = None;
                cache.watched(kind, &json(object));
            }
            Ok(Event::Delete(object)) => cache.deleted(kind, &json(object)),
            Ok(Event::InitDone) => {
                last_fault = None;
                cache.list_ended(kind);
            }
            Err(error) => {
                let fault = sort(kind, &error);
                context.metrics.count_error(fault.class);
                if fault.class == Class::Conflict || last_fault.as_ref() == Some(&fault) {
                    tracing::debug!("watching {}: {fault}", kind.resource());
                } else {
                    tracing::warn!("watching {}: {fault}", kind.resource());
                }
                if fault.class == Class::Blocked {
                    cache.watch_blocked(kind, &fault.message);
                }
                last_fault = Some(fault);
            }
        }
    }
}

fn json(mut object: DynamicObject) -> Value {
    object.metadata.managed_fields = None;
    object.data["metadata"] = serde_json::to_value(object.metadata).unwrap_or_default();
    object.data
}

fn sort(kind: Kind, error: &watcher::Error) -> Fault {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => Fault::of(kind, error),
        WatchError(status) => Fault::of_status(kind, status),
        NoResourceVersion => Fault::retriable(error.to_string()),
    }
}
