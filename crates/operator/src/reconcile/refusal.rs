//! A call that is refused before there is a decision whose status could report it.

use std::time::Duration;

use serin_runtime::{ApiError, ErrorClass};
use tokio::time::Instant;

use super::{Reconciler, canary::Canary, local::LocalState};
use crate::record::Blocker;

/// No watch tells when a role or a policy has been mended.
pub(super) const RETRY: Duration = Duration::from_secs(15);

/// A call that has ended a reconciliation.
pub(super) struct Failure {
    error: ApiError,
    /// What could not be done. With none, the call was the status write itself, or has no refusal to report.
    what: Option<&'static str>,
}

impl Failure {
    /// For `map_err`, on a call whose refusal blocks the Canary.
    pub fn because(what: &'static str) -> impl Fn(ApiError) -> Self {
        move |error| Self {
            error,
            what: Some(what),
        }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self { error, what: None }
    }
}

impl Reconciler<'_> {
    /// Blocks the Canary if the failure needs a person, and otherwise returns its error.
    pub(super) async fn block_if_refused(
        self,
        canary: &mut Canary,
        Failure { error, what }: Failure,
        local: &mut LocalState,
    ) -> Result<(), ApiError> {
        let Some(what) = what else { return Err(error) };
        let reason = match error.class {
            ErrorClass::Conflict | ErrorClass::Retriable => return Err(error),
            ErrorClass::Blocked => Blocker::CLUSTER,
            ErrorClass::Terminal => Blocker::DENIED,
        };
        // A webhook may word each denial differently, and each new status would bring another try at once.
        let was_just_shown = local.refusal_shown_at.is_some_and(|at| at.elapsed() < RETRY);
        self.context.waker.after(self.name, RETRY);
        if was_just_shown && Blocker::of(&canary.status.conditions).is_some_and(|shown| shown.starts_with(what)) {
            return Ok(());
        }
        self.block(canary, Blocker::new(reason, format!("{what}: {error}")), None, local)
            .await?;
        local.refusal_shown_at = Some(Instant::now());
        Ok(())
    }
}
