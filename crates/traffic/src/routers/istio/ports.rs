//! Which port of a side a route leads to.
//!
//! A destination with no port gets the Service's only one, or else the number of the listener that the request came to.
//! In the mesh that is the port which was called. On a gateway it is the gateway's own, which the Service may lack.

use serde_json::{Value, json};
use serin_api::{Clause, Match, Part, Side, Test};

use super::callers::{MESH, admits_mesh, field, is_about_caller, serves_gateways, serves_mesh};
use crate::{RoutedApp, lanes::Lane, ports};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Port {
    /// `service.port`.
    Main,
    /// The one that was called.
    Called,
}

impl Port {
    pub fn destination(self, host: &str, main: u64) -> Value {
        json!({"host": host, "port": (self == Self::Main).then(|| json!({"number": main}))})
    }
}

/// The routes for `lane`. Where gateways and the mesh share it, the mesh's calls to other ports get a route before it.
pub(super) fn by_port(app: &RoutedApp, lane: Lane) -> Vec<(Lane, Port)> {
    if !serves_gateways(app) || !may_have_several(app) {
        return vec![(lane, Port::Called)];
    }
    let others = if serves_mesh(app) {
        other_ports(app, &lane)
    } else {
        Vec::new()
    };
    let to_each = |entry| others.iter().filter_map(move |port| from_mesh_to(entry, *port));
    let matches = Vec::from_iter(lane.matches.iter().flat_map(to_each));
    if matches.is_empty() {
        return vec![(lane, Port::Main)];
    }
    vec![
        (
            Lane {
                matches,
                ..lane.clone()
            },
            Port::Called,
        ),
        (lane, Port::Main),
    ]
}

/// Under `portDiscovery`, any revision may add a port.
fn may_have_several(app: &RoutedApp) -> bool {
    let has_several = |side| ports::of_side(app, side).len() > 1;
    app.plan.service.port_discovery || has_several(Side::Stable) || has_several(Side::Candidate)
}

/// The TCP ports of the main Service, but for the one that `lane` leads to.
fn other_ports(app: &RoutedApp, lane: &Lane) -> Vec<u64> {
    let ports = ports::of_main(app, None);
    let numbers = ports
        .iter()
        .filter(|port| ports::protocol(port) == "TCP")
        .filter_map(|port| port["port"].as_u64());
    numbers
        .filter(|number| lane.backends.iter().all(|backend| backend.port != *number))
        .collect()
}

/// `entry`, narrowed to the mesh's calls to `port`, if it has any.
fn from_mesh_to(entry: &Match, port: u64) -> Option<Match> {
    if !admits_mesh(entry) || field(entry, "port").is_some_and(|asked| *asked != port) {
        return None;
    }
    let clause = |name, value| Clause {
        field: String::new(),
        part: Part::Other(name, value),
        test: Test::Present,
    };
    let mut narrowed = entry.clone();
    narrowed
        .clauses
        .retain(|clause| !matches!(clause.part, Part::Other("gateways" | "port", _)));
    narrowed.clauses.push(clause("port", json!(port)));
    // Istio stops testing the caller once a match names gateways, so adding them would widen such a match.
    if field(entry, "gateways").is_some() || !entry.clauses.iter().any(is_about_caller) {
        narrowed.clauses.push(clause("gateways", json!([MESH])));
    }
    Some(narrowed)
}
