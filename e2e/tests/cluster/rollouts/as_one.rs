//! A group's members are all promoted or all rolled back, under traffic.

use anyhow::{Result, bail, ensure};
use jiff::Timestamp;
use serde_json::json;
use serin_e2e::{
    Site,
    api::{items, kind, text},
    cluster::kubectl,
    fixtures::{self, App, SHOP, WEB},
    proxy::Interference,
    receiver::{Receiver, Reply},
    wait,
};

use super::{
    API, CHECK, GATE, all_are, closed_gate, first_time, judged_by, promoted, release_both_members, rollout_says,
};
use crate::{plugin::browser, runner::ensure_eq};

/// `web`, under traffic, and then `api`, which `hooks` judge. `docs` is a member too.
async fn start_with_sample(site: &mut Site, hooks: &Receiver) -> Result<()> {
    site.initialized_as(&App::version("v1"), json!({})).await?;
    let mut docs = fixtures::one_step(json!({}))?;
    docs["metadata"]["labels"] = json!({"tier": "front"});
    site.add_neighbour("docs", docs).await?;
    site.add_neighbour(API, judged_by(hooks)?).await?;
    all_are(site, &[API, "docs"], "Initialized").await?;
    let waves = json!([{"canaries": [WEB], "selector": {"matchLabels": {"tier": "front"}}}, {"canaries": [API]}]);
    site.api
        .apply(&fixtures::rollout(json!({"waves": waves, "kstatus": true}))?)
        .await?;
    rollout_says(site, "Waiting for a member to change").await.map(drop)
}

pub async fn all_that_changed_are_promoted_or_all_roll_back_and_name_the_cause(site: &mut Site) -> Result<()> {
    let hooks = closed_gate().await?;
    start_with_sample(site, &hooks).await?;
    let began = Timestamp::now();
    release_both_members(site, "v2").await?;
    site.neighbour_is(API, "WaitingPromotion").await?;
    site.says(kind::CANARY, WEB, "for Rollout shop to promote its members")
        .await?;
    site.candidate_answers("v2").await?;
    let members = rollout_says(site, "for api to pass").await?["status"]["members"].take();
    let states = Vec::from_iter(items(&members).iter().map(|it| [text(&it["name"]), text(&it["state"])]));
    ensure_eq!(states, [["docs", "Current"], [WEB, "Passed"], [API, "Analysing"]]);
    let passed = first_time(site, WEB, began, |it| it.phase() == "WaitingPromotion")?;
    ensure!(
        passed < first_time(site, API, began, |it| it.phase() == "Progressing")?,
        "the second wave began early"
    );

    hooks.set(CHECK, Reply::No);
    site.ends_in("Failed")
        .await?
        .says(&["in Rollout shop, api failed: failed checks threshold reached"])?;
    let failed = rollout_says(site, "Rolled back: api failed").await?;
    let conditions = items(&failed["status"]["conditions"])
        .iter()
        .map(|it| [text(&it["type"]), text(&it["status"])]);
    ensure_eq!(
        Vec::from_iter(conditions),
        [["Promoted", "False"], ["Ready", "False"], ["Stalled", "True"]]
    );
    let left = first_time(site, WEB, began, |it| it.message().contains("Rolling back"))?;
    ensure!(
        first_time(site, API, began, |it| it.phase() == "Failed")? < left,
        "the first wave went back first"
    );
    site.rests_on("v1").await?;
    ensure_eq!(promoted(site)?, ["v1", "v1"]);

    // A fix of the one member that failed releases the other again too.
    [CHECK, GATE].iter().for_each(|hook| hooks.set(hook, Reply::Yes));
    site.release_neighbour_as(API, &App::version("v3")).await?;
    rollout_says(site, "Every member that changed was promoted").await?;
    site.rests_on("v2").await?;
    ensure_eq!(promoted(site)?, ["v1 v3", "v1 v2"]);
    ensure!(
        site.statuses("docs")?
            .iter()
            .all(|it| it.phase().starts_with("Initializ")),
        "docs had no change"
    );
    site.api
        .wait_for(kind::ROLLOUT, SHOP, "to lose its finalizer", |it| {
            it["metadata"]["finalizers"].is_null()
        })
        .await?;
    ensure!(
        kubectl(&["get", "srollout", "-n", &site.name])
            .await?
            .contains("Succeeded")
    );
    let metrics = site.operator.get("/metrics").await?;
    for outcome in ["failed", "promoted"] {
        let series = format!(
            r#"serin_rollout_releases_total{{name="shop",namespace="{}",outcome="{outcome}"}} 1"#,
            site.name
        );
        ensure!(metrics.contains(&series), "there is no {series}");
    }
    site.a_restart_writes_nothing(&site.routes()?).await
}

