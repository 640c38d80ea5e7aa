//! `doctor`: all that can keep a release from working, found before one has to.

mod canaries;
mod meshes;
mod setup;

use futures::{StreamExt, future::try_join_all, stream};
use serde::Serialize;
use serin_api::{crd, crd::Gaps};

use crate::{
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
    output::{self, Format, Level, Page, plain},
    rollout::Rollout,
    view::{Freeze, RolloutSummary, extras},
};

const AT_ONCE: usize = 16;

/// With more Canaries than this, text shows only what is wrong with them.
const FEW: usize = 5;

#[derive(Serialize)]
struct Finding {
    level: Level,
    /// A Canary, or a part of the cluster.
    subject: String,
    message: String,
}

impl Finding {
    fn new(level: Level, subject: impl ToString, message: impl ToString) -> Self {
        Self {
            level,
            subject: subject.to_string(),
            message: message.to_string(),
        }
    }
}

pub async fn run(cluster: &Cluster, name: Option<&str>, labels: &str, format: Option<Format>) -> Result<()> {
    let mut findings = try_join_all(Gaps::GROUPS.map(|kind| setup::crds(cluster, kind))).await?;
    findings.extend(setup::permissions(cluster).await?);
    let canaries = match name {
        Some(name) => vec![Canary::named(cluster, name).await?],
        None => match cluster.list(crd::CANARY, labels).await {
            // The CRDs have a finding of their own.
            Err(Error::Missing(_)) => Vec::new(),
            canaries => canaries?.into_iter().map(Canary::new).collect(),
        },
    };
    let examiner = canaries::Examiner::new(cluster, &canaries).await?;
    let examined = stream::iter(&canaries)
        .map(|canary| examiner.examine(canary))
        .buffered(AT_ONCE);
    let is_shown = |it: &Finding| it.level > Level::Ok || canaries.len() <= FEW || format.is_some();
    findings.extend(examined.concat().await.into_iter().filter(is_shown));
    findings.extend(groups_and_freezes(cluster, labels).await?);
    findings.push(Finding::new(
        Level::Note,
        "Canaries",
        format_args!("{} examined {}", canaries.len(), cluster.place()),
    ));

    output::show(format, &findings, |findings| {
        let mut page = Page::default();
        page.table(
            findings
                .iter()
                .map(|it| vec![it.level.tone().of(it.level), plain(&it.subject), plain(&it.message)]),
        );
        page
    })?;
    match findings.iter().filter(|finding| finding.level == Level::Error).count() {
        0 => Ok(()),
        count => Err(Error::No(format!("{count} of the checks failed"))),
    }
}

/// Findings on the groups and Freezes that keep releases from going on.
async fn groups_and_freezes(cluster: &Cluster, labels: &str) -> Result<Vec<Finding>> {
    let rollouts = extras(cluster, crd::ROLLOUT, labels).await?.into_iter();
    let stuck = rollouts
        .map(|it| RolloutSummary::of(&Rollout::new(it)))
        .filter(|it| it.blocked || it.phase.is_none());
    let stuck = stuck.map(|it| {
        Finding::new(
            Level::Error,
            format!("{}/rollout/{}", it.namespace, it.name),
            it.message,
        )
    });
    let freezes = Vec::from_iter(extras(cluster, crd::FREEZE, "").await?.iter().map(Freeze::of));
    Ok(stuck
        .chain(Freeze::notice(&freezes).map(|notice| Finding::new(Level::Warning, "freeze", notice)))
        .collect())
}
