//! What every Canary, and every command, depends on.

use serde_json::json;
use serin_api::{Kind, crd, without_nulls};

use super::Diagnostic;
use crate::{
    cluster::Cluster,
    error::{Error, Result},
    output::Level,
};

const ACCESS_REVIEW: Kind = Kind::cluster_scoped(
    "authorization.k8s.io",
    "SelfSubjectAccessReview",
    "selfsubjectaccessreviews",
);

/// Each verb and kind, with the commands that need that permission.
const REQUIRED_PERMISSIONS: [(&str, Kind, &str); 13] = [
    ("get", crd::CANARY, "every command"),
    ("watch", crd::CANARY, "dashboard"),
    (
        "patch",
        crd::CANARY,
        "requests, suspend, resume, undo, eject and doctor",
    ),
    ("delete", crd::CANARY, "eject"),
    ("get", Kind::DEPLOYMENT, "get, status and init"),
    ("patch", Kind::DEPLOYMENT, "undo, restart and eject"),
    ("list", Kind::CONTROLLER_REVISION, "get, history, undo and eject"),
    ("list", Kind::EVENT, "dashboard"),
    ("patch", Kind::CONFIG_MAP, "undo"),
    ("patch", Kind::SECRET, "undo --restore-secrets"),
    ("list", Kind::POD, "logs"),
    ("get", crd::ROLLOUT, "rollout/NAME"),
    ("create", crd::FREEZE, "freeze"),
];

pub(super) async fn crds(cluster: &Cluster, of: Kind) -> Result<Diagnostic> {
    let served = cluster
        .read(&format!("/openapi/v3/apis/{}", of.group), of.version)
        .await;
    let (level, message) = match served.as_ref().map(|served| crd::MissingFields::in_served(of, served)) {
        Ok(None) => (Level::Ok, "installed, with every field of this version".into()),
        Ok(Some(gaps)) => (
            if gaps.affects_status() {
                Level::Error
            } else {
                Level::Warning
            },
            format!("{gaps}; run `{}`", crd::APPLY),
        ),
        Err(Error::Missing(_)) => (Level::Error, format!("not installed; run `{}`", crd::APPLY)),
        Err(error) => return Err(error.clone()),
    };
    Ok(Diagnostic::new(level, format_args!("CRDs of {}", of.group), message))
}

/// Checks the user's permissions. The operator checks its own when it starts, and blocks a Canary for which it lacks
/// one.
pub(super) async fn permissions(cluster: &Cluster) -> Result<Vec<Diagnostic>> {
    let mut diagnostics = Vec::new();
    for (verb, kind, commands) in REQUIRED_PERMISSIONS {
        let asked = json!({"namespace": cluster.namespace, "group": kind.group, "resource": kind.plural, "verb": verb});
        let review = without_nulls(&json!({"spec": {"resourceAttributes": asked}}));
        if cluster.create(ACCESS_REVIEW, &review).await?["status"]["allowed"] != true {
            let message = format!("you may not {verb} {}, which is needed for {commands}", kind.resource());
            diagnostics.push(Diagnostic::new(Level::Warning, "permissions", message));
        }
    }
    if diagnostics.is_empty() {
        diagnostics.push(Diagnostic::new(Level::Ok, "permissions", "yours allow every command"));
    }
    Ok(diagnostics)
}
