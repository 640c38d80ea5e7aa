//! The fields and enum values that the cluster's CRDs lack, compared with this version's.

use std::fmt;

use serde_json::{Value, json};

use crate::{Kind, crd, items};

/// The most missing fields and values that a message lists. Flagger's CRDs lack dozens.
const MOST_NAMED: usize = 8;

/// The fields and values that the installed CRDs lack, as in `Canary.spec.kstatus` and `Canary.spec.provider=alb`.
/// There is at least one.
#[derive(Debug, PartialEq, Eq)]
pub struct MissingFields {
    group: &'static str,
    missing: Vec<String>,
}

impl MissingFields {
    /// A kind from each of the groups that have our CRDs.
    pub const GROUPS: [Kind; 2] = [crd::CANARY, crd::ROLLOUT];

    /// `served` is the OpenAPI document of the group and version of `kind`.
    pub fn in_served(Kind { group, version, .. }: Kind, served: &Value) -> Option<Self> {
        let package = Vec::from_iter(group.rsplit('.')).join(".");
        let mut missing = Vec::new();
        for ours in crd::all().into_iter().filter(|crd| crd.spec.group == group) {
            let kind = &ours.spec.names.kind;
            let theirs = &served["components"]["schemas"][format!("{package}.{version}.{kind}")];
            let ours = json!(
                ours.spec
                    .versions
                    .first()
                    .and_then(|it| it.schema.as_ref()?.open_api_v3_schema.as_ref())
            );
            compare(kind, &ours, theirs, &mut missing);
        }
        missing.sort_by_key(|path| (path != "Canary.status.release", !is_in_status(path)));
        (!missing.is_empty()).then_some(Self { group, missing })
    }

    /// Whether the API server would prune or reject a part of the status that serin writes.
    pub fn affects_status(&self) -> bool {
        self.missing.iter().any(|path| is_in_status(path))
    }
}

fn is_in_status(path: &str) -> bool {
    path.split('.').nth(1) == Some("status")
}

fn compare(path: &str, ours: &Value, theirs: &Value, missing: &mut Vec<String>) {
    if theirs.is_null() {
        return missing.push(path.to_owned());
    }
    let is_refused = |value: &&Value| {
        theirs["enum"]
            .as_array()
            .is_some_and(|allowed| !allowed.contains(value))
    };
    let refused = items(&ours["enum"]).filter(is_refused).filter_map(Value::as_str);
    missing.extend(refused.map(|value| format!("{path}={value}")));
    for (name, property) in ours["properties"].as_object().into_iter().flatten() {
        compare(
            &format!("{path}.{name}"),
            property,
            &theirs["properties"][name],
            missing,
        );
    }
    if let Some(item) = ours.get("items") {
        compare(&format!("{path}[]"), item, &theirs["items"], missing);
    }
}

impl fmt::Display for MissingFields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (named, others) = self.missing.split_at(self.missing.len().min(MOST_NAMED));
        let whose = if self.group == crd::CANARY.group {
            "Flagger's or "
        } else {
            ""
        };
        write!(
            f,
            "the CRDs of {} are {whose}outdated: they lack {}",
            self.group,
            named.join(", ")
        )?;
        if others.is_empty() {
            Ok(())
        } else {
            write!(f, " and {} more", others.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn missing_after(change: Value) -> Option<MissingFields> {
        let schemas = crd::all().into_iter().map(|crd| {
            let schema = json!(crd.spec.versions[0].schema)["openAPIV3Schema"].take();
            (format!("app.flagger.v1beta1.{}", crd.spec.names.kind), schema)
        });
        let mut schemas = Value::from_iter(schemas);
        crate::apply_patch(&mut schemas["app.flagger.v1beta1.Canary"]["properties"], change);
        MissingFields::in_served(crd::CANARY, &json!({"components": {"schemas": schemas}}))
    }

    #[test]
    fn missing_fields_and_values_are_named_and_newer_ones_are_ignored() {
        assert_eq!(missing_after(json!({"spec": {"properties": {"newer": {}}}})), None);
        let route = json!({"items": {"properties": {"kind": {"enum": ["HTTPRoute", "VirtualService"]}}}});
        let missing =
            missing_after(json!({"spec": {"properties": {"kstatus": null, "existingRoutes": route}}})).unwrap();
        assert_eq!(
            missing.missing,
            ["Canary.spec.existingRoutes[].kind=GRPCRoute", "Canary.spec.kstatus"]
        );
        assert!(!missing.affects_status());
        assert!(
            missing_after(json!({"status": {"properties": {"release": null}}}))
                .unwrap()
                .affects_status()
        );
    }
}
