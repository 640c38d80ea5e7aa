//! Other projects' programs, to run beside serin. They are built elsewhere, and named by environment variables.

pub mod argocd;
pub mod flux;
pub mod istiod;
pub mod keda;
pub mod nginx;
pub mod skipper;
