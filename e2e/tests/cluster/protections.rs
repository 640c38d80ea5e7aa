//! Budgets and policies that select the target's pods. No network plugin or mesh runs here, so only budgets are enforced.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    audit::Call,
    cluster::{API_SERVER, crds, kubectl, shell},
    fixtures::{self, App, PRIMARY, WEB},
    wait,
};

use crate::runner::{Test, ensure_eq, tests};

const BUDGET: Kind = Kind("policy/v1", "PodDisruptionBudget");
const NETWORK: Kind = Kind("networking.k8s.io/v1", "NetworkPolicy");
const MONITOR: Kind = Kind("monitoring.coreos.com/v1", "PodMonitor");
const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "Role");

pub fn table() -> impl Iterator<Item = Test> {
    use crate::protections;
    let low_cost = tests![
        protections::they_hold_from_before_the_first_pod_until_the_primary_is_gone,
        protections::what_cannot_be_copied_is_refused_before_anything_changes,
        protections::an_upgrade_isolates_no_primary_and_needs_no_new_permission,
    ];
    let alone = tests![protections::other_namespaces_and_later_crds_are_noticed];
    low_cost.map(Test::low_cost).into_iter().chain(alone.map(Test::alone))
}

fn object(Kind(api_version, kind): Kind, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn app(value: &str) -> Value {
    json!({"matchLabels": {"app": value}})
}

fn any_of(values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": "app", "operator": "In", "values": values}]})
}

fn budget(name: &str, selector: Value) -> Value {
    object(BUDGET, name, json!({"minAvailable": 2, "selector": selector}))
}

fn policy(name: &str, subject: &str, peer: Value) -> Value {
    object(
        NETWORK,
        name,
        json!({"podSelector": app(subject), "ingress": [{"from": [peer]}]}),
    )
}

/// Applies a target of three pods, and a Canary with `spec` merged into its own.
async fn add_canary(site: &mut Site, spec: Value) -> Result<()> {
    let mut target = fixtures::deployment_named(WEB, &App::version("v1"))?;
    target["spec"]["replicas"] = 3.into();
    site.api.apply(&target).await?;
    site.apply(&fixtures::one_step(spec)?).await.map(drop)
}

async fn exists(site: &Site, kind: Kind<'_>, name: &str) -> Result<Value> {
    site.api.wait_for(kind, name, "to exist", |it| !it.is_null()).await
}

async fn gone(site: &Site, kind: Kind<'_>, name: &str) -> Result<()> {
    site.api
        .wait_for(kind, name, "to be gone", Value::is_null)
        .await
        .map(drop)
}

/// The index of the first such successful call among all of the operator's calls.
fn call_index(site: &Site, verb: &str, resource: &str, name: &str) -> Result<usize> {
    let is_it = |call: &Call| call.verb == verb && call.is(resource, name) && call.code < 300;
    site.operator_calls()?
        .iter()
        .position(|call| is_it(call))
        .with_context(|| format!("no {verb} of {name}"))
}

/// Asks to evict every pod of the primary at once, and returns how many were evicted.
async fn evict_all(site: &Site) -> Result<usize> {
    let evict = async |pod: &Value| {
        let name = text(&pod["metadata"]["name"]);
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
        let path = format!("/api/v1/namespaces/{}/pods/{name}/eviction", site.name);
        match shell(&format!("echo '{eviction}' | kubectl create --raw {path} -f -")).await {
            Ok(_) => Ok(1),
            Err(error) if error.to_string().contains("would violate the pod's disruption budget") => Ok(0),
            Err(error) => Err(error),
        }
    };
    let pods = site.api.list(kind::POD, &format!("app={PRIMARY}")).await?;
    ensure_eq!(pods.len(), 3);
    Ok(try_join_all(pods.iter().map(evict)).await?.into_iter().sum())
}

pub async fn they_hold_from_before_the_first_pod_until_the_primary_is_gone(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.api.apply(&budget("keep", app(WEB))).await?;
    site.api
        .apply(&policy("front", WEB, json!({"podSelector": app("proxy")})))
        .await?;
    site.api
        .apply(&policy("db", "db", json!({"podSelector": app(WEB)})))
        .await?;
    add_canary(site, json!({"revertOnDeletion": true})).await?;
    ensure!(site.phase("Initialized").await?.is("Protected"));
    ensure!(
        site.statuses(WEB)?.iter().all(|status| !status.is("Blocked")),
        "it was blocked on the way"
    );
    let made = call_index(site, "create", "deployments", PRIMARY)?;
    ensure!(call_index(site, "create", "poddisruptionbudgets", "keep-web-primary")? < made);
    ensure!(call_index(site, "create", "networkpolicies", "front-web-primary")? < made);
    ensure!(call_index(site, "create", "networkpolicies", "db-web-primary-peer")? < made);

    site.api
        .wait_for(BUDGET, "keep-web-primary", "to be counted", |it| {
            it["status"]["currentHealthy"] == 3
        })
        .await?;
    // A replacement that became ready would earn another eviction.
    let no_new_pods = site.deny_writes("pods", "").await?;
    ensure_eq!(evict_all(site).await?, 1);
    no_new_pods.remove().await?;

    let peer = json!({"podSelector": app("gateway")});
    site.api.apply(&policy("front", WEB, peer.clone())).await?;
    site.api
        .wait_for(NETWORK, "front-web-primary", "to follow", |it| {
            it["spec"]["ingress"][0]["from"][0] == peer
        })
        .await?;
    site.api.delete(NETWORK, "front-web-primary").await?;
    ensure_eq!(
        exists(site, NETWORK, "front-web-primary").await?["spec"]["podSelector"],
        app(PRIMARY)
    );
    site.api.apply(&budget("mine", app(PRIMARY))).await?;
    gone(site, BUDGET, "keep-web-primary").await?;

    site.operator.terminate().await?;
    site.api.delete(NETWORK, "db").await?;
    gone(site, NETWORK, "db-web-primary-peer").await?;
    site.operator.start().await?;

    site.api.delete(kind::CANARY, WEB).await?;
    gone(site, kind::CANARY, WEB).await?;
    let ended = call_index(site, "delete", "deployments", PRIMARY)?;
    ensure!(ended < call_index(site, "delete", "networkpolicies", "front-web-primary")?);
    ensure_eq!(site.api.list(NETWORK, "").await?.len(), 1);
    Ok(())
}

pub async fn what_cannot_be_copied_is_refused_before_anything_changes(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    let mut other = fixtures::deployment_named("api", &App::version("v1"))?;
    other["spec"]["replicas"] = 0.into();
    site.api.apply(&other).await?;
    site.api.apply(&budget("both", any_of(&[WEB, "api"]))).await?;
    site.api
        .apply(&policy("front", WEB, json!({"podSelector": app("proxy")})))
        .await?;
    add_canary(site, json!({})).await?;
    let status = site.status("the refusal", |it| it.is("Blocked")).await?;
    status.says(&["PodDisruptionBudget/both", "Deployment api", "app=web-primary"])?;
    site.wait_for_events(&["PodDisruptionBudget/both"]).await?;
    let calls = site.operator_calls()?;
    let mut writes = calls.iter().filter(|call| call.is_write() && call.resource != "events");
    ensure!(
        writes.all(|call| call.uri.contains("/canaries/web/status")),
        "something was changed"
    );

    site.api.apply(&budget("both", any_of(&[WEB, PRIMARY, "api"]))).await?;
    ensure!(!site.phase("Initialized").await?.is("Blocked"));
    ensure_eq!(site.api.list(BUDGET, "").await?.len(), 1);
    Ok(())
}

pub async fn an_upgrade_isolates_no_primary_and_needs_no_new_permission(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    add_canary(site, json!({"skipAnalysis": true})).await?;
    site.phase("Initialized").await?;

    // The primary and the role become what they were before there were copies.
    site.operator.terminate().await?;
    site.api
        .patch(
            kind::DEPLOYMENT,
            PRIMARY,
            json!({"metadata": {"annotations": {"serin.dev/protected": null}}}),
        )
        .await?;
    site.api.apply(&budget("keep", app(WEB))).await?;
    site.api
        .apply(&policy("front", WEB, json!({"podSelector": app("proxy")})))
        .await?;
    let rules = site.api.get(ROLE, &site.operator.user).await?["rules"].take();
    let mut old = rules.clone();
    for rule in old
        .as_array_mut()
        .into_iter()
        .flatten()
        .filter(|rule| rule["resources"][0] == "networkpolicies")
    {
        rule["verbs"] = json!(["list"]);
    }
    site.api.patch(ROLE, &site.operator.user, json!({"rules": old})).await?;
    let account = format!("--as=system:serviceaccount:{}:{}", site.name, site.operator.user);
    let question = ["auth", "can-i", "watch", "networkpolicies", "-n", &site.name, &account];
    wait::until("the role to shrink", async || Ok(kubectl(&question).await.is_err())).await?;
    site.operator.start().await?;

    exists(site, BUDGET, "keep-web-primary").await?;
    site.release(&App::version("v2")).await?;
    site.phase("Succeeded").await?;
    // The operator ignores the first 403, which an API server that is starting can also give.
    let names_it = |canary: &Value| canary["status"]["conditions"].to_string().contains("networkpolicies");
    site.api
        .wait_for(kind::CANARY, WEB, "to name the permission", names_it)
        .await?;
    site.api
        .patch(ROLE, &site.operator.user, json!({"rules": rules}))
        .await?;
    site.operator.terminate().await?;
    site.operator.start().await?;

    let status = site
        .status("the report", |it| it.condition("Protected")["reason"] == "NotTurnedOn")
        .await?;
    let message = text(&status.condition("Protected")["message"]);
    site.wait_for_events(&[message]).await?;
    ensure!(
        site.statuses(WEB)?.iter().all(|status| !status.is("Blocked")),
        "it was blocked"
    );
    ensure_eq!(site.api.list(NETWORK, "").await?.len(), 1);
    shell(message.split('`').nth(1).context("no command")?).await?;
    site.status("the protection", |it| it.is("Protected")).await?;
    ensure_eq!(
        site.api.get(NETWORK, "front-web-primary").await?["spec"]["podSelector"],
        app(PRIMARY)
    );
    Ok(())
}

pub async fn other_namespaces_and_later_crds_are_noticed(site: &mut Site) -> Result<()> {
    let data = Site::open(&site.cluster, &format!("{}-data", site.name)).await?;
    let peer = json!({"namespaceSelector": {"matchLabels": {"team": site.name}}, "podSelector": app(WEB)});
    data.api.apply(&policy("db", "db", peer)).await?;
    kubectl(&["label", "namespace", &site.name, &format!("team={}", site.name)]).await?;
    site.operator.start_cluster_wide().await?;
    add_canary(site, json!({})).await?;
    site.status("the refusal", |it| {
        it.blocked_by(&format!("NetworkPolicy/{}/db names", data.name))
    })
    .await?;
    kubectl(&["label", "namespace", &site.name, "team-"]).await?;
    site.phase("Initialized").await?;
    ensure_eq!(data.api.list(NETWORK, "").await?.len(), 1);
    data.api.delete(NETWORK, "db").await?;
    data.close().await?;

    crds::install(&site.cluster.api, API_SERVER, &[crds::PROMETHEUS]).await?;
    let spec = json!({"selector": app(WEB), "podMetricsEndpoints": [{"port": "http"}]});
    site.api.apply(&object(MONITOR, "scrape", spec)).await?;
    ensure_eq!(
        exists(site, MONITOR, "scrape-web-primary").await?["spec"]["selector"],
        app(PRIMARY)
    );
    site.api.delete(MONITOR, "scrape").await?;
    gone(site, MONITOR, "scrape-web-primary").await
}
