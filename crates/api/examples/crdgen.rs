//! Writes the CRDs into a folder: `cargo run -p serin-api --example crdgen -- config/crd`.

use std::{env, error::Error, fs, path::PathBuf};

fn main() -> Result<(), Box<dyn Error>> {
    let folder = PathBuf::from(env::args_os().nth(1).ok_or("usage: crdgen FOLDER")?);
    fs::create_dir_all(&folder)?;
    for (name, text) in serin_api::crd::files()? {
        fs::write(folder.join(name), text)?;
    }
    Ok(())
}
