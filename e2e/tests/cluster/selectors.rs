//! Only this workload's pods and only its objects, among others that share its labels and names.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{items, kind, text},
    cluster::kubectl,
    fixtures::{self, App, PRIMARY, WEB},
    wait,
};

use crate::runner::{Test, ensure_eq, tests};

pub fn table() -> impl Iterator<Item = Test> {
    use crate::selectors;
    let tests = tests![
        selectors::siblings_stay_apart_whatever_the_selector_labels_become,
        selectors::older_services_are_narrowed_at_once_and_their_primary_by_its_next_promotion,
        selectors::what_belongs_to_others_is_refused_and_left_alone,
    ];
    tests.into_iter().map(Test::low_cost)
}

/// A Deployment of one pod, which selects on `selects` and has `more` labels besides.
fn workload(name: &str, selects: Value, more: Value) -> Result<Value> {
    let mut workload = fixtures::deployment_named(name, &App::version("v1"))?;
    let mut labels = selects.clone();
    fixtures::merge(&mut labels, more);
    workload["spec"]["replicas"] = 1.into();
    workload["spec"]["selector"]["matchLabels"] = selects;
    workload["spec"]["template"]["metadata"]["labels"] = labels;
    Ok(workload)
}

fn service(name: &str, selects: Value) -> Result<Value> {
    let mut service = fixtures::service()?;
    (service["metadata"]["name"], service["spec"]["selector"]) = (name.into(), selects);
    Ok(service)
}

fn canary(name: &str, target: &str) -> Result<Value> {
    let mut canary = fixtures::one_step(json!({"targetRef": {"name": target}, "service": {"name": name}}))?;
    canary["metadata"]["name"] = name.into();
    Ok(canary)
}

/// Waits until the ready endpoints of `service` are one pod of `workload`.
async fn leads_to(site: &Site, service: &str, workload: &str) -> Result<()> {
    wait::until(&format!("Service {service} to lead to {workload} alone"), async || {
        let slices = site
            .api
            .list(kind::ENDPOINT_SLICE, &format!("kubernetes.io/service-name={service}"))
            .await?;
        let ready = slices
            .iter()
            .flat_map(|it| items(&it["endpoints"]))
            .filter(|it| it["conditions"]["ready"] == true);
        let owners = ready.filter_map(|it| text(&it["targetRef"]["name"]).rsplitn(3, '-').nth(2));
        Ok(Vec::from_iter(owners) == [workload])
    })
    .await
}

pub async fn siblings_stay_apart_whatever_the_selector_labels_become(site: &mut Site) -> Result<()> {
    let install = |instance: &str| json!({"app": "shop", "instance": instance});
    let api = json!({"app": "shop", "instance": "a", "component": "api"});
    for object in [
        workload("one", install("a"), json!({"component": "api"}))?,
        workload("two", install("b"), json!({}))?,
        workload(
            "worker",
            json!({"app": "shop", "instance": "a", "component": "worker"}),
            json!({}),
        )?,
        service("one", api.clone())?,
        service("admin", api.clone())?,
        service("two", install("b"))?,
        canary("one", "one")?,
        canary("two", "two")?,
    ] {
        site.api.apply(&object).await?;
    }
    site.operator.start().await?;
    for name in ["one", "two"] {
        site.neighbour_is(name, "Initialized").await?;
    }
    let expected = [
        ("one", "one-primary"),
        ("one-primary", "one-primary"),
        ("admin", "one-primary"),
        ("two", "two-primary"),
    ];
    for (service, workload) in expected {
        leads_to(site, service, workload).await?;
    }
    ensure_eq!(
        site.api.get(kind::SERVICE, "one-canary").await?["spec"]["selector"],
        api
    );

    site.operator.terminate().await?;
    site.operator.set(json!({"selectorLabels": "instance"}));
    site.operator.start().await?;
    site.api.delete(kind::DEPLOYMENT, "two-primary").await?;
    site.api.apply(&service("late", install("b"))?).await?;
    for (service, workload) in expected.into_iter().chain([("late", "two-primary")]) {
        leads_to(site, service, workload).await?;
    }
    let rebuilt = site.api.get(kind::DEPLOYMENT, "two-primary").await?;
    ensure_eq!(
        rebuilt["spec"]["selector"]["matchLabels"],
        json!({"app": "shop-primary", "instance": "b"})
    );

    let opt_out = json!({"metadata": {"annotations": {"serin.dev/canary-only": "true"}}});
    site.api.patch(kind::SERVICE, "late", opt_out).await?;
    site.api
        .wait_for(kind::SERVICE, "late", "to be given back", |it| {
            it["spec"]["selector"] == install("b")
        })
        .await?;
    Ok(())
}

