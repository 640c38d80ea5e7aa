//! The targets that serin is held to, and whether each was met.

use super::rows::describe;
use crate::{
    apps::INTERVAL,
    figures::{Column, Figure, Measure},
    settings::Limit,
};

/// In bytes for each unrelated object: less than its name would take, and what two starts differ by at 50,000.
const NOISE: f64 = 20.0;

/// The most that a measure may be.
#[derive(Clone, Copy)]
enum Ceiling {
    Fixed(f64),
    /// The same measure of the peer, with the same count and limit, divided by this.
    PeersOver(f64),
    /// This many times another measure of the same run.
    Times(f64, Measure),
    /// The same measure at the smallest count, scaled by the counts.
    Linear,
}

fn targets(column: &Column) -> Vec<(Measure, Ceiling, &'static str)> {
    use Ceiling::*;
    use Measure::*;
    let mut targets = vec![
        (RestCalls, Fixed(0.0), "none"),
        (RestMemory, PeersOver(3.0), "a third of the peer's"),
        (RelistPeak, PeersOver(3.0), "a third of the peer's"),
        (RestCpu, PeersOver(50.0), "a fiftieth of the peer's"),
        (ReleaseCalls, PeersOver(4.0), "a quarter of the peer's"),
        (ReleaseCallsNet, PeersOver(4.0), "the same, read strictly"),
        (Reaction(99), PeersOver(50.0), "a fiftieth of the peer's"),
        (
            Reaction(99),
            Times(3.0, BareReaction(99)),
            "3 times a bare watch-then-write",
        ),
        (RestartWrites, Fixed(0.0), "none"),
        (RestMemory, Linear, "grows no faster than the count"),
        (Ready, Linear, "grows no faster than the count"),
        (Rollback(99), Fixed(3.0), "3 s"),
        (RestartRollback(99), Fixed(3.0), "3 s"),
        (WebhookRollback(99), Fixed(3.0), "3 s"),
        (Handover, Fixed(5.0), "5 s"),
        (Failover, Fixed(25.0), "25 s"),
        (UnrelatedSecretWatched, Fixed(NOISE), "none"),
        (UnrelatedSecretListed, Fixed(NOISE), "none"),
        (ChurnGrowth, Fixed(0.05), "flat, within 5%"),
        (BystanderWatched, Fixed(NOISE), "none"),
        (BystanderListed, Fixed(NOISE), "none"),
    ];
    if column.limit == Limit::Lifted {
        let tenth = Fixed(INTERVAL.as_secs_f64() / 10.0);
        targets.extend([Lateness(99), BurstLateness(99)].map(|measure| (measure, tenth, "a tenth of the interval")));
    }
    if column.canaries >= 10_000 {
        targets.extend([RestMemory, RelistPeak].map(|measure| (measure, Fixed(150e6), "150 MB")));
    }
    targets
}

/// One row for each target whose figures this run has.
pub fn rows(columns: &[Column]) -> Vec<Vec<String>> {
    let mut rows = Vec::new();
    for column in columns.iter().filter(|column| column.is_ours) {
        for (measure, ceiling, description) in targets(column) {
            if let (Some(measured), Some(allowed)) = (column.get(measure), ceiling.of(measure, column, columns)) {
                let (label, unit) = describe(measure);
                let setting = format!("{} Canaries, {}", column.canaries, column.limit.label());
                let verdict = verdict(measured, allowed).into();
                rows.push(vec![
                    label,
                    setting,
                    description.into(),
                    unit.show(measured),
                    unit.show(allowed),
                    verdict,
                ]);
            }
        }
    }
    rows
}

impl Ceiling {
    fn of(self, measure: Measure, ours: &Column, columns: &[Column]) -> Option<Figure> {
        let mut alike = columns
            .iter()
            .filter(|other| other.limit == ours.limit && other.get(measure).is_some());
        match self {
            Self::Fixed(value) => Some(Figure::exact(value)),
            Self::PeersOver(divisor) => {
                let peer = alike.find(|other| !other.is_ours && other.canaries == ours.canaries)?;
                Some(peer.get(measure)?.times(1.0 / divisor))
            }
            Self::Times(factor, other) => Some(ours.get(other)?.times(factor)),
            Self::Linear => {
                let smaller = alike.filter(|other| other.is_ours && other.canaries < ours.canaries);
                let smallest = smaller.min_by_key(|other| other.canaries)?;
                Some(
                    smallest
                        .get(measure)?
                        .times(f64::from(ours.canaries) / f64::from(smallest.canaries)),
                )
            }
        }
    }
}

fn verdict(measured: Figure, allowed: Figure) -> &'static str {
    match measured.value <= allowed.value {
        true if !measured.is_lower_bound => "met",
        false if !allowed.is_lower_bound => "**missed**",
        _ => "undecided",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::subject::Program;

    fn column(is_ours: bool, canaries: u32, limit: Limit, memory: f64) -> Column {
        let program = Program {
            name: String::new(),
            is_ours,
            path: "operator".into(),
            crds: None,
        };
        let mut column = Column::new(&program, canaries, limit);
        column.set(Measure::RestMemory, memory * 1e6);
        column
    }

    #[test]
    fn a_lower_bound_decides_only_in_one_direction() {
        assert_eq!(verdict(Figure::exact(1.0), Figure::at_least(2.0)), "met");
        assert_eq!(verdict(Figure::exact(3.0), Figure::at_least(2.0)), "undecided");
        assert_eq!(verdict(Figure::at_least(1.0), Figure::exact(2.0)), "undecided");
        assert_eq!(verdict(Figure::at_least(3.0), Figure::exact(2.0)), "**missed**");
    }

    #[test]
    fn each_target_is_judged_against_the_like_run() {
        let columns = [
            column(true, 1000, Limit::Default, 20.0),
            column(false, 1000, Limit::Lifted, 500.0),
            column(false, 1000, Limit::Default, 30.0),
            column(true, 10_000, Limit::Default, 160.0),
        ];
        let judged: Vec<_> = rows(&columns).iter().map(|row| row[4..].join(" ")).collect();
        assert_eq!(judged, ["10 MB **missed**", "200 MB met", "150 MB **missed**"]);
    }
}
