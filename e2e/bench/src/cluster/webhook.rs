//! An admission webhook that accepts connections and never answers.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use kube::Client;
use serde_json::json;
use tokio::{net::TcpListener, task::JoinSet};

use super::requests;

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
const NAME: &str = "hanging";

pub struct HangingWebhook {
    admin: Client,
    connections: Arc<AtomicUsize>,
    _server: JoinSet<()>,
}

impl HangingWebhook {
    /// Each of the subject's writes in `namespaces` then hangs until the API server gives up, and fails.
    pub(super) async fn register(admin: Client, namespaces: Vec<String>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let selected = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces});
        let every = ["*"];
        let configuration = json!({
            "metadata": {"name": NAME},
            "webhooks": [{
                "name": "hanging.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "timeoutSeconds": 30,
                "clientConfig": {"url": format!("https://{}", listener.local_addr()?)},
                "namespaceSelector": {"matchExpressions": [selected]},
                "matchConditions": [{"name": "subject", "expression": "request.userInfo.username == 'subject'"}],
                "rules": [{
                    "apiGroups": every, "apiVersions": every, "operations": every,
                    "resources": ["*/*"], "scope": "Namespaced",
                }],
            }],
        });
        let (mut server, connections) = (JoinSet::new(), Arc::new(AtomicUsize::new(0)));
        let count = connections.clone();
        server.spawn(async move {
            let mut open = Vec::new();
            while let Ok(connection) = listener.accept().await {
                open.push(connection);
                count.fetch_add(1, Ordering::Relaxed);
            }
        });
        requests::create(&admin, CONFIGURATIONS, configuration.to_string()).await?;
        Ok(Self {
            admin,
            connections,
            _server: server,
        })
    }

    /// How many it has accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(Ordering::Relaxed)
    }

    pub async fn remove(self) -> Result<()> {
        requests::delete(&self.admin, &format!("{CONFIGURATIONS}/{NAME}")).await
    }
}
