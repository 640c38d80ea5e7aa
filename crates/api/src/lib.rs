//! Resource types, their validation, and the vocabulary that serin's crates share.
