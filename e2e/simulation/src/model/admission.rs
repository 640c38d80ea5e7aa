//! The API server's calls to serin's mutating webhook, under the registrations of `config/chart/templates/webhook.yaml`.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use serin_api::Kind;
use tokio::time::Instant;

use super::objects::{HTTP_ROUTE, count, items};
use crate::{processes::Process, world::World};

/// What becomes of a user's update.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Admission {
    /// No registration matches it.
    NotAsked,
    /// The webhook has answered.
    Reviewed,
    /// The webhook is down, and the failure policy is `Ignore`.
    Unreviewed,
    /// The webhook is down, and the failure policy is `Fail`.
    Refused,
}

impl World {
    /// Passes an update from `old` to `new` through the webhook, which may change `new`.
    pub fn admit(&mut self, kind: Kind, old: &Value, new: &mut Value) -> Admission {
        let is_held = old["metadata"]["labels"]["serin.dev/held"] == "true";
        let is_guarded = is_held && could_do_harm(kind, old, new);
        let is_asked = is_guarded || (is_held && changes_held_fields(kind, old, new)) || is_split_route(kind, old);
        if !self.app.holds_edits() || !is_asked {
            return Admission::NotAsked;
        }
        let is_up = self.processes.iter().any(Process::is_running) && self.webhook_down_until <= Instant::now();
        let admission = if is_up {
            *new = review(kind, old, new, self.now()).expect("no user here makes an edit that is denied");
            Admission::Reviewed
        } else if is_guarded && !self.app.webhook_fails_open {
            Admission::Refused
        } else {
            Admission::Unreviewed
        };
        self.coverage.count("updates by the webhook's answer", admission);
        if is_up {
            self.coverage.count_named("updates that were reviewed", kind.name);
        } else {
            self.note(|| format!("the webhook is down, so the update of a {} is {admission:?}", kind.name));
        }
        admission
    }
}

/// The conditions of the registrations `statefulsets` and `traffic`.
fn could_do_harm(kind: Kind, old: &Value, new: &Value) -> bool {
    let (was, is) = (&old["spec"], &new["spec"]);
    match kind {
        Kind::STATEFUL_SET => was["template"] != is["template"] || was["updateStrategy"] != is["updateStrategy"],
        Kind::DEPLOYMENT if old["metadata"]["annotations"]["serin.dev/paused-on"].is_string() => {
            let is_resumed = was["paused"] == true && is["paused"] != true;
            was["template"] != is["template"] || count(&is["replicas"]) < count(&was["replicas"]) || is_resumed
        }
        Kind::SERVICE => {
            let leads_elsewhere = |port: &Value| {
                let mut earlier = items(&was["ports"]).iter().filter(|it| it["port"] == port["port"]);
                earlier.any(|it| it["targetPort"] != port["targetPort"])
            };
            was["selector"] != is["selector"] || items(&is["ports"]).iter().any(leads_elsewhere)
        }
        _ => false,
    }
}

/// Those of `fields`. No user here changes the annotations that it also names.
fn changes_held_fields(kind: Kind, old: &Value, new: &Value) -> bool {
    let kinds = [
        Kind::DEPLOYMENT,
        Kind::DAEMON_SET,
        Kind::SERVICE,
        Kind::HPA,
        Kind::SCALED_OBJECT,
    ];
    kinds.contains(&kind) && old["spec"] != new["spec"]
}

/// Those of `routes`.
fn is_split_route(kind: Kind, old: &Value) -> bool {
    let mut annotations = old["metadata"]["annotations"].as_object().into_iter().flatten();
    kind == HTTP_ROUTE && annotations.any(|(key, _)| key.starts_with("serin.dev/was-"))
}

/// What is stored when a user updates `old` to `new`, or why the webhook denies that.
fn review(kind: Kind, old: &Value, new: &Value, now: Timestamp) -> Result<Value, String> {
    let review = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {
        "uid": "1",
        "operation": "UPDATE",
        "userInfo": {},
        "kind": {"group": kind.group, "version": kind.version, "kind": kind.name},
        "resource": {"group": kind.group, "version": kind.version, "resource": kind.plural},
        "oldObject": old,
        "object": new,
    }});
    let answer = serin::in_process::admit(review.to_string().as_bytes(), now).expect("the review is well formed");
    let response = &answer["response"];
    if response["allowed"] != true {
        return Err(response["status"]["message"].to_string());
    }
    let mut admitted = new.clone();
    if let Some(patch) = Option::<Vec<u8>>::deserialize(&response["patch"]).unwrap() {
        let patch: json_patch::Patch = serde_json::from_slice(&patch).unwrap();
        json_patch::patch(&mut admitted, &patch).expect("the webhook's patch applies");
    }
    Ok(admitted)
}
