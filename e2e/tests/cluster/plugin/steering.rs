//! Following a release, and the requests `abort`, `retry`, `approve` and `promote`.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{App, PRIMARY, WEB},
    node::PodFault,
    traffic::Traffic,
    wait,
};

use crate::runner::ensure_eq;

pub fn with_steps(steps: Value) -> Value {
    json!({"analysis": {"stepWeight": null, "maxWeight": null, "steps": steps}})
}

pub async fn awaits_approval_of(site: &mut Site, what: &str) -> Result<()> {
    let words = format!("approve {what}");
    site.status(&words, |it| it.message().contains(&words)).await.map(drop)
}

pub async fn a_release_is_followed_approved_and_promoted_across_a_restart(site: &mut Site) -> Result<()> {
    let mut spec = with_steps(json!([{"weight": 20, "pause": "manual"}, {"weight": 60, "pause": "2s"}]));
    (spec["analysis"]["approvals"], spec["analysis"]["threshold"]) =
        (json!({"start": true, "promotion": true}), json!(20));
    site.initialized(spec).await?;
    let plugin = site.plugin();
    let (_watch, frames) = plugin.start("get web --watch")?;
    plugin.says("approve web", 1, &["No release is under way"]).await?;

    site.release(&App::version("v2")).await?;
    awaits_approval_of(site, "the start").await?;
    plugin
        .says(
            "status web --timeout 1s",
            4,
            &["is not done after 1s", "approve the start"],
        )
        .await?;
    plugin
        .says("list", 0, &["NAME PHASE STEP", "web Waiting 1/6 0%"])
        .await?;
    plugin
        .says("approve web --revision s1-0000", 1, &["another revision"])
        .await?;
    plugin.says("approve canary/web", 0, &["approved"]).await?;

    awaits_approval_of(site, "the next step").await?;
    // The wait for approval can begin before the check has had enough requests.
    site.status("a passed check", |it| it.field("checks")[0]["verdict"] == "Passed")
        .await?;
    let shown = [
        "✔ start the canary's pods ▶ 20% until approved · 60% for 2s",
        "primary 80% 4/4",
        "canary 20% 4/4",
        "request-success-rate 100% ≥ 99% Passed",
        "containers[web].image demo:v1 → demo:v2",
        "approve the next step",
    ];
    let result = plugin.says("get web", 0, &shown).await?;
    ensure!(!result.out.contains('\x1b'), "colours went down a pipe");
    for (no_color, has_colours) in [("", true), ("1", false)] {
        let out = plugin
            .command("get web")?
            .envs([("CLICOLOR_FORCE", "1"), ("NO_COLOR", no_color)])
            .output()
            .await?
            .stdout;
        ensure_eq!(out.contains(&0x1b), has_colours);
    }
    let as_yaml: Value = serde_saphyr::from_str(&plugin.says("get web -o yaml", 0, &[]).await?.out)?;
    ensure_eq!(
        (&as_yaml["weight"], &as_yaml["steps"][2]["state"]),
        (&json!(20), &json!("current"))
    );
    plugin.says("approve web", 0, &[]).await?;

    awaits_approval_of(site, "the promotion").await?;
    site.operator.terminate().await?;
    site.operator.start().await?;
    plugin
        .says("suspend web", 0, &["Suspended since", "keeps its 60%"])
        .await?;
    plugin.says("approve web", 0, &["once the Canary is resumed"]).await?;
    site.operator.terminate().await?;
    site.operator.start().await?;
    plugin.says("resume web", 0, &["Resumed"]).await?;
    plugin.says("status web", 0, &["promotion finished"]).await?;
    ensure_eq!(site.timeline()?.shares(), [0, 20, 60, 0]);
    wait::until("the watch to show the end", async || {
        Ok(std::fs::read_to_string(&frames)?.contains("✔ promote"))
    })
    .await?;

    site.release(&App::version("v3")).await?;
    awaits_approval_of(site, "the start").await?;
    plugin.says("abort web", 0, &[]).await?;
    site.phase("Failed").await?.says(&["manual abort"])?;
    site.rests_on("v2").await
}

