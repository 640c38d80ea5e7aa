//! `spec.analysis.sessionAffinity`: the cookies that keep a client on one side.

use std::time::Duration;

use super::{SpecError, non_empty};
use crate::{Clause, Owner, Part, Side, Test, escape_regex, resources::SessionAffinity, short_hash};

const FIELD: &str = "spec.analysis.sessionAffinity";
const DEFAULT_MAX_AGE: i64 = 86_400;

/// The names and attributes of the cookies, all safe to put in a header.
#[derive(Clone, Debug, PartialEq)]
pub struct Affinity {
    /// The name and the lifetime in seconds of the candidate's cookie.
    candidate: (String, i64),
    stable: Option<(String, i64)>,
    /// What follows `Max-Age`.
    attributes: String,
    /// A run that was taken over from Flagger, and the cookies that Flagger handed out in it.
    inherited: Option<(u32, Vec<String>)>,
}

impl Affinity {
    pub(super) fn new(spec: &SessionAffinity, interval: Duration) -> Result<Self, SpecError> {
        let stable = non_empty(&spec.primary_cookie_name);
        if stable == Some(&spec.cookie_name) {
            return Err(SpecError::invalid(
                format!("{FIELD}.primaryCookieName"),
                "must differ from cookieName",
            ));
        }
        let max_age = spec.max_age.filter(|seconds| *seconds != 0).unwrap_or(DEFAULT_MAX_AGE);
        if max_age < 0 {
            return Err(SpecError::invalid(format!("{FIELD}.maxAge"), "must not be negative"));
        }
        let flag = |on: Option<bool>, word: &str| (on == Some(true)).then(|| word.to_owned());
        let attributes = [
            attribute("domain", "Domain", &spec.domain)?,
            flag(spec.http_only, "HttpOnly"),
            flag(spec.partitioned, "Partitioned"),
            attribute("path", "Path", &spec.path)?,
            spec.same_site.map(|policy| format!("SameSite={policy}")),
            flag(spec.secure, "Secure"),
        ];
        let one_step = i64::try_from(interval.as_secs().max(1)).unwrap_or(DEFAULT_MAX_AGE);
        Ok(Self {
            inherited: None,
            candidate: (name("cookieName", &spec.cookie_name)?, max_age),
            stable: stable
                .map(|text| name("primaryCookieName", text))
                .transpose()?
                .map(|name| (name, one_step)),
            attributes: attributes
                .into_iter()
                .flatten()
                .map(|attribute| format!("; {attribute}"))
                .collect(),
        })
    }

    /// Uses Flagger's `cookies`, each as `name=value`, for the rest of `run`, so that their clients stay on their side.
    pub fn inherit(&mut self, run: u32, cookies: &[String]) {
        self.inherited = Some((run, cookies.to_vec()));
    }

    /// The cookie of `side` in a `run`, as `name=value`, if that side has one.
    ///
    /// The value is a hash and not random, so it is new for each run and no crash can lose it. This is a stored format:
    /// browsers hold it.
    pub fn cookie(&self, owner: &Owner, run: u32, side: Side) -> Option<String> {
        let (name, _) = self.of(side)?;
        let is_valid = |value: &str| !value.is_empty() && value.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let inherited: &[String] = match &self.inherited {
            Some((begun, cookies)) if *begun == run => cookies,
            _ => &[],
        };
        let is_usable = |cookie: &&String| {
            cookie
                .split_once('=')
                .is_some_and(|(key, value)| key == name && is_valid(value))
        };
        if let Some(cookie) = inherited.iter().find(is_usable) {
            return Some(cookie.clone());
        }
        let digits = short_hash(&format!("{}/{run}/{name}", owner.uid));
        let letter = |digit: char| char::from_u32(u32::from('a') + digit.to_digit(16)?);
        Some(format!(
            "{name}={}",
            digits.chars().filter_map(letter).take(10).collect::<String>()
        ))
    }

    /// The `Set-Cookie` that hands out `side`'s `cookie`.
    pub fn setting(&self, cookie: &str, side: Side) -> String {
        format!(
            "{cookie}; Max-Age={}{}",
            self.of(side).map_or(0, |(_, seconds)| *seconds),
            self.attributes
        )
    }

    /// The `Set-Cookie` that expires `cookie`. A browser finds it by the same attributes.
    pub fn expiry(&self, cookie: &str) -> String {
        format!("{cookie}; Max-Age=-1{}", self.attributes)
    }

    /// The condition that a request carries exactly `cookie`.
    pub fn clause(cookie: &str) -> Clause {
        let test = Test::Regex(format!("^(.*; *)?{}(;.*)?$", escape_regex(cookie)));
        Clause {
            field: FIELD.to_owned(),
            part: Part::Header("Cookie".to_owned()),
            test,
        }
    }

    fn of(&self, side: Side) -> Option<&(String, i64)> {
        match side {
            Side::Candidate => Some(&self.candidate),
            Side::Stable => self.stable.as_ref(),
        }
    }
}

fn name(field: &str, text: &str) -> Result<String, SpecError> {
    let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$&'*+-.^_|~".contains(&byte);
    if text.is_empty() || !text.bytes().all(is_token) {
        return Err(SpecError::invalid(
            format!("{FIELD}.{field}"),
            format!("{text:?} cannot be the name of a cookie"),
        ));
    }
    Ok(text.to_owned())
}

fn attribute(field: &str, key: &str, value: &Option<String>) -> Result<Option<String>, SpecError> {
    match non_empty(value) {
        Some(text) if text.bytes().any(|byte| byte == b';' || !byte.is_ascii_graphic()) => Err(SpecError::invalid(
            format!("{FIELD}.{field}"),
            "must be ASCII, with no space or semicolon",
        )),
        text => Ok(text.map(|text| format!("{key}={text}"))),
    }
}
