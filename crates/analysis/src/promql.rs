//! Literals in PromQL.

use std::time::Duration;

/// Its result still needs [`string`] to go into a query.
pub(crate) use serin_api::escape_regex as regex;

/// A string literal that holds exactly `text`.
pub(crate) fn string(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n")
    )
}

/// A duration. PromQL has no fractions of a unit, and no empty range.
pub(crate) fn duration(length: Duration) -> String {
    match length.as_millis().max(1) {
        millis if millis % 1000 == 0 => format!("{}s", millis / 1000),
        millis => format!("{millis}ms"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_cannot_end_its_string() {
        assert_eq!(string("a\"} or b\\\n"), r#""a\"} or b\\\n""#);
    }

    #[test]
    fn a_regex_is_escaped_once_for_itself_and_once_for_its_string() {
        assert_eq!(string(&regex("a.b|c-d")), r#""a\\.b\\|c-d""#);
    }

    #[test]
    fn a_duration_is_a_whole_number_of_seconds_or_milliseconds() {
        let ranges = [90_000, 1500, 0].map(|millis| duration(Duration::from_millis(millis)));
        assert_eq!(ranges, ["90s", "1500ms", "1ms"]);
    }
}
