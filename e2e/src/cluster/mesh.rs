//! A second API server, for a mesh whose control plane is in another cluster.

use std::path::PathBuf;

use anyhow::Result;

use super::{Cluster, client_of, crds};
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
        let kubeconfig = self.control_plane.administrator(SERVER, "mesh-admin")?;
        let client = client_of(&kubeconfig).await?;
        let flags = [
            "--secure-port=6444",
            "--etcd-prefix=/mesh",
            "--audit-log-path=mesh-audit.log",
        ];
        let process = self.control_plane.spawn_api_server(&client, &flags).await?;
        let api = Api::new(client);
        crds::install(&api, SERVER, &[crds::ISTIO]).await?;
        Ok(MeshCluster {
            api,
            kubeconfig,
            _process: process,
        })
    }
}
