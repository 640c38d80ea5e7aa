//! Objects that a Canary names and that are read when they are needed. They are never watched, so they cost nothing at
//! rest.

use std::collections::BTreeMap;

use k8s_openapi::ByteString;
use serde::Deserialize;
use serde_json::Value;
use serin_analysis::{Blame, CheckError};
use serin_api::Kind;
use serin_runtime::{Call, ErrorClass, Name, Permit};

use crate::context::Context;

/// A Secret's content.
pub(crate) type SecretData = BTreeMap<String, Vec<u8>>;

/// Why a Canary in the namespace `from` may not refer to an object in `to`, if it may not.
pub(crate) fn namespace_restriction(context: &Context, from: &str, to: &str) -> Option<&'static str> {
    if from != to && !context.cross_namespace_refs {
        return Some("is in another namespace, which --no-cross-namespace-refs forbids");
    }
    (!context.cache.scope.covers(to)).then_some("is in a namespace that --namespace leaves out")
}

/// The object that a Canary in the namespace `from` refers to.
pub(crate) async fn get_referenced(
    context: &Context,
    permit: &Permit,
    from: &str,
    kind: Kind,
    name: &Name,
) -> Result<Value, CheckError> {
    let with_name = |problem: &str| format!("{} {name} {problem}", kind.name);
    if !is_name(&name.namespace) || !is_name(&name.name) {
        return Err(CheckError::permanent(format!("no {} can be named {name}", kind.name)));
    }
    if let Some(problem) = namespace_restriction(context, from, &name.namespace) {
        return Err(CheckError::permanent(with_name(problem)));
    }
    context
        .handle
        .api(permit)
        .call(Call::Get(name.at(kind)))
        .await
        .map_err(|error| match error.class {
            _ if error.not_found => CheckError::permanent(with_name("does not exist")),
            ErrorClass::Retriable => CheckError::new(Blame::Cluster, with_name(&format!("cannot be read: {error}"))),
            _ => CheckError::permanent(with_name(&format!("cannot be read: {error}"))),
        })
}

pub(crate) fn data_of(secret: &Value) -> SecretData {
    let entries = secret["data"].as_object().into_iter().flatten();
    entries
        .filter_map(|(key, value)| Some((key.clone(), ByteString::deserialize(value).ok()?.0)))
        .collect()
}

/// These names go into the path of a call, where a slash or dots alone would lead to some other object.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_cannot_lead_out_of_its_path() {
        assert!(is_name("on-call.v2"));
        for name in ["", "..", "a/../b", "a?watch=1", "a%2Fb", "a#"] {
            assert!(!is_name(name), "{name}");
        }
    }
}
