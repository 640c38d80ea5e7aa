//! Rendering the copies of one policy.

use serde_json::{Value, json};
use serin_api::{Metadata, Owner, Side, copyable, copyable_object_labels, items_mut, short_hash, shortened};

use super::{
    kinds::{PolicyKind, SelectorSyntax},
    pods::{Pods, RevisionLabels, WhichRevision},
    policy::{COPY_OF, PEER_OF, Policy, Rule, without},
    ports,
};

const LONGEST_NAME: usize = 253;

/// A policy that serin keeps for a primary.
#[derive(Clone, Debug, PartialEq)]
pub struct PolicyCopy {
    /// Its kind.
    pub kind: &'static PolicyKind,
    /// Its name.
    pub name: String,
    /// Whether pods that the primary runs now depend on it, and not only those of the next revision.
    pub is_for_running: bool,
    pub(super) specs: Vec<Value>,
    /// Whether it can stop a request that would pass without it.
    pub(super) restricts: bool,
    role: Role,
    metadata: Metadata,
    source_reference: Value,
}

/// Whether a copy has the primary as its subject or as a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Subject,
    Peer,
}

impl Role {
    pub(super) fn mark(self) -> &'static str {
        if self == Self::Subject { COPY_OF } else { PEER_OF }
    }

    /// The name of this copy of `source` for the workload `primary`. This is a stored format.
    pub(super) fn name(self, source: &str, primary: &str) -> String {
        let name = format!("{source}-{primary}{}", if self == Self::Peer { "-peer" } else { "" });
        if name.len() <= LONGEST_NAME {
            name
        } else {
            format!("{}-{}", shortened(&name, 236), short_hash(&name))
        }
    }
}

impl PolicyCopy {
    pub(super) fn new(source: &Policy, role: Role, primary: &str, specs: Vec<Value>, is_for_running: bool) -> Self {
        let (kind, metadata) = (source.kind, &source.object["metadata"]);
        let mut annotations = copyable(&metadata["annotations"]);
        annotations.insert(role.mark().to_owned(), source.name().to_owned());
        let denies = |spec: &Value| kind.directions.iter().any(|it| it.denies && !spec[it.rules].is_null());
        Self {
            kind,
            name: role.name(source.name(), primary),
            is_for_running,
            restricts: if role == Role::Subject {
                kind.restricts
            } else {
                specs.iter().any(denies)
            },
            specs,
            role,
            metadata: Metadata {
                labels: copyable_object_labels(&metadata["labels"]),
                annotations,
            },
            source_reference: json!({
                "apiVersion": kind.kind.api_version(), "kind": kind.kind.name, "name": source.name(), "uid": metadata["uid"],
            }),
        }
    }

    /// The copy as it should be: `live` with our parts replaced, or a new one.
    pub fn render(&self, owner: &Owner, live: Option<&Value>) -> Value {
        let mut object = live
            .cloned()
            .unwrap_or_else(|| owner.new_object(self.kind.kind, &self.name));
        // A peer copy that outlived its source would isolate other people's pods, so its source owns it, and it is
        // deleted even while serin is down. The garbage collector waits for every owner, so the Canary cannot be one as
        // well.
        let goes_with_source = self.role == Role::Peer && owner.by_label;
        object["metadata"]["ownerReferences"] = if goes_with_source {
            json!([self.source_reference])
        } else {
            Value::Null
        };
        self.metadata.apply_to(&mut object);
        owner.claim(&mut object);
        (object["spec"], object["specs"]) = match self.specs.as_slice() {
            [spec] => (spec.clone(), Value::Null),
            specs => (Value::Null, json!(specs)),
        };
        object
    }
}

