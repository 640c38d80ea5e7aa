//! Applies the allow-list to URLs and to DNS answers.

use std::{
    error::Error,
    io,
    net::{IpAddr, SocketAddr},
    pin::Pin,
    sync::Arc,
    time::Duration,
};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::{Host, Url};

use super::{AllowList, RequestError, allow::HostNotAllowed};

/// The timeout of the DNS check on a name that goes to a proxy.
/// Where all traffic goes through a proxy, DNS queries for outside names may never be answered.
const DNS_TIMEOUT_BEFORE_PROXY: Duration = Duration::from_secs(1);

pub(crate) type DnsLookup = fn(String) -> Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;

pub(crate) const SYSTEM_LOOKUP: DnsLookup =
    |name| Box::pin(async { Ok(tokio::net::lookup_host((name, 0)).await?.collect()) });

/// Whether a request goes straight to its host or through a proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConnectionMode {
    Direct,
    Proxy,
}

/// Checks each URL against the allow-list. It is also the DNS resolver of all direct connections.
#[derive(Clone, Debug)]
pub(super) struct AllowListGuard {
    pub allowed: Arc<AllowList>,
    pub lookup: DnsLookup,
}

impl AllowListGuard {
    /// How `url` may be reached, given the mode that the proxy settings ask for.
    pub async fn connection_mode(&self, url: &Url, wanted: ConnectionMode) -> Result<ConnectionMode, RequestError> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(RequestError::Scheme);
        }
        let address = match url.host() {
            None => return Err(RequestError::Scheme),
            Some(Host::Domain(name)) => return Ok(self.connection_mode_for_name(name, wanted).await?),
            Some(Host::Ipv4(address)) => IpAddr::from(address),
            Some(Host::Ipv6(address)) => IpAddr::from(address),
        };
        // An IP address in a URL never reaches the resolver, so it is checked here.
        self.allowed.check(None, address)?;
        Ok(if address.to_canonical().is_loopback() {
            ConnectionMode::Direct
        } else {
            wanted
        })
    }

    /// Whether `url` may be reached through a tenant's `proxy`, whose own DNS answers are checked on connecting.
    pub async fn admit_through(&self, proxy: &Url, url: &Url) -> Result<(), RequestError> {
        self.connection_mode(proxy, ConnectionMode::Direct)
            .await
            .map_err(|error| match error {
                RequestError::Scheme => RequestError::ProxyScheme,
                other => other,
            })?;
        self.connection_mode(url, ConnectionMode::Proxy).await?;
        match url.domain() {
            // Only an IP range could admit this name, but the proxy resolves it, so its address cannot be checked.
            Some(name) if !self.allowed.admits_name(name) => Err(HostNotAllowed::Unlisted(name.into()).into()),
            _ => Ok(()),
        }
    }

    async fn connection_mode_for_name(
        &self,
        name: &str,
        wanted: ConnectionMode,
    ) -> Result<ConnectionMode, HostNotAllowed> {
        if !self.allowed.admits_name(name) {
            // Only an IP range can admit this name. Connect directly, since a proxy would resolve it unchecked.
            return if self.allowed.has_ranges() {
                Ok(ConnectionMode::Direct)
            } else {
                Err(HostNotAllowed::Unlisted(name.into()))
            };
        }
        if wanted == ConnectionMode::Direct || name.trim_end_matches('.') == "localhost" {
            return Ok(ConnectionMode::Direct);
        }
        if let Ok(Ok(answers)) = tokio::time::timeout(DNS_TIMEOUT_BEFORE_PROXY, (self.lookup)(name.into())).await {
            // The proxy may pick any of them.
            answers
                .iter()
                .try_for_each(|answer| self.allowed.check(Some(name), answer.ip()))?;
        }
        Ok(ConnectionMode::Proxy)
    }

    /// The addresses of `name` that may be called.
    async fn addresses(&self, name: &str) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
        let mut answers = (self.lookup)(name.into()).await?;
        let mut not_allowed = None;
        answers.retain(|answer| match self.allowed.check(Some(name), answer.ip()) {
            Ok(()) => true,
            Err(why) => {
                not_allowed = Some(why);
                false
            }
        });
        match not_allowed {
            Some(not_allowed) if answers.is_empty() => Err(not_allowed.into()),
            _ => Ok(answers),
        }
    }
}

