//! Judges the canary against the primary, by tests that stay valid however often they are looked at. It is pure.
//!
//! ```text
//! Slices of requests -> requests::fold -+-> the stored Evidence -> a LookResult
//! Pairs of values ----> values::fold ---/
//! ```
//!
//! A *look* is one evaluation of a test. The tests are bets, also known as test martingales: a bet's *wealth* is the
//! factor by which it has grown, and great wealth is evidence for its hypothesis. A *score* is the logarithm of wealth,
//! stored as an integer.
//!
//! The caller must start a run from the default [`Evidence`], fold no period twice, and store the end of the last
//! period in the same write as the evidence.

mod bet;
pub(crate) mod counts;
mod estimate;
mod harmless;
mod last_look;
mod latency;
pub mod requests;
mod table;
#[cfg(test)]
mod tests;
pub mod values;

use std::fmt;

use serin_api::{Comparison, Evidence};

pub use self::counts::{Counts, InvalidCounts, Slice};
pub(crate) use self::latency::MOST_EDGES;

/// What a look found. It displays as a line for the status.
#[derive(Clone, Debug, PartialEq)]
pub struct LookResult {
    /// How the canary compares with the primary.
    pub conclusion: Conclusion,
    /// The numbers behind that, as text.
    pub estimate: String,
    /// The harm that is to be ruled out, as text.
    pub harm: String,
}

/// How the canary compares with the primary, from best to worst.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conclusion {
    /// The harm is ruled out.
    Harmless,
    /// It is neither ruled out nor found. The text says about how much more data that would take.
    Inconclusive(String),
    /// This period looks beyond the tolerance, but the canary may still be warming up. It counts for nothing.
    MaybeColdStart,
    /// This period looks beyond it, but may be one burst. The next periods settle it.
    Suspect,
    /// Most of the canary's requests failed in this period, and few of the primary's.
    MostlyFailing,
    /// The canary is beyond the tolerance.
    Worse,
}

/// Drops the evidence that was gathered under other settings.
fn drop_outdated_evidence(evidence: &mut Evidence, comparison: Comparison) {
    let tolerance = (comparison.tolerance * 100.0).round() as u32;
    let harm = (comparison.harm * 1e4).round() as u32;
    if evidence.tolerance != tolerance {
        *evidence = Evidence {
            tolerance,
            ..Evidence::default()
        };
    }
    if evidence.harm != harm {
        evidence.harm = harm;
        evidence
            .tallies
            .iter_mut()
            .for_each(|tally| tally.harmless = Default::default());
    }
}

impl fmt::Display for LookResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            conclusion,
            estimate,
            harm,
        } = self;
        match conclusion {
            Conclusion::Harmless => write!(f, "ruled out {harm}: {estimate}"),
            Conclusion::Inconclusive(missing) => {
                write!(
                    f,
                    "not shown to be worse: {estimate}; ruling out {harm} takes about {missing}"
                )
            }
            Conclusion::MaybeColdStart => write!(f, "looks worse, but may still be warming up: {estimate}"),
            Conclusion::Suspect => write!(f, "looks worse, but it is too soon to tell: {estimate}"),
            Conclusion::MostlyFailing => write!(f, "fails most of its requests, and the primary does not: {estimate}"),
            Conclusion::Worse => write!(f, "worse than the primary: {estimate}"),
        }
    }
}
