//! The calls to the cluster's API server that Keptn and external metrics need.

use futures::future::BoxFuture;
use reqwest::StatusCode;
use serde_json::Value;
use serin_egress::RequestError;

use super::{CallError, MAX_REPLY_BYTES, error::ErrorReply};

/// The cluster's API server. A path starts with `/apis/`, is already escaped, and may have a query. Callers set the
/// deadlines.
pub trait KubeApi: Send + Sync {
    /// The JSON at `path`, asked for with `token` *in place of* the operator's credentials if there is one. Reading may
    /// stop once the text is longer than [`MAX_REPLY_BYTES`].
    fn get<'a>(&'a self, path: &'a str, token: Option<&'a str>) -> BoxFuture<'a, Result<String, KubeError>>;

    /// Posts `object` to the collection at `path`.
    fn create<'a>(&'a self, path: &'a str, object: &'a Value) -> BoxFuture<'a, Result<(), KubeError>>;

    /// Deletes the object at `path`.
    fn delete<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<(), KubeError>>;
}

/// A call to the API server that failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubeError {
    /// The HTTP status, if there was a reply.
    pub status: Option<u16>,
    /// The server's message, or why there was no reply.
    pub message: String,
}

impl From<KubeError> for CallError {
    fn from(KubeError { status, message }: KubeError) -> Self {
        match status.and_then(|status| StatusCode::from_u16(status).ok()) {
            Some(status) => ErrorReply::new(status, message).into(),
            None => RequestError::Transport(message).into(),
        }
    }
}

pub(super) async fn get(kube: &dyn KubeApi, path: &str, token: Option<&str>) -> Result<Vec<u8>, CallError> {
    let body = kube.get(path, token).await?;
    if body.len() > MAX_REPLY_BYTES {
        Err(CallError::Oversized)
    } else {
        Ok(body.into())
    }
}

/// Whether `text` could name an object, and so is safe as a segment of a path.
pub(super) fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    text.len() <= 253 && text.starts_with(plain) && text.chars().all(|c| plain(c) || c == '-' || c == '.')
}
