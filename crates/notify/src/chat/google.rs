//! Google Chat's card.

use serde_json::{Value, json};

use super::{colour, text::escape_html};
use crate::Alert;

/// The message has no `text` of its own, which is where Google Chat looks for people to notify.
pub(super) fn card(alert: &Alert) -> Value {
    let message = format!(
        "<font color=\"#{}\"><b>{}</b></font>",
        colour(alert.severity),
        alert.message(escape_html)
    );
    let facts = alert
        .escaped_fields(escape_html)
        .map(|(title, value)| format!("{title}<br><b>{value}</b>"));
    let sections = [message]
        .into_iter()
        .chain(facts)
        .map(|text| json!({"widgets": [{"textParagraph": {"text": text}}]}));
    let header = json!({"title": "serin", "subtitle": alert.canary_name()});
    json!({"cardsV2": [{"cardId": "alert", "card": {"header": header, "sections": Value::from_iter(sections)}}]})
}
