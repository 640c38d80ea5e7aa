//! Steady requests through Traefik, and what became of each.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use anyhow::Result;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use tokio::{
    sync::oneshot,
    task::JoinHandle,
    time::{MissedTickBehavior, interval},
};

use crate::{
    cluster::TRAEFIK,
    config,
    node::{POD_HEADER, PORT_HEADER, VERSION_HEADER},
    wait,
};

/// Requests a second in each stream, unless it is given another rate.
pub const RATE: usize = 40;
/// A stream that nobody stops ends after an hour.
const MAX_REQUESTS: usize = RATE * 3600;
const MAX_IN_FLIGHT: usize = 64;

/// An answer from the app.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The version that gave it.
    pub version: String,
    /// The config that its pod started with, such as `mode=a token=1`.
    pub config: String,
    /// The pod that gave it.
    pub pod: String,
    /// The pod's port that the request reached.
    pub port: u16,
    /// Whether a pod of the primary gave it.
    pub from_primary: bool,
    /// Whether it is one of the app's deliberate errors.
    pub failed: bool,
    /// Its `Set-Cookie` headers.
    pub cookies: Vec<String>,
}

/// One request.
#[derive(Clone, Debug)]
pub struct SentRequest {
    /// When it was sent.
    pub at: Timestamp,
    /// The app's answer, or what came in its place: then the request was dropped.
    pub outcome: Result<Answer, String>,
}

/// Sends one request for `host`. A whole URL in its place does not go through Traefik.
pub async fn request(http: &reqwest::Client, host: &str) -> SentRequest {
    request_with(http, host, None).await
}

/// A header's name and value.
pub type Header = (&'static str, String);

/// The same, with one more header.
pub async fn request_with(http: &reqwest::Client, host: &str, extra: Option<&Header>) -> SentRequest {
    let at = Timestamp::now();
    let outcome = async {
        let request = if host.contains("://") {
            http.get(host)
        } else {
            http.get(TRAEFIK).header("host", host)
        };
        let reply = extra
            .into_iter()
            .fold(request, |request, (name, value)| request.header(*name, value))
            .send()
            .await;
        let reply = reply.map_err(|error| format!("{:#}", anyhow::Error::from(error)))?;
        let header = |name| reply.headers().get(name)?.to_str().ok();
        let answer = Answer {
            version: header(VERSION_HEADER).ok_or_else(|| reply.status().to_string())?.into(),
            config: header(config::HEADER).unwrap_or_default().into(),
            pod: header(POD_HEADER).unwrap_or_default().into(),
            port: header(PORT_HEADER)
                .and_then(|port| port.parse().ok())
                .unwrap_or_default(),
            from_primary: header(POD_HEADER).is_some_and(|pod| pod.contains("-primary-")),
            failed: !reply.status().is_success(),
            cookies: reply
                .headers()
                .get_all("set-cookie")
                .iter()
                .flat_map(|it| it.to_str())
                .map(Into::into)
                .collect(),
        };
        reply.bytes().await.map_err(|error| error.to_string())?;
        Ok(answer)
    };
    SentRequest {
        at,
        outcome: outcome.await,
    }
}

/// A stream of requests, which stops when dropped.
pub struct Traffic {
    /// The host that it asks for.
    pub host: String,
    requests: SentRequests,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

#[derive(Clone, Default)]
struct SentRequests(Arc<Mutex<Vec<SentRequest>>>);

impl SentRequests {
    fn lock(&self) -> MutexGuard<'_, Vec<SentRequest>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Traffic {
    /// Starts at once, whether or not `host` has a route yet.
    pub fn start(http: &reqwest::Client, host: &str) -> Self {
        Self::start_with(http, host, None)
    }

    /// The same, with one more header on each request.
    pub fn start_with(http: &reqwest::Client, host: &str, extra: Option<Header>) -> Self {
        Self::start_at(RATE, http, host, extra)
    }

    fn start_at(rate: usize, http: &reqwest::Client, host: &str, extra: Option<Header>) -> Self {
        let requests = SentRequests::default();
        let (stop, stopped) = oneshot::channel();
        let task = tokio::spawn(send(rate, http.clone(), host.into(), extra, requests.clone(), stopped));
        Self {
            host: host.into(),
            requests,
            running: Some((stop, task)),
        }
    }

    /// Starts once `host` answers, so that every drop from then on counts.
    pub async fn once_served(http: &reqwest::Client, host: &str) -> Result<Self> {
        Self::once_served_at(RATE, http, host).await
    }

    /// The same, with `rate` requests a second.
    pub async fn once_served_at(rate: usize, http: &reqwest::Client, host: &str) -> Result<Self> {
        let answers = async || Ok(request(http, host).await.outcome.is_ok());
        wait::until(&format!("{host} to answer"), answers).await?;
        Ok(Self::start_at(rate, http, host, None))
    }

    /// The requests that have ended so far.
    pub fn requests(&self) -> Vec<SentRequest> {
        self.requests.lock().clone()
    }

    /// Those among them that no pod answered.
    pub fn dropped(&self) -> Vec<SentRequest> {
        self.requests
            .lock()
            .iter()
            .filter(|sent| sent.outcome.is_err())
            .cloned()
            .collect()
    }

    /// Waits for `count` more requests, and returns them.
    pub async fn next(&self, count: usize) -> Result<Vec<SentRequest>> {
        let from = self.requests.lock().len();
        let batch = async || Ok(self.requests.lock().get(from..from + count).map(<[_]>::to_vec));
        wait::until_some(&format!("{count} more requests"), batch).await
    }

    /// Stops sending, and waits for the requests under way.
    pub async fn stop(&mut self) -> Result<()> {
        if let Some((stop, task)) = self.running.take() {
            drop(stop);
            task.await?;
        }
        Ok(())
    }
}

async fn send(
    rate: usize,
    http: reqwest::Client,
    host: String,
    extra: Option<Header>,
    requests: SentRequests,
    stop: oneshot::Receiver<()>,
) {
    let mut clock = interval(Duration::from_secs(1) / rate as u32);
    clock.set_missed_tick_behavior(MissedTickBehavior::Skip);
    let ticks = stream::poll_fn(|context| clock.poll_tick(context).map(Some));
    let (http, host, extra, requests) = (&http, &host, extra.as_ref(), &requests);
    let one = |_| async move {
        let sent = request_with(http, host, extra).await;
        requests.lock().push(sent);
    };
    ticks
        .take(MAX_REQUESTS)
        .take_until(stop)
        .for_each_concurrent(MAX_IN_FLIGHT, one)
        .await;
}
