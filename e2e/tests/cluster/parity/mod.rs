//! The same releases under serin and under a real Flagger, with every router that both have.

mod known;

use anyhow::{Result, bail, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    autoscaling,
    config::{self, CONFIG_MAP, SECRET},
    fixtures::{self, App, WEB},
    receiver::{Delivery, Reply},
    site::{ObservedFields, RouterSample},
    wait,
};

use crate::{
    routers::{delete_canary, lock_kuma_route},
    runner::{Test, ensure_eq},
    takeover::{a_dry_run_writes_nothing, start_flagger},
};

const SAMPLES: &str = "apisix appmesh appmesh-ab contour contour-ab gatewayapi gatewayapi-ab gatewayapi-affinity \
    gatewayapi-mesh gatewayapi-mirror gloo gloo-ab istio istio-ab istio-mirror istio-tcp knative kuma linkerd nginx \
    nginx-ab skipper traefik";

/// Changes to the Traefik sample.
const VARIANTS: [&str; 3] = ["blue-green", "kubernetes", "autoscaler-and-config"];

const HOOKS: [&str; 7] = [
    "confirm-rollout",
    "pre-rollout",
    "rollout",
    "confirm-traffic-increase",
    "confirm-promotion",
    "post-rollout",
    "event",
];

/// No scenario takes this many writes to a status.
const MOST_STATUSES: usize = 40;

pub fn table() -> impl Iterator<Item = Test> {
    let rows = SAMPLES.split(' ').chain(VARIANTS);
    rows.map(|row| {
        Test::new(&format!("parity::{row}"), move |site| {
            Box::pin(differs_only_as_documented(site, row))
        })
    })
}

async fn differs_only_as_documented(site: &mut Site, row: &str) -> Result<()> {
    let mut flagger_site = Site::open(&site.cluster, &format!("{}-peer", site.name)).await?;
    let compared = compare(site, &mut flagger_site, row).await;
    let failure_report = if compared.is_err() {
        flagger_site.failure_report().await?
    } else {
        String::new()
    };
    flagger_site.close().await?;
    let mut differences = compared.map_err(|error| anyhow::Error::context(error, failure_report))?;
    differences.retain(|difference| !known::is_documented(row, difference));
    ensure!(
        differences.is_empty(),
        "under serin, beside Flagger:\n{}",
        differences.join("\n")
    );
    Ok(())
}

async fn compare(site: &mut Site, flagger_site: &mut Site, row: &str) -> Result<Vec<String>> {
    let flagger = start_flagger(flagger_site).await?;
    let _kuma_lock = lock_kuma_route(row).await;
    site.operator.start().await?;
    let (mut ours, _sample) = scenario(site, row, false).await?;
    add_metrics(&mut ours, site, &site.operator.get("/metrics").await?);
    delete_canary(site).await?;

    let (mut theirs, _sample) = scenario(flagger_site, row, true).await?;
    add_metrics(&mut theirs, flagger_site, &flagger.metrics().await?);
    flagger.stop().await?;
    serin_takes_over(flagger_site).await?;
    Ok(ours.differences(&theirs))
}

/// What Flagger made for this router needs no new pod, and goes with the Canary.
async fn serin_takes_over(flagger_site: &mut Site) -> Result<()> {
    let generation = async |flagger_site: &Site| {
        anyhow::Ok(flagger_site.api.get(kind::DEPLOYMENT, fixtures::PRIMARY).await?["metadata"]["generation"].take())
    };
    let before = generation(flagger_site).await?;
    flagger_site.operator.start().await?;
    let status = flagger_site
        .status("serin's own status", |it| !it.field("observedGeneration").is_null())
        .await?;
    ensure!(status.phase() == "Failed" && !status.is("Blocked"), "{status}");
    ensure_eq!(generation(flagger_site).await?, before);
    delete_canary(flagger_site).await?;
    flagger_site.verify().await
}

async fn sample(site: &Site, row: &str) -> Result<RouterSample> {
    let mut sample = site
        .sample(if VARIANTS.contains(&row) { "traefik" } else { row })
        .await?;
    let hooks = json!({"analysis": {"interval": "10s", "webhooks": sample.receiver.hooks(&HOOKS)}});
    let blue_green = json!({"stepWeight": null, "maxWeight": null, "iterations": 2});
    let variant = match row {
        "blue-green" => json!({"analysis": blue_green}),
        "kubernetes" => json!({"provider": "kubernetes", "analysis": blue_green}),
        "autoscaler-and-config" => {
            let app = App::version("v1")
                .config_map("web-settings")
                .secret("web-token", "TOKEN");
            site.api.apply(&config::config_map("web-settings", "mode", "a")).await?;
            site.api.apply(&config::secret("web-token", "TOKEN", "1")).await?;
            site.api.apply(&fixtures::deployment(&app, site.strategy)?).await?;
            site.api.apply(&autoscaling::hpa(4, 6)).await?;
            json!({"autoscalerRef": {"apiVersion": kind::HPA.0, "kind": kind::HPA.1, "name": WEB}})
        }
        // Flagger cannot finish these samples as they are.
        "gatewayapi-affinity" => json!({"service": {"headers": null}}),
        "gatewayapi-mirror" => json!({"analysis": blue_green}),
        "gloo" => json!({"upstreamRef": {"namespace": site.name}}),
        // Flagger would write an empty name.
        "knative" => {
            sample.objects[0]["spec"]["template"]["spec"]["containers"][0]["name"] = WEB.into();
            json!({})
        }
        _ => json!({}),
    };
    Ok(sample.with(hooks).with(variant))
}

