//! Skipper: a copy of the user's Ingress with a path for each side, which outranks the user's while it has a share.

mod eskip;
mod rank;

use std::time::Duration;

use serde_json::Value;
use serin_api::{Capabilities, Kind, Lag, Percent, Side, Split};

use super::{Router, hosts, ingress, ingress_copy};
use crate::{Lookup, Object, RoutedApp, object::Body};

pub(super) const ROUTER: Router = Router {
    capabilities: Capabilities {
        lag: Lag {
            route: POLL_DELAY,
            endpoints: POLL_DELAY,
            drain: Lag::WATCHING.drain.saturating_add(POLL_DELAY),
            ..Lag::WATCHING
        },
        ..ingress::ROUTER.capabilities
    },
    lookups,
    lookup_keys: &[
        (Kind::INGRESS, |ingress| {
            hosts::keys(ingress_copy::paths(ingress).map(|(host, _)| host))
        }),
        (ROUTE_GROUP, |group| {
            hosts::keys(rank::hosts_of_group(group).into_iter())
        }),
    ],
    validate_references: |app| rank::leading_predicate(app, source(app)?).map(drop),
    render,
    ..ingress_copy::ROUTER
};

const ROUTE_GROUP: Kind = Kind::mesh("zalando.org", "v1", "RouteGroup", "routegroups");

/// Skipper lists the cluster's objects three seconds after it last did, which takes a moment more.
const POLL_DELAY: Duration = Duration::from_secs(4);

const WEIGHTS: &str = "zalando.org/backend-weights";
const PREDICATE: &str = "zalando.org/skipper-predicate";
const ROUTES: &str = "zalando.org/skipper-routes";
const NEVER_MATCH: &str = "False()";

fn lookups(app: &RoutedApp) -> Vec<Lookup> {
    let paths = ingress::source(app).into_iter().flat_map(ingress_copy::paths);
    let ours = Vec::from_iter(
        paths
            .filter(|(_, path)| ingress::leads_to_main(app, path))
            .map(|(host, _)| host),
    );
    [Kind::INGRESS, ROUTE_GROUP]
        .into_iter()
        .flat_map(|kind| hosts::lookups(kind, ours.iter().copied()))
        .collect()
}

/// The copy's weights are the two sides', so another backend on one of their paths would get nothing.
fn source<'a>(app: &'a RoutedApp) -> Result<&'a Value, String> {
    let source = ingress::source(app)?;
    let (ours, others): (Vec<_>, Vec<_>) =
        ingress_copy::paths(source).partition(|(_, path)| ingress::leads_to_main(app, path));
    if ours
        .iter()
        .any(|(host, path)| others.iter().any(|it| it.0 == *host && it.1["path"] == path["path"]))
    {
        return Err(format!(
            "Ingress {} shares a path of Service {} with another backend",
            ingress::name(app),
            app.main()
        ));
    }
    Ok(source)
}

fn render(app: &RoutedApp, split: Split) -> Vec<Object> {
    let source = match source(app) {
        Ok(source) if split != Split::HandedBack => source,
        _ => return ingress_copy::absent(app),
    };
    let mut spec = ingress_copy::spec(app, source);
    for paths in ingress::path_lists(&mut spec) {
        let mut candidate_paths = paths.clone();
        paths
            .iter_mut()
            .for_each(|path| ingress::redirect(app, path, Side::Stable));
        candidate_paths
            .iter_mut()
            .for_each(|path| ingress::redirect(app, path, Side::Candidate));
        paths.extend(candidate_paths);
    }
    let weights: Value = app
        .backends(split)
        .into_iter()
        .map(|backend| (backend.service, backend.weight.get()))
        .collect();

    let has_share = split.share(Side::Candidate) > Percent::NONE;
    let leading_predicate = if has_share {
        rank::leading_predicate(app, source).ok()
    } else {
        None
    };
    let leading_predicate = leading_predicate.unwrap_or(NEVER_MATCH.to_owned());
    let predicate = match source["metadata"]["annotations"][PREDICATE].as_str().map(str::trim) {
        None | Some("" | "*") => leading_predicate,
        Some(users) => format!("{leading_predicate} && {users}"),
    };
    ingress_copy::render(app, Body::route(spec), |copy| {
        copy.with_metadata(ingress::inherited(source, |annotation| {
            [WEIGHTS, PREDICATE, ROUTES].contains(&annotation)
        }))
        .steered(WEIGHTS, serin_api::go_json(&weights))
        .steered(PREDICATE, predicate)
    })
}
