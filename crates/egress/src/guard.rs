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

use super::{AllowList, RequestError, allow::Denial};

/// Where all traffic goes through a proxy, DNS queries for outside names may never be answered.
const LOOKUP_BEFORE_PROXY: Duration = Duration::from_secs(1);

pub(crate) type Lookup = fn(String) -> Pin<Box<dyn Future<Output = io::Result<Vec<SocketAddr>>> + Send>>;

pub(crate) const SYSTEM_LOOKUP: Lookup =
    |name| Box::pin(async { Ok(tokio::net::lookup_host((name, 0)).await?.collect()) });

/// How a request leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Direct,
    Proxy,
}

/// Decides on each URL, and is the only resolver that direct connections have.
#[derive(Clone, Debug)]
pub(super) struct Guard {
    pub allowed: Arc<AllowList>,
    pub lookup: Lookup,
}

impl Guard {
    /// How `url` may be reached, given the route that the environment asks for.
    pub async fn route(&self, url: &Url, wanted: Route) -> Result<Route, RequestError> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(RequestError::Scheme);
        }
        let address = match url.host() {
            None => return Err(RequestError::Scheme),
            Some(Host::Domain(name)) => return Ok(self.route_by_name(name, wanted).await?),
            Some(Host::Ipv4(address)) => IpAddr::from(address),
            Some(Host::Ipv6(address)) => IpAddr::from(address),
        };
        // A literal never reaches the resolver.
        self.allowed.check(None, address)?;
        Ok(if address.to_canonical().is_loopback() {
            Route::Direct
        } else {
            wanted
        })
    }

    /// Whether `url` may be reached through a tenant's `proxy`, whose own DNS answers are judged on connecting.
    pub async fn admit_through(&self, proxy: &Url, url: &Url) -> Result<(), RequestError> {
        self.route(proxy, Route::Direct).await.map_err(|error| match error {
            RequestError::Scheme => RequestError::ProxyScheme,
            other => other,
        })?;
        self.route(url, Route::Proxy).await?;
        match url.domain() {
            // Only its address could admit it, and the proxy would choose that for itself.
            Some(name) if !self.allowed.admits_name(name) => Err(Denial::Unlisted(name.into()).into()),
            _ => Ok(()),
        }
    }

    async fn route_by_name(&self, name: &str, wanted: Route) -> Result<Route, Denial> {
        if !self.allowed.admits_name(name) {
            // Only its address can admit it, and a proxy would choose that for itself.
            return if self.allowed.has_ranges() {
                Ok(Route::Direct)
            } else {
                Err(Denial::Unlisted(name.into()))
            };
        }
        if wanted == Route::Direct || name.trim_end_matches('.') == "localhost" {
            return Ok(Route::Direct);
        }
        if let Ok(Ok(answers)) = tokio::time::timeout(LOOKUP_BEFORE_PROXY, (self.lookup)(name.into())).await {
            // The proxy may pick any of them.
            answers
                .iter()
                .try_for_each(|answer| self.allowed.check(Some(name), answer.ip()))?;
        }
        Ok(Route::Proxy)
    }

    /// The addresses of `name` that may be called.
    async fn addresses(&self, name: &str) -> Result<Vec<SocketAddr>, Box<dyn Error + Send + Sync>> {
        let mut answers = (self.lookup)(name.into()).await?;
        let mut denial = None;
        answers.retain(|answer| match self.allowed.check(Some(name), answer.ip()) {
            Ok(()) => true,
            Err(why) => {
                denial = Some(why);
                false
            }
        });
        match denial {
            Some(denial) if answers.is_empty() => Err(denial.into()),
            _ => Ok(answers),
        }
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move { Ok(Box::new(guard.addresses(name.as_str()).await?.into_iter()) as Addrs) })
    }
}

/// A guard has no client and these have no DNS, so nothing is sent.
#[cfg(test)]
mod tests {
    use super::{Route::*, *};

    fn guard(list: &str) -> Guard {
        let lookup: Lookup = |name| {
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
        Guard {
            allowed: Arc::new(list.parse().unwrap()),
            lookup,
        }
    }

    async fn route(list: &str, host: &str, wanted: Route) -> Result<Route, String> {
        guard(list)
            .route(&format!("http://{host}/").parse().unwrap(), wanted)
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
                    route("", host, wanted).await.unwrap_err().contains("is link-local"),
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
        for (list, name, denial) in [
            ("", "link.test", Denial::LinkLocal("link.test".into())),
            ("link.test", "link.test", Denial::LinkLocal("link.test".into())),
            ("192.0.2.0/24", "inside.test", Denial::Unlisted("inside.test".into())),
        ] {
            assert_eq!(
                guard(list).addresses(name).await.unwrap_err().downcast_ref(),
                Some(&denial)
            );
        }
    }

    #[tokio::test]
    async fn a_name_that_no_answer_could_admit_is_not_looked_up() {
        let refusal = route("inside.test", "silent.test", Direct).await.unwrap_err();
        assert_eq!(refusal, "silent.test is not on the operator's allow-list");
    }

    #[tokio::test]
    async fn loopback_bypasses_the_proxy() {
        for host in ["localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]"] {
            assert_eq!(route("", host, Proxy).await, Ok(Direct), "{host}");
        }
        assert_eq!(route("", "10.0.0.1", Proxy).await, Ok(Proxy));
    }

    #[tokio::test]
    async fn a_name_that_only_its_address_can_admit_is_not_left_to_the_proxy() {
        assert_eq!(route("10.0.0.0/8", "inside.test", Proxy).await, Ok(Direct));
        assert_eq!(route("inside.test", "inside.test", Proxy).await, Ok(Proxy));
    }

    #[tokio::test(start_paused = true)]
    async fn the_proxy_gets_a_name_unless_it_is_known_to_be_link_local() {
        assert!(
            route("", "mixed.test", Proxy)
                .await
                .unwrap_err()
                .contains("is link-local")
        );
        for host in ["inside.test", "unknown.test", "silent.test"] {
            assert_eq!(route("", host, Proxy).await, Ok(Proxy), "{host}");
        }
    }
}
