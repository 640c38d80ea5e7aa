//! As much of Skipper's language as decides which route gets a request.

/// A list of predicates.
#[derive(Clone, Debug, Default)]
pub(super) struct Predicates<'a> {
    /// What they add to a route's rank. Of the routes that match, the one with most wins.
    pub weight: i64,
    /// The argument of `Path` or `PathSubtree`.
    pub path: Option<&'a str>,
    /// Whether one is `Traffic`, which matches a random share of the requests.
    pub has_traffic_predicate: bool,
}

impl<'a> Predicates<'a> {
    pub fn parse(text: &'a str) -> Self {
        let mut predicates = Self::default();
        for predicate in split(text, "&&") {
            let masked = masked(predicate);
            let Some((name, arguments)) = masked.split_once('(') else {
                continue;
            };
            let weight = match name.trim() {
                "Weight" => arguments
                    .trim_end()
                    .trim_end_matches(')')
                    .trim()
                    .parse::<f64>()
                    .unwrap_or(0.0) as i64,
                "Path" | "PathSubtree" => {
                    predicates.path = predicate.split(['"', '`']).nth(1);
                    0
                }
                "TrafficSegment" => 0,
                _ => 1,
            };
            predicates.weight = predicates.weight.saturating_add(weight);
            predicates.has_traffic_predicate |= name.trim() == "Traffic";
        }
        predicates
    }

    /// Those of each route in a document such as `a: Method("GET") -> <shunt>; b: * -> <shunt>`.
    pub fn of_routes(text: &'a str) -> impl Iterator<Item = Self> {
        split(text, ";").into_iter().filter_map(|route| {
            let [head, _, ..] = split(route, "->")[..] else {
                return None;
            };
            split(head, ":").pop().map(Self::parse)
        })
    }
}

/// Splits `text` at each `separator` that is outside its literals and comments.
fn split<'a>(text: &'a str, separator: &str) -> Vec<&'a str> {
    let mut start = 0;
    let masked = masked(text);
    let pieces = masked.split(separator).filter_map(|piece| {
        let range = start..start + piece.len();
        start = range.end + separator.len();
        text.get(range)
    });
    pieces.collect()
}

/// `text` with a space for each byte of its strings, regular expressions and comments.
fn masked(text: &str) -> String {
    let mut masked = String::new();
    let (mut closer, mut is_escaped) = (None, false);
    for (at, character) in text.char_indices() {
        let was_open = closer.is_some();
        closer = match closer {
            Some(closer) if character == closer && !is_escaped => None,
            None if text[at..].starts_with("//") => Some('\n'),
            None if matches!(character, '"' | '`' | '/') => Some(character),
            unchanged => unchanged,
        };
        is_escaped = character == '\\' && !is_escaped;
        if was_open || closer.is_some() {
            masked += &" ".repeat(character.len_utf8());
        } else {
            masked.push(character);
        }
    }
    masked
}
