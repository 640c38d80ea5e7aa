//! Warns of addresses that their service has retired. The `lint` command cannot see an address that is
//! in a Secret or a flag.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
};

use crate::{Chat, alerts::NamespacedName};

/// The receivers that have been warned of: AlertProviders, and the global one.
#[derive(Default)]
pub(crate) struct RetiredAddressWarnings(Mutex<BTreeSet<Option<NamespacedName>>>);

impl RetiredAddressWarnings {
    pub fn warn_once(&self, provider: Option<NamespacedName>, chat: &Chat) {
        if let Some(warning) = self.first_warning(provider, chat) {
            tracing::warn!("{warning}");
        }
    }

    fn first_warning(&self, provider: Option<NamespacedName>, chat: &Chat) -> Option<String> {
        if !chat.is_retired() {
            return None;
        }
        let is_first = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(provider.clone());
        if !is_first {
            return None;
        }
        let receiver = provider.map_or("the global receiver".into(), |(namespace, name)| {
            format!("AlertProvider {namespace}/{name}")
        });
        Some(format!(
            "{receiver} is an Office 365 connector, which Microsoft has retired; use the URL of a Teams workflow"
        ))
    }
}

#[cfg(test)]
mod tests {
    use serin_api::resources::AlertProviderType;

    use super::*;
    use crate::ChatSettings;

    #[test]
    fn a_retired_connector_is_warned_of_once_for_each_receiver_and_its_url_is_not_shown() {
        let retired = RetiredAddressWarnings::default();
        let warning = |provider: Option<&str>, address| {
            let chat = Chat::new(
                AlertProviderType::MsTeams,
                ChatSettings {
                    address,
                    ..Default::default()
                },
            );
            retired.first_warning(
                provider.map(|name| ("shop".into(), name.into())),
                &chat.unwrap().unwrap(),
            )
        };
        let connector = "https://s3cret.webhook.office.com/s3cret";
        assert_eq!(warning(None, "https://chat.test/hook"), None);
        for (provider, receiver) in [(None, "the global receiver"), (Some("team"), "AlertProvider shop/team")] {
            assert!(warning(provider, connector).is_some_and(|it| it.starts_with(receiver) && !it.contains("s3cret")));
            assert_eq!(warning(provider, connector), None);
        }
    }
}
