//! A process's memory and processor time, from `/proc`.

use std::{collections::BTreeMap, ffi::OsString, fs, path::PathBuf};

use anyhow::{Context, Result, ensure};

pub struct Usage {
    folder: PathBuf,
    /// Nanoseconds by thread. One that has ended keeps its last reading.
    threads: BTreeMap<OsString, u64>,
}

impl Usage {
    pub fn of(process: u32) -> Self {
        Self {
            folder: format!("/proc/{process}").into(),
            threads: BTreeMap::new(),
        }
    }

    pub fn resident(&self) -> Result<f64> {
        self.bytes("VmRSS")
    }

    /// The resident memory that is not the program's file.
    pub fn anonymous(&self) -> Result<f64> {
        self.bytes("RssAnon")
    }

    /// The most that was resident since the start, or since [`Self::reset_peak`].
    pub fn peak(&self) -> Result<f64> {
        self.bytes("VmHWM")
    }

    pub fn reset_peak(&self) -> Result<()> {
        fs::write(self.folder.join("clear_refs"), "5").context("resetting VmHWM")
    }

    /// Processor time so far. `stat` counts in ticks of 10 ms, which is more than an idle operator uses in a minute.
    pub fn cpu_seconds(&mut self) -> Result<f64> {
        for thread in fs::read_dir(self.folder.join("task"))?.flatten() {
            let schedstat = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            if let Some(Ok(nanoseconds)) = schedstat.split(' ').next().map(str::parse) {
                self.threads.insert(thread.file_name(), nanoseconds);
            }
        }
        ensure!(!self.threads.is_empty(), "this kernel keeps no schedstat");
        Ok(self.threads.values().sum::<u64>() as f64 / 1e9)
    }

    fn bytes(&self, name: &str) -> Result<f64> {
        let status = fs::read_to_string(self.folder.join("status"))?;
        size(&status, name).with_context(|| format!("the process has no {name}"))
    }
}

/// The value on the line `name: value`.
pub fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .find(|(key, _)| key.trim() == name)
        .map(|it| it.1.trim())
}

/// Such a value in bytes. The kernel's "kB" is 1,024 of them.
pub fn size(text: &str, name: &str) -> Option<f64> {
    Some(field(text, name)?.strip_suffix(" kB")?.parse::<f64>().ok()? * 1024.0)
}
