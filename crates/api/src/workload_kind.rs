//! The kinds of workload that can be released. What each can do is in `serin_workload`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Kind, resources::TargetRef};

macro_rules! workload_kinds {
    ($($(#[$meta:meta])* $variant:ident = $kind:expr,)+) => {
        /// A kind of workload that can be released.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[expect(missing_docs, reason = "each is the kind of that name")]
        pub enum WorkloadKind {
            $($(#[$meta])* $variant,)+
        }

        impl WorkloadKind {
            /// Every kind. Of two with one name, the first is meant unless the API version says otherwise.
            pub const ALL: [Self; [$(stringify!($variant)),+].len()] = [$(Self::$variant),+];

            /// The kind of its objects.
            pub const fn object_kind(self) -> Kind {
                match self {
                    $(Self::$variant => $kind,)+
                }
            }
        }
    };
}

workload_kinds! {
    #[default]
    Deployment = Kind::DEPLOYMENT,
    StatefulSet = Kind::STATEFUL_SET,
    DaemonSet = Kind::DAEMON_SET,
    Service = Kind::SERVICE,
    KnativeService = Kind::KNATIVE_SERVICE,
}

impl WorkloadKind {
    /// The kind that `target` names.
    pub fn of(target: &TargetRef) -> Option<Self> {
        Self::named(target.kind.as_str(), &target.api_version)
    }

    /// The kind with this `name`. The API version only chooses between kinds of one name, since manifests that still
    /// give a Deployment's old versions must work.
    pub fn named(name: &str, api_version: &str) -> Option<Self> {
        let mut named = Self::ALL.into_iter().filter(|kind| kind.name() == name);
        let exact = named
            .clone()
            .find(|kind| kind.object_kind().api_version() == api_version);
        exact.or(named.next())
    }

    /// What messages call it where its name alone could mean another kind.
    pub const fn noun(self) -> &'static str {
        match self {
            Self::KnativeService => "Knative Service",
            _ => self.name(),
        }
    }

    /// Its name, as in `spec.targetRef.kind`.
    pub const fn name(self) -> &'static str {
        self.object_kind().name
    }
}

impl fmt::Display for WorkloadKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_version_only_tells_kinds_of_one_name_apart() {
        let named = |name, api_version| WorkloadKind::named(name, api_version).unwrap();
        assert_eq!(named("Service", "serving.knative.dev/v1"), WorkloadKind::KnativeService);
        assert_eq!(named("Service", "core/v1"), WorkloadKind::Service);
        assert_eq!(named("Deployment", "extensions/v1beta1"), WorkloadKind::Deployment);
    }
}
