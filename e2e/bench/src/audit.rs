//! The audit log, read as it grows. A poller fills it with a thousand lines a second, so little of each is kept.

use anyhow::{Result, bail};
use jiff::Timestamp;
use serin_e2e::audit::{Entries, Entry, Reference};

use crate::apps::App;

/// The users whose calls `setup/audit-policy.yaml` records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// The operator that is measured.
    Subject,
    /// The bare watch-then-write.
    Bare,
    /// Changes images.
    Developer,
}

/// One API call.
#[derive(Clone, Debug)]
pub struct Call {
    /// When the server received it.
    pub at: Timestamp,
    pub user: User,
    pub verb: String,
    /// With its subresource, as in `canaries/status`.
    pub resource: String,
    pub app: Option<App>,
    pub succeeded: bool,
    /// The canary's weight, if this changes a route.
    pub weight: Option<u64>,
}

impl Call {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch")
    }

    /// Whether it is a watch, a call to a Lease or a question about its own rights, which an operator needs however
    /// little happens.
    pub fn is_upkeep(&self) -> bool {
        self.verb == "watch" || self.resource == "leases" || self.resource.starts_with("selfsubject")
    }
}

pub struct AuditLog {
    entries: Entries,
    calls: Vec<Call>,
}

impl AuditLog {
    pub fn open() -> Result<Self> {
        Ok(Self {
            entries: Entries::open()?,
            calls: Vec::new(),
        })
    }

    /// Reads what is new, and returns the calls received from `start` on, in the order received.
    pub fn since(&mut self, start: Timestamp) -> Result<&[Call]> {
        while let Some(entry) = self.entries.read()? {
            // Lines come in the order answered, so the position is always near the end.
            if let Some(call) = parse(entry)? {
                self.calls
                    .insert(self.calls.partition_point(|other| other.at <= call.at), call);
            }
        }
        Ok(&self.calls[self.calls.partition_point(|call| call.at < start)..])
    }
}

fn parse(entry: Entry) -> Result<Option<Call>> {
    // A watch is logged when it starts and again when it ends.
    if entry.verb == "watch" && entry.stage != "ResponseStarted" {
        return Ok(None);
    }
    let user = match entry.user() {
        "subject" => User::Subject,
        "bare" => User::Bare,
        "developer" => User::Developer,
        other => bail!("the audit policy should have left out the calls of {other}"),
    };
    let succeeded = (200..300).contains(&entry.code());
    let Reference {
        resource,
        subresource,
        name,
        ..
    } = entry.object_ref;
    let weight = entry.request_object["spec"]["weighted"]["services"]
        .as_array()
        .map(|services| {
            let canary = services
                .iter()
                .find(|it| it["name"].as_str().is_some_and(|name| name.ends_with("-canary")));
            canary.and_then(|canary| canary["weight"].as_u64()).unwrap_or(0)
        });
    Ok(Some(Call {
        at: entry.request_received_timestamp,
        user,
        verb: entry.verb,
        resource: if subresource.is_empty() {
            resource
        } else {
            format!("{resource}/{subresource}")
        },
        app: App::mentioned_in(&name).or_else(|| App::mentioned_in(&entry.uri)),
        succeeded,
        weight,
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn call(verb: &str, stage: &str, request: Value) -> Option<Call> {
        let entry = json!({
            "stage": stage,
            "verb": verb,
            "requestURI": "/apis/traefik.io/v1alpha1/namespaces/team-03/traefikservices",
            "user": {"username": "subject"},
            "objectRef": {"resource": "traefikservices", "name": "app-00003"},
            "responseStatus": {"code": 200},
            "requestObject": request,
            "requestReceivedTimestamp": "2026-01-01T00:00:00.000001Z",
        });
        parse(serde_json::from_value(entry).unwrap()).unwrap()
    }

    #[test]
    fn a_watch_counts_once() {
        assert_eq!(call("watch", "ResponseStarted", Value::Null).unwrap().app, Some(App(3)));
        assert!(call("watch", "ResponseComplete", Value::Null).is_none());
    }

    #[test]
    fn a_route_without_the_canary_gives_it_no_weight() {
        let weight = |services| {
            call(
                "patch",
                "ResponseComplete",
                json!({"spec": {"weighted": {"services": services}}}),
            )
            .unwrap()
            .weight
        };
        let primary = json!({"name": "app-00003-primary", "weight": 80});
        assert_eq!(
            weight(json!([primary, {"name": "app-00003-canary", "weight": 20}])),
            Some(20)
        );
        assert_eq!(weight(json!([primary])), Some(0));
        assert_eq!(
            call("patch", "ResponseComplete", json!({"metadata": {}}))
                .unwrap()
                .weight,
            None
        );
    }
}
