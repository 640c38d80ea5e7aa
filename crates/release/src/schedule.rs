//! What delays a healthy release: a freeze, its windows, or the limit on concurrent releases.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serin_api::Windows;

use crate::SlotClaim;

/// What the cluster's administrators allow just now.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// A description of the Freeze that is in force.
    pub freeze: Option<String>,
    /// Whether a release that began now would exceed `--max-concurrent-releases`, or jump the queue for a slot.
    pub has_no_free_slot: bool,
}

/// A wait that has no deadline, and that no rollback is subject to. This is a stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Delay {
    /// For this Freeze to be lifted.
    Freeze(String),
    /// For a window to open at this time, which is also given as text in the window's time zone.
    Window(Timestamp, String),
    /// For a free slot.
    #[serde(rename = "Turn")]
    Slot,
}

impl Limits {
    pub(crate) fn freeze_delay(&self) -> Option<Delay> {
        self.freeze.clone().map(Delay::Freeze)
    }

    /// Why no release may start `now`, even with a free slot.
    pub(crate) fn freeze_or_window_delay(&self, windows: &Windows, now: Timestamp) -> Option<Delay> {
        self.freeze_delay().or_else(|| {
            let opening = windows.next_opening(now)?;
            Some(Delay::Window(
                opening.timestamp(),
                opening.strftime("%a %F %R %Q").to_string(),
            ))
        })
    }
}

impl Delay {
    /// When to decide again. A release must not block the head of the queue once its window has closed.
    pub(crate) fn recheck_at(&self, windows: &Windows, now: Timestamp) -> Option<Timestamp> {
        if *self == Self::Slot {
            windows.next_closing(now)
        } else {
            self.end()
        }
    }

    fn end(&self) -> Option<Timestamp> {
        if let Self::Window(opening, _) = self {
            Some(*opening)
        } else {
            None
        }
    }

    /// Whatever the delay, a release keeps its place in the queue, so that the order outlasts a freeze or a weekend.
    pub(crate) fn slot_claim(&self, arrived: Timestamp) -> SlotClaim {
        SlotClaim::Queued {
            arrived,
            from: self.end(),
        }
    }
}
