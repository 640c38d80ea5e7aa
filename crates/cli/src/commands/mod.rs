//! One function for each command.

mod complete;
mod doctor;
mod eject;
mod freeze;
mod init;
mod logs;
mod requests;
mod restore;
mod rollout;
mod show;
mod status;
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
    let context_for = async |name: &str| {
        let cluster = connect().await?;
        Ok(CommandContext {
            canary: Canary::named(&cluster, name).await?,
            cluster,
            format,
        })
    };
    if let Some(name) = command.object_name().and_then(crate::rollout::name_in) {
        return rollout::run(&connect().await?, name, &command, format).await;
    }
    match command {
        Command::List { scope, rollouts } => {
            show::list(&connect().await?.scoped_to(&scope), &scope, rollouts, format).await
        }
        Command::Freeze { all_namespaces, reason } => {
            freeze::freeze(&connect().await?, all_namespaces, &reason, format).await
        }
        Command::Unfreeze { all_namespaces } => freeze::unfreeze(&connect().await?, all_namespaces, format).await,
        Command::Get { canary, watch } => show::get(context_for(&canary.name).await?, watch).await,
        Command::History(canary) => show::history(context_for(&canary.name).await?).await,
        Command::Status { canary, timeout } => status::run(context_for(&canary.name).await?, timeout).await,
        Command::Logs(options) => logs::run(context_for(&options.name).await?, &options).await,
        Command::Abort(it) => requests::request(context_for(&it.name).await?, Action::Abort, it.revision).await,
        Command::Retry(it) => requests::request(context_for(&it.name).await?, Action::Retry, it.revision).await,
        Command::Approve(it) => requests::request(context_for(&it.name).await?, Action::Approve, it.revision).await,
        Command::Promote(it) => requests::request(context_for(&it.name).await?, Action::Promote, it.revision).await,
        Command::Suspend(canary) => requests::suspend(context_for(&canary.name).await?, true).await,
        Command::Resume(canary) => requests::suspend(context_for(&canary.name).await?, false).await,
        Command::Restart(canary) => requests::restart(context_for(&canary.name).await?).await,
        Command::Undo {
            canary,
            to_revision,
            options,
        } => undo::run(context_for(&canary.name).await?, to_revision.as_deref(), options).await,
        Command::Eject {
            canary,
            timeout,
            options,
        } => eject::run(context_for(&canary.name).await?, timeout, options).await,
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

/// What a command about one Canary works with. The Canary is as it was when the command began.
struct CommandContext {
    cluster: Cluster,
    canary: Canary,
    format: Option<Format>,
}

impl CommandContext {
    /// Prints what a command has done.
    fn print_done(&self, message: &str) -> Result<()> {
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
