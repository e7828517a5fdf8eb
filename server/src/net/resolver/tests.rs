use std::fs;

use quorate_harness::DnsServer;

use super::*;

/// A resolver with a name server and a hosts file of its own.
fn setup() -> (DnsServer, Resolver) {
    let dns = DnsServer::start();
    let (conf_file, hosts_file) = (dns.resolv_conf(), dns.resolv_conf().with_file_name("hosts"));
    (dns, Resolver { conf_file: Some(conf_file.into()), hosts_file: hosts_file.into() })
}

async fn addresses(resolver: &Resolver, host: &str) -> String {
    resolver.lookup_ip(host).await.map_or_else(|error| error.answer, |ips| format!("{ips:?}"))
}

#[tokio::test]
async fn neither_a_miss_nor_an_answer_is_cached() {
    let (dns, resolver) = setup();
    assert_eq!(addresses(&resolver, "a.test").await, "no such host (NXDOMAIN)");
    dns.add_address("a.test", "::1");
    dns.add_address("a.test", "127.0.0.2");
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.2, ::1]");
    dns.remove("a.test");
    dns.add_address("a.test", "127.0.0.3");
    assert_eq!(addresses(&resolver, "A.test.").await, "[127.0.0.3]");
}

#[tokio::test]
async fn the_hosts_file_comes_first_and_is_read_anew() {
    let (dns, resolver) = setup();
    dns.add_address("a.test", "127.0.0.2");
    dns.add_pointer("127.0.0.3", "b.test");
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.2]");
    fs::write(&resolver.hosts_file, b"# caf\xe9\n127.0.0.3 a.test\n").unwrap();
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.3]");
    assert_eq!(resolver.reverse([127, 0, 0, 3].into()).await.unwrap(), ["a.test", "b.test"]);
}

#[tokio::test]
async fn ndots_decides_whether_the_search_list_comes_first() {
    let (dns, resolver) = setup();
    dns.add_address("a.test", "127.0.0.2");
    dns.add_address("a.test.two.test", "127.0.0.3");
    dns.add_address("short.two.test", "127.0.0.4");
    dns.configure("search one.test two.test\noptions trust-ad");
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.2]");
    assert_eq!(addresses(&resolver, "short").await, "[127.0.0.4]");
    dns.configure("search one.test two.test\noptions trust-ad ndots:5");
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.3]");
    assert_eq!(addresses(&resolver, "a.test.").await, "[127.0.0.2]");
}

#[tokio::test]
async fn without_a_name_server_only_the_hosts_file_answers() {
    let (dns, resolver) = setup();
    fs::write(dns.resolv_conf(), "").unwrap();
    fs::write(&resolver.hosts_file, "127.0.0.3 a.test\n").unwrap();
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.3]");
    assert_eq!(addresses(&resolver, "localhost").await, "[127.0.0.1, ::1]");
    assert!(addresses(&resolver, "b.test").await.contains("no name server"));
    fs::remove_file(dns.resolv_conf()).unwrap();
    assert!(addresses(&resolver, "b.test").await.contains("cannot read QUORATE_RESOLV_CONF"));
}

#[test]
fn name_servers_may_have_a_port_and_have_a_default() {
    let servers = |text: &str| {
        let conf = Conf::parse(text.as_bytes(), "127.0.0.1:53".parse().ok()).unwrap();
        let servers = conf.config.name_servers.iter();
        servers.map(|it| format!("{} {}", it.ip, it.connections[0].port)).collect::<Vec<_>>()
    };
    assert_eq!(servers(""), ["127.0.0.1 53"]);
    let text = "nameserver [::1]:54 # ours\r\nnameserver\nnameserver junk\nnameserver 127.0.0.2";
    assert_eq!(servers(text), ["::1 54", "127.0.0.2 53"]);
}
