//! The two sides' autoscalers, which follow the load within the bounds that they are given.

use serin_api::{Percent, Side, Sizing};
use serin_release::{DesiredSize, DesiredState};

#[derive(Clone, Debug)]
pub struct Autoscaler {
    pub min: u32,
    pub max: u32,
    /// The pods that all of the traffic needs.
    pub load: u32,
    /// The pods that the candidate's autoscaler wants beyond those for its share.
    pub extra_pods: u32,
    /// The minimum that serin has set for the stable side.
    pub reserve: u32,
    /// The minimum and the maximum that serin has set for the candidate.
    pub candidate_bounds: Option<(u32, Option<u32>)>,
}

impl Autoscaler {
    pub fn new(min: u32, max: u32, load: u32) -> Self {
        Self {
            min,
            max,
            load,
            extra_pods: 0,
            reserve: 0,
            candidate_bounds: None,
        }
    }

    pub fn sizing(&self) -> Sizing {
        Sizing::Scaled {
            min: self.min,
            max: self.max,
            may_idle: self.min == 0,
        }
    }

    /// The candidate's bounds once `desired` is applied.
    pub fn candidate_bounds_after(&self, desired: &DesiredState) -> Option<(u32, Option<u32>)> {
        match desired.size {
            DesiredSize::Leave => self.candidate_bounds,
            DesiredSize::AtLeast(floor) => Some((floor, desired.ceiling)),
            DesiredSize::Exactly(size) => Some((size, Some(size))),
            DesiredSize::Zero | DesiredSize::Idle | DesiredSize::Free => None,
        }
    }

    /// The size that it gives to a side with `share` of the traffic.
    pub fn wants(&self, side: Side, share: Percent) -> u32 {
        let pods = share.of_rounded_up(self.load);
        match side {
            Side::Stable => pods.max(self.min).max(self.reserve).min(self.max),
            Side::Candidate => {
                let (floor, ceiling) = self.candidate_bounds.unwrap_or((1, None));
                (pods + self.extra_pods)
                    .clamp(self.min, self.max)
                    .max(floor)
                    .min(ceiling.unwrap_or(u32::MAX))
            }
        }
    }
}
