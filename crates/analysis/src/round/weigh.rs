//! Turns a check's measurement into a verdict, by the user's policies and the check's earlier rounds. This is pure.

use std::time::Duration;

use jiff::Timestamp;
use serin_api::{
    Check, CheckFailure, Finding, OnNoData, Suspicion, Verdict,
    resources::{CheckStatus, CheckVerdict},
};

use super::{
    Blame, CheckError, Measurement, Round,
    assess::{Assessment, Outcome, assess},
};
use crate::{Period, number::number};

/// A check fails after this many periods in a row that look worse without proof. A burst of errors ends, and a real
/// regression is proved, well before that.
const MAX_SUSPECT_PERIODS: u32 = 10;

/// The most of a backend's `Retry-After` that is honoured, unless its errors are tolerated for longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// How late a round may come before the extra time counts as time in which the check was not run.
const LATE_ROUND_ALLOWANCE: Duration = Duration::from_secs(30);

/// The result of one check in one round.
#[derive(Debug)]
pub struct Weighed {
    /// What the release is to do, by this check alone.
    pub verdict: Verdict,
    /// What its next round is to be given.
    pub finding: Finding,
    /// The value that was judged, if any.
    pub value: Option<f64>,
    /// The least time until that round.
    pub pause: Duration,
    /// Warnings for users.
    pub warnings: Vec<String>,
}

/// What `measured` means for `check`, after what it found `earlier`.
pub fn weigh(round: &Round, check: &Check, earlier: Finding, measured: Result<Measurement, CheckError>) -> Weighed {
    let mut finding = discount_time_not_run(earlier, round);
    let assessed = measured.map(|it| assess(round, check, &it, finding.gathered.get_or_insert_default()));
    let has_no_new_data = assessed
        .as_ref()
        .is_ok_and(|it| matches!(it.outcome, Outcome::TooEarly | Outcome::NoNewRequests));
    // A check that has passed this step keeps its pass until it has new data. Backends have new data at different
    // times, so the checks might otherwise never all pass in one round.
    if has_no_new_data && finding.passed_step == Some(round.step.since) {
        let verdict = if finding.shown.verdict == CheckVerdict::Passed {
            Verdict::Pass
        } else {
            Verdict::Provisional
        };
        if verdict == Verdict::Pass || !round.step.is_last {
            let verdict = if check.dry_run { Verdict::Pass } else { verdict };
            return Weighed {
                verdict,
                finding,
                value: None,
                pause: Duration::ZERO,
                warnings: Vec::new(),
            };
        }
    }
    let is_waiting =
        finding.undecided_since().is_some() || finding.gathered.as_ref().is_some_and(|it| it.waiting_since.is_some());
    let shown = CheckStatus {
        name: check.label(),
        dry_run: check.dry_run.then_some(true),
        ..CheckStatus::default()
    };
    let previous = std::mem::replace(&mut finding.shown, shown);
    finding.caveat = None;
    let mut weigher = Weigher {
        round,
        check,
        finding,
        pause: Duration::ZERO,
        warnings: Vec::new(),
    };
    let value = assessed.as_ref().ok().and_then(|assessment| assessment.value);
    let verdict = match assessed {
        // No scrape has come since the last round, so the message still says what the check waits for.
        Ok(
            it @ Assessment {
                outcome: Outcome::TooEarly,
                ..
            },
        ) if is_waiting && weigher.finding.erring_since.is_none() => weigher.on_assessment(Assessment {
            message: previous.message,
            ..it
        }),
        Ok(assessment) => weigher.on_assessment(assessment),
        Err(error) => weigher.on_error(error),
    };
    let Weigher {
        mut finding,
        pause,
        mut warnings,
        ..
    } = weigher;
    finding.passed_step = matches!(verdict, Verdict::Pass | Verdict::Provisional).then_some(round.step.since);
    finding.asked_at = finding.undecided_since().map(|_| round.now);
    finding.shown.verdict = match &verdict {
        Verdict::Pass => CheckVerdict::Passed,
        Verdict::Provisional | Verdict::Undecided => CheckVerdict::Waiting,
        Verdict::Fail(failure) | Verdict::Fatal(failure) => {
            let now = match failure {
                CheckFailure::NoData { .. } => CheckVerdict::NoData,
                CheckFailure::Backend { .. } => CheckVerdict::Error,
                _ => CheckVerdict::Failed,
            };
            finding.shown.message.get_or_insert_with(|| failure.to_string());
            if check.dry_run && now != previous.verdict {
                warnings.push(format!("Dry run, so the release goes on: {failure}"));
            }
            now
        }
    };
    let (verdict, pause) = if check.dry_run {
        (Verdict::Pass, Duration::ZERO)
    } else {
        (verdict, pause)
    };
    Weighed {
        verdict,
        finding,
        value,
        pause,
        warnings,
    }
}

/// Moves the start of each wait forward by the time in which the check was not run, as in a suspension, so that
/// such time counts towards no limit.
fn discount_time_not_run(mut finding: Finding, round: &Round) -> Finding {
    let since_last_round = elapsed(&mut finding.asked_at, round.now);
    let time_not_run = since_last_round.saturating_sub(
        round
            .interval
            .max(round.earlier.pause)
            .saturating_add(LATE_ROUND_ALLOWANCE),
    );
    for since in [
        &mut finding.erring_since,
        &mut finding.empty_since,
        &mut finding.unread_since,
    ]
    .into_iter()
    .flatten()
    {
        // A stored time may be anything, and a wait that began in the future would never reach its limit.
        let moved = Period::starting(*since, time_not_run).to;
        *since = if round.is_in_future(moved) { round.now } else { moved };
    }
    finding
}

