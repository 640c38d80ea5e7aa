//! One scenario for every traffic mode: steps, a second edit, a rollback and a promotion.

use std::{cell::Cell, mem};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    fixtures::{App, WEB},
    proxy::Interference,
    wait,
};

use super::{Fixture, TrafficMode, status_shows_share};
use crate::runner::{Test, ensure_eq};

pub fn table() -> impl Iterator<Item = Test> {
    let modes = [
        (TrafficMode::InPlace, "stateful_set"),
        (TrafficMode::Workers, "workers"),
        (TrafficMode::Endpoints, "plain_service"),
    ];
    modes.into_iter().flat_map(|(mode, name)| {
        let name = format!("scenario::shares_are_kept_through_edits_a_rollback_and_a_promotion::{name}");
        let tests = [
            Test::new(&name, move |site| Box::pin(without_faults(site, mode))),
            Test::new(&format!("{name}::killed_after_each_write"), move |site| {
                Box::pin(killed(site, mode))
            })
            .long(),
        ];
        tests.map(|test| {
            if mode == TrafficMode::Endpoints {
                test
            } else {
                test.low_cost()
            }
        })
    })
}

async fn deployed(site: &mut Site, mode: TrafficMode) -> Result<Fixture> {
    // Each apply of a StatefulSet also resets its partition.
    let resets = json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}});
    let fixture = Fixture::new(
        mode,
        if mode == TrafficMode::InPlace {
            resets
        } else {
            json!({})
        },
    )
    .await?;
    fixture.deploy(site).await?;
    Ok(fixture)
}

async fn without_faults(site: &mut Site, mode: TrafficMode) -> Result<()> {
    let fixture = deployed(site, mode).await?;
    run_scenario(site, &fixture).await
}

async fn killed(site: &mut Site, mode: TrafficMode) -> Result<()> {
    site.operator.set(json!({"webhook": {"enabled": true}}));
    let proxy = site.operator.behind_proxy().await?;
    let fixture = deployed(site, mode).await?;
    proxy.set(Interference::WithholdReply);
    let (began, is_over) = (Timestamp::now(), Cell::new(false));
    // The scenario borrows the site but never uses its operator, so the operator is moved out to be killed.
    let idle = site.operator.another_instance(&site.cluster);
    let mut operator = mem::replace(&mut site.operator, idle);
    let scenario = async {
        let outcome = run_scenario(site, &fixture).await;
        is_over.set(true);
        outcome
    };
    let killer = async {
        let mut kills = 0;
        loop {
            wait::until("a write or the end", async || {
                Ok(proxy.affected_calls().withholding || is_over.get())
            })
            .await?;
            if !proxy.affected_calls().withholding {
                return anyhow::Ok(kills);
            }
            operator.kill().await?;
            operator.start().await?;
            kills += 1;
        }
    };
    let (outcome, kills) = tokio::join!(scenario, killer);
    let ended = Timestamp::now();
    site.operator = operator;
    let kills = outcome.and(kills)?;

    // The audit log shows that a kill followed every write. One may be under way at the end.
    let writes = crate::scenario::writes(site, began)?
        .iter()
        .filter(|write| write.at < ended)
        .count();
    let changes = writes - proxy.affected_calls().idle_writes;
    ensure!(
        kills > 0 && (kills..=kills + 1).contains(&changes),
        "{kills} kills after {changes} writes"
    );
    println!("{mode:?}: {kills} kills");
    Ok(())
}

