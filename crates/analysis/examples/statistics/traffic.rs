//! Made-up traffic, as Prometheus would have scraped it.

use rand::{RngExt, rngs::Xoshiro256PlusPlus as Random};
use rand_distr::{Distribution, Geometric, Poisson, StandardNormal};
use serin_analysis::compare::Counts;
use serin_api::Builtin;

pub const ERROR_RATE: f64 = 0.001;
/// Latency is log-normal, which puts the 99th percentile at 320ms.
const MEDIAN_MILLIS: f64 = 100.0;
const SIGMA: f64 = 0.5;
/// The default buckets of Prometheus's clients, in milliseconds.
const EDGES: [f64; 12] = [
    5.,
    10.,
    25.,
    50.,
    100.,
    250.,
    500.,
    1000.,
    2500.,
    5000.,
    10_000.,
    f64::INFINITY,
];
/// Longer than any release.
const SIMULATED_SECONDS: f64 = 3600.0;
/// A cold canary starts twice as slow, and recovers evenly over so many seconds.
const COLD_SECONDS: f64 = 180.0;
/// The simulation's time step, in seconds.
const TICK: f64 = 5.0;

/// Incidents that the canary does not cause.
#[derive(Clone, Copy, PartialEq)]
pub enum Noise {
    None,
    /// For 10 seconds, every 2 minutes on average, 5% more requests fail and all take twice as long.
    SharedBursts,
    /// The same, with each side scraped at its own moments, as sidecars are.
    SharedBurstsScrapedApart,
    /// The same, but each side has bursts of its own, as often as the other however little traffic it has.
    OwnBursts,
    /// One request in 5,000 takes a cluster with it on its side: 10 on average, which fail and take over a second.
    Clusters,
    /// For 2 minutes, 30% more requests fail and all take five times as long. The sides are scraped apart.
    Outage,
}

/// The traffic, noise and canary of one simulated release.
#[derive(Clone, Copy)]
pub struct Conditions {
    pub requests_per_second: f64,
    /// The seconds between two scrapes.
    pub scrape: f64,
    pub noise: Noise,
    /// The primary's own error rate.
    pub usual_errors: f64,
    /// The canary's.
    pub errors: f64,
    /// How many times as long the canary takes.
    pub slowness: f64,
    pub is_cold: bool,
    /// On each side.
    pub pods: u32,
    /// The standard deviation of the logarithm of a pod's speed.
    pub spread: f64,
}

/// One side's requests between two scrapes. Outcomes and durations are drawn independently, since they are judged
/// separately.
struct Scrape {
    scraped_at: f64,
    succeeded: f64,
    failed: f64,
    /// The requests within each of [`EDGES`].
    within: [f64; EDGES.len()],
}

/// One side of a release. Times are in seconds from its first traffic.
pub struct SimulatedSide {
    conditions: Conditions,
    is_canary: bool,
    /// How many times as long as the mean each pod takes.
    pods: Vec<f64>,
    /// The share of requests in each bucket, outside an incident and in one, once it is warm.
    warm: [[f64; EDGES.len()]; 2],
    /// When each incident starts and ends.
    incidents: Vec<(f64, f64)>,
    scrapes: Vec<Scrape>,
    next_scrape: f64,
}

/// The canary and the primary.
pub fn sides(conditions: Conditions, random: &mut Random) -> [SimulatedSide; 2] {
    let (shared, phase) = (
        incidents(conditions.noise, random),
        random.random_range(0.0..conditions.scrape),
    );
    [true, false].map(|is_canary| {
        let is_scraped_separately = matches!(conditions.noise, Noise::SharedBurstsScrapedApart | Noise::Outage);
        let slowness = if is_canary { conditions.slowness } else { 1.0 };
        let pod = |_| slowness * (conditions.spread * Distribution::<f64>::sample(&StandardNormal, random)).exp();
        let pods = Vec::from_iter((0..conditions.pods).map(pod));
        SimulatedSide {
            conditions,
            is_canary,
            warm: [1.0, incident_effect(conditions.noise).1].map(|slowdown| shares(&pods, slowdown)),
            pods,
            incidents: if conditions.noise == Noise::OwnBursts {
                incidents(conditions.noise, random)
            } else {
                shared.clone()
            },
            scrapes: Vec::new(),
            next_scrape: if is_scraped_separately {
                random.random_range(0.0..conditions.scrape)
            } else {
                phase
            },
        }
    })
}

impl SimulatedSide {
    /// Takes the scrapes that are due by `now`. `weight` gives the canary's share at any time until then.
    pub fn run_until(&mut self, now: f64, weight: &impl Fn(f64) -> f64, random: &mut Random) {
        while self.next_scrape <= now {
            let scrape = self.scrape(self.next_scrape, weight, random);
            self.scrapes.push(scrape);
            self.next_scrape += self.conditions.scrape;
        }
    }

