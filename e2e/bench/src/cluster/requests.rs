//! API calls with a deadline, whose replies are not decoded unless they are needed.

use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, Request, header::CONTENT_TYPE};
use kube::Client;
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(60);
const JSON: &str = "application/json";

pub async fn text(client: &Client, path: &str) -> Result<String> {
    send(client, Method::GET, path, JSON, String::new()).await
}

pub async fn create(client: &Client, collection: &str, object: String) -> Result<()> {
    send(client, Method::POST, collection, JSON, object).await.map(drop)
}

pub async fn patch(client: &Client, path: &str, patch: &Value) -> Result<()> {
    send(
        client,
        Method::PATCH,
        path,
        "application/strategic-merge-patch+json",
        patch.to_string(),
    )
    .await
    .map(drop)
}

/// For a custom resource, which takes no strategic patch.
pub async fn merge_patch(client: &Client, path: &str, patch: &Value) -> Result<()> {
    send(
        client,
        Method::PATCH,
        path,
        "application/merge-patch+json",
        patch.to_string(),
    )
    .await
    .map(drop)
}

pub async fn delete(client: &Client, path: &str) -> Result<()> {
    match send(client, Method::DELETE, path, JSON, String::new()).await {
        Err(error) if !is_gone(&error) => Err(error),
        _ => Ok(()),
    }
}

pub fn is_gone(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(kube::Error::Api(status)) if status.code == 404)
}

async fn send(client: &Client, method: Method, path: &str, media: &str, body: String) -> Result<String> {
    let request = Request::builder()
        .method(&method)
        .uri(path)
        .header(CONTENT_TYPE, media)
        .body(body.into_bytes())?;
    let reply = async { anyhow::Ok(tokio::time::timeout(DEADLINE, client.request_text(request)).await??) };
    reply.await.with_context(|| format!("{method} {path}"))
}
