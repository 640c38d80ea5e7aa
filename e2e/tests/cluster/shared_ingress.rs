//! Several Canaries on one Ingress.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::kind,
    fixtures::WEB,
    ingresses::{self, SHARED, ingress, rule},
};

use crate::runner::ensure_eq;

pub async fn two_canaries_that_start_at_once_each_get_a_copy_and_keep_it(site: &mut Site) -> Result<()> {
    let paths = rule(
        &format!("{}.localhost", site.name),
        "Prefix",
        &[("/", WEB), ("/api", "api")],
    );
    site.api.apply(&ingress(SHARED, "nginx", &[paths])).await?;
    for name in [WEB, "api"] {
        ingresses::deploy(site, name).await?;
        site.api
            .apply(&ingresses::canary(name, "nginx", SHARED, json!({}))?)
            .await?;
    }
    site.operator.start().await?;
    tokio::try_join!(
        site.neighbour_is(WEB, "Initialized"),
        site.neighbour_is("api", "Initialized")
    )?;

    let has_usual_name = ingresses::copies(site, WEB)
        .await?
        .iter()
        .any(|[name, _]| name == "shop-canary");
    let [first, second] = if has_usual_name { [WEB, "api"] } else { ["api", WEB] };
    let copies = ingresses::copies(site, second).await?;
    ensure!(
        matches!(&copies[..], [[name, _]] if *name == format!("shop-{second}-canary")),
        "{copies:?}"
    );

    site.api.delete(kind::CANARY, first).await?;
    site.api
        .wait_for(kind::CANARY, first, "to be gone", Value::is_null)
        .await?;
    ensure_eq!(ingresses::copies(site, second).await?, copies);
    ensure_eq!(site.api.get(kind::INGRESS, "shop-canary").await?, Value::Null);
    Ok(())
}
