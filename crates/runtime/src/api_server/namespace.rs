//! Watching one namespace for its deletion.

use std::time::Duration;

use futures::StreamExt;
use kube::core::WatchEvent;
use serin_object::Kind;

use super::{ApiServer, object::Object};
use crate::ApiError;

/// The server ends each watch after this long.
const SPAN: Duration = Duration::from_secs(30);

impl ApiServer {
    /// Tells `report` whether the namespace `name` is being deleted, at once and at each change, until the watch ends.
    pub async fn watch_namespace(&self, name: &str, report: impl Fn(bool)) -> Result<(), ApiError> {
        // A Role grants a watch of its own namespace only by this path. The usual one needs a ClusterRole.
        let query = format!("watch=true&resourceVersion=0&timeoutSeconds={}", SPAN.as_secs());
        let request = http::Request::get(format!("/api/v1/watch/namespaces/{name}?{query}")).body(Vec::new());
        let watch = async {
            let client = self.client_for(Kind::NAMESPACE);
            let events = client
                .request_events::<Object>(request.map_err(kube::Error::HttpError)?)
                .await?;
            let mut events = std::pin::pin!(events);
            while let Some(event) = events.next().await {
                match event? {
                    WatchEvent::Added(it) | WatchEvent::Modified(it) => {
                        report(!it.json["metadata"]["deletionTimestamp"].is_null());
                    }
                    WatchEvent::Deleted(_) => report(false),
                    WatchEvent::Bookmark(_) | WatchEvent::Error(_) => {}
                }
            }
            Ok(())
        };
        let ended = tokio::time::timeout(SPAN + Duration::from_secs(10), watch).await;
        ended
            .unwrap_or(Ok(()))
            .map_err(|error| ApiError::of(Kind::NAMESPACE, &error))
    }
}
