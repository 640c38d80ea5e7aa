//! One good release promoted and one bad release rolled back, under steady traffic.

use std::{collections::BTreeMap, io::IsTerminal, time::Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use serin_e2e::{
    Cluster, Site,
    fixtures::App,
    sandbox,
    traffic::{RATE, SentRequest},
    wait::DEFAULT_TIMEOUT,
};

fn main() -> Result<()> {
    sandbox::enter()?;
    tokio::runtime::Runtime::new()?.block_on(async {
        println!("Starting etcd, Kubernetes, Traefik and Prometheus in a private network...");
        let mut site = Site::open(&Cluster::start().await?, "demo").await?;
        let outcome = show(&mut site).await;
        if outcome.is_err() {
            eprintln!("{}", site.failure_report().await?);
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

    println!("\n$ kubectl serin history web");
    site.plugin().command("history web")?.status().await?;

    let verification = site.verify().await;
    let requests: Vec<_> = site.traffic.iter().flat_map(|stream| stream.requests()).collect();
    let answers: Vec<_> = requests.iter().flat_map(|sent| &sent.outcome).collect();
    let errors = answers.iter().filter(|answer| answer.failed).count();
    println!("\nv2 was promoted and v3 was rolled back.");
    println!("Requests served: {} ({errors} were v3's own errors)", answers.len());
    println!("Requests dropped: {}", requests.len() - answers.len());
    verification
}

/// Shows the release as `kubectl serin get` does whenever it moves, beside what users really got in that second.
async fn release(site: &mut Site, app: &App, outcome: &str) -> Result<()> {
    let (plugin, began) = (site.plugin(), Instant::now());
    let progress = |it: &Value| ["run", "phase", "step", "weight", "failedChecks"].map(|field| it[field].clone());
    let mut shown = progress(&plugin.json("get web").await?);
    site.release(app).await?;
    loop {
        ensure!(began.elapsed() < 2 * DEFAULT_TIMEOUT, "the release did not end");
        let second = site.user_traffic()?.next(RATE).await?;
        let now = plugin.json("get web").await?;
        if progress(&now) == shown {
            continue;
        }
        shown = progress(&now);
        println!(
            "\n──── {} s. Users got  {}\n$ kubectl serin get web",
            began.elapsed().as_secs(),
            count_by_version(&second)
        );
        let colours = std::io::stdout().is_terminal().then_some(("CLICOLOR_FORCE", "1"));
        let view = String::from_utf8(plugin.command("get web")?.envs(colours).output().await?.stdout)?;
        print!("{view}");
        if view
            .lines()
            .next()
            .is_some_and(|title| title.contains("Succeeded") || title.contains("Failed"))
        {
            return site.runs_to(outcome).await.map(drop);
        }
    }
}

fn count_by_version(requests: &[SentRequest]) -> String {
    let mut counts = BTreeMap::<String, usize>::new();
    for sent in requests {
        let label = match &sent.outcome {
            Ok(answer) if answer.failed => format!("{} errors", answer.version),
            Ok(answer) => answer.version.clone(),
            Err(_) => "DROPPED".into(),
        };
        *counts.entry(label).or_default() += 1;
    }
    counts
        .iter()
        .map(|(label, count)| format!("{label}: {count}"))
        .collect::<Vec<_>>()
        .join("  ")
}
