//! Windows, freezes and the cap of `--max-concurrent-releases`.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp, tz::Offset};
use serde_json::json;
use serin_e2e::{
    Site,
    api::{kind, text},
    config::config_map,
    fixtures::{self, App, WEB},
    receiver::{Receiver, Reply},
    wait,
};

use super::{
    API, CHECK, GATE, all_are, closed_gate, first_time, judged_by, release_both_members, rollout_says,
    start_with_sample,
};
use crate::runner::ensure_eq;

const QUEUED: &str = "for its turn in the queue";

pub async fn a_release_waits_for_its_window_and_starts_when_that_opens(site: &mut Site) -> Result<()> {
    site.initialized_as(&App::version("v1"), json!({"progressDeadlineSeconds": 10}))
        .await?;
    // On the minute, and further off than the deadline. Kathmandu has kept its odd offset all year round since 1986.
    let opening = Timestamp::from_second((Timestamp::now().as_second() + 12 + 59) / 60 * 60)?;
    let local = |time| Offset::constant(0).to_datetime(time + SignedDuration::from_mins(345));
    let (opens, closes) = (local(opening), local(opening + SignedDuration::from_hours(1)));
    let [day, start, end] =
        [("%a", opens), ("%R", opens), ("%R", closes)].map(|(form, at)| at.strftime(form).to_string());
    let window = json!({"days": [day], "start": start, "end": end, "timeZone": "Asia/Kathmandu"});
    site.patch(kind::CANARY, json!({"spec": {"windows": [window]}})).await?;
    let began = Timestamp::now();
    site.release(&App::version("v2")).await?;
    let shown = format!(
        "the next window, which opens on {} Asia/Kathmandu",
        opens.strftime("%a %F %R")
    );
    site.status("the wait for the window", |it| {
        it.phase() == "Waiting" && it.message().contains(&shown)
    })
    .await?;

    site.serve_for(12).await?;
    ensure_eq!(site.runs_to("Succeeded").await?.field("failedChecks"), 0);
    let timeline = site.timeline()?;
    let mut moments = timeline.moments.iter().filter(|it| it.write.at > began);
    let scaled_up = moments.find(|it| it.state.candidate.wanted > 0).map(|it| it.write.at);
    ensure!(
        scaled_up >= Some(opening),
        "pods were started at {scaled_up:?}, before {opening}"
    );
    site.rests_on("v2").await
}

pub async fn a_freeze_holds_every_release_and_no_rollback(site: &mut Site) -> Result<()> {
    let (hooks, plugin) = (closed_gate().await?, site.plugin());
    site.initialized_as(&App::version("v1"), judged_by(&hooks)?["spec"].take())
        .await?;
    site.add_neighbour(API, fixtures::one_step(json!({}))?).await?;
    site.neighbour_is(API, "Initialized").await?;
    site.release(&App::version("v2")).await?;
    site.phase("WaitingPromotion").await?;

    plugin
        .says("freeze --reason INC-7", 0, &["No release in namespace"])
        .await?;
    site.phase("Waiting")
        .await?
        .says(&["for Freeze namespace (INC-7) to be lifted"])?;
    hooks.set(GATE, Reply::Yes);
    site.release_neighbour(API).await?;
    site.says(kind::CANARY, API, "for Freeze namespace (INC-7)").await?;
    plugin
        .says("list", 0, &["Releases are frozen in namespace", "INC-7"])
        .await?;
    site.serve_for(3).await?;
    hooks.set(CHECK, Reply::No);
    site.ends_in("Failed").await?;
    site.rests_on("v1").await?;
    ensure_eq!(site.timeline_of(API)?.shares(), [0]);

    plugin.says("unfreeze", 0, &["go on"]).await?;
    site.neighbour_is(API, "Succeeded").await
}

pub async fn a_freeze_of_the_cluster_reaches_every_operator_and_later_namespaces(site: &mut Site) -> Result<()> {
    let plugin = site.plugin();
    site.operator.start().await?;
    site.add_neighbour(API, fixtures::one_step(json!({}))?).await?;
    site.neighbour_is(API, "Initialized").await?;
    plugin.says("freeze -A", 0, &["No release in the cluster"]).await?;
    let later = Site::open(&site.cluster, &format!("{}-later", site.name)).await?;
    let while_frozen = async {
        site.release_neighbour(API).await?;
        site.says(kind::CANARY, API, "for Freeze cluster to be lifted").await?;
        plugin
            .says("unfreeze", 1, &["the whole cluster is still frozen"])
            .await?;
        site.operator.terminate().await?;
        site.operator.start_cluster_wide().await?;
        later.add_neighbour(API, fixtures::one_step(json!({}))?).await?;
        later.neighbour_is(API, "Initialized").await?;
        later.release_neighbour(API).await?;
        later.says(kind::CANARY, API, "for Freeze cluster to be lifted").await
    };
    // Whatever happened, no later test must find the cluster frozen.
    while_frozen
        .await
        .and(plugin.says("unfreeze -A", 0, &["The cluster's freeze is lifted"]).await)?;
    site.neighbour_is(API, "Succeeded").await?;
    later.neighbour_is(API, "Succeeded").await?;
    later.close().await
}

