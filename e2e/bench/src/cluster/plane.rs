//! How the benchmark sets up the tests' control plane.

use std::{fs, path::Path, time::Duration};

use anyhow::Result;
use serin_e2e::{
    api::Api,
    cluster::{
        API_SERVER,
        control_plane::{ControlPlane, Options, client_of},
        crds, kubectl,
    },
    sandbox::scratch,
    tools,
};

/// Starts an empty one, with serin's CRDs or those in `other_crds`. Returns it with access whose calls are not logged.
pub async fn start(other_crds: Option<&Path>) -> Result<(ControlPlane, Api)> {
    clear_scratch()?;
    let policy = tools::repo("e2e/bench/setup/audit-policy.yaml");
    let plane = ControlPlane::start(Options {
        etcd_flags: vec!["--quota-backend-bytes=8589934592".into()],
        api_server_flags: vec![
            format!("--audit-policy-file={}", policy.display()),
            // Version 1.34 insists on an allocator of Service addresses that costs three times as much, and slows as it
            // fills.
            "--emulated-version=1.33".into(),
            "--feature-gates=MultiCIDRServiceAllocator=false".into(),
        ],
        start_deadline: Duration::from_secs(240),
    })
    .await?;
    let admin = api(&plane, API_SERVER, "admin").await?;
    match other_crds {
        Some(file) => drop(kubectl(&["apply", "--server-side", "-f", &file.to_string_lossy()]).await?),
        None => crds::serin(&admin).await?,
    }
    crds::install(&admin, API_SERVER, &[crds::TRAEFIK]).await?;
    Ok((plane, admin))
}

/// Access through `server`, as `user`. The server's queues do not apply, so only the subject limits itself.
pub async fn api(plane: &ControlPlane, server: &str, user: &str) -> Result<Api> {
    Ok(Api::new(client_of(&plane.administrator(server, user)?).await?))
}

fn clear_scratch() -> Result<()> {
    for entry in fs::read_dir(scratch(""))? {
        let path = entry?.path();
        if path.is_dir() {
            fs::remove_dir_all(path)
        } else {
            fs::remove_file(path)
        }?;
    }
    Ok(())
}
