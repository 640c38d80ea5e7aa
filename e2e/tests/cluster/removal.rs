//! Removing serin, or what it needs, while Canaries have its finalizer.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    chart::CHART,
    cluster::{API_SERVER, helm, pki},
    fixtures::{self, App, PRIMARY, WEB},
    tools, wait,
};
use tokio::process::Command;

use crate::{applying::apply, runner::ensure_eq};

const FLUX: &str = "kustomize.toolkit.fluxcd.io/reconcile";
const NAMESPACE: Kind = Kind("v1", "Namespace");

/// Stands in for the pod of the Job that `release` starts as it is uninstalled, with that pod's account and arguments.
async fn run_uninstall_hook(site: &Site, release: &str) -> Result<()> {
    let name = format!("{release}-uninstall");
    let job = site
        .api
        .wait_for(kind::JOB, &name, "to be made", |it| !it.is_null())
        .await?;
    let pod = &job["spec"]["template"]["spec"];
    let token = site.api.token(text(&pod["serviceAccountName"])).await?;
    pki::write_kubeconfig(API_SERVER, &name, &site.name, json!({"token": token}))?;
    let mut serin = Command::new(tools::operator()?);
    serin.args(items(&pod["containers"][0]["args"]).iter().map(text));
    let output = serin
        .arg("--kubeconfig")
        .arg(pki::kubeconfig_of(&name))
        .kill_on_drop(true)
        .output()
        .await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));

    let pod = wait::until_some("its pod", async || {
        Ok(site.api.list(kind::POD, &format!("job-name={name}")).await?.pop())
    })
    .await?;
    let succeeded = json!({"phase": "Succeeded"});
    site.api
        .patch_status(kind::POD, text(&pod["metadata"]["name"]), succeeded)
        .await
        .map(drop)
}

pub async fn after_helm_has_removed_serin_a_canary_goes_and_its_application_serves(site: &mut Site) -> Result<()> {
    let release = format!("serin-of-{}", site.name);
    let values = format!("namespace={},crd.skip=true", site.name);
    helm(&["install", &release, CHART, "-n", &site.name, "--set", &values]).await?;
    site.initialized_as(&App::version("v1"), json!({})).await?;
    let others = "example.com/backup";
    let finalizers = json!({"metadata": {"finalizers": ["finalizer.flagger.app", others]}});
    site.api.patch(kind::CANARY, WEB, finalizers).await?;
    site.operator.terminate().await?;
    // As the webhook leaves an adopted Service.
    let service = site.api.get(kind::SERVICE, WEB).await?;
    let mut managers = items(&service["metadata"]["managedFields"]).to_vec();
    managers.retain(|it| it["manager"] != "serin");
    let (labels, annotations) = (
        json!({"serin.dev/held": "true"}),
        json!({"serin.dev/held-by": WEB, FLUX: null}),
    );
    let held = json!({"metadata": {"labels": labels, "annotations": annotations, "managedFields": managers}});
    site.api.patch(kind::SERVICE, WEB, held).await?;

    let uninstall = ["uninstall", &release, "-n", &site.name];
    tokio::try_join!(helm(&uninstall), run_uninstall_hook(site, &release))?;
    ensure_eq!(
        site.api.get(kind::CANARY, WEB).await?["metadata"]["finalizers"],
        json!([others])
    );
    ensure_eq!(
        site.api
            .get(Kind("v1", "ServiceAccount"), &format!("{release}-uninstall"))
            .await?,
        Value::Null
    );
    let denial = apply(site, &[&fixtures::service()?])
        .await
        .err()
        .context("an apply left the Service with no pods")?;
    ensure!(denial.to_string().contains(r#"conflict with "serin""#), "{denial}");
    ensure_eq!(
        site.api.get(kind::SERVICE, WEB).await?["metadata"]["annotations"][FLUX],
        "disabled"
    );

    site.api
        .patch(kind::CANARY, WEB, json!({"metadata": {"finalizers": null}}))
        .await?;
    site.api.delete(kind::CANARY, WEB).await?;
    site.serve_for(2).await?;
    ensure!(site.api.get(kind::DEPLOYMENT, PRIMARY).await?["metadata"]["deletionTimestamp"].is_null());
    site.rests_on("v1").await
}

pub async fn a_namespace_that_takes_serin_or_its_role_along_is_not_held_up(site: &mut Site) -> Result<()> {
    let watched = Site::open(&site.cluster, &format!("{}-watched", site.name)).await?;
    let operators_site = Site::open(&site.cluster, &format!("{}-home", site.name)).await?;
    site.operator.release_namespace = operators_site.name.clone();
    site.operator
        .set(json!({"namespace": [site.name, watched.name, operators_site.name]}));
    site.operator.start().await?;
    for each_site in [&*site, &watched, &operators_site] {
        each_site.add_neighbour("shop", fixtures::one_step(json!({}))?).await?;
    }
    let has_finalizer = |canary: &Value| !canary["metadata"]["finalizers"].is_null();
    for each_site in [&*site, &watched, &operators_site] {
        each_site.neighbour_is("shop", "Initialized").await?;
    }

    site.cluster.api.delete(NAMESPACE, &watched.name).await?;
    watched
        .api
        .wait_for(kind::CANARY, "shop", "to be let go", |it| !has_finalizer(it))
        .await?;
    ensure!(
        has_finalizer(&site.api.get(kind::CANARY, "shop").await?),
        "another namespace's Canary was let go"
    );

    site.cluster.api.delete(NAMESPACE, &operators_site.name).await?;
    for each_site in [&*site, &operators_site] {
        each_site
            .api
            .wait_for(kind::CANARY, "shop", "to be let go", |it| !has_finalizer(it))
            .await?;
    }
    // Its pod would be the first to go.
    site.operator.terminate().await?;
    for name in [&watched.name, &operators_site.name] {
        site.cluster
            .api
            .wait_for(NAMESPACE, name, "to be gone", Value::is_null)
            .await?;
    }
    Ok(())
}
