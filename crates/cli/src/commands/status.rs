//! `status`: waiting for the version that is applied now, and for no other.

use std::time::Duration;

use serde_json::Value;
use serin_api::{Binding, Revision, WorkloadKind, resources::Phase};
use serin_workload::{
    Settings, View,
    config::{Checksums, SourceChecksum},
    template_of,
};

use super::{CommandContext, waiter::Waiter};
use crate::{
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
    output::{self, Level, Page, Tone},
    view::Summary,
};

pub(super) async fn run(
    CommandContext {
        cluster,
        canary,
        format,
    }: CommandContext,
    timeout: Duration,
) -> Result<()> {
    let applied = AppliedTarget::read(&cluster, &canary).await?;
    applied.warn_of_forbidden_config();
    let mut wait = CanaryWait::new(&cluster, canary, timeout);
    let mut revision = None;
    loop {
        let canary = &wait.canary;
        if revision.is_none() {
            revision = applied.observed_revision(&cluster, canary).await?;
        }
        if let Some(verdict) = revision.as_ref().and_then(|revision| verdict(canary, revision)) {
            if verdict.is_ok() || format.is_some() {
                let line = |it: &Summary| Page::of([Tone::Good.of(format_args!("{}: {}", it.name, it.message))]);
                output::show(format, &Summary::of(canary), line)?;
            }
            return verdict;
        }
        wait.next(
            revision
                .is_none()
                .then_some("Waiting for the operator to take the applied version up."),
        )
        .await?;
    }
}

/// Whether `revision` was promoted, or `None` while that is undecided.
fn verdict(canary: &Canary, revision: &Revision) -> Option<Result<()>> {
    let (summary, name) = (&canary.summary, canary.name());
    let fails = |why: &str| Some(Err(Error::Failed(format!("{name}: {why}"))));
    let (is_latest, is_promoted) = (
        summary.applied.as_ref() == Some(revision),
        summary.promoted.as_ref() == Some(revision),
    );
    match canary.status.phase? {
        Phase::Terminating | Phase::Terminated => fails("The Canary is being deleted."),
        _ if !is_latest && is_promoted => Some(Ok(())),
        _ if !is_latest => fails(&format!(
            "Revision {revision} was replaced by another before it was promoted."
        )),
        Phase::Failed => fails(&Summary::of(canary).message),
        Phase::Initialized | Phase::Succeeded => is_promoted.then_some(Ok(())),
        _ => None,
    }
}

/// A Canary that a command is waiting for.
pub(super) struct CanaryWait<'a> {
    pub canary: Canary,
    waiter: Waiter<'a>,
}

impl<'a> CanaryWait<'a> {
    pub fn new(cluster: &'a Cluster, canary: Canary, timeout: Duration) -> Self {
        Self {
            canary,
            waiter: Waiter::new(cluster, timeout),
        }
    }

    /// Prints its status, and reads it again. `waiting` is printed in place of a status that is about an earlier
    /// release.
    pub async fn next(&mut self, waiting: Option<&str>) -> Result<()> {
        let now = Summary::of(&self.canary);
        let cluster = self.waiter.cluster;
        let is_status_relevant = now.blocked || now.suspended || now.tone() == Tone::Busy;
        self.waiter.print_if_changed(match waiting {
            Some(waiting) if !is_status_relevant => waiting.to_owned(),
            _ => format!(
                "{:<16} {:>5} {:>3}%   {}",
                now.status_word(),
                now.progress(),
                now.weight,
                now.message
            ),
        });
        self.waiter
            .check_deadlines(&now.name, &now.message, Some(&self.canary))
            .await?;
        let later = Waiter::read_again(async || self.canary.reload(cluster).await).await?;
        self.waiter.postpone_ping_if(later.status != self.canary.status);
        self.canary = later;
        Ok(())
    }
}

/// The target and its config at one moment.
pub(super) struct AppliedTarget {
    binding: Binding,
    generation: Option<i64>,
    target: Value,
    config: Vec<UsedConfig>,
    /// The config that the user may not read.
    forbidden_config: Vec<String>,
}