impl Resolve for AllowListGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move { Ok(Box::new(guard.addresses(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

/// These tests send nothing: the guard has no HTTP client, and its DNS lookup is a stub.
#[cfg(test)]
mod tests {
    use super::{ConnectionMode::*, *};

    fn guard(list: &str) -> AllowListGuard {
        let lookup: DnsLookup = |name| {
            Box::pin(async move {
                let answers: &[&str] = match name.as_str() {
                    "inside.test" => &["10.0.0.1:0"],
                    "link.test" => &["169.254.1.2:0"],
                    "mixed.test" => &["169.254.1.2:0", "10.0.0.1:0", "[fe80::1]:0", "192.0.2.1:0"],
                    "silent.test" => std::future::pending().await,
                    _ => return Err(io::ErrorKind::NotFound.into()),
                };
                Ok(answers.iter().map(|answer| answer.parse().unwrap()).collect())
            })
        };
        AllowListGuard {
            allowed: Arc::new(list.parse().unwrap()),
            lookup,
        }
    }

    async fn connection_mode(list: &str, host: &str, wanted: ConnectionMode) -> Result<ConnectionMode, String> {
        guard(list)
            .connection_mode(&format!("http://{host}/").parse().unwrap(), wanted)
            .await
            .map_err(|error| error.to_string())
    }

    #[tokio::test]
    async fn a_link_local_literal_is_refused_however_it_is_spelled() {
        let hosts = [
            "169.254.1.2",
            "169.254.1.2.",
            "2851995906",
            "0xa9fe0102",
            "0251.0376.1.2",
            "169.254.258",
        ];
        for host in hosts
            .into_iter()
            .chain(["[::ffff:a9fe:102]", "[fe80::1]", "inside.test@169.254.1.2:81"])
        {
            for wanted in [Direct, Proxy] {
                assert!(
                    connection_mode("", host, wanted)
                        .await
                        .unwrap_err()
                        .contains("is link-local"),
                    "{host}"
                );
            }
        }
    }

    #[tokio::test]
    async fn only_admitted_answers_reach_the_connector() {
        for (list, kept) in [("", "[10.0.0.1:0, 192.0.2.1:0]"), ("10.0.0.0/8", "[10.0.0.1:0]")] {
            let answers: Vec<_> = guard(list)
                .resolve("mixed.test".parse().unwrap())
                .await
                .unwrap()
                .collect();
            assert_eq!(format!("{answers:?}"), kept);
        }
    }

    #[tokio::test]
    async fn a_name_with_no_admitted_answer_is_refused() {
        for (list, name, not_allowed) in [
            ("", "link.test", HostNotAllowed::LinkLocal("link.test".into())),
            ("link.test", "link.test", HostNotAllowed::LinkLocal("link.test".into())),
            (
                "192.0.2.0/24",
                "inside.test",
                HostNotAllowed::Unlisted("inside.test".into()),
            ),
        ] {
            assert_eq!(
                guard(list).addresses(name).await.unwrap_err().downcast_ref(),
                Some(&not_allowed)
            );
        }
    }

    #[tokio::test]
    async fn a_name_that_no_answer_could_admit_is_not_looked_up() {
        let refusal = connection_mode("inside.test", "silent.test", Direct).await.unwrap_err();
        assert_eq!(refusal, "silent.test is not on the operator's allow-list");
    }

    #[tokio::test]
    async fn loopback_bypasses_the_proxy() {
        for host in ["localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"] {
            assert_eq!(connection_mode("", host, Proxy).await, Ok(Direct), "{host}");
        }
        assert_eq!(connection_mode("", "10.0.0.1", Proxy).await, Ok(Proxy));
    }

    #[tokio::test]
    async fn a_name_that_only_its_address_can_admit_is_not_left_to_the_proxy() {
        assert_eq!(connection_mode("10.0.0.0/8", "inside.test", Proxy).await, Ok(Direct));
        assert_eq!(connection_mode("inside.test", "inside.test", Proxy).await, Ok(Proxy));
    }

    #[tokio::test(start_paused = true)]
    async fn the_proxy_gets_a_name_unless_it_is_known_to_be_link_local() {
        assert!(
            connection_mode("", "mixed.test", Proxy)
                .await
                .unwrap_err()
                .contains("is link-local")
        );
        for host in ["inside.test", "unknown.test", "silent.test"] {
            assert_eq!(connection_mode("", host, Proxy).await, Ok(Proxy), "{host}");
        }
    }
}
