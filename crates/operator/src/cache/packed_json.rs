//! JSON as the cache holds it.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde_json::Value;

/// Fragments that most objects have. One object is too short to compress by itself.
///
/// Nothing that is packed is ever stored, so this can change freely. A fragment that is out of date only costs memory.
const DICTIONARY: &[u8] = include_bytes!("common_json.txt");

/// Compressed text, which takes a small part of the memory of a tree and is parsed only when it is needed. Equal values
/// have equal bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PackedJson(Box<[u8]>);

impl PackedJson {
    pub(super) fn of(object: &Value) -> Self {
        let packed = compress_prepend_size_with_dict(object.to_string().as_bytes(), DICTIONARY);
        // Shrinking the buffer in place would fragment the heap.
        Self(packed.as_slice().into())
    }

    pub fn parse(&self) -> Value {
        let text = decompress_size_prepended_with_dict(&self.0, DICTIONARY);
        let text = text.inspect_err(log_bug).unwrap_or_default();
        // serde_json writes JSON of any depth, but reads only 128 levels. `parse_json` is slower, and drops the excess.
        let parsed = serde_json::from_slice(&text).or_else(|_| serin_runtime::parse_json(&text, 0));
        parsed.inspect_err(log_bug).unwrap_or_default()
    }
}

/// The cache decodes only what it encoded itself, so no object in the cluster can cause this.
pub(super) fn log_bug(error: &impl std::fmt::Display) {
    tracing::error!("a cached object cannot be encoded or decoded, which is a bug in serin: {error}");
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_value_of_any_size_comes_back_as_it_was() {
        let long = Vec::from_iter((0..100_000).map(|number| format!("é{number}")));
        for value in [
            json!(1),
            json!({}),
            json!({"spec": {"sessionAffinity": "None"}}),
            json!(long),
        ] {
            assert_eq!(PackedJson::of(&value).parse(), value);
        }
    }

    #[test]
    fn an_object_with_a_field_too_deep_to_parse_keeps_its_other_fields() {
        let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
        let packed = PackedJson::of(&json!({"spec": {"port": 80}, "status": deep}));
        assert_eq!(packed.parse()["spec"], json!({"port": 80}));
    }
}
