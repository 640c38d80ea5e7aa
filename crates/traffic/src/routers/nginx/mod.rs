//! The NGINX ingress controller: a copy of the user's Ingress that leads to the candidate, steered by annotations.

mod pattern;

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};
use serin_api::{Capabilities, Clause, Field, Kind, Lag, Part, Routing, Side, SpecError, Split, Test};

use super::{Router, ingress, ingress_copy, overlap};
use crate::{Lookup, Object, RoutedApp, object::Body, ports};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        reads: &[Field::AUDIENCE],
        validate: |routing| audience_annotations(routing).map(drop),
        lag: Lag {
            route: SYNC_DELAY,
            endpoints: SYNC_DELAY,
            drain: Lag::WATCHING.drain.saturating_add(SYNC_DELAY),
            ..Lag::WATCHING
        },
        ..ingress::ROUTER.capabilities
    },
    lookups: |app| {
        app.sides()
            .iter()
            .map(|side| Lookup::new(Kind::INGRESS, overlap::backend_key(side)))
            .collect()
    },
    lookup_keys: &[ingress::BY_BACKEND],
    validate_references: |app| {
        [Side::Stable, Side::Candidate]
            .into_iter()
            .try_for_each(|side| spec(app, side).map(drop))
    },
    render,
    ..ingress_copy::ROUTER
};

/// The controller syncs at most 0.3 times a second, and each worker asks for the result once a second.
const SYNC_DELAY: Duration = Duration::from_secs(5);

const COOKIE: &str = "canary-by-cookie";
const HEADER: &str = "canary-by-header";
const VALUE: &str = "canary-by-header-value";
const PATTERN: &str = "canary-by-header-pattern";

/// The annotations that pick the audience. NGINX tries one header and then one cookie, and either is enough.
fn audience_annotations(routing: &Routing) -> Result<BTreeMap<&'static str, String>, SpecError> {
    if routing.audience_is_weighted {
        return Err(SpecError::invalid(
            "spec.analysis.match",
            "needs iterations: NGINX cannot weigh matching requests",
        ));
    }
    let refused =
        |clause: &Clause, problem: &str| SpecError::invalid(&clause.field, format!("provider nginx {problem}"));
    let mut annotations = BTreeMap::new();
    for entry in &routing.audience {
        let clause = match entry.clauses.as_slice() {
            [only] => only,
            [_, second, ..] => return Err(refused(second, "cannot require two conditions of one request")),
            [] => continue,
        };
        let (key, name, test) = match (&clause.part, &clause.test) {
            (Part::Header(header), Test::Exact(cookie)) if header == "cookie" && !cookie.is_empty() => {
                (COOKIE, cookie, None)
            }
            (Part::Header(name), Test::Exact(text)) if is_read_verbatim(text) => {
                (HEADER, name, Some((VALUE, text.clone())))
            }
            (Part::Header(name), test) => {
                let pattern = pattern::encode(&test.to_regex());
                let pattern = pattern.map_err(|what| refused(clause, &format!("cannot express {what}")))?;
                (HEADER, name, Some((PATTERN, pattern)))
            }
            _ => return Err(refused(clause, "cannot express this condition")),
        };
        if !is_read_verbatim(name) {
            let problem = format!("takes {name:?} as a name, in which it allows only letters, digits and -._~/:");
            return Err(refused(clause, &problem));
        }
        if annotations.insert(key, name.clone()).is_some() {
            return Err(refused(clause, "can match only one header and one cookie"));
        }
        annotations.extend(test);
    }
    Ok(annotations)
}

/// Whether the controller reads `text` from an annotation as it is, as a name or a header's value.
fn is_read_verbatim(text: &str) -> bool {
    let is_admitted = |byte: u8| byte.is_ascii_alphanumeric() || b" -._~/:".contains(&byte);
    !text.is_empty() && text.trim() == text && text.bytes().all(is_admitted)
}

/// The spec of a copy that leads to `side`.
fn spec(app: &RoutedApp, side: Side) -> Result<Value, String> {
    let mut spec = ingress_copy::spec(app, ingress::source(app)?);
    for path in ingress::path_lists(&mut spec).flatten() {
        ingress::redirect(app, path, side);
        let port = &mut path["backend"]["service"]["port"];
        *port = unshared_port(app, side, port)?;
    }
    Ok(spec)
}

/// `port` by its number or by its name, whichever no other Ingress uses for `side`.
///
/// The controller makes one upstream for each, from the oldest Ingress that has it. If that is the copy, the other
/// loses its path. If it is the other, the copy's weight is ignored.
fn unshared_port(app: &RoutedApp, side: Side, port: &Value) -> Result<Value, String> {
    let service = app.plan.binding.service_of(side);
    let others = app.looked_up(Kind::INGRESS, &overlap::backend_key(&service));
    let ingress_using = |port: &Value| {
        let uses_it =
            |other| ingress::backends(other).any(|backend| backend["name"] == service && backend["port"] == *port);
        others
            .iter()
            .find(|(name, other)| !ingress_copy::is_copy(app, name, other) && uses_it(other))
    };
    let Some((other_ingress, _)) = ingress_using(port) else {
        return Ok(port.clone());
    };

    let is_same_port = |entry: &Value| entry["port"] == port["number"] || entry["name"] == port["name"];
    let entry = ports::of_side(app, side)
        .into_iter()
        .find(is_same_port)
        .unwrap_or_default();
    let spellings = [("name", &entry["name"]), ("number", &entry["port"])];
    let mut spellings = spellings
        .into_iter()
        .filter(|(_, it)| !it.is_null())
        .map(|(field, it)| json!({field: it}));
    spellings.find(|spelling| ingress_using(spelling).is_none()).ok_or_else(|| {
        format!(
            "Ingress {other_ingress} leads to Service {service}, and ingress-nginx cannot share a backend with a canary; give that \
             port only by its number, or only by its name, in all Ingresses"
        )
    })
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    // While a copy leads to the candidate, the controller's affinity cookie keeps clients there at any weight, and once
    // it has no pods each request logs an error.
    let side = if split.exposes_candidate() {
        Side::Candidate
    } else {
        Side::Stable
    };
    if split == Split::HandedBack {
        return ingress_copy::absent(app);
    }
    let (Ok(source), Ok(spec)) = (ingress::source(app), spec(app, side)) else {
        return ingress_copy::absent(app);
    };
    let key = |name: &str| format!("{}/{name}", app.settings.nginx_prefix);
    let annotations = if matches!(split, Split::Matched(_)) {
        audience_annotations(app.routing).ok()
    } else {
        None
    };
    ingress_copy::render(app, Body::route(spec), |copy| {
        let mut copy = copy
            .with_metadata(ingress::inherited(source, |annotation| {
                annotation.contains(&key("canary"))
            }))
            .steered(key("canary"), "true")
            .steered(key("canary-weight"), split.share(Side::Candidate).to_string())
            .steered(key("canary-weight-total"), ());
        for name in [COOKIE, HEADER, VALUE, PATTERN] {
            copy = copy.steered(
                key(name),
                annotations
                    .as_ref()
                    .and_then(|annotations| annotations.get(name))
                    .cloned(),
            );
        }
        copy
    })
}
