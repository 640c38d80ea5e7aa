//! The operator as a program: starting, serving and stopping.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind},
    cluster::{crds::CRD, kubectl, shell},
    fixtures::{self, App, WEB},
    wait::{self, DEFAULT_TIMEOUT},
};

use crate::runner::ensure_eq;

pub const CANARY_CRD: &str = "canaries.flagger.app";

/// Runs an operator that cannot start, and returns the message of its one line.
pub async fn startup_error(site: &mut Site) -> Result<String> {
    let output = tokio::time::timeout(DEFAULT_TIMEOUT, site.operator.command().await?.output()).await;
    let output = output.context("the operator kept running")??;
    let said = String::from_utf8([output.stdout, output.stderr].concat())?;
    ensure!(
        output.status.code().is_some_and(|code| code != 0),
        "{}: {said}",
        output.status
    );
    let line: Value = serde_json::from_str(&said).with_context(|| format!("not one line: {said}"))?;
    Ok(line["msg"].as_str().context("no message")?.into())
}

/// Runs the command that `message` gives between backticks.
pub async fn follow_advice(message: &str) -> Result<()> {
    shell(
        message
            .split('`')
            .nth(1)
            .with_context(|| format!("no command in: {message}"))?,
    )
    .await
    .map(drop)
}

pub async fn a_missing_crd_gives_one_line_with_the_cure(site: &mut Site) -> Result<()> {
    kubectl(&["delete", "crd", CANARY_CRD]).await?;
    let line = startup_error(site).await?;
    let fixed = follow_advice(&line)
        .await
        .and(kubectl(&["get", "crd", CANARY_CRD]).await);
    site.cluster.install_crds().await?;
    ensure!(line.contains(CANARY_CRD), "{line}");
    fixed.map(drop)
}

pub async fn an_outdated_crd_gives_one_line_with_the_cure(site: &mut Site) -> Result<()> {
    let mut crd = site.cluster.api.get(CRD, CANARY_CRD).await?;
    let spec = json!({"x-kubernetes-validations": null, "properties": {"kstatus": null}});
    let older = json!({"spec": spec, "status": {"properties": {"release": null}}});
    fixtures::merge(
        &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"],
        older,
    );
    site.cluster.api.replace(&crd).await?;
    let has_field = async |field| kubectl(&["explain", field]).await.is_ok();
    let is_published =
        async || Ok(has_field("canaries.spec.provider").await && !has_field("canaries.spec.kstatus").await);
    wait::until("the older schema to be published", is_published).await?;
    // The rules of the new CRD refuse this. The API server publishes a schema and enforces it at different times.
    let invalid = fixtures::canary(json!({"service": null}))?;
    let is_accepted = async || Ok(site.api.apply(&invalid).await.is_ok());
    wait::until("the older schema to be enforced", is_accepted).await?;

    let line = startup_error(site).await?;
    follow_advice(&line).await?;
    ensure!(
        line.contains("they lack Canary.status.release, Canary.spec.kstatus; run"),
        "{line}"
    );
    site.operator.start().await?;
    site.status("what was stored before to be blocked", |it| {
        it.blocked_by("service.port")
    })
    .await?;
    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"suspend": true}}))
        .await
        .map(drop)
}

pub async fn missing_permissions_are_named_with_the_command_that_grants_them(site: &mut Site) -> Result<()> {
    const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "Role");
    site.operator.install().await?;
    let mut role = site.api.get(ROLE, &site.operator.user).await?;
    for rule in role["rules"].as_array_mut().into_iter().flatten() {
        match rule["resources"][0].as_str() {
            Some("canaries") => rule["verbs"] = json!(["get", "patch"]),
            Some("canaries/status") => rule["resources"] = json!(["canaries/finalizers"]),
            _ => {}
        }
    }
    site.api.replace(&role).await?;
    let (name, account) = (
        site.name.clone(),
        format!("system:serviceaccount:{}:{}", site.name, site.operator.user),
    );
    let may = async |verb, what| {
        Ok(
            kubectl(&["auth", "can-i", verb, "canaries", what, "-n", &name, "--as", &account])
                .await
                .is_ok(),
        )
    };
    wait::until("the role to shrink", async || {
        may("list", "--quiet").await.map(|may| !may)
    })
    .await?;

    let line = startup_error(site).await?;
    let expected = format!(
        "may not list,watch {CANARY_CRD} in namespace {name}, nor update {CANARY_CRD}/status in namespace {name};"
    );
    ensure!(line.contains(&expected), "{line}");
    follow_advice(&line).await?;
    wait::until("the grants to take effect", async || {
        may("update", "--subresource=status").await
    })
    .await?;
    site.initialized(json!({})).await?;
    ensure!(
        !site.operator.output().contains("may not"),
        "the chart's role lacks something"
    );
    Ok(())
}

