//! Real admission denials, from a ValidatingAdmissionPolicy.

use anyhow::Result;
use serde_json::{Value, json};

use super::Site;
use crate::{
    api::{Api, Kind},
    wait,
};

const GROUP: &str = "admissionregistration.k8s.io/v1";
const POLICY: Kind = Kind(GROUP, "ValidatingAdmissionPolicy");
const BINDING: Kind = Kind(GROUP, "ValidatingAdmissionPolicyBinding");

/// A policy in force.
pub struct DenyPolicy {
    name: String,
    cluster: Api,
    site: Api,
}

impl DenyPolicy {
    /// The message of every denial.
    pub const MESSAGE: &str = "frozen by the platform team";

    /// Removes the policy, and waits until the API server has noticed.
    pub async fn remove(self) -> Result<()> {
        self.cluster.delete(BINDING, &self.name).await?;
        self.cluster.delete(POLICY, &self.name).await?;
        wait::until("the policy to lapse", async || Ok(!self.in_force().await)).await
    }

    /// The policy also covers one ConfigMap, so a dry run of that shows whether it is in force.
    async fn in_force(&self) -> bool {
        let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "probe"}});
        self.site
            .dry_run(&config_map)
            .await
            .is_err_and(|it| format!("{it:#}").contains(Self::MESSAGE))
    }
}

impl Site {
    /// Has the API server deny every creation and update of one object at this site, or with no `name` of all of a kind.
    pub async fn deny_writes(&self, resource: &str, name: &str) -> Result<DenyPolicy> {
        let rule = |resource: &str, name: &str| {
            json!({
                "apiGroups": ["*"],
                "apiVersions": ["*"],
                "operations": ["CREATE", "UPDATE"],
                "resources": [resource],
                "resourceNames": if name.is_empty() { vec![] } else { vec![name] },
            })
        };
        let policy = json!({
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}},
                "resourceRules": [rule(resource, name), rule("configmaps", "probe")],
            },
            "validations": [{"expression": "false", "message": DenyPolicy::MESSAGE}],
        });
        let binding = json!({"policyName": self.name, "validationActions": ["Deny"]});
        let object = |Kind(api_version, kind), spec: Value| {
            let metadata = json!({"name": self.name});
            json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})
        };
        let cluster = self.cluster.api.clone();
        cluster.apply(&object(POLICY, policy)).await?;
        cluster.apply(&object(BINDING, binding)).await?;

        let deny_policy = DenyPolicy {
            name: self.name.clone(),
            cluster,
            site: self.api.clone(),
        };
        wait::until("the policy to take effect", async || Ok(deny_policy.in_force().await)).await?;
        Ok(deny_policy)
    }
}
