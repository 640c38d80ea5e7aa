//! What pipelines and people read.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{kind, text},
    cluster::kubectl,
    fixtures::{App, WEB},
    site::Status,
    wait,
};

use crate::runner::ensure_eq;

/// Releases `app` as a pipeline would: it trusts the first ended status that has seen its edit.
async fn pipeline(site: &mut Site, app: &App) -> Result<Status> {
    let target = site.release(app).await?;
    let generation = target["metadata"]["generation"].as_u64();
    let current = |it: &Status| it.field("observedTargetGeneration").as_u64() >= generation;
    let ended = |it: &Status| matches!(it.phase(), "Initialized" | "Succeeded" | "Failed");
    let first = site.status("the edit to be observed", current).await?;
    ensure!(!ended(&first), "the old outcome passed for the new one: {first}");
    site.status("the outcome", |it| current(it) && ended(it)).await
}

/// The first status from `ended` on that is `Ready`, which must follow the target's scale-down.
async fn once_ready(site: &mut Site, ended: Status) -> Result<Status> {
    let ready = if ended.is("Ready") {
        ended
    } else {
        site.status("Ready", |it| it.is("Ready")).await?
    };
    // The log is in the order of replies, so the earlier write may yet be missing from it.
    wait::until("a target that was scaled down before Ready", async || {
        let writes = site.cluster.audit.writes(&site.name)?;
        let before = writes
            .iter()
            .rfind(|it| it.is("deployments", WEB) && it.resource_version < ready.0.resource_version);
        Ok(before.map(|it| &it.object).is_some_and(|target| {
            let is_observed = target["status"]["observedGeneration"] == target["metadata"]["generation"];
            is_observed && target["spec"]["replicas"] == 0 && target["status"]["replicas"].is_null()
        }))
    })
    .await?;
    Ok(ready)
}

pub async fn it_says_which_change_it_describes(site: &mut Site) -> Result<()> {
    let initialized = site
        .initialized(json!({"kstatus": true, "analysis": {"stepWeight": 60}}))
        .await?;
    let start = once_ready(site, initialized).await?;
    ensure!(!start.is("Reconciling") && !start.is("Stalled"));
    ensure_eq!(*start.field("observedGeneration"), 1);

    let good = pipeline(site, &App::version("v2")).await?;
    ensure_eq!(once_ready(site, good).await?.phase(), "Succeeded");
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1", "demo:v2"]);

    let stricter = json!({"spec": {"analysis": {"threshold": 2}}});
    site.api.patch(kind::CANARY, WEB, stricter).await?;
    site.status("the Canary's edit to be observed", |it| {
        it.field("observedGeneration") == 2
    })
    .await?;

    let bad = pipeline(site, &App::version("v3").errors(50)).await?;
    let ready = bad.condition("Ready");
    ensure!(
        bad.phase() == "Failed" && ready["status"] == "False" && bad.is("Stalled"),
        "{bad}"
    );
    ensure!(!text(&ready["reason"]).is_empty() && text(&ready["message"]).contains("success rate"));

    for status in site.statuses(WEB)? {
        let running = matches!(status.phase(), "Progressing" | "Promoting" | "Finalising");
        ensure!(
            !running || (!status.is("Ready") && status.is("Reconciling")),
            "{status}"
        );
        ensure!(!(status.is("Reconciling") && status.is("Stalled")), "{status}");
    }
    Ok(())
}

pub async fn kubectl_shows_phase_and_weight(site: &mut Site) -> Result<()> {
    let start = site.initialized(json!({"analysis": {"interval": "10m"}})).await?;
    // Helm and Flux would wait on it, so it takes an opt-in.
    ensure_eq!(*start.condition("Ready"), Value::Null);
    let namespace = format!("--namespace={}", site.name);
    kubectl(&["wait", &namespace, "canary/web", "--for=condition=promoted"]).await?;

    site.release(&App::version("v2")).await?;
    site.wait_for_events(&["Advance {} canary weight 20"]).await?;
    let row = kubectl(&["get", &namespace, "canaries", "--no-headers"]).await?;
    ensure_eq!(
        row.split_whitespace().take(3).collect::<Vec<_>>(),
        [WEB, "Progressing", "20"]
    );
    let described = kubectl(&["describe", &namespace, "canary", WEB]).await?;
    ensure!(described.contains("canary weight 20"), "{described}");
    let explained = kubectl(&["explain", "canary.spec.analysis.stepWeight"]).await?;
    ensure!(
        explained.contains("DESCRIPTION") && !explained.contains("<empty>"),
        "{explained}"
    );
    Ok(())
}

pub async fn rest_is_free(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 60}})).await?;
    makes_no_call(site, "v1", "Initialization done!").await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    makes_no_call(site, "v2", "Promotion completed!").await
}

async fn makes_no_call(site: &Site, version: &str, last_event: &str) -> Result<()> {
    site.wait_for_events(&[last_event]).await?;
    site.rests_on(version).await?;
    let before = site.operator_calls()?.len();
    ensure!(before > 0, "the audit log does not see the operator");
    // Three intervals.
    site.serve_for(6).await?;
    let calls = site.operator_calls()?.split_off(before);
    let calls: Vec<_> = calls.iter().map(|call| format!("{} {}", call.verb, call.uri)).collect();
    ensure!(calls.is_empty(), "an idle Canary caused {calls:?}");
    Ok(())
}

pub async fn what_is_ignored_or_adjusted_is_said_once_for_each_edit(site: &mut Site) -> Result<()> {
    let warnings = [
        "spec.analysis.mirror has no effect",
        "spec.service.hosts has no effect",
        "is below --min-interval",
    ];
    let analysis = json!({"mirror": true, "interval": "500ms", "stepWeight": 60, "metrics": []});
    site.initialized(json!({"service": {"hosts": ["example.com"]}, "analysis": analysis}))
        .await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    site.wait_for_events(&["Promotion completed!"]).await?;
    for warning in warnings {
        ensure_eq!(site.count_events(warning).await?, 1);
    }
    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"analysis": {"threshold": 2}}}))
        .await?;
    wait::until("the warning to come again", async || {
        Ok(site.count_events(warnings[0]).await? == 2)
    })
    .await
}
