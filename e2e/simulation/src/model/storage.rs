//! The API server, for one namespace.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Kind, apply_patch};
use serin_runtime::{Address, ApiError, Call};

use super::objects::{NAMESPACE, has_labels, items};

/// What one write did.
#[derive(Clone)]
pub(crate) struct Change {
    pub kind: Kind,
    pub name: String,
    pub before: Option<Arc<Value>>,
    /// After a deletion, its last state under the deletion's version.
    pub object: Arc<Value>,
    pub is_deletion: bool,
}

#[derive(Default)]
pub(crate) struct Storage {
    objects: BTreeMap<Kind, BTreeMap<String, Arc<Value>>>,
    version: u64,
    /// How often each name has been created. A uid is made of that, so two runs of a seed agree on it.
    creations: BTreeMap<(Kind, String), u32>,
    change: Option<Change>,
}

impl Storage {
    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<&Arc<Value>> {
        self.objects.get(&kind)?.get(name)
    }

    pub fn of_kind(&self, kind: Kind) -> impl Iterator<Item = (&String, &Arc<Value>)> {
        self.objects.get(&kind).into_iter().flatten()
    }

    pub fn all(&self) -> impl Iterator<Item = (Kind, &String, &Arc<Value>)> {
        self.objects
            .keys()
            .flat_map(|kind| self.of_kind(*kind).map(|(name, object)| (*kind, name, object)))
    }

    /// Answers `call`, and says what it changed.
    pub fn answer(&mut self, call: Call, now: Timestamp) -> (Result<Value, ApiError>, Option<Change>) {
        let reply = match call {
            Call::Get(address) => self.existing(&address).map(|object| Value::clone(&object)),
            Call::List {
                kind, labels, limit, ..
            } => Ok(self.list(kind, &labels, limit)),
            // Events are not kept.
            Call::ListEvents { .. } => Ok(Value::Null),
            Call::Create(address, event) if address.kind == Kind::EVENT => Ok(event),
            Call::Create(address, object) => self.create(&address, object, now),
            Call::Patch(address, patch) => self.patch(&address, patch),
            Call::PutStatus(address, object) => self.put_status(&address, object),
            Call::Delete(address, uid, version) => {
                self.delete(&address, json!({"uid": uid, "resourceVersion": version.as_str()}), now)
            }
            // Disruption budgets are not modelled.
            Call::Evict { pod, uid: None } => self.existing(&pod).map(|_| Value::Null),
            Call::Evict { pod, uid: Some(uid) } => self.delete(&pod, json!({"uid": uid}), now),
        };
        (reply, self.change.take())
    }

    fn list(&self, kind: Kind, labels: &str, limit: u32) -> Value {
        let limit = if limit == 0 { usize::MAX } else { limit as usize };

        let found = self
            .of_kind(kind)
            .map(|(_, object)| &**object)
            .filter(|object| has_labels(object, labels))
            .take(limit);
        json!({"items": found.collect::<Vec<_>>()})
    }

    fn create(&mut self, address: &Address, mut object: Value, now: Timestamp) -> Result<Value, ApiError> {
        let (kind, name) = (address.kind, &address.name.name);
        if self.get(kind, name).is_some() {
            return Err(api_error(address, 409, "already exists"));
        }
        let creations = self.creations.entry((kind, name.to_string())).or_default();
        *creations += 1;
        let metadata = json!({
            "name": name,
            "namespace": NAMESPACE,
            "uid": format!("{}-{name}-{creations}", kind.plural),
            "generation": 1,
            "creationTimestamp": format!("{now:.0}"),
        });
        apply_patch(&mut object["metadata"], metadata);
        object["kind"] = json!(kind.name);
        fill_in_defaults(kind, &mut object);
        Ok(self.persist(address, object))
    }

    fn patch(&mut self, address: &Address, mut patch: Value) -> Result<Value, ApiError> {
        let old = self.get_with_preconditions(address, &patch)?;
        // Every kind here that has a status has the subresource.
        patch.as_object_mut().and_then(|patch| patch.remove("status"));
        let mut new = Value::clone(&old);
        apply_patch(&mut new, patch);
        fill_in_defaults(address.kind, &mut new);
        let is_immutable = address.kind == Kind::CONTROLLER_REVISION || old["immutable"] == true;
        if is_immutable && new["data"] != old["data"] {
            return Err(api_error(address, 422, "is invalid: data: field is immutable"));
        }
        let is_annotated = new["metadata"]["annotations"] != old["metadata"]["annotations"];
        if new["spec"] != old["spec"] || (address.kind == Kind::DEPLOYMENT && is_annotated) {
            next_generation(&mut new);
        }
        Ok(self.persist(address, new))
    }

