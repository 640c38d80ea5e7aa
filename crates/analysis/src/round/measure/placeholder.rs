//! Tells where `{{ interval }}` is a query's window, and where it is part of a name, as in `errors:rate1m`.

/// What stands for the interval while a query is rendered.
pub(super) const INTERVAL_TOKEN: &str = "987654321ms";

/// `rendered`, with `window` for each [`INTERVAL_TOKEN`], but with the `written` interval in names. In PromQL, a string
/// counts as a name.
pub(super) fn fill(rendered: &str, window: &str, written: &str, is_promql: bool) -> String {
    let is_in_name = |it: char| it.is_alphanumeric() || it == '_' || (is_promql && it == ':');
    let mut pieces = rendered.split(INTERVAL_TOKEN);
    let mut query = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let is_range = query.trim_end().ends_with('[');
        let touches_name = query.ends_with(is_in_name) || piece.starts_with(is_in_name);
        let is_quoted = is_promql && query.matches(['"', '\'']).count() % 2 == 1;
        query.push_str(if !is_range && (touches_name || is_quoted) {
            written
        } else {
            window
        });
        query.push_str(piece);
    }
    query
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_keeps_the_interval_as_it_was_written() {
        for (rendered, is_promql, query) in [
            (
                "rate(a[@]) + max_over_time(b[ @:5s])",
                true,
                "rate(a[55s]) + max_over_time(b[ 55s:5s])",
            ),
            (
                r#"job:errors:ratio_rate@{window="@"} offset @"#,
                true,
                r#"job:errors:ratio_rate1m{window="1m"} offset 55s"#,
            ),
            (
                "FROM errors_@ WHERE time > now() - interval '@'",
                false,
                "FROM errors_1m WHERE time > now() - interval '55s'",
            ),
        ] {
            assert_eq!(
                fill(&rendered.replace('@', INTERVAL_TOKEN), "55s", "1m", is_promql),
                query
            );
        }
    }
}
