//! What a measurement means for a release. This is pure.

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

/// So many suspect periods in a row fail a check. A burst is over, and a regression proved, well before.
const SUSPECT_PERIODS: u32 = 10;

/// A backend that asks for more than this is asked again sooner, unless its errors are tolerated for longer.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// What a round may take beyond its interval.
const SLACK: Duration = Duration::from_secs(30);

/// What one check has come to.
#[derive(Debug)]
pub struct Weighed {
    /// What it asks of the release.
    pub verdict: Verdict,
    /// What its next round is to be given.
    pub finding: Finding,
    /// The value that was judged, if any.
    pub value: Option<f64>,
    /// The least time until that round.
    pub pause: Duration,
    /// What users should hear of.
    pub warnings: Vec<String>,
}

/// What `measured` means for `check`, after what it found `earlier`.
pub fn weigh(round: &Round, check: &Check, earlier: Finding, measured: Result<Measurement, CheckError>) -> Weighed {
    let mut finding = resumed(earlier, round);
    let assessed = measured.map(|it| assess(round, check, &it, finding.gathered.get_or_insert_default()));
    let has_no_news = assessed.as_ref().is_ok_and(|it| matches!(it.outcome, Outcome::TooEarly | Outcome::Silent));
    // Backends have new data at different times, so checks might otherwise never pass in the same round.
    if has_no_news && finding.passed_step == Some(round.step.since) {
        let verdict = if finding.shown.verdict == CheckVerdict::Passed { Verdict::Pass } else { Verdict::Provisional };
        if verdict == Verdict::Pass || !round.step.is_last {
            let verdict = if check.dry_run { Verdict::Pass } else { verdict };
            return Weighed { verdict, finding, value: None, pause: Duration::ZERO, warnings: Vec::new() };
        }
    }
    let is_held =
        finding.held_since().is_some() || finding.gathered.as_ref().is_some_and(|it| it.waiting_since.is_some());
    let shown = CheckStatus { name: check.label(), dry_run: check.dry_run.then_some(true), ..CheckStatus::default() };
    let was = std::mem::replace(&mut finding.shown, shown);
    finding.caveat = None;
    let mut scales = Scales { round, check, finding, pause: Duration::ZERO, warnings: Vec::new() };
    let value = assessed.as_ref().ok().and_then(|assessment| assessment.value);
    let verdict = match assessed {
        // Between two scrapes, what is waited for is still what it was.
        Ok(it @ Assessment { outcome: Outcome::TooEarly, .. }) if is_held && scales.finding.erring_since.is_none() => {
            scales.answered(Assessment { message: was.message, ..it })
        }
        Ok(assessment) => scales.answered(assessment),
        Err(check_error) => scales.unanswered(check_error),
    };
    let Scales { mut finding, pause, mut warnings, .. } = scales;
    finding.passed_step = matches!(verdict, Verdict::Pass | Verdict::Provisional).then_some(round.step.since);
    finding.asked_at = finding.held_since().map(|_| round.now);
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
            warnings.extend(
                (check.dry_run && now != was.verdict).then(|| format!("Dry run, so the release goes on: {failure}")),
            );
            now
        }
    };
    let (verdict, pause) = if check.dry_run { (Verdict::Pass, Duration::ZERO) } else { (verdict, pause) };
    Weighed { verdict, finding, value, pause, warnings }
}

/// Time in which a check was not asked, as in a suspension, is part of no spell.
fn resumed(mut finding: Finding, round: &Round) -> Finding {
    let gap = spell(&mut finding.asked_at, round.now);
    let absence = gap.saturating_sub(round.interval.max(round.earlier.pause).saturating_add(SLACK));
    for since in [&mut finding.erring_since, &mut finding.empty_since, &mut finding.unread_since].into_iter().flatten()
    {
        // A stored time may be anything, and a wait that began in the future would never reach its limit.
        let moved = Period::starting(*since, absence).to;
        *since = if round.is_in_future(moved) { round.now } else { moved };
    }
    finding
}

struct Scales<'a> {
    round: &'a Round,
    check: &'a Check,
    finding: Finding,
    pause: Duration,
    warnings: Vec<String>,
}

