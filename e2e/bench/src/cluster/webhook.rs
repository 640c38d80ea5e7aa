//! An admission webhook that accepts connections and never answers.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::Result;
use serde_json::json;
use serin_e2e::api::{Api, Kind};
use tokio::{net::TcpListener, task::JoinSet};

const CONFIGURATION: Kind = Kind("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration");
const NAME: &str = "hanging";

pub struct HangingWebhook {
    admin: Api,
    connections: Arc<AtomicUsize>,
    _server: JoinSet<()>,
}

impl HangingWebhook {
    /// Each of the subject's writes in `namespaces` then hangs until the API server gives up, and fails.
    pub(super) async fn register(admin: Api, namespaces: Vec<String>) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let selected = json!({"key": "kubernetes.io/metadata.name", "operator": "In", "values": namespaces});
        let every = ["*"];
        let configuration = json!({
            "apiVersion": CONFIGURATION.0,
            "kind": CONFIGURATION.1,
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
        admin.create(&configuration).await?;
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
        self.admin.delete(CONFIGURATION, NAME).await
    }
}
