//! AlertProviders and their Secrets. They are read for each alert and never watched, so they cost nothing at rest.

use std::sync::Arc;

use futures::{FutureExt, future::BoxFuture};
use serde::Deserialize;
use serde_json::Value;
use serin_analysis::Blame;
use serin_api::{Kind, Recipient, crd, resources::AlertProviderSpec};
use serin_notify::{AlertContext, Chat, Loss};
use serin_runtime::{Name, Permit, Priority};

use crate::{
    context::Context,
    references::{data_of, get_referenced},
    report::{EventDestination, EventMessage},
};

/// Reads the AlertProviders for one Canary's alerts, and reports the alerts that are lost.
pub(crate) struct AlertProviders {
    pub context: Arc<Context>,
    pub event_destination: EventDestination,
}

impl AlertContext for AlertProviders {
    fn chat<'a>(&'a self, recipient: &'a Recipient) -> BoxFuture<'a, Result<Option<Chat>, String>> {
        self.read(recipient).boxed()
    }

    fn report_loss(&self, loss: Loss, problem: String) {
        self.context.metrics.count_lost_alert(loss);
        let canary = Name::new(
            &self.event_destination.payload.namespace,
            &self.event_destination.payload.name,
        );
        let _span = tracing::error_span!("alert", canary = %canary).entered();
        self.context
            .events
            .publish(&self.event_destination, EventMessage::warning(problem));
    }
}

impl AlertProviders {
    async fn read(&self, recipient: &Recipient) -> Result<Option<Chat>, String> {
        let name = Name::new(&recipient.namespace, &recipient.provider);
        let with_name = |problem: &str| format!("AlertProvider {name}: {problem}");
        let provider = self.get(crd::ALERT_PROVIDER, &name).await?;
        // The decoder's error could quote the address.
        let spec =
            AlertProviderSpec::deserialize(&provider["spec"]).map_err(|_| with_name("its spec cannot be decoded"))?;
        let (address, token) = match &spec.secret_ref {
            Some(secret) => {
                let secret = self
                    .get(Kind::SECRET, &Name::new(&name.namespace, &secret.name))
                    .await?;
                let address =
                    entry(&secret, "address").ok_or_else(|| with_name("its Secret has no text under `address`"))?;
                (address, entry(&secret, "token").unwrap_or_default())
            }
            None => (spec.address.clone().unwrap_or_default(), String::new()),
        };
        Chat::of_provider(&spec, &address, &token).map_err(|bad| with_name(&bad.to_string()))
    }

    async fn get(&self, kind: Kind, name: &Name) -> Result<Value, String> {
        let (from, permit) = (
            &self.event_destination.payload.namespace,
            Permit::waiting(Priority::Background),
        );
        let mut pauses = serin_runtime::backoff::bounded();
        loop {
            match (
                get_referenced(&self.context, &permit, from, kind, name).await,
                pauses.next(),
            ) {
                (Err(error), Some(pause)) if error.blame == Blame::Cluster => tokio::time::sleep(pause).await,
                (reply, _) => return reply.map_err(|error| error.message),
            }
        }
    }
}

fn entry(secret: &Value, key: &str) -> Option<String> {
    String::from_utf8(data_of(secret).remove(key)?).ok()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::ByteString;
    use serde_json::json;

    use super::*;

    #[test]
    fn only_text_is_taken_from_a_secret() {
        let secret = json!({"data": {"address": ByteString(b"url".into()), "token": ByteString(vec![0xff])}});
        assert_eq!(
            ["address", "token", "other"].map(|key| entry(&secret, key)),
            [Some("url".into()), None, None]
        );
    }
}
