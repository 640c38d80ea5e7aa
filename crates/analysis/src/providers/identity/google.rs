//! Tokens for Google Cloud Monitoring, from a tenant's key or the operator's own identity.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use gcp_auth::{ConfigDefaultCredentials, CustomServiceAccount, MetadataServiceAccount, TokenProvider};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use serin_egress::text::root_cause;
use sha2::{Digest, Sha256};
use tokio::sync::OnceCell;

use super::CallError;
use crate::providers::stackdriver::ADDRESS;

const SCOPE: &str = "https://www.googleapis.com/auth/monitoring.read";
/// Google accepts no other lifetime for a token that a key signs.
const LIFETIME_SECONDS: i64 = 3600;
const RENEW_AFTER_SECONDS: i64 = 3000;
const MAX_KEYS: usize = 64;

#[derive(Default)]
pub(in crate::providers) struct Google {
    own: OnceCell<Box<dyn TokenProvider>>,
    /// Newest first.
    signed: Mutex<VecDeque<SignedToken>>,
}

struct SignedToken {
    key_digest: [u8; 32],
    second: i64,
    token: String,
}

impl Google {
    pub(super) async fn token(&self, key: Option<&str>) -> Result<String, CallError> {
        let no_credentials = |error| {
            CallError::Failed(format!(
                "the operator has no Google credentials: {}",
                root_cause(&error)
            ))
        };
        match key {
            Some(key) => self.token_for(key, Timestamp::now()),
            None => self.own_token().await.map_err(no_credentials),
        }
    }

    async fn own_token(&self) -> Result<String, gcp_auth::Error> {
        let provider = self.own.get_or_try_init(own_identity).await?;
        Ok(provider.token(&[SCOPE]).await?.as_str().into())
    }

    pub fn token_for(&self, key: &str, now: Timestamp) -> Result<String, CallError> {
        let digest: [u8; 32] = Sha256::digest(key).into();
        let is_fresh = |signed: &SignedToken| (0..RENEW_AFTER_SECONDS).contains(&(now.as_second() - signed.second));
        if let Some(found) = self
            .signed()
            .iter()
            .find(|signed| signed.key_digest == digest && is_fresh(signed))
        {
            return Ok(found.token.clone());
        }
        let token = self_signed(key, now)?;
        self.cache(key, now, &token);
        Ok(token)
    }

    pub fn cache(&self, key: &str, now: Timestamp, token: &str) {
        let mut signed = self.signed();
        signed.push_front(SignedToken {
            key_digest: Sha256::digest(key).into(),
            second: now.as_second(),
            token: token.into(),
        });
        signed.truncate(MAX_KEYS);
    }

    fn signed(&self) -> MutexGuard<'_, VecDeque<SignedToken>> {
        self.signed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Application default credentials. `gcp_auth::provider` would go on to run `gcloud`.
async fn own_identity() -> Result<Box<dyn TokenProvider>, gcp_auth::Error> {
    if let Some(account) = CustomServiceAccount::from_env()? {
        return Ok(Box::new(account));
    }
    match ConfigDefaultCredentials::new().await {
        Ok(user) => Ok(Box::new(user)),
        Err(_) => Ok(Box::new(MetadataServiceAccount::new().await?)),
    }
}

#[derive(Deserialize)]
struct Key {
    r#type: String,
    client_email: String,
    private_key_id: String,
}

/// A JWT that Google's APIs take as a bearer token (AIP-4111). There is no exchange, so a key's `token_uri` is never
/// called. Other types of key name files, URLs or programs, and are refused.
fn self_signed(text: &str, now: Timestamp) -> Result<String, CallError> {
    // The parsers' own errors may quote the key.
    let invalid =
        || CallError::setup("the Secret's key serviceAccountKey is not a JSON key of the type service_account");
    let key = serde_json::from_str(text)
        .ok()
        .filter(|key: &Key| key.r#type == "service_account")
        .ok_or_else(invalid)?;
    let account = CustomServiceAccount::from_json(text).map_err(|_| invalid())?;

    let (email, issued) = (key.client_email, now.as_second());
    let header = json!({ "alg": "RS256", "typ": "JWT", "kid": key.private_key_id });
    let claims = json!({ "iss": email, "sub": email, "aud": ADDRESS, "iat": issued, "exp": issued + LIFETIME_SECONDS });
    let message = [header, claims]
        .map(|part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string()))
        .join(".");
    let signature = account.signer().sign(message.as_bytes()).map_err(|_| invalid())?;
    Ok(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
