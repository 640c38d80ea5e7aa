//! Putting the primary's names in place of the target's, in one query, URL or label value.

use serin_api::{Binding, Selector, resources::Provider};

use super::label::{Label, ValueKind};

const CANARY: &str = "-canary";
const PRIMARY: &str = "-primary";

/// The names by which a query may refer to the target.
#[derive(Clone, Copy, Debug)]
pub struct Names<'a> {
    /// Its namespace.
    pub namespace: &'a str,
    /// Its own name, and its Service's.
    pub binding: &'a Binding,
    /// The label of its pods.
    pub selector: Option<&'a Selector>,
}

/// What an autoscaler reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ScalerInput {
    /// Measurements, which may be of one side.
    Metrics,
    /// A queue or a database. The primary has the target's template, and so works on the same one.
    Backlog,
}

/// What one occurrence of a name refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Target,
    /// It is followed by `-canary`.
    Canary,
    /// It is followed by `-primary`, and would be counted twice if the target's name became the same.
    Primary,
    Other,
    Unclear,
}

/// One occurrence of a name, and the text around it.
#[derive(Clone, Copy)]
struct Mention<'a> {
    before: &'a str,
    name: &'a str,
    after: &'a str,
}

impl Names<'_> {
    /// The value of `field` for the primary, or `None` if that cannot be told.
    pub(super) fn rename(self, input: ScalerInput, field: &str, text: &str) -> Option<String> {
        let mut renamed = String::new();
        // How far `text` has been copied to `renamed`, and how far it has been read.
        let (mut copied, mut read) = (0, 0);
        // Counts the occurrences of `-primary` that no known name explains. One such as `pod!~".*-primary-.*"` would
        // make the renamed query match nothing, so the result is then `None`.
        let mut unexplained_primary_suffixes = text.matches(PRIMARY).count();
        for (at, _) in text.char_indices() {
            if at < read {
                continue;
            }
            let Some(mention) = self.mention(text, at) else {
                continue;
            };
            read = at + mention.name.len();
            let meaning = self.meaning(input, field, mention);
            if (mention.is_followed_by(PRIMARY) || mention.is_followed_by("(-primary")) && meaning != Meaning::Primary {
                unexplained_primary_suffixes = unexplained_primary_suffixes.saturating_sub(1);
            }
            let dropped = match meaning {
                Meaning::Target => 0,
                Meaning::Canary => CANARY.len(),
                Meaning::Primary | Meaning::Other => continue,
                Meaning::Unclear => return None,
            };
            renamed.extend([&text[copied..read], PRIMARY]);
            read += dropped;
            copied = read;
        }
        (copied == 0 || unexplained_primary_suffixes == 0).then(|| renamed + &text[copied..])
    }

    /// The longest of the names that begins at `at`, and is not part of a word.
    fn mention<'a>(self, text: &'a str, at: usize) -> Option<Mention<'a>> {
        let (before, rest) = text.split_at(at);
        let follows_escape = before.as_bytes().iter().nth_back(2) == Some(&b'%');
        if before.ends_with(char::is_alphanumeric) && !follows_escape {
            return None;
        }
        let names = [&self.binding.target, &self.binding.service]
            .into_iter()
            .chain(self.selector.map(|it| &it.value));
        let starts_here = |name: &&String| !name.is_empty() && starts_with_word(rest, name);
        let (name, after) = rest.split_at(names.filter(starts_here).map(String::len).max()?);
        Some(Mention { before, name, after })
    }

    fn meaning(self, input: ScalerInput, field: &str, mention: Mention) -> Meaning {
        let selector_key = self.selector.map(|it| it.key.as_str());
        let field = Label {
            key: field,
            operator: "",
        };
        let label = mention.label();
        let value_kind = match field.value_kind(selector_key) {
            ValueKind::Shared => ValueKind::Shared,
            _ if mention.is_in_host() => ValueKind::Host,
            value_kind => label.map_or(value_kind, |label| label.value_kind(selector_key)),
        };
        let meaning = if mention.is_followed_by(PRIMARY) {
            match label {
                // `pod!~"cart-primary.*"` is meant to exclude the other side. It is renamed too, or the primary's query
                // would exclude the primary's own pods.
                Some(label) if label.is_negated() => Meaning::Target,
                Some(label) if label.is_any_of() => Meaning::Other,
                _ => Meaning::Primary,
            }
        } else if mention.is_followed_by(CANARY) {
            self.meaning_with_canary(value_kind, mention)
        } else if mention.is_followed_by("_canary") {
            Meaning::Unclear
        } else if matches!(value_kind, ValueKind::Shared | ValueKind::Host) || self.is_part_of_another_name(mention) {
            Meaning::Other
        } else {
            self.meaning_without_side_suffix(value_kind, mention)
        };
        match (input, meaning, value_kind) {
            (ScalerInput::Backlog, Meaning::Unclear, _) => Meaning::Other,
            // A column called `app` need not hold a pod's label.
            (ScalerInput::Backlog, Meaning::Target, ValueKind::Selector | ValueKind::Service) => Meaning::Unclear,
            _ => meaning,
        }
    }

    fn meaning_with_canary(self, value_kind: ValueKind, mention: Mention) -> Meaning {
        let is_ours = mention.name == self.binding.service || mention.name == self.binding.target;
        let is_whole = !mention.has_prefix() || self.follows_namespace(mention);
        match value_kind {
            ValueKind::Host if !is_whole => Meaning::Other,
            _ if !is_ours => Meaning::Other,
            ValueKind::Shared => Meaning::Unclear,
            _ if is_whole => Meaning::Canary,
            _ => Meaning::Unclear,
        }
    }

    fn meaning_without_side_suffix(self, value_kind: ValueKind, mention: Mention) -> Meaning {
        let is_target = mention.name == self.binding.target;
        let is_label = self.selector.is_some_and(|it| it.value == mention.name);
        // Routers put the namespace before a Service's name, and a port after it.
        let has_suffix = if self.follows_namespace(mention) {
            mention.suffix().is_some_and(|it| it.starts_with(char::is_alphabetic))
        } else {
            mention.suffix().is_some()
        };
        match value_kind {
            ValueKind::Selector if !is_label => Meaning::Other,
            ValueKind::Workload | ValueKind::Pod | ValueKind::Service if !is_target => Meaning::Other,
            // The main Service leads to the primary.
            _ if !is_target && !is_label => Meaning::Other,
            ValueKind::Pod => Meaning::Target,
            _ if has_suffix => Meaning::Unclear,
            ValueKind::Selector | ValueKind::Workload => Meaning::Target,
            ValueKind::Service if mention.name == self.binding.service && self.is_router_destination(mention) => {
                Meaning::Target
            }
            // A scrape through the main Service reaches the primary, and keeps that Service's name.
            ValueKind::Service if mention.name == self.binding.service => Meaning::Other,
            _ => Meaning::Unclear,
        }
    }

    /// Whether it names the destination in a router's metrics. Once there is a Canary, the router sends requests to one
    /// side's Service and not to the main one.
    fn is_router_destination(self, mention: Mention) -> bool {
        let has_router = self.binding.provider != Provider::Kubernetes && !self.binding.traffic_mode.is_by_pods();
        let is_destination = |label: Label| ["destination_", "dst_"].iter().any(|it| label.key.starts_with(it));
        has_router && (self.follows_namespace(mention) || mention.label().is_some_and(is_destination))
    }

    /// Whether it is only a part of the name of a metric, a namespace or another workload.
    fn is_part_of_another_name(self, mention: Mention) -> bool {
        let Mention { before, name, after } = mention;
        let is_metric = after
            .trim_start_matches(|c: char| c.is_alphanumeric() || "_.:".contains(c))
            .starts_with('{')
            || after
                .strip_prefix(':')
                .is_some_and(|it| it.starts_with(char::is_alphabetic))
            || (mention.label().is_none() && (before.ends_with(['_', ':']) || after.starts_with(['_', '['])));
        let is_namespace = name == self.namespace && (after.starts_with(".svc") || after.starts_with('/'));
        let is_longer =
            mention.has_prefix() || mention.suffix().is_some_and(|it| it.starts_with(char::is_alphanumeric));
        is_metric || is_namespace || (is_longer && !self.follows_namespace(mention))
    }

    fn follows_namespace(self, mention: Mention) -> bool {
        let rest = mention
            .before
            .strip_suffix(['-', '_'])
            .and_then(|it| it.strip_suffix(self.namespace));
        rest.is_some_and(|rest| !rest.ends_with(char::is_alphanumeric))
    }
}

