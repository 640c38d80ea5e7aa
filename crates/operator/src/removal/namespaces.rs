//! The deletion of a namespace that holds serin's Role, or serin itself.
//!
//! The namespace controller waits five seconds before it deletes anything. After that, serin may never get to a finalizer.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde::Deserialize;
use serin_api::{Owner, PublicRelease, crd};
use serin_runtime::{ApiError, ApiServer, Call, ErrorClass, Name, Scope};
use serin_traffic::Router;
use tokio::sync::Notify;

use super::{list, remove_finalizers};
use crate::{context::Context, shard::Selection};

/// Watches each namespace that is named, or else serin's own. With a ClusterRole, the deletion of any other namespace
/// takes no rights away.
pub(crate) async fn watch_namespaces(server: ApiServer, context: Arc<Context>) -> &'static str {
    let mut names = context.cache.scope.namespaces.clone();
    if names.is_empty() {
        names.insert(server.own_namespace().to_owned());
    }
    futures::future::join_all(names.iter().map(|name| watch(&server, &context, name))).await;
    "it has no namespace to watch"
}

async fn watch(server: &ApiServer, context: &Context, name: &str) {
    let began = Notify::new();
    // The namespace that serin loses. `None` means all of them, since serin itself is being deleted.
    let affected = (name != server.own_namespace()).then(|| name.to_owned());
    let note = |is_terminating: bool| {
        if !is_terminating {
            context.terminating.lock().remove(&affected);
        } else if context.terminating.lock().insert(affected.clone()) {
            began.notify_one();
        }
    };
    let listen = async {
        let mut has_warned = false;
        loop {
            let api_error = server.watch_namespace(name, note).await.err();
            let is_refused = api_error
                .as_ref()
                .is_some_and(|api_error| api_error.class == ErrorClass::Blocked);
            if let Some(api_error) = api_error {
                note(false);
                if is_refused && !has_warned {
                    has_warned = true;
                    tracing::warn!(
                        "a deletion of namespace {name} may be held up, since it cannot be watched: {api_error}"
                    );
                }
            }
            tokio::time::sleep(Duration::from_secs(if is_refused { 30 } else { 1 })).await;
        }
    };
    let act = async {
        loop {
            began.notified().await;
            tracing::info!("namespace {name} is being deleted, so serin takes its finalizers off while it can");
            let scope = match &affected {
                Some(affected) => Scope {
                    namespaces: BTreeSet::from([affected.clone()]),
                },
                None => context.cache.scope.clone(),
            };
            let selection = Selection {
                scope,
                shard: context.shard.clone(),
            };
            let (removed, deleted) = tokio::join!(
                remove_finalizers(server, &selection),
                delete_outside_routes(server, context, name)
            );
            if let Err(api_error) = removed.and(deleted) {
                tracing::warn!("the deletion of namespace {name} may be held up, or leave routes behind: {api_error}");
            }
        }
    };
    tokio::join!(listen, act);
}

/// Deletes the routes of its Canaries that are outside the namespace, and so will not go with it.
async fn delete_outside_routes(server: &ApiServer, context: &Context, namespace: &str) -> Result<(), ApiError> {
    for (name, cached) in context.cache.find(crd::CANARY, namespace, |_, _| true) {
        let Some(canary) = cached.view.compact().map(|it| it.parse()) else {
            continue;
        };
        let release = PublicRelease::deserialize(&canary["status"]["release"]).ok();
        let provider = release.map(|release| release.binding.provider);
        let owner = Owner {
            namespace: namespace.into(),
            name: name.name.into(),
            uid: String::new(),
            by_label: true,
        };
        for kind in provider.map(Router::kinds_of).unwrap_or_default() {
            if !context.routers.needs_finalizer(*kind) {
                continue;
            }
            for route in list(server, *kind, Some(namespace.into()), owner.selector()).await? {
                if let Some(name) = Name::of(&route)
                    && owner.owns(&route)
                {
                    context
                        .handle
                        .cluster
                        .call(Call::guarded_delete(name.at(*kind), &route))
                        .await?;
                }
            }
        }
    }
    Ok(())
}
