//! Operations and predicates that the lifecycle and the strategies are built from. None knows which strategy calls it.

pub(crate) mod deletion;
pub(crate) mod history;
pub(crate) mod pods;
pub(crate) mod runs;
pub(crate) mod sizing;
pub(crate) mod traffic;
