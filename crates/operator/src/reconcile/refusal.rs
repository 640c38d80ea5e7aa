//! A call that is refused before there is a decision whose status could report it.

use std::time::Duration;

use serin_runtime::{ApiError, ErrorClass};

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
        let message = format!("{what}: {error}");
        let blocker = match error.class {
            ErrorClass::Conflict | ErrorClass::Retriable => return Err(error),
            ErrorClass::Blocked => Blocker::new(Blocker::CLUSTER, message),
            // A webhook may word each denial differently, and each new status would bring another try at once.
            ErrorClass::Terminal => {
                let earlier = Blocker::with_reason(&canary.status.conditions, Blocker::DENIED);
                Blocker::new(
                    Blocker::DENIED,
                    earlier.filter(|it| it.starts_with(what)).unwrap_or(message),
                )
            }
        };
        self.context.waker.after(self.name, RETRY);
        self.block(canary, blocker, None, local).await
    }
}
