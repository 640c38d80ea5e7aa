//! Keptn's API and that of external metrics, whose paths come from users' queries and whose replies are capped.

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Method, Request, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use kube::{Client, Config, client::Body, config::AuthInfo};
use serde_json::Value;
use serin_analysis::{KubeApi, KubeError, MAX_REPLY_BYTES};

pub(crate) struct MetricApis {
    pub client: Client,
    /// For making a client with someone else's token.
    pub config: Config,
}

fn error_without_status(error: impl ToString) -> KubeError {
    KubeError {
        status: None,
        message: error.to_string(),
    }
}

impl MetricApis {
    fn client_with(&self, token: Option<&str>) -> Result<Client, KubeError> {
        let Some(token) = token else {
            return Ok(self.client.clone());
        };
        let mut config = self.config.clone();
        config.auth_info = AuthInfo {
            token: Some(token.into()),
            ..AuthInfo::default()
        };
        Client::try_from(config).map_err(error_without_status)
    }

    async fn send(&self, method: Method, path: &str, token: Option<&str>, body: Vec<u8>) -> Result<String, KubeError> {
        let request = Request::builder()
            .method(method)
            .uri(path)
            .header(CONTENT_TYPE, "application/json");
        let request = request.body(Body::from(body)).map_err(error_without_status)?;
        let (head, mut body) = self
            .client_with(token)?
            .send(request)
            .await
            .map_err(error_without_status)?
            .into_parts();
        let mut bytes = Vec::new();
        while bytes.len() <= MAX_REPLY_BYTES
            && let Some(frame) = body.frame().await
        {
            bytes.extend(frame.map_err(error_without_status)?.data_ref().into_iter().flatten());
        }
        if head.status.is_success() {
            return Ok(String::from_utf8_lossy(&bytes).into_owned());
        }
        let status: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        Err(KubeError {
            status: Some(head.status.as_u16()),
            message: status["message"].as_str().unwrap_or_default().into(),
        })
    }
}

impl KubeApi for MetricApis {
    fn get<'a>(&'a self, path: &'a str, token: Option<&'a str>) -> BoxFuture<'a, Result<String, KubeError>> {
        self.send(Method::GET, path, token, Vec::new()).boxed()
    }

    fn create<'a>(&'a self, path: &'a str, object: &'a Value) -> BoxFuture<'a, Result<(), KubeError>> {
        self.send(Method::POST, path, None, object.to_string().into())
            .map_ok(drop)
            .boxed()
    }

    fn delete<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<(), KubeError>> {
        self.send(Method::DELETE, path, None, Vec::new()).map_ok(drop).boxed()
    }
}
