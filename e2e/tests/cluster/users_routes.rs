//! Routes that the user wrote.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{items, kind, text},
    fixtures::{self, App, WEB},
    receiver::Reply,
    routes::candidate_share,
    wait,
};

use crate::{
    routers::{delete_canary, routing},
    runner::ensure_eq,
};

const SHOP: &str = "web-shop";

fn only_step(weight: u8) -> Value {
    json!({"analysis": {"stepWeight": weight, "maxWeight": weight}})
}

/// The name and weight of each backend, and the list is taken out of `route`.
fn take_backends(route: &mut Value, list: &str, name: &str) -> Vec<(String, u64)> {
    let backends = route.pointer_mut(list).map(Value::take).unwrap_or_default();
    let backend = |it: &Value| {
        (
            it.pointer(name).map(text).unwrap_or_default().into(),
            it["weight"].as_u64().unwrap_or(0),
        )
    };
    items(&backends).iter().map(backend).collect()
}

fn both_sides(candidates: u64) -> Vec<(String, u64)> {
    vec![
        ("web-primary".into(), 100 - candidates),
        ("web-canary".into(), candidates),
    ]
}

pub async fn two_http_routes_are_split_and_nothing_else_changes(site: &mut Site) -> Result<()> {
    let routes = [SHOP, "web-admin"].map(|name| json!({"kind": "HTTPRoute", "name": name}));
    let spec = json!({"existingRoutes": routes, "service": {"portDiscovery": true}});
    let mut sample = site.sample("gatewayapi-existing").await?.with(spec).with(only_step(20));
    let mut admin = sample.objects[0].clone();
    let rules = json!([{"backendRefs": [{"name": WEB, "port": 9090}]}]);
    fixtures::merge(
        &mut admin,
        json!({"metadata": {"name": "web-admin"}, "spec": {"hostnames": ["admin.localhost"], "rules": rules}}),
    );
    sample.objects.push(admin);
    let mut target = fixtures::deployment(&App::version("v1"), site.strategy)?;
    target["spec"]["template"]["spec"]["containers"][0]["ports"] =
        json!([{"name": "http", "containerPort": 9898}, {"name": "admin", "containerPort": 9090}]);
    site.api.apply(&target).await?;
    site.initialized_from(&sample).await?;
    let written = site.routes()?;

    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    let split = site.routes()?;
    ensure!(split.keys().eq(written.keys()), "a route was made");
    for (key, rule, port) in [("httproutes/web-shop", 1, 80), ("httproutes/web-admin", 0, 9090)] {
        let (mut before, mut after) = (written[key]["spec"].clone(), split[key]["spec"].clone());
        ensure!(
            items(&after["rules"][rule]["backendRefs"])
                .iter()
                .all(|it| it["port"] == port)
        );
        let list = format!("/rules/{rule}/backendRefs");
        ensure_eq!(take_backends(&mut after, &list, "/name"), both_sides(20));
        take_backends(&mut before, &list, "/name");
        ensure_eq!(after, before);
    }
    Ok(())
}

pub async fn an_edit_to_a_virtual_service_outlives_the_release(site: &mut Site) -> Result<()> {
    let sample = site.sample("istio-existing").await?.with(only_step(40));
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;

    // As from Git, which knows nothing of the split.
    let mut edited = sample.objects[0].clone();
    edited["spec"]["http"][0]["retries"]["attempts"] = 5.into();
    site.api.apply(&edited).await?;
    let is_split = |route: &Value| candidate_share(route) == Some(40);
    let mut live = site
        .api
        .wait_for(kind::VIRTUAL_SERVICE, SHOP, "to be split again", is_split)
        .await?;
    ensure!(
        live["metadata"]["ownerReferences"].is_null() && live["metadata"]["labels"].is_null(),
        "it was taken"
    );
    ensure_eq!(
        take_backends(&mut live, "/spec/http/2/route", "/destination/host"),
        both_sides(40)
    );
    live["spec"]["http"][2]["route"] = edited["spec"]["http"][2]["route"].clone();
    ensure_eq!(live["spec"], edited["spec"]);

    sample.gate(Reply::Yes);
    site.ends_in("Succeeded").await?;
    ensure_eq!(
        routing(&site.api.get(kind::VIRTUAL_SERVICE, SHOP).await?),
        routing(&edited)
    );
    Ok(())
}