pub async fn the_plugin_and_the_dashboard_show_and_steer_it(site: &mut Site) -> Result<()> {
    let (hooks, plugin, browser) = (closed_gate().await?, site.plugin(), browser(site).await?);
    start_with_sample(site, &hooks).await?;
    plugin
        .says(
            "abort rollout/shop",
            1,
            &["no member of rollout/shop has a release to abort"],
        )
        .await?;
    plugin.says("get rollout/shpo", 3, &["did you mean shop"]).await?;
    release_both_members(site, "v2").await?;
    let (_dashboard, address) = plugin.dashboard().await?;
    let abort = async {
        site.neighbour_is(API, "WaitingPromotion").await?;
        plugin.says("list", 0, &["rollout/shop Progressing 2/2"]).await?;
        plugin
            .says(
                "get rollout/shop",
                0,
                &["1 docs Current", "1 web Passed", "2 api Analysing"],
            )
            .await?;
        browser.open(&address).await?;
        browser.shows("#rollouts tbody tr", "Progressing").await?;
        browser.click("#rollouts a").await?;
        browser.shows("#events", "Starting wave 2: api").await?;
        browser.screenshot("rollout").await?;
        browser.click("#abort").await?;
        browser.confirm(true).await?;
        browser.shows("#message", "Rolled back: web failed: manual abort").await
    };
    tokio::try_join!(
        plugin.says("status rollout/shop", 1, &["web failed: manual abort"]),
        abort
    )?;

    plugin
        .says("retry rollout/shop", 0, &["with the rest of its Rollout"])
        .await?;
    let promote = async {
        site.neighbour_is(API, "WaitingPromotion").await?;
        plugin
            .says(
                "promote rollout/shop",
                0,
                &["api: The revision passes with no further check"],
            )
            .await
    };
    tokio::try_join!(
        plugin.says("status rollout/shop", 0, &["Every member that changed was promoted"]),
        promote
    )?;
    ensure_eq!(promoted(site)?, ["v1 v2", "v1 v2"]);
    ensure_eq!(plugin.json("list --rollouts").await?[0]["phase"], "Succeeded");
    ensure_eq!(browser.console_errors().await?, json!([]));
    browser.close().await
}

pub async fn it_is_all_or_nothing_through_a_kill_after_each_write(site: &mut Site) -> Result<()> {
    let (hooks, proxy) = (Receiver::start().await?, site.operator.behind_proxy().await?);
    start_with_sample(site, &hooks).await?;
    // Longer than a restart, or each process would be killed for the round of checks that was due when it started.
    for member in [API, WEB] {
        site.api
            .patch(kind::CANARY, member, json!({"spec": {"analysis": {"interval": "6s"}}}))
            .await?;
    }
    proxy.set(Interference::WithholdReply);
    for (version, reply, ending) in [
        ("v2", Reply::Yes, "was promoted"),
        ("v3", Reply::No, "Rolled back: api failed"),
    ] {
        hooks.set(CHECK, reply);
        release_both_members(site, version).await?;
        let mut kills = 0;
        loop {
            let has_ended = async || {
                let rollout = site.api.get(kind::ROLLOUT, SHOP).await?;
                anyhow::Ok(
                    text(&rollout["status"]["message"]).contains(ending) && rollout["metadata"]["finalizers"].is_null(),
                )
            };
            wait::until("a write or the end", async || {
                Ok(proxy.affected_calls().withholding || has_ended().await?)
            })
            .await?;
            if !proxy.affected_calls().withholding {
                break;
            } else if kills == 200 {
                bail!("it had not ended after {kills} kills");
            }
            site.operator.kill().await?;
            site.operator.start().await?;
            kills += 1;
        }
        ensure!(kills > 20, "only {kills} kills");
        ensure_eq!(promoted(site)?, ["v1 v2", "v1 v2"]);
        println!("A Rollout of two, {ending}: {kills} kills");
    }
    site.rests_on("v2").await
}
