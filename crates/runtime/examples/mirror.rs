//! A whole controller on this crate. It copies one ConfigMap's data into each ConfigMap that is labelled
//! `mirror-of=<its name>`.
//!
//! ```sh
//! cargo run -p serin-runtime --example mirror -- NAMESPACE
//! ```

use std::{error::Error, future::pending, sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::{Value, json};
use serin_object::{Kind, merge_patch};
use serin_runtime::{
    ApiServer, Call, Connection, Handle, Name, Permit, RateLimiter, Scope,
    cache::{Cache, Change, Dependency, Indexer, State},
    watch,
    work_queue::{self, Heartbeat, Reconcile, Retention, Waker},
};

/// All that is kept of a ConfigMap. A change to anything else wakes nobody.
#[derive(PartialEq)]
struct ConfigMap {
    mirror_of: Option<String>,
    data: Value,
}

struct ConfigMaps;

impl Indexer for ConfigMaps {
    type Key = Name;
    type View = ConfigMap;
    type Derived = ();

    fn view(&self, _: Kind, object: &Value) -> ConfigMap {
        let mirror_of = object["metadata"]["labels"]["mirror-of"].as_str().map(str::to_owned);
        ConfigMap {
            mirror_of,
            data: object["data"].clone(),
        }
    }

    /// Only a mirror's first reconciliation needs this. After that, whatever it read wakes it.
    fn changed(state: &mut State<Self>, change: Change<'_, ConfigMap>) {
        if change.after.is_some_and(|it| it.mirror_of.is_some()) {
            state.waker.now(change.name.clone());
        }
    }
}

struct Mirrors {
    handle: Arc<Handle<ConfigMaps>>,
    waker: Waker<Name>,
}

impl Reconcile for Mirrors {
    type Key = Name;
    /// What the last reconciliation read.
    type State = Vec<Dependency>;

    async fn reconcile(&self, name: &Name, read: &mut Vec<Dependency>, permit: &Permit) -> Retention {
        let address = name.at(Kind::CONFIG_MAP);
        let mut reader = self.handle.cache.reader(name.clone(), read);
        // An error means that the list has yet to end, and its end wakes this key.
        let Ok(mirror) = reader.get(&address) else {
            return Retention::Keep;
        };
        let Some((mirror, source)) = mirror.as_ref().and_then(|it| Some((it, it.view.mirror_of.as_ref()?))) else {
            // A new reader forgets what the last one read.
            self.handle.cache.reader(name.clone(), read);
            return Retention::Drop;
        };
        let Ok(Some(source)) = reader.get(&name.sibling(Kind::CONFIG_MAP, source)) else {
            return Retention::Keep;
        };
        let Some(data) = merge_patch(&mirror.view.data, &source.view.data) else {
            return Retention::Keep;
        };

        let patch = Call::guarded_patch(&address, mirror.version.as_str(), json!({"data": data}));
        match self.handle.api(permit).write(&address, patch).await {
            Ok(_) => println!("{address} is up to date"),
            Err(error) => {
                println!("{address} will be tried again: {error}");
                self.waker.after(name.clone(), Duration::from_secs(1));
            }
        }
        Retention::Keep
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let namespace = std::env::args().nth(1).ok_or("name a namespace")?;
    let connect = || async { kube::Client::try_default().await.map_err(|error| error.to_string()) }.boxed();
    let server = ApiServer::new(Connection::new(connect().await?, Box::new(connect)), "mirror");

    let (waker, wakes) = Waker::new();
    let (cache, needs) = Cache::new(
        ConfigMaps,
        (),
        Scope {
            namespaces: [namespace].into(),
        },
        waker.clone(),
    );
    cache.watch(Kind::CONFIG_MAP);
    let handle = Arc::new(Handle {
        cluster: Box::new(server.clone()),
        cache: Arc::new(cache),
        rate_limiter: RateLimiter::new(None),
        lease: None,
        observer: Arc::new(()),
    });

    let (mirrors, heartbeat) = (
        Mirrors {
            handle: handle.clone(),
            waker,
        },
        Heartbeat::default(),
    );
    tokio::select! {
        ended = watch::serve(server, handle.clone(), watch::Config::default(), needs.watches) => Err(ended.into()),
        () = work_queue::run(mirrors, &handle.rate_limiter, &heartbeat, wakes, pending()) => Ok(()),
    }
}
