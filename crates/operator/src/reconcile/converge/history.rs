//! ControllerRevisions, which are never watched and are read on demand.

use serde_json::Value;
use serin_api::{Kind, Revision, without_nulls};
use serin_release::{Entry, Outcome};
use serin_runtime::{ApiError, Call, ErrorClass, Version, WRITE_DEADLINE, or_null};
use serin_workload::{
    config::{Checksums, Source},
    history, template_of,
};

use super::{WriteContext, Writer};
use crate::reconcile::{
    lost_entry::find_in_rollout_history,
    takeover,
    write_tracker::{Write, WriteKey},
};

/// The limit for a list: far more entries than are ever kept. Any beyond this are pruned at the next release.
const ENTRIES_LISTED: u32 = 100;

/// What is known already, and so need not be read from the API server.
struct AlreadyRead {
    entry: Option<Version>,
    target: Option<Value>,
}

impl Writer<'_> {
    /// Writes the history entry that the decision asks for.
    pub(super) async fn history(&mut self) {
        let ctx = self.ctx;
        let Some(entry) = ctx
            .desired
            .history
            .as_ref()
            .filter(|it| Some(*it) != self.local.written_entry.as_ref())
        else {
            return;
        };
        if ctx.snapshot.workload().properties().keeps_own_history {
            self.local.written_entry = Some(entry.clone());
            return ctx.reconciler.context.waker.now(ctx.reconciler.name);
        }
        // Such an outcome has its copies of config deleted, and one whose create has timed out would come back.
        let deletes_copies = entry.outcome.is_some_and(|outcome| outcome != Outcome::Promoted);
        if let Some(at) = self
            .local
            .copies_settle_at
            .filter(|at| deletes_copies && *at > ctx.reconciler.now)
        {
            self.earlier.wanted.push(WriteKey::History);
            return ctx.reconciler.wake_at(at);
        }
        let may_create_copies = entry.outcome.is_none() && !ctx.snapshot.config.checksums.is_empty();
        let what = ctx.snapshot.entry_address(&entry.revision).to_string();
        let write = Write {
            run: ctx.planned.fails_run,
            ..Write::new(WriteKey::History, what, entry)
        };
        let same_entry = self
            .local
            .written_entry
            .as_ref()
            .is_some_and(|last| last.revision == entry.revision);
        let version = if same_entry {
            self.local.entry_version.clone()
        } else {
            None
        };
        let already_read = AlreadyRead {
            entry: version,
            target: self.earlier.target.take(),
        };
        let call = async {
            match ctx.write_entry(entry, already_read).await {
                // A run that is over must end, even if its outcome cannot be stored.
                Err(api_error) if api_error.class == ErrorClass::Terminal && entry.outcome.is_some() => {
                    tracing::warn!(
                        "the outcome of revision {} is not in its history: {api_error}",
                        entry.revision
                    );
                    Ok(Value::Null)
                }
                result => result,
            }
        };
        if let Some(stored) = self.attempt(write, call).await {
            self.local.entry_version = (!stored.is_null()).then(|| Version::of(&stored));
            self.local.written_entry = Some(entry.clone());
        } else if may_create_copies && self.local.write_tracker.is_unanswered(&WriteKey::History) {
            self.local.copies_settle_at = ctx.reconciler.context.clock.now().checked_add(WRITE_DEADLINE).ok();
        }
    }
}

