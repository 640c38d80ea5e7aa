//! `spec.analysis.alerts`: which chats are sent a release's alerts.

use serde::Deserialize;
use serde_json::Value;

use super::{analysis_in, non_empty};
use crate::resources::{Alert, Severity};

/// One entry of `spec.analysis.alerts`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recipient {
    /// The entry's own name, for people to read.
    pub label: String,
    /// The lowest severity that it is sent.
    pub severity: Severity,
    /// The AlertProvider's namespace, as the user wrote it or else the Canary's.
    pub namespace: String,
    /// The AlertProvider's name, as the user wrote it.
    pub provider: String,
}

/// Who is sent a Canary's alerts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Recipients {
    /// The operator's own receiver, since the Canary lists none.
    Global,
    /// These alone, in the order of the spec.
    Listed(Vec<Recipient>),
}

impl Recipients {
    /// The recipients of a Canary in `namespace`. They are read from an invalid spec too, since a release can fail
    /// while its spec is invalid, and the alert must still be sent.
    pub fn of(spec: &Value, namespace: &str) -> Self {
        match entries(spec) {
            [] => Self::Global,
            entries => Self::Listed(
                entries
                    .iter()
                    .filter_map(|entry| Recipient::read(entry, namespace))
                    .collect(),
            ),
        }
    }
}

impl Recipient {
    fn read(entry: &Value, namespace: &str) -> Option<Self> {
        let Alert {
            name,
            severity,
            provider_ref,
        } = Alert::deserialize(entry).ok()?;
        Some(Self {
            label: name,
            severity: severity.unwrap_or_default(),
            namespace: non_empty(&provider_ref.namespace).unwrap_or(namespace).to_owned(),
            provider: provider_ref.name,
        })
    }
}

fn entries(spec: &Value) -> &[Value] {
    analysis_in(spec)["alerts"].as_array().map_or(&[], Vec::as_slice)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn spec(namespaces: &[&str]) -> Value {
        let entry = |it| json!({"name": "team", "severity": "", "providerRef": {"name": "chat", "namespace": it}});
        json!({"analysis": {"stepWeight": "invalid", "alerts": Vec::from_iter(namespaces.iter().map(entry))}})
    }

    #[test]
    fn a_bare_entry_wants_everything_through_a_provider_beside_the_canary() {
        let (label, namespace, provider) = ("team".into(), "shop".into(), "chat".into());
        let recipient = Recipient {
            label,
            severity: Severity::Info,
            namespace,
            provider,
        };
        assert_eq!(
            Recipients::of(&spec(&[""]), "shop"),
            Recipients::Listed(vec![recipient])
        );
    }

    #[test]
    fn only_a_canary_that_lists_nobody_alerts_the_global_receiver() {
        assert_eq!(Recipients::of(&spec(&[]), "shop"), Recipients::Global);
        assert_eq!(
            Recipients::of(&json!({"canaryAnalysis": {"alerts": [7]}}), "shop"),
            Recipients::Listed(Vec::new())
        );
    }
}
