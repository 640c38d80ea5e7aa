//! Objects that Flagger's users wrote, under our CRDs.

use std::{env, fs, path::Path};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use serin_e2e::{
    Site,
    api::{Kind, text},
};

use crate::runner::{Skipped, ensure_eq};

/// Files are numbered, and those after this one are wrong on purpose.
const LAST_VALID: u32 = 23;

pub async fn real_ones_read_back_whole(site: &mut Site) -> Result<()> {
    let folder =
        env::var_os("SERIN_MANIFESTS").context(Skipped("SERIN_MANIFESTS does not name a folder of manifests"))?;
    let mut files = 0;
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.get(..2).and_then(|it| it.parse().ok()).is_some_and(|it: u32| it <= LAST_VALID) {
            round_trip(site, &entry.path()).await.context(name)?;
            files += 1;
        }
    }
    ensure_eq!(files, LAST_VALID);
    Ok(())
}

/// No operator runs at this site, so nothing that a manifest names is ever contacted.
async fn round_trip(site: &Site, file: &Path) -> Result<()> {
    let mut objects: Vec<Value> = serde_saphyr::from_multiple(&fs::read_to_string(file)?)?;
    objects.retain(|object| text(&object["apiVersion"]).starts_with("flagger.app/"));
    ensure!(!objects.is_empty(), "it holds none of Flagger's objects");
    for mut object in objects {
        object["metadata"]["namespace"] = site.name.as_str().into();
        let kind = Kind(text(&object["apiVersion"]), text(&object["kind"]));
        let name = text(&object["metadata"]["name"]);
        site.api.apply(&object).await?;
        let stored = site.api.get(kind, name).await?;
        site.api.delete(kind, name).await?;
        keeps(&stored, &object, name)?;
    }
    Ok(())
}

/// The server may add fields, but must keep every one that was written.
fn keeps(stored: &Value, written: &Value, path: &str) -> Result<()> {
    match (stored, written) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().try_for_each(|(key, value)| keeps(&stored[key], value, &format!("{path}.{key}")))
        }
        (Value::Array(kept), Value::Array(items)) if kept.len() == items.len() => {
            kept.iter().zip(items).try_for_each(|(kept, item)| keeps(kept, item, path))
        }
        (Value::Number(kept), Value::Number(number)) if kept.as_f64() == number.as_f64() => Ok(()),
        _ => {
            ensure!(stored == written, "{path} was written as {written} and read as {stored}");
            Ok(())
        }
    }
}
