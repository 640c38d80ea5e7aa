//! OAuth 2.0's client credentials grant. A tenant names the server, so the call passes through `Egress`.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use reqwest::{
    StatusCode,
    header::{ACCEPT, AUTHORIZATION, HeaderValue},
};
use serde::Deserialize;
use serin_egress::{Request, sensitive};
use sha2::{Digest, Sha256};
use tokio::time::Instant;
use url::{Url, form_urlencoded};

use crate::providers::{
    CallError, ErrorContext, Providers, Source,
    error::ErrorReply,
    reply::{Number, json},
};

/// The key of the Secret that asks for this.
pub(super) const TOKEN_URL: &str = "tokenUrl";

const MAX_TOKENS: usize = 64;
/// For a token that does not say how long it lasts, and the most that any is kept.
const LIFETIMES: [Duration; 2] = [Duration::from_secs(300), Duration::from_secs(3600)];

/// A request for a token.
pub(super) struct Grant {
    pub request: Request,
}

impl Grant {
    pub fn new(url: Url, fields: &[(&str, &str)]) -> Self {
        let mut form = form_urlencoded::Serializer::new(String::new());
        let form = form
            .append_pair("grant_type", "client_credentials")
            .extend_pairs(fields)
            .finish();
        let mut request = Request::post(url, "application/x-www-form-urlencoded", form);
        // With a header, the request and its secret follow no redirect to another origin.
        request
            .headers
            .insert(ACCEPT, HeaderValue::from_static("application/json"));
        Self { request }
    }

    /// Only the same request may have the same token.
    fn digest(&self) -> [u8; 32] {
        let Request { url, headers, body, .. } = &self.request;
        let login = headers.get(AUTHORIZATION).map(HeaderValue::as_bytes);
        let parts = [
            Some(url.as_str().as_bytes()),
            login,
            body.as_ref().map(|body| body.bytes.as_slice()),
        ];
        Sha256::digest(parts.map(Option::unwrap_or_default).join(&b'\n')).into()
    }
}

/// The token request of the client in the Secret.
pub(super) fn grant(source: &Source) -> Result<Grant, CallError> {
    let url = Url::parse(source.required(TOKEN_URL)?);
    let url = url.map_err(|why| CallError::setup(format!("the Secret's key {TOKEN_URL} is not a URL: {why}")))?;
    let scopes = source.optional("scopes")?.filter(|scopes| !scopes.is_empty());
    let mut grant = Grant::new(url, &Vec::from_iter(scopes.map(|scopes| ("scope", scopes))));
    let escaped = |key| {
        source
            .required(key)
            .map(|it| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes())))
    };
    let login = BASE64_STANDARD.encode(format!("{}:{}", escaped("clientId")?, escaped("clientSecret")?));
    grant
        .request
        .headers
        .extend(sensitive(&format!("Basic {login}")).map(|value| (AUTHORIZATION, value)));
    grant.request.trust = source.trust()?;
    Ok(grant)
}

/// The tokens that are still good, newest first.
#[derive(Default)]
pub(in crate::providers) struct Tokens(Mutex<VecDeque<Token>>);

struct Token {
    grant: [u8; 32],
    renewal: Instant,
    text: String,
}

#[derive(Deserialize)]
struct Reply {
    access_token: String,
    expires_in: Option<Number>,
}

impl Tokens {
    fn lock(&self) -> MutexGuard<'_, VecDeque<Token>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn find(&self, grant: [u8; 32]) -> Option<String> {
        let mut tokens = self.lock();
        tokens.retain(|token| token.renewal > Instant::now());
        tokens
            .iter()
            .find(|token| token.grant == grant)
            .map(|token| token.text.clone())
    }

    fn cache(
        &self,
        grant: [u8; 32],
        Reply {
            access_token,
            expires_in,
        }: &Reply,
    ) {
        let [unstated, longest] = LIFETIMES;
        let lifetime = expires_in.map_or(unstated, |it| Duration::try_from_secs_f64(it.0).unwrap_or_default());
        let mut tokens = self.lock();
        tokens.push_front(Token {
            grant,
            renewal: Instant::now() + lifetime.min(longest) * 3 / 4,
            text: access_token.clone(),
        });
        tokens.truncate(MAX_TOKENS);
    }
}

impl Providers {
    pub(super) async fn token(&self, grant: Grant, context: &ErrorContext) -> Result<String, CallError> {
        let (tokens, digest) = (&self.identities.tokens, grant.digest());
        if let Some(token) = tokens.find(digest) {
            return Ok(token);
        }
        context.note_request(&grant.request);
        let reply: Reply = match self.fetch(grant.request, |_| false).await? {
            (StatusCode::OK, _, body) => json(&body?)?,
            (status, headers, body) => return Err(ErrorReply::read(status, &headers, &body.unwrap_or_default()).into()),
        };
        tokens.cache(digest, &reply);
        Ok(reply.access_token)
    }
}
