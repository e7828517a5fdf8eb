//! Loads that the official Go client sends, through the program in `e2e/bench`.

use std::io::{BufRead, BufReader, BufWriter, Write};
use std::process::{Child, ChildStdin, ChildStdout, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::bench::Servers;
use crate::data::{Data, PREFIX, key};
use crate::meter::Meter;
use crate::report::Figure;
use crate::work::Work;

/// `scripts/bench` puts it beside this program.
const PROGRAM: &str = "quorate-bench-go";

pub(crate) struct Job {
    pub(crate) work: Work,
    pub(crate) requests: u64,
    pub(crate) in_flight: usize,
    /// Streams that watch all keys. With any, throughput and CPU are per event.
    pub(crate) watchers: usize,
}

impl Job {
    pub(crate) async fn measure(self, servers: &Servers) -> Vec<Figure> {
        let (description, data) = self.describe(servers);
        let mut program = Program::start();
        program.send_job(&description, data);
        assert_eq!(program.receive(), "ready");
        let meter = Meter::with_generator(servers.pids(), program.child.id());
        program.send(&json!("start"));
        let operations = program.receive().as_u64().expect("a count of operations");
        let usage = meter.usage();
        let latencies: Vec<u64> = serde_json::from_value(program.receive()).expect("latencies");
        assert_eq!(latencies.len() as u64, self.requests);
        let latencies: Vec<_> = latencies.into_iter().map(Duration::from_nanos).collect();
        meter.figures(usage, operations, &mut latencies.into()).await
    }

    fn describe(&self, servers: &Servers) -> (Value, Data) {
        let (kind, data, page_keys) = match self.work {
            Work::Put(data) => ("put", data, 0),
            Work::Create(data) => ("create", data, 0),
            Work::Read(data) => ("read", data, 0),
            Work::List(data) => ("range", data, 0),
            Work::Page(data, limit) => ("range", data, limit),
            _ => unreachable!("no load of the Go client sends that"),
        };
        let tls = servers.targets[0].tls.as_ref().map(|files| {
            let (cert, key) = files.identity.as_ref().expect("a client certificate");
            json!({"TrustedCAFile": files.ca, "CertFile": cert, "KeyFile": key})
        });
        let description = json!({
            "Endpoints": servers.spread(usize::MAX).map(|target| &target.url).collect::<Vec<_>>(),
            "TLS": tls,
            "Kind": kind,
            "Requests": self.requests,
            "InFlight": self.in_flight,
            "Watchers": self.watchers,
            "PageKeys": page_keys,
            "Prefix": String::from_utf8_lossy(PREFIX),
            "Order": (0..data.keys).map(|nth| data.scattered(nth)).collect::<Vec<_>>(),
        });
        (description, data)
    }
}

/// Its methods block, since this process has nothing else to do meanwhile.
struct Program {
    child: Child,
    input: BufWriter<ChildStdin>,
    output: BufReader<ChildStdout>,
}

impl Program {
    fn start() -> Self {
        let path = std::env::current_exe().unwrap().with_file_name(PROGRAM);
        let child =
            quorate_harness::command(&path).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = child.unwrap_or_else(|error| {
            panic!(
                "cannot run {}, which scripts/bench builds from e2e/bench: {error}",
                path.display()
            )
        });
        let (input, output) = (child.stdin.take().unwrap(), child.stdout.take().unwrap());
        Self { child, input: BufWriter::new(input), output: BufReader::new(output) }
    }

    /// The keys and values go along, so that the program need not know how they are made.
    fn send_job(&mut self, description: &Value, data: Data) {
        self.send(description);
        let mut value = Vec::new();
        for number in 0..data.keys {
            value.clear();
            data.append_value(number, &mut value);
            for part in [&key(number)[..], &value] {
                self.write(&(part.len() as u32).to_le_bytes());
                self.write(part);
            }
        }
        self.input.flush().expect("the Go client runs");
    }

    fn send(&mut self, message: &Value) {
        self.write(format!("{message}\n").as_bytes());
        self.input.flush().expect("the Go client runs");
    }

    fn write(&mut self, bytes: &[u8]) {
        self.input.write_all(bytes).expect("the Go client runs");
    }

    fn receive(&mut self) -> Value {
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        serde_json::from_str(&line).expect("the Go client passes its checks")
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}
