//! Real requests through the three routers that Traefik implements. A dropped one fails any test.

use anyhow::{Context, Result, ensure};
use jiff::SignedDuration;
use serde_json::json;
use serin_e2e::{
    Site,
    api::{kind, text},
    fixtures::{App, WEB},
    receiver::Reply,
    site::RouterSample,
    traffic::{Answer, Header, Traffic, request_with},
    wait,
};

use crate::{
    routers::delete_canary,
    runner::{Test, ensure_eq},
};

/// How many standard deviations a share may be off. Chance alone would fail one check in 16,000.
const TOLERANCE: f64 = 4.0;

pub fn table() -> impl Iterator<Item = Test> {
    let weighted = ["gatewayapi", "gatewayapi-existing", "nginx", "traefik"].map(|name| {
        Test::new(&format!("splits::{name}::each_weight_is_real"), move |site| {
            Box::pin(weights(site, name))
        })
    });
    let matched = [
        ("gatewayapi-ab", "a=b; group=insiders"),
        ("nginx-ab", "a=b; insider=always"),
    ]
    .map(|(name, cookie)| {
        let test = format!("splits::{name}::only_a_header_or_a_cookie_reaches_the_candidate");
        Test::new(&test, move |site| Box::pin(matches(site, name, cookie)))
    });
    weighted.into_iter().chain(matched)
}

/// Four pods of v1, under traffic through the router of `sample`.
async fn serving(site: &mut Site, sample: &RouterSample) -> Result<()> {
    site.open_gateway(None).await?;
    site.deploy(&App::version("v1")).await?;
    site.start_with_sample(sample).await?;
    site.traffic
        .push(Traffic::once_served(&site.cluster.http, &sample.host).await?);
    site.phase("Initialized").await.map(drop)
}

async fn weights(site: &mut Site, name: &str) -> Result<()> {
    let steps = json!({"interval": "5s", "stepWeights": [25, 75], "stepWeight": null, "maxWeight": null});
    let sample = site
        .sample(name)
        .await?
        .with(json!({"analysis": steps, "revertOnDeletion": true}));
    sample.gate(Reply::Yes);
    serving(site, &sample).await?;
    site.release(&App::version("v2")).await?;
    site.runs_to("Succeeded").await?;
    ensure_eq!(site.candidate_shares()?, [0, 25, 75, 0]);

    let (timeline, requests) = (site.timeline()?, site.user_traffic()?.requests());
    for weight in [25, 75] {
        let mut step = timeline.moments.iter().skip_while(|it| it.state.routed != Some(weight));
        // Traefik takes a moment to load a change.
        let from = step.next().context("no step")?.write.at + SignedDuration::from_secs(1);
        let to = step
            .find(|it| it.state.routed != Some(weight))
            .context("no end")?
            .write
            .at;
        let during = requests.iter().filter(|sent| (from..to).contains(&sent.at));
        let answers: Vec<_> = during.flat_map(|sent| &sent.outcome).collect();
        ensure!(answers.len() >= 80, "only {} requests at {weight}%", answers.len());
        let (all, candidates) = (
            answers.len() as f64,
            answers.iter().filter(|it| !it.from_primary).count() as f64,
        );
        let share = f64::from(weight) / 100.0;
        let is_close = (candidates - all * share).abs() <= TOLERANCE * (all * share * (1.0 - share)).sqrt();
        ensure!(
            is_close,
            "{candidates} of {all} requests reached the candidate at weight {weight}"
        );
        println!("{name}: {candidates} of {all} requests reached the candidate at weight {weight}");
    }
    site.rests_on("v2").await?;

    delete_canary(site).await?;
    let mut answers = site
        .user_traffic()?
        .next(20)
        .await?
        .into_iter()
        .flat_map(|sent| sent.outcome);
    ensure!(
        answers.all(|it| !it.from_primary),
        "the primary still answers after the hand-back"
    );
    Ok(())
}

