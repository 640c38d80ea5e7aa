//! Tells a count, whose value grows with its window, from a ratio or a gauge, by the shape of its expression.
//!
//! Each part of an expression has a degree: the power of the window's length that it is proportional to. A count has 1,
//! and a count divided by another has 0. Whatever is not understood has 0, and so is judged as it stands.

/// Deeper than any query that a person writes.
const MAX_DEPTH: usize = 32;

/// What a language's functions do to the degree of their arguments. Any others keep it.
struct Functions {
    /// They add up over the window.
    counting: &'static [&'static str],
    /// Their value has no degree, whatever they are given.
    normalising: fn(&str) -> bool,
}

const PROMQL: Functions = Functions {
    counting: &["increase", "count_over_time", "sum_over_time", "changes", "resets"],
    normalising: |name| {
        let is_statistic = matches!(
            name,
            "histogram_quantile" | "histogram_fraction" | "histogram_avg" | "count"
        );
        is_statistic || name.starts_with("absent") || name.ends_with("_over_time")
    },
};

const SELECT: Functions = Functions {
    counting: &["count", "sum"],
    normalising: |name| matches!(name, "rate" | "percentage" | "derivative" | "non_negative_derivative"),
};

#[derive(Debug, PartialEq)]
enum Token {
    Word(String),
    Times,
    DividedBy,
    /// An operator whose result has the degree of its first operand, such as `>` or `or`.
    ComparisonOrSetOperator,
    /// `+` or `-` between two terms.
    Plus,
    Comma,
    Group(Vec<Token>),
}

pub(super) fn is_promql_count(query: &str) -> bool {
    is_count(&tokens(&mut query.chars(), 0), &PROMQL)
}

/// For NRQL, InfluxQL and SQL.
pub(super) fn is_select_count(query: &str) -> bool {
    is_count(&selected(query), &SELECT)
}

/// The functions that a `SELECT` applies outermost, in lower case.
pub(super) fn selected_functions(query: &str) -> Vec<String> {
    calls(&selected(query))
        .filter_map(|(name, _)| name.map(str::to_owned))
        .collect()
}

/// The words of `query` that are outside quotes and brackets, in lower case.
pub(super) fn keywords(query: &str) -> impl Iterator<Item = String> {
    let word = |token| {
        if let Token::Word(word) = token {
            Some(word)
        } else {
            None
        }
    };
    tokens(&mut query.chars(), 0).into_iter().filter_map(word)
}

fn selected(query: &str) -> Vec<Token> {
    let is = |token: &Token, words: &[&str]| matches!(token, Token::Word(word) if words.contains(&word.as_str()));
    let from_select = tokens(&mut query.chars(), 0)
        .into_iter()
        .skip_while(|token| !is(token, &["select"]));
    from_select
        .take_while(|token| !is(token, &["from", "where", "facet"]))
        .collect()
}

/// Reads up to the `)` that closes this level. Strings, comments, selectors and ranges are left out.
fn tokens(text: &mut std::str::Chars, depth: usize) -> Vec<Token> {
    let mut found = Vec::new();
    while let Some(character) = text.next() {
        match character {
            '(' if depth < MAX_DEPTH => found.push(Token::Group(tokens(text, depth + 1))),
            ')' => break,
            '"' | '\'' | '`' => skip_string(text, character),
            '{' => skip_to(text, '}'),
            '[' => skip_to(text, ']'),
            '#' => drop(text.find(|it| *it == '\n')),
            '*' => found.push(Token::Times),
            '/' => found.push(Token::DividedBy),
            ',' => found.push(Token::Comma),
            '+' | '-' if found.last().is_some_and(ends_term) => found.push(Token::Plus),
            '<' | '>' | '=' => found.push(Token::ComparisonOrSetOperator),
            _ if is_in_word(character) => {
                let mut word = character.to_lowercase().to_string();
                while text.clone().next().is_some_and(is_in_word) {
                    word.extend(text.next().into_iter().flat_map(char::to_lowercase));
                }
                let is_set_operator = matches!(word.as_str(), "or" | "and" | "unless");
                found.push(if is_set_operator {
                    Token::ComparisonOrSetOperator
                } else {
                    Token::Word(word)
                });
            }
            _ => {}
        }
    }
    found
}

/// Whether a `+` or `-` after `token` is more than the sign of a number or of its exponent.
fn ends_term(token: &Token) -> bool {
    match token {
        Token::Word(word) => !(word.starts_with(|it: char| it.is_ascii_digit()) && word.ends_with('e')),
        token => matches!(token, Token::Group(_)),
    }
}

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | ':' | '.')
}

fn skip_string(text: &mut std::str::Chars, quote: char) {
    while let Some(character) = text.next().filter(|it| *it != quote) {
        if character == '\\' {
            text.next();
        }
    }
}

fn skip_to(text: &mut std::str::Chars, end: char) {
    while let Some(character) = text.next().filter(|it| *it != end) {
        if matches!(character, '"' | '\'' | '`') {
            skip_string(text, character);
        }
    }
}

