//! Microsoft Entra ID, for Azure Monitor workspaces: a tenant's service principal, or the pod's workload identity.

use std::{env, fs};

use super::oauth::Grant;
use crate::providers::{CallError, ErrorContext, Source, source::url_under};

pub(super) const NOT_A_WORKSPACE: &str = "provider.address must be the https query endpoint of an Azure Monitor \
                                          workspace, under prometheus.monitor.azure.com, .us or .cn";

/// One of Azure's clouds.
pub(in crate::providers) struct Cloud {
    /// The domain of its workspaces, which is also what a token is for.
    domain: &'static str,
    authority: &'static str,
}

static CLOUDS: [Cloud; 3] = [
    Cloud {
        domain: "prometheus.monitor.azure.com",
        authority: "https://login.microsoftonline.com",
    },
    Cloud {
        domain: "prometheus.monitor.azure.us",
        authority: "https://login.microsoftonline.us",
    },
    Cloud {
        domain: "prometheus.monitor.azure.cn",
        authority: "https://login.chinacloudapi.cn",
    },
];

impl Cloud {
    /// The cloud in which `host` is a workspace.
    pub(super) fn of(host: &str) -> Option<&'static Self> {
        CLOUDS
            .iter()
            .find(|cloud| host.strip_suffix(cloud.domain).is_some_and(|name| name.ends_with('.')))
    }

    pub(super) fn grant(&self, source: &Source, context: &ErrorContext) -> Result<Grant, CallError> {
        if source.provider.insecure_skip_verify == Some(true) {
            return Err(CallError::setup(
                "provider.insecureSkipVerify would expose the token for Azure Monitor",
            ));
        }
        let (client, tenant) = match ["clientId", "tenantId", "clientSecret"]
            .iter()
            .any(|key| source.has(key))
        {
            true => (
                source.required("clientId")?.to_owned(),
                source.required("tenantId")?.to_owned(),
            ),
            false => (variable("AZURE_CLIENT_ID")?, variable("AZURE_TENANT_ID")?),
        };
        let url = url_under(self.authority, &[&tenant, "oauth2", "v2.0", "token"])?;
        let scope = format!("https://{}/.default", self.domain);
        let client_fields = [("client_id", client.as_str()), ("scope", &scope)];
        if source.has("clientSecret") {
            return Ok(Grant::new(
                url,
                &[
                    &client_fields[..],
                    &[("client_secret", source.required("clientSecret")?)],
                ]
                .concat(),
            ));
        }
        // The kubelet renews this file, which is in memory.
        let assertion = fs::read_to_string(variable("AZURE_FEDERATED_TOKEN_FILE")?)
            .map_err(|why| CallError::setup(format!("AZURE_FEDERATED_TOKEN_FILE cannot be read: {why}")))?;
        context.hide(assertion.trim());
        let assertion_fields = [
            (
                "client_assertion_type",
                "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
            ),
            ("client_assertion", assertion.trim()),
        ];
        Ok(Grant::new(url, &[client_fields, assertion_fields].concat()))
    }
}

fn variable(name: &str) -> Result<String, CallError> {
    let no_credentials = || {
        CallError::setup(format!(
            "the operator has no Azure workload identity: {name} is not set"
        ))
    };
    env::var(name)
        .ok()
        .filter(|value| !value.is_empty())
        .ok_or_else(no_credentials)
}
