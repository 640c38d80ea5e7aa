//! `freeze` and `unfreeze`.
//!
//! The cluster's Freeze is copied to each namespace that has a Canary, since an operator that is confined to some
//! namespaces can see no other.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use serde_json::json;
use serin_api::{
    crd,
    resources::{CLUSTER_FREEZE, CLUSTER_FREEZE_NAMESPACE},
};

use crate::{
    cluster::{Cluster, name_of, text},
    error::{Error, Result},
    output::{self, Format, Page, plain},
    view::{Freeze, if_allowed},
};

const NAMESPACE_FREEZE: &str = "namespace";
const CONCURRENCY: usize = 16;

pub(super) async fn freeze(
    cluster: &Cluster,
    all_namespaces: bool,
    reason: &str,
    format: Option<Format>,
) -> Result<()> {
    if !all_namespaces {
        create_or_update(cluster, NAMESPACE_FREEZE, reason).await?;
        return print_done(
            format,
            format!(
                "No release {} starts or advances. Rollbacks still happen.",
                cluster.scope_phrase()
            ),
        );
    }
    create_or_update(&cluster.in_namespace(CLUSTER_FREEZE_NAMESPACE), CLUSTER_FREEZE, reason).await?;
    let canaries = cluster.in_all_namespaces().list(crd::CANARY, "").await?;
    let namespaces = BTreeSet::from_iter(canaries.iter().map(|canary| text(&canary["metadata"]["namespace"])));
    let copy = async |namespace| create_or_update(&cluster.in_namespace(namespace), CLUSTER_FREEZE, reason).await;
    try_each(namespaces, copy).await?;
    print_done(
        format,
        "No release in the cluster starts or advances. Rollbacks still happen.".into(),
    )
}

pub(super) async fn unfreeze(cluster: &Cluster, all_namespaces: bool, format: Option<Format>) -> Result<()> {
    let scope = if all_namespaces {
        cluster.in_all_namespaces()
    } else {
        cluster.clone()
    };
    let all = scope.list(crd::FREEZE, "").await?;
    let (lifted, kept): (Vec<_>, Vec<_>) = all
        .iter()
        .partition(|it| (name_of(it) == CLUSTER_FREEZE) == all_namespaces);
    let lift = async |freeze: &serde_json::Value| match cluster
        .in_namespace(text(&freeze["metadata"]["namespace"]))
        .delete(crd::FREEZE, freeze)
        .await
    {
        Err(Error::Missing(_)) => Ok(()),
        deleted => deleted,
    };
    try_each(lifted.iter().copied(), lift).await?;
    if all_namespaces {
        let own = Freeze::notice(&Vec::from_iter(kept.into_iter().map(Freeze::of)));
        let message = if lifted.is_empty() {
            "The cluster had no freeze."
        } else {
            "The cluster's freeze is lifted."
        };
        return print_done(format, own.map_or(message.into(), |own| format!("{message} {own}")));
    }
    let clusters = cluster
        .in_namespace(CLUSTER_FREEZE_NAMESPACE)
        .get(crd::FREEZE, CLUSTER_FREEZE)
        .await;
    if !kept.is_empty() || if_allowed(clusters, &mut Vec::new())?.is_some() {
        return Err(Error::Failed(
            "the whole cluster is still frozen; `kubectl serin unfreeze -A` lifts that".into(),
        ));
    }
    let message = if lifted.is_empty() { "were not frozen" } else { "go on" };
    print_done(format, format!("Releases {} {message}.", cluster.scope_phrase()))
}

async fn create_or_update(cluster: &Cluster, name: &str, reason: &str) -> Result<()> {
    let kind = crd::FREEZE;
    let freeze = json!({"apiVersion": kind.api_version(), "kind": kind.name, "metadata": {"name": name}, "spec": {"reason": reason}});
    // Unlike a create, a list gives a clear error if the CRD is missing.
    match cluster.list(kind, "").await?.iter().any(|it| name_of(it) == name) {
        true if reason.is_empty() => Ok(()),
        true => cluster.patch(kind, name, &freeze).await.map(drop),
        false => cluster.create(kind, &freeze).await.map(drop),
    }
}

/// Tries them all, and then fails with the first error.
async fn try_each<T>(all: impl IntoIterator<Item = T>, work: impl AsyncFn(T) -> Result<()>) -> Result<()> {
    stream::iter(all)
        .map(|it| work(it))
        .buffered(CONCURRENCY)
        .collect::<Vec<_>>()
        .await
        .into_iter()
        .collect()
}

fn print_done(format: Option<Format>, message: String) -> Result<()> {
    output::show(format, &json!({"message": message}), |_| Page::of([plain(&message)]))
}
