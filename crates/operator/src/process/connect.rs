//! Finding the API server.

use std::{path::PathBuf, time::Duration};

use futures::{FutureExt, TryFutureExt};
use http::Uri;
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};
use serin_runtime::{ApiServer, Connection};

use super::flags::{Flags, Optional};
use crate::metric_apis::MetricApis;

/// Ends a reply that stops halfway. It is longer than any watch or call may take.
const READ_TIMEOUT: Duration = Duration::from_secs(90);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot use {} (--{flag}): {}", path.display(), first_line(source))]
    Kubeconfig {
        flag: &'static str,
        path: PathBuf,
        source: KubeconfigError,
    },
    #[error("found no cluster: pass --kubeconfig, set KUBECONFIG, or run in a pod; {}", first_line(.0))]
    NoCluster(#[from] kube::config::InferConfigError),
    #[error("cannot use the cluster's credentials: {0}")]
    Client(#[from] kube::Error),
    #[error("cannot make a client: {0}")]
    Interrupted(#[from] tokio::task::JoinError),
    #[error("the kubeconfig now names another cluster, {0}; restart serin to use that")]
    OtherCluster(Uri),
}

/// The rest of a YAML error quotes the file, credentials and all.
fn first_line(error: &impl ToString) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}

/// Where a cluster's address and credentials are read.
#[derive(Clone)]
enum Source {
    Kubeconfig {
        flag: &'static str,
        path: PathBuf,
    },
    /// `KUBECONFIG`, the home directory, or the pod.
    Environment,
}

/// The clients, and the address that they talk to.
pub(super) async fn client(flags: &Flags) -> Result<(ApiServer, MetricApis, String), Error> {
    let source = flags
        .kubeconfig()
        .map_or(Source::Environment, |path| Source::Kubeconfig {
            flag: "kubeconfig",
            path,
        });
    let config = source.read().await?;
    let own_url = config.cluster_url.clone();
    let url = match &flags.master {
        Some(Optional(Some(url))) => url.clone(),
        _ => own_url.clone(),
    };
    let local = source.connect(config.clone(), url.clone()).await?;
    let others = MetricApis {
        client: local.client().clone(),
        config: with_client_settings(config, url.clone()),
    };
    let server = ApiServer::new(local, serin_api::hold::FIELD_MANAGER);
    let Some(path) = flags.mesh_kubeconfig() else {
        return Ok((server, others, url.to_string()));
    };
    let source = Source::Kubeconfig {
        flag: "kubeconfig-service-mesh",
        path,
    };
    let config = source.read().await?;
    let mesh_url = config.cluster_url.clone();
    let is_remote = mesh_url != url && mesh_url != own_url;
    Ok((
        server.with_mesh(source.connect(config, mesh_url).await?, is_remote),
        others,
        url.to_string(),
    ))
}

impl Source {
    async fn read(&self) -> Result<Config, Error> {
        let Self::Kubeconfig { flag, path } = self else {
            return Ok(Config::infer().await?);
        };
        let unusable = |source| Error::Kubeconfig {
            flag,
            path: path.clone(),
            source,
        };
        let kubeconfig = Kubeconfig::read_from(path).map_err(unusable)?;
        Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default())
            .await
            .map_err(unusable)
    }

    /// A client for `url`, which starts with `config` and reads this source again when it needs new credentials.
    async fn connect(self, config: Config, url: Uri) -> Result<Connection, Error> {
        let cluster = config.cluster_url.clone();
        let first = build_client(with_client_settings(config, url.clone())).await?;
        let again = move || {
            self.clone()
                .reconnect(cluster.clone(), url.clone())
                .map_err(|it| it.to_string())
                .boxed()
        };
        Ok(Connection::new(first, Box::new(again)))
    }

    async fn reconnect(self, cluster: Uri, url: Uri) -> Result<Client, Error> {
        let config = self.read().await?;
        // Someone has switched the context of a kubeconfig that serin shares.
        if config.cluster_url != cluster {
            return Err(Error::OtherCluster(config.cluster_url));
        }
        build_client(with_client_settings(config, url)).await
    }
}

fn with_client_settings(mut config: Config, url: Uri) -> Config {
    config.cluster_url = url;
    // A write that is retried by the client, without our knowledge, could land after the decision behind it has been
    // reversed.
    config.default_retry = false;
    config.read_timeout = Some(READ_TIMEOUT);
    config.reset_reader_on_write = true;
    config
}

/// Builds the client on a blocking thread, since that runs the kubeconfig's exec plugin.
async fn build_client(config: Config) -> Result<Client, Error> {
    match tokio::task::spawn_blocking(|| Client::try_from(config)).await {
        // The process is exiting, and logs why.
        Err(error) if error.is_cancelled() => std::future::pending().await,
        client => Ok(client??),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broken_kubeconfig_is_located_but_not_quoted() {
        let source = Kubeconfig::from_yaml("users:\n  - user:\n      token: hunter2\n  \t broken: [").unwrap_err();
        let message = Error::Kubeconfig {
            flag: "kubeconfig",
            path: "config".into(),
            source,
        }
        .to_string();
        assert!(message.contains("line 3") && !message.contains("hunter2"), "{message}");
    }

    #[tokio::test]
    async fn a_kubeconfig_that_is_read_again_never_leads_to_another_cluster() {
        let path = std::env::temp_dir().join(format!("serin-kubeconfig-{}", std::process::id()));
        let kubeconfig = serde_json::json!({
            "current-context": "other",
            "contexts": [{"name": "other", "context": {"cluster": "other"}}],
            "clusters": [{"name": "other", "cluster": {"server": "https://other.invalid"}}],
        });
        std::fs::write(&path, kubeconfig.to_string()).unwrap();
        let (source, first) = (
            Source::Kubeconfig {
                flag: "kubeconfig",
                path: path.clone(),
            },
            "https://first.invalid",
        );
        let client = source.reconnect(Uri::from_static(first), Uri::from_static(first)).await;
        std::fs::remove_file(path).unwrap();
        assert!(matches!(client, Err(Error::OtherCluster(_))));
    }
}
