//! Webhooks: when each type is called, with what, and what its answer does.

use std::net::Ipv4Addr;

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::text,
    fixtures::{self, App, WEB},
    receiver::{Delivery, Receiver, Reply},
    site::Status,
    wait,
};

use crate::runner::ensure_eq;

/// One interval, and time for the call and the write.
const MAX_DELAY: SignedDuration = SignedDuration::from_secs(5);

/// The part of a spec that has these hooks.
pub fn with_hooks(hooks: Vec<Value>) -> Value {
    json!({"analysis": {"webhooks": hooks}})
}

fn field<'a>(delivery: &'a Delivery, name: &str) -> &'a str {
    text(&delivery.payload[name])
}

pub async fn every_type_is_called_in_order_with_its_payload(site: &mut Site) -> Result<()> {
    let in_order = [
        ("confirm-rollout", "Initialized"),
        ("pre-rollout", "Progressing"),
        ("confirm-traffic-increase", "Progressing"),
        ("rollout", "Progressing"),
        ("confirm-promotion", "Progressing"),
        ("post-rollout", "Succeeded"),
    ];
    let hooks = Receiver::start().await?;
    hooks.set("rollback", Reply::No);
    hooks.set("pre-rollout", Reply::Status(204));
    let mut list = [
        hooks.hooks(&in_order.map(|(kind, _)| kind)),
        hooks.hooks(&["rollback", "event"]),
    ]
    .concat();
    list[3]["metadata"] = json!({"cmd": "hey -z 1m {{ target }}"});
    list[7]["metadata"] = json!({"team": "red", "eventType": "its own"});
    site.initialized_as(&App::version("v1"), with_hooks(list)).await?;
    ensure!(
        hooks.all().iter().all(|it| it.hook == "event"),
        "a hook was called with no release"
    );
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    site.wait_for_events(&[
        "Confirm-rollout check confirm-rollout passed",
        "Pre-rollout check pre-rollout passed",
        "Confirm-traffic-increase check confirm-traffic-increase passed",
        "Confirm-promotion check confirm-promotion passed",
        "Post-rollout check post-rollout passed",
    ])
    .await?;

    let (events, calls): (Vec<_>, Vec<_>) = hooks.all().into_iter().partition(|it| it.hook == "event");
    let once = calls.iter().filter(|it| it.hook != "rollback");
    ensure_eq!(
        once.map(|it| (it.hook.as_str(), field(it, "phase")))
            .collect::<Vec<_>>(),
        in_order
    );
    let checksum = field(&calls[0], "checksum");
    ensure!(!checksum.is_empty());
    for call in &calls {
        let mut expected =
            json!({"name": WEB, "namespace": site.name, "phase": field(call, "phase"), "checksum": checksum});
        if call.hook == "rollout" {
            expected["metadata"] = json!({"cmd": "hey -z 1m {{ target }}"});
        }
        ensure_eq!(call.payload, expected);
    }
    ensure_eq!(site.count_events("ollback").await?, 0);

    let recorded = site.events().await?;
    hooks.nth("event", recorded.len()).await?;
    for (event, posted) in recorded.iter().zip(hooks.of("event")) {
        let metadata = &posted.payload["metadata"];
        ensure_eq!(
            [&metadata["eventMessage"], &metadata["eventType"]],
            [&event["message"], &event["type"]]
        );
        ensure_eq!(
            [
                field(&posted, "name"),
                field(&posted, "namespace"),
                text(&metadata["team"])
            ],
            [WEB, &site.name, "red"]
        );
        let stamp = Timestamp::from_millisecond(text(&metadata["timestamp"]).parse()?)?;
        ensure!(posted.at.duration_since(stamp).abs().as_secs() < 10, "{posted:?}");
    }
    for (words, phase) in [
        ("Initialization done", "Initialized"),
        ("Scaling up", "Progressing"),
        ("Promotion completed", "Succeeded"),
    ] {
        let posted = events
            .iter()
            .find(|it| text(&it.payload["metadata"]["eventMessage"]).contains(words));
        ensure_eq!(posted.map(|it| field(it, "phase")), Some(phase));
    }
    ensure!(
        hooks
            .of("rollback")
            .iter()
            .any(|it| field(it, "phase") == "Progressing")
    );
    Ok(())
}