/// Updates one check's finding with this round's assessment or error.
struct Weigher<'a> {
    round: &'a Round,
    check: &'a Check,
    finding: Finding,
    pause: Duration,
    warnings: Vec<String>,
}

impl Weigher<'_> {
    fn on_assessment(
        &mut self,
        Assessment {
            outcome,
            value,
            message,
        }: Assessment,
    ) -> Verdict {
        self.finding.erring_since = None;
        self.finding.unread_since = None;
        self.finding.shown.value = value.map(number);
        self.finding.shown.message = message;
        let verdict = match outcome {
            Outcome::TooEarly => return Verdict::Undecided,
            Outcome::NoNewRequests if self.finding.suspicion.is_some() => return Verdict::Undecided,
            Outcome::NoData(failure) => return self.on_no_data_found(failure),
            Outcome::Starved(failure) => {
                let limit = if let OnNoData::Wait(limit) = self.check.on_no_data {
                    limit
                } else {
                    OnNoData::MAX_WAIT
                };
                return wait_or_fail(elapsed(&mut self.finding.empty_since, self.round.now), limit, failure);
            }
            Outcome::MostlyFailing(failure) if self.finding.suspicion.is_some() => Verdict::Fatal(failure),
            Outcome::Suspect(failure) | Outcome::MostlyFailing(failure) => return self.count_suspect_period(failure),
            // A check that passes with no data need not wait for more data.
            Outcome::TooFewRequests | Outcome::NoNewRequests if self.check.on_no_data == OnNoData::Pass => {
                Verdict::Pass
            }
            Outcome::TooFewRequests | Outcome::NoNewRequests if self.round.step.is_last => Verdict::Undecided,
            Outcome::TooFewRequests | Outcome::NoNewRequests => Verdict::Provisional,
            Outcome::NeedsMoreData => Verdict::Undecided,
            Outcome::Pass => Verdict::Pass,
            Outcome::PassWithCaveat(caveat) => {
                self.finding.caveat = if self.check.dry_run { None } else { Some(caveat) };
                Verdict::Pass
            }
            Outcome::Fail(failure) => Verdict::Fail(failure),
            Outcome::Fatal(failure) => Verdict::Fatal(failure),
        };
        self.finding.empty_since = None;
        self.finding.suspicion = None;
        verdict
    }

    /// Counts one more period that looks worse without proof. Only a healthy period resets the count, or empty periods
    /// in between could delay the step for ever.
    fn count_suspect_period(&mut self, failure: CheckFailure) -> Verdict {
        self.finding.empty_since = None;
        let suspicion = self.finding.suspicion.get_or_insert(Suspicion {
            since: self.round.now,
            periods: 0,
        });
        suspicion.periods = suspicion.periods.saturating_add(1);
        if suspicion.periods < MAX_SUSPECT_PERIODS {
            Verdict::Undecided
        } else {
            Verdict::Fail(failure)
        }
    }

    fn on_no_data_found(&mut self, failure: CheckFailure) -> Verdict {
        match self.check.on_no_data {
            OnNoData::Fail => Verdict::Fail(failure),
            OnNoData::Pass => {
                self.finding.empty_since = None;
                self.finding.suspicion = None;
                Verdict::Pass
            }
            OnNoData::Wait(limit) => {
                wait_or_fail(elapsed(&mut self.finding.empty_since, self.round.now), limit, failure)
            }
        }
    }

    fn on_error(
        &mut self,
        CheckError {
            message,
            blame,
            retry_after,
        }: CheckError,
    ) -> Verdict {
        let metric = self.check.signal();
        let requested_pause = retry_after.unwrap_or_default();
        self.set_message(&message);
        if blame == Blame::Cluster {
            let elapsed = elapsed(&mut self.finding.unread_since, self.round.now);
            return wait_or_fail(
                elapsed,
                self.round.api_server_error_limit,
                CheckFailure::Backend { metric, error: message },
            );
        }
        self.finding.unread_since = None;
        let (Blame::Backend, Some(tolerance)) = (blame, self.round.error_tolerance) else {
            self.pause = requested_pause.min(LONGEST_PAUSE);
            return Verdict::Fail(CheckFailure::Backend { metric, error: message });
        };
        if self.finding.erring_since.is_none() {
            self.warnings.push(format!(
                "The backend of {} fails, which is tolerated for {tolerance:?}: {message}",
                metric.name()
            ));
        }
        let elapsed = elapsed(&mut self.finding.erring_since, self.round.now);
        if elapsed >= tolerance {
            let error = format!("the backend has failed for over {tolerance:?}: {message}");
            return Verdict::Fatal(CheckFailure::Backend { metric, error });
        }
        // The pauses grow with the length of the outage, and the last try comes as the tolerance runs out.
        self.pause = requested_pause.max(elapsed / 2).min(tolerance - elapsed);
        Verdict::Undecided
    }

    fn set_message(&mut self, message: &str) {
        self.finding.shown.message = Some(message.to_owned());
    }
}

fn wait_or_fail(elapsed: Duration, limit: Duration, failure: CheckFailure) -> Verdict {
    if elapsed < limit {
        Verdict::Undecided
    } else {
        Verdict::Fail(failure)
    }
}

/// The time from `since` to `now`. If `since` is unset, this sets it to `now`.
fn elapsed(since: &mut Option<Timestamp>, now: Timestamp) -> Duration {
    now.duration_since(*since.get_or_insert(now))
        .try_into()
        .unwrap_or_default()
}
