//! Validates an object against its CRD's schema, as the API server does under kubectl's strict validation.
//!
//! A JSON Schema crate would say that a `oneOf` failed, and not which two fields clash.

use std::{cell::RefCell, collections::BTreeMap};

use regex_lite::Regex;
use serde_json::{Value, json};
use serin_api::{crd, duration, items};

use super::{FieldDiagnostic, document::join};
use crate::{
    cluster::text,
    spelling::{did_you_mean, not_one_of},
};

const METADATA: [&str; 15] = [
    "annotations",
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generateName",
    "generation",
    "labels",
    "managedFields",
    "name",
    "namespace",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
];

const DNS_LABEL: &str = "[a-z0-9]([-a-z0-9]*[a-z0-9])?";
const LABEL_VALUE: &str = "[A-Za-z0-9]([-_.A-Za-z0-9]*[A-Za-z0-9])?";

pub struct Schemas {
    by_kind: BTreeMap<String, Value>,
    patterns: RefCell<BTreeMap<String, Option<Regex>>>,
}

#[derive(Default)]
pub(super) struct Violations {
    /// Fields that a lenient server would drop.
    pub unknown: Vec<FieldDiagnostic>,
    pub invalid: Vec<FieldDiagnostic>,
}

impl Schemas {
    pub fn new() -> Self {
        let by_kind = crd::all().into_iter().map(|crd| {
            let mut schema =
                json!(crd.spec.versions.first().and_then(|it| it.schema.as_ref()))["openAPIV3Schema"].take();
            let metadata = &mut schema["properties"]["metadata"]["properties"];
            METADATA.into_iter().for_each(|field| metadata[field] = json!({}));
            let text = |longest: u32, pattern: &str| json!({"type": "string", "maxLength": longest, "pattern": format!("^({pattern})?$")});
            let keys = text(317, &format!(r"({DNS_LABEL}(\.{DNS_LABEL})*/)?{LABEL_VALUE}"));
            let map_of = |values: Value| json!({"type": "object", "propertyNames": keys, "additionalProperties": values});
            metadata["name"] = text(253, &format!(r"{DNS_LABEL}(\.{DNS_LABEL})*"));
            metadata["namespace"] = text(63, DNS_LABEL);
            metadata["labels"] = map_of(text(63, LABEL_VALUE));
            metadata["annotations"] = map_of(json!({"type": "string"}));
            metadata["finalizers"] = json!({"type": "array", "items": {"type": "string"}});
            // The server drops the status of what is applied.
            schema["properties"]["status"] = json!({});
            schema["required"] = json!(["spec"]);
            (crd.spec.names.kind, schema)
        });
        Self {
            by_kind: by_kind.collect(),
            patterns: RefCell::default(),
        }
    }

    pub fn kinds(&self) -> Vec<&str> {
        self.by_kind.keys().map(String::as_str).collect()
    }

    /// `None` if there is no such kind.
    pub(super) fn check(&self, kind: &str, object: &Value) -> Option<Violations> {
        let mut violations = Violations::default();
        self.walk(
            Location {
                path: "",
                schema: self.by_kind.get(kind)?,
                parent: &Value::Null,
            },
            object,
            &mut violations,
        );
        Some(violations)
    }

