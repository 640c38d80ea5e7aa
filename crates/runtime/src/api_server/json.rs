//! Reading the API server's JSON so that neither one object nor one page can stop a controller.
//!
//! The server accepts objects that are nested 10,000 deep, and serde_json refuses a whole reply for 128. So what lies
//! deeper than [`MAX_DEPTH`] in an object is read as `null`, the same in a list, a watch and a reply.

use std::borrow::Cow;

use serde::de::DeserializeOwned;

const MAX_DEPTH: usize = 100;

/// Parses JSON whose objects are `wrapping` levels down: 0 for an object itself, 1 in a watch event, 2 in a list.
///
/// What is nested more than 100 deep in an object is read as `null`.
pub fn parse_json<T: DeserializeOwned>(text: &[u8], wrapping: usize) -> serde_json::Result<T> {
    serde_json::from_slice(&cut_below(MAX_DEPTH + wrapping, text))
}

fn cut_below(depth: usize, text: &[u8]) -> Cow<'_, [u8]> {
    let (mut nesting, mut kept, mut from) = (Nesting::default(), Vec::new(), 0);
    for (at, byte) in text.iter().enumerate() {
        match nesting.step(*byte) {
            Bracket::Opens(level) if level == depth + 1 => {
                kept.extend_from_slice(&text[from..at]);
                kept.extend_from_slice(b"null");
            }
            Bracket::Closes(level) if level == depth + 1 => from = at + 1,
            _ => {}
        }
    }
    if kept.is_empty() {
        return Cow::Borrowed(text);
    }
    kept.extend_from_slice(&text[from..]);
    Cow::Owned(kept)
}

/// Takes a list apart as it arrives, so that one item is in memory at a time, however large the page.
#[derive(Default)]
pub(super) struct ListSplitter {
    nesting: Nesting,
    /// Whether the field of the list that is being read is an array. Only `items` is.
    in_array: bool,
    /// The part of an item that has come so far.
    item: Option<Vec<u8>>,
    /// The list, with `null` for each item.
    pub rest: Vec<u8>,
}

impl ListSplitter {
    /// The list is level 1, and its array of items level 2.
    const ITEM: usize = 3;

    /// Returns the items that `chunk` completes.
    pub fn feed(&mut self, chunk: &[u8]) -> Vec<Vec<u8>> {
        let (mut items, mut from) = (Vec::new(), 0);
        for (at, byte) in chunk.iter().enumerate() {
            match self.nesting.step(*byte) {
                Bracket::Opens(2) => self.in_array = *byte == b'[',
                Bracket::Opens(Self::ITEM) if self.in_array => {
                    self.rest.extend_from_slice(&chunk[from..at]);
                    self.rest.extend_from_slice(b"null");
                    self.item = Some(Vec::new());
                    from = at;
                }
                Bracket::Closes(Self::ITEM) => {
                    let Some(mut item) = self.item.take() else { continue };
                    item.extend_from_slice(&chunk[from..=at]);
                    items.push(item);
                    from = at + 1;
                }
                _ => {}
            }
        }
        self.item
            .as_mut()
            .unwrap_or(&mut self.rest)
            .extend_from_slice(&chunk[from..]);
        items
    }
}

/// Follows the brackets of JSON text, but for those in strings.
#[derive(Default)]
struct Nesting {
    level: usize,
    in_string: bool,
    after_backslash: bool,
}

/// With the level of the object or array, where the outermost is 1.
enum Bracket {
    Opens(usize),
    Closes(usize),
    None,
}

impl Nesting {
    #[inline(always)]
    fn step(&mut self, byte: u8) -> Bracket {
        match byte {
            _ if self.after_backslash => self.after_backslash = false,
            b'\\' => self.after_backslash = true,
            b'"' => self.in_string = !self.in_string,
            _ if self.in_string => {}
            b'{' | b'[' => {
                self.level += 1;
                return Bracket::Opens(self.level);
            }
            b'}' | b']' if self.level > 0 => {
                self.level -= 1;
                return Bracket::Closes(self.level + 1);
            }
            _ => {}
        }
        Bracket::None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn nested(depth: usize) -> String {
        format!(
            r#"{{"deep":{}1{},"name":"}}]\"[{{\\"}}"#,
            "[".repeat(depth - 1),
            "]".repeat(depth - 1)
        )
    }

    #[test]
    fn an_object_of_any_depth_is_read_alike_alone_in_an_event_and_in_a_list() {
        for depth in [1, MAX_DEPTH, MAX_DEPTH + 1, 200, 10_000] {
            let text = nested(depth);
            let alone: Value = parse_json(text.as_bytes(), 0).unwrap();
            let event: Value = parse_json(format!(r#"{{"object":{text}}}"#).as_bytes(), 1).unwrap();
            let list: Value = parse_json(format!(r#"{{"items":[{text},{text}]}}"#).as_bytes(), 2).unwrap();
            assert_eq!((&event["object"], &list["items"][1]), (&alone, &alone));
            assert_eq!(alone["name"], r#"}]"[{\"#);
            assert_eq!(alone.to_string().contains("null"), depth > MAX_DEPTH);
        }
    }

    #[test]
    fn a_list_comes_apart_the_same_wherever_its_chunks_end() {
        let items = [nested(1), nested(5), "{}".to_owned()];
        let text = format!(
            r#"{{"items":[{}],"metadata":{{"continue":"[{{","shard":{{"a":1}}}}}}"#,
            items.join(", ")
        );
        for size in 1..=text.len() {
            let mut splitter = ListSplitter::default();
            let found = Vec::from_iter(text.as_bytes().chunks(size).flat_map(|chunk| splitter.feed(chunk)));
            assert_eq!(found, items.clone().map(String::into_bytes));
            assert_eq!(
                serde_json::from_slice::<Value>(&splitter.rest).unwrap(),
                json!({"items": [null, null, null], "metadata": {"continue": "[{", "shard": {"a": 1}}})
            );
        }
    }
}
