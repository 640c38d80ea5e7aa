//! The AWS Load Balancer Controller: a weighted forward action in the user's own Ingress.

mod settings;

use serde_json::{Value, json};
use serin_api::{Capabilities, Kind, Lag, Split, go_json, items, items_mut};

use super::{
    Router, ingress,
    overlap::{self, LiveRoute, RouteGoal, ServingGroups, TargetGroups},
};
use crate::{Object, RoutedApp, object::Body, replaced::ReplacedAnnotation, services};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        lag: Lag::AWS,
        ..ingress::ROUTER.capabilities
    },
    kinds: &[],
    edits_users_objects: true,
    edits_at_rest: Some(Kind::INGRESS),
    references: |app| vec![ingress::reference(app), app.reference(Kind::SERVICE, app.main())],
    lookups: |app| {
        [ReplacedAnnotation::lookup(app, Kind::INGRESS)]
            .into_iter()
            .chain(settings::other_ingresses(app))
            .collect()
    },
    lookup_keys: &[
        (Kind::INGRESS, ReplacedAnnotation::keys),
        ingress::BY_BACKEND,
        (Kind::INGRESS, |it| {
            settings::in_other_actions(it)
                .iter()
                .map(|service| overlap::backend_key(service))
                .collect()
        }),
    ],
    side_metadata: settings::is_for_a_target_group,
    validate_references: |app| settings::validate(app).and(settings::validate_other_backends(app)),
    render,
    lag: settings::lag,
    next_overlap_change: |app, split| Ingress::all(app).iter().filter_map(|it| it.groups(split).until()).min(),
    ..super::ROUTER_DEFAULTS
};

const PREFIX: &str = "alb.ingress.kubernetes.io";

/// A backend with this port takes the action that is named after its Service.
const USE_ANNOTATION: &str = "use-annotation";

/// The key of the user's own action in the [`ReplacedAnnotation`]. Its other keys have the user's port for each
/// backend.
const ACTION: &str = "action";

fn action_key(app: &RoutedApp) -> String {
    format!("{PREFIX}/actions.{}", app.main())
}

fn parsed(action: &Value) -> Value {
    action
        .as_str()
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_default()
}

fn target_groups(action: &Value) -> Vec<Value> {
    items(&parsed(action)["forwardConfig"]["targetGroups"])
        .cloned()
        .collect()
}

/// Whether an action forwards to the sides, which means that serin wrote it.
fn leads_to_sides(app: &RoutedApp, action: &Value) -> bool {
    target_groups(action)
        .iter()
        .any(|group| group["serviceName"] == app.sides()[0])
}

/// The port of each backend that leads to `service.port`, with its key in the [`ReplacedAnnotation`].
fn ports<'a>(app: &RoutedApp, spec: &'a mut Value) -> Vec<(String, &'a mut Value)> {
    let mut backends = Vec::new();
    for (field, value) in spec.as_object_mut().into_iter().flatten() {
        if field == "defaultBackend" {
            backends.push((field.clone(), value));
        } else if field == "rules" {
            for rule in items_mut(Some(value)) {
                let host = rule["host"].as_str().unwrap_or_default().to_owned();
                for path in items_mut(rule.pointer_mut("/http/paths")) {
                    let place = format!("//{host}{}", path["path"].as_str().unwrap_or_default());
                    backends.extend(path.get_mut("backend").map(|backend| (place, backend)));
                }
            }
        }
    }
    let name = services::main_port_name(app);
    let is_ours =
        |port: &Value| port["number"] == app.port() || port["name"] == *name || port["name"] == USE_ANNOTATION;
    backends.retain(|(_, backend)| backend["service"]["name"] == app.main() && is_ours(&backend["service"]["port"]));
    backends
        .into_iter()
        .filter_map(|(place, backend)| Some((place, backend.pointer_mut("/service/port")?)))
        .collect()
}

/// An Ingress of the user's that serin has begun to edit, or may begin to.
struct Ingress<'a> {
    app: &'a RoutedApp<'a>,
    name: &'a str,
    live: &'a Value,
    /// What the user last wrote in the fields that serin replaces.
    replaced: ReplacedAnnotation,
}

impl<'a> Ingress<'a> {
    /// The one that the spec names, and any that it used to.
    fn all(app: &'a RoutedApp) -> Vec<Self> {
        let named = app.find(&ingress::reference(app), "ingressRef").ok();
        // Do not start to write an action that the controller would refuse.
        let named =
            named.filter(|live| !ReplacedAnnotation::of(app, live).0.is_empty() || settings::validate(app).is_ok());
        let former = ReplacedAnnotation::annotated_routes(app, Kind::INGRESS)
            .iter()
            .filter(|(name, _)| name != ingress::name(app));
        let all = named
            .map(|live| (ingress::name(app), live))
            .into_iter()
            .chain(former.map(|(name, live)| (&**name, live)));
        all.map(|(name, live)| Self::new(app, name, live)).collect()
    }

    fn new(app: &'a RoutedApp, name: &'a str, live: &'a Value) -> Self {
        let mut replaced = ReplacedAnnotation::of(app, live);
        let action = &live["metadata"]["annotations"][action_key(app)];
        if !leads_to_sides(app, action) {
            replaced.0.insert(ACTION.to_owned(), action.clone());
        }
        for (place, port) in ports(app, &mut live["spec"].clone()) {
            if port["name"] != USE_ANNOTATION {
                replaced.0.insert(place, port.clone());
            }
        }
        Self {
            app,
            name,
            live,
            replaced,
        }
    }

    fn action(&self) -> &Value {
        &self.live["metadata"]["annotations"][action_key(self.app)]
    }

