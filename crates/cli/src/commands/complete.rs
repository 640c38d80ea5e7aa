//! Completion, for shells and for kubectl.

use std::{env, path::Path, time::Duration};

use clap::CommandFactory;
use serin_api::{Kind, crd};

use crate::{
    args::{Arguments, Connection},
    cluster::{Cluster, name_of},
    error::Result,
    output,
};

/// kubectl completes a plugin's words by running a program of this name, which can be a link to this one.
const COMPLETER: &str = "kubectl_complete-serin";

/// The last line of an answer, where no file should be offered.
const NO_FILES: &str = ":4";

pub fn script(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "kubectl-serin", &mut script);
    output::print(&String::from_utf8_lossy(&script))
}

/// If kubectl runs this program for completion, the words typed so far. The last is unfinished.
pub fn asked_by_kubectl() -> Option<Vec<String>> {
    let mut words = env::args_os();
    let is_asked = Path::new(&words.next()?).file_stem()? == COMPLETER;
    is_asked.then(|| words.map(|word| word.to_string_lossy().into_owned()).collect())
}

pub async fn candidates(words: &[String]) -> Result<()> {
    let mut root = Arguments::command();
    root.build();
    let (typed, earlier) = words
        .split_last()
        .map_or(("", words), |(last, earlier)| (last, earlier));
    let command = earlier.iter().find_map(|word| root.find_subcommand(word));
    let flags = command
        .unwrap_or(&root)
        .get_arguments()
        .filter_map(|it| Some(format!("--{}", it.get_long()?)));
    let candidates = match command.map(clap::Command::get_name) {
        _ if typed.starts_with('-') => flags.collect(),
        None => root
            .get_subcommands()
            .map(|command| command.get_name().to_owned())
            .collect(),
        Some("lint") => return output::print(":0\n"),
        Some("list" | "freeze" | "unfreeze" | "dashboard" | "completion" | "help") => Vec::new(),
        Some("init") => names(Kind::DEPLOYMENT, earlier).await.unwrap_or_default(),
        Some("history" | "logs" | "undo" | "restart" | "eject" | "doctor") => {
            names(crd::CANARY, earlier).await.unwrap_or_default()
        }
        Some(_) => {
            let (canaries, rollouts) = tokio::join!(names(crd::CANARY, earlier), names(crd::ROLLOUT, earlier));
            let rollouts = rollouts
                .unwrap_or_default()
                .into_iter()
                .map(|name| format!("rollout/{name}"));
            canaries.unwrap_or_default().into_iter().chain(rollouts).collect()
        }
    };
    let lines = candidates
        .iter()
        .map(String::as_str)
        .filter(|word| word.starts_with(typed))
        .chain([NO_FILES]);
    output::print(&(Vec::from_iter(lines).join("\n") + "\n"))
}

async fn names(kind: Kind, words: &[String]) -> Result<Vec<String>> {
    let words = Vec::from_iter(words.iter().flat_map(|word| word.splitn(2, '=')));
    let value = |flags: &[&str]| {
        words
            .iter()
            .skip_while(|word| !flags.contains(word))
            .nth(1)
            .map(|it| it.to_string())
    };
    let connection = Connection {
        namespace: value(&["-n", "--namespace"]),
        context: value(&["--context"]),
        kubeconfig: value(&["--kubeconfig"]).map(Into::into),
        request_timeout: Duration::from_secs(3),
    };
    Ok(Cluster::connect(&connection)
        .await?
        .list(kind, "")
        .await?
        .iter()
        .map(|it| name_of(it).to_owned())
        .collect())
}