/// The specs of `source` whose subject misses the primary in one of `revisions`, made to apply to that.
pub(super) fn subject_specs(source: &Policy, pods: &Pods, revisions: &[RevisionLabels]) -> Vec<Value> {
    let mut specs = Vec::new();
    for spec in source.specs() {
        let Some((field, subject)) = source.kind.subject.zip(source.subject(spec)) else {
            continue;
        };
        if !revisions
            .iter()
            .any(|revision| pods.selects_only_target(std::slice::from_ref(&subject), revision))
        {
            continue;
        }
        let mut copy = spec.clone();
        copy[field] = pods.for_primary(source.kind.syntax, &spec[field]);
        // Where the pods are their own peers, the primary's must reach each other.
        for rule in source.rules(spec) {
            let primary_peers = primary_peers(source, &rule, pods, revisions);
            for same in items_mut(copy.get_mut(rule.direction.rules)).filter(|it| **it == *rule.json) {
                if let Some(peers) = same.get_mut(rule.direction.peers).and_then(Value::as_array_mut) {
                    peers.extend(primary_peers.clone());
                }
            }
        }
        for path in source.kind.ports {
            ports::add_old_ports(&mut copy, path, &pods.moved_ports);
        }
        if source.kind.syntax == SelectorSyntax::Monitor {
            copy = without(&copy, "namespaceSelector");
            keep_job_label(&mut copy, source);
        }
        specs.push(copy);
    }
    specs
}

/// The `job` label is made from the monitor's name, and alerts select on it, so a copy keeps its source's.
fn keep_job_label(spec: &mut Value, source: &Policy) {
    if spec["jobLabel"].as_str().is_some_and(|label| !label.is_empty()) {
        return;
    }
    let job = format!("{}/{}", source.namespace(), source.name());
    for endpoint in items_mut(spec.get_mut("podMetricsEndpoints")).filter(|it| it.is_object()) {
        let mut relabelings = endpoint["relabelings"].as_array().cloned().unwrap_or_default();
        relabelings.insert(
            0,
            json!({"action": "replace", "targetLabel": "job", "replacement": job}),
        );
        endpoint["relabelings"] = relabelings.into();
    }
}

/// A spec for the subject of `spec` with only these `rules`, in which the primary is the only peer. The source already
/// isolates that subject in each of their directions, so this isolates nothing new.
pub(super) fn peer_spec(
    source: &Policy,
    spec: &Value,
    rules: &[Rule],
    pods: &Pods,
    revisions: &[RevisionLabels],
) -> Value {
    let mut copy = source
        .kind
        .directions
        .iter()
        .fold(without(spec, "policyTypes"), |it, to| without(&it, to.rules));
    for direction in source.kind.directions {
        let for_primary = |rule: &Rule| {
            let mut json = rule.json.clone();
            json[direction.peers] = primary_peers(source, rule, pods, revisions).into();
            json
        };
        let rules = Vec::from_iter(rules.iter().filter(|rule| rule.direction == direction).map(for_primary));
        if rules.is_empty() {
            continue;
        }
        copy[direction.rules] = rules.into();
        if let Some(policy_type) = direction.policy_type {
            let mut types = copy["policyTypes"].as_array().cloned().unwrap_or_default();
            types.push(policy_type.into());
            copy["policyTypes"] = types.into();
        }
    }
    copy
}

/// The peers that `rule` lacks for the primary.
fn primary_peers(source: &Policy, rule: &Rule, pods: &Pods, revisions: &[RevisionLabels]) -> Vec<Value> {
    let missed = Vec::from_iter(
        revisions
            .iter()
            .filter(|revision| pods.selects_only_target(&rule.peers, revision)),
    );
    let syntax = source.kind.syntax;
    let peers = rule.peers.iter().zip(&rule.written);
    peers
        .filter(|(peer, _)| {
            missed
                .iter()
                .any(|revision| pods.selects(peer, revision, Side::Candidate))
        })
        .map(|(_, written)| syntax.rewritten_peer(written, &pods.namespace, |it| pods.for_primary(syntax, it)))
        .collect()
}

/// Whether the primary runs one of these now.
pub(super) fn includes_running<'a>(revisions: impl IntoIterator<Item = &'a RevisionLabels>) -> bool {
    revisions
        .into_iter()
        .any(|revision| revision.which != WhichRevision::Next)
}
