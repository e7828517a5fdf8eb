//! CPU time and memory of processes, from Linux's CPU clocks and `/proc`.

use std::fs;
use std::time::{Duration, Instant};

use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

use crate::report::{Figure, Latencies};

/// A server that writes less than this in this time has settled. Checkpoints come every second.
const QUIET_BYTES: u64 = 8 << 20;
const QUIET_TIME: Duration = Duration::from_millis(1200);

/// Measures the servers and the generator from its start.
pub(crate) struct Meter {
    servers: Vec<u32>,
    generator: u32,
    started: Instant,
    server_cpu: Duration,
    generator_cpu: Duration,
}

/// What a `Meter` has counted so far.
pub(crate) struct Usage {
    pub(crate) elapsed: Duration,
    server_cpu: Duration,
    generator_cpu: Duration,
}

impl Usage {
    pub(crate) fn server_cores(&self) -> f64 {
        self.server_cpu.div_duration_f64(self.elapsed)
    }

    pub(crate) fn generator_cores(&self) -> f64 {
        self.generator_cpu.div_duration_f64(self.elapsed)
    }

    /// Of what it and the servers took together.
    pub(crate) fn generator_share(&self) -> f64 {
        self.generator_cpu.div_duration_f64(self.generator_cpu + self.server_cpu)
    }
}

impl Meter {
    pub(crate) fn start(servers: Vec<u32>) -> Self {
        Self::with_generator(servers, std::process::id())
    }

    pub(crate) fn with_generator(servers: Vec<u32>, generator: u32) -> Self {
        servers.iter().copied().for_each(reset_peak);
        let (server_cpu, generator_cpu) = (cpu(&servers), cpu(&[generator]));
        Self { servers, generator, started: Instant::now(), server_cpu, generator_cpu }
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage {
            elapsed: self.started.elapsed(),
            server_cpu: cpu(&self.servers) - self.server_cpu,
            generator_cpu: cpu(&[self.generator]) - self.generator_cpu,
        }
    }

    /// The work done behind the replies is charged too.
    pub(crate) async fn server_cpu(&self) -> Duration {
        settled(&self.servers).await;
        self.usage().server_cpu
    }

    /// Throughput, latency and costs, for `operations` that have just ended.
    pub(crate) async fn finish(self, operations: u64, latencies: &mut Latencies) -> Vec<Figure> {
        self.figures(self.usage(), operations, latencies).await
    }

    /// The same, for `operations` that had ended when `usage` was taken.
    pub(crate) async fn figures(
        &self,
        usage: Usage,
        operations: u64,
        latencies: &mut Latencies,
    ) -> Vec<Figure> {
        let Usage { elapsed, generator_cpu, .. } = usage;
        let rate = operations as f64 / elapsed.as_secs_f64();
        let server_cpu = self.server_cpu().await;
        let peak = self.servers.iter().copied().map(peak_bytes).max().unwrap_or(0);
        vec![
            Figure::rate("throughput", rate),
            Figure::time("p50", latencies.quantile(0.5)),
            Figure::time("p99", latencies.quantile(0.99)),
            Figure::time("server CPU each", server_cpu.div_f64(operations as f64)),
            Figure::bytes("peak RSS", peak),
            Figure::time("generator CPU each", generator_cpu.div_f64(operations as f64)),
        ]
    }
}

pub(crate) fn resident_bytes(pid: u32) -> u64 {
    memory(pid, "VmRSS:")
}

pub(crate) fn anonymous_bytes(pid: u32) -> u64 {
    memory(pid, "RssAnon:")
}

/// What its reads and page faults have fetched from the disk.
pub(crate) fn fetched_bytes(pid: u32) -> u64 {
    field(pid, "io", "read_bytes:")
}

/// The page cache that it has dirtied. Linux counts a whole folio, of up to 2 MB, for the first byte
/// written to it after a sync, so this can be many times what reaches the disk.
pub(crate) fn dirtied_bytes(pid: u32) -> u64 {
    field(pid, "io", "write_bytes:")
}

pub(crate) fn peak_bytes(pid: u32) -> u64 {
    memory(pid, "VmHWM:")
}

pub(crate) fn reset_peak(pid: u32) {
    fs::write(format!("/proc/{pid}/clear_refs"), "5").expect("a reset of the peak RSS");
}

/// Waits until servers have finished the writing that they do behind their replies.
pub(crate) async fn settled(pids: &[u32]) {
    let written = || pids.iter().map(|&pid| field(pid, "io", "wchar:")).sum::<u64>();
    loop {
        let before = written();
        tokio::time::sleep(QUIET_TIME).await;
        if written() - before < QUIET_BYTES {
            return;
        }
    }
}

fn memory(pid: u32, label: &str) -> u64 {
    field(pid, "status", label) << 10
}

fn field(pid: u32, file: &str, label: &str) -> u64 {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
    let line = text.lines().find_map(|line| line.strip_prefix(label)).expect("a live process");
    line.trim_end_matches("kB").trim().parse().unwrap()
}

/// User and system time together, to the nanosecond, with that of threads that have exited.
fn cpu(pids: &[u32]) -> Duration {
    let time = |&pid: &u32| clock_getcpuclockid(Pid::from_raw(pid as i32)).and_then(ClockId::now);
    pids.iter().map(|pid| Duration::from(time(pid).expect("a live process"))).sum()
}
