//! The generated CRDs are checked in, explain themselves, and admit all that Flagger's admit.

#![cfg(test)]

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs,
    path::Path,
};

use serde_json::{Value, json};
use serin_api::crd;

/// Keywords that refuse values. Ours may drop none, add none and change none.
const VALIDATION_KEYWORDS: [&str; 11] = [
    "type",
    "x-kubernetes-int-or-string",
    "pattern",
    "default",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "nullable",
];

/// Fields that Flagger's CRD demands and ours does not, by the path of their parent.
const NO_LONGER_REQUIRED: [(&str, &str); 2] = [("Canary.spec", "analysis"), ("Canary.spec.analysis", "threshold")];

fn ours() -> Vec<Value> {
    crd::all().iter().map(|crd| json!(crd)).collect()
}

/// Every schema in a CRD, by path: `Canary.spec.service.hosts[]`, or `....labels{}` for the values of a map.
fn schemas(crd: &Value) -> BTreeMap<String, &Value> {
    let root = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
    assert!(
        root["properties"]["spec"].is_object(),
        "{} has no schema",
        crd["metadata"]["name"]
    );

    let mut found = BTreeMap::new();
    let mut pending = vec![(crd["spec"]["names"]["kind"].as_str().unwrap().to_owned(), root)];
    while let Some((path, schema)) = pending.pop() {
        let properties = schema["properties"].as_object().into_iter().flatten();
        pending.extend(properties.map(|(name, property)| (format!("{path}.{name}"), property)));
        pending.extend(schema.get("items").map(|items| (format!("{path}[]"), items)));
        pending.extend(
            schema
                .get("additionalProperties")
                .map(|values| (format!("{path}{{}}"), values)),
        );
        found.insert(path, schema);
    }
    found
}

fn strings(list: &Value) -> BTreeSet<&str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .collect()
}

/// The fields without which an object is refused, whether `required` says so or every branch of a `oneOf`.
fn required(schema: &Value) -> BTreeSet<&str> {
    // On a list the keyword has no effect.
    if schema["type"] != "object" {
        return BTreeSet::new();
    }
    let branches = schema["oneOf"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|branch| strings(&branch["required"]));
    &strings(&schema["required"]) | &branches.reduce(|a, b| &a & &b).unwrap_or_default()
}

/// The branches of a `oneOf`, less the fields that are required anyway.
fn alternatives(schema: &Value) -> Vec<Value> {
    let always = required(schema);
    let mut branches = schema["oneOf"].as_array().cloned().unwrap_or_default();
    for branch in &mut branches {
        branch["required"] = json!(&strings(&branch["required"]) - &always);
    }
    branches
}

/// How our schema at one path differs from theirs, other than by admitting more enum values or alternatives.
fn differences(path: &str, ours: &Value, theirs: &Value) -> Vec<&'static str> {
    let same = |a: &Value, b: &Value| a == b || a.as_f64().is_some_and(|a| Some(a) == b.as_f64());
    let mut found: Vec<_> = VALIDATION_KEYWORDS
        .into_iter()
        .filter(|keyword| !same(&ours[keyword], &theirs[keyword]))
        .collect();
    if required(ours)
        != required(theirs)
            .into_iter()
            .filter(|field| !NO_LONGER_REQUIRED.contains(&(path, field)))
            .collect()
    {
        found.push("required");
    }
    if ours["enum"].is_null() != theirs["enum"].is_null()
        || !strings(&ours["enum"]).is_superset(&strings(&theirs["enum"]))
    {
        found.push("enum");
    }
    let (our_branches, their_branches) = (alternatives(ours), alternatives(theirs));
    if our_branches.is_empty() != their_branches.is_empty() || their_branches.iter().any(|b| !our_branches.contains(b))
    {
        found.push("oneOf");
    }
    found
}

#[test]
fn the_api_server_tracks_a_record_as_one_field() {
    let crds = ours();
    let all = BTreeMap::from_iter(crds.iter().flat_map(schemas));
    for record in ["Canary.status.release", "Rollout.status.release"] {
        assert_eq!(all[record]["x-kubernetes-map-type"], "atomic", "{record}");
    }
}

#[test]
fn the_checked_in_files_are_not_stale() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/crd");
    for (name, text) in crd::files().unwrap() {
        assert!(
            fs::read_to_string(folder.join(&name)).is_ok_and(|checked_in| checked_in == text),
            "config/crd/{name} is stale: run `cargo run -p serin-api --example crdgen -- config/crd`"
        );
    }
}

#[test]
fn every_property_has_a_description() {
    for crd in ours() {
        for (path, schema) in schemas(&crd) {
            let is_element = path.ends_with([']', '}']);
            let is_object_meta = path.split_once('.').is_some_and(|(_, rest)| rest == "metadata");
            let described = schema["description"].as_str().is_some_and(|text| !text.is_empty());
            assert!(described || is_element || is_object_meta, "{path} has no description");
        }
    }
}

#[test]
fn every_property_has_one_type_and_is_not_nullable() {
    for crd in ours() {
        for (path, schema) in schemas(&crd) {
            assert!(
                schema["type"].is_string() || schema["x-kubernetes-int-or-string"] == true,
                "{path} has no type"
            );
            assert!(schema.get("nullable").is_none(), "{path} is nullable");
        }
    }
}

#[test]
fn the_analysis_and_its_threshold_may_be_left_out() {
    let ours = ours();
    let schemas = schemas(&ours[0]);
    for (parent, field) in NO_LONGER_REQUIRED {
        assert!(
            !required(schemas[parent]).contains(field),
            "{parent}.{field} is required"
        );
        assert!(
            schemas[parent]["properties"][field].get("default").is_none(),
            "{parent}.{field} has a default"
        );
    }
}

#[test]
fn the_older_spelling_of_analysis_has_the_same_shape() {
    let ours = ours();
    let schemas = schemas(&ours[0]);
    for keyword in ["properties", "oneOf"] {
        assert_eq!(
            schemas["Canary.spec.canaryAnalysis"][keyword],
            schemas["Canary.spec.analysis"][keyword]
        );
    }
}

#[test]
fn a_ceiling_on_canary_pods_leaves_room_for_one() {
    assert_eq!(
        schemas(&ours()[0])["Canary.spec.analysis.maxCanaryReplicas"]["minimum"],
        1.0
    );
}

#[test]
#[ignore = "needs SERIN_UPSTREAM_CRDS"]
fn outside_data_every_field_of_flaggers_is_ours_with_the_same_rules() {
    let folder = env::var_os("SERIN_UPSTREAM_CRDS").expect("SERIN_UPSTREAM_CRDS must name a folder with flagger.yaml");
    let text = fs::read_to_string(Path::new(&folder).join("flagger.yaml")).unwrap();
    let theirs: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
    let ours = ours();
    assert_eq!(
        theirs.len(),
        ours.iter().filter(|crd| crd["spec"]["group"] == "flagger.app").count()
    );

    let our_schemas: BTreeMap<_, _> = ours.iter().flat_map(schemas).collect();
    let mut problems = Vec::new();
    for (path, their_schema) in theirs.iter().flat_map(schemas) {
        match our_schemas.get(&path) {
            None => problems.push(format!("{path} is missing")),
            Some(our_schema) => problems.extend(
                differences(&path, our_schema, their_schema)
                    .iter()
                    .map(|keyword| format!("{path} differs in {keyword}")),
            ),
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}
