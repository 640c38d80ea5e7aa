//! The distance between an operator and the API server.

use std::{io, net::Ipv4Addr, time::Duration};

use anyhow::Result;
use serin_e2e::cluster::API_SERVER;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc::channel,
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};

const CHUNK: usize = 64 * 1024;
/// Enough that the delay does not limit the bandwidth.
const CHUNKS_IN_FLIGHT: usize = 256;

/// Returns a second URL of the API server, and the task that delays every byte on it by half of `round_trip`.
pub async fn delayed(round_trip: Duration) -> Result<(String, impl Future<Output = ()>)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("https://{}", listener.local_addr()?);
    let serve = async move {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            connections.spawn(connect(client, round_trip));
        }
    };
    Ok((url, serve))
}

async fn connect(client: TcpStream, round_trip: Duration) -> io::Result<()> {
    // TCP's own handshake.
    sleep(round_trip).await;
    let server = TcpStream::connect(API_SERVER.trim_start_matches("https://")).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.into_split(), server.into_split());
    tokio::try_join!(
        forward(from_client, to_server, round_trip / 2),
        forward(from_server, to_client, round_trip / 2),
    )
    .map(drop)
}

async fn forward(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration) -> io::Result<()> {
    let (send, mut in_flight) = channel(CHUNKS_IN_FLIGHT);
    let read = async move {
        let mut buffer = vec![0; CHUNK];
        while let length @ 1.. = from.read(&mut buffer).await? {
            let chunk = (Instant::now() + delay, buffer[..length].to_vec());
            send.send(chunk).await.map_err(io::Error::other)?;
        }
        Ok(())
    };
    let write = async move {
        while let Some((arrival, chunk)) = in_flight.recv().await {
            sleep_until(arrival).await;
            to.write_all(&chunk).await?;
        }
        to.shutdown().await
    };
    tokio::try_join!(read, write).map(drop)
}
