//! The rules that hold for every backend.

use std::{convert::Infallible, task::Poll};

use axum::body::Body;
use futures::{StreamExt, channel::oneshot, stream};

use super::*;

#[tokio::test]
async fn each_is_asked_as_its_vendor_documents_and_its_number_is_read() {
    for vendor in vendors::all() {
        let fixture = Fixture::new(&vendor, [reply(200, &vendor.reply("1.5"))]).await;
        assert_eq!(fixture.outcome().await, "[1.5]", "{:?}", vendor.r#type);
        assert_eq!(fixture.request_line(0), vendor.request_line);
        assert_eq!(fixture.header(vendor.header.0), [vendor.header.1]);
        let read = |body: &str| serde_json::from_str(body).unwrap_or_else(|_| Value::from(body));
        assert_eq!(read(&fixture.mock.requests()[0].1), read(vendor.body));
    }
}

#[tokio::test]
async fn an_empty_answer_is_no_data() {
    for vendor in vendors::all() {
        let reading = Fixture::new(&vendor, [reply(200, vendor.empty)]).await.query().await;
        assert_eq!(reading.map(values), Ok(vec![]), "{:?}", vendor.r#type);
    }
}

#[tokio::test]
async fn a_reply_that_is_huge_malformed_nested_nan_or_blank_gives_no_value() {
    for vendor in vendors::all() {
        let good = vendor.reply("1.5");
        let deep = |depth| "[".repeat(depth) + &"]".repeat(depth);
        let mut bodies =
            Vec::from(["", " ", "{}", "[]", "null", "1.5", "<html>1.5</html>\n", "\0\n"].map(String::from));
        bodies.extend(["NaN", "\"NaN\"", "null", "", "true", "\"many\"", "1.5.5"].map(|value| vendor.reply(value)));
        bodies.extend([good.len() / 2, good.len() - 1].map(|length| good[..length].to_owned()));
        bodies.extend([good.clone() + "x", deep(100_000), vendor.reply(&deep(100_000))]);
        if vendor.r#type == Type::Splunk {
            // What follows the end of the program is not read.
            bodies.retain(|body| *body != good.clone() + "x");
        }
        // Replies that are valid except for their size, or for the depth of a field that nobody reads.
        bodies.push("\n".repeat(MAX_REPLY_BYTES + 1 - good.len()) + &good);
        bodies.extend(
            good.contains('{')
                .then(|| good.replacen('{', &format!("{{\"x\":{},", deep(128)), 1)),
        );

        let replies = bodies
            .iter()
            .map(|body| reply(200, body))
            .chain([206, 404].map(|status| reply(status, &good)));
        let at_the_limit = "\n".repeat(MAX_REPLY_BYTES - good.len()) + &good;
        let fixture = Fixture::new(&vendor, replies.chain([reply(200, &at_the_limit)])).await;
        for body in bodies.iter().map(|body| body.trim_start()).chain(["206", "404"]) {
            let value = fixture.query().await.ok().and_then(|reading| values(reading).pop());
            assert_eq!(value, None, "{:?} {body:.200}", vendor.r#type);
        }
        assert_eq!(fixture.outcome().await, "[1.5]", "{:?}", vendor.r#type);
    }
}

#[tokio::test]
async fn a_reply_that_stalls_fails_at_the_deadline() {
    for vendor in vendors::all() {
        let mut start = vendor.reply("1.5");
        start.pop();
        let (stalled, has_stalled) = oneshot::channel();
        let mut stalled = Some(stalled);
        let stall = stream::poll_fn(move |_| {
            stalled.take().map(|stalled| stalled.send(()));
            Poll::Pending
        });
        let body = Body::from_stream(stream::iter([Ok::<_, Infallible>(start)]).chain(stall));
        let fixture = Fixture::new(&vendor, [Response::new(body)]).await;

        let (outcome, _) = tokio::join!(fixture.outcome(), has_stalled.map(|_| tokio::time::pause()));
        tokio::time::resume();
        let seconds = match vendor.r#type {
            Type::InfluxDb => 15,
            Type::Keptn => 25,
            _ => 5,
        };
        assert_eq!(outcome, format!("no answer within {seconds}s"), "{:?}", vendor.r#type);
    }
}

#[tokio::test]
async fn a_refusal_is_one_short_line_of_the_servers_message_without_credentials() {
    for vendor in vendors::all() {
        let sent = if vendor.r#type == Type::Keptn {
            TOKEN
        } else {
            vendor.header.1.rsplit(' ').next().unwrap()
        };
        let message = format!("who is {sent} or {TOKEN}? {}", format!("{TOKEN} ").repeat(5000));
        let fixture = Fixture::new(&vendor, [reply(403, &vendor.error.replace('@', &message))]).await;
        let error = fixture.query().await.unwrap_err();
        let line = error.to_string();
        assert!(
            line.contains(": HTTP 403 Forbidden: ") && line.contains("who is *** or ***? ***"),
            "{line}"
        );
        assert!(
            line.len() < 200 && !format!("{error:?}{:?}", fixture.source).contains("s3"),
            "{line}"
        );
        assert!(error.is_misconfigured(), "{line}");
    }
}

#[tokio::test]
async fn a_busy_server_is_not_misconfigured_and_says_when_to_come_back() {
    for vendor in vendors::all().filter(|vendor| !vendor.is_in_cluster()) {
        let replies = [
            reply_with(429, "retry-after", "7"),
            reply_with(503, "retry-after", &u64::MAX.to_string()),
        ];
        let fixture = Fixture::new(&vendor, replies).await;
        for seconds in [7, 3600] {
            let error = fixture.query().await.unwrap_err();
            assert_eq!(
                (error.retry_after(), error.is_misconfigured()),
                (Some(Duration::from_secs(seconds)), false)
            );
        }
    }
}

#[tokio::test]
async fn a_5xx_or_a_broken_connection_is_tried_again_and_a_mistake_is_not() {
    let broken = || {
        Response::new(Body::from_stream(stream::iter([Err::<String, _>(
            std::io::Error::other("reset"),
        )])))
    };
    for vendor in vendors::all() {
        let replies = [
            reply(503, ""),
            broken(),
            reply(200, &vendor.reply("1.5")),
            reply(400, ""),
        ];
        let mut fixture = Fixture::new(
            &vendor,
            replies.into_iter().chain([502; 4].map(|status| reply(status, ""))),
        )
        .await;
        fixture.providers.retries = &[Duration::ZERO; 3];
        for outcome in ["[1.5]", "HTTP 400 Bad Request", "HTTP 502 Bad Gateway"] {
            assert_eq!(fixture.outcome().await, outcome, "{:?}", vendor.r#type);
        }
        assert_eq!(fixture.mock.requests().len(), 8);
    }
}

/// The seconds that pass before a call gives up, if each attempt ends as `attempt` does.
async fn seconds_spent<F: Future<Output = Result<(), CallError>>>(r#type: Type, attempt: impl Fn() -> F) -> u64 {
    let (source, began) = (source(r#type, None, &[]), tokio::time::Instant::now());
    Providers::new(egress())
        .retrying(&source, &ErrorContext::new(&source), attempt)
        .await
        .unwrap_err();
    began.elapsed().as_secs()
}

#[tokio::test(start_paused = true)]
async fn a_short_retry_after_is_waited_out_and_a_long_one_is_left_to_the_next_round() {
    for (wait, spent) in [(0, 4), (2, 7), (5, 15), (6, 0)] {
        let busy = || error::ErrorReply::new(reqwest::StatusCode::SERVICE_UNAVAILABLE, String::new());
        let attempt = || async {
            Err(error::ErrorReply {
                retry_after: Some(Duration::from_secs(wait)),
                ..busy()
            }
            .into())
        };
        assert_eq!(seconds_spent(Type::Prometheus, attempt).await, spent, "{wait}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_missed_deadline_is_tried_once_more_unless_it_was_a_long_one() {
    for (r#type, spent) in [(Type::Prometheus, 10), (Type::InfluxDb, 15), (Type::Keptn, 25)] {
        assert_eq!(seconds_spent(r#type, std::future::pending).await, spent, "{type:?}");
    }
}

#[tokio::test]
async fn credentials_do_not_follow_a_redirect_to_another_origin() {
    let elsewhere = Mock::start([]).await;
    for vendor in vendors::all().filter(|vendor| !vendor.is_in_cluster()) {
        let replies = [
            reply_with(307, "location", "/again"),
            reply_with(307, "location", elsewhere.url.as_str()),
        ];
        let fixture = Fixture::new(&vendor, replies).await;
        assert!(
            fixture
                .outcome()
                .await
                .ends_with("where credentials and headers do not follow"),
            "{:?}",
            vendor.r#type
        );
        assert_eq!(fixture.mock.requests()[1].0.headers[vendor.header.0], vendor.header.1);
    }
    assert!(elsewhere.requests().is_empty());
}

#[tokio::test]
async fn a_server_outside_the_allow_list_is_not_asked() {
    for vendor in vendors::all().filter(|vendor| !vendor.is_in_cluster()) {
        let mut fixture = Fixture::new(&vendor, []).await;
        fixture.providers.egress = Egress::new("127.0.0.2".parse().unwrap()).unwrap();
        let error = fixture.query().await.unwrap_err();
        assert!(error.to_string().ends_with("is not on the operator's allow-list") && error.is_misconfigured());
        assert!(fixture.mock.requests().is_empty());
    }
}

#[tokio::test]
async fn users_headers_are_sent_afresh_but_never_beside_the_operators_credentials() {
    for vendor in vendors::all().filter(|vendor| !vendor.is_in_cluster()) {
        let mut fixture = Fixture::new(&vendor, [vendor.empty; 2].map(|body| reply(200, body))).await;
        let headers = [
            ("X-Scope-OrgID", vec!["a", "b\n"]),
            ("Host", vec!["b.test"]),
            (vendor.header.0, vec!["mine"]),
        ];
        let owned = |(name, values): (&str, Vec<&str>)| (name.into(), values.into_iter().map(Into::into).collect());
        fixture.source.provider.headers = Some(headers.map(owned).into());
        for _ in 0..2 {
            fixture.query().await.unwrap();
        }
        assert_eq!(
            fixture.header("x-scope-orgid"),
            if vendor.is_cloud() { vec![] } else { vec!["a", "b"] }
        );
        assert_eq!(fixture.header(vendor.header.0), [vendor.header.1]);
        assert_eq!(fixture.header("host"), [fixture.mock.url.authority()]);
        let requests = fixture.mock.requests();
        assert_eq!(requests[0].0.headers.len(), requests[1].0.headers.len());
    }
}

#[tokio::test]
async fn a_ping_needs_a_server_that_accepts_the_credentials() {
    for vendor in vendors::all() {
        let fixture = Fixture::new(&vendor, [reply(200, &vendor.reply("1")), reply(401, "")]).await;
        assert_eq!(fixture.ping().await, Ok(()));
        assert!(
            fixture.request_line(0).starts_with(vendor.ping_line),
            "{}",
            fixture.request_line(0)
        );
        assert_eq!(fixture.header(vendor.header.0), [vendor.header.1]);
        assert!(
            fixture
                .ping()
                .await
                .unwrap_err()
                .to_string()
                .ends_with("HTTP 401 Unauthorized")
        );
    }
}

#[tokio::test]
async fn what_is_wrong_with_a_template_is_named_before_anything_is_sent() {
    type Misconfigure = fn(&mut Fixture);
    fn set(fixture: &mut Fixture, key: &str, value: &[u8]) {
        fixture.source.secret.as_mut().unwrap().insert(key.into(), value.into());
    }
    fn headers(fixture: &mut Fixture, name: &str, count: usize) {
        fixture.source.provider.headers = Some([(name.into(), vec!["value".into(); count])].into());
    }
    fn unset(fixture: &mut Fixture, key: &str) {
        fixture.source.secret.as_mut().unwrap().remove(key).unwrap();
    }
    let cases: [(Type, Misconfigure, &str); 20] = [
        (
            Type::Splunk,
            |fixture| headers(fixture, "a b", 1),
            "provider.headers: \"a b\" has a character",
        ),
        (
            Type::Splunk,
            |fixture| headers(fixture, "a", 65),
            "provider.headers has more than 64 values",
        ),
        (
            Type::Prometheus,
            |fixture| fixture.source.provider.address = None,
            "provider.address is missing",
        ),
        (
            Type::Graphite,
            |fixture| fixture.source.provider.address = Some("/a".into()),
            "provider.address is not a URL",
        ),
        (
            Type::Prometheus,
            |fixture| fixture.question.query = " \n".into(),
            "the query is empty",
        ),
        (
            Type::Prometheus,
            |fixture| unset(fixture, "token"),
            "the Secret has no key username",
        ),
        (
            Type::Prometheus,
            |fixture| set(fixture, "token", b"\n"),
            "the Secret's key token is empty",
        ),
        (
            Type::Prometheus,
            |fixture| set(fixture, "token", b"a\nb"),
            "key token has a character that no header may hold",
        ),
        (
            Type::Prometheus,
            |fixture| set(fixture, "token", b"\xff"),
            "the Secret's key token is not text",
        ),
        (
            Type::Prometheus,
            |fixture| set(fixture, "ca.crt", b"words"),
            "is not a list of PEM certificates",
        ),
        (
            Type::InfluxDb,
            |fixture| unset(fixture, "org"),
            "the Secret has no key org",
        ),
        (
            Type::Datadog,
            |fixture| fixture.source.secret = None,
            "must name a Secret with the key datadog_api_key",
        ),
        (
            Type::Graphite,
            |fixture| fixture.source.provider.api = Some(QueryApi::Sql),
            "api cannot be sql with the type graphite",
        ),
        (
            Type::NewRelic,
            |fixture| fixture.question.query += " SINCE 1 day ago",
            "has a SINCE or UNTIL",
        ),
        (
            Type::Datadog,
            |fixture| fixture.question.interval = "1min".into(),
            "the interval \"1min\" is not a duration",
        ),
        (
            Type::Splunk,
            |fixture| fixture.question.interval = "0s".into(),
            "the interval is zero",
        ),
        (
            Type::CloudWatch,
            |fixture| fixture.question.query = "{}".into(),
            "the query is not a JSON list",
        ),
        (
            Type::CloudWatch,
            |fixture| fixture.source.provider.region = None,
            "provider.region must be a region",
        ),
        (
            Type::Stackdriver,
            |fixture| set(fixture, "project", b"a/../b"),
            "is not a project's ID or number",
        ),
        (
            Type::Stackdriver,
            |fixture| set(fixture, "serviceAccountKey", b"{}"),
            "not a JSON key of the type service_account",
        ),
    ];
    for (r#type, misconfigure, problem) in cases {
        let mut fixture = Fixture::new(&vendors::of(r#type), []).await;
        misconfigure(&mut fixture);
        let error = fixture.query().await.unwrap_err();
        assert!(
            error.to_string().contains(problem) && error.is_misconfigured(),
            "{error}"
        );
        assert!(fixture.mock.requests().is_empty());
    }
}

#[tokio::test]
async fn calls_can_be_moved_to_other_threads() {
    let Fixture {
        providers,
        source,
        question,
        kube,
        mock: _mock,
    } = Fixture::new(&vendors::of(Type::Prometheus), [500; 3].map(|status| reply(status, ""))).await;
    let calls = async move {
        let vector = providers.vector(&source, "up", question.period.to).await.map(drop);
        [
            providers.query(&source, &question, &kube).await.map(drop),
            providers.ping(&source, &kube).await,
            vector,
        ]
    };
    assert!(tokio::spawn(calls).await.unwrap().iter().all(Result::is_err));
}
