//! What the figures were measured on.

use std::{fs, thread};

use crate::usage::{field, size};

/// Call it before the work starts, so that the load average leaves out the benchmark's own.
pub fn machine() -> String {
    let read = |file| fs::read_to_string(format!("/proc/{file}")).unwrap_or_default();
    let (cpu, load) = (read("cpuinfo"), read("loadavg"));
    format!(
        "{} cores of {} with {:.0} GB and Linux {}, shared by the control plane, the stand-ins and the subject. \
         The load average beforehand was {}.{}",
        thread::available_parallelism().map_or(1, usize::from),
        field(&cpu, "model name").unwrap_or(std::env::consts::ARCH),
        size(&read("meminfo"), "MemTotal").unwrap_or_default() / 1e9,
        read("sys/kernel/osrelease").trim(),
        load.split(' ').next().unwrap_or_default(),
        if cfg!(debug_assertions) {
            " **The benchmark itself was not optimised.**"
        } else {
            ""
        },
    )
}
