//! Signing in to managed Prometheus.

use std::fs;

use super::{
    super::identity::SignIn,
    cloud::{in_environment, reply_with_value, sent_headers},
    *,
};

pub const WORKSPACE: &str = "https://shop-abc1.eastus.prometheus.monitor.azure.com";

fn token(text: &str, seconds: u32) -> Response {
    reply(
        200,
        &json!({"access_token": text, "token_type": "Bearer", "expires_in": seconds}).to_string(),
    )
}

fn prometheus_reply() -> Response {
    reply_with_value(Type::Prometheus)
}

async fn fixture_at(
    r#type: Type,
    address: &str,
    secret: &[(&str, &str)],
    replies: impl IntoIterator<Item = Response>,
) -> Fixture {
    Fixture {
        source: source(r#type, Some(address), secret),
        ..Fixture::new(&vendors::of(Type::Prometheus), replies).await
    }
}

#[test]
fn the_operators_identity_goes_only_to_the_clouds_own_hosts() {
    let cloud = |address: &str, secret: &[(&str, &str)]| match SignIn::for_prometheus(
        &source(Type::Prometheus, None, secret),
        &address.parse().unwrap(),
    )
    .ok()
    .unwrap()
    {
        Some(SignIn::Aws { service, region }) => format!("{service} {region}"),
        Some(SignIn::Google) => "google".into(),
        Some(SignIn::Entra(_)) => "entra".into(),
        _ => "none".into(),
    };
    for (address, expected) in [
        (
            "https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-1",
            "aps eu-west-1",
        ),
        (
            "https://vpce-1.aps-workspaces.eu-west-1.vpce.amazonaws.com",
            "aps eu-west-1",
        ),
        (
            "https://monitoring.googleapis.com/v1/projects/a/location/global/prometheus",
            "google",
        ),
        (WORKSPACE, "entra"),
        ("https://a.prometheus.monitor.azure.cn", "entra"),
        ("http://a.prometheus.monitor.azure.com", "none"),
        ("https://aprometheus.monitor.azure.com", "none"),
        ("https://a.prometheus.monitor.azure.com.a.test", "none"),
        ("https://monitoring.googleapis.com.a.test", "none"),
        ("https://monitoring.googleapis.com@a.test", "none"),
        ("https://aps-workspaces.s3-us-west-2.amazonaws.com", "none"),
        ("https://aps-workspaces.eu-west-1.amazonaws.com.a.test", "none"),
    ] {
        assert_eq!(cloud(address, &[]), expected, "{address}");
        assert_eq!(cloud(address, &[("token", "mine")]), "none");
    }
}

#[tokio::test]
async fn amazons_prometheus_is_sent_a_signed_form() {
    let address = "https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-1";
    let fixture = fixture_at(Type::Prometheus, address, &[], [prometheus_reply()]).await;
    assert_eq!(fixture.outcome().await, "[1.0]");
    assert_eq!(fixture.request_line(0), "POST /workspaces/ws-1/api/v1/query");
    assert!(
        fixture.header("authorization")[0].contains("/eu-west-1/aps/aws4_request, SignedHeaders=content-type;host;")
    );
}

#[tokio::test]
async fn a_service_principal_is_asked_for_once_and_its_token_is_not_anothers() {
    let secret = |password| [("clientId", "me"), ("tenantId", "shop"), ("clientSecret", password)];
    let replies = [
        token("one", 3600),
        prometheus_reply(),
        prometheus_reply(),
        token("two", 3600),
        prometheus_reply(),
    ];
    let mut fixture = fixture_at(Type::AzureMonitor, WORKSPACE, &secret("a&b"), replies).await;
    for password in ["a&b", "a&b", "other"] {
        fixture.source = source(Type::AzureMonitor, Some(WORKSPACE), &secret(password));
        assert_eq!(fixture.outcome().await, "[1.0]");
    }
    assert_eq!(fixture.request_line(0), "POST /shop/oauth2/v2.0/token");
    let scope = "https%3A%2F%2Fprometheus.monitor.azure.com%2F.default";
    assert_eq!(
        fixture.mock.requests()[0].1,
        format!("grant_type=client_credentials&client_id=me&scope={scope}&client_secret=a%26b")
    );
    assert_eq!(
        sent_headers(&fixture.mock, "authorization"),
        ["", "Bearer one", "Bearer one", "", "Bearer two"]
    );
}

#[tokio::test]
async fn azures_workload_identity_exchanges_the_pods_token() {
    let (mock, file) = (
        Mock::start([token("own", 3600), prometheus_reply(), prometheus_reply()]).await,
        tempfile::NamedTempFile::new().unwrap(),
    );
    fs::write(&file, "projected\n").unwrap();
    let file = ("AZURE_FEDERATED_TOKEN_FILE", file.path().to_str().unwrap());
    let variables = [("AZURE_CLIENT_ID", "me"), ("AZURE_TENANT_ID", "shop"), file];
    assert_eq!(
        in_environment(Type::AzureMonitor, &mock, &variables).await,
        ["Ok([1.0])"; 2]
    );
    assert!(mock.requests()[0].1.ends_with("jwt-bearer&client_assertion=projected"));
    assert_eq!(sent_headers(&mock, "authorization"), ["", "Bearer own", "Bearer own"]);

    let no_credentials = in_environment(Type::AzureMonitor, &mock, &[]).await;
    assert!(
        no_credentials[0].contains("no Azure workload identity: AZURE_CLIENT_ID is not set"),
        "{no_credentials:?}"
    );
}

#[tokio::test]
async fn azure_monitor_is_refused_what_could_give_its_token_away() {
    let secret = [("clientId", "me"), ("tenantId", "shop"), ("clientSecret", "word")];
    for (address, secret, skips, problem) in [
        ("https://a.test", &secret[..], None, "must be the https query endpoint"),
        (WORKSPACE, &secret, Some(true), "insecureSkipVerify would expose"),
        (WORKSPACE, &secret[1..], None, "the Secret has no key clientId"),
    ] {
        let mut fixture = fixture_at(Type::AzureMonitor, address, secret, []).await;
        fixture.source.provider.insecure_skip_verify = skips;
        let error = fixture.query().await.unwrap_err();
        assert!(
            error.to_string().contains(problem) && error.is_misconfigured(),
            "{error}"
        );
        assert!(fixture.mock.requests().is_empty());
    }
}

#[tokio::test]
async fn an_oauth2_token_is_renewed_once_it_has_expired_and_a_refusal_shows_no_secret() {
    let error_reply = reply(
        401,
        r#"{"error":"invalid_client","error_description":"who is s3cret-word?"}"#,
    );
    let issuer = Mock::start([token("one", 0), token("two", 0), error_reply]).await;
    let secret = [
        ("tokenUrl", issuer.url.as_str()),
        ("clientId", "a:b"),
        ("clientSecret", "s3cret-word"),
        ("scopes", "read all"),
    ];
    let mut fixture = Fixture::new(&vendors::of(Type::Prometheus), [prometheus_reply(), prometheus_reply()]).await;
    fixture.source = source(Type::Prometheus, Some(fixture.mock.url.as_str()), &secret);
    for outcome in ["[1.0]", "[1.0]", "HTTP 401 Unauthorized: who is ***?"] {
        assert_eq!(fixture.outcome().await, outcome);
    }
    assert_eq!(issuer.requests()[0].1, "grant_type=client_credentials&scope=read+all");
    assert_eq!(
        sent_headers(&issuer, "authorization")[0],
        "Basic YSUzQWI6czNjcmV0LXdvcmQ="
    );
    assert_eq!(
        sent_headers(&fixture.mock, "authorization"),
        ["Bearer one", "Bearer two"]
    );
}

const AMAZON: &str = "https://aps-workspaces.eu-west-1.amazonaws.com/workspaces/ws-1";
const GOOGLE: &str = "https://monitoring.googleapis.com/v1/projects/a/location/global/prometheus";

/// Tests the rule alone, so that no bug in it can set off a search for Google's metadata server.
#[test]
fn a_source_that_may_not_use_the_operators_identity_needs_credentials_of_its_own() {
    for (address, secret, is_admitted) in [
        (AMAZON, &[][..], false),
        (GOOGLE, &[], false),
        (GOOGLE, &[("serviceAccountKey", "a key")], true),
        (WORKSPACE, &[], false),
        (WORKSPACE, &[("clientId", "me"), ("tenantId", "shop")], false),
        (
            WORKSPACE,
            &[("clientId", "me"), ("tenantId", "shop"), ("clientSecret", "word")],
            true,
        ),
    ] {
        let allowed = source(Type::Prometheus, Some(address), secret);
        let sign_in = SignIn::for_prometheus(&allowed, &address.parse().unwrap())
            .unwrap()
            .unwrap();
        assert!(sign_in.check_allowed(&allowed).is_ok());
        let source = Source {
            may_sign_in_as_operator: false,
            ..allowed
        };
        assert_eq!(
            sign_in.check_allowed(&source).is_ok(),
            is_admitted,
            "{address} {secret:?}"
        );
    }
}

#[tokio::test]
async fn nothing_is_sent_as_the_operator_for_a_source_that_may_not_use_its_identity() {
    let mut fixture = fixture_at(Type::Prometheus, AMAZON, &[], [prometheus_reply()]).await;
    fixture.source.may_sign_in_as_operator = false;
    let error = fixture.query().await.unwrap_err();
    assert!(
        error.to_string().ends_with("or use a MetricTemplate") && error.is_misconfigured(),
        "{error}"
    );
    assert!(fixture.ping().await.is_err() && fixture.mock.requests().is_empty());
}

#[tokio::test]
async fn headers_for_a_managed_prometheus_are_sent_or_refused_but_never_dropped() {
    let rejection = "headers cannot be sent with the operator's AWS or Google identity: remove them";
    for (address, secret, outcome, headers) in [
        (AMAZON, &[][..], rejection, &[][..]),
        (GOOGLE, &[("serviceAccountKey", "a key")], "[1.0]", &["a"]),
    ] {
        let mut fixture = fixture_at(Type::Prometheus, address, secret, [prometheus_reply()]).await;
        fixture.source.provider.headers = Some([("x-team".into(), vec!["a".into()])].into());
        assert_eq!(fixture.outcome().await, outcome);
        assert_eq!(sent_headers(&fixture.mock, "x-team"), headers);
    }
}
