//! Requests to a cluster as data, so that a simulation or a dry run can answer them.

use futures::future::BoxFuture;
use serde_json::Value;
use serin_object::Kind;

use crate::{Address, ApiError, Version};

/// What a controller needs of a cluster. Every call ends within a deadline, and none is retried.
pub trait Cluster: Send + Sync {
    /// Returns the reply as JSON.
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>>;
}

/// The reply to a read, with null for an object that does not exist.
pub fn or_null(reply: Result<Value, ApiError>) -> Result<Value, ApiError> {
    match reply {
        Err(api_error) if api_error.not_found => Ok(Value::Null),
        reply => reply,
    }
}

/// One request.
#[derive(Clone, Debug)]
pub enum Call {
    /// Reads one object.
    Get(Address),
    /// Up to `limit` objects that match the label selector `labels`.
    List {
        /// What is listed.
        kind: Kind,
        /// `None` for all.
        namespace: Option<String>,
        /// Empty for all.
        labels: String,
        /// Zero for no limit.
        limit: u32,
    },
    /// The Events that match the field selector `fields`.
    ListEvents {
        /// Where they are.
        namespace: String,
        /// Such as `reason=FailedCreate`.
        fields: String,
    },
    /// Creates one object.
    Create(Address, Value),
    /// A JSON merge patch. With a `resourceVersion` in it, it applies to that version only.
    Patch(Address, Value),
    /// Replaces the `status` subresource.
    PutStatus(Address, Value),
    /// Deletes only the object with this uid, at this version.
    Delete(Address, String, Version),
    /// Deletes a pod, if its disruption budget agrees.
    Evict {
        /// Which one.
        pod: Address,
        /// It applies only to the pod with this uid. With none, the budget is asked and nothing is deleted.
        uid: Option<String>,
    },
}

impl Call {
    /// A patch that applies only to the version that it was decided on.
    pub fn guarded_patch(address: &Address, version: &str, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = version.into();
        Self::Patch(address.clone(), patch)
    }

    /// Deletes `object` as it was read. If it has changed since, that is a conflict.
    pub fn guarded_delete(address: Address, object: &Value) -> Self {
        Self::Delete(
            address,
            object["metadata"]["uid"].as_str().unwrap_or_default().to_owned(),
            Version::of(object),
        )
    }

    /// The only version to which it applies, if it names one.
    pub fn guard(&self) -> Option<Version> {
        let (Self::Patch(_, body) | Self::PutStatus(_, body)) = self else {
            return None;
        };
        body["metadata"].get("resourceVersion").map(|_| Version::of(body))
    }

    /// The verb, as a role names it.
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Get(_) => "get",
            Self::List { .. } | Self::ListEvents { .. } => "list",
            Self::Create(..) | Self::Evict { .. } => "create",
            Self::Patch(..) => "patch",
            Self::PutStatus(..) => "update",
            Self::Delete(..) => "delete",
        }
    }

    /// Whether it could change anything.
    pub fn is_write(&self) -> bool {
        !matches!(self, Self::Get(_) | Self::List { .. } | Self::ListEvents { .. })
    }

    /// The object that it is about, unless it is a list.
    pub fn address(&self) -> Option<&Address> {
        match self {
            Self::List { .. } | Self::ListEvents { .. } => None,
            Self::Get(to)
            | Self::Create(to, _)
            | Self::Patch(to, _)
            | Self::PutStatus(to, _)
            | Self::Evict { pod: to, .. }
            | Self::Delete(to, ..) => Some(to),
        }
    }

    /// The kind that it is about.
    pub fn kind(&self) -> Kind {
        match self {
            Self::List { kind, .. } => *kind,
            Self::ListEvents { .. } => Kind::EVENT,
            Self::Get(to)
            | Self::Create(to, _)
            | Self::Patch(to, _)
            | Self::PutStatus(to, _)
            | Self::Evict { pod: to, .. }
            | Self::Delete(to, ..) => to.kind,
        }
    }
}