    /// A real server insists on a version here for a custom resource. This one does not, so that leaving it out
    /// shows up as a broken promise.
    fn put_status(&mut self, address: &Address, mut object: Value) -> Result<Value, ApiError> {
        let mut new = Value::clone(&*self.get_with_preconditions(address, &object)?);
        new["status"] = object["status"].take();
        Ok(self.persist(address, new))
    }

    fn delete(&mut self, address: &Address, preconditions: Value, now: Timestamp) -> Result<Value, ApiError> {
        let mut object = Value::clone(&*self.get_with_preconditions(address, &json!({"metadata": preconditions}))?);
        if object["metadata"]["deletionTimestamp"].is_null() {
            object["metadata"]["deletionTimestamp"] = json!(format!("{now:.0}"));
            next_generation(&mut object);
        }
        Ok(self.persist(address, object))
    }

    fn existing(&self, address: &Address) -> Result<Arc<Value>, ApiError> {
        self.get(address.kind, &address.name.name)
            .cloned()
            .ok_or_else(|| api_error(address, 404, "not found"))
    }

    /// The object, provided that it has the uid and `resourceVersion` that `request` gives.
    fn get_with_preconditions(&self, address: &Address, request: &Value) -> Result<Arc<Value>, ApiError> {
        let object = self.existing(address)?;
        let differs = |field| {
            request["metadata"]
                .get(field)
                .is_some_and(|named| *named != object["metadata"][field])
        };
        if differs("resourceVersion") || differs("uid") {
            return Err(api_error(address, 409, "has been modified"));
        }
        Ok(object)
    }

    fn persist(&mut self, address: &Address, mut object: Value) -> Value {
        let (kind, name) = (address.kind, address.name.name.to_string());
        let metadata = object["metadata"].as_object_mut().expect("every object has metadata");
        metadata.retain(|_, field| *field != json!({}) && *field != json!([]));
        let before = self.get(kind, &name).cloned();
        if before.as_deref() == Some(&object) {
            return object;
        }
        self.version += 1;
        let metadata = &mut object["metadata"];
        metadata["resourceVersion"] = json!(self.version.to_string());
        let is_deletion =
            metadata.get("deletionTimestamp").is_some() && items(&object["metadata"]["finalizers"]).is_empty();
        let (store, stored) = (self.objects.entry(kind).or_default(), Arc::new(object.clone()));
        if is_deletion {
            store.remove(&name);
        } else {
            store.insert(name.clone(), stored.clone());
        }
        self.change = Some(Change {
            kind,
            name,
            before,
            object: stored,
            is_deletion,
        });
        object
    }
}

/// An error in the server's form, classified by the operator's own code.
pub(crate) fn api_error(address: &Address, code: u16, message: &str) -> ApiError {
    let status =
        json!({"code": code, "message": format!("{address} {message}"), "details": {"name": address.name.name}});
    ApiError::of_status(address.kind, &serde_json::from_value(status).expect("it is a status"))
}

fn next_generation(object: &mut Value) {
    let generation = &mut object["metadata"]["generation"];
    *generation = json!(generation.as_i64().unwrap_or_default() + 1);
}

/// A few of the server's defaults, so that what comes back is not what was written.
fn fill_in_defaults(kind: Kind, object: &mut Value) {
    let defaults = match kind {
        Kind::DEPLOYMENT => json!({
            "replicas": 1,
            "revisionHistoryLimit": 10,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}},
        }),
        Kind::STATEFUL_SET => json!({"updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 0}}}),
        Kind::DAEMON_SET => json!({
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}},
        }),
        Kind::SERVICE => json!({"type": "ClusterIP", "sessionAffinity": "None"}),
        _ => return,
    };
    for (field, value) in defaults.as_object().into_iter().flatten() {
        if object["spec"][field].is_null() {
            object["spec"][field] = value.clone();
        }
    }
}
