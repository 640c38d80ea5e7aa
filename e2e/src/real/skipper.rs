//! A real Skipper, which serves one site's Ingresses. It is built elsewhere, and named by `SERIN_SKIPPER`.

use std::{env, fs, net::SocketAddr};

use anyhow::Result;
use serde_json::json;
use tokio::process::Command;

use crate::{
    Site,
    cluster::{API_SERVER, fetch},
    operator::free_port,
    process::Process,
    sandbox::scratch,
    traffic::{Traffic, request},
    wait::{self, DEFAULT_TIMEOUT},
};

/// The host to give an Ingress.
pub const HOST: &str = "shop.example.com";

/// A Skipper process, which is killed when dropped.
pub struct Skipper {
    /// A client that finds [`HOST`].
    http: reqwest::Client,
    port: u16,
    _process: Process,
}

impl Skipper {
    /// Starts it with its defaults and `flags`, or returns `None` if the environment does not name the program. The
    /// cluster's Prometheus scrapes the `metrics_port`s 9911 to 9913.
    pub async fn start(site: &Site, metrics_port: u16, flags: &[&str]) -> Result<Option<Self>> {
        let Some(program) = env::var_os("SERIN_SKIPPER") else {
            return Ok(None);
        };
        let (port, token) = (free_port(), scratch(&format!("skipper-{}.token", site.name)));
        fs::write(&token, authorize(site).await?)?;
        let mut command = Command::new(program);
        command.env("SSL_CERT_FILE", scratch("ca.crt")).args(flags).args([
            "-kubernetes",
            &format!("-kubernetes-url={API_SERVER}"),
            &format!("-kubernetes-token-file={}", token.display()),
            &format!("-kubernetes-namespace={}", site.name),
            // The test cluster keeps no Endpoints.
            "-enable-kubernetes-endpointslices",
            &format!("-address=127.0.0.1:{port}"),
            &format!("-support-listener=127.0.0.1:{metrics_port}"),
            "-metrics-flavour=prometheus",
            "-access-log-disabled",
        ]);
        let mut process = Process::spawn(&mut command, scratch(&format!("skipper-{}.log", site.name)))?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(DEFAULT_TIMEOUT);
        let http = client.resolve(HOST, SocketAddr::from(([127, 0, 0, 1], port))).build()?;
        let health = format!("http://127.0.0.1:{port}/kube-system/healthz");
        process.until(async || fetch(&http, &health).await.is_ok()).await?;
        Ok(Some(Self {
            http,
            port,
            _process: process,
        }))
    }

    /// Sends requests for `path`, once the pods of `app` answer it. Until its route is loaded, the app of a shorter
    /// path may answer instead.
    pub async fn traffic(&self, path: &str, app: &str) -> Result<Traffic> {
        let url = format!("http://{HOST}:{}{path}", self.port);
        let answers = async || {
            Ok(request(&self.http, &url)
                .await
                .outcome
                .is_ok_and(|it| it.pod.starts_with(app)))
        };
        wait::until(&format!("{app} to answer {url}"), answers).await?;
        Ok(Traffic::start(&self.http, &url))
    }

    /// Stops the site's traffic first, which would otherwise count as dropped.
    pub async fn stop(self, site: &mut Site) -> Result<()> {
        for traffic in &mut site.traffic {
            traffic.stop().await?;
        }
        Ok(())
    }
}

/// Lets it read the site's namespace, and returns its token.
async fn authorize(site: &Site) -> Result<String> {
    let (rbac, metadata) = ("rbac.authorization.k8s.io", json!({"name": "skipper"}));
    let rule = json!({"apiGroups": ["*"], "resources": ["ingresses", "services", "endpointslices"], "verbs": ["list"]});
    for object in [
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": format!("{rbac}/v1"), "kind": "Role", "metadata": metadata, "rules": [rule]}),
        json!({
            "apiVersion": format!("{rbac}/v1"),
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": rbac, "kind": "Role", "name": "skipper"},
            "subjects": [{"kind": "ServiceAccount", "name": "skipper", "namespace": site.name}],
        }),
    ] {
        site.api.apply(&object).await?;
    }
    site.api.token("skipper").await
}
