//! A scripted HTTP server on loopback, for tests.

#![allow(clippy::unwrap_used, reason = "only tests use this")]

use std::{
    collections::VecDeque,
    io::{BufRead, BufReader, Write},
    sync::{Arc, Mutex},
    thread,
};

use axum::{Router, body::Body, http::request::Parts, response::Response};
use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};
use tokio::net::TcpListener;
use url::Url;

/// Gives its replies in order, and then hangs.
pub struct Mock {
    /// Where it listens.
    pub url: Url,
    requests: Arc<Mutex<Vec<(Parts, String)>>>,
}

impl Mock {
    /// Listens on a free port until the runtime ends.
    pub async fn start(replies: impl IntoIterator<Item = Response>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let mock = Self {
            url,
            requests: Arc::default(),
        };

        let requests = mock.requests.clone();
        let replies = Arc::new(Mutex::new(VecDeque::from_iter(replies)));
        let app = Router::new().fallback(move |head: Parts, body: String| async move {
            requests.lock().unwrap().push((head, body));
            let reply = replies.lock().unwrap().pop_front();
            match reply {
                Some(reply) => reply,
                None => std::future::pending().await,
            }
        });
        tokio::spawn(axum::serve(listener, app).into_future());
        mock
    }

    /// Its address under another name.
    pub fn url_at(&self, host: &str) -> String {
        self.url.as_str().replace("127.0.0.1", host)
    }

    /// The head and body of each request so far.
    pub fn requests(&self) -> Vec<(Parts, String)> {
        self.requests.lock().unwrap().clone()
    }
}

/// A reply with a body.
pub fn reply(status: u16, body: &str) -> Response {
    Response::builder().status(status).body(body.to_owned().into()).unwrap()
}

/// A reply with one header and no body.
pub fn reply_with(status: u16, header: &str, value: &str) -> Response {
    Response::builder()
        .status(status)
        .header(header, value)
        .body(Body::empty())
        .unwrap()
}

/// Serves `body` to four connections, under a certificate for `host` that it signed itself. Gives its port and that
/// certificate.
pub fn self_signed(host: &str, body: &str) -> (u16, String) {
    let signed = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(signed.signing_key.serialize_der().into());
    #[allow(
        deprecated,
        reason = "ring has no post-quantum key exchange, but is the provider that kube uses"
    )]
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![signed.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let reply = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
    thread::spawn(move || {
        for socket in listener.incoming().take(4) {
            let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket.unwrap());
            if BufReader::new(&mut stream)
                .lines()
                .map_while(Result::ok)
                .any(|line| line.is_empty())
            {
                stream.write_all(reply.as_bytes()).unwrap();
            }
        }
    });
    (port, signed.cert.pem())
}
