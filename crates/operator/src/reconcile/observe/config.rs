//! The ConfigMaps and Secrets of a workload. One is read only when it has changed, and only its checksum is kept.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serin_api::{Binding, Kind};
use serin_runtime::{Name, Version, cache::Unknown};
use serin_workload::config::{Checksums, Reading, Source};

use crate::{
    cache::Reader,
    reconcile::{
        Reconciler,
        snapshot::{ObservedObject, Workloads},
    },
};

const RETRY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(in crate::reconcile) struct Config {
    sources: Vec<Used>,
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
    /// Why some of the target's config is missing or cannot be read.
    pub lacks: Option<String>,
}

struct Used {
    source: Source,
    observed: ObservedObject,
    /// `None` if only the primary uses it, through its copy.
    optional: Option<bool>,
    /// Whether its kind cannot be watched, so that its absence means nothing.
    unknown: bool,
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

/// What was last read of each source.
#[derive(Default)]
pub(in crate::reconcile) struct Readings {
    known: BTreeMap<Source, (Version, Reading)>,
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
        let mut sources = BTreeMap::new();
        for (key, checksum) in workloads.stable.iter().flat_map(|primary| &primary.copies) {
            let Some(source) = Source::of_key(key) else { continue };
            let address = canary.sibling(source.kind(), &source.copy_name(&binding.target, checksum));
            let mut unknown = None;
            let observed = ObservedObject::read_or_lack(reader, address, &mut unknown)?;
            if unknown.is_none() {
                config.copies.push(Copy {
                    source: source.clone(),
                    checksum: checksum.clone(),
                    observed,
                    can_be_made: false,
                });
            }
            sources.insert(source, None);
        }
        let references = workloads.candidate.iter().flat_map(|target| &target.references);
        sources.extend(references.map(|reference| (reference.source.clone(), Some(reference.optional))));
        for (source, optional) in sources {
            let mut unknown = None;
            let observed =
                ObservedObject::read_or_lack(reader, canary.sibling(source.kind(), &source.name), &mut unknown)?;
            let copied = workloads
                .stable
                .as_ref()
                .and_then(|primary| primary.copies.get(&source.key()))
                .cloned();
            config.sources.push(Used {
                source,
                observed,
                optional,
                unknown: unknown.is_some(),
                copied,
            });
            if optional.is_some() && config.lacks.is_none() {
                config.lacks = unknown;
            }
        }
        Ok(config)
    }

    /// Fills in the checksums. One that cannot be read stays as it was `last`, so that an error is never a change.
    pub async fn read_changes(&mut self, reconciler: Reconciler<'_>, readings: &mut Readings, last: &Checksums) {
        readings
            .known
            .retain(|source, _| self.sources.iter().any(|used| used.source == *source));
        // A primary that Flagger made does not list its copies.
        let are_copies_known = self.sources.iter().any(|used| used.copied.is_some());
        for used in &self.sources {
            let (key, address) = (used.source.key(), &used.observed.address);
            let reading = readings.of(reconciler, used).await;
            if let Ok(Some(reading)) = &reading
                && let Some(copy) = self.copies.iter_mut().find(|it| it.source == used.source)
            {
                copy.can_be_made = copy.checksum == reading.checksum;
                if !copy.can_be_made {
                    self.stale.push(key.clone());
                }
            }
            match &reading {
                Ok(Some(reading)) if reading.tracked => {
                    self.current.insert(key.clone(), reading.checksum.clone());
                }
                Ok(Some(_)) => {}
                Ok(None) if used.optional != Some(false) && !used.unknown => {}
                // One that is missing must not keep the others from being rotated.
                Ok(None) | Err(_) if are_copies_known && used.copied.is_none() => {}
                Ok(None) if !used.unknown && used.copied.is_some() && used.copied.as_ref() == last.get(&key) => {}
                Ok(None) | Err(_) => self.is_incomplete |= used.source.kind() == Kind::SECRET,
            }
            let Some(optional) = used.optional else { continue };
            let checksum = match reading {
                Ok(Some(reading)) => reading.tracked.then_some(reading.checksum),
                Ok(None) if optional && !used.unknown => None,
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
    pub fn lost_copy(&self) -> Option<String> {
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

impl Readings {
    async fn of(&mut self, reconciler: Reconciler<'_>, used: &Used) -> Result<Option<Reading>, String> {
        let Some(cached) = &used.observed.cached else {
            return Ok(None);
        };
        if let Some((_, reading)) = self
            .known
            .get(&used.source)
            .filter(|(version, _)| *version >= cached.version)
        {
            return Ok(Some(reading.clone()));
        }
        if let Some((error, retry)) = self.failure.as_ref().filter(|(_, retry)| *retry > reconciler.now) {
            reconciler.wake_at(*retry);
            return Err(error.clone());
        }
        match reconciler.api.fetch(&used.observed.address).await {
            Ok(object) => {
                self.failure = None;
                let known = object.map(|object| (Version::of(&object), Reading::of(&object)));
                self.known
                    .extend(known.clone().map(|known| (used.source.clone(), known)));
                Ok(known.map(|(_, reading)| reading))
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
