//! TLS with a certificate that can change while it is served.

use std::{
    io,
    net::SocketAddr,
    sync::{Arc, Mutex, PoisonError},
};

use rustls::{
    ServerConfig,
    client::verify_server_name,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::ParsedCertificate,
};
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
    time::timeout,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

use super::DEADLINE;

/// With this many handshakes under way, further connections wait in the kernel's accept queue.
const MAX_HANDSHAKES: usize = 256;

/// The certificate and key for new connections.
#[derive(Default)]
pub(crate) struct Identity(Mutex<Option<TlsAcceptor>>);

impl Identity {
    /// Takes a chain and its key, in PEM.
    pub(super) fn set(&self, chain: &[u8], key: &[u8]) -> Result<(), String> {
        let acceptor = Arc::new(configure(chain, key)?).into();
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some(acceptor);
        Ok(())
    }

    pub fn has_certificate(&self) -> bool {
        self.acceptor().is_some()
    }

    fn acceptor(&self) -> Option<TlsAcceptor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

fn configure(chain: &[u8], key: &[u8]) -> Result<ServerConfig, String> {
    // The parser's own errors quote the text.
    let chain = CertificateDer::pem_slice_iter(chain)
        .collect::<Result<_, _>>()
        .map_err(|_| "the certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the key is not PEM")?;
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is the provider that kube uses"
    )]
    let builder =
        ServerConfig::builder_with_provider(ring::default_provider().into()).with_safe_default_protocol_versions();
    builder
        .and_then(|it| it.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| error.to_string())
}

/// Whether `certificate` is for `host`, and `key` is its key.
pub(super) fn serves(certificate: &[u8], key: &[u8], host: &str) -> bool {
    let names_host = || {
        let certificate = CertificateDer::from_pem_slice(certificate).ok()?;
        verify_server_name(
            &ParsedCertificate::try_from(&certificate).ok()?,
            &ServerName::try_from(host).ok()?,
        )
        .ok()
    };
    configure(certificate, key).is_ok() && names_host().is_some()
}

/// Runs many handshakes at once, so that a silent client delays no other.
pub(super) struct Listener {
    tcp: TcpListener,
    identity: Arc<Identity>,
    handshakes: JoinSet<Option<(TlsStream<TcpStream>, SocketAddr)>>,
}

impl Listener {
    pub fn new(tcp: TcpListener, identity: Arc<Identity>) -> Self {
        Self {
            tcp,
            identity,
            handshakes: JoinSet::new(),
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = TlsStream<TcpStream>;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Self::Io, SocketAddr) {
        loop {
            tokio::select! {
                (stream, peer) = axum::serve::Listener::accept(&mut self.tcp), if self.handshakes.len() < MAX_HANDSHAKES => {
                    self.handshakes.spawn(handshake(self.identity.acceptor(), stream, peer));
                }
                Some(ended) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = ended {
                        return connection;
                    }
                }
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        self.tcp.local_addr()
    }
}

async fn handshake(
    acceptor: Option<TlsAcceptor>,
    stream: TcpStream,
    peer: SocketAddr,
) -> Option<(TlsStream<TcpStream>, SocketAddr)> {
    let stream = timeout(DEADLINE, acceptor?.accept(stream)).await.ok()?;
    stream
        .inspect_err(|error| tracing::debug!("no TLS with {peer}: {error}"))
        .ok()
        .map(|stream| (stream, peer))
}
