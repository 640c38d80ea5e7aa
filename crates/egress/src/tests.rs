//! The whole client. Every name resolves to loopback, and every address is that of a server started here.

use super::*;
use crate::mock::{Mock, reply, reply_with, self_signed};

const LOOPBACK: DnsLookup = |_| Box::pin(async { Ok(vec![([127, 0, 0, 1], 0).into()]) });

fn without_proxy(list: &str) -> Egress {
    Egress::with(list.parse().unwrap(), Matcher::builder().build(), LOOPBACK).unwrap()
}

fn behind_proxy(proxy: &Mock, list: &str) -> Egress {
    let proxies = Matcher::builder()
        .http(proxy.url_at("user:word@127.0.0.1"))
        .no("exempt.test")
        .build();
    Egress::with(list.parse().unwrap(), proxies, LOOPBACK).unwrap()
}

async fn get(egress: &Egress, url: &str, verify_tls: bool) -> Result<u16, RequestError> {
    let request = Request::get(url.parse().unwrap()).with_tls_verification(verify_tls);
    egress.send(request).await.map(|response| response.status().as_u16())
}

#[tokio::test]
async fn a_refused_address_or_answer_gets_no_request() {
    let refused = Mock::start([reply(200, "")]).await;
    let egress = without_proxy("127.0.0.2");
    for (host, verify_tls) in [("127.0.0.1", true), ("a.test", true), ("a.test", false)] {
        let error = get(&egress, &refused.url_at(host), verify_tls).await.unwrap_err();
        assert!(
            matches!(&error, RequestError::Denied(HostNotAllowed::Unlisted(name)) if name == host),
            "{error:?}"
        );
    }
    assert!(refused.requests().is_empty());
}

#[tokio::test]
async fn a_redirect_is_judged_like_the_first_url() {
    let refused = Mock::start([reply(200, "")]).await;
    let egress = without_proxy("listed.test,127.0.0.2");
    for host in ["127.0.0.1", "other.test"] {
        let listed = Mock::start([reply_with(307, "location", &refused.url_at(host))]).await;
        let error = get(&egress, &listed.url_at("listed.test"), true).await.unwrap_err();
        assert_eq!(error.to_string(), format!("{host} is not on the operator's allow-list"));
        assert_eq!(listed.requests().len(), 1);
    }
    assert!(refused.requests().is_empty());
}

#[tokio::test]
async fn ten_redirects_are_followed_and_no_more() {
    let egress = without_proxy("");
    for (redirects, outcome) in [(10, "Ok(200)"), (11, "Err(Redirects)")] {
        let mock = Mock::start(
            (0..redirects)
                .map(|_| reply_with(302, "location", "/"))
                .chain([reply(200, "")]),
        )
        .await;
        assert_eq!(format!("{:?}", get(&egress, mock.url.as_str(), true).await), outcome);
    }
}

#[tokio::test]
async fn a_redirect_passes_on_nothing_of_the_first_url() {
    let second = Mock::start([reply(200, "")]).await;
    let first = Mock::start([reply_with(307, "location", second.url.as_str())]).await;
    get(
        &without_proxy(""),
        &(first.url_at("user:word@127.0.0.1") + "token"),
        true,
    )
    .await
    .unwrap();
    assert!(first.requests()[0].0.headers.contains_key("authorization"));
    let headers = &second.requests()[0].0.headers;
    assert!(
        !headers.contains_key("authorization") && !headers.contains_key("referer"),
        "{headers:?}"
    );
}

#[tokio::test]
async fn the_proxy_is_used_with_or_without_verification_and_need_not_be_listed() {
    for verify_tls in [true, false] {
        let (proxy, server) = (Mock::start([reply(202, "")]).await, Mock::start([reply(200, "")]).await);
        let url = server.url_at("listed.test");
        assert_eq!(
            get(&behind_proxy(&proxy, "listed.test"), &url, verify_tls)
                .await
                .unwrap(),
            202
        );
        let head = &proxy.requests()[0].0;
        assert_eq!(head.uri.to_string(), url);
        assert_eq!(head.headers["proxy-authorization"], "Basic dXNlcjp3b3Jk");
    }
}

#[tokio::test]
async fn the_proxy_gets_no_request_for_loopback_exempt_or_refused_hosts() {
    let (proxy, server) = (
        Mock::start([reply(202, "")]).await,
        Mock::start([200; 3].map(|ok| reply(ok, ""))).await,
    );
    let egress = behind_proxy(&proxy, "");
    for host in ["127.0.0.1", "localhost", "exempt.test"] {
        assert_eq!(get(&egress, &server.url_at(host), true).await.unwrap(), 200);
    }
    let refused = get(&behind_proxy(&proxy, "listed.test"), &server.url_at("other.test"), true).await;
    assert!(matches!(refused, Err(RequestError::Denied(_))));
    assert!(proxy.requests().is_empty());
}

fn self_signed_server() -> (String, String) {
    let (port, ca) = self_signed("a.test", "");
    (format!("https://a.test:{port}"), ca)
}

#[tokio::test]
async fn an_untrusted_certificate_passes_only_without_verification() {
    let egress = without_proxy("");
    let (url, _) = self_signed_server();
    assert_eq!(get(&egress, &url, false).await.unwrap(), 200);
    let error = get(&egress, &url, true).await.unwrap_err();
    assert!(matches!(error, RequestError::Certificate(_)), "{error:?}");
}

