//! The one door to the API server.

mod access;
mod api_error;
mod client;
mod connection;
mod discovery;
mod lease;
mod namespace;
mod object;
mod other_apis;
mod permit;
mod rate_limiter;
mod retry_after;
mod scope;
mod shard;
mod watch;

use std::fmt;

use futures::future::BoxFuture;
use serde_json::Value;
use serin_api::Kind;
use smol_str::SmolStr;

pub(crate) use self::{
    access::Access,
    api_error::{ApiError, ErrorClass},
    client::ApiServer,
    connection::reconnecting_client,
    lease::Lease,
    other_apis::OtherApis,
    permit::Permit,
    rate_limiter::{Position, Priority, Rate, RateLimiter},
    scope::{Scope, WatchKey},
    shard::{BadRequirement, Shard},
    watch::watch_on_demand,
};
use crate::cache::Version;

/// What a pass needs of a cluster. Every call ends within a deadline, and none is retried.
pub(crate) trait Cluster: Send + Sync {
    fn call(&self, call: Call) -> BoxFuture<'_, Result<Value, ApiError>>;
}

/// The reply to a read, with null for an object that does not exist.
pub(crate) fn or_null(reply: Result<Value, ApiError>) -> Result<Value, ApiError> {
    match reply {
        Err(api_error) if api_error.not_found => Ok(Value::Null),
        reply => reply,
    }
}

/// The namespace and name of an object. The first is empty for one that is in no namespace.
///
/// Nine or so are kept for each Canary and a pass copies dozens, so short ones are held with no allocation.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Name {
    pub namespace: SmolStr,
    pub name: SmolStr,
}

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    pub fn of(object: &Value) -> Option<Self> {
        Some(Self::new(
            object["metadata"]["namespace"].as_str().unwrap_or_default(),
            object["metadata"]["name"].as_str()?,
        ))
    }

    pub fn at(&self, kind: Kind) -> Address {
        Address { kind, name: self.clone() }
    }

    /// Another object in the same namespace, if its kind is in one.
    pub fn sibling(&self, kind: Kind, name: &str) -> Address {
        Address { kind, name: Self::new(if kind.namespaced { &self.namespace } else { "" }, name) }
    }
}

/// As Flagger writes it in Events and logs.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.name, self.namespace)
    }
}

/// One object in the cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub kind: Kind,
    pub name: Name,
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.name, self.name.name)
    }
}

/// One request.
#[derive(Clone, Debug)]
pub(crate) enum Call {
    Get(Address),
    /// Up to `limit` objects that match the label selector `labels`.
    List {
        kind: Kind,
        namespace: Option<String>,
        labels: String,
        limit: u32,
    },
    /// The Events that match the field selector `fields`.
    ListEvents {
        namespace: String,
        fields: String,
    },
    Create(Address, Value),
    /// A JSON merge patch. With a `resourceVersion` in it, it applies to that version only.
    Patch(Address, Value),
    PutStatus(Address, Value),
    /// It applies only to the object with this uid, at this version.
    Delete(Address, String, Version),
    /// Deletes a pod, if its disruption budget agrees.
    Evict {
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

    /// Deletes `object` as it was read. A deletion that is held up then spares one that has been put to use again.
    pub fn guarded_delete(address: Address, object: &Value) -> Self {
        Self::Delete(address, object["metadata"]["uid"].as_str().unwrap_or_default().to_owned(), Version::of(object))
    }

    /// The version to which alone it applies.
    pub fn guard(&self) -> Option<Version> {
        let (Self::Patch(_, body) | Self::PutStatus(_, body)) = self else { return None };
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

    pub fn is_write(&self) -> bool {
        !matches!(self, Self::Get(_) | Self::List { .. } | Self::ListEvents { .. })
    }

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
