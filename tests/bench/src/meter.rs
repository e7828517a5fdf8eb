//! CPU time and memory of processes, from Linux's `/proc`.

use std::fs;
use std::time::{Duration, Instant};

use crate::report::{Figure, Latencies};

/// The unit of `/proc/<pid>/stat` on every architecture.
const TICK: Duration = Duration::from_millis(10);
/// CPU is counted this long past the last reply, so that work done behind is charged too.
const SETTLE: Duration = Duration::from_secs(1);

/// Measures the servers and this process from its start.
pub(crate) struct Meter {
    servers: Vec<u32>,
    started: Instant,
    server_cpu: Duration,
    own_cpu: Duration,
}

impl Meter {
    pub(crate) fn start(servers: Vec<u32>) -> Self {
        for pid in &servers {
            fs::write(format!("/proc/{pid}/clear_refs"), "5").expect("a reset of the peak RSS");
        }
        let (server_cpu, own_cpu) = (cpu(&servers), cpu(&[std::process::id()]));
        Self { servers, started: Instant::now(), server_cpu, own_cpu }
    }

    /// Throughput, latency and costs, for `operations` that have just ended.
    pub(crate) async fn finish(self, operations: u64, latencies: &mut Latencies) -> Vec<Figure> {
        let rate = operations as f64 / self.started.elapsed().as_secs_f64();
        let own_cpu = cpu(&[std::process::id()]) - self.own_cpu;
        tokio::time::sleep(SETTLE).await;
        let server_cpu = cpu(&self.servers) - self.server_cpu;
        let peak = self.servers.iter().map(|&pid| memory(pid, "VmHWM:")).max().unwrap_or(0);
        vec![
            Figure::rate("throughput", rate),
            Figure::time("p50", latencies.quantile(0.5)),
            Figure::time("p99", latencies.quantile(0.99)),
            Figure::time("server CPU each", server_cpu.div_f64(operations as f64)),
            Figure::bytes("peak RSS", peak),
            Figure::time("generator CPU each", own_cpu.div_f64(operations as f64)),
        ]
    }
}

pub(crate) fn resident_bytes(pid: u32) -> u64 {
    memory(pid, "VmRSS:")
}

fn memory(pid: u32, label: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(label)).expect("a live process");
    line.trim_end_matches("kB").trim().parse::<u64>().unwrap() << 10
}

/// User and system time together.
fn cpu(pids: &[u32]) -> Duration {
    let ticks = |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
        let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
        after_name.skip(11).take(2).map(|ticks| ticks.parse::<u32>().unwrap()).sum::<u32>()
    };
    TICK * pids.iter().map(ticks).sum()
}