/// Has the rollback hook say yes, and waits for v1 to be back as it was.
async fn abort(site: &mut Site, hooks: &Receiver) -> Result<Status> {
    hooks.more("rollback", 1).await?;
    let asked = Timestamp::now();
    hooks.set("rollback", Reply::Yes);
    let answer = wait::until_some("the abort to be recorded", async || {
        Ok(site
            .statuses(WEB)?
            .into_iter()
            .find(|it| it.0.at > asked && it.message().contains("manual abort")))
    })
    .await?;
    let took = answer.0.at.duration_since(asked);
    ensure!(took < MAX_DELAY, "the abort took {took:?}");
    let end = site.ends_in("Failed").await?;
    end.says(&["manual abort"])?;
    hooks.set("rollback", Reply::No);
    site.rests_on("v1").await?;
    ensure_eq!(site.statuses(WEB)?.last().map(Status::phase), Some("Failed"));
    Ok(end)
}

pub async fn a_rollback_hook_aborts_at_any_point_before_promotion(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    let kinds = ["confirm-rollout", "rollout", "confirm-promotion", "rollback"];
    kinds.iter().for_each(|kind| hooks.set(kind, Reply::No));
    let spec = json!({"analysis": {"stepWeight": 40, "maxWeight": 40, "webhooks": hooks.hooks(&kinds)}});
    site.initialized_as(&App::version("v1"), spec).await?;

    site.release(&App::version("v2")).await?;
    site.status("the start gate to hold", |it| {
        it.message().contains("approval from confirm-rollout")
    })
    .await?;
    let at_start = hooks.more("rollback", 1).await?;
    abort(site, &hooks).await?;
    hooks.set("confirm-rollout", Reply::Yes);
    site.serve_for(2).await?;
    ensure_eq!(site.versions_started_by(WEB)?, ["v1"]);

    site.release(&App::unpullable()).await?;
    site.status("the wait for pods", |it| it.message().contains("the canary's pods"))
        .await?;
    abort(site, &hooks).await?;

    // A check that does not answer delays the step, and must not delay the abort.
    hooks.set("rollout", Reply::Hang);
    site.release(&App::version("v3")).await?;
    hooks.nth("rollout", 1).await?;
    abort(site, &hooks).await?;

    hooks.set("rollout", Reply::Yes);
    site.release(&App::version("v4")).await?;
    site.phase("WaitingPromotion").await?;
    let at_promotion = hooks.more("rollback", 2).await?;
    let end = abort(site, &hooks).await?;
    hooks.set("confirm-promotion", Reply::Yes);
    site.serve_for(2).await?;
    ensure!(
        site.statuses(WEB)?
            .iter()
            .all(|it| it.0.resource_version < end.0.resource_version || it.phase() == "Failed")
    );

    ensure_eq!(site.timeline()?.shares(), [0, 40, 0, 40, 0]);
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1"]);
    ensure_eq!(site.count_events("manual webhook invoked").await?, 4);
    ensure_eq!(
        [field(&at_start, "phase"), field(&at_promotion, "phase")],
        ["Waiting", "WaitingPromotion"]
    );
    Ok(())
}

/// Fails unless `gate` is asked at each interval, and returns the last call.
async fn keeps_asking(hooks: &Receiver, gate: &str) -> Result<Delivery> {
    let last = hooks.more(gate, 3).await?;
    let calls = hooks.of(gate);
    // A busy machine can only lengthen the time between calls, so the shortest is the nearest to the interval.
    let gaps = calls
        .windows(2)
        .rev()
        .take(2)
        .map(|pair| pair[1].at.duration_since(pair[0].at).as_millis());
    let gap = gaps.min().unwrap_or_default();
    ensure!((900..2000).contains(&gap), "{gate} is asked every {gap} ms");
    Ok(last)
}

