//! Rendering the primary: a saved template, relabelled so that its pods are told apart from the target's.

use serde_json::{Value, json};
use serin_api::{Binding, Owner, POOL_LABEL, Revision, Selector, Side, label_map};
use sha2::{Digest, Sha256};

use crate::{
    Layout, Settings,
    config::{self, Checksums},
    filter, mark, placement, replicas,
};

/// On a primary's pod template: an annotation that changes with each promotion.
pub const PROMOTION_ID: &str = "flagger-id";

/// What a primary is made from.
#[derive(Clone, Copy, Debug)]
pub struct Primary<'a> {
    /// Its Canary.
    pub owner: &'a Owner,
    /// The binding, which gives its name.
    pub binding: &'a Binding,
    /// The label that sets its pods apart, or `None` for a Service, which has no pods.
    pub selector: Option<&'a Selector>,
    /// The operator's settings.
    pub settings: &'a Settings,
    /// The target as it is now, for all but the template. It may have been deleted.
    pub target: Option<&'a Value>,
    /// The revision to run.
    pub revision: &'a Revision,
    /// That revision's saved template.
    pub template: &'a Value,
    /// The config that was saved with it.
    pub config: &'a Checksums,
    /// The number of pods, or `None` to leave that to an autoscaler.
    pub size: Option<u32>,
    /// The user's replica count, to record on a new primary that is created with that size.
    pub users_size: Option<u32>,
    /// Whether it must be updated with no pod unavailable, whatever the target's strategy.
    pub surge: bool,
}

impl Primary<'_> {
    /// The primary as it should be: `live` with our parts replaced, or a new one. `None` if the kind has no
    /// primary, or has pods and there is no selector for them.
    pub fn render(&self, live: Option<&Value>) -> Option<Value> {
        match crate::of(self.binding.kind).properties().layout {
            Layout::Copied(kind) => kind.render_primary(self, live),
            Layout::Within(_) => None,
        }
    }

    /// The primary of a kind with pods: `live` with our parts replaced, or a new one. Of the spec, it has the template
    /// and the target's `copied_fields`.
    ///
    /// The template is replaced whole. Whatever others added to it was never analysed.
    pub(crate) fn with_pods(&self, live: Option<&Value>, copied_fields: &[&str]) -> Option<Value> {
        let name = self.binding.workload(Side::Stable);
        let selector = self.selector?;
        let mut primary = live.cloned().unwrap_or_else(|| {
            let mut new = self.owner.new_object(self.binding.target_kind(), &name);
            new["metadata"]["annotations"][crate::protections::PROTECTED] = json!("true");
            new["spec"]["selector"]["matchLabels"] = json!(selector.labels(Side::Stable));
            if let Some(size) = self.users_size {
                replicas::annotate_users_count(&mut new, size);
            }
            new
        });
        if let Some(target) = self.target {
            filter::copy_metadata(target, &mut primary, Some(selector), self.settings);
            for field in copied_fields {
                primary["spec"][field] = target["spec"][field].clone();
            }
            crate::Deadline::of(target).restore_default_in(&mut primary);
        }

        primary["spec"]["template"] = self.pod_template(selector);
        // A selector cannot change, and must match the template.
        for (key, value) in label_map(&primary["spec"]["selector"]["matchLabels"]) {
            primary["spec"]["template"]["metadata"]["labels"][key] = json!(value);
        }
        Some(primary)
    }

    fn pod_template(&self, selector: &Selector) -> Value {
        let mut labels = filter::copyable(&self.template["metadata"]["labels"]);
        labels.insert(selector.key.clone(), selector.value_for(Side::Stable));
        if self.binding.traffic_mode.pools_pods() {
            labels.insert(POOL_LABEL.to_owned(), selector.value.clone());
        }
        let mut annotations = filter::copyable(&self.template["metadata"]["annotations"]);
        annotations.insert(mark::REVISION.to_owned(), self.revision.to_string());
        annotations.insert(PROMOTION_ID.to_owned(), uuid_for(self.revision));
        if !self.config.is_empty() {
            annotations.insert(mark::CONFIG.to_owned(), json!(self.config).to_string());
        }

        let mut spec = self.template["spec"].clone();
        config::use_copies(&mut spec, self.config, &self.binding.target);
        placement::for_primary(
            &mut spec,
            selector,
            &self.owner.namespace,
            &label_map(&self.template["metadata"]["labels"]),
        );
        json!({"metadata": {"labels": labels, "annotations": annotations}, "spec": spec})
    }
}

