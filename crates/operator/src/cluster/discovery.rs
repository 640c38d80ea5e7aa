//! Which of the optional kinds of policy the cluster serves. One that it lacks has no watch, and costs no call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde_json::Value;
use serin_api::{Kind, items};
use serin_workload::protections::policy_kinds;
use tokio::sync::{Notify, watch};

use super::{ApiError, ApiServer, ErrorClass, Permit, Priority, WatchKey, object::Object};
use crate::context::Context;

/// A kind is in discovery a moment after its CRD says that it is served. This also spaces out the questions.
const SETTLE: Duration = Duration::from_secs(1);

/// `kubectl apply` repeats the whole of a CRD in its metadata.
const CRD_PAGE_SIZE: u32 = 10;

/// Discovery that fails this many times in a row is reported on the Canaries that wait for it.
const PATIENCE: u32 = 3;

/// Whether each kind is served, or why that cannot be told. One that is left out has yet to be asked about.
pub(super) type Served = BTreeMap<Kind, Result<bool, String>>;

pub(super) fn optional_kinds() -> impl Iterator<Item = Kind> {
    policy_kinds().filter(|it| it.is_optional).map(|it| it.kind).chain(serin_traffic::optional_kinds())
}

/// Keeps `served` up to date. Where CRDs cannot be watched, it asks again whenever a Canary starts on something.
pub(super) async fn discover(server: ApiServer, context: Arc<Context>, served: watch::Sender<Served>) {
    let changed = Notify::new();
    let prompt = async {
        if context.cache.scope.namespaces.is_empty() && !server.has_remote_mesh {
            watch_crds(&server, &changed).await;
        }
        loop {
            context.rediscover.notified().await;
            changed.notify_one();
        }
    };
    let ask = async {
        loop {
            survey(&server, &context, &served).await;
            changed.notified().await;
            tokio::time::sleep(SETTLE).await;
        }
    };
    tokio::select! { () = prompt => {}, () = ask => {} }
}

/// Returns only if serin may not watch them.
async fn watch_crds(server: &ApiServer, changed: &Notify) {
    let api: Api<Object<true>> = Api::all_with(server.client_for(Kind::CRD), &Kind::CRD);
    let config = watcher::Config::default().page_size(CRD_PAGE_SIZE);
    let mut events = Box::pin(watcher::watcher(api, config).default_backoff());
    let is_optional = |crd: &Object<true>| optional_kinds().any(|kind| crd.json["metadata"]["name"] == kind.resource());
    let mut has_worked = false;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Apply(crd) | Event::Delete(crd)) if is_optional(&crd) => changed.notify_one(),
            Ok(Event::InitDone) => {
                has_worked = true;
                changed.notify_one();
            }
            Err(error) if !has_worked && super::watch::sort(Kind::CRD, &error).class == ErrorClass::Blocked => return,
            _ => {}
        }
    }
}

/// Asks until every kind has an answer. An earlier answer stands through an outage.
async fn survey(server: &ApiServer, context: &Context, served: &watch::Sender<Served>) {
    for failures in 1.. {
        let mut documents = Documents { server, context, read: BTreeMap::new() };
        let mut is_complete = true;
        for kind in optional_kinds() {
            match documents.serves(kind).await {
                Ok(is_served) => served.send_modify(|all| drop(all.insert(kind, Ok(is_served)))),
                Err(api_error) => {
                    is_complete = false;
                    let reason = format!("it is not known whether the cluster has {}: {api_error}", kind.resource());
                    if failures >= PATIENCE {
                        served.send_modify(|all| _ = all.entry(kind).or_insert(Err(reason)));
                    }
                }
            }
        }
        if is_complete {
            return;
        }
        tokio::time::sleep(crate::backoff::doubled(SETTLE / 4, failures, SETTLE * 30)).await;
    }
}

/// The discovery documents of one survey, each read at most once.
struct Documents<'a> {
    server: &'a ApiServer,
    context: &'a Context,
    /// By whether it is the other cluster's, and by path.
    read: BTreeMap<(bool, String), Result<Value, ApiError>>,
}

impl Documents<'_> {
    async fn serves(&mut self, kind: Kind) -> Result<bool, ApiError> {
        let groups = self.get(kind, "apis".to_owned()).await?;
        for version in [kind.version].iter().chain(kind.fallbacks) {
            let name = format!("{}/{version}", kind.group);
            if !items(&groups["groups"]).flat_map(|it| items(&it["versions"])).any(|it| it["groupVersion"] == name) {
                continue;
            }
            let resources = self.get(kind, format!("apis/{name}")).await?;
            if items(&resources["resources"]).any(|resource| resource["name"] == kind.plural) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn get(&mut self, kind: Kind, path: String) -> Result<Value, ApiError> {
        let key = (kind.in_mesh && self.server.has_remote_mesh, path);
        if let Some(document) = self.read.get(&key) {
            return document.clone();
        }
        Permit::waiting(Priority::Fresh).acquire(&self.context.rate_limiter).await;
        let document = self.server.document(kind, &key.1).await;
        self.read.insert(key, document.clone());
        document
    }
}

/// Watches `watch_key` for as long as its kind is served. At other times it has no objects.
pub(super) async fn watch_if_served(
    server: ApiServer,
    watch_key: WatchKey,
    context: Arc<Context>,
    mut served: watch::Receiver<Served>,
) {
    let (cache, mut last) = (&context.cache, None);
    let mut change = async |from: &Option<Result<bool, String>>| {
        let all = served.wait_for(|all| all.get(&watch_key.kind) != from.as_ref()).await.ok()?;
        all.get(&watch_key.kind).cloned()
    };
    loop {
        let next = tokio::select! {
            next = change(&last) => next,
            () = super::watch::watch::<false>(server.clone(), watch_key.clone(), context.clone()), if last == Some(Ok(true)) => None,
        };
        let Some(next) = next else { return };
        if next == Ok(false) {
            cache.list_began(&watch_key);
            cache.list_ended(&watch_key);
        }
        cache.watch_broken(&watch_key, next.clone().err());
        last = Some(next);
    }
}