pub async fn closed_gates_hold_quietly_and_each_revision_asks_anew(site: &mut Site) -> Result<()> {
    let gates = ["confirm-rollout", "confirm-traffic-increase", "confirm-promotion"];
    let [start, increase, promotion] = gates;
    let hooks = Receiver::start().await?;
    hooks.set(start, Reply::No);
    hooks.set(increase, Reply::No);
    // A gate counts 204 as a no.
    hooks.set(promotion, Reply::Status(204));
    let list = [hooks.hooks(&gates), hooks.hooks(&["pre-rollout", "rollout"])].concat();
    site.initialized_as(&App::version("v1"), with_hooks(list)).await?;

    site.release(&App::version("v2")).await?;
    let v2 = keeps_asking(&hooks, start).await?;
    ensure_eq!(site.versions_started_by(WEB)?, ["v1"]);
    ensure_eq!(site.count_events("waiting for approval confirm-rollout").await?, 1);

    hooks.set(start, Reply::Yes);
    ensure_eq!(
        field(&keeps_asking(&hooks, increase).await?, "checksum"),
        field(&v2, "checksum")
    );
    ensure_eq!(hooks.of("pre-rollout").len(), 1);
    ensure_eq!(site.timeline()?.shares(), [0]);
    ensure_eq!(site.count_events("waiting for traffic increase approval").await?, 1);

    hooks.set(increase, Reply::Yes);
    site.phase("WaitingPromotion").await?;
    let checks = hooks.of("rollout").len();
    keeps_asking(&hooks, promotion).await?;
    ensure!(hooks.of("rollout").len() > checks, "checks stopped behind the gate");
    ensure_eq!(site.count_events("waiting for promotion approval").await?, 1);
    for status in site.statuses(WEB)?.iter().filter(|it| it.phase() == "WaitingPromotion") {
        ensure_eq!(
            json!([
                status.weight(),
                status.field("iterations"),
                status.field("failedChecks")
            ]),
            json!([50, 0, 0])
        );
    }

    hooks.set(start, Reply::No);
    site.release(&App::version("v3")).await?;
    let v3 = hooks.more(start, 2).await?;
    ensure!(
        field(&v3, "checksum") != field(&v2, "checksum"),
        "v3 was put to the gate as v2"
    );
    site.phase("Waiting").await?;
    ensure_eq!(site.versions_started_by(WEB)?, ["v1", "v2"]);
    hooks.set(promotion, Reply::Yes);
    hooks.set(start, Reply::Yes);
    site.runs_to("Succeeded").await?;
    let tested: Vec<_> = hooks
        .of("pre-rollout")
        .iter()
        .map(|it| field(it, "checksum").to_owned())
        .collect();
    ensure_eq!(tested, [field(&v2, "checksum"), field(&v3, "checksum")]);
    ensure_eq!(site.timeline()?.shares(), [0, 50, 0, 50, 0]);
    ensure_eq!(site.timeline()?.primary_images(), ["demo:v1", "demo:v3"]);
    Ok(())
}

pub async fn an_edit_reaches_a_gate_that_is_being_asked(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    hooks.set("mistyped", Reply::Status(404));
    site.initialized_as(
        &App::version("v1"),
        with_hooks(vec![hooks.hook("confirm-rollout", "mistyped")]),
    )
    .await?;
    site.release(&App::version("v2")).await?;
    site.status("the gate to hold", |it| it.message().contains("approval from mistyped"))
        .await?;
    site.apply(&fixtures::one_step(with_hooks(vec![
        hooks.hook("confirm-rollout", "corrected"),
    ]))?)
    .await?;
    site.phase("Progressing").await?;
    ensure_eq!(hooks.of("corrected").len(), 1);
    Ok(())
}

