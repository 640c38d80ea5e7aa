//! The operator's AWS credentials, and Signature Version 4.

use std::time::{Duration, SystemTime};

use aws_config::{
    Region, default_provider::credentials::DefaultCredentialsChain, environment::EnvironmentVariableRegionProvider,
    meta::region::RegionProviderChain, provider_config::ProviderConfig,
};
use aws_credential_types::{Credentials, provider::ProvideCredentials};
use aws_sigv4::{
    http_request::{self, SignableBody, SignableRequest, SigningSettings},
    sign::v4::SigningParams,
};
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
    result::ConnectorError,
};
use aws_smithy_types::body::SdkBody;
use reqwest::{Client, header::HeaderName, redirect};
use serin_egress::{Request, sensitive, text::root_cause};
use tokio::sync::{Mutex, OnceCell};
use url::Url;

use super::{CallError, redirect_to_mock};

/// Credentials are renewed this long before they expire, and those that never do are read again this often.
const MARGIN: Duration = Duration::from_secs(5 * 60);
/// For one call to a credential service: short enough that the chain can tell why it failed.
const CALL_DEADLINE: Duration = Duration::from_secs(3);

type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Default)]
pub(in crate::providers) struct Aws {
    chain: OnceCell<DefaultCredentialsChain>,
    /// With the time to renew them. Locked during a renewal, so that there is only one.
    pub cached: Mutex<Option<(Credentials, SystemTime)>>,
}

impl Aws {
    pub(super) async fn credentials(&self, mock_url: Option<&Url>) -> Result<Credentials, CallError> {
        let mut cached = self.cached.lock().await;
        let now = SystemTime::now();
        if let Some((credentials, _)) = cached.as_ref().filter(|(_, renewal)| now < *renewal) {
            return Ok(credentials.clone());
        }
        let fresh = async {
            Ok(self
                .chain
                .get_or_try_init(|| chain(mock_url))
                .await?
                .provide_credentials()
                .await?)
        };
        match fresh.await {
            Ok::<_, BoxError>(fresh) => {
                let renewal = fresh
                    .expiry()
                    .map_or(now + MARGIN, |end| end.checked_sub(MARGIN).unwrap_or(now));
                Ok(cached.insert((fresh, renewal)).0.clone())
            }
            Err(error) => {
                let valid = cached
                    .as_ref()
                    .filter(|(old, _)| old.expiry().is_some_and(|end| now < end));
                let no_credentials =
                    || CallError::Failed(format!("the operator has no AWS credentials: {}", root_cause(&*error)));
                valid.map(|(old, _)| old.clone()).ok_or_else(no_credentials)
            }
        }
    }
}

/// The environment, a profile, a web identity, the container's endpoint, and then the instance's role.
async fn chain(mock_url: Option<&Url>) -> Result<DefaultCredentialsChain, BoxError> {
    let builder = || {
        Client::builder()
            .redirect(redirect::Policy::none())
            .timeout(CALL_DEADLINE)
    };
    let client = builder().build().or_else(|_| builder().tls_certs_only([]).build())?;
    let connector = SharedHttpConnector::new(Connector {
        client,
        mock_url: mock_url.cloned(),
    });
    // Where STS is asked. It is not a template's region, since every tenant shares the result.
    let regions = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new());
    let region = regions.or_else(Region::from_static("us-east-1")).region().await;
    let config = ProviderConfig::without_region().with_http_client(http_client_fn(move |_, _| connector.clone()));
    Ok(DefaultCredentialsChain::builder()
        .configure(config)
        .region(region)
        .build()
        .await)
}

/// Makes the SDK's calls with reqwest. It would otherwise bring a second HTTP and TLS stack.
#[derive(Clone, Debug)]
struct Connector {
    client: Client,
    mock_url: Option<Url>,
}

impl Connector {
    async fn exchange(self, request: HttpRequest) -> Result<HttpResponse, BoxError> {
        let url = redirect_to_mock(request.uri().parse()?, self.mock_url.as_ref());
        let builder = self.client.request(request.method().parse()?, url);
        let builder = request
            .headers()
            .iter()
            .fold(builder, |builder, (name, value)| builder.header(name, value));
        let reply = builder
            .body(request.body().bytes().unwrap_or_default().to_vec())
            .send()
            .await?;
        let (status, headers) = (reply.status(), reply.headers().clone());
        let mut response = HttpResponse::new(status.as_u16().try_into()?, SdkBody::from(reply.bytes().await?));
        *response.headers_mut() = headers.try_into()?;
        Ok(response)
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let exchange = self.clone().exchange(request);
        HttpConnectorFuture::new(async { exchange.await.map_err(ConnectorError::io) })
    }
}

/// Whether `text` looks like `eu-west-1`. It goes into a host name beside the operator's credentials.
pub(in crate::providers) fn is_region(text: &str) -> bool {
    let (words, number) = text.rsplit_once('-').unwrap_or_default();
    let is_word = |word: &str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase());
    let is_number = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
    words.contains('-') && words.split('-').all(is_word) && is_number
}

/// The region, if `host` is one of Amazon Managed Service for Prometheus.
pub(super) fn workspace_region(host: &str) -> Option<&str> {
    let (service, region) = match Vec::from_iter(host.split('.')).as_slice() {
        [service, region, "amazonaws", "com"]
        | [service, region, "api", "aws"]
        | [_, service, region, "vpce", "amazonaws", "com"] => (*service, *region),
        _ => return None,
    };
    (matches!(service, "aps-workspaces" | "aps-workspaces-fips") && is_region(region)).then_some(region)
}

/// Signs a POST to `service`.
pub(super) fn sign(
    request: Request,
    credentials: Credentials,
    service: &str,
    region: &str,
    at: SystemTime,
) -> Result<Request, CallError> {
    let signed = signed(request, credentials, service, region, at);
    signed.map_err(|why| CallError::Failed(format!("cannot sign the request: {why}")))
}

fn signed(
    mut request: Request,
    credentials: Credentials,
    service: &str,
    region: &str,
    at: SystemTime,
) -> Result<Request, BoxError> {
    let identity = credentials.into();
    let params = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name(service)
        .time(at);
    let params = params.settings(SigningSettings::default()).build()?.into();
    let body = request.body.as_ref().ok_or("it has no body")?;
    let headers = request
        .headers
        .iter()
        .filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let headers = headers.chain([("content-type", body.content_type)]);
    let signable = SignableRequest::new("POST", request.url.as_str(), headers, SignableBody::Bytes(&body.bytes))?;
    let (instructions, _) = http_request::sign(signable, &params)?.into_parts();
    for (name, value) in instructions.headers() {
        request.headers.insert(
            HeaderName::try_from(name)?,
            sensitive(value).ok_or("a credential is not text")?,
        );
    }
    Ok(request)
}
