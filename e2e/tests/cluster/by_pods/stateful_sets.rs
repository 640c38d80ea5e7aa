//! What only StatefulSets have, under their real controller.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    fixtures::{self, App, WEB},
    site::Status,
    traffic::Traffic,
    wait,
};

use super::{Fixture, TrafficMode, scenario::volume_claims, status_shows_share};
use crate::runner::ensure_eq;

async fn initialized(site: &mut Site, set: Value, canary: Value) -> Result<Fixture> {
    let fixture = Fixture::new(TrafficMode::InPlace, set).await?;
    fixture.deploy(site).await?;
    fixture.initialize(site, canary).await?;
    Ok(fixture)
}

async fn pods_are(site: &Site, wanted: &str) -> Result<()> {
    wait::until(wanted, async || Ok(site.census()?.to_string() == wanted)).await
}

/// Deletes a pod, and returns the version of the one that takes its place.
async fn comes_back_as(site: &Site, name: &str) -> Result<String> {
    let uid = site.api.get(kind::POD, name).await?["metadata"]["uid"].take();
    site.api.delete(kind::POD, name).await?;
    let is_new = |pod: &Value| pod.is_object() && pod["metadata"]["uid"] != uid;
    let pod = site.api.wait_for(kind::POD, name, "to be replaced", is_new).await?;
    Ok(text(&pod["spec"]["containers"][0]["image"])
        .trim_start_matches("demo:")
        .to_owned())
}

pub async fn a_pod_that_never_becomes_ready_is_put_back(site: &mut Site) -> Result<()> {
    let fixture = initialized(site, json!({}), json!({"progressDeadlineSeconds": 5})).await?;
    let before = volume_claims(site).await?;
    fixture.release(site, &App::unpullable()).await?;
    site.runs_to("Failed").await?.says(&["ImagePullBackOff"])?;
    pods_are(site, "web-0=v1 web-1=v1 web-2=v1 web-3=v1").await?;
    let set = site.api.get(kind::STATEFUL_SET, WEB).await?;
    ensure_eq!(
        set["spec"]["template"]["spec"]["containers"][0]["image"],
        "no-such-image:v2"
    );
    ensure_eq!(comes_back_as(site, "web-3").await?, "v1");
    ensure_eq!(volume_claims(site).await?, before);
    Ok(())
}

pub async fn an_update_under_way_is_not_taken_back_and_a_scale_to_zero_promotes_nothing(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(
        TrafficMode::InPlace,
        json!({"updateStrategy": {"rollingUpdate": {"partition": 2}}}),
    )
    .await?;
    fixture.deploy(site).await?;
    fixture.release(site, &App::version("v2")).await?;
    site.has_pods(&[("v1", 2), ("v2", 2)]).await?;
    site.apply(&fixture.canary(json!({}))?).await?;
    site.status("the update to be named", |status| {
        status.message().contains("own update to finish")
    })
    .await?;
    site.patch(
        kind::STATEFUL_SET,
        json!({"spec": {"updateStrategy": {"rollingUpdate": {"partition": 0}}}}),
    )
    .await?;
    site.phase("Initialized").await?;
    let back = site
        .censuses()?
        .filter_map(|(_, it)| it.0.get("web-3").map(|pod| pod.version.clone()));
    ensure!(
        back.skip_while(|version| version == "v1")
            .all(|version| version == "v2"),
        "web-3 was taken back"
    );

    fixture.release(site, &App::version("v3")).await?;
    site.has_pods(&[("v2", 3), ("v3", 1)]).await?;
    fixture.abort(site).await?;
    let failed = site.api.get(kind::STATEFUL_SET, WEB).await?["spec"]["template"].take();
    let is_set_aside = |set: &Value| set["metadata"]["annotations"]["serin.dev/set-aside"].is_string();
    let has_no_update = |set: &Value| {
        let status = &set["status"];
        status["observedGeneration"] == set["metadata"]["generation"]
            && status["currentRevision"] == status["updateRevision"]
    };
    let is_as_before = |set: &Value| set["spec"]["template"] == failed && !is_set_aside(set);
    let scale = async |site: &mut Site, replicas: u32| {
        site.patch(kind::STATEFUL_SET, json!({"spec": {"replicas": replicas}}))
            .await
            .map(drop)
    };
    scale(site, 0).await?;
    site.api
        .wait_for(kind::STATEFUL_SET, WEB, "to be set aside", |set| {
            is_set_aside(set) && has_no_update(set)
        })
        .await?;
    site.has_pods(&[]).await?;
    let earlier = site.censuses()?.count();
    scale(site, 2).await?;
    site.api
        .wait_for(kind::STATEFUL_SET, WEB, "to have its template back", is_as_before)
        .await?;
    site.has_pods(&[("v2", 2)]).await?;
    let has_failed_pod = site
        .censuses()?
        .skip(earlier)
        .any(|(_, it)| it.0.values().any(|pod| pod.version == "v3"));
    ensure!(!has_failed_pod, "a pod started on the revision that failed");
    site.status("the failure to stand", |it| {
        it.phase() == "Failed" && it.message().contains("manual abort")
    })
    .await?;

    // With serin down, pods do start on the failed revision. They are put back once serin runs again.
    site.operator.terminate().await?;
    scale(site, 0).await?;
    site.api
        .wait_for(kind::STATEFUL_SET, WEB, "to take its template up", has_no_update)
        .await?;
    scale(site, 2).await?;
    site.has_pods(&[("v3", 2)]).await?;
    site.operator.start().await?;
    site.has_pods(&[("v2", 2)]).await?;
    site.api
        .wait_for(kind::STATEFUL_SET, WEB, "to have its template back", is_as_before)
        .await?;
    site.status("the failure to stand", |it| {
        it.phase() == "Failed" && it.message().contains("manual abort")
    })
    .await?;

    // A template that was under analysis is not released again automatically.
    fixture.release(site, &App::version("v4")).await?;
    site.has_pods(&[("v2", 3), ("v4", 1)]).await?;
    scale(site, 0).await?;
    site.api
        .wait_for(kind::STATEFUL_SET, WEB, "to be set aside", |set| {
            is_set_aside(set) && has_no_update(set)
        })
        .await?;
    scale(site, 2).await?;
    site.api
        .wait_for(kind::STATEFUL_SET, WEB, "to be let go", |set| !is_set_aside(set))
        .await?;
    let is_at_rest = |it: &Status| matches!(it.phase(), "Succeeded" | "Failed") && !it.is("Blocked");
    site.status("it to rest", is_at_rest).await?;
    site.has_pods(&[("v2", 2)]).await
}

