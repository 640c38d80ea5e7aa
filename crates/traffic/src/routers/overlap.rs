//! Moving a cloud's load balancer between the main Service's target group and those of the sides.
//!
//! Its controller changes a rule before it registers the pods of a new group, and deletes an old group in the same run.
//! So a group joins a rule with no weight until its pods are known, and leaves it only once the rule has let go.

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{Lag, Split};

use super::existing::Replaced;
use crate::App;

/// In the record on a route: the step that it is at.
const OVERLAP: &str = "overlap";

/// The groups that get the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Serving {
    Main,
    Sides,
}

/// The groups that a rule has.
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
    /// The groups that `route` is to have now, on the way to only the `wanted` ones.
    pub fn next(app: &App, route: &Value, names_sides: bool, wanted: Serving) -> Self {
        // A rule that names a Service which does not exist may fail the whole load balancer.
        let exist = [&app.services.main, &app.services.stable, &app.services.candidate].iter().all(|it| it.is_some());
        let Some(now) = app.now.filter(|_| exist) else { return Self::Only(wanted) };
        let live = match names_sides {
            true => Replaced::of(app, route).0.get(OVERLAP).and_then(Self::read).unwrap_or(Self::Only(Serving::Sides)),
            false => Self::Only(Serving::Main),
        };
        live.towards(wanted, now, app.lag())
    }

    fn towards(self, wanted: Serving, now: Timestamp, lag: Lag) -> Self {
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

    /// The split between the sides. While a hand-back waits, the candidate's group leads to the same pods.
    pub fn split_of_sides(self, split: Split) -> Split {
        if split == Split::HandedBack && self.until().is_some() { Split::Evacuated } else { split }
    }

    /// This is a stored format.
    pub fn note_in(self, record: &mut Replaced) {
        record.0.remove(OVERLAP);
        if let Self::Both { serving, others_have_pods, until } = self {
            let step = json!({"mainServes": serving == Serving::Main, "switched": others_have_pods, "until": until});
            record.0.insert(OVERLAP.to_owned(), step);
        }
    }

    fn read(stored: &Value) -> Option<Self> {
        Some(Self::Both {
            serving: if stored["mainServes"].as_bool()? { Serving::Main } else { Serving::Sides },
            others_have_pods: stored["switched"].as_bool()?,
            until: stored["until"].as_str()?.parse().ok()?,
        })
    }
}
