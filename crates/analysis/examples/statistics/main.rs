//! Simulates releases, and prints how often `compare` rolls them back and how long they take.
//!
//! The arguments are the number of releases for each cell, and the first seed. The constants of the tests were chosen
//! on seeds below a million.

mod release;
mod traffic;

use std::ops::Range;

use release::Ending;
use traffic::{Conditions, ERROR_RATE, Noise};

const FIRST_SEED: u64 = 1_000_000;

const STEADY: Conditions = Conditions {
    requests_per_second: 100.0,
    scrape: 15.0,
    noise: Noise::None,
    usual_errors: ERROR_RATE,
    errors: ERROR_RATE,
    slowness: 1.0,
    is_cold: false,
    pods: 4,
    spread: 0.0,
};
const COLD_AND_UNEQUAL_PODS: Conditions = Conditions {
    is_cold: true,
    spread: 0.1,
    ..STEADY
};
const HALF_A_PERCENT: Conditions = Conditions {
    errors: 0.005,
    ..STEADY
};

/// Requests a second, and seconds between scrapes.
const COLUMNS: [(f64, f64); 6] = [
    (100.0, 15.0),
    (100.0, 60.0),
    (20.0, 15.0),
    (20.0, 60.0),
    (2.0, 15.0),
    (2.0, 60.0),
];

const BAD: [(&str, Conditions); 8] = [
    ("Errors 0.5%", HALF_A_PERCENT),
    (
        "Errors 0.5%, shared bursts",
        Conditions {
            noise: Noise::SharedBursts,
            ..HALF_A_PERCENT
        },
    ),
    ("Errors 1%", Conditions { errors: 0.01, ..STEADY }),
    ("Errors 5%", Conditions { errors: 0.05, ..STEADY }),
    ("Errors 100%", Conditions { errors: 1.0, ..STEADY }),
    (
        "Latency up 20%",
        Conditions {
            slowness: 1.2,
            ..STEADY
        },
    ),
    (
        "Latency up 20%, 20 pods a side",
        Conditions {
            slowness: 1.2,
            pods: 20,
            ..STEADY
        },
    ),
    (
        "Latency up 50%",
        Conditions {
            slowness: 1.5,
            ..STEADY
        },
    ),
];

const HEALTHY: [(&str, Conditions); 13] = [
    (
        "No errors",
        Conditions {
            usual_errors: 0.0,
            errors: 0.0,
            ..STEADY
        },
    ),
    ("Steady", STEADY),
    (
        "Cold start",
        Conditions {
            is_cold: true,
            ..STEADY
        },
    ),
    ("Unequal pods", Conditions { spread: 0.1, ..STEADY }),
    ("Both", COLD_AND_UNEQUAL_PODS),
    (
        "Both, 2 pods a side",
        Conditions {
            pods: 2,
            ..COLD_AND_UNEQUAL_PODS
        },
    ),
    (
        "Both, 20 pods a side",
        Conditions {
            pods: 20,
            ..COLD_AND_UNEQUAL_PODS
        },
    ),
    (
        "Shared bursts",
        Conditions {
            noise: Noise::SharedBursts,
            ..STEADY
        },
    ),
    (
        "Shared bursts, scraped apart",
        Conditions {
            noise: Noise::SharedBurstsScrapedApart,
            ..STEADY
        },
    ),
    (
        "Independent clusters",
        Conditions {
            noise: Noise::Clusters,
            ..STEADY
        },
    ),
    (
        "Independent bursts",
        Conditions {
            noise: Noise::OwnBursts,
            ..STEADY
        },
    ),
    (
        "Outage of both",
        Conditions {
            noise: Noise::Outage,
            ..STEADY
        },
    ),
    (
        "Errors up 25%, latency up 3%",
        Conditions {
            errors: 0.00125,
            slowness: 1.03,
            ..STEADY
        },
    ),
];

/// How the releases of one scenario ended, and after how many minutes.
struct Releases(Vec<(Ending, u32)>);

impl Releases {
    fn of(conditions: Conditions, (requests_per_second, scrape): (f64, f64), seeds: Range<u64>) -> Self {
        Self(
            seeds
                .map(|seed| {
                    release::run(
                        Conditions {
                            requests_per_second,
                            scrape,
                            ..conditions
                        },
                        seed,
                    )
                })
                .collect(),
        )
    }

    fn percent(&self, ending: Ending) -> f64 {
        100.0 * self.0.iter().filter(|it| it.0 == ending).count() as f64 / self.0.len() as f64
    }

