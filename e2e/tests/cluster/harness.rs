//! The other tests mean something only if the cluster can drop a request and notice it.

use anyhow::{Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{App, Strategy, WEB},
    node::PodFault,
    operator::DRAIN,
    traffic::request,
    wait,
};
use serin_promises::Breach;

use crate::runner::ensure_eq;

pub async fn stopping_pods_under_traffic_is_caught(site: &mut Site) -> Result<()> {
    let mut undrained = Site::open(&site.cluster, &format!("{}-careless", site.name)).await?;
    undrained.strategy = Strategy::Recreate;
    undrained.deploy(&App::version("v1").errors(50)).await?;
    let answers = undrained.user_traffic()?.next(40).await?;
    ensure!(answers.iter().flat_map(|it| &it.outcome).any(|answer| answer.failed));
    ensure!(
        undrained.user_traffic()?.dropped().is_empty(),
        "the app's own errors count as drops"
    );

    undrained
        .api
        .patch(kind::DEPLOYMENT, WEB, json!({"spec": {"replicas": 0}}))
        .await?;
    wait::until("a drop", async || Ok(!undrained.user_traffic()?.dropped().is_empty())).await?;
    let violations = undrained.timeline()?.violations(DRAIN);
    let breaches: Vec<_> = violations.into_iter().map(|it| it.breach).collect();
    ensure_eq!(
        breaches,
        [Breach::Undrained { quiet_for: None }, Breach::LastCopyStopped]
    );
    ensure!(undrained.verify().await.is_err());
    undrained.close().await
}

pub async fn troubled_pods_stop_serving_and_recover(site: &mut Site) -> Result<()> {
    site.deploy(&App::version("v1")).await?;
    let host = site.user_traffic()?.host.clone();
    site.traffic.clear();
    let pods = site.api.list(kind::POD, "").await?;
    let address = pods
        .iter()
        .find_map(|pod| pod["status"]["podIP"].as_str())
        .unwrap_or_default();
    let http = &site.cluster.http;
    for (pod_fault, listens) in [(PodFault::Unready, true), (PodFault::Killed, false)] {
        let routed = async || request(http, &host).await.outcome.is_ok();
        let fault = site.inject_fault(WEB, "v1", pod_fault);
        site.until("no ready pod", |state| state.candidate.ready == 0).await?;
        wait::until("Traefik to give up on them", async || Ok(!routed().await)).await?;
        ensure_eq!(http.get(format!("http://{address}:9898")).send().await.is_ok(), listens);
        drop(fault);
        site.until("4 ready pods", |state| state.candidate.ready == 4).await?;
        wait::until("them to answer again", async || Ok(routed().await)).await?;
    }
    Ok(())
}
