//! Two operators, one of which leads.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde_json::json;
use serin_e2e::{
    Site,
    api::kind,
    audit::Call,
    fixtures::{self, App, WEB},
    operator::Operator,
    proxy::Interference,
    wait,
};

use crate::runner::ensure_eq;

pub const LEASE: &str = "flagger-leader-election";

/// Leaves v2 at 20% under the site's own operator, and returns the one that stands by.
async fn releasing_with_a_standby(site: &mut Site) -> Result<Operator> {
    site.operator.enable_leader_election();
    site.initialized(json!({})).await?;
    let mut standby = site.operator.another_instance(&site.cluster);
    standby.start().await?;
    site.release(&App::version("v2")).await?;
    site.status("the first step", |it| it.weight() == 20).await?;
    ensure!(
        !standby.get("/metrics").await?.contains("flagger_canary_"),
        "a standby exports Canaries"
    );
    ensure_eq!(writes(site, &standby, Timestamp::MIN)?, Vec::<String>::new());
    Ok(standby)
}

/// A request can be frozen between the check of the lease and the wire. In this test that is a guarded patch, which
/// is refused as stale, or an Event.
fn writes(site: &Site, operator: &Operator, since: Timestamp) -> Result<Vec<String>> {
    let calls = site
        .cluster
        .audit
        .calls(|call| call.user == operator.user && call.is_write() && call.at > since)?;
    Ok(calls
        .iter()
        .filter(|call| call.code < 300 && call.resource != "events")
        .map(|call| format!("{} {}", call.verb, call.uri))
        .collect())
}

pub async fn a_clean_stop_hands_the_release_over(site: &mut Site) -> Result<()> {
    let standby = releasing_with_a_standby(site).await?;
    let mut leader = std::mem::replace(&mut site.operator, standby);
    let signalled = Timestamp::now();
    ensure_eq!(leader.terminate().await?.code(), Some(0));
    site.ends_in("Succeeded").await?;
    ensure_eq!(site.api.get(kind::LEASE, LEASE).await?["spec"]["leaseTransitions"], 1);
    ensure_eq!(site.timeline()?.shares(), [0, 20, 40, 60, 0]);

    let calls = site
        .cluster
        .audit
        .calls(|call| call.namespace == site.name && call.is_write() && call.by_operator())?;
    let last = calls
        .iter()
        .rfind(|call| call.user == leader.user)
        .context("the leader wrote nothing")?;
    let first = calls
        .iter()
        .find(|call| call.user == site.operator.user)
        .context("the standby wrote nothing")?;
    ensure!(
        last.resource == "leases" && last.at < first.at,
        "they overlapped: {last:?} and {first:?}"
    );
    let is_a_late_list = |call: &Call| {
        let is_watched = ["canaries", "deployments", "traefikservices"].contains(&call.resource.as_str());
        call.user == site.operator.user && call.verb == "list" && is_watched && call.at > signalled
    };
    let lists = site.cluster.audit.calls(is_a_late_list)?;
    ensure!(lists.is_empty(), "the standby's cache was not ready: {lists:?}");
    let work = calls
        .iter()
        .find(|call| call.user == site.operator.user && call.resource != "leases");
    let [lease, work] = [first, work.context("the standby did no work")?].map(|it| it.at.duration_since(signalled));
    ensure!(lease.as_secs() < 5, "the handover took {lease:#}");
    println!("Handover: the standby had the Lease {lease:#} after the leader's SIGTERM, and wrote after {work:#}");
    site.rests_on("v2").await
}

pub async fn a_new_leader_lifts_the_pause_of_a_canary_that_was_deleted_while_nobody_led(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    site.operator.enable_leader_election();
    site.initialized(json!({"revertOnDeletion": false, "analysis": {"interval": "10m"}}))
        .await?;
    site.release(&App::version("v2")).await?;
    site.status("the first step", |it| it.weight() == 20).await?;
    let mut standby = site.operator.another_instance(&site.cluster);
    standby.start().await?;
    // Without the finalizer the route goes with the Canary.
    site.verify().await?;
    site.traffic.clear();
    std::mem::replace(&mut site.operator, standby).kill().await?;
    ensure_eq!(site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["paused"], true);
    site.api.delete(kind::CANARY, WEB).await?;
    wait::until("the pause to be lifted", async || {
        Ok(site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["paused"] != true)
    })
    .await
}

pub async fn a_leader_frozen_past_its_lease_undoes_nothing_when_it_wakes(site: &mut Site) -> Result<()> {
    let proxy = site.operator.behind_proxy().await?;
    let standby = releasing_with_a_standby(site).await?;
    let mut leader = std::mem::replace(&mut site.operator, standby);
    // The worst moment: a write has passed the check of the lease, and would send traffic to pods that are long gone.
    proxy.set(Interference::DelayWritesTo("traefikservices"));
    wait::until("a step to be on its way", async || {
        Ok(!proxy.affected_calls().delayed.is_empty())
    })
    .await?;
    leader.signal("STOP").await?;
    site.ends_in("Succeeded").await?;

    let woken = Timestamp::now();
    proxy.set(Interference::None);
    let is_the_step = |call: &Call| call.user == leader.user && call.at > woken && call.resource == "traefikservices";
    let step = wait::until_some("the step to arrive", async || {
        Ok(site.cluster.audit.calls(is_the_step)?.pop())
    })
    .await?;
    ensure_eq!(step.code, 409);
    leader.signal("CONT").await?;
    let ended = wait::until_some("the old leader to give up", async || leader.crashed()).await?;
    ensure!(
        ended.code() == Some(1) && leader.output().contains("Leadership lost"),
        "{}",
        leader.tail(5)
    );
    ensure_eq!(writes(site, &leader, woken)?, Vec::<String>::new());
    site.rests_on("v2").await
}

pub async fn a_lease_that_flagger_renews_is_left_to_it(site: &mut Site) -> Result<()> {
    const DURATION_SECONDS: i64 = 5;
    // As Flagger's is, but shorter, and stamped by a clock that is years behind.
    let lease = |renewal: i64| {
        let at = format!("{:.6}", Timestamp::from_second(1_600_000_000 + renewal)?);
        let spec = json!({"holderIdentity": "flagger-0", "leaseDurationSeconds": DURATION_SECONDS, "renewTime": at});
        anyhow::Ok(
            json!({"apiVersion": kind::LEASE.0, "kind": kind::LEASE.1, "metadata": {"name": LEASE}, "spec": spec}),
        )
    };
    site.deploy(&App::version("v1")).await?;
    site.apply(&fixtures::canary(json!({}))?).await?;
    site.api.apply(&lease(0)?).await?;
    site.operator.enable_leader_election();
    site.operator.start().await?;
    let mut last_renewal = Timestamp::now();
    for renewal in 1..=DURATION_SECONDS + 3 {
        site.serve_for(1).await?;
        last_renewal = Timestamp::now();
        site.api.apply(&lease(renewal)?).await?;
    }

    site.finish_initialization().await?;
    let first = site
        .operator_calls()?
        .into_iter()
        .find(|call| call.is_write())
        .context("it wrote nothing")?;
    let waited = first.at.duration_since(last_renewal);
    ensure!(
        first.resource == "leases" && waited.as_secs() >= DURATION_SECONDS,
        "after {waited:#}: {first:?}"
    );
    Ok(())
}
