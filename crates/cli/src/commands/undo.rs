//! `undo`.

use super::{CommandContext, restore::restore};
use crate::{
    args::RestoreOptions,
    error::{Error, Result},
    operator,
    output::{Level, print_message},
    view::history,
};

pub(super) async fn run(context: CommandContext, wanted: Option<&str>, options: RestoreOptions) -> Result<()> {
    let CommandContext { cluster, canary, .. } = &context;
    let name = canary.name();
    let kind = canary.binding()?.kind;
    if serin_workload::of(kind).properties().keeps_own_history {
        return Err(Error::Failed(format!(
            "serin keeps no revisions of a {}: apply its earlier manifest",
            kind.noun()
        )));
    }
    operator::ensure_running(cluster, canary).await?;
    let canary = &canary.reload(cluster).await?;
    canary.require_summary()?;
    let entries = history::read(cluster, canary).await?;
    let entry = match wanted {
        Some(wanted) => entries
            .iter()
            .find(|it| it.number.to_string() == wanted || it.revision.as_str() == wanted)
            .ok_or_else(|| {
                Error::Missing(format!(
                    "{name} has no revision {wanted}; `kubectl serin history {name}` lists them"
                ))
            }),
        None => history::last_promoted_except(&entries, canary.summary.latest())
            .ok_or_else(|| Error::Failed(format!("{name} has no earlier revision that was promoted"))),
    }?;
    let revision = format!("revision {} ({})", entry.number, entry.revision);
    let restored = restore(cluster, canary, &entries, entry, options).await?;
    let unrestored_secrets = restored.unrestored_secrets.join(", ");
    // Do not fall back to an older revision: the user may have meant to undo only a change of a Secret, and would lose
    // newer code.
    if !restored.changed && !unrestored_secrets.is_empty() && wanted.is_none() {
        return Err(Error::Failed(format!(
            "{revision} differs from the target only in {unrestored_secrets}, so nothing was changed. \
             Pass --restore-secrets, or choose a revision with --to-revision"
        )));
    }
    let revision = if unrestored_secrets.is_empty() {
        revision
    } else {
        format!("{revision}, but for {unrestored_secrets}")
    };
    if !restored.changed {
        return context.print_done(&format!("The target already has {revision}."));
    }
    if !unrestored_secrets.is_empty()
        && entries
            .iter()
            .all(|it| it.revision != restored.revision || !it.has_served)
    {
        let message =
            format!("it has never served with the present {unrestored_secrets}, so it is released as a new revision");
        print_message(
            Level::Note,
            format_args!("{message}; `kubectl serin promote {name}` skips the analysis"),
        );
    }
    if canary.is_suspended() {
        print_message(
            Level::Warning,
            format_args!("{name} is suspended, so nothing happens until `kubectl serin resume {name}`"),
        );
    }
    context.print_done(&format!(
        "The target is back at {revision}. To follow, run `kubectl serin status {name}`."
    ))
}
