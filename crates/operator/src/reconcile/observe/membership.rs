//! The Rollout that a Canary answers to.

use serin_release::{Assignment, Directive, Membership, RunId};

use crate::{cache::CanarySummary, cluster::Name, reconcile::snapshot::Snapshot};

/// It is the one that its run is pledged to, or else the oldest that has seated it, or else the oldest that picks it.
pub(super) fn of(canary: &Name, canary_summary: &CanarySummary, snapshot: &Snapshot) -> Option<Membership> {
    let all = || snapshot.rollouts.iter().filter_map(|(name, cached)| Some((&name.name, cached.view.rollout()?)));
    let vote = snapshot.state.vote.as_ref();
    let (name, rollout) = all()
        .find(|(name, _)| vote.is_some_and(|vote| vote.rollout == **name))
        .or_else(|| all().find(|(_, rollout)| rollout.has_participant(canary_summary)))
        .or_else(|| {
            all().find(|(_, rollout)| !rollout.deleting && rollout.wave_of(canary, canary_summary).is_some())
        })?;
    let assignment = match &rollout.group {
        Ok(group) => group.assignment(name, &canary_summary.uid),
        // A record that cannot be read may hold a commit.
        Err(_) => vote.and(snapshot.state.run()).map(|run| Assignment {
            run_id: RunId { run: run.number, revision: run.revision.clone() },
            directive: Directive::Wait,
        }),
    };
    Some(Membership { rollout: name.to_string(), assignment })
}
