//! What a process takes of the machine, as the kernel counts it.

use std::fs;
use std::time::Duration;

/// The unit of time in `/proc`.
const TICK: Duration = Duration::from_millis(10);

/// One process at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// The time for which its threads have run, to which other work on the machine adds little.
    pub cpu: Duration,
    /// Its resident bytes.
    pub memory: u64,
    /// The part of them that is a copy of files on disk, such as its program. The kernel drops that when it likes.
    pub of_files: u64,
    /// The most resident bytes since it started, or since [`Footprint::anew`].
    pub peak: u64,
    /// Its open files and sockets.
    pub descriptors: u64,
    /// The regions of its address space.
    pub mappings: u64,
}

impl Footprint {
    /// That of the process `pid`.
    pub fn of(pid: u32) -> Self {
        let read = |name: &str| fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap();
        let (status, stat) = (read("status"), read("stat"));
        let bytes = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name))?;
            Some(line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10)
        };
        // The program's name is the second field, and `utime` and `stime` are the 14th and the 15th.
        let times = stat.rsplit_once(')').unwrap().1.split_whitespace().skip(11).take(2);
        Self {
            cpu: TICK * times.map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>(),
            memory: bytes("VmRSS:").unwrap(),
            of_files: bytes("RssFile:").unwrap_or_default(),
            peak: bytes("VmHWM:").unwrap(),
            descriptors: fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64,
            mappings: read("maps").lines().count() as u64,
        }
    }

    /// The same, once the process's peak is forgotten. Where the kernel cannot do that, the old peak stands.
    pub fn anew(pid: u32) -> Self {
        let _ = fs::write(format!("/proc/{pid}/clear_refs"), "5");
        Self::of(pid)
    }
}