    fn scrape(&self, scraped_at: f64, weight: &impl Fn(f64) -> f64, random: &mut Random) -> Scrape {
        let Conditions {
            requests_per_second,
            scrape,
            noise,
            ..
        } = self.conditions;
        let own_errors = if self.is_canary {
            self.conditions.errors
        } else {
            self.conditions.usual_errors
        };
        let (mut requests, mut errors, mut buckets) = (0.0, 0.0, [0.0; EDGES.len()]);
        for tick in 0..(scrape / TICK) as u32 {
            let time = scraped_at - TICK * (f64::from(tick) + 0.5);
            let more = requests_per_second
                * TICK
                * if self.is_canary {
                    weight(time)
                } else {
                    1.0 - weight(time)
                };
            let is_in_incident = self.incidents.iter().any(|(from, to)| (*from..*to).contains(&time));
            let (more_errors, slowdown) = if is_in_incident {
                incident_effect(noise)
            } else {
                (0.0, 1.0)
            };
            let shares = match self.is_canary && self.conditions.is_cold && time < COLD_SECONDS {
                true => shares(&self.pods, slowdown * (2.0 - time / COLD_SECONDS)),
                false => self.warm[usize::from(is_in_incident)],
            };
            requests += more;
            errors += more * (own_errors + more_errors).min(1.0);
            buckets
                .iter_mut()
                .zip(shares)
                .for_each(|(sum, share)| *sum += more * share);
        }
        let clustered = if noise == Noise::Clusters {
            clustered(requests, random)
        } else {
            0.0
        };
        let mut sum = 0.0;
        let within = std::array::from_fn(|bucket| {
            sum += poisson(buckets[bucket], random);
            sum + if EDGES[bucket] > 1000.0 { clustered } else { 0.0 }
        });
        Scrape {
            scraped_at,
            succeeded: poisson(requests - errors, random),
            failed: poisson(errors, random) + clustered,
            within,
        }
    }

    /// What its counters have grown by in the samples taken after `from` and until `to`.
    pub fn counts(&self, metric: Builtin, from: f64, to: f64) -> Counts {
        let scrapes = self
            .scrapes
            .iter()
            .filter(|scrape| from < scrape.scraped_at && scrape.scraped_at <= to);
        let sum = |of: &dyn Fn(&Scrape) -> f64| scrapes.clone().map(of).sum::<f64>();
        let counts = match metric {
            Builtin::SuccessRate => Counts::errors(sum(&|it| it.succeeded), sum(&|it| it.failed)),
            Builtin::RequestDuration => Counts::latency(
                EDGES
                    .into_iter()
                    .enumerate()
                    .map(|(index, edge)| (edge, sum(&|it| it.within[index]))),
            ),
        };
        counts.unwrap_or_default()
    }

    pub fn newest_sample(&self, until: f64) -> Option<f64> {
        self.scrapes
            .iter()
            .map(|scrape| scrape.scraped_at)
            .rfind(|scraped_at| *scraped_at <= until)
    }
}

/// The further share of requests that fail in an incident, and how many times as long all take.
fn incident_effect(noise: Noise) -> (f64, f64) {
    if noise == Noise::Outage {
        (0.3, 5.0)
    } else {
        (0.05, 2.0)
    }
}

fn incidents(noise: Noise, random: &mut Random) -> Vec<(f64, f64)> {
    let (count, length, latest) = match noise {
        Noise::None | Noise::Clusters => return Vec::new(),
        // It begins within the five steps.
        Noise::Outage => (1, 120.0, 300.0),
        _ => (
            poisson(SIMULATED_SECONDS / 120.0, random) as u32,
            10.0,
            SIMULATED_SECONDS,
        ),
    };
    (0..count)
        .map(|_| random.random_range(0.0..latest))
        .map(|start| (start, start + length))
        .collect()
}

fn clustered(requests: f64, random: &mut Random) -> f64 {
    let clusters = poisson(requests / 5000.0, random) as u32;
    (0..clusters)
        .map(|_| Geometric::new(0.1).map_or(0.0, |size| 1.0 + size.sample(random) as f64))
        .sum()
}

/// The share of requests in each bucket, of `pods` that share them evenly.
fn shares(pods: &[f64], slowdown: f64) -> [f64; EDGES.len()] {
    let mut slower = 1.0;
    EDGES.map(|edge| {
        let tail = |pod: &f64| libm::erfc((edge / (MEDIAN_MILLIS * pod * slowdown)).ln() / SIGMA / 2_f64.sqrt()) / 2.0;
        let beyond = pods.iter().map(tail).sum::<f64>() / pods.len() as f64;
        std::mem::replace(&mut slower, beyond) - beyond
    })
}

/// A mean of zero is refused, and gives zero.
fn poisson(mean: f64, random: &mut Random) -> f64 {
    Poisson::new(mean).map_or(0.0, |poisson| poisson.sample(random))
}
