//! Ingresses that lead to several apps, for tests in which Canaries share one.

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    Site,
    api::{kind, text},
    fixtures::{self, App},
};

/// The name of the shared Ingress. It does not begin with any app's name, or `Timeline` would count its copies as that
/// app's routes.
pub const SHARED: &str = "shop";

/// A rule for `host`, with each path of this type leading to its Service.
pub fn rule(host: &str, path_type: &str, paths: &[(&str, &str)]) -> Value {
    let path =
        |(path, service): &(&str, &str)| json!({"path": path, "pathType": path_type, "backend": backend(service)});
    json!({"host": host, "http": {"paths": Vec::from_iter(paths.iter().map(path))}})
}

/// Port 80 of `service`.
pub fn backend(service: &str) -> Value {
    json!({"service": {"name": service, "port": {"number": 80}}})
}

/// An Ingress of `class`.
pub fn ingress(name: &str, class: &str, rules: &[Value]) -> Value {
    let spec = json!({"ingressClassName": class, "rules": rules});
    json!({"apiVersion": kind::INGRESS.0, "kind": kind::INGRESS.1, "metadata": {"name": name}, "spec": spec})
}

/// The Canary of the app `name` behind the Ingress `ingress`, with one step of 50% and then `analysis` merged in.
pub fn canary(name: &str, provider: &str, ingress: &str, analysis: Value) -> Result<Value> {
    let reference = json!({"apiVersion": kind::INGRESS.0, "kind": kind::INGRESS.1, "name": ingress});
    let step = json!({"stepWeight": 50, "maxWeight": 50});
    let spec = json!({"provider": provider, "targetRef": {"name": name}, "ingressRef": reference, "analysis": step});
    let mut canary = fixtures::canary(spec)?;
    fixtures::merge(
        &mut canary,
        json!({"metadata": {"name": name}, "spec": {"analysis": analysis}}),
    );
    Ok(canary)
}

/// Runs one pod of v1 and a Service, both called `name`, with no Canary.
pub async fn deploy(site: &Site, name: &str) -> Result<()> {
    let (mut deployment, mut service) = (
        fixtures::deployment_named(name, &App::version("v1"))?,
        fixtures::service()?,
    );
    deployment["spec"]["replicas"] = 1.into();
    fixtures::merge(
        &mut service,
        json!({"metadata": {"name": name}, "spec": {"selector": {"app": name}}}),
    );
    site.api.apply(&deployment).await?;
    site.api.apply(&service).await?;
    site.api
        .wait_for(kind::DEPLOYMENT, name, "to be ready", |it| {
            it["status"]["readyReplicas"] == 1
        })
        .await
        .map(drop)
}

/// The name and uid of each Ingress that the Canary `name` has made.
pub async fn copies(site: &Site, name: &str) -> Result<Vec<[String; 2]>> {
    let copies = site
        .api
        .list(kind::INGRESS, &format!("serin.dev/canary={name}"))
        .await?;
    Ok(copies
        .iter()
        .map(|copy| ["name", "uid"].map(|field| text(&copy["metadata"][field]).to_owned()))
        .collect())
}
