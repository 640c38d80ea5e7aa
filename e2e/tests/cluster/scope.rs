//! Operators that look after only some of the cluster: `--watch-label-selector` and `--namespace`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{kind, text},
    config::config_map,
    fixtures::{self, App, WEB},
    operator::Operator,
    receiver::{Receiver, Reply},
    wait,
};

use crate::{election::LEASE, runner::ensure_eq};

fn in_shard(shard: &str, mut canary: Value) -> Value {
    canary["metadata"]["labels"] = json!({"shard": shard});
    canary
}

/// The apps whose objects `operator` has written.
fn apps_written(site: &Site, operator: &Operator, since: Timestamp) -> Result<BTreeSet<String>> {
    let calls = site
        .cluster
        .audit
        .calls(|call| call.user == operator.user && call.is_write() && call.at > since)?;
    let writes = calls
        .iter()
        .filter(|call| !matches!(call.resource.as_str(), "leases" | "events"));
    Ok(writes
        .filter_map(|call| call.name.split('-').next())
        .map(Into::into)
        .collect())
}

pub async fn shards_lead_at_once_and_a_relabelled_release_moves_between_them(site: &mut Site) -> Result<()> {
    let only = |app: &str| BTreeSet::from([app.to_owned()]);
    site.operator.enable_leader_election();
    let mut other = site.operator.another_instance(&site.cluster);
    site.operator.set(json!({"watchLabelSelector": "shard=a"}));
    other.set(json!({"watchLabelSelector": "shard in (b,c)"}));
    site.operator.start().await?;
    other.start().await?;

    let hooks = Receiver::start().await?;
    hooks.set("confirm-promotion", Reply::No);
    let gated = fixtures::one_step(json!({"analysis": {"webhooks": hooks.hooks(&["confirm-promotion"])}}))?;
    site.add_neighbour("shop", in_shard("b", fixtures::one_step(json!({}))?))
        .await?;
    site.add_neighbour("stray", fixtures::one_step(json!({}))?).await?;
    site.deploy(&App::version("v1")).await?;
    site.apply(&in_shard("a", gated)).await?;
    site.finish_initialization().await?;
    site.neighbour_is("shop", "Initialized").await?;
    site.release(&App::version("v2")).await?;
    site.phase("WaitingPromotion").await?;
    ensure_eq!(apps_written(site, &site.operator, Timestamp::MIN)?, only(WEB));
    ensure_eq!(apps_written(site, &other, Timestamp::MIN)?, only("shop"));
    let leases = site.api.list(kind::LEASE, "").await?;
    let is_a_held_shard = |lease: &Value| {
        text(&lease["metadata"]["name"]).starts_with(&format!("{LEASE}-"))
            && !text(&lease["spec"]["holderIdentity"]).is_empty()
    };
    ensure!(leases.len() == 2 && leases.iter().all(is_a_held_shard), "{leases:?}");

    // First to no shard at all. To the old one that looks much like a deletion, after which it would unpause the target.
    site.api.patch(kind::CANARY, WEB, in_shard("none", json!({}))).await?;
    let has_let_go = async || Ok(!site.operator.get("/metrics").await?.contains("name=\"web\""));
    wait::until("the old shard to let go", has_let_go).await?;
    let let_go = Timestamp::now();
    site.serve_for(2).await?;
    ensure_eq!(site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["paused"], true);

    site.api.patch(kind::CANARY, WEB, in_shard("c", json!({}))).await?;
    hooks.set("confirm-promotion", Reply::Yes);
    site.ends_in("Succeeded").await?;
    site.rests_on("v2").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 50, 0]);
    ensure_eq!(apps_written(site, &site.operator, let_go)?, BTreeSet::new());
    ensure!(
        apps_written(site, &other, let_go)?.contains(WEB),
        "the new shard wrote nothing"
    );
    ensure_eq!(site.api.get(kind::CANARY, "stray").await?["status"], Value::Null);
    Ok(())
}

pub async fn several_namespaces_need_no_rights_outside_them(site: &mut Site) -> Result<()> {
    let mut others = Vec::new();
    for suffix in ["listed", "repeated", "lease"] {
        let other = Site::open(&site.cluster, &format!("{}-{suffix}", site.name)).await?;
        other.add_neighbour("shop", fixtures::one_step(json!({}))?).await?;
        others.push(other);
    }
    let outcome = serves_only_its_namespaces(site, &others).await;
    for other in others {
        other.close().await?;
    }
    outcome
}

async fn serves_only_its_namespaces(site: &mut Site, others: &[Site]) -> Result<()> {
    let [listed, repeated, of_lease] = others else {
        anyhow::bail!("three more sites are needed")
    };
    let (user, own) = (site.operator.user.clone(), site.name.clone());
    let watched = [own.as_str(), &listed.name, &repeated.name];
    site.operator.release_namespace = of_lease.name.clone();
    site.operator.set(json!({"namespace": watched, "rbac": null}));
    site.operator.enable_leader_election();

    // With config, which is watched only from its first use.
    site.api.apply(&config_map("settings", "mode", "a")).await?;
    site.initialized_as(&App::version("v1").config_map("settings"), json!({}))
        .await?;
    site.release(&App::version("v2").config_map("settings")).await?;
    for other in [listed, repeated] {
        other.neighbour_is("shop", "Initialized").await?;
        other.release_neighbour("shop").await?;
    }
    site.runs_to("Succeeded").await?;
    for other in [listed, repeated] {
        other.neighbour_is("shop", "Succeeded").await?;
    }

    let calls = site
        .cluster
        .audit
        .calls(|call| call.user == user && !call.resource.starts_with("selfsubject"))?;
    let refused: Vec<_> = calls
        .iter()
        .filter(|call| call.code == 403)
        .map(|call| &call.uri)
        .collect();
    ensure!(refused.is_empty(), "it lacked the right to {refused:?}");
    let namespaces_called = |of_leases: bool| {
        let calls = calls
            .iter()
            .filter(|call| !call.resource.is_empty() && (call.resource == "leases") == of_leases);
        calls.map(|call| call.namespace.as_str()).collect::<BTreeSet<_>>()
    };
    ensure_eq!(namespaces_called(false), BTreeSet::from(watched));
    ensure_eq!(namespaces_called(true), BTreeSet::from([of_lease.name.as_str()]));
    site.rests_on("v2").await
}