    fn walk(&self, location: Location, value: &Value, violations: &mut Violations) {
        let Location { path, schema, .. } = location;
        if let Some(problem) = wrong_type(schema, value).or_else(|| self.out_of_range(schema, value)) {
            return violations.invalid.push(FieldDiagnostic::error(path, problem));
        }
        if schema["items"].is_object() {
            for (index, item) in items(value).enumerate() {
                self.walk(
                    Location {
                        path: &format!("{path}[{index}]"),
                        schema: &schema["items"],
                        ..location
                    },
                    item,
                    violations,
                );
            }
        }
        let Some(fields) = value.as_object() else { return };
        for (key, field) in fields {
            let (path, parent) = (&join(path, key), schema);
            violations.invalid.extend(
                self.out_of_range(&schema["propertyNames"], &json!(key))
                    .map(|it| FieldDiagnostic::error(path, it)),
            );
            match schema["properties"].get(key).or(schema.get("additionalProperties")) {
                Some(_) if field.is_null() => {}
                Some(schema) => self.walk(Location { path, schema, parent }, field, violations),
                None if schema["properties"].is_object() => {
                    violations.unknown.push(FieldDiagnostic::error(
                        path,
                        format_args!("is not a known field{}", location.hint(key)),
                    ));
                }
                None => {}
            }
        }
        for field in items(&schema["required"])
            .map(text)
            .filter(|field| value[field].is_null())
        {
            let hint = if field == "targetRef" {
                "; if this is a Kustomize patch, lint what Kustomize builds"
            } else {
                ""
            };
            violations.invalid.push(FieldDiagnostic::error(
                &join(path, field),
                format_args!("is required{hint}"),
            ));
        }
        if !self.meets_alternatives(schema, value) {
            violations.invalid.push(clash(location, value));
        }
    }

    fn meets_alternatives(&self, schema: &Value, value: &Value) -> bool {
        let is_valid = |schema: &Value| {
            let mut violations = Violations::default();
            self.walk(
                Location {
                    path: "",
                    schema,
                    parent: &Value::Null,
                },
                value,
                &mut violations,
            );
            violations.invalid.is_empty()
        };
        let met = |keyword: &str| {
            schema
                .get(keyword)
                .map(|branches| items(branches).filter(|it| is_valid(it)).count())
        };
        met("oneOf").is_none_or(|count| count == 1)
            && met("anyOf") != Some(0)
            && !schema.get("not").is_some_and(is_valid)
    }

    fn out_of_range(&self, schema: &Value, value: &Value) -> Option<String> {
        if schema["enum"]
            .as_array()
            .is_some_and(|allowed| !allowed.contains(value))
        {
            let known = Vec::from_iter(items(&schema["enum"]).map(text).filter(|word| !word.is_empty()));
            return Some(not_one_of(
                &value.as_str().map_or_else(|| value.to_string(), Into::into),
                &known,
            ));
        }
        let (size, keywords, unit) = match value {
            Value::String(text) => (
                text.chars().count() as f64,
                ["minLength", "maxLength"],
                " characters long",
            ),
            Value::Array(items) => (items.len() as f64, ["minItems", "maxItems"], " items long"),
            _ => (value.as_f64()?, ["minimum", "maximum"], ""),
        };
        let [least, most] = keywords.map(|keyword| schema[keyword].as_f64());
        let most = most.or((schema["format"] == "int32").then_some(i32::MAX.into()));
        match (least, most) {
            (Some(least), _) if size < least => Some(format!("must be at least {least}{unit}")),
            (_, Some(most)) if size > most => Some(format!("must be at most {most}{unit}")),
            _ => self.mismatch(schema["pattern"].as_str()?, value.as_str()?),
        }
    }

    fn mismatch(&self, pattern: &str, text: &str) -> Option<String> {
        let mut patterns = self.patterns.borrow_mut();
        let pattern = patterns
            .entry(pattern.to_owned())
            .or_insert_with(|| Regex::new(pattern).ok())
            .as_ref()?;
        let problem = match duration::parse(text) {
            _ if pattern.is_match(text) => return None,
            _ if pattern.as_str().contains(LABEL_VALUE) => {
                "may have only letters and digits, with -, _ or . between them".into()
            }
            _ if pattern.as_str().contains(DNS_LABEL) => {
                "is no valid name: use lower-case letters and digits, with - between them".into()
            }
            _ if !pattern.is_match("30s") || pattern.is_match("name") => format!("must match {pattern}"),
            Ok(span) if span.as_secs() % 60 == 0 => {
                format!("must be in minutes or seconds; did you mean {}m?", span.as_secs() / 60)
            }
            _ => "must be a duration such as 30s or 5m".to_owned(),
        };
        Some(format!("{text:?} {problem}"))
    }
}

