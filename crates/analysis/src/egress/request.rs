//! A request, and what a redirect makes of it.

use reqwest::StatusCode;
use url::Url;

/// A POST if it has a body, and otherwise a GET.
#[derive(Clone)]
pub(crate) struct Request {
    pub url: Url,
    pub json: Option<String>,
    pub verify_tls: bool,
}

impl Request {
    /// The request that follows a reply, if that is a redirect which can be followed. The rules are those of Go.
    pub(super) fn redirected(self, status: StatusCode, location: Option<&str>) -> Option<Self> {
        let json = match status.as_u16() {
            301..=303 => None,
            307 | 308 => self.json,
            _ => return None,
        };
        // Joining keeps the credentials only if the location names no host.
        let url = self.url.join(location.filter(|location| !location.is_empty())?).ok()?;
        Some(Self { url, json, ..self })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(status: u16, location: Option<&str>) -> Option<(String, bool)> {
        let url = "https://user:word@a.test/x?y".parse().unwrap();
        let request = Request { url, json: Some("{}".into()), verify_tls: true };
        let next = request.redirected(status.try_into().unwrap(), location)?;
        Some((next.url.into(), next.json.is_some()))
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
    fn other_statuses_and_unusable_locations_are_final() {
        for (status, location) in [(201, Some("/z")), (304, Some("/z")), (302, None), (302, Some("http://["))] {
            assert_eq!(after(status, location), None);
        }
    }
}
