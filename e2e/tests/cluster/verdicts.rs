//! Verdicts under the operator's default flags, through real Traefik and Prometheus.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    cluster::{PROMETHEUS, fetch, programs},
    fixtures::{self, App, WEB},
    receiver::Reply,
    site::Status,
    traffic::Traffic,
};

use crate::runner::{Test, ensure_eq, tests};

/// They mostly wait for scrapes.
pub fn table() -> impl Iterator<Item = Test> {
    use crate::{checks, verdicts};
    let all = tests![
        verdicts::a_good_release_is_promoted_at_a_scrape_a_minute,
        verdicts::a_canary_that_hangs_is_rolled_back,
        verdicts::failed_grpc_calls_are_rolled_back_and_good_ones_promoted,
        verdicts::a_collapse_under_all_traffic_is_rolled_back,
        checks::no_data_is_waited_for_and_then_fails_by_name,
    ];
    all.into_iter().map(Test::low_cost)
}

fn with_default_flags(site: &mut Site) {
    site.operator.set(json!({"metrics": null, "minInterval": null}));
}

/// An analysis at the shortest interval that the default flags allow.
fn analysis(weights: &[u8], metrics: Value) -> Value {
    json!({"interval": "10s", "stepWeight": null, "maxWeight": null, "stepWeights": weights, "threshold": 1, "metrics": metrics})
}

fn success_rate() -> Value {
    json!({"name": "request-success-rate", "thresholdRange": {"min": 99}})
}

async fn release(site: &mut Site, app: &App) -> Result<Status> {
    site.release(app).await?;
    site.phase("Progressing").await?;
    site.slow_status("a verdict", |it| matches!(it.phase(), "Succeeded" | "Failed"))
        .await
}

pub async fn a_good_release_is_promoted_at_a_scrape_a_minute(site: &mut Site) -> Result<()> {
    let (server, mut prometheus) = (
        "http://127.0.0.1:9092",
        programs::other_prometheus("e2e/setup/prometheus-defaults.yaml", 9092)?,
    );
    prometheus
        .until(async || fetch(&site.cluster.http, &format!("{server}/-/ready")).await.is_ok())
        .await?;
    with_default_flags(site);
    site.operator.set(json!({"metricsServer": server}));
    let metrics = json!([success_rate(), {"name": "request-duration", "thresholdRange": {"max": 2000}}]);
    site.initialized_as(&App::version("v1"), json!({"analysis": analysis(&[50], metrics)}))
        .await?;
    let end = release(site, &App::version("v2")).await?;
    ensure_eq!((end.phase(), site.count_events("Halt").await?), ("Succeeded", 0));
    Ok(())
}

pub async fn a_canary_that_hangs_is_rolled_back(site: &mut Site) -> Result<()> {
    with_default_flags(site);
    site.initialized_as(
        &App::version("v1"),
        json!({"analysis": analysis(&[50], json!([success_rate()]))}),
    )
    .await?;
    // These clients give up, so their requests are not the site's, of which none may be dropped.
    let host = site.user_traffic()?.host.clone();
    site.traffic.clear();
    let impatient = reqwest::Client::builder()
        .no_proxy()
        .tls_certs_only([])
        .timeout(Duration::from_secs(1))
        .build()?;
    let _traffic = Traffic::start(&impatient, &host);
    release(site, &App::version("v2").latency_ms(600_000)).await?.says(&[
        "Rolled back",
        "success rate 0.00%",
        "got no answer",
    ])
}

pub async fn failed_grpc_calls_are_rolled_back_and_good_ones_promoted(site: &mut Site) -> Result<()> {
    // What a handler's plain error becomes.
    const UNKNOWN: u8 = 2;
    with_default_flags(site);
    site.open_gateway(None).await?;
    let spec = json!({"metricsServer": null, "service": {"match": null}, "analysis": analysis(&[50], json!([success_rate()]))});
    let sample = site.sample("gatewayapi-grpc").await?.with(spec);
    sample.gate(Reply::Yes);
    site.apply(&fixtures::deployment(&App::version("v1").grpc(0), site.strategy)?)
        .await?;
    site.initialized_from(&sample).await?;
    let _calls = Traffic::start_with(
        &site.cluster.http,
        &sample.host,
        Some(("content-type", "application/grpc".into())),
    );

    release(site, &App::version("v2").grpc(UNKNOWN))
        .await?
        .says(&["Rolled back", "success rate 0.00%"])?;
    ensure_eq!(release(site, &App::version("v3").grpc(0)).await?.phase(), "Succeeded");
    // Traefik has recorded those good calls as UNKNOWN too, which is why the pods' own series are read.
    let unknown = format!(
        "traefik_service_requests_total{{code='2',service=~'.*{}-{WEB}-primary.*'}}",
        site.name
    );
    let found = fetch(
        &site.cluster.http,
        &format!("{PROMETHEUS}/api/v1/query?query={unknown}"),
    )
    .await?;
    ensure!(found.contains("\"grpc\""), "{found}");
    Ok(())
}

pub async fn a_collapse_under_all_traffic_is_rolled_back(site: &mut Site) -> Result<()> {
    with_default_flags(site);
    let compared = json!([{"name": "request-success-rate", "compare": {}}]);
    site.initialized_as(&App::version("v1"), json!({"analysis": analysis(&[10, 100], compared)}))
        .await?;
    // Each of four pods gets one request a second at the first step, and ten at the second.
    let end = release(site, &App::version("v2").capacity(4)).await?;
    ensure_eq!(site.candidate_shares()?, [0, 10, 100, 0]);
    end.says(&["Rolled back", "fails most of its requests"])
}
