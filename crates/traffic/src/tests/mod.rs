mod alb;
mod applying;
mod gateways;
mod ingresses;
mod istio;
mod meshes;
mod ports;
mod routers;
mod samples;
mod services;
mod several_routers;
mod users_routes;

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use serin_api::{
    Defaults, Owner, PerSide, Plan, Revision, Selector, SpecError, Split, merge_patch, resources::Provider,
    without_nulls,
};

use crate::{App, Cookies, Found, LiveServices, LookedUp, Lookup, Revisions, Settings, lookup_keys};

fn owner() -> Owner {
    Owner {
        namespace: "shop".into(),
        name: "release".into(),
        uid: "1".into(),
        by_label: true,
    }
}

/// The plan for a valid spec whose top-level fields `edits` replaces.
fn plan(edits: Value) -> Result<Plan, SpecError> {
    let mut spec =
        json!({"targetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "service": {"port": 80}});
    spec.as_object_mut().unwrap().extend(edits.as_object().unwrap().clone());
    let defaults = Defaults {
        provider: Provider::Traefik,
        metrics_server: "http://prometheus".parse().unwrap(),
        min_interval: Duration::ZERO,
        drain: None,
        kstatus: false,
    };
    let settings = serin_plan::Settings {
        defaults: &defaults,
        holds_edits: true,
        cross_namespace_refs: true,
    };
    serin_plan::Source::read(&spec)?.plan("shop", settings)
}

/// An application, and a cluster that stores whatever it is sent.
struct Fixture {
    plan: Plan,
    owner: Owner,
    annotations: Value,
    settings: Settings,
    selector: Selector,
    services: LiveServices,
    revisions: [Revision; 2],
    cookies: Cookies,
    now: Option<jiff::Timestamp>,
    has_pods: PerSide<bool>,
    is_adopting: bool,
    is_giving_routes_back: bool,
    has_primary: bool,
    /// By kind and name, as in `Ingress/web`.
    objects: BTreeMap<String, Value>,
}

impl Fixture {
    fn new(edits: Value) -> Self {
        // The user's routes lead to the main Service, which is there before them.
        let main = edits
            .get("existingRoutes")
            .map(|_| json!({"spec": {"selector": {"app": "web-primary"}}}));
        Self {
            plan: plan(edits).unwrap(),
            owner: owner(),
            annotations: Value::Null,
            settings: Settings {
                nginx_prefix: "nginx.ingress.kubernetes.io".into(),
                ..Settings::default()
            },
            selector: Selector::new("app", "web"),
            revisions: ["web-00001", "web-00002"].map(Revision::stored),
            cookies: Cookies::None,
            now: None,
            has_pods: PerSide::all(true),
            is_adopting: true,
            is_giving_routes_back: false,
            has_primary: true,
            services: LiveServices {
                main,
                ..LiveServices::default()
            },
            objects: BTreeMap::new(),
        }
    }

    fn app<'a>(&'a self, found: &'a [Found]) -> App<'a> {
        App {
            owner: &self.owner,
            annotations: &self.annotations,
            plan: &self.plan,
            settings: &self.settings,
            selector: Some(&self.selector),
            ports: PerSide::default(),
            revisions: Revisions {
                stable: self.has_primary.then_some(&self.revisions[0]),
                candidate: Some(&self.revisions[1]),
            },
            cookies: self.cookies,
            target_uid: Some("2"),
            services: &self.services,
            stable_is_updating: false,
            found,
            looked_up: &[],
            now: self.now,
            has_pods: self.has_pods,
            is_adopting: self.is_adopting,
            is_giving_routes_back: self.is_giving_routes_back,
        }
    }

    fn found(&self) -> Vec<Found> {
        let find = |kind: &str, name: &str| {
            self.objects
                .get(&format!("{kind}/{name}"))
                .cloned()
                .ok_or("does not exist".into())
        };
        self.app(&[])
            .references()
            .into_iter()
            .map(|it| (it.clone(), find(it.kind.name, &it.name)))
            .collect()
    }

    fn looked_up(&self, found: &[Found]) -> Vec<LookedUp> {
        let answer = |Lookup { kind, key, namespace }: &Lookup| {
            let named = self.objects.iter().filter_map(|(name, object)| {
                let name = name.strip_prefix(&format!("{}/", kind.name))?;
                let elsewhere = object["metadata"]["namespace"].as_str().filter(|it| *it != "shop");
                let name = elsewhere.map_or(name.to_owned(), |namespace| format!("{namespace}/{name}"));
                (elsewhere == *namespace || key.starts_with(crate::IN_ANY_NAMESPACE)).then(|| (name, object.clone()))
            });
            named
                .filter(|(_, object)| lookup_keys(*kind, || object.clone()).contains(key))
                .collect()
        };
        self.app(found)
            .lookups()
            .into_iter()
            .map(|lookup| (lookup.clone(), answer(&lookup)))
            .collect()
    }

    /// Calls `read` with the application, once its references and lookups have been resolved.
    fn with_app<T>(&self, read: impl FnOnce(App) -> T) -> T {
        let found = self.found();
        read(App {
            looked_up: &self.looked_up(&found),
            ..self.app(&found)
        })
    }

    fn routing_problem(&self) -> Option<String> {
        self.with_app(|app| app.routing_problem())
    }

    fn put(&mut self, key: &str, object: Value) {
        self.objects.insert(key.into(), object);
    }

    /// Writes the router's objects for `split`, requires that a second write changes nothing, and returns the patches.
    fn route(&mut self, split: Split) -> BTreeMap<String, Value> {
        let patches = self.write(split);
        assert_eq!(
            self.write(split),
            BTreeMap::new(),
            "a second reconciliation at {split:?} writes again"
        );
        patches
    }

    fn write(&mut self, split: Split) -> BTreeMap<String, Value> {
        let side_objects = self
            .with_app(|app| app.side_objects())
            .into_iter()
            .filter(|_| split != Split::HandedBack);
        let objects: Vec<_> = side_objects.chain(self.with_app(|app| app.routing(split))).collect();
        let mut patches = BTreeMap::new();
        for object in objects
            .into_iter()
            .filter(|object| object.kind != serin_api::Kind::SERVICE)
        {
            let key = format!("{}/{}", object.kind.name, object.name);
            let live = self.objects.remove(&key);
            let wanted = without_nulls(&object.applied_to(live.as_ref(), &self.owner));
            patches.extend(merge_patch(&live.unwrap_or_default(), &wanted).map(|patch| (key.clone(), patch)));
            self.objects.extend((!wanted.is_null()).then_some((key, wanted)));
        }
        patches
    }
}

fn weighted(share: u32) -> Split {
    Split::Weighted(share.into())
}
