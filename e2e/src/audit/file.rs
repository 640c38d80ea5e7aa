//! The audit log's file, read as it grows.

use std::{
    fs::File,
    io::{BufRead, BufReader},
};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::sandbox::scratch;

/// Its name in the scratch folder.
pub const FILE_NAME: &str = "audit.log";

/// The part of the log that has yet to be read.
pub struct Entries {
    file: BufReader<File>,
    line: Vec<u8>,
}

impl Entries {
    /// Begins at the first entry.
    pub fn open() -> Result<Self> {
        // The server may not have logged anything yet.
        let mut options = File::options();
        let file = options.create(true).append(true).read(true).open(scratch(FILE_NAME))?;
        Ok(Self {
            file: BufReader::new(file),
            line: Vec::new(),
        })
    }

    /// The next entry in the order answered, if the server has written one.
    pub fn read(&mut self) -> Result<Option<Entry>> {
        self.file.read_until(b'\n', &mut self.line)?;
        // A line that is still being written stays in the buffer until next time.
        if !self.line.ends_with(b"\n") {
            return Ok(None);
        }
        let entry = serde_json::from_slice(&self.line).context("reading the audit log");
        self.line.clear();
        entry.map(Some)
    }
}

/// One line of the log.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    /// When the server received the call.
    pub request_received_timestamp: Timestamp,
    /// A watch is logged at `ResponseStarted`, and again when it ends.
    pub stage: String,
    /// `get`, `watch`, `patch` and so on.
    pub verb: String,
    /// Its path and query.
    #[serde(rename = "requestURI")]
    pub uri: String,
    /// What it addressed.
    #[serde(default)]
    pub object_ref: Reference,
    /// The request's body, if the audit policy records it.
    #[serde(default)]
    pub request_object: Value,
    /// The same for the reply's.
    #[serde(default)]
    pub response_object: Value,
    #[serde(default)]
    response_status: Reply,
    #[serde(default)]
    user: User,
}

/// What a call addressed. A field that does not apply is empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
#[expect(missing_docs, reason = "each is its own description")]
pub struct Reference {
    pub api_group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Reply {
    code: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct User {
    username: String,
}

impl Entry {
    /// The HTTP status of the reply.
    pub fn code(&self) -> u64 {
        self.response_status.code
    }

    /// Who made the call. Of a ServiceAccount, this is only the name.
    pub fn user(&self) -> &str {
        self.user.username.rsplit(':').next().unwrap_or_default()
    }
}
