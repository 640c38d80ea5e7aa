//! Slack's message with an attachment, which Discord and Rocket.Chat take too.

use serde_json::{Value, json};
use serin_api::resources::Severity;

use super::{
    Chat, Service, colour,
    text::{Escape, code, html, line},
};
use crate::Alert;

/// Discord's limit.
const LONGEST_USERNAME: usize = 80;

/// The message has no `text` of its own, which is where Discord and Rocket.Chat look for people to notify.
pub(super) fn message(chat: &Chat, alert: &Alert) -> Value {
    let escape: Escape = if chat.service == Service::Slack {
        |text| code(&html(text))
    } else {
        code
    };
    let color = match alert.severity {
        severity if chat.service == Service::Rocket => format!("#{}", colour(severity)),
        Severity::Info => "good".into(),
        Severity::Warn => "warning".into(),
        Severity::Error => "danger".into(),
    };
    let fields = alert
        .facts(escape)
        .map(|(title, value)| json!({"title": title, "value": value, "short": false}));
    let mut message = json!({
        "username": line(&chat.username, LONGEST_USERNAME),
        "icon_emoji": ":rocket:",
        "attachments": [{
            "color": color,
            "author_name": alert.subject(),
            // What a phone's notification shows.
            "fallback": format!("{}: {}", alert.inert_subject(html), alert.headline),
            "text": alert.message(escape),
            "mrkdwn_in": ["text", "fields"],
            "fields": Value::from_iter(fields),
        }],
    });
    if let Some(channel) = &chat.channel {
        message["channel"] = channel.as_str().into();
    }
    message
}
