//! `spec.analysis.webhooks`: the endpoints that approve or test a release, or are notified of it.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{Plan, SpecError, Warning, analysis_in, non_empty};
pub use crate::resources::WebhookType as HookKind;
use crate::{duration, items, resources::Webhook};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// A Canary's hooks, of every kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Hooks(Vec<Hook>);

impl Hooks {
    /// The event hooks that can be read from `spec`. It may be invalid, which is when events matter most.
    pub fn events_in(spec: &Value) -> Vec<Hook> {
        let webhooks = items(&analysis_in(spec)["webhooks"]);
        let events = webhooks.filter(|webhook| webhook["type"] == HookKind::Event.as_str());
        events
            .filter_map(|webhook| hook(&Webhook::deserialize(webhook).ok()?, "", &mut Vec::new()).ok())
            .collect()
    }

    /// The hooks of one kind, in the order of the spec.
    pub fn of(&self, kind: HookKind) -> Vec<Hook> {
        self.0.iter().filter(|hook| hook.kind == kind).cloned().collect()
    }

    /// Whether the hook of this kind and name makes a release wait without an alert.
    pub fn is_muted(&self, kind: HookKind, name: &str) -> bool {
        self.0
            .iter()
            .any(|hook| hook.kind == kind && hook.name == name && hook.mute_alert)
    }

    /// Whether one of them tests the canary. A `cmd` for Flagger's load tester does not: it succeeds once started.
    pub fn has_test(&self) -> bool {
        let only_starts_load = |hook: &Hook| {
            hook.metadata.contains_key("cmd") && hook.metadata.get("type").is_none_or(|kind| kind == "cmd")
        };
        let is_test = |hook: &Hook| matches!(hook.kind, HookKind::PreRollout | HookKind::Rollout);
        self.0.iter().any(|hook| is_test(hook) && !only_starts_load(hook))
    }

    /// Whether there is a hook of this kind.
    pub fn has(&self, kind: HookKind) -> bool {
        self.0.iter().any(|hook| hook.kind == kind)
    }
}

/// An endpoint, and how to call it.
#[derive(Clone, PartialEq, Eq)]
pub struct Hook {
    /// How events and the status refer to it.
    pub name: String,
    /// When it is called.
    pub kind: HookKind,
    /// Where to post. All but the scheme, host and port may be secret.
    pub url: Url,
    /// The limit on each attempt, from connecting to the last byte.
    pub timeout: Duration,
    /// How many attempts may follow the first.
    pub retries: u32,
    /// Whether the endpoint's certificate must be trusted.
    pub verify_tls: bool,
    /// Whether a wait at its gate goes without an alert.
    pub mute_alert: bool,
    /// Sent as it is.
    pub metadata: BTreeMap<String, String>,
}

impl Hook {
    /// The metadata keys under which an event hook is sent the event's text, type and time.
    pub const EVENT_KEYS: [&str; 3] = ["eventMessage", "eventType", "timestamp"];

    /// The hook behind `--event-webhook`, for Canaries with no event hook of their own.
    pub fn global_event(url: Url) -> Self {
        Self {
            name: "--event-webhook".into(),
            kind: HookKind::Event,
            url,
            timeout: DEFAULT_TIMEOUT,
            retries: 0,
            verify_tls: true,
            mute_alert: false,
            metadata: BTreeMap::new(),
        }
    }
}

/// Tokens are often kept in a URL or in metadata, so this shows only the origin and the keys.
impl fmt::Debug for Hook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hook")
            .field("name", &self.name)
            .field("kind", &self.kind)
            .field("url", &self.url.origin().ascii_serialization())
            .field("timeout", &self.timeout)
            .field("retries", &self.retries)
            .field("verify_tls", &self.verify_tls)
            .field("metadata", &self.metadata.keys())
            .finish()
    }
}

impl Hooks {
    /// Validates `spec.analysis.webhooks`.
    pub fn new(webhooks: &[Webhook], warnings: &mut Vec<Warning>) -> Result<Self, SpecError> {
        let field = |index| format!("spec.analysis.webhooks[{index}]");
        let hooks = webhooks
            .iter()
            .enumerate()
            .map(|(index, webhook)| hook(webhook, &field(index), warnings));
        hooks.collect::<Result<_, _>>().map(Self)
    }
}

