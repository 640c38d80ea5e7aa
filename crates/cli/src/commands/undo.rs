//! `undo`.

use super::{Subject, restore::restore};
use crate::{
    error::{Error, Result},
    operator,
    output::{Level, tell},
    view::history,
};

pub(super) async fn run(subject: Subject, wanted: Option<&str>) -> Result<()> {
    let Subject { cluster, canary, .. } = &subject;
    let name = canary.name();
    if canary.binding()?.is_knative() {
        return Err(Error::No("serin keeps no revisions of a Knative Service: apply its earlier manifest".into()));
    }
    operator::expect(cluster, canary).await?;
    let canary = &canary.again(cluster).await?;
    let entries = history::read(cluster, canary).await?;
    let entry = match wanted {
        Some(wanted) => entries
            .iter()
            .find(|it| it.number.to_string() == wanted || it.revision.as_str() == wanted)
            .ok_or_else(|| {
                Error::Missing(format!("{name} has no revision {wanted}; `kubectl serin history {name}` lists them"))
            }),
        None => history::before(&entries, canary.state.latest())
            .ok_or_else(|| Error::No(format!("{name} has no earlier revision that was promoted"))),
    }?;
    let revision = format!("revision {} ({})", entry.number, entry.revision);
    if !restore(cluster, canary, &entries, entry).await? {
        return subject.done(&format!("The target already has {revision}."));
    }
    if canary.is_suspended() {
        tell(
            Level::Warning,
            format_args!("{name} is suspended, so nothing happens until `kubectl serin resume {name}`"),
        );
    }
    subject.done(&format!("The target is back at {revision}. To follow, run `kubectl serin status {name}`."))
}
