//! One function for each command.

mod complete;
mod doctor;
mod eject;
mod freeze;
mod init;
mod logs;
mod look;
mod restore;
mod rollout;
mod status;
mod steer;
mod undo;
mod waiter;

use clap::Parser;
use serde::Serialize;
use serin_api::Action;

use crate::{
    args::{Arguments, Command},
    canary::Canary,
    cluster::Cluster,
    dashboard,
    error::Result,
    lint,
    output::{self, Format, Page, plain},
};

pub async fn run() -> Result<()> {
    if let Some(words) = complete::asked_by_kubectl() {
        return complete::candidates(&words).await;
    }
    let Arguments {
        command,
        connection,
        output: format,
    } = Arguments::parse();
    let connect = async || Cluster::connect(&connection).await;
    let open = async |name: &str| {
        let cluster = connect().await?;
        Ok(Subject {
            canary: Canary::named(&cluster, name).await?,
            cluster,
            format,
        })
    };
    if let Some(name) = command.subject().and_then(crate::rollout::name_in) {
        return rollout::run(&connect().await?, name, &command, format).await;
    }
    match command {
        Command::List { scope, rollouts } => {
            look::list(&connect().await?.scoped_to(&scope), &scope, rollouts, format).await
        }
        Command::Freeze { all_namespaces, reason } => {
            freeze::freeze(&connect().await?, all_namespaces, &reason, format).await
        }
        Command::Unfreeze { all_namespaces } => freeze::unfreeze(&connect().await?, all_namespaces, format).await,
        Command::Get { canary, watch } => look::get(open(&canary.name).await?, watch).await,
        Command::History(canary) => look::history(open(&canary.name).await?).await,
        Command::Status { canary, timeout } => status::run(open(&canary.name).await?, timeout).await,
        Command::Logs(options) => logs::run(open(&options.name).await?, &options).await,
        Command::Abort(it) => steer::request(open(&it.name).await?, Action::Abort, it.revision).await,
        Command::Retry(it) => steer::request(open(&it.name).await?, Action::Retry, it.revision).await,
        Command::Approve(it) => steer::request(open(&it.name).await?, Action::Approve, it.revision).await,
        Command::Promote(it) => steer::request(open(&it.name).await?, Action::Promote, it.revision).await,
        Command::Suspend(canary) => steer::suspend(open(&canary.name).await?, true).await,
        Command::Resume(canary) => steer::suspend(open(&canary.name).await?, false).await,
        Command::Restart(canary) => steer::restart(open(&canary.name).await?).await,
        Command::Undo {
            canary,
            to_revision,
            options,
        } => undo::run(open(&canary.name).await?, to_revision.as_deref(), options).await,
        Command::Eject {
            canary,
            timeout,
            options,
        } => eject::run(open(&canary.name).await?, timeout, options).await,
        Command::Init { deployment, provider } => init::run(&connect().await?, &deployment, provider, format).await,
        Command::Doctor { name, scope } => {
            doctor::run(
                &connect().await?.scoped_to(&scope),
                name.as_deref(),
                &scope.selector,
                format,
            )
            .await
        }
        Command::Dashboard { scope, port } => {
            dashboard::serve(connect().await?.scoped_to(&scope), &scope.selector, port).await
        }
        Command::Lint(options) => lint::run(&options, format),
        Command::Completion { shell } => complete::script(shell),
    }
}

/// The Canary that a command is about, as it was when the command began.
struct Subject {
    cluster: Cluster,
    canary: Canary,
    format: Option<Format>,
}

impl Subject {
    /// Prints what a command has done.
    fn done(&self, message: &str) -> Result<()> {
        #[derive(Serialize)]
        struct Done<'a> {
            namespace: &'a str,
            name: &'a str,
            message: &'a str,
        }
        let name = self.canary.name();
        let done = Done {
            namespace: &self.canary.owner.namespace,
            name,
            message,
        };
        output::show(self.format, &done, |_| {
            Page::of([plain(format_args!("{name}: {message}"))])
        })
    }
}
