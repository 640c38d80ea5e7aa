//! The one HTTP client for every URL that a resource names: metric backends, webhooks and chat services.
//!
//! Tenants choose those URLs, and the operator can reach more than they can. So every call leaves through [`Egress`],
//! which applies the administrator's [`AllowList`] to each address and each redirect.
//!
//! | Call | For |
//! |---|---|
//! | [`Egress::send`] | Any request. The caller sets the deadline and reads the reply. |
//! | [`Egress::call_hook`] | A Canary's webhook, with its timeout and retries |
//! | [`Egress::post`] | A receiver whose URL is itself a credential |
//!
//! [`text`] shortens what a server replied and hides credentials in it, so that it can be shown to users.

mod allow;
mod clients;
mod guard;
mod hook;
#[cfg(any(test, feature = "mock"))]
pub mod mock;
mod post;
mod request;
#[cfg(test)]
mod tests;
pub mod text;

use std::sync::Arc;

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{
    Response,
    header::{CONTENT_TYPE, HeaderValue, LOCATION},
};

pub use self::{
    allow::{AllowList, BadEntry, HostNotAllowed},
    hook::{HookError, Payload, retry::retry_after},
    post::{Answer, Post, PostError},
    request::{Body, Request, Trust, sensitive},
};
use self::{
    clients::{Clients, Via},
    guard::{AllowListGuard, ConnectionMode, DnsLookup, SYSTEM_LOOKUP},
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
///
/// A proxy that a resource names is used in place of those, for every host. It must be admitted like any other host,
/// and is given only what the environment's proxy would be given.
#[derive(Clone, Debug)]
pub struct Egress(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    guard: AllowListGuard,
    proxies: Matcher,
    clients: Clients,
}

/// The HTTP client could not be built.
#[derive(Debug, thiserror::Error)]
#[error("cannot set up an HTTP client: {}", root_cause(.0))]
pub struct SetupError(reqwest::Error);

/// Why a request got no reply. It never holds more of a URL than the host.
#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    /// The URL has another scheme, or no host.
    #[error("not an http or https URL")]
    Scheme,
    /// The allow-list does not admit the host.
    #[error(transparent)]
    Denied(#[from] HostNotAllowed),
    /// There were too many redirects.
    #[error("more than {MAX_REDIRECTS} redirects")]
    Redirects,
    /// A request with headers was redirected to this other origin.
    #[error("redirected to {0}, where credentials and headers do not follow")]
    Elsewhere(String),
    /// The URL of the tenant's proxy has another scheme, or no host.
    #[error("the proxy is not an http or https URL")]
    ProxyScheme,
    /// The bundle in [`Trust::SystemAndBundle`] cannot be read.
    #[error("the CA bundle is not a list of PEM certificates")]
    InvalidCaBundle,
    /// The server's certificate is not trusted.
    #[error("{0}")]
    Certificate(String),
    /// The connection failed or broke, so another attempt may succeed.
    #[error("{0}")]
    Transport(String),
}

impl Egress {
    /// Reads the proxy settings, and installs `ring` as the process's TLS provider if there is none.
    pub fn new(allowed: AllowList) -> Result<Self, SetupError> {
        Self::with(allowed, Matcher::from_env(), SYSTEM_LOOKUP).map_err(SetupError)
    }

    fn with(allowed: AllowList, proxies: Matcher, lookup: DnsLookup) -> reqwest::Result<Self> {
        // This fails only if a provider is there already, and any will do.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but is the provider that kube uses"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();

        let guard = AllowListGuard {
            allowed: Arc::new(allowed),
            lookup,
        };
        Ok(Self(Arc::new(Inner {
            clients: Clients::new(guard.clone(), &proxies)?,
            guard,
            proxies,
        })))
    }

    /// Sends `request` and follows redirects. The caller sets the deadline.
    pub async fn send(&self, mut request: Request) -> Result<Response, RequestError> {
        // Followed here and not by reqwest, since each hop needs a check that waits on DNS, and its own choice of
        // proxy.
        for _ in 0..=MAX_REDIRECTS {
            let response = self.send_once(request.clone()).await?;
            let location = response
                .headers()
                .get(LOCATION)
                .and_then(|location| location.to_str().ok());
            match request.redirected(response.status(), location)? {
                Some(next) => request = next,
                None => return Ok(response),
            }
        }
        Err(RequestError::Redirects)
    }

    async fn send_once(&self, request: Request) -> Result<Response, RequestError> {
        let client = self.0.clients.get(self.via(&request).await?, &request.trust)?;
        let Request {
            url, mut headers, body, ..
        } = request;
        let builder = match body {
            Some(Body { content_type, bytes }) => {
                headers.insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
                client.post(url).body(bytes)
            }
            None => client.get(url),
        };
        Ok(builder.headers(headers).send().await?)
    }

    async fn via(&self, Request { url, proxy, .. }: &Request) -> Result<Via, RequestError> {
        let Inner {
            guard,
            proxies,
            clients,
        } = &*self.0;
        if let Some(proxy) = proxy {
            guard.admit_through(proxy, url).await?;
            return Ok(Via::TenantProxy(proxy.clone()));
        }
        let is_intercepted = url
            .origin()
            .ascii_serialization()
            .parse()
            .is_ok_and(|origin| proxies.intercept(&origin).is_some());
        let proxy = if is_intercepted {
            clients.proxy(url.scheme())
        } else {
            None
        };
        let wanted = if proxy.is_some() {
            ConnectionMode::Proxy
        } else {
            ConnectionMode::Direct
        };
        match (guard.connection_mode(url, wanted).await?, proxy) {
            (ConnectionMode::Proxy, Some(proxy)) => Ok(proxy),
            _ => Ok(Via::Direct),
        }
    }
}

impl From<reqwest::Error> for RequestError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        if let Some(not_allowed) = causes(&error).find_map(|cause| cause.downcast_ref::<HostNotAllowed>()) {
            Self::Denied(not_allowed.clone())
        } else if causes(&error).any(|cause| matches!(cause.downcast_ref(), Some(rustls::Error::InvalidCertificate(_))))
        {
            Self::Certificate(root_cause(&error))
        } else {
            Self::Transport(root_cause(&error))
        }
    }
}
