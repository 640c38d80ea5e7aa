//! Installing, upgrading and removing serin, with real Helm and Kustomize. Its pod never starts: the node has no such image.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{kind, text},
    chart::{CHART, RenderedChart, api_for_object},
    cluster::{crds::CRD, fetch, helm, kubectl, programs, shell},
    fixtures::{App, PRIMARY, WEB},
    sandbox::scratch,
    tools, wait,
};

use crate::{
    process::{CANARY_CRD, follow_advice, startup_error},
    runner::{Skipped, ensure_eq},
};

const DELETE_CRDS: [&str; 3] = ["delete", "-k", "config/crd"];

fn error_text<T>(outcome: Result<T>) -> Result<String> {
    outcome
        .err()
        .map(|error| format!("{error:#}"))
        .context("it did not fail")
}

async fn has_kstatus(site: &Site) -> Result<bool> {
    Ok(site.cluster.api.get(CRD, CANARY_CRD).await?["spec"]
        .to_string()
        .contains(r#""kstatus":"#))
}

async fn until_crds_are_protected(is_protected: bool) -> Result<()> {
    let deletion = async || kubectl(&["delete", "crd", CANARY_CRD, "--dry-run=server"]).await;
    wait::until("the policy to change", async || {
        Ok(deletion().await.is_err() == is_protected)
    })
    .await
}

async fn still_serves(site: &Site) -> Result<()> {
    for (kind, name) in [(kind::CANARY, WEB), (kind::DEPLOYMENT, PRIMARY)] {
        let object = site.api.get(kind, name).await?;
        ensure!(
            !object.is_null() && object["metadata"]["deletionTimestamp"].is_null(),
            "{name} is gone"
        );
    }
    site.rests_on("v1").await
}

pub async fn helm_upgrades_the_crds_and_never_deletes_them(site: &mut Site) -> Result<()> {
    let (older, namespace) = (scratch("older-chart").display().to_string(), site.name.clone());
    shell(&format!(
        "cp -rL {CHART} {older} && sed -i 's/ kstatus:/ forgotten:/' {older}/crd/canaries.yaml"
    ))
    .await?;
    let release = async |name, chart| helm(&["upgrade", "--install", name, chart, "-n", &namespace]).await;
    kubectl(&DELETE_CRDS).await?;
    release("serin", &older).await?;
    ensure!(!has_kstatus(site).await?);

    let stopped = error_text(release("second-serin", CHART).await)?;
    ensure!(
        stopped.contains("is not this release's, and lacks Canary.spec.kstatus. Upgrade it first"),
        "{stopped}"
    );
    release("serin", CHART).await?;
    ensure!(has_kstatus(site).await?, "the CRD was not upgraded");
    release("second-serin", CHART).await?;

    site.initialized_as(&App::version("v1"), json!({})).await?;
    until_crds_are_protected(true).await?;
    helm(&["uninstall", "--no-hooks", "serin", "second-serin", "-n", &namespace]).await?;
    until_crds_are_protected(false).await?;
    still_serves(site).await
}

pub async fn kustomize_installs_it_and_cannot_delete_the_crds(site: &mut Site) -> Result<()> {
    let checked_in = fs::read_to_string(tools::repo("config/default/serin.yaml"))?;
    ensure!(
        shell("config/default/render.sh").await? == checked_in,
        "config/default is stale: run `make manifests`"
    );
    site.initialized_as(&App::version("v1"), json!({})).await?;
    kubectl(&["apply", "--server-side", "-k", "config/default"]).await?;
    let system = site.cluster.api.within("serin-system");
    wait::until("its pod to be made", async || {
        Ok(!system.list(kind::POD, "").await?.is_empty())
    })
    .await?;
    // The server warns of each pod that the level would refuse.
    let level = "pod-security.kubernetes.io/enforce=restricted";
    kubectl(&[
        "label",
        "namespace",
        "serin-system",
        level,
        "--dry-run=server",
        "--warnings-as-errors",
    ])
    .await?;

    until_crds_are_protected(true).await?;
    let message = error_text(kubectl(&["delete", "-k", "config/crd"]).await)?;
    ensure_eq!(message.matches("serin.dev/allow-deletion=true").count(), 5);
    kubectl(&["delete", "-k", "config/default", "--wait=false"]).await?;
    until_crds_are_protected(false).await?;
    still_serves(site).await
}

/// Values for Flagger's chart that turn on nearly all of it.
fn flaggers_values() -> Value {
    json!({
        "leaderElection": {"enabled": true, "replicaCount": 2},
        "podDisruptionBudget": {"enabled": true},
        "prometheus": {"install": true},
        "meshProvider": "linkerd",
        "slack": {"url": "https://chat.example.com/s3cret", "channel": "releases", "proxy": "http://proxy.example.com"},
        "eventWebhook": "https://events.example.com/s3cret",
        "controlplane": {"kubeconfig": {"secretName": "mesh"}},
        "podLabels": {"team": 7},
        "podPriorityClassName": "system-cluster-critical",
        "kubeconfigQPS": 50,
        "threadiness": 4,
        "rbac": {"pspEnabled": false},
        "noCrossNamespaceRefs": true,
        "configTracking": {"enabled": false},
    })
}

pub async fn flaggers_release_is_upgraded_in_place_and_rolled_back(site: &mut Site) -> Result<()> {
    let theirs =
        env::var("SERIN_FLAGGER_CHART").map_err(|_| anyhow::Error::msg(Skipped("SERIN_FLAGGER_CHART is not set")))?;
    let (values, namespace) = (scratch("flagger-values.json").display().to_string(), site.name.clone());
    fs::write(&values, flaggers_values().to_string())?;
    let release =
        async |verb, chart, option| helm(&[verb, "flagger", chart, "-n", &namespace, option, "-f", &values]).await;
    kubectl(&DELETE_CRDS).await?;
    release("install", &theirs, "--server-side=false").await?;
    let before = site.api.get(kind::DEPLOYMENT, "flagger").await?;

    ensure!(error_text(release("upgrade", CHART, "--reuse-values").await)?.contains("--reset-then-reuse-values"));
    ensure!(error_text(release("upgrade", CHART, "--reset-then-reuse-values").await)?.contains("Upgrade it first"));
    follow_advice(&startup_error(site).await?).await?;
    release("upgrade", CHART, "--reset-then-reuse-values").await?;
    let container = |deployment: &Value| deployment["spec"]["template"]["spec"]["containers"].clone();
    let after = site.api.get(kind::DEPLOYMENT, "flagger").await?;
    ensure_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    ensure!(!container(&after).to_string().contains("wget") && container(&after)[0]["command"][0] == "/serin");

    helm(&["rollback", "flagger", "1", "-n", &namespace]).await?;
    ensure_eq!(
        container(&site.api.get(kind::DEPLOYMENT, "flagger").await?),
        container(&before)
    );
    ensure!(has_kstatus(site).await?, "the rollback touched the CRD");
    helm(&["uninstall", "--no-hooks", "flagger", "-n", &namespace]).await?;
    until_crds_are_protected(false).await
}

pub async fn every_option_gives_valid_objects_and_arguments_and_flaggers_names(site: &mut Site) -> Result<()> {
    let mut values = flaggers_values();
    let more = json!({
        "crd": {"skip": true},
        "namespace": [site.name, "default"],
        "webhook": {"enabled": true},
        "watchLabelSelector": "a,!b,c=d,e!=f,g in (h,i)",
        "allowDestinations": ["*.example.com", "10.0.0.0/8"],
        "metrics": {"headers": {"X-Scope-OrgID": "shop"}, "labels": {"cluster": "west"}, "credentialsSecret": "thanos"},
        "serviceMonitor": {"enabled": true, "namespace": "monitoring"},
        "podMonitor": {"enabled": true},
        "linkerdAuthPolicy": {"create": true},
        // What a parent chart passes on.
        "global": {"region": "west"},
        "enabled": true,
    });
    serin_e2e::fixtures::merge(&mut values, more);
    let rendered = RenderedChart::new("prod", &site.name, &values).await?;
    let is_built_in = |it: &&Value| {
        !["coreos", "linkerd"]
            .iter()
            .any(|group| text(&it["apiVersion"]).contains(group))
    };
    for object in rendered.0.iter().filter(is_built_in) {
        api_for_object(&site.cluster.api, object).dry_run(object).await?;
    }
    // It reads every flag before it prints.
    let mut serin = tokio::process::Command::new(tools::operator()?);
    let printed = serin.args(rendered.arguments()?).arg("--print-crds").output().await?;
    ensure!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));

    let deployment = rendered.deployment()?;
    let selector = json!({"matchLabels": {"app.kubernetes.io/name": "flagger", "app.kubernetes.io/instance": "prod"}});
    ensure_eq!(
        (text(&deployment["metadata"]["name"]), &deployment["spec"]["selector"]),
        ("prod-flagger", &selector)
    );
    ensure!(
        rendered
            .all("PodDisruptionBudget")
            .any(|budget| budget["spec"]["selector"] == selector)
    );
    ensure!(
        rendered
            .all("ServiceMonitor")
            .any(|monitor| monitor["metadata"]["namespace"] == "monitoring")
    );
    ensure!(
        rendered
            .all("Secret")
            .any(|secret| secret["data"]["SLACK_PROXY_URL"].is_string())
    );
    ensure!(!deployment.to_string().contains("s3cret"), "a URL is in the pod's spec");
    ensure!(
        !rendered
            .all("ClusterRole")
            .any(|role| role["rules"].to_string().contains("secrets"))
    );

    let mut bundled = programs::other_prometheus("config/chart/prometheus.yaml", 9091)?;
    bundled
        .until(async || fetch(&site.cluster.http, "http://127.0.0.1:9091/-/ready").await.is_ok())
        .await
}

pub async fn values_that_cannot_work_are_refused_by_name(site: &mut Site) -> Result<()> {
    for (values, words) in [
        (
            json!({"leaderElection": {"replicaCount": 2}}),
            "leaderElection.enabled must be true",
        ),
        (
            json!({"image": {"repository": "example.com/fluxcd/flagger"}}),
            "Flagger's image",
        ),
        (json!({"image": {"tag": "1.44.0"}}), "Flagger's image"),
        (
            json!({"webhook": {"enabled": "yes"}}),
            "'/webhook/enabled': value must be one of",
        ),
        (
            json!({"allowDestination": ["example.com"]}),
            "'allowDestination' not allowed",
        ),
        (
            json!({"noCrossNamespaceRef": true}),
            "'noCrossNamespaceRef' not allowed",
        ),
        (
            json!({"webhook": {"certManager": {"enable": true}}}),
            "'enable' not allowed",
        ),
        (
            json!({"crd": {"protect": "false"}}),
            "'/crd/protect': value must be one of",
        ),
        (json!({"webhook": null}), "--reset-then-reuse-values"),
    ] {
        let message = error_text(RenderedChart::new("serin", &site.name, &values).await)?;
        ensure!(message.contains(words), "{message}");
    }
    Ok(())
}
