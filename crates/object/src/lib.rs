//! Kubernetes objects as JSON, and their kinds. There is no I/O here, so the pure crates can share it with the runtime.

mod json;
mod kind;

pub use self::{
    json::{apply_patch, go_json, items, items_mut, merge_patch, without_nulls},
    kind::Kind,
};
