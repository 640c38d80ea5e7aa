//! One Canary: its spec, its router, its operator, its queries, and the policies around it.

use std::{cell::Cell, collections::BTreeSet};

use serde_json::Value;
use serin_api::{Kind, Plan, Recipients, crd, resources::CheckVerdict};
use serin_traffic::Router;

use super::{Diagnostic, meshes};
use crate::{
    canary::{Canary, warnings},
    cluster::Cluster,
    error::{Error, Result},
    operator,
    output::Level,
};

/// After this many unanswered pings and no answer, there is no operator, and the other Canaries need not each wait for
/// one.
const MAX_UNANSWERED: u32 = 3;

type LevelAndMessage = (Level, String);

/// Examines Canaries. It keeps what they share: the kinds that are not served, and how many pings were answered.
pub(super) struct Examiner<'a> {
    cluster: &'a Cluster,
    unserved: BTreeSet<Kind>,
    answers: Cell<u32>,
    unanswered: Cell<u32>,
}

impl<'a> Examiner<'a> {
    pub async fn new(cluster: &'a Cluster, canaries: &[Canary]) -> Result<Self> {
        let mut unserved = BTreeSet::new();
        for kind in BTreeSet::from_iter(canaries.iter().flat_map(|canary| &canary.plan).flat_map(router_kinds)) {
            if !cluster.serves(kind).await? {
                unserved.insert(kind);
            }
        }
        Ok(Self {
            cluster,
            unserved,
            answers: Cell::new(0),
            unanswered: Cell::new(0),
        })
    }

    pub async fn examine(&self, canary: &Canary) -> Vec<Diagnostic> {
        let cluster = self.cluster.in_namespace(&canary.owner.namespace);
        let mut results = Vec::from_iter(
            canary
                .blocker()
                .map(|blocker| (Level::Error, format!("blocked: {blocker}"))),
        );
        match &canary.plan {
            Ok(plan) => {
                results.extend(warnings(plan).map(|warning| (Level::Warning, warning.message)));
                results.push(self.router(plan, canary));
                results.extend(
                    match meshes::ignored_settings(&cluster, &canary.owner.namespace, plan).await {
                        Ok(found) => found.into_iter().map(|message| (Level::Warning, message)).collect(),
                        Err(error) => could_not_check("what its mesh ignores")(error),
                    },
                );
                if canary.blocker().is_none() {
                    results.extend(
                        self.queries(&cluster, canary)
                            .await
                            .unwrap_or_else(could_not_check("the operator and the queries")),
                    );
                }
                results.extend(protection(canary));
                results.extend(
                    alerts(&cluster, canary)
                        .await
                        .unwrap_or_else(could_not_check("its AlertProviders")),
                );
            }
            Err(error) if results.is_empty() => results.push((Level::Error, error.to_string())),
            Err(_) => {}
        }
        let subject = format!("{}/{}", canary.owner.namespace, canary.name());
        results
            .into_iter()
            .map(|(level, message)| Diagnostic::new(level, &subject, message))
            .collect()
    }

    fn router(&self, plan: &Plan, canary: &Canary) -> LevelAndMessage {
        let provider = plan.binding.provider;
        let is_working = canary.is_observed() && canary.blocker().is_none() && canary.summary.promoted.is_some();
        match router_kinds(plan).find(|kind| self.unserved.contains(kind)) {
            _ if plan.binding.traffic_mode.is_by_pods() => (Level::Ok, "a split by pods needs no router".into()),
            None => (Level::Ok, format!("the cluster has what provider {provider} needs")),
            Some(kind) if is_working => (
                Level::Warning,
                format!(
                    "{} is not served here, so the mesh must be in another cluster",
                    kind.resource()
                ),
            ),
            Some(kind) => (
                Level::Error,
                format!("provider {provider} needs {}, which the cluster lacks", kind.resource()),
            ),
        }
    }

