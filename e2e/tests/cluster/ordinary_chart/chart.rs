//! The chart that `helm create` writes, with what a team would add to it.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{Site, cluster::helm, fixtures::merge, sandbox::scratch};

/// The Service's ports, and the container's that each leads to.
pub const PORTS: [(u16, u16); 2] = [(80, 8000), (81, 8001)];

const BUDGET: &str = r#"apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "shop.fullname" . }}
spec:
  minAvailable: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- include "shop.selectorLabels" . | nindent 6 }}
"#;

const POLICY: &str = r#"apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "shop.fullname" . }}
spec:
  podSelector:
    matchLabels:
      {{- include "shop.selectorLabels" . | nindent 6 }}
  ingress:
    - ports: [{port: http}, {port: admin}]
"#;

const CANARY: &str = r#"{{- with .Values.analysis }}
apiVersion: flagger.app/v1beta1
kind: Canary
metadata:
  name: {{ include "shop.fullname" $ }}
spec:
  targetRef:
    apiVersion: apps/v1
    kind: Deployment
    name: {{ include "shop.fullname" $ }}
  service:
    port: {{ $.Values.service.port }}
  analysis: {{ toJson . }}
{{- end }}
"#;

/// A file, a line of it as Helm writes it, and what takes its place.
const EDITS: [(&str, &str, &str); 3] = [
    (
        "deployment.yaml",
        "            - name: http\n              containerPort: {{ .Values.service.port }}\n",
        "            - {name: admin, containerPort: 8001}\n            - name: http\n              containerPort: 8000\n",
    ),
    // Within a rolling update the app itself must keep serving until its traffic has left.
    (
        "deployment.yaml",
        "          ports:\n",
        "          lifecycle: {preStop: {sleep: {seconds: 4}}}\n          ports:\n",
    ),
    (
        "service.yaml",
        "  selector:\n",
        "    - {name: admin, port: 81, targetPort: admin}\n  selector:\n",
    ),
];

/// Makes the chart `shop`, and returns its folder.
pub async fn create(site: &Site) -> Result<PathBuf> {
    let folder = scratch(&site.name).join("shop");
    fs::create_dir_all(scratch(&site.name))?;
    helm(&["create", &folder.to_string_lossy()]).await?;
    let templates = folder.join("templates");
    for (file, old, new) in EDITS {
        let text = fs::read_to_string(templates.join(file))?;
        ensure!(
            text.matches(old).count() == 1,
            "Helm's {file} no longer has {old:?} once"
        );
        fs::write(templates.join(file), text.replace(old, new))?;
    }
    for (file, text) in [
        ("budget.yaml", BUDGET),
        ("policy.yaml", POLICY),
        ("canary.yaml", CANARY),
    ] {
        fs::write(templates.join(file), text)?;
    }
    Ok(folder)
}

/// One release of that chart.
pub struct Install {
    release: &'static str,
    /// The name of its Deployment, Service and Canary.
    pub name: String,
    namespace: String,
    chart: PathBuf,
    values: Value,
}

impl Install {
    /// Not yet installed. Its values ask for two pods of v1, and no Canary.
    pub fn new(site: &Site, chart: PathBuf, release: &'static str) -> Self {
        let values = json!({"replicaCount": 2, "image": {"repository": "demo", "tag": "v1"}});
        Self {
            release,
            name: format!("{release}-shop"),
            namespace: site.name.clone(),
            chart,
            values,
        }
    }

    /// Runs `helm <command> <release> <more>`.
    pub async fn helm(&self, command: &str, more: &[&str]) -> Result<String> {
        helm(&[&[command, self.release, "-n", &self.namespace], more].concat()).await
    }

    /// Merges `values` into its own, and runs `helm install` or `helm upgrade`.
    pub async fn run(&mut self, command: &str, values: Value) -> Result<()> {
        merge(&mut self.values, values);
        let file = self.chart.with_file_name(format!("{}.json", self.release));
        fs::write(&file, self.values.to_string())?;
        self.helm(command, &[&self.chart.to_string_lossy(), "-f", &file.to_string_lossy()])
            .await
            .map(drop)
    }

    /// The number of Helm's latest revision.
    pub async fn revision(&self) -> Result<String> {
        let history: Value = serde_json::from_str(&self.helm("history", &["--max=1", "-o=json"]).await?)?;
        Ok(history[0]["revision"].to_string())
    }
}
