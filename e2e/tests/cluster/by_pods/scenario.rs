//! One scenario for every shape: steps, a second edit, a rollback and a promotion.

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

use super::{Shape, Subject, shows};
use crate::runner::{Test, ensure_eq};

pub fn table() -> impl Iterator<Item = Test> {
    let shapes = [
        (Shape::InPlace, "stateful_set"),
        (Shape::Workers, "workers"),
        (Shape::Endpoints, "plain_service"),
    ];
    shapes.into_iter().flat_map(|(shape, name)| {
        let name = format!("story::shares_are_kept_through_edits_a_rollback_and_a_promotion::{name}");
        let tests = [
            Test::new(&name, move |site| Box::pin(undisturbed(site, shape))),
            Test::new(&format!("{name}::killed_after_each_write"), move |site| {
                Box::pin(killed(site, shape))
            })
            .long(),
        ];
        tests.map(|test| if shape == Shape::Endpoints { test } else { test.light() })
    })
}

async fn deployed(site: &mut Site, shape: Shape) -> Result<Subject> {
    // Each apply of a StatefulSet also resets its partition.
    let resets = json!({"updateStrategy": {"rollingUpdate": {"partition": 0}}});
    let subject = Subject::new(shape, if shape == Shape::InPlace { resets } else { json!({}) }).await?;
    subject.deploy(site).await?;
    Ok(subject)
}

async fn undisturbed(site: &mut Site, shape: Shape) -> Result<()> {
    let subject = deployed(site, shape).await?;
    play(site, &subject).await
}

async fn killed(site: &mut Site, shape: Shape) -> Result<()> {
    site.operator.set(json!({"webhook": {"enabled": true}}));
    let proxy = site.operator.behind_proxy().await?;
    let subject = deployed(site, shape).await?;
    proxy.set(Interference::WithholdReply);
    let (began, is_over) = (Timestamp::now(), Cell::new(false));
    // The scenario needs the whole site, and never its operator.
    let idle = site.operator.twin(&site.cluster);
    let mut operator = mem::replace(&mut site.operator, idle);
    let scenario = async {
        let outcome = play(site, &subject).await;
        is_over.set(true);
        outcome
    };
    let killer = async {
        let mut kills = 0;
        loop {
            wait::until("a write or the end", async || {
                Ok(proxy.tally().withholding || is_over.get())
            })
            .await?;
            if !proxy.tally().withholding {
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

    // The audit log is the witness that no write went without its kill. One may be under way at the end.
    let writes = crate::scenario::writes(site, began)?
        .iter()
        .filter(|write| write.at < ended)
        .count();
    let changes = writes - proxy.tally().idle_writes;
    ensure!(
        kills > 0 && (kills..=kills + 1).contains(&changes),
        "{kills} kills after {changes} writes"
    );
    println!("{shape:?}: {kills} kills");
    Ok(())
}

async fn play(site: &mut Site, subject: &Subject) -> Result<()> {
    let (shape, size) = (subject.shape, subject.shape.size());
    let [first, second] = shape.steps();
    let (claims, names) = (claims(site).await?, site.census()?.0.into_keys());
    let began = Timestamp::now();
    subject.initialize(site, json!({})).await?;

    subject.release(site, &App::version("v2")).await?;
    holds(site, shape, "v2", first).await?;
    subject.open("rollout");
    site.phase("WaitingPromotion").await?;
    holds(site, shape, "v2", second).await?;

    subject.close("rollout");
    subject.release(site, &App::version("v3")).await?;
    holds(site, shape, "v3", first).await?;
    subject.abort(site).await?;
    rests(site, shape, "v1").await?;
    let kind = if shape == Shape::InPlace {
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
        .for_each(|hook| subject.open(hook));
    subject.release(site, &App::version("v4")).await?;
    site.runs_to("Succeeded").await?;
    rests(site, shape, "v4").await?;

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
        fewest.ready() + usize::from(shape == Shape::InPlace) >= size,
        "capacity dipped to {fewest}"
    );
    if shape == Shape::InPlace {
        ensure!(site.census()?.0.into_keys().eq(names), "the pods' names have changed");
        ensure_eq!((self::claims(site).await?, claims.len()), (claims.clone(), size));
        let most = |version| {
            history
                .iter()
                .map(|it| it.0.values().filter(|pod| pod.version == version).count())
                .max()
        };
        ensure_eq!([most("v2"), most("v3")], [Some(second.1), Some(first.1)]);
    }
    let services = site.api.list(kind::SERVICE, "!app.kubernetes.io/name").await?.len();
    ensure_eq!(services, if shape == Shape::Endpoints { 3 } else { 0 });
    Ok(())
}

/// Waits for pods, endpoints and status to be those of one step.
async fn holds(site: &Site, shape: Shape, version: &str, (_, pods, share): (u64, usize, u64)) -> Result<()> {
    let counts = [("v1", shape.size() - pods), (version, pods)];
    site.has_pods(&counts).await?;
    shows(site, share).await?;
    serves(site, shape, &counts).await?;
    match shape {
        Shape::InPlace => {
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
        Shape::Endpoints => site.candidate_answers(version).await,
        Shape::Workers => Ok(()),
    }
}

async fn rests(site: &Site, shape: Shape, version: &str) -> Result<()> {
    let counts = [(version, shape.size())];
    site.has_pods(&counts).await?;
    shows(site, 0).await?;
    serves(site, shape, &counts).await
}

/// Waits for the main Service, if there is one, to have so many ready endpoints of each version.
async fn serves(site: &Site, shape: Shape, counts: &[(&str, usize)]) -> Result<()> {
    if shape != Shape::Endpoints {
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
        Ok(found.len() == shape.size() && counts.iter().all(|(version, pods)| count(*version) == *pods))
    })
    .await
}

/// The uid of each volume claim that is not being deleted.
pub async fn claims(site: &Site) -> Result<Vec<Value>> {
    let claims = site.api.list(Kind("v1", "PersistentVolumeClaim"), "").await?;
    let kept = claims
        .iter()
        .map(|claim| &claim["metadata"])
        .filter(|it| it["deletionTimestamp"].is_null());
    Ok(kept.map(|metadata| metadata["uid"].clone()).collect())
}
