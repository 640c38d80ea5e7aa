//! Routers that are missing, slow or in another cluster, or that refuse a route.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind},
    cluster::{API_SERVER, crds},
    fixtures::{self, WEB},
    knative::UNPULLABLE,
    receiver::Reply,
    routes::candidate_share,
    wait,
};

use crate::{
    routers::delete_canary,
    runner::{Skipped, ensure_eq},
};

pub async fn a_missing_crd_is_named_and_picked_up(site: &mut Site) -> Result<()> {
    const PROXIES: &str = "httpproxies.projectcontour.io";
    let cluster = site.cluster.api.clone();
    cluster.delete(crds::CRD, PROXIES).await?;
    cluster
        .wait_for(crds::CRD, PROXIES, "to be gone", Value::is_null)
        .await?;
    let sample = site.sample("contour-ab").await?;
    let without = async {
        site.start_with_sample(&sample).await?;
        site.status("the CRD to be missed", |it| it.blocked_by(PROXIES)).await?;
        site.add_neighbour("other", fixtures::one_step(json!({}))?).await?;
        site.neighbour_is("other", "Initialized").await
    };
    let outcome = without.await;
    crds::install(&cluster, API_SERVER, &[crds::CONTOUR]).await?;
    outcome?;
    ensure!(!site.phase("Initialized").await?.is("Blocked"));
    ensure_eq!(candidate_share(&site.routes()?["httpproxies/web"]), Some(0));
    Ok(())
}

pub async fn a_missing_ingress_is_named_and_picked_up(site: &mut Site) -> Result<()> {
    let mut sample = site.sample("nginx").await?;
    let mut ingress = sample.objects.remove(0);
    site.start_with_sample(&sample).await?;
    site.status("the Ingress to be missed", |it| {
        it.blocked_by("spec.ingressRef, does not exist")
    })
    .await?;
    site.api.apply(&ingress).await?;
    site.api
        .wait_for(kind::CANARY, WEB, "to be initialized", |it| {
            it["status"]["phase"] == "Initialized"
        })
        .await?;

    // The Ingress's authentication must also apply to requests for the candidate.
    const AUTH: &str = "nginx.ingress.kubernetes.io/auth-realm";
    ingress["metadata"]["annotations"][AUTH] = "staff".into();
    site.api.apply(&ingress).await?;
    site.api
        .wait_for(kind::INGRESS, "web-canary", "to follow", |it| {
            it["metadata"]["annotations"][AUTH] == "staff"
        })
        .await?;
    Ok(())
}

pub async fn a_match_that_cannot_be_expressed_is_refused_and_never_widened(site: &mut Site) -> Result<()> {
    let sample = site.sample("gatewayapi-ab").await?;
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    let sample = sample.with(json!({"analysis": {"match": [{"sourceLabels": {"app": "scheduler"}}]}}));
    site.apply(&sample.canary).await?;
    site.status("the field to be named", |it| {
        it.blocked_by("spec.analysis.match[0].sourceLabels")
    })
    .await?;
    site.until("the traffic to leave", |state| state.routed == Some(0))
        .await?;
    for write in site
        .cluster
        .audit
        .writes(&site.name)?
        .iter()
        .filter(|it| candidate_share(&it.object) > Some(0))
    {
        let rules = &write.object["spec"]["rules"];
        ensure!(
            rules[0]["matches"][0]["headers"][0]["name"] == "x-group",
            "the match was lost: {rules}"
        );
    }
    Ok(())
}

pub async fn a_step_waits_until_the_gateway_accepts_its_route(site: &mut Site) -> Result<()> {
    let sample = site.sample("gatewayapi").await?;
    site.open_gateway(None).await?;
    site.initialized_from(&sample).await?;
    site.open_gateway(Some("elsewhere.localhost")).await?;
    let is_refused = |route: &Value| route["status"].to_string().contains("NoMatchingListenerHostname");
    site.api
        .wait_for(kind::HTTP_ROUTE, WEB, "to be refused", is_refused)
        .await?;

    site.release_image(&sample, "demo:v2").await?;
    let waiting = site
        .status("the refusal to be quoted", |it| {
            it.message().contains("NoMatchingListenerHostname")
        })
        .await?;
    waiting.says(&["HTTPRoute web is not Accepted"])?;
    ensure!(
        site.candidate_shares()?.into_iter().max() <= Some(20),
        "a step was taken"
    );
    site.open_gateway(None).await?;
    site.phase("WaitingPromotion").await?;
    ensure_eq!(site.candidate_shares()?, [0, 20, 40, 60]);
    Ok(())
}