impl WriteContext<'_> {
    /// The template and config checksums of `revision`. If its entry was deleted, they come from `target` if
    /// `revision` is still the latest, and otherwise from the workloads' own history.
    pub(super) async fn template_and_config_of(
        self,
        revision: &Revision,
        target: Option<&Value>,
    ) -> Result<(Value, Checksums), ApiError> {
        let (address, config) = (self.snapshot.entry_address(revision), &self.snapshot.config.checksums);
        let template = target.map(|target| template_of(self.snapshot.plan.binding.kind, target));
        // A revision is the digest of what it holds, so a target with that digest is as good as the entry.
        if let Some(template) = template
            .as_ref()
            .filter(|template| history::revision(template, config) == *revision)
        {
            return Ok((template.clone(), config.clone()));
        }
        let entry = or_null(self.reconciler.api.call(Call::Get(address.clone())).await)?;
        match (history::template(&entry), template) {
            (Some(template), _) => Ok((template.clone(), history::config(&entry))),
            (None, Some(template)) if self.is_latest(revision) => Ok((template, config.clone())),
            (None, _) => find_in_rollout_history(self.reconciler, self.snapshot, revision)
                .await?
                .ok_or_else(|| {
                    ApiError::new(
                        ErrorClass::Terminal,
                        format!("{address}, which held its template, is gone"),
                    )
                }),
        }
    }

    fn is_latest(self, revision: &Revision) -> bool {
        self.snapshot.workloads.candidate.is_some() && self.snapshot.state.latest() == Some(revision)
    }

    /// Creates or updates an entry, and returns it as it is stored, or null if there is none and it is too late to make
    /// one.
    async fn write_entry(self, entry: &Entry, already_read: AlreadyRead) -> Result<Value, ApiError> {
        let outcome = entry.outcome.map(|outcome| match outcome {
            Outcome::Promoted => history::PROMOTED,
            Outcome::Failed => "Failed",
            Outcome::Superseded => "Superseded",
            Outcome::Reverted => "Reverted",
        });
        let heading = self.snapshot.history().heading(&entry.revision, entry.run, outcome);
        // Try the write that is likeliest to succeed, which saves a read.
        let first_try = match already_read.entry {
            Some(version) => Some(self.patch_heading(&entry.revision, &version, &heading).await),
            None if outcome.is_none() && self.is_latest(&entry.revision) => {
                Some(self.create_entry(&entry.revision, &heading, already_read.target).await)
            }
            None => None,
        };
        let stored = match first_try {
            Some(Ok(stored)) => stored,
            Some(Err(api_error)) if api_error.class == ErrorClass::Retriable => return Err(api_error),
            _ => match self
                .reconciler
                .api
                .call(Call::Get(self.snapshot.entry_address(&entry.revision)))
                .await
            {
                Err(api_error) if api_error.not_found => self.create_entry(&entry.revision, &heading, None).await?,
                reply => {
                    self.patch_heading(&entry.revision, &Version::of(&reply?), &heading)
                        .await?
                }
            },
        };
        // The entry is written before the copies of config, since only it says which copies there are to delete.
        let config = history::config(&stored);
        if outcome.is_none() && self.is_latest(&entry.revision) {
            self.ensure_copies(&config).await?;
        }
        let may_have_too_many_entries =
            outcome.is_none() && usize::try_from(entry.run).is_ok_and(|run| run > history::KEPT);
        let has_copies = !config.is_empty() || !self.snapshot.config.copies.is_empty();
        if may_have_too_many_entries || (outcome.is_some() && has_copies) {
            let active = outcome.is_none().then_some(&entry.revision);
            self.prune(active).await?;
        }
        if outcome.is_some() {
            takeover::drop_flaggers_copies(self.reconciler, self.snapshot).await?;
        }
        Ok(stored)
    }

    /// Patches an entry's run and outcome. Naming `version` keeps a delayed write from undoing a later one.
    async fn patch_heading(self, revision: &Revision, version: &Version, heading: &Value) -> Result<Value, ApiError> {
        self.reconciler
            .api
            .call(Call::guarded_patch(
                &self.snapshot.entry_address(revision),
                version.as_str(),
                heading.clone(),
            ))
            .await
    }

    pub(super) async fn ensure_copies(self, config: &Checksums) -> Result<(), ApiError> {
        for (key, checksum) in config {
            if let Some(source) = Source::of_key(key) {
                self.ensure_copy(&source, checksum).await?;
            }
        }
        Ok(())
    }

    /// Saves the target's template, unless it is no longer that of `revision`.
    async fn create_entry(
        self,
        revision: &Revision,
        heading: &Value,
        target: Option<Value>,
    ) -> Result<Value, ApiError> {
        let workloads = &self.snapshot.workloads;
        let view = match &workloads.candidate {
            Some(view) if self.is_latest(revision) => view,
            _ => return Ok(Value::Null),
        };
        let target = if target.is_some() {
            target
        } else {
            self.reconciler.api.fetch(&workloads.target.address).await?
        };
        let template = target
            .filter(|target| view.describes(target))
            .map(|target| template_of(view.kind, &target));
        let template = template.ok_or_else(|| ApiError::overtaken(&workloads.target.address))?;
        let entry = history::new_entry(without_nulls(heading), template, &self.snapshot.config.checksums);
        self.reconciler
            .api
            .call(Call::Create(self.snapshot.entry_address(revision), entry))
            .await
    }

    /// Deletes old entries, and the copies of config that no kept entry needs. `active` is the revision under test.
    async fn prune(self, active: Option<&Revision>) -> Result<(), ApiError> {
        let context = self.reconciler.context;
        let (kind, namespace) = (
            Kind::CONTROLLER_REVISION,
            Some(self.reconciler.name.namespace.to_string()),
        );
        let mut list = self
            .reconciler
            .api
            .call(Call::List {
                kind,
                namespace,
                labels: self.snapshot.history().selector(),
                limit: ENTRIES_LISTED,
            })
            .await?;
        // Drop the templates. They are nearly all of the list's memory, and many Canaries may be holding a list at
        // once.
        for entry in list["items"].as_array_mut().into_iter().flatten() {
            history::keep_heading_and_config(entry);
            backdate_if_from_before_reset(entry, self.snapshot.state.runs);
        }
        let on_primary = self
            .snapshot
            .workloads
            .stable
            .as_ref()
            .and_then(|primary| primary.revision.as_ref());
        let needed: Vec<_> = self
            .snapshot
            .state
            .promoted
            .iter()
            .chain(on_primary)
            .chain(active)
            .collect();
        let entries = list["items"].as_array().map_or(&[][..], Vec::as_slice);
        let surplus = self.snapshot.history().surplus(entries, &needed);

        let copies = surplus
            .copies
            .iter()
            .filter_map(|(key, checksum)| Some(self.copy_address(&Source::of_key(key)?, checksum)));
        // The primary's own entry may have been deleted, so the copies that it mounts are kept by name.
        let mounted = self
            .snapshot
            .workloads
            .stable
            .iter()
            .flat_map(|primary| &primary.copies);
        let mounted = Vec::from_iter(
            mounted.filter_map(|(key, checksum)| Some(self.copy_address(&Source::of_key(key)?, checksum))),
        );
        let copies: Vec<_> = copies
            .filter(|copy| !mounted.contains(copy) && !context.cache.is_absent(copy))
            .collect();
        for copy in copies {
            if let Some(object) = self
                .reconciler
                .api
                .fetch(&copy)
                .await?
                .filter(|object| self.snapshot.owner.owns(object))
            {
                self.reconciler.api.delete(copy, &object).await?;
            }
        }
        for name in &surplus.entries {
            if let Some(entry) = entries.iter().find(|entry| entry["metadata"]["name"] == **name) {
                self.reconciler
                    .api
                    .delete(self.reconciler.name.sibling(kind, name), entry)
                    .await?;
            }
        }
        Ok(())
    }
}

