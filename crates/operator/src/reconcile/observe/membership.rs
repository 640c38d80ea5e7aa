//! The Rollout that a Canary answers to.

use serin_release::{Attempt, Call, Cue, Membership};

use crate::{cache::CanarySummary, cluster::Name, reconcile::snapshot::Snapshot};

/// It is the one that its run is pledged to, or else the oldest that has seated it, or else the oldest that picks it.
pub(super) fn of(canary: &Name, canary_summary: &CanarySummary, snapshot: &Snapshot) -> Option<Membership> {
    let all = || snapshot.rollouts.iter().filter_map(|(name, cached)| Some((&name.name, cached.view.rollout()?)));
    let pledge = snapshot.state.pledge.as_ref();
    let (name, rollout) = all()
        .find(|(name, _)| pledge.is_some_and(|pledge| pledge.rollout == **name))
        .or_else(|| all().find(|(_, rollout)| rollout.has_seated(canary_summary)))
        .or_else(|| {
            all().find(|(_, rollout)| !rollout.deleting && rollout.wave_of(canary, canary_summary).is_some())
        })?;
    let call = match &rollout.group {
        Ok(group) => group.call(name, &canary_summary.uid),
        // A record that cannot be read may hold a commit.
        Err(_) => pledge
            .and(snapshot.state.run())
            .map(|run| Call { attempt: Attempt { run: run.number, revision: run.revision.clone() }, cue: Cue::Wait }),
    };
    Some(Membership { rollout: name.to_string(), call })
}
