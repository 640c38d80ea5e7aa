//! The systems that serin is shipped for, and whether a binary suits one.

use std::fmt;

use anyhow::{Context, Result, bail, ensure};

/// An OS and an architecture, by Go's names, which images and `kubectl` use.
#[derive(Clone, Copy, Debug)]
pub struct Platform {
    pub os: &'static str,
    pub architecture: &'static str,
    elf_machine: u64,
}

/// The segment that names a dynamic loader.
const PT_INTERP: u64 = 3;

impl Platform {
    /// The platform of a Rust target.
    pub fn of(target: &str) -> Result<Self> {
        let unsupported = || format!("{target} is not Linux or macOS on x86_64 or aarch64");
        let (architecture, elf_machine) = match target.split('-').next() {
            Some("x86_64") => ("amd64", 62),
            Some("aarch64") => ("arm64", 183),
            _ => bail!(unsupported()),
        };
        let os = ["linux", "darwin"]
            .into_iter()
            .find(|os| target.contains(os))
            .with_context(unsupported)?;
        Ok(Self {
            os,
            architecture,
            elf_machine,
        })
    }

    /// A binary for Linux must be static and for this processor, or it would fail only when a pod starts.
    pub fn check(self, binary: &[u8]) -> Result<()> {
        if self.os != "linux" {
            return Ok(());
        }
        ensure!(
            binary.starts_with(b"\x7fELF\x02\x01"),
            "the binary is not a 64-bit ELF file"
        );
        let number = |at: u64, length: usize| {
            let bytes = usize::try_from(at).ok().and_then(|at| binary.get(at..)?.get(..length));
            let bytes = bytes.context("the binary is cut short")?;
            anyhow::Ok(
                bytes
                    .iter()
                    .rev()
                    .fold(0, |number, &byte| number << 8 | u64::from(byte)),
            )
        };
        ensure!(
            number(18, 2)? == self.elf_machine,
            "the binary is not for {}",
            self.architecture
        );
        let (table, size, segments) = (number(32, 8)?, number(54, 2)?, number(56, 2)?);
        for index in 0..segments {
            let kind = number(table.saturating_add(index * size), 4)?;
            ensure!(
                kind != PT_INTERP,
                "the binary is linked dynamically: build it with +crt-static"
            );
        }
        Ok(())
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.os, self.architecture)
    }
}

#[cfg(test)]
pub mod tests {
    use super::*;

    /// The headers of a static program for arm64, with one segment.
    pub fn static_arm64() -> Vec<u8> {
        let mut elf = b"\x7fELF\x02\x01".to_vec();
        elf.resize(120, 0);
        (elf[18], elf[32], elf[54], elf[56], elf[64]) = (183, 64, 56, 1, 1);
        elf
    }

    fn error_for(target: &str, binary: &[u8]) -> String {
        Platform::of(target)
            .and_then(|platform| platform.check(binary))
            .unwrap_err()
            .to_string()
    }

    #[test]
    fn a_binary_that_would_not_start_is_refused() {
        let (arm, elf) = ("aarch64-unknown-linux-gnu", static_arm64());
        Platform::of(arm).unwrap().check(&elf).unwrap();
        assert!(error_for("x86_64-unknown-linux-gnu", &elf).contains("not for amd64"));
        assert!(error_for(arm, &elf[..66]).contains("cut short"));
        assert!(error_for(arm, b"#!/bin/sh").contains("ELF"));
        assert!(error_for("x86_64-pc-windows-msvc", &elf).contains("not Linux or macOS"));
    }

    #[test]
    #[cfg(all(target_os = "linux", not(target_feature = "crt-static")))]
    fn this_test_program_is_refused_as_dynamic() {
        let this = std::fs::read(std::env::current_exe().unwrap()).unwrap();
        assert!(error_for(&format!("{}-linux", std::env::consts::ARCH), &this).contains("dynamically"));
    }
}
