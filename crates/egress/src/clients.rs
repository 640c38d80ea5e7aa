//! One HTTP client for each way of connecting.

use std::{
    collections::VecDeque,
    fmt,
    sync::{Mutex, PoisonError},
};

use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{Certificate, Client, ClientBuilder, Proxy, redirect};
use url::Url;

use super::{RequestError, Trust, guard::AllowListGuard};

/// Tenants choose proxies and CAs, so the number of clients needs a limit.
const MAX_CLIENTS: usize = 64;

/// Whether a connection is direct, or else which proxy it goes through.
#[derive(Clone, PartialEq, Eq)]
pub(super) enum Via {
    Direct,
    HttpProxy,
    HttpsProxy,
    /// A tenant's proxy, whose name is resolved like that of any other host.
    TenantProxy(Url),
}

/// The most recently used clients. Each has its own connection pool, so a call never reuses a connection that was
/// verified under another [`Trust`].
pub(super) struct Clients {
    guard: AllowListGuard,
    http_proxy: Option<Proxy>,
    https_proxy: Option<Proxy>,
    recent: Mutex<VecDeque<(Via, Trust, Client)>>,
}

impl Clients {
    pub fn new(guard: AllowListGuard, proxies: &Matcher) -> reqwest::Result<Self> {
        let (http_proxy, https_proxy) = (proxy_for(proxies, "http")?, proxy_for(proxies, "https")?);
        let clients = Self {
            guard,
            http_proxy,
            https_proxy,
            recent: Mutex::default(),
        };
        // Nearly every call uses this one, and start-up is the time to report that it cannot be built.
        let usual = clients.build(&Via::Direct, Some(Vec::new()))?;
        Ok(Self {
            recent: Mutex::new([(Via::Direct, Trust::System, usual)].into()),
            ..clients
        })
    }

    /// The environment's proxy for `scheme`, if it has one.
    pub fn proxy(&self, scheme: &str) -> Option<Via> {
        match scheme {
            "https" => self.https_proxy.as_ref().and(Some(Via::HttpsProxy)),
            _ => self.http_proxy.as_ref().and(Some(Via::HttpProxy)),
        }
    }

    pub fn get(&self, via: Via, trust: &Trust) -> Result<Client, RequestError> {
        let recent = || self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        {
            let mut recent = recent();
            let index = recent.iter().position(|known| known.0 == via && known.1 == *trust);
            if let Some(found) = index.and_then(|index| recent.remove(index)) {
                let client = found.2.clone();
                recent.push_front(found);
                return Ok(client);
            }
        }
        // Built with the lock released, since it reads the system's roots.
        let client = match trust {
            Trust::System => self.build(&via, Some(Vec::new()))?,
            Trust::Any => self.build(&via, None)?,
            Trust::SystemAndBundle(pem) => {
                let roots = Certificate::from_pem_bundle(pem).ok().filter(|roots| !roots.is_empty());
                self.build(&via, Some(roots.ok_or(RequestError::InvalidCaBundle)?))
                    .map_err(|_| RequestError::InvalidCaBundle)?
            }
        };
        let mut recent = recent();
        recent.push_front((via, trust.clone(), client.clone()));
        recent.truncate(MAX_CLIENTS);
        Ok(client)
    }

    /// A client that trusts `extra_roots` beside the system's, or with `None` any certificate.
    fn build(&self, via: &Via, extra_roots: Option<Vec<Certificate>>) -> reqwest::Result<Client> {
        let Some(roots) = extra_roots else {
            return self.builder(via)?.tls_danger_accept_invalid_certs(true).build();
        };
        // With no CA roots on disk the first attempt fails. Trusting no certificate still leaves plain HTTP.
        let merged = self.builder(via)?.tls_certs_merge(roots.clone()).build();
        merged.or_else(|_| self.builder(via)?.tls_certs_only(roots).build())
    }

    fn builder(&self, via: &Via) -> reqwest::Result<ClientBuilder> {
        let agent = concat!("serin/", env!("CARGO_PKG_VERSION"));
        let builder = Client::builder()
            .user_agent(agent)
            .redirect(redirect::Policy::none())
            .no_proxy();
        Ok(match (via, &self.http_proxy, &self.https_proxy) {
            (Via::HttpProxy, Some(proxy), _) | (Via::HttpsProxy, _, Some(proxy)) => builder.proxy(proxy.clone()),
            (Via::TenantProxy(proxy), ..) => builder
                .proxy(Proxy::all(proxy.clone())?)
                .dns_resolver(self.guard.clone()),
            _ => builder.dns_resolver(self.guard.clone()),
        })
    }
}

/// A proxy's URL may hold a password.
impl fmt::Debug for Clients {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Clients").finish_non_exhaustive()
    }
}

fn proxy_for(proxies: &Matcher, scheme: &str) -> reqwest::Result<Option<Proxy>> {
    // A matcher gives its proxy only when asked about a host, so ask about one that nobody would exempt.
    let found = format!("{scheme}://any.invalid")
        .parse()
        .ok()
        .and_then(|uri| proxies.intercept(&uri));
    let Some(found) = found else { return Ok(None) };
    let proxy = Proxy::all(found.uri().to_string())?;
    Ok(Some(match found.basic_auth() {
        Some(credentials) => proxy.custom_http_auth(credentials.clone()),
        None => proxy,
    }))
}
