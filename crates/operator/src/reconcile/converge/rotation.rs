//! Rotation: updating the primary to the promoted template with new Secrets.

use serde_json::Value;
use serin_api::{Revision, without_nulls};
use serin_runtime::{ApiError, Call, ErrorClass};
use serin_workload::{config::Checksums, history, template_of};

use super::{WriteContext, Writer};

impl Writer<'_> {
    /// Points a primary of `size` at `revision`, which is the promoted one with `secrets`.
    pub(super) async fn rotate(&mut self, revision: &Revision, secrets: &Checksums, size: u32) {
        let ctx = self.ctx;
        let call = async {
            if !secrets.is_empty() {
                ctx.save_rotated(revision, secrets).await?;
            }
            ctx.point_primary_at(revision, size).await
        };
        self.attempt(ctx.write_to_primary(&ctx.desired.stable), call).await;
    }
}

impl WriteContext<'_> {
    /// Saves `revision` in the history, which is where a primary is made from. The entry gets its final number when the
    /// rotation ends.
    async fn save_rotated(self, revision: &Revision, secrets: &Checksums) -> Result<(), ApiError> {
        let Self {
            reconciler, snapshot, ..
        } = self;
        let state = &self.snapshot.state;
        let address = snapshot.entry_address(revision);
        let (template, mut config) = self.promoted_template_and_config().await?;
        config.extend(secrets.clone());
        let heading = without_nulls(&snapshot.history().heading(revision, state.runs.wrapping_add(1), None));
        match reconciler
            .api
            .call(Call::Create(address, history::new_entry(heading, template, &config)))
            .await
        {
            // An entry is named after what it holds, so one that exists is right.
            Err(error) if error.class != ErrorClass::Conflict => Err(error),
            _ => Ok(()),
        }
    }

    /// The promoted template and its config. If their entry was deleted, the target and the primary may still have them.
    async fn promoted_template_and_config(self) -> Result<(Value, Checksums), ApiError> {
        let workloads = &self.snapshot.workloads;
        let (Some(promoted), Some(primary)) = (&self.snapshot.state.promoted, &workloads.stable) else {
            return Err(ApiError::overtaken(&workloads.primary.address));
        };
        let target = self.reconciler.confirmed(&workloads.target).await?;
        match target.map(|target| template_of(self.snapshot.plan.binding.kind, &target)) {
            Some(template) if history::revision(&template, &primary.copies) == *promoted => {
                Ok((template, primary.copies.clone()))
            }
            _ => self.template_and_config_of(promoted, None).await,
        }
    }
}
