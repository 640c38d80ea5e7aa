//! serin's Helm chart, from which every operator under test gets its account, its roles and its arguments.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    api::{Api, items, text},
    cluster::helm,
    sandbox::scratch,
    wait,
};

/// Its folder in the repository.
pub const CHART: &str = "config/chart";

const WEBHOOK_PORT: &str = "9443";

/// The objects that the chart renders for some values.
pub struct RenderedChart(pub Vec<Value>);

impl RenderedChart {
    /// Runs `helm template`.
    pub async fn new(release: &str, namespace: &str, values: &Value) -> Result<Self> {
        Self::of(CHART, release, namespace, values).await
    }

    /// The same for the chart in the folder `chart`.
    pub async fn of(chart: &str, release: &str, namespace: &str, values: &Value) -> Result<Self> {
        let file = scratch(&format!("{release}.{namespace}.values.json"));
        fs::write(&file, values.to_string())?;
        let yaml = helm(&[
            "template",
            "--no-hooks",
            release,
            chart,
            "-n",
            namespace,
            "-f",
            &file.to_string_lossy(),
        ])
        .await?;
        Ok(Self(serde_saphyr::from_multiple(&yaml)?))
    }

    /// The same with the webhook on another port. Every Service leads to this host, so each site needs a port of its
    /// own.
    pub fn with_webhook_on(self, port: u16) -> Result<Self> {
        let objects = json!(self.0).to_string().replace(WEBHOOK_PORT, &port.to_string());
        Ok(Self(serde_json::from_str(&objects)?))
    }

    /// The objects of one kind.
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.iter().filter(move |object| object["kind"] == kind)
    }

    /// The operator's Deployment.
    pub fn deployment(&self) -> Result<&Value> {
        let runs_serin = |it: &&Value| it["spec"]["template"]["spec"]["containers"][0]["command"] == json!(["/serin"]);
        self.all("Deployment")
            .find(runs_serin)
            .context("the chart does not run serin")
    }

    /// The operator's arguments.
    pub fn arguments(&self) -> Result<Vec<String>> {
        let container = &self.deployment()?["spec"]["template"]["spec"]["containers"][0];
        Ok(items(&container["args"])
            .iter()
            .map(|argument| text(argument).to_owned())
            .collect())
    }

    /// Applies all but the Deployment, which a process stands in for, and cert-manager's objects. Returns the token that
    /// its pod would have, once every role is in force.
    pub async fn install(&self, cluster: &Api) -> Result<String> {
        for object in self
            .0
            .iter()
            .filter(|it| it["kind"] != "Deployment" && it["apiVersion"] != "cert-manager.io/v1")
        {
            api_for_object(cluster, object).apply(object).await?;
        }
        let deployment = self.deployment()?;
        let account = text(&deployment["spec"]["template"]["spec"]["serviceAccountName"]);
        let user = format!(
            "system:serviceaccount:{}:{account}",
            text(&deployment["metadata"]["namespace"])
        );
        for role in self.all("Role").chain(self.all("ClusterRole")) {
            let rule = &role["rules"][0];
            let attributes = json!({
                "namespace": role["metadata"]["namespace"],
                "group": rule["apiGroups"][0],
                "resource": rule["resources"][0],
                "name": rule["resourceNames"][0],
                "verb": rule["verbs"][0],
            });
            let spec = json!({"user": user, "resourceAttributes": attributes});
            let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
            let is_granted = async || Ok(cluster.create(&review).await?["status"]["allowed"] == true);
            wait::until("a role to take effect", is_granted).await?;
        }
        api_for_object(cluster, deployment).token(account).await
    }
}

/// Access to the namespace of `object`, or to cluster-scoped objects if it has none.
pub fn api_for_object(cluster: &Api, object: &Value) -> Api {
    object["metadata"]["namespace"]
        .as_str()
        .map_or_else(|| cluster.clone(), |namespace| cluster.within(namespace))
}
