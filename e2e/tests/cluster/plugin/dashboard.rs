//! The dashboard, in Chromium.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use reqwest::Method;
use serde_json::{Value, json};
use serin_e2e::{
    Site,
    api::{items, kind},
    browser::Browser,
    fixtures::{self, App, WEB},
    wait,
};

use super::steering::{awaits_approval_of, with_steps};
use crate::runner::ensure_eq;

pub async fn browser(site: &Site) -> Result<Browser> {
    Browser::start(&site.cluster.http).await
}

pub async fn it_shows_a_release_live_and_aborts_it_by_button(site: &mut Site) -> Result<()> {
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let browser = browser(site).await?;
    let mut spec =
        with_steps(json!([{"weight": 10}, {"weight": 25}, {"weight": 50, "pause": "manual"}, {"weight": 75}]));
    spec["analysis"]["threshold"] = json!(10);
    site.initialized(spec).await?;
    let (_dashboard, address) = site.plugin().dashboard().await?;
    browser.open(&address).await?;
    browser.shows("#canaries tbody tr", "Initialized").await?;
    site.release(&App::version("v2").latency_ms(40)).await?;
    browser.shows("#canaries tbody tr", "Progressing").await?;
    browser.click("#canaries a").await?;

    awaits_approval_of(site, "the next step").await?;
    browser.shows("#message", "approve the next step").await?;
    ensure_eq!(browser.texts("[aria-current]").await?, ["▶50% until approved"]);
    ensure_eq!(browser.texts("button:enabled").await?, ["Abort", "Approve", "Promote"]);
    ensure_eq!(browser.texts("line.bound").await?.len(), 2);
    browser.shows("figure:nth-child(1) circle", ": 25").await?;
    browser.shows("figure:nth-child(2) circle", ": 100").await?;
    browser.shows("#events", "canary weight 50").await?;
    browser.shows("#history", "Serving").await?;
    browser.screenshot("dashboard").await?;

    browser.click("#abort").await?;
    browser.confirm(false).await?;
    ensure_eq!(browser.texts("#answer").await?, [""; 0]);
    browser.click("#abort").await?;
    browser.confirm(true).await?;
    browser.shows("#answer", "The release is rolled back").await?;
    browser.shows("#message", "Rolled back: manual abort").await?;
    site.rests_on("v1").await?;

    site.release(&App::version("v3").env("NOTE", MARKUP)).await?;
    browser.shows("#sides td", MARKUP).await?;
    ensure_eq!(browser.texts("img").await?.len(), 0);
    ensure_eq!(browser.console_errors().await?, json!([]));
    browser.close().await
}

pub async fn no_other_site_can_read_or_drive_it(site: &mut Site) -> Result<()> {
    site.api.apply(&fixtures::canary(json!({}))?).await?;
    let (_dashboard, address) = site.plugin().dashboard().await?;
    let (origin, token) = address.trim_end_matches('/').rsplit_once('/').context("no token")?;
    let port = origin
        .strip_prefix("http://127.0.0.1:")
        .context("it is not on loopback")?;
    let page = format!("{address}{}/web", site.name);
    let (abort, rebound) = (format!("{page}/abort/s1-0"), format!("other.example:{port}"));
    for (method, url, headers, status) in [
        (Method::GET, page.clone(), vec![], 200),
        (Method::GET, page.replace(token, &"0".repeat(32)), vec![], 403),
        (Method::GET, format!("{origin}/"), vec![], 403),
        (Method::GET, page.clone(), vec![("host", &*rebound)], 403),
        (Method::GET, format!("{address}default/web"), vec![], 404),
        (Method::GET, abort.clone(), vec![], 405),
        (Method::POST, abort.clone(), vec![], 403),
        (
            Method::POST,
            abort.clone(),
            vec![("origin", "http://other.example")],
            403,
        ),
        (Method::POST, abort.clone(), vec![("origin", "http://127.0.0.1:1")], 403),
        (Method::POST, abort.replace(token, "x"), vec![("origin", origin)], 403),
    ] {
        let request = site.cluster.http.request(method, &url).timeout(wait::DEFAULT_TIMEOUT);
        let response = headers
            .iter()
            .fold(request, |request, (name, value)| request.header(*name, *value))
            .send()
            .await?;
        ensure_eq!((response.status().as_u16(), &url, &headers), (status, &url, &headers));
        ensure!(
            response.headers()["content-security-policy"]
                .to_str()?
                .contains("frame-ancestors 'none'")
        );
    }
    ensure_eq!(
        site.api.get(kind::CANARY, WEB).await?["metadata"]["annotations"],
        Value::Null
    );
    Ok(())
}

pub async fn a_thousand_canaries_are_listed_and_can_be_filtered(site: &mut Site) -> Result<()> {
    let browser = browser(site).await?;
    site.initialized_as(&App::version("v1"), json!({})).await?;
    site.release(&App::version("v2")).await?;
    let status = site.runs_to("Succeeded").await?.0.object["status"].clone();
    site.verify().await?;
    site.operator.terminate().await?;
    let add = async |number: u32| {
        let (mut canary, name) = (fixtures::canary(json!({}))?, format!("app-{number:03}"));
        canary["metadata"]["name"] = json!(name);
        site.api.create(&canary).await?;
        site.api
            .patch_status(kind::CANARY, &name, status.clone())
            .await
            .map(drop)
    };
    stream::iter(1..1000)
        .map(add)
        .buffer_unordered(8)
        .try_collect::<()>()
        .await?;

    let began = Instant::now();
    ensure_eq!(items(&site.plugin().json("list").await?).len(), 1000);
    let listed = began.elapsed();
    let (_dashboard, address) = site.plugin().dashboard().await?;
    let began = Instant::now();
    browser.open(&address).await?;
    ensure_eq!(browser.texts("tbody tr").await?.len(), 1000);
    println!(
        "1,000 Canaries: `list` took {listed:.1?}, and the dashboard's page {:.1?}",
        began.elapsed()
    );

    site.api
        .patch_status(
            kind::CANARY,
            "app-777",
            json!({"phase": "Failed", "message": "Rolled back."}),
        )
        .await?;
    browser.shows("tbody tr:first-child", "app-777").await?;
    browser.screenshot("overview").await?;
    browser.fill("#filter", "app-42").await?;
    ensure_eq!(browser.texts("tbody tr").await?.len(), 10);
    browser.close().await
}
