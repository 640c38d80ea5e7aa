//! `doctor`: finds what would keep a release from working, before one is started.

mod canaries;
mod meshes;
mod setup;

use futures::{StreamExt, future::try_join_all, stream};
use serde::Serialize;
use serin_api::{crd, crd::MissingFields};

use crate::{
    canary::Canary,
    cluster::Cluster,
    error::{Error, Result},
    output::{self, Format, Level, Page, plain},
    rollout::Rollout,
    view::{Freeze, RolloutSummary, list_optional},
};

const CONCURRENCY: usize = 16;

/// With more Canaries than this, text shows only what is wrong with them.
const MAX_CANARIES_SHOWN_IN_FULL: usize = 5;

#[derive(Serialize)]
struct Diagnostic {
    level: Level,
    /// A Canary, or a part of the cluster.
    subject: String,
    message: String,
}

impl Diagnostic {
    fn new(level: Level, subject: impl ToString, message: impl ToString) -> Self {
        Self {
            level,
            subject: subject.to_string(),
            message: message.to_string(),
        }
    }
}

pub async fn run(cluster: &Cluster, name: Option<&str>, labels: &str, format: Option<Format>) -> Result<()> {
    let mut diagnostics = try_join_all(MissingFields::GROUPS.map(|kind| setup::crds(cluster, kind))).await?;
    diagnostics.extend(setup::permissions(cluster).await?);
    let canaries = match name {
        Some(name) => vec![Canary::named(cluster, name).await?],
        None => match cluster.list(crd::CANARY, labels).await {
            // The CRDs have a diagnostic of their own.
            Err(Error::Missing(_)) => Vec::new(),
            canaries => canaries?.into_iter().map(Canary::new).collect(),
        },
    };
    let examiner = canaries::Examiner::new(cluster, &canaries).await?;
    let examined = stream::iter(&canaries)
        .map(|canary| examiner.examine(canary))
        .buffered(CONCURRENCY);
    let is_shown =
        |it: &Diagnostic| it.level > Level::Ok || canaries.len() <= MAX_CANARIES_SHOWN_IN_FULL || format.is_some();
    diagnostics.extend(examined.concat().await.into_iter().filter(is_shown));
    diagnostics.extend(groups_and_freezes(cluster, labels).await?);
    diagnostics.push(Diagnostic::new(
        Level::Note,
        "Canaries",
        format_args!("{} examined {}", canaries.len(), cluster.scope_phrase()),
    ));

    output::show(format, &diagnostics, |diagnostics| {
        let mut page = Page::default();
        page.table(
            diagnostics
                .iter()
                .map(|it| vec![it.level.tone().of(it.level), plain(&it.subject), plain(&it.message)]),
        );
        page
    })?;
    match diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.level == Level::Error)
        .count()
    {
        0 => Ok(()),
        count => Err(Error::Failed(format!("{count} of the checks failed"))),
    }
}

/// Diagnostics for the groups and Freezes that keep releases from going on.
async fn groups_and_freezes(cluster: &Cluster, labels: &str) -> Result<Vec<Diagnostic>> {
    let rollouts = list_optional(cluster, crd::ROLLOUT, labels).await?.into_iter();
    let stuck = rollouts
        .map(|it| RolloutSummary::of(&Rollout::new(it)))
        .filter(|it| it.blocked || it.phase.is_none());
    let stuck = stuck.map(|it| {
        Diagnostic::new(
            Level::Error,
            format!("{}/rollout/{}", it.namespace, it.name),
            it.message,
        )
    });
    let freezes = Vec::from_iter(list_optional(cluster, crd::FREEZE, "").await?.iter().map(Freeze::of));
    Ok(stuck
        .chain(Freeze::notice(&freezes).map(|notice| Diagnostic::new(Level::Warning, "freeze", notice)))
        .collect())
}
