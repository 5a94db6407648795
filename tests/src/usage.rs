//! What a process uses, as Linux reports it.

use anyhow::{Context, Result};

/// A line of `/proc/PID/status`: `VmRSS` is now, `RssAnon` its private part, and `VmHWM` the peak.
pub fn memory_mib(pid: u32, key: &str) -> Result<f64> {
    let status =
        std::fs::read_to_string(format!("/proc/{pid}/status")).context("this needs Linux's /proc")?;
    let line = status.lines().find(|line| line.starts_with(key));
    let kib: f64 = line.and_then(|line| line.split_whitespace().nth(1)).context("no such figure")?.parse()?;
    Ok(kib / 1024.0)
}

pub fn open_files(pid: u32) -> Result<usize> {
    Ok(std::fs::read_dir(format!("/proc/{pid}/fd")).context("this needs Linux's /proc")?.count())
}

/// The CPU time of the process's living threads. `/proc/PID/stat` would count it only in steps of 10 ms.
pub fn cpu_ms(pid: u32) -> Result<f64> {
    let mut nanoseconds = 0.0;
    for thread in std::fs::read_dir(format!("/proc/{pid}/task")).context("this needs Linux's /proc")? {
        let figures = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        nanoseconds += figures.split(' ').next().context("no figure")?.parse::<f64>()?;
    }
    Ok(nanoseconds / 1e6)
}
