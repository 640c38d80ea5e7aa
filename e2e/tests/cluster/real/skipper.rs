//! serin beside a real Skipper, with traffic, judged by Skipper's own metrics. Both have their default timings.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{kind, text},
    fixtures::{self, App, Strategy, WEB},
    ingresses::{self, SHARED, ingress, rule},
    real::skipper::{HOST, Skipper},
    traffic::{Answer, Traffic},
    wait,
};

use crate::{
    real::skipper,
    runner::{Skipped, Test, ensure_eq, tests},
};

const PREDICATE: &str = "zalando.org/skipper-predicate";

pub fn table() -> Vec<Test> {
    tests![
        skipper::a_good_release_is_promoted_and_a_bad_one_rolled_back,
        skipper::two_canaries_on_one_ingress_are_each_judged_by_their_own_traffic,
        skipper::a_release_takes_no_request_from_another_ingress,
    ]
    .into()
}

async fn start(site: &mut Site, metrics_port: u16, flags: &[&str]) -> Result<Skipper> {
    let skipper = Skipper::start(site, metrics_port, flags)
        .await?
        .context(Skipped("SERIN_SKIPPER is not set"))?;
    site.operator.set(json!({"drain": null}));
    site.operator.start().await?;
    Ok(skipper)
}

fn canary(name: &str, ingress: &str) -> Result<Value> {
    ingresses::canary(name, "skipper", ingress, json!({"threshold": 1}))
}

/// Waits for the Canary `name` to reach `phase`, and returns its message.
async fn reaches(site: &Site, name: &str, phase: &str) -> Result<String> {
    wait::until_some_within(
        2 * wait::DEFAULT_TIMEOUT,
        &format!("{name} to be {phase}"),
        async || {
            let status = &site.api.get(kind::CANARY, name).await?["status"];
            Ok((status["phase"] == phase).then(|| text(&status["message"]).to_owned()))
        },
    )
    .await
}

async fn delete(site: &Site, name: &str) -> Result<()> {
    site.api.delete(kind::CANARY, name).await?;
    let is_gone = async || Ok(site.api.get(kind::CANARY, name).await?.is_null().then_some(()));
    wait::until_some_within(2 * wait::DEFAULT_TIMEOUT, &format!("{name} to be gone"), is_gone).await
}

fn answers(traffic: &Traffic) -> impl Iterator<Item = Answer> {
    traffic.requests().into_iter().flat_map(|sent| sent.outcome)
}

fn met_the_candidate(traffic: &Traffic, version: &str) -> bool {
    answers(traffic).any(|answer| answer.version == version && !answer.from_primary)
}

async fn a_good_release_is_promoted_and_a_bad_one_rolled_back(site: &mut Site) -> Result<()> {
    let skipper = start(site, 9911, &["-serve-route-metrics"]).await?;
    // These pods stop at once, so only serin's waits protect their requests.
    site.strategy = Strategy::Recreate;
    site.api
        .apply(&fixtures::deployment(&App::version("v1"), site.strategy)?)
        .await?;
    site.api.apply(&fixtures::service()?).await?;
    site.api
        .apply(&ingress(WEB, "skipper", &[rule(HOST, "Prefix", &[("/", WEB)])]))
        .await?;
    site.traffic.push(skipper.traffic("/", WEB).await?);
    site.apply(&canary(WEB, WEB)?).await?;
    reaches(site, WEB, "Initialized").await?;

    site.release(&App::version("v2")).await?;
    reaches(site, WEB, "Succeeded").await?;
    ensure!(met_the_candidate(site.user_traffic()?, "v2"));
    site.rests_on("v2").await?;

    site.release(&App::version("v3").errors(30)).await?;
    let message = reaches(site, WEB, "Failed").await?;
    ensure!(message.contains("success rate"), "{message}");
    site.rests_on("v2").await?;

    delete(site, WEB).await?;
    site.serve_for(4).await?;
    skipper.stop(site).await
}

