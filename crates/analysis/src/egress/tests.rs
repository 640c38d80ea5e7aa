//! The whole client. Every name resolves to loopback, and every address is that of a server started here.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    thread,
};

use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};

use super::*;
use crate::mock::{Mock, reply, reply_with};

const LOOPBACK: Lookup = |_| Box::pin(async { Ok(vec![([127, 0, 0, 1], 0).into()]) });

fn direct(list: &str) -> Egress {
    Egress::with(list.parse().unwrap(), Matcher::builder().build(), LOOPBACK).unwrap()
}

fn behind(proxy: &Mock, list: &str) -> Egress {
    let proxies = Matcher::builder().http(proxy.url_at("user:word@127.0.0.1")).no("exempt.test").build();
    Egress::with(list.parse().unwrap(), proxies, LOOPBACK).unwrap()
}

async fn get(egress: &Egress, url: &str, verify_tls: bool) -> Result<u16, Fault> {
    let request = Request { url: url.parse().unwrap(), json: None, verify_tls };
    egress.send(request).await.map(|response| response.status().as_u16())
}

#[tokio::test]
async fn a_refused_address_or_answer_gets_no_request() {
    let refused = Mock::start([reply(200, "")]).await;
    let egress = direct("127.0.0.2");
    for (host, verify_tls) in [("127.0.0.1", true), ("a.test", true), ("a.test", false)] {
        let fault = get(&egress, &refused.url_at(host), verify_tls).await.unwrap_err();
        assert!(matches!(&fault, Fault::Denied(Denial::Unlisted(name)) if name == host), "{fault:?}");
    }
    assert!(refused.requests().is_empty());
}

#[tokio::test]
async fn a_redirect_is_judged_like_the_first_url() {
    let refused = Mock::start([reply(200, "")]).await;
    let egress = direct("listed.test,127.0.0.2");
    for host in ["127.0.0.1", "other.test"] {
        let listed = Mock::start([reply_with(307, "location", &refused.url_at(host))]).await;
        let fault = get(&egress, &listed.url_at("listed.test"), true).await.unwrap_err();
        assert_eq!(fault.to_string(), format!("{host} is not on the operator's allow-list"));
        assert_eq!(listed.requests().len(), 1);
    }
    assert!(refused.requests().is_empty());
}

#[tokio::test]
async fn ten_redirects_are_followed_and_no_more() {
    let egress = direct("");
    for (redirects, outcome) in [(10, "Ok(200)"), (11, "Err(Redirects)")] {
        let mock = Mock::start((0..redirects).map(|_| reply_with(302, "location", "/")).chain([reply(200, "")])).await;
        assert_eq!(format!("{:?}", get(&egress, mock.url.as_str(), true).await), outcome);
    }
}

#[tokio::test]
async fn a_redirect_passes_on_nothing_of_the_first_url() {
    let second = Mock::start([reply(200, "")]).await;
    let first = Mock::start([reply_with(307, "location", second.url.as_str())]).await;
    get(&direct(""), &(first.url_at("user:word@127.0.0.1") + "token"), true).await.unwrap();
    assert!(first.requests()[0].0.headers.contains_key("authorization"));
    let headers = &second.requests()[0].0.headers;
    assert!(!headers.contains_key("authorization") && !headers.contains_key("referer"), "{headers:?}");
}

#[tokio::test]
async fn the_proxy_is_used_with_or_without_verification_and_need_not_be_listed() {
    for verify_tls in [true, false] {
        let (proxy, server) = (Mock::start([reply(202, "")]).await, Mock::start([reply(200, "")]).await);
        let url = server.url_at("listed.test");
        assert_eq!(get(&behind(&proxy, "listed.test"), &url, verify_tls).await.unwrap(), 202);
        let head = &proxy.requests()[0].0;
        assert_eq!(head.uri.to_string(), url);
        assert_eq!(head.headers["proxy-authorization"], "Basic dXNlcjp3b3Jk");
    }
}

#[tokio::test]
async fn the_proxy_hears_nothing_of_loopback_exempt_or_refused_hosts() {
    let (proxy, server) = (Mock::start([reply(202, "")]).await, Mock::start([200; 3].map(|ok| reply(ok, ""))).await);
    let egress = behind(&proxy, "");
    for host in ["127.0.0.1", "localhost", "exempt.test"] {
        assert_eq!(get(&egress, &server.url_at(host), true).await.unwrap(), 200);
    }
    let refused = get(&behind(&proxy, "listed.test"), &server.url_at("other.test"), true).await;
    assert!(matches!(refused, Err(Fault::Denied(_))));
    assert!(proxy.requests().is_empty());
}

/// Serves two connections under a certificate that it signed itself.
fn self_signed_server() -> String {
    let signed = rcgen::generate_simple_self_signed(["a.test".to_owned()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(signed.signing_key.serialize_der().into());
    #[allow(deprecated)]
    let config = ServerConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let config = config
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![signed.cert.der().clone()], key);
    let config = Arc::new(config.unwrap());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://a.test:{}", listener.local_addr().unwrap().port());
    thread::spawn(move || {
        for socket in listener.incoming().take(2) {
            let mut stream = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), socket.unwrap());
            if BufReader::new(&mut stream).lines().map_while(Result::ok).any(|line| line.is_empty()) {
                stream.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n").unwrap();
            }
        }
    });
    url
}

#[tokio::test]
async fn an_untrusted_certificate_passes_only_without_verification() {
    let egress = direct("");
    let url = self_signed_server();
    assert_eq!(get(&egress, &url, false).await.unwrap(), 200);
    let fault = get(&egress, &url, true).await.unwrap_err();
    assert!(matches!(fault, Fault::Certificate(_)), "{fault:?}");
}
