//! ingress-nginx's own code, fed with the objects that serin has written.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{kind, text},
    fixtures::WEB,
    ingresses::{self, SHARED, backend, ingress, rule},
    real::nginx::{Config, Driver},
    receiver::{Receiver, Reply},
};

use crate::{
    real::nginx,
    runner::{Skipped, Test, ensure_eq, tests},
};

const HOST: &str = "shop.nginx.localhost";
const PREVIEW: &str = "preview.nginx.localhost";
const GATE: &str = "confirm-promotion";
const PREFIX: &str = "nginx.ingress.kubernetes.io";

pub fn table() -> Vec<Test> {
    tests![nginx::every_path_keeps_its_backend_and_each_canary_gets_its_own]
        .map(Test::low_cost)
        .into()
}

/// The site's Ingresses, as if all were made in one second. The controller then puts a copy before its source.
async fn ingresses_of_equal_age(site: &Site) -> Result<Vec<Value>> {
    let mut ingresses = site.api.list(kind::INGRESS, "").await?;
    ingresses
        .iter_mut()
        .for_each(|it| it["metadata"]["creationTimestamp"] = json!("2026-01-01T00:00:00Z"));
    Ok(ingresses)
}

fn service_of(backend: &Value) -> &str {
    text(&backend["service"]["metadata"]["name"])
}

/// Fails unless each path has its own Service, and the two with a Canary also have the Service of `side` as their
/// alternative. Returns the traffic-shaping policies of those two.
fn policies(config: &Config, side: &str) -> Result<Vec<Value>> {
    ensure_eq!(service_of(config.backend("bare.nginx.localhost", "/")?), WEB);
    ensure_eq!(service_of(config.backend(HOST, "/help")?), "help");
    ensure_eq!(config.alternative(HOST, "/help")?, None);
    let mut policies = Vec::new();
    for (path, service) in [("/", WEB), ("/api", "api")] {
        ensure_eq!(service_of(config.backend(HOST, path)?), service);
        let alternative = config
            .alternative(HOST, path)?
            .with_context(|| format!("{path} has no canary"))?;
        ensure_eq!(service_of(alternative), format!("{service}-{side}"));
        policies.push(alternative["trafficShapingPolicy"].clone());
    }
    Ok(policies)
}

async fn every_path_keeps_its_backend_and_each_canary_gets_its_own(site: &mut Site) -> Result<()> {
    let driver = Driver::find().context(Skipped("SERIN_INGRESS_NGINX is not set"))?;
    let receiver = Receiver::start().await?;
    receiver.set(GATE, Reply::No);
    let paths = rule(HOST, "Prefix", &[("/", WEB), ("/api", "api"), ("/help", "help")]);
    let mut users = ingress(SHARED, "nginx", &[paths, json!({"host": "bare.nginx.localhost"})]);
    users["spec"]["defaultBackend"] = backend(WEB);
    users["metadata"]["annotations"] = json!({format!("{PREFIX}/affinity"): "cookie"});
    site.api.apply(&users).await?;
    site.api
        .apply(&ingress(
            "preview",
            "nginx",
            &[rule(PREVIEW, "Prefix", &[("/", "web-canary")])],
        ))
        .await?;
    site.operator.start().await?;
    let agents = json!([{"headers": {"user-agent": {"regex": r"Mac OS X \d{1,3}[,;] <'!#>"}}}]);
    let ab_test = json!({"stepWeight": null, "maxWeight": null, "iterations": 1, "match": agents});
    ingresses::deploy(site, "help").await?;
    for (name, mut analysis) in [(WEB, json!({})), ("api", ab_test)] {
        (analysis["metrics"], analysis["webhooks"]) = (Value::Null, json!(receiver.hooks(&[GATE])));
        ingresses::deploy(site, name).await?;
        site.api
            .apply(&ingresses::canary(name, "nginx", SHARED, analysis)?)
            .await?;
        site.neighbour_is(name, "Initialized").await?;
    }
    let at_rest = policies(
        &driver.run(site, &ingresses_of_equal_age(site).await?).await?,
        "primary",
    )?;
    ensure!(
        at_rest
            .iter()
            .all(|policy| policy["weight"] == 0 && policy["header"] == ""),
        "{at_rest:?}"
    );

    tokio::try_join!(site.release_neighbour(WEB), site.release_neighbour("api"))?;
    tokio::try_join!(
        site.neighbour_is(WEB, "WaitingPromotion"),
        site.neighbour_is("api", "WaitingPromotion")
    )?;
    let written = ingresses_of_equal_age(site).await?;
    let config = driver.run(site, &written).await?;
    let in_release = policies(&config, "canary")?;
    ensure_eq!([&in_release[0]["weight"], &in_release[1]["weight"]], [50, 0]);
    ensure_eq!(
        in_release[1]["headerPattern"],
        r"Mac\x20OS\x20X\x20\d{1}(?:\d(?:\d)?)?[\x2c\x3b]\x20\x3c\x27\x21\x23\x3e"
    );
    ensure_eq!(service_of(config.backend(PREVIEW, "/")?), "web-canary");

    each_thing_left_out_would_do_harm(site, &driver, &written).await
}

/// Shows that the checks above can fail, with what a whole copy of the user's Ingress would have.
async fn each_thing_left_out_would_do_harm(site: &Site, driver: &Driver, written: &[Value]) -> Result<()> {
    let run = async |name: &str, edit: &dyn Fn(&mut Value)| {
        let mut ingresses = written.to_vec();
        ingresses
            .iter_mut()
            .filter(|it| it["metadata"]["name"] == name)
            .for_each(edit);
        let config = driver.run(site, &ingresses).await?;
        let policies = policies(&config, "canary")?;
        ensure!(
            service_of(config.backend(PREVIEW, "/")?) == "web-canary",
            "the preview is lost"
        );
        Ok(policies)
    };
    let with_rule =
        |rule: Value| move |copy: &mut Value| copy["spec"]["rules"] = json!([copy["spec"]["rules"][0], rule]);
    let by_number = |copy: &mut Value| copy["spec"]["rules"] = json!([rule(HOST, "Prefix", &[("/", "web-canary")])]);
    for (outcome, expected) in [
        (
            run("shop-canary", &|copy| copy["spec"]["defaultBackend"] = backend(WEB)).await,
            "was deleted",
        ),
        (
            run("shop-canary", &with_rule(json!({"host": "bare.nginx.localhost"}))).await,
            "nil pointer dereference",
        ),
        (
            run("shop-canary", &with_rule(rule(HOST, "Prefix", &[("/help", "help")]))).await,
            "/help has no location",
        ),
        (run("shop-canary", &by_number).await, "the preview is lost"),
    ] {
        let error = outcome
            .err()
            .with_context(|| format!("nothing went wrong, in place of: {expected}"))?;
        ensure!(error.to_string().contains(expected), "{error}");
    }
    let with_space = |copy: &mut Value| {
        copy["metadata"]["annotations"][format!("{PREFIX}/canary-by-header-pattern")] = json!("Mac OS");
    };
    ensure_eq!(run("shop-api-canary", &with_space).await?[1]["headerPattern"], "");
    Ok(())
}