#[tokio::test]
async fn an_extra_ca_is_trusted_only_by_the_request_that_brings_it() {
    let egress = without_proxy("");
    let ((url, ca), (_, other_ca)) = (self_signed_server(), self_signed_server());
    let with = |ca: &str| {
        egress.send(Request {
            trust: Trust::SystemAndBundle(ca.into()),
            ..Request::get(url.parse().unwrap())
        })
    };
    assert_eq!(with(&ca).await.unwrap().status(), 200);
    assert!(matches!(with(&other_ca).await, Err(RequestError::Certificate(_))));
    assert!(matches!(
        get(&egress, &url, true).await,
        Err(RequestError::Certificate(_))
    ));
    for junk in [
        "",
        "words",
        "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n",
    ] {
        assert!(matches!(with(junk).await, Err(RequestError::InvalidCaBundle)), "{junk}");
    }
}

fn post(url: &str, bearer: Option<&str>, proxy: Option<&str>) -> Post {
    let proxy = proxy.map(|proxy| proxy.parse().unwrap());
    Post {
        url: url.parse().unwrap(),
        json: "{}".into(),
        bearer: bearer.map(Into::into),
        proxy,
    }
}

#[tokio::test]
async fn a_post_carries_its_token_and_its_answer_repeats_no_secret() {
    let body_with_secrets = r"no /hooks/0123456789abcdef, \/hooks\/0123456789abcdef, 0123456789abcdef or xoxb-1 here";
    let server = Mock::start([reply(403, body_with_secrets)]).await;
    let url = format!("{}hooks/0123456789abcdef", server.url);
    let answer = without_proxy("")
        .post(post(&url, Some("xoxb-1\n"), None))
        .await
        .unwrap();
    assert_eq!(
        answer,
        Answer {
            status: 403,
            body: "no ***, ***, *** or *** here".into(),
            retry_after: None
        }
    );
    let (head, body) = &server.requests()[0];
    assert_eq!(
        (head.headers["authorization"].to_str().unwrap(), body.as_str()),
        ("Bearer xoxb-1", "{}")
    );
    assert_eq!(head.headers["content-type"], "application/json");
}

#[tokio::test]
async fn a_long_answer_is_cut_and_never_within_a_secret() {
    let padding = " ".repeat((64 << 10) - 5);
    let server = Mock::start([reply(200, &format!("{padding}xoxb-12345{padding}"))]).await;
    let answer = without_proxy("")
        .post(post(server.url.as_str(), Some("xoxb-12345"), None))
        .await
        .unwrap();
    assert!(answer.body == padding, "{}", answer.body.trim());
}

#[tokio::test]
async fn a_token_does_not_follow_a_redirect_to_another_origin() {
    let second = Mock::start([reply(200, "")]).await;
    let first = Mock::start([reply_with(307, "location", &format!("{}path", second.url))]).await;
    let error = without_proxy("")
        .post(post(&format!("{}path", first.url), Some("token"), None))
        .await
        .unwrap_err();
    let [from, to] = [&first, &second].map(|mock| mock.url.origin().ascii_serialization());
    assert_eq!(
        error.to_string(),
        format!("{from}: redirected to {to}, where credentials and headers do not follow")
    );
    assert!(second.requests().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_post_gives_up_after_five_seconds() {
    let server = Mock::start([]).await;
    let error = without_proxy("")
        .post(post(server.url.as_str(), None, None))
        .await
        .unwrap_err();
    assert!(error.to_string().ends_with(": no answer within 5s"), "{error}");
}

#[tokio::test]
async fn a_tenants_proxy_replaces_the_environments() {
    let (ours, theirs) = (Mock::start([reply(200, "")]).await, Mock::start([reply(202, "")]).await);
    let post = post("http://listed.test/x", None, Some(&theirs.url_at("me:word@proxy.test")));
    assert_eq!(
        behind_proxy(&ours, "listed.test,proxy.test")
            .post(post)
            .await
            .unwrap()
            .status,
        202
    );
    let head = &theirs.requests()[0].0;
    assert_eq!(head.uri, "http://listed.test/x");
    assert_eq!(head.headers["proxy-authorization"], "Basic bWU6d29yZA==");
}

#[tokio::test]
async fn a_tenants_proxy_and_the_destination_must_both_be_admitted() {
    let proxy = Mock::start([reply(200, "")]).await;
    for (list, proxy_host, refused) in [
        ("a.test", "proxy.test", "proxy.test"),
        ("a.test", "127.0.0.1", "127.0.0.1"),
        ("a.test,127.0.0.2", "proxy.test", "proxy.test"),
        ("proxy.test", "proxy.test", "a.test"),
        ("127.0.0.1", "127.0.0.1", "a.test"),
    ] {
        let error = without_proxy(list)
            .post(post("http://a.test/x", None, Some(&proxy.url_at(proxy_host))))
            .await;
        let expected = format!("http://a.test: {refused} is not on the operator's allow-list");
        assert_eq!(error.unwrap_err().to_string(), expected);
    }
    assert!(proxy.requests().is_empty());
}
