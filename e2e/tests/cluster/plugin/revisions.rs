//! `history`, `undo`, `restart` and `eject`.

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{Kind, items, kind, text},
    config::{CONFIG_MAP, SECRET, config_map, secret, source_of},
    fixtures::{self, App, PRIMARY, WEB},
    wait,
};

use super::steering::with_steps;
use crate::{
    by_pods::{Fixture, TrafficMode},
    runner::ensure_eq,
};

pub async fn undo_restores_code_and_config_together_or_refuses(site: &mut Site) -> Result<()> {
    let app = |version| App::version(version).config_map("settings").secret("keys", "token");
    site.api.apply(&config_map("settings", "mode", "a")).await?;
    site.api.apply(&secret("keys", "token", "1")).await?;
    site.initialized_as(&app("v1"), json!({"rollbackWindow": 1})).await?;
    let plugin = site.plugin();
    plugin.says("undo web", 1, &["no earlier revision"]).await?;

    plugin.says("suspend web", 0, &[]).await?;
    site.api.apply(&config_map("settings", "level", "b")).await?;
    site.api.apply(&secret("keys", "token", "2")).await?;
    site.release(&app("v2")).await?;
    plugin.says("resume web", 0, &[]).await?;
    plugin.says("status web", 0, &[]).await?;
    plugin
        .says("get web", 0, &["configmap/settings", "secret/keys"])
        .await?;
    plugin
        .says(
            "history web",
            0,
            &["Promoted", "demo:v1 configmap/settings@", "Serving", "demo:v2"],
        )
        .await?;
    plugin.says("undo web --to-revision 99", 3, &["no revision 99"]).await?;

    let denial = deny_all_but_dry_runs(site).await?;
    plugin
        .says("undo web --restore-secrets", 1, &["only as a dry run"])
        .await?;
    ensure_eq!(
        site.api.get(CONFIG_MAP, "settings").await?["data"],
        json!({"level": "b"})
    );
    site.cluster.api.delete(Kind::of(&denial), &site.name).await?;
    wait::until("the policy to lapse", async || Ok(touch_target(site).await.is_ok())).await?;

    let label = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}});
    site.patch(kind::DEPLOYMENT, label).await?;
    let mut neighbour = fixtures::deployment_named("other", &app("v1"))?;
    neighbour["spec"]["replicas"] = json!(0);
    site.api.apply(&neighbour).await?;
    plugin
        .says(
            "undo web --restore-secrets",
            0,
            &[
                "back at revision 1",
                "applied by Flux",
                "Deployment other also uses secret/keys",
            ],
        )
        .await?;
    plugin.says("status web", 0, &["analysis was skipped"]).await?;
    site.rests_on("v1").await?;
    ensure_eq!(
        site.versions_started_by(WEB)?,
        ["v1 mode=a token=1", "v2 level=b token=2"]
    );
    ensure_eq!(site.replace_pod(PRIMARY).await?, "v1 mode=a token=1");

    let history = plugin.json("history web").await?;
    let second = items(&history)
        .iter()
        .find(|entry| entry["images"][0] == "demo:v2")
        .context("no v2")?;
    let copies = site.api.list(SECRET, "").await?;
    let is_its_copy = |it: &&Value| {
        source_of(text(&it["metadata"]["name"])).is_some() && it["data"] == secret("", "token", "2")["data"]
    };
    site.api
        .delete(
            SECRET,
            text(&copies.iter().find(is_its_copy).context("no copy")?["metadata"]["name"]),
        )
        .await?;
    plugin
        .says(
            &format!("undo web --restore-secrets --to-revision {}", second["number"]),
            1,
            &["its copy of secret/keys is gone"],
        )
        .await?;
    ensure_eq!(
        site.api.get(CONFIG_MAP, "settings").await?["data"],
        json!({"mode": "a"})
    );
    ensure_eq!(site.api.get(kind::CANARY, WEB).await?["spec"]["suspend"], Value::Null);

    site.api.apply(&secret("keys", "token", "rotated")).await?;
    let first = items(&history)
        .iter()
        .find(|entry| entry["serving"] == true)
        .context("none serves")?;
    plugin
        .says(
            &format!("undo web --restore-secrets --to-revision {}", first["number"]),
            0,
            &["keeps the content that was replaced"],
        )
        .await?;
    let secrets = site.api.list(SECRET, "").await?;
    let kept = secrets
        .iter()
        .find(|it| text(&it["metadata"]["name"]).starts_with("keys-replaced-"))
        .context("it is lost")?;
    ensure_eq!(kept["data"], secret("", "token", "rotated")["data"]);
    Ok(())
}

