//! A file's documents, with the line of every field.

use std::{collections::HashMap, fmt, io::Read, thread};

use serde::de::{self, Deserialize, Deserializer, MapAccess, SeqAccess};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

const MAX_MEBIBYTES: u64 = 8;
const MAX_DEPTH: usize = 64;
const MAX_NODES: usize = 1_000_000;
const MAX_ALIASED_EVENTS: usize = 100_000;
/// The parser recurses, and without optimisation its frames are too large for an ordinary stack at that depth.
const STACK_BYTES: usize = 32 << 20;

pub struct Node {
    line: u64,
    content: Content,
}

enum Content {
    Scalar(Value),
    List(Vec<Node>),
    /// In order, including repeated keys. Each value has the line of its key.
    Map(Vec<(String, Node)>),
}

/// The line, if the error has one, and the message.
type ReadError = (Option<u64>, String);

pub fn read(source: std::io::Result<impl Read>) -> Result<Vec<Node>, ReadError> {
    let mut bytes = Vec::new();
    let limit = MAX_MEBIBYTES << 20;
    let size = source.and_then(|source| source.take(limit + 1).read_to_end(&mut bytes));
    if size.map_err(|error| (None, format!("cannot be read: {error}")))? as u64 > limit {
        return Err((None, format!("is larger than {MAX_MEBIBYTES} MiB")));
    }
    let (text, _, is_garbled) = encoding_rs::UTF_8.decode(&bytes);
    if is_garbled || text.contains('\0') {
        let line = text
            .lines()
            .zip(1..)
            .find(|(line, _)| line.contains(['\0', char::REPLACEMENT_CHARACTER]));
        return Err((
            line.map(|(_, number)| number),
            "is neither UTF-8, nor UTF-16 with a byte-order mark".into(),
        ));
    }
    // Files that were joined with `cat` keep their byte-order marks.
    let text = split_json_documents(&text.replace("\n\u{feff}", "\n"));
    thread::scope(|scope| {
        let parser = thread::Builder::new()
            .stack_size(STACK_BYTES)
            .spawn_scoped(scope, || parse(&text));
        parser
            .ok()
            .and_then(|parser| parser.join().ok())
            .unwrap_or(Err((None, "cannot be parsed".into())))
    })
}

/// kubectl also reads JSON objects that follow each other. Each becomes a document, and stays on its line.
fn split_json_documents(text: &str) -> String {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<de::IgnoredAny>();
    let (mut divided, mut start) = (String::new(), 0);
    while text.trim_start().starts_with('{') && values.next().is_some_and(|value| value.is_ok()) {
        let part = text.get(start..values.byte_offset()).unwrap_or_default();
        let lines = part
            .chars()
            .take_while(|it| it.is_whitespace())
            .filter(|it| *it == '\n')
            .count();
        divided += &format!(
            "{}--- {}",
            "\n".repeat(lines.max(usize::from(start > 0))),
            part.trim_start()
        );
        start = values.byte_offset();
    }
    divided + text.get(start..).unwrap_or_default()
}

fn parse(text: &str) -> Result<Vec<Node>, ReadError> {
    let options = serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_depth: MAX_DEPTH,
            max_nodes: MAX_NODES,
            max_events: 2 * MAX_NODES,
            max_documents: MAX_NODES,
            enforce_alias_anchor_ratio: false,
        },
        alias_limits: serde_saphyr::alias_limits! { max_total_replayed_events: MAX_ALIASED_EVENTS },
        duplicate_keys: DuplicateKeyPolicy::PassThrough,
        // kubectl reads `0644` as YAML 1.1 does.
        legacy_octal_numbers: true,
        with_snippet: false,
    };
    serde_saphyr::from_multiple_with_options(text, options).map_err(|error| {
        let message = error.to_string();
        (
            error.location().map(|it| it.line()),
            format!("cannot be parsed: {}", message.lines().next().unwrap_or_default()),
        )
    })
}

impl Node {
    /// As kubectl reads it where it is not strict: the last of a repeated key wins.
    pub fn json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::json).collect(),
            Content::Map(fields) => fields.iter().map(|(key, value)| (key, value.json())).collect(),
        }
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.fields()
            .iter()
            .rfind(|(name, _)| name == key)
            .map(|(_, value)| value)
    }

    pub fn items(&self) -> &[Self] {
        if let Content::List(items) = &self.content {
            items
        } else {
            &[]
        }
    }

    fn fields(&self) -> &[(String, Self)] {
        if let Content::Map(fields) = &self.content {
            fields
        } else {
            &[]
        }
    }

    /// The line of a path such as `spec.metrics[0].name`, or of as much of it as there is. A name can stand for an index.
    pub fn line_of(&self, path: &str) -> u64 {
        let child = match path.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
            Some((label, rest)) => {
                let named = || {
                    self.items()
                        .iter()
                        .find(|item| item.get("name").is_some_and(|name| name.json() == label))
                };
                label
                    .parse()
                    .ok()
                    .and_then(|index: usize| self.items().get(index))
                    .or_else(named)
                    .zip(Some(rest))
            }
            None => self.fields().iter().rev().find_map(|(key, value)| {
                let rest = path.strip_prefix('.').unwrap_or(path).strip_prefix(key.as_str())?;
                (rest.is_empty() || rest.starts_with(['.', '['])).then_some((value, rest))
            }),
        };
        child.map_or(self.line, |(child, rest)| child.line_of(rest))
    }

    /// For each repeated key: its path, its first line, and the line that repeats it.
    pub fn repeated_keys(&self) -> Vec<(String, u64, u64)> {
        let mut found = Vec::new();
        self.find_repeats("", &mut found);
        found
    }

    fn find_repeats(&self, path: &str, found: &mut Vec<(String, u64, u64)>) {
        let mut lines = HashMap::new();
        for (key, value) in self.fields() {
            let path = join(path, key);
            found.extend(
                lines
                    .insert(key, value.line)
                    .map(|first| (path.clone(), first, value.line)),
            );
            value.find_repeats(&path, found);
        }
        self.items()
            .iter()
            .enumerate()
            .for_each(|(index, item)| item.find_repeats(&format!("{path}[{index}]"), found));
    }
}

pub fn join(path: &str, key: &str) -> String {
    if path.is_empty() {
        key.to_owned()
    } else {
        format!("{path}.{key}")
    }
}

impl<'de> Deserialize<'de> for Node {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Spanned::deserialize(deserializer).map(|it| Self {
            line: it.defined.line(),
            content: it.value,
        })
    }
}

impl<'de> Deserialize<'de> for Content {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor)
    }
}

struct Visitor;

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        fn $method<E>(self, value: $type) -> Result<Content, E> {
            Ok(Content::Scalar(value.into()))
        }
    )*};
}

impl<'de> de::Visitor<'de> for Visitor {
    type Value = Content;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what JSON can hold")
    }

    scalars! { visit_bool(bool) visit_i64(i64) visit_u64(u64) visit_f64(f64) visit_str(&str) }

    fn visit_unit<E>(self) -> Result<Content, E> {
        Ok(Content::Scalar(Value::Null))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Content, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Content::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Content, A::Error> {
        let mut fields = Vec::new();
        while let Some((key, value)) = map.next_entry::<Node, Node>()? {
            let name = key.json();
            fields.push((
                name.as_str().map_or_else(|| name.to_string(), Into::into),
                Node {
                    line: key.line,
                    ..value
                },
            ));
        }
        Ok(Content::Map(fields))
    }
}
