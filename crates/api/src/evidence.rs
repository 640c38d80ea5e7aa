//! What a comparison with the primary carries from one round of checks to the next. This is a stored format.
//!
//! The comparison is a sequential test by betting: each hypothesis has a notional bet, whose wealth is unlikely to
//! grow much unless the hypothesis is true.

use serde::{Deserialize, Serialize};

/// All that one check of one run remembers. The API server rewrites numbers with a fraction, so it holds none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Evidence {
    /// The tolerance that it was gathered under, in hundredths of a percent. Another tolerance starts afresh.
    pub tolerance: u32,
    /// One for each bucket boundary of a latency histogram that is judged, and one for any other metric.
    pub tallies: Vec<Tally>,
    /// The harm that it is to rule out, in millionths of all requests. A change resets the evidence on harm.
    #[serde(skip_serializing_if = "is_default")]
    pub harm: u32,
    /// For a query of the user's, the primary's worst value so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
}

/// The evidence on one kind of bad request. A *score* is the natural logarithm of a bet's growth, in thousandths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// For latency, the microseconds beyond which a request is bad. A tally without one is given the next edge that is
    /// chosen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edge: Option<u64>,
    /// The canary's requests.
    pub canary: u64,
    /// The primary's requests.
    pub primary: u64,
    /// The canary's bad requests.
    pub bad: u64,
    /// How many it would have had at the primary's rate of the same moment, in thousandths.
    pub expected: u64,
    /// The number of bets so far: one for each slice in which either side had a bad request.
    pub bets: u32,
    /// The score of the hypothesis that the canary is beyond the tolerance.
    pub beyond: i32,
    /// For each of [`Tally::RATIOS`], the score of the hypothesis that the canary's rate of bad requests is more than
    /// that multiple of the primary's.
    pub above: [i32; Tally::RATIOS.len()],
    /// The same for the hypothesis that it is less.
    pub below: [i32; Tally::RATIOS.len()],
    /// For each of [`Tally::STAKES`], the score of the hypothesis that the canary does less than the harm to rule out.
    #[serde(skip_serializing_if = "is_default")]
    pub harmless: [i32; Tally::STAKES.len()],
    /// The sum of the slices' excess of bad requests, each in thousandths of its own scale.
    #[serde(skip_serializing_if = "is_default")]
    pub excess: i64,
    /// The estimated variance of that sum, in thousandths.
    #[serde(skip_serializing_if = "is_default")]
    pub variance: u64,
    /// The primary's requests, and the bad ones among them, while it had most of the traffic.
    #[serde(skip_serializing_if = "is_default")]
    pub baseline: [u64; 2],
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Tally {
    /// The ratios at which a confidence interval can end. They are part of the stored format.
    pub const RATIOS: [f64; 10] = [0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0, 5.0, 8.0, 15.0];

    /// The part of its wealth that a bet on harmlessness loses with each bad request. The rarer bad requests are, the
    /// higher the best stake. They are part of the stored format.
    pub const STAKES: [f64; 4] = [0.85, 0.5, 0.2, 0.05];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_format_stays_readable() {
        let stored = concat!(
            r#"{"tolerance":2500,"tallies":[{"canary":1,"primary":2,"bad":3,"expected":4,"bets":5,"beyond":-6,"#,
            r#""above":[7,7,7,7,7,7,7,7,7,7],"below":[8,8,8,8,8,8,8,8,8,8]}]}"#
        );
        let (above, below) = ([7; 10], [8; 10]);
        let tally = Tally {
            canary: 1,
            primary: 2,
            bad: 3,
            expected: 4,
            bets: 5,
            beyond: -6,
            above,
            below,
            ..Tally::default()
        };
        let evidence = Evidence {
            tolerance: 2500,
            tallies: vec![tally],
            ..Evidence::default()
        };
        assert_eq!(serde_json::from_str::<Evidence>(stored).unwrap(), evidence);
        assert_eq!(serde_json::to_string(&evidence).unwrap(), stored);
        assert_eq!(Tally::RATIOS, [0.5, 0.75, 1.0, 1.25, 1.5, 2.0, 3.0, 5.0, 8.0, 15.0]);
    }
}
