//! A group's members, and what is wrong with it, as the cache has them.

use serin_api::{GroupPlan, crd};
use serin_release::{GroupObservation, Member};
use serin_runtime::Name;

use crate::{
    cache::{Cached, CanarySummary, GroupSummary},
    reconcile::Reconciler,
    record::Blocker,
};

pub(super) struct GroupSnapshot {
    pub observation: GroupObservation,
    pub blocker: Option<Blocker>,
    /// The Canaries that `observation.members` was made from.
    pub canaries: Vec<(Name, Cached)>,
}

/// `all` are the groups in its namespace, oldest first.
pub(super) fn read_snapshot(reconciler: Reconciler, group: &GroupSummary, all: &[(Name, Cached)]) -> GroupSnapshot {
    let (cache, namespace) = (&reconciler.context.cache, &reconciler.name.namespace);
    let canaries = cache.find(crd::CANARY, namespace, |name, view| {
        view.canary_summary()
            .is_some_and(|it| group.has_member_or_participant(name, it))
    });
    let summaries = || {
        canaries
            .iter()
            .filter_map(|(name, cached)| Some((name, cached.view.canary_summary()?)))
    };

    let members = Vec::from_iter(summaries().map(|(name, summary)| Member {
        name: name.name.to_string(),
        uid: summary.uid.to_string(),
        wave: group.wave_of(name, summary),
        run_summary: summary.run_summary.clone(),
        is_suspended: summary.is_suspended,
        is_blocked: summary.is_blocked,
        is_unreadable: summary.is_unreadable,
        has_stale_status: cache.stale_status(name).is_some(),
        deleting: summary.deleting,
    }));
    let plan = group.group_state.as_ref().map_err(Clone::clone).and_then(|_| {
        let plan = GroupPlan::new(&group.spec.parse()).map_err(|it| Blocker::new(Blocker::INVALID, it.to_string()))?;
        if let Some(blocker) = missing_member(group, &members) {
            return Err(blocker);
        }
        match summaries()
            .find_map(|(name, summary)| conflict_with_other_group(reconciler.name, group, all, name, summary))
        {
            Some(blocker) => Err(blocker),
            None => Ok(plan),
        }
    });
    let observation = GroupObservation {
        now: reconciler.now,
        name: reconciler.name.name.to_string(),
        plan: plan.clone().ok(),
        deleting: group.deleting,
        members,
        limits: cache.limits(namespace),
    };
    GroupSnapshot {
        observation,
        blocker: plan.err(),
        canaries,
    }
}

fn missing_member(group: &GroupSummary, members: &[Member]) -> Option<Blocker> {
    let exists = |name: &str| members.iter().any(|member| member.name == name && !member.deleting);
    let (name, wave) = group.waves.named().find(|(name, _)| !exists(name))?;
    Some(Blocker::new(
        Blocker::MISSING,
        format!("Canary {name}, named in wave {wave}, does not exist"),
    ))
}

/// A Canary belongs to the group whose release it is in, and otherwise to the oldest that picks it.
fn conflict_with_other_group(
    own: &Name,
    ours: &GroupSummary,
    all: &[(Name, Cached)],
    canary: &Name,
    summary: &CanarySummary,
) -> Option<Blocker> {
    let own_index = all.iter().position(|(name, _)| name == own)?;
    // A group whose release is under way does not give way to an older one that merely selects the Canary. Otherwise
    // two groups could block each other.
    let is_under_way = ours
        .group_state
        .as_ref()
        .is_ok_and(|group_state| group_state.is_under_way());
    let others = all.iter().enumerate().filter(|(at, _)| *at != own_index);
    let mut others = others.filter_map(|(at, (name, cached))| Some((at < own_index, name, cached.view.group()?)));
    let (_, name, _) =
        others.find(
            |(is_older, _, other)| match (ours.has_participant(summary), other.has_participant(summary)) {
                (true, true) => *is_older,
                (true, false) => false,
                (false, true) => true,
                (false, false) => {
                    *is_older && !is_under_way && !other.deleting && other.wave_of(canary, summary).is_some()
                }
            },
        )?;
    Some(Blocker::new(
        Blocker::CONFLICT,
        format!("Canary {} belongs to Rollout {}", canary.name, name.name),
    ))
}