/// Chooses the degree of a sum from those of two terms.
type Pick = fn(i32, i32) -> i32;

/// A sum has the degree of its highest term in a long window, and of its lowest in a short one. Only what has 1 in both
/// can be scaled, which `a / (1 + b)` and `100 - a` cannot.
fn is_count(list: &[Token], functions: &Functions) -> bool {
    degree(list, functions, i32::max) == 1 && degree(list, functions, i32::min) == 1
}

/// The highest degree in a list of expressions.
fn degree(list: &[Token], functions: &Functions, pick: Pick) -> i32 {
    let of_product = |product: &[Token]| {
        let (mut sum, mut sign) = (0, 1);
        for factor in product.split_inclusive(|token| matches!(token, Token::Times | Token::DividedBy)) {
            sum += sign * degree_of_factor(factor, functions, pick);
            sign = if factor.last() == Some(&Token::DividedBy) {
                -1
            } else {
                1
            };
        }
        sum
    };
    let of_expression = |expression: &[Token]| {
        let mut operands = expression
            .split(|token| *token == Token::ComparisonOrSetOperator)
            .filter(|it| !it.is_empty());
        let terms = operands.next().unwrap_or_default().split(|token| *token == Token::Plus);
        match operands.next() {
            // Such a comparison gives 0 or 1.
            Some([Token::Word(word), ..]) if word == "bool" => 0,
            _ => terms.map(of_product).reduce(pick).unwrap_or_default(),
        }
    };
    list.split(|token| *token == Token::Comma)
        .map(of_expression)
        .max()
        .unwrap_or_default()
}

fn degree_of_factor(factor: &[Token], functions: &Functions, pick: Pick) -> i32 {
    let of_call = |(name, arguments): (Option<&str>, &[Token])| match name {
        Some(name) if functions.counting.contains(&name) => 1,
        Some(name) if (functions.normalising)(name) => 0,
        _ => degree(arguments, functions, pick),
    };
    calls(factor).map(of_call).max().unwrap_or_default()
}

/// Each bracketed list, with the word before it.
fn calls(tokens: &[Token]) -> impl Iterator<Item = (Option<&str>, &[Token])> {
    let before = std::iter::once(None).chain(tokens.iter().map(Some));
    before.zip(tokens).filter_map(|pair| match pair {
        (Some(Token::Word(name)), Token::Group(arguments)) => Some((Some(name.as_str()), arguments.as_slice())),
        (_, Token::Group(arguments)) => Some((None, arguments.as_slice())),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn promql_that_adds_up_over_its_window_is_a_count() {
        for query in [
            "sum(increase(errors[1m]))",
            r#"sum by (a) (increase(errors{path="/a}/b"}[1m])) or vector(0)"#,
            "round(sum(increase(a[1m])) by (b) / 2) # per pod / minute",
            "increase(a[1m]) / on (b) group_left (c) replicas",
        ] {
            assert!(is_promql_count(query), "{query}");
        }
    }

    #[test]
    fn ratios_rates_quantiles_and_levels_are_not() {
        for query in [
            "sum(increase(good[1m])) / sum(increase(all[1m])) * 100",
            "100 - (sum(increase(bad[1m])) or vector(0)) / sum(increase(all[1m])) * 100",
            "histogram_quantile(0.99, sum by (le) (increase(a_bucket[1m])))",
            "max_over_time(increase(a[1m])[5m:])",
            "sum(rate(a[1m]))",
            r#"a{note="increase(b)"}"#,
            &"(".repeat(100_000),
        ] {
            assert!(!is_promql_count(query), "{query:.80}");
        }
    }

    #[test]
    fn every_term_of_a_sum_is_read_and_a_bool_is_no_count() {
        for (query, is_count) in [
            ("increase(a[1m]) - increase(b[1m])", true),
            ("-increase(a[1m]) * -1e-3 > 0", true),
            ("increase(a[1m]) / (1 + increase(b[1m]))", false),
            ("increase(a[1m]) / (increase(b[1m]) + 1e-9)", false),
            ("increase(a[1m]) * 1e+2 / increase(b[1m])", false),
            ("100 - increase(a[1m])", false),
            ("sum(increase(a[1m]) >= bool 1)", false),
        ] {
            assert_eq!(is_promql_count(query), is_count, "{query}");
        }
    }

    #[test]
    fn a_select_is_a_count_by_what_it_selects() {
        for (query, is_count) in [
            ("SELECT count(*) FROM Transaction WHERE uri = '/a/b'", true),
            ("FROM Metric SELECT filter(sum(a), WHERE b >= 500) WHERE c = 1", true),
            (
                "SELECT filter(count(*), WHERE error IS true) / count(*) * 100 FROM Transaction",
                false,
            ),
            (
                "SELECT percentage(count(*), WHERE error IS true) FROM Transaction",
                false,
            ),
            ("SELECT rate(count(*), 1 minute) FROM Transaction", false),
            ("SELECT mean(a) FROM (SELECT count(b) AS a FROM c)", false),
        ] {
            assert_eq!(is_select_count(query), is_count, "{query}");
        }
    }
}
