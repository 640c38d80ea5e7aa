//! A split by pods between two Deployments, when others size them too.

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    autoscaling::{Demand, hpa},
    fixtures::{App, PRIMARY, WEB},
};

use super::{Fixture, TrafficMode, status_shows_share};
use crate::{
    autoscalers::{bounds, users_hpa_rests, with_hpa},
    runner::ensure_eq,
};

pub async fn under_an_autoscaler_the_share_follows_the_load(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(TrafficMode::Endpoints, json!({})).await?;
    fixture.deploy(site).await?;
    let demand = Demand::measured(&site.api, 5);
    site.api.apply(&hpa(2, 12)).await?;
    fixture.initialize(site, with_hpa(json!({}))).await?;
    users_hpa_rests(site).await?;
    let began = Timestamp::now();

    fixture.release(site, &App::version("v2")).await?;
    site.has_pods(&[("v1", 4), ("v2", 1)]).await?;
    demand.set(10);
    site.until("the candidate to grow with the primary", |state| {
        state.candidate.ready == 2 && state.stable.ready >= 8
    })
    .await?;
    ["rollout", "confirm-promotion"]
        .into_iter()
        .for_each(|hook| fixture.make_hook_pass(hook));
    site.ends_in("Succeeded").await?;
    site.has_pods(&[("v2", 10)]).await?;
    for name in [WEB, PRIMARY] {
        site.api
            .wait_for(kind::HPA, name, "to have the user's bounds", |it| bounds(it) == [2, 12])
            .await?;
    }
    let fewest = site
        .censuses()?
        .filter(|(write, _)| write.at > began)
        .map(|(_, census)| census.ready())
        .min();
    ensure!(fewest >= Some(5), "capacity dipped to {fewest:?}");
    Ok(())
}

pub async fn workers_whose_scaler_wants_them_all_are_not_fought_over(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(TrafficMode::Workers, json!({})).await?;
    fixture.deploy(site).await?;
    // As a queue's length does, this calls for the same number of the primary's pods whatever the canary has.
    let _demand = Demand::through_keda(&site.api, 10);
    let spec = json!({"scaleTargetRef": {"name": WEB}, "minReplicaCount": 1, "maxReplicaCount": 40, "triggers": [{"type": "cron", "metadata": {}}]});
    let (version, name) = (kind::SCALED_OBJECT.0, kind::SCALED_OBJECT.1);
    site.api
        .apply(&json!({"apiVersion": version, "kind": name, "metadata": {"name": WEB}, "spec": spec}))
        .await?;
    fixture
        .initialize(
            site,
            json!({"autoscalerRef": {"apiVersion": version, "kind": name, "name": WEB}}),
        )
        .await?;

    fixture.make_hook_pass("rollout");
    let release = fixture
        .release(site, &App::version("v2"))
        .await
        .map(|()| Timestamp::now())?;
    site.phase("WaitingPromotion").await?;
    site.has_pods(&[("v1", 10), ("v2", 3)]).await?;
    status_shows_share(site, 23).await?;
    let timeline = site.timeline()?;
    let mut moments = timeline.moments.iter().filter(|it| it.write.at > release);
    ensure!(
        moments.all(|it| it.state.stable.wanted == 10 && it.state.candidate.wanted <= 3),
        "pods came and went"
    );
    Ok(())
}

pub async fn workers_that_are_handed_back_mid_release_keep_their_number(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(TrafficMode::Workers, json!({})).await?;
    fixture.deploy(site).await?;
    fixture.initialize(site, json!({"revertOnDeletion": true})).await?;
    fixture.release(site, &App::version("v2")).await?;
    site.has_pods(&[("v1", 9), ("v2", 1)]).await?;
    status_shows_share(site, 10).await?;
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to count its loan", |it| {
            it["status"]["availableReplicas"] == 9
        })
        .await?;
    site.api.delete(kind::CANARY, WEB).await?;
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to go", Value::is_null)
        .await?;
    site.has_pods(&[("v1", 10)]).await?;
    ensure_eq!(site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["replicas"], 10);
    Ok(())
}
