//! Credentials that must be fetched: found on first use, kept, and renewed before they expire.
//!
//! The operator's own at AWS and Google come from its environment, which is the administrator's, and often from a
//! link-local address. So those calls do not pass through `Egress`, and nothing that a tenant writes has a part in
//! them.

mod aws;
mod entra;
mod google;
mod oauth;

use std::fmt;

use reqwest::header::AUTHORIZATION;
use serin_api::resources::MetricProviderType as Type;
use serin_egress::{Request, sensitive};
use url::Url;

pub(super) use self::aws::is_region;
use super::{CallError, ErrorContext, Providers, Source, stackdriver};

const GOOGLE_KEY: &str = "serviceAccountKey";
const OPERATOR_IDENTITY_DENIED: &str = "the operator's cloud identity is not used with a Canary's own metricsServer, \
                                        secretRef or headers: put credentials in the Secret, or use a MetricTemplate";

/// A way to get credentials for a request.
pub(super) enum SignIn {
    Aws {
        service: &'static str,
        region: String,
    },
    Google,
    Entra(&'static entra::Cloud),
    /// The client credentials in the Secret.
    OAuth2,
}

impl SignIn {
    /// How to sign in to Prometheus's API at `url`. The operator's identity goes only to the clouds' own hosts.
    pub fn for_prometheus(source: &Source, url: &Url) -> Result<Option<Self>, CallError> {
        let host = if url.scheme() == "https" {
            url.domain().unwrap_or_default()
        } else {
            ""
        };
        let mut headers = source.provider.headers.iter().flatten();
        let has_own_credentials = source.has("token")
            || source.has("username")
            || !url.username().is_empty()
            || headers.any(|(name, _)| name.eq_ignore_ascii_case(AUTHORIZATION.as_str()));
        let entra = entra::Cloud::of(host).map(Self::Entra);
        Ok(match source.provider.r#type {
            Type::Stackdriver => Some(Self::Google),
            Type::AzureMonitor => Some(entra.ok_or_else(|| CallError::setup(entra::NOT_A_WORKSPACE))?),
            _ if has_own_credentials => None,
            _ if source.has(oauth::TOKEN_URL) => Some(Self::OAuth2),
            _ if url.as_str().starts_with(stackdriver::ADDRESS) => Some(Self::Google),
            _ => entra.or(aws::workspace_region(host).map(|it| Self::Aws {
                service: "aps",
                region: it.to_owned(),
            })),
        })
    }

    pub fn is_cloud(&self) -> bool {
        !matches!(self, Self::OAuth2)
    }

    /// Whether it would use the operator's identity, for want of one in the Secret.
    fn uses_operator_identity(&self, source: &Source) -> bool {
        match self {
            Self::Aws { .. } => true,
            Self::Google => !source.has(GOOGLE_KEY),
            // A `clientId` alone is still proved with the pod's token.
            Self::Entra(_) => !source.has("clientSecret"),
            Self::OAuth2 => false,
        }
    }

    /// Checks that `source` may sign in this way.
    pub fn check_allowed(&self, source: &Source) -> Result<(), CallError> {
        let has_headers = source
            .provider
            .headers
            .as_ref()
            .is_some_and(|headers| !headers.is_empty());
        match self {
            _ if !self.uses_operator_identity(source) => Ok(()),
            _ if !source.may_sign_in_as_operator => Err(CallError::setup(OPERATOR_IDENTITY_DENIED)),
            Self::Aws { .. } | Self::Google if has_headers && source.provider.r#type == Type::Prometheus => Err(
                CallError::setup("headers cannot be sent with the operator's AWS or Google identity: remove them"),
            ),
            _ => Ok(()),
        }
    }
}

#[derive(Default)]
pub(super) struct Identities {
    pub aws: aws::Aws,
    pub google: google::Google,
    pub tokens: oauth::Tokens,
    /// A server that takes the place of the clouds' fixed addresses. Only tests have one.
    pub mock_url: Option<Url>,
}

impl Providers {
    /// `request` with credentials. Where they may be the operator's, a tenant cannot choose the trusted CAs.
    pub(super) async fn authorise(
        &self,
        sign_in: SignIn,
        source: &Source,
        mut request: Request,
        context: &ErrorContext,
    ) -> Result<Request, CallError> {
        sign_in.check_allowed(source)?;
        let Identities {
            aws, google, mock_url, ..
        } = &*self.identities;
        if sign_in.is_cloud() {
            request.url = redirect_to_mock(request.url, mock_url.as_ref());
        }
        match sign_in {
            SignIn::Aws { service, region } => {
                let credentials = aws.credentials(mock_url.as_ref()).await?;
                context.hide(credentials.access_key_id());
                aws::sign(request, credentials, service, &region, std::time::SystemTime::now())
            }
            SignIn::Google => {
                let request = with_bearer(request, &google.token(source.optional(GOOGLE_KEY)?).await?)?;
                // As in Flagger, the type `stackdriver` has no headers.
                if source.provider.r#type == Type::Prometheus {
                    with_headers(request, source)
                } else {
                    Ok(request)
                }
            }
            SignIn::Entra(cloud) => {
                let mut grant = cloud.grant(source, context)?;
                grant.request.url = redirect_to_mock(grant.request.url, mock_url.as_ref());
                with_headers(with_bearer(request, &self.token(grant, context).await?)?, source)
            }
            SignIn::OAuth2 => source.with_user_settings(with_bearer(
                request,
                &self.token(oauth::grant(source)?, context).await?,
            )?),
        }
    }
}

fn with_bearer(mut request: Request, token: &str) -> Result<Request, CallError> {
    request.headers.insert(
        AUTHORIZATION,
        sensitive(&format!("Bearer {token}")).ok_or(CallError::Unreadable)?,
    );
    Ok(request)
}

/// `request` with the user's headers, but not their choice of certificates.
fn with_headers(request: Request, source: &Source) -> Result<Request, CallError> {
    let trust = request.trust.clone();
    Ok(Request {
        trust,
        ..source.with_user_settings(request)?
    })
}

fn redirect_to_mock(url: Url, mock_url: Option<&Url>) -> Url {
    let Some(mut moved) = mock_url.cloned() else { return url };
    moved.set_path(url.path());
    moved.set_query(url.query());
    moved
}

impl fmt::Debug for Identities {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Identities").finish_non_exhaustive()
    }
}
