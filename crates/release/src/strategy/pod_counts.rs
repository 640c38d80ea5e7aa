//! Where a share is a number of pods: how many a weight calls for, and what share they make.

use std::time::Duration;

use serin_api::{Lag, Percent, Rules};

use crate::{Observation, Run, shared::sizing};

/// The stable side always keeps a pod. The ceiling is applied to the pod count, to avoid rounding errors.
pub(super) fn largest_share() -> Percent {
    99.into()
}

pub(super) fn pods_for(observation: &Observation, run: &Run, share: Percent) -> u32 {
    let pods = match share {
        Percent::NONE => 0,
        Percent::ALL => return run.size,
        share => share.of_nearest(run.size).min(run.size.saturating_sub(1)).max(1),
    };
    sizing::within_ceiling(observation, pods)
}

/// The share that `weight` gives, after rounding to pods and applying the ceiling.
pub(super) fn share_at(observation: &Observation, run: &Run, weight: Percent) -> Percent {
    let pods = pods_for(observation, run, weight.min(largest_share()));
    // A stable side of one pod keeps it, so the candidate's pod is a second one.
    Percent::ratio(pods, run.size.max(2)).max(1.into())
}

/// The share that `pods` are of `all`. It is zero only with no pods.
pub(super) fn share_of(pods: u32, all: u32) -> Percent {
    Percent::ratio(pods, all).max(pods.min(1).into())
}

/// With no Service of serin's, a pod takes work as soon as it runs, and there is nothing to drain.
pub(super) fn lag_without_services(rules: &Rules) -> Lag {
    Lag {
        endpoints: Duration::ZERO,
        drain: Duration::ZERO,
        ..rules.lag
    }
}
