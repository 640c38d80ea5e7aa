//! The audit log, read as it grows. A poller fills it with a thousand lines a second, so little of each is kept.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    path::Path,
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::apps::App;

/// The users whose calls `setup/audit-policy.yaml` records.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "lowercase")]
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
    file: BufReader<File>,
    line: Vec<u8>,
    calls: Vec<Call>,
}

impl AuditLog {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().create(true).append(true).read(true).open(path)?;
        Ok(Self {
            file: BufReader::new(file),
            line: Vec::new(),
            calls: Vec::new(),
        })
    }

    /// Reads what is new, and returns the calls received from `start` on, in the order received.
    pub fn since(&mut self, start: Timestamp) -> Result<&[Call]> {
        // A line that is still being written stays in the buffer until next time.
        while self.file.read_until(b'\n', &mut self.line)? > 0 && self.line.ends_with(b"\n") {
            let call = parse(&self.line).context("reading the audit log");
            self.line.clear();
            // Lines come in the order answered, so the position is always near the end.
            if let Some(call) = call? {
                self.calls
                    .insert(self.calls.partition_point(|other| other.at <= call.at), call);
            }
        }
        Ok(&self.calls[self.calls.partition_point(|call| call.at < start)..])
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Entry<'a> {
    stage: &'a str,
    verb: String,
    #[serde(rename = "requestURI")]
    uri: String,
    user: Identity,
    #[serde(default, borrow)]
    object_ref: Reference<'a>,
    #[serde(default)]
    response_status: Reply,
    #[serde(default)]
    request_object: Value,
    request_received_timestamp: Timestamp,
}

#[derive(Deserialize)]
struct Identity {
    username: User,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reference<'a> {
    resource: &'a str,
    subresource: &'a str,
    name: &'a str,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    code: u16,
}

fn parse(line: &[u8]) -> Result<Option<Call>> {
    let entry: Entry = serde_json::from_slice(line)?;
    // A watch is logged when it starts and again when it ends.
    if entry.verb == "watch" && entry.stage != "ResponseStarted" {
        return Ok(None);
    }
    let Reference {
        resource,
        subresource,
        name,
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
        user: entry.user.username,
        verb: entry.verb,
        resource: if subresource.is_empty() {
            resource.into()
        } else {
            format!("{resource}/{subresource}")
        },
        app: App::mentioned_in(name).or_else(|| App::mentioned_in(&entry.uri)),
        succeeded: (200..300).contains(&entry.response_status.code),
        weight,
    }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
        parse(entry.to_string().as_bytes()).unwrap()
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
