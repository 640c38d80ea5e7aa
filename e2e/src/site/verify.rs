//! The checks that end every test, and the report to show when one fails.

use std::{collections::BTreeSet, fmt::Write};

use anyhow::{Context, Result, bail, ensure};
use jiff::Timestamp;
use serde_json::Value;
use serin_promises::{StatusWrite, missing_evidence};

use super::Site;
use crate::{
    api::{kind, text},
    census::{Census, in_place_violations},
    fixtures::WEB,
    harm::harms,
    operator::DRAIN,
    timeline::{Moment, Timeline},
};

impl Site {
    /// Stops the traffic, and fails if a promise was broken, a request was dropped, the operator
    /// crashed, or a write conflict was shown to the user.
    pub async fn verify(&mut self) -> Result<()> {
        for stream in &mut self.traffic {
            stream.stop().await?;
        }
        if let Some(status) = self.operator.crashed()? {
            bail!("the operator ended with {status}");
        }
        self.promises_were_kept()?;
        self.releases_were_really_analysed()?;
        for stream in &self.traffic {
            let (host, dropped) = (&stream.host, stream.dropped());
            if let (Some(first), Some(last)) = (dropped.first(), dropped.last()) {
                bail!(
                    "{} requests for {host} were dropped: {first:?} to {last:?}",
                    dropped.len()
                );
            }
        }
        self.no_conflict_was_shown().await
    }

    fn promises_were_kept(&self) -> Result<()> {
        let writes = self.cluster.audit.writes(&self.name)?;
        let workloads = writes
            .iter()
            .filter(|write| write.is_to_workload() || write.resource == "statefulsets");
        let mut targets: Vec<_> = workloads.map(|write| write.name.as_str()).collect();
        targets.retain(|name| !name.ends_with("-primary"));
        targets.sort_unstable();
        targets.dedup();
        for target in targets {
            let violations = Timeline::replay_only(target, &writes).violations(DRAIN);
            let mut broken: Vec<_> = violations.iter().map(ToString::to_string).collect();
            if writes.iter().any(|write| write.is("statefulsets", target)) {
                broken.extend(
                    in_place_violations(target, writes.clone())
                        .iter()
                        .map(ToString::to_string),
                );
            }
            ensure!(
                broken.is_empty(),
                "promises to {target} were broken: {}",
                broken.join("; ")
            );
        }
        let harms = harms(&writes);
        ensure!(
            harms.is_empty(),
            "an application was left worse off: {}",
            harms.join("; ")
        );
        Ok(())
    }

    fn releases_were_really_analysed(&self) -> Result<()> {
        let since_epoch = |time: Timestamp| time.as_duration().unsigned_abs();
        let answers = Vec::from_iter(
            self.cluster
                .node
                .candidate_answer_times(&self.name)
                .into_iter()
                .map(since_epoch),
        );
        let writes = self.cluster.audit.writes(&self.name)?;
        for name in BTreeSet::from_iter(writes.iter().filter(|it| it.resource == "canaries").map(|it| &it.name)) {
            let statuses = self.statuses(name)?;
            let ours = statuses.iter().filter(|status| !status.0.by_flagger());
            let reports = Vec::from_iter(ours.map(|it| StatusWrite {
                at: since_epoch(it.0.at),
                canary: &it.0.object,
            }));
            // A test's own metrics server may report requests that no pod answered.
            let is_real = reports
                .iter()
                .all(|report| report.canary["spec"]["metricsServer"].is_null());
            let missing_evidence = Vec::from_iter(
                missing_evidence(&reports, is_real.then_some(&answers))
                    .iter()
                    .map(ToString::to_string),
            );
            ensure!(
                missing_evidence.is_empty(),
                "of Canary {name}, {}",
                missing_evidence.join("; ")
            );
        }
        Ok(())
    }

    async fn no_conflict_was_shown(&self) -> Result<()> {
        let is_conflict = |message: &str| {
            let message = message.to_lowercase();
            message.contains("conflict") || message.contains("object has been modified")
        };
        for event in self.events().await? {
            let message = text(&event["message"]);
            ensure!(!is_conflict(message), "a conflict reached an Event: {message}");
        }
        let output = self.operator.output();
        // The last line may be half written.
        for line in output.split_inclusive('\n').filter(|line| line.ends_with('\n')) {
            let entry: Value = serde_json::from_str(line).with_context(|| format!("a log line: {line}"))?;
            let complete = ["level", "ts", "msg"].iter().all(|key| !entry[key].is_null());
            ensure!(complete, "a log line lacks level, ts or msg: {line}");
            let is_debug = matches!(text(&entry["level"]), "debug" | "trace");
            ensure!(
                is_debug || !is_conflict(line),
                "a conflict was logged above debug: {line}"
            );
        }
        Ok(())
    }

    /// The statuses, the Events, the timeline of pods and traffic, and the end of the operator's log.
    pub async fn failure_report(&self) -> Result<String> {
        let mut out = format!("--- Canaries in {}\n", self.name);
        for canary in [
            self.api.list(kind::CANARY, "").await?,
            self.api.list(kind::ROLLOUT, "").await?,
        ]
        .concat()
        {
            writeln!(out, "{}: {}", text(&canary["metadata"]["name"]), canary["status"])?;
        }
        writeln!(out, "--- Events")?;
        for event in self.events().await? {
            writeln!(out, "{:<8}{}", text(&event["type"]), text(&event["message"]))?;
        }
        writeln!(out, "--- Timeline (pods are ready/wanted)")?;
        let mut last = String::new();
        let writes = self.cluster.audit.writes(&self.name)?;
        let is_in_place = writes.iter().any(|write| write.is("statefulsets", WEB));
        for (moment, (_, census)) in Timeline::replay(WEB, writes.clone())
            .moments
            .iter()
            .zip(Census::history(writes))
        {
            let Moment { write, state } = moment;
            let pods = if is_in_place {
                census.to_string()
            } else {
                moment.to_string()
            };
            let when = format!("{} {:>6.2?}", write.at.strftime("%T%.3f"), state.at);
            if write.is("canaries", WEB) && write.by_operator() {
                writeln!(out, "{when}  {}", super::Status(write.clone()))?;
            } else if write.is("statefulsets", WEB) && !write.uri.contains("/status") {
                writeln!(
                    out,
                    "{when}      {} left {}",
                    write.user, write.object["spec"]["updateStrategy"]
                )?;
            } else if pods != last {
                last = pods;
                writeln!(out, "{when}      {last}")?;
            }
        }
        writeln!(out, "--- Operator\n{}", self.operator.tail(30))?;
        Ok(out)
    }
}
