//! Packs what cargo has built into `dist/`. The Makefile runs it, from the repository's root.
//!
//! The same inputs give the same bytes: nothing here reads the clock, or a file's owner, mode or age.

mod archive;
#[cfg(test)]
mod chart_values;
mod dist;
mod image;
mod platform;
mod sbom;

use std::{env, fs, path::Path, process::ExitCode};

use anyhow::{Context, Result, bail};

use crate::{archive::Files, platform::Platform};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const DIST: &str = "dist";
const USAGE: &str = "usage: serin-packaging TASK
  image TARGET BINARY          the OCI archive
  program TARGET BINARY SBOM   a program's archive, and its SBOM from cargo-cyclonedx's
  chart FOLDER                 the Helm chart
  checksums                    SHA256SUMS, of all else in dist/";

fn main() -> ExitCode {
    let args: Vec<_> = env::args().skip(1).collect();
    match run(&args.iter().map(String::as_str).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &[&str]) -> Result<()> {
    match *args {
        ["image", target, binary] => {
            let platform = Platform::of(target)?;
            publish(
                &format!("serin-{VERSION}-{platform}.oci.tar"),
                &image::archive(platform, read(binary)?)?,
            )
        }
        ["program", target, binary, sbom] => program(target, Path::new(binary), Path::new(sbom)),
        ["chart", folder] => publish(&format!("serin-{VERSION}.tgz"), &dist::chart(Path::new(folder))?),
        ["checksums"] => publish(dist::CHECKSUMS, dist::checksums(Path::new(DIST))?.as_bytes()),
        _ => bail!(USAGE),
    }
}

fn program(target: &str, binary: &Path, generated_sbom: &Path) -> Result<()> {
    let (platform, name) = (Platform::of(target)?, archive::name(binary)?);
    let binary = read(binary)?;
    platform.check(&binary)?;
    let stem = format!("{name}-{VERSION}-{platform}");
    let sbom = sbom::complete(
        str::from_utf8(&read(generated_sbom)?)?,
        target,
        &archive::sha256(&binary),
    )
    .with_context(|| format!("reading {}", generated_sbom.display()))?;

    let mut files = Files::default();
    files.program(&format!("{stem}/{name}"), binary);
    files.file(&format!("{stem}/LICENSE"), read("LICENSE")?);
    files.file(&format!("{stem}/NOTICE"), read("NOTICE")?);
    publish(&format!("{stem}.tar.gz"), &archive::gzip(&files.tar()?)?)?;
    publish(&format!("{stem}.cdx.json"), format!("{sbom:#}\n").as_bytes())
}

fn read(path: impl AsRef<Path>) -> Result<Vec<u8>> {
    fs::read(&path).with_context(|| format!("reading {}", path.as_ref().display()))
}

fn publish(name: &str, content: &[u8]) -> Result<()> {
    let path = Path::new(DIST).join(name);
    fs::create_dir_all(DIST)?;
    fs::write(&path, content).with_context(|| format!("writing {}", path.display()))?;
    println!("{}", path.display());
    Ok(())
}
