//! The table of kinds. A new one is a file here, and a row in [`of`].

mod daemon_set;
mod deployment;
mod knative;
pub(crate) mod service;
pub(crate) mod stateful_set;

use serde_json::Value;
use serin_api::{Kind, WorkloadKind};

use crate::Workload;

/// The code for `kind`.
pub fn of(kind: WorkloadKind) -> &'static dyn Workload {
    match kind {
        WorkloadKind::DaemonSet => &daemon_set::DaemonSet,
        WorkloadKind::Deployment => &deployment::Deployment,
        WorkloadKind::KnativeService => &knative::KnativeService,
        WorkloadKind::Service => &service::Service,
        WorkloadKind::StatefulSet => &stateful_set::StatefulSet,
    }
}

/// The kinds whose objects make pods from a template of their own.
pub fn with_pod_template() -> impl Iterator<Item = WorkloadKind> {
    WorkloadKind::ALL
        .into_iter()
        .filter(|kind| of(*kind).properties().has_pod_template)
}

/// Those of them that are watched for a Canary whose target is of kind `own`.
pub fn watched_beside(own: Kind) -> impl Iterator<Item = WorkloadKind> {
    with_pod_template().filter(move |kind| kind.object_kind() == own || of(*kind).properties().is_built_in)
}

/// Which of the kinds with a pod template `kind` is.
pub fn of_object_kind(kind: Kind) -> Option<WorkloadKind> {
    with_pod_template().find(|workload| workload.object_kind() == kind)
}

/// Whether a Canary can name an object of `kind` as its target.
pub fn is_target_kind(kind: Kind) -> bool {
    WorkloadKind::ALL.iter().any(|workload| workload.object_kind() == kind)
}

/// Whether `kind` is any workload's [`Properties::revision_kind`](crate::Properties::revision_kind).
pub fn is_revision_kind(kind: Kind) -> bool {
    WorkloadKind::ALL
        .iter()
        .any(|workload| of(*workload).properties().revision_kind == Some(kind))
}

/// The part of a workload that a revision names, without anything that serin or the cluster put there.
pub fn template_of(kind: WorkloadKind, object: &Value) -> Value {
    of(kind).template(object)
}

#[cfg(test)]
mod tests {
    use serin_api::{Capacity, Readiness};

    use super::*;

    #[test]
    fn a_scale_down_lasts_until_it_is_carried_out_and_no_stuck_pod_prolongs_it() {
        let lasts = |kind, size, running, readiness| {
            of(kind).is_scaling_down(&Capacity {
                size,
                running,
                readiness,
                ..Capacity::default()
            })
        };
        assert!(lasts(WorkloadKind::Deployment, 0, 0, Readiness::GenerationNotObserved));
        assert!(lasts(WorkloadKind::Deployment, 0, 2, Readiness::Updating));
        assert!(!lasts(WorkloadKind::Deployment, 0, 0, Readiness::Updated));
        assert!(
            !lasts(WorkloadKind::Deployment, 2, 3, Readiness::Updating),
            "a surge of the user's own"
        );
        assert!(lasts(WorkloadKind::DaemonSet, 0, 4, Readiness::GenerationNotObserved));
        assert!(
            !lasts(WorkloadKind::DaemonSet, 0, 1, Readiness::Updated),
            "a pod on a lost node"
        );
        assert!(!lasts(
            WorkloadKind::StatefulSet,
            0,
            0,
            Readiness::GenerationNotObserved
        ));
    }
}
