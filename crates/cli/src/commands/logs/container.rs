//! One container's log, line by line.

use std::pin::pin;

use futures::{AsyncBufReadExt, AsyncReadExt};
use jiff::Timestamp;
use kube::api::LogParams;
use serde::Serialize;
use serde_json::Value;
use serin_api::{Side, items};

use crate::{
    cluster::{Cluster, name_of, text},
    error::{Error, Result},
    output::{self, Format},
};

/// A longer line is printed in parts, so that memory stays bounded.
const MAX_LINE_BYTES: u64 = 1 << 20;

const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";

/// A container between two restarts. Each restart begins a new log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Container {
    pub pod: String,
    /// A StatefulSet's new pod has the old one's name.
    pod_uid: String,
    name: String,
    restarts: u64,
    side: Side,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Activity {
    NotStarted,
    Running,
    Ended,
}

#[derive(Serialize)]
struct Line<'a> {
    side: &'a str,
    pod: &'a str,
    container: &'a str,
    line: &'a str,
}

impl Container {
    /// The `wanted` container of `pod`, or else the one that kubectl would choose.
    pub fn of(pod: &Value, side: Side, wanted: Option<&str>) -> Result<(Self, Activity)> {
        let listed = |part: &str, lists: [&str; 3]| Vec::from_iter(lists.iter().flat_map(|it| items(&pod[part][it])));
        let containers = listed("spec", ["containers", "initContainers", "ephemeralContainers"]);
        let names = Vec::from_iter(containers.iter().map(|it| text(&it["name"])));
        let default = pod["metadata"]["annotations"][DEFAULT_CONTAINER]
            .as_str()
            .filter(|name| names.contains(name));
        let name = wanted.or(default).or(names.first().copied()).unwrap_or_default();
        if !names.contains(&name) {
            return Err(Error::Missing(format!(
                "{} has no container {name}, only {}",
                name_of(pod),
                names.join(", ")
            )));
        }
        let statuses = listed(
            "status",
            [
                "containerStatuses",
                "initContainerStatuses",
                "ephemeralContainerStatuses",
            ],
        );
        let status = statuses
            .into_iter()
            .find(|it| it["name"] == name)
            .unwrap_or(&Value::Null);
        let activity = if status["state"]["running"].is_object() {
            Activity::Running
        } else if status["state"]["terminated"].is_object() || status["lastState"]["terminated"].is_object() {
            Activity::Ended
        } else {
            Activity::NotStarted
        };
        let container = Self {
            pod: name_of(pod).to_owned(),
            pod_uid: text(&pod["metadata"]["uid"]).to_owned(),
            name: name.to_owned(),
            restarts: status["restartCount"].as_u64().unwrap_or_default(),
            side,
        };
        Ok((container, activity))
    }

    /// Prints its log until that ends, and leaves `params` asking for what has yet to be printed.
    pub async fn print(&self, cluster: &Cluster, params: &mut LogParams, format: Option<Format>) -> Result<()> {
        params.container = Some(self.name.clone());
        let mut log = pin!(cluster.log(&self.pod, params).await?);
        loop {
            let mut line = Vec::new();
            let mut part = log.as_mut().take(MAX_LINE_BYTES);
            let read = part.read_until(b'\n', &mut line);
            let read = if params.follow {
                read.await
            } else {
                tokio::time::timeout(cluster.timeout, read)
                    .await
                    .unwrap_or_else(|late| Err(late.into()))
            };
            if read.map_err(|error| Error::Unavailable(format!("its log broke off: {error}")))? == 0 {
                return Ok(());
            }
            output::print(&self.formatted(String::from_utf8_lossy(&line).trim_end_matches(['\r', '\n']), format)?)?;
            params.tail_lines = None;
            params.since_time = Some(Timestamp::now());
        }
    }

    fn formatted(&self, line: &str, format: Option<Format>) -> Result<String> {
        let entry = Line {
            side: super::name(self.side),
            pod: &self.pod,
            container: &self.name,
            line,
        };
        let formatted = match format {
            None => Ok(format!("[{} {}] {}\n", entry.side, self.pod, printable(line))),
            Some(Format::Json) => serde_json::to_string(&entry)
                .map(|it| it + "\n")
                .map_err(|it| it.to_string()),
            Some(Format::Yaml) => serde_saphyr::to_string(&entry)
                .map(|it| format!("---\n{it}"))
                .map_err(|it| it.to_string()),
        };
        formatted.map_err(Error::Failed)
    }
}

/// Removes control codes, by which a line could move the cursor and so look like another pod's.
fn printable(line: &str) -> String {
    anstream::adapter::strip_str(line)
        .to_string()
        .replace(|it: char| it.is_control() && it != '\t', " ")
}
