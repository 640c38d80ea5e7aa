//! One object of a snapshot.

use std::sync::OnceLock;

use serde_json::Value;
use serin_api::{Claim, Owner, hold::Marks, merge_patch};
use serin_runtime::{Address, cache::Unknown};

use super::write_tracker::{Intent, WriteTracker};
use crate::{
    cache::{Cached, PackedJson, Reader},
    record::Blocker,
};

/// An object, or its absence, as it was decided on.
#[derive(Clone)]
pub(super) struct ObservedObject {
    pub address: Address,
    pub cached: Option<Cached>,
    /// A reconciliation reads most objects several times.
    json: OnceLock<Option<Value>>,
}

impl ObservedObject {
    pub fn new(address: Address, cached: Option<Cached>) -> Self {
        Self {
            address,
            cached,
            json: OnceLock::new(),
        }
    }

    pub fn read(reader: &mut Reader, address: Address) -> Result<Self, Unknown> {
        let cached = reader.get(&address)?;
        Ok(Self::new(address, cached))
    }

    /// As `read`, but a kind that cannot be watched gives an absent object, and its reason goes in `lacks`.
    pub fn read_or_lack(reader: &mut Reader, address: Address, lacks: &mut Option<String>) -> Result<Self, Unknown> {
        match Self::read(reader, address.clone()) {
            Err(Unknown::Blocked(reason)) => {
                lacks.get_or_insert(reason);
                Ok(Self::new(address, None))
            }
            result => result,
        }
    }

    pub fn json(&self) -> Option<&Value> {
        let parse = || self.cached.as_ref()?.view.compact().map(PackedJson::parse);
        self.json.get_or_init(parse).as_ref()
    }

    /// With its version, which a deletion names and a view leaves out.
    pub fn versioned_json(&self) -> Value {
        let mut object = self.json().cloned().unwrap_or_default();
        object["metadata"]["resourceVersion"] = self.cached.as_ref().map(|cached| cached.version.as_str()).into();
        object
    }

    pub fn report(&self) -> Option<Value> {
        self.cached.as_ref()?.view.report()
    }

    pub fn marks(&self) -> Option<Marks> {
        self.cached.as_ref()?.view.marks()
    }

    pub fn claim(&self) -> Option<Claim> {
        match self.json() {
            Some(json) => Claim::of(json),
            None => self.cached.as_ref()?.view.claim(),
        }
    }

    pub fn belongs_to(&self, owner: &Owner) -> bool {
        self.claim().is_some_and(|claim| owner.is_named_by(&claim))
    }

    /// Whether `owner` has paused or holds this object of a user's.
    pub fn is_held_by(&self, owner: &Owner) -> bool {
        self.cached
            .as_ref()
            .is_some_and(|cached| cached.view.held_by() == Some(&owner.name))
    }

    /// The merge patch from this object to what `render` makes of it. There is none if the object is the API server's
    /// reply to the same intent, since any difference then comes from defaults or webhooks.
    pub fn change(
        &self,
        write_tracker: &WriteTracker,
        intent: impl FnOnce() -> Intent,
        render: impl FnOnce(Option<&Value>) -> Value,
    ) -> Option<Value> {
        let compact = self.cached.as_ref().and_then(|cached| cached.view.compact());
        if compact.is_some_and(|live| write_tracker.is_reply(intent, live)) {
            return None;
        }
        let live = self.json();
        merge_patch(live.unwrap_or(&Value::Null), &render(live))
    }

    /// Whether this process has written it, and nobody has changed it since.
    pub fn is_as_written(&self, write_tracker: &WriteTracker) -> bool {
        let compact = self.cached.as_ref().and_then(|cached| cached.view.compact());
        compact.is_some_and(|live| write_tracker.is_any_reply(live))
    }

    /// Fails if a Canary other than `owner` has a claim on this object.
    pub fn check_no_other_claim(&self, owner: &Owner) -> Result<(), Blocker> {
        let Some(other) = self.claim().filter(|claim| !owner.is_named_by(claim)) else {
            return Ok(());
        };
        let which = if other.name() == owner.name {
            "an earlier Canary"
        } else {
            "Canary"
        };
        Err(Blocker::new(
            Blocker::CONFLICT,
            format!("{} belongs to {which} {}", self.address, other.name()),
        ))
    }

    pub fn not_ours(&self) -> Blocker {
        Blocker::new(
            Blocker::CONFLICT,
            format!("{} exists, and serin did not make it", self.address),
        )
    }

    pub fn missing_target(&self, problem: Option<&str>) -> Blocker {
        let problem = problem.unwrap_or("does not exist");
        Blocker::new(
            Blocker::NO_TARGET,
            format!("{}, named in spec.targetRef, {problem}", self.address),
        )
    }
}
