//! Go's escapes for URLs, HTML, JavaScript and its own strings. Each gives `None` for a character that stays.

use super::{error::Problem, literal::ESCAPES, value::Buffer};

pub(super) fn each(text: &str, escape: impl Fn(char) -> Option<String>) -> Result<String, Problem> {
    let mut out = Buffer::default();
    for c in text.chars() {
        out.push(escape(c).as_deref().unwrap_or(c.encode_utf8(&mut [0; 4])))?;
    }
    Ok(out.finish())
}

/// The `url` crate's form encoding differs from Go's on `*` and `~`.
pub(super) fn url_query(c: char) -> Option<String> {
    match c {
        'a'..='z' | 'A'..='Z' | '0'..='9' | '-' | '_' | '.' | '~' => None,
        ' ' => Some("+".into()),
        _ => Some(
            c.encode_utf8(&mut [0; 4])
                .bytes()
                .map(|byte| format!("%{byte:02X}"))
                .collect(),
        ),
    }
}

pub(super) fn html(c: char) -> Option<String> {
    match c {
        '<' => Some("&lt;".into()),
        '>' => Some("&gt;".into()),
        '&' => Some("&amp;".into()),
        '"' | '\'' => Some(format!("&#{};", u32::from(c))),
        '\0' => Some(char::REPLACEMENT_CHARACTER.into()),
        _ => None,
    }
}

pub(super) fn js(c: char) -> Option<String> {
    match c {
        '\\' | '\'' | '"' => Some(format!("\\{c}")),
        '\x7f' => None,
        _ => ("<>&=".contains(c) || !is_printable(c)).then(|| format!("\\u{:04X}", u32::from(c))),
    }
}

/// For the inside of `%q`.
pub(super) fn quoted(c: char, only_ascii: bool) -> Option<String> {
    if let Some((letter, _)) = ESCAPES.iter().find(|(_, meant)| *meant == c) {
        return Some(format!("\\{letter}"));
    }
    match u32::from(c) {
        _ if c == '"' => Some("\\\"".into()),
        _ if is_printable(c) && (c.is_ascii() || !only_ascii) => None,
        code @ ..0x80 => Some(format!("\\x{code:02x}")),
        code @ ..0x1_0000 => Some(format!("\\u{code:04x}")),
        code => Some(format!("\\U{code:08x}")),
    }
}

/// Letters, marks, numbers, punctuation, symbols and the plain space.
fn is_printable(c: char) -> bool {
    if c.is_ascii() {
        return !c.is_ascii_control();
    }
    // Rust's debug output leaves the same classes unescaped, except for a combining mark that starts a string. The
    // leading space avoids that case.
    String::from_iter([' ', c]).escape_debug().nth(1) == Some(c)
}
