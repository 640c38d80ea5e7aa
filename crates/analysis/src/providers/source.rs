//! What a query is made from, and the parts of it that every backend reads alike.

use std::{collections::BTreeMap, fmt, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::header::{AUTHORIZATION, HeaderName};
use serin_api::{
    duration,
    resources::{MetricProvider, QueryApi},
};
use serin_egress::{Request, RequestError, Trust, sensitive};
use url::Url;

use super::CallError;
use crate::Period;

const CA_KEY: &str = "ca.crt";
const MAX_HEADERS: usize = 64;
/// How many intervals a hosted backend is asked about. It chooses the width of its buckets by that, and users' bounds
/// are tuned to what Flagger gets.
const INTERVALS_ASKED: u32 = 10;

/// They describe the connection. `Host` could also reach a site that the allow-list does not admit.
const RESERVED_HEADERS: [&str; 6] = [
    "host",
    "connection",
    "content-length",
    "transfer-encoding",
    "upgrade",
    "accept-encoding",
];

/// A backend and its credentials.
#[derive(Clone, Default, PartialEq)]
pub struct Source {
    /// As a MetricTemplate has it. Its `secretRef` is not read.
    pub provider: MetricProvider,
    /// The data of the Secret, if the provider names one.
    pub secret: Option<BTreeMap<String, Vec<u8>>>,
    /// Whether the operator's own cloud identity may sign in to it. Never so for what a Canary's author chose.
    pub may_sign_in_as_operator: bool,
}

/// What to ask.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question {
    /// Already rendered.
    pub query: String,
    /// The check's interval as the user wrote it. Only the backends that need a duration parse it.
    pub interval: String,
    /// The time in question, for the backends that are told.
    pub period: Period,
    /// The only namespace that a Keptn or external metrics query may name.
    pub allowed_namespace: Option<String>,
}

/// The address and the headers may hold credentials too.
impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let keys = self.secret.as_ref().map(BTreeMap::keys);
        f.debug_struct("Source")
            .field("type", &self.provider.r#type)
            .field("secret", &keys)
            .finish_non_exhaustive()
    }
}

impl Source {
    /// Which of the `known` APIs to query it by. The first is the default.
    pub(super) fn api(&self, known: &[QueryApi]) -> Result<Option<QueryApi>, CallError> {
        match self.provider.api {
            Some(api) if !known.contains(&api) => Err(CallError::setup(format!(
                "provider.api cannot be {api} with the type {}",
                self.provider.r#type
            ))),
            api => Ok(api.or(known.first().copied())),
        }
    }

    /// Whether the Secret has `key`, and it is not empty.
    pub(super) fn has(&self, key: &str) -> bool {
        self.secret
            .as_ref()
            .and_then(|secret| secret.get(key))
            .is_some_and(|value| !value.trim_ascii().is_empty())
    }

    pub(super) fn address(&self) -> Option<&str> {
        self.provider
            .address
            .as_deref()
            .map(str::trim)
            .filter(|address| !address.is_empty())
    }

    /// The URL of `path` under the address, which is required.
    pub(super) fn url(&self, path: &[&str]) -> Result<Url, CallError> {
        url_under(
            self.address()
                .ok_or_else(|| CallError::setup("provider.address is missing"))?,
            path,
        )
    }

    /// The text under `key` in the Secret, as it stands.
    fn raw(&self, key: &str) -> Result<Option<&str>, CallError> {
        let value = self.secret.as_ref().and_then(|secret| secret.get(key));
        let text = value.map(|bytes| str::from_utf8(bytes)).transpose();
        text.map_err(|_| CallError::setup(format!("the Secret's key {key} is not text")))
    }

    /// The text under `key` in the Secret, trimmed.
    pub(super) fn optional(&self, key: &str) -> Result<Option<&str>, CallError> {
        Ok(self.raw(key)?.map(str::trim))
    }

    pub(super) fn required(&self, key: &str) -> Result<&str, CallError> {
        match self.optional(key)? {
            Some("") => Err(CallError::setup(format!("the Secret's key {key} is empty"))),
            Some(text) => Ok(text),
            None => Err(self.missing_key(key)),
        }
    }

    fn missing_key(&self, key: &str) -> CallError {
        CallError::setup(match self.secret {
            Some(_) => format!("the Secret has no key {key}"),
            None => format!("provider.secretRef must name a Secret with the key {key}"),
        })
    }

    /// Whether there is a Secret that is meant for more than its CA.
    pub(super) fn has_credentials(&self) -> bool {
        self.secret.as_ref().is_some_and(|secret| !secret.keys().eq([CA_KEY]))
    }

