//! The application that Flux and Argo CD are given.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    autoscaling::hpa,
    fixtures::{self, App, WEB},
    traffic::Traffic,
};

const ROUTE: &str = "shop";

pub fn deployment(version: &str) -> Result<Value> {
    let mut deployment = fixtures::deployment(&App::version(version), Default::default())?;
    deployment["spec"]["replicas"] = 2.into();
    Ok(deployment)
}

fn host(site: &Site) -> String {
    format!("{ROUTE}.{}.localhost", site.name)
}

/// A Service, a Deployment, an HPA and an HTTPRoute. A release of [`canary`] changes a field that each one sets.
pub fn app(site: &Site, version: &str) -> Result<Vec<Value>> {
    let rules = json!([{"backendRefs": [{"name": WEB, "port": 80}]}]);
    let spec = json!({"parentRefs": [{"name": "public"}], "hostnames": [host(site)], "rules": rules});
    let route = json!({"apiVersion": kind::HTTP_ROUTE.0, "kind": kind::HTTP_ROUTE.1, "metadata": {"name": ROUTE}, "spec": spec});
    Ok(vec![fixtures::service()?, deployment(version)?, hpa(2, 5), route])
}

/// `analysis` is merged into its own.
pub fn canary(analysis: Value) -> Result<Value> {
    let mut canary = fixtures::one_step(json!({
        "provider": "gatewayapi:v1",
        "existingRoutes": [{"kind": kind::HTTP_ROUTE.1, "name": ROUTE}],
        "autoscalerRef": {"apiVersion": kind::HPA.0, "kind": kind::HPA.1, "name": WEB},
        "analysis": {"maxCanaryReplicas": 2},
    }))?;
    fixtures::merge(&mut canary["spec"]["analysis"], analysis);
    Ok(canary)
}

/// Sends traffic to [`app`], once it has its pods.
pub async fn serve(site: &mut Site) -> Result<()> {
    site.open_gateway(Some(&host(site))).await?;
    site.until("the app's pods", |state| state.candidate.ready == 2).await?;
    site.traffic
        .push(Traffic::once_served(&site.cluster.http, &host(site)).await?);
    Ok(())
}

/// Fails unless the HPA and the route differ from their manifests, as they do in a release.
pub async fn is_held(site: &Site) -> Result<()> {
    let (scaler, route) = (
        site.api.get(kind::HPA, WEB).await?,
        site.api.get(kind::HTTP_ROUTE, ROUTE).await?,
    );
    ensure!(scaler["spec"]["maxReplicas"] == 2, "the HPA is not held: {scaler}");
    ensure!(
        route["spec"]["rules"][0]["backendRefs"][1]["name"] == "web-canary",
        "the route is not split: {route}"
    );
    Ok(())
}
