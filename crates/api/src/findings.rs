//! What the checks of a run have found so far. This is a stored format.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Evidence, evidence::is_default, resources::CheckStatus};

/// All that one round of checks hands on to the next.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Findings {
    /// One for each check that has been run.
    pub checks: Vec<Finding>,
    /// The least time until the next round, to back off from a backend that is failing.
    #[serde(skip_serializing_if = "Duration::is_zero")]
    pub pause: Duration,
    /// Whether nothing has checked the release: no hook, no Job, and no metric that had data.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unchecked: bool,
}

/// The latest result of one check, and what it remembers between rounds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Finding {
    /// What users see.
    pub shown: CheckStatus,
    /// Since when it has been waiting for data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub empty_since: Option<Timestamp>,
    /// Since when its MetricTemplate or Secret could not be read from the API server.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unread_since: Option<Timestamp>,
    /// For a comparison, how long the canary has looked worse without proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspicion: Option<Suspicion>,
    /// Since when its backend has not answered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub erring_since: Option<Timestamp>,
    /// When it last ran, while it waits for any of the reasons above.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub asked_at: Option<Timestamp>,
    /// If it has passed a step, when that step's split took effect. The result stands until there is new data to judge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub passed_step: Option<Timestamp>,
    /// If it let the release go on without the evidence that it wanted, what it did not rule out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caveat: Option<String>,
    /// Its running totals, and the time up to which they go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gathered: Option<RunningTotals>,
}

/// A series of periods that each looked worse than the primary.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Suspicion {
    /// When the first was judged.
    pub since: Timestamp,
    /// How many there have been.
    pub periods: u32,
}

impl Finding {
    /// Since when it has been unable to decide, for whatever reason.
    pub fn undecided_since(&self) -> Option<Timestamp> {
        let suspect_since = self.suspicion.map(|suspicion| suspicion.since);
        [self.empty_since, self.unread_since, self.erring_since, suspect_since]
            .into_iter()
            .flatten()
            .min()
    }
}

/// A check's running totals for one run, and the time up to which they go. They are stored together, so that nothing is
/// counted twice.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunningTotals {
    /// For a comparison, the evidence.
    #[serde(skip_serializing_if = "is_default")]
    pub evidence: Evidence,
    /// Where the next period begins.
    pub until: Timestamp,
    /// The end of the last period that failed or was left out. No later window reaches back into it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floor: Option<Timestamp>,
    /// For a built-in metric, the time up to which all of the canary's requests have been counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled: Option<Timestamp>,
    /// Whether any period has had data.
    #[serde(skip_serializing_if = "is_default")]
    pub has_data: bool,
    /// For a built-in metric, the requests in all of those periods.
    #[serde(skip_serializing_if = "is_default")]
    pub requests: RequestTotals,
    /// For how long a comparison has made the release wait for evidence.
    #[serde(skip_serializing_if = "Duration::is_zero")]
    pub waited: Duration,
    /// If it is making the release wait now, the last time at which it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting_since: Option<Timestamp>,
    /// Whether `waited` has reached the comparison's limit.
    #[serde(skip_serializing_if = "is_default")]
    pub is_limit_reached: bool,
}

/// The requests of one run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RequestTotals {
    /// The canary's.
    pub canary: u64,
    /// The primary's.
    pub primary: u64,
    /// Those of the primary's that got no answer.
    pub primary_unanswered: u64,
    /// An estimate of the kubelet's probe requests among the canary's, in hundredths.
    pub probes: u64,
    /// Three counts since the canary was last seen to get its share: all requests, the canary's requests, and the
    /// requests that its weights should have given it. All are in hundredths.
    pub shares: [u64; 3],
}

impl Findings {
    /// Whether there is nothing to store.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// What these findings have not ruled out for a promotion, each as a sentence.
    pub fn caveats(&self) -> impl Iterator<Item = String> {
        let unchecked = "The release is unchecked: no metric, hook or Job has judged it";
        let caveat_of = |it: &Finding| Some(format!("{}: {}", it.shown.name, it.caveat.as_ref()?));
        self.is_unchecked
            .then(|| unchecked.to_owned())
            .into_iter()
            .chain(self.checks.iter().filter_map(caveat_of))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stored_format_stays_readable() {
        let time = "2030-01-01T00:00:00Z";
        let finding = json!({
            "shown": {"name": "a", "verdict": "Waiting", "value": "1", "message": "b", "dryRun": true},
            "emptySince": time,
            "unreadSince": time,
            "suspicion": {"since": time, "periods": 2},
            "erringSince": time,
            "askedAt": time,
            "gathered": {"evidence": {"tolerance": 1, "tallies": []}, "until": time},
        });
        let stored = json!({"checks": [finding], "pause": {"secs": 3, "nanos": 0}});
        assert_eq!(json!(Findings::deserialize(&stored).unwrap()), stored);

        // An older version stored this field, for a warning that is no longer given.
        let mut warned = stored.clone();
        warned["checks"][0]["isAmbiguous"] = true.into();
        assert_eq!(json!(Findings::deserialize(&warned).unwrap()), stored);
    }
}