/// A promotion and a rollback.
async fn scenario(site: &mut Site, row: &str, is_flaggers: bool) -> Result<(ObservedFields, RouterSample)> {
    let (mut observed, sample) = (ObservedFields::default(), sample(site, row).await?);
    // Flagger goes no faster than the sample says.
    let sample = if is_flaggers {
        sample
    } else {
        sample.with(json!({"analysis": {"interval": "1s"}}))
    };
    // Flagger takes a Service with no revision for initialized, and reports a conflict with Knative's first status.
    if row == "knative" && is_flaggers {
        site.api.apply(&sample.objects[0]).await?;
        let has_revision = |it: &Value| it["status"]["latestReadyRevisionName"].is_string();
        site.api
            .wait_for(kind::KNATIVE_SERVICE, WEB, "to have a revision", has_revision)
            .await?;
    }
    site.apply_sample(&sample).await?;
    reach(site, "Initialized", &mut observed).await?;
    site.release_image(&sample, "demo:v2").await?;
    reach(site, "WaitingPromotion", &mut observed).await?;
    if is_flaggers {
        a_dry_run_writes_nothing(site).await?;
    }
    sample.gate(Reply::Yes);
    reach(site, "Succeeded", &mut observed).await?;
    sample.fail_checks();
    site.release_image(&sample, "demo:v3").await?;
    reach(site, "Failed", &mut observed).await?;
    sample.receiver.nth("post-rollout", 2).await?;
    let is_last = |it: &Delivery| text(&it.payload["metadata"]["eventMessage"]).starts_with("Canary failed!");
    wait::until("the last Event", async || {
        Ok(sample.receiver.of("event").iter().any(is_last))
    })
    .await?;

    observed.add("shares".into(), &json!(site.candidate_shares()?));
    // Flagger's client drops Events after the first 25, so their texts are taken from the hook.
    for event in site.events().await? {
        observed.add(
            format!("Event of type {} from {}", event["type"], event["source"]["component"]),
            &event["reason"],
        );
    }
    for delivery in sample.receiver.all() {
        let mut payload: Value = serde_json::from_str(&delivery.payload.to_string().replace(&site.name, "NAMESPACE"))?;
        if let Some(message) = payload["metadata"]["eventMessage"].as_str() {
            observed.add(format!("Event {message:?}"), &payload["metadata"]["eventType"]);
        }
        for varying in [
            "/checksum",
            "/metadata/timestamp",
            "/metadata/eventMessage",
            "/metadata/eventType",
        ] {
            payload
                .pointer_mut(varying)
                .into_iter()
                .for_each(|value| *value = value.is_string().into());
        }
        observed.add(
            format!("hook {} in {}", delivery.hook, text(&payload["phase"])),
            &json!(payload.to_string()),
        );
    }
    Ok((observed, sample))
}

/// Waits for `phase`, and records every object.
async fn reach(site: &mut Site, phase: &str, observed: &mut ObservedFields) -> Result<()> {
    for count in 1.. {
        match site.status(&format!("a step towards {phase}"), |_| true).await? {
            status if status.phase() == phase => break,
            status if count == MOST_STATUSES => bail!("it never got to {phase}: {status}"),
            _ => {}
        }
    }
    let mut objects = Vec::from_iter(site.routes()?.into_values());
    for kind in [kind::DEPLOYMENT, kind::SERVICE, kind::HPA, CONFIG_MAP, SECRET] {
        let typed = |mut object: Value| {
            object["kind"] = kind.1.into();
            object
        };
        objects.extend(site.sample_app_objects(kind).await?.into_iter().map(typed));
    }
    for object in objects {
        site.add_observed(observed, &format!("{phase} {}", Kind::of(&object).1), object.clone())?;
    }
    let canary = site.api.get(kind::CANARY, WEB).await?;
    let status = &canary["status"];
    let promoted = items(&status["conditions"])
        .iter()
        .find(|it| it["type"] == "Promoted")
        .unwrap_or(&Value::Null);
    let fields = ["canaryWeight", "failedChecks", "iterations", "trackedConfigs"].map(|it| (it, status[it].clone()));
    observed.add(format!("{phase} status"), &Value::from_iter(fields));
    observed.add(
        format!("{phase} Promoted"),
        &json!([promoted["status"], promoted["reason"]]),
    );
    observed.add(format!("{phase} Promoted.message"), &promoted["message"]);
    observed.add(format!("{phase} finalizers"), &canary["metadata"]["finalizers"]);
    Ok(())
}

fn add_metrics(observed: &mut ObservedFields, site: &Site, page: &str) {
    let page = page.replace(&site.name, "NAMESPACE");
    for (series, value) in page
        .lines()
        .filter(|it| it.starts_with("flagger_"))
        .filter_map(|it| it.rsplit_once(' '))
    {
        let is_timed = series.starts_with("flagger_canary_duration");
        observed.add(format!("metric {series}"), &json!(if is_timed { "any" } else { value }));
    }
}
