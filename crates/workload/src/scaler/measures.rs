//! Pointing an autoscaler's metrics and triggers at the primary.

use serde_json::{Value, json};
use serin_api::{Side, items, resources::AutoscalerRef};

use super::rename::{Names, Source};

/// KEDA's triggers that read measurements. The others read a queue, a database or the time.
const MONITORING: &str = "aws-cloudwatch azure-app-insights azure-data-explorer azure-log-analytics azure-monitor datadog \
    dynatrace elasticsearch external external-push gcp-stackdriver graphite huawei-cloudeye influxdb kubernetes-resource \
    kubernetes-workload loki metrics-api new-relic opensearch openstack-metric predictkube prometheus solarwinds splunk \
    splunk-observability sumologic";

/// Where an autoscaler says what it measures. KEDA's formula names its triggers, so it goes with them.
const MEASURES: [&str; 3] = ["/metrics", "/triggers", "/advanced/scalingModifiers"];

const FIELDS: &str = "spec.autoscalerRef.primaryScalerFields";

/// A field of a metric or trigger that may name a workload.
struct Field {
    /// Its key in `primaryScalerFields`.
    path: String,
    /// The JSON pointer of its metric or trigger, and its own within that.
    pointer: (String, String),
    /// What the primary's autoscaler has there, if that is known.
    value: Option<String>,
    /// Its key in `primaryScalerQueries`.
    query_of: Option<String>,
}

/// What the user must set before the primary's autoscaler can measure what `spec` does, if anything.
pub(super) fn unclear(spec: &Value, reference: &AutoscalerRef, names: Names) -> Option<String> {
    let fields = fields(spec, reference, names);
    let mut given = reference.primary_scaler_fields.iter().flat_map(|given| given.keys());
    if let Some(path) = given.find(|path| fields.iter().all(|field| field.path != **path)) {
        let AutoscalerRef { kind, name, .. } = reference;
        return Some(format!(
            "{FIELDS}: {path} is no query, name or label of {kind} {name}; correct or remove it"
        ));
    }
    let Field { path, query_of, .. } = fields.iter().find(|field| field.value.is_none())?;
    let setting = match query_of {
        Some(trigger) => format!("spec.autoscalerRef.primaryScalerQueries[{trigger:?}]"),
        None => format!("{FIELDS}[{path:?}]"),
    };
    Some(format!(
        "{setting}: set it to the primary's value, even if that is the same, since serin cannot tell whether {path} of {} {} \
         measures the target alone",
        reference.kind, reference.name
    ))
}

/// Has `spec` measure the primary. A guess could shrink the primary, so what is unclear stays as it is in `live`.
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
            return keep_measures(spec, live);
        };
        if let Some(field) = spec.pointer_mut(&(entry + &within)) {
            *field = value;
        }
    }
}

fn keep_measures(spec: &mut Value, live: &Value) {
    for pointer in MEASURES {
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
            .query_of
            .as_ref()
            .and_then(|trigger| reference.primary_scaler_queries.as_ref()?.get(trigger));
        if let Some(given) = by_path.or(by_trigger) {
            field.value = Some(given.clone());
        }
    }
    // Flagger gives the query under the empty name to every trigger that has none, but that is not worth advising.
    for field in &mut fields {
        field.query_of.take_if(|trigger| trigger.is_empty());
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
    let is_monitoring = MONITORING.split(' ').any(|it| trigger["type"] == it);
    let source = if is_monitoring { Source::Metrics } else { Source::Work };
    let field = |(key, text): (&String, &str)| Field {
        path: format!("triggers[{id}].metadata.{key}"),
        pointer: (format!("/triggers/{index}"), format!("/metadata/{}", escaped(key))),
        value: names.rename(source, key, text),
        query_of: (key == "query").then(|| name.to_owned()),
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
            query_of: None,
        });
    };
    let rename = |key, text| names.rename(Source::Metrics, key, text);
    let (object, metric) = (&metric[kind]["describedObject"], &metric[kind]["metric"]);
    if let Some(name) = object["name"].as_str() {
        add(
            "describedObject.name",
            "describedObject/name",
            described(&object["kind"], name, names),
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

/// The object of an Object metric. The main Service and the routes carry the primary's traffic, and stay.
fn described(kind: &Value, name: &str, names: Names) -> Option<String> {
    let binding = names.binding;
    let shared_copy = binding
        .source
        .as_ref()
        .map(|source| format!("{source}-{}", binding.service));
    let routes = [&binding.target, &binding.service]
        .into_iter()
        .chain(&binding.source)
        .chain(&shared_copy);
    let is_canarys = name
        .strip_suffix("-canary")
        .is_some_and(|stem| routes.into_iter().any(|it| it == stem));
    match kind.as_str().unwrap_or_default() {
        "Deployment" if name == binding.target => Some(binding.workload(Side::Stable)),
        "Service" if name == binding.service_of(Side::Candidate) => Some(binding.service_of(Side::Stable)),
        "Pod" | "ReplicaSet" if name.starts_with(&format!("{}-", binding.target)) => None,
        _ if is_canarys => None,
        _ => Some(name.to_owned()),
    }
}

fn strings(map: &Value) -> impl Iterator<Item = (&String, &str)> {
    map.as_object()
        .into_iter()
        .flatten()
        .filter_map(|(key, value)| Some((key, value.as_str()?)))
}

/// As a part of a JSON pointer.
fn escaped(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}
