//! A real istiod, named by `SERIN_ISTIOD`: its webhook, its analysis, and the xDS that it serves. No Envoy runs.

mod grpc_client;
mod proxy;
mod steps;
mod xds;

use std::{
    env,
    ffi::OsString,
    fs,
    sync::{Arc, Weak},
};

use anyhow::Result;
use serde_json::{Value, json};
use tokio::{process::Command, sync::Mutex};

pub use self::{
    grpc_client::GrpcClient,
    proxy::Proxy,
    steps::WeightGate,
    xds::{Route, Xds},
};
use crate::{
    Cluster, Site,
    api::Kind,
    cluster::{API_SERVER, crds, fetch},
    config,
    operator::free_port,
    process::Process,
    sandbox::scratch,
    wait,
};

/// The mesh's root namespace, which also has the Gateway that the samples name.
pub const ROOT: &str = "istio-system";
/// The port of that Gateway, which no application's Service has.
pub const GATEWAY_PORT: u16 = 8080;

/// istiod reads only the namespaces with this label.
const IN_MESH: &str = "example.com/in-mesh";

/// An istiod process. Sites share one, which is killed when the last of them drops it.
pub struct Istiod {
    _process: Process,
    debug_url: String,
    xds_port: u16,
    webhook_port: u16,
    http: reqwest::Client,
}

impl Istiod {
    /// Puts `site` in the mesh and under the webhook, or returns `None` if `SERIN_ISTIOD` is not set.
    pub async fn join(site: &Site) -> Result<Option<Arc<Self>>> {
        static RUNNING: Mutex<Weak<Istiod>> = Mutex::const_new(Weak::new());
        let Some(program) = env::var_os("SERIN_ISTIOD") else {
            return Ok(None);
        };
        let mut running = RUNNING.lock().await;
        let istiod = match running.upgrade() {
            Some(istiod) => istiod,
            None => Arc::new(Self::start(&site.cluster, program).await?),
        };
        *running = Arc::downgrade(&istiod);
        drop(running);
        let labelled = json!({"metadata": {"labels": {IN_MESH: "true"}}});
        site.cluster
            .api
            .patch(Kind("v1", "Namespace"), &site.name, labelled)
            .await?;
        istiod.register_webhook(site).await?;
        Ok(Some(istiod))
    }

    async fn start(cluster: &Cluster, program: OsString) -> Result<Self> {
        crds::install(&cluster.api, API_SERVER, &[crds::ISTIO_MESH]).await?;
        let root = json!({"name": ROOT, "labels": {IN_MESH: "true"}});
        cluster
            .api
            .apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": root}))
            .await?;
        let server = json!({"port": {"number": GATEWAY_PORT, "name": "http", "protocol": "HTTP"}, "hosts": ["*"]});
        let gateway = json!({"selector": {"istio": "ingressgateway"}, "servers": [server]});
        cluster
            .api
            .within(ROOT)
            .apply(&object("networking", "Gateway", "public", gateway))
            .await?;
        let mesh = json!({"discoverySelectors": [{"matchLabels": {IN_MESH: "true"}}], "ingressControllerMode": "OFF"});
        fs::write(scratch("istio-mesh.json"), mesh.to_string())?;

        let [debug_port, xds_port, webhook_port] = [(); 3].map(|()| free_port());
        let mut command = Command::new(program);
        command
            .current_dir(scratch(""))
            .arg("discovery")
            .arg("--kubeconfig")
            .arg(cluster.administrator("istiod")?);
        for (flag, port) in [
            ("httpAddr", debug_port),
            ("grpcAddr", xds_port),
            ("httpsAddr", webhook_port),
        ] {
            command.arg(format!("--{flag}=127.0.0.1:{port}"));
        }
        command.args([
            "--meshConfig=istio-mesh.json",
            "--secureGRPCAddr=",
            "--monitoringAddr=",
            "--ctrlz_port=0",
        ]);
        // The API server's own certificate is for 127.0.0.1 too.
        command.args([
            "--caCertFile=ca.crt",
            "--tlsCertFile=server.crt",
            "--tlsKeyFile=server.key",
        ]);
        command.envs([
            ("POD_NAMESPACE", ROOT),
            ("POD_NAME", &format!("istiod-{xds_port}")),
            ("PILOT_ENABLE_AMBIENT", "true"),
            ("PILOT_ENABLE_ANALYSIS", "true"),
            ("PILOT_ANALYSIS_INTERVAL", "1s"),
            ("VALIDATION_WEBHOOK_CONFIG_NAME", ""),
            ("INJECTION_WEBHOOK_CONFIG_NAME", ""),
        ]);
        let off = [
            "ENABLE_CA_SERVER",
            "ENABLE_LEADER_ELECTION",
            "INJECT_ENABLED",
            "PILOT_ENABLE_GATEWAY_API_DEPLOYMENT_CONTROLLER",
            "PILOT_ENABLE_GATEWAY_API_GATEWAYCLASS_CONTROLLER",
            "PILOT_ENABLE_GATEWAY_API_STATUS",
        ];
        command.envs(off.map(|name| (name, "false")));
        let mut process = Process::spawn(&mut command, scratch("istiod.log"))?;
        let (debug_url, http) = (format!("http://127.0.0.1:{debug_port}"), cluster.http.clone());
        process
            .until(async || fetch(&http, &format!("{debug_url}/ready")).await.is_ok())
            .await?;
        Ok(Self {
            _process: process,
            debug_url,
            xds_port,
            webhook_port,
            http,
        })
    }

    /// Registers the webhook, and waits until it refuses an object that the schema admits.
    async fn register_webhook(&self, site: &Site) -> Result<()> {
        let groups = ["networking", "security", "telemetry", "extensions"].map(|group| format!("{group}.istio.io"));
        let authority = config::base64(fs::read(scratch("ca.crt"))?);
        let registration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": format!("istiod-{}", site.name)},
            "webhooks": [{
                "name": "validation.istio.io",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Fail",
                "clientConfig": {"url": format!("https://127.0.0.1:{}/validate", self.webhook_port), "caBundle": authority},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.name}},
                "rules": [{"apiGroups": groups, "apiVersions": ["*"], "operations": ["CREATE", "UPDATE"], "resources": ["*"]}],
            }],
        });
        site.cluster.api.apply(&registration).await?;
        let no_routes = object("networking", "VirtualService", "bad", json!({"hosts": ["bad"]}));
        let is_denial = |error: anyhow::Error| format!("{error:#}").contains("configuration is invalid");
        wait::until("the webhook to refuse", async || {
            Ok(site.api.dry_run(&no_routes).await.is_err_and(is_denial))
        })
        .await
    }
}

/// One of Istio's objects. `group` comes before `.istio.io`.
pub fn object(group: &str, kind: &str, name: &str, spec: Value) -> Value {
    let version = match kind {
        "EnvoyFilter" => "v1alpha3",
        "ProxyConfig" => "v1beta1",
        "WasmPlugin" => "v1alpha1",
        _ => "v1",
    };
    json!({"apiVersion": format!("{group}.istio.io/{version}"), "kind": kind, "metadata": {"name": name}, "spec": spec})
}
