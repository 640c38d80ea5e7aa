//! Tests that the crate's top-level modules form no dependency cycle.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// The top-level modules that the code at `path` names through `crate::`.
fn imports(path: &Path) -> BTreeSet<String> {
    if path.is_dir() {
        return fs::read_dir(path)
            .unwrap()
            .flat_map(|entry| imports(&entry.unwrap().path()))
            .collect();
    }
    fs::read_to_string(path)
        .unwrap()
        .split("crate::")
        .skip(1)
        .flat_map(first_segments)
        .collect()
}

/// From `a::b` this takes `a`, and from `{a::{b, c}, d}` it takes `a` and `d`.
fn first_segments(path: &str) -> Vec<String> {
    let word = |text: &str| {
        text.trim_start()
            .chars()
            .take_while(|c| c.is_alphanumeric() || *c == '_')
            .collect()
    };
    if !path.starts_with('{') {
        return vec![word(path)];
    }
    let (mut depth, mut segments) = (0, Vec::new());
    for (at, character) in path.char_indices() {
        depth += i32::from(character == '{') - i32::from(character == '}');
        match (depth, character) {
            (0, _) => break,
            (1, '{' | ',') => segments.push(word(&path[at + 1..])),
            _ => {}
        }
    }
    segments
}

#[test]
fn no_module_is_in_a_cycle() {
    let mut left = BTreeMap::new();
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src")).unwrap() {
        let path = entry.unwrap().path();
        left.insert(path.file_stem().unwrap().to_str().unwrap().to_owned(), imports(&path));
    }
    assert!(left["reconcile"].contains("cache") && left["context"].contains("report"));
    // A module that imports none of the others is in no cycle.
    while let Some(leaf) = left
        .keys()
        .find(|it| left[*it].iter().all(|other| other == *it || !left.contains_key(other)))
    {
        left.remove(&leaf.clone());
    }
    assert_eq!(left, BTreeMap::new());
}
