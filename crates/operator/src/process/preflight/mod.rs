//! Checking at start-up that the cluster has what the operator needs, and saying how to add what is missing.

mod permissions;

use std::time::Duration;

use serin_api::{
    Kind,
    crd::{self, MissingFields},
};
use serin_runtime::{ApiError, ApiServer, Call, Cluster, ErrorClass, Permit, Priority, RateLimiter, WatchKey};

use super::flags::Flags;
use crate::cache::ALWAYS_WATCHED;

/// How long a start waits for the list calls that test its access. A rollback may be waiting.
const LIST_WAIT: Duration = Duration::from_secs(2);

/// The API server publishes a schema about a second after it has taken it.
const SCHEMA_WAITS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(2)];

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the {} CRD is not registered ({}); run `{}`", .0.name, .0.resource(), crd::APPLY)]
    MissingCrd(Kind),
    #[error("{0}; run `{apply}`", apply = crd::APPLY)]
    OutdatedCrd(MissingFields),
    #[error("serin cannot work: {0}")]
    Forbidden(String),
    #[error("cannot list {} at {url}: {api_error}", kind.resource())]
    Unusable {
        kind: Kind,
        url: String,
        api_error: ApiError,
    },
}

/// Fails on what no release can do without, and warns of what only some need.
pub(super) async fn check(
    server: &ApiServer,
    url: &str,
    flags: &Flags,
    rate_limiter: &RateLimiter,
) -> Result<(), Error> {
    let listed = lists(server, url, flags, rate_limiter).await;
    // If a list is forbidden, check the permissions, so that one error names all that are missing.
    let checks_permissions = match &listed {
        Ok(()) => true,
        Err(Error::Unusable { api_error, .. }) => api_error.class == ErrorClass::Blocked,
        Err(_) => false,
    };
    if checks_permissions {
        permissions::check(server, flags, rate_limiter)
            .await
            .map_err(Error::Forbidden)?;
    }
    listed?;
    schemas(server).await
}

/// A list that is slow, or fails in a way that may pass, is left to its watch. The API server counts as unreachable
/// only if all of them fail.
async fn lists(server: &ApiServer, url: &str, flags: &Flags, rate_limiter: &RateLimiter) -> Result<(), Error> {
    let scope = flags.scope();
    let kinds = ALWAYS_WATCHED
        .into_iter()
        .chain([crd::METRIC_TEMPLATE, crd::ALERT_PROVIDER]);
    let try_list = async |WatchKey { kind, namespace }| {
        Permit::waiting(Priority::Underway).acquire(rate_limiter).await;
        let list = server.call(Call::List {
            kind,
            namespace,
            labels: String::new(),
            limit: 1,
        });
        Some((kind, tokio::time::timeout(LIST_WAIT, list).await.ok()?.err()?))
    };
    let errors = futures::future::join_all(kinds.flat_map(|kind| scope.watch_keys(kind)).map(try_list)).await;
    let have_all_failed = errors.iter().all(Option::is_some);
    let mut errors = errors.into_iter().flatten();
    match errors.find(|(_, api_error)| have_all_failed || api_error.class != ErrorClass::Retriable) {
        None => Ok(()),
        Some((kind, api_error)) if api_error == ApiError::not_served(kind) => Err(Error::MissingCrd(kind)),
        Some((kind, api_error)) => Err(Error::Unusable {
            kind,
            url: url.to_owned(),
            api_error,
        }),
    }
}

/// Fails if an installed CRD would prune fields of our status. A missing field of the spec is only a warning, since
/// exiting would stop every release.
pub(super) async fn schemas(server: &ApiServer) -> Result<(), Error> {
    for kind in MissingFields::GROUPS {
        schemas_of_group(server, kind).await?;
    }
    Ok(())
}

async fn schemas_of_group(server: &ApiServer, kind: Kind) -> Result<(), Error> {
    let read_gaps = async || {
        server
            .schemas(kind)
            .await
            .map(|served| MissingFields::in_served(kind, &served))
    };
    let mut found = read_gaps().await;
    for wait in SCHEMA_WAITS {
        if found != Ok(None) {
            tokio::time::sleep(wait).await;
            found = read_gaps().await;
        }
    }
    match found {
        Ok(Some(gaps)) if gaps.affects_status() => return Err(Error::OutdatedCrd(gaps)),
        Ok(Some(gaps)) => tracing::warn!("{}", Error::OutdatedCrd(gaps)),
        Ok(None) => {}
        Err(api_error) => tracing::warn!("the CRDs were not checked, since their schemas cannot be read: {api_error}"),
    }
    Ok(())
}
