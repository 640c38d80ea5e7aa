//! Compares the two sides' failed or slow requests.

use jiff::Timestamp;
use serin_api::{Builtin, Comparison, Evidence, Tally};

use super::{
    Conclusion, Counts, LookResult, Slice, bet,
    counts::{BadKind, join_until},
    estimate::Estimate,
    harmless, last_look, latency,
    table::Table,
};

/// A canary is [`Conclusion::MostlyFailing`] if it fails over the first share of a period's requests, and the primary
/// under the second.
const MOSTLY_FAILING_SHARES: (f64, f64) = (0.5, 0.1);

/// The settings and the circumstances of one look.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    /// The user's settings.
    pub comparison: Comparison,
    /// What makes a request bad.
    pub metric: Builtin,
    /// How many pods the canary has, and the primary.
    pub pods: [u32; 2],
    /// Until when the canary may be slow because it is new.
    pub cold_until: Timestamp,
    /// Since when it has had all traffic, if it does. It is then compared with the primary's earlier requests.
    pub all_traffic_since: Option<Timestamp>,
    /// Whether the time for evidence ends with this look.
    pub is_last: bool,
}

impl Look {
    /// Joins adjacent slices until each has requests to compare, since the sides may be scraped at different moments.
    /// What is left at the end must be asked about again.
    pub fn paired(&self, slices: &[Slice]) -> Vec<Slice> {
        join_until(slices, |slice| {
            slice.canary.requests > 0 && (slice.primary.requests > 0 || self.has_all_traffic(slice))
        })
        .0
    }

    /// Takes the primary's requests from before the canary had all traffic for the baseline, where there is none.
    pub fn set_baseline(&self, evidence: &mut Evidence, primary: &Counts) {
        super::drop_outdated_evidence(evidence, self.comparison);
        match self.metric {
            _ if primary.requests == 0 => return,
            Builtin::SuccessRate => evidence.tallies.resize_with(1, Tally::default),
            Builtin::RequestDuration => latency::add_edges(evidence, primary),
        }
        for tally in evidence.tallies.iter_mut().filter(|tally| tally.baseline[0] == 0) {
            let bad = self.kind(tally).and_then(|kind| primary.bad.get(&kind));
            tally.baseline = bad.map(|bad| [primary.requests, *bad]).unwrap_or_default();
        }
    }

    /// Adds the [`Self::paired`] slices of one period to `evidence`, and says what is known now. If the sides have no
    /// edge in common, that is nothing.
    pub fn fold(&self, evidence: &mut Evidence, slices: &[Slice]) -> Option<LookResult> {
        super::drop_outdated_evidence(evidence, self.comparison);
        let before = evidence.clone();
        match self.metric {
            Builtin::SuccessRate => evidence.tallies.resize_with(1, Tally::default),
            // An edge that is new to the primary has no baseline.
            Builtin::RequestDuration if slices.iter().all(|slice| self.has_all_traffic(slice)) => {}
            Builtin::RequestDuration => {
                let Slice {
                    mut canary, primary, ..
                } = Slice::sum(slices);
                canary.add(&primary);
                latency::add_edges(evidence, &canary);
            }
        }
        let judged = Vec::from_iter(evidence.tallies.iter_mut().map(|tally| self.judge(tally, slices)));
        // An edge that was added late can find harm, but must not make the release start its evidence again.
        let longest = evidence
            .tallies
            .iter()
            .map(|tally| tally.canary)
            .max()
            .unwrap_or_default();
        let results = evidence.tallies.iter().zip(judged).filter_map(|(tally, judged)| {
            let (conclusion, missing, estimate) = judged?;
            let counts = missing.is_none() || tally.canary >= longest / 2;
            counts.then_some((conclusion, missing.unwrap_or_default(), tally.beyond, estimate))
        });
        let rank = |(conclusion, missing, score, _): &(Conclusion, f64, i32, Estimate)| {
            // Inconclusive edges are ranked by the requests that they still need, and not by their text.
            let conclusion = if *missing > 0.0 {
                Conclusion::Inconclusive(String::new())
            } else {
                conclusion.clone()
            };
            (conclusion, *missing as u64, *score)
        };
        let (conclusion, .., estimate) = results.max_by_key(rank)?;
        if conclusion == Conclusion::MaybeColdStart {
            *evidence = before;
        }
        let kind = if self.metric == Builtin::SuccessRate {
            "failing"
        } else {
            "being slow"
        };
        let harm = format!("{}% of requests {kind} beyond the tolerance", self.comparison.harm);
        Some(LookResult {
            conclusion,
            estimate: estimate.to_string(),
            harm,
        })
    }