pub async fn a_rollback_waits_for_no_router(site: &mut Site) -> Result<()> {
    let sample = site
        .sample("gatewayapi")
        .await?
        .with(json!({"progressDeadlineSeconds": 8}));
    site.initialized_from(&sample).await?;
    // A router that accepts the route, and is never heard of again.
    let route = site.api.get(kind::HTTP_ROUTE, WEB).await?;
    let accepted = json!({
        "type": "Accepted",
        "status": "True",
        "reason": "Accepted",
        "message": "",
        "observedGeneration": route["metadata"]["generation"],
        "lastTransitionTime": route["metadata"]["creationTimestamp"],
    });
    let parent =
        json!({"parentRef": {"name": "public"}, "controllerName": "example.com/gone", "conditions": [accepted]});
    site.api
        .patch_status(kind::HTTP_ROUTE, WEB, json!({"parents": [parent]}))
        .await?;

    site.release_image(&sample, "demo:v2").await?;
    site.runs_to("Failed")
        .await?
        .says(&["HTTPRoute web", "has not taken up"])?;
    ensure_eq!(site.candidate_shares()?, [0, 20, 0]);
    Ok(())
}

pub async fn a_backends_policy_comes_before_the_route_and_a_refused_step_is_withdrawn(site: &mut Site) -> Result<()> {
    const POLICY: Kind = Kind("gateway.networking.k8s.io/v1", "BackendTLSPolicy");
    let mut sample = site.sample("gatewayapi").await?;
    let validation = json!({"hostname": "web.internal", "wellKnownCACertificates": "System"});
    let spec = json!({"targetRefs": [{"group": "", "kind": "Service", "name": WEB}], "validation": validation});
    sample
        .objects
        .push(json!({"apiVersion": POLICY.0, "kind": POLICY.1, "metadata": {"name": "tls"}, "spec": spec}));
    site.initialized_from(&sample).await?;
    let calls = site.operator_calls()?;
    let created = calls
        .iter()
        .filter(|call| call.verb == "create" && call.group == "gateway.networking.k8s.io");
    ensure_eq!(
        Vec::from_iter(created.map(|call| call.name.as_str())),
        ["tls-web-primary", "tls-web-canary", WEB]
    );

    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    let route = site.api.get(kind::HTTP_ROUTE, WEB).await?;
    let unresolved = json!({
        "type": "ResolvedRefs",
        "status": "False",
        "reason": "UnsupportedValue",
        "message": "",
        "observedGeneration": route["metadata"]["generation"],
        "lastTransitionTime": route["metadata"]["creationTimestamp"],
    });
    let parent =
        json!({"parentRef": {"name": "public"}, "controllerName": "example.com/it", "conditions": [unresolved]});
    site.api
        .patch_status(kind::HTTP_ROUTE, WEB, json!({"parents": [parent]}))
        .await?;
    site.phase("Failed")
        .await?
        .says(&["HTTPRoute web has ResolvedRefs=False: UnsupportedValue"])?;

    delete_canary(site).await?;
    ensure!(site.api.get(POLICY, "tls-web-primary").await?.is_null() && !site.api.get(POLICY, "tls").await?.is_null());
    Ok(())
}

pub async fn a_setting_that_the_schema_refuses_does_not_stop_the_rollback(site: &mut Site) -> Result<()> {
    crds::ISTIO
        .upstream()
        .context(Skipped("SERIN_UPSTREAM_CRDS does not have Istio's schema"))?;
    let sample = site.sample("istio").await?;
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    site.apply(&sample.with(json!({"service": {"timeout": "soon"}, "analysis": {"metrics": null, "webhooks": null, "interval": "10m"}})).canary).await?;
    site.until("the traffic to leave", |state| state.routed == Some(0))
        .await?;
    site.status("the server's words", |it| it.message().contains("timeout"))
        .await?;
    let rules = site.routes()?["virtualservices/web"]["spec"]["http"].clone();
    for rule in serin_e2e::api::items(&rules) {
        ensure_eq!(candidate_share(&json!({"spec": rule})), Some(0));
    }
    Ok(())
}

