//! KEDA's `paused-replicas`, which both serin and the user set on the user's ScaledObject.
//!
//! serin's value steers the target. The user's is saved beside it, in a stored format, and steers the primary.

use serde_json::{Value, json};

use super::Steer;

pub(super) const PAUSED_REPLICAS: &str = "autoscaling.keda.sh/paused-replicas";
pub(super) const SAVED_PAUSE: &str = "serin.dev/held-pause";

/// The user's own pause.
pub(super) struct UsersPause {
    count: Value,
    /// Whether it is copied to the primary's ScaledObject. A pause that was saved without this flag may be long out of
    /// date, so it is only restored on the user's ScaledObject.
    is_copied: bool,
}

impl UsersPause {
    /// Reads it from a ScaledObject's `annotations`. If the live value is not the one that serin set, the user has
    /// edited it, and it replaces the saved one.
    pub fn of(annotations: &Value) -> Option<Self> {
        let saved: Value = annotations[SAVED_PAUSE]
            .as_str()
            .and_then(|it| serde_json::from_str(it).ok())
            .unwrap_or_default();
        let live = &annotations[PAUSED_REPLICAS];
        let pause = if !saved.is_null() && *live == saved["held"] {
            Self {
                count: saved["user"].clone(),
                is_copied: saved["copied"] == true,
            }
        } else {
            // Applying the saved pause again does not change whether it reaches the primary.
            Self {
                count: live.clone(),
                is_copied: *live != saved["user"] || saved["copied"] == true,
            }
        };
        // A pause at zero is ours or Flagger's, and would keep the application down.
        Some(pause).filter(|pause| pause.count.is_string() && pause.count != "0")
    }

    /// The size that it holds the primary at.
    pub fn primary_size(&self) -> Option<u32> {
        if self.is_copied {
            self.count.as_str()?.parse().ok()
        } else {
            None
        }
    }
}

/// Sets the pause in a ScaledObject's `annotations`, and says whether serin now holds it.
pub(super) fn steer(annotations: &mut Value, steer: Steer) -> bool {
    let users = UsersPause::of(annotations);
    let is_primary_paused = users.as_ref().and_then(UsersPause::primary_size).is_some();
    let users_count = users.as_ref().map(|users| users.count.clone());
    let value = match steer {
        Steer::Idle => json!("0"),
        // The annotation stays, or the user could not remove it during a release.
        Steer::Between(at_least, at_most) if is_primary_paused => {
            json!(at_least.min(at_most.unwrap_or(at_least)).to_string())
        }
        Steer::Between(..) => Value::Null,
        Steer::RestoreButKeepPause => users_count.unwrap_or_else(|| annotations[PAUSED_REPLICAS].clone()),
        Steer::RestoreAll => users_count.unwrap_or_default(),
    };
    let saved = match (users, steer) {
        (Some(users), Steer::Idle | Steer::Between(..)) => {
            let mut saved = json!({"user": users.count, "held": value});
            if users.is_copied {
                saved["copied"] = json!(true);
            }
            Some(saved.to_string())
        }
        _ => None,
    };
    let is_held = steer == Steer::Idle || saved.is_some();
    annotations[PAUSED_REPLICAS] = value;
    annotations[SAVED_PAUSE] = json!(saved);
    is_held
}
