//! Applying an application's manifests again, and kubectl's own commands, while it has a Canary.

use std::fs;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    autoscaling::hpa,
    cluster::{helm, kubectl},
    fixtures::{self, App, PRIMARY, WEB},
    sandbox::scratch,
    traffic::Traffic,
    wait,
};

use crate::{
    runner::{Test, ensure_eq, tests},
    webhook::until_it_denies,
};

pub fn table() -> impl Iterator<Item = Test> {
    use crate::applying;
    let with_traffic = tests![
        applying::it_sizes_the_primary_and_undo_calls_a_release_off,
        applying::a_port_that_moves_is_promoted_while_the_canary_has_all_traffic,
        applying::an_outage_refuses_only_what_would_cut_traffic,
    ];
    let without = tests![
        applying::no_kind_of_target_meets_a_conflict,
        applying::no_way_of_helms_points_the_service_at_the_idle_target,
        applying::with_no_webhook_a_forced_apply_is_repaired_and_reported,
    ];
    with_traffic.into_iter().chain(without.map(Test::low_cost))
}

/// A server-side apply that takes no field from anyone, as Helm's is.
pub async fn apply(site: &Site, objects: &[&Value]) -> Result<String> {
    let file = scratch(&format!("{}.manifests.json", site.name));
    fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string(),
    )?;
    kubectl(&[
        "apply",
        "--server-side",
        "--field-manager=helm",
        "-n",
        &site.name,
        "-f",
        &file.to_string_lossy(),
    ])
    .await
}

fn deployment(version: &str, replicas: u32) -> Result<Value> {
    let mut deployment = fixtures::deployment(&App::version(version), Default::default())?;
    deployment["spec"]["replicas"] = replicas.into();
    Ok(deployment)
}

pub async fn start_with_webhook(site: &mut Site) -> Result<()> {
    site.operator.set(json!({"webhook": {"enabled": true}}));
    site.operator.start().await?;
    until_it_denies(site).await
}

/// v1 with 2 pods, from manifests, under traffic, and with a Canary whose first step outlasts the test.
async fn initialized(site: &mut Site) -> Result<()> {
    start_with_webhook(site).await?;
    apply(site, &[&fixtures::service()?, &deployment("v1", 2)?]).await?;
    let host = site.expose("direct", json!({"name": WEB, "port": 80})).await?;
    site.until("the app's pods", |state| state.candidate.ready == 2).await?;
    site.traffic
        .push(Traffic::once_served(&site.cluster.http, &host).await?);
    site.apply(&fixtures::canary(
        json!({"analysis": {"interval": "10m", "stepWeight": 50}}),
    )?)
    .await?;
    site.finish_initialization().await.map(drop)
}

async fn has_sizes(site: &Site, primary: u32, target: u32) -> Result<()> {
    site.until(
        &format!("{primary} primary pods and {target} of the target's"),
        |state| (state.stable.wanted, state.stable.ready, state.candidate.wanted) == (primary, primary, target),
    )
    .await
}

async fn scale(site: &Site, name: &str, replicas: u32) -> Result<String> {
    kubectl(&[
        "scale",
        "deployment",
        name,
        "-n",
        &site.name,
        &format!("--replicas={replicas}"),
    ])
    .await
}

pub async fn a_port_that_moves_is_promoted_while_the_canary_has_all_traffic(site: &mut Site) -> Result<()> {
    let manifests = |version: &str, port: u16| {
        let (mut service, mut deployment) = (fixtures::service()?, deployment(version, 2)?);
        service["spec"]["ports"][0]["targetPort"] = port.into();
        let container = &mut deployment["spec"]["template"]["spec"]["containers"][0];
        container["ports"] = json!([{"containerPort": port}]);
        container["readinessProbe"]["tcpSocket"]["port"] = port.into();
        anyhow::Ok([service, deployment])
    };
    start_with_webhook(site).await?;
    apply(site, &manifests("v1", 8080)?.each_ref()).await?;
    let host = site.expose("direct", json!({"name": WEB, "port": 80})).await?;
    site.until("the app's pods", |state| state.candidate.ready == 2).await?;
    site.traffic
        .push(Traffic::once_served(&site.cluster.http, &host).await?);
    site.apply(&fixtures::one_step(json!({"service": {"targetPort": null}}))?)
        .await?;
    site.finish_initialization().await?;

    apply(site, &manifests("v2", 9090)?.each_ref()).await?;
    site.runs_to("Succeeded").await?;
    site.has_pods(&[("v2", 2)]).await?;
    ensure_eq!(
        site.api.get(kind::SERVICE, WEB).await?["spec"]["ports"][0]["targetPort"],
        9090
    );
    Ok(())
}

