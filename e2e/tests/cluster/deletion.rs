//! Deleting a Canary, which hands the application back unless `revertOnDeletion` is false.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    autoscaling::{Demand, hpa},
    cluster::kubectl,
    config::{CONFIG_MAP, SECRET, config_map, secret},
    fixtures::{self, App, PRIMARY, WEB},
    node::PodFault,
    receiver::{Receiver, Reply},
    wait,
};
use serin_promises::Side;

use crate::{
    autoscalers::{bounds, users_hpa_rests, with_hpa},
    runner::ensure_eq,
    services::initialized_without_a_service,
};

const FINALIZER: &str = "finalizer.flagger.app";
const NAMESPACE: Kind = Kind("v1", "Namespace");
const ROLE: Kind = Kind("rbac.authorization.k8s.io/v1", "Role");
const BUDGET: Kind = Kind("policy/v1", "PodDisruptionBudget");
const MAX_DELAY: Duration = Duration::from_secs(10);
const UNPROMOTED: &str = "a revision that was never promoted";

/// The objects that serin makes, and that must go with the Canary.
const GENERATED_OBJECTS: [(Kind, &str); 4] = [
    (kind::DEPLOYMENT, PRIMARY),
    (kind::HPA, PRIMARY),
    (kind::SERVICE, PRIMARY),
    (kind::SERVICE, "web-canary"),
];

async fn gone(site: &Site, kind: Kind<'_>, name: &str) -> Result<()> {
    site.api
        .wait_for(kind, name, "to be gone", Value::is_null)
        .await
        .map(drop)
}

async fn generated_objects_are_gone(site: &Site) -> Result<()> {
    for (kind, name) in GENERATED_OBJECTS {
        gone(site, kind, name).await?;
    }
    wait::until("the revisions to be gone", async || {
        Ok(site.api.list(kind::REVISION, "").await?.is_empty())
    })
    .await
}

/// Waits for the Canary to go, and fails unless the order was: the target has `pods` ready pods, traffic moves to it,
/// the primary stops, and the finalizer is removed.
async fn handed_back(site: &Site, pods: u32, version: &str) -> Result<()> {
    gone(site, kind::CANARY, WEB).await?;
    generated_objects_are_gone(site).await?;
    let timeline = site.timeline()?;
    let mut managed = timeline
        .moments
        .iter()
        .skip_while(|it| it.state.service != Some(Side::Stable));
    let moved = managed
        .find(|it| it.state.service == Some(Side::Candidate))
        .context("traffic never moved")?;
    ensure!(
        moved.state.candidate.ready == pods && moved.state.stable.ready == pods,
        "traffic moved at: {moved}"
    );
    let ended = managed
        .find(|it| it.state.stable.wanted == 0)
        .context("the primary never went")?;
    ensure!(
        ended.write.by_operator() && !ended.state.has_traffic(Side::Stable),
        "the primary went at: {ended}"
    );
    let calls = site.operator_calls()?;
    let finalizer_removal = calls
        .iter()
        .rfind(|it| it.is("canaries", WEB) && it.verb == "patch")
        .context("no finalizer")?;
    ensure!(
        finalizer_removal.at > ended.write.at,
        "the Canary went before its primary"
    );

    for stream in &site.traffic {
        let mut answers = stream.next(20).await?.into_iter().map(|sent| sent.outcome);
        let served = answers.all(|it| it.is_ok_and(|it| !it.from_primary && it.version == version));
        ensure!(served, "the target's {version} does not answer all of {}", stream.host);
    }
    let target = site.api.get(kind::DEPLOYMENT, WEB).await?;
    ensure_eq!(target["spec"]["replicas"], pods);
    is_unpaused_and_unmarked(&target)
}

fn is_unpaused_and_unmarked(target: &Value) -> Result<()> {
    ensure!(target["spec"]["paused"] != true, "the target was left paused");
    let annotations = &target["metadata"]["annotations"];
    ensure!(
        !annotations.to_string().contains("serin.dev"),
        "the target was left with {annotations}"
    );
    Ok(())
}

async fn was_warned(site: &Site, words: &str) -> Result<bool> {
    Ok(site
        .events()
        .await?
        .iter()
        .any(|it| it["type"] == "Warning" && text(&it["message"]).contains(words)))
}

