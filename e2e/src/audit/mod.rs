//! The API server's audit log: who wrote what, when, and in which order.
//!
//! Watches on different kinds deliver out of order, and say neither who wrote nor when. The log
//! has all three, and misses no state however brief.

mod file;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::Value;

pub use self::file::{Entries, Entry, FILE_NAME, Reference};
use crate::api::{resource_version, text};

/// One API call.
#[derive(Debug)]
pub struct Call {
    /// When the server received it.
    pub at: Timestamp,
    /// Who made it. Of a ServiceAccount, this is only the name.
    pub user: String,
    /// `get`, `watch`, `patch` and so on.
    pub verb: String,
    /// Its path and query.
    pub uri: String,
    /// The namespace that it addressed, if any.
    pub namespace: String,
    /// The API group that it addressed, if any.
    pub group: String,
    /// The plural of the kind that it addressed, if any.
    pub resource: String,
    /// The name of the object that it addressed or made, if any.
    pub name: String,
    /// The HTTP status of the reply.
    pub code: u64,
    /// The object after a write of a kind that the audit policy records; `null` once deleted.
    pub object: Value,
    /// Its position among all writes, if it is such a write.
    pub resource_version: Option<u64>,
}

impl Call {
    /// Whether it addressed this object.
    pub fn is(&self, resource: &str, name: &str) -> bool {
        self.resource == resource && self.name == name
    }

    /// Whether it addressed a Deployment or a DaemonSet.
    pub fn is_to_workload(&self) -> bool {
        matches!(self.resource.as_str(), "deployments" | "daemonsets")
    }

    /// Whether it is a write to a router's object: any recorded write but those to the other kinds named here.
    pub fn is_to_route(&self) -> bool {
        let is_other_group = matches!(
            self.group.as_str(),
            "" | "apps" | "policy" | "flagger.app" | "serin.dev"
        );
        self.resource_version.is_some() && !is_other_group && self.resource != "networkpolicies"
    }

    /// Whether it addressed an object of `namespace`. Kuma's routes are cluster-scoped, so they are matched by their
    /// writer or their destination.
    fn concerns(&self, namespace: &str) -> bool {
        let is_its_operator = || self.by_operator() && self.user.split_once('-').is_some_and(|(_, it)| it == namespace);
        let names_it = || {
            text(&self.object["spec"]["destinations"][0]["match"]["kuma.io/service"])
                .contains(&format!("_{namespace}_svc_"))
        };
        self.namespace == namespace || (self.resource == "trafficroutes" && (is_its_operator() || names_it()))
    }

    /// Whether serin or Flagger made it.
    pub fn by_operator(&self) -> bool {
        self.user.starts_with(crate::operator::USER_PREFIX) || self.by_flagger()
    }

    /// Whether Flagger made it.
    pub fn by_flagger(&self) -> bool {
        self.user.starts_with(crate::flagger::USER_PREFIX)
    }

    /// Whether it tried to change something. A dry run does not, nor a review of the caller's own permissions.
    pub fn is_write(&self) -> bool {
        let is_question = self.resource.starts_with("selfsubject") || self.uri.contains("dryRun=");
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && !is_question
    }
}

/// Reads the log as it grows.
pub struct AuditLog(Mutex<Reader>);

struct Reader {
    entries: Entries,
    calls: Vec<Arc<Call>>,
    /// The writes, by namespace. Tests poll for these, and scanning every call would take most of the suite's CPU time.
    writes: HashMap<String, Vec<Arc<Call>>>,
    latest: u64,
}

impl AuditLog {
    pub(crate) fn open() -> Result<Self> {
        Ok(Self(Mutex::new(Reader {
            entries: Entries::open()?,
            calls: Vec::new(),
            writes: HashMap::new(),
            latest: 0,
        })))
    }

    /// The calls so far that `keep` chooses, in the order that they were answered.
    pub fn calls(&self, keep: impl Fn(&Call) -> bool) -> Result<Vec<Arc<Call>>> {
        Ok(self
            .caught_up()?
            .calls
            .iter()
            .filter(|call| keep(call))
            .cloned()
            .collect())
    }

    /// The writes to `namespace` so far, in the order that they took effect.
    pub fn writes(&self, namespace: &str) -> Result<Vec<Arc<Call>>> {
        let reader = self.caught_up()?;
        let maybe_relevant = [namespace, ""]
            .into_iter()
            .filter_map(|key| reader.writes.get(key))
            .flatten();
        let mut writes = Vec::from_iter(maybe_relevant.filter(|write| write.concerns(namespace)).cloned());
        drop(reader);
        writes.sort_by_key(|call| call.resource_version);
        Ok(writes)
    }

    fn caught_up(&self) -> Result<MutexGuard<'_, Reader>> {
        let mut reader = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        reader.catch_up()?;
        Ok(reader)
    }
}

impl Reader {
    fn catch_up(&mut self) -> Result<()> {
        while let Some(entry) = self.entries.read()? {
            let call = Arc::new(self.parse(entry));
            if call.resource_version.is_some() {
                self.writes
                    .entry(call.namespace.clone())
                    .or_default()
                    .push(call.clone());
            }
            self.calls.push(call);
        }
        Ok(())
    }

    fn parse(&mut self, mut entry: Entry) -> Call {
        let mut object = entry.response_object.take();
        let (code, user) = (entry.code(), entry.user().to_owned());
        let Entry {
            verb, uri, object_ref, ..
        } = entry;
        let name = object["metadata"]["name"].as_str().map_or(object_ref.name, Into::into);

        let written = code < 300 && !object.is_null() && !uri.contains("dryRun=");
        let is_eviction = object_ref.subresource == "eviction";
        let deleted = is_eviction || (verb == "delete" && object["metadata"]["deletionTimestamp"].is_null());
        self.latest = self.latest.max(resource_version(&object).unwrap_or(0));
        // The reply to a deletion need not have a version, so it counts as the latest write.
        let resource_version = if deleted {
            Some(self.latest)
        } else {
            resource_version(&object)
        };
        if deleted {
            object = Value::Null;
        }
        Call {
            at: entry.request_received_timestamp,
            user,
            namespace: object_ref.namespace,
            group: object_ref.api_group,
            resource: object_ref.resource,
            resource_version: resource_version.filter(|_| written),
            verb,
            uri,
            name,
            code,
            object,
        }
    }
}
