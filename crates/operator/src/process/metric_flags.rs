//! The flags for a `--metrics-server` that is shared, such as a Thanos or a Mimir.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use http::HeaderName;
use serin_api::is_label_name;

use crate::context::DefaultPrometheus;

#[derive(Debug, Args)]
pub(super) struct MetricFlags {
    /// A mounted Secret for --metrics-server, with the files token, or username and password, or an OAuth2 client's, and optionally ca.crt
    #[arg(long, value_name = "FOLDER")]
    metrics_credentials: Option<PathBuf>,
    /// A header for --metrics-server, such as X-Scope-OrgID=shop; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = header)]
    metrics_header: Vec<(String, String)>,
    /// A label that the series of built-in metrics must have in --metrics-server, such as cluster=west; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = label)]
    metrics_label: Vec<(String, String)>,
    /// How often Prometheus scrapes routers and pods, which is the shortest slice of time that compare looks at
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = serin_api::duration::positive)]
    metrics_scrape_interval: Duration,
    /// How long a sample may take to be stored, which is how far checks of a Prometheus stay behind the clock
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = serin_api::duration::parse)]
    metrics_delay: Duration,
}

impl MetricFlags {
    pub fn default_prometheus(&self) -> DefaultPrometheus {
        let mut server = DefaultPrometheus {
            credentials: self.metrics_credentials.clone(),
            labels: self.metrics_label.iter().cloned().collect(),
            scrape_interval: self.metrics_scrape_interval,
            delay: self.metrics_delay,
            ..DefaultPrometheus::default()
        };
        for (name, value) in self.metrics_header.iter().cloned() {
            server.headers.entry(name).or_default().push(value);
        }
        server
    }
}

fn header(text: &str) -> Result<(String, String), &'static str> {
    pair(text, |name| name.parse::<HeaderName>().is_ok()).ok_or("must be a header's name, = and its value")
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    pair(text, is_label_name).ok_or("must be a label's name, = and its value")
}

fn pair(text: &str, is_name: fn(&str) -> bool) -> Option<(String, String)> {
    text.split_once('=')
        .filter(|(name, _)| is_name(name))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
}