pub async fn pods_then_traffic_then_the_primary_even_across_crashes(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    site.initialized(json!({})).await?;
    site.api
        .patch(kind::DEPLOYMENT, PRIMARY, json!({"spec": {"replicas": 5}}))
        .await?;
    site.until("5 primary pods", |state| state.stable.ready == 5).await?;
    let slow = site.inject_fault(WEB, "v1", PodFault::Unready);
    site.api.delete(kind::CANARY, WEB).await?;
    site.phase("Terminating").await?;
    site.until("the target to be scaled up", |state| state.candidate.wanted == 5)
        .await?;
    site.operator.kill().await?;
    site.operator.start().await?;
    site.serve_for(2).await?;

    drop(slow);
    site.until("the traffic to move", |state| state.service == Some(Side::Candidate))
        .await?;
    site.operator.kill().await?;
    site.operator.start().await?;
    handed_back(site, 5, "v1").await?;
    site.wait_for_events(&["Terminating canary {}", "Terminated canary {}"])
        .await?;
    ensure!(
        !was_warned(site, UNPROMOTED).await?,
        "the promoted revision drew a warning"
    );
    Ok(())
}

pub async fn an_adopted_service_gets_back_only_what_was_changed(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.deploy(&App::version("v1")).await?;
    let mut service = fixtures::service()?;
    let admin = json!({"name": "admin", "port": 81, "targetPort": 9898});
    service["spec"]["ports"] = json!([service["spec"]["ports"][0], admin]);
    let mut expected = site.api.apply(&service).await?;
    site.apply(&fixtures::canary(json!({}))?).await?;
    site.finish_initialization().await?;
    ensure_eq!(
        site.api.get(kind::SERVICE, WEB).await?["spec"]["ports"],
        expected["spec"]["ports"]
    );

    let edit = json!({"metadata": {"annotations": {"team": "shop"}}, "spec": {"internalTrafficPolicy": "Local"}});
    site.api.patch(kind::SERVICE, WEB, edit.clone()).await?;
    fixtures::merge(&mut expected, edit);
    site.api.delete(kind::CANARY, WEB).await?;
    handed_back(site, 4, "v1").await?;
    let service = site.api.get(kind::SERVICE, WEB).await?;
    for part in [
        "/spec",
        "/metadata/annotations",
        "/metadata/labels",
        "/metadata/ownerReferences",
    ] {
        ensure_eq!(service.pointer(part), expected.pointer(part));
    }
    Ok(())
}

pub async fn a_foreground_deletion_leaves_what_serves_to_the_target(site: &mut Site) -> Result<()> {
    initialized_without_a_service(site, json!({})).await?;
    kubectl(&[
        "delete",
        "canary",
        WEB,
        "--namespace",
        &site.name,
        "--cascade=foreground",
        "--wait=false",
    ])
    .await?;
    handed_back(site, 4, "v1").await?;
    let target = site.api.get(kind::DEPLOYMENT, WEB).await?;
    for kind in [kind::SERVICE, kind::ROUTE] {
        let metadata = &site.api.get(kind, WEB).await?["metadata"];
        let owners: Vec<_> = items(&metadata["ownerReferences"])
            .iter()
            .map(|owner| &owner["uid"])
            .collect();
        ensure_eq!(owners, [&target["metadata"]["uid"]]);
        ensure_eq!(metadata["labels"]["serin.dev/canary"], Value::Null);
    }
    Ok(())
}

pub async fn a_release_under_way_is_handed_back_with_a_warning(site: &mut Site) -> Result<()> {
    let _demand = Demand::measured(&site.api, 4);
    site.api.apply(&hpa(2, 6)).await?;
    site.initialized(with_hpa(json!({"analysis": {"interval": "10m"}})))
        .await?;
    users_hpa_rests(site).await?;
    site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;
    site.api.delete(kind::CANARY, WEB).await?;
    handed_back(site, 4, "v1").await?;
    ensure!(
        was_warned(site, UNPROMOTED).await?,
        "nothing says that v2 was never promoted"
    );
    let users = site.api.get(kind::HPA, WEB).await?;
    ensure_eq!(
        (bounds(&users), &users["metadata"]["annotations"]),
        ([2, 6], &Value::Null)
    );
    Ok(())
}

