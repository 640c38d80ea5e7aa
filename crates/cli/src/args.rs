//! The command line.

use std::{path::PathBuf, time::Duration};

use clap::{Args, Parser, Subcommand, ValueEnum};
use serin_api::{duration, resources::Provider};

use crate::{output::Format, spelling};

const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed or refused, 2 wrong usage, \
    3 no such object, no permission or no cluster, 4 no operator or out of time.";

/// See and steer serin's releases.
#[derive(Parser)]
#[command(name = "kubectl-serin", bin_name = "kubectl serin", version, after_help = EXIT_CODES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub connection: Connection,
    /// Print this format in place of text.
    #[arg(short, long, global = true, value_name = "FORMAT", help_heading = "Global options")]
    pub output: Option<Format>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Global options")]
pub struct Connection {
    /// The namespace, in place of the context's.
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
    /// The context, in place of the current one.
    #[arg(long, global = true)]
    pub context: Option<String>,
    /// The kubeconfig, in place of $KUBECONFIG and ~/.kube/config.
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// How long the API server and the operator each have to answer.
    #[arg(long, global = true, value_name = "DURATION", default_value = "15s", value_parser = duration::positive)]
    pub request_timeout: Duration,
}

#[derive(Subcommand)]
pub enum Command {
    /// List the Canaries and Rollouts, with what each is doing.
    List {
        #[command(flatten)]
        scope: Scope,
        /// Only the Rollouts, which -o otherwise leaves out.
        #[arg(long)]
        rollouts: bool,
    },
    /// Show a release: its steps, pods, checks and changes, and what it waits for.
    Get {
        #[command(flatten)]
        canary: Named,
        /// Show it again whenever it changes.
        #[arg(short, long)]
        watch: bool,
    },
    /// Wait for the version that is now applied. Exits 0 once it is promoted, and 1 if it fails.
    Status {
        #[command(flatten)]
        canary: Named,
        /// How long to wait. 0 is for ever.
        #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration::parse)]
        timeout: Duration,
    },
    /// Print the logs of one side's pods, each line under its pod's name.
    Logs(Logs),
    /// Roll the release back.
    Abort(RequestArgs),
    /// Release a failed revision again.
    Retry(RequestArgs),
    /// Open the manual gate or pause that holds the release.
    Approve(RequestArgs),
    /// Promote now, with no further check or gate.
    Promote(RequestArgs),
    /// Stop the Canary where it is, with no checks and no rollback.
    Suspend(Named),
    /// Let a suspended Canary go on.
    Resume(Named),
    /// Let no release in the namespace start or advance. Checks and rollbacks go on.
    Freeze {
        /// In the whole cluster.
        #[arg(short = 'A', long)]
        all_namespaces: bool,
        /// Shown in the status of each release that is held.
        #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
        reason: String,
    },
    /// Lift the namespace's freeze.
    Unfreeze {
        /// Lift the cluster's freeze instead.
        #[arg(short = 'A', long)]
        all_namespaces: bool,
    },
    /// List the revisions that are kept, with how each release ended.
    History(Named),
    /// Put the pod template and ConfigMaps of an earlier revision back on the target.
    Undo {
        #[command(flatten)]
        canary: Named,
        /// A number or digest from `history`. By default, the last promoted revision that the target does not have.
        #[arg(long, value_name = "REVISION")]
        to_revision: Option<String>,
        #[command(flatten)]
        options: RestoreOptions,
    },
    /// Replace the primary's pods, with no release.
    Restart(Named),
    /// Hand the promoted revision and the traffic back to the target, and delete the Canary.
    Eject {
        #[command(flatten)]
        canary: Named,
        /// How long to wait. 0 is for ever.
        #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = duration::parse)]
        timeout: Duration,
        #[command(flatten)]
        options: RestoreOptions,
    },
    /// Print a Canary for a Deployment.
    Init {
        /// The Deployment's name.
        deployment: String,
        /// The router, in place of the one that is found.
        #[arg(long, value_parser = provider)]
        provider: Option<Provider>,
    },
    /// Check manifests as the cluster and the operator would. It needs neither.
    Lint(Lint),
    /// Check the CRDs, your permissions, the operator, and each Canary's router, queries and selectors.
    Doctor {
        /// Only this Canary.
        #[arg(conflicts_with = "all_namespaces")]
        name: Option<String>,
        #[command(flatten)]
        scope: Scope,
    },
    /// Serve a live web page of the releases, on this machine only.
    Dashboard {
        #[command(flatten)]
        scope: Scope,
        /// By default, any free one.
        #[arg(long, default_value_t = 0, hide_default_value = true)]
        port: u16,
    },
    /// Print a completion script for `kubectl-serin`.
    Completion {
        /// The shell that it is for.
        shell: clap_complete::Shell,
    },
}

impl Command {
    /// The name of the one Canary or Rollout that it is about.
    pub fn object_name(&self) -> Option<&str> {
        use Command::*;
        match self {
            Get { canary, .. } | Status { canary, .. } | Undo { canary, .. } | Eject { canary, .. } => {
                Some(&canary.name)
            }
            Logs(logs) => Some(&logs.name),
            Suspend(canary) | Resume(canary) | History(canary) | Restart(canary) => Some(&canary.name),
            Abort(asked) | Retry(asked) | Approve(asked) | Promote(asked) => Some(&asked.name),
            _ => None,
        }
    }
}

#[derive(Args)]
pub struct Scope {
    /// In every namespace.
    #[arg(short = 'A', long)]
    pub all_namespaces: bool,
    /// Only Canaries with these labels.
    #[arg(
        short = 'l',
        long,
        value_name = "LABELS",
        default_value = "",
        hide_default_value = true
    )]
    pub selector: String,
}

#[derive(Args)]
pub struct Named {
    /// A Canary's name, or `rollout/NAME`.
    pub name: String,
}

#[derive(Args)]
pub struct RequestArgs {
    /// A Canary's name, or `rollout/NAME`.
    pub name: String,
    /// Only if this is the digest of the revision under release.
    #[arg(long, value_name = "DIGEST")]
    pub revision: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct RestoreOptions {
    /// Also write that revision's Secrets over yours. This brings back any password that was rotated since.
    #[arg(long)]
    pub restore_secrets: bool,
}

#[derive(Args)]
pub struct Logs {
    /// A Canary's name.
    pub name: String,
    /// By default the canary while it has pods, and otherwise the primary.
    #[arg(long)]
    pub side: Option<Sides>,
    /// By default the pod's default container, or its first.
    #[arg(short, long, value_name = "NAME")]
    pub container: Option<String>,
    /// Keep printing, also from pods that start later.
    #[arg(short, long)]
    pub follow: bool,
    /// Only so many of each pod's last lines.
    #[arg(long, value_name = "LINES")]
    pub tail: Option<u32>,
    /// What each container printed before its last restart.
    #[arg(short, long, conflicts_with = "follow")]
    pub previous: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Sides {
    Primary,
    Canary,
    Both,
}

#[derive(Args)]
pub struct Lint {
    /// Files of YAML or JSON. `-` is standard input.
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// Exit 1 on warnings too.
    #[arg(long)]
    pub strict: bool,
    /// The operator's flag of this name, which applies to a Canary with no provider.
    #[arg(long, value_name = "PROVIDER", default_value = "istio", value_parser = provider)]
    pub mesh_provider: Provider,
    /// The operator's flag of this name.
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::positive)]
    pub min_interval: Duration,
}

fn provider(text: &str) -> Result<Provider, String> {
    Provider::named(text).ok_or_else(|| spelling::not_one_of(text, &Provider::ALL.map(Provider::as_str)))
}
