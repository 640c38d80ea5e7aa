//! The least that any operator must do about a new image: see it on a watch, and write something.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::Client;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use tokio::task::JoinSet;

use super::{
    DEPLOYMENTS, requests,
    watch::{Object, Watch},
};
use crate::apps::App;

#[derive(Deserialize)]
struct Spec {
    template: Template,
}

#[derive(Deserialize)]
struct Template {
    spec: Pod,
}

#[derive(Deserialize)]
struct Pod {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    image: String,
}

/// Returns a task that creates one Event for each app that moves to `version` from now on.
pub async fn prepare(client: Client, version: u32) -> Result<impl Future<Output = ()>> {
    let watch = Watch::changes(client.clone(), DEPLOYMENTS).await?;
    let (mut seen, mut writes) = (BTreeSet::new(), JoinSet::new());
    Ok(watch.run(move |deployment: Object<Spec, IgnoredAny>| {
        let (Some(app), Some(spec)) = (App::mentioned_in(&deployment.metadata.name), deployment.spec) else {
            return;
        };
        if spec
            .template
            .spec
            .containers
            .iter()
            .any(|it| it.image == app.image(version))
            && seen.insert(app)
        {
            let event = json!({
                "metadata": {"name": format!("{}.bare-{version}", app.name())},
                "involvedObject": {"kind": "Deployment", "namespace": app.namespace(), "name": app.name()},
            });
            let (client, events) = (client.clone(), app.collection(("api/v1", "events")));
            writes.spawn(async move { requests::create(&client, &events, event.to_string()).await });
        }
    }))
}
