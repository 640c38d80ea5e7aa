//! The two sides of a release, in terms that hold for any kind of workload.

use std::ops::Range;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Percent, Revision};

/// One of the two versions that can serve traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Side {
    /// The promoted version, which users know as the primary.
    Stable,
    /// The version under test, which users know as the canary.
    Candidate,
}

impl Side {
    /// Every side, the stable one first.
    pub const ALL: [Self; 2] = [Self::Stable, Self::Candidate];
}

/// How many pods a side has. The default is that of a workload that does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// The pods that it is asked to run.
    pub size: u32,
    /// The pods that can serve, as last reported, and never more than `size`.
    pub ready: u32,
    /// The pods that exist, ready or not, leaving out those that are already stopping.
    pub running: u32,
    /// How far its controller has got.
    pub readiness: Readiness,
    /// Why pods cannot be created, such as a quota, as the cluster reports it.
    pub creation_error: Option<String>,
}

impl Capacity {
    /// Whether it is known to have no pods, and wants none.
    pub fn is_empty(&self) -> bool {
        self.size == 0 && self.running == 0 && self.readiness != Readiness::GenerationNotObserved
    }
}

/// How far a workload's controller has got with its template.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Readiness {
    /// It has not yet seen the latest write, so its counts may be out of date.
    #[default]
    GenerationNotObserved,
    /// Some pods are missing or run another template.
    Updating,
    /// As `Updating`, but the controller reported at this time that the update had failed to progress.
    GaveUp(Timestamp),
    /// Every pod runs the template.
    Updated,
}

/// The stable side.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Stable {
    /// Its pods.
    pub capacity: Capacity,
    /// The revision that it was last set to run, if it is marked with one.
    pub revision: Option<Revision>,
    /// The digest of its template as it now stands, or `None` if the workload does not exist.
    pub fingerprint: Option<Revision>,
}

/// The candidate side.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Candidate {
    /// Its pods.
    pub capacity: Capacity,
    /// What the user has applied, or `None` if the workload does not exist.
    pub template: Option<Template>,
    /// Whether edits to the template reach its pods.
    pub hold: Hold,
    /// How the stable side would be updated, since it takes this side's strategy.
    pub dip: Dip,
    /// What decides the number of pods, on both sides.
    pub sizing: Sizing,
    /// Whether it only leads to pods that serin neither starts nor stops. Each side then counts as one pod.
    pub has_no_pods: bool,
    /// Whether serin chose its size for a split by pods, so that the size says nothing of what the application needs.
    pub is_sized_by_serin: bool,
    /// Whether its size is a count that the user has just given, which is meant for the stable side.
    pub has_new_size: bool,
    /// Whether its user has asked for the promoted template back, which it is given once its pods have stopped.
    pub is_undone: bool,
    /// Whether its autoscaler still has a lower maximum of serin's, or a pause at zero, and so may take pods away.
    pub is_held_down: bool,
    /// Whether its template has the [`POOL_LABEL`].
    pub pooled: bool,
    /// A lack: a message about something that it refers to and that is not available. No run begins while this is set.
    pub lacks: Option<String>,
}

/// What decides the number of a workload's pods.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Sizing {
    /// A replica count.
    #[default]
    Replicas,
    /// An autoscaler.
    Scaled {
        /// The fewest pods that the candidate runs with.
        min: u32,
        /// The most that the stable side may have.
        max: u32,
        /// Whether the autoscaler may scale the stable side to zero.
        may_idle: bool,
    },
    /// Its own controller, as by the nodes that it fits. serin can at most turn it on or off.
    Controller,
}

/// How the names of a side's pods go on from their workload's.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PodNames {
    /// With the hash of their template, and five random characters.
    #[default]
    Hashed,
    /// With five random characters.
    Random,
    /// With one of these numbers. A pod that is replaced keeps its name.
    Ordinals(Range<u32>),
}

/// A port that a pod template declares.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ContainerPort {
    /// Its number.
    pub number: u16,
    /// Its protocol, such as `TCP`.
    pub protocol: String,
    /// Its name, or a generated one if it has none.
    pub name: String,
    /// Whether the container gives it that name, so that a Service can lead to it by name.
    pub is_named: bool,
}

impl ContainerPort {
    /// Whether every reference to the port `old`, by number or by name, also matches this one.
    pub fn replaces(&self, old: &Self) -> bool {
        self.number == old.number && self.protocol == old.protocol && (self.name == old.name || !old.is_named)
    }
}

/// The user's pod template, as last observed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Template {
    /// Its digest.
    pub digest: Revision,
    /// The workload's uid and generation. Every change to the template changes these.
    pub generation: (String, i64),
    /// Whether that generation came from a write of serin's own.
    pub own_write: bool,
    /// The digest of the config that it uses, if any is tracked.
    pub config: Option<Revision>,
}

/// Whether edits to a template are kept from the pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Hold {
    /// They roll out at once.
    #[default]
    Off,
    /// serin holds them back, and the pods run this revision.
    On(Revision),
    /// The workload's owner holds them back.
    ByOwner,
    /// This kind of workload cannot be paused, so its pods are taken as the candidate's only while its template is the
    /// one under test.
    Impossible,
}

/// How many pods a workload may lose while it is updated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dip {
    /// Up to this many.
    Pods(u32),
    /// Up to this share, rounded down, but at least `at_least` pods.
    Share {
        /// The share of its size.
        share: Percent,
        /// One where the update cannot add pods, since it could otherwise never begin.
        at_least: u32,
    },
    /// All of them.
    #[default]
    All,
}

impl Dip {
    /// The pods that stay available throughout an update at `size`.
    pub fn floor(self, size: u32) -> u32 {
        match self {
            Self::Pods(pods) => size.saturating_sub(pods),
            Self::Share { share, at_least } => size.saturating_sub(share.of(size).max(at_least)),
            Self::All => 0,
        }
    }
}
