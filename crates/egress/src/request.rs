//! A request, and how a redirect changes it.

use reqwest::{
    StatusCode,
    header::{HeaderMap, HeaderValue},
};
use url::Url;

use super::RequestError;
use crate::text::origin;

/// A POST if it has a body, and otherwise a GET.
#[derive(Clone)]
pub struct Request {
    /// Where it goes.
    pub url: Url,
    /// Credentials and users' headers. A request that has any is never redirected to another origin.
    pub headers: HeaderMap,
    /// What is posted.
    pub body: Option<Body>,
    /// Which certificates the server may present.
    pub trust: Trust,
    /// A tenant's proxy, in place of the environment's.
    pub proxy: Option<Url>,
}

/// The body of a POST.
#[derive(Clone)]
pub struct Body {
    /// The value of `Content-Type`.
    pub content_type: &'static str,
    /// The content.
    pub bytes: Vec<u8>,
}

/// Which certificates are accepted.
#[derive(Clone, PartialEq, Eq)]
pub enum Trust {
    /// The system's roots.
    System,
    /// The system's roots and those in this PEM bundle.
    SystemAndBundle(Vec<u8>),
    /// Any certificate: nothing is verified.
    Any,
}

impl Request {
    /// A GET with no headers, which trusts the system's roots.
    pub fn get(url: Url) -> Self {
        Self {
            url,
            headers: HeaderMap::new(),
            body: None,
            trust: Trust::System,
            proxy: None,
        }
    }

    /// A POST, otherwise like [`Request::get`].
    pub fn post(url: Url, content_type: &'static str, bytes: impl Into<Vec<u8>>) -> Self {
        Self {
            body: Some(Body {
                content_type,
                bytes: bytes.into(),
            }),
            ..Self::get(url)
        }
    }

    /// A POST of a JSON document.
    pub fn json(url: Url, json: String) -> Self {
        Self::post(url, "application/json", json)
    }

    /// Accepts any certificate unless `verify_tls` is set.
    pub fn with_tls_verification(self, verify_tls: bool) -> Self {
        if verify_tls {
            self
        } else {
            Self {
                trust: Trust::Any,
                ..self
            }
        }
    }

    /// The request that follows a reply, if that is a redirect which can be followed. The rules are Go's, except
    /// that a redirect which would take headers to another origin is refused. Without its headers the request could
    /// be answered for another tenant.
    pub(super) fn redirected(self, status: StatusCode, location: Option<&str>) -> Result<Option<Self>, RequestError> {
        let body = match status.as_u16() {
            301..=303 => None,
            307 | 308 => self.body,
            _ => return Ok(None),
        };
        // Joining keeps the URL's own credentials only if the location names no host.
        let url = location
            .filter(|location| !location.is_empty())
            .and_then(|location| self.url.join(location).ok());
        let Some(url) = url else { return Ok(None) };
        if !self.headers.is_empty() && url.origin() != self.url.origin() {
            return Err(RequestError::Elsewhere(origin(&url)));
        }
        Ok(Some(Self { url, body, ..self }))
    }
}

/// A header's value that `Debug` hides, unless `text` has a character that no header may hold.
pub fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn post() -> Request {
        Request::json("https://user:word@a.test/x?y".parse().unwrap(), "{}".into())
    }

    fn after(status: u16, location: Option<&str>) -> Option<(String, bool)> {
        let next = post().redirected(status.try_into().unwrap(), location).unwrap()?;
        Some((next.url.into(), next.body.is_some()))
    }

    #[test]
    fn only_307_and_308_repeat_the_body() {
        let posts = [301, 302, 303, 307, 308].map(|status| after(status, Some("/z")).unwrap().1);
        assert_eq!(posts, [false, false, false, true, true]);
    }

    #[test]
    fn credentials_do_not_follow_to_another_host() {
        assert_eq!(after(307, Some("/z")).unwrap().0, "https://user:word@a.test/z");
        assert_eq!(after(307, Some("//b.test/z")).unwrap().0, "https://b.test/z");
    }

    #[test]
    fn a_request_with_headers_stays_at_its_scheme_host_and_port() {
        let mut request = post();
        request.headers.insert("x-scope-orgid", sensitive("shop").unwrap());
        let after = |location| {
            request
                .clone()
                .redirected(StatusCode::TEMPORARY_REDIRECT, Some(location))
        };
        assert_eq!(after("https://a.test:443/z").unwrap().unwrap().headers, request.headers);
        for elsewhere in ["http://a.test", "https://b.a.test", "https://a.test:444"] {
            assert!(matches!(after(elsewhere), Err(RequestError::Elsewhere(origin)) if origin == elsewhere));
        }
    }

    #[test]
    fn other_statuses_and_unusable_locations_are_final() {
        for (status, location) in [
            (201, Some("/z")),
            (304, Some("/z")),
            (302, None),
            (302, Some("http://[")),
        ] {
            assert_eq!(after(status, location), None);
        }
    }
}
