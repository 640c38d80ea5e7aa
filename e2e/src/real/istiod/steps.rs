//! A gate that keeps a release at each weight until the test allows the next.

use std::{
    net::Ipv4Addr,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
    },
};

use anyhow::Result;
use axum::{Router, http::StatusCode};
use serde_json::{Value, json};
use tokio::{net::TcpListener, task::JoinSet};

use crate::{Site, api::kind, routes::candidate_share};

/// A server, which stops listening when dropped.
pub struct WeightGate {
    /// Its entry for `analysis.webhooks`.
    pub hook: Value,
    limit: Arc<AtomicU8>,
    _task: JoinSet<std::io::Result<()>>,
}

impl WeightGate {
    /// Starts it, closed.
    pub async fn start(site: &Site) -> Result<Self> {
        let (listener, limit) = (
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?,
            Arc::new(AtomicU8::new(0)),
        );
        let url = format!("http://{}", listener.local_addr()?);
        let (api, allowed) = (site.api.clone(), limit.clone());
        let answer = move || async move {
            let routes = api.list(kind::VIRTUAL_SERVICE, "").await;
            let share = routes.map(|routes| routes.iter().filter_map(candidate_share).max().unwrap_or(0));
            let is_open = share.is_ok_and(|share| share < allowed.load(Ordering::Relaxed));
            if is_open { StatusCode::OK } else { StatusCode::FORBIDDEN }
        };
        let mut task = JoinSet::new();
        task.spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Ok(Self {
            hook: json!({"type": "confirm-traffic-increase", "name": "steps", "url": url}),
            limit,
            _task: task,
        })
    }

    /// Lets the candidate's share rise until it has reached `weight`.
    pub fn allow(&self, weight: u8) {
        self.limit.store(weight, Ordering::Relaxed);
    }
}
