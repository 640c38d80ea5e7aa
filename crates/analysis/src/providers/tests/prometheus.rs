//! Prometheus as a shared Thanos, Mimir or VictoriaMetrics.

use super::*;

fn vector(values: &[(&str, &str)]) -> Value {
    let result = Vec::from_iter(
        values
            .iter()
            .map(|(le, value)| json!({ "metric": { "le": le }, "value": [1, value] })),
    );
    json!({ "status": "success", "data": { "resultType": "vector", "result": result } })
}

#[tokio::test]
async fn a_partial_reply_is_an_error_and_a_remark_on_the_query_is_not() {
    let remark = "PromQL info: metric might not be a counter";
    let dropped = "PromQL warning: encountered a mix of histograms and floats";
    for (key, value, outcome) in [
        (
            "warnings",
            json!([remark, "PromQL warning: bucket label is missing"]),
            "[1.0, 2.0]",
        ),
        ("infos", json!([remark]), "[1.0, 2.0]"),
        ("isPartial", json!(false), "[1.0, 2.0]"),
        (
            "warnings",
            json!([remark, "fetch series: Unavailable"]),
            "the reply is partial: fetch series: Unavailable",
        ),
        (
            "warnings",
            json!([dropped]),
            &format!("the reply is partial: {dropped}"),
        ),
        (
            "isPartial",
            json!(true),
            "the reply is partial: a storage node did not answer",
        ),
    ] {
        let mut body = vector(&[("a", "1"), ("b", "2")]);
        body[key] = value;
        assert_eq!(
            Fixture::answering(Type::Prometheus, &body).await.outcome().await,
            outcome
        );
        let fixture = Fixture::answering(Type::Prometheus, &body).await;
        let all = fixture
            .providers
            .vector(&fixture.source, "up", fixture.question.period.to)
            .await;
        assert_eq!(all.is_ok(), outcome.starts_with('['));
    }
}

#[tokio::test]
async fn a_server_that_refuses_thanos_parameter_is_asked_once_without_it() {
    let error_replies = [400; 2].map(|status| reply(status, r#"Unknown name "partial_response""#));
    let mut fixture = Fixture::new(&vendors::of(Type::Prometheus), error_replies).await;
    fixture.question.query = "up".into();
    assert!(fixture.outcome().await.starts_with("HTTP 400"));
    assert_eq!(
        fixture.request_line(1),
        "GET /api/v1/query query=up time=1700000000.000 nocache=1"
    );
}

#[tokio::test]
async fn a_long_error_is_never_cut_within_a_credential() {
    let start = "HTTP 403 Forbidden: bad".len();
    for (cut, outcome) in [(serin_egress::text::MAX_QUOTED_BYTES, "bad ***"), (16 << 10, "bad...")] {
        let message = format!("bad{}{TOKEN}", " ".repeat(cut - start - 6));
        let fixture = Fixture::new(&vendors::of(Type::Prometheus), [reply(403, &message)]).await;
        assert_eq!(fixture.outcome().await, format!("HTTP 403 Forbidden: {outcome}"));
    }
}

#[tokio::test]
async fn a_comment_does_not_swallow_the_rest_of_a_query() {
    let mut fixture = Fixture::answering(Type::Prometheus, vector(&[])).await;
    fixture.question.query = "a # errors\n/ b\n".into();
    fixture.query().await.unwrap();
    assert_eq!(
        fixture.request_line(0),
        "GET /api/v1/query query=a # errors\n/ b time=1700000000.000 partial_response=false nocache=1"
    );
}

#[tokio::test]
async fn a_vector_has_every_series_at_the_time_given_and_no_nan() {
    let replies = [
        vector(&[("1", "2"), ("+Inf", "3")]),
        vector(&[("1", "NaN"), ("+Inf", "3")]),
    ];
    let fixture = Fixture::new(
        &vendors::of(Type::Prometheus),
        replies.map(|body| reply(200, &body.to_string())),
    )
    .await;
    let ask = || {
        fixture.providers.vector(
            &fixture.source,
            "up",
            Timestamp::from_millisecond(NOW * 1000 + 25).unwrap(),
        )
    };
    let series = [("1", 2.0), ("+Inf", 3.0)].map(|(le, value)| Series {
        labels: [("le".into(), le.into())].into(),
        value,
        ..Series::default()
    });
    assert_eq!(ask().await.unwrap(), series);
    assert_eq!(
        fixture.request_line(0),
        "GET /api/v1/query query=up time=1700000000.025 partial_response=false nocache=1"
    );
    assert!(ask().await.unwrap_err().to_string().ends_with("a series is NaN"));
}

#[tokio::test]
async fn the_secret_decides_between_bearer_basic_and_neither() {
    for (secret, expected) in [
        (
            &[("token", "t"), ("username", "me"), ("password", "word")][..],
            &["Bearer t"][..],
        ),
        (&[("username", "me"), ("password", "word \n")], &["Basic bWU6d29yZCA="]),
        (&[("username", "me"), ("password", "")], &[]),
        (&[("ca.crt", "")], &[]),
        (&[], &[]),
    ] {
        let mut fixture = Fixture::answering(Type::Prometheus, vector(&[])).await;
        fixture.source = source(Type::Prometheus, Some(fixture.mock.url.as_str()), secret);
        fixture.query().await.unwrap();
        assert_eq!(fixture.header("authorization"), expected);
    }
}

#[tokio::test]
async fn a_private_certificate_needs_its_ca_or_no_verification() {
    let (port, ca) = serin_egress::mock::self_signed("127.0.0.1", &vector(&[("a", "1")]).to_string());
    let mut fixture = Fixture::answering(Type::Prometheus, "").await;
    let address = format!("https://127.0.0.1:{port}");
    fixture.source = source(Type::Prometheus, Some(&address), &[("ca.crt", &ca)]);
    assert_eq!(fixture.outcome().await, "[1.0]");
    fixture.source.secret = None;
    assert!(fixture.outcome().await.starts_with("invalid peer certificate"));
    fixture.source.provider.insecure_skip_verify = Some(true);
    assert_eq!(fixture.outcome().await, "[1.0]");
}

#[tokio::test]
async fn a_query_that_is_too_long_for_a_url_is_posted() {
    let mut fixture = Fixture::answering(Type::Prometheus, vector(&[])).await;
    fixture.question.query = "a".repeat(7000);
    fixture.query().await.unwrap();
    assert_eq!(
        fixture.request_line(0),
        "POST /api/v1/query partial_response=false nocache=1"
    );
    assert_eq!(
        fixture.mock.requests()[0].1,
        format!("query={}&time=1700000000.000", fixture.question.query)
    );
}