    async fn queries(&self, cluster: &Cluster, canary: &Canary) -> Result<Vec<LevelAndMessage>> {
        if self.answers.get() == 0 && self.unanswered.get() >= MAX_UNANSWERED {
            return Ok(Vec::new());
        }
        let answer = operator::ping(cluster, canary).await;
        if let Err(error @ Error::Unanswered(_)) = answer {
            self.unanswered.update(|count| count + 1);
            return Ok(vec![(Level::Error, error.to_string())]);
        }
        answer?;
        self.answers.update(|count| count + 1);
        let mut results = vec![(Level::Ok, "an operator looks after it".into())];
        if canary.plan.as_ref().is_ok_and(|plan| plan.checks.is_empty()) {
            return Ok(results);
        }
        results.extend(operator::probe(cluster, canary).await?.into_iter().map(|check| {
            let (name, why) = (check.name, check.message.unwrap_or_default());
            match (check.verdict, check.value) {
                (CheckVerdict::Failed, Some(value)) => (
                    Level::Warning,
                    format!("{name} is {value} now, which would fail: {why}"),
                ),
                (_, Some(value)) => (Level::Ok, format!("{name} has data: {value}")),
                (CheckVerdict::NoData, None) => (
                    Level::Warning,
                    format!("{name} has no data; is there traffic, and is it scraped?"),
                ),
                (_, None) => (Level::Error, format!("{name} cannot be measured: {why}")),
            }
        }));
        Ok(results)
    }
}

/// Taken from the operator's condition, since the operator may see policies in namespaces that the user cannot.
fn protection(canary: &Canary) -> Option<LevelAndMessage> {
    let condition = canary.status.conditions.iter().find(|it| it.r#type == "Protected")?;
    Some((
        if condition.status == "True" {
            Level::Ok
        } else {
            Level::Warning
        },
        condition.message.clone()?,
    ))
}

/// A mistyped `providerRef` would otherwise show only when an alert is lost.
async fn alerts(cluster: &Cluster, canary: &Canary) -> Result<Vec<LevelAndMessage>> {
    let Recipients::Listed(recipients) = Recipients::of(&canary.json["spec"], &canary.owner.namespace) else {
        return Ok(Vec::new());
    };
    let mut results = Vec::new();
    for recipient in recipients {
        let (label, cluster) = (&recipient.label, cluster.in_namespace(&recipient.namespace));
        results.push(match cluster.named(crd::ALERT_PROVIDER, &recipient.provider).await {
            Ok(provider) => match provider["spec"]["secretRef"]["name"].as_str() {
                Some(name) => secret(label, name, cluster.get(Kind::SECRET, name).await)?,
                None => (Level::Ok, format!("alert {label} has its AlertProvider")),
            },
            Err(Error::Missing(why)) => (Level::Error, format!("alert {label} cannot be sent: {why}")),
            Err(error) => return Err(error),
        });
    }
    Ok(results)
}

/// Checks an alert's Secret, given the result of reading it. Many users may not read Secrets, which is no error.
fn secret(label: &str, name: &str, read: Result<Option<Value>>) -> Result<LevelAndMessage> {
    let unsendable = |why| {
        (
            Level::Error,
            format!("alert {label} cannot be sent: its AlertProvider's Secret {name} {why}"),
        )
    };
    Ok(match read {
        Ok(Some(secret)) if secret["data"]["address"].is_string() => {
            (Level::Ok, format!("alert {label} has its AlertProvider and its Secret"))
        }
        Ok(Some(_)) => unsendable("has no `address`"),
        Ok(None) => unsendable("does not exist"),
        Err(Error::Forbidden(_)) => (
            Level::Note,
            format!("alert {label} has its AlertProvider; you may not read Secret {name} to check it"),
        ),
        Err(error) => return Err(error),
    })
}

fn router_kinds(plan: &Plan) -> impl Iterator<Item = Kind> {
    plan.routers
        .iter()
        .flat_map(|routing| Router::of(routing.choice).kinds)
        .copied()
}

fn could_not_check(what: &str) -> impl FnOnce(Error) -> Vec<LevelAndMessage> {
    move |error| {
        let level = if matches!(error, Error::Forbidden(_)) {
            Level::Warning
        } else {
            Level::Error
        };
        vec![(level, format!("{what} could not be checked: {error}"))]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_alert_needs_a_secret_with_an_address_as_far_as_the_user_may_look() {
        let level = |read| secret("team", "hook", read).unwrap().0;
        assert!(level(Ok(Some(json!({"data": {"address": "dXJs"}})))) == Level::Ok);
        assert!(level(Ok(Some(json!({"data": {"url": "dXJs"}})))) == Level::Error);
        assert!(level(Ok(None)) == Level::Error);
        assert!(level(Err(Error::Forbidden(String::new()))) == Level::Note);
    }
}