pub async fn it_sizes_the_primary_and_undo_calls_a_release_off(site: &mut Site) -> Result<()> {
    initialized(site).await?;
    let service = fixtures::service()?;
    apply(site, &[&service, &deployment("v1", 3)?]).await?;
    has_sizes(site, 3, 0).await?;
    apply(site, &[&service, &deployment("v1", 2)?]).await?;
    has_sizes(site, 2, 0).await?;
    scale(site, WEB, 3).await?;
    has_sizes(site, 3, 0).await?;

    // Neither an echo of the live count nor a lower one takes away what someone gave the primary itself.
    scale(site, PRIMARY, 4).await?;
    let mut annotated = deployment("v1", 2)?;
    annotated["metadata"]["annotations"] = json!({"reloader.example/auto": "true"});
    apply(site, &[&deployment("v1", 0)?]).await?;
    ensure_eq!(
        site.api.get(kind::DEPLOYMENT, WEB).await?["metadata"]["annotations"]["serin.dev/replicas"],
        "3"
    );
    apply(site, &[&annotated]).await?;
    let has_followed = |primary: &Value| {
        let annotations = &primary["metadata"]["annotations"];
        annotations["reloader.example/auto"] == "true" && annotations["serin.dev/replicas"] == "2"
    };
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to follow the manifest", has_followed)
        .await?;
    has_sizes(site, 4, 0).await?;
    ensure!(
        site.statuses(WEB)?.iter().all(|it| it.phase().starts_with("Initializ")),
        "a release began"
    );

    apply(site, &[&service, &deployment("v2", 2)?]).await?;
    site.candidate_answers("v2").await?;
    apply(site, &[&service, &deployment("v2", 5)?]).await?;
    has_sizes(site, 5, 5).await?;
    kubectl(&["rollout", "undo", "deployment/web", "-n", &site.name]).await?;
    site.ends_in("Succeeded").await?;
    has_sizes(site, 5, 0).await?;
    ensure_eq!(site.versions_started_by(PRIMARY)?, ["v1"]);
    ensure!(
        site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["paused"] != true,
        "the target was left paused"
    );
    let answers = site.user_traffic()?.requests().into_iter().flat_map(|it| it.outcome);
    ensure!(
        answers.into_iter().all(|it| it.from_primary || it.version == "v2"),
        "the undone template got traffic"
    );
    ensure_eq!(site.count_events("has been repaired").await?, 0);
    Ok(())
}

pub async fn an_outage_refuses_only_what_would_cut_traffic(site: &mut Site) -> Result<()> {
    initialized(site).await?;
    let mut bystander = fixtures::service()?;
    (bystander["metadata"]["name"], bystander["spec"]["selector"]) = ("bystander".into(), json!({"app": "none"}));
    site.api.apply(&bystander).await?;
    bystander["spec"]["selector"]["app"] = "another".into();
    let mut labelled = site.api.get(kind::SERVICE, WEB).await?;
    labelled["metadata"] = json!({"name": WEB, "labels": {"team": "a"}});
    let edits = [
        ("the Service as in Git", fixtures::service()?),
        ("a label on the Service", labelled),
        ("a new template", deployment("v3", 2)?),
        ("fewer replicas", deployment("v2", 1)?),
        ("more replicas", deployment("v2", 3)?),
        ("a Service with no Canary", bystander),
    ];
    let refused = async |site: &Site| {
        let mut refused = Vec::new();
        for (what, edit) in &edits {
            match site.api.dry_run(edit).await {
                Err(error) if format!("{error:#}").contains("failed calling webhook") => refused.push(*what),
                other => drop(other?),
            }
        }
        anyhow::Ok(refused)
    };

    site.operator.terminate().await?;
    ensure_eq!(refused(site).await?, ["the Service as in Git"]);
    // An edit that was admitted during the outage is released after it.
    apply(site, &[&deployment("v2", 2)?]).await?;
    site.operator.start().await?;
    site.candidate_answers("v2").await?;
    site.operator.terminate().await?;
    ensure_eq!(
        refused(site).await?,
        ["the Service as in Git", "a new template", "fewer replicas"]
    );

    site.operator.set(json!({"webhook": {"targetFailurePolicy": "Ignore"}}));
    site.operator.install().await?;
    wait::until("nothing to be refused under Ignore", async || {
        Ok(refused(site).await?.is_empty())
    })
    .await
}

