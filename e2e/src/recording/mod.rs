//! The files of `e2e/recordings`: what an operator left at a site, one object on each line.

pub mod stored;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::{
    Site,
    api::{Api, Kind, kind, text},
    fixtures, tools,
};

/// Stands in a file for the site's namespace.
pub(crate) const NAMESPACE: &str = "NAMESPACE";

/// Text that differs between sites, and the token that stands for it in a file.
type Placeholder<'a> = (&'a str, &'a str);

fn path(name: &str) -> PathBuf {
    tools::repo("e2e/recordings").join(name)
}

/// The site's objects of these kinds, in that order, less what a server or one of its controllers assigns.
pub(crate) async fn objects(site: &Site, kinds: &[Kind<'_>]) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for kind in kinds {
        for mut object in site.api.list(*kind, "").await? {
            let assigned = json!({"resourceVersion": null, "creationTimestamp": null});
            fixtures::merge(
                &mut object,
                json!({"apiVersion": kind.0, "kind": kind.1, "metadata": assigned}),
            );
            if kind.1 == kind::SERVICE.1 {
                fixtures::merge(&mut object, json!({"spec": {"clusterIP": null, "clusterIPs": null}}));
            }
            if !has_operators_status(&object) {
                fixtures::merge(&mut object, json!({"status": null}));
            }
            objects.push(object);
        }
    }
    Ok(objects)
}

fn has_operators_status(object: &Value) -> bool {
    object["kind"] == kind::CANARY.1 || object["kind"] == kind::ROLLOUT.1
}

pub(crate) fn write(name: &str, objects: &[Value], placeholders: &[Placeholder]) -> Result<()> {
    let lines = String::from_iter(objects.iter().map(|object| format!("{object}\n")));
    let lines = placeholders
        .iter()
        .fold(lines, |lines, (local, token)| lines.replace(local, token));
    let file = path(&format!("{name}.jsonl"));
    fs::create_dir_all(file.parent().context("no folder")?)?;
    Ok(fs::write(file, lines)?)
}

pub(crate) fn read(name: &str, placeholders: &[Placeholder]) -> Result<Vec<Value>> {
    let file = path(&format!("{name}.jsonl"));
    let lines = fs::read_to_string(&file).with_context(|| format!("reading {}", file.display()))?;
    let lines = placeholders
        .iter()
        .fold(lines, |lines, (local, token)| lines.replace(token, local));
    Ok(lines.lines().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

/// Gives each field of `object` back to its recorded manager. A creation makes them all the creator's.
pub(crate) async fn restore_managers(api: &Api, object: &Value) -> Result<()> {
    if let Some(managers) = object["metadata"].get("managedFields") {
        let patch = json!({"metadata": {"managedFields": managers}});
        api.patch(Kind::of(object), text(&object["metadata"]["name"]), patch)
            .await?;
    }
    Ok(())
}
