//! Reading one policy.

use serde_json::Value;
use serin_api::items;

use super::{
    kinds::{Direction, PolicyKind},
    selection::Selection,
};

/// On a copy that applies to the primary: the name of its source. This is a stored format.
pub(super) const COPY_OF: &str = "serin.dev/copy-of";
/// The same, on one that names the primary as a peer.
pub(super) const PEER_OF: &str = "serin.dev/peer-of";

/// A policy in the cluster.
#[derive(Clone, Debug)]
pub struct Policy {
    /// Its kind.
    pub kind: &'static PolicyKind,
    /// The object.
    pub object: Value,
}

/// One rule that may name peers.
pub(super) struct Rule<'a> {
    pub direction: &'static Direction,
    pub json: &'a Value,
    /// Its peers that are pods. They are alternatives.
    pub peers: Vec<Selection>,
    /// The same, as they are written.
    pub written: Vec<&'a Value>,
}

impl Policy {
    /// Its name.
    pub fn name(&self) -> &str {
        self.object["metadata"]["name"].as_str().unwrap_or_default()
    }

    /// Its namespace.
    pub fn namespace(&self) -> &str {
        self.object["metadata"]["namespace"].as_str().unwrap_or_default()
    }

    pub(super) fn mark(&self, mark: &str) -> Option<&str> {
        self.object["metadata"]["annotations"][mark].as_str()
    }

    /// The name of its source, if it is a copy.
    pub(super) fn source(&self) -> Option<&str> {
        self.mark(COPY_OF).or(self.mark(PEER_OF))
    }

    /// Its specs. A Cilium policy may have several.
    pub(super) fn specs(&self) -> impl Iterator<Item = &Value> {
        [&self.object["spec"]]
            .into_iter()
            .chain(items(&self.object["specs"]))
            .filter(|spec| spec.is_object())
    }

    pub(super) fn subject(&self, spec: &Value) -> Option<Selection> {
        self.kind
            .syntax
            .subject(&spec[self.kind.subject?], spec, self.namespace())
    }

    pub(super) fn subjects(&self) -> Vec<Selection> {
        self.specs().filter_map(|spec| self.subject(spec)).collect()
    }

    /// The rules of `spec` that are in force.
    pub(super) fn rules<'a>(&self, spec: &'a Value) -> Vec<Rule<'a>> {
        let is_listed = |wanted: &str| items(&spec["policyTypes"]).any(|listed| listed == wanted);
        let mut rules = Vec::new();
        for direction in self
            .kind
            .directions
            .iter()
            .filter(|it| it.policy_type.is_none_or(is_listed))
        {
            for json in items(&spec[direction.rules]) {
                let read = |peer| Some((self.kind.syntax.peer(peer, self.namespace())?, peer));
                let (peers, written) = items(&json[direction.peers]).filter_map(read).unzip();
                rules.push(Rule {
                    direction,
                    json,
                    peers,
                    written,
                });
            }
        }
        rules
    }

    /// Each of its lists of alternatives: a subject, or the peers of a rule.
    pub(super) fn alternatives(&self) -> Vec<Vec<Selection>> {
        let of_spec = |spec| {
            let subject = self.subject(spec).map(|subject| vec![subject]);
            subject
                .into_iter()
                .chain(self.rules(spec).into_iter().map(|rule| rule.peers))
        };
        self.specs().flat_map(of_spec).collect()
    }
}

/// `object` with no `field`.
pub(super) fn without(object: &Value, field: &str) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.remove(field);
    fields.into()
}