    fn users_action(&self) -> &Value {
        self.replaced.0.get(ACTION).unwrap_or(&Value::Null)
    }

    /// The port that the user wrote at `place`. The webhook gives a path that is added later the action too.
    fn users_port(&self, place: &str) -> Option<&Value> {
        let is_a_port = |value: &&Value| value["number"].is_number() || value["name"].is_string();
        let any_other = if self.users_action().is_null() {
            self.replaced.0.values().find(is_a_port)
        } else {
            None
        };
        self.replaced.0.get(place).or(any_other)
    }

    fn goal(&self, split: Split) -> RouteGoal {
        let is_named = self.name == ingress::name(self.app) && !self.app.is_giving_routes_back;
        // The controller applies a Service's login only while that Service is the whole action.
        if is_named && settings::login_on_service(self.app).is_none() {
            RouteGoal::Split(split)
        } else {
            RouteGoal::Main(split)
        }
    }

    /// The target groups to have now, on the way to `split`.
    fn groups(&self, split: Split) -> TargetGroups {
        if ports(self.app, &mut self.live["spec"].clone()).is_empty() {
            return TargetGroups::Only(ServingGroups::Main);
        }
        let live = LiveRoute {
            route: self.live,
            names_sides: leads_to_sides(self.app, self.action()),
            is_applied: true,
        };
        TargetGroups::next(self.app, live, self.goal(split))
    }

    /// The main Service's target groups. The controller makes one for a port's number and another for its name, so
    /// the port is written as the user wrote it.
    fn main_groups(&self, weight: u32) -> Vec<Value> {
        let spelled = |port: &Value| {
            port.as_str()
                .map(str::to_owned)
                .or(port.as_u64().map(|number| number.to_string()))
        };
        let in_backends = self
            .replaced
            .0
            .values()
            .filter_map(|port| spelled(&port["number"]).or(spelled(&port["name"])));
        let in_action = target_groups(self.users_action())
            .into_iter()
            .filter_map(|it| spelled(&it["servicePort"]));
        let mut ports = Vec::from_iter(in_backends.chain(in_action));
        ports.sort();
        ports.dedup();
        if ports.is_empty() {
            ports.extend(
                self.app
                    .backends(Split::HandedBack)
                    .iter()
                    .map(|backend| backend.port.to_string()),
            );
        }
        let weights = [weight].into_iter().chain(std::iter::repeat(0));
        ports
            .iter()
            .zip(weights)
            .map(|(port, weight)| group(self.app.main(), port, weight))
            .collect()
    }

    fn side_groups(&self, split: Split) -> Vec<Value> {
        let backends = self.app.backends(split);
        backends
            .iter()
            .map(|it| group(&it.service, &it.port.to_string(), it.weight.get()))
            .collect()
    }

    /// The user's own settings for a forward action, such as stickiness, stay.
    fn forward(&self, groups: Vec<Value>) -> Value {
        let mut config = parsed(self.users_action())["forwardConfig"]
            .as_object()
            .cloned()
            .unwrap_or_default();
        config.insert("targetGroups".to_owned(), groups.into());
        json!(go_json(&json!({"type": "forward", "forwardConfig": config})))
    }

    fn action_for(&self, groups: TargetGroups, split: Split) -> Value {
        let idle_sides = || {
            self.app
                .sides()
                .map(|side| group(&side, &self.app.port().to_string(), 0))
                .to_vec()
        };
        self.forward(match groups {
            TargetGroups::Only(ServingGroups::Main) => self.main_groups(100),
            TargetGroups::Only(ServingGroups::Sides) => self.side_groups(split),
            TargetGroups::Both {
                serving: ServingGroups::Main,
                ..
            } => [self.main_groups(100), idle_sides()].concat(),
            TargetGroups::Both {
                serving: ServingGroups::Sides,
                ..
            } => [self.side_groups(split), self.main_groups(0)].concat(),
        })
    }
}

fn group(service: &str, port: &str, weight: u32) -> Value {
    json!({"serviceName": service, "servicePort": port, "weight": weight})
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    let mut objects = Vec::from_iter(Ingress::all(app).into_iter().map(|ingress| edited(ingress, split)));
    if !objects.iter().any(|object| object.name == ingress::name(app)) {
        objects.push(app.object(Kind::INGRESS, ingress::name(app), Body::edit([])));
    }
    objects
}

fn edited(ingress: Ingress, split: Split) -> Object {
    let (app, name) = (ingress.app, ingress.name);
    let groups = ingress.groups(split);
    let is_given_back = groups == TargetGroups::Only(ServingGroups::Main);

    let mut spec = ingress.live["spec"].clone();
    let mut takes_action = false;
    for (place, port) in ports(app, &mut spec) {
        let original = if is_given_back {
            ingress.users_port(&place)
        } else {
            None
        };
        takes_action |= original.is_none();
        *port = original.cloned().unwrap_or(json!({"name": USE_ANNOTATION}));
    }
    let is_over = is_given_back || !takes_action;
    let action = if is_over && (ingress.users_action().is_string() || !takes_action) {
        ingress.users_action().clone()
    } else {
        ingress.action_for(groups, ingress.goal(split).split_at(groups))
    };
    let mut replaced = if is_over {
        ReplacedAnnotation::default()
    } else {
        ingress.replaced
    };
    groups.annotate(&mut replaced);
    let fields = ["rules", "defaultBackend"].map(|field| (field, spec[field].clone()));
    replaced.stored_on(
        app,
        app.object(Kind::INGRESS, name, Body::edit(fields))
            .steered(action_key(app), action),
    )
}
