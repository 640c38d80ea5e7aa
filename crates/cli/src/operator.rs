//! Asking the operator: a write to a Canary, and then a wait for its status to answer.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use serin_api::{
    Action, PING, PROBE, REQUEST, Request, crd,
    resources::{CheckStatus, RequestStatus},
    truncated_for_status,
};

use crate::{
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
};

/// Makes `request`, and waits for the answer. One that gets none is withdrawn, so that it cannot act days later. An
/// abort is not withdrawn, since a late one does no harm.
pub async fn request(cluster: &Cluster, canary: &Canary, request: &Request) -> Result<RequestStatus> {
    if request.action != Action::Abort && has_pending_abort(canary) {
        let last = canary
            .poll_until(cluster, cluster.timeout, |now| !has_pending_abort(now))
            .await?;
        if has_pending_abort(&last) {
            return Err(unanswered(
                cluster,
                &last,
                "; an earlier abort stands, and this request was not made",
            ));
        }
    }
    let text = format!("{request} {}", Timestamp::now());
    let answer = |canary: &Canary| canary.status.request.clone().filter(|answer| answer.text == text);
    let is_replaced = |canary: &Canary| canary.annotation(REQUEST) != Some(&text);
    annotate(cluster, canary, REQUEST, json!(text)).await?;
    let last = canary
        .poll_until(cluster, cluster.timeout, |now| {
            answer(now).is_some() || is_replaced(now)
        })
        .await?;
    if let Some(answer) = answer(&last) {
        return Ok(answer);
    }
    if is_replaced(&last) {
        return Err(Error::Failed(
            "someone else's request took the place of this one, which may not have been seen".into(),
        ));
    }
    let withdrawal = json!({"metadata": {
        "resourceVersion": last.json["metadata"]["resourceVersion"],
        "annotations": {REQUEST: null},
    }});
    let is_withdrawn =
        request.action != Action::Abort && cluster.patch(crd::CANARY, canary.name(), &withdrawal).await.is_ok();
    Err(unanswered(
        cluster,
        &last,
        if is_withdrawn {
            "; the request is withdrawn"
        } else {
            "; the request stands"
        },
    ))
}

fn has_pending_abort(canary: &Canary) -> bool {
    let is_unanswered = |text: &&str| {
        canary
            .status
            .request
            .as_ref()
            .is_none_or(|answer| answer.text != truncated_for_status(text))
    };
    canary
        .annotation(REQUEST)
        .filter(is_unanswered)
        .is_some_and(|text| text.parse().is_ok_and(|it: Request| it.action == Action::Abort))
}

/// Patches the Canary, and waits for the operator to have seen that.
pub async fn patch_and_wait(cluster: &Cluster, canary: &Canary, mut patch: Value) -> Result<Canary> {
    patch["metadata"]["uid"] = json!(canary.owner.uid);
    let wanted = Canary::new(cluster.patch(crd::CANARY, canary.name(), &patch).await?);
    // Suspending by label does not change the generation, so the stored state has to show it.
    let shows_suspension = |now: &Canary| now.summary.suspended == wanted.is_suspended();
    let is_seen = |now: &Canary| {
        now.status.observed_generation >= wanted.generation()
            && (patch["metadata"]["labels"].is_null() || shows_suspension(now))
    };
    let last = canary.poll_until(cluster, cluster.timeout, is_seen).await?;
    if is_seen(&last) {
        Ok(last)
    } else {
        Err(unanswered(cluster, &last, "; the change stands"))
    }
}

/// Fails if no operator reconciles `canary`. The check is skipped for a blocked Canary, and for a user who may only
/// read.
pub async fn ensure_running(cluster: &Cluster, canary: &Canary) -> Result<()> {
    if canary.blocker().is_some() {
        return Ok(());
    }
    match ping(cluster, canary).await {
        Err(Error::Forbidden(_)) => Ok(()),
        answer => answer,
    }
}

pub async fn ping(cluster: &Cluster, canary: &Canary) -> Result<()> {
    request_probe(cluster, canary, PING, cluster.timeout).await.map(drop)
}

/// Has each metric check measured once, from where the operator runs and with its credentials.
pub async fn probe(cluster: &Cluster, canary: &Canary) -> Result<Vec<CheckStatus>> {
    let checks = canary.plan.as_ref().map_or(0, |plan| plan.checks.len());
    let timeout = cluster
        .timeout
        .saturating_mul(u32::try_from(checks + 1).unwrap_or(u32::MAX));
    request_probe(cluster, canary, "checks", timeout).await
}

async fn request_probe(cluster: &Cluster, canary: &Canary, what: &str, timeout: Duration) -> Result<Vec<CheckStatus>> {
    let text = format!("{what} {}", Timestamp::now());
    annotate(cluster, canary, PROBE, json!(text)).await?;
    // If someone else has asked the same meanwhile, their answer will do.
    let is_new = |now: &Canary| now.status.probe != canary.status.probe;
    let answer = |now: &Canary| {
        now.status
            .probe
            .clone()
            .filter(|it| is_new(now) && (what == PING || it.text.starts_with(what)))
    };
    let last = canary.poll_until(cluster, timeout, |now| answer(now).is_some()).await?;
    answer(&last)
        .map(|answer| answer.checks)
        .ok_or_else(|| unanswered(cluster, &last, ""))
}

async fn annotate(cluster: &Cluster, canary: &Canary, key: &str, text: Value) -> Result<()> {
    let patch = json!({"metadata": {"uid": canary.owner.uid, "annotations": {key: text}}});
    cluster.patch(crd::CANARY, canary.name(), &patch).await.map(drop)
}

fn unanswered(cluster: &Cluster, canary: &Canary, consequence: &str) -> Error {
    let (name, timeout) = (canary.name(), cluster.timeout);
    Error::Unanswered(match canary.blocker() {
        Some(blocker) => format!("{name} gave no answer, and is blocked: {blocker}{consequence}"),
        None => format!("no operator answered for {name} within {timeout:?}{consequence}. Is serin running?"),
    })
}