pub async fn a_plain_deletion_leaves_nothing_held(site: &mut Site) -> Result<()> {
    let _demand = Demand::measured(&site.api, 4);
    site.api.apply(&hpa(2, 6)).await?;
    site.initialized(with_hpa(
        json!({"revertOnDeletion": false, "analysis": {"interval": "10m", "stepWeight": 60}}),
    ))
    .await?;
    users_hpa_rests(site).await?;
    site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;
    ensure_eq!(site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["paused"], true);
    ensure_eq!(bounds(&site.api.get(kind::HPA, WEB).await?), [3, 6]);
    // Without the finalizer the route goes with the Canary.
    site.verify().await?;
    site.traffic.clear();

    site.api.delete(kind::CANARY, WEB).await?;
    is_unpaused_and_unmarked(
        &site
            .api
            .wait_for(kind::DEPLOYMENT, WEB, "to be resumed", |it| {
                it["spec"]["paused"] != true
            })
            .await?,
    )?;
    site.api
        .wait_for(kind::HPA, WEB, "to have the user's bounds", |it| bounds(it) == [2, 6])
        .await?;
    generated_objects_are_gone(site).await
}

pub async fn a_missing_target_and_service_do_not_hold_it_up(site: &mut Site) -> Result<()> {
    site.initialized(json!({})).await?;
    site.verify().await?;
    site.traffic.clear();
    site.api.delete(kind::DEPLOYMENT, WEB).await?;
    site.api.delete(kind::SERVICE, WEB).await?;
    site.api.delete(kind::CANARY, WEB).await?;
    goes_promptly(site).await?;
    generated_objects_are_gone(site).await?;
    for kind in [kind::DEPLOYMENT, kind::SERVICE, kind::ROUTE] {
        ensure_eq!(site.api.list(kind, "").await?, Vec::<Value>::new());
    }
    Ok(())
}

pub async fn a_target_that_was_made_again_with_another_selector_gets_the_traffic(site: &mut Site) -> Result<()> {
    let spec = json!({"minAvailable": 2, "selector": {"matchLabels": {"app": WEB}}});
    site.api
        .apply(&json!({"apiVersion": BUDGET.0, "kind": BUDGET.1, "metadata": {"name": "keep"}, "spec": spec}))
        .await?;
    site.operator.start().await?;
    site.api
        .apply(&fixtures::deployment(&App::version("v1"), site.strategy)?)
        .await?;
    site.apply(&fixtures::one_step(json!({}))?).await?;
    site.phase("Initialized").await?;
    site.api.delete(kind::DEPLOYMENT, WEB).await?;
    gone(site, kind::DEPLOYMENT, WEB).await?;
    let (mut renamed, labels) = (
        fixtures::deployment(&App::version("v2"), site.strategy)?,
        json!({"name": "shop"}),
    );
    renamed["spec"]["selector"]["matchLabels"] = labels.clone();
    renamed["spec"]["template"]["metadata"]["labels"]["name"] = labels["name"].clone();
    let slow = site.inject_fault(WEB, "v2", PodFault::Unready);
    site.api.apply(&renamed).await?;
    site.status("the cure to be named", |it| {
        it.blocked_by("delete the Canary, which hands back")
    })
    .await?;

    site.api.delete(kind::CANARY, WEB).await?;
    site.status("its pods to be waited for", |it| {
        it.message().contains("the canary's pods to be ready")
    })
    .await?;
    let copy = site.api.get(BUDGET, "keep-web-primary").await?;
    ensure_eq!(copy["spec"]["selector"], json!({"matchLabels": {"app": PRIMARY}}));
    drop(slow);
    gone(site, kind::CANARY, WEB).await?;
    site.has_pods(&[("v2", 4)]).await?;
    ensure_eq!(site.api.get(kind::SERVICE, WEB).await?["spec"]["selector"], labels);
    Ok(())
}

