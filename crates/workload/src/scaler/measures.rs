//! Pointing an autoscaler's metrics and triggers at the primary.

use serde_json::{Value, json};
use serin_api::{Side, items, resources::AutoscalerRef};

use super::rename::{Names, ScalerInput};

/// KEDA's triggers that read measurements. The others read a queue, a database or the time.
const METRIC_TRIGGER_TYPES: &str = "aws-cloudwatch azure-app-insights azure-data-explorer azure-log-analytics \
    azure-monitor datadog dynatrace elasticsearch external external-push gcp-stackdriver graphite huawei-cloudeye \
    influxdb kubernetes-resource kubernetes-workload loki metrics-api new-relic opensearch openstack-metric \
    predictkube prometheus solarwinds splunk splunk-observability sumologic";

/// Where an autoscaler says what it measures. KEDA's formula refers to triggers by name, so it must be kept or replaced
/// together with them.
const METRIC_POINTERS: [&str; 3] = ["/metrics", "/triggers", "/advanced/scalingModifiers"];

const FIELDS_SETTING: &str = "spec.autoscalerRef.primaryScalerFields";

/// A field of a metric or trigger that may name a workload.
struct Field {
    /// Its key in `primaryScalerFields`.
    path: String,
    /// The JSON pointer of its metric or trigger, and its own within that.
    pointer: (String, String),
    /// What the primary's autoscaler has there, if that is known.
    value: Option<String>,
    /// Its key in `primaryScalerQueries`.
    query_trigger: Option<String>,
}

/// What the user must set before the primary's autoscaler can measure what `spec` does, if anything.
pub(super) fn missing_setting(spec: &Value, reference: &AutoscalerRef, names: Names) -> Option<String> {
    let fields = fields(spec, reference, names);
    let mut given = reference.primary_scaler_fields.iter().flat_map(|given| given.keys());
    if let Some(path) = given.find(|path| fields.iter().all(|field| field.path != **path)) {
        let AutoscalerRef { kind, name, .. } = reference;
        return Some(format!(
            "{FIELDS_SETTING}: {path} is no query, name or label of {kind} {name}; correct or remove it"
        ));
    }
    let Field {
        path, query_trigger, ..
    } = fields.iter().find(|field| field.value.is_none())?;
    let setting = match query_trigger {
        Some(trigger) => format!("spec.autoscalerRef.primaryScalerQueries[{trigger:?}]"),
        None => format!("{FIELDS_SETTING}[{path:?}]"),
    };
    Some(format!(
        "{setting}: set it to the primary's value, even if that is the same, since serin cannot tell whether {path} of {} {} \
         measures the target alone",
        reference.kind, reference.name
    ))
}

/// Rewrites `spec` to measure the primary. A wrong guess could shrink the primary, so a field whose value cannot be
/// worked out keeps the one that it has in `live`.
pub(super) fn point_at_primary(spec: &mut Value, reference: &AutoscalerRef, names: Names, live: &Value) {
    for Field {
        pointer: (entry, within),
        value,
        ..
    } in fields(spec, reference, names)
    {
        let is_same = |old: &&Value| {
            spec.pointer(&entry)
                .is_some_and(|new| ["type", "name"].iter().all(|it| old[it] == new[it]))
        };
        let kept = live
            .pointer(&entry)
            .filter(is_same)
            .and_then(|old| old.pointer(&within))
            .cloned();
        let Some(value) = value.map(Value::from).or(kept) else {
            return keep_live_metrics(spec, live);
        };
        if let Some(field) = spec.pointer_mut(&(entry + &within)) {
            *field = value;
        }
    }
}

fn keep_live_metrics(spec: &mut Value, live: &Value) {
    for pointer in METRIC_POINTERS {
        if let Some(measures) = spec.pointer_mut(pointer) {
            *measures = json!(live.pointer(pointer));
        }
    }
}

fn fields(spec: &Value, reference: &AutoscalerRef, names: Names) -> Vec<Field> {
    let triggers = items(&spec["triggers"])
        .enumerate()
        .flat_map(|(index, it)| trigger_fields(index, it, names));
    let metrics = items(&spec["metrics"])
        .enumerate()
        .flat_map(|(index, it)| metric_fields(index, it, names));
    let mut fields = Vec::from_iter(triggers.chain(metrics));
    for field in &mut fields {
        let by_path = reference
            .primary_scaler_fields
            .as_ref()
            .and_then(|given| given.get(&field.path));
        let by_trigger = field
            .query_trigger
            .as_ref()
            .and_then(|trigger| reference.primary_scaler_queries.as_ref()?.get(trigger));
        if let Some(given) = by_path.or(by_trigger) {
            field.value = Some(given.clone());
        }
    }
    // Flagger gives the query under the empty name to every trigger that has none, but serin's message does not suggest
    // that key.
    for field in &mut fields {
        field.query_trigger.take_if(|trigger| trigger.is_empty());
    }
    fields
}