/// Where a value is in its object, and the schema that applies there.
#[derive(Clone, Copy)]
struct Location<'a> {
    path: &'a str,
    schema: &'a Value,
    /// The schema of the enclosing object.
    parent: &'a Value,
}

impl Location<'_> {
    /// What an unknown `key` was meant to be. If it is known one level up or down, it is probably indented wrong.
    fn hint(self, key: &str) -> String {
        let known = self.schema["properties"].as_object().into_iter().flatten();
        if let Some((child, _)) = known.clone().find(|(_, child)| child["properties"].get(key).is_some()) {
            return format!("; did you mean {}.{key}?", join(self.path, child));
        }
        if self.parent["properties"].get(key).is_some() {
            return format!(
                "; did you mean {}?",
                join(self.path.rsplit_once('.').map_or("", |(above, _)| above), key)
            );
        }
        did_you_mean(key, known.map(|(name, _)| name.as_str()))
    }
}

fn wrong_type(schema: &Value, value: &Value) -> Option<String> {
    let is_whole = value.as_f64().is_some_and(|number| number.fract() == 0.0);
    let (fits, wanted) = match text(&schema["type"]) {
        _ if schema["x-kubernetes-int-or-string"] == true => (is_whole || value.is_string(), "a whole number or text"),
        "object" => (value.is_object(), "a map of fields"),
        "array" => (value.is_array(), "a list"),
        "string" => (value.is_string(), "text"),
        "integer" => (is_whole, "a whole number"),
        "number" => (value.is_number(), "a number"),
        "boolean" => (value.is_boolean(), "true or false"),
        _ => return None,
    };
    let found = match value {
        _ if fits => return None,
        Value::Object(_) => "a map".into(),
        Value::Array(_) => "a list".into(),
        Value::Bool(_) | Value::Number(_) if schema["type"] == "string" => format!("{value}; put it in quotes"),
        other => other.to_string(),
    };
    Some(format!("must be {wanted}, not {found}"))
}

/// Says which fields of a `oneOf` clash, or are missing.
fn clash(Location { path, schema, .. }: Location, value: &Value) -> FieldDiagnostic {
    let branches = Vec::from_iter(items(&schema["oneOf"]).chain(items(&schema["anyOf"])).map(required_in));
    let mut choices = Vec::new();
    for field in branches.iter().flatten().map(String::as_str) {
        let is_set = field.split('.').fold(value, |value, key| &value[key]) != &Value::Null;
        let is_common = branches.iter().all(|branch| branch.iter().any(|it| it == field));
        if is_common && !is_set {
            return FieldDiagnostic::error(&join(path, field), "is required");
        }
        if !is_common && !choices.contains(&(field, is_set)) {
            choices.push((field, is_set));
        }
    }
    let names =
        |only_set: bool| Vec::from_iter(choices.iter().filter(|(_, is_set)| *is_set || !only_set).map(|it| it.0));
    match names(true).as_slice() {
        [others @ .., last] if !others.is_empty() => FieldDiagnostic::error(
            &join(path, last),
            format_args!("cannot be used with {}; keep one", others.join(" or ")),
        ),
        [only] => {
            let needed = branches
                .iter()
                .filter(|branch| branch.iter().any(|it| it == only))
                .flatten();
            let missing = Vec::from_iter(needed.map(String::as_str).filter(|field| value[field].is_null()));
            FieldDiagnostic::error(path, format_args!("needs {} beside {only}", missing.join(" and ")))
        }
        _ => FieldDiagnostic::error(path, format_args!("needs one of {}", names(false).join(", "))),
    }
}

fn required_in(branch: &Value) -> Vec<String> {
    let within = branch["properties"].as_object().into_iter().flatten();
    let nested = within.flat_map(|(key, inner)| required_in(inner).into_iter().map(move |field| join(key, &field)));
    items(&branch["required"])
        .map(|field| text(field).to_owned())
        .chain(nested)
        .collect()
}
