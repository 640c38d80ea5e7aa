//! How values that serde and schemars have no ready form for are read and described.

use std::fmt;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{
    Deserialize, Deserializer,
    de::{self, IntoDeserializer, Unexpected},
};
use serde_json::{Value, json};

/// Checks only how a duration starts, because existing manifests rely on `500ms` and `1min` being admitted.
pub(super) const MINUTES_OR_SECONDS: &str = "^[0-9]+(m|s)";

/// A duration in Go's syntax that is not negative.
pub(super) const GO_DURATION: &str = r"^(0|(([0-9]+(\.[0-9]*)?|\.[0-9]+)(ns|us|µs|μs|ms|s|m|h))+)$";

/// Declares an enum whose variants are fixed strings, so that JSON, schema and `Display` cannot disagree.
macro_rules! string_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $text:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        $(#[$meta])*
        pub enum $name {
            $($(#[$variant_meta])* #[serde(rename = $text)] $variant,)+
        }

        impl $name {
            /// Every value, in the order of declaration.
            pub const ALL: [Self; [$($text),+].len()] = [$(Self::$variant),+];

            /// The value as a manifest spells it.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $text,)+
                }
            }

            /// The value that a manifest spells as `text`, if there is one.
            pub fn named(text: &str) -> Option<Self> {
                Self::ALL.into_iter().find(|value| value.as_str() == text)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "enum": [$($text),+] })
            }
        }
    };
}
pub(super) use string_enum;

/// An integer that the schema calls a `number`, and that may therefore arrive as `20.0`.
struct Whole(i64);

impl<'de> Deserialize<'de> for Whole {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(WholeVisitor).map(Self)
    }
}

struct WholeVisitor;

impl de::Visitor<'_> for WholeVisitor {
    type Value = i64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a whole number")
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<i64, E> {
        Ok(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<i64, E> {
        i64::try_from(value).map_err(|_| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<i64, E> {
        let fits = value.fract() == 0.0 && value.abs() < i64::MAX as f64;
        if fits {
            Ok(value as i64)
        } else {
            Err(E::invalid_value(Unexpected::Float(value), &self))
        }
    }
}

pub(super) fn whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i64, D::Error> {
    Whole::deserialize(deserializer).map(|number| number.0)
}

pub(super) fn optional_whole<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i64>, D::Error> {
    Ok(Option::<Whole>::deserialize(deserializer)?.map(|number| number.0))
}

pub(super) fn optional_wholes<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<i64>>, D::Error> {
    let list = Option::<Vec<Whole>>::deserialize(deserializer)?;
    Ok(list.map(|list| list.into_iter().map(|number| number.0).collect()))
}

/// Reads `""` as unset: that is how Flagger writes an enum that has no value.
pub(super) fn blank_as_none<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    let text = Option::<String>::deserialize(deserializer)?.filter(|text| !text.is_empty());
    text.map(|text| T::deserialize(text.into_deserializer())).transpose()
}

/// The schema of a field that is read by [`blank_as_none`].
pub(super) fn or_blank<T: JsonSchema>(generator: &mut SchemaGenerator) -> Schema {
    let mut schema = T::json_schema(generator);
    if let Some(Value::Array(values)) = schema.get_mut("enum") {
        values.insert(0, "".into());
    }
    schema
}

pub(super) fn int_or_string(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "x-kubernetes-int-or-string": true })
}

pub(super) fn ints_or_strings(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "items": int_or_string(generator)})
}

pub(super) fn timestamp(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "string", "format": "date-time" })
}

/// Any object, owned as a whole, so that the API server does not track each of its fields at every write.
pub(super) fn opaque_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({ "type": "object", "x-kubernetes-map-type": "atomic", "x-kubernetes-preserve-unknown-fields": true })
}

/// The branches of a `oneOf` that admits exactly one of `fields`.
pub(super) fn exactly_one(fields: &[&str]) -> Vec<Value> {
    fields.iter().map(|field| json!({ "required": [field] })).collect()
}

/// The branches of a `oneOf` that admits one of `fields`, or none.
pub(super) fn at_most_one(fields: &[&str]) -> Vec<Value> {
    let none = json!({ "not": { "anyOf": exactly_one(fields) } });
    [none].into_iter().chain(exactly_one(fields)).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use crate::resources::{Analysis, CanaryStatus, Phase, Webhook};

    #[test]
    fn a_whole_number_may_be_written_with_a_decimal_point() {
        let analysis: Analysis = from_value(json!({ "stepWeight": 20.0, "stepWeights": [1, 5.0] })).unwrap();
        assert_eq!(
            to_value(analysis).unwrap(),
            json!({ "stepWeight": 20, "stepWeights": [1, 5] })
        );
    }

    #[test]
    fn a_fraction_or_an_overflow_is_refused_and_not_rounded() {
        for number in [json!(2.5), json!(1e19), json!(u64::MAX)] {
            for analysis in [json!({ "stepWeight": number }), json!({ "stepWeights": [number] })] {
                let error = from_value::<Analysis>(analysis).unwrap_err().to_string();
                assert!(error.ends_with("expected a whole number"), "{error}");
            }
        }
    }

    #[test]
    fn a_blank_enum_is_unset() {
        let phase = |text| {
            from_value::<CanaryStatus>(json!({ "phase": text }))
                .map(|status| status.phase)
                .ok()
        };
        assert_eq!(
            ["", "Failed", "Lost"].map(phase),
            [Some(None), Some(Some(Phase::Failed)), None]
        );

        let webhook: Webhook = from_value(json!({ "name": "a", "url": "b", "type": "" })).unwrap();
        assert_eq!(webhook.r#type, None);
    }

    #[test]
    fn counters_are_written_even_at_zero() {
        let status: CanaryStatus = from_value(json!({})).unwrap();
        assert_eq!(
            to_value(status).unwrap(),
            json!({ "canaryWeight": 0, "failedChecks": 0, "iterations": 0 })
        );
    }
}
