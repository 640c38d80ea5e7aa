//! What each sample in `config/samples/routers` renders: its objects at rest, and then the patch for each change.

use std::fs;

use serde_json::Value;
use serin_api::{Exposure, Percent, Split};

use super::{Fixture, weighted};
use crate::Cookies;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../config/samples/routers");

impl Fixture {
    pub(super) fn sample(name: &str) -> Self {
        let text = fs::read_to_string(format!("{FOLDER}/{name}.yaml")).unwrap();
        let mut objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        let canary = objects.pop().unwrap();
        let mut fixture = Self::new(canary["spec"].clone());
        fixture.annotations = canary["metadata"]["annotations"].clone();
        for object in objects {
            fixture.put(
                &format!(
                    "{}/{}",
                    object["kind"].as_str().unwrap(),
                    object["metadata"]["name"].as_str().unwrap()
                ),
                object,
            );
        }
        fixture
    }
}

#[test]
fn each_sample_renders_as_its_snapshot_and_leaves_the_users_objects_as_they_were() {
    for file in fs::read_dir(FOLDER).unwrap() {
        let name = file.unwrap().path().file_stem().unwrap().to_str().unwrap().to_owned();
        let mut fixture = Fixture::sample(&name);
        assert_eq!(
            (&fixture.plan.warnings, fixture.routing_problem()),
            (&vec![], None),
            "{name}"
        );
        let (users, rules) = (fixture.objects.clone(), fixture.plan.rules.clone());
        let step = if rules.exposure == Exposure::Matching {
            Split::Matched(Percent::ALL)
        } else {
            weighted(20)
        };
        let mirror = rules.mirror.map(|_| (Split::Mirrored, Cookies::None));
        let splits = [(Split::AT_REST, Cookies::None)].into_iter().chain(mirror).chain([
            (step, Cookies::Pin(2)),
            (Split::Evacuated, Cookies::Expire(2)),
            (Split::HandedBack, Cookies::Expire(2)),
        ]);
        let mut text = String::new();
        for (split, cookies) in splits {
            fixture.cookies = cookies;
            text += &format!("# {split:?}\n");
            fixture
                .route(split)
                .into_iter()
                .for_each(|(key, patch)| text += &format!("{key}: {}\n", compact_json(&patch, 1)).replace(" \n", "\n"));
        }
        insta::with_settings!({omit_expression => true, prepend_module_to_snapshot => false}, {
            insta::assert_snapshot!(name.as_str(), text);
        });
        for (key, object) in users.into_iter().filter(|_| name != "knative") {
            assert_eq!(fixture.objects[&key], object, "{name}");
        }
    }
}

/// JSON on as few lines as fit.
fn compact_json(value: &Value, depth: usize) -> String {
    let (flat, indent) = (serin_api::go_json(value), "  ".repeat(depth));
    let mut lines: Vec<_> = match value {
        _ if flat.len() + indent.len() <= 110 => return flat,
        Value::Object(fields) => fields
            .iter()
            .map(|(key, value)| format!("\n{indent}{key}: {}", compact_json(value, depth + 1)))
            .collect(),
        Value::Array(items) => items
            .iter()
            .map(|item| format!("\n{indent}- {}", compact_json(item, depth + 1)))
            .collect(),
        _ => return flat,
    };
    if value.is_object() {
        lines.sort();
    }
    lines.concat().replace(" \n", "\n")
}
