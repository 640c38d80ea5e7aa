//! The ConfigMaps and Secrets of a workload. One is read only when it has changed, and only its checksum is kept.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serin_api::{Binding, Kind};
use serin_runtime::{Name, Version, cache::Unknown};
use serin_workload::config::{Checksums, Source, SourceChecksum};

use crate::{
    cache::Reader,
    reconcile::{Reconciler, canary::Canary, observed_object::ObservedObject, snapshot::Workloads},
    record::{StoredChecksum, StoredChecksums},
};

const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(in crate::reconcile) struct Config {
    sources: Vec<UsedSource>,
    /// The copies that the primary's pods use.
    pub copies: Vec<Copy>,
    /// The target's tracked config.
    pub checksums: Checksums,
    /// The tracked config that either side uses, as far as it could be read.
    pub current: Checksums,
    /// Whether a Secret that may have changed for the primary could not be read.
    pub is_incomplete: bool,
    /// The sources of which the primary has an older copy.
    pub stale: Vec<String>,
    /// What the record is to keep of the tracked config.
    pub versioned_checksums: StoredChecksums,
    /// Why some of the target's config is missing or cannot be read.
    pub lacks: Option<String>,
}

struct UsedSource {
    source: Source,
    observed: ObservedObject,
    /// `None` if only the primary uses it, through its copy.
    optional: Option<bool>,
    /// Whether its kind cannot be watched, so that its absence means nothing.
    is_unwatchable: bool,
    /// The checksum of the primary's copy.
    copied: Option<String>,
}

pub(in crate::reconcile) struct Copy {
    pub source: Source,
    pub checksum: String,
    pub observed: ObservedObject,
    /// Whether the source still has the content that the copy should.
    pub can_be_made: bool,
}

/// What was last read of each source, unless the record has it.
#[derive(Default)]
pub(in crate::reconcile) struct ChecksumCache {
    known: Vec<(Source, Version, SourceChecksum)>,
    /// The last error, and when to try again.
    failure: Option<(String, Timestamp)>,
}

impl Config {
    pub(super) fn read(
        canary: &Name,
        binding: &Binding,
        workloads: &Workloads,
        reader: &mut Reader,
    ) -> Result<Self, Unknown> {
        let mut config = Self::default();
        // Every object is asked for before any answer is used, so that direct reads run side by side.
        let mut read = |address| {
            let mut unknown = None;
            ObservedObject::read_or_lack(reader, address, &mut unknown).map(|observed| (observed, unknown))
        };
        let mut sources = BTreeMap::new();
        let mut copies = Vec::new();
        for (key, checksum) in workloads.stable.iter().flat_map(|primary| &primary.copies) {
            let Some(source) = Source::of_key(key) else { continue };
            let address = canary.sibling(source.kind(), &source.copy_name(&binding.target, checksum));
            copies.push((source.clone(), checksum.clone(), read(address)));
            sources.insert(source, None);
        }
        let references = workloads.candidate.iter().flat_map(|target| &target.references);
        sources.extend(references.map(|reference| (reference.source.clone(), Some(reference.optional))));
        let answers = Vec::from_iter(
            sources
                .keys()
                .map(|source| read(canary.sibling(source.kind(), &source.name))),
        );

        for (source, checksum, answer) in copies {
            if let (observed, None) = answer? {
                config.copies.push(Copy {
                    source,
                    checksum,
                    observed,
                    can_be_made: false,
                });
            }
        }
        for ((source, optional), answer) in sources.into_iter().zip(answers) {
            let (observed, unknown) = answer?;
            let copied = workloads
                .stable
                .as_ref()
                .and_then(|primary| primary.copies.get(&source.key()))
                .cloned();
            config.sources.push(UsedSource {
                source,
                observed,
                optional,
                is_unwatchable: unknown.is_some(),
                copied,
            });
            if optional.is_some() && config.lacks.is_none() {
                config.lacks = unknown;
            }
        }
        Ok(config)
    }

