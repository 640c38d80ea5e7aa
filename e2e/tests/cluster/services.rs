//! The ports and metadata of the three Services.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{items, kind, text},
    fixtures::{self, App, PRIMARY, WEB},
    traffic::Traffic,
};

use crate::runner::ensure_eq;

const CANARY: &str = "web-canary";

/// v1, initialized with a main Service that the operator made, and under traffic to that and to the route.
pub async fn initialized_without_a_service(site: &mut Site, spec: Value) -> Result<()> {
    site.operator.start().await?;
    site.apply(&fixtures::deployment(&App::version("v1"), site.strategy)?)
        .await?;
    site.until("the app's pods", |state| state.candidate.ready == 4).await?;
    site.apply(&fixtures::canary(spec)?).await?;
    send_traffic_to_the_main_service(site).await?;
    site.finish_initialization().await.map(drop)
}

pub async fn send_traffic_to_the_main_service(site: &mut Site) -> Result<()> {
    let host = site.expose("direct", json!({"name": WEB, "port": 80})).await?;
    site.traffic
        .push(Traffic::once_served(&site.cluster.http, &host).await?);
    Ok(())
}

fn ports(service: &Value) -> Vec<String> {
    let ports = items(&service["spec"]["ports"]).iter();
    let mut ports: Vec<_> = ports
        .map(|it| format!("{}/{}", it["port"], text(&it["protocol"])))
        .collect();
    ports.sort();
    ports
}

pub async fn discovered_ports_reach_the_main_service_only_with_their_promotion(site: &mut Site) -> Result<()> {
    let analysis = json!({"interval": "10m", "stepWeight": 60});
    site.initialized(json!({"service": {"portDiscovery": true}, "analysis": analysis}))
        .await?;
    let mut app =
        fixtures::deployment(&App::version("v2"), site.strategy)?["spec"]["template"]["spec"]["containers"][0].take();
    app["ports"] = json!([
        {"name": "http", "containerPort": 9898},
        {"name": "dns", "containerPort": 53, "protocol": "UDP"},
        {"containerPort": 53},
        {"name": "metrics", "containerPort": 9090},
    ]);
    let sidecar = |name: &str, port: u16| json!({"name": name, "image": name, "ports": [{"containerPort": port}]});
    let containers = [app, sidecar("exporter", 9090), sidecar("istio-proxy", 15090)];
    site.api
        .patch(
            kind::DEPLOYMENT,
            WEB,
            json!({"spec": {"template": {"spec": {"containers": containers}}}}),
        )
        .await?;
    site.candidate_answers("v2").await?;

    let discovered = ["53/TCP", "53/UDP", "80/TCP", "9090/TCP"];
    ensure_eq!(ports(&site.api.get(kind::SERVICE, CANARY).await?), discovered);
    for name in [WEB, PRIMARY] {
        ensure_eq!(ports(&site.api.get(kind::SERVICE, name).await?), ["80/TCP"]);
    }
    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"analysis": {"interval": "2s"}}}))
        .await?;
    site.ends_in("Succeeded").await?;
    for name in [WEB, PRIMARY] {
        ensure_eq!(ports(&site.api.get(kind::SERVICE, name).await?), discovered);
    }
    site.rests_on("v2").await
}

pub async fn generated_ones_follow_the_spec_but_cannot_stop_being_headless(site: &mut Site) -> Result<()> {
    let metadata = |role: &str| json!({"labels": {"role": role}, "annotations": {"note": role, "zone": "ours"}});
    let service = json!({
        "headless": true,
        "apex": metadata(WEB),
        "primary": metadata(PRIMARY),
        "canary": metadata(CANARY),
        "unmanagedMetadata": {"annotations": ["zone"]},
    });
    initialized_without_a_service(site, json!({"service": service})).await?;
    for name in [WEB, PRIMARY, CANARY] {
        let service = site.api.get(kind::SERVICE, name).await?;
        ensure_eq!(service["spec"]["clusterIP"], "None");
        ensure_eq!(
            service["metadata"]["labels"],
            json!({"app": name, "role": name, "serin.dev/canary": WEB})
        );
        ensure_eq!(service["metadata"]["annotations"]["note"], name);
    }

    let drift = json!({"metadata": {"annotations": {"note": "theirs", "zone": "theirs"}}});
    site.api.patch(kind::SERVICE, WEB, drift).await?;
    let repaired = |it: &Value| it["metadata"]["annotations"]["note"] == WEB;
    ensure_eq!(
        site.api
            .wait_for(kind::SERVICE, WEB, "to be repaired", repaired)
            .await?["metadata"]["annotations"]["zone"],
        "theirs"
    );

    let labels = json!({"role": null, "tier": "front"});
    let edit = json!({"headless": false, "trafficDistribution": "PreferClose", "apex": {"labels": labels}});
    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"service": edit}}))
        .await?;
    let follows = |it: &Value| {
        it["spec"]["trafficDistribution"] == "PreferClose"
            && it["metadata"]["labels"] == json!({"app": WEB, "tier": "front", "serin.dev/canary": WEB})
    };
    ensure_eq!(
        site.api.wait_for(kind::SERVICE, WEB, "to follow", follows).await?["spec"]["clusterIP"],
        "None"
    );
    site.wait_for_events(&["spec.service.headless cannot change"]).await?;
    ensure!(
        site.statuses(WEB)?.iter().all(|it| !it.is("Blocked")),
        "a warning blocked the Canary"
    );
    site.rests_on("v1").await
}
