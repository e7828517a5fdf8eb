//! A DNS server on loopback whose records a test changes while it runs.

use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use hickory_proto::op::{Message, OpCode, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, PTR, SOA, SRV};
use hickory_proto::rr::{Name, RData, Record, RecordType};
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

/// How a server treats the questions that it gets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Manner {
    #[default]
    Answers,
    Silent,
    Refuses,
    Fails,
    /// Neither knows the name nor looks it up.
    Lame,
    Garbage,
    /// Is silent about the names in this domain.
    Ignores(&'static str),
    DropsAaaa,
    Delays(Duration),
    DelaysAaaa(Duration),
    /// Over UDP, stops inside a record and says so.
    Truncates,
    IgnoresUdp,
}

#[derive(Default)]
struct Zone {
    manner: Manner,
    records: Vec<Record>,
    asked: Vec<Name>,
}

impl DnsServer {
    pub fn start() -> Self {
        let bind_both = || {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
            Some((UdpSocket::bind(listener.local_addr().unwrap()).ok()?, listener))
        };
        let (socket, listener) = (0..100).find_map(|_| bind_both()).expect("a free port");
        socket.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
        let dir = TempDir::with_prefix("quorate-dns-").unwrap();
        let server = Self { address: socket.local_addr().unwrap(), zone: Arc::default(), dir };
        server.configure("");
        let [udp_zone, tcp_zone] = [(); 2].map(|()| Arc::downgrade(&server.zone));
        std::thread::spawn(move || serve_udp(&socket, &udp_zone));
        std::thread::spawn(move || serve_tcp(&listener, &tcp_zone));
        server
    }

    /// One that has no records.
    pub fn that(manner: Manner) -> Self {
        let server = Self::start();
        server.behave(manner);
        server
    }

    pub fn behave(&self, manner: Manner) {
        self.zone.lock().unwrap().manner = manner;
    }

    /// The line of a resolv.conf that names this server.
    pub fn line(&self) -> String {
        format!("nameserver {}", self.address)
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
        let text = format!("{}\n{lines}\n", self.line());
        std::fs::write(self.resolv_conf(), text).unwrap();
    }

    /// An A or AAAA record.
    pub fn add_address(&self, host: &str, ip: &str) {
        self.add(name(host), ip.parse::<IpAddr>().unwrap().into());
    }

    pub fn add_alias(&self, alias: &str, host: &str) {
        self.add(name(alias), RData::CNAME(CNAME(name(host))));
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

fn serve_udp(socket: &UdpSocket, zone: &Weak<Mutex<Zone>>) {
    let mut packet = [0; 4096];
    loop {
        let received = socket.recv_from(&mut packet);
        let Some(zone) = zone.upgrade() else { return };
        let Ok((len, from)) = received else { continue };
        let Ok(request) = Message::from_vec(&packet[..len]) else { continue };
        let is_aaaa = request.queries.iter().any(|query| query.query_type == RecordType::AAAA);
        let mut zone = zone.lock().unwrap();
        let mut response = zone.answer(request);
        response.metadata.truncation = zone.manner == Manner::Truncates;
        let mut bytes = response.to_vec().unwrap();
        match zone.manner {
            Manner::Silent | Manner::IgnoresUdp => continue,
            Manner::Ignores(domain) if name(domain).zone_of(&response.queries[0].name) => continue,
            Manner::DropsAaaa if is_aaaa => continue,
            Manner::DelaysAaaa(_) if !is_aaaa => {}
            Manner::Delays(delay) | Manner::DelaysAaaa(delay) => {
                let socket = socket.try_clone().unwrap();
                std::thread::spawn(move || {
                    std::thread::sleep(delay);
                    socket.send_to(&bytes, from).ok();
                });
                continue;
            }
            Manner::Garbage => bytes[4..].fill(0xee),
            Manner::Truncates => bytes.truncate(bytes.len() - 3),
            _ => {}
        }
        socket.send_to(&bytes, from).ok();
    }
}

fn serve_tcp(listener: &TcpListener, zone: &Weak<Mutex<Zone>>) {
    for stream in listener.incoming().flatten() {
        let Some(zone) = zone.upgrade() else { return };
        std::thread::spawn(move || answer_over_tcp(stream, &zone));
    }
}

fn answer_over_tcp(mut stream: TcpStream, zone: &Mutex<Zone>) -> io::Result<()> {
    let mut len = [0; 2];
    stream.read_exact(&mut len)?;
    let mut packet = vec![0; u16::from_be_bytes(len).into()];
    stream.read_exact(&mut packet)?;
    let bytes = zone.lock().unwrap().answer(Message::from_vec(&packet).unwrap()).to_vec().unwrap();
    stream.write_all(&[&(bytes.len() as u16).to_be_bytes(), &bytes[..]].concat())
}

impl Drop for DnsServer {
    fn drop(&mut self) {
        self.zone = Arc::default();
        let _wakes_the_listener = TcpStream::connect(self.address);
    }
}

impl Zone {
    fn answer(&mut self, request: Message) -> Message {
        let mut response = Message::response(request.metadata.id, OpCode::Query);
        self.asked.extend(request.queries.iter().map(|query| query.name.clone()));
        response.queries = request.queries;
        match self.manner {
            Manner::Refuses => response.metadata.response_code = ResponseCode::Refused,
            Manner::Fails => response.metadata.response_code = ResponseCode::ServFail,
            Manner::Lame => {}
            _ => self.look_up(&mut response),
        }
        response
    }

    /// Follows one alias, and leaves any second one to the client.
    fn look_up(&self, response: &mut Message) {
        response.metadata.authoritative = true;
        response.metadata.recursion_available = true;
        let Some(query) = response.queries.first().cloned() else { return };
        let mut name = &query.name;
        for _ in 0..2 {
            let named: Vec<_> = self.records.iter().filter(|it| it.name == *name).collect();
            if named.is_empty() {
                response.metadata.response_code = ResponseCode::NXDomain;
            }
            let wanted = [query.query_type, RecordType::CNAME];
            let answers = named.iter().filter(|record| wanted.contains(&record.record_type()));
            response.add_answers(answers.map(|&record| record.clone()));
            let Some(RData::CNAME(target)) = named.first().map(|it| &it.data) else { break };
            name = target;
        }
        if response.answers.is_empty() {
            let soa = SOA::new(self::name("ns.test"), self::name("admin.test"), 1, 1, 1, 1, TTL);
            response.add_authority(Record::from_rdata(Name::root(), TTL, RData::SOA(soa)));
        }
    }
}