impl Scales<'_> {
    fn answered(&mut self, Assessment { outcome, value, message }: Assessment) -> Verdict {
        (self.finding.erring_since, self.finding.unread_since) = (None, None);
        (self.finding.shown.value, self.finding.shown.message) = (value.map(number), message);
        let verdict = match outcome {
            Outcome::TooEarly => return Verdict::Undecided,
            Outcome::Silent if self.finding.suspicion.is_some() => return Verdict::Undecided,
            Outcome::NoData(failure) => return self.without_data(failure),
            Outcome::Starved(failure) => {
                let limit = if let OnNoData::Wait(limit) = self.check.on_no_data { limit } else { OnNoData::MAX_WAIT };
                return hold(spell(&mut self.finding.empty_since, self.round.now), limit, failure);
            }
            Outcome::Broken(failure) if self.finding.suspicion.is_some() => Verdict::Fatal(failure),
            Outcome::Suspect(failure) | Outcome::Broken(failure) => return self.suspect(failure),
            // Whoever passes no data at all has no use for a wait for more.
            Outcome::Thin | Outcome::Silent if self.check.on_no_data == OnNoData::Pass => Verdict::Pass,
            Outcome::Thin | Outcome::Silent if self.round.step.is_last => Verdict::Undecided,
            Outcome::Thin | Outcome::Silent => Verdict::Provisional,
            Outcome::Hold => Verdict::Undecided,
            Outcome::Pass => Verdict::Pass,
            Outcome::PassWithout(caveat) => {
                self.finding.caveat = Some(caveat).filter(|_| !self.check.dry_run);
                Verdict::Pass
            }
            Outcome::Fail(failure) => Verdict::Fail(failure),
            Outcome::Fatal(failure) => Verdict::Fatal(failure),
        };
        (self.finding.empty_since, self.finding.suspicion) = (None, None);
        verdict
    }

    /// Only a period that looks well ends a suspicion, so that empty periods between cannot make it last for ever.
    fn suspect(&mut self, failure: CheckFailure) -> Verdict {
        self.finding.empty_since = None;
        let suspicion = self.finding.suspicion.get_or_insert(Suspicion { since: self.round.now, periods: 0 });
        suspicion.periods = suspicion.periods.saturating_add(1);
        if suspicion.periods < SUSPECT_PERIODS { Verdict::Undecided } else { Verdict::Fail(failure) }
    }

    fn without_data(&mut self, failure: CheckFailure) -> Verdict {
        match self.check.on_no_data {
            OnNoData::Fail => Verdict::Fail(failure),
            OnNoData::Pass => {
                (self.finding.empty_since, self.finding.suspicion) = (None, None);
                Verdict::Pass
            }
            OnNoData::Wait(limit) => hold(spell(&mut self.finding.empty_since, self.round.now), limit, failure),
        }
    }

    fn unanswered(&mut self, CheckError { message, blame, retry_after }: CheckError) -> Verdict {
        let (metric, asked) = (self.check.signal(), retry_after.unwrap_or_default());
        self.say(&message);
        if blame == Blame::Cluster {
            let spell = spell(&mut self.finding.unread_since, self.round.now);
            return hold(spell, self.round.patience, CheckFailure::Backend { metric, error: message });
        }
        self.finding.unread_since = None;
        let Some(tolerance) = self.round.error_tolerance.filter(|_| blame == Blame::Backend) else {
            self.pause = asked.min(LONGEST_PAUSE);
            return Verdict::Fail(CheckFailure::Backend { metric, error: message });
        };
        if self.finding.erring_since.is_none() {
            self.warnings.push(format!(
                "The backend of {} fails, which is tolerated for {tolerance:?}: {message}",
                metric.name()
            ));
        }
        let spell = spell(&mut self.finding.erring_since, self.round.now);
        if spell >= tolerance {
            let error = format!("the backend has failed for over {tolerance:?}: {message}");
            return Verdict::Fatal(CheckFailure::Backend { metric, error });
        }
        // The pauses grow with the spell, and the last try comes as the tolerance runs out.
        self.pause = asked.max(spell / 2).min(tolerance - spell);
        Verdict::Undecided
    }

    fn say(&mut self, message: &str) {
        self.finding.shown.message = Some(message.to_owned());
    }
}

fn hold(spell: Duration, limit: Duration, failure: CheckFailure) -> Verdict {
    if spell < limit { Verdict::Undecided } else { Verdict::Fail(failure) }
}

/// How long a spell has lasted, which begins `now` if it had not.
fn spell(since: &mut Option<Timestamp>, now: Timestamp) -> Duration {
    now.duration_since(*since.get_or_insert(now)).try_into().unwrap_or_default()
}