    /// Fills in the checksums. One that cannot be read stays as the status has it, so that an error is never a change.
    pub async fn read_changes(&mut self, reconciler: Reconciler<'_>, canary: &Canary, cache: &mut ChecksumCache) {
        let last = canary.status.tracked_configs.clone().unwrap_or_default();
        let stored = canary
            .readable_record()
            .map(|record| record.checksums.clone())
            .unwrap_or_default();
        cache.forget_unless(|source| {
            let is_unstored = |used: &UsedSource| used.source == *source && used.stored_checksum(&stored).is_none();
            self.sources.iter().any(is_unstored)
        });
        // A primary that Flagger made does not list its copies.
        let are_copies_known = self.sources.iter().any(|used| used.copied.is_some());
        for used in &self.sources {
            let (key, address) = (used.source.key(), &used.observed.address);
            let versioned = match used.stored_checksum(&stored) {
                Some(versioned) => Ok(Some(versioned)),
                None => cache.of(reconciler, used).await,
            };
            if let Ok(Some((
                version,
                SourceChecksum {
                    checksum,
                    tracked: true,
                },
            ))) = &versioned
            {
                let (version, checksum) = (version.as_str().to_owned(), checksum.clone());
                self.versioned_checksums
                    .insert(key.clone(), StoredChecksum { version, checksum });
            }
            let content = versioned.map(|versioned| versioned.map(|(_, content)| content));
            if let Ok(Some(content)) = &content
                && let Some(copy) = self.copies.iter_mut().find(|it| it.source == used.source)
            {
                copy.can_be_made = copy.checksum == content.checksum;
                if !copy.can_be_made {
                    self.stale.push(key.clone());
                }
            }
            match &content {
                Ok(Some(content)) if content.tracked => {
                    self.current.insert(key.clone(), content.checksum.clone());
                }
                Ok(Some(_)) => {}
                Ok(None) if used.optional != Some(false) && !used.is_unwatchable => {}
                // One that is missing must not keep the others from being rotated.
                Ok(None) | Err(_) if are_copies_known && used.copied.is_none() => {}
                Ok(None) if !used.is_unwatchable && used.copied.is_some() && used.copied.as_ref() == last.get(&key) => {
                }
                Ok(None) | Err(_) => self.is_incomplete |= used.source.kind() == Kind::SECRET,
            }
            let Some(optional) = used.optional else { continue };
            let checksum = match content {
                Ok(Some(content)) => content.tracked.then_some(content.checksum),
                Ok(None) if optional && !used.is_unwatchable => None,
                Ok(None) => {
                    self.lacks
                        .get_or_insert(format!("{address}, which the target requires, does not exist"));
                    last.get(&key).cloned()
                }
                Err(error) => {
                    self.lacks.get_or_insert(format!("{address} cannot be read: {error}"));
                    last.get(&key).cloned()
                }
            };
            self.checksums.extend(checksum.map(|checksum| (key, checksum)));
        }
    }

    /// The tracked config that the target's pods read.
    pub fn tracked(&self) -> impl Iterator<Item = &ObservedObject> {
        self.sources
            .iter()
            .filter(|used| self.checksums.contains_key(&used.source.key()))
            .map(|used| &used.observed)
    }

    /// A copy that the primary's pods need in order to start, and that only a new release can bring back.
    pub fn unrecoverable_copy(&self) -> Option<String> {
        let lost = self
            .copies
            .iter()
            .find(|copy| copy.observed.cached.is_none() && !copy.can_be_made)?;
        Some(format!(
            "{} was deleted, and its source has changed since; new primary pods cannot start until the next promotion",
            lost.observed.address
        ))
    }
}

impl UsedSource {
    /// The record's checksum, if the source has not been written since.
    fn stored_checksum(&self, stored: &StoredChecksums) -> Option<(Version, SourceChecksum)> {
        let version = &self.observed.cached.as_ref()?.version;
        let stored = stored
            .get(&self.source.key())
            .filter(|it| it.version == version.as_str())?;
        let content = SourceChecksum {
            checksum: stored.checksum.clone(),
            tracked: true,
        };
        Some((version.clone(), content))
    }
}

impl ChecksumCache {
    fn forget_unless(&mut self, is_needed: impl Fn(&Source) -> bool) {
        self.known.retain(|(source, ..)| is_needed(source));
        self.known.shrink_to_fit();
    }

    async fn of(
        &mut self,
        reconciler: Reconciler<'_>,
        used: &UsedSource,
    ) -> Result<Option<(Version, SourceChecksum)>, String> {
        let Some(cached) = &used.observed.cached else {
            return Ok(None);
        };
        let known = self.known.iter().find(|(source, ..)| *source == used.source);
        if let Some((_, version, content)) = known.filter(|(_, version, _)| *version >= cached.version) {
            return Ok(Some((version.clone(), content.clone())));
        }
        if let Some((error, retry)) = self.failure.as_ref().filter(|(_, retry)| *retry > reconciler.now) {
            reconciler.wake_at(*retry);
            return Err(error.clone());
        }
        match reconciler.api.fetch(&used.observed.address).await {
            Ok(object) => {
                self.failure = None;
                let Some(object) = object else { return Ok(None) };
                let (version, content) = (Version::of(&object), SourceChecksum::of(&object));
                self.forget_unless(|source| *source != used.source);
                self.known.push((used.source.clone(), version.clone(), content.clone()));
                Ok(Some((version, content)))
            }
            Err(error) => {
                let retry = reconciler
                    .context
                    .clock
                    .now()
                    .checked_add(RETRY)
                    .unwrap_or(reconciler.now);
                self.failure = Some((error.message.clone(), retry));
                reconciler.wake_at(retry);
                Err(error.message)
            }
        }
    }
}
