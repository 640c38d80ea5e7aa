//! serin beside Flux's own code.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    audit::Call,
    autoscaling::{Demand, KEDA_PAUSE},
    fixtures::{self, WEB},
    proxy::Interference,
    real::flux::Flux,
    receiver::{Receiver, Reply},
    traffic::Traffic,
    wait,
};

use super::manifests;
use crate::{
    applying::start_with_webhook,
    runner::{Skipped, Test, ensure_eq, tests},
};

const GATE: &str = "confirm-promotion";
const CHECK: &str = "rollout";
/// The Kustomization that only waits for the Canary.
const VERDICT: &str = "verdict";

/// As docs/gitops.md has it.
const IS_TAKEN_UP: &str = "!metadata.?annotations[?'serin.dev/held-by'].hasValue() || \
    metadata.?annotations[?'serin.dev/paused-on'].hasValue() || \
    metadata.?annotations[?'serin.dev/observed-generation'].orValue('') == string(metadata.generation)";

pub fn table() -> Vec<Test> {
    use super::flux;
    tests![
        flux::nothing_is_fought_over_or_pruned,
        flux::its_wait_never_ends_with_the_last_verdict
    ]
    .into()
}

async fn start_flux(site: &Site) -> Result<Flux> {
    Flux::start(site)
        .await?
        .context(Skipped("SERIN_KUSTOMIZE_CONTROLLER is not set"))
}

/// Waits until Flux has applied the manifests three times in a row and changed nothing.
async fn finds_no_drift(flux: &Flux) -> Result<()> {
    let before = flux.changes_of_each_apply()?.len();
    let has_settled = async || Ok(flux.changes_of_each_apply()?[before..].ends_with(&[vec![], vec![], vec![]]));
    wait::until("Flux to find no drift", has_settled).await
}

/// All that Flux has changed since the apply `first`.
fn changes_since(flux: &Flux, first: usize) -> Result<Vec<String>> {
    Ok(flux.changes_of_each_apply()?[first..].concat())
}

fn was_never_blocked(site: &Site) -> Result<()> {
    let blocked = site.statuses(WEB)?.into_iter().find(|status| status.is("Blocked"));
    blocked.map_or(Ok(()), |status| anyhow::bail!("the Canary was blocked: {status}"))
}

pub async fn nothing_is_fought_over_or_pruned(site: &mut Site) -> Result<()> {
    let mut flux = start_flux(site).await?;
    start_with_webhook(site).await?;
    let hooks = Receiver::start().await?;
    let canary = manifests::canary(json!({"webhooks": hooks.hooks(&[GATE, CHECK])}))?;
    let with_canary =
        |site: &Site, version| anyhow::Ok([manifests::app(site, version)?, vec![canary.clone()]].concat());
    flux.commit(&[(WEB, &manifests::app(site, "v1")?)]).await?;
    flux.apply_kustomization(WEB, json!({})).await?;
    manifests::serve(site).await?;
    flux.commit(&[(WEB, &with_canary(site, "v1")?)]).await?;
    site.phase("Initialized").await?;
    finds_no_drift(&flux).await?;

    let at_rest = flux.changes_of_each_apply()?.len();
    hooks.set(GATE, Reply::No);
    flux.commit(&[(WEB, &with_canary(site, "v2")?)]).await?;
    site.phase("WaitingPromotion").await?;
    finds_no_drift(&flux).await?;
    manifests::is_held(site).await?;
    hooks.set(GATE, Reply::Yes);
    site.ends_in("Succeeded").await?;

    hooks.set(CHECK, Reply::No);
    flux.commit(&[(WEB, &with_canary(site, "v3")?)]).await?;
    site.runs_to("Failed").await?;
    finds_no_drift(&flux).await?;
    ensure_eq!(changes_since(&flux, at_rest)?, ["Deployment configured"; 2]);

    // The Canary is pruned in the commit that takes the failed revision back.
    flux.commit(&[(WEB, &manifests::app(site, "v2")?)]).await?;
    site.api
        .wait_for(kind::CANARY, WEB, "to be gone", Value::is_null)
        .await?;
    site.has_pods(&[("v2", 2)]).await?;
    finds_no_drift(&flux).await?;
    let is_pruning =
        |call: &Call| call.verb == "delete" && call.user.starts_with("flux-") && call.namespace == site.name;
    let pruned = site.cluster.audit.calls(is_pruning)?;
    ensure_eq!(
        Vec::from_iter(pruned.iter().map(|it| it.resource.as_str())),
        ["canaries"]
    );
    was_never_blocked(site)
}