    /// The minutes within which this `share` of those that `count` had ended.
    fn minutes(&self, share: f64, count: impl Fn(Ending) -> bool) -> String {
        let mut minutes = Vec::from_iter(self.0.iter().filter(|it| count(it.0)).map(|it| it.1));
        minutes.sort_unstable();
        minutes
            .get((share * minutes.len() as f64) as usize)
            .map_or("-".into(), u32::to_string)
    }
}

type Row = (&'static str, [Releases; COLUMNS.len()]);

fn simulate(cases: &[(&'static str, Conditions)], seeds: &Range<u64>) -> Vec<Row> {
    let row = |&(name, conditions): &(_, _)| {
        (
            name,
            COLUMNS.map(|column| Releases::of(conditions, column, seeds.clone())),
        )
    };
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(cases.iter().map(|conditions| scope.spawn(move || row(conditions))));
        threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
    })
}

fn print(title: &str, rows: &[Row], cell: impl Fn(&Releases) -> String) {
    let head = COLUMNS
        .map(|(requests, scrape)| format!("{requests}/s, {scrape} s"))
        .join(" | ");
    println!(
        "{title}:\n\n| Traffic, scrape | {head} |\n|---{}|",
        "|--:".repeat(COLUMNS.len())
    );
    rows.iter()
        .for_each(|(name, cells)| println!("| {name} | {} |", cells.each_ref().map(&cell).join(" | ")));
    println!();
}

fn main() -> Result<(), std::num::ParseIntError> {
    let argument = |index, default| {
        std::env::args()
            .nth(index)
            .map_or(Ok(default), |text| text.parse::<u64>())
    };
    let (releases, first) = (argument(1, 10_000)?.max(1), argument(2, FIRST_SEED)?);
    let seeds = first..first.saturating_add(releases);
    let is_caught = |ending| ending == Ending::RolledBack;

    let title = format!("Bad releases rolled back, of {releases}, and the median minutes until then");
    let caught = |it: &Releases| {
        format!(
            "{:.1}% ({})",
            it.percent(Ending::RolledBack),
            it.minutes(0.5, is_caught)
        )
    };
    print(&title, &simulate(&BAD, &seeds), caught);

    let healthy = simulate(&HEALTHY, &seeds);
    let title = format!("Healthy releases rolled back, of {releases}");
    print(&title, &healthy, |it| format!("{:.2}%", it.percent(Ending::RolledBack)));
    let title = "Minutes that a healthy release takes (median / 95th percentile), and the share promoted at the limit";
    print(title, &healthy, |it| {
        let [median, most] = [0.5, 0.95].map(|share| it.minutes(share, |ending| !is_caught(ending)));
        format!("{median} / {most}, {:.0}%", it.percent(Ending::PromotedAtLimit))
    });
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SEEDS: Range<u64> = 0..100;

    fn at_target_traffic(conditions: Conditions) -> impl Iterator<Item = Releases> {
        COLUMNS
            .into_iter()
            .take(4)
            .map(move |column| Releases::of(conditions, column, SEEDS))
    }

    #[test]
    fn half_a_percent_of_errors_is_caught_at_ordinary_traffic_and_scrapes() {
        for releases in at_target_traffic(HALF_A_PERCENT) {
            // At 95%, fewer would happen about once in 100 choices of seeds.
            assert!(
                releases.percent(Ending::RolledBack) >= 90.0,
                "{}",
                releases.percent(Ending::RolledBack)
            );
        }
    }

    #[test]
    fn cold_starts_and_unequal_pods_are_seldom_rolled_back() {
        let rolled_back: f64 = at_target_traffic(COLD_AND_UNEQUAL_PODS)
            .map(|releases| releases.percent(Ending::RolledBack))
            .sum();
        assert!(rolled_back / 4.0 <= 2.0, "{rolled_back}");
    }

    #[test]
    fn thin_traffic_is_promoted_and_not_blamed() {
        let releases = Releases::of(STEADY, (0.5, 15.0), 0..20);
        assert_eq!(
            releases.percent(Ending::Promoted) + releases.percent(Ending::PromotedAtLimit),
            100.0
        );
    }

    #[test]
    fn plenty_of_traffic_with_no_errors_is_not_delayed() {
        let releases = Releases::of(
            Conditions {
                usual_errors: 0.0,
                errors: 0.0,
                ..STEADY
            },
            (100.0, 15.0),
            0..20,
        );
        assert_eq!(
            (releases.percent(Ending::Promoted), releases.minutes(0.95, |_| true)),
            (100.0, "5".into())
        );
    }
}
