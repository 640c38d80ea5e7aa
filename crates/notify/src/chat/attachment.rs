//! Slack's message with an attachment, which Discord and Rocket.Chat take too.

use serde_json::{Value, json};
use serin_api::resources::Severity;

use super::{
    Chat, ChatService, colour,
    text::{Escape, code_span, escape_html, one_line},
};
use crate::Alert;

/// Discord's limit.
const LONGEST_USERNAME: usize = 80;

/// The message has no `text` of its own, which is where Discord and Rocket.Chat look for people to notify.
pub(super) fn message(chat: &Chat, alert: &Alert) -> Value {
    let escape: Escape = if chat.service == ChatService::Slack {
        |text| code_span(&escape_html(text))
    } else {
        code_span
    };
    let color = match alert.severity {
        severity if chat.service == ChatService::Rocket => format!("#{}", colour(severity)),
        Severity::Info => "good".into(),
        Severity::Warn => "warning".into(),
        Severity::Error => "danger".into(),
    };
    let fields = alert
        .escaped_fields(escape)
        .map(|(title, value)| json!({"title": title, "value": value, "short": false}));
    let mut message = json!({
        "username": one_line(&chat.username, LONGEST_USERNAME),
        "icon_emoji": ":rocket:",
        "attachments": [{
            "color": color,
            "author_name": alert.canary_name(),
            // What a phone's notification shows.
            "fallback": format!("{}: {}", alert.escaped_canary_name(escape_html), alert.headline),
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