/// Entries are ranked by the number of their run, and a takeover from Flagger starts that count again. An entry with a
/// number that the count has not reached is from before then. This ranks it below all others, in memory only.
fn backdate_if_from_before_reset(entry: &mut Value, runs: u32) {
    // A rotation of Secrets saves its entry under the next number.
    let highest = i64::from(runs) + 1;
    if let Some(number) = entry["revision"].as_i64()
        && number > highest
    {
        entry["revision"] = (number - i64::MAX).into();
    }
}

#[cfg(test)]
mod tests {
    use serin_api::Owner;
    use serin_workload::history::History;

    use super::*;

    #[test]
    fn after_the_run_counter_is_reset_the_oldest_entries_from_before_go_first() {
        let owner = Owner {
            namespace: "shop".into(),
            name: "web".into(),
            uid: "1".into(),
            by_label: true,
        };
        let history = History {
            owner: &owner,
            target: "web",
        };
        let entry = |run: u32| history.heading(&Revision::stored(run.to_string()), run, None);
        let mut entries = Vec::from_iter((21..=30).chain(1..=3).map(entry));
        entries
            .iter_mut()
            .for_each(|entry| backdate_if_from_before_reset(entry, 2));
        assert_eq!(history.surplus(&entries, &[]).entries, ["web-23", "web-22", "web-21"]);
    }
}