pub async fn no_kind_of_target_meets_a_conflict(site: &mut Site) -> Result<()> {
    let named = |name: &str, of: Kind, spec: Value| {
        let mut workload = fixtures::deployment_named(name, &App::version("v1"))?;
        fixtures::merge(
            &mut workload,
            json!({"kind": of.1, "spec": {"strategy": null, "replicas": null}}),
        );
        fixtures::merge(&mut workload["spec"], spec);
        anyhow::Ok(workload)
    };
    // A node selector is one field, so this apply also owns serin's key in it.
    let anywhere = json!({"template": {"spec": {"nodeSelector": {}}}});
    let partitioned = json!({"replicas": 2, "updateStrategy": {"rollingUpdate": {"partition": 0}}});
    let mut scaler = hpa(1, 3);
    scaler["spec"]["scaleTargetRef"]["name"] = "scaled".into();
    let mut manifests = [
        named("agent", kind::DAEMON_SET, anywhere)?,
        named("set", kind::STATEFUL_SET, partitioned)?,
        named("scaled", kind::DEPLOYMENT, json!({}))?,
        scaler.clone(),
    ];
    start_with_webhook(site).await?;
    apply(site, &manifests.each_ref()).await?;

    let slow = json!({"interval": "10m"});
    let scaled_by = json!({"apiVersion": kind::HPA.0, "kind": kind::HPA.1, "name": scaler["metadata"]["name"]});
    let specs = [
        json!({"analysis": slow}),
        json!({"analysis": slow, "service": null, "provider": null}),
        json!({"analysis": {"interval": "10m", "maxCanaryReplicas": 2}, "autoscalerRef": scaled_by}),
    ];
    for (workload, spec) in manifests.iter().zip(specs) {
        let (mut canary, name) = (fixtures::one_step(spec)?, &workload["metadata"]["name"]);
        let target = json!({"targetRef": {"kind": workload["kind"], "name": name}});
        fixtures::merge(&mut canary, json!({"metadata": {"name": name}, "spec": target}));
        site.api.apply(&canary).await?;
    }
    let names = ["agent", "set", "scaled"];
    for name in names {
        site.neighbour_is(name, "Initialized").await?;
    }
    apply(site, &manifests.each_ref()).await?;
    let agent = site.api.get(kind::DAEMON_SET, "agent").await?;
    ensure_eq!(
        agent["spec"]["template"]["spec"]["nodeSelector"],
        json!({"flagger.app/scale-to-zero": "true"})
    );

    for workload in &mut manifests[..3] {
        workload["spec"]["template"]["spec"]["containers"][0]["image"] = "demo:v2".into();
    }
    apply(site, &manifests.each_ref()).await?;
    for name in names {
        site.api
            .wait_for(kind::CANARY, name, "to have a share", |it| {
                it["status"]["canaryWeight"] == 50
            })
            .await?;
    }
    let is_held = |scaler: &Value| scaler["spec"]["maxReplicas"] == 2;
    site.api
        .wait_for(kind::HPA, text(&scaler["metadata"]["name"]), "to be held", is_held)
        .await?;
    apply(site, &manifests.each_ref()).await?;
    // The reply is what was stored, before serin could have mended it.
    ensure!(
        is_held(&site.api.dry_run(&scaler).await?),
        "an apply reset the autoscaler's bounds"
    );
    let set = site.api.get(kind::STATEFUL_SET, "set").await?;
    ensure_eq!(set["spec"]["updateStrategy"]["rollingUpdate"]["partition"], 1);

    kubectl(&["rollout", "undo", "daemonset/agent", "-n", &site.name]).await?;
    let is_undone = |agent: &Value| {
        let pod = &agent["spec"]["template"]["spec"];
        pod["containers"][0]["image"] != "demo:v2" && pod["nodeSelector"]["flagger.app/scale-to-zero"] == "true"
    };
    let agent = site
        .api
        .wait_for(kind::DAEMON_SET, "agent", "to be undone and off", is_undone)
        .await?;
    ensure_eq!(agent["metadata"]["annotations"].get("serin.dev/undo"), None);
    let status = site
        .api
        .wait_for(kind::CANARY, "agent", "to rest", |it| {
            it["status"]["phase"] == "Succeeded"
        })
        .await?;
    ensure_eq!(
        status["status"]["lastAppliedSpec"],
        status["status"]["lastPromotedSpec"]
    );
    ensure_eq!(status["status"]["release"]["state"]["runs"], 2);
    Ok(())
}

