//! What a split by pods remembers of a run. This is part of a stored format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RunState {
    /// The size that the primary has or was asked for. Any pods above this were added by someone else.
    #[serde(default, rename = "kept", skip_serializing_if = "Option::is_none")]
    pub(super) requested_primary_size: Option<u32>,
}

impl RunState {
    /// Whether the run may have asked the primary for another size.
    pub fn has_resized_primary(&self) -> bool {
        self.requested_primary_size.is_some()
    }
}