pub async fn evicted_and_added_pods_get_the_revision_of_their_ordinal(site: &mut Site) -> Result<()> {
    let set = json!({"podManagementPolicy": "Parallel", "ordinals": {"start": 3}});
    let fixture = initialized(site, set, json!({})).await?;
    fixture.release(site, &App::version("v2")).await?;
    for (pod, version) in [("web-3", "v1"), ("web-6", "v2")] {
        pods_are(site, "web-3=v1 web-4=v1 web-5=v1 web-6=v2").await?;
        ensure_eq!(comes_back_as(site, pod).await?, version);
    }
    pods_are(site, "web-3=v1 web-4=v1 web-5=v1 web-6=v2").await?;

    site.patch(kind::STATEFUL_SET, json!({"spec": {"replicas": 6}})).await?;
    pods_are(site, "web-3=v1 web-4=v1 web-5=v1 web-6=v1 web-7=v1 web-8=v2").await?;
    status_shows_share(site, 16).await?;
    site.patch(kind::STATEFUL_SET, json!({"spec": {"replicas": 3}})).await?;
    pods_are(site, "web-3=v1 web-4=v1 web-5=v2").await?;
    ["rollout", "confirm-promotion"]
        .into_iter()
        .for_each(|hook| fixture.make_hook_pass(hook));
    site.ends_in("Succeeded").await?;
    pods_are(site, "web-3=v2 web-4=v2 web-5=v2").await?;
    ensure_eq!(volume_claims(site).await?.len(), 6);
    Ok(())
}

pub async fn each_pod_waits_for_its_budget_and_for_the_last_to_be_available(site: &mut Site) -> Result<()> {
    let fixture = initialized(
        site,
        json!({"minReadySeconds": 4, "podManagementPolicy": "Parallel"}),
        json!({}),
    )
    .await?;
    let budget = async |site: &Site, most_down: u32| {
        let spec = json!({"selector": {"matchLabels": {"app": WEB}}, "maxUnavailable": most_down});
        let budget =
            json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": WEB}, "spec": spec});
        let generation = site.api.apply(&budget).await?["metadata"]["generation"].take();
        let is_counted = |it: &Value| it["status"]["observedGeneration"] == generation;
        site.api
            .wait_for(Kind::of(&budget), WEB, "to be counted", is_counted)
            .await
    };
    let is_over_budget = |status: &Status| status.message().contains("disruption budget");

    budget(site, 0).await?;
    fixture.make_hook_pass("rollout");
    fixture.release(site, &App::version("v2")).await?;
    site.status("the budget to hold the first pod", is_over_budget).await?;
    ensure_eq!(site.census()?.versions(), ["v1"; 4]);
    fixture.make_hook_fail("rollout");
    budget(site, 1).await?;
    status_shows_share(site, 25).await?;

    // The pod that has been updated is still checked while the next one is held.
    budget(site, 0).await?;
    fixture.make_hook_pass("rollout");
    site.status("the budget to hold the second pod", is_over_budget).await?;
    fixture.hooks.more("rollout", 2).await?;
    budget(site, 1).await?;
    site.phase("WaitingPromotion").await?;

    budget(site, 0).await?;
    fixture.make_hook_pass("rollback");
    site.status("the budget to hold the rollback", is_over_budget).await?;
    ensure_eq!(site.census()?.versions(), ["v1", "v1", "v2", "v2"]);
    budget(site, 1).await?;
    site.has_pods(&[("v1", 4)]).await?;

    let mut changes = Vec::from_iter(site.censuses()?.map(|(write, census)| (write.at, census.ready())));
    changes.dedup_by_key(|(_, ready)| *ready);
    let whole = changes
        .windows(2)
        .filter(|pair| pair[0].1 == 4)
        .skip(1)
        .map(|pair| pair[1].0.duration_since(pair[0].0));
    // A pod's readiness is stamped in whole seconds.
    let briefest = whole.min().context("only one pod was replaced")?;
    ensure!(
        briefest.as_secs() >= 3,
        "a pod went only {briefest:?} after the last became ready"
    );
    Ok(())
}

