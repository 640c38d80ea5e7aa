//! Taking a Canary over from Flagger. Nothing here does any I/O: the operator's `reconcile::takeover` has that.
//!
//! Flagger's hashes depend on its Go types and cannot be checked. So what a primary runs is worked out from the primary,
//! and whether a target has been edited from timestamps. [`FlaggerImport`] turns that into a state to go on from, and
//! an [`Inheritance`] is all that is remembered afterwards.

mod config;
mod edits;
mod import;
mod inheritance;
mod status;

pub use self::{
    config::{checksum, source_of, with_sources},
    edits::{edited_since, promoted_at},
    import::FlaggerImport,
    inheritance::{FlaggerRevision, Inheritance},
    status::{flaggers_hash, is_in_run, last_read_by_flagger},
};
