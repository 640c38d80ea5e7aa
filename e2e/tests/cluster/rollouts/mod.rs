//! Groups, windows, freezes and the cap of `--max-concurrent-releases`.

mod as_one;
mod members;
mod schedule;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{self, App, SHOP, WEB},
    receiver::{Receiver, Reply},
    site::Status,
};

pub use self::schedule::a_freeze_of_the_cluster_reaches_every_operator_and_later_namespaces;
use crate::runner::{Test, tests};

const API: &str = "api";
const CHECK: &str = "rollout";
const GATE: &str = "confirm-promotion";

pub fn table() -> impl Iterator<Item = Test> {
    let with_traffic = tests![
        as_one::all_that_changed_are_promoted_or_all_roll_back_and_name_the_cause,
        as_one::the_plugin_and_the_dashboard_show_and_steer_it,
        schedule::a_release_waits_for_its_window_and_starts_when_that_opens,
        schedule::a_freeze_holds_every_release_and_no_rollback,
    ];
    let without = tests![
        members::one_that_is_missing_or_in_an_older_rollout_blocks_it,
        members::they_may_be_on_other_shards,
        members::none_is_stranded_by_its_deletion,
        members::one_whose_promotion_stalls_is_named,
        schedule::the_cap_is_first_come_first_served_across_a_restart,
        schedule::a_rollout_that_is_larger_than_the_cap_runs_alone,
    ];
    let long = tests![as_one::it_is_all_or_nothing_through_a_kill_after_each_write];
    let all = with_traffic
        .into_iter()
        .chain(without.map(Test::low_cost))
        .chain(long.map(Test::long));
    all.map(|test| test.within("rollouts"))
}

/// One step, which `hooks` judge and whose promotion they may delay.
fn judged_by(hooks: &Receiver) -> Result<Value> {
    fixtures::one_step(json!({"analysis": {"webhooks": hooks.hooks(&[CHECK, GATE])}}))
}

/// Hooks whose promotion gate is closed.
async fn closed_gate() -> Result<Receiver> {
    let hooks = Receiver::start().await?;
    hooks.set(GATE, Reply::No);
    Ok(hooks)
}

/// Initializes `api` and `web`, with one pod each and no traffic. `web` is judged by `hooks`.
async fn start_with_sample(site: &Site, hooks: &Receiver) -> Result<()> {
    site.add_neighbour(API, fixtures::one_step(json!({}))?).await?;
    site.add_neighbour(WEB, judged_by(hooks)?).await?;
    all_are(site, &[API, WEB], "Initialized").await
}

async fn all_are(site: &Site, canaries: &[&str], phase: &str) -> Result<()> {
    for canary in canaries {
        site.neighbour_is(canary, phase).await?;
    }
    Ok(())
}

async fn release_both_members(site: &Site, version: &str) -> Result<()> {
    site.release_neighbour_as(WEB, &App::version(version)).await?;
    site.release_neighbour_as(API, &App::version(version)).await.map(drop)
}

async fn rollout_says(site: &Site, words: &str) -> Result<Value> {
    site.says(kind::ROLLOUT, SHOP, words).await
}

/// When the Canary `name` first had a status that `matches`, after `since`.
fn first_time(site: &Site, name: &str, since: Timestamp, matches: impl Fn(&Status) -> bool) -> Result<Timestamp> {
    let found = site
        .statuses(name)?
        .into_iter()
        .find(|it| it.0.at > since && matches(it));
    found
        .map(|it| it.0.at)
        .with_context(|| format!("{name} never had that status"))
}

/// The images that the primaries of `api` and of `web` have been given.
fn promoted(site: &Site) -> Result<[String; 2]> {
    let images = |name| anyhow::Ok(site.timeline_of(name)?.primary_images().join(" ").replace("demo:", ""));
    Ok([images(API)?, images(WEB)?])
}