/// A HelmRelease forces conflicts in upgrades and rollbacks, and Helm 3 merges on the client.
pub async fn no_way_of_helms_points_the_service_at_the_idle_target(site: &mut Site) -> Result<()> {
    let folder = scratch(&format!("{}-chart", site.name));
    fs::create_dir_all(folder.join("templates"))?;
    fs::write(folder.join("Chart.yaml"), "{apiVersion: v2, name: web, version: 1.0.0}")?;
    let objects = [
        fixtures::service()?,
        deployment("v1", 1)?,
        fixtures::one_step(json!({}))?,
    ];
    for (index, object) in objects.iter().enumerate() {
        fs::write(
            folder.join(format!("templates/{index}.yaml")),
            serde_saphyr::to_string(object)?,
        )?;
    }
    let chart = folder.to_string_lossy();
    start_with_webhook(site).await?;
    helm(&["install", WEB, &chart, "-n", &site.name]).await?;
    site.phase("Initialized").await?;

    let ways = [
        ["upgrade", WEB, &chart, "--server-side=true"],
        ["upgrade", WEB, &chart, "--force-conflicts"],
        ["rollback", WEB, "1", "--force-conflicts"],
        ["upgrade", WEB, &chart, "--server-side=false"],
    ];
    for way in ways {
        helm(&[&way[..], &["-n", &site.name]].concat()).await?;
    }
    let writes = site.cluster.audit.writes(&site.name)?;
    let services = writes.iter().filter(|write| write.is("services", WEB));
    let mut selected = Vec::from_iter(services.map(|write| text(&write.object["spec"]["selector"]["app"])));
    selected.dedup();
    ensure_eq!(selected, [WEB, PRIMARY]);
    has_sizes(site, 1, 0).await
}

pub async fn with_no_webhook_a_forced_apply_is_repaired_and_reported(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    let service = fixtures::service()?;
    apply(site, &[&service, &deployment("v1", 1)?]).await?;
    site.apply(&fixtures::one_step(json!({}))?).await?;
    site.phase("Initialized").await?;

    let conflict = apply(site, &[&service])
        .await
        .err()
        .context("an apply pointed the Service at no pods")?;
    ensure!(conflict.to_string().contains("conflict"), "{conflict}");
    site.api.apply(&service).await?;
    site.api
        .wait_for(kind::SERVICE, WEB, "to be repaired", |it| {
            it["spec"]["selector"]["app"] == PRIMARY
        })
        .await?;
    site.wait_for_events(&["has been repaired"]).await?;
    site.api
        .patch(kind::SERVICE, WEB, json!({"spec": {"selector": {"app": "successor"}}}))
        .await?;
    site.wait_for_events(&["a selector that picks other pods"]).await?;
    site.api.apply(&deployment("v1", 2)?).await?;
    has_sizes(site, 2, 0).await
}
