//! One object that carries traffic, and how it is merged into the live object.

use serde_json::{Map, Value, json};
use serin_api::{Claim, Kind, Metadata, Owner};

use crate::{
    original::{Original, is_adopted},
    replaced::{REPLACED_PREFIX, ReplacedAnnotation},
    routers::overlap,
    services::ServiceFields,
};

/// These stop Flux from putting an object back as Git has it.
const FLUX_MARKERS: [&str; 2] = [
    "kustomize.toolkit.fluxcd.io/reconcile",
    "helm.toolkit.fluxcd.io/driftDetection",
];

/// A Service or route as serin wants it.
#[derive(Clone, Debug, PartialEq)]
pub struct Object {
    /// Its kind.
    pub kind: Kind,
    /// Its name.
    pub name: String,
    /// With none, its labels and annotations are left alone.
    pub(crate) metadata: Option<Metadata>,
    /// The keys of the labels, and of the annotations, whose live values win over those in `metadata`.
    pub(crate) unmanaged: [Vec<String>; 2],
    /// Annotations that decide where traffic goes, and so are written with the spec. Null removes one.
    pub(crate) steering: Vec<(String, Value)>,
    pub(crate) body: Body,
    /// The names by which a route knows the stable side and the candidate.
    pub(crate) sides: Option<[String; 2]>,
    /// The name of the main Service.
    pub(crate) main: String,
    /// Whether Flux is told to leave it alone, edits in Git included, even if it is the user's.
    pub(crate) stops_flux: bool,
    /// Whether an owner reference cannot delete it, because it is cluster-scoped or in another cluster.
    pub(crate) needs_finalizer: bool,
    /// Set when the object is to be handed back.
    pub(crate) hand_back: Option<HandBack>,
    /// The router that rendered it, unless it is a Service.
    pub(crate) router: Option<serin_api::RouterChoice>,
}

/// The wanted spec, and how much of it serin manages.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Body {
    /// The whole spec is ours.
    Route {
        spec: Value,
        /// Except these fields, which the router's own controller fills in.
        controller_fields: &'static [&'static str],
        /// Fields beside the spec, which cannot change later.
        at_creation: Map<String, Value>,
    },
    /// Only the selector and ports are ours. The rest is allocated by the cluster or chosen by the user.
    Service(Box<ServiceFields>),
    /// The object is the user's, and only these fields of its spec are set. It is never created or marked.
    Edit(Map<String, Value>),
    /// There should be no such object of ours.
    Absent,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HandBack {
    /// The owner reference for an object that we made. With none it stays ours, and is deleted.
    pub new_owner: Option<Value>,
}

impl Body {
    pub fn route(spec: Value) -> Self {
        Self::copied(without_nulls_or_empty_lists(spec))
    }

    /// For a spec that comes from the user's own, in which an empty list may mean something.
    pub fn copied(spec: Value) -> Self {
        Self::Route {
            spec,
            controller_fields: &[],
            at_creation: Map::new(),
        }
    }

    pub fn edit<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        Self::Edit(
            fields
                .into_iter()
                .map(|(field, value)| (field.to_owned(), value))
                .collect(),
        )
    }
}

impl Object {
    pub(crate) fn with_metadata(self, metadata: Metadata) -> Self {
        Self {
            metadata: Some(metadata),
            ..self
        }
    }

    pub(crate) fn steered(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.steering.push((key.into(), value.into()));
        self
    }

    /// The part of this object that decides where traffic goes.
    pub fn routing_only(&self) -> Self {
        Self {
            metadata: None,
            ..self.clone()
        }
    }

    /// This object without its timestamps, so that a retried write compares equal to the first attempt.
    pub fn without_times(&self) -> Self {
        let mut object = self.clone();
        for (_, replaced) in object
            .steering
            .iter_mut()
            .filter(|(key, _)| key.starts_with(REPLACED_PREFIX))
        {
            *replaced = overlap::without_time(ReplacedAnnotation::parse(replaced));
        }
        object
    }

    /// Whether the object stays the user's, so that a tool of theirs may revert our changes.
    pub fn is_users(&self) -> bool {
        matches!(self.body, Body::Edit(_))
    }

    /// Whether `live` has this route's name and nothing else in common with it, so that it is someone else's.
    pub fn is_unrelated(&self, live: &Value) -> bool {
        if !matches!(self.body, Body::Route { .. }) || Claim::of(live).is_some() || is_adopted(live) {
            return false;
        }
        // Routers name a Service in many ways, such as `web.shop.svc:80` and `web_shop_svc_80`.
        let spec = live["spec"].to_string();
        let mut names = spec.split(|it: char| !it.is_ascii_alphanumeric() && it != '-');
        let is_ours = |name: &str| {
            name.strip_prefix(&self.main)
                .is_some_and(|it| ["", "-primary", "-canary"].contains(&it))
        };
        !names.any(is_ours) && !self.names_a_side(live)
    }

    /// Whether `live` has the marks of an object that serin created, and not those of one that it adopted.
    pub fn was_generated(&self, live: &Value) -> bool {
        let is_marked = FLUX_MARKERS
            .into_iter()
            .all(|marker| live["metadata"]["annotations"][marker] == "disabled");
        is_marked && !self.is_users() && !is_adopted(live)
    }

