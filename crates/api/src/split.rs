//! How traffic is divided.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{PerSide, Side};

/// A whole percentage from 0 to 100.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "u32", into = "u32")]
pub struct Percent(u8);

impl Percent {
    /// 0%.
    pub const NONE: Self = Self(0);
    /// 100%.
    pub const ALL: Self = Self(100);

    /// `value`, clamped to the range.
    pub fn clamped(value: i64) -> Self {
        Self(u8::try_from(value.clamp(0, 100)).unwrap_or(100))
    }

    /// The share that `part` is of `whole`, rounded down. A `whole` of zero counts as one.
    pub fn ratio(part: u32, whole: u32) -> Self {
        Self::clamped(i64::from(part) * 100 / i64::from(whole.max(1)))
    }

    /// The number itself.
    pub fn get(self) -> u32 {
        self.0.into()
    }

    /// What is left of 100%.
    pub fn rest(self) -> Self {
        Self(100 - self.0)
    }

    /// This share less `other`, stopping at zero.
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }

    /// This share of `count`, rounded down.
    pub fn of(self, count: u32) -> u32 {
        u32::try_from(u64::from(count) * u64::from(self.0) / 100).unwrap_or(count)
    }

    /// This share of `count`, rounded up.
    pub fn of_rounded_up(self, count: u32) -> u32 {
        count - self.rest().of(count)
    }

    /// The part of `count` that is nearest to this share. Of two that are as near, it is the smaller.
    pub fn of_nearest(self, count: u32) -> u32 {
        u32::try_from((u64::from(count) * u64::from(self.0) + 49) / 100).unwrap_or(count)
    }
}

impl From<u32> for Percent {
    fn from(value: u32) -> Self {
        Self::clamped(value.into())
    }
}

impl From<Percent> for u32 {
    fn from(percent: Percent) -> Self {
        percent.get()
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Where an application's traffic goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Split {
    /// The router gives the candidate this share. The main Service selects the stable side.
    Weighted(Percent),
    /// The router gives the candidate this share of the requests that meet `analysis.match`, and none of the others.
    Matched(Percent),
    /// The stable side answers everything, and the candidate gets copies.
    Mirrored,
    /// Nothing reaches the stable side: the main Service too selects the candidate.
    Evacuated,
    /// The user's workload serves through the user's own objects again, and nothing refers to ours.
    HandedBack,
}

impl Split {
    /// Everything goes to the stable side.
    pub const AT_REST: Self = Self::Weighted(Percent::NONE);

    /// Whether the candidate answers any request.
    pub fn exposes_candidate(self) -> bool {
        !matches!(self, Self::AT_REST | Self::Mirrored)
    }

    /// Whether traffic is split by weight, and the candidate's weight is above zero.
    pub fn is_shared(self) -> bool {
        matches!(self, Self::Weighted(weight) if weight > Percent::NONE)
    }

    /// The share of routed traffic that `side` gets. How many requests meet a match is not known, so the stable side
    /// must be ready for all of them.
    pub fn share(self, side: Side) -> Percent {
        self.weights()[side]
    }

    /// That share, for each side.
    pub fn weights(self) -> PerSide<Percent> {
        let candidate = match self {
            Self::Weighted(weight) => weight,
            Self::Matched(_) | Self::Mirrored => Percent::NONE,
            Self::Evacuated | Self::HandedBack => Percent::ALL,
        };
        PerSide {
            stable: candidate.rest(),
            candidate,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pods_for_a_share_round_up_and_the_share_of_pods_rounds_down() {
        assert_eq!(
            [0, 1, 25, 26, 100].map(|share| Percent::from(share).of_rounded_up(4)),
            [0, 1, 1, 2, 4]
        );
        assert_eq!(
            [0, 2, 3, 9].map(|pods| Percent::ratio(pods, 3).get()),
            [0, 66, 100, 100]
        );
        assert_eq!(Percent::ALL.of_rounded_up(u32::MAX), u32::MAX);
    }

    #[test]
    fn the_nearest_number_of_pods_is_the_smaller_on_a_tie() {
        assert_eq!(
            [9, 20, 30, 31, 50, 100].map(|share| Percent::from(share).of_nearest(5)),
            [0, 1, 1, 2, 2, 5]
        );
    }
}
