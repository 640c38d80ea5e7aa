use std::{future, sync::LazyLock};

use serde_json::{Value, json};
use serin_api::{Revision, resources::Phase};
use tokio::net::TcpSocket;

use super::*;
use crate::{
    AllowList,
    mock::{Mock, reply, reply_with},
};

/// Shared because it is slow to build. Each mock has a port, and so connections, of its own.
static EGRESS: LazyLock<Egress> = LazyLock::new(|| Egress::new(AllowList::default()).unwrap());

fn hook(url: &str, retries: u32) -> Hook {
    Hook {
        kind: HookKind::Rollout,
        retries,
        ..Hook::global_event(url.parse().unwrap())
    }
}

fn payload() -> Payload {
    let revision = Some(Revision::stored("s1-6547a017b0a9df34"));
    Payload {
        name: "web".into(),
        namespace: "shop".into(),
        phase: Phase::Progressing,
        revision,
    }
}

/// The error after the origin, if there is one, and the seconds of each wait.
async fn call(hook: &Hook) -> (Option<String>, Vec<u64>) {
    let mut waits = Vec::new();
    let note_wait = |wait: Duration| {
        waits.push(wait.as_secs());
        future::ready(())
    };
    let error = EGRESS
        .call_hook_with(hook, &payload(), note_wait)
        .await
        .err()
        .map(|error| error.to_string());
    let origin = format!("{}: ", hook.url.origin().ascii_serialization());
    (
        error.map(|error| error.strip_prefix(&origin).expect(&error).to_owned()),
        waits,
    )
}

async fn outcome(
    retries: u32,
    replies: impl IntoIterator<Item = axum::response::Response>,
) -> (Option<String>, Vec<u64>) {
    call(&hook(Mock::start(replies).await.url.as_str(), retries)).await
}

#[tokio::test]
async fn the_request_is_flaggers_and_its_checksum_never_changes() {
    let mock = Mock::start([reply(200, ""), reply(200, "")]).await;
    let bare = hook(mock.url.join("/gate?a=b").unwrap().as_str(), 0);
    let described = Hook {
        metadata: [("cmd".into(), "{{ name }}".into())].into(),
        ..bare.clone()
    };
    EGRESS.call_hook(&bare, &payload()).await.unwrap();
    EGRESS
        .call_hook(
            &described,
            &Payload {
                revision: None,
                ..payload()
            },
        )
        .await
        .unwrap();

    let requests = mock.requests();
    let head = &requests[0].0;
    assert_eq!(format!("{} {}", head.method, head.uri), "POST /gate?a=b");
    assert_eq!(head.headers["content-type"], "application/json");
    let body = |index: usize| serde_json::from_str::<Value>(&requests[index].1).unwrap();
    assert_eq!(
        body(0),
        json!({"name": "web", "namespace": "shop", "phase": "Progressing", "checksum": "4b947dbd7f"})
    );
    assert_eq!(body(1)["checksum"], "cbbb66d485");
    assert_eq!(body(1)["metadata"], json!({"cmd": "{{ name }}"}));
}

#[tokio::test]
async fn any_2xx_passes_a_test_but_only_200_to_202_opens_a_gate_or_rolls_back() {
    let lenient = [
        HookKind::PreRollout,
        HookKind::Rollout,
        HookKind::PostRollout,
        HookKind::Event,
    ];
    let statuses = [200, 202, 203, 204, 299, 304];
    for kind in HookKind::ALL {
        let mock = Mock::start(statuses.map(|status| reply(status, ""))).await;
        for status in statuses {
            let error = call(&Hook {
                kind,
                ..hook(mock.url.as_str(), 0)
            })
            .await
            .0;
            assert_eq!(
                error.is_none(),
                status <= if lenient.contains(&kind) { 299 } else { 202 },
                "{kind} {status}"
            );
            assert!(error.is_none_or(|error| error.starts_with(&format!("HTTP {status}"))));
        }
    }
}

#[tokio::test]
async fn the_status_and_body_of_the_last_attempt_are_reported() {
    let error = outcome(1, [reply(502, "earlier"), reply(500, "2 tests\n\tfailed\n")])
        .await
        .0;
    assert_eq!(
        error.unwrap(),
        "HTTP 500 Internal Server Error: 2 tests failed (after 2 attempts)"
    );
}

#[tokio::test]
async fn a_long_body_is_cut_short() {
    let error = outcome(0, [reply(400, &"é".repeat(1 << 20))]).await.0.unwrap();
    assert!(error.chars().count() < 200 && error.ends_with("é..."), "{error}");
}

#[tokio::test]
async fn a_body_that_repeats_the_url_does_not_reveal_it() {
    let mock = Mock::start([reply(404, "Cannot POST /hooks/secret?token=secret")]).await;
    let error = call(&hook(mock.url.join("/hooks/secret?token=secret").unwrap().as_str(), 0))
        .await
        .0;
    assert_eq!(error.unwrap(), "HTTP 404 Not Found: Cannot POST ***?***");
}

#[tokio::test]
async fn a_failed_connection_is_retried_and_shows_only_the_origin() {
    // Bound but not listening, so that the port is ours and refuses connections.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://secret:secret@{}/secret?secret", socket.local_addr().unwrap());

    let (error, waits) = call(&hook(&url, 1)).await;
    assert!(error.unwrap().starts_with("Connection refused") && waits == [1]);
    let error = EGRESS.call_hook(&hook(&url, 0), &payload()).await.unwrap_err();
    assert!(!format!("{error} {error:?}").contains("secret"), "{error:?}");
}

#[tokio::test]
async fn waits_double_up_to_thirty_seconds_until_a_pass() {
    let replies = [500, 429, 502, 503, 504, 500, 500, 200].map(|status| reply(status, ""));
    assert_eq!(outcome(9, replies).await, (None, vec![1, 2, 4, 8, 16, 30, 30]));
}

#[tokio::test]
async fn retry_after_sets_the_wait_within_the_cap() {
    let retry_afters = [
        (429, "7"),
        (503, "86400"),
        (503, "Fri, 31 Dec 9999 23:59:59 GMT"),
        (503, "Thu, 01 Jan 1970 00:00:00 GMT"),
        (503, "soon"),
        (500, "7"),
        (200, "7"),
    ];
    let replies = retry_afters.map(|(status, after)| reply_with(status, "retry-after", after));
    assert_eq!(outcome(9, replies).await, (None, vec![7, 30, 30, 0, 16, 30]));
}

#[tokio::test]
async fn a_definite_failure_is_not_retried() {
    for reply in [
        reply(403, ""),
        reply(501, ""),
        reply(302, ""),
        reply_with(307, "location", "data:,"),
    ] {
        let (error, waits) = outcome(3, [reply]).await;
        assert!(error.is_some() && waits.is_empty(), "{error:?}");
    }
}

#[tokio::test]
async fn each_attempt_has_its_own_timeout() {
    let mock = Mock::start([]).await;
    let hook = Hook {
        timeout: Duration::from_millis(20),
        ..hook(mock.url.as_str(), 2)
    };
    assert_eq!(
        call(&hook).await,
        (Some("no answer within 20ms (after 3 attempts)".into()), vec![1, 2])
    );
}
