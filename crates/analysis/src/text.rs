//! Other people's text and URLs, made fit for an Event or a status.

use std::{error::Error, io, iter};

use url::Url;

/// Errors end up in Events and in the status, which have little room.
const MAX_QUOTE_CHARS: usize = 160;

/// The scheme, host and port. The rest of a URL may hold credentials.
pub(crate) fn origin(url: &Url) -> String {
    match (url.host_str(), url.port()) {
        (Some(host), Some(port)) => format!("{}://{host}:{port}", url.scheme()),
        (Some(host), None) => format!("{}://{host}", url.scheme()),
        (None, _) => url.scheme().to_owned(),
    }
}

/// `text` without the parts of `url` that [`origin`] hides. Error pages often repeat the request.
pub(crate) fn scrub(text: &str, url: &Url) -> String {
    let parts = [url.query(), Some(url.path()), url.password(), Some(url.username())];
    // Anything shorter is no secret, and would match ordinary words.
    parts.into_iter().flatten().filter(|part| part.len() > 3).fold(text.into(), |text, part| text.replace(part, "***"))
}

/// Someone else's text, cut down to one short line.
pub(crate) fn quote(text: &str) -> String {
    let words: Vec<_> = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|w| !w.is_empty()).collect();
    let line = words.join(" ");
    match line.char_indices().nth(MAX_QUOTE_CHARS) {
        Some((end, _)) => format!("{}...", &line[..end]),
        None => line,
    }
}

/// `error` and all that lies behind it.
pub(crate) fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    // The `source` of an I/O error skips the error that it wraps.
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(error) => error.get_ref().map(|inner| inner as _),
        None => error.source(),
    })
}

/// The innermost error: the outer ones only say that a request failed.
pub(crate) fn root_cause(error: &(dyn Error + 'static)) -> String {
    quote(&causes(error).last().unwrap_or(error).to_string())
}
