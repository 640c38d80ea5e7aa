//! A row for each object of a kind, kept current by one watch however many pages are open.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use futures::StreamExt;
use kube::runtime::watcher::{self, Event};
use serde_json::{Value, json};
use serin_api::{Kind, crd};

use crate::{
    cluster::{Cluster, name_of, text},
    error::{Error, Result},
};

const RETRY_DELAY: std::time::Duration = std::time::Duration::from_secs(5);

type Key = (String, String);

pub struct Store<Row> {
    /// `None` if the kind is forbidden or not installed, so that there is nothing to watch.
    kind: Option<Kind>,
    labels: String,
    row: fn(Value) -> Row,
    contents: Mutex<Contents<Row>>,
}

struct Contents<Row> {
    rows: BTreeMap<Key, Row>,
    /// Why they may be out of date.
    problem: Option<String>,
}

impl<Row: Clone> Store<Row> {
    /// Lists before watching, so that the command fails if Canaries are forbidden or not installed. Any other such kind
    /// is left out.
    pub async fn read(cluster: &Cluster, kind: Kind, labels: &str, row: fn(Value) -> Row) -> Result<Self> {
        let listed = match cluster.list(kind, labels).await {
            Err(Error::Forbidden(_) | Error::Missing(_)) if kind != crd::CANARY => None,
            listed => Some(listed?),
        };
        let kind = listed.is_some().then_some(kind);
        let rows = listed
            .into_iter()
            .flatten()
            .map(|json| (key(&json), row(json)))
            .collect();
        Ok(Self {
            kind,
            labels: labels.into(),
            row,
            contents: Mutex::new(Contents { rows, problem: None }),
        })
    }

    pub fn rows(&self) -> Vec<Row> {
        self.contents().rows.values().cloned().collect()
    }

    pub fn problem(&self) -> Option<String> {
        self.contents().problem.clone()
    }

    pub async fn keep_current(&self, cluster: &Cluster) {
        let Some(kind) = self.kind else { return };
        let entry = |json: Value| [(key(&json), (self.row)(json))];
        loop {
            let events = watcher::watcher(
                cluster.dynamic_api(kind),
                watcher::Config::default().labels(&self.labels),
            );
            let mut events = std::pin::pin!(events);
            let mut listed = BTreeMap::new();
            // A watch that recovers sends no event, so after an error only a new list shows that all is well.
            let error = loop {
                match events.next().await {
                    Some(Ok(Event::Init)) => listed.clear(),
                    Some(Ok(Event::InitApply(object))) => listed.extend(entry(json!(object))),
                    Some(Ok(Event::InitDone)) => {
                        *self.contents() = Contents {
                            rows: std::mem::take(&mut listed),
                            problem: None,
                        }
                    }
                    Some(Ok(Event::Apply(object))) => self.contents().rows.extend(entry(json!(object))),
                    Some(Ok(Event::Delete(object))) => drop(self.contents().rows.remove(&key(&json!(object)))),
                    Some(Err(error)) => break error.to_string(),
                    None => return,
                }
            };
            self.contents().problem = Some(error);
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }

    fn contents(&self) -> MutexGuard<'_, Contents<Row>> {
        self.contents.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn key(json: &Value) -> Key {
    (text(&json["metadata"]["namespace"]).into(), name_of(json).into())
}
