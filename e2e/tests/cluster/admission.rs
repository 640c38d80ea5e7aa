//! What the API server admits or denies, and what serin has to say about a new Canary.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    admission::Webhook,
    api::kind,
    fixtures::{self, App, PRIMARY, WEB},
    receiver::{Receiver, Reply},
    site::Status,
    wait,
};

use crate::runner::ensure_eq;

pub async fn a_denial_fails_the_release_once_whatever_its_code(site: &mut Site) -> Result<()> {
    site.initialized_as(&App::version("v1"), json!({})).await?;
    let webhook = Webhook::register_for(site, PRIMARY).await?;
    let before = site.operator_calls()?.len();
    let codes = [400, 409, 500];
    for code in codes {
        webhook.deny(code);
        site.release(&App::version(&format!("v{code}"))).await?;
        let end = site.runs_to("Failed").await?;
        end.says(&[Webhook::MESSAGE])?;
        site.rests_on("v1").await?;
        // Longer than the first retries would take.
        site.serve_for(1).await?;
        ensure!(
            site.statuses(WEB)?
                .iter()
                .all(|it| it.0.resource_version < end.0.resource_version || it.phase() == "Failed")
        );
    }
    let calls = site.operator_calls()?.split_off(before);
    let writes = calls.iter().filter(|it| it.is("deployments", PRIMARY) && it.is_write());
    // Each promotion, and the fence that would stop an earlier write which had timed out.
    ensure_eq!(
        writes.map(|it| it.code).collect::<Vec<_>>(),
        codes.map(|code| [u64::from(code); 2]).concat()
    );
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1"]);
    ensure_eq!(site.count_events("Canary failed!").await?, codes.len());
    site.wait_for_events(&[Webhook::MESSAGE; 3]).await
}

pub async fn a_webhook_that_is_down_only_delays_the_release(site: &mut Site) -> Result<()> {
    const OUTAGE: &str = "failed calling webhook";
    site.initialized_as(&App::version("v1"), json!({})).await?;
    let mut webhook = Webhook::register_for(site, PRIMARY).await?;
    webhook.stop().await?;
    site.release(&App::version("v2")).await?;
    site.status("the outage to be named", |it| it.message().contains(OUTAGE))
        .await?;
    site.apply(&fixtures::one_step(json!({"progressDeadlineSeconds": 10}))?)
        .await?;
    site.serve_for(11).await?;
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1"]);
    ensure_eq!(site.timeline()?.shares(), [0, 50]);

    webhook.start().await?;
    let end = site.ends_in("Succeeded").await?;
    ensure!(!end.message().contains(OUTAGE), "{end}");
    ensure!(
        site.statuses(WEB)?
            .iter()
            .all(|it| it.field("failedChecks") == 0 && !it.is("Blocked"))
    );
    ensure_eq!(site.count_events(OUTAGE).await?, 1);
    let refused = site
        .operator_calls()?
        .iter()
        .filter(|it| it.is("deployments", PRIMARY) && it.code == 500)
        .count();
    ensure!((2..12).contains(&refused), "{refused} attempts are no backoff");
    Ok(())
}

pub async fn the_old_spelling_and_a_missing_threshold_are_honoured(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    hooks.set("rollout", Reply::No);
    let analysis = json!({"interval": "1s", "stepWeight": 30, "webhooks": hooks.hooks(&["rollout"])});
    site.initialized_as(
        &App::version("v1"),
        json!({"analysis": null, "canaryAnalysis": analysis}),
    )
    .await?;
    let spec = site.api.get(kind::CANARY, WEB).await?["spec"].take();
    ensure_eq!([&spec["analysis"], &spec["canaryAnalysis"]], [&Value::Null, &analysis]);
    site.release(&App::version("v2")).await?;
    site.runs_to("Failed").await?.says(&["threshold reached 1"])?;
    ensure_eq!(hooks.of("rollout").len(), 1);
    ensure_eq!(site.timeline()?.shares(), [0, 30, 0]);
    site.api
        .dry_run(&fixtures::canary(json!({"analysis": {"threshold": null}}))?)
        .await
        .map(drop)
}

pub async fn the_newer_of_two_canaries_on_one_target_is_refused(site: &mut Site) -> Result<()> {
    site.initialized_as(&App::version("v1"), json!({})).await?;
    // Its name sorts first, so it can only lose by being the newer.
    let mut newer = fixtures::one_step(json!({"service": {"name": "another"}, "skipAnalysis": true}))?;
    newer["metadata"]["name"] = "another".into();
    site.api.apply(&newer).await?;
    let refused = |it: &Status| it.blocked_by("Canary web") && it.condition("Blocked")["reason"] == "AlreadyOwned";
    wait::until("the newer to be refused", async || {
        Ok(site.statuses("another")?.last().is_some_and(refused))
    })
    .await?;

    site.release(&App::version("v2")).await?;
    ensure!(!site.runs_to("Succeeded").await?.is("Blocked"));
    ensure_eq!(site.timeline()?.shares(), [0, 50, 0]);
    ensure!(site.statuses("another")?.last().is_some_and(refused));
    let calls = site.operator_calls()?;
    let mut made = calls
        .iter()
        .filter(|it| it.is_write() && !matches!(it.resource.as_str(), "canaries" | "events"));
    ensure!(
        made.all(|it| !it.name.starts_with("another")),
        "something was made for the newer Canary"
    );
    Ok(())
}
