//! What a hook is sent.

use std::collections::BTreeMap;

use serde_json::json;
use serin_api::{Revision, resources::Phase};
use sha2::{Digest, Sha256};

/// The characters of Flagger's checksums, which receivers may have come to expect.
const ALPHABET: &[u8; 10] = b"456789bcdf";
const CHECKSUM_CHARS: usize = 10;

/// The release that a hook is called about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    /// The Canary's name.
    pub name: String,
    /// The Canary's namespace.
    pub namespace: String,
    /// The phase to report.
    pub phase: Phase,
    /// The revision that is being released, from which the `checksum` is derived.
    pub revision: Option<Revision>,
}

impl Payload {
    pub(super) fn json(&self, metadata: &BTreeMap<String, String>) -> String {
        let mut body =
            json!({"name": self.name, "namespace": self.namespace, "phase": self.phase, "checksum": self.checksum()});
        if !metadata.is_empty() {
            body["metadata"] = json!(metadata);
        }
        body.to_string()
    }

    /// Receivers keep approvals under this, so an upgrade must not change it.
    fn checksum(&self) -> String {
        let digest = Sha256::digest(self.revision.as_ref().map_or("", Revision::as_str));
        let character = |byte: &u8| char::from(ALPHABET[usize::from(*byte) % ALPHABET.len()]);
        digest.iter().take(CHECKSUM_CHARS).map(character).collect()
    }
}
