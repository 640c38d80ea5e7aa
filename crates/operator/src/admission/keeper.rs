//! Keeping the webhook's certificate current.

use std::{path::Path, time::Duration};

use futures::{StreamExt, stream};
use jiff::{civil::Date, tz::Offset};
use serde_json::{Value, json};
use serin_api::{Kind, items, merge_patch};
use serin_runtime::{Address, ApiError, ApiServer, Call, Clock, Cluster, ErrorClass, Name, Version, or_null};
use tokio::time::{sleep, timeout};

use super::{Identity, certificates::Certificates};

/// How often to check whether a renewal is due, which takes no API call.
const RENEWAL_CHECK: Duration = Duration::from_secs(3600);

const RETRY: Duration = Duration::from_secs(5);

/// A kubelet takes up to a minute to bring a mounted Secret up to date, so polling faster would gain nothing.
const FOLDER_POLL: Duration = Duration::from_secs(2);

/// Serves what is in `folder`. While that cannot be used, the last good certificate stays.
pub(super) async fn serve_from_folder(folder: &Path, identity: &Identity) {
    let mut error_log = ErrorLog::default();
    let mut served: Option<(Vec<u8>, Vec<u8>)> = None;
    loop {
        // A mounted Secret is in memory, so reading it blocks nothing.
        let read = |name| std::fs::read(folder.join(name)).map_err(|error| format!("{name}: {error}"));
        let loaded = read("tls.crt").and_then(|chain| {
            let files = (chain, read("tls.key")?);
            if served.as_ref() != Some(&files) {
                identity.set(&files.0, &files.1)?;
                served = Some(files);
            }
            Ok(())
        });
        error_log.note(loaded.map_err(|error| format!("{} (--webhook-cert-dir): {error}", folder.display())));
        sleep(FOLDER_POLL).await;
    }
}

/// Issues and renews certificates in the Secret `name`, and puts them in the `caBundle` of the two webhook
/// configurations (the registrations) called `name`.
///
/// Every replica does so, leader or not. Each write names the version that it read, so one succeeds and the other
/// replicas read what it wrote.
pub(super) async fn issue(server: &ApiServer, clock: &Clock, name: &str, identity: &Identity) {
    let own = Name::new(server.own_namespace(), name);
    let issuer = SelfIssuer {
        server,
        host: format!("{name}.{}.svc", own.namespace),
        secret: own.at(Kind::SECRET),
        registrations: [Kind::VALIDATING_WEBHOOKS, Kind::MUTATING_WEBHOOKS].map(|kind| own.sibling(kind, name)),
    };
    let watched = issuer.registrations.iter().chain([&issuer.secret]);
    let mut changes = stream::select_all(watched.map(|address| Box::pin(server.changes(address))));
    let mut error_log = ErrorLog::default();
    let today = || Offset::UTC.to_datetime(clock.now()).date();
    loop {
        let stored = match issuer.sync(today(), identity).await {
            Ok(stored) => stored,
            Err(api_error) => {
                if api_error.class != ErrorClass::Conflict {
                    error_log.note(Err(api_error.message));
                }
                let _ = timeout(RETRY, changes.next()).await;
                continue;
            }
        };
        error_log.note(Ok(()));
        let began = today();
        let is_due = |day| stored.current(day) != stored.current(began) || stored.is_due(day);
        while timeout(RENEWAL_CHECK, changes.next()).await.is_err() && !is_due(today()) {}
    }
}

struct SelfIssuer<'a> {
    server: &'a ApiServer,
    host: String,
    secret: Address,
    registrations: [Address; 2],
}

impl SelfIssuer<'_> {
    /// Renews the stored certificates if that is due, serves the current one, and has the registrations trust them all.
    async fn sync(&self, today: Date, identity: &Identity) -> Result<Certificates, ApiError> {
        let secret = self.get(&self.secret).await?;
        let stored = Certificates::read(&secret, &self.host);
        let wanted = stored
            .renewed(today, &self.host)
            .map_err(|error| ApiError::retriable(error.to_string()))?;
        if wanted != stored {
            self.store(&secret, &wanted).await?;
            tracing::info!("renewed the admission webhook's certificates in {}", self.secret);
        }
        if let Some(pair) = wanted.current(today) {
            identity
                .set(&pair.certificate, &pair.key)
                .map_err(ApiError::retriable)?;
        }
        for registration in &self.registrations {
            self.trust(registration, wanted.bundle()).await?;
        }
        Ok(wanted)
    }

    async fn store(&self, secret: &Value, certificates: &Certificates) -> Result<Value, ApiError> {
        let wanted = json!({"data": certificates.data()});
        let call = if secret.is_null() {
            let metadata = json!({"name": self.secret.name.name});
            Call::Create(
                self.secret.clone(),
                json!({"kind": "Secret", "metadata": metadata, "data": wanted["data"]}),
            )
        } else {
            let patch = merge_patch(&json!({"data": secret["data"]}), &wanted).unwrap_or(wanted);
            Call::guarded_patch(&self.secret, Version::of(secret).as_str(), patch)
        };
        self.server.call(call).await
    }

    /// Sets the `caBundle` of each webhook in a registration. An absent one is skipped, and its watch reports its
    /// creation.
    async fn trust(&self, address: &Address, bundle: Value) -> Result<(), ApiError> {
        let registration = self.get(address).await?;
        let mut webhooks = Vec::from_iter(items(&registration["webhooks"]).cloned());
        if webhooks
            .iter()
            .all(|webhook| webhook["clientConfig"]["caBundle"] == bundle)
        {
            return Ok(());
        }
        webhooks
            .iter_mut()
            .for_each(|webhook| webhook["clientConfig"]["caBundle"] = bundle.clone());
        let (version, patch) = (Version::of(&registration), json!({"webhooks": webhooks}));
        self.server
            .call(Call::guarded_patch(address, version.as_str(), patch))
            .await?;
        tracing::info!("set the caBundle of {address} to the certificates in {}", self.secret);
        Ok(())
    }

    async fn get(&self, address: &Address) -> Result<Value, ApiError> {
        or_null(self.server.call(Call::Get(address.clone())).await)
    }
}

/// Logs an error unless it is the same as the last.
#[derive(Default)]
struct ErrorLog(Option<String>);

impl ErrorLog {
    fn note(&mut self, outcome: Result<(), String>) {
        let error = outcome.err();
        if let Some(message) = &error
            && error != self.0
        {
            tracing::warn!("the admission webhook's certificate cannot be kept current: {message}");
        }
        self.0 = error;
    }
}