async fn run_scenario(site: &mut Site, fixture: &Fixture) -> Result<()> {
    let (mode, size) = (fixture.mode, fixture.mode.size());
    let [first, second] = mode.steps();
    let (volume_claims, names) = (volume_claims(site).await?, site.census()?.0.into_keys());
    let began = Timestamp::now();
    fixture.initialize(site, json!({})).await?;

    fixture.release(site, &App::version("v2")).await?;
    reaches_step(site, mode, "v2", first).await?;
    fixture.make_hook_pass("rollout");
    site.phase("WaitingPromotion").await?;
    reaches_step(site, mode, "v2", second).await?;

    fixture.make_hook_fail("rollout");
    fixture.release(site, &App::version("v3")).await?;
    reaches_step(site, mode, "v3", first).await?;
    fixture.abort(site).await?;
    comes_to_rest(site, mode, "v1").await?;
    let kind = if mode == TrafficMode::InPlace {
        kind::STATEFUL_SET
    } else {
        kind::DEPLOYMENT
    };
    ensure_eq!(
        site.api.get(kind, WEB).await?["spec"]["template"]["spec"]["containers"][0]["image"],
        "demo:v3"
    );

    ["rollout", "confirm-promotion"]
        .into_iter()
        .for_each(|hook| fixture.make_hook_pass(hook));
    fixture.release(site, &App::version("v4")).await?;
    site.runs_to("Succeeded").await?;
    comes_to_rest(site, mode, "v4").await?;

    let history = Vec::from_iter(
        site.censuses()?
            .filter(|(write, _)| write.at > began)
            .map(|(_, census)| census),
    );
    let fewest = history
        .iter()
        .min_by_key(|census| census.ready())
        .context("no history")?;
    ensure!(
        fewest.ready() + usize::from(mode == TrafficMode::InPlace) >= size,
        "capacity dipped to {fewest}"
    );
    if mode == TrafficMode::InPlace {
        ensure!(site.census()?.0.into_keys().eq(names), "the pods' names have changed");
        ensure_eq!(
            (self::volume_claims(site).await?, volume_claims.len()),
            (volume_claims.clone(), size)
        );
        let most = |version| {
            history
                .iter()
                .map(|it| it.0.values().filter(|pod| pod.version == version).count())
                .max()
        };
        ensure_eq!([most("v2"), most("v3")], [Some(second.1), Some(first.1)]);
    }
    let services = site.api.list(kind::SERVICE, "!app.kubernetes.io/name").await?.len();
    ensure_eq!(services, if mode == TrafficMode::Endpoints { 3 } else { 0 });
    Ok(())
}

/// Waits for pods, endpoints and status to be those of one step.
async fn reaches_step(
    site: &Site,
    mode: TrafficMode,
    version: &str,
    (_, pods, share): (u64, usize, u64),
) -> Result<()> {
    let counts = [("v1", mode.size() - pods), (version, pods)];
    site.has_pods(&counts).await?;
    status_shows_share(site, share).await?;
    serves(site, mode, &counts).await?;
    match mode {
        TrafficMode::InPlace => {
            let last = site
                .census()?
                .0
                .into_values()
                .rev()
                .take(pods)
                .filter(|pod| pod.version == version)
                .count();
            ensure_eq!(last, pods);
            Ok(())
        }
        TrafficMode::Endpoints => site.candidate_answers(version).await,
        TrafficMode::Workers => Ok(()),
    }
}

async fn comes_to_rest(site: &Site, mode: TrafficMode, version: &str) -> Result<()> {
    let counts = [(version, mode.size())];
    site.has_pods(&counts).await?;
    status_shows_share(site, 0).await?;
    serves(site, mode, &counts).await
}

/// Waits for the main Service, if there is one, to have so many ready endpoints of each version.
async fn serves(site: &Site, mode: TrafficMode, counts: &[(&str, usize)]) -> Result<()> {
    if mode != TrafficMode::Endpoints {
        return Ok(());
    }
    wait::until(&format!("the endpoints {counts:?}"), async || {
        let slices = site
            .api
            .list(kind::ENDPOINT_SLICE, &format!("kubernetes.io/service-name={WEB}"))
            .await?;
        let ready = slices
            .iter()
            .flat_map(|it| items(&it["endpoints"]))
            .filter(|it| it["conditions"]["ready"] == true);
        let census = site.census()?;
        let found =
            Vec::from_iter(ready.map(|it| census.0.get(text(&it["targetRef"]["name"])).map(|pod| &*pod.version)));
        let count = |version| found.iter().filter(|it| **it == Some(version)).count();
        Ok(found.len() == mode.size() && counts.iter().all(|(version, pods)| count(*version) == *pods))
    })
    .await
}

/// The uid of each volume claim that is not being deleted.
pub async fn volume_claims(site: &Site) -> Result<Vec<Value>> {
    let volume_claims = site.api.list(Kind("v1", "PersistentVolumeClaim"), "").await?;
    let kept = volume_claims
        .iter()
        .map(|claim| &claim["metadata"])
        .filter(|it| it["deletionTimestamp"].is_null());
    Ok(kept.map(|metadata| metadata["uid"].clone()).collect())
}
