//! Shortens servers' text and URLs for an Event or a status, and hides the credentials in them.

use std::{borrow::Cow, cmp::Reverse, error::Error, io, iter};

use base64::{Engine, prelude::BASE64_STANDARD};
use percent_encoding::percent_decode_str;
use url::{Url, form_urlencoded};

/// Errors end up in Events and in the status, which have little room.
const MAX_QUOTE_CHARS: usize = 160;
/// How much of a text is looked at for a quote. Enough for the widest characters, and for indentation.
pub const MAX_QUOTED_BYTES: usize = 2048;

/// The scheme, host and port. The rest of a URL may hold credentials.
pub fn origin(url: &Url) -> String {
    match (url.host_str(), url.port()) {
        (Some(host), Some(port)) => format!("{}://{host}:{port}", url.scheme()),
        (Some(host), None) => format!("{}://{host}", url.scheme()),
        (None, _) => url.scheme().to_owned(),
    }
}

/// `text` without the parts of `url` that [`origin`] hides. Error pages often repeat the request.
pub(crate) fn hide_url_secrets(text: &str, url: &Url) -> String {
    let mut secrets = Secrets::default();
    secrets.add_url(url);
    secrets.hide(text)
}

/// What must not be shown, should a server repeat it.
#[derive(Clone, Default)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Adds `secret` as it stands, and as a URL or a JSON string would hold it.
    pub fn add(&mut self, secret: &str) {
        // Anything shorter is no secret, and would match ordinary words.
        if secret.len() > 3 {
            let in_json = secret.replace('\\', "\\\\").replace('"', "\\\"");
            let in_url = form_urlencoded::byte_serialize(secret.as_bytes()).collect();
            self.0
                .extend([secret.into(), in_json.replace('/', "\\/"), in_json, in_url]);
        }
    }

    /// Adds the parts of `url` that [`origin`] hides.
    pub fn add_url(&mut self, url: &Url) {
        [url.query(), Some(url.path())]
            .into_iter()
            .flatten()
            .for_each(|part| self.add(part));
        self.add_login(url);
        // A token may be repeated alone. Shorter pieces are words such as `services`.
        let values = url.query_pairs().map(|(_, value)| value);
        let pieces = url.path().split('/').map(Cow::from).chain(values);
        pieces
            .filter(|piece| piece.len() > 11)
            .take(32)
            .for_each(|piece| self.add(&piece));
    }

    /// Adds the user name and password of `url`, also as they are sent.
    fn add_login(&mut self, url: &Url) {
        let parts = [url.username(), url.password().unwrap_or_default()];
        let [user, password] = parts.map(|part| percent_decode_str(part).decode_utf8_lossy());
        parts
            .into_iter()
            .chain([&*user, &*password])
            .for_each(|part| self.add(part));
        if parts != ["", ""] {
            self.add(&BASE64_STANDARD.encode(format!("{user}:{password}")));
        }
    }

    /// `text` with `***` in place of each secret.
    pub fn hide(&self, text: &str) -> String {
        // Longest first, or hiding one that is part of another would leave the rest of that one.
        let mut secrets: Vec<_> = self.0.iter().collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        secrets
            .into_iter()
            .fold(text.into(), |text, secret| text.replace(secret, "***"))
    }
}

/// The start of a text without its last word. The cut may have fallen within a secret, whose first half would then
/// not be recognised.
pub fn without_last_word(start: &str) -> &str {
    start.trim_end_matches(|c: char| !c.is_whitespace() && c != '"')
}

/// As much of `text` as a quote can need.
pub fn quotable(text: &str) -> &str {
    &text[..text.floor_char_boundary(MAX_QUOTED_BYTES)]
}

/// Someone else's text, cut down to one short line. The work does not grow with its length.
pub fn quote(text: &str) -> String {
    let start = quotable(text);
    let words: Vec<_> = start
        .split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|w| !w.is_empty())
        .collect();
    let line = words.join(" ");
    match line.char_indices().nth(MAX_QUOTE_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None if start.len() < text.len() => line + "...",
        None => line,
    }
}

/// `error` and its chain of sources.
pub(crate) fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The innermost error: the outer ones only say that a request failed.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    quote(&causes(error).last().unwrap_or(error).to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_start_of_a_text_is_read_for_a_quote() {
        assert_eq!(quote(&format!("a{}b", " ".repeat(MAX_QUOTED_BYTES))), "a...");
        assert_eq!(
            quote(&"€".repeat(MAX_QUOTED_BYTES)),
            "€".repeat(MAX_QUOTE_CHARS) + "..."
        );
    }
}
