//! A DNS server on loopback whose records a test changes while it runs.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::{PTR, SOA, SRV};
use hickory_proto::rr::{Name, RData, Record};
use tempfile::TempDir;

/// The variable that names the resolv.conf of a quorate process.
pub const RESOLV_CONF: &str = "QUORATE_RESOLV_CONF";

/// Long, for answers and misses alike, so that a client that caches them fails its test.
const TTL: u32 = 3600;

/// Use names under `.test`. It stops when dropped.
pub struct DnsServer {
    address: SocketAddr,
    zone: Arc<Mutex<Zone>>,
    dir: TempDir,
}

#[derive(Default)]
struct Zone {
    records: Vec<Record>,
    asked: Vec<Name>,
}

impl DnsServer {
    pub fn start() -> Self {
        let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let dir = TempDir::with_prefix("quorate-dns-").unwrap();
        let server = Self { address: socket.local_addr().unwrap(), zone: Arc::default(), dir };
        server.configure("");
        let zone = Arc::downgrade(&server.zone);
        std::thread::spawn(move || serve(&socket, &zone));
        server
    }

    /// A resolv.conf that names this server alone.
    pub fn resolv_conf(&self) -> PathBuf {
        self.dir.path().join("resolv.conf")
    }

    /// For `node.env.push(dns.env())`.
    pub fn env(&self) -> (String, String) {
        (RESOLV_CONF.into(), self.resolv_conf().display().to_string())
    }

    /// Sets the other lines of `resolv_conf`, such as `search a.test`.
    pub fn configure(&self, lines: &str) {
        let text = format!("nameserver {}\n{lines}\n", self.address);
        std::fs::write(self.resolv_conf(), text).unwrap();
    }

    /// An A or AAAA record.
    pub fn add_address(&self, host: &str, ip: &str) {
        self.add(name(host), ip.parse::<IpAddr>().unwrap().into());
    }

    pub fn add_pointer(&self, ip: &str, host: &str) {
        self.add(ip.parse::<IpAddr>().unwrap().into(), RData::PTR(PTR(name(host))));
    }

    pub fn add_service(&self, service: &str, host: &str, port: u16) {
        self.add(name(service), RData::SRV(SRV::new(0, 0, port, name(host))));
    }

    /// Removes all records of a name.
    pub fn remove(&self, host: &str) {
        self.zone.lock().unwrap().records.retain(|record| record.name != name(host));
    }

    /// How many queries there were for a name, or for the pointer of an address.
    pub fn times_asked(&self, host: &str) -> usize {
        let name = host.parse::<IpAddr>().map_or_else(|_| name(host), Name::from);
        self.zone.lock().unwrap().asked.iter().filter(|asked| **asked == name).count()
    }

    fn add(&self, name: Name, data: RData) {
        self.zone.lock().unwrap().records.push(Record::from_rdata(name, TTL, data));
    }
}

fn name(text: &str) -> Name {
    let mut name = Name::from_ascii(text).unwrap();
    name.set_fqdn(true);
    name
}

fn serve(socket: &UdpSocket, zone: &Weak<Mutex<Zone>>) {
    let mut packet = [0; 4096];
    loop {
        let received = socket.recv_from(&mut packet);
        let Some(zone) = zone.upgrade() else { return };
        if let Ok((len, from)) = received
            && let Ok(request) = Message::from_vec(&packet[..len])
        {
            let response = zone.lock().unwrap().answer(request);
            socket.send_to(&response.to_vec().unwrap(), from).ok();
        }
    }
}

impl Zone {
    fn answer(&mut self, request: Message) -> Message {
        let mut response = Message::response(request.metadata.id, OpCode::Query);
        response.metadata.authoritative = true;
        response.metadata.recursion_available = true;
        for query in &request.queries {
            self.asked.push(query.name.clone());
            let named = self.records.iter().filter(|record| record.name == query.name);
            if named.clone().next().is_none() {
                response.metadata.response_code = ResponseCode::NXDomain;
            }
            response.add_answers(named.filter(|r| r.record_type() == query.query_type).cloned());
        }
        if response.answers.is_empty() {
            let soa = SOA::new(name("ns.test"), name("admin.test"), 1, 1, 1, 1, TTL);
            response.add_authority(Record::from_rdata(Name::root(), TTL, RData::SOA(soa)));
        }
        response.queries = request.queries;
        response
    }
}