pub async fn a_kuma_route_is_held_by_one_namespace_at_a_time(site: &mut Site) -> Result<()> {
    const NAME: &str = "cart";
    let canary = fixtures::one_step(json!({"provider": "kuma"}))?;
    let mut rival = Site::open(&site.cluster, &format!("{}-rival", site.name)).await?;
    site.operator.start().await?;
    rival.operator.start().await?;
    site.add_neighbour(NAME, canary.clone()).await?;
    let is_refused = || {
        Ok(site
            .statuses(NAME)?
            .iter()
            .any(|it| it.blocked_by("mesh default has no TrafficRoute")))
    };
    wait::until("the mesh's first route to be refused", async || is_refused()).await?;
    ensure_eq!(site.routes()?.len(), 0);
    crate::routers::route_all_of_kuma_mesh(site, "default").await?;
    site.neighbour_is(NAME, "Initialized").await?;
    rival.add_neighbour(NAME, canary).await?;
    wait::until("the holder to be named", async || {
        Ok(rival
            .statuses(NAME)?
            .last()
            .is_some_and(|it| it.blocked_by("TrafficRoute cart belongs to") && it.blocked_by(&site.name)))
    })
    .await?;

    site.api.delete(kind::CANARY, NAME).await?;
    rival.neighbour_is(NAME, "Initialized").await?;
    let route = site.api.get(Kind("kuma.io/v1alpha1", "TrafficRoute"), NAME).await?;
    ensure!(
        route["spec"]
            .to_string()
            .contains(&format!("cart-primary_{}_svc_80", rival.name)),
        "{route}"
    );
    rival.close().await
}

pub async fn knative_serves_only_the_revision_that_passed(site: &mut Site) -> Result<()> {
    let sample = site
        .sample("knative")
        .await?
        .with(json!({"revertOnDeletion": true, "progressDeadlineSeconds": 8, "analysis": {"stepWeight": 60, "stepWeightPromotion": 30}}));
    let serving = async |site: &Site| {
        let traffic = site.api.get(kind::KNATIVE_SERVICE, WEB).await?["spec"]["traffic"].take();
        let entries = serin_e2e::api::items(&traffic).iter().filter(|it| it["percent"] != 0);
        anyhow::Ok(json!(
            entries
                .map(|it| [&it["revisionName"], &it["percent"]])
                .collect::<Vec<_>>()
        ))
    };
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    ensure_eq!(serving(site).await?, json!([["web-00002", 60], ["web-00001", 40]]));
    sample.gate(Reply::Yes);
    site.ends_in("Succeeded").await?;
    ensure_eq!(serving(site).await?, json!([["web-00002", 100]]));

    site.release_image(&sample, "no-such-image:v3").await?;
    site.runs_to("Failed").await?.says(&[UNPULLABLE])?;
    delete_canary(site).await?;
    ensure_eq!(serving(site).await?, json!([["web-00002", 100]]));
    Ok(())
}

pub async fn a_mesh_in_another_cluster_gets_the_routes_and_loses_them(site: &mut Site) -> Result<()> {
    let mesh = site.cluster.start_mesh_cluster().await?;
    mesh.api
        .apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": site.name}}))
        .await?;
    let remote = mesh.api.within(&site.name);
    site.operator.mesh_kubeconfig = Some(mesh.kubeconfig.clone());
    let sample = site.sample("istio").await?.with(json!({"revertOnDeletion": false}));
    site.initialized_from(&sample).await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;
    let route = remote.get(kind::VIRTUAL_SERVICE, WEB).await?;
    ensure_eq!(candidate_share(&route), Some(60));
    ensure!(
        route["metadata"]["ownerReferences"].is_null(),
        "that cluster would collect it as an orphan"
    );
    ensure_eq!(site.routes()?.len(), 0);

    delete_canary(site).await?;
    for kind in [kind::VIRTUAL_SERVICE, Kind(kind::VIRTUAL_SERVICE.0, "DestinationRule")] {
        ensure_eq!(remote.list(kind, "").await?.len(), 0);
    }
    site.operator.terminate().await.map(drop)
}
