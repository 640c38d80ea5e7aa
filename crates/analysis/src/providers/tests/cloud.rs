//! Finding, keeping and using the clouds' credentials.

use std::{env, fs, path::Path, process::Command};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use sha2::{Digest, Sha256};

use super::*;

const CHILD_URL: &str = "SERIN_TEST_STAND_IN";
const CHILD_TYPE: &str = "SERIN_TEST_TYPE";

/// Asks twice with the credentials that its environment leads to. `in_environment` starts it.
#[tokio::test]
#[ignore = "other tests run it, each in an environment of its own"]
async fn child() {
    let [url, r#type] = [CHILD_URL, CHILD_TYPE].map(|name| env::var(name).expect("only other tests can run this one"));
    let vendor = vendors::of(Type::named(&r#type).unwrap());
    let (url, source) = (
        url.parse().unwrap(),
        source(vendor.r#type, Some(sign_in::WORKSPACE), &[("project", "shop-1")]),
    );
    let (providers, kube) = (providers_at(&url), Arc::new(Relay(egress(), url)) as Arc<dyn KubeApi>);
    for _ in 0..2 {
        let outcome = providers.query(&source, &question(vendor.query), &kube).await;
        println!("outcome {:?}", outcome.map(values).map_err(|error| error.to_string()));
    }
}

/// What two queries give in a process that has `variables` and no others. The metadata service is off.
pub async fn in_environment(r#type: Type, mock: &Mock, variables: &[(&str, &str)]) -> Vec<String> {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(env::current_exe().unwrap());
    command
        .args(["--exact", "providers::tests::cloud::child", "--ignored", "--nocapture"])
        .env_clear();
    command
        .env("HOME", home.path())
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .envs(variables.iter().copied());
    command
        .env(CHILD_URL, mock.url.as_str())
        .env(CHILD_TYPE, r#type.as_str());
    let output = tokio::task::spawn_blocking(move || command.output())
        .await
        .unwrap()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success(),
        "{report}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    report
        .lines()
        .filter_map(|line| Some(line.split_once("outcome ")?.1.into()))
        .collect()
}

pub fn reply_with_value(r#type: Type) -> Response {
    reply(200, &vendors::of(r#type).reply("1"))
}

pub fn sent_headers(mock: &Mock, header: &str) -> Vec<String> {
    let requests = mock.requests();
    requests
        .iter()
        .map(|(head, _)| head.headers.get(header).map_or("", |v| v.to_str().unwrap()).into())
        .collect()
}

fn in_minutes(minutes: i64) -> String {
    Timestamp::from_second(Timestamp::now().as_second() + 60 * minutes)
        .unwrap()
        .to_string()
}

#[tokio::test]
async fn a_web_identity_is_exchanged_once_for_aws_credentials() {
    let sts = format!(
        "<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>\
         <AccessKeyId>ASIA1</AccessKeyId><SecretAccessKey>key</SecretAccessKey><SessionToken>one</SessionToken>\
         <Expiration>{}</Expiration></Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>",
        in_minutes(60)
    );
    let mock = Mock::start([
        reply(200, &sts),
        reply_with_value(Type::CloudWatch),
        reply_with_value(Type::CloudWatch),
    ])
    .await;
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, "projected").unwrap();
    let role = ("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/serin");
    let variables = [("AWS_WEB_IDENTITY_TOKEN_FILE", file.path().to_str().unwrap()), role];
    assert_eq!(
        in_environment(Type::CloudWatch, &mock, &variables).await,
        ["Ok([1.0])"; 2]
    );
    assert!(mock.requests()[0].1.contains("WebIdentityToken=projected"));
    assert_eq!(sent_headers(&mock, "x-amz-security-token"), ["", "one", "one"]);
}

#[tokio::test]
async fn a_pod_identity_is_renewed_before_it_expires_and_used_while_renewal_fails() {
    let issued = |token| {
        let body = json!({ "AccessKeyId": "A", "SecretAccessKey": "key", "Token": token, "Expiration": in_minutes(4) });
        reply(200, &body.to_string())
    };
    for (renewal, token) in [(issued("two"), "two"), (reply(403, ""), "one")] {
        let mock = Mock::start([
            issued("one"),
            reply_with_value(Type::CloudWatch),
            renewal,
            reply_with_value(Type::CloudWatch),
        ])
        .await;
        let variables = [("AWS_CONTAINER_CREDENTIALS_FULL_URI", mock.url.as_str())];
        assert_eq!(
            in_environment(Type::CloudWatch, &mock, &variables).await,
            ["Ok([1.0])"; 2]
        );
        assert_eq!(sent_headers(&mock, "x-amz-security-token"), ["", "one", "", token]);
    }
}

#[tokio::test]
async fn having_no_aws_credentials_is_said_so() {
    let mock = Mock::start([]).await;
    let outcomes = in_environment(Type::CloudWatch, &mock, &[]).await;
    assert!(
        outcomes[1].starts_with("Err(\"cloudwatch: the operator has no AWS credentials: "),
        "{outcomes:?}"
    );
    assert!(mock.requests().is_empty());
}

/// Works the signature out again from what arrived, as AWS would.
#[tokio::test]
async fn the_signature_covers_the_request_as_it_is_sent() {
    let fixture = Fixture::new(&vendors::of(Type::CloudWatch), [reply_with_value(Type::CloudWatch)]).await;
    fixture.query().await.unwrap();
    let header = |name: &str| fixture.header(name).concat();
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let hmac = |key: Vec<u8>, text: &str| {
        let padded = |with: u8| Vec::from_iter((0..64).map(|at| key.get(at).unwrap_or(&0) ^ with));
        let inner = Sha256::new_with_prefix(padded(0x36)).chain_update(text).finalize();
        Sha256::new_with_prefix(padded(0x5c))
            .chain_update(inner)
            .finalize()
            .to_vec()
    };

    let names = "content-type;host;x-amz-date;x-amz-security-token;x-amz-target";
    let headers = String::from_iter(names.split(';').map(|name| format!("{name}:{}\n", header(name))));
    let canonical = format!(
        "POST\n/\n\n{headers}\n{names}\n{}",
        hex(&Sha256::digest(&fixture.mock.requests()[0].1))
    );
    let date = header("x-amz-date");
    let scope = format!("{}/eu-west-1/monitoring/aws4_request", &date[..8]);
    let key = scope.split('/').fold(b"AWS4not-a-key".to_vec(), hmac);
    let signature = hex(&hmac(
        key,
        &format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{}", hex(&Sha256::digest(canonical))),
    ));
    let expected =
        format!("AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/{scope}, SignedHeaders={names}, Signature={signature}");
    assert_eq!(header("authorization"), expected);
    assert_eq!(header("x-amz-target"), "GraniteServiceVersion20100801.GetMetricData");
}

fn openssl(folder: &Path, arguments: &str) {
    let output = Command::new("openssl")
        .current_dir(folder)
        .args(arguments.split(' '))
        .output();
    let output = output.expect("install openssl, as .ci/run does");
    assert!(
        output.status.success(),
        "openssl {arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
}

/// A new service account's key, whose PEM is also in `folder`.
fn google_key(folder: &Path, token_uri: &Url) -> Value {
    openssl(folder, "genpkey -algorithm RSA -out key.pem");
    json!({
        "type": "service_account",
        "client_email": "me@shop-1.test",
        "private_key_id": "1",
        "private_key": fs::read_to_string(folder.join("key.pem")).unwrap(),
        "token_uri": token_uri.as_str(),
    })
}

#[tokio::test]
async fn a_tenants_google_key_signs_its_own_token_and_its_token_uri_is_never_called() {
    let (folder, token_uri) = (tempfile::tempdir().unwrap(), Mock::start([]).await);
    let mut key = google_key(folder.path(), &token_uri.url);
    let mut fixture = Fixture::new(&vendors::of(Type::Stackdriver), [reply_with_value(Type::Stackdriver)]).await;
    let with = |key: &Value| {
        source(
            Type::Stackdriver,
            None,
            &[("project", "1"), ("serviceAccountKey", &key.to_string())],
        )
    };
    fixture.source = with(&key);
    assert_eq!(fixture.outcome().await, "[1.0]");

    let header = fixture.header("authorization").concat();
    let token = header.strip_prefix("Bearer ").unwrap();
    let parts = Vec::from_iter(
        token
            .split('.')
            .map(|part| BASE64_URL_SAFE_NO_PAD.decode(part).unwrap()),
    );
    fs::write(folder.path().join("message"), token.rsplit_once('.').unwrap().0).unwrap();
    fs::write(folder.path().join("signature"), &parts[2]).unwrap();
    openssl(
        folder.path(),
        "dgst -sha256 -prverify key.pem -signature signature message",
    );
    let claims: Value = serde_json::from_slice(&parts[1]).unwrap();
    let (me, issued) = ("me@shop-1.test", claims["iat"].as_i64().unwrap());
    let audience = "https://monitoring.googleapis.com/";
    assert_eq!(
        claims,
        json!({ "iss": me, "sub": me, "aud": audience, "iat": issued, "exp": issued + 3600 })
    );

    let after = |seconds| {
        fixture
            .providers
            .identities
            .google
            .token_for(&key.to_string(), Timestamp::from_second(issued + seconds).unwrap())
    };
    assert_eq!(
        [after(60).unwrap() == token, after(3300).unwrap() == token],
        [true, false]
    );

    key["type"] = "external_account".into();
    fixture.source = with(&key);
    assert!(
        fixture
            .outcome()
            .await
            .ends_with("is not a JSON key of the type service_account")
    );
    assert!(token_uri.requests().is_empty());
}

/// Once the variable names a file, the search never goes on to the metadata server, even if the file is bad.
#[tokio::test]
async fn the_operators_google_token_is_fetched_once() {
    let token = reply(200, r#"{"access_token":"ya29.own","expires_in":3600}"#);
    let mock = Mock::start([
        token,
        reply_with_value(Type::Stackdriver),
        reply_with_value(Type::Stackdriver),
    ])
    .await;
    let folder = tempfile::tempdir().unwrap();
    let key = google_key(folder.path(), &mock.url);
    let file = folder.path().join("key.json");
    fs::write(&file, key.to_string()).unwrap();
    let variables = [("GOOGLE_APPLICATION_CREDENTIALS", file.to_str().unwrap())];
    assert_eq!(
        in_environment(Type::Stackdriver, &mock, &variables).await,
        ["Ok([1.0])"; 2]
    );
    assert_eq!(
        sent_headers(&mock, "authorization"),
        ["", "Bearer ya29.own", "Bearer ya29.own"]
    );
}