pub async fn an_unreachable_api_server_gives_one_line(site: &mut Site) -> Result<()> {
    // Nothing in the sandbox listens there.
    site.operator.flags.push("--master=https://127.0.0.1:9");
    let line = startup_error(site).await?;
    ensure!(line.contains("127.0.0.1:9"), "{line}");
    Ok(())
}

pub async fn one_operator_serves_every_namespace(site: &mut Site) -> Result<()> {
    async fn ship(site: &mut Site, app: App, outcome: &str, rest: &str) -> Result<()> {
        site.deploy(&App::version("v1")).await?;
        site.apply(&fixtures::canary(
            json!({"provider": null, "analysis": {"stepWeight": 60}}),
        )?)
        .await?;
        site.finish_initialization().await?;
        site.release(&app).await?;
        site.runs_to(outcome).await?;
        site.rests_on(rest).await
    }

    let mut other = Site::open(&site.cluster, &format!("{}-other", site.name)).await?;
    site.operator.start_cluster_wide().await?;
    let (good, bad) = tokio::join!(
        ship(site, App::version("v2"), "Succeeded", "v2"),
        ship(&mut other, App::version("v2").errors(50), "Failed", "v1"),
    );
    let verification = other.verify().await;
    other.close().await?;
    ensure!(
        !site.operator.output().contains("may not"),
        "the chart's ClusterRole lacks something"
    );
    good.and(bad.and(verification).context("in the other namespace"))
}

pub async fn it_serves_health_and_metrics_and_stops_cleanly(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 60}})).await?;
    ensure_eq!(site.operator.get("/healthz").await?.trim(), "OK");
    site.operator.get("/readyz").await?;

    site.release(&App::version("v2")).await?;
    exports(site, "flagger_canary_weight", "workload=\"web\"", |it| it == 60.0).await?;
    site.runs_to("Succeeded").await?;
    exports(site, "flagger_info", "mesh_provider=\"traefik\"", |it| it == 1.0).await?;
    exports(site, "flagger_canary_total", &site.name, |it| it == 1.0).await?;
    exports(site, "flagger_canary_status", "name=\"web\"", |it| it == 1.0).await?;
    exports(site, "flagger_canary_weight", "workload=\"web-primary\"", |it| {
        it == 100.0
    })
    .await?;
    exports(site, "flagger_canary_successes_total", "\"completed\"", |it| it == 1.0).await?;
    exports(site, "flagger_canary_metric_analysis", "success-rate", |it| it == 100.0).await?;
    exports(site, "flagger_canary_duration_seconds_count", "", |it| it > 0.0).await?;
    exports(site, "serin_", "reconcile", |it| it > 0.0).await?;
    exports(site, "serin_", "api_", |it| it > 0.0).await?;
    exports(site, "serin_", "class=", |it| it >= 0.0).await?;

    ensure_eq!(site.operator.terminate().await?.code(), Some(0));
    Ok(())
}

async fn exports(site: &Site, prefix: &str, part: &str, good: fn(f64) -> bool) -> Result<()> {
    wait::until(
        &format!("a series {prefix} with {part} and the right value"),
        async || {
            let page = site.operator.get("/metrics").await?;
            let series = page
                .lines()
                .filter(|line| line.starts_with(prefix) && line.contains(part));
            Ok(series
                .filter_map(|line| line.rsplit(' ').next()?.parse().ok())
                .any(good))
        },
    )
    .await
}