pub async fn a_namespace_is_never_held_up(site: &mut Site) -> Result<()> {
    // Its account and its role must outlast the namespace.
    site.operator.release_namespace = "default".into();
    site.operator.set(json!({"namespace": null}));
    site.operator.flags.push(format!("--namespace={}", site.name).leak());
    site.initialized(json!({})).await?;
    site.verify().await?;
    site.traffic.clear();
    site.cluster.api.delete(NAMESPACE, &site.name).await?;
    // The namespace controller deletes the pods first, which can take a while.
    let is_being_deleted = |it: &Value| it.is_null() || !it["metadata"]["deletionTimestamp"].is_null();
    site.api
        .wait_for(kind::CANARY, WEB, "to be deleted", is_being_deleted)
        .await?;
    goes_promptly(site).await?;
    site.cluster
        .api
        .wait_for(NAMESPACE, &site.name, "to be gone", Value::is_null)
        .await
        .map(drop)
}

async fn goes_promptly(site: &Site) -> Result<()> {
    let start = Instant::now();
    gone(site, kind::CANARY, WEB).await?;
    ensure!(
        start.elapsed() < MAX_DELAY,
        "the finalizer stayed for {:?}",
        start.elapsed()
    );
    Ok(())
}

pub async fn an_invalid_spec_does_not_hold_it_up(site: &mut Site) -> Result<()> {
    site.initialized(json!({})).await?;
    let mut invalid = fixtures::canary(json!({"analysis": {"stepWeight": -1}}))?;
    site.apply(&invalid).await?;
    site.status("the field to be named", |it| it.blocked_by("stepWeight"))
        .await?;
    site.api.delete(kind::CANARY, WEB).await?;
    handed_back(site, 4, "v1").await?;

    // One that was never valid has nothing to hand back.
    invalid["metadata"]["finalizers"] = json!([FINALIZER]);
    site.apply(&invalid).await?;
    site.status("the field to be named", |it| it.blocked_by("stepWeight"))
        .await?;
    site.api.delete(kind::CANARY, WEB).await?;
    goes_promptly(site).await
}

pub async fn the_finalizer_and_the_ties_follow_the_spec(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    site.initialized(json!({"revertOnDeletion": false})).await?;
    let others = "example.com/backup";
    site.api
        .patch(kind::CANARY, WEB, json!({"metadata": {"finalizers": [others]}}))
        .await?;
    for (reverts, while_down) in [(true, false), (false, true), (true, true), (false, false)] {
        if while_down {
            site.operator.kill().await?;
        }
        let applied = site
            .apply(&fixtures::canary(
                json!({"revertOnDeletion": (!reverts).then_some(false)}),
            )?)
            .await?;
        if while_down {
            site.operator.start().await?;
        }
        let finalizers = if reverts {
            json!([others, FINALIZER])
        } else {
            json!([others])
        };
        let follows = |it: &Value| it["metadata"]["finalizers"] == finalizers;
        let canary = site
            .api
            .wait_for(kind::CANARY, WEB, &format!("to have {finalizers}"), follows)
            .await?;
        for part in [
            "/spec",
            "/metadata/generation",
            "/metadata/annotations",
            "/metadata/labels",
        ] {
            ensure_eq!(canary.pointer(part), applied.pointer(part));
        }
        let is_claimed = |it: &Value| {
            let by_reference = it["metadata"]["ownerReferences"][0]["uid"] == canary["metadata"]["uid"];
            (it["metadata"]["labels"]["serin.dev/canary"] == WEB, by_reference) == (reverts, !reverts)
        };
        let served_by = [
            (kind::ROUTE, WEB),
            (kind::SERVICE, PRIMARY),
            (kind::SERVICE, "web-canary"),
        ];
        for (kind, name) in served_by.into_iter().chain([(kind::DEPLOYMENT, PRIMARY)]) {
            site.api
                .wait_for(
                    kind,
                    name,
                    if reverts { "to be tied by label" } else { "to be owned" },
                    is_claimed,
                )
                .await?;
        }
    }
    site.api
        .patch(kind::CANARY, WEB, json!({"metadata": {"finalizers": null}}))
        .await?;
    site.rests_on("v1").await
}

