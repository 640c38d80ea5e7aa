//! A split as an ordered list of lanes: the form that all routers share, before each renders its own objects.

use serde_json::Value;
use serin_api::{Affinity, Clause, Match, Percent, Side, Split};

use crate::{Cookies, RoutedApp};

/// Some requests, and where they go. A request takes the first lane that it matches.
#[derive(Clone, Debug)]
pub(crate) struct Lane {
    /// Alternatives, at least one.
    pub matches: Vec<Match>,
    pub backends: Vec<Backend>,
    /// Whether the candidate gets copies.
    pub mirrored: bool,
    /// A `Set-Cookie` for every response.
    pub cookie: Option<String>,
}

/// A Service, and its share of a lane.
#[derive(Clone, Debug)]
pub(crate) struct Backend {
    pub service: String,
    pub port: u64,
    pub weight: Percent,
    /// A `Set-Cookie` for its responses.
    pub cookie: Option<String>,
}

impl RoutedApp<'_> {
    /// The stable side and then the candidate, or the main Service alone once that has been handed back.
    pub(crate) fn backends(&self, split: Split) -> Vec<Backend> {
        let backend = |service, port, weight| Backend {
            service,
            port,
            weight,
            cookie: None,
        };
        if split == Split::HandedBack {
            return vec![backend(
                self.main().to_owned(),
                crate::ports::after_hand_back(self).unwrap_or(self.port()),
                Percent::ALL,
            )];
        }
        let of_side =
            |(side, weight): (Side, &Percent)| backend(self.plan.binding.service_of(side), self.port(), *weight);
        split.weights().iter().map(of_side).collect()
    }

    pub(crate) fn lanes(&self, split: Split) -> Vec<Lane> {
        let routing = self.routing;
        let mut default_lane = self.lane(routing.requests.clone(), split);
        default_lane.mirrored = split == Split::Mirrored;
        if split == Split::HandedBack {
            return vec![default_lane];
        }
        if !routing.audience.is_empty() {
            let within = if let Split::Matched(weight) = split {
                Split::Weighted(weight)
            } else {
                split
            };
            if split.share(Side::Candidate) == Percent::NONE {
                default_lane.backends.truncate(1);
            }
            return vec![self.lane(routing.audience.clone(), within), default_lane];
        }
        let Some(affinity) = &routing.affinity else {
            return vec![default_lane];
        };
        let mut lanes = Vec::new();
        match self.cookies {
            Cookies::None => {}
            Cookies::Pin(run) => {
                for (side, at, all) in [(Side::Candidate, 1, Percent::ALL), (Side::Stable, 0, Percent::NONE)] {
                    let Some(cookie) = affinity.cookie(self.owner, run, side) else {
                        continue;
                    };
                    lanes.push(self.lane(self.requests_with(&cookie), Split::Weighted(all)));
                    default_lane.backends[at].cookie = Some(affinity.setting(&cookie, side));
                }
            }
            Cookies::Expire(run) => {
                lanes.extend(affinity.cookie(self.owner, run, Side::Candidate).map(|cookie| Lane {
                    matches: self.requests_with(&cookie),
                    cookie: Some(affinity.expiry(&cookie)),
                    ..default_lane.clone()
                }))
            }
        }
        lanes.push(default_lane);
        lanes
    }

    fn lane(&self, matches: Vec<Match>, split: Split) -> Lane {
        Lane {
            matches,
            backends: self.backends(split),
            mirrored: false,
            cookie: None,
        }
    }

    fn requests_with(&self, cookie: &str) -> Vec<Match> {
        let requests = self.routing.requests.iter().cloned();
        requests
            .filter_map(|request| request.and([Affinity::clause(cookie)]).ok())
            .collect()
    }
}

/// One condition of a match, in a router's schema.
pub(crate) enum RenderedClause {
    /// The value of a field of the match.
    Field(&'static str, Value),
    /// One more item in a list in the match.
    Item(&'static str, Value),
    /// One more entry in a map in the match.
    Entry(&'static str, String, Value),
}

/// `rendered` with each condition of `entry` added. `None` if the router cannot translate one, since to leave it out
/// would widen the match. Validation rejects such a plan earlier.
pub(crate) fn render_match(
    entry: &Match,
    mut rendered: Value,
    translate: fn(&Clause) -> Option<RenderedClause>,
) -> Option<Value> {
    for clause in &entry.clauses {
        match translate(clause)? {
            RenderedClause::Field(key, value) => rendered[key] = value,
            RenderedClause::Entry(key, name, value) => rendered[key][name] = value,
            RenderedClause::Item(key, value) => {
                rendered[key] = serin_api::items(&rendered[key]).cloned().chain([value]).collect()
            }
        }
    }
    Some(rendered)
}
