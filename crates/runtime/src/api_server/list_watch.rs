//! One page of a list, and one watch request.
//!
//! kube's `watcher` is not used for the cache. It starts a list again when any page fails, holds each page whole, and
//! fails for good on one object that it cannot decode.

use std::{pin::pin, time::Duration};

use futures::{AsyncBufRead, AsyncBufReadExt, Stream, StreamExt};
use kube::{
    Api,
    api::{ListParams, WatchParams},
    core::{WatchEvent, request},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::Value;
use serin_object::Kind;

use super::{ApiServer, json::ListSplitter, object::Object, parse_json, undecodable, within};
use crate::{Address, ApiError, Version, WatchKey};

/// How long a page may send nothing. The API server queues a request for up to 15 seconds.
const PAGE_SILENCE: Duration = Duration::from_secs(20);

/// The server ends each watch after about this many seconds, and it is resumed. A watch that outlasts its time shows
/// that the connection has died with no reset, which nothing else would: kube speaks HTTP/1.1, which has no ping.
const WATCH_SECONDS: std::ops::Range<u32> = 25..31;

/// A watch that is going to fail at once has done so by then.
const QUIET_AFTER: Duration = Duration::from_secs(1);

/// How late the start or the end of a watch may be.
const WATCH_MARGIN: Duration = Duration::from_secs(8);

/// What is listed and watched.
pub(crate) struct Collection {
    pub watch_key: WatchKey,
    /// Whether the content of the objects stays on the server.
    pub metadata_only: bool,
}

/// The end of a page.
pub(crate) struct Page {
    /// For the next page, if there is one.
    pub next: Option<String>,
    /// Where a watch goes on from.
    pub version: Version,
}

/// What a watch brings.
pub(crate) enum Event {
    /// The server has accepted it.
    Opened,
    /// It has stayed open for a moment, with no error.
    Quiet,
    Applied(Value),
    Deleted(Value),
    /// Nothing has changed up to this version.
    Bookmark(Version),
}

impl Collection {
    fn decoded(&self, object: Object) -> Value {
        if self.metadata_only {
            object.bare_metadata()
        } else {
            object.json
        }
    }
}

impl ApiServer {
    /// Gives `each` the objects of the page that `token` names, or of the first. It may have had some before an error.
    pub(crate) async fn list_page(
        &self,
        collection: &Collection,
        token: Option<String>,
        limit: u32,
        mut each: impl FnMut(Value),
    ) -> Result<Page, ApiError> {
        let params = ListParams {
            continue_token: token,
            ..ListParams::default().limit(limit)
        };
        let request = self.request_for(collection);
        let request = if collection.metadata_only {
            request.list_metadata(&params)
        } else {
            request.list(&params)
        };
        let mut body = pin!(within(PAGE_SILENCE, self.stream(collection.watch_key.kind, request)).await?);
        let mut splitter = ListSplitter::default();
        loop {
            let chunk = within(PAGE_SILENCE, async { body.fill_buf().await.map_err(interrupted) }).await?;
            if chunk.is_empty() {
                break;
            }
            let (items, length) = (splitter.feed(chunk), chunk.len());
            body.consume_unpin(length);
            for item in items {
                each(collection.decoded(parse_json(&item, 0).map_err(undecodable)?));
            }
        }
        let list: Value = parse_json(&splitter.rest, 0).map_err(undecodable)?;
        let version = Version::of(&list);
        if version.as_str().is_empty() {
            return Err(ApiError::retriable("the list has no resourceVersion"));
        }
        let next = list["metadata"]["continue"].as_str().filter(|token| !token.is_empty());
        Ok(Page {
            next: next.map(str::to_owned),
            version,
        })
    }

    /// Gives `each` what has happened since `from`, until the server ends the watch.
    pub(crate) async fn watch(
        &self,
        collection: &Collection,
        from: &Version,
        mut each: impl FnMut(Event),
    ) -> Result<(), ApiError> {
        let kind = collection.watch_key.kind;
        let seconds = fastrand::u32(WATCH_SECONDS);
        let (request, params) = (self.request_for(collection), WatchParams::default().timeout(seconds));
        let request = if collection.metadata_only {
            request.watch_metadata(&params, from.as_str())
        } else {
            request.watch(&params, from.as_str())
        };
        let mut body = pin!(within(WATCH_MARGIN, self.stream(kind, request)).await?);
        each(Event::Opened);
        match tokio::time::timeout(QUIET_AFTER, body.fill_buf()).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => return Err(interrupted(error)),
            Err(_) => each(Event::Quiet),
        }

        let events = async {
            let mut line = Vec::new();
            while body.read_until(b'\n', &mut line).await.map_err(interrupted)? > 0 {
                each(
                    match parse_json::<WatchEvent<Object>>(&std::mem::take(&mut line), 1).map_err(undecodable)? {
                        WatchEvent::Added(it) | WatchEvent::Modified(it) => Event::Applied(collection.decoded(it)),
                        WatchEvent::Deleted(it) => Event::Deleted(collection.decoded(it)),
                        WatchEvent::Bookmark(it) => Event::Bookmark(Version::new(&it.metadata.resource_version)),
                        WatchEvent::Error(status) => return Err(ApiError::of_status(kind, &status)),
                    },
                );
            }
            Ok(())
        };
        let ended = tokio::time::timeout(Duration::from_secs(seconds.into()) + WATCH_MARGIN, events).await;
        ended.unwrap_or_else(|_| {
            // The idle connections beside it are likely to be dead too.
            self.connection(kind).reconnect();
            Err(ApiError::retriable("the connection to the API server has gone silent"))
        })
    }

    /// Yields whenever the object at `address` may have changed. It is for the few objects that are in no cache.
    pub fn changes(&self, Address { kind, name }: &Address) -> impl Stream<Item = ()> + use<> {
        let api: Api<Object> = if kind.namespaced {
            Api::namespaced_with(self.client_for(*kind), &name.namespace, kind)
        } else {
            Api::all_with(self.client_for(*kind), kind)
        };
        let config = watcher::Config::default().fields(&format!("metadata.name={}", name.name));
        let events = watcher(api, config.timeout(WATCH_SECONDS.end)).default_backoff();
        // Whoever reads the object meets the same errors, and reports them.
        events.filter_map(async |event| match event {
            Ok(watcher::Event::InitDone | watcher::Event::Apply(_) | watcher::Event::Delete(_)) => Some(()),
            Ok(watcher::Event::Init | watcher::Event::InitApply(_)) | Err(_) => None,
        })
    }

    fn request_for(&self, Collection { watch_key, .. }: &Collection) -> kube::core::Request {
        super::request::within(self.last_served(watch_key.kind), watch_key.namespace.as_deref())
    }

    async fn stream(
        &self,
        kind: Kind,
        request: Result<http::Request<Vec<u8>>, request::Error>,
    ) -> Result<impl AsyncBufRead + use<>, ApiError> {
        let request = request.map_err(|error| ApiError::of(kind, &kube::Error::BuildRequest(error)))?;
        self.connection(kind)
            .client()
            .request_stream(request)
            .await
            .map_err(|error| ApiError::of(kind, &error))
    }
}

fn interrupted(error: std::io::Error) -> ApiError {
    ApiError::retriable(format!("the API server's reply broke off: {error}"))
}
