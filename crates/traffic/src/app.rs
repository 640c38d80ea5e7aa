//! The application whose traffic is routed, and all the objects that it needs.

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{
    ContainerPort, Kind, Lag, Metadata, Objection, Owner, PerSide, Plan, Revision, Selector, ServiceSource, Side, Split,
};

use crate::{
    LookedUp, Lookup, Object, RoutedApp,
    object::{Body, HandBack},
    ports,
    services::{self, LiveServices},
};

/// An annotation on a Canary: the objects that must not block it.
pub(crate) const IGNORED: &str = "serin.dev/ignore-policies";

/// The operator's settings for routers.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// What comes before the slash in NGINX's annotations.
    pub nginx_prefix: String,
    /// The class of Contour's proxies.
    pub ingress_class: Option<String>,
    /// The mesh that reads SMI's objects.
    pub smi_mesh: Option<String>,
    /// Whether routers' objects are in another cluster than their Canary.
    pub remote_mesh: bool,
    /// Whether the admission webhook keeps a Service's selector through an edit.
    pub holds_edits: bool,
    /// Whether the operator is limited to some namespaces, and so may have no ClusterRole.
    pub is_namespaced: bool,
}

/// An object that a router reads, by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reference {
    /// Its kind.
    pub kind: Kind,
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

/// A [`Reference`] and its object, with `generation` and `status` if its kind has them, or why it cannot be read.
pub type Found = (Reference, Result<Value, String>);

/// What the routes do about session affinity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cookies {
    /// Nothing.
    #[default]
    None,
    /// They set, and route by, the cookies of this run.
    Pin(u32),
    /// They expire the candidate's cookie from this run.
    Expire(u32),
}

/// For a router that sends traffic to revisions and not to Services: the one that the stable side serves, and the one
/// under test or else the user's latest.
pub type Revisions<'a> = PerSide<Option<&'a Revision>>;

/// The application whose traffic is routed.
#[derive(Clone, Copy, Debug)]
pub struct App<'a> {
    /// Its Canary.
    pub owner: &'a Owner,
    /// Those of [`CANARY_ANNOTATIONS`](crate::CANARY_ANNOTATIONS) that the Canary has.
    pub annotations: &'a Value,
    /// What the Canary asks for.
    pub plan: &'a Plan,
    /// The operator's settings.
    pub settings: &'a Settings,
    /// The label that tells its two sides apart, or `None` if there is no workload left to read it from.
    pub selector: Option<&'a Selector>,
    /// The ports that each side's containers declare.
    pub ports: PerSide<&'a [ContainerPort]>,
    /// Whether some of the primary's pods may be of an earlier template.
    pub stable_is_updating: bool,
    /// What each side runs.
    pub revisions: Revisions<'a>,
    /// What becomes of clients' cookies.
    pub cookies: Cookies,
    /// The target's uid, if it exists. When the Canary is deleted, it becomes the owner of what still serves.
    pub target_uid: Option<&'a str>,
    /// The Services that exist.
    pub services: &'a LiveServices,
    /// The objects that [`App::references`] names.
    pub found: &'a [Found],
    /// The answers to [`App::lookups`].
    pub looked_up: &'a [LookedUp],
    /// The current time, for a router that moves in timed steps. `None` if there will be no later write, so that each
    /// split is reached in one step.
    pub now: Option<Timestamp>,
    /// Whether each side has a ready pod.
    pub has_pods: PerSide<bool>,
    /// Whether traffic has yet to leave the user's workload for the first time.
    pub is_adopting: bool,
    /// Whether the spec names another router or Service, which is used only once the user's routes are handed back.
    pub is_giving_routes_back: bool,
}

