//! Promise P9 of docs/architecture.md, that a Canary never leaves an application worse off: a default Canary on the
//! chart that `helm create` writes, installed twice in one namespace.

mod chart;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    cluster::kubectl,
    harm::harms,
    receiver::{Receiver, Reply},
    sandbox::scratch,
    traffic::Traffic,
    wait,
};

use self::chart::{Install, PORTS};
use crate::{runner::ensure_eq, webhook::until_it_denies};

const CHECK: &str = "rollout";
const GATE: &str = "confirm-promotion";
const BUDGET: Kind = Kind("policy/v1", "PodDisruptionBudget");
const POLICY: Kind = Kind("networking.k8s.io/v1", "NetworkPolicy");
/// Requests a second in each of five streams.
const RATE: usize = 15;

pub async fn no_step_of_its_life_drops_a_request_or_a_protection(site: &mut Site) -> Result<()> {
    let (hooks, chart) = (Receiver::start().await?, chart::create(site).await?);
    let [mut blue, mut green] = ["blue", "green"].map(|release| Install::new(site, chart.clone(), release));
    site.operator.set(json!({"webhook": {"enabled": true}}));
    tokio::try_join!(
        site.operator.start(),
        blue.run("install", json!({})),
        green.run("install", json!({}))
    )?;
    until_it_denies(site).await?;
    let mut streams = Streams::default();
    for install in [&blue, &green] {
        for (port, reaches) in PORTS {
            streams
                .add(site, install, json!({"name": install.name, "port": port}), reaches)
                .await?;
        }
    }
    let service = site.api.get(kind::SERVICE, &blue.name).await?["spec"].take();
    let analysis =
        json!({"interval": "1s", "threshold": 1, "stepWeights": [50], "webhooks": hooks.hooks(&[CHECK, GATE])});

    let step = "a Canary is added";
    blue.run("upgrade", json!({"analysis": analysis})).await.context(step)?;
    site.neighbour_is(&blue.name, "Initialized").await.context(step)?;
    serves(site, &streams, &blue, ("v1", 2, Side::Primary))
        .await
        .context(step)?;
    serves(site, &streams, &green, ("v1", 2, Side::Target))
        .await
        .context(step)?;
    streams
        .add(
            site,
            &blue,
            json!({"kind": "TraefikService", "name": blue.name}),
            PORTS[0].1,
        )
        .await?;

    let step = "an upgrade, while the other install gets its Canary";
    tokio::try_join!(
        blue.run("upgrade", image("v2")),
        green.run("upgrade", json!({"analysis": analysis}))
    )
    .context(step)?;
    site.neighbour_is(&blue.name, "Succeeded").await.context(step)?;
    serves(site, &streams, &blue, ("v2", 2, Side::Primary))
        .await
        .context(step)?;
    serves(site, &streams, &green, ("v1", 2, Side::Primary))
        .await
        .context(step)?;

    let step = "more replicas";
    let runs = runs_of(site, &blue).await?;
    blue.run("upgrade", json!({"replicaCount": 5})).await.context(step)?;
    serves(site, &streams, &blue, ("v2", 5, Side::Primary))
        .await
        .context(step)?;
    ensure_eq!(runs_of(site, &blue).await?, runs);
    let good = blue.revision().await?;

    let step = "an upgrade while serin is down";
    hooks.set(GATE, Reply::No);
    site.operator.terminate().await?;
    let denial = blue
        .run("upgrade", image("v3"))
        .await
        .err()
        .context("nothing held the Service's selector")?;
    ensure!(denial.to_string().contains("failed calling webhook"), "{denial}");
    site.user_traffic()?.next(RATE).await?;
    streams.check(site).context(step)?;
    site.operator.start().await?;
    until_it_denies(site).await?;
    blue.run("upgrade", image("v3")).await.context(step)?;
    site.neighbour_is(&blue.name, "WaitingPromotion").await.context(step)?;
    site.candidate_answers("v3").await.context(step)?;

    let step = "that release fails";
    hooks.set(CHECK, Reply::No);
    site.neighbour_is(&blue.name, "Failed").await.context(step)?;
    serves(site, &streams, &blue, ("v2", 5, Side::Primary))
        .await
        .context(step)?;

    let step = "helm rollback";
    blue.helm("rollback", &[&good]).await.context(step)?;
    let is_promoted = |it: &Value| it["status"]["lastAppliedSpec"] == it["status"]["lastPromotedSpec"];
    site.api
        .wait_for(
            kind::CANARY,
            &blue.name,
            "to be back on its promoted revision",
            is_promoted,
        )
        .await
        .context(step)?;
    serves(site, &streams, &blue, ("v2", 5, Side::Primary))
        .await
        .context(step)?;
    ensure_eq!(site.timeline_of(&blue.name)?.primary_images(), ["demo:v1", "demo:v2"]);

    let step = "the Canary is deleted";
    blue.run("upgrade", json!({"analysis": null, "image": {"tag": "v2"}}))
        .await
        .context(step)?;
    site.api
        .wait_for(kind::CANARY, &blue.name, "to go", Value::is_null)
        .await
        .context(step)?;
    serves(site, &streams, &blue, ("v2", 5, Side::Target))
        .await
        .context(step)?;
    serves(site, &streams, &green, ("v1", 2, Side::Primary))
        .await
        .context(step)?;
    ensure_eq!(site.api.get(kind::SERVICE, &blue.name).await?["spec"], service);

    for stream in &mut site.traffic {
        stream.stop().await?;
    }
    streams.check(site).context(step)?;
    tokio::try_join!(blue.helm("uninstall", &[]), green.helm("uninstall", &[]))?;
    nothing_is_left(site).await
}

fn image(tag: &str) -> Value {
    json!({"image": {"tag": tag}})
}

