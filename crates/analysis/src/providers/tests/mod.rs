//! Every backend against stand-ins on loopback. The allow-list admits nothing else, and the clouds' credentials are
//! put in place beforehand, so that no test looks for a metadata server.

mod cloud;
mod cluster;
mod every;
mod graphite;
mod influxdb;
mod parsers;
mod prometheus;
mod replies;
mod sign_in;
mod vendors;

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use aws_credential_types::Credentials;
use axum::response::Response;
use futures::{FutureExt, future::BoxFuture};
use serde_json::{Value, json};
use serin_api::resources::MetricProvider;
use serin_egress::{
    Request,
    mock::{Mock, reply, reply_with},
};
use url::Url;

use self::vendors::{TOKEN, Vendor};
use super::*;
use crate::Period;

const NOW: i64 = 1_700_000_000;

fn egress() -> Egress {
    Egress::new("127.0.0.1".parse().unwrap()).unwrap()
}

/// Providers whose clouds are at `url`, and which have no credentials yet.
fn providers_at(url: &Url) -> Providers {
    let identities = Identities {
        mock_url: Some(url.clone()),
        ..Identities::default()
    };
    Providers {
        identities: identities.into(),
        ..Providers::new(egress()).with_retries(&[])
    }
}

fn source(r#type: Type, address: Option<&str>, secret: &[(&str, &str)]) -> Source {
    let provider = MetricProvider {
        r#type,
        address: address.map(Into::into),
        region: Some("eu-west-1".into()),
        ..Default::default()
    };
    let secret = (!secret.is_empty()).then(|| secret.iter().map(|&(key, value)| (key.into(), value.into())).collect());
    Source {
        provider,
        secret,
        may_sign_in_as_operator: true,
    }
}

fn question(query: &str) -> Question {
    let now = Timestamp::from_second(NOW).unwrap();
    Question {
        query: query.into(),
        interval: "1m".into(),
        period: Period::ending(now, Duration::from_secs(60)),
        allowed_namespace: None,
    }
}

fn values(reading: Reading) -> Vec<f64> {
    reading.points.into_iter().map(|point| point.value).collect()
}

/// Each point's series, value and age in seconds.
fn describe_points(reading: Reading) -> String {
    let age = |time: Timestamp| NOW - time.as_second();
    let point = |Point { series, value, time }| {
        let time = match time {
            Time::QueriedWindow => "asked".to_owned(),
            Time::ComputedAt(time) => format!("produced {}", age(time)),
            Time::At(time) => format!("at {}", age(time)),
            Time::Bucket(start, end) => format!("{} to {}", age(start), age(end)),
        };
        format!("{series} {value} {time}").trim().to_owned()
    };
    Vec::from_iter(reading.points.into_iter().map(point)).join("; ")
}

/// One backend and the server that stands in for it.
struct Fixture {
    mock: Mock,
    providers: Providers,
    kube: Arc<dyn KubeApi>,
    source: Source,
    question: Question,
}

impl Fixture {
    async fn new(vendor: &Vendor, replies: impl IntoIterator<Item = Response>) -> Self {
        let mock = Mock::start(replies).await;
        let providers = providers_at(&mock.url);
        let credentials = Credentials::new("AKIDEXAMPLE", "not-a-key", Some(TOKEN.into()), None, "test");
        *providers.identities.aws.cached.lock().await =
            Some((credentials, SystemTime::now() + Duration::from_secs(3600)));
        providers.identities.google.cache("a key", Timestamp::now(), TOKEN);

        // The Secret's values and the query end in a newline, as `echo` and a YAML block leave them.
        let mut source = source(
            vendor.r#type,
            vendor.has_address.then_some(mock.url.as_str()),
            vendor.secret,
        );
        (source.provider.api, source.provider.database) = (vendor.api, Some("shop".into()));
        source
            .secret
            .iter_mut()
            .flatten()
            .for_each(|(_, value)| value.push(b'\n'));
        let question = question(&format!("{}\n", vendor.query));
        Self {
            kube: Arc::new(Relay(providers.egress.clone(), mock.url.clone())),
            mock,
            providers,
            source,
            question,
        }
    }

    /// With one reply, whose status is 200.
    async fn answering(r#type: Type, body: impl ToString) -> Self {
        Self::new(&vendors::of(r#type), [reply(200, &body.to_string())]).await
    }

    async fn query(&self) -> Result<Reading, QueryError> {
        self.providers.query(&self.source, &self.question, &self.kube).await
    }

    async fn ping(&self) -> Result<(), QueryError> {
        self.providers.ping(&self.source, &self.kube).await
    }

    /// The values, or the error after the server's name.
    async fn outcome(&self) -> String {
        match self.query().await {
            Ok(reading) => format!("{:?}", values(reading)),
            Err(error) => error.to_string().split_once(": ").unwrap().1.into(),
        }
    }

    /// The same, with each value's series and time.
    async fn points(&self) -> String {
        self.query().await.map_or_else(
            |error| error.to_string().split_once(": ").unwrap().1.into(),
            describe_points,
        )
    }

    /// The method, the path and the query of the request at `index`, with the query's values unescaped.
    fn request_line(&self, index: usize) -> String {
        let (head, _) = &self.mock.requests()[index];
        let pairs = url::form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
        let pairs: String = pairs.map(|(name, value)| format!(" {name}={value}")).collect();
        format!("{} {}{pairs}", head.method, head.uri.path())
    }

    fn header(&self, name: &str) -> Vec<String> {
        let (head, _) = &self.mock.requests()[0];
        head.headers
            .get_all(name)
            .iter()
            .map(|value| value.to_str().unwrap().into())
            .collect()
    }
}

/// An API server that passes reads on to a mock, so that one table serves every backend.
struct Relay(Egress, Url);

impl KubeApi for Relay {
    fn get<'a>(&'a self, path: &'a str, token: Option<&'a str>) -> BoxFuture<'a, Result<String, KubeError>> {
        let mut request = Request::get(self.1.join(path).unwrap());
        request.headers.insert(
            "authorization",
            format!("Bearer {}", token.unwrap_or("operator")).parse().unwrap(),
        );
        async {
            let broken = |message: String| KubeError { status: None, message };
            let response = self.0.send(request).await.map_err(|error| broken(error.to_string()))?;
            let status = response.status().as_u16();
            let text = response.text().await.map_err(|error| broken(error.to_string()))?;
            let message = serde_json::from_str::<Value>(&text)
                .ok()
                .and_then(|v| Some(v.get("message")?.as_str()?.into()));
            if status == 200 {
                Ok(text)
            } else {
                Err(KubeError {
                    status: Some(status),
                    message: message.unwrap_or(text),
                })
            }
        }
        .boxed()
    }

    fn create<'a>(&'a self, path: &'a str, _: &'a Value) -> BoxFuture<'a, Result<(), KubeError>> {
        panic!("created at {path}")
    }

    fn delete<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<(), KubeError>> {
        panic!("deleted {path}")
    }
}

#[test]
fn a_hosted_backend_is_asked_about_ten_intervals_or_all_that_is_unjudged() {
    let seconds_back = |unjudged| {
        let question = question("q");
        let period = Period::ending(question.period.to, Duration::from_secs(unjudged));
        Question { period, ..question }.range().ok().unwrap().length().as_secs()
    };
    assert_eq!([120, 900].map(seconds_back), [600, 900]);
}
