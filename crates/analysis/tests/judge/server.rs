//! A real metric server on loopback, with its data in a temporary folder.

use std::{
    net::TcpListener,
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use tempfile::TempDir;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(120);

/// It is stopped when dropped.
pub struct Server {
    pub url: Url,
    child: Child,
    _folder: TempDir,
}

impl Server {
    /// Starts one of the programs of `make servers`. `configure` is given its folder and the address to listen at.
    pub fn start(program: &str, configure: impl FnOnce(&mut Command, &Path, String)) -> Self {
        let program = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../.tools/servers/usr/bin")
            .join(program);
        let (folder, address) = (
            tempfile::tempdir().unwrap(),
            TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap(),
        );
        let mut command = Command::new(program);
        configure(
            command.current_dir(&folder).stdout(Stdio::null()).stderr(Stdio::null()),
            folder.path(),
            address.to_string(),
        );
        let child = command.spawn().expect("run `make servers`");
        Self {
            url: format!("http://{address}").parse().unwrap(),
            child,
            _folder: folder,
        }
    }

    /// Posts `body` as soon as the server takes it.
    pub async fn post(&self, path: &str, body: Vec<u8>) {
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is the provider that kube uses"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = reqwest::Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .timeout(TIMEOUT)
            .build()
            .unwrap();
        let began = Instant::now();
        loop {
            match client
                .post(self.url.join(path).unwrap())
                .body(body.clone())
                .send()
                .await
            {
                Ok(reply) if reply.status().is_success() => return,
                Ok(reply) if reply.status() != 503 => panic!("{path}: {:?}", reply.text().await),
                not_ready => assert!(began.elapsed() < TIMEOUT, "{not_ready:?}"),
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
