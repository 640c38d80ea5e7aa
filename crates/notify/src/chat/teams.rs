//! Microsoft Teams: a MessageCard for a connector, and an Adaptive Card for a workflow.

use serde_json::{Value, json};
use serin_api::resources::Severity;
use url::Url;

use super::{colour, text::escape_as_entities};
use crate::Alert;

/// Workflows' hosts differ between clouds and have changed before, but their paths have one form.
pub(super) fn is_workflow(url: &Url) -> bool {
    url.path()
        .split_once("/workflows/")
        .is_some_and(|(_, rest)| rest.contains("/triggers/"))
}

pub(super) fn message_card(alert: &Alert) -> Value {
    let facts = alert
        .escaped_fields(escape_as_entities)
        .map(|(name, value)| json!({"name": name, "value": value}));
    json!({
        "@type": "MessageCard",
        "@context": "http://schema.org/extensions",
        "themeColor": colour(alert.severity),
        "summary": alert.canary_name(),
        "sections": [{
            "activityTitle": alert.message(escape_as_entities),
            "activitySubtitle": alert.escaped_canary_name(escape_as_entities),
            "facts": Value::from_iter(facts),
            "markdown": false,
        }],
    })
}

/// All of it is in `TextRun`s. A `TextBlock` or a `FactSet` would be read as Markdown.
pub(super) fn adaptive_card(alert: &Alert) -> Value {
    let color = match alert.severity {
        Severity::Info => "accent",
        Severity::Warn => "warning",
        Severity::Error => "attention",
    };
    let bold = |text: String, color: &str| json!({"type": "TextRun", "text": text, "weight": "bolder", "color": color});
    let plain = |text: String| json!({"type": "TextRun", "text": text});
    let head = [
        vec![bold(alert.escaped_canary_name(str::to_owned), color)],
        vec![plain(alert.message(str::to_owned))],
    ];
    let facts = alert
        .escaped_fields(str::to_owned)
        .map(|(title, value)| vec![bold(format!("{title}: "), "default"), plain(value)]);
    let body = head
        .into_iter()
        .chain(facts)
        .map(|runs| json!({"type": "RichTextBlock", "inlines": runs}));
    json!({
        "type": "message",
        "attachments": [{
            "contentType": "application/vnd.microsoft.card.adaptive",
            "contentUrl": null,
            "content": {
                "$schema": "http://adaptivecards.io/schemas/adaptive-card.json",
                "type": "AdaptiveCard",
                "version": "1.2",
                "body": Value::from_iter(body),
            },
        }],
    })
}
