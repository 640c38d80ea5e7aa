//! Members that are missing, in two groups, on another shard or stalled, and a Rollout that is deleted.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    fixtures::{self, PRIMARY, SHOP, WEB},
    node::PodFault,
    receiver::{Receiver, Reply},
};

use super::{API, GATE, all_are, closed_gate, promoted, release_both_members, rollout_says, start_with_sample};
use crate::runner::ensure_eq;

pub async fn one_that_is_missing_or_in_an_older_rollout_blocks_it(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    site.operator.start().await?;
    start_with_sample(site, &hooks).await?;
    site.api
        .apply(&fixtures::rollout(
            json!({"waves": [{"canaries": [API, "db"]}, {"canaries": [WEB]}]}),
        )?)
        .await?;
    let mut second = fixtures::rollout(json!({"waves": [{"selector": {}}]}))?;
    second["metadata"]["name"] = "whole".into();
    site.api.apply(&second).await?;
    site.says(kind::ROLLOUT, "whole", "Canary api belongs to Rollout shop")
        .await?;
    rollout_says(site, "Canary db, named in wave 1, does not exist").await?;

    release_both_members(site, "v2").await?;
    for member in [API, WEB] {
        site.says(kind::CANARY, member, "for Rollout shop to reach its wave")
            .await?;
    }
    site.plugin()
        .says("doctor", 1, &["rollout/shop Canary db, named in wave 1"])
        .await?;
    site.api
        .apply(&fixtures::rollout(json!({"windows": [{"timeZone": "Europe/Berln"}]}))?)
        .await?;
    rollout_says(site, "spec.windows[0].timeZone: \"Europe/Berln\" is no time zone").await?;
    ensure_eq!(site.timeline_of(API)?.shares(), [0]);
    site.api.apply(&fixtures::rollout(json!({}))?).await?;
    rollout_says(site, "Every member that changed was promoted").await?;
    ensure_eq!(promoted(site)?, ["v1 v2", "v1 v2"]);
    Ok(())
}

pub async fn they_may_be_on_other_shards(site: &mut Site) -> Result<()> {
    let (hooks, mut other) = (Receiver::start().await?, site.operator.another_instance(&site.cluster));
    site.operator.set(json!({"watchLabelSelector": "!far"}));
    other.set(json!({"watchLabelSelector": "far"}));
    site.operator.start().await?;
    other.start().await?;
    start_with_sample(site, &hooks).await?;
    site.api
        .patch(kind::CANARY, API, json!({"metadata": {"labels": {"far": "yes"}}}))
        .await?;
    site.api.apply(&fixtures::rollout(json!({}))?).await?;
    rollout_says(site, "Waiting for a member to change").await?;
    release_both_members(site, "v2").await?;
    rollout_says(site, "Every member that changed was promoted").await?;
    ensure_eq!(promoted(site)?, ["v1 v2", "v1 v2"]);
    let writes = site
        .cluster
        .audit
        .calls(|call| call.user == other.user && call.is_write())?;
    ensure!(
        writes.iter().any(|it| it.is("deployments", "api-primary"))
            && writes.iter().all(|it| it.resource != "rollouts")
    );
    Ok(())
}

pub async fn none_is_stranded_by_its_deletion(site: &mut Site) -> Result<()> {
    let hooks = closed_gate().await?;
    site.operator.start().await?;
    start_with_sample(site, &hooks).await?;
    for (version, keeps_finalizer) in [("v2", true), ("v3", false)] {
        site.api.apply(&fixtures::rollout(json!({}))?).await?;
        rollout_says(site, "Waiting for a member to change").await?;
        hooks.set(GATE, Reply::No);
        release_both_members(site, version).await?;
        all_are(site, &[API, WEB], "WaitingPromotion").await?;
        site.operator.terminate().await?;
        site.api.delete(kind::ROLLOUT, SHOP).await?;
        if !keeps_finalizer {
            site.api
                .patch(kind::ROLLOUT, SHOP, json!({"metadata": {"finalizers": null}}))
                .await?;
        }
        site.operator.start().await?;
        site.api
            .wait_for(kind::ROLLOUT, SHOP, "to be gone", Value::is_null)
            .await?;
        site.neighbour_is(API, "Succeeded").await?;
        hooks.set(GATE, Reply::Yes);
        site.neighbour_is(WEB, "Succeeded").await?;
    }
    ensure_eq!(promoted(site)?, ["v1 v2 v3", "v1 v2 v3"]);
    // Each time it was analysed again, as a Canary on its own.
    ensure_eq!(site.timeline_of(API)?.shares(), [0, 50, 0, 50, 0, 50, 0, 50, 0]);
    Ok(())
}

pub async fn one_whose_promotion_stalls_is_named(site: &mut Site) -> Result<()> {
    let hooks = closed_gate().await?;
    site.operator.start().await?;
    start_with_sample(site, &hooks).await?;
    site.api.apply(&fixtures::rollout(json!({}))?).await?;
    rollout_says(site, "Waiting for a member to change").await?;
    let fault = site.inject_fault(PRIMARY, "v2", PodFault::Unready);
    release_both_members(site, "v2").await?;
    site.neighbour_is(WEB, "WaitingPromotion").await?;
    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"progressDeadlineSeconds": 5}}))
        .await?;
    hooks.set(GATE, Reply::Yes);
    let stalled = rollout_says(
        site,
        "web has not been promoted: the primary exceeded its progress deadline",
    )
    .await?;
    ensure_eq!(
        (&stalled["status"]["phase"], &stalled["status"]["members"][1]["state"]),
        (&json!("Failed"), &json!("Stalled"))
    );
    site.neighbour_is(API, "Succeeded").await?;
    drop(fault);
    rollout_says(site, "Every member that changed was promoted")
        .await
        .map(drop)
}
