//! The least that any operator must do about a new image: see it on a watch, and write something.

use std::collections::BTreeSet;

use anyhow::Result;
use kube::ResourceExt;
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;
use serin_e2e::{
    api::{Api, kind},
    watch::Object,
};
use tokio::task::JoinSet;

use crate::apps::App;

#[derive(Clone, Debug, Deserialize)]
struct Spec {
    template: Template,
}

#[derive(Clone, Debug, Deserialize)]
struct Template {
    spec: Pod,
}

#[derive(Clone, Debug, Deserialize)]
struct Pod {
    containers: Vec<Container>,
}

#[derive(Clone, Debug, Deserialize)]
struct Container {
    image: String,
}

/// Returns a task that creates one Event for each app that moves to `version` from now on.
pub async fn prepare(api: Api, version: u32) -> Result<impl Future<Output = ()>> {
    let writer = api.clone();
    let (mut seen, mut writes) = (BTreeSet::new(), JoinSet::new());
    let on_change = move |deployment: Object<Spec, IgnoredAny>| {
        let (Some(app), Some(spec)) = (App::mentioned_in(&deployment.name_any()), deployment.spec) else {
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
                "apiVersion": "v1",
                "kind": "Event",
                "metadata": {"name": format!("{}.bare-{version}", app.name())},
                "involvedObject": {"kind": "Deployment", "namespace": app.namespace(), "name": app.name()},
            });
            let writer = writer.within(&app.namespace());
            writes.spawn(async move { writer.create(&event).await.map(drop) });
        }
    };
    api.follow_updates(kind::DEPLOYMENT, on_change).await
}
