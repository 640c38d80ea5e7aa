//! Whether a mesh routes by MeshServices. Kuma silently ignores a route of the other style.

use serde_json::Value;
use serin_api::Kind;

use super::cluster_scoped;
use crate::{Lookup, RoutedApp};

pub(super) const MESH_KIND: Kind = cluster_scoped("Mesh", "meshes");

pub(super) const WITH_MESH_SERVICES: &str = "always";
pub(super) const WITHOUT_MESH_SERVICES: &str = "never";

/// In the mode `ReachableBackends`, each caller chooses.
pub(super) fn keys(mesh: &Value) -> Vec<String> {
    match mesh["spec"]["meshServices"]["mode"].as_str() {
        None | Some("Disabled") => vec![WITHOUT_MESH_SERVICES.to_owned()],
        Some("Everywhere" | "Exclusive") => vec![WITH_MESH_SERVICES.to_owned()],
        Some(_) => Vec::new(),
    }
}

pub(super) fn lookup(mode: &str) -> Lookup {
    Lookup::new(MESH_KIND, mode.to_owned())
}

pub(super) fn mesh_has_mode(app: &RoutedApp, mesh: &str, mode: &str) -> bool {
    app.looked_up(MESH_KIND, mode).iter().any(|(name, _)| name == mesh)
}
