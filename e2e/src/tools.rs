//! The programs that the cluster is made of, and where things are on disk.

use std::{
    env,
    fs::{self, File},
    io::ErrorKind,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

const PACKAGES: [&str; 6] = [
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd=3.4.16",
    "traefik=3.7.1",
    "prometheus=2.34.0",
    "kubernetes-helm=4.2.0",
];

/// A path inside the repository.
pub fn repo(path: &str) -> PathBuf {
    let e2e = Path::new(env!("CARGO_MANIFEST_DIR"));
    e2e.parent().unwrap_or(e2e).join(path)
}

/// An installed program.
pub fn program(name: &str) -> PathBuf {
    repo(".tools/cluster/bin").join(name)
}

/// The operator: `SERIN_BIN`, or else the `serin` that was built with this program.
pub fn operator() -> Result<PathBuf> {
    env::var_os("SERIN_BIN").map_or_else(|| built("serin"), |path| Ok(path.into()))
}

/// One of the workspace's programs, as it was built with this one.
pub fn built(name: &str) -> Result<PathBuf> {
    // Test binaries sit one folder deeper than the others.
    let this = env::current_exe()?;
    let mut nearby = this.ancestors().skip(1).take(2).map(|folder| folder.join(name));
    nearby
        .find(|path| path.is_file())
        .with_context(|| format!("{name} is not built: run `make build`"))
}

/// Installs the pinned programs from conda-forge, unless they are there already.
pub fn install() -> Result<()> {
    fs::create_dir_all(repo(".tools"))?;
    let lock = File::open(repo(".tools"))?;
    lock.lock()?;

    let (prefix, pins) = (repo(".tools/cluster"), PACKAGES.join(" "));
    let stamp = prefix.join("pins");
    if fs::read_to_string(&stamp).is_ok_and(|installed| installed == pins) {
        return Ok(());
    }
    if prefix.exists() {
        fs::remove_dir_all(&prefix)?;
    }
    for installer in ["micromamba", "mamba", "conda"] {
        let status = Command::new(installer)
            .args(["create", "--yes", "--override-channels", "--channel", "conda-forge"])
            .arg("--prefix")
            .arg(&prefix)
            .args(PACKAGES)
            .stdout(Stdio::null())
            .spawn();
        let mut child = match status {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            other => other.with_context(|| format!("starting {installer}"))?,
        };
        eprintln!("Installing into .tools/ with {installer}: {pins}");
        ensure!(child.wait()?.success(), "{installer} could not install {pins}");
        return Ok(fs::write(stamp, pins)?);
    }
    bail!("the test cluster comes from conda-forge: put micromamba, mamba or conda on the PATH")
}
