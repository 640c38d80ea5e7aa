//! One good release promoted and one bad release rolled back, under steady traffic.

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use serin_e2e::{
    Cluster, Site,
    api::text,
    fixtures::{App, WEB},
    sandbox,
    traffic::{RATE, Sample},
    wait::PATIENCE,
};

fn main() -> Result<()> {
    sandbox::enter()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        println!("Starting etcd, Kubernetes, Traefik and Prometheus in a private network...");
        let mut site = Site::open(&Cluster::start().await?, "demo").await?;
        let outcome = show(&mut site).await;
        if outcome.is_err() {
            eprintln!("{}", site.evidence().await?);
        }
        outcome
    })
}

async fn show(site: &mut Site) -> Result<()> {
    println!("Putting the Deployment `web`, at v1 and under traffic, in serin's care...");
    site.initialized(json!({"analysis": {"interval": "3s"}})).await?;

    println!("\nReleasing v2, which is healthy.");
    release(site, &App::version("v2"), "Succeeded").await?;
    site.rests_on("v2").await?;

    println!("\nReleasing v3, which fails half of its requests.");
    release(site, &App::version("v3").errors(50), "Failed").await?;
    site.rests_on("v2").await?;

    let verdict = site.verify().await;
    let samples: Vec<_> = site.traffic.iter().flat_map(|stream| stream.samples()).collect();
    let answers: Vec<_> = samples.iter().flat_map(|sample| &sample.outcome).collect();
    let errors = answers.iter().filter(|answer| answer.failed).count();
    println!("\nv2 was promoted and v3 was rolled back.");
    println!("Requests served: {} ({errors} were v3's own errors)", answers.len());
    println!("Requests dropped: {}", samples.len() - answers.len());
    verdict
}

/// Prints the Events, and each second the weight beside what users really got.
async fn release(site: &mut Site, app: &App, outcome: &str) -> Result<()> {
    let mut told = site.events().await?.len();
    let earlier = site.statuses(WEB)?.len();
    let began = Instant::now();
    site.release(app).await?;
    let (mut running, mut ended) = (false, false);
    while !ended {
        ensure!(began.elapsed() < PATIENCE, "the release did not end");
        let second = site.users()?.next(RATE).await?;
        let statuses = site.statuses(WEB)?;
        for event in site.events().await?.iter().skip(told) {
            println!("        {}", text(&event["message"]));
            told += 1;
        }
        let Some(now) = statuses[earlier..].last() else { continue };
        let (phase, weight) = (now.phase(), now.weight() as usize);
        let bar = format!("{:.<20}", "#".repeat(weight / 5));
        let at = began.elapsed().as_secs();
        println!("  {at:>3}s  {phase:<12} [{bar}] {weight:>3}%   {}", tally(&second));
        running |= phase == "Progressing";
        ended = running && matches!(phase, "Succeeded" | "Failed");
    }
    println!("  {}", site.runs_to(outcome).await?.message());
    Ok(())
}

fn tally(samples: &[Sample]) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for sample in samples {
        let label = match &sample.outcome {
            Ok(answer) if answer.failed => format!("{} errors", answer.version),
            Ok(answer) => answer.version.clone(),
            Err(_) => "DROPPED".into(),
        };
        *counts.entry(label).or_default() += 1;
    }
    counts.iter().map(|(label, count)| format!("{label}: {count}")).collect::<Vec<_>>().join("  ")
}