pub async fn every_post_rollout_hook_is_called_even_after_a_crash(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    let hooks = Receiver::start().await?;
    hooks.set("first", Reply::Hang);
    let list = ["first", "second"].map(|name| hooks.hook("post-rollout", name));
    site.initialized_as(&App::version("v1"), with_hooks(list.into()))
        .await?;
    site.release(&App::version("v2")).await?;
    let unanswered = hooks.nth("first", 1).await?;
    site.operator.kill().await?;
    ensure!(hooks.of("second").is_empty(), "the operator was killed too late");

    hooks.set("first", Reply::No);
    site.operator.start().await?;
    ensure_eq!(hooks.nth("second", 1).await?.payload, unanswered.payload);
    site.wait_for_events(&["Post-rollout hook first failed", "Post-rollout check second passed"])
        .await?;
    site.ends_in("Succeeded").await?;

    site.serve_for(1).await?;
    site.operator.kill().await?;
    site.operator.start().await?;
    site.serve_for(2).await?;
    ensure_eq!([hooks.of("first").len(), hooks.of("second").len()], [2, 1]);
    ensure_eq!(site.statuses(WEB)?.last().map(Status::phase), Some("Succeeded"));
    Ok(())
}

pub async fn a_failing_hook_is_quoted_and_a_hanging_one_delays_no_rollback(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    hooks.set("event", Reply::Hang);
    hooks.set("rollout", Reply::Status(500));
    let mut list = hooks.hooks(&["event", "rollout", "post-rollout"]);
    list[0]["timeout"] = "5m".into();
    list[1]["retries"] = 1.into();
    site.initialized_as(&App::version("v1"), with_hooks(list)).await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Failed")
        .await?
        .says(&["rollout", "500", Receiver::BODY])?;
    ensure_eq!(field(&hooks.nth("post-rollout", 1).await?, "phase"), "Failed");
    site.wait_for_events(&["Halt {} advancement external check rollout failed", "Canary failed!"])
        .await?;

    ensure_eq!([hooks.of("event").len(), hooks.of("rollout").len()], [1, 2]);
    let (failed, timeline) = (hooks.nth("rollout", 2).await?.at, site.timeline()?);
    let withdrawn = timeline
        .moments
        .iter()
        .find(|it| it.write.at > failed && it.state.routed == Some(0));
    let took = withdrawn.map(|it| it.write.at.duration_since(failed));
    ensure!(took.is_some_and(|took| took < MAX_DELAY), "the rollback took {took:?}");
    ensure_eq!(site.count_events(Receiver::TOKEN).await?, 0);
    ensure!(
        !site.operator.output().contains(Receiver::TOKEN),
        "the log shows a hook's path"
    );
    Ok(())
}

pub async fn a_hook_outside_the_allow_list_is_never_called(site: &mut Site) -> Result<()> {
    site.operator.behind_proxy().await?;
    let (inside, outside) = (
        Receiver::start().await?,
        Receiver::start_on(Ipv4Addr::new(127, 0, 0, 2)).await?,
    );
    site.operator.flags.push("--allow-destinations=127.0.0.1");
    let list = [
        inside.hooks(&["confirm-rollout"]),
        outside.hooks(&["pre-rollout", "rollback", "post-rollout", "event"]),
    ];
    site.initialized_as(&App::version("v1"), with_hooks(list.concat()))
        .await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Failed").await?.says(&["127.0.0.2", "allow-list"])?;
    site.wait_for_events(&["Post-rollout hook post-rollout failed"]).await?;
    ensure_eq!([inside.all().len(), outside.all().len()], [1, 0]);
    ensure_eq!(site.timeline()?.shares(), [0]);

    // Without the allow-list, the same server is called.
    site.operator.kill().await?;
    site.operator.flags.clear();
    site.operator.start().await?;
    site.apply(&fixtures::one_step(with_hooks(outside.hooks(&["confirm-rollout"])))?)
        .await?;
    site.release(&App::version("v3")).await?;
    outside.nth("confirm-rollout", 1).await.map(drop)
}
