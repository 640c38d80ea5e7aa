//! Escapes untrusted text, so that no chat service reads it as markup, a link or a mention.
//!
//! Escaping stops markup. But services also find links and mentions in plain text, and not all can be told not to, so
//! those are broken by a zero-width space.

use crate::Alert;

// In UTF-16 units. With five fields these keep within Discord's 256 for an author, 1,024 for a field and 6,000 in all,
// and within Teams' 28 KB even if every character becomes an entity.
const LONGEST_CANARY_NAME: usize = 256;
const LONGEST_DETAIL: usize = 1200;
const LONGEST_VALUE: usize = 400;

const ZERO_WIDTH_SPACE: char = '\u{200B}';

/// How a service is told that some text is not markup.
pub(super) type Escape = fn(&str) -> String;

impl Alert {
    /// The Canary's name, for a field in which the service finds no links. It has no zero-width space, so it
    /// can be searched for and copied.
    pub(super) fn canary_name(&self) -> String {
        one_line(&format!("{}.{}", self.name, self.namespace), LONGEST_CANARY_NAME)
    }

    /// The Canary's name, for any other field.
    pub(super) fn escaped_canary_name(&self, escape: Escape) -> String {
        escape(&break_links_and_mentions(&self.canary_name(), LONGEST_CANARY_NAME))
    }

    pub(super) fn message(&self, escape: Escape) -> String {
        match self
            .detail
            .as_deref()
            .map(|detail| break_links_and_mentions(detail, LONGEST_DETAIL))
            .filter(|it| !it.is_empty())
        {
            Some(detail) => format!("{}: {}", self.headline, escape(&detail)),
            None => self.headline.into(),
        }
    }

    /// The alert's fields, without the empty ones, which Discord refuses.
    pub(super) fn escaped_fields(&self, escape: Escape) -> impl Iterator<Item = (&'static str, String)> {
        let facts = self
            .fields
            .iter()
            .map(|(title, value)| (*title, break_links_and_mentions(value, LONGEST_VALUE)));
        facts
            .filter(|(_, value)| !value.is_empty())
            .map(move |(title, value)| (title, escape(&value)))
    }
}

/// `text` on one line, without bidirectional controls, in at most `limit` UTF-16 units.
pub(super) fn one_line(text: &str, limit: usize) -> String {
    let is_separator =
        |c: char| c.is_whitespace() || c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let joined = Vec::from_iter(text.split(is_separator).filter(|word| !word.is_empty())).join(" ");
    if joined.encode_utf16().count() <= limit {
        return joined;
    }
    let mut used = 0;
    let fits = |c: &char| {
        used += c.len_utf16();
        used < limit
    };
    joined.chars().take_while(fits).chain(['…']).collect()
}

/// As [`one_line`], with a zero-width space in whatever could be a URL, a host, a mention, an emoji's name or a
/// card's `{{DATE()}}`.
fn break_links_and_mentions(text: &str, limit: usize) -> String {
    let text = one_line(text, limit);
    let mut broken = String::new();
    for (c, next) in text.chars().zip(text.chars().skip(1).chain([' '])) {
        let needs_break = match c {
            ':' | '@' | '#' | '<' => next != ' ',
            '.' => next.is_alphabetic(),
            '{' => next == '{',
            _ => false,
        };
        broken.push(c);
        broken.extend(needs_break.then_some(ZERO_WIDTH_SPACE));
    }
    one_line(&broken, limit)
}

/// A code span, which is the one escape that Slack's, Discord's and Rocket.Chat's variants of Markdown share.
pub(super) fn code_span(text: &str) -> String {
    format!("`{}`", text.replace('`', "'"))
}

/// For HTML, and for Slack, which decodes these three entities and no others.
pub(super) fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// For text that may be read as Markdown, as HTML, or as both.
pub(super) fn escape_as_entities(text: &str) -> String {
    let escape = |c: char| {
        if "\\`*_~[]<>&#|".contains(c) {
            format!("&#{};", u32::from(c))
        } else {
            c.into()
        }
    };
    text.chars().map(escape).collect()
}
