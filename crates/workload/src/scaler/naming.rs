//! The names of the primary's autoscaler, and of the HPA that KEDA makes for it.

use serde_json::{Value, json};
use serin_api::{resources::AutoscalerKind, short_hash, shortened};

/// On a copy whose name is cut short: the name of its source. KEDA copies the annotation to its HPA.
pub(super) const COPY_OF: &str = "serin.dev/copy-of";

const SUFFIX: &str = "-primary";
const HASH_DIGITS: usize = 8;
const LONGEST_NAME: usize = 253;
/// KEDA's webhook limits a ScaledObject's name, and its HPA's, to the length of a label value.
const LONGEST_KEDA_NAME: usize = 63;

/// The name of the primary's autoscaler.
pub fn primary_name(kind: AutoscalerKind, source: &str) -> String {
    match kind {
        AutoscalerKind::HorizontalPodAutoscaler => suffixed(source, LONGEST_NAME),
        AutoscalerKind::ScaledObject => suffixed(source, LONGEST_KEDA_NAME),
    }
}

/// The ScaledObject that the one called `copy` would be a copy of. `hpa` is KEDA's for `copy`.
pub fn source_name<'a>(copy: &'a str, hpa: &'a Value) -> Option<&'a str> {
    hpa["metadata"]["annotations"][COPY_OF]
        .as_str()
        .or(copy.strip_suffix(SUFFIX))
}

/// The name to give the HPA of the copy of the ScaledObject `source`, which has `spec`, unless KEDA's default will do.
pub(super) fn hpa_name_for_copy(spec: &Value, source: &str) -> Option<String> {
    let default = format!("keda-hpa-{source}");
    match hpa_name(spec) {
        Some(users) => Some(suffixed(users, LONGEST_KEDA_NAME)),
        None if default.len() + SUFFIX.len() <= LONGEST_KEDA_NAME => None,
        None => Some(suffixed(&default, LONGEST_KEDA_NAME)),
    }
}

/// The same with no limit on its length. That works where KEDA's webhook does not check it.
pub(super) fn full_hpa_name_for_copy(spec: &Value) -> Option<String> {
    hpa_name(spec).map(|users| format!("{users}{SUFFIX}"))
}

/// `copy`, with this name for its HPA if there is one.
pub(super) fn with_hpa_name(mut copy: Value, name: Option<String>) -> Value {
    if let Some(name) = name {
        copy["spec"]["advanced"]["horizontalPodAutoscalerConfig"]["name"] = json!(name);
    }
    copy
}

fn hpa_name(spec: &Value) -> Option<&str> {
    spec["advanced"]["horizontalPodAutoscalerConfig"]["name"]
        .as_str()
        .filter(|name| !name.is_empty())
}

/// A name that has to be cut gets a hash, since two may differ only at their ends.
fn suffixed(name: &str, longest: usize) -> String {
    if name.len() + SUFFIX.len() <= longest {
        return format!("{name}{SUFFIX}");
    }
    let start = shortened(name, longest - SUFFIX.len() - HASH_DIGITS - 1);
    format!("{start}-{:.HASH_DIGITS$}{SUFFIX}", short_hash(name))
}