impl App<'_> {
    /// The objects that must be [found](App::found) before anything is rendered.
    pub fn references(&self) -> Vec<Reference> {
        self.routers().flat_map(|app| (app.router.references)(&app)).collect()
    }

    /// What must be [looked up](App::looked_up) once those have been found.
    pub fn lookups(&self) -> Vec<Lookup> {
        self.routers().flat_map(|app| (app.router.lookups)(&app)).collect()
    }

    /// Why a router cannot split traffic as things stand, if it cannot.
    pub fn routing_problem(&self) -> Option<String> {
        self.routers()
            .find_map(|app| (app.router.validate_references)(&app).err())
    }

    /// Whether the Canary has created nothing yet, and so can be blocked with no harm done.
    pub(crate) fn is_new(&self) -> bool {
        self.revisions.stable.is_none()
    }

    /// Whether the Canary's [`IGNORED`] annotation lists `entry`, which is `Kind` or `Kind/name`.
    pub(crate) fn ignores(&self, entry: &str) -> bool {
        let listed = self.annotations[IGNORED].as_str().unwrap_or_default();
        listed.split(',').any(|listed| listed.trim() == entry)
    }

    /// How long the slowest router is given to follow a change.
    pub fn lag(&self) -> Lag {
        let rules = &self.plan.rules;
        let of_router = |app: RoutedApp| (app.router.lag)(&app).unwrap_or(app.router.capabilities.lag);
        let Some(lag) = self.routers().map(of_router).reduce(Lag::slowest) else {
            return rules.lag;
        };
        rules.chosen_drain.map_or(lag, |drain| lag.with_drain(drain))
    }

    /// When to render `split` again, if what is rendered now is only a step towards it.
    pub fn next_overlap_change(&self, split: Split) -> Option<Timestamp> {
        self.routers().filter_map(|app| app.next_overlap_change(split)).min()
    }

    /// Says which port of the primary does not lead where the manifests ask, if no release will put that right.
    pub fn outdated_target_port_warning(&self) -> Option<String> {
        if self.has_services() {
            ports::outdated_target_port_warning(self)
        } else {
            None
        }
    }

    /// Why the router does not follow `split`, going by a `report` on `object`: its `kind`, `generation`, `metadata`,
    /// `spec` and `status`.
    pub fn objection(&self, split: Split, object: &Object, report: &Value) -> Option<Objection> {
        let app = self.routers().find(|app| Some(app.routing.choice) == object.router)?;
        let objection = (app.router.objection)(&app, split, report)?;
        Some(objection.map_message(|why| format!("{} {} {why}", object.kind.name, object.name)))
    }

    /// The objects that each stand for one side, whatever the split: two Services, and what the router adds.
    pub fn side_objects(&self) -> Vec<Object> {
        let services = self
            .has_services()
            .then(|| services::for_sides(self))
            .into_iter()
            .flatten();
        let routers = self
            .routers()
            .flat_map(RoutedApp::side_objects)
            .map(|object| Object { sides: None, ..object });
        services.chain(routers).collect()
    }

    /// The objects that decide where traffic goes: the routers', the main Service, and the user's other Services.
    /// A hand-back includes the side objects too.
    pub fn routing(&self, split: Split) -> Vec<Object> {
        let new_owner = || {
            let (kind, name) = (self.plan.binding.target_kind(), &self.plan.binding.target);
            let uid = self.target_uid?;
            Some(json!({"apiVersion": kind.api_version(), "kind": kind.name, "name": name, "uid": uid}))
        };
        let hand_back = (split == Split::HandedBack).then(|| HandBack { new_owner: new_owner() });
        // One that the spec no longer names is handed back at any split.
        let handed_back = |object: Object| Object {
            hand_back: hand_back.clone().or(object.hand_back),
            ..object
        };

        let mut objects = Vec::new();
        for app in self.routers() {
            let routes = app.render(split);
            // A router that moves in timed steps has its routes handed back only at the last step.
            if hand_back.is_some() && app.next_overlap_change(split).is_none() {
                objects.extend(routes.map(handed_back));
            } else {
                objects.extend(routes);
            }
        }
        let main = self.has_services().then(|| services::main(self, split));
        objects.extend(main.into_iter().chain(services::others(self, split)).map(handed_back));
        if split == Split::HandedBack {
            // Side objects get no new owner: ours are deleted, and the user's are handed back.
            let mut side_objects = self.side_objects();
            side_objects.retain(|side_object| {
                !objects
                    .iter()
                    .any(|it| (it.kind, &it.name) == (side_object.kind, &side_object.name))
            });
            objects.extend(side_objects.into_iter().map(|it| Object {
                hand_back: Some(HandBack { new_owner: None }),
                ..it
            }));
        }
        objects
    }

    /// This application as each of its routers sees it.
    pub(crate) fn routers(&self) -> impl Iterator<Item = RoutedApp<'_>> {
        self.plan.routers.iter().map(|routing| RoutedApp::new(self, routing))
    }

    /// Whether the sides' Services take this label or annotation from the main one.
    pub(crate) fn sides_take_metadata(&self, key: &str) -> bool {
        self.routers().any(|app| (app.router.side_metadata)(key))
    }

    /// Whether the three Services are rendered here.
    pub(crate) fn has_services(&self) -> bool {
        self.plan.service.source == Some(ServiceSource::Generated)
    }

    /// The name of the main Service.
    pub(crate) fn main(&self) -> &str {
        &self.plan.binding.service
    }

    /// The names of the stable side's Service and the candidate's.
    pub(crate) fn sides(&self) -> [String; 2] {
        Side::ALL.map(|side| self.plan.binding.service_of(side))
    }

    pub(crate) fn port(&self) -> u64 {
        self.plan.service.port.number.get().into()
    }

    /// An object with no labels or annotations of its own.
    pub(crate) fn object(&self, kind: Kind, name: impl Into<String>, body: Body) -> Object {
        let service = &self.plan.service;
        Object {
            kind,
            name: name.into(),
            metadata: Some(Metadata::default()),
            unmanaged: [service.unmanaged_labels.clone(), service.unmanaged_annotations.clone()],
            steering: Vec::new(),
            body,
            sides: Some(self.sides()),
            main: self.main().to_owned(),
            stops_flux: true,
            needs_finalizer: self.settings.needs_finalizer(kind),
            hand_back: None,
            router: None,
        }
    }

    /// A route with the main Service's name and metadata.
    pub(crate) fn main_route(&self, kind: Kind, spec: Value) -> Object {
        self.object(kind, self.main(), Body::route(spec))
            .with_metadata(self.plan.service.apex.clone())
    }

    pub(crate) fn reference(&self, kind: Kind, name: &str) -> Reference {
        Reference {
            kind,
            namespace: self.owner.namespace.clone(),
            name: name.to_owned(),
        }
    }

    /// The object behind `reference`, which the user named in `field`.
    pub(crate) fn find(&self, reference: &Reference, field: &str) -> Result<&Value, String> {
        let found = self
            .found
            .iter()
            .find(|(found, _)| found == reference)
            .map(|(_, object)| object.as_ref());
        let Reference { kind, name, .. } = reference;
        let named = |problem: &str| format!("{} {name}, named in spec.{field}, {problem}", kind.name);
        found
            .ok_or_else(|| named("was not read"))?
            .map_err(|problem| named(problem))
    }
}

impl Settings {
    /// Whether objects of `kind` are beyond the reach of an owner reference, so that only a finalizer can delete them.
    pub fn needs_finalizer(&self, kind: Kind) -> bool {
        !kind.namespaced || (kind.in_mesh && self.remote_mesh)
    }
}