pub async fn a_load_balancers_ingress_changes_only_in_one_action(site: &mut Site) -> Result<()> {
    const ACTION: &str = "alb.ingress.kubernetes.io/actions.web";
    const CERTIFICATE: &str = "alb.ingress.kubernetes.io/certificate-arn";
    let sample = site.sample("alb").await?.with(only_step(20));
    let has_weights = async |site: &Site, candidates| {
        let (live, written) = (site.api.get(kind::INGRESS, WEB).await?, &sample.objects[0]);
        let annotations = &live["metadata"]["annotations"];
        let mut action: Value = serde_json::from_str(text(&annotations[ACTION]))?;
        ensure_eq!(
            take_backends(&mut action, "/forwardConfig/targetGroups", "/serviceName"),
            both_sides(candidates)
        );
        ensure_eq!(
            annotations[CERTIFICATE],
            written["metadata"]["annotations"][CERTIFICATE]
        );
        let paths = |ingress: &Value| ingress["spec"]["rules"][0]["http"]["paths"].clone();
        ensure_eq!(
            paths(&live)[0]["backend"]["service"],
            json!({"name": WEB, "port": {"name": "use-annotation"}})
        );
        ensure_eq!(paths(&live)[1], paths(written)[1]);
        Ok(())
    };
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    has_weights(site, 20).await?;
    sample.fail_checks();
    site.ends_in("Failed").await?;
    has_weights(site, 0).await?;

    site.api
        .patch(
            kind::CANARY,
            WEB,
            json!({"spec": {"provider": "traefik", "ingressRef": null}}),
        )
        .await?;
    let is_given_back = |it: &Value| routing(it) == routing(&sample.objects[0]);
    site.api
        .wait_for(kind::INGRESS, WEB, "to be given back", is_given_back)
        .await?;
    wait::until("the new provider's route", async || {
        Ok(site.routes()?.contains_key("traefikservices/web"))
    })
    .await?;
    ensure!(
        !site.statuses(WEB)?.iter().any(|status| status.is("Blocked")),
        "the change was reported as a fault"
    );
    Ok(())
}

pub async fn an_adopted_virtual_service_is_restored(site: &mut Site) -> Result<()> {
    let mut sample = site
        .sample("istio")
        .await?
        .with(json!({"revertOnDeletion": true}))
        .with(only_step(50));
    let spec = json!({"hosts": [WEB], "exportTo": ["."], "http": [{"route": [{"destination": {"host": WEB}}], "timeout": "3s"}]});
    let metadata = json!({"name": WEB, "annotations": {"team": "shop"}});
    let users =
        json!({"apiVersion": kind::VIRTUAL_SERVICE.0, "kind": "VirtualService", "metadata": metadata, "spec": spec});
    sample.objects.push(users.clone());
    sample.gate(Reply::Yes);
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.runs_to("Succeeded").await?;
    // A repair must not take serin's own routes for the original.
    site.api
        .patch(kind::VIRTUAL_SERVICE, WEB, json!({"spec": {"hosts": ["drifted"]}}))
        .await?;
    site.api
        .wait_for(kind::VIRTUAL_SERVICE, WEB, "to be repaired", |it| {
            it["spec"]["hosts"][0] == *sample.host
        })
        .await?;

    delete_canary(site).await?;
    let routes = site.routes()?;
    ensure_eq!(Vec::from_iter(routes.keys()), ["virtualservices/web"]);
    ensure_eq!(routing(&routes["virtualservices/web"]), routing(&users));
    Ok(())
}

pub async fn a_gitops_controller_is_reported_and_not_fought(site: &mut Site) -> Result<()> {
    let sample = site
        .sample("gatewayapi-existing")
        .await?
        .with(json!({"analysis": {"interval": "3s"}}));
    sample.gate(Reply::Yes);
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    let reset = async |site: &Site| {
        if candidate_share(&site.api.get(kind::HTTP_ROUTE, SHOP).await?).is_some() {
            site.api.apply(&sample.objects[0]).await?;
        }
        anyhow::Ok(())
    };
    wait::until("the contest to be reported", async || {
        reset(site).await?;
        Ok(site
            .statuses(WEB)?
            .last()
            .is_some_and(|it| it.blocked_by("HTTPRoute web-shop is contested")))
    })
    .await?;
    reset(site).await?;

    site.release_image(&sample, "demo:v1").await?;
    site.ends_in("Succeeded").await?;
    let writes = site
        .operator_calls()?
        .into_iter()
        .filter(|call| call.is_to_route())
        .count();
    ensure!(writes <= 6, "serin wrote the route {writes} times");
    ensure_eq!(site.candidate_shares()?.into_iter().max(), Some(20));
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1"]);
    Ok(())
}
