//! Private user, network, pid and mount namespaces, whose processes and files all end with them.
//!
//! The program runs a second copy of itself as process 1 of the namespaces. However the first copy
//! ends, the kernel kills the second and all that it started, and drops its scratch tmpfs. So there
//! is no clean-up code that a signal could skip.

use std::{
    env, fs,
    path::PathBuf,
    process::{self, Command},
};

use anyhow::{Context, Result, ensure};

use crate::tools;

const MARKER: &str = "SERIN_SANDBOX";

/// A path in the scratch folder, which is visible only inside the sandbox.
pub fn scratch(name: &str) -> PathBuf {
    tools::repo(".tools/run").join(name)
}

/// Installs what is missing and carries on inside the sandbox. Call it first in `main`.
pub fn enter() -> Result<()> {
    if process::id() == 1 && env::var_os(MARKER).is_some() {
        return set_up_namespaces();
    }
    tools::install()?;
    fs::create_dir_all(scratch(""))?;
    run(unshare().arg("true")).context(
        "the test cluster needs Linux with util-linux and unprivileged user namespaces \
         (on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0)",
    )?;
    let status = unshare()
        .arg(env::current_exe()?)
        .args(env::args_os().skip(1))
        .status()?;
    process::exit(status.code().unwrap_or(1))
}

fn unshare() -> Command {
    let mut command = Command::new("setpriv");
    // `unshare` ignores SIGINT and SIGTERM while it waits, so it has to die with its parent.
    command.args(["--pdeathsig", "KILL", "unshare", "--map-root-user", "--net", "--pid"]);
    command
        .args(["--fork", "--kill-child", "--mount-proc"])
        .env(MARKER, "1");
    // A user's PATH often lacks the folder that holds `ip`.
    let mut path = env::var_os("PATH").unwrap_or_default();
    path.push(":/usr/sbin:/sbin");
    command.env("PATH", path);
    // Nothing may lead a program in there to a proxy or to another cluster.
    for (name, _) in env::vars_os() {
        let upper = name.to_string_lossy().to_uppercase();
        if upper.ends_with("_PROXY") || upper.starts_with("KUBE") {
            command.env_remove(name);
        }
    }
    command
}

fn set_up_namespaces() -> Result<()> {
    run(Command::new("mount").args(["-t", "tmpfs", "scratch"]).arg(scratch("")))?;
    run(Command::new("ip").args(["link", "set", "lo", "up"])).context("iproute2 is needed")?;
    // EndpointSlices refuse 127.0.0.0/8, so pods get addresses from the benchmarking range.
    run(Command::new("ip").args(["route", "add", "local", "198.18.0.0/16", "dev", "lo"]))?;
    // In place of kube-proxy: the API server finds a webhook's Service at the same port of this host.
    run(Command::new("ip").args(["route", "add", "local", "10.96.0.0/16", "dev", "lo"]))
}

fn run(command: &mut Command) -> Result<()> {
    let name = command.get_program().to_string_lossy().into_owned();
    let output = command.output().with_context(|| format!("running {name}"))?;
    ensure!(
        output.status.success(),
        "{name}: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
