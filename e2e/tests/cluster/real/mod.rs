//! serin beside other projects' programs. Each test is skipped unless it is given its program's path.

mod argocd;
mod flux;
mod istiod;
mod keda;
mod manifests;
mod nginx;
mod skipper;

use crate::runner::Test;

pub fn table() -> impl Iterator<Item = Test> {
    let tests = std::iter::empty()
        .chain(argocd::table())
        .chain(flux::table())
        .chain(istiod::table())
        .chain(keda::table())
        .chain(nginx::table())
        .chain(skipper::table());
    tests.map(|test| test.within("real"))
}
