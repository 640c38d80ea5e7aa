//! KEDA's operator and admission webhooks, named by `SERIN_KEDA_OPERATOR` and `SERIN_KEDA_WEBHOOKS`.
//!
//! Its metrics adapter does not run. So an HPA scales only on a `cpu` or `memory` trigger, and any other trigger only
//! starts and stops a workload.

use std::{env, ffi::OsString, fs, path::Path};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    Site,
    api::{Kind, items, kind},
    cluster::{crds::CRD, fetch},
    config,
    operator::free_port,
    process::{Process, tail},
    sandbox::scratch,
    wait,
};

/// The kinds that its operator watches beside ScaledObjects, by group.
const OTHER_KINDS: [(&str, &str); 5] = [
    ("keda.sh", "ScaledJob"),
    ("keda.sh", "TriggerAuthentication"),
    ("keda.sh", "ClusterTriggerAuthentication"),
    ("eventing.keda.sh", "CloudEventSource"),
    ("eventing.keda.sh", "ClusterCloudEventSource"),
];

/// KEDA's two processes, which watch one site and are killed when dropped.
pub struct Keda {
    site: String,
    _processes: [Process; 2],
}

impl Keda {
    /// Starts it, or returns `None` if the environment does not name the program.
    pub async fn start(site: &Site) -> Result<Option<Self>> {
        let Some((operator, webhooks)) = env::var_os("SERIN_KEDA_OPERATOR").zip(env::var_os("SERIN_KEDA_WEBHOOKS"))
        else {
            return Ok(None);
        };
        serve_other_kinds(site).await?;
        let certificates = scratch(&format!("keda-{}", site.name));
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
        fs::create_dir_all(&certificates)?;
        fs::write(certificates.join("ca.crt"), identity.cert.pem())?;
        fs::write(certificates.join("tls.crt"), identity.cert.pem())?;
        fs::write(certificates.join("tls.key"), identity.signing_key.serialize_pem())?;

        let (port, metrics_service) = (
            free_port(),
            format!("--metrics-service-bind-address=127.0.0.1:{}", free_port()),
        );
        let _processes = [
            launch(site, "operator", operator, &certificates, &metrics_service).await?,
            launch(site, "webhooks", webhooks, &certificates, &format!("--port={port}")).await?,
        ];
        register(site, port, &identity.cert.pem()).await?;
        Ok(Some(Self {
            site: site.name.clone(),
            _processes,
        }))
    }

    /// The errors with which its webhook has refused a ScaledObject, from its log.
    pub fn denials(&self) -> Vec<String> {
        let log = tail(&scratch(&format!("keda-webhooks-{}.log", self.site)), usize::MAX);
        let is_denial = |line: &&str| line.contains("validation error") && !line.contains(INVALID_OBJECT_NAME);
        log.lines().filter(is_denial).map(str::to_owned).collect()
    }
}

async fn launch(site: &Site, part: &str, program: OsString, certificates: &Path, flag: &str) -> Result<Process> {
    let (user, health_address) = (
        format!("keda-{part}-{}", site.name),
        format!("127.0.0.1:{}", free_port()),
    );
    let mut command = Command::new(program);
    // Its cloud SDKs look for credentials only for their own triggers. The environment is cleared all the same.
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command.env("KUBECONFIG", site.cluster.administrator(&user)?);
    command.envs(["WATCH_NAMESPACE", "KEDA_CLUSTER_OBJECT_NAMESPACE", "POD_NAMESPACE"].map(|name| (name, &site.name)));
    command.args([
        flag,
        "--metrics-bind-address=0",
        "--zap-encoder=json",
        "--health-probe-bind-address",
        &health_address,
    ]);
    command.arg("--cert-dir").arg(certificates);
    let mut process = Process::spawn(&mut command, scratch(&format!("{user}.log")))?;
    process
        .until(async || {
            fetch(&site.cluster.http, &format!("http://{health_address}/readyz"))
                .await
                .is_ok()
        })
        .await?;
    Ok(process)
}

/// No test has an object of these kinds, so they need no schema.
async fn serve_other_kinds(site: &Site) -> Result<()> {
    for (group, name) in OTHER_KINDS {
        let plural = Kind("", name).plural();
        let schema = json!({"openAPIV3Schema": {"type": "object"}});
        let spec = json!({
            "group": group,
            "scope": if name.starts_with("Cluster") { "Cluster" } else { "Namespaced" },
            "names": {"kind": name, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        });
        let (api, name) = (&site.cluster.api, format!("{plural}.{group}"));
        api.apply(&json!({"apiVersion": CRD.0, "kind": CRD.1, "metadata": {"name": name}, "spec": spec}))
            .await?;
        let is_served = |it: &Value| it["type"] == "Established" && it["status"] == "True";
        api.wait_for(CRD, &name, "to be served", |crd| {
            items(&crd["status"]["conditions"]).iter().any(is_served)
        })
        .await?;
    }
    Ok(())
}

/// The name of a ScaledObject that only the webhook refuses, since two of its triggers have one name.
const INVALID_OBJECT_NAME: &str = "probe-of-the-webhook";

/// KEDA's own registration lets a write through if the webhook is down, which would hide that from a test.
async fn register(site: &Site, port: u16, authority: &str) -> Result<()> {
    let url = format!("https://127.0.0.1:{port}/validate-keda-sh-v1alpha1-scaledobject");
    let registration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": format!("keda-{}", site.name)},
        "webhooks": [{
            "name": "scaledobjects.keda.sh",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": {"url": url, "caBundle": config::base64(authority)},
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.name}},
            "rules": [{
                "apiGroups": ["keda.sh"],
                "apiVersions": ["v1alpha1"],
                "operations": ["CREATE", "UPDATE"],
                "resources": ["scaledobjects"],
            }],
        }],
    });
    site.cluster.api.apply(&registration).await?;
    let triggers =
        json!([{"type": "cron", "name": "same", "metadata": {}}, {"type": "cron", "name": "same", "metadata": {}}]);
    let invalid = json!({
        "apiVersion": kind::SCALED_OBJECT.0,
        "kind": kind::SCALED_OBJECT.1,
        "metadata": {"name": INVALID_OBJECT_NAME},
        "spec": {"scaleTargetRef": {"name": INVALID_OBJECT_NAME}, "triggers": triggers},
    });
    let mut reply = String::new();
    let refuses = async || {
        reply = format!("{:?}", site.api.dry_run(&invalid).await);
        Ok(reply.contains("denied the request"))
    };
    wait::until("KEDA's webhook to refuse", refuses).await.context(reply)
}