    /// Whether `live`, as this object now is, sends anything to the stable side.
    pub fn leads_to_stable(&self, live: &Value) -> bool {
        match &self.body {
            Body::Service(service_fields) => service_fields.selects_stable(&live["spec"]),
            _ => self
                .sides
                .as_ref()
                .is_some_and(|[stable, _]| mentions(&live["spec"], stable)),
        }
    }

    /// The smallest change that takes all traffic from the candidate, for when the API server refuses the whole of this
    /// object: `live` with other weights.
    pub fn weights_only_rollback(&self, live: &Value) -> Option<Self> {
        if self.is_users() {
            return None;
        }
        let mut spec = live["spec"].clone();
        give_stable_all_weight(&mut spec, self.sides.as_ref()?);
        Some(Self {
            body: Body::Edit(spec.as_object()?.clone()),
            ..self.routing_only()
        })
    }

    /// The object as it should be: `live` with our parts replaced, a new one, or null if there should be none.
    ///
    /// One that existed before `owner` is adopted. It gets no owner reference, and the replaced values are saved on it.
    pub fn applied_to(&self, live: Option<&Value>, owner: &Owner) -> Value {
        let owner = &Owner {
            by_label: owner.by_label || self.needs_finalizer,
            ..owner.clone()
        };
        let mut object = match (live, &self.body) {
            (Some(live), _) => live.clone(),
            (None, Body::Edit(_) | Body::Absent) => return Value::Null,
            (None, _) => owner.new_object(self.kind, &self.name),
        };
        let owned = owner.owns(&object);
        match (&self.body, &self.hand_back) {
            (Body::Edit(_), _) => self.write_routing(&mut object, owned, false),
            (Body::Absent, _) => return self.removed(object, owned),
            // Left unchanged until it is deleted: it is needed again if the target fails during the hand-back.
            (_, Some(HandBack { new_owner: None })) if owned => {}
            (_, Some(HandBack { new_owner })) if owned => self.transfer(&mut object, owner, new_owner.clone()),
            (_, Some(_)) => self.give_back(&mut object),
            (_, None) => self.write_managed_parts(&mut object, owned, live.is_none()),
        }
        object
    }

    /// `live`, which Flagger has made or adopted, with the marks that serin would have left in its place.
    pub fn inherited(&self, live: &Value, owner: &Owner) -> Value {
        let mut object = live.clone();
        if self.is_users() || Claim::of(live).is_some() || !Original::of(live).spec().is_null() {
            return object;
        }
        let mut original = Original::default();
        // Flagger saves its own routes too, whenever it repairs them.
        let saved = Original::left_by_flagger(live).filter(|spec| !self.names_a_side(&json!({"spec": spec})));
        match (&self.body, saved) {
            (Body::Service(_), Some(spec)) if spec["selector"].is_object() => {
                let selector = |spec: &Value| json!({"selector": spec["selector"]});
                original.save_fields(&selector(&spec), &selector(&live["spec"]));
            }
            (Body::Route { .. }, Some(spec)) => original.save_spec(&spec),
            // Flagger could not give it an owner reference.
            (Body::Route { .. }, None) if self.needs_finalizer => {
                Owner {
                    by_label: true,
                    ..owner.clone()
                }
                .first_claim(self.kind, &mut object);
                return object;
            }
            _ => return object,
        }
        original.save_annotations(&Value::Null, FLUX_MARKERS.into_iter());
        original.store_on(&mut object);
        object
    }

    fn write_routing(&self, object: &mut Value, owned: bool, new: bool) {
        match &self.body {
            Body::Route {
                spec,
                controller_fields,
                at_creation,
            } => {
                let before = std::mem::replace(&mut object["spec"], spec.clone());
                for field in controller_fields.iter().filter(|field| !before[field].is_null()) {
                    object["spec"][field] = before[field].clone();
                }
                if new {
                    at_creation
                        .iter()
                        .for_each(|(field, value)| object[field] = value.clone());
                }
            }
            Body::Service(service_fields) => service_fields.apply_to(&mut object["spec"], owned, new),
            Body::Edit(fields) => fields
                .iter()
                .for_each(|(field, value)| object["spec"][field] = value.clone()),
            Body::Absent => {}
        }
        self.steering
            .iter()
            .for_each(|(key, value)| object["metadata"]["annotations"][key] = value.clone());
    }

