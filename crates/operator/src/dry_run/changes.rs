//! The report of a dry run.

use serde_json::Value;
use serin_api::{crd, merge_patch};
use serin_runtime::Address;

use crate::record::Blocker;

/// One object before and after. Null is an object that does not exist.
#[derive(Clone)]
pub(super) struct Change {
    pub before: Value,
    pub after: Value,
}

/// A heading for each object, and a line for each field. No content of config or of a pod template is shown.
pub(super) fn report(changes: &[(Address, Change)]) -> String {
    let mut changes = Vec::from_iter(changes);
    changes.sort_by_key(|(to, _)| (&to.name.namespace, to.kind != crd::CANARY, to.kind.name, &to.name.name));
    let (mut lines, mut canaries, mut blocked, mut rolled) = (Vec::new(), 0, 0, 0);
    for (Address { kind, name }, Change { before, after }) in changes {
        let heading = format!("{} {name}", kind.name);
        if *kind == crd::CANARY {
            let phase = |canary: &Value| canary["status"]["phase"].as_str().unwrap_or("new").to_owned();
            let is_blocked = Blocker::is_in(&after["status"]);
            let outcome = if is_blocked { "Blocked".to_owned() } else { phase(after) };
            let message = after["status"]["message"].as_str().unwrap_or_default();
            lines.push(format!(
                "{heading}: {} -> {outcome}. {}",
                phase(before),
                message.escape_debug()
            ));
            canaries += 1;
            blocked += usize::from(is_blocked);
        } else if before.is_null() != after.is_null() {
            lines.push(format!(
                "{heading}: {}",
                if before.is_null() { "create" } else { "delete" }
            ));
        } else if let Some(patch) = merge_patch(before, after) {
            let fields = fields("", &patch);
            rolled += usize::from(!patch["spec"]["template"].is_null());
            if !fields.is_empty() {
                lines.push(format!("{heading}: patch"));
            }
            lines.extend(fields);
        }
    }
    lines
        .push(format!("Canaries that would change: {canaries}. Blocked: {blocked}. Workloads whose pods would be replaced: {rolled}.\n"));
    lines.join("\n")
}

fn fields(path: &str, value: &Value) -> Vec<String> {
    match (path.trim_start_matches('.'), value) {
        ("metadata.resourceVersion", _) => Vec::new(),
        (path @ "spec.template", _) => vec![format!("  {path}: changed, which replaces its pods")],
        (_, Value::Object(inner)) if !inner.is_empty() => inner
            .iter()
            .flat_map(|(key, value)| fields(&format!("{path}.{key}"), value))
            .collect(),
        (path, Value::Null) => vec![format!("  {path}: removed")],
        (path, value) => vec![format!("  {path}: {value}")],
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use serin_api::Kind;
    use serin_runtime::Name;

    use super::*;

    #[test]
    fn it_names_each_change_and_shows_neither_secrets_nor_templates() {
        let change = |kind, before, after| (Name::new("shop", "web").at(kind), Change { before, after });
        let workload = |replicas, token| json!({"spec": {"replicas": replicas, "template": {"env": token}}});
        let blocked = json!({"message": "why", "conditions": [{"type": "Blocked", "status": "True"}]});
        let changes = [
            change(Kind::SECRET, Value::Null, json!({"data": {"token": "hunter2"}})),
            change(Kind::DEPLOYMENT, workload(1, "a"), workload(2, "hunter2")),
            change(
                Kind::SERVICE,
                json!({"metadata": {}}),
                json!({"metadata": {"resourceVersion": "9"}}),
            ),
            change(
                crd::CANARY,
                json!({"status": {"phase": "Failed"}}),
                json!({"status": blocked}),
            ),
        ];
        let expected = "Canary web.shop: Failed -> Blocked. why\nDeployment web.shop: patch\n  spec.replicas: 2\n  \
            spec.template: changed, which replaces its pods\nSecret web.shop: create\n\
            Canaries that would change: 1. Blocked: 1. Workloads whose pods would be replaced: 1.\n";
        assert_eq!(report(&changes), expected);
    }
}
