//! What every request to an API server passes through: `Retry-After`, a deadline, and reconnection.
//!
//! kube-rs reads a pod's token and CA again by itself, and runs an exec plugin again for a token that expires. All else
//! in a kubeconfig it reads once, and it keeps idle connections that have died with no reset. So the client is made anew
//! when a request fails as it would with old credentials or a dead connection.

use std::{
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures::future::BoxFuture;
use http::{Request, Response, StatusCode};
use kube::{Client, client::Body, core::Status};
use tokio::time::{Instant, sleep, timeout};
use tower::BoxError;

use super::retry_after::{RequestKey, Waits};

/// The API server gives up on a request after 60 seconds. kube-rs would wait for ever.
const ANSWER_DEADLINE: Duration = Duration::from_secs(70);

/// A request that its caller gives up after this long may have gone into a dead connection.
const SUSPECT_AFTER: Duration = Duration::from_secs(2);

/// An outage fails every request, and must not run an exec plugin for each.
const RECONNECT_EVERY: Duration = Duration::from_secs(30);

/// Makes a client from the credentials as they are now, or says why it cannot.
pub type Connect = Box<dyn Fn() -> BoxFuture<'static, Result<Client, String>> + Send + Sync>;

/// The way to one API server.
#[derive(Clone)]
pub struct Connection {
    client: Client,
    transport: Arc<Transport>,
}

impl Connection {
    /// Sends through `first`, and later through what `connect` gives.
    pub fn new(first: Client, connect: Connect) -> Self {
        let namespace = first.default_namespace().to_owned();
        let transport = Arc::new(Transport {
            client: first.into(),
            connect,
            reconnecting: Arc::default(),
            waits: Waits::default(),
        });
        let shared = transport.clone();
        Self {
            client: Client::new(
                tower::service_fn(move |request| shared.clone().send(request)),
                namespace,
            ),
            transport,
        }
    }

    /// A client that outlasts each reconnection.
    pub fn client(&self) -> &Client {
        &self.client
    }

    pub(super) fn reconnect(&self) {
        self.transport.clone().reconnect();
    }
}

struct Transport {
    client: Mutex<Client>,
    connect: Connect,
    /// Held from the start of one reconnection until the next may begin.
    reconnecting: Arc<tokio::sync::Mutex<()>>,
    waits: Waits,
}

/// Reconnects if it is dropped while a request has long been waiting for its answer.
struct Unanswered<'a> {
    transport: &'a Arc<Transport>,
    since: Option<Instant>,
}

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        if self.since.is_some_and(|since| since.elapsed() >= SUSPECT_AFTER) {
            self.transport.clone().reconnect();
        }
    }
}

impl Transport {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect_bytes().await?;
        let key = RequestKey::of(&head, &body);
        if key.is_some_and(|key| self.waits.is_too_soon(key)) {
            let status = Status::failure("the API server has asked for a pause", "TooManyRequests").with_code(429);
            return Err(kube::Error::Api(status.boxed()).into());
        }