    /// `request` with the Secret's `key` in `header`, after `prefix`.
    pub(super) fn with_key(
        &self,
        mut request: Request,
        header: &'static str,
        prefix: &str,
        key: &str,
    ) -> Result<Request, CallError> {
        let value = sensitive(&format!("{prefix}{}", self.required(key)?));
        let invalid = || {
            CallError::setup(format!(
                "the Secret's key {key} has a character that no header may hold"
            ))
        };
        request.headers.insert(header, value.ok_or_else(invalid)?);
        Ok(request)
    }

    /// `request` with the Secret's `username` and `password`, unless either is empty.
    pub(super) fn with_login(&self, mut request: Request) -> Result<Request, CallError> {
        // A space may belong to a password. A last newline is an editor's or a shell's.
        let part = |key| {
            self.raw(key)?
                .map(|text| text.trim_end_matches(['\r', '\n']))
                .ok_or_else(|| self.missing_key(key))
        };
        let (user, password) = (part("username")?, part("password")?);
        if !user.is_empty() && !password.is_empty() {
            let value = sensitive(&format!(
                "Basic {}",
                BASE64_STANDARD.encode(format!("{user}:{password}"))
            ));
            request.headers.extend(value.map(|value| (AUTHORIZATION, value)));
        }
        Ok(request)
    }

    /// `request` with the user's headers and choice of certificates. A header that it has already wins.
    pub(super) fn with_user_settings(&self, mut request: Request) -> Result<Request, CallError> {
        if self
            .provider
            .headers
            .iter()
            .flatten()
            .map(|(_, values)| values.len())
            .sum::<usize>()
            > MAX_HEADERS
        {
            return Err(CallError::setup(format!(
                "provider.headers has more than {MAX_HEADERS} values"
            )));
        }
        let own = request.headers.clone();
        for (name, values) in self.provider.headers.iter().flatten() {
            let invalid = || {
                CallError::setup(format!(
                    "provider.headers: {name:?} has a character that no header may hold"
                ))
            };
            let name = HeaderName::try_from(name).map_err(|_| invalid())?;
            if !own.contains_key(&name) && !RESERVED_HEADERS.contains(&name.as_str()) {
                for value in values {
                    request
                        .headers
                        .append(&name, sensitive(value.trim()).ok_or_else(invalid)?);
                }
            }
        }
        Ok(Request {
            trust: self.trust()?,
            ..request
        })
    }

    /// The user's choice of certificates.
    pub(super) fn trust(&self) -> Result<Trust, CallError> {
        // cert-manager leaves the key empty when the issuer is a public one.
        Ok(match self.optional(CA_KEY)?.filter(|ca| !ca.is_empty()) {
            _ if self.provider.insecure_skip_verify == Some(true) => Trust::Any,
            Some(ca) => Trust::SystemAndBundle(ca.into()),
            None => Trust::System,
        })
    }
}

/// The URL of `path` under `address`, whose own path is kept as a prefix and whose query is dropped.
pub(super) fn url_under(address: &str, path: &[&str]) -> Result<Url, CallError> {
    let mut url =
        Url::parse(address).map_err(|why| CallError::setup(format!("provider.address is not a URL: {why}")))?;
    let prefix = url.path().trim_end_matches('/').to_owned();
    url.set_path(&prefix);
    url.set_query(None);
    url.set_fragment(None);
    url.path_segments_mut()
        .map_err(|()| RequestError::Scheme)?
        .pop_if_empty()
        .extend(path);
    Ok(url)
}

/// `text` with each run of white space as one space.
pub(super) fn collapse_whitespace(text: &str) -> String {
    text.split_ascii_whitespace().collect::<Vec<_>>().join(" ")
}

impl Question {
    pub(super) fn text(&self) -> &str {
        self.query.trim()
    }

    pub(super) fn duration(&self) -> Result<Duration, CallError> {
        match duration::parse(&self.interval) {
            Ok(Duration::ZERO) => Err(CallError::setup("the interval is zero")),
            parsed => parsed.map_err(|why| CallError::setup(format!("the interval {why}"))),
        }
    }

    /// The period, lengthened to ten intervals if it is shorter.
    pub(super) fn range(&self) -> Result<Period, CallError> {
        let usual = Period::ending(self.period.to, self.duration()?.saturating_mul(INTERVALS_ASKED));
        Ok(Period {
            from: usual.from.min(self.period.from),
            ..usual
        })
    }

    /// Checks that `namespace` is a name, and one that this question may reach.
    pub(super) fn check_namespace(&self, namespace: &str) -> Result<(), CallError> {
        match &self.allowed_namespace {
            _ if !super::kube::is_name(namespace) => Err(CallError::setup(format!("{namespace:?} is not a namespace"))),
            Some(own) if own != namespace => Err(CallError::setup(format!(
                "the query names the namespace {namespace}, and cross-namespace references are off: use {own}"
            ))),
            _ => Ok(()),
        }
    }
}
