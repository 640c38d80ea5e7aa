//! Events delivered to receivers on loopback.

use std::time::Duration;

use axum::{Router, http::StatusCode};
use futures::FutureExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Hook, resources::Phase};
use serin_egress::{AllowList, Egress, Payload};
use serin_notify::{Event, EventHooks};
use tokio::{
    net::TcpListener,
    sync::{mpsc, oneshot},
    time::timeout,
};

type Call = (Value, oneshot::Sender<StatusCode>);

/// A server on which each call waits until the test answers it.
struct Receiver {
    hook: Hook,
    calls: mpsc::UnboundedReceiver<Call>,
}

impl Receiver {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap()).parse().unwrap();
        let (sender, calls) = mpsc::unbounded_channel::<Call>();
        let app = Router::new().fallback(move |body: String| async move {
            let (answer, status) = oneshot::channel();
            sender.send((serde_json::from_str(&body).unwrap(), answer)).unwrap();
            status.await.unwrap_or(StatusCode::GONE)
        });
        tokio::spawn(axum::serve(listener, app).into_future());
        Self {
            hook: Hook {
                timeout: Duration::from_secs(3600),
                ..Hook::global_event(url)
            },
            calls,
        }
    }

    async fn next_call(&mut self) -> Call {
        timeout(Duration::from_secs(30), self.calls.recv())
            .await
            .unwrap()
            .unwrap()
    }

    /// Answers the next call, and gives its metadata.
    async fn answer(&mut self, status: StatusCode) -> Value {
        let (body, answer) = self.next_call().await;
        answer.send(status).unwrap();
        body["metadata"].clone()
    }
}

fn event_hooks() -> EventHooks {
    EventHooks::new(Egress::new(AllowList::default()).unwrap())
}

fn payload(namespace: &str) -> Payload {
    Payload {
        name: "web".into(),
        namespace: namespace.into(),
        phase: Phase::Progressing,
        revision: None,
    }
}

fn event(message: impl ToString) -> Event {
    Event {
        message: message.to_string(),
        is_warning: false,
        at: Timestamp::from_millisecond(1500).unwrap(),
    }
}

#[tokio::test]
async fn a_hooks_metadata_is_sent_but_cannot_replace_the_events() {
    let (hooks, mut receiver) = (event_hooks(), Receiver::start().await);
    let metadata = ["team", "eventMessage", "eventType", "timestamp"]
        .map(|key| (key.into(), "own".into()))
        .into();
    let hook = Hook {
        metadata,
        ..receiver.hook.clone()
    };
    for (is_warning, r#type) in [(false, "Normal"), (true, "Warning")] {
        hooks.post(
            vec![hook.clone()],
            payload("shop"),
            Event {
                is_warning,
                ..event("hello")
            },
        );
        assert_eq!(
            receiver.answer(StatusCode::OK).await,
            json!({"team": "own", "eventMessage": "hello", "eventType": r#type, "timestamp": "1500"})
        );
    }
}

#[tokio::test]
async fn every_hook_gets_every_event_in_order_though_one_fails() {
    let (hooks, mut failing, mut healthy) = (event_hooks(), Receiver::start().await, Receiver::start().await);
    let messages = ["a", "b", "b", "c"];
    for message in messages {
        hooks.post(
            vec![failing.hook.clone(), healthy.hook.clone()],
            payload("shop"),
            event(message),
        );
    }
    for message in messages {
        assert_eq!(failing.answer(StatusCode::BAD_GATEWAY).await["eventMessage"], message);
        assert_eq!(healthy.answer(StatusCode::OK).await["eventMessage"], message);
    }
}

#[tokio::test]
async fn a_stuck_receiver_holds_up_neither_the_caller_nor_another_canary() {
    let (hooks, mut receiver) = (event_hooks(), Receiver::start().await);
    hooks.post(vec![receiver.hook.clone()], payload("stuck"), event("first"));
    let (_, stuck) = receiver.next_call().await;
    for number in 0..1000 {
        hooks.post(vec![receiver.hook.clone()], payload("stuck"), event(number));
    }
    hooks.post(vec![receiver.hook.clone()], payload("shop"), event("other"));
    assert_eq!(receiver.answer(StatusCode::OK).await["eventMessage"], "other");

    // Only the newest were kept.
    stuck.send(StatusCode::OK).unwrap();
    for number in 936..1000 {
        assert_eq!(
            receiver.answer(StatusCode::OK).await["eventMessage"],
            number.to_string()
        );
    }
}

#[tokio::test]
async fn a_flush_waits_for_the_call_in_flight() {
    let (hooks, mut receiver) = (event_hooks(), Receiver::start().await);
    hooks.post(Vec::new(), payload("shop"), event("unheard"));
    assert_eq!(hooks.flush().now_or_never(), Some(()));

    hooks.post(vec![receiver.hook.clone()], payload("shop"), event("last"));
    let (_, answer) = receiver.next_call().await;
    assert_eq!(hooks.flush().now_or_never(), None);
    answer.send(StatusCode::OK).unwrap();
    timeout(Duration::from_secs(30), hooks.flush()).await.unwrap();
}
