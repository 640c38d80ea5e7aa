//! The chart's values, its schema and its templates name the same things.

use std::{collections::BTreeMap, fs, path::Path};

use serde_json::Value;

const CHART: &str = "../../config/chart";

fn text(path: impl AsRef<Path>) -> String {
    fs::read_to_string(Path::new(CHART).join(path)).unwrap()
}

fn schema() -> Value {
    serde_json::from_str(&text("values.schema.json")).unwrap()
}

/// Each property in `schema`, by its path.
fn properties<'a>(schema: &'a Value, path: &str) -> BTreeMap<String, &'a Value> {
    let mut found = BTreeMap::new();
    for (name, property) in schema["properties"].as_object().into_iter().flatten() {
        let path = format!("{path}/{name}");
        found.extend(properties(property, &path));
        found.insert(path, property);
    }
    found
}

/// The first part of `path` that `schema` would refuse.
fn first_unknown_part<'a>(mut schema: &Value, path: &'a str) -> Option<&'a str> {
    for name in path.split('.') {
        match schema.get("properties")?.get(name) {
            Some(property) => schema = property,
            None => return Some(name),
        }
    }
    None
}

fn paths(values: &Value) -> Vec<String> {
    let with_children = |(name, value): (&String, &Value)| {
        paths(value)
            .into_iter()
            .map(|path| format!("{name}.{path}"))
            .chain([name.clone()])
            .collect::<Vec<_>>()
    };
    values
        .as_object()
        .into_iter()
        .flatten()
        .flat_map(with_children)
        .collect()
}

#[test]
fn the_schema_has_every_default_and_describes_what_has_none() {
    let (schema, values): (_, Value) = (schema(), serde_saphyr::from_str(&text("values.yaml")).unwrap());
    for path in paths(&values) {
        assert_eq!(
            first_unknown_part(&schema, &path),
            None,
            "values.schema.json lacks {path}"
        );
    }
    for (path, property) in properties(&schema, "") {
        let is_explained = values.pointer(&path).is_some() || property["description"].is_string();
        assert!(
            is_explained,
            "values.yaml lacks {path}, and values.schema.json does not describe it"
        );
    }
}

#[test]
fn every_group_of_values_refuses_unknown_ones() {
    let schema = schema();
    for (path, group) in properties(&schema, "").into_iter().chain([("/".to_owned(), &schema)]) {
        assert!(
            group["properties"].is_null() || group["additionalProperties"] == false,
            "{path} takes any value"
        );
    }
}

#[test]
fn the_schema_has_every_value_that_a_template_reads() {
    let folders = ["templates", "templates/checks"].map(|it| fs::read_dir(Path::new(CHART).join(it)).unwrap());
    let files = folders
        .into_iter()
        .flatten()
        .map(|file| file.unwrap().path())
        .filter(|path| path.is_file());
    let templates =
        String::from_iter(files.map(|path| fs::read_to_string(path).unwrap())).replace("$values.", ".Values.");
    let is_past_the_end = |c: char| !c.is_ascii_alphanumeric() && c != '.';
    let read = Vec::from_iter(
        templates
            .split(".Values.")
            .skip(1)
            .filter_map(|rest| rest.split(is_past_the_end).next()),
    );
    assert!(read.contains(&"allowDestinations"));
    let schema = schema();
    for path in read {
        assert_eq!(
            first_unknown_part(&schema, path),
            None,
            "values.schema.json lacks {path}"
        );
    }
}