impl<'a> Mention<'a> {
    /// The label whose value this name is. In a URL's path, that is the segment before it, as in `/queues/cart`.
    fn label(self) -> Option<Label<'a>> {
        let word = self.before.rsplit([' ', '"', '\'', '?']).next().unwrap_or_default();
        match word.strip_suffix('/').filter(|url| url.contains("://")) {
            Some(url) => url.rsplit('/').next().map(|key| Label { key, operator: "" }),
            None => Label::at_end_of(self.before),
        }
    }

    fn is_in_host(self) -> bool {
        let is_host_character = |c: char| c.is_alphanumeric() || "-._:@".contains(c);
        self.before.trim_end_matches(is_host_character).ends_with("://")
    }

    fn is_followed_by(self, word: &str) -> bool {
        starts_with_word(self.after, word)
    }

    fn has_prefix(self) -> bool {
        self.before
            .strip_suffix(['-', '_'])
            .is_some_and(|rest| rest.ends_with(char::is_alphanumeric))
    }

    /// The text after it, if a `-` or `_` joins the two.
    fn suffix(self) -> Option<&'a str> {
        self.after.strip_prefix(['-', '_'])
    }
}

fn starts_with_word(text: &str, word: &str) -> bool {
    text.strip_prefix(word)
        .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
}
