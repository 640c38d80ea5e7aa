//! `service.match` and `analysis.match`, in one form that every router translates from.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{SpecError, non_empty};
use crate::resources::{AnalysisMatch, HeaderMatch, HttpMatch, StringMatch};

/// Conditions that a request must all meet. A list of these is a list of alternatives.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Match {
    /// A name for access logs.
    pub name: Option<String>,
    /// The conditions, each on a different part of the request. With none, every request matches.
    pub clauses: Vec<Clause>,
}

/// One condition on a request.
#[derive(Clone, Debug, PartialEq)]
pub struct Clause {
    /// Where the user wrote it.
    pub field: String,
    /// The part of the request that it tests.
    pub part: Part,
    /// The test.
    pub test: Test,
}

/// A part of a request.
#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    /// Its path.
    Path,
    /// Its method.
    Method,
    /// Its scheme.
    Scheme,
    /// The host that it asks for.
    Authority,
    /// The header of this name.
    Header(String),
    /// The header of this name, which must fail the test.
    WithoutHeader(String),
    /// The query parameter of this name.
    Query(String),
    /// The calling pod's label of this name.
    SourceLabel(String),
    /// A field of Istio's that is no test on text, with its value.
    Other(&'static str, Value),
}

/// A test on text.
#[derive(Clone, Debug, PartialEq)]
pub enum Test {
    /// It is this.
    Exact(String),
    /// It starts with this.
    Prefix(String),
    /// It ends with this.
    Suffix(String),
    /// It matches this regular expression.
    Regex(String),
    /// It is there.
    Present,
}

impl Test {
    /// The same test as a regular expression. Ours are anchored, since some routers search where others match whole.
    pub fn to_regex(&self) -> String {
        match self {
            Self::Exact(text) => format!("^{}$", escape_regex(text)),
            Self::Prefix(text) => format!("^{}.*$", escape_regex(text)),
            Self::Suffix(text) => format!("^.*{}$", escape_regex(text)),
            Self::Regex(regex) => regex.clone(),
            Self::Present => "^.*$".to_owned(),
        }
    }

    fn of(test: &StringMatch) -> Self {
        let StringMatch { exact, prefix, regex } = test.clone();
        Self::of_header(&HeaderMatch {
            exact,
            prefix,
            regex,
            suffix: None,
        })
    }

    fn of_header(test: &HeaderMatch) -> Self {
        let HeaderMatch {
            exact,
            prefix,
            suffix,
            regex,
        } = test.clone();
        let tests = [
            exact.map(Self::Exact),
            prefix.map(Self::Prefix),
            suffix.map(Self::Suffix),
            regex.map(Self::Regex),
        ];
        tests.into_iter().flatten().next().unwrap_or(Self::Present)
    }
}

/// A regular expression that matches only `text`.
pub fn escape_regex(text: &str) -> String {
    let escape = |character| r"\.+*?()|[]{}^$".contains(character).then_some('\\');
    text.chars()
        .flat_map(|character| escape(character).into_iter().chain([character]))
        .collect()
}

impl Part {
    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Header(ours), Self::Header(theirs)) => ours.eq_ignore_ascii_case(theirs),
            _ => self == other,
        }
    }
}

impl Match {
    /// Adds `clauses`. Routers keep one test for each part of a request, and would silently drop a second.
    pub fn and(mut self, clauses: impl IntoIterator<Item = Clause>) -> Result<Self, SpecError> {
        for clause in clauses {
            match self
                .clauses
                .iter()
                .find(|earlier| earlier.part.is_same_as(&clause.part))
            {
                None => self.clauses.push(clause),
                Some(earlier) if earlier.test == clause.test => {}
                Some(earlier) => {
                    let problem = format!(
                        "tests the same thing as {}, and a route holds only one test",
                        earlier.field
                    );
                    return Err(SpecError::invalid(clause.field, problem));
                }
            }
        }
        Ok(self)
    }
}

/// The requests that reach the application: at least one alternative.
pub(super) fn requests(entries: &[HttpMatch]) -> Result<Vec<Match>, SpecError> {
    if entries.is_empty() {
        return Ok(vec![Match::default()]);
    }
    entries
        .iter()
        .enumerate()
        .map(|(index, entry)| request(entry, &format!("spec.service.match[{index}]")))
        .collect()
}

fn request(entry: &HttpMatch, field: &str) -> Result<Match, SpecError> {
    let clause = |key: &str, part, test| Clause {
        field: format!("{field}.{key}"),
        part,
        test,
    };
    let texts = [
        ("uri", Part::Path, &entry.uri),
        ("method", Part::Method, &entry.method),
        ("scheme", Part::Scheme, &entry.scheme),
        ("authority", Part::Authority, &entry.authority),
    ];
    let texts = texts
        .into_iter()
        .filter_map(|(key, part, test)| Some(clause(key, part, Test::of(test.as_ref()?))));
    let others = [
        (
            "gateways",
            json!(entry.gateways.as_ref().filter(|gateways| !gateways.is_empty())),
        ),
        ("ignoreUriCase", json!(entry.ignore_uri_case.filter(|on| *on))),
        ("port", json!(entry.port.filter(|port| *port != 0))),
        ("sourceNamespace", json!(non_empty(&entry.source_namespace))),
    ];
    let others = others.into_iter().filter(|(_, value)| !value.is_null());
    Match {
        name: non_empty(&entry.name).map(str::to_owned),
        clauses: Vec::new(),
    }
    // Every request has these parts.
    .and(texts.filter(|clause| clause.test != Test::Present))?
    .and(by_name(field, "headers", &entry.headers, Part::Header, Test::of))?
    .and(by_name(
        field,
        "withoutHeaders",
        &entry.without_headers,
        Part::WithoutHeader,
        Test::of,
    ))?
    .and(by_name(
        field,
        "queryParams",
        &entry.query_params,
        Part::Query,
        Test::of,
    ))?
    .and(labels(field, &entry.source_labels))?
    .and(others.map(|(key, value)| clause(key, Part::Other(key, value), Test::Present)))
}

/// Those among `requests` that meet any of `entries`.
pub(super) fn audience(entries: &[AnalysisMatch], requests: &[Match]) -> Result<Vec<Match>, SpecError> {
    let mut audience = Vec::new();
    for (index, entry) in entries.iter().enumerate() {
        let field = format!("spec.analysis.match[{index}]");
        let clauses = [
            by_name(&field, "headers", &entry.headers, Part::Header, Test::of_header),
            by_name(&field, "queryParams", &entry.query_params, Part::Query, Test::of),
            labels(&field, &entry.source_labels),
        ];
        if clauses.iter().all(Vec::is_empty) {
            return Err(SpecError::invalid(
                field,
                "has no headers, queryParams or sourceLabels, so everyone would meet it",
            ));
        }
        for request in requests {
            audience.push(request.clone().and(clauses.concat())?);
        }
    }
    Ok(audience)
}

fn labels(field: &str, labels: &Option<BTreeMap<String, String>>) -> Vec<Clause> {
    by_name(field, "sourceLabels", labels, Part::SourceLabel, |value| {
        Test::Exact(value.clone())
    })
}

fn by_name<T>(
    field: &str,
    key: &str,
    tests: &Option<BTreeMap<String, T>>,
    part: fn(String) -> Part,
    test: fn(&T) -> Test,
) -> Vec<Clause> {
    let clause = |(name, value): (&String, &T)| Clause {
        field: format!("{field}.{key}.{name}"),
        part: part(name.clone()),
        test: test(value),
    };
    tests.iter().flatten().map(clause).collect()
}
