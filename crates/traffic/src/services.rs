//! The three Services that every application gets, and the user's others that select its pods.

use serde_json::{Value, json};
use serin_api::{Kind, Metadata, POOL_LABEL, Selector, Side, Split, items_mut, label_map};

use crate::{
    App, Object,
    object::{Body, HandBack},
    ports,
    routers::istio::hides_from_gateways,
};

/// The Services as the cluster has them.
#[derive(Clone, Debug, Default)]
pub struct LiveServices {
    /// The main one.
    pub main: Option<Value>,
    /// The one that always selects the primary.
    pub stable: Option<Value>,
    /// The one that always selects the target.
    pub candidate: Option<Value>,
    /// The user's others, which select the target's pods or were made to select the primary's.
    pub others: Vec<OtherService>,
}

/// A Service of the user's that the Canary does not name.
#[derive(Clone, Debug)]
pub struct OtherService {
    /// Its name.
    pub name: String,
    /// The object.
    pub live: Value,
    /// Whether it is to select the pods that serve. If not, it is given back.
    pub follows: bool,
}

/// The parts of a Service's spec that are ours.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServiceFields {
    selector: Option<Selector>,
    /// With none, it selects both sides' pods.
    side: Option<Side>,
    ports: Vec<Value>,
    headless: bool,
    traffic_distribution: Option<&'static str>,
}

pub(crate) fn for_sides(app: &App) -> [Object; 2] {
    // The router may object to one of the inherited settings, and copying it would break a side that serves.
    let is_refused = app.routing_problem().is_some();
    [
        (Side::Candidate, &app.plan.service.canary),
        (Side::Stable, &app.plan.service.primary),
    ]
    .map(|(side, metadata)| {
        let mut inherited = if is_refused {
            already_inherited(app, side)
        } else {
            inherited_by_sides(app)
        };
        inherited.labels.extend(metadata.labels.clone());
        inherited.annotations.extend(metadata.annotations.clone());
        service(
            app,
            app.plan.binding.service_of(side),
            Some(side),
            &inherited,
            ports::of_side(app, side),
        )
    })
}

/// The labels and annotations that the Service of `side` has already inherited from the main Service.
fn already_inherited(app: &App, side: Side) -> Metadata {
    let live = if side == Side::Stable {
        &app.services.stable
    } else {
        &app.services.candidate
    };
    let Some(live) = live else {
        return inherited_by_sides(app);
    };
    let [labels, annotations] = ["labels", "annotations"].map(|section| {
        let mut entries = label_map(&live["metadata"][section]);
        entries.retain(|key, _| app.sides_take_metadata(key));
        entries
    });
    Metadata { labels, annotations }
}

/// The main Service's labels and annotations, live or about to be written, that the router reads on a backend.
pub(crate) fn inherited_by_sides(app: &App) -> Metadata {
    let live = app.services.main.as_ref();
    let is_ours = live.is_none_or(|live| app.owner.owns(live));
    let asked = if is_ours {
        app.plan.service.apex.clone()
    } else {
        Metadata::default()
    };
    let [labels, annotations] =
        [("labels", asked.labels), ("annotations", asked.annotations)].map(|(section, asked)| {
            let mut entries = live
                .map(|live| label_map(&live["metadata"][section]))
                .unwrap_or_default();
            entries.extend(asked);
            entries.retain(|key, _| {
                app.sides_take_metadata(key) && !app.routers().any(|app| hides_from_gateways(&app, key))
            });
            entries
        });
    Metadata { labels, annotations }
}

/// The side that clients of a Service reach at `split`, or `None` for both.
fn serving_side(app: &App, split: Split) -> Option<Side> {
    match split {
        Split::Evacuated | Split::HandedBack => Some(Side::Candidate),
        _ if split.is_shared() && app.plan.binding.traffic_mode.pools_pods() => None,
        _ => Some(Side::Stable),
    }
}

pub(crate) fn main(app: &App, split: Split) -> Object {
    // While a router is still moving traffic off this Service, it keeps selecting the same pods.
    let keeps_its_pods = split != Split::HandedBack && app.next_overlap_change(split).is_some();
    let side = if keeps_its_pods {
        Some(selected_side(app))
    } else {
        serving_side(app, split)
    };
    service(
        app,
        app.plan.binding.service.clone(),
        side,
        &app.plan.service.apex,
        ports::of_main(app, side),
    )
}

/// The side whose pods the main Service selects now.
pub(crate) fn selected_side(app: &App) -> Side {
    let is_stable =
        |(main, ours): (&Value, &Selector)| main["spec"]["selector"][&ours.key] == ours.value_for(Side::Stable);
    if app.services.main.as_ref().zip(app.selector).is_some_and(is_stable) {
        Side::Stable
    } else {
        Side::Candidate
    }
}