async fn runs_of(site: &Site, install: &Install) -> Result<Value> {
    Ok(site.api.get(kind::CANARY, &install.name).await?["status"]["release"]["state"]["runs"].take())
}

/// For each of the site's streams, the install and the port that must answer it.
#[derive(Default)]
struct Streams(Vec<(String, u16)>);

impl Streams {
    async fn add(&mut self, site: &mut Site, install: &Install, backend: Value, port: u16) -> Result<()> {
        let host = site.expose(&format!("stream-{}", self.0.len()), backend).await?;
        site.traffic
            .push(Traffic::once_served_at(RATE, &site.cluster.http, &host).await?);
        self.0.push((install.name.clone(), port));
        Ok(())
    }

    /// Fails if any request so far was dropped or reached the wrong pod or port, or P9 was broken.
    fn check(&self, site: &Site) -> Result<()> {
        ensure_eq!(harms(&site.cluster.audit.writes(&site.name)?), [""; 0]);
        for ((install, port), stream) in self.0.iter().zip(&site.traffic) {
            for sent in stream.requests() {
                let is_right = sent
                    .outcome
                    .as_ref()
                    .is_ok_and(|it| it.pod.starts_with(install) && it.port == *port);
                ensure!(
                    is_right,
                    "a request through {} for port {port} of {install} met {sent:?}",
                    stream.host
                );
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Primary,
    Target,
}

/// Waits until `install` has just these pods, all behind its Service, and then checks its protections.
async fn serves(site: &Site, streams: &Streams, install: &Install, pods: (&str, usize, Side)) -> Result<()> {
    let (version, count, side) = pods;
    let names = wait::until_some(
        &format!("{count} pods of {version} to be all that {} has", install.name),
        async || {
            let mut pods = site.census()?.0;
            pods.retain(|name, _| name.starts_with(&install.name));
            let is_on_side = |name: &String| name.contains("-primary-") == (side == Side::Primary);
            let are_right = pods
                .iter()
                .all(|(name, pod)| is_on_side(name) && pod.is_ready && pod.version == version);
            let names = Vec::from_iter(pods.into_keys());
            Ok((are_right && names.len() == count && endpoints(site, install).await? == names).then_some(names))
        },
    )
    .await;
    // A misrouted request explains a failure better than the wait's timeout, so it is reported first.
    streams.check(site)?;
    let names = names?;
    policy_selects_pod(site, install, &names[0]).await?;
    budget_prevents_eviction(site, &names[0], count).await
}

/// Nothing here enforces a NetworkPolicy, so this reads those that select `pod`.
async fn policy_selects_pod(site: &Site, install: &Install, pod: &str) -> Result<()> {
    let labels = site.api.get(kind::POD, pod).await?["metadata"]["labels"].take();
    let selects = |policy: &&Value| {
        let wanted = policy["spec"]["podSelector"]["matchLabels"].as_object();
        wanted.into_iter().flatten().all(|(key, value)| labels[key] == *value)
    };
    let policies = site.api.list(POLICY, "").await?;
    let in_force = Vec::from_iter(policies.iter().filter(selects).map(|it| &it["spec"]["ingress"]));
    ensure_eq!(
        in_force,
        [&site.api.get(POLICY, &install.name).await?["spec"]["ingress"]]
    );
    Ok(())
}

/// The ready pods behind the Service.
async fn endpoints(site: &Site, install: &Install) -> Result<Vec<String>> {
    let slices = site
        .api
        .list(
            kind::ENDPOINT_SLICE,
            &format!("kubernetes.io/service-name={}", install.name),
        )
        .await?;
    let ready = slices
        .iter()
        .flat_map(|it| items(&it["endpoints"]))
        .filter(|it| it["conditions"]["ready"] == true);
    let mut names = Vec::from_iter(ready.map(|it| text(&it["targetRef"]["name"]).to_owned()));
    names.sort();
    Ok(names)
}

/// The budget asks for every pod, so the API server must refuse to evict one. With two budgets it says something else.
async fn budget_prevents_eviction(site: &Site, pod: &str, count: usize) -> Result<()> {
    let file = scratch(&site.name).join("eviction.json");
    let (metadata, options) = (json!({"name": pod}), json!({"dryRun": ["All"]}));
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata, "deleteOptions": options});
    std::fs::write(&file, eviction.to_string())?;
    let path = format!("/api/v1/namespaces/{}/pods/{pod}/eviction?dryRun=All", site.name);
    // The controller counts pods a moment after they change.
    wait::until(&format!("the budgets to count {count} pods"), async || {
        let is_counted = |it: &Value| {
            it["status"]["observedGeneration"] == it["metadata"]["generation"]
                && it["status"]["disruptionsAllowed"] == 0
        };
        Ok(site.api.list(BUDGET, "").await?.iter().all(is_counted))
    })
    .await?;
    match kubectl(&["create", "--raw", &path, "-f", &file.to_string_lossy()]).await {
        Err(denial) if denial.to_string().contains("would violate the pod's disruption budget") => Ok(()),
        other => bail!("the eviction of {pod} was not refused by its budget: {other:?}"),
    }
}

async fn nothing_is_left(site: &Site) -> Result<()> {
    let kinds = [
        kind::CANARY,
        kind::DEPLOYMENT,
        kind::SERVICE,
        kind::ROUTE,
        kind::REVISION,
        BUDGET,
        POLICY,
    ];
    for kind in kinds {
        wait::until(&format!("each {} to go", kind.1), async || {
            Ok(site
                .api
                .list(kind, "")
                .await?
                .iter()
                .all(|it| !text(&it["metadata"]["name"]).contains("-shop")))
        })
        .await?;
    }
    site.has_pods(&[]).await
}