/// A ConfigMap or Secret that the target uses.
#[derive(PartialEq)]
struct UsedConfig {
    key: String,
    /// None if it is absent or not tracked.
    checksum: Option<String>,
    /// The checksum as Flagger computes it, without binary data. It stays in the status until the first release after a
    /// takeover.
    flagger_checksum: Option<String>,
}

impl AppliedTarget {
    pub async fn read(cluster: &Cluster, canary: &Canary) -> Result<Self> {
        let binding = canary
            .plan
            .as_ref()
            .map_or_else(|_| canary.binding(), |plan| Ok(&plan.binding))?
            .clone();
        let target = cluster.named(binding.target_kind(), &binding.target).await?;
        let (mut config, mut forbidden_config) = (Vec::new(), Vec::new());
        for reference in references(binding.kind, &target) {
            let key = reference.source.key();
            let checksum = |object: &Value| {
                Some(SourceChecksum::of(object))
                    .filter(|it| it.tracked)
                    .map(|it| it.checksum)
            };
            match cluster.get(reference.source.kind(), &reference.source.name).await {
                Err(Error::Forbidden(_)) => forbidden_config.push(key),
                source => {
                    let mut source = source?;
                    let whole = source.as_ref().and_then(checksum);
                    source
                        .iter_mut()
                        .filter_map(Value::as_object_mut)
                        .for_each(|it| drop(it.remove("binaryData")));
                    config.push(UsedConfig {
                        key,
                        checksum: whole,
                        flagger_checksum: source.as_ref().and_then(checksum),
                    });
                }
            }
        }
        Ok(Self {
            binding,
            generation: canary.generation(),
            target,
            config,
            forbidden_config,
        })
    }

    pub fn warn_of_forbidden_config(&self) {
        for key in &self.forbidden_config {
            output::print_message(
                Level::Warning,
                format_args!("you may not read {key}, so a change to it alone is not waited for"),
            );
        }
    }

    /// The revision of this version, once the Canary's status describes it. Fails if something else is applied first.
    pub async fn observed_revision(&self, cluster: &Cluster, canary: &Canary) -> Result<Option<Revision>> {
        let status = &canary.status;
        let template = |object: &Value| template_of(self.binding.kind, object);
        let metadata = &self.target["metadata"];
        let workload = serin_workload::of(self.binding.kind);
        canary.require_summary()?;
        let has_target = match &canary.summary.target {
            None => false,
            // A target that was deleted and made again counts its generations from the start.
            Some(seen) if metadata["uid"] != seen.uid => false,
            Some(_) if workload.properties().has_pod_template => {
                status.observed_target_generation >= metadata["generation"].as_i64()
            }
            // Any other has no generation to go by, and its controller may name its template only later.
            Some(seen) => {
                let target = cluster.named(self.binding.target_kind(), &self.binding.target).await?;
                workload.digest(&target).as_ref() == Some(&seen.digest)
            }
        };
        if status.observed_generation < self.generation || !has_target || !canary.summary.is_current() {
            return Ok(None);
        }
        let has_flagger_checksums =
            status.last_applied_spec.as_deref() != canary.summary.applied.as_ref().map(Revision::as_str);
        let has_config = |tracked: &Checksums| {
            self.config.iter().all(|it| {
                tracked.get(&it.key)
                    == if has_flagger_checksums {
                        &it.flagger_checksum
                    } else {
                        &it.checksum
                    }
                    .as_ref()
            })
        };
        let is_taken_up = status.tracked_configs.as_ref().is_none_or(has_config);
        let now = Self::read(cluster, canary).await?;
        let is_replaced = template(&now.target) != template(&self.target);
        if is_replaced || now.config != self.config {
            return Err(Error::Failed(format!(
                "{}: The version was replaced by another before it was taken up.",
                canary.name()
            )));
        }
        Ok(if is_taken_up {
            canary.summary.applied.clone()
        } else {
            None
        })
    }
}

/// The config that is part of a revision of `workload`, if the operator tracks config.
fn references(kind: WorkloadKind, workload: &Value) -> Vec<serin_workload::config::Reference> {
    View::of(
        kind,
        workload,
        &Settings {
            track_config: true,
            ..Settings::default()
        },
    )
    .references
}
