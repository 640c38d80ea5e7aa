//! What the chart renders for uncommon values.

use anyhow::{Context, Result, ensure};
use serde_json::json;
use serin_e2e::{Site, api::text, chart::RenderedChart};

pub async fn the_bundled_prometheus_has_a_valid_service_under_the_longest_release_name(site: &mut Site) -> Result<()> {
    let values = json!({"crd": {"skip": true}, "prometheus": {"install": true}});
    let rendered = RenderedChart::new(&"a".repeat(53), &site.name, &values).await?;
    let service = rendered
        .all("Service")
        .find(|it| it["spec"]["ports"][0]["port"] == 9090)
        .context("no Service")?;
    site.api.dry_run(service).await?;
    let flag = format!("--metrics-server=http://{}:9090", text(&service["metadata"]["name"]));
    ensure!(rendered.arguments()?.contains(&flag), "the operator lacks {flag}");
    Ok(())
}