async fn two_canaries_on_one_ingress_are_each_judged_by_their_own_traffic(site: &mut Site) -> Result<()> {
    let skipper = start(site, 9912, &[]).await?;
    site.api
        .apply(&ingress(
            SHARED,
            "skipper",
            &[rule(HOST, "Prefix", &[("/", WEB), ("/api", "api")])],
        ))
        .await?;
    for (name, path) in [(WEB, "/"), ("api", "/api")] {
        ingresses::deploy(site, name).await?;
        site.traffic.push(skipper.traffic(path, name).await?);
    }
    let [web, api] = [canary(WEB, SHARED)?, canary("api", SHARED)?];
    tokio::try_join!(site.api.apply(&web), site.api.apply(&api))?;
    tokio::try_join!(reaches(site, WEB, "Initialized"), reaches(site, "api", "Initialized"))?;
    let has_usual_name = ingresses::copies(site, WEB).await?.first().context("no copy")?[0] == "shop-canary";
    let [first, second] = if has_usual_name { [WEB, "api"] } else { ["api", WEB] };
    let copies = ingresses::copies(site, second).await?;

    site.release_neighbour_as(first, &App::version("v2").errors(30)).await?;
    site.release_neighbour(second).await?;
    let (message, _) = tokio::try_join!(reaches(site, first, "Failed"), reaches(site, second, "Succeeded"))?;
    ensure!(message.contains("success rate"), "{message}");

    site.release_neighbour_as(second, &App::version("v3").errors(30))
        .await?;
    let (message, ()) = tokio::try_join!(reaches(site, second, "Failed"), delete(site, first))?;
    ensure!(message.contains("success rate"), "{message}");
    ensure_eq!(ingresses::copies(site, second).await?, copies);
    for (traffic, name) in site.traffic.iter().zip([WEB, "api"]) {
        ensure!(
            met_the_candidate(traffic, "v2"),
            "the candidate of {name} never answered"
        );
        ensure_eq!(
            answers(traffic)
                .map(|answer| answer.pod)
                .find(|pod| !pod.starts_with(name)),
            None
        );
    }
    skipper.stop(site).await
}

async fn a_release_takes_no_request_from_another_ingress(site: &mut Site) -> Result<()> {
    let skipper = start(site, 9913, &[]).await?;
    let regex = |name: &str, path: &str, service: &str, annotations: Value| {
        let mut ingress = ingress(
            name,
            "skipper",
            &[rule(HOST, "ImplementationSpecific", &[(path, service)])],
        );
        ingress["metadata"]["annotations"] = annotations;
        ingress
    };
    let beta = |predicates: &str| regex("beta", "/", "help", json!({PREDICATE: predicates}));
    site.api.apply(&regex(WEB, "/", WEB, json!({}))).await?;
    site.api
        .apply(&regex("help", "/api", "help", json!({PREDICATE: "Weight(1)"})))
        .await?;
    site.api.apply(&beta(r#"QueryParam("beta")"#)).await?;
    tokio::try_join!(ingresses::deploy(site, WEB), ingresses::deploy(site, "help"))?;
    for (path, app) in [("/api/users", "help"), ("/?beta", "help"), ("/apple", WEB)] {
        site.traffic.push(skipper.traffic(path, app).await?);
    }

    site.apply(&canary(WEB, WEB)?).await?;
    site.status("the refusal", |it| {
        it.blocked_by("a route of Ingress beta only just outranks")
    })
    .await?;
    site.api.apply(&beta(r#"QueryParam("beta") && Weight(2)"#)).await?;
    reaches(site, WEB, "Initialized").await?;
    site.release_neighbour(WEB).await?;
    reaches(site, WEB, "Succeeded").await?;
    for others in &site.traffic[..2] {
        ensure!(
            answers(others).all(|answer| answer.pod.starts_with("help")),
            "{} was taken",
            others.host
        );
    }
    ensure!(met_the_candidate(site.user_traffic()?, "v2"));
    skipper.stop(site).await
}
