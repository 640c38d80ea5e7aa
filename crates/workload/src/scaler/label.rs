//! Finding the label whose value a name is, in a query, URL or selector, such as `deployment` in `deployment="cart"`.

use std::sync::LazyLock;

use regex_lite::Regex;

/// A key and an operator, and then as much of a value as comes before the end: in a list, in quotes, or bare.
const COMPARISON: &str = concat!(
    r#"(?i)([a-z_][\w./-]*)["'\]\\]*(?:\s+(not\s*)?in\s*\([^()]*|"#,
    r#"\s*(==|=~|!~|!=|<>|=|:|\s(?:not\s+)?like\s)\s*(?:\\?["'`][^"'`]*|[^\s"'`=:,&{}()]*))$"#,
);

/// How far back a key is looked for, so that a long query takes linear time.
const MAX_LOOKBACK_BYTES: usize = 256;

const SHARED_KEY_WORDS: &str = "account bucket channel cmd collection consumer container database db dir env \
    environment group handler header image index ingress instance key list location method metric namespace ns \
    operation org organization part path project queue region release repo resource route schema scope stream subject \
    subscription table team tenant topic type uri user username vhost";

/// What the values of a label name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ValueKind {
    /// The label that tells the two sides' pods apart.
    Selector,
    Workload,
    /// Something whose name begins with its workload's.
    Pod,
    Service,
    Host,
    /// Something that is the same for both sides, such as a namespace or a queue.
    Shared,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Label<'a> {
    pub key: &'a str,
    pub operator: &'a str,
}

impl<'a> Label<'a> {
    /// The label in whose value `text` ends.
    pub fn at_end_of(text: &'a str) -> Option<Self> {
        static PATTERN: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(COMPARISON).ok());
        let text = &text[text.ceil_char_boundary(text.len().saturating_sub(MAX_LOOKBACK_BYTES))..];
        let found = PATTERN.as_ref()?.captures(text)?;
        let operator = found.get(3).or(found.get(2)).map_or("in", |it| it.as_str().trim());
        Some(Self {
            key: found.get(1)?.as_str(),
            operator,
        })
    }

    pub fn is_negated(self) -> bool {
        ["!", "<>", "not"]
            .iter()
            .any(|it| self.operator.to_lowercase().starts_with(it))
    }

    /// Whether the operator takes alternatives, so that listing a name twice does not count a series twice.
    pub fn is_any_of(self) -> bool {
        matches!(self.operator, "=~" | "in")
    }

    /// What this label's values name. Exporters add prefixes to a key and change its case, so its last words decide.
    pub fn value_kind(self, selector_key: Option<&str>) -> ValueKind {
        let all = words(self.key);
        let selector = selector_key.map(words);
        if selector
            .as_ref()
            .is_some_and(|selector| all == *selector || (selector != &["name"] && all.ends_with(selector)))
        {
            return ValueKind::Selector;
        }
        let is_generic_word = |word: &&String| matches!(word.as_str(), "name" | "names" | "id" | "url");
        let Some(last) = all.iter().rfind(|word| !is_generic_word(word)) else {
            return ValueKind::Unknown;
        };
        let is_one_of = |list: &str| {
            list.split(' ')
                .any(|it| it == last || Some(it) == last.strip_suffix('s'))
        };
        if is_one_of("deployment deploy workload") {
            ValueKind::Workload
        } else if is_one_of("pod replicaset") {
            ValueKind::Pod
        } else if all == ["service", "name"] || (all == ["service"] && self.operator == ":") {
            // OpenTelemetry's and Datadog's, which the application may set itself.
            ValueKind::Unknown
        } else if is_one_of("service svc job") {
            ValueKind::Service
        } else if is_one_of("address addresses endpoint host server") {
            ValueKind::Host
        } else if is_one_of(SHARED_KEY_WORDS) {
            ValueKind::Shared
        } else {
            ValueKind::Unknown
        }
    }
}

/// The words of `key` in lower case, from `snake_case`, `camelCase` or `dotted.names`.
fn words(key: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut follows_lower_case = false;
    for c in key.chars() {
        if c.is_ascii_uppercase() && follows_lower_case {
            spaced.push(' ');
        }
        spaced.push(if c.is_ascii_alphanumeric() {
            c.to_ascii_lowercase()
        } else {
            ' '
        });
        follows_lower_case = c.is_ascii_lowercase();
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}