/// The config that was promoted with a primary's pod `template`.
pub fn config_of(template: &Value) -> Checksums {
    let text = template["metadata"]["annotations"][mark::CONFIG].as_str();
    text.and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

/// `live`, which was made for another traffic mode, with the pool's label on its pods. They are replaced without a dip.
pub fn pooled(live: &Value, selector: &Selector) -> Value {
    let mut primary = live.clone();
    use_surge_strategy(&mut primary);
    primary["spec"]["template"]["metadata"]["labels"][POOL_LABEL] = json!(selector.value);
    primary
}

pub(crate) fn use_surge_strategy(primary: &mut Value) {
    let surge = primary["spec"]["strategy"]["rollingUpdate"]["maxSurge"].take();
    let surge = if surge.is_null() || surge == 0 || surge == "0%" {
        json!("25%")
    } else {
        surge
    };
    let rolling = json!({"maxSurge": surge, "maxUnavailable": 0});
    primary["spec"]["strategy"] = json!({"type": "RollingUpdate", "rollingUpdate": rolling});
}

/// Flagger's pods carry a random UUID. Ours is derived, so that repeating a write restarts nothing.
fn uuid_for(revision: &Revision) -> String {
    let mut digits = Sha256::digest(revision.as_str())
        .into_iter()
        .map(|byte| u32::from(byte % 16));
    let mut digit = || {
        digits
            .next()
            .and_then(|digit| char::from_digit(digit, 16))
            .unwrap_or('0')
    };
    "xxxxxxxx-xxxx-4xxx-8xxx-xxxxxxxxxxxx"
        .chars()
        .map(|place| if place == 'x' { digit() } else { place })
        .collect()
}

#[cfg(test)]
pub(crate) mod tests {
    use serin_api::{WorkloadKind, resources::Provider};

    use super::*;

    pub(crate) fn render(target: &Value, live: Option<&Value>) -> Value {
        Primary {
            owner: &Owner {
                namespace: "shop".into(),
                name: "release".into(),
                uid: "1".into(),
                by_label: false,
            },
            binding: &Binding {
                kind: WorkloadKind::Deployment,
                target: "web".into(),
                service: "web".into(),
                provider: Provider::Traefik,
                source: None,
                routes: Vec::new(),
                traffic_mode: serin_api::TrafficMode::Routes,
            },
            selector: Some(&Selector::new("app", "front")),
            settings: &Settings {
                selector_labels: vec!["app".into(), "name".into()],
                label_prefixes: vec!["team".into(), "app.kubernetes.io".into()],
                track_config: true,
                holds_edits: false,
            },
            target: Some(target),
            revision: &Revision::stored("s1-0"),
            template: &target["spec"]["template"],
            config: &Checksums::new(),
            size: Some(3),
            users_size: None,
            surge: false,
        }
        .render(live)
        .unwrap()
    }

    #[test]
    fn the_pod_template_of_a_revision_never_changes() {
        let template = json!({
            "metadata": {"labels": {"app": "front", "tier": "a", "kustomize.toolkit.fluxcd.io/name": "x"}},
            "spec": {"containers": [{"name": "web"}], "aFieldFromTheFuture": {}},
        });
        let primary = render(&json!({"spec": {"template": template}}), None);
        let annotations = json!({"flagger-id": "b149336e-d067-4768-84fd-2964caee18f8", "serin.dev/revision": "s1-0"});
        let metadata = json!({"labels": {"app": "front-primary", "tier": "a"}, "annotations": annotations});
        assert_eq!(
            primary["spec"]["template"],
            json!({"metadata": metadata, "spec": template["spec"]})
        );
        assert_eq!(
            primary["spec"]["selector"],
            json!({"matchLabels": {"app": "front-primary"}})
        );
        assert_eq!(primary["metadata"]["name"], "web-primary");
    }

    #[test]
    fn one_rule_for_metadata_holds_at_creation_and_promotion_and_keeps_other_peoples_keys() {
        let target = |note: &str| {
            json!({"metadata": {
                "labels": {"team": "a", "cost": "b", "app.kubernetes.io/instance": "argo"},
                "annotations": {note: "x", "argocd.argoproj.io/tracking-id": "x", "deployment.kubernetes.io/revision": "7"},
            }})
        };
        let mut live = render(&target("old"), None);
        live["metadata"]["annotations"]["theirs"] = json!("x");
        let metadata = &render(&target("new"), Some(&live))["metadata"];
        assert_eq!(metadata["labels"], json!({"team": "a", "app": "front-primary"}));
        let keys: Vec<_> = filter::copyable(&metadata["annotations"]).into_keys().collect();
        assert_eq!(keys, ["new", "theirs"]);
        assert!(metadata["annotations"]["argocd.argoproj.io/tracking-id"].is_null());
        assert!(metadata["annotations"]["deployment.kubernetes.io/revision"].is_null());
    }
}
