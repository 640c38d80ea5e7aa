//! The demo app as a gRPC server, which answers as the usual libraries do.

use std::sync::Arc;

use anyhow::Result;
use axum::http::{HeaderMap, Response};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};

use super::{VERSION_HEADER, metrics::Histogram};

/// An empty message, with its length before it.
const MESSAGE: &[u8] = &[0; 5];

/// What every call is answered with.
#[derive(Clone)]
pub struct Answer {
    pub status: u64,
    pub version: String,
    pub histogram: Arc<Histogram>,
}

/// Serves HTTP/2 without TLS, until `stop`.
pub async fn serve(listener: TcpListener, answer: Answer, mut stop: watch::Receiver<()>) -> std::io::Result<()> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => drop(connections.spawn(serve_connection(accepted?.0, answer.clone()))),
            _ = stop.changed() => return Ok(()),
        }
    }
}

async fn serve_connection(socket: TcpStream, answer: Answer) -> Result<()> {
    let mut connection = h2::server::handshake(socket).await?;
    while let Some((_, mut respond)) = connection.accept().await.transpose()? {
        answer.histogram.observe_call(answer.status != 0);
        let head = Response::builder()
            .header("content-type", "application/grpc")
            .header(VERSION_HEADER, &answer.version);
        if answer.status != 0 {
            respond.send_response(head.header("grpc-status", answer.status).body(())?, true)?;
            continue;
        }
        let mut stream = respond.send_response(head.body(())?, false)?;
        stream.send_data(MESSAGE.into(), false)?;
        stream.send_trailers(HeaderMap::from_iter([("grpc-status".parse()?, 0.into())]))?;
    }
    Ok(())
}
