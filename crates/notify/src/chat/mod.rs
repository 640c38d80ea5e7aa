//! A destination in a chat service: its address, what it is sent, and what its reply means.

mod attachment;
mod google;
mod teams;
#[cfg(test)]
mod tests;
mod text;

use std::{fmt, time::Duration};

use serde_json::Value;
use serin_api::{
    Plan,
    resources::{AlertProviderSpec, AlertProviderType as ChatService, Severity},
};
use serin_egress::{Answer, Egress, Post};
use url::Url;

use crate::Alert;

/// As much of an error reply as an Event has room for.
const LONGEST_REPLY: usize = 160;

/// How a Teams connector says 429, under the status 200.
const TEAMS_RATE_LIMIT_TEXT: &str = "endpoint returned HTTP error 429";

/// A URL, and the token and channel that choose a destination behind it. It holds secrets.
pub(crate) type Address = (Url, Option<(String, Option<String>)>);

/// An attempt that failed.
#[derive(Debug)]
pub(crate) struct Failure {
    /// The cause, without secrets.
    pub problem: String,
    /// Whether another attempt may succeed.
    pub is_transient: bool,
    pub retry_after: Option<Duration>,
}

/// A chat's settings as someone wrote them. Space around a value is ignored, and an empty one is unset.
#[derive(Clone, Copy, Default)]
pub struct ChatSettings<'a> {
    /// The URL to post to.
    pub address: &'a str,
    /// A bearer token, which only Slack is sent.
    pub token: &'a str,
    /// The URL of a proxy.
    pub proxy: &'a str,
    /// With none, the webhook's own channel is used.
    pub channel: &'a str,
    /// The sender's name.
    pub username: &'a str,
}

/// A setting that cannot work. It is named and not quoted, since it may be a secret.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("{setting} {problem}")]
pub struct BadSetting {
    setting: &'static str,
    problem: &'static str,
}

/// Somewhere to send alerts. It shows no more of itself than its service and host.
#[derive(Clone)]
pub struct Chat {
    service: ChatService,
    url: Url,
    token: Option<String>,
    proxy: Option<Url>,
    channel: Option<String>,
    username: String,
}

impl Chat {
    /// The chat that `settings` describe, or none if their address is empty.
    pub fn new(service: ChatService, settings: ChatSettings) -> Result<Option<Self>, BadSetting> {
        let url = |setting, text| {
            non_blank(text)
                .map(Plan::http_url)
                .transpose()
                .map_err(|problem| BadSetting { setting, problem })
        };
        let Some(mut address) = url("address", settings.address)? else {
            return Ok(None);
        };
        if service == ChatService::Discord {
            let path = address.path().trim_end_matches('/');
            address.set_path(&format!("{}/slack", path.strip_suffix("/slack").unwrap_or(path)));
        }
        Ok(Some(Self {
            service,
            url: address,
            token: if service == ChatService::Slack {
                non_blank(settings.token).map(String::from)
            } else {
                None
            },
            proxy: url("proxy", settings.proxy)?,
            channel: non_blank(settings.channel).map(String::from),
            username: non_blank(settings.username).unwrap_or("flagger").into(),
        }))
    }

    /// As [`Self::new`] for an AlertProvider, whose `address` and `token` may have come from its Secret.
    pub fn of_provider(spec: &AlertProviderSpec, address: &str, token: &str) -> Result<Option<Self>, BadSetting> {
        let [proxy, channel, username] =
            [&spec.proxy, &spec.channel, &spec.username].map(|it| it.as_deref().unwrap_or_default());
        // Slack's `chat.postMessage` needs a channel. Rocket.Chat refuses one, unless its webhook was told to take it.
        let channel = non_blank(channel).unwrap_or(if spec.r#type == ChatService::Slack {
            "general"
        } else {
            ""
        });
        Self::new(
            spec.r#type,
            ChatSettings {
                address,
                token,
                proxy,
                channel,
                username,
            },
        )
    }

    /// Makes one attempt.
    pub(crate) async fn send(&self, egress: &Egress, alert: &Alert) -> Result<(), Failure> {
        let json = self.payload(alert).to_string();
        let post = Post {
            url: self.url.clone(),
            json,
            bearer: self.token.clone(),
            proxy: self.proxy.clone(),
        };
        let answer = egress.post(post).await.map_err(|error| Failure {
            problem: error.to_string(),
            is_transient: error.is_connection_failure(),
            retry_after: None,
        })?;
        if self.is_accepted(&answer) {
            return Ok(());
        }
        let refusal = format!(
            "{self} answered {} {}",
            answer.status,
            text::one_line(&answer.body, LONGEST_REPLY)
        );
        Err(Failure {
            problem: refusal.trim_end().into(),
            is_transient: matches!(answer.status, 429 | 500..600) || answer.body.contains(TEAMS_RATE_LIMIT_TEXT),
            retry_after: answer.retry_after,
        })
    }

    /// What the service limits the rate of. Slack's `chat.postMessage` has one URL for every workspace and channel.
    pub(crate) fn address(&self) -> Address {
        (
            self.url.clone(),
            self.token.clone().map(|token| (token, self.channel.clone())),
        )
    }

    /// Whether it is an Office 365 connector.
    pub(crate) fn is_retired(&self) -> bool {
        self.url
            .host_str()
            .is_some_and(|host| host.ends_with(".webhook.office.com"))
    }

    fn payload(&self, alert: &Alert) -> Value {
        match self.service {
            ChatService::Slack | ChatService::Discord | ChatService::Rocket => attachment::message(self, alert),
            ChatService::MsTeams if teams::is_workflow(&self.url) => teams::adaptive_card(alert),
            ChatService::MsTeams => teams::message_card(alert),
            ChatService::GChat => google::card(alert),
        }
    }

    /// Several services report a failure under status 200.
    fn is_accepted(&self, Answer { status, body, .. }: &Answer) -> bool {
        let has_false_field =
            |key| serde_json::from_str::<Value>(body).is_ok_and(|reply| reply.get(key) == Some(&false.into()));
        let is_refusal = match self.service {
            ChatService::Slack => has_false_field("ok"),
            ChatService::Rocket => has_false_field("success"),
            ChatService::MsTeams => body.contains("endpoint returned HTTP error"),
            ChatService::Discord | ChatService::GChat => false,
        };
        // A mistyped address tends to end at a home page or a login form.
        let start = body.trim_start().to_ascii_lowercase();
        let is_page = start.starts_with("<!doctype html") || start.starts_with("<html");
        (200..300).contains(status) && !is_refusal && !is_page
    }
}

impl fmt::Display for Chat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {}", self.service, self.url.origin().ascii_serialization())
    }
}

impl fmt::Debug for Chat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn non_blank(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| !text.is_empty())
}

/// Six hex digits.
fn colour(severity: Severity) -> &'static str {
    match severity {
        Severity::Info => "0076D7",
        Severity::Warn => "E08A00",
        Severity::Error => "FF0000",
    }
}
