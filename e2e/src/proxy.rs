//! A proxy between an operator and the API server, which can interfere with its calls.
//!
//! It sees a write through even if the operator dies meanwhile. Otherwise the write could take effect and yet be
//! missing from the audit log, which leaves out a call whose client has hung up.

use std::{
    collections::HashSet,
    future::pending,
    io,
    net::Ipv4Addr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use axum::{
    Router,
    body::{self, Body, Bytes},
    extract::{Request, State},
    http::{
        self, Method, StatusCode,
        header::{HOST, TRANSFER_ENCODING},
        request::Parts,
    },
    response::{IntoResponse, Response},
};
use futures::StreamExt;
use kube::Client;
use serde_json::Value;
use tokio::{net::TcpListener, sync::watch, task::JoinHandle};

use crate::api::resource_version;

/// What the proxy does besides passing calls on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interference {
    /// Nothing.
    None,
    /// Lets one write take effect, and keeps its reply and every later write back until the operator is killed.
    /// Events, dry runs, questions about rights, and writes that change nothing do not count, since a restart would only repeat them.
    WithholdReply,
    /// Ends every watch, and keeps new ones waiting.
    DelayWatches,
    /// Keeps writes to this resource waiting, and delivers them when the interference ends.
    DelayWritesTo(&'static str),
    /// Keeps lists of this resource waiting. Its objects can still be read one by one.
    DelayListsOf(&'static str),
    /// Ends every watch, and answers every call with 502.
    Outage,
}

/// The calls that the interference has affected so far.
#[derive(Clone, Debug, Default)]
pub struct AffectedCalls {
    /// The paths of the calls that were kept waiting.
    pub delayed: Vec<String>,
    /// Whether a reply is being withheld now.
    pub withholding: bool,
    /// The writes that were answered under [`Interference::WithholdReply`] because they changed nothing.
    pub idle_writes: usize,
}

struct Shared {
    upstream: Client,
    interference: watch::Sender<Interference>,
    /// Writes pass one at a time, so that none slips in behind the one whose reply is withheld.
    /// The lock holds every `resourceVersion` in the writes and replies so far.
    write_lock: tokio::sync::Mutex<HashSet<u64>>,
    affected_calls: Mutex<AffectedCalls>,
}

/// Stops listening when dropped.
pub struct Proxy {
    pub(crate) url: String,
    shared: Arc<Shared>,
    task: JoinHandle<io::Result<()>>,
}

impl Proxy {
    /// Passes calls on through `upstream`, under whose identity they are authorized and logged.
    pub(crate) async fn start(upstream: Client) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let interference = watch::Sender::new(Interference::None);
        let shared = Arc::new(Shared {
            upstream,
            interference,
            write_lock: Default::default(),
            affected_calls: Mutex::default(),
        });
        let router = Router::new().fallback(pass_on).with_state(shared.clone());
        Ok(Self {
            url,
            shared,
            task: tokio::spawn(axum::serve(listener, router).into_future()),
        })
    }

    /// Interferes in this way from now on.
    pub fn set(&self, interference: Interference) {
        self.shared.interference.send_replace(interference);
    }

    /// The calls that the interference has affected so far.
    pub fn affected_calls(&self) -> AffectedCalls {
        self.shared.affected_calls().clone()
    }

    /// Waits for the writes that a killed operator left under way, and lets the next operator's writes through.
    pub(crate) async fn settle(&self) {
        let _guard = self.shared.write_lock.lock().await;
        self.shared.affected_calls().withholding = false;
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn pass_on(State(shared): State<Arc<Shared>>, request: Request) -> Response {
    let reply = async {
        anyhow::ensure!(
            *shared.interference.borrow() != Interference::Outage,
            "the API server is down"
        );
        let (mut head, body) = request.into_parts();
        head.headers.remove(HOST);
        let body = body::to_bytes(body, usize::MAX).await?;
        if head.method == Method::GET {
            return shared.read(head).await;
        }
        // A task of its own, because this one ends with the operator's connection.
        match tokio::spawn(shared.write(head, body)).await?? {
            Some(reply) => Ok(reply),
            None => pending().await,
        }
    };
    reply
        .await
        .unwrap_or_else(|error| (StatusCode::BAD_GATEWAY, format!("{error:#}")).into_response())
}

impl Shared {
    fn affected_calls(&self) -> MutexGuard<'_, AffectedCalls> {
        self.affected_calls.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn delay(&self, path: &str, applies: impl Fn(&Interference) -> bool) -> Result<()> {
        if applies(&self.interference.borrow()) {
            self.affected_calls().delayed.push(path.into());
            self.interference.subscribe().wait_for(|now| !applies(now)).await?;
        }
        Ok(())
    }

    async fn read(&self, head: Parts) -> Result<Response> {
        let is_watch = head.uri.query().is_some_and(|query| query.contains("watch=true"));
        let is_cut =
            move |now: &Interference| is_watch && matches!(now, Interference::DelayWatches | Interference::Outage);
        let resource = head.uri.path().rsplit('/').next();
        let is_delayed_list =
            |now: &Interference| matches!(now, Interference::DelayListsOf(it) if resource == Some(it));
        self.delay(head.uri.path(), is_delayed_list).await?;
        self.delay(head.uri.path(), is_cut).await?;
        let mut interference = self.interference.subscribe();
        let cut = async move { drop(interference.wait_for(is_cut).await) };
        let reply = self
            .upstream
            .send(http::Request::from_parts(head, Bytes::new().into()))
            .await?;
        Ok(reply.map(|body| Body::from_stream(Body::new(body).into_data_stream().take_until(cut))))
    }

    /// Returns the reply, unless the operator is never to have one.
    async fn write(self: Arc<Self>, head: Parts, body: Bytes) -> Result<Option<Response>> {
        let path = head.uri.path().to_owned();
        let is_to = |resource: &str| path.split('/').any(|segment| segment == resource);
        self.delay(
            &path,
            |now| matches!(now, Interference::DelayWritesTo(resource) if is_to(resource)),
        )
        .await?;

        let mut known_versions = self.write_lock.lock().await;
        if self.affected_calls().withholding {
            return Ok(None);
        }
        let is_deletion = head.method == Method::DELETE;
        let counts = *self.interference.borrow() == Interference::WithholdReply
            && !is_to("events")
            && !is_to("selfsubjectrulesreviews")
            && !head.uri.query().is_some_and(|query| query.contains("dryRun="));
        let reply = self
            .upstream
            .send(http::Request::from_parts(head, body.clone().into()))
            .await?;
        let (mut head, reply) = reply.into_parts();
        head.headers.remove(TRANSFER_ENCODING);
        let reply = reply.collect_bytes().await?;
        // A write that changes nothing is answered with the version that the object had.
        known_versions.extend(version(&body));
        let is_change = version(&reply).is_none_or(|version| known_versions.insert(version)) || is_deletion;
        if counts && head.status.is_success() {
            if is_change {
                self.affected_calls().withholding = true;
                return Ok(None);
            }
            self.affected_calls().idle_writes += 1;
        }
        Ok(Some(Response::from_parts(head, reply.into())))
    }
}

fn version(object: &[u8]) -> Option<u64> {
    resource_version(&serde_json::from_slice::<Value>(object).ok()?)
}
