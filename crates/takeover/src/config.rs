//! Flagger's copies of ConfigMaps and Secrets.

use std::collections::BTreeMap;

use serde_json::Value;
use serin_api::{go_json, short_hash};
use serin_workload::config::Source;

const SUFFIX: &str = "-primary";

/// The source that `copy` would be of, going by its name.
pub fn source_of(copy: &Source) -> Option<Source> {
    Source::of_key(copy.key().strip_suffix(SUFFIX)?)
}

/// The checksum that Flagger's status has for a ConfigMap or Secret, which leaves `binaryData` out.
pub fn checksum(config: &Value) -> String {
    short_hash(&go_json(&config["data"]))
}

/// Each of `copies` that is named like one of Flagger's, with its source.
pub fn with_sources(copies: impl IntoIterator<Item = Source>) -> BTreeMap<Source, Source> {
    copies
        .into_iter()
        .filter_map(|copy| Some((copy.clone(), source_of(&copy)?)))
        .collect()
}