    /// Writes serin's parts of `object`. If it is the user's, what they replace is saved as its original.
    fn write_managed_parts(&self, object: &mut Value, owned: bool, new: bool) {
        let before = object.clone();
        let is_service = matches!(self.body, Body::Service(_));
        if let Some(metadata) = &self.metadata
            && (owned || !is_service)
        {
            metadata.apply_to(object);
            for (section, keys) in ["labels", "annotations"].into_iter().zip(&self.unmanaged) {
                let kept = keys
                    .iter()
                    .filter_map(|key| Some((key, before["metadata"][section].get(key)?)));
                kept.for_each(|(key, live)| object["metadata"][section][key] = live.clone());
            }
        }
        self.write_routing(object, owned, new);
        let steers = self
            .steering
            .iter()
            .any(|(key, value)| before["metadata"]["annotations"][key] != *value);
        let reroutes = steers || before["spec"] != object["spec"];
        if reroutes && !owned {
            let mut original = Original::of(&before);
            let steering = self.steering.iter().map(|(key, _)| key.as_str());
            original.save_annotations(&before, steering);
            if self.stops_flux {
                original.save_annotations(&before, FLUX_MARKERS.into_iter());
            }
            // A route that names a side was written by serin, even if edited since, so it is not saved as the original.
            // Any other spec is the user's latest.
            if is_service {
                original.save_fields(&before["spec"], &object["spec"]);
            } else if original.spec().is_null() || (self.sides.is_some() && !self.names_a_side(&before)) {
                original.save_spec(&before["spec"]);
            }
            original.store_on(object);
        }
        if !owned && !self.stops_flux {
            if self.metadata.is_some() {
                Original::restore_annotations(object, FLUX_MARKERS.into_iter());
            }
        } else if reroutes || (owned && self.metadata.is_some()) {
            FLUX_MARKERS
                .into_iter()
                .for_each(|marker| object["metadata"]["annotations"][marker] = json!("disabled"));
        }
    }

    /// Points an object of ours at the target, which then owns it if it can.
    fn transfer(&self, object: &mut Value, owner: &Owner, new_owner: Option<Value>) {
        match &self.body {
            Body::Service(service_fields) => service_fields.give_back(&mut object["spec"], true),
            _ => self.write_routing(object, true, false),
        }
        owner.transfer(object, if self.needs_finalizer { None } else { new_owner });
        // A saved original on an object that we created cannot be genuine, so remove it without restoring anything.
        Original::default().restore(object);
        FLUX_MARKERS
            .into_iter()
            .for_each(|marker| object["metadata"]["annotations"][marker] = Value::Null);
        Metadata::remove_managed_key_lists(object);
    }

    /// Undoes our changes to an adopted object, except where it would then lead to a side that is about to go.
    fn give_back(&self, object: &mut Value) {
        self.restore(object);
        match &self.body {
            Body::Service(service_fields) => service_fields.give_back(&mut object["spec"], false),
            _ if self.names_a_side(object) => self.write_routing(object, false, false),
            _ => {}
        }
    }

    fn restore(&self, object: &mut Value) {
        let original = Original::of(object);
        if !matches!(self.body, Body::Service(_)) && !original.spec().is_null() {
            object["spec"] = json!({});
        }
        Metadata::default().apply_to(object);
        original.restore(object);
    }

    /// An object that was never ours stays, unless it would be left leading to a side that is about to go.
    fn removed(&self, mut object: Value, owned: bool) -> Value {
        if !object["metadata"]["deletionTimestamp"].is_null() {
            return object;
        }
        let adopted = !Original::of(&object).spec().is_null();
        if adopted {
            self.restore(&mut object);
        }
        if owned || ((adopted || self.hand_back.is_some()) && self.names_a_side(&object)) {
            Value::Null
        } else {
            object
        }
    }

    fn names_a_side(&self, object: &Value) -> bool {
        self.sides.iter().flatten().any(|name| mentions(&object["spec"], name))
    }
}

/// Tells Flux to leave an adopted object alone, and saves the annotations that this replaces.
pub fn stop_flux(object: &mut Value) {
    let mut original = Original::of(object);
    original.save_annotations(object, FLUX_MARKERS.into_iter());
    original.store_on(object);
    FLUX_MARKERS
        .into_iter()
        .for_each(|marker| object["metadata"]["annotations"][marker] = json!("disabled"));
}

/// `value` without its nulls and empty lists, which a server would drop or refuse.
pub(crate) fn without_nulls_or_empty_lists(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_nulls_or_empty_lists).collect(),
        Value::Object(fields) => {
            let is_blank = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
            fields
                .into_iter()
                .filter(|(_, value)| !is_blank(value))
                .map(|(key, value)| (key, without_nulls_or_empty_lists(value)))
                .collect()
        }
        other => other,
    }
}

/// Gives the stable side all the weight in each list that has both `sides`.
fn give_stable_all_weight(value: &mut Value, sides: &[String; 2]) {
    match value {
        Value::Array(items) => {
            let weighs =
                |item: &Value, side: &str| item.is_object() && item.get("weight").is_some() && mentions(item, side);
            if let [Some(stable), Some(candidate)] = [0, 1].map(|at| items.iter().position(|it| weighs(it, &sides[at])))
            {
                items[stable]["weight"] = json!(100);
                items[candidate]["weight"] = json!(0);
            }
            items.iter_mut().for_each(|item| give_stable_all_weight(item, sides));
        }
        Value::Object(fields) => fields
            .values_mut()
            .for_each(|field| give_stable_all_weight(field, sides)),
        _ => {}
    }
}

fn mentions(value: &Value, name: &str) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| mentions(item, name)),
        Value::Object(fields) => fields.values().any(|field| mentions(field, name)),
        other => other == name,
    }
}
