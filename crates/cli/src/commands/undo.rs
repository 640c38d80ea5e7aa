//! `undo`.

use super::{Subject, restore::restore};
use crate::{
    args::RestoreOptions,
    error::{Error, Result},
    operator,
    output::{Level, tell},
    view::history,
};

pub(super) async fn run(subject: Subject, wanted: Option<&str>, options: RestoreOptions) -> Result<()> {
    let Subject { cluster, canary, .. } = &subject;
    let name = canary.name();
    if canary.binding()?.is_knative() {
        return Err(Error::No(
            "serin keeps no revisions of a Knative Service: apply its earlier manifest".into(),
        ));
    }
    operator::ensure_running(cluster, canary).await?;
    let canary = &canary.again(cluster).await?;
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
        None => history::before(&entries, canary.state.latest())
            .ok_or_else(|| Error::No(format!("{name} has no earlier revision that was promoted"))),
    }?;
    let revision = format!("revision {} ({})", entry.number, entry.revision);
    let restored = restore(cluster, canary, &entries, entry, options).await?;
    let left = restored.left.join(", ");
    // To go further back unasked would take code away from someone who meant to undo a rotation.
    if !restored.changed && !left.is_empty() && wanted.is_none() {
        return Err(Error::No(format!(
            "{revision} differs from the target only in {left}, so nothing was changed. \
             Pass --restore-secrets, or choose a revision with --to-revision"
        )));
    }
    let revision = if left.is_empty() {
        revision
    } else {
        format!("{revision}, but for {left}")
    };
    if !restored.changed {
        return subject.done(&format!("The target already has {revision}."));
    }
    if !left.is_empty()
        && entries
            .iter()
            .all(|it| it.revision != restored.revision || !it.has_served)
    {
        let message = format!("it has never served with the present {left}, so it is released as a new revision");
        tell(
            Level::Note,
            format_args!("{message}; `kubectl serin promote {name}` skips the analysis"),
        );
    }
    if canary.is_suspended() {
        tell(
            Level::Warning,
            format_args!("{name} is suspended, so nothing happens until `kubectl serin resume {name}`"),
        );
    }
    subject.done(&format!(
        "The target is back at {revision}. To follow, run `kubectl serin status {name}`."
    ))
}
