//! The annotation on a user's route that saves what serin has replaced in it. There is one for each main Service, since
//! several Canaries may share a route. This is a stored format.

use std::collections::BTreeSet;

use serde_json::{Map, Value};
use serin_api::{Binding, Kind, go_json, short_hash};

use crate::{
    App, Lookup, Object,
    routers::{Router, existing},
};

/// The annotation's prefix. The main Service's name follows.
pub(crate) const REPLACED_PREFIX: &str = "serin.dev/was-";

#[derive(Default)]
pub(crate) struct ReplacedAnnotation(pub Map<String, Value>);

impl ReplacedAnnotation {
    fn key(app: &App) -> String {
        key_for(app.main())
    }

    pub fn of(app: &App, object: &Value) -> Self {
        Self::parse(&object["metadata"]["annotations"][Self::key(app)])
    }

    pub fn parse(annotation: &Value) -> Self {
        Self(serde_json::from_str(annotation.as_str().unwrap_or_default()).unwrap_or_default())
    }

    pub fn stored_on(self, app: &App, object: Object) -> Object {
        object.steered(Self::key(app), (!self.0.is_empty()).then(|| go_json(&self.0.into())))
    }

    /// A route's lookup keys: the names of these annotations on it. They find a route that the spec no longer names,
    /// so that it can be handed back.
    pub fn keys(route: &Value) -> Vec<String> {
        let annotations = route["metadata"]["annotations"].as_object().into_iter().flatten();
        annotations
            .map(|(key, _)| key)
            .filter(|key| key.starts_with(REPLACED_PREFIX))
            .cloned()
            .collect()
    }

    pub fn lookup(app: &App, kind: Kind) -> Lookup {
        Lookup::new(kind, Self::key(app))
    }

    /// The routes that [`Self::lookup`] found.
    pub fn annotated_routes<'a>(app: &'a App, kind: Kind) -> &'a [(String, Value)] {
        app.looked_up(kind, &Self::key(app))
    }
}

fn key_for(service: &str) -> String {
    format!("{REPLACED_PREFIX}{service}")
}

/// Asks for the user's routes that may stay edited between releases under `binding`.
pub fn edited_routes(binding: &Binding) -> Vec<Lookup> {
    let others = Router::of_provider(binding.provider).edits_at_rest;
    let routes = binding
        .routes
        .iter()
        .filter_map(|route| existing::gateway_kind(route.kind));
    BTreeSet::from_iter(routes.chain(others))
        .into_iter()
        .map(|kind| Lookup::new(kind, key_for(&binding.service)))
        .collect()
}

/// A digest of the backends that serin wrote in a rule, by which the rule is found even if it has moved.
pub(crate) fn digest(backends: &[Value]) -> String {
    short_hash(&go_json(&backends.into()))
}