/// Each set of targets that have been asked for pods at one time, since `began`.
fn concurrent_releases(site: &Site, began: Timestamp) -> Result<Vec<BTreeSet<String>>> {
    let (mut now, mut all) = (BTreeSet::new(), Vec::new());
    for write in site
        .cluster
        .audit
        .writes(&site.name)?
        .iter()
        .filter(|it| it.at > began && it.is_to_workload())
    {
        if write.object["spec"]["replicas"] == 0 || write.name.ends_with("-primary") {
            now.remove(&write.name);
        } else if now.insert(write.name.clone()) {
            all.push(now.clone());
        }
    }
    Ok(all)
}

pub async fn the_cap_is_first_come_first_served_across_a_restart(site: &mut Site) -> Result<()> {
    let (hooks, sharing) = (closed_gate().await?, ["one", "two", "three", "four", "five"]);
    site.operator.set(json!({"maxConcurrentReleases": 2}));
    site.operator.start().await?;
    site.api.apply(&config_map("settings", "mode", "a")).await?;
    for name in sharing {
        let mut target = fixtures::deployment_named(name, &App::version("v1").config_map("settings"))?;
        let mut canary = judged_by(&hooks)?;
        fixtures::merge(
            &mut canary,
            json!({"metadata": {"name": name}, "spec": {"targetRef": {"name": name}}}),
        );
        target["spec"]["replicas"] = 1.into();
        site.api.apply(&target).await?;
        site.api.apply(&canary).await?;
    }
    site.add_neighbour(API, fixtures::one_step(json!({}))?).await?;
    all_are(site, &[&sharing[..], &[API]].concat(), "Initialized").await?;

    let began = Timestamp::now();
    site.api.apply(&config_map("settings", "mode", "b")).await?;
    let queued = wait::until_some("two to release and three to queue", async || {
        let canaries = site.api.list(kind::CANARY, "").await?;
        let gated = canaries
            .iter()
            .filter(|it| it["status"]["phase"] == "WaitingPromotion")
            .count();
        let queued = canaries
            .iter()
            .filter(|it| it["status"]["phase"] == "Waiting" && text(&it["status"]["message"]).contains(QUEUED));
        let queued = Vec::from_iter(queued.map(|it| text(&it["metadata"]["name"]).to_owned()));
        Ok((gated == 2 && queued.len() == 3).then_some(queued))
    })
    .await?;
    // It is first by name, and so the first that a restarted operator looks at.
    site.release_neighbour(API).await?;
    site.says(kind::CANARY, API, QUEUED).await?;
    site.operator.terminate().await?;
    hooks.set(GATE, Reply::Yes);
    site.operator.start().await?;
    all_are(site, &[&sharing[..], &[API]].concat(), "Succeeded").await?;

    ensure_eq!(
        concurrent_releases(site, began)?.iter().map(BTreeSet::len).max(),
        Some(2)
    );
    let started = |name: &str| first_time(site, name, began, |it| it.phase() == "Progressing");
    // The last two may be let in at one instant.
    let mut ahead = 0;
    for name in &queued {
        ahead += usize::from(started(name)? < started(API)?);
    }
    ensure!(ahead >= 2, "the last to arrive overtook {queued:?}");
    Ok(())
}

pub async fn a_rollout_that_is_larger_than_the_cap_runs_alone(site: &mut Site) -> Result<()> {
    let (hooks, gate) = (Receiver::start().await?, closed_gate().await?);
    site.operator.set(json!({"maxConcurrentReleases": 1}));
    site.operator.start().await?;
    for name in ["first", "last"] {
        site.add_neighbour(name, judged_by(&gate)?).await?;
    }
    start_with_sample(site, &hooks).await?;
    all_are(site, &["first", "last"], "Initialized").await?;
    site.api.apply(&fixtures::rollout(json!({}))?).await?;

    let began = site.release_neighbour("first").await?;
    site.neighbour_is("first", "WaitingPromotion").await?;
    release_both_members(site, "v2").await?;
    rollout_says(site, QUEUED).await?;
    site.release_neighbour("last").await?;
    site.says(kind::CANARY, "last", QUEUED).await?;
    gate.set(GATE, Reply::Yes);
    all_are(site, &["first", API, WEB, "last"], "Succeeded").await?;
    let order = Vec::from_iter(
        concurrent_releases(site, began)?
            .into_iter()
            .map(|it| Vec::from_iter(it).join(" ")),
    );
    ensure_eq!(order, ["first", "api", "api web", "last"]);
    Ok(())
}