async fn matches(site: &mut Site, name: &str, cookie: &str) -> Result<()> {
    let sample = site.sample(name).await?;
    serving(site, &sample).await?;
    let insiders = [("x-group", "insiders".to_owned()), ("cookie", cookie.to_owned())];
    let lookalikes = [
        ("x-group", "insiders2".to_owned()),
        ("cookie", cookie.replace("; ", "; not")),
    ];
    for header in &insiders {
        site.traffic.insert(
            0,
            Traffic::start_with(&site.cluster.http, &sample.host, Some(header.clone())),
        );
    }
    site.release(&App::version("v2")).await?;
    let waiting = site.phase("WaitingPromotion").await?;
    for header in &insiders {
        all_get(site, &sample, header, "v2").await?;
    }
    for header in &lookalikes {
        ensure!(
            ask(site, &sample, Some(header))
                .await?
                .iter()
                .all(|it| it.version == "v1"),
            "{header:?} met v2"
        );
    }
    let others = site
        .user_traffic()?
        .requests()
        .into_iter()
        .filter(|it| it.at < waiting.0.at)
        .flat_map(|it| it.outcome);
    ensure_eq!(others.filter(|answer| answer.version != "v1").count(), 0);

    sample.gate(Reply::Yes);
    site.ends_in("Succeeded").await?;
    site.rests_on("v2").await?;
    ensure!(
        ask(site, &sample, Some(&insiders[0]))
            .await?
            .iter()
            .all(|it| it.from_primary)
    );
    Ok(())
}

pub async fn a_client_stays_on_its_side_until_a_rollback_takes_its_cookie(site: &mut Site) -> Result<()> {
    let sample = site
        .sample("gatewayapi-affinity")
        .await?
        .with(json!({"analysis": {"stepWeight": 50, "maxWeight": 50}}));
    serving(site, &sample).await?;
    site.release(&App::version("v2")).await?;
    site.phase("WaitingPromotion").await?;
    site.candidate_answers("v2").await?;

    let answers = ask(site, &sample, None).await?;
    let status = site.api.get(kind::CANARY, WEB).await?["status"].take();
    let mut cookies = Vec::new();
    for (version, field) in [("v2", "sessionAffinityCookie"), ("v1", "primarySessionAffinityCookie")] {
        let answer = answers
            .iter()
            .find(|it| it.version == version)
            .context("one side never answered")?;
        let pair = answer
            .cookies
            .first()
            .and_then(|cookie| cookie.split(';').next())
            .context("no cookie was set")?;
        ensure_eq!(pair, text(&status[field]));
        let header = ("cookie", format!("a=b; {pair}"));
        ensure!(
            ask(site, &sample, Some(&header))
                .await?
                .iter()
                .all(|it| it.version == version),
            "{pair} strayed"
        );
        site.traffic.insert(
            0,
            Traffic::start_with(&site.cluster.http, &sample.host, Some(header.clone())),
        );
        cookies.push(header);
    }

    sample.fail_checks();
    site.ends_in("Failed").await?;
    let expiry = format!("{}; Max-Age=-1", text(&status["sessionAffinityCookie"]));
    for answer in all_get(site, &sample, &cookies[0], "v1").await? {
        ensure!(
            answer
                .cookies
                .iter()
                .any(|it| it.starts_with(&expiry) && it.contains("Path=/")),
            "{answer:?}"
        );
    }
    ensure!(
        ask(site, &sample, None).await?.iter().all(|it| it.cookies.is_empty()),
        "others are sent a cookie"
    );
    site.rests_on("v1").await
}

async fn ask(site: &Site, sample: &RouterSample, header: Option<&Header>) -> Result<Vec<Answer>> {
    let mut answers = Vec::new();
    for _ in 0..30 {
        answers.push(
            request_with(&site.cluster.http, &sample.host, header)
                .await
                .outcome
                .map_err(anyhow::Error::msg)?,
        );
    }
    Ok(answers)
}

/// Waits until `version` answers every request with `header`.
async fn all_get(site: &Site, sample: &RouterSample, header: &Header, version: &str) -> Result<Vec<Answer>> {
    wait::until_some(&format!("{version} to answer {header:?}"), async || {
        Ok(Some(ask(site, sample, Some(header)).await?)
            .filter(|answers| answers.iter().all(|it| it.version == version)))
    })
    .await
}
