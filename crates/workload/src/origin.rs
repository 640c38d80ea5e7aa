//! Working out a target's template from the primary that was made of it, where no history has that template.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use serin_api::{Selector, WorkloadKind};

use crate::{
    config::{self, Source},
    filter, mark, placement,
    primary::PROMOTION_ID,
    template_of,
};

const SUFFIX: &str = "-primary";

/// What is needed to work out a target's template from the primary that was copied from it.
#[derive(Clone, Copy, Debug)]
pub struct PrimaryOrigin<'a> {
    /// Their kind.
    pub kind: WorkloadKind,
    /// The target's name.
    pub target: &'a str,
    /// The label that sets their pods apart, or `None` for Services.
    pub selector: Option<&'a Selector>,
    /// The copies of config that the primary uses and does not name itself, each with its source.
    pub copies: &'a BTreeMap<Source, Source>,
}

impl PrimaryOrigin<'_> {
    /// The target's template, as near as it can be told from the `primary` that was made of it.
    pub fn origin(&self, primary: &Value) -> Value {
        let template = template_of(self.kind, primary);
        let Some(selector) = self.selector else { return template };
        let mut labels = filter::copyable(&template["metadata"]["labels"]);
        labels.insert(selector.key.clone(), selector.value.clone());
        let mut annotations = filter::copyable(&template["metadata"]["annotations"]);
        annotations.remove(PROMOTION_ID);

        let mut spec = template["spec"].clone();
        config::for_each_reference(&mut spec, |copy, reference, field| {
            if let Some(source) = self.copies.get(&copy) {
                reference[field] = json!(source.name);
            }
        });
        // Only serin adds the primary to placement rules. On a primary of Flagger's, a rule that covers both sides was
        // written so by the user.
        if template["metadata"]["annotations"][mark::REVISION].is_string() {
            placement::cover_target_only(&mut spec, selector);
        }
        // Flagger gives the suffix to the target's name under any of the selector labels.
        placement::for_each_spread_value(&mut spec, |value| {
            if let Some(bare) = value
                .strip_suffix(SUFFIX)
                .filter(|it| [self.target, &selector.value].contains(it))
            {
                value.truncate(bare.len());
            }
        });
        let mut origin = json!({"metadata": {"labels": labels}, "spec": spec});
        if !annotations.is_empty() {
            origin["metadata"]["annotations"] = json!(annotations);
        }
        origin
    }

    /// Whether a promotion of `target` would give the `primary` the pods that it has.
    pub fn matches(&self, target: &Value, primary: &Value) -> bool {
        self.origin(target) == self.origin(primary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn workload(app: &str, config: &str, annotations: Value) -> Value {
        let spread = json!({"labelSelector": {"matchLabels": {"app": app, "tier": "db-primary"}}});
        let volumes = json!([{"configMap": {"name": config}}, {"configMap": {"name": "db-primary"}}]);
        let spec = json!({"topologySpreadConstraints": [spread], "volumes": volumes});
        json!({"spec": {"template": {"metadata": {"labels": {"app": app}, "annotations": annotations}, "spec": spec}}})
    }

    #[test]
    fn a_primary_gives_back_its_targets_template_and_keeps_names_that_only_look_like_copies() {
        let source = |key| Source::of_key(key).unwrap();
        let (selector, copies) = (
            Selector::new("app", "web"),
            BTreeMap::from([(source("configmap/a-primary"), source("configmap/a"))]),
        );
        let lineage = PrimaryOrigin {
            kind: WorkloadKind::Deployment,
            target: "web",
            selector: Some(&selector),
            copies: &copies,
        };
        let primary = workload("web-primary", "a-primary", json!({"flagger-id": "7", "note": "x"}));
        assert_eq!(
            lineage.origin(&primary),
            workload("web", "a", json!({"note": "x"}))["spec"]["template"]
        );
        assert!(lineage.matches(
            &workload("web", "a", json!({"note": "x", "kustomize.toolkit.fluxcd.io/a": "b"})),
            &primary
        ));
        assert!(!lineage.matches(&workload("web", "a", json!({"note": "y"})), &primary));
        assert!(!lineage.matches(&workload("web", "b", json!({"note": "x"})), &primary));
    }
}