fn hook(spec: &Webhook, field: &str, warnings: &mut Vec<Warning>) -> Result<Hook, SpecError> {
    let url = Plan::http_url(&spec.url).map_err(|problem| SpecError::invalid(format!("{field}.url"), problem))?;
    let timeout = non_empty(&spec.timeout).map_or(Ok(DEFAULT_TIMEOUT), duration::parse);
    let timeout = timeout.map_err(|error| SpecError::invalid(format!("{field}.timeout"), error))?;
    if timeout.is_zero() {
        return Err(SpecError::invalid(format!("{field}.timeout"), "must be above zero"));
    }
    let retries = spec.retries.unwrap_or_default();
    if retries < 0 {
        warnings.push(Warning::about(format!("{field}.retries"), " is negative; using 0"));
    }
    let kind = spec.r#type.unwrap_or_default();
    let metadata = spec.metadata.clone().unwrap_or_default();
    if kind == HookKind::Event {
        let taken = Hook::EVENT_KEYS.into_iter().filter(|key| metadata.contains_key(*key));
        for key in taken {
            warnings.push(Warning::about(
                format!("{field}.metadata.{key}"),
                " has no effect: each event sets it",
            ));
        }
    }
    Ok(Hook {
        name: spec.name.clone(),
        kind,
        url,
        timeout,
        retries: u32::try_from(retries.max(0)).unwrap_or(u32::MAX),
        verify_tls: spec.disable_tls != Some(true),
        mute_alert: spec.mute_alert == Some(true),
        metadata,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    const URL: &str = "https://secret:secret@hooks.test:8443/secret?secret#secret";

    /// Validates one hook for each entry, with a name and a URL filled in.
    fn validated(entries: &[Value]) -> (Result<Hooks, SpecError>, Vec<String>) {
        let base = json!({"name": "test", "url": URL});
        let fill = |entry: &Value| {
            let mut webhook = base.as_object().unwrap().clone();
            webhook.extend(entry.as_object().unwrap().clone());
            from_value(webhook.into()).unwrap()
        };
        let mut warnings = Vec::new();
        (
            Hooks::new(&entries.iter().map(fill).collect::<Vec<_>>(), &mut warnings),
            warnings.iter().map(Warning::to_string).collect(),
        )
    }

    fn rollout_hook(entry: Value) -> Hook {
        validated(&[entry]).0.unwrap().of(HookKind::Rollout).remove(0)
    }

    #[test]
    fn a_bare_hook_is_one_verified_attempt_of_ten_seconds_at_each_step() {
        let hook = rollout_hook(json!({"type": "", "timeout": ""}));
        assert_eq!(
            (hook.timeout, hook.retries, hook.verify_tls),
            (Duration::from_secs(10), 0, true)
        );
    }

    #[test]
    fn settings_are_carried_over() {
        let hook = rollout_hook(json!({"timeout": "1m30s", "retries": 3, "disableTLS": true, "metadata": {"a": "b"}}));
        assert_eq!(
            (hook.timeout, hook.retries, hook.verify_tls),
            (Duration::from_secs(90), 3, false)
        );
        assert_eq!(hook.metadata["a"], "b");
    }

    #[test]
    fn hooks_of_a_kind_keep_their_order() {
        let hooks = validated(&[json!({"name": "z"}), json!({"type": "event"}), json!({"name": "a"})])
            .0
            .unwrap();
        assert_eq!(
            hooks
                .of(HookKind::Rollout)
                .into_iter()
                .map(|hook| hook.name)
                .collect::<Vec<_>>(),
            ["z", "a"]
        );
        assert!(hooks.has(HookKind::Event) && !hooks.has(HookKind::Rollback));
    }

    #[test]
    fn a_timeout_that_would_fail_every_call_is_refused_at_once() {
        for timeout in ["1min", "0s"] {
            let error = validated(&[json!({}), json!({"timeout": timeout})])
                .0
                .unwrap_err()
                .to_string();
            assert!(error.starts_with("spec.analysis.webhooks[1].timeout: "), "{error}");
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_being_repeated() {
        for url in ["", "hooks.test/secret", "ftp://hooks.test/secret", "http://[secret"] {
            assert_eq!(
                validated(&[json!({"url": url})]).0.unwrap_err().to_string(),
                "spec.analysis.webhooks[0].url: must be a URL that starts with http:// or https://"
            );
        }
    }

    #[test]
    fn settings_with_no_effect_are_named() {
        let metadata = json!({"timestamp": "now"});
        let entries = [
            json!({"retries": -1, "metadata": metadata}),
            json!({"type": "event", "metadata": metadata}),
        ];
        assert_eq!(
            validated(&entries).1,
            [
                "spec.analysis.webhooks[0].retries is negative; using 0",
                "spec.analysis.webhooks[1].metadata.timestamp has no effect: each event sets it"
            ]
        );
    }

    #[test]
    fn debug_text_shows_nothing_that_may_be_secret() {
        let text = format!("{:?}", rollout_hook(json!({"metadata": {"token": "secret"}})));
        assert!(
            text.contains("\"https://hooks.test:8443\"") && !text.contains("secret"),
            "{text}"
        );
    }
}
