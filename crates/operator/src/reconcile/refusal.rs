//! A call that is refused before there is a decision whose status could report it.

use std::time::Duration;

use serin_runtime::{ApiError, ErrorClass};
use tokio::time::Instant;

use super::{Reconciler, canary::Canary, local::LocalState};
use crate::record::Blocker;

/// No watch tells when a role or a policy has been mended.
const RETRY: Duration = Duration::from_secs(15);

impl Reconciler<'_> {
    /// Blocks the Canary if `error` needs a person, and otherwise returns it. `what` says what could not be done.
    pub(super) async fn block_if_refused(
        self,
        canary: &mut Canary,
        what: &str,
        error: ApiError,
        local: &mut LocalState,
    ) -> Result<(), ApiError> {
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