pub async fn an_abort_holds_until_one_retry_and_a_pipeline_hears_of_both(site: &mut Site) -> Result<()> {
    site.initialized_as(
        &App::version("v1"),
        with_steps(json!([{"weight": 40, "pause": "manual"}])),
    )
    .await?;
    let plugin = site.plugin();
    plugin.says("status web", 0, &["initialization completed"]).await?;

    // While the operator is frozen, the status still reports v1's success.
    site.operator.signal("STOP").await?;
    let target = site.release(&App::version("v2")).await?;
    plugin
        .says("status web --timeout 1s", 4, &["take the applied version up"])
        .await?;
    site.operator.signal("CONT").await?;
    let (mut pipeline, said) = plugin.start("status web --timeout 5m")?;
    pipeline
        .until(async || std::fs::read_to_string(&said).is_ok_and(|it| it.contains("40%")))
        .await?;
    site.candidate_answers("v2").await?;
    plugin.says("abort web", 0, &["rolled back"]).await?;
    ensure_eq!(
        wait::until_some("the pipeline to end", async || pipeline.ended())
            .await?
            .code(),
        Some(1)
    );
    ensure!(std::fs::read_to_string(&said)?.contains("error: web: Rolled back: manual abort"));
    site.rests_on("v1").await?;
    plugin.says("abort web", 1, &["No release is under way"]).await?;
    plugin.says("get web", 0, &["Failed", "✖ 40% until approved"]).await?;

    let revision = plugin.json("get web").await?["revision"].take();
    site.patch(
        kind::CANARY,
        json!({"metadata": {"annotations": {"serin.dev/request": "retry"}}}),
    )
    .await?;
    site.status("a refusal", |it| {
        it.field("request")["text"] == "retry" && it.field("request")["accepted"] == false
    })
    .await?;
    plugin.says("retry web", 0, &["released again"]).await?;
    awaits_approval_of(site, "the promotion").await?;
    ensure_eq!(
        site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["template"],
        target["spec"]["template"]
    );
    ensure_eq!(plugin.json("get web").await?["revision"], revision);

    let (mut waiting, said) = plugin.start("status web")?;
    waiting
        .until(async || std::fs::read_to_string(&said).is_ok_and(|it| it.contains("WaitingPromotion")))
        .await?;
    site.release(&App::version("v3")).await?;
    ensure_eq!(
        wait::until_some("the pipeline to end", async || waiting.ended())
            .await?
            .code(),
        Some(1)
    );
    ensure!(std::fs::read_to_string(&said)?.contains("replaced by another"));
    Ok(())
}

pub async fn one_promote_ships_a_fix_past_a_broken_primary(site: &mut Site) -> Result<()> {
    site.initialized_as(&App::version("v1"), json!({})).await?;
    // The crash drops requests, and no operator could prevent that.
    let host = site.user_traffic()?.host.clone();
    site.verify().await?;
    site.traffic.clear();
    let _crash = site.inject_fault(PRIMARY, "v1", PodFault::Killed);
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to report its crash", |it| {
            it["status"]["unavailableReplicas"] == 4
        })
        .await?;

    site.release(&App::version("v2")).await?;
    site.phase("Waiting").await?;
    let plugin = site.plugin();
    plugin
        .says(
            "get web",
            0,
            &[
                "the primary's pods to be ready",
                "primary 100% 0/4",
                "demo:v1 → demo:v2",
            ],
        )
        .await?;
    plugin.says("promote web", 0, &["no further check"]).await?;
    plugin.says("status web", 0, &["analysis was skipped"]).await?;
    site.traffic
        .push(Traffic::once_served(&site.cluster.http, &host).await?);
    site.rests_on("v2").await
}

pub async fn status_waits_for_the_knative_revision_that_was_applied(site: &mut Site) -> Result<()> {
    let sample = site.sample("knative").await?.with(json!({"skipAnalysis": true}));
    site.initialized_from(&sample).await?;
    let plugin = site.plugin();
    site.operator.terminate().await?;
    site.release_image(&sample, "demo:v2").await?;
    plugin.says("status web --timeout 1s", 4, &["is not done"]).await?;
    site.operator.start().await?;
    plugin.says("status web", 0, &["analysis was skipped"]).await.map(drop)
}
