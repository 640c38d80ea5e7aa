//! Targets other than a Deployment.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, kind, text},
    fixtures::{self, App, PRIMARY, Strategy, WEB, merge},
    timeline::SCALE_TO_ZERO,
    wait,
};

use crate::{autoscalers::never_overloaded, runner::ensure_eq, services::send_traffic_to_the_main_service};

/// A Canary for `web` of this kind, with one step.
pub fn canary(Kind(api_version, kind): Kind) -> Result<Value> {
    let analysis = json!({"stepWeight": 60, "threshold": 1});
    fixtures::canary(json!({"targetRef": {"apiVersion": api_version, "kind": kind}, "analysis": analysis}))
}

/// The sample Deployment as a DaemonSet, which has 4 pods too.
pub fn daemon_set(app: &App) -> Result<Value> {
    let mut workload = fixtures::deployment(app, Strategy::RollingUpdate)?;
    // A node gets its new pod only once the old one has gone, so updates are slow.
    let update = json!({"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 2}});
    merge(
        &mut workload,
        json!({"kind": "DaemonSet", "spec": {"replicas": null, "strategy": null, "updateStrategy": update}}),
    );
    workload["spec"]["template"]["spec"]["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"] = 3.into();
    Ok(workload)
}

fn is_off(daemon_set: &Value) -> bool {
    !daemon_set["spec"]["template"]["spec"]["nodeSelector"][SCALE_TO_ZERO].is_null()
}

pub async fn a_daemon_set_is_promoted_rolled_back_and_rebuilt(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.apply(&daemon_set(&App::version("v1"))?).await?;
    site.api.apply(&fixtures::service()?).await?;
    site.until("a pod on each node", |state| state.candidate.ready == 4)
        .await?;
    send_traffic_to_the_main_service(site).await?;
    site.apply(&canary(kind::DAEMON_SET)?).await?;
    site.finish_initialization().await?;

    let release = site.apply(&daemon_set(&App::version("v2"))?).await?;
    site.runs_to("Succeeded").await?;
    site.rests_on("v2").await?;
    site.apply(&daemon_set(&App::version("v3").errors(50))?).await?;
    site.runs_to("Failed").await?;
    site.rests_on("v2").await?;
    ensure_eq!(site.timeline()?.shares(), [0, 60, 0, 60, 0]);
    never_overloaded(site, &release, 4)?;
    ensure!(
        is_off(&site.api.get(kind::DAEMON_SET, WEB).await?),
        "the target is still on"
    );

    site.verify().await?;
    site.traffic.clear();
    let old = site.api.get(kind::DAEMON_SET, PRIMARY).await?;
    site.api.delete(kind::DAEMON_SET, PRIMARY).await?;
    let rebuilt = |it: &Value| it["metadata"]["uid"] != old["metadata"]["uid"] && it["status"]["numberAvailable"] == 4;
    let new = site
        .api
        .wait_for(kind::DAEMON_SET, PRIMARY, "to be rebuilt with 4 pods", rebuilt)
        .await?;
    ensure_eq!(new["spec"]["template"]["spec"], old["spec"]["template"]["spec"]);
    let timeline = site.timeline()?;
    let mut writes = timeline.moments.iter().filter(|it| it.write.is("daemonsets", PRIMARY));
    ensure!(writes.all(|it| !is_off(&it.write.object)), "the primary was turned off");
    ensure_eq!(timeline.primary_images(), ["demo:v1", "demo:v2"]);
    Ok(())
}

pub async fn a_daemon_set_that_never_rolls_is_refused_by_name(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    let mut target = daemon_set(&App::version("v1"))?;
    target["spec"]["updateStrategy"] = json!({"type": "OnDelete"});
    site.apply(&target).await?;
    site.apply(&canary(kind::DAEMON_SET)?).await?;
    site.status("the strategy to be named", |it| it.blocked_by("OnDelete"))
        .await?;
    ensure_eq!(site.api.get(kind::DAEMON_SET, PRIMARY).await?, Value::Null);
    ensure!(
        !is_off(&site.api.get(kind::DAEMON_SET, WEB).await?),
        "the target was turned off"
    );

    site.apply(&daemon_set(&App::version("v1"))?).await?;
    site.phase("Initialized").await.map(drop)
}

/// The sample Service as a NodePort, in front of the Deployment `app`.
fn node_port(app: &str) -> Result<Value> {
    let mut service = fixtures::service()?;
    merge(
        &mut service["spec"],
        json!({"type": "NodePort", "selector": {"app": app}}),
    );
    Ok(service)
}

pub async fn a_service_is_promoted_and_rolled_back(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    for (name, app) in [
        ("v1", App::version("v1")),
        ("v2", App::version("v2")),
        ("v3", App::version("v3").errors(50)),
    ] {
        let mut deployment = fixtures::deployment(&app, site.strategy)?;
        let labels = json!({"app": name});
        let spec =
            json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
        merge(&mut deployment, json!({"metadata": {"name": name}, "spec": spec}));
        site.api.apply(&deployment).await?;
        site.api
            .wait_for(kind::DEPLOYMENT, name, "to have its pod", |it| {
                it["status"]["availableReplicas"] == 1
            })
            .await?;
    }
    site.api.apply(&node_port("v1")?).await?;
    site.apply(&canary(kind::SERVICE)?).await?;
    site.finish_initialization().await?;
    let allocated = allocations(site).await?;
    let mut distinct = allocated.clone();
    distinct.dedup();
    ensure!(
        distinct.len() == 6 && !distinct.contains(&"null".to_owned()),
        "each needs its own: {allocated:?}"
    );

    for (app, end) in [("v2", "Succeeded"), ("v3", "Failed")] {
        site.apply(&node_port(app)?).await?;
        site.runs_to(end).await?;
        wait::until("only v2 to answer", async || {
            let batch = site.user_traffic()?.next(20).await?;
            Ok(batch
                .into_iter()
                .all(|sent| sent.outcome.is_ok_and(|it| it.version == "v2")))
        })
        .await?;
        let primary = site.api.get(kind::SERVICE, PRIMARY).await?;
        ensure_eq!(primary["spec"]["selector"], json!({"app": "v2"}));
        ensure_eq!(text(&primary["metadata"]["labels"]["serin.dev/canary"]), WEB);
        ensure_eq!(
            site.api.get(kind::SERVICE, WEB).await?["spec"]["selector"],
            json!({"app": app})
        );
    }
    ensure_eq!(site.timeline()?.shares(), [0, 60, 0, 60, 0]);
    ensure_eq!(allocations(site).await?, allocated);
    Ok(())
}

/// The address and the node port of every Service, sorted.
async fn allocations(site: &Site) -> Result<Vec<String>> {
    let services = site.api.list(kind::SERVICE, "").await?;
    let both = services
        .iter()
        .flat_map(|it| [&it["spec"]["clusterIP"], &it["spec"]["ports"][0]["nodePort"]]);
    let mut allocated: Vec<_> = both.map(Value::to_string).collect();
    allocated.sort();
    Ok(allocated)
}
