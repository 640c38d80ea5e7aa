//! Objects as plain JSON, which keeps the fields that this build does not know.

use serde_json::{Map, Value};

/// The items of a list that may be absent.
pub fn items(list: &Value) -> impl DoubleEndedIterator<Item = &Value> + Clone {
    list.as_array().into_iter().flatten()
}

/// The items of a list that may be absent, to be changed.
pub fn items_mut(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

/// The JSON merge patch that turns `live` into `wanted`, or `None` if they are the same.
///
/// A null counts as absent, and so does an object of nothing but nulls.
pub fn merge_patch(live: &Value, wanted: &Value) -> Option<Value> {
    let Value::Object(wanted_fields) = wanted else {
        return (live != wanted).then(|| wanted.clone());
    };
    let mut patch: Map<String, Value> = wanted_fields
        .iter()
        .filter_map(|(key, value)| Some((key.clone(), merge_patch(&live[key], value)?)))
        .collect();
    let removed = live
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !wanted_fields.contains_key(*key));
    patch.extend(
        removed
            .filter(|(_, value)| !value.is_null())
            .map(|(key, _)| (key.clone(), Value::Null)),
    );
    let creates_empty_object = wanted_fields.is_empty() && !live.is_object();
    (!patch.is_empty() || creates_empty_object).then_some(Value::Object(patch))
}

/// Applies a JSON merge patch: a null removes a field, and a list is replaced whole.
pub fn apply_patch(target: &mut Value, patch: Value) {
    json_patch::merge(target, &patch);
}

/// `object` as it must be created: the API server would read a null in a map of strings as an empty string.
pub fn without_nulls(object: &Value) -> Value {
    merge_patch(&Value::Null, object).unwrap_or_default()
}

/// JSON as Go writes it: compact, with keys sorted and HTML's special characters escaped.
pub fn go_json(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    let mut text = String::new();
    for character in value.to_string().chars() {
        match character {
            '<' | '>' | '&' | '\u{2028}' | '\u{2029}' => text.push_str(&format!("\\u{:04x}", u32::from(character))),
            _ => text.push(character),
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_holds_only_what_differs() {
        let live = json!({"same": 1, "gone": 2, "nested": {"same": [1], "list": [1, 2]}});
        let wanted = json!({"same": 1, "nested": {"same": [1], "list": [1]}, "emptyDir": {}, "unset": {"a": null}});
        let patch = json!({"gone": null, "nested": {"list": [1]}, "emptyDir": {}});
        assert_eq!(merge_patch(&live, &wanted), Some(patch));
        assert_eq!(merge_patch(&live, &live), None);
    }
}
