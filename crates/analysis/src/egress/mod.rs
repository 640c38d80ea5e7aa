//! The one client for every URL that a resource names.

mod allow;
mod guard;
mod request;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{
    Client, ClientBuilder, Proxy, Response,
    header::{CONTENT_TYPE, LOCATION},
    redirect,
};
use url::Url;

pub use self::allow::{AllowList, BadEntry};
pub(crate) use self::request::Request;
use self::{
    allow::Denial,
    guard::{Guard, Lookup, Route, SYSTEM_LOOKUP},
};
use crate::text::{causes, root_cause};

const MAX_REDIRECTS: usize = 10;

/// Makes the calls that tenants ask for, within an administrator's [`AllowList`]. Clones share their connections.
///
/// The list is applied to the first URL and to each redirect: to an address in the URL, or else to every DNS answer.
/// A connection is made only to an answer that passed, so a name cannot change its address after the check.
///
/// # Behind a proxy
///
/// `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY` apply, except to `localhost` and loopback addresses. The
/// proxy itself need not be listed. It is only ever given an address that is admitted, or a name that is admitted as
/// a name. A name that depends on an address or range in the list is called directly.
///
/// One rule weakens, because the proxy resolves names for itself. A name is refused if the operator's own lookup
/// gives a link-local address, but is passed on if that lookup fails, and the proxy may get another answer. So **the
/// proxy must refuse link-local addresses too**, unless the list holds only names whose DNS is trusted.
#[derive(Clone, Debug)]
pub struct Egress(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    guard: Guard,
    proxies: Matcher,
    direct: Clients,
    http_proxy: Option<Clients>,
    https_proxy: Option<Clients>,
}

/// The HTTP client could not be built.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up an HTTP client: {}", root_cause(.0))]
pub struct SetupError(reqwest::Error);

/// Why a request got no reply. It never holds more of a URL than the host.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("not an http or https URL")]
    Scheme,
    #[error(transparent)]
    Denied(#[from] Denial),
    #[error("more than {MAX_REDIRECTS} redirects")]
    Redirects,
    #[error("{0}")]
    Certificate(String),
    #[error("{0}")]
    Transport(String),
}

impl Egress {
    /// Reads the proxy settings, and installs `ring` as the process's TLS provider if there is none.
    pub fn new(allowed: AllowList) -> Result<Self, SetupError> {
        Self::with(allowed, Matcher::from_env(), SYSTEM_LOOKUP).map_err(SetupError)
    }

    fn with(allowed: AllowList, proxies: Matcher, lookup: Lookup) -> reqwest::Result<Self> {
        // This fails only if a provider is there already, and any will do.
        #[allow(deprecated)]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let guard = Guard { allowed: Arc::new(allowed), lookup };
        Ok(Self(Arc::new(Inner {
            direct: Clients::new(|builder| builder.dns_resolver(guard.clone()))?,
            http_proxy: Clients::proxied(&proxies, "http")?,
            https_proxy: Clients::proxied(&proxies, "https")?,
            guard,
            proxies,
        })))
    }

    /// Sends `request` and follows redirects. The caller sets the deadline.
    pub(crate) async fn send(&self, mut request: Request) -> Result<Response, Fault> {
        // Followed here and not by reqwest, since each hop needs a check that waits on DNS, and its own route.
        for _ in 0..=MAX_REDIRECTS {
            let response = self.clients_for(&request.url).await?.send(request.clone()).await?;
            let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
            match request.redirected(response.status(), location) {
                Some(next) => request = next,
                None => return Ok(response),
            }
        }
        Err(Fault::Redirects)
    }

    async fn clients_for(&self, url: &Url) -> Result<&Clients, Fault> {
        let Inner { guard, proxies, direct, http_proxy, https_proxy } = &*self.0;
        let proxy = if url.scheme() == "https" { https_proxy } else { http_proxy };
        let proxy = proxy.as_ref().filter(|_| {
            url.origin().ascii_serialization().parse().is_ok_and(|origin| proxies.intercept(&origin).is_some())
        });
        let route = guard.route(url, if proxy.is_some() { Route::Proxy } else { Route::Direct }).await?;
        Ok(proxy.filter(|_| route == Route::Proxy).unwrap_or(direct))
    }
}

/// Two clients that differ only in verification. With separate pools, a call that verifies can never be given a
/// connection that did not.
#[derive(Debug)]
struct Clients {
    verifying: Client,
    trusting: Client,
}

impl Clients {
    fn new(route: impl Fn(ClientBuilder) -> ClientBuilder) -> reqwest::Result<Self> {
        let builder = || {
            let agent = concat!("serin/", env!("CARGO_PKG_VERSION"));
            route(Client::builder().user_agent(agent).redirect(redirect::Policy::none()).no_proxy())
        };
        Ok(Self {
            // With no CA roots on disk the first attempt fails. Trusting no certificate still leaves plain HTTP.
            verifying: builder().build().or_else(|_| builder().tls_certs_only([]).build())?,
            trusting: builder().tls_danger_accept_invalid_certs(true).build()?,
        })
    }

    /// Clients that connect to nothing but the proxy for `scheme`, if there is one.
    fn proxied(proxies: &Matcher, scheme: &str) -> reqwest::Result<Option<Self>> {
        // A matcher tells of its proxy only when asked about a host, so ask about one that nobody would exempt.
        let found = format!("{scheme}://any.invalid").parse().ok().and_then(|uri| proxies.intercept(&uri));
        let Some(found) = found else { return Ok(None) };
        let mut proxy = Proxy::all(found.uri().to_string())?;
        if let Some(credentials) = found.basic_auth() {
            proxy = proxy.custom_http_auth(credentials.clone());
        }
        Self::new(|builder| builder.proxy(proxy.clone())).map(Some)
    }

    async fn send(&self, Request { url, json, verify_tls }: Request) -> reqwest::Result<Response> {
        let client = if verify_tls { &self.verifying } else { &self.trusting };
        match json {
            Some(json) => client.post(url).header(CONTENT_TYPE, "application/json").body(json).send().await,
            None => client.get(url).send().await,
        }
    }
}

impl From<reqwest::Error> for Fault {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        if let Some(denial) = causes(&error).find_map(|cause| cause.downcast_ref::<Denial>()) {
            Self::Denied(denial.clone())
        } else if causes(&error).any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
        {
            Self::Certificate(root_cause(&error))
        } else {
            Self::Transport(root_cause(&error))
        }
    }
}
