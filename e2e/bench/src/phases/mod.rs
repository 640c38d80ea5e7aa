//! The phases of a trial. Each has a deadline, and records its figures in the session's column.

mod bystanders;
mod churn;
mod handover;
mod initialize;
mod relist;
mod rest;
mod restart;
mod rollbacks;
mod waves;

use std::time::Duration;

use anyhow::{Context, Result};

pub use self::{
    bystanders::bystanders,
    churn::churn,
    handover::handover,
    initialize::{add_unrelated_secrets, initialize},
    relist::relist,
    rest::restart_and_rest,
    rollbacks::rollbacks,
    waves::{burst, releases},
};
use crate::{
    apps::App,
    cluster::Cluster,
    figures::Column,
    subject::{Program, Subject},
    wait::{progress, within},
};

/// A subject in its cluster, and the column that its figures go to.
pub struct Session<'a> {
    pub program: &'a Program,
    pub column: &'a mut Column,
    cluster: &'a mut Cluster,
    deadline: Duration,
    subject: Option<Subject>,
}

impl<'a> Session<'a> {
    pub fn new(cluster: &'a mut Cluster, program: &'a Program, column: &'a mut Column, deadline: Duration) -> Self {
        Self {
            program,
            column,
            cluster,
            deadline,
            subject: None,
        }
    }

    pub async fn stop_subject(&mut self) -> Result<()> {
        match self.subject.take() {
            Some(subject) => subject.kill().await,
            None => Ok(()),
        }
    }

    fn start_subject(&mut self, flags: &[&str]) -> Result<()> {
        self.subject = Some(self.new_subject(flags)?);
        Ok(())
    }

    fn new_subject(&self, flags: &[&str]) -> Result<Subject> {
        Subject::start(
            self.program,
            &self.cluster.kubeconfig,
            self.cluster.metrics_server(),
            flags,
        )
    }

    /// The subject, unless it has died.
    fn subject(&mut self) -> Result<&mut Subject> {
        let subject = self.subject.as_mut().context("the subject was not started")?;
        subject.check()?;
        Ok(subject)
    }

    fn apps(&self) -> Vec<App> {
        (0..self.column.canaries).map(App).collect()
    }

    /// Says whether `holds` came true by the deadline. Gives up at once if the subject dies.
    async fn until(&mut self, mut holds: impl FnMut(&mut Cluster) -> Result<bool>) -> Result<bool> {
        within(self.deadline, || {
            // Read often, to catch the time of threads that end.
            self.subject()?.usage.cpu_seconds()?;
            holds(self.cluster)
        })
        .await
    }

    fn log_progress(&self, what: &str) {
        progress(format_args!("{}: {what}", self.column.title()));
    }

    fn missed_deadline(&mut self, what: &str) {
        let note = format!("After {} s, {what}.", self.deadline.as_secs());
        self.log_progress(&note);
        self.column.notes.push(note);
    }
}