pub async fn undo_and_eject_leave_a_rotated_secret_as_it_is(site: &mut Site) -> Result<()> {
    let app = |version| App::version(version).secret("keys", "token");
    let plugin = site.plugin();
    site.operator.start().await?;
    site.api.apply(&secret("keys", "token", "leaked")).await?;
    site.api
        .apply(&fixtures::deployment(&app("v1"), site.strategy)?)
        .await?;
    site.apply(&fixtures::one_step(json!({"skipAnalysis": true}))?).await?;
    site.phase("Initialized").await?;
    site.apply(&secret("keys", "token", "2")).await?;
    site.runs_to("Succeeded").await?;
    plugin
        .says("undo web", 1, &["only in secret/keys", "--restore-secrets"])
        .await?;

    site.release(&app("v2")).await?;
    site.runs_to("Succeeded").await?;
    plugin
        .says(
            "undo web --to-revision 1",
            0,
            &["back at revision 1", "but for secret/keys"],
        )
        .await?;
    plugin.says("status web", 0, &[]).await?;

    site.apply(&fixtures::one_step(
        json!({"analysis": {"approvals": {"start": true}}}),
    )?)
    .await?;
    site.api.apply(&secret("keys", "token", "3")).await?;
    site.phase("Waiting").await?;
    plugin
        .says("eject web", 0, &["secret/keys has changed", "The Canary is gone"])
        .await?;
    ensure_eq!(
        site.api.get(SECRET, "keys").await?["data"],
        secret("", "token", "3")["data"]
    );
    ensure_eq!(
        site.versions_started_by(WEB)?.last().map(String::as_str),
        Some("v1 token=3")
    );
    Ok(())
}

async fn touch_target(site: &Site) -> Result<Value> {
    site.api
        .patch(
            kind::DEPLOYMENT,
            WEB,
            json!({"metadata": {"labels": {"touched": "yes"}}}),
        )
        .await
}

/// Has the administrator's writes to Deployments pass their dry run, and then fail. Returns the policy's binding.
async fn deny_all_but_dry_runs(site: &Site) -> Result<Value> {
    let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": site.name}, "spec": spec});
    let rule =
        json!({"apiGroups": ["apps"], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["deployments"]});
    let here = json!({"matchLabels": {"kubernetes.io/metadata.name": site.name}});
    let check =
        json!({"expression": "request.dryRun || request.userInfo.username != 'admin'", "message": "only as a dry run"});
    let policy =
        json!({"matchConstraints": {"namespaceSelector": here, "resourceRules": [rule]}, "validations": [check]});
    let binding = object(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": site.name, "validationActions": ["Deny"]}),
    );
    site.cluster
        .api
        .apply(&object("ValidatingAdmissionPolicy", policy))
        .await?;
    site.cluster.api.apply(&binding).await?;
    wait::until("the policy to be in force", async || {
        Ok(touch_target(site).await.is_err())
    })
    .await?;
    Ok(binding)
}

pub async fn restart_starts_no_release_and_eject_hands_the_promoted_revision_back(site: &mut Site) -> Result<()> {
    site.initialized_as(
        &App::version("v1"),
        with_steps(json!([{"weight": 50, "pause": "manual"}])),
    )
    .await?;
    let plugin = site.plugin();
    plugin.says("restart web", 0, &["being replaced"]).await?;
    let is_rolled = |it: &Value| {
        let status = &it["status"];
        status["observedGeneration"] == it["metadata"]["generation"]
            && ["replicas", "updatedReplicas", "readyReplicas"]
                .iter()
                .all(|count| status[count] == 4)
    };
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to be rolled", is_rolled)
        .await?;
    let pods = site.api.list(kind::POD, "app=web-primary").await?;
    let is_new = |pod: &&Value| pod["metadata"]["annotations"]["kubectl.kubernetes.io/restartedAt"].is_string();
    ensure_eq!(pods.iter().filter(is_new).count(), 4);
    ensure!(
        site.statuses(WEB)?.iter().all(|it| it.phase().starts_with("Initializ")),
        "a release began"
    );

    site.release(&App::version("v2")).await?;
    site.candidate_answers("v2").await?;
    plugin.says("restart web", 1, &["not at rest"]).await?;
    plugin
        .says("eject web", 0, &["The Canary is gone, and web serves"])
        .await?;
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to be gone", Value::is_null)
        .await?;
    let answers = site
        .user_traffic()?
        .next(20)
        .await?
        .into_iter()
        .flat_map(|sent| sent.outcome);
    ensure_eq!(answers.filter(|it| !it.from_primary && it.version == "v1").count(), 20);
    ensure_eq!(site.api.get(kind::DEPLOYMENT, WEB).await?["spec"]["replicas"], 4);
    Ok(())
}

pub async fn a_stateful_set_is_shown_undone_and_ejected(site: &mut Site) -> Result<()> {
    let fixture = Fixture::new(TrafficMode::InPlace, json!({})).await?;
    fixture.deploy(site).await?;
    fixture.initialize(site, json!({})).await?;
    fixture.release(site, &App::version("v2")).await?;
    site.status("a failed check at the first step", |it| {
        it.weight() == 25 && it.field("failedChecks") != 0
    })
    .await?;
    let plugin = site.plugin();
    plugin
        .says(
            "get web",
            0,
            &["primary 75% 3/3", "canary 25% 1/1", "demo:v1 → demo:v2"],
        )
        .await?;
    plugin.says("restart web", 1, &["no primary"]).await?;
    plugin.says("undo web", 0, &["back at revision 1"]).await?;
    plugin.says("status web", 0, &["back at the promoted revision"]).await?;
    plugin.says("eject web", 0, &["is gone"]).await?;
    site.has_pods(&[("v1", 4)]).await
}