fn scaled_object() -> Value {
    let triggers = json!([{"type": "memory", "metricType": "AverageValue", "metadata": {"value": "1000"}}]);
    let spec =
        json!({"scaleTargetRef": {"name": WEB}, "minReplicaCount": 1, "maxReplicaCount": 5, "triggers": triggers});
    json!({"apiVersion": kind::SCALED_OBJECT.0, "kind": kind::SCALED_OBJECT.1, "metadata": {"name": WEB}, "spec": spec})
}

pub async fn its_wait_never_ends_with_the_last_verdict(site: &mut Site) -> Result<()> {
    let mut flux = start_flux(site).await?;
    let proxy = site.operator.behind_proxy().await?;
    start_with_webhook(site).await?;
    let (hooks, _keda) = (Receiver::start().await?, Demand::through_keda(&site.api, 2));
    let canary = fixtures::one_step(json!({
        "kstatus": true,
        "autoscalerRef": {"apiVersion": kind::SCALED_OBJECT.0, "kind": kind::SCALED_OBJECT.1, "name": WEB},
        "analysis": {"maxCanaryReplicas": 2, "webhooks": hooks.hooks(&[CHECK])},
    }))?;
    let app = |version| {
        anyhow::Ok([
            fixtures::service()?,
            manifests::deployment(version)?,
            scaled_object(),
            canary.clone(),
        ])
    };

    flux.commit(&[(WEB, &app("v1")?), (VERDICT, &[])]).await?;
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": WEB, "namespace": site.name});
    let check = json!({"apiVersion": "apps/v1", "kind": "Deployment", "current": IS_TAKEN_UP});
    flux.apply_kustomization(
        WEB,
        json!({"interval": "10m", "healthChecks": [target], "healthCheckExprs": [check]}),
    )
    .await?;
    let judged = json!({"apiVersion": kind::CANARY.0, "kind": kind::CANARY.1, "name": WEB, "namespace": site.name});
    flux.apply_kustomization(
        VERDICT,
        json!({"interval": "10m", "dependsOn": [{"name": WEB}], "healthChecks": [judged]}),
    )
    .await?;
    ensure_eq!(flux.outcome(VERDICT).await?, None);
    let host = site.expose(WEB, json!({"kind": "TraefikService", "name": WEB})).await?;
    site.traffic
        .push(Traffic::once_served(&site.cluster.http, &host).await?);

    let at_rest = flux.changes_of_each_apply()?.len();
    for (version, reply, phase) in [("v2", Reply::No, "Failed"), ("v3", Reply::Yes, "Succeeded")] {
        hooks.set(CHECK, reply);
        let last = site.api.get(kind::CANARY, WEB).await?["status"]["lastAppliedSpec"].take();
        // The Canary keeps its last verdict for longer than the 5 seconds between Flux's health checks of the target.
        proxy.set(Interference::DelayWritesTo("canaries"));
        let applied = flux.changes_of_each_apply()?.len();
        flux.commit(&[(WEB, &app(version)?), (VERDICT, &[])]).await?;
        wait::until("Flux to apply the commit", async || {
            Ok(flux.changes_of_each_apply()?.len() > applied)
        })
        .await?;
        site.serve_for(8).await?;
        flux.has_yet_to_attempt(VERDICT).await?;
        proxy.set(Interference::None);

        let failure = flux.outcome(VERDICT).await?;
        ensure_eq!(
            failure.as_ref().map(|it| it.contains("status: 'Failed'")),
            (phase == "Failed").then_some(true)
        );
        let status = site.api.get(kind::CANARY, WEB).await?["status"].take();
        ensure!(
            status["phase"] == phase && status["lastAppliedSpec"] != last,
            "Flux did not wait for {status}"
        );
    }

    flux.apply_kustomization(WEB, json!({})).await?;
    finds_no_drift(&flux).await?;
    ensure_eq!(
        site.api.get(kind::SCALED_OBJECT, WEB).await?["metadata"]["annotations"][KEDA_PAUSE],
        "0"
    );
    ensure_eq!(changes_since(&flux, at_rest)?, ["Deployment configured"; 2]);
    was_never_blocked(site)
}
