//! The group that a Canary belongs to.

use serin_release::{Assignment, Directive, Membership, RunId};
use serin_runtime::Name;

use crate::{cache::CanarySummary, reconcile::snapshot::Snapshot};

/// The group in which its run has voted, or else the oldest in which it is a participant, or else the oldest that
/// selects it.
pub(super) fn of(canary: &Name, summary: &CanarySummary, snapshot: &Snapshot) -> Option<Membership> {
    let all = || {
        snapshot
            .groups
            .iter()
            .filter_map(|(name, cached)| Some((&name.name, cached.view.group()?)))
    };
    let vote = snapshot.state.vote.as_ref();
    let (name, group) = all()
        .find(|(name, _)| vote.is_some_and(|vote| vote.group == **name))
        .or_else(|| all().find(|(_, group)| group.has_participant(summary)))
        .or_else(|| all().find(|(_, group)| !group.deleting && group.wave_of(canary, summary).is_some()))?;
    let assignment = match &group.group_state {
        Ok(group_state) => group_state.assignment(name, &summary.uid),
        // A record that cannot be read may hold a commit.
        Err(_) => vote.and(snapshot.state.run()).map(|run| Assignment {
            run_id: RunId {
                run: run.number,
                revision: run.revision.clone(),
            },
            directive: Directive::Wait,
        }),
    };
    Some(Membership {
        group: name.to_string(),
        assignment,
    })
}
