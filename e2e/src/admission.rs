//! A validating admission webhook, which the real API server calls over TLS.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result};
use axum::{
    Router,
    body::Bytes,
    extract::State,
    http::{StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    serve::Listener,
};
use rustls::{
    ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer, pem::PemObject},
};
use serde_json::{Value, json};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::oneshot,
    task::JoinHandle,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use crate::{Site, config, wait};

#[derive(Default)]
struct Policy {
    /// The code of its denials, or 0 to admit.
    code: AtomicU16,
    is_unavailable: AtomicBool,
    reviews: AtomicUsize,
}

/// A webhook that validates writes to one Deployment of one site, and fails closed.
pub struct Webhook {
    address: SocketAddr,
    tls: TlsAcceptor,
    policy: Arc<Policy>,
    running: Option<(oneshot::Sender<()>, JoinHandle<io::Result<()>>)>,
}

impl Webhook {
    /// The message of every denial.
    pub const MESSAGE: &str = "this image is not signed";

    /// Registers a webhook for writes to the Deployment `name`. It admits them until told otherwise.
    pub async fn register_for(site: &Site, name: &str) -> Result<Self> {
        // An address of its own, so that its port is still free after an outage.
        static NEXT: AtomicU8 = AtomicU8::new(1);
        let address = SocketAddr::from((Ipv4Addr::new(127, 0, 1, NEXT.fetch_add(1, Ordering::Relaxed)), 8443));
        let identity = rcgen::generate_simple_self_signed([address.ip().to_string()])?;
        let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
        let webhook = Self::at(address, identity.cert.der().clone(), key.into()).await?;

        let registration = json!({
            "apiVersion": "admissionregistration.k8s.io/v1",
            "kind": "ValidatingWebhookConfiguration",
            "metadata": {"name": site.name},
            "webhooks": [{
                "name": "signatures.example.com",
                "admissionReviewVersions": ["v1"],
                "sideEffects": "None",
                "failurePolicy": "Fail",
                "clientConfig": {"url": format!("https://{address}"), "caBundle": config::base64(identity.cert.pem())},
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": site.name}},
                "matchConditions": [{"name": "guarded", "expression": format!("request.name == '{name}'")}],
                "rules": [{
                    "apiGroups": ["", "apps"],
                    "apiVersions": ["v1"],
                    "operations": ["CREATE", "UPDATE"],
                    "resources": ["deployments", "configmaps"],
                }],
            }],
        });
        site.cluster.api.apply(&registration).await?;
        // It also covers a ConfigMap of that name, so a dry run of one shows whether it is being called.
        wait::until("the webhook to be called", async || {
            site.api.dry_run(&config::config_map(name, "probe", "")).await?;
            Ok(webhook.reviews() > 0)
        })
        .await?;
        Ok(webhook)
    }

    /// Takes the place of a webhook that someone else has registered on `port`, and answers 503. `certificate` and
    /// `key` are PEM.
    pub async fn unavailable(port: u16, certificate: &[u8], key: &[u8]) -> Result<Self> {
        let (certificate, key) = (
            CertificateDer::from_pem_slice(certificate)?,
            PrivateKeyDer::from_pem_slice(key)?,
        );
        let webhook = Self::at((Ipv4Addr::UNSPECIFIED, port).into(), certificate, key).await?;
        webhook.policy.is_unavailable.store(true, Ordering::Relaxed);
        Ok(webhook)
    }

    async fn at(
        address: SocketAddr,
        certificate: CertificateDer<'static>,
        key: PrivateKeyDer<'static>,
    ) -> Result<Self> {
        let provider = CryptoProvider::get_default().context("no crypto provider is installed")?;
        let tls = ServerConfig::builder_with_provider(provider.clone());
        let tls = tls.with_safe_default_protocol_versions()?.with_no_client_auth();
        let tls = tls.with_single_cert(vec![certificate], key)?;
        let mut webhook = Self {
            address,
            tls: Arc::new(tls).into(),
            policy: Arc::default(),
            running: None,
        };
        webhook.start().await?;
        Ok(webhook)
    }

    /// How often it has been asked.
    pub fn reviews(&self) -> usize {
        self.policy.reviews.load(Ordering::Relaxed)
    }

    /// Denies every write from now on, with this status code.
    pub fn deny(&self, code: u16) {
        self.policy.code.store(code, Ordering::Relaxed);
    }

    /// Starts listening. It can be called again after [`Webhook::stop`].
    pub async fn start(&mut self) -> Result<()> {
        let listener = Tls {
            tcp: TcpListener::bind(self.address).await?,
            tls: self.tls.clone(),
        };
        let (stop, stopped) = oneshot::channel();
        let serve = axum::serve(listener, Router::new().fallback(review).with_state(self.policy.clone()));
        let serve = serve.with_graceful_shutdown(async { stopped.await.unwrap_or(()) });
        self.running = Some((stop, tokio::spawn(serve.into_future())));
        Ok(())
    }

    /// Closes its port and its connections, and stays registered.
    pub async fn stop(&mut self) -> Result<()> {
        let (stop, task) = self.running.take().context("the webhook is not running")?;
        drop(stop);
        Ok(task.await??)
    }
}

async fn review(State(policy): State<Arc<Policy>>, body: Bytes) -> impl IntoResponse {
    policy.reviews.fetch_add(1, Ordering::Relaxed);
    let review: Value = serde_json::from_slice(&body).unwrap_or_default();
    let code = policy.code.load(Ordering::Relaxed);
    let mut response = json!({"uid": review["request"]["uid"], "allowed": code == 0});
    if code != 0 {
        // With this reason, only the message tells a denial from a stale `resourceVersion`.
        let reason = if code == 409 { "Conflict" } else { "" };
        response["status"] = json!({"code": code, "reason": reason, "message": Webhook::MESSAGE});
    }
    let reply = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response});
    let status = if policy.is_unavailable.load(Ordering::Relaxed) {
        StatusCode::SERVICE_UNAVAILABLE
    } else {
        StatusCode::OK
    };
    (status, [(CONTENT_TYPE, "application/json")], reply.to_string())
}

struct Tls {
    tcp: TcpListener,
    tls: TlsAcceptor,
}

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            let (stream, peer) = Listener::accept(&mut self.tcp).await;
            match self.tls.accept(stream).await {
                Ok(stream) => return (stream, peer),
                Err(error) => eprintln!("admission webhook: {error}"),
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}
