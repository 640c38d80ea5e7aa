//! Archives that depend only on their files' names and contents.

use std::{collections::BTreeMap, fs, io::Write, path::Path};

use anyhow::{Context, Result};
use flate2::{Compression, write::GzEncoder};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

/// The start of 2000. GNU tar warns of a time of zero.
const MODIFIED: u64 = 946_684_800;

/// Entries by path, which puts a folder before what it holds. Root owns them, and everyone may read them.
#[derive(Default)]
pub struct Files(BTreeMap<String, Entry>);

enum Entry {
    Folder,
    File(Vec<u8>),
    Program(Vec<u8>),
}

impl Files {
    pub fn file(&mut self, path: &str, content: impl Into<Vec<u8>>) {
        self.add(path, Entry::File(content.into()));
    }

    pub fn program(&mut self, path: &str, content: Vec<u8>) {
        self.add(path, Entry::Program(content));
    }

    /// Copies in the files under `source`, except hidden ones. Links are followed, as Helm follows them.
    pub fn folder(&mut self, path: &str, source: &Path) -> Result<()> {
        for entry in fs::read_dir(source).with_context(|| format!("listing {}", source.display()))? {
            let source = entry?.path();
            match name(&source)? {
                hidden if hidden.starts_with('.') => {}
                name if source.is_dir() => self.folder(&format!("{path}/{name}"), &source)?,
                name => self.file(&format!("{path}/{name}"), crate::read(&source)?),
            }
        }
        Ok(())
    }

    fn add(&mut self, path: &str, entry: Entry) {
        self.0.extend(
            path.match_indices('/')
                .map(|(at, _)| (path[..=at].to_owned(), Entry::Folder)),
        );
        self.0.insert(path.into(), entry);
    }

    pub fn tar(&self) -> Result<Vec<u8>> {
        let mut builder = Builder::new(Vec::new());
        for (path, entry) in &self.0 {
            let (kind, mode, content): (_, _, &[u8]) = match entry {
                Entry::Folder => (EntryType::Directory, 0o755, &[]),
                Entry::File(content) => (EntryType::Regular, 0o644, content),
                Entry::Program(content) => (EntryType::Regular, 0o755, content),
            };
            let mut header = Header::new_ustar();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(MODIFIED);
            header.set_size(content.len() as u64);
            builder
                .append_data(&mut header, path, content)
                .with_context(|| format!("packing {path}"))?;
        }
        Ok(builder.into_inner()?)
    }
}

pub fn gzip(content: &[u8]) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content)?;
    Ok(encoder.finish()?)
}

pub fn sha256(content: &[u8]) -> String {
    format!("{:x}", Sha256::digest(content))
}

/// The last part of a path.
pub fn name(path: &Path) -> Result<&str> {
    path.file_name()
        .and_then(|name| name.to_str())
        .with_context(|| format!("{path:?} has no name in UTF-8"))
}

#[cfg(test)]
pub mod tests {
    use std::io::Read;

    use flate2::read::GzDecoder;

    use super::*;

    /// Each entry's mode and content.
    pub fn unpack(tar: &[u8]) -> BTreeMap<String, (u32, Vec<u8>)> {
        let mut archive = tar::Archive::new(tar);
        let entries = archive.entries().unwrap().map(|entry| {
            let (mut entry, mut content) = (entry.unwrap(), Vec::new());
            entry.read_to_end(&mut content).unwrap();
            (
                entry.path().unwrap().display().to_string(),
                (entry.header().mode().unwrap(), content),
            )
        });
        entries.collect()
    }

    pub fn gunzip(packed: &[u8]) -> Vec<u8> {
        let mut content = Vec::new();
        GzDecoder::new(packed).read_to_end(&mut content).unwrap();
        content
    }

    #[test]
    fn the_age_mode_and_order_of_files_leave_no_trace() {
        use std::{os::unix::fs::PermissionsExt, time::UNIX_EPOCH};

        let pack = |names: [&str; 2], mode, age| {
            let folder = tempfile::tempdir().unwrap();
            for name in names {
                let mut file = fs::File::create(folder.path().join(name)).unwrap();
                file.write_all(name.as_bytes()).unwrap();
                file.set_permissions(fs::Permissions::from_mode(mode)).unwrap();
                file.set_modified(UNIX_EPOCH + std::time::Duration::from_secs(age))
                    .unwrap();
            }
            let mut files = Files::default();
            files.folder("top", folder.path()).unwrap();
            gzip(&files.tar().unwrap()).unwrap()
        };
        let packed = pack(["a", "b"], 0o600, 1);
        assert_eq!(packed, pack(["b", "a"], 0o775, 2));
        assert_eq!(packed[4..8], [0; 4], "gzip's own time stamp");
        assert_eq!(
            Vec::from_iter(unpack(&gunzip(&packed)).keys()),
            ["top/", "top/a", "top/b"]
        );
    }
}
