//! The chart's package, and the checksums of a release.

use std::{fs, path::Path};

use anyhow::{Result, ensure};

use crate::{
    VERSION,
    archive::{self, Files, gzip, sha256},
    read,
};

pub const CHECKSUMS: &str = "SHA256SUMS";

/// What `helm package` would make, without the need for Helm.
pub fn chart(folder: &Path) -> Result<Vec<u8>> {
    let description = String::from_utf8(read(folder.join("Chart.yaml"))?)?;
    for key in ["version", "appVersion"] {
        let value = description
            .lines()
            .find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        let value = value.map(|value| value.trim().trim_matches(['"', '\'']));
        ensure!(
            value == Some(VERSION),
            "{key} in Chart.yaml must be {VERSION}, as in Cargo.toml"
        );
    }
    let mut files = Files::default();
    files.folder("serin", folder)?;
    gzip(&files.tar()?)
}

/// In the format of `sha256sum`.
pub fn checksums(folder: &Path) -> Result<String> {
    let mut paths = fs::read_dir(folder)?
        .map(|entry| Ok(entry?.path()))
        .collect::<Result<Vec<_>>>()?;
    paths.retain(|path| path.is_file() && !path.ends_with(CHECKSUMS));
    paths.sort();
    paths
        .iter()
        .map(|path| Ok(format!("{}  {}\n", sha256(&read(path)?), archive::name(path)?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::archive::tests::{gunzip, unpack};

    #[test]
    fn the_chart_has_the_workspaces_version_and_packs_with_no_link() {
        let files = unpack(&gunzip(&chart(Path::new("../../config/chart")).unwrap()));
        let crd = read("../../config/crd/canaries.yaml").unwrap();
        assert!(files.contains_key("serin/Chart.yaml") && files.values().any(|(_, content)| *content == crd));
    }

    #[test]
    fn a_chart_of_another_version_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(
            folder.path().join("Chart.yaml"),
            format!("version: {VERSION}\nappVersion: \"0.0.0\"\n"),
        )
        .unwrap();
        assert!(chart(folder.path()).unwrap_err().to_string().starts_with("appVersion"));
    }

    #[test]
    fn checksums_leave_out_their_own_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("a.tgz"), "abc").unwrap();
        fs::write(folder.path().join(CHECKSUMS), "old").unwrap();
        let expected = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad  a.tgz\n";
        assert_eq!(checksums(folder.path()).unwrap(), expected);
    }
}
