//! List, watch, and list again when the watch has expired.

use std::{convert::Infallible, time::Duration};

use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until};

use super::health::Health;
use crate::{
    ApiError, ApiServer, ErrorClass, Priority, RateLimiter, Version,
    api_server::{Collection, Discovery, Event},
    cache::Failure,
};

/// As kubectl and client-go use. A page is never held whole, so its size costs no memory.
const PAGE_SIZE: u32 = 500;

/// With smaller pages, a long list would expire before it ended.
const SMALLEST_PAGE: u32 = 25;

/// A page that fails after this long is asked for again at half the size, in case its size was the cause.
const SLOW_PAGE: Duration = Duration::from_secs(10);

/// A list that expires before its last page may do so every time. This many in a row are reported.
const EXPIRED_LISTS: u32 = 3;

/// Keeps a server that ends every watch at once from being asked in a tight loop.
const BETWEEN_WATCHES: Duration = Duration::from_secs(1);

/// Where a [`Reflector`] puts what it learns.
pub(super) trait Sink {
    fn list_began(&self) {}
    fn list_ended(&self, version: Option<&Version>);
    fn applied(&self, object: &Value);
    fn deleted(&self, object: &Value);
    /// For each error.
    fn failed(&self, failure: &Failure, is_first: bool);
    /// For errors that have lasted, and with `None` when they end.
    fn keeps_failing(&self, _failure: Option<Failure>) {}
    /// The kind's CRD seems to be missing.
    fn not_served(&self) {}
}

/// Keeps a sink in step with one collection.
pub(super) struct Reflector<'a, S> {
    pub server: &'a ApiServer,
    pub rate_limiter: &'a RateLimiter,
    pub collection: Collection,
    pub is_empty_without_crd: bool,
    pub sink: S,
}

/// The next request.
enum Step {
    /// A page that fails is asked for again, and those before it are kept.
    List {
        token: Option<String>,
        limit: u32,
    },
    Watch {
        from: Version,
    },
}

impl Step {
    const FIRST_PAGE: Self = Self::List {
        token: None,
        limit: PAGE_SIZE,
    };
}

struct Progress {
    next: Step,
    health: Health,
    /// When the request under way was sent, or last brought anything.
    heard_at: Instant,
    expired_lists: u32,
    /// Whether the server has accepted the watch under way, which has yet to show that it works.
    is_unproven: bool,
}

impl<S: Sink> Reflector<'_, S> {
    pub async fn run(self) -> Infallible {
        let mut progress = Progress {
            next: Step::FIRST_PAGE,
            health: Health::new(),
            heard_at: Instant::now(),
            expired_lists: 0,
            is_unproven: false,
        };
        loop {
            let outcome = match &progress.next {
                Step::List { token, limit } => self.list(token.clone(), *limit, &mut progress).await,
                Step::Watch { from } => self.watch(from.clone(), &mut progress).await,
            };
            if let Err(error) = outcome {
                let pause = self.recover(error, &mut progress).await;
                sleep(pause).await;
            }
        }
    }

    async fn list(&self, token: Option<String>, limit: u32, progress: &mut Progress) -> Result<(), ApiError> {
        if token.is_none() {
            self.sink.list_began();
        }
        self.rate_limiter.take((Priority::List, Instant::now())).await;
        progress.heard_at = Instant::now();
        let page = self
            .server
            .list_page(&self.collection, token, limit, |object| self.sink.applied(&object))
            .await?;
        if page.next.is_some() {
            progress.next = Step::List {
                token: page.next,
                limit,
            };
        } else {
            self.sink.list_ended(Some(&page.version));
            progress.next = Step::Watch { from: page.version };
            progress.expired_lists = 0;
        }
        if progress.expired_lists < EXPIRED_LISTS {
            self.worked(&mut progress.health);
        }
        Ok(())
    }

    async fn watch(&self, from: Version, progress: &mut Progress) -> Result<(), ApiError> {
        let began = Instant::now();
        progress.heard_at = began;
        progress.is_unproven = false;
        let ended = self.server.watch(&self.collection, &from, |event| {
            progress.heard_at = Instant::now();
            progress.is_unproven = matches!(event, Event::Opened);
            if !progress.is_unproven {
                self.worked(&mut progress.health);
            }
            let from = match event {
                Event::Opened | Event::Quiet => return,
                Event::Applied(object) => {
                    self.sink.applied(&object);
                    Version::of(&object)
                }
                Event::Deleted(object) => {
                    self.sink.deleted(&object);
                    Version::of(&object)
                }
                Event::Bookmark(version) => version,
            };
            progress.next = Step::Watch { from };
        });
        ended.await?;
        sleep_until(began + BETWEEN_WATCHES).await;
        Ok(())
    }

    fn worked(&self, health: &mut Health) {
        if health.worked() {
            self.sink.keeps_failing(None);
        }
    }

    /// Reports `error`, chooses the next request, and returns how long to wait before it.
    async fn recover(&self, error: ApiError, progress: &mut Progress) -> Duration {
        let kind = self.collection.watch_key.kind;
        let was_list = matches!(progress.next, Step::List { .. });
        // 410 Gone: the server no longer has the version to go on from.
        let has_expired = error.class == ErrorClass::Conflict;
        if has_expired {
            progress.next = Step::FIRST_PAGE;
            if !was_list {
                progress.is_unproven = false;
                return progress.health.pause(error.class);
            }
            progress.expired_lists += 1;
        } else if let Step::List { limit, .. } = &mut progress.next
            && progress.heard_at.elapsed() >= SLOW_PAGE
        {
            *limit = SMALLEST_PAGE.max(*limit / 2);
        }

        let mut error = error;
        if error == ApiError::not_served(kind) {
            // A proxy can answer 404 too, so discovery decides.
            let tried = self.server.last_served(kind);
            match Discovery::new(self.server).served(kind).await {
                Ok(Some(served)) if served != tried => return Duration::ZERO,
                Ok(Some(_)) => error = ApiError::retriable("it was not found, although discovery lists it"),
                Ok(None) => self.sink.not_served(),
                Err(unanswered) => error = unanswered,
            }
        }
        let class = progress.health.failed(error.class, progress.heard_at);
        if class == ErrorClass::Blocked && error == ApiError::not_served(kind) {
            // If the CRD comes back, its objects are not those of the version that was being watched.
            progress.next = Step::FIRST_PAGE;
            if self.is_empty_without_crd {
                self.sink.list_began();
                self.sink.list_ended(None);
                self.sink.keeps_failing(None);
                return progress.health.pause(class);
            }
        }

        // Whatever breaks each watch at once would break the next from the same version.
        if std::mem::take(&mut progress.is_unproven) && progress.health.has_lasted() {
            progress.next = Step::FIRST_PAGE;
        }

        let reason = format!("{} cannot be watched: {error}", kind.resource());
        let failure = Failure {
            reason,
            class,
            blocks_readers: was_list || class == ErrorClass::Blocked,
        };
        self.sink.failed(&failure, progress.health.is_first_error());
        if class == ErrorClass::Blocked || progress.health.has_lasted() || progress.expired_lists >= EXPIRED_LISTS {
            self.sink.keeps_failing(Some(failure));
        }
        progress.health.pause(class)
    }
}
