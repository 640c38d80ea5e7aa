//! What the cluster does not let the operator do: other people's admission webhooks, and a role that lacks a rule.

use std::{collections::BTreeSet, time::Duration};

use serde_json::Value;
use serin_api::Kind;
use serin_runtime::{ApiError, Call};
use tokio::time::Instant;

use super::{
    objects::{WEB, address_of},
    storage::api_error,
};
use crate::{
    checks::rest,
    scenario::{DEADLINE, Defect, Version},
    world::World,
};

/// How long the operator may be refused again and again before it must have said so.
const SILENCE_ALLOWED_FOR: Duration = Duration::from_secs(30);

/// More than the operator's longest backoff.
const LONGEST_PAUSE_BETWEEN_TRIES: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Refusal {
    /// An admission webhook denies each create and patch.
    Denied,
    /// RBAC forbids every call.
    Forbidden,
}

impl Refusal {
    /// The words of the API server.
    fn message(self) -> &'static str {
        match self {
            Self::Denied => "admission webhook policy.example.com denied the request: not today",
            Self::Forbidden => "is forbidden: User serin cannot do that",
        }
    }

    fn error(self, kind: Kind) -> ApiError {
        api_error(&address_of(kind, WEB), 403, self.message())
    }
}

#[derive(Default)]
pub(crate) struct Policies {
    /// The latest one that was set.
    rule: Option<Rule>,
    /// The kinds of which admission has denied a write. The operator does not make such a write again.
    pub denied: BTreeSet<Kind>,
    /// The kinds that were forbidden for so long that, with the waits between tries, a deadline may have run out.
    pub long_forbidden: BTreeSet<Kind>,
}

struct Rule {
    refusal: Refusal,
    kind: Kind,
    until: Instant,
    /// The first and the last of the refusals that have followed each other with no long pause.
    refusals: Option<(Instant, Instant)>,
    /// Whether a status or an Event has quoted it.
    is_reported: bool,
}

impl Policies {
    /// When the latest rule ends, or ended.
    pub fn end(&self) -> Option<Instant> {
        self.rule.as_ref().map(|rule| rule.until)
    }

    /// Why `kind` cannot be listed, and until when.
    pub fn forbids_list(&self, kind: Kind) -> Option<(ApiError, Instant)> {
        let rule = self.rule.as_ref()?;
        let is_forbidden = rule.refusal == Refusal::Forbidden && rule.kind == kind && Instant::now() < rule.until;
        is_forbidden.then(|| (rule.refusal.error(kind), rule.until))
    }
}

impl World {
    /// Refuses the operator's calls about `kind` for `span`. This takes the place of any earlier rule.
    pub fn refuse(&mut self, refusal: Refusal, kind: Kind, span: Duration) {
        let until = self.policies.end().unwrap_or(self.began).max(Instant::now() + span);
        self.last_activity = self.last_activity.max(until);
        if refusal == Refusal::Forbidden && until - Instant::now() + 2 * SILENCE_ALLOWED_FOR > DEADLINE {
            self.policies.long_forbidden.insert(kind);
            if kind == Kind::DEPLOYMENT {
                self.safety.expect_unwritable_primary(until - self.began);
            }
        }
        let status = self.storage.canary().map(|canary| canary["status"].to_string());
        let goes_on = |rule: &Rule| {
            (rule.refusal, rule.kind) == (refusal, kind) && Instant::now() < rule.until + LONGEST_PAUSE_BETWEEN_TRIES
        };
        let is_reported = status.is_some_and(|status| status.contains(refusal.message()))
            || self
                .policies
                .rule
                .as_ref()
                .is_some_and(|rule| rule.is_reported && goes_on(rule));
        self.policies.rule = Some(Rule {
            refusal,
            kind,
            until,
            refusals: None,
            is_reported,
        });
    }

    /// The error with which the operator's `call` is refused, if it is. It also checks that a refusal which lasts is
    /// reported, as P4 (nothing hangs in silence) demands.
    pub fn apply_policies(&mut self, call: &Call) -> Result<(), ApiError> {
        let (kind, now) = (call.kind(), Instant::now());
        if gives_primary_a_denied_image(call) {
            return Err(self.count_refusal(Refusal::Denied, kind));
        }
        let has_other_blocker = rest::shows_users_mistake(self);
        let Some(rule) = self.policies.rule.as_mut().filter(|rule| now < rule.until) else {
            return Ok(());
        };
        let refusal = rule.refusal;
        if let Call::Create(_, report) | Call::PutStatus(_, report) = call {
            rule.is_reported |= report.to_string().contains(refusal.message());
        }
        let is_admitted = matches!(call, Call::Create(..) | Call::Patch(..));
        if rule.kind != kind || (refusal == Refusal::Denied && !is_admitted) {
            return Ok(());
        }
        // The status names one blocker at a time, and the next once that is mended.
        if has_other_blocker {
            rule.refusals = None;
        }
        let series = rule
            .refusals
            .filter(|(_, last)| now - *last < LONGEST_PAUSE_BETWEEN_TRIES);
        let first = series.map_or(now, |(first, _)| first);
        rule.refusals = Some((first, now));
        // No status is written while a list that it needs hangs.
        let silent_since = self
            .disturbed_until
            .max(first)
            .max(self.network.lists_hang_until.unwrap_or(first));
        // A Canary that has gone has no status, and no Events.
        let can_report = self.storage.canary().is_some();
        if can_report && !rule.is_reported && now > silent_since + SILENCE_ALLOWED_FOR {
            self.fail(format!(
                "its calls about {} are {refusal:?}, and it does not say so (P4)",
                kind.plural
            ));
        }
        Err(self.count_refusal(refusal, kind))
    }

    fn count_refusal(&mut self, refusal: Refusal, kind: Kind) -> ApiError {
        if refusal == Refusal::Denied {
            self.policies.denied.insert(kind);
        }
        self.coverage.count("calls that were refused", refusal);
        refusal.error(kind)
    }
}

fn gives_primary_a_denied_image(call: &Call) -> bool {
    let (Call::Create(address, body) | Call::Patch(address, body)) = call else {
        return false;
    };
    let template: &Value = &body["spec"]["template"];
    address.name.name.ends_with("-primary") && Version::image_of(template).has(Defect::Denied)
}
