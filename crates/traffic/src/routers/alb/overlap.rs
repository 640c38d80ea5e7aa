//! Moving a load balancer between the main Service's target group and those of the sides.
//!
//! The controller changes a rule before it registers the pods of a new group, and deletes an old group in the same run.
//! So a group joins the action with no weight until its pods are known, and leaves it only once the rule has let go.

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::Lag;

/// The groups that get the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Serving {
    Main,
    Sides,
}

/// The groups that an action has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Groups {
    Only(Serving),
    Both {
        serving: Serving,
        /// Whether the others have served, and so have their pods. If not, those are being registered.
        others_have_pods: bool,
        until: Timestamp,
    },
}

impl Groups {
    /// The step to be at `now`, on the way from here to having only the `wanted` groups.
    pub fn towards(self, wanted: Serving, now: Timestamp, lag: Lag) -> Self {
        let after = |span| now.checked_add(span).unwrap_or(now);
        let switched = Self::Both { serving: wanted, others_have_pods: true, until: after(lag.route) };
        match self {
            Self::Only(serving) if serving == wanted => self,
            Self::Only(serving) => Self::Both { serving, others_have_pods: false, until: after(lag.endpoints) },
            Self::Both { serving, others_have_pods, until } => match (serving == wanted, others_have_pods) {
                (true, true) | (false, false) if now < until => self,
                (true, _) => Self::Only(wanted),
                (false, _) => switched,
            },
        }
    }

    pub fn until(self) -> Option<Timestamp> {
        if let Self::Both { until, .. } = self { Some(until) } else { None }
    }

    /// What the Ingress keeps of an overlap. This is a stored format.
    pub fn written(self) -> Option<Value> {
        let Self::Both { serving, others_have_pods, until } = self else { return None };
        Some(json!({"mainServes": serving == Serving::Main, "switched": others_have_pods, "until": until}))
    }

    pub fn read(stored: &Value) -> Option<Self> {
        Some(Self::Both {
            serving: if stored["mainServes"].as_bool()? { Serving::Main } else { Serving::Sides },
            others_have_pods: stored["switched"].as_bool()?,
            until: stored["until"].as_str()?.parse().ok()?,
        })
    }
}
