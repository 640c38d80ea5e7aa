//! Measures an operator from outside: by the API server's audit log, and by `/proc`.
//!
//! ```text
//! trial -> phases -> figures -> report
//!            |
//!   subject <-> delay <-> kube-apiserver, etcd <-> stand-in for the Deployment controller
//!      \-> stand-in for Prometheus
//! ```
//!
//! The *subject* is the operator that is measured, and the *peer* is another one that serin is compared with.
//!
//! The report goes to standard output, as Markdown, and progress to standard error.

mod analysis;
mod apps;
mod audit;
mod cluster;
mod figures;
mod phases;
mod report;
mod settings;
mod subject;
mod trial;
mod usage;
mod wait;

use std::{process::ExitCode, time::Instant};

use anyhow::Result;
use clap::Parser;
use serin_e2e::{sandbox, tools};

use crate::{
    settings::{Part, Settings},
    subject::Program,
    trial::Trial,
};

fn main() -> Result<ExitCode> {
    let settings = Settings::parse();
    let serin = Program::ours(&tools::operator()?)?;
    let peer = settings
        .peer
        .as_deref()
        .map(|path| Program::peer(path, settings.peer_crds.clone()))
        .transpose()?;
    sandbox::enter()?;

    let mut trials = Vec::new();
    if settings.parts.iter().any(|part| part.is_at_scale()) {
        for (index, &canaries) in settings.canaries.iter().enumerate() {
            trials.push((&serin, Trial::Scale(canaries)));
            trials.extend(
                peer.iter()
                    .filter(|_| index == 0)
                    .map(|peer| (peer, Trial::Scale(canaries))),
            );
        }
    }
    trials.extend(settings.has(Part::Churn).then_some((&serin, Trial::Churn)));
    trials.extend(settings.has(Part::Bystanders).then_some((&serin, Trial::Bystanders)));

    let (machine, began) = (report::machine(), Instant::now());
    let runtime = tokio::runtime::Runtime::new()?;
    let mut columns = Vec::new();
    for (program, trial) in trials {
        columns.extend(runtime.block_on(trial.run(program, &settings)));
    }
    println!("{}", report::render(&machine, began.elapsed(), &columns));
    // A missed target or deadline is a result. Only a measurement that broke off is a failure.
    Ok(if columns.iter().any(|column| column.broke_off) {
        ExitCode::FAILURE
    } else {
        ExitCode::SUCCESS
    })
}
