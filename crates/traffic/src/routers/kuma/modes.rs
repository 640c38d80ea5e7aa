//! Whether a mesh routes by MeshServices. Kuma silently ignores a route of the other style.

use serde_json::Value;
use serin_api::Kind;

use super::global;
use crate::{App, Lookup};

pub(super) const MESH_KIND: Kind = global("Mesh", "meshes");

pub(super) const ALWAYS: &str = "always";
pub(super) const NEVER: &str = "never";

/// In the mode `ReachableBackends`, each caller chooses.
pub(super) fn keys(mesh: &Value) -> Vec<String> {
    match mesh["spec"]["meshServices"]["mode"].as_str() {
        None | Some("Disabled") => vec![NEVER.to_owned()],
        Some("Everywhere" | "Exclusive") => vec![ALWAYS.to_owned()],
        Some(_) => Vec::new(),
    }
}

pub(super) fn lookup(mode: &str) -> Lookup {
    Lookup::new(MESH_KIND, mode.to_owned())
}

pub(super) fn has(app: &App, mesh: &str, mode: &str) -> bool {
    app.looked_up(MESH_KIND, mode).iter().any(|(name, _)| name == mesh)
}
