//! The server that a Canary's webhooks call. Each hook has a path of its own, and answers 200 until told otherwise.

use std::{
    collections::HashMap,
    future::pending,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use axum::{
    Router,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    routing::post,
};
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinHandle};

use crate::wait;

/// How a hook answers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Reply {
    /// With 200.
    #[default]
    Yes,
    /// With 403.
    No,
    /// With this status.
    Status(u16),
    /// Not at all.
    Hang,
}

/// One call of a hook.
#[derive(Clone, Debug)]
pub struct Delivery {
    /// The hook's name.
    pub hook: String,
    /// When it arrived.
    pub at: Timestamp,
    /// Its body; `null` unless that is JSON and is declared so.
    pub payload: Value,
}

#[derive(Default)]
struct Hooks {
    replies: HashMap<String, Reply>,
    deliveries: Vec<Delivery>,
}

#[derive(Clone, Default)]
struct Shared(Arc<Mutex<Hooks>>);

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Hooks> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A server, which stops listening when dropped.
pub struct Receiver {
    address: SocketAddr,
    hooks: Shared,
    task: JoinHandle<std::io::Result<()>>,
}

impl Receiver {
    /// The body of every reply.
    pub const BODY: &str = "3 of 7 smoke tests ran";
    /// In the path of every hook, where a real one would have its token.
    pub const TOKEN: &str = "t0ken-in-the-url";

    /// Listens on 127.0.0.1.
    pub async fn start() -> Result<Self> {
        Self::start_on(Ipv4Addr::LOCALHOST).await
    }

    /// Listens on another of the sandbox's addresses.
    pub async fn start_on(address: Ipv4Addr) -> Result<Self> {
        let (listener, hooks) = (TcpListener::bind((address, 0)).await?, Shared::default());
        let address = listener.local_addr()?;
        let router = Router::new()
            .route(&format!("/{}/{{hook}}", Self::TOKEN), post(answer))
            .with_state(hooks.clone());
        Ok(Self {
            address,
            hooks,
            task: tokio::spawn(axum::serve(listener, router).into_future()),
        })
    }

    /// An entry of `analysis.webhooks` that leads here.
    pub fn hook(&self, kind: &str, name: &str) -> Value {
        json!({"type": kind, "name": name, "url": format!("http://{}/{}/{name}", self.address, Self::TOKEN)})
    }

    /// One such entry for each of `kinds`, named after it.
    pub fn hooks(&self, kinds: &[&str]) -> Vec<Value> {
        kinds.iter().map(|kind| self.hook(kind, kind)).collect()
    }

    /// Changes how `hook` answers from now on.
    pub fn set(&self, hook: &str, reply: Reply) {
        self.hooks.lock().replies.insert(hook.into(), reply);
    }

    /// Every call so far, oldest first.
    pub fn all(&self) -> Vec<Delivery> {
        self.hooks.lock().deliveries.clone()
    }

    /// The calls of `hook` so far.
    pub fn of(&self, hook: &str) -> Vec<Delivery> {
        self.all()
            .into_iter()
            .filter(|delivery| delivery.hook == hook)
            .collect()
    }

    /// Waits until `hook` has had `count` calls in all, and returns the last of those.
    pub async fn nth(&self, hook: &str, count: usize) -> Result<Delivery> {
        wait::until_some(&format!("call {count} of {hook}"), async || {
            Ok(self.of(hook).get(count - 1).cloned())
        })
        .await
    }

    /// Waits for `count` more calls of `hook`, and returns the last.
    pub async fn more(&self, hook: &str, count: usize) -> Result<Delivery> {
        self.nth(hook, self.of(hook).len() + count).await
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn answer(
    State(hooks): State<Shared>,
    Path(hook): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> (StatusCode, &'static str) {
    let is_json = headers.get(CONTENT_TYPE).is_some_and(|it| it == "application/json");
    let payload = serde_json::from_slice(&body)
        .ok()
        .filter(|_| is_json)
        .unwrap_or_default();
    let reply = {
        let mut hooks = hooks.lock();
        let reply = hooks.replies.get(&hook).copied().unwrap_or_default();
        hooks.deliveries.push(Delivery {
            hook,
            at: Timestamp::now(),
            payload,
        });
        reply
    };
    let status = match reply {
        Reply::Yes => StatusCode::OK,
        Reply::No => StatusCode::FORBIDDEN,
        Reply::Status(code) => StatusCode::from_u16(code).unwrap_or(StatusCode::IM_A_TEAPOT),
        Reply::Hang => pending().await,
    };
    (status, Receiver::BODY)
}
