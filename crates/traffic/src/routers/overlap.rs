//! Moving a cloud's load balancer between the main Service's target group and those of the sides.
//!
//! Its controller changes a rule before it registers the pods of a new group, and deletes an old group in the same run.
//! So a target group joins a rule with no weight until its pods are registered, and leaves only once the rule has
//! stopped sending it traffic.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::PerSide;
use serin_api::{Kind, Lag, Side, Split};

use crate::{RoutedApp, app::IGNORED, replaced::ReplacedAnnotation, services};

/// A key in a route's [`ReplacedAnnotation`]: how far its overlap has got.
const OVERLAP: &str = "overlap";

/// The target groups that get the traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ServingGroups {
    Main,
    Sides,
}

/// The target groups that a rule has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TargetGroups {
    Only(ServingGroups),
    Both {
        serving: ServingGroups,
        /// Whether the others have served, and so have their pods. If not, those are being registered.
        others_have_pods: bool,
        until: Timestamp,
        /// How much longer the step lasts while the router reports that it has not applied it.
        grace: Duration,
    },
}

/// Where a route is to lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RouteGoal {
    /// To the sides, or in a hand-back to the target.
    Split(Split),
    /// To the main Service, while the Canary goes on at this split.
    Main(Split),
}

/// What a route has now.
#[derive(Clone, Copy)]
pub(super) struct LiveRoute<'a> {
    pub route: &'a Value,
    pub names_sides: bool,
    pub is_applied: bool,
}

impl RouteGoal {
    fn serving(self) -> ServingGroups {
        if matches!(self, Self::Split(split) if split != Split::HandedBack) {
            ServingGroups::Sides
        } else {
            ServingGroups::Main
        }
    }

    /// The split between the sides. While a hand-back waits, the candidate's group leads to the same pods.
    pub fn split_at(self, groups: TargetGroups) -> Split {
        let (Self::Split(split) | Self::Main(split)) = self;
        match groups {
            TargetGroups::Only(ServingGroups::Main) => Split::HandedBack,
            _ if split == Split::HandedBack => Split::Evacuated,
            _ => split,
        }
    }

    /// Whether the main Service has pods that may serve in the meantime. If not, an overlap would prolong an outage.
    fn can_wait(self, app: &RoutedApp) -> bool {
        let PerSide { stable, candidate } = app.has_pods;
        if matches!(self, Self::Split(Split::HandedBack) | Self::Main(Split::HandedBack)) {
            return candidate;
        }
        if services::selected_side(app) == Side::Stable {
            stable
        } else {
            candidate && app.is_adopting
        }
    }
}

/// The key under which a route that leads to `service` is looked up.
pub(super) fn backend_key(service: &str) -> String {
    format!("service/{service}")
}

/// Whether the main Service still selects the user's pods, so that a new Canary can be blocked before it switches them.
pub(super) fn would_switch_main_selector(app: &RoutedApp) -> bool {
    app.is_new() && app.services.main.is_some()
}

/// Refuses a new Canary for a route that stays on the main Service's own target group, whose pods are all replaced at
/// once when that Service's selector moves.
pub(super) fn refuse_route_without_overlap(
    app: &RoutedApp,
    kind: Kind,
    name: &str,
    remedy: &str,
) -> Result<(), String> {
    let entry = format!("{}/{name}", kind.name);
    if app.ignores(&entry) {
        return Ok(());
    }
    Err(format!(
        "{} {name} has a backend on Service {} that this Canary would not move, and its load balancer would drop requests \
         while it registers the primary's pods; {remedy}, or accept that by adding {entry} to the annotation {IGNORED}",
        kind.name,
        app.main()
    ))
}

/// `replaced` without the time at which its step ends.
pub(crate) fn without_time(ReplacedAnnotation(mut replaced): ReplacedAnnotation) -> Value {
    replaced
        .get_mut(OVERLAP)
        .and_then(Value::as_object_mut)
        .and_then(|step| step.remove("until"));
    replaced.into()
}

impl TargetGroups {
    /// The target groups that a route is to have now, on its way to `goal`.
    pub fn next(app: &RoutedApp, live: LiveRoute, goal: RouteGoal) -> Self {
        let replaced = ReplacedAnnotation::of(app, live.route);
        let wanted = goal.serving();
        // A rule that names a Service which does not exist may fail the whole load balancer.
        let services = [&app.services.main, &app.services.stable, &app.services.candidate];
        let exist = !app.has_services() || services.iter().all(|service| service.is_some());
        // Someone has just reset the route. The sides' target groups are still there, if it is repaired at once.
        let is_reset = !live.names_sides && !replaced.0.is_empty();
        let can_overlap = exist && !is_reset && goal.can_wait(app);
        let now = match app.now {
            Some(now) if can_overlap => now,
            _ => return Self::Only(wanted),
        };

        let grace = if live.is_applied {
            Duration::ZERO
        } else {
            app.plan.rules.deadline
        };
        let stored = replaced.0.get(OVERLAP).and_then(|step| Self::read(step, grace));
        let settled = Self::Only(if live.names_sides {
            ServingGroups::Sides
        } else {
            ServingGroups::Main
        });
        stored.unwrap_or(settled).towards(wanted, now, app.lag())
    }

    fn towards(self, wanted: ServingGroups, now: Timestamp, lag: Lag) -> Self {
        let step = |serving, others_have_pods, span| {
            let until = now.checked_add(span).unwrap_or(now);
            Self::Both {
                serving,
                others_have_pods,
                until,
                grace: Duration::ZERO,
            }
        };
        match self {
            Self::Only(serving) if serving == wanted => self,
            Self::Only(serving) => step(serving, false, lag.endpoints),
            Self::Both {
                serving,
                others_have_pods,
                ..
            } => match (serving == wanted, others_have_pods) {
                (true, true) | (false, false) if Some(now) < self.until() => self,
                (true, _) => Self::Only(wanted),
                (false, _) => step(wanted, true, lag.route),
            },
        }
    }

    /// When this step is over, unless it is the last.
    pub fn until(self) -> Option<Timestamp> {
        let Self::Both { until, grace, .. } = self else {
            return None;
        };
        Some(until.checked_add(grace).unwrap_or(until))
    }

    /// Writes the current step into `replaced`. This is a stored format.
    pub fn annotate(self, replaced: &mut ReplacedAnnotation) {
        replaced.0.remove(OVERLAP);
        if let Self::Both {
            serving,
            others_have_pods,
            until,
            ..
        } = self
        {
            let step =
                json!({"mainServes": serving == ServingGroups::Main, "switched": others_have_pods, "until": until});
            replaced.0.insert(OVERLAP.to_owned(), step);
        }
    }

    fn read(stored: &Value, grace: Duration) -> Option<Self> {
        Some(Self::Both {
            serving: if stored["mainServes"].as_bool()? {
                ServingGroups::Main
            } else {
                ServingGroups::Sides
            },
            others_have_pods: stored["switched"].as_bool()?,
            until: stored["until"].as_str()?.parse().ok()?,
            grace,
        })
    }
}
