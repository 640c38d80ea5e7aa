//! Many Canaries under one operator with its default settings.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;
use serin_e2e::{Site, api::kind, audit::Call, fixtures, pace::Pace, receiver::Receiver, wait};

use crate::{election::LEASE, promotion::blue_green, runner::ensure_eq};

const CANARIES: usize = 200;
const RELEASING: usize = 20;
const WEIGHTS: [u8; 2] = [25, 50];
/// The shortest interval that the defaults allow, and the default drain.
const PACE: Pace = Pace {
    interval: Duration::from_secs(10),
    drain: Duration::from_secs(10),
};
const MOST_LATENESS: f64 = 2.0;

pub async fn twenty_of_two_hundred_release_on_time_and_the_rest_cost_nothing(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    let names: Vec<_> = (0..CANARIES).map(|number| format!("app{number:03}")).collect();
    let releasing = &names[..RELEASING];
    initialize(site, &names, &hooks).await?;

    let started = Timestamp::now();
    site.operator.flags.clear();
    site.operator.enable_leader_election();
    site.operator.start_with_defaults().await?;
    let all_seen = format!("flagger_canary_total{{namespace=\"{}\"}} {CANARIES}", site.name);
    wait::until("it to lead", async || {
        Ok(site.operator.get("/metrics").await?.contains(&all_seen))
    })
    .await?;
    let won = site.api.get(kind::LEASE, LEASE).await?;

    let began = Timestamp::now();
    let changes = try_join_all(releasing.iter().map(|name| site.release_neighbour(name))).await?;
    // In two parts, since a release at this pace takes most of one wait's timeout.
    hooks.nth("rollout", RELEASING * WEIGHTS.len()).await?;
    for name in releasing {
        site.neighbour_is(name, "Succeeded").await?;
    }
    let kept = site.api.get(kind::LEASE, LEASE).await?;
    ensure_eq!(site.operator.terminate().await?.code(), Some(0));
    for field in ["holderIdentity", "acquireTime", "leaseTransitions"] {
        ensure_eq!(kept["spec"][field], won["spec"][field]);
    }
    ensure!(
        kept["spec"]["renewTime"] != won["spec"]["renewTime"],
        "the Lease was never renewed"
    );

    let mut steps = Vec::new();
    for (name, changed) in releasing.iter().zip(changes) {
        steps.extend(
            PACE.lateness(&site.timeline_of(name)?, changed, &WEIGHTS)
                .context(name.clone())?,
        );
    }
    steps.sort();
    let (median, worst) = (&steps[steps.len() / 2], &steps[steps.len() - 1]);
    ensure_eq!(hooks.of("rollout").len(), RELEASING * WEIGHTS.len());

    // Earlier tests may have left Canaries in other namespaces, and Kuma's routes, which are in none.
    let mut calls = site.operator_calls()?;
    calls.retain(|call| !matches!(call.resource.as_str(), "trafficroutes" | "leases"));
    calls.retain(|call| call.at > started && (call.namespace == site.name || call.namespace.is_empty()));
    let is_for_a_release = |call: &Call| {
        releasing
            .iter()
            .any(|it| call.name.contains(it) || call.uri.contains(it))
    };
    let is_start_up = |call: &Call| call.at < began && !call.is_write();
    let (needed, others): (Vec<_>, Vec<Arc<Call>>) = calls
        .into_iter()
        .filter(|call| !is_start_up(call))
        .partition(|call| is_for_a_release(call));
    // An operator for some namespaces looks for new kinds of policy when a release begins, once for all that do.
    let (discovery, others): (Vec<_>, Vec<_>) = others.into_iter().partition(|call| call.resource.is_empty());
    ensure!(discovery.len() < RELEASING, "{} calls for discovery", discovery.len());
    let others: Vec<_> = others
        .iter()
        .map(|call| format!("{} {}", call.verb, call.uri))
        .collect();
    ensure!(others.is_empty(), "calls that no release explains: {others:?}");
    println!(
        "{RELEASING} of {CANARIES} Canaries: {} steps, late by {:.2} s at the median and {:.2} s at worst ({}); \
         {} calls for the releases, {} for the rest",
        steps.len(),
        median.by.as_secs_f64(),
        worst.by.as_secs_f64(),
        worst.step,
        needed.len(),
        others.len(),
    );
    ensure!(
        worst.by.as_secs_f64() < MOST_LATENESS,
        "steps came late: {:?}",
        &steps[steps.len() - 5..]
    );
    Ok(())
}

/// Initializes the Canaries under an operator with shorter waits and no rate limit, which is then stopped.
async fn initialize(site: &mut Site, names: &[String], hooks: &Receiver) -> Result<()> {
    let canary = fixtures::one_step(json!({"analysis": {
        "interval": format!("{:?}", PACE.interval),
        "stepWeight": WEIGHTS[0],
        "webhooks": hooks.hooks(&["rollout"]),
    }}))?;
    site.operator.flags = vec!["--kubeconfig-qps=-1"];
    site.operator.start().await?;
    // Traefik goes through every route at each change, which on a small machine would be the larger load.
    let unrouted = fixtures::canary(blue_green("kubernetes"))?;
    let add = async |name: &String| match names[..RELEASING].contains(name) {
        true => site.add_neighbour(name, canary.clone()).await,
        false => site.add_neighbour_sized(name, 0, unrouted.clone()).await,
    };
    // A batch at a time, so that no single wait has to cover them all.
    for batch in names.chunks(50) {
        try_join_all(batch.iter().map(&add)).await?;
        for name in batch {
            site.neighbour_is(name, "Initialized").await?;
        }
    }
    let targets = format!("app in ({})", names.join(","));
    wait::until("the targets' pods to go", async || {
        Ok(site.api.list(kind::POD, &targets).await?.is_empty())
    })
    .await?;
    site.operator.terminate().await.map(drop)
}
