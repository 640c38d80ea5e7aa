//! Chat alerts: which receiver gets which, and how a failing receiver affects a release.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::text,
    config::secret,
    fixtures::{self, App, WEB},
    receiver::{Receiver, Reply},
};

use crate::runner::ensure_eq;

fn url(chat: &Receiver, name: &str) -> String {
    text(&chat.hook("", name)["url"]).to_owned()
}

fn provider(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "flagger.app/v1beta1", "kind": "AlertProvider", "metadata": {"name": name}, "spec": spec})
}

fn entry(name: &str, severity: &str) -> Value {
    json!({"name": name, "severity": severity, "providerRef": {"name": name}})
}

/// One field of each attachment that the Slack called `name` has been sent.
fn slack_attachment_fields(chat: &Receiver, name: &str, field: &str) -> Vec<String> {
    chat.of(name)
        .iter()
        .map(|it| text(&it.payload["attachments"][0][field]).to_owned())
        .collect()
}

pub async fn providers_hear_by_severity_and_each_failure_is_one_error(site: &mut Site) -> Result<()> {
    let (chat, hooks) = (Receiver::start().await?, Receiver::start().await?);
    site.api
        .apply(&secret("slack", "address", &format!("{}\n", url(&chat, "team"))))
        .await?;
    site.api
        .apply(&provider(
            "team",
            json!({"type": "slack", "secretRef": {"name": "slack"}}),
        ))
        .await?;
    site.api
        .apply(&provider(
            "on-call",
            json!({"type": "msteams", "address": url(&chat, "on-call")}),
        ))
        .await?;
    let mut webhooks = hooks.hooks(&["confirm-rollout", "confirm-traffic-increase", "rollout"]);
    webhooks[0]["muteAlert"] = true.into();
    let analysis = json!({"webhooks": webhooks, "alerts": [entry("team", ""), entry("on-call", "error")]});
    site.initialized_as(
        &App::version("v1"),
        json!({"progressDeadlineSeconds": 20, "analysis": analysis}),
    )
    .await?;

    ["confirm-rollout", "confirm-traffic-increase", "rollout"]
        .iter()
        .for_each(|hook| hooks.set(hook, Reply::No));
    site.release(&App::version("v2")).await?;
    for gate in ["confirm-rollout", "confirm-traffic-increase"] {
        hooks.nth(gate, 3).await?;
        hooks.set(gate, Reply::Yes);
    }
    site.runs_to("Failed").await?;
    site.release(&App::version("v1")).await?;
    site.phase("Succeeded").await?;
    site.release(&App::unpullable()).await?;
    site.runs_to("Failed").await?;
    hooks.set("rollout", Reply::Yes);
    site.release(&App::version("v3")).await?;
    site.runs_to("Succeeded").await?;

    chat.nth("team", 8).await?;
    ensure_eq!(
        slack_attachment_fields(&chat, "team", "color"),
        ["good", "good", "warning", "danger", "good", "danger", "good", "good"]
    );
    ensure!(slack_attachment_fields(&chat, "team", "text")[2].contains("confirm-traffic-increase"));
    let errors = chat.of("on-call");
    let causes: Vec<_> = errors
        .iter()
        .map(|it| text(&it.payload["sections"][0]["activityTitle"]))
        .collect();
    ensure!(
        matches!(causes[..], [hook, pods] if hook.contains(Receiver::BODY) && pods.contains("progress deadline")),
        "{causes:?}"
    );

    // A provider is read once for each alert that it is sent, and at no other time.
    let reads = site
        .operator_calls()?
        .iter()
        .filter(|it| it.resource == "alertproviders" && it.verb == "get")
        .count();
    ensure_eq!(reads, 10);
    ensure_eq!(site.count_events("Alert to").await?, 0);
    Ok(())
}

pub async fn a_broken_receiver_is_warned_of_and_holds_up_no_release(site: &mut Site) -> Result<()> {
    let chat = Receiver::start().await?;
    for (name, reply) in [("refuses", Reply::No), ("hangs", Reply::Hang)] {
        chat.set(name, reply);
        site.api
            .apply(&provider(name, json!({"type": "gchat", "address": url(&chat, name)})))
            .await?;
    }
    let alerts = ["refuses", "hangs", "missing"].map(|name| entry(name, "info"));
    site.initialized_as(&App::version("v1"), json!({"analysis": {"alerts": alerts}}))
        .await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;

    for (name, why) in [
        ("hangs", "no answer"),
        ("refuses", "answered 403"),
        ("missing", "does not exist"),
    ] {
        let warning = format!("Alert to {name} failed");
        site.wait_for_events(&[warning.as_str(); 3]).await?;
        ensure_eq!(
            [site.count_events(&warning).await?, site.count_events(why).await?],
            [3, 3]
        );
    }
    let page = site.operator.get("/metrics").await?;
    for lost in [r#"{reason="unaddressed"} 3"#, r#"{reason="undelivered"} 6"#] {
        ensure!(page.contains(&format!("serin_alerts_lost_total{lost}")), "not {lost}");
    }
    site.plugin()
        .says(
            "doctor",
            1,
            &["alert missing cannot be sent: there is no AlertProvider missing"],
        )
        .await?;
    ensure_eq!(site.count_events(Receiver::TOKEN).await?, 0);
    ensure!(
        !site.operator.output().contains(Receiver::TOKEN),
        "the log has a webhook's secret"
    );
    Ok(())
}

pub async fn the_global_receiver_hears_and_another_namespaces_provider_can_be_forbidden(site: &mut Site) -> Result<()> {
    let chat = Receiver::start().await?;
    let slack: &str = format!("-slack-url={}", url(&chat, "global")).leak();
    site.operator
        .flags
        .extend([slack, "-cluster-name=east", "-no-cross-namespace-refs"]);
    site.initialized_as(&App::version("v1"), json!({})).await?;
    let attachment = &chat.nth("global", 1).await?.payload["attachments"][0];
    ensure_eq!(text(&attachment["author_name"]), format!("{WEB}.{}", site.name));
    ensure_eq!(
        attachment["fields"][0],
        json!({"title": "Cluster", "value": "`east`", "short": false})
    );

    let foreign = json!({"name": "theirs", "providerRef": {"name": "chat", "namespace": "default"}});
    site.apply(&fixtures::one_step(json!({"analysis": {"alerts": [foreign]}}))?)
        .await?;
    site.status("the reference to be refused", |it| {
        it.blocked_by("alerts[0].providerRef")
    })
    .await?;
    site.apply(&fixtures::one_step(json!({}))?).await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    chat.nth("global", 3).await?;
    ensure!(slack_attachment_fields(&chat, "global", "text")[2].contains("promotion completed"));
    Ok(())
}
