//! Keeping other sites, and other users of this machine, from acting with the user's credentials.

use axum::{
    extract::{Request, State},
    http::{HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use crate::error::{Error, Result};

const HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; \
         frame-ancestors 'none'; base-uri 'none'; form-action 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

#[derive(Clone)]
pub struct Guard {
    /// It is in the path, since a cookie would also go to every other port of this machine.
    pub token: String,
    port: u16,
}

impl Guard {
    pub fn new(port: u16) -> Result<Self> {
        let mut secret = [0; 16];
        getrandom::fill(&mut secret).map_err(|error| Error::Unavailable(format!("cannot make a token: {error}")))?;
        Ok(Self {
            token: format!("{:032x}", u128::from_be_bytes(secret)),
            port,
        })
    }

    fn allows(&self, request: &Request) -> bool {
        let header = |name| {
            request
                .headers()
                .get(name)
                .map(|value| value.to_str().unwrap_or_default())
        };
        // DNS rebinding can point another site's name here, but cannot change the Host header that the browser sends.
        let is_own = |host: &&str| {
            ["127.0.0.1", "localhost"]
                .iter()
                .any(|own| *host == format!("{own}:{}", self.port))
        };
        let Some(host) = header(header::HOST).filter(is_own) else {
            return false;
        };
        let is_from_here = match header(header::ORIGIN) {
            Some(origin) => origin.strip_prefix("http://") == Some(host),
            None => request.method() == Method::GET,
        };
        let token = request.uri().path().split('/').nth(1).unwrap_or_default();
        is_from_here && bool::from(token.as_bytes().ct_eq(self.token.as_bytes()))
    }
}

pub async fn check_request(State(guard): State<Guard>, request: Request, next: Next) -> Response {
    let mut response = match guard.allows(&request) {
        true => next.run(request).await,
        false => (
            StatusCode::FORBIDDEN,
            "Open the address that `kubectl serin dashboard` printed.",
        )
            .into_response(),
    };
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
