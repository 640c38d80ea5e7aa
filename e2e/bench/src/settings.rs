//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Parser, ValueEnum, value_parser};

/// Measures serin, and any operator with Flagger's flags, on a control plane in a private network.
///
/// SERIN_BIN names a serin other than the one beside this program.
#[derive(Parser)]
#[command(name = "bench")]
pub struct Settings {
    /// How many Canaries. Each count gets a control plane of its own; the peer runs at the first only.
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', default_value = "1000")]
    #[arg(value_parser = value_parser!(u32).range(10..=20_000))]
    pub canaries: Vec<u32>,
    /// An operator to measure beside serin.
    #[arg(long, value_name = "FILE")]
    pub peer: Option<PathBuf>,
    /// The CRDs to install for the peer, in place of serin's.
    #[arg(long, value_name = "FILE", requires = "peer")]
    pub peer_crds: Option<PathBuf>,
    /// What to measure.
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "rest,releases,burst,relist,rollbacks,handover"
    )]
    pub parts: Vec<Part>,
    /// The rate limits to run each subject with, in this order.
    #[arg(long, value_delimiter = ',', default_value = "lifted,default")]
    pub limits: Vec<Limit>,
    /// How many Secrets no workload uses.
    #[arg(long, value_name = "COUNT", default_value_t = 50_000)]
    pub unrelated_secrets: u32,
    /// The round trip between a subject and the API server.
    #[arg(long, value_name = "MILLISECONDS", default_value = "20", value_parser = milliseconds)]
    pub round_trip: Duration,
    /// How long to watch a subject at rest.
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = seconds)]
    pub rest: Duration,
    /// The deadline of a restart, a wave of releases or a relist. Above 5,000 Canaries it grows with the count.
    #[arg(long, value_name = "SECONDS", default_value = "180", value_parser = seconds)]
    pub deadline: Duration,
    /// How many Canaries may be initialising at a time. Lower it if creating Services times out.
    #[arg(long, value_name = "COUNT", default_value_t = 80, value_parser = value_parser!(u16).range(1..))]
    pub intake: u16,
    /// How many releases `churn` makes.
    #[arg(long, value_name = "COUNT", default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    pub churn: u32,
    /// How many Deployments `bystanders` adds.
    #[arg(long, value_name = "COUNT", default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    pub bystanders: u32,
    /// A folder in which to keep each trial's audit log and the subject's output.
    #[arg(long, value_name = "FOLDER")]
    pub keep: Option<PathBuf>,
}

impl Settings {
    pub fn has(&self, part: Part) -> bool {
        self.parts.contains(&part)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Part {
    /// A restart, and then memory, CPU and calls at rest. The next five include it.
    Rest,
    /// A tenth of the Canaries release, started one by one over one interval.
    Releases,
    /// Another tenth release, started at one instant. Only with the limit lifted.
    Burst,
    /// Every watch expires.
    Relist,
    /// serin alone, under the last of the limits: releases that fail among others, beside a hanging webhook, and after a restart.
    Rollbacks,
    /// serin alone, under the last of the limits: a standby takes over from a leader that stops, and from one that is killed.
    Handover,
    /// serin alone: memory over many releases.
    Churn,
    /// serin alone: the memory added by Secrets and Deployments that no Canary names.
    Bystanders,
}

impl Part {
    /// Whether it runs at each of the counts of Canaries.
    pub fn is_at_scale(self) -> bool {
        !matches!(self, Self::Churn | Self::Bystanders)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Limit {
    /// Too high to be reached.
    Lifted,
    /// Whatever the subject uses when it is given no flag.
    Default,
}

impl Limit {
    pub fn flags(self) -> &'static [&'static str] {
        match self {
            Self::Lifted => &["-kubeconfig-qps=100000", "-kubeconfig-burst=100000"],
            Self::Default => &[],
        }
    }

    pub fn label(self) -> &'static str {
        match self {
            Self::Lifted => "no limit",
            Self::Default => "default limit",
        }
    }
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse::<u16>().ok().filter(|seconds| *seconds > 0);
    seconds
        .map(|seconds| Duration::from_secs(seconds.into()))
        .ok_or("expected 1 to 65535")
}

fn milliseconds(text: &str) -> Result<Duration, std::num::ParseIntError> {
    text.parse::<u16>().map(|count| Duration::from_millis(count.into()))
}
