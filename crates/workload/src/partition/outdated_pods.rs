//! Pods that run another revision than their ordinal should have.

use serde_json::Value;
use serin_api::{Side, items, label_selector};

use super::REVISION_LABEL;
use crate::{View, pods::is_ready};

/// What can be done about the outdated pods now.
#[derive(Debug, PartialEq, Eq)]
pub enum Replacement<'a> {
    /// These are not ready, so they can go at once. With none, there is nothing to do until the StatefulSet changes.
    Delete(Vec<&'a Value>),
    /// This one is ready, and can be evicted if its disruption budget allows.
    Evict(&'a Value),
    /// The StatefulSet's status does not match its pods yet. It may never change, so the caller must poll and not wait
    /// for a watch event.
    PollAgain,
}

/// The selector of the pods of `set`, as the `labelSelector` of a list request.
pub fn pod_selector(set: &Value) -> String {
    label_selector(&set["spec"]["selector"]).unwrap_or_default().to_string()
}

/// What to do about the outdated pods among `pods`, which may also hold pods of other workloads.
pub fn replacement<'a>(set: &View, pods: &'a [Value]) -> Replacement<'a> {
    let nothing = Replacement::Delete(Vec::new());
    let (Some(stable), Some(released), Some(current)) = (
        set.ordinals_of(Side::Stable),
        set.ordinals_of(Side::Candidate),
        &set.revision,
    ) else {
        return nothing;
    };
    let is_ours = |pod: &&Value| items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["uid"] == *set.uid);
    let ours = pods
        .iter()
        .filter(is_ours)
        .filter(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    let ordinal = |pod: &Value| {
        pod["metadata"]["name"]
            .as_str()?
            .rsplit_once('-')?
            .1
            .parse::<u32>()
            .ok()
    };
    let live: Vec<_> = ours
        .filter_map(|pod| {
            Some((
                ordinal(pod).filter(|it| (stable.start..released.end).contains(it))?,
                pod,
            ))
        })
        .collect();

    let runs = |pod: &Value, revision: &str| pod["metadata"]["labels"][REVISION_LABEL] == revision;
    let outdated_pods = live.iter().filter(|(ordinal, pod)| {
        !runs(
            pod,
            if stable.contains(ordinal) { current } else { &set.digest }.as_str(),
        )
    });
    let unready: Vec<_> = outdated_pods
        .clone()
        .map(|(_, pod)| *pod)
        .filter(|pod| !is_ready(pod))
        .collect();
    if !unready.is_empty() {
        return Replacement::Delete(unready);
    }
    // The controller replaces those from the partition on. The last to be updated is the first to go back.
    let next = outdated_pods
        .filter(|(ordinal, _)| stable.contains(ordinal))
        .min_by_key(|(ordinal, _)| *ordinal);
    let Some((_, next)) = next else { return nothing };

    // Check both: only the status accounts for minReadySeconds, and only the pod list shows a pod that was just
    // deleted.
    let size = set.capacity.size;
    if set.capacity.ready < size || set.capacity.running > size {
        return nothing;
    }
    let count =
        |predicate: &dyn Fn(&Value) -> bool| u32::try_from(live.iter().filter(|(_, pod)| predicate(pod)).count()).ok();
    let counted = set.as_candidate().map(|candidate| candidate.capacity.running);
    let status_matches_pods = count(&is_ready) == Some(size) && count(&|pod| !runs(pod, current.as_str())) == counted;
    if status_matches_pods {
        Replacement::Evict(next)
    } else {
        Replacement::PollAgain
    }
}