pub async fn a_failed_revision_and_its_config_never_serve_and_no_source_is_written(site: &mut Site) -> Result<()> {
    let app = |version| App::version(version).config_map("settings").secret("token", "TOKEN");
    let configure = async |site: &Site, content| {
        site.api.apply(&config_map("settings", "mode", content)).await?;
        site.api.apply(&secret("token", "TOKEN", content)).await
    };
    configure(site, "good").await?;
    let hooks = Receiver::start().await?;
    site.initialized_as(&app("v1"), json!({"analysis": {"webhooks": hooks.hooks(&["rollout"])}}))
        .await?;
    let promoted = site.versions_started_by(PRIMARY)?;
    hooks.set("rollout", Reply::No);
    site.patch(kind::CANARY, json!({"spec": {"suspend": true}})).await?;
    site.status("the suspension", |it| it.message().contains("Suspended"))
        .await?;
    let token = configure(site, "bad").await?;
    site.release(&app("v2")).await?;
    site.patch(kind::CANARY, json!({"spec": {"suspend": null}})).await?;
    site.runs_to("Failed").await?;

    kubectl(&[
        "delete",
        "canary",
        WEB,
        "--namespace",
        &site.name,
        "--cascade=foreground",
        "--wait=false",
    ])
    .await?;
    handed_back(site, 4, "v1").await?;
    ensure_eq!([site.replace_pod(WEB).await?], promoted[..]);
    ensure_eq!(site.api.get(SECRET, "token").await?["data"], token["data"]);
    ensure_eq!(site.api.get(CONFIG_MAP, "settings").await?["data"]["mode"], "bad");
    ensure!(
        was_warned(site, "secret/token has changed").await?,
        "nothing says that a copy is in use"
    );
    let target = site.api.get(kind::DEPLOYMENT, WEB).await?;
    let mut managers = items(&target["metadata"]["managedFields"]).iter();
    ensure!(
        managers.all(|it| it["manager"] != "serin"),
        "the next apply would conflict with serin"
    );
    Ok(())
}

pub async fn a_blocked_deletion_waits_for_a_refused_list_and_gives_the_users_route_back(site: &mut Site) -> Result<()> {
    let sample = site
        .sample("gatewayapi-existing")
        .await?
        .with(json!({"revertOnDeletion": false}));
    site.initialized_from(&sample).await?;
    let written = site.api.get(kind::HTTP_ROUTE, "web-shop").await?;
    site.release_image(&sample, "demo:v2").await?;
    site.phase("WaitingPromotion").await?;

    // The run keeps the route that the spec no longer names, and so the Canary keeps its finalizer.
    let edited = site
        .patch(
            kind::CANARY,
            json!({"spec": {"existingRoutes": null, "service": {"gatewayRefs": [{"name": "public"}]}}}),
        )
        .await?;
    let generation = &edited["metadata"]["generation"];
    site.status("the edit to be seen", |it| it.field("observedGeneration") == generation)
        .await?;
    let taken = json!({"metadata": {"labels": {"serin.dev/canary": "another"}, "ownerReferences": null}});
    site.api.patch(kind::SERVICE, "web-canary", taken).await?;
    site.status("the other Canary to be named", |it| {
        it.blocked_by("belongs to Canary another")
    })
    .await?;
    ensure_eq!(
        site.api.get(kind::CANARY, WEB).await?["metadata"]["finalizers"],
        json!([FINALIZER])
    );

    let role = site.api.get(ROLE, &site.operator.user).await?;
    let rules = items(&role["rules"])
        .iter()
        .filter(|rule| rule["resources"] != json!(["controllerrevisions"]));
    site.api
        .patch(ROLE, &site.operator.user, json!({"rules": Vec::from_iter(rules)}))
        .await?;
    let account = format!("--as=system:serviceaccount:{}:{}", site.name, site.operator.user);
    let may_list = async || kubectl(&["get", "controllerrevisions", "--namespace", &site.name, &account]).await;
    wait::until("the permission to lapse", async || Ok(may_list().await.is_err())).await?;
    site.verify().await?;
    site.traffic.clear();
    site.api.delete(kind::CANARY, WEB).await?;
    site.wait_for_events(&["controllerrevisions.apps is forbidden"]).await?;
    ensure_eq!(
        site.api.get(kind::HTTP_ROUTE, "web-shop").await?["spec"],
        written["spec"]
    );
    ensure!(
        !site.api.get(kind::CANARY, WEB).await?.is_null(),
        "it went without knowing what it left"
    );

    site.api
        .patch(ROLE, &site.operator.user, json!({"rules": role["rules"]}))
        .await?;
    gone(site, kind::CANARY, WEB).await
}