        let client = self.client().clone();
        let mut unanswered = Unanswered {
            transport: &self,
            since: Some(Instant::now()),
        };
        let reply = match timeout(ANSWER_DEADLINE, client.send(Request::from_parts(head, body.into()))).await {
            Ok(reply) => reply.map_err(BoxError::from),
            Err(_) => Err(format!("no answer within {ANSWER_DEADLINE:?}").into()),
        };
        unanswered.since = None;
        match (&reply, key) {
            // A new CA shows only as a failed handshake.
            (Err(_), _) => self.clone().reconnect(),
            (Ok(response), _) if response.status() == StatusCode::UNAUTHORIZED => self.clone().reconnect(),
            (Ok(response), Some(key)) => self.waits.note(key, response),
            (Ok(_), None) => {}
        }
        reply
    }

    /// The request that failed is not sent again. Its caller decides whether it still should be.
    fn reconnect(self: Arc<Self>) {
        let Ok(permit) = self.reconnecting.clone().try_lock_owned() else {
            return;
        };
        // There is none when a request is dropped because the process is exiting.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        runtime.spawn(async move {
            let began = Instant::now();
            match timeout(RECONNECT_EVERY, (self.connect)()).await {
                Ok(Ok(client)) => *self.client() = client,
                Ok(Err(why)) => tracing::warn!("the cluster's credentials were not read again: {why}"),
                Err(_) => tracing::warn!("the cluster's credentials were not read again within {RECONNECT_EVERY:?}"),
            }
            sleep(RECONNECT_EVERY.saturating_sub(began.elapsed())).await;
            drop(permit);
        });
    }

    fn client(&self) -> MutexGuard<'_, Client> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use futures::FutureExt;
    use http::{Method, header::RETRY_AFTER};
    use serin_object::Kind;

    use super::*;
    use crate::{ApiError, ErrorClass};

    const ROUTE: &str = "/apis/traefik.io/v1alpha1/namespaces/shop/traefikservices/web";
    const SECOND: Duration = Duration::from_secs(1);

    /// A server that gives one answer to everything, and the count of its requests.
    fn server(code: u16, retry_after: Option<u64>) -> (Client, Arc<AtomicU32>) {
        let requests = Arc::new(AtomicU32::new(0));
        let counted = requests.clone();
        let answer = move |_| {
            counted.fetch_add(1, SeqCst);
            let head = retry_after
                .into_iter()
                .fold(Response::builder(), |head, it| head.header(RETRY_AFTER, it));
            std::future::ready(head.status(code).body(Body::from(b"text".to_vec())))
        };
        (Client::new(tower::service_fn(answer), "shop"), requests)
    }

    fn through(first: Client) -> Client {
        Connection::new(
            first,
            Box::new(|| async { Err("there are no others".to_owned()) }.boxed()),
        )
        .client
    }

    async fn send(client: &Client, method: Method, path: &str, body: &str) -> Result<String, ApiError> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .body(body.as_bytes().to_vec())
            .unwrap();
        client
            .request_text(request)
            .await
            .map_err(|error| ApiError::of(Kind::SERVICE, &error))
    }

    #[tokio::test(start_paused = true)]
    async fn a_call_is_not_repeated_before_its_retry_after() {
        for (code, asked, waited) in [(429, 8, 8), (503, 8, 8), (429, u64::MAX, 60)] {
            let (server, requests) = server(code, Some(asked));
            let (client, began) = (through(server), Instant::now());
            loop {
                let api_error = send(&client, Method::PATCH, ROUTE, "20%").await.unwrap_err();
                assert_eq!(api_error.class, ErrorClass::Retriable);
                if requests.load(SeqCst) == 2 {
                    break;
                }
                sleep(SECOND).await;
            }
            assert_eq!(began.elapsed().as_secs(), waited);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_retry_after_delays_neither_a_rollback_nor_the_lease() {
        let (server, requests) = server(429, Some(32));
        let (client, lease) = (
            through(server),
            "/apis/coordination.k8s.io/v1/namespaces/shop/leases/serin",
        );
        for (path, body) in [(ROUTE, "20%"), (ROUTE, "0%"), (lease, "renewal"), (lease, "renewal")] {
            send(&client, Method::PATCH, path, body).await.unwrap_err();
        }
        assert_eq!(requests.load(SeqCst), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_is_never_answered_fails() {
        let silent = tower::service_fn(|_| std::future::pending::<Result<Response<Body>, BoxError>>());
        let api_error = send(
            &through(Client::new(silent, "shop")),
            Method::GET,
            "/api/v1/services",
            "",
        )
        .await
        .unwrap_err();
        assert_eq!(
            api_error,
            ApiError::retriable("the API server cannot be reached: no answer within 70s")
        );
    }

    #[tokio::test(start_paused = true)]
    async fn refused_credentials_are_read_again_at_intervals_until_they_work() {
        let readings = Arc::new(AtomicU32::new(0));
        let counted = readings.clone();
        let connect = move || {
            let code = if counted.fetch_add(1, SeqCst) == 0 { 401 } else { 200 };
            std::future::ready(Ok(server(code, None).0)).boxed()
        };
        let (client, began) = (
            Connection::new(server(401, None).0, Box::new(connect)).client,
            Instant::now(),
        );
        while send(&client, Method::GET, ROUTE, "").await.is_err() {
            assert!(began.elapsed() < 2 * RECONNECT_EVERY);
            sleep(SECOND).await;
        }
        assert!(began.elapsed() > RECONNECT_EVERY);
        assert_eq!(readings.load(SeqCst), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn a_request_that_is_given_up_unanswered_replaces_the_connections() {
        let dead = tower::service_fn(|_| std::future::pending::<Result<Response<Body>, BoxError>>());
        let connect = || std::future::ready(Ok(server(200, None).0)).boxed();
        let client = Connection::new(Client::new(dead, "shop"), Box::new(connect)).client;
        timeout(3 * SECOND, send(&client, Method::GET, ROUTE, ""))
            .await
            .unwrap_err();
        sleep(SECOND).await;
        timeout(SECOND, send(&client, Method::GET, ROUTE, ""))
            .await
            .unwrap()
            .unwrap();
    }
}
