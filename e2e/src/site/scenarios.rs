//! Setup and queries that the tests of config and hooks share.

use anyhow::{Context, Result};
use serde_json::Value;

use super::{Site, Status};
use crate::{
    api::{kind, text},
    config,
    fixtures::{self, App},
    wait,
};

impl Site {
    /// Like [`Site::initialized`], for any `app`, with `spec` merged into [`fixtures::one_step`].
    pub async fn initialized_as(&mut self, app: &App, spec: Value) -> Result<Status> {
        self.operator.start().await?;
        self.deploy(app).await?;
        self.apply(&fixtures::one_step(spec)?).await?;
        self.finish_initialization().await
    }

    /// The version and config of the pods of the Deployment `name`, such as `v1 mode=a`, in the order that each
    /// first started.
    pub fn versions_started_by(&self, name: &str) -> Result<Vec<String>> {
        let mut seen = Vec::new();
        for write in self.cluster.audit.writes(&self.name)? {
            let ours = write.resource == "pods" && write.object["metadata"]["labels"]["app"] == name;
            seen.extend(version_and_config(&write.object).filter(|it| ours && !seen.contains(it)));
        }
        Ok(seen)
    }

    /// Deletes one pod of the Deployment `name`, and returns the version and config of its replacement.
    pub async fn replace_pod(&self, name: &str) -> Result<String> {
        let label = format!("app={name}");
        let pod_name = |pod: &Value| text(&pod["metadata"]["name"]).to_owned();
        let pods = self.api.list(kind::POD, &label).await?;
        let victim = pods
            .iter()
            .find(|pod| pod["metadata"]["deletionTimestamp"].is_null())
            .context("no pod")?;
        self.api.delete(kind::POD, &pod_name(victim)).await?;
        let old: Vec<_> = pods.iter().map(pod_name).collect();
        wait::until_some(&format!("a new pod of {name} to start"), async || {
            let pods = self.api.list(kind::POD, &label).await?;
            Ok(pods
                .iter()
                .filter(|pod| !old.contains(&pod_name(pod)))
                .find_map(version_and_config))
        })
        .await
    }

    /// How many Events on Canaries include `words`.
    pub async fn count_events(&self, words: &str) -> Result<usize> {
        Ok(self
            .events()
            .await?
            .iter()
            .filter(|event| text(&event["message"]).contains(words))
            .count())
    }
}

fn version_and_config(pod: &Value) -> Option<String> {
    let config = pod["metadata"]["annotations"][config::ANNOTATION].as_str()?;
    let version = text(&pod["spec"]["containers"][0]["image"]).strip_prefix("demo:")?;
    Some(format!("{version} {config}").trim_end().to_owned())
}
