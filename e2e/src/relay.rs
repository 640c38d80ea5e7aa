//! A second address for Prometheus, which can hang while the first goes on answering.

use std::{future::pending, io, net::Ipv4Addr};

use anyhow::Result;
use tokio::{
    io::copy_bidirectional,
    net::{TcpListener, TcpStream},
    sync::watch,
    task::{JoinHandle, JoinSet},
};

use crate::cluster::PROMETHEUS;

/// A TCP relay, which closes its port and its connections when dropped.
pub struct Relay {
    /// What to give as a Canary's `metricsServer`.
    pub url: String,
    hangs: watch::Sender<bool>,
    task: JoinHandle<io::Result<()>>,
}

impl Relay {
    /// Starts it, answering.
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let (url, hangs) = (format!("http://{}", listener.local_addr()?), watch::Sender::new(false));
        Ok(Self {
            url,
            task: tokio::spawn(accept(listener, hangs.subscribe())),
            hangs,
        })
    }

    /// While it hangs it accepts connections. Those, and the ones open before, never carry another byte.
    pub fn hang(&self, hangs: bool) {
        self.hangs.send_replace(hangs);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn accept(listener: TcpListener, hangs: watch::Receiver<bool>) -> io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        connections.spawn(relay(listener.accept().await?.0, hangs.clone()));
    }
}

async fn relay(mut client: TcpStream, mut hangs: watch::Receiver<bool>) -> io::Result<()> {
    let mut server = TcpStream::connect(PROMETHEUS.trim_start_matches("http://")).await?;
    let hung = async { drop(hangs.wait_for(|hangs| *hangs).await) };
    tokio::select! {
        biased;
        () = hung => pending().await,
        copied = copy_bidirectional(&mut client, &mut server) => copied.map(drop),
    }
}
