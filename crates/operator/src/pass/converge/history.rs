//! ControllerRevisions, which are never watched and are read on demand.

use serde_json::Value;
use serin_api::{Kind, Revision, merge_patch};
use serin_release::{Entry, Outcome};
use serin_workload::history::{self, History};

use super::{Job, Writer};
use crate::{
    cluster::{Address, Call, Class, Fault},
    pass::attempts::{Slot, Write, intent},
};

/// Far more than are ever kept. Any beyond it go at the next release.
const ENTRIES_LISTED: u32 = 100;

impl Writer<'_> {
    pub(super) async fn history(&mut self) {
        let job = self.job;
        let Some(entry) = job.decision.world.history.as_ref().filter(|it| Some(*it) != self.notes.recorded.as_ref())
        else {
            return;
        };
        let what = job.entry_address(&entry.revision).to_string();
        let write = Write { slot: Slot::History, intent: intent(entry), what, run: job.run() };
        let call = async {
            match job.record(entry).await {
                // A run that is over must end, even if its outcome cannot be written down.
                Err(fault) if fault.class == Class::Terminal && entry.outcome.is_some() => {
                    tracing::warn!("the outcome of revision {} is not in its history: {fault}", entry.revision);
                    Ok(Value::Null)
                }
                result => result.map(|()| Value::Null),
            }
        };
        if self.attempt(write, call).await.is_some() {
            self.notes.recorded = Some(entry.clone());
        }
    }
}

impl<'a> Job<'a> {
    fn history(self) -> History<'a> {
        History { owner: &self.scene.owner, target: &self.scene.plan.binding.target }
    }

    fn entry_address(self, revision: &Revision) -> Address {
        self.pass.name.sibling(Kind::CONTROLLER_REVISION, &self.history().name(revision))
    }

    /// The saved template of `revision`. If someone deleted that, `target` will do so long as it has not moved on.
    pub(super) async fn template(self, revision: &Revision, target: Option<&Value>) -> Result<Value, Fault> {
        let address = self.entry_address(revision);
        let saved = match self.pass.context.call(Call::Get(address.clone())).await {
            Err(fault) if fault.not_found => Value::Null,
            reply => reply?,
        };
        let current = target.filter(|_| self.decision.state.latest() == Some(revision));
        let template = history::template(&saved).or(current.map(|target| &target["spec"]["template"]));
        template
            .cloned()
            .ok_or_else(|| Fault::new(Class::Terminal, format!("{address}, which held its template, is gone")))
    }

    async fn record(self, entry: &Entry) -> Result<(), Fault> {
        let outcome = entry.outcome.map(|outcome| match outcome {
            Outcome::Promoted => "Promoted",
            Outcome::Failed => "Failed",
            Outcome::Superseded => "Superseded",
            Outcome::Reverted => "Reverted",
        });
        let heading = self.history().heading(&entry.revision, entry.run, outcome);
        match self.pass.context.call(Call::Patch(self.entry_address(&entry.revision), heading.clone())).await {
            Err(fault) if fault.not_found => self.save(&entry.revision, &heading).await?,
            reply => drop(reply?),
        }
        if outcome.is_none() && usize::try_from(entry.run).is_ok_and(|run| run > history::KEPT) {
            self.prune(&entry.revision).await?;
        }
        Ok(())
    }

    /// Saves the target's template, unless it is no longer that of `revision`.
    async fn save(self, revision: &Revision, heading: &Value) -> Result<(), Fault> {
        let (context, seen) = (self.pass.context, &self.scene.target);
        let Some(view) = seen.workload().filter(|_| self.decision.state.latest() == Some(revision)) else {
            return Ok(());
        };
        let target = context.fetch(&seen.address).await?;
        let target = target.filter(|target| Revision::of(&target["spec"]["template"]) == view.digest);
        let target = target.ok_or_else(|| Fault::new(Class::Conflict, format!("{} has changed", seen.address)))?;
        let entry = history::snapshot(merge_patch(&Value::Null, heading).unwrap_or_default(), &target);
        context.call(Call::Create(self.entry_address(revision), entry)).await.map(drop)
    }

    async fn prune(self, active: &Revision) -> Result<(), Fault> {
        let (kind, namespace) = (Kind::CONTROLLER_REVISION, Some(self.pass.name.namespace.clone()));
        let list = Call::List { kind, namespace, labels: self.history().selector(), limit: ENTRIES_LISTED };
        let list = self.pass.context.call(list).await?;
        let needed: Vec<_> = self.decision.state.promoted.iter().chain([active]).collect();
        for name in self.history().surplus(list["items"].as_array().map_or(&[], Vec::as_slice), &needed) {
            self.pass.context.call(Call::Delete(self.pass.name.sibling(kind, &name))).await?;
        }
        Ok(())
    }
}
