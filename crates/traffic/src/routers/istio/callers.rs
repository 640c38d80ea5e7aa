//! Who follows a VirtualService, or one of its matches: gateways, the mesh, or both.

use serde_json::Value;
use serin_api::{Clause, Match, Part, items};

use crate::RoutedApp;

/// Stands for every sidecar and waypoint.
pub(super) const MESH: &str = "mesh";

fn gateways<'a>(app: &'a RoutedApp) -> &'a [String] {
    app.routing.service.gateways.as_deref().unwrap_or_default()
}

/// A delegate's callers are those of its root, which may be any.
pub(super) fn is_delegate(app: &RoutedApp) -> bool {
    app.routing.service.delegation == Some(true)
}

pub(super) fn serves_gateways(app: &RoutedApp) -> bool {
    is_delegate(app) || gateways(app).iter().any(|gateway| gateway != MESH)
}

/// Whether calls to the main Service itself follow the VirtualService.
pub(super) fn serves_mesh(app: &RoutedApp) -> bool {
    let gateways = gateways(app);
    !is_delegate(app) && (gateways.is_empty() || gateways.iter().any(|gateway| gateway == MESH))
}

/// The value of a field of `entry` that is not a string match, such as `port` or `gateways`.
pub(super) fn field<'a>(entry: &'a Match, name: &str) -> Option<&'a Value> {
    entry.clauses.iter().find_map(|clause| match &clause.part {
        Part::Other(field, value) if *field == name => Some(value),
        _ => None,
    })
}

/// Whether a caller in the mesh can match `entry`.
pub(super) fn admits_mesh(entry: &Match) -> bool {
    field(entry, "gateways").is_none_or(|gateways| items(gateways).any(|gateway| gateway == MESH))
}

/// Whether `clause` is about the calling pod.
pub(super) fn is_about_caller(clause: &Clause) -> bool {
    matches!(clause.part, Part::SourceLabel(_) | Part::Other("sourceNamespace", _))
}
