//! The history of runs, as ControllerRevisions.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{kind, text},
    fixtures::{App, PRIMARY, WEB},
    node::PodFault,
    wait,
};

use crate::runner::ensure_eq;

/// The API server escapes these characters, so a revision that is sent back unchanged can look
/// edited, and its data is immutable.
const SCRIPT: &str = "migrate && serve < /etc/input";

fn app(version: &str) -> App {
    App::version(version).env("SCRIPT", SCRIPT)
}

async fn all(site: &Site) -> Result<Vec<Value>> {
    site.api.list(kind::REVISION, "serin.dev/target=web").await
}

/// Waits for a revision of `version` with this outcome, which is empty during its run.
async fn recorded(site: &Site, version: &str, outcome: &str) -> Result<Value> {
    let image = format!("\"demo:{version}\"");
    wait::until_some(
        &format!("a revision of {version} with outcome {outcome:?}"),
        async || {
            Ok(all(site).await?.into_iter().find(|it| {
                it["data"].to_string().contains(&image)
                    && text(&it["metadata"]["annotations"]["serin.dev/outcome"]) == outcome
            }))
        },
    )
    .await
}

pub async fn each_run_records_its_template_and_outcome(site: &mut Site) -> Result<()> {
    site.initialized(json!({"analysis": {"stepWeight": 60, "threshold": 2}}))
        .await?;
    site.release(&app("v2")).await?;
    site.runs_to("Succeeded").await?;
    let promoted = recorded(site, "v2", "Promoted").await?;
    ensure!(promoted["data"].to_string().contains(SCRIPT));
    let primary = site.api.get(kind::DEPLOYMENT, PRIMARY).await?;
    ensure_eq!(
        primary["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"],
        SCRIPT
    );

    site.release(&app("v3").errors(50)).await?;
    site.runs_to("Failed").await?;
    recorded(site, "v3", "Failed").await?;

    let _faults = ["v4", "v5"].map(|version| site.inject_fault(WEB, version, PodFault::Unready));
    for version in ["v4", "v5"] {
        site.release(&app(version)).await?;
        recorded(site, version, "").await?;
    }
    site.release(&app("v2")).await?;
    site.ends_in("Succeeded").await?;
    recorded(site, "v4", "Superseded").await?;
    recorded(site, "v5", "Reverted").await?;
    site.rests_on("v2").await
}

pub async fn ten_are_kept_with_the_promoted_one(site: &mut Site) -> Result<()> {
    site.initialized(json!({"progressDeadlineSeconds": 600})).await?;
    for number in 2..=13 {
        let version = format!("v{number}");
        site.release(&app(&version).startup_ms(600_000)).await?;
        recorded(site, &version, "").await?;
    }
    wait::until("ten revisions", async || Ok(all(site).await?.len() == 10)).await?;
    recorded(site, "v1", "Promoted").await?;
    recorded(site, "v5", "Superseded").await?;
    recorded(site, "v13", "").await.map(drop)
}