    /// Adds `slices` to `tally`. Returns its conclusion, the requests that it still needs if inconclusive, and its
    /// estimate.
    fn judge(&self, tally: &mut Tally, slices: &[Slice]) -> Option<(Conclusion, Option<f64>, Estimate)> {
        let (harm, beta) = (self.comparison.harm / 100.0, self.comparison.false_alarm_rate / 100.0);
        let alpha = if self.metric == Builtin::SuccessRate {
            beta
        } else {
            beta / latency::MOST_EDGES as f64
        };
        let (mut lenient, mut latest) = (Vec::new(), None);
        for slice in slices {
            let Some([table, benefit_of_doubt]) = self.tables(tally, slice, alpha) else {
                continue;
            };
            table.add_to(tally);
            harmless::add_slice(tally, table, harm);
            if !self.is_cold(slice) {
                bet::add_slice(tally, benefit_of_doubt);
                last_look::add_slice(tally, benefit_of_doubt);
            }
            lenient.push(benefit_of_doubt);
            latest = Some(table);
        }
        let latest = latest?;
        let missing = harmless::missing_requests(tally, latest, harm, beta);
        let is_found_at_last = self.is_last && missing.is_some() && last_look::finds_harm(tally, alpha);
        let (conclusion, missing) = match missing {
            _ if bet::proves(tally.beyond, alpha) || is_found_at_last => (Conclusion::Worse, None),
            _ if bet::looks_beyond_limit(&lenient, alpha) => (self.unproven_conclusion(&lenient, slices), None),
            Some(requests) => (Conclusion::Inconclusive(describe_missing(requests)), missing),
            None => (Conclusion::Harmless, None),
        };
        Some((conclusion, missing, Estimate::of(tally, latest.limit, alpha)))
    }

    /// What it means that `tables` look beyond the tolerance.
    fn unproven_conclusion(&self, tables: &[Table], slices: &[Slice]) -> Conclusion {
        let sum = |of: fn(&Table) -> f64| tables.iter().map(of).sum::<f64>();
        let is_mostly_failing = sum(|it| it.canary_bad) > MOSTLY_FAILING_SHARES.0 * sum(|it| it.canary)
            && sum(|it| it.primary_bad) < MOSTLY_FAILING_SHARES.1 * sum(|it| it.primary);
        match self.metric {
            _ if slices.iter().any(|slice| self.is_cold(slice)) => Conclusion::MaybeColdStart,
            Builtin::SuccessRate if is_mostly_failing => Conclusion::MostlyFailing,
            _ => Conclusion::Suspect,
        }
    }

    /// The table of `slice` as it was, and with any doubt about the primary's rate settled in the canary's favour.
    fn tables(&self, tally: &Tally, slice: &Slice, alpha: f64) -> Option<[Table; 2]> {
        let kind = self.kind(tally)?;
        let side = |counts: &Counts| Some([counts.requests as f64, *counts.bad.get(&kind)? as f64]);
        let (canary, seconds) = (side(&slice.canary)?, slice.period.length().as_secs_f64());
        let table = |primary| Table {
            limit: self.limit(slice, tally.edge),
            seconds,
            ..Table::of(canary, primary)
        };
        if !self.has_all_traffic(slice) {
            return Some([table(side(&slice.primary)?); 2]);
        }
        let [requests, bad] = tally.baseline.map(|count| count as f64);
        // The baseline is used again and again, so one that was low by chance would fail a good canary in the end.
        let most_bad = bad + (-2.0 * bad * alpha.ln()).sqrt() - alpha.ln();
        (requests > 0.0).then(|| [bad, most_bad].map(|bad| table([requests, bad]).against_baseline(bad / requests)))
    }

    fn kind(&self, tally: &Tally) -> Option<BadKind> {
        match self.metric {
            Builtin::SuccessRate => Some(BadKind::Failed),
            Builtin::RequestDuration => Some(BadKind::SlowerThan { micros: tally.edge? }),
        }
    }

    /// The highest ratio of the two sides' bad requests that is tolerated in `slice`.
    fn limit(&self, slice: &Slice, edge: Option<u64>) -> f64 {
        let tolerated = 1.0 + self.comparison.tolerance / 100.0;
        let Some(micros) = edge else { return tolerated };
        let mut pooled = slice.canary.clone();
        pooled.add(&slice.primary);
        let weight = slice.canary.requests as f64 / pooled.requests as f64;
        latency::ratio(
            &pooled,
            micros,
            weight,
            latency::chance_slowdown(self.comparison.pod_spread, self.pods),
        )
        .max(tolerated)
    }

    fn has_all_traffic(&self, slice: &Slice) -> bool {
        self.all_traffic_since.is_some_and(|since| slice.period.to > since)
    }

    fn is_cold(&self, slice: &Slice) -> bool {
        self.metric == Builtin::RequestDuration && slice.period.from < self.cold_until
    }
}

/// A number of requests, rounded up to two digits.
fn describe_missing(requests: f64) -> String {
    if !requests.is_finite() {
        return "more requests than there will be".to_owned();
    }
    let unit = 10_f64.powf((requests.log10().floor() - 1.0).max(0.0));
    format!("{} more requests", ((requests / unit).ceil() * unit).max(1.0))
}
