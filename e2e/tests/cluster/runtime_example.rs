//! The example of `serin-runtime`, which needs no Canary and no operator.

use anyhow::Result;
use serde_json::json;
use serin_e2e::{
    Site,
    config::{CONFIG_MAP, config_map},
    tools,
};
use tokio::process::Command;

pub async fn a_mirror_follows_a_source_that_comes_later_and_then_changes(site: &mut Site) -> Result<()> {
    let mut command = Command::new(tools::built("examples/mirror")?);
    let _example = command
        .arg(&site.name)
        .env("KUBECONFIG", &site.cluster.kubeconfig)
        .kill_on_drop(true)
        .spawn()?;
    let mut mirror = config_map("copy", "old", "value");
    mirror["metadata"]["labels"] = json!({"mirror-of": "source"});
    site.api.apply(&mirror).await?;
    for colour in ["blue", "green"] {
        site.api.apply(&config_map("source", "colour", colour)).await?;
        site.api
            .wait_for(CONFIG_MAP, "copy", "to follow", |it| {
                it["data"] == json!({"colour": colour})
            })
            .await?;
    }
    Ok(())
}
