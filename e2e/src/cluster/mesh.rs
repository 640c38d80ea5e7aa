//! A second API server, for a mesh whose control plane is in another cluster.

use std::path::PathBuf;

use anyhow::Result;
use kube::Client;

use super::{Cluster, crds, read_config, start_api_server};
use crate::{api::Api, process::Process};

const SERVER: &str = "https://127.0.0.1:6444";

/// It serves Istio's kinds, has no controllers, and ends when dropped.
pub struct MeshCluster {
    /// Access to it.
    pub api: Api,
    /// Its administrator's kubeconfig.
    pub kubeconfig: PathBuf,
    _process: Process,
}

impl Cluster {
    /// Starts one, under a prefix of its own in this cluster's etcd.
    pub async fn start_mesh_cluster(&self) -> Result<MeshCluster> {
        let kubeconfig = self.pki.kubeconfig_at(SERVER, "mesh-admin", "system:masters")?;
        let client = Client::try_from(read_config(&kubeconfig).await?)?;
        let flags = [
            "--secure-port=6444",
            "--etcd-prefix=/mesh",
            "--audit-log-path=mesh-audit.log",
        ];
        let process = start_api_server(&client, &flags).await?;
        let api = Api::new(client);
        crds::install(&api, SERVER, &[crds::ISTIO]).await?;
        Ok(MeshCluster {
            api,
            kubeconfig,
            _process: process,
        })
    }
}
