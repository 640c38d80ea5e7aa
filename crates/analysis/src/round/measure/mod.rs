//! Queries the backend of one check.

mod builtin;
mod custom;
mod placeholder;

use jiff::Timestamp;
use serin_api::{Check, Finding, Measure};

pub(super) use self::custom::{Answers, Window};
use super::{CheckError, Round, Sources};
use crate::{Providers, compare::Slice};

/// What a backend returned.
#[derive(Debug)]
pub enum Measurement {
    /// It was not asked, since too little time has passed.
    TooEarly,
    /// For a built-in metric.
    Traffic(Traffic),
    /// For a query of the user's.
    Answers(Answers),
}

/// Both sides' requests since a check last judged them.
#[derive(Clone, Debug, Default)]
pub struct Traffic {
    /// In order, with no gap.
    pub slices: Vec<Slice>,
    /// For bounds, what has been judged already, but lies within the check's window. For a comparison that needs a
    /// baseline, the time before the canary had all traffic.
    pub before: Option<Slice>,
    /// When the newest sample of the canary was taken, and of the primary.
    pub scraped_at: [Option<Timestamp>; 2],
    /// How many kubelet probes a second may be among the requests of each.
    pub probes: [f64; 2],
}

pub(super) struct Measurer<'a> {
    pub providers: &'a Providers,
    pub sources: &'a dyn Sources,
    pub round: &'a Round,
}

impl Measurer<'_> {
    pub async fn measure(&self, check: &Check, earlier: &Finding) -> Result<Measurement, CheckError> {
        match &check.measure {
            Measure::Builtin(measure) => self.count_requests(check, measure, earlier).await,
            Measure::Custom(measure) => self.ask(check, measure, earlier.gathered.as_ref()).await,
        }
    }
}
