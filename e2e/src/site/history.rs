//! Reading a site's history from the audit log, and waiting for later statuses, pods and Events.

use std::{fmt, sync::Arc, time::Duration};

use anyhow::{Result, ensure};
use serde_json::Value;
use serin_promises::TrafficAndPods;

use super::Site;
use crate::{
    api::{items, kind, text},
    audit::Call,
    census::Census,
    fixtures::WEB,
    timeline::{Timeline, Version},
    wait,
};

/// A Canary as one write left it.
#[derive(Clone)]
pub struct Status(pub Arc<Call>);

impl Status {
    /// A field of the status.
    pub fn field(&self, name: &str) -> &Value {
        &self.0.object["status"][name]
    }

    /// The phase.
    pub fn phase(&self) -> &str {
        text(self.field("phase"))
    }

    /// The candidate's weight.
    pub fn weight(&self) -> u64 {
        self.field("canaryWeight").as_u64().unwrap_or(0)
    }

    /// The message.
    pub fn message(&self) -> &str {
        text(self.field("message"))
    }

    /// The condition of this type; `null` if there is none.
    pub fn condition(&self, kind: &str) -> &Value {
        let conditions = items(self.field("conditions"));
        conditions.iter().find(|it| it["type"] == kind).unwrap_or(&Value::Null)
    }

    /// Whether that condition is true.
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    /// Whether the Canary is blocked, for a cause that includes `words`.
    pub fn blocked_by(&self, words: &str) -> bool {
        self.is("Blocked") && text(&self.condition("Blocked")["message"]).contains(words)
    }

    /// Fails unless the message includes all of `words`.
    pub fn says(&self, words: &[&str]) -> Result<()> {
        let message = self.message();
        ensure!(
            words.iter().all(|it| message.contains(it)),
            "{message:?} lacks one of {words:?}"
        );
        Ok(())
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:<12} {:>3}%  {}", self.phase(), self.weight(), self.message())
    }
}

impl Site {
    /// Every status that the Canary `name` has had.
    pub fn statuses(&self, name: &str) -> Result<Vec<Status>> {
        let writes = self.cluster.audit.writes(&self.name)?.into_iter();
        let mut writes = Vec::from_iter(writes.filter(|it| it.is("canaries", name) && it.by_operator()));
        // The finalizer is added before there is any.
        writes.retain(|it| it.object.is_null() || !it.object["status"].is_null());
        Ok(writes.into_iter().map(Status).collect())
    }

    /// The timeline of the sample app so far.
    pub fn timeline(&self) -> Result<Timeline> {
        Ok(Timeline::replay(WEB, self.cluster.audit.writes(&self.name)?))
    }

    /// The timeline of another app at this site.
    pub fn timeline_of(&self, name: &str) -> Result<Timeline> {
        Ok(Timeline::replay_only(name, &self.cluster.audit.writes(&self.name)?))
    }

    /// The namespace's pods after each write so far.
    pub fn censuses(&self) -> Result<impl Iterator<Item = (Arc<Call>, Census)>> {
        Ok(Census::history(self.cluster.audit.writes(&self.name)?))
    }

    /// Its pods now.
    pub fn census(&self) -> Result<Census> {
        Ok(self.censuses()?.last().map(|(_, census)| census).unwrap_or_default())
    }

    /// Waits until there are so many pods of each version, all ready, and no others.
    pub async fn has_pods(&self, counts: &[(&str, usize)]) -> Result<()> {
        let wanted = Vec::from_iter(counts.iter().flat_map(|(version, pods)| vec![*version; *pods]));
        wait::until(&format!("the pods {counts:?}"), async || {
            Ok(self.census()?.versions() == wanted)
        })
        .await
    }

    /// Every call of this site's operator, watches aside.
    pub fn operator_calls(&self) -> Result<Vec<Arc<Call>>> {
        self.cluster
            .audit
            .calls(|call| call.user == self.operator.user && call.verb != "watch")
    }

    /// Waits for the next status that `matches`, however briefly it lasted. "Next" counts from the
    /// last apply, release or status waited for.
    pub async fn status(&mut self, what: &str, matches: impl Fn(&Status) -> bool) -> Result<Status> {
        self.status_within(wait::DEFAULT_TIMEOUT, what, matches).await
    }

    /// The same, for one that is expected to take minutes, as with slow scrapes.
    pub async fn slow_status(&mut self, what: &str, matches: impl Fn(&Status) -> bool) -> Result<Status> {
        self.status_within(4 * wait::DEFAULT_TIMEOUT, what, matches).await
    }

    async fn status_within(
        &mut self,
        limit: Duration,
        what: &str,
        matches: impl Fn(&Status) -> bool,
    ) -> Result<Status> {
        let found = wait::until_some_within(limit, what, async || {
            let mut statuses = self.statuses(WEB)?.into_iter();
            Ok(statuses.find(|it| it.0.resource_version > Some(self.cursor) && matches(it)))
        })
        .await?;
        self.cursor = found.0.resource_version.unwrap_or(self.cursor);
        Ok(found)
    }

    /// Waits for the next status in `phase`.
    pub async fn phase(&mut self, phase: &str) -> Result<Status> {
        self.status(&format!("phase {phase}"), |status| status.phase() == phase)
            .await
    }

    /// Waits for a run to start, and fails unless it ends in `phase`.
    pub async fn runs_to(&mut self, phase: &str) -> Result<Status> {
        self.phase("Progressing").await?;
        self.ends_in(phase).await
    }

    /// Waits for the run under way to end, and fails unless it does so in `phase`.
    pub async fn ends_in(&mut self, phase: &str) -> Result<Status> {
        let ended = |status: &Status| matches!(status.phase(), "Succeeded" | "Failed");
        let end = self.status("the run to end", ended).await?;
        ensure!(end.phase() == phase, "expected {phase}, not: {end}");
        Ok(end)
    }

    /// Waits until the sample app's pods and traffic satisfy `predicate`.
    pub async fn until(&self, what: &str, predicate: impl Fn(&TrafficAndPods<Version>) -> bool) -> Result<()> {
        wait::until(what, async || {
            Ok(self.timeline()?.moments.last().is_some_and(|now| predicate(&now.state)))
        })
        .await
    }

    /// Waits until the candidate really answers users.
    pub async fn candidate_answers(&self, version: &str) -> Result<()> {
        wait::until(&format!("the candidate's {version} to answer"), async || {
            let batch = self.user_traffic()?.next(5).await?;
            let mut answers = batch.into_iter().flat_map(|sent| sent.outcome);
            Ok(answers.any(|answer| !answer.from_primary && answer.version == version))
        })
        .await
    }

    /// The Events on Canaries, oldest first, as `kubectl describe` would find them.
    pub async fn events(&self) -> Result<Vec<Value>> {
        let mut events = self.api.list(kind::EVENT, "").await?;
        events.retain(|event| event["involvedObject"]["kind"] == "Canary");
        events.sort_by_key(crate::api::resource_version);
        Ok(events)
    }

    /// Waits for a separate Event for each of `texts`, in that order. `{}` stands for the Canary's name and namespace.
    pub async fn wait_for_events(&self, texts: &[&str]) -> Result<()> {
        let canary = format!("{WEB}.{}", self.name);
        let texts: Vec<_> = texts.iter().map(|it| it.replace("{}", &canary)).collect();
        wait::until(&format!("the Events {texts:?}"), async || {
            let events = self.events().await?;
            let mut synced = events.iter().filter(|event| event["reason"] == "Synced");
            Ok(texts
                .iter()
                .all(|it| synced.any(|event| text(&event["message"]).contains(it))))
        })
        .await
    }
}
