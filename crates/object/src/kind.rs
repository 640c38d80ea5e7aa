//! Kinds of object, as a value that can be known at compile time.

/// A kind of object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Kind {
    /// The API group, empty for the core one.
    pub group: &'static str,
    /// The API version.
    pub version: &'static str,
    /// The kind, as in a manifest.
    pub name: &'static str,
    /// The resource, as in a URL or a role.
    pub plural: &'static str,
    /// Other versions of the same shape, for a cluster that does not serve `version`.
    pub fallbacks: &'static [&'static str],
    /// Whether it is a router's, and so lives in the mesh's cluster where that is another one.
    pub in_mesh: bool,
    /// Whether serin reads its objects' status, in which a router reports whether it has accepted them.
    pub has_router_status: bool,
    /// Whether its objects are in a namespace.
    pub namespaced: bool,
}

#[expect(missing_docs, reason = "each is the kind that it names")]
impl Kind {
    pub const CONFIG_MAP: Self = Self::new("", "v1", "ConfigMap", "configmaps");
    pub const CONTROLLER_REVISION: Self = Self::new("apps", "v1", "ControllerRevision", "controllerrevisions");
    pub const CRON_JOB: Self = Self::new("batch", "v1", "CronJob", "cronjobs");
    pub const DAEMON_SET: Self = Self::new("apps", "v1", "DaemonSet", "daemonsets");
    pub const DEPLOYMENT: Self = Self::new("apps", "v1", "Deployment", "deployments");
    pub const DISRUPTION_BUDGET: Self = Self::new("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
    pub const EVENT: Self = Self::new("", "v1", "Event", "events");
    pub const HPA: Self = Self::new(
        "autoscaling",
        "v2",
        "HorizontalPodAutoscaler",
        "horizontalpodautoscalers",
    );
    pub const INGRESS: Self = Self::new("networking.k8s.io", "v1", "Ingress", "ingresses");
    pub const JOB: Self = Self::new("batch", "v1", "Job", "jobs");
    pub const KNATIVE_REVISION: Self =
        Self::new("serving.knative.dev", "v1", "Revision", "revisions").with_router_status();
    pub const KNATIVE_SERVICE: Self =
        Self::new("serving.knative.dev", "v1", "Service", "services").with_router_status();
    pub const LEASE: Self = Self::new("coordination.k8s.io", "v1", "Lease", "leases");
    pub const NETWORK_POLICY: Self = Self::new("networking.k8s.io", "v1", "NetworkPolicy", "networkpolicies");
    pub const POD: Self = Self::new("", "v1", "Pod", "pods");
    pub const REPLICA_SET: Self = Self::new("apps", "v1", "ReplicaSet", "replicasets");
    pub const SCALED_OBJECT: Self = Self::new("keda.sh", "v1alpha1", "ScaledObject", "scaledobjects");
    pub const SECRET: Self = Self::new("", "v1", "Secret", "secrets");
    pub const SERVICE: Self = Self::new("", "v1", "Service", "services");
    pub const STATEFUL_SET: Self = Self::new("apps", "v1", "StatefulSet", "statefulsets");
    pub const CRD: Self = Self::cluster_scoped(
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        "customresourcedefinitions",
    );
    pub const NAMESPACE: Self = Self::cluster_scoped("", "Namespace", "namespaces");
    pub const MUTATING_WEBHOOKS: Self = Self::cluster_scoped(
        "admissionregistration.k8s.io",
        "MutatingWebhookConfiguration",
        "mutatingwebhookconfigurations",
    );
    pub const VALIDATING_WEBHOOKS: Self = Self::cluster_scoped(
        "admissionregistration.k8s.io",
        "ValidatingWebhookConfiguration",
        "validatingwebhookconfigurations",
    );
}

impl Kind {
    /// The kind with these names.
    pub const fn new(group: &'static str, version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            group,
            version,
            name,
            plural,
            fallbacks: &[],
            in_mesh: false,
            has_router_status: false,
            namespaced: true,
        }
    }

    /// The kind with these names, at `v1`, whose objects are in no namespace.
    pub const fn cluster_scoped(group: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            namespaced: false,
            ..Self::new(group, "v1", name, plural)
        }
    }

    /// A router's kind with these names.
    pub const fn mesh(group: &'static str, version: &'static str, name: &'static str, plural: &'static str) -> Self {
        Self {
            in_mesh: true,
            has_router_status: true,
            ..Self::new(group, version, name, plural)
        }
    }

    /// The same kind, whose status is a router's.
    const fn with_router_status(self) -> Self {
        Self {
            has_router_status: true,
            ..self
        }
    }

    /// The `apiVersion` of its objects.
    pub fn api_version(self) -> String {
        if self.group.is_empty() {
            self.version.to_owned()
        } else {
            format!("{}/{}", self.group, self.version)
        }
    }

    /// The resource with its group, which is also the name of its CRD.
    pub fn resource(self) -> String {
        if self.group.is_empty() {
            self.plural.to_owned()
        } else {
            format!("{}.{}", self.plural, self.group)
        }
    }
}