/// Whether the main Service leads to the stable side, or there is no selector by which to tell.
pub(crate) fn main_selects_stable(app: &App) -> bool {
    app.selector.is_none() || selected_side(app) == Side::Stable
}

/// The user's other Services select what the main one does.
pub(crate) fn others(app: &App, split: Split) -> Vec<Object> {
    let side = serving_side(app, split);
    let render = |other: &OtherService| {
        let ports = ports::of_other(app, &other.live, side);
        let service_fields = ServiceFields {
            selector: app.selector.cloned(),
            side,
            ports,
            headless: false,
            traffic_distribution: None,
        };
        let object = app.object(Kind::SERVICE, &other.name, Body::Service(Box::new(service_fields)));
        let hand_back = (!other.follows).then_some(HandBack { new_owner: None });
        Object {
            sides: None,
            stops_flux: !app.settings.holds_edits,
            hand_back,
            ..object
        }
    };
    app.services.others.iter().map(render).collect()
}

fn service(app: &App, name: String, side: Option<Side>, metadata: &Metadata, ports: Vec<Value>) -> Object {
    let mut metadata = metadata.clone();
    metadata
        .labels
        .extend(app.selector.map(|selector| (selector.key.clone(), name.clone())));
    let plan = &app.plan.service;
    let service_fields = ServiceFields {
        selector: app.selector.cloned(),
        side,
        ports,
        headless: plan.headless,
        traffic_distribution: plan.traffic_distribution,
    };
    let object = app
        .object(Kind::SERVICE, name, Body::Service(Box::new(service_fields)))
        .with_metadata(metadata);
    Object {
        sides: None,
        stops_flux: !app.settings.holds_edits,
        ..object
    }
}

/// Whether both sides' Services have the TCP port `number`, so far as we make them.
pub(crate) fn sides_have_port(app: &App, number: u64) -> bool {
    sides_have(app, |port| ports::is_same_port(port, &json!({"port": number})))
}

/// Whether `name` is a port's name that only the main Service knows. One that was adopted keeps its own for
/// `service.port`, so a route to a side has to give the number.
pub(crate) fn is_foreign_port_name(app: &App, name: &Value) -> bool {
    name.is_string() && !sides_have(app, |port| port["name"] == *name)
}

/// The entry for `service.port` in the Service of `side`.
pub(crate) fn main_port_of(app: &App, side: Side) -> Value {
    let main = json!({"port": app.port()});
    ports::of_side(app, side)
        .into_iter()
        .find(|port| ports::is_same_port(port, &main))
        .unwrap_or(main)
}

/// The name of `service.port` in the main Service.
pub(crate) fn main_port_name(app: &App) -> String {
    let main = ports::of_main(app, None)
        .into_iter()
        .find(|port| ports::is_same_port(port, &json!({"port": app.port()})));
    main.and_then(|port| Some(port["name"].as_str()?.to_owned()))
        .unwrap_or("http".to_owned())
}

fn sides_have(app: &App, port: impl Fn(&Value) -> bool) -> bool {
    let has_it = |side| ports::of_side(app, side).iter().any(&port);
    !app.has_services() || [Side::Stable, Side::Candidate].into_iter().all(has_it)
}

impl ServiceFields {
    pub fn apply_to(&self, spec: &mut Value, owned: bool, new: bool) {
        // A headless Service may have no ports.
        if !self.ports.is_empty() {
            spec["ports"] = ports::applied_to(self.ports.clone(), spec).into();
        }
        if let Some(selector) = &self.selector {
            spec["selector"] = json!(
                self.side
                    .map_or_else(|| selector.pool_labels(), |side| selector.labels(side))
            );
        }
        if owned || self.traffic_distribution.is_some() {
            spec["trafficDistribution"] = json!(self.traffic_distribution);
        }
        if new && self.headless {
            spec["clusterIP"] = json!("None");
        }
    }

    /// Points the Service at the target, if it is `ours` or would otherwise be left selecting the primary.
    pub fn give_back(&self, spec: &mut Value, ours: bool) {
        // Its type may have changed since its ports were saved, and would then refuse a node port.
        if spec["type"] == "ClusterIP" {
            let ports = items_mut(spec.get_mut("ports"));
            ports
                .filter_map(Value::as_object_mut)
                .for_each(|port| port.retain(|field, _| field != "nodePort"));
        }
        if let Some(selector) = &self.selector
            && (ours || self.selects_stable(spec))
        {
            spec["selector"] = json!(selector.labels(Side::Candidate));
        }
    }

    pub fn selects_stable(&self, spec: &Value) -> bool {
        let selects = &spec["selector"];
        self.selector
            .as_ref()
            .is_some_and(|ours| selects[&ours.key] == ours.value_for(Side::Stable) || selects[POOL_LABEL] == ours.value)
    }
}
