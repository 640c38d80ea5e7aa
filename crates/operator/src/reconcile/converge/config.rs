//! The primary's copies of ConfigMaps and Secrets.

use serde_json::Value;
use serin_api::{Claim, without_nulls};
use serin_runtime::{Address, ApiError, Call, ErrorClass};
use serin_workload::config::{Source, SourceChecksum};

use super::{WriteContext, Writer};
use crate::reconcile::write_tracker::Write;

impl Writer<'_> {
    /// Recreates copies that the primary uses and that someone has deleted.
    pub(super) async fn recreate_deleted_copies(&mut self) {
        let ctx = self.ctx;
        for copy in ctx
            .snapshot
            .config
            .copies
            .iter()
            .filter(|copy| copy.observed.cached.is_none() && copy.can_be_made)
        {
            let call = async {
                ctx.check_preconditions().await?;
                ctx.ensure_copy(&copy.source, &copy.checksum)
                    .await
                    .map(|()| Value::Null)
            };
            self.attempt(Write::of(&copy.observed.address, &copy.checksum), call)
                .await;
        }
    }
}

impl WriteContext<'_> {
    pub(super) fn copy_address(self, source: &Source, checksum: &str) -> Address {
        self.reconciler.name.sibling(
            source.kind(),
            &source.copy_name(&self.snapshot.plan.binding.target, checksum),
        )
    }

    /// Creates the copy of `source` at `checksum` if it is missing. The source must then still have that checksum.
    pub(super) async fn ensure_copy(self, source: &Source, checksum: &str) -> Result<(), ApiError> {
        let (context, address) = (self.reconciler.context, self.copy_address(source, checksum));
        let has_checksum = |object: &Value| SourceChecksum::of(object).checksum == checksum;
        if let Some(copy) = self.reconciler.api.fetch(&address).await? {
            if self.snapshot.owner.owns(&copy) || (has_checksum(&copy) && Claim::of(&copy).is_none()) {
                return Ok(());
            }
            return Err(ApiError::new(
                ErrorClass::Blocked,
                format!("{address} exists, and is not this Canary's copy"),
            ));
        }
        let origin = self.reconciler.name.sibling(source.kind(), &source.name);
        let object = self.reconciler.api.fetch(&origin).await?;
        let object = object.ok_or_else(|| ApiError::new(ErrorClass::Blocked, format!("{origin} does not exist")))?;
        if !has_checksum(&object) {
            // If the snapshot knew of the change already, the content that was analysed is gone for good.
            let was_current = self
                .snapshot
                .config
                .checksums
                .get(&source.key())
                .is_some_and(|current| current == checksum);
            let class = if was_current {
                ErrorClass::Conflict
            } else {
                ErrorClass::Terminal
            };
            return Err(ApiError::new(
                class,
                format!("{address} is gone, and {origin} has changed"),
            ));
        }
        let copy = source.copy(
            &object,
            &self.snapshot.owner,
            &self.snapshot.plan.binding.target,
            &context.workloads,
        );
        self.reconciler
            .api
            .write(&address, Call::Create(address.clone(), without_nulls(&copy)))
            .await
            .map(drop)
    }
}