pub async fn a_suspended_one_holds_edits_and_a_deleted_canary_hands_the_strategy_back(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(
        TrafficMode::InPlace,
        json!({"updateStrategy": {"rollingUpdate": {"partition": 3}}}),
    )
    .await?;
    fixture.deploy(site).await?;
    let users = site.api.get(kind::STATEFUL_SET, WEB).await?;
    fixture.initialize(site, json!({})).await?;
    site.patch(kind::CANARY, json!({"spec": {"suspend": true}})).await?;
    site.status("the suspension", |status| status.message().contains("uspended"))
        .await?;
    fixture.release(site, &App::version("v2")).await?;
    ensure_eq!(comes_back_as(site, "web-3").await?, "v1");
    site.has_pods(&[("v1", 4)]).await?;

    site.patch(kind::CANARY, json!({"spec": {"suspend": false}})).await?;
    fixture.make_hook_pass("rollout");
    site.phase("WaitingPromotion").await?;
    fixture.abort(site).await?;
    site.has_pods(&[("v1", 4)]).await?;

    site.api.delete(kind::CANARY, WEB).await?;
    site.api.wait_for(kind::CANARY, WEB, "to go", Value::is_null).await?;
    let set = site.api.get(kind::STATEFUL_SET, WEB).await?;
    for field in ["/spec/updateStrategy", "/metadata/labels", "/metadata/annotations"] {
        ensure_eq!(set.pointer(field), users.pointer(field));
    }
    ensure_eq!(set["spec"]["template"], users["spec"]["template"]);
    pods_are(site, "web-0=v1 web-1=v1 web-2=v1 web-3=v1").await
}

pub async fn without_the_webhook_it_warns_and_judges_the_new_pods_by_their_own_metrics(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(TrafficMode::InPlace, json!({})).await?;
    site.operator.start().await?;
    site.apply(&fixture.workload(&App::version("v1"))?).await?;
    let rate =
        json!({"name": "request-success-rate", "interval": "5s", "thresholdRange": {"min": 99}, "onNoData": "wait"});
    fixture
        .initialize(
            site,
            json!({"analysis": {"threshold": 2, "metrics": [rate], "webhooks": null}}),
        )
        .await?;
    let status = site.statuses(WEB)?.pop().context("no status")?;
    ensure_eq!(status.condition("EditsHeld")["reason"], "NoWebhook");

    site.api.apply(&fixtures::service()?).await?;
    let host = site.expose("direct", json!({"name": WEB, "port": 80})).await?;
    // Not in `site.traffic`, which may drop no request: these pods stop before their traffic has left.
    let _traffic = Traffic::once_served(&site.cluster.http, &host).await?;
    fixture.release(site, &App::version("v2").errors(100)).await?;
    site.runs_to("Failed").await?.says(&["success rate 0.00%"])?;
    site.has_pods(&[("v1", 4)]).await
}

pub async fn setups_that_cannot_work_are_refused_with_the_reason(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(TrafficMode::InPlace, json!({"updateStrategy": {"type": "OnDelete"}})).await?;
    fixture.deploy(site).await?;
    let denial = site
        .api
        .apply(&fixture.canary(json!({"analysis": {"iterations": 2, "stepWeights": null}}))?)
        .await
        .err();
    ensure!(
        format!("{denial:?}").contains("cannot be used with a split by pods"),
        "{denial:?}"
    );

    site.apply(&fixture.canary(json!({}))?).await?;
    site.status("OnDelete to be named", |status| {
        status.blocked_by("has the update strategy OnDelete")
    })
    .await?;
    site.patch(
        kind::STATEFUL_SET,
        json!({"spec": {"replicas": 1, "updateStrategy": {"type": "RollingUpdate"}}}),
    )
    .await?;
    site.status("the size to be named", |status| status.blocked_by("a release needs 2"))
        .await?;
    site.patch(kind::STATEFUL_SET, json!({"spec": {"replicas": 2}})).await?;
    site.phase("Initialized").await?;

    let on_delete = json!({"spec": {"updateStrategy": {"type": "OnDelete", "rollingUpdate": null}}});
    let denial = site.api.patch(kind::STATEFUL_SET, WEB, on_delete).await.err();
    ensure!(
        format!("{denial:?}").contains("Canary web releases this StatefulSet"),
        "{denial:?}"
    );
    Ok(())
}