pub async fn older_services_are_narrowed_at_once_and_their_primary_by_its_next_promotion(
    site: &mut Site,
) -> Result<()> {
    let names = ["one", "two"];
    for name in names {
        site.api
            .apply(&workload(name, json!({"app": "shop", "instance": name}), json!({}))?)
            .await?;
        site.api.apply(&canary(name, name)?).await?;
    }
    site.operator.start().await?;
    for name in names {
        site.neighbour_is(name, "Initialized").await?;
    }
    site.operator.terminate().await?;

    // As 0.1.0 left it: each selector has one label, and the record has none.
    let mut older = site.api.get(kind::DEPLOYMENT, "one-primary").await?;
    kubectl(&[
        "delete",
        "deployment",
        "one-primary",
        "-n",
        &site.name,
        "--cascade=orphan",
    ])
    .await?;
    fixtures::merge(
        &mut older["metadata"],
        json!({"uid": null, "resourceVersion": null, "managedFields": null}),
    );
    older["spec"]["selector"]["matchLabels"] = json!({"app": "shop-primary"});
    site.api.create(&older).await?;
    site.api
        .patch(kind::SERVICE, "one", json!({"spec": {"selector": {"instance": null}}}))
        .await?;
    site.api
        .patch_status(kind::CANARY, "one", json!({"release": {"selector": null}}))
        .await?;

    let pods = async |site: &Site, labels: &str| {
        let pods = site.api.list(kind::POD, labels).await?;
        anyhow::Ok(Vec::from_iter(pods.iter().map(|pod| pod["metadata"]["uid"].clone())))
    };
    let (all, others) = ("app=shop-primary", "app=shop-primary,instance=two");
    let before = [pods(site, all).await?, pods(site, others).await?];
    site.operator.start().await?;
    leads_to(site, "one", "one-primary").await?;
    ensure_eq!(pods(site, all).await?, before[0]);

    let mut template = older["spec"]["template"]["spec"].take();
    template["containers"][0]["image"] = "demo:v2".into();
    site.api
        .patch(
            kind::DEPLOYMENT,
            "one",
            json!({"spec": {"template": {"spec": template}}}),
        )
        .await?;
    site.neighbour_is("one", "Succeeded").await?;
    let primary = site.api.get(kind::DEPLOYMENT, "one-primary").await?;
    ensure_eq!(
        primary["spec"]["selector"]["matchLabels"],
        json!({"app": "shop-primary", "instance": "one"})
    );
    ensure_eq!(pods(site, others).await?, before[1]);
    leads_to(site, "one", "one-primary").await
}

pub async fn what_belongs_to_others_is_refused_and_left_alone(site: &mut Site) -> Result<()> {
    site.operator.start().await?;
    site.add_neighbour(WEB, fixtures::one_step(json!({}))?).await?;
    site.neighbour_is(WEB, "Initialized").await?;

    let alone = |name: &str| workload(name, json!({"app": name}), json!({}));
    let foreign = json!({"weighted": {"services": [{"name": "elsewhere", "port": 80, "weight": 1}]}});
    let route =
        json!({"apiVersion": kind::ROUTE.0, "kind": kind::ROUTE.1, "metadata": {"name": "routed"}, "spec": foreign});
    let cases = [
        (
            "stacked",
            PRIMARY,
            vec![],
            "Deployment web-primary was made by Canary web",
        ),
        (
            "db",
            "db",
            vec![alone("db")?, service("db-primary", json!({"role": "leader"}))?],
            "Service db-primary exists",
        ),
        (
            "routed",
            "routed",
            vec![alone("routed")?, route],
            "TraefikService routed exists",
        ),
        (
            "twin",
            "twin",
            vec![
                alone("twin")?,
                workload("cron", json!({"app": "twin", "role": "cron"}), json!({}))?,
            ],
            "the pods of Deployment cron have all the labels",
        ),
        (
            "blue",
            "blue",
            vec![
                workload("blue", json!({"app": "pair", "colour": "blue"}), json!({}))?,
                workload("green", json!({"app": "pair", "colour": "green"}), json!({}))?,
                service("both", json!({"app": "pair"}))?,
            ],
            "Service both selects the pods of Deployment green as well",
        ),
    ];
    // An operator that starts now has every kind listed before it acts.
    site.operator.terminate().await?;
    let calls = site.operator_calls()?.len();
    for (name, target, objects, _) in &cases {
        for object in objects.iter().chain([&canary(name, target)?]) {
            site.api.apply(object).await?;
        }
    }
    site.operator.start().await?;
    for (name, _, _, words) in &cases {
        site.says(kind::CANARY, name, words).await?;
    }
    let since = site.operator_calls()?.split_off(calls);
    let changed = since
        .iter()
        .find(|call| call.is_write() && !["canaries", "events"].contains(&&*call.resource));
    ensure!(changed.is_none(), "a refused Canary changed something: {changed:?}");

    site.api.delete(kind::DEPLOYMENT, "cron").await?;
    site.api.delete(kind::CANARY, "stacked").await?;
    site.neighbour_is("twin", "Initialized").await?;
    site.api
        .patch(kind::CANARY, WEB, json!({"spec": {"targetRef": {"name": "green"}}}))
        .await?;
    site.says(kind::CANARY, WEB, "Deployment web rests at zero").await?;
    leads_to(site, WEB, PRIMARY).await
}
