//! Secrets that change while no release can promote them.

use anyhow::{Result, ensure};
use serde_json::json;
use serin_e2e::{
    Site,
    api::{items, kind},
    config::secret,
    fixtures::{self, App, PRIMARY, WEB},
    node::PodFault,
    receiver::{Receiver, Reply},
};

use crate::{hooks::with_hooks, runner::ensure_eq};

fn app(version: &str) -> App {
    App::version(version)
        .secret("database", "password")
        .secret("tls", "certificate")
}

async fn apply_secrets(site: &Site) -> Result<()> {
    site.api.apply(&secret("database", "password", "1")).await?;
    site.api.apply(&secret("tls", "certificate", "1")).await.map(drop)
}

pub async fn a_rotated_password_brings_back_a_primary_that_is_down(site: &mut Site) -> Result<()> {
    apply_secrets(site).await?;
    site.operator.start().await?;
    site.api
        .apply(&fixtures::deployment(&app("v1"), site.strategy)?)
        .await?;
    site.apply(&fixtures::one_step(json!({}))?).await?;
    site.phase("Initialized").await?;

    let _revoked = site.inject_fault(PRIMARY, "password=1", PodFault::Unready);
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to be down", |it| {
            it["status"]["unavailableReplicas"] == 4
        })
        .await?;
    site.apply(&secret("database", "password", "2")).await?;
    site.phase("Waiting")
        .await?
        .says(&["gets the new content of secret/database at"])?;
    site.plugin().says("status web", 0, &["analysis was skipped"]).await?;
    site.until("the primary's pods", |state| state.stable.ready == 4)
        .await?;
    ensure_eq!(
        site.versions_started_by(PRIMARY)?,
        ["v1 certificate=1 password=1", "v1 certificate=1 password=2"]
    );
    Ok(())
}

pub async fn a_secret_that_is_missing_keeps_no_other_from_being_rotated(site: &mut Site) -> Result<()> {
    apply_secrets(site).await?;
    site.operator.start().await?;
    site.api
        .apply(&fixtures::deployment(&app("v1"), site.strategy)?)
        .await?;
    site.apply(&fixtures::one_step(json!({}))?).await?;
    site.phase("Initialized").await?;
    site.release(&app("v2").secret("late", "token")).await?;
    site.status("it to be missed", |it| it.blocked_by("which the target requires"))
        .await?;

    let _revoked = site.inject_fault(PRIMARY, "password=1", PodFault::Unready);
    site.api
        .wait_for(kind::DEPLOYMENT, PRIMARY, "to be down", |it| {
            it["status"]["unavailableReplicas"] == 4
        })
        .await?;
    site.apply(&secret("database", "password", "2")).await?;
    site.until("the primary's pods", |state| state.stable.ready == 4)
        .await?;
    ensure_eq!(
        site.versions_started_by(PRIMARY)?,
        ["v1 certificate=1 password=1", "v1 certificate=1 password=2"]
    );
    Ok(())
}

pub async fn a_renewed_certificate_passes_a_failed_revision_and_its_password_stays_held(site: &mut Site) -> Result<()> {
    let hooks = Receiver::start().await?;
    hooks.set("rollout", Reply::No);
    apply_secrets(site).await?;
    site.initialized_as(&app("v1"), with_hooks(hooks.hooks(&["rollout"])))
        .await?;
    site.api.apply(&secret("database", "password", "2")).await?;
    site.release(&app("v2")).await?;
    let failed = site.runs_to("Failed").await?;
    let tried = site.versions_started_by(WEB)?;

    // No candidate takes the traffic during a rotation, so the primary must not be updated by `Recreate`.
    site.patch(
        kind::DEPLOYMENT,
        json!({"spec": {"strategy": {"type": "Recreate", "rollingUpdate": null}}}),
    )
    .await?;
    site.apply(&secret("tls", "certificate", "2")).await?;
    let renewed = site
        .status("another revision to be promoted", |it| {
            it.field("lastPromotedSpec") != failed.field("lastPromotedSpec")
        })
        .await?;
    ensure_eq!(
        (renewed.phase(), renewed.field("staleConfigs")),
        ("Failed", &json!(["secret/database"]))
    );
    site.rests_on("v1").await?;
    ensure_eq!(
        site.versions_started_by(PRIMARY)?,
        ["v1 certificate=1 password=1", "v1 certificate=2 password=1"]
    );
    ensure_eq!(site.versions_started_by(WEB)?, tried);
    let history = site.plugin().json("history web").await?;
    let last = items(&history).last();
    ensure!(
        last.is_some_and(|it| it["serving"] == true && it["outcome"] == "Promoted"),
        "{history}"
    );
    Ok(())
}