fn trigger_fields(index: usize, trigger: &Value, names: Names) -> Vec<Field> {
    let name = trigger["name"].as_str().unwrap_or_default();
    let id = if name.is_empty() {
        index.to_string()
    } else {
        name.to_owned()
    };
    let reads_metrics = METRIC_TRIGGER_TYPES.split(' ').any(|it| trigger["type"] == it);
    let input = if reads_metrics {
        ScalerInput::Metrics
    } else {
        ScalerInput::Backlog
    };
    let field = |(key, text): (&String, &str)| Field {
        path: format!("triggers[{id}].metadata.{key}"),
        pointer: (format!("/triggers/{index}"), format!("/metadata/{}", escaped(key))),
        value: names.rename(input, key, text),
        query_trigger: (key == "query").then(|| name.to_owned()),
    };
    strings(&trigger["metadata"]).map(field).collect()
}

fn metric_fields(index: usize, metric: &Value, names: Names) -> Vec<Field> {
    let Some(kind) = ["object", "pods", "external"]
        .into_iter()
        .find(|kind| metric[kind].is_object())
    else {
        return Vec::new();
    };
    let mut fields = Vec::new();
    let mut add = |path: &str, pointer: &str, value| {
        let pointer = (format!("/metrics/{index}"), format!("/{kind}/{pointer}"));
        fields.push(Field {
            path: format!("metrics[{index}].{kind}.{path}"),
            pointer,
            value,
            query_trigger: None,
        });
    };
    let rename = |key, text| names.rename(ScalerInput::Metrics, key, text);
    let (object, metric) = (&metric[kind]["describedObject"], &metric[kind]["metric"]);
    if let Some(name) = object["name"].as_str() {
        add(
            "describedObject.name",
            "describedObject/name",
            described_object_for_primary(&object["kind"], name, names),
        );
    }
    if let Some(name) = metric["name"].as_str() {
        add("metric.name", "metric/name", rename("metric", name));
    }
    for (key, text) in strings(&metric["selector"]["matchLabels"]) {
        let pointer = format!("metric/selector/matchLabels/{}", escaped(key));
        add(
            &format!("metric.selector.matchLabels.{key}"),
            &pointer,
            rename(key, text),
        );
    }
    for (at, rule) in items(&metric["selector"]["matchExpressions"]).enumerate() {
        for (nth, text) in items(&rule["values"]).filter_map(Value::as_str).enumerate() {
            // A rule that keeps the primary out would leave it nothing to measure.
            let excludes_primary = rule["operator"] == "NotIn" && text.ends_with("-primary");
            let value = if excludes_primary {
                None
            } else {
                rename(rule["key"].as_str().unwrap_or_default(), text)
            };
            let path = format!("metric.selector.matchExpressions[{at}].values[{nth}]");
            add(
                &path,
                &format!("metric/selector/matchExpressions/{at}/values/{nth}"),
                value,
            );
        }
    }
    fields
}

/// The primary's `describedObject` name for an Object metric, or `None` if that cannot be told. The main Service and
/// the routes carry the primary's traffic, so their names are kept.
fn described_object_for_primary(kind: &Value, name: &str, names: Names) -> Option<String> {
    let binding = names.binding;
    let shared_copy = binding
        .source
        .as_ref()
        .map(|source| format!("{source}-{}", binding.service));
    let routes = [&binding.target, &binding.service]
        .into_iter()
        .chain(&binding.source)
        .chain(&shared_copy);
    let is_canary_route = name
        .strip_suffix("-canary")
        .is_some_and(|stem| routes.into_iter().any(|it| it == stem));
    match kind.as_str().unwrap_or_default() {
        kind if kind == binding.kind.name() && name == binding.target => Some(binding.workload(Side::Stable)),
        "Service" if name == binding.service_of(Side::Candidate) => Some(binding.service_of(Side::Stable)),
        "Pod" | "ReplicaSet" if name.starts_with(&format!("{}-", binding.target)) => None,
        _ if is_canary_route => None,
        _ => Some(name.to_owned()),
    }
}

fn strings(map: &Value) -> impl Iterator<Item = (&String, &str)> {
    map.as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key, value.as_str()?)))
}

/// `key`, escaped for use in a JSON pointer.
fn escaped(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}
