//! Putting a saved revision back on the target.

use serde_json::{Value, json};
use serin_api::{WorkloadKind, merge_patch};

use crate::{
    config::{self, Checksums},
    mark,
};

/// The merge patch that gives `target` this `template`, if it has another.
pub fn patch(kind: WorkloadKind, target: &Value, template: Value) -> Option<Value> {
    let workload = crate::of(kind);
    merge_patch(
        &workload.with_template(workload.template(target)),
        &workload.with_template(template),
    )
}

/// The merge patch that answers a request to undo a target: it gets `template`, if there is one to go back to.
pub fn undo(kind: WorkloadKind, target: &Value, template: Option<Value>) -> Value {
    let mut patch = template
        .and_then(|template| patch(kind, target, template))
        .unwrap_or_default();
    patch["metadata"]["annotations"][mark::UNDO] = Value::Null;
    patch
}

/// Points `template` at the `target`'s copies of this `config`.
pub fn use_copies(template: &mut Value, config: &Checksums, target: &str) {
    config::use_copies(&mut template["spec"], config, target);
}

/// Points `template` back at the sources of those copies.
pub fn use_sources(template: &mut Value, config: &Checksums, target: &str) {
    let sources = config
        .iter()
        .filter_map(|(key, checksum)| Some((config::Source::of_key(key)?, checksum)));
    for (source, checksum) in sources {
        config::for_each_reference(&mut template["spec"], |used, reference, field| {
            if used.kind() == source.kind() && used.name == source.copy_name(target, checksum) {
                reference[field] = json!(source.name);
            }
        });
    }
}

/// The pod template in a ControllerRevision that a StatefulSet's own controller has made.
pub fn controllers_template(revision: &Value) -> Option<Value> {
    let mut template = revision["data"]["spec"]["template"].as_object()?.clone();
    template.remove("$patch");
    Some(template.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_template_is_patched_and_what_it_gained_is_removed() {
        let template = |spec: Value| json!({"metadata": {"labels": {"app": "web"}}, "spec": spec});
        let target = json!({"spec": {"replicas": 0, "template": template(json!({"image": "v2", "added": 1}))}});
        let expected = json!({"spec": {"template": {"spec": {"image": "v1", "added": null}}}});
        assert_eq!(
            patch(WorkloadKind::Deployment, &target, template(json!({"image": "v1"}))),
            Some(expected)
        );
        assert_eq!(
            patch(WorkloadKind::Deployment, &target, target["spec"]["template"].clone()),
            None
        );
    }

    #[test]
    fn a_template_goes_to_its_copies_and_back() {
        let users = json!({"spec": {"volumes": [{"configMap": {"name": "a"}}, {"secret": {"secretName": "a"}}]}});
        let (mut template, config) = (users.clone(), Checksums::from([("configmap/a".into(), "1".into())]));
        use_copies(&mut template, &config, "web");
        assert_ne!(template["spec"]["volumes"][0], users["spec"]["volumes"][0]);
        assert_eq!(template["spec"]["volumes"][1], users["spec"]["volumes"][1]);
        use_sources(&mut template, &config, "web");
        assert_eq!(template, users);
    }
}
