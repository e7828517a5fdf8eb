use std::fs;
use std::time::Duration;

use futures_util::future::join_all;
use quorate_harness::{DnsServer, Manner, eventually, in_time};
use tokio::time::timeout;

use super::*;

/// A resolver with a name server and a hosts file of its own.
fn setup() -> (DnsServer, Resolver) {
    let dns = DnsServer::start();
    let (conf_file, hosts_file) = (dns.resolv_conf(), dns.resolv_conf().with_file_name("hosts"));
    (dns, Resolver::with_files(Some(&conf_file), &hosts_file))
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
    let both = resolver.lookup_ip_like("a.test", "::1".parse().unwrap()).await.unwrap();
    assert_eq!(format!("{both:?}"), "[127.0.0.2, ::1]");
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
    fs::write(resolver.hosts.path(), b"# caf\xe9\n127.0.0.3 a.test\n").unwrap();
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.3]");
    assert_eq!(resolver.listed_names([127, 0, 0, 3].into()).await, ["a.test"]);
    assert_eq!(resolver.reverse([127, 0, 0, 3].into()).await.unwrap(), ["b.test"]);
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
    fs::write(resolver.hosts.path(), "127.0.0.3 a.test\n").unwrap();
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.3]");
    assert_eq!(addresses(&resolver, "localhost").await, "[127.0.0.1, ::1]");
    assert!(addresses(&resolver, "b.test").await.contains("no name server"));
    fs::remove_file(dns.resolv_conf()).unwrap();
    assert!(addresses(&resolver, "b.test").await.contains("cannot read QUORATE_RESOLV_CONF"));
}

#[tokio::test]
async fn a_file_is_parsed_again_only_when_it_differs() {
    let (_dns, resolver) = setup();
    let path = resolver.hosts.path();
    fs::write(path, "127.0.0.2 a.test\n").unwrap();
    let first = resolver.hosts.current().await.unwrap();
    fs::write(path, "127.0.0.2 a.test\n").unwrap();
    assert!(Arc::ptr_eq(&first, &resolver.hosts.current().await.unwrap()));
    for last in 3..9 {
        fs::write(path, format!("\u{feff}127.0.0.{last} a.test\r\n")).unwrap();
        assert_eq!(addresses(&resolver, "a.test").await, format!("[127.0.0.{last}]"));
    }

    // By now its stamp alone speaks for it.
    tokio::time::sleep(Duration::from_secs(3)).await;
    let settled = resolver.hosts.current().await.unwrap();
    assert!(Arc::ptr_eq(&settled, &resolver.hosts.current().await.unwrap()));
    let modified = fs::metadata(path).unwrap().modified().unwrap();
    fs::write(path, "\u{feff}127.0.0.9 a.test\r\n").unwrap();
    fs::File::open(path).unwrap().set_modified(modified).unwrap();
    assert_eq!(addresses(&resolver, "a.test").await, "[127.0.0.9]");
    fs::remove_file(path).unwrap();
    assert_eq!(addresses(&resolver, "a.test").await, "no such host (NXDOMAIN)");
}

fn add_every_kind(dns: &DnsServer) {
    dns.add_address("a.test", "127.0.0.2");
    dns.add_service("_etcd._tcp.test", "a.test", 2380);
    dns.add_pointer("127.0.0.2", "a.test");
}

async fn assert_finds_every_kind(resolver: &Resolver, case: impl std::fmt::Debug) {
    let (ips, services, names) = tokio::join!(
        addresses(resolver, "a.test"),
        resolver.lookup_srv("_etcd._tcp.test"),
        resolver.reverse([127, 0, 0, 2].into())
    );
    assert_eq!(ips, "[127.0.0.2]", "{case:?}");
    let places: Vec<_> = services.unwrap().into_iter().map(|it| (it.host, it.port)).collect();
    assert_eq!(places, [("a.test".into(), 2380)], "{case:?}");
    assert_eq!(names.unwrap(), ["a.test"], "{case:?}");
}

fn write_conf(resolver: &Resolver, lines: &[&str]) {
    fs::write(resolver.conf.path(), lines.join("\n")).unwrap();
}

#[tokio::test]
async fn the_next_server_is_asked_whichever_way_one_fails() {
    let manners = [Manner::Silent, Manner::Garbage, Manner::Refuses, Manner::Fails, Manner::Lame];
    join_all(manners.map(async |manner| {
        let (bad, (good, resolver)) = (DnsServer::that(manner), setup());
        add_every_kind(&good);
        write_conf(&resolver, &[&bad.line(), &bad.line(), &good.line(), "options timeout:0"]);
        assert_finds_every_kind(&resolver, manner).await;
        assert!(bad.times_asked("a.test") > 0);
    }))
    .await;
}

#[tokio::test]
async fn a_failure_says_what_each_server_did_after_every_attempt() {
    let (refusing, resolver) = setup();
    refusing.behave(Manner::Refuses);
    let failing = DnsServer::that(Manner::Fails);
    let closed = format!("nameserver 127.0.0.1:{}", quorate_harness::free_port());
    let options = "options timeout:30 attempts:3";
    write_conf(&resolver, &[&closed, &refusing.line(), &failing.line(), options]);
    let error = resolver.lookup_srv("a.test.").await.unwrap_err().answer;
    for part in ["cannot be reached: Connection refused", "answered REFUSED", "answered SERVFAIL"] {
        assert!(error.contains(part), "{error}");
    }
    assert_eq!([&refusing, &failing].map(|dns| dns.times_asked("a.test")), [3, 3]);
}

#[tokio::test]
async fn no_such_name_is_final() {
    let ((first, resolver), second) = (setup(), DnsServer::start());
    add_every_kind(&second);
    first.configure(&second.line());
    assert_eq!(addresses(&resolver, "a.test").await, "no such host (NXDOMAIN)");
    assert_eq!(second.times_asked("a.test"), 0);
}

#[tokio::test]
async fn impatient_callers_get_past_a_silent_server_which_later_has_its_place_back() {
    let ((first, resolver), second) = (setup(), DnsServer::start());
    first.add_address("a.test", "127.0.0.1");
    second.add_address("a.test", "127.0.0.2");
    first.behave(Manner::Silent);
    first.configure(&format!("{}\noptions timeout:1", second.line()));
    let finds = async |ips: &str| {
        let found = timeout(Duration::from_millis(500), addresses(&resolver, "a.test")).await;
        found.is_ok_and(|found| found == ips)
    };
    eventually("the second server's answer", async || finds("[127.0.0.2]").await).await;
    first.behave(Manner::Answers);
    eventually("the first server's answer", async || finds("[127.0.0.1]").await).await;
}

#[tokio::test]
async fn callers_that_never_wait_out_the_timeout_get_past_a_dead_search_domain() {
    let (dns, resolver) = setup();
    dns.behave(Manner::Ignores("dead.test"));
    dns.add_address("a.good.test", "127.0.0.2");
    dns.configure("search dead.test good.test\noptions timeout:1");
    let impatiently = async || timeout(Duration::from_millis(800), addresses(&resolver, "a")).await;
    let finds_it = async || impatiently().await.is_ok_and(|found| found == "[127.0.0.2]");
    eventually("an answer in time", finds_it).await;
}

#[tokio::test]
async fn a_server_that_ignores_one_domain_is_still_believed_about_another() {
    let ((own, resolver), public) = (setup(), DnsServer::start());
    own.behave(Manner::Ignores("dead.test"));
    own.add_address("a.good.test", "127.0.0.2");
    own.configure(&format!("{}\nsearch dead.test good.test\noptions timeout:1", public.line()));
    assert_eq!(addresses(&resolver, "a").await, "[127.0.0.2]");
    // And callers whose limit is shorter than the timeout get that answer too.
    let impatiently = async || timeout(Duration::from_millis(800), addresses(&resolver, "a")).await;
    eventually("an answer in time", async || impatiently().await.is_ok()).await;
    assert_eq!(addresses(&resolver, "a").await, "[127.0.0.2]");
}

#[tokio::test]
async fn rotate_spreads_lookups_over_the_servers() {
    let ((first, resolver), second) = (setup(), DnsServer::start());
    first.add_address("a.test", "127.0.0.1");
    second.add_address("a.test", "127.0.0.2");
    first.configure(&format!("{}\noptions rotate", second.line()));
    for last in [1, 2, 1, 2] {
        assert_eq!(addresses(&resolver, "a.test").await, format!("[127.0.0.{last}]"));
    }
}

#[tokio::test]
async fn a_server_that_drops_aaaa_questions_is_not_waited_for() {
    for options in ["", "single-request", "no-aaaa"] {
        let (dns, resolver) = setup();
        dns.behave(Manner::DropsAaaa);
        dns.add_address("a.two.test", "127.0.0.2");
        // To wait these out would outlast the test's patience.
        dns.configure(&format!(
            "search one.test two.test\noptions timeout:30 attempts:5 {options}"
        ));
        assert_eq!(in_time("a lookup", addresses(&resolver, "a")).await, "[127.0.0.2]");
    }
}

#[tokio::test]
async fn a_late_ipv6_address_is_waited_for_when_it_is_needed() {
    let (dns, resolver) = setup();
    dns.behave(Manner::DelaysAaaa(Duration::from_millis(600)));
    dns.add_address("only.test", "::1");
    dns.add_address("both.test", "::1");
    dns.add_address("both.test", "127.0.0.2");
    assert_eq!(addresses(&resolver, "only.test").await, "[::1]");
    let both = resolver.lookup_ip_like("both.test", "::2".parse().unwrap()).await.unwrap();
    assert_eq!(format!("{both:?}"), "[127.0.0.2, ::1]");
}

#[tokio::test]
async fn tcp_is_used_for_an_answer_that_is_cut_or_when_asked_for() {
    for (manner, options) in [(Manner::Truncates, ""), (Manner::IgnoresUdp, "options use-vc")] {
        let (dns, resolver) = setup();
        add_every_kind(&dns);
        dns.behave(manner);
        dns.configure(options);
        assert_finds_every_kind(&resolver, manner).await;
    }
    let (dns, resolver) = setup();
    (1..=100).for_each(|port| dns.add_service("_many._tcp.test", "a.test", port));
    assert_eq!(resolver.lookup_srv("_many._tcp.test").await.unwrap().len(), 100);
}

#[tokio::test]
async fn aliases_are_followed_but_not_in_circles() {
    let (dns, resolver) = setup();
    add_every_kind(&dns);
    for (alias, host) in [("b", "a"), ("c", "b"), ("d", "c"), ("x", "y"), ("y", "x")] {
        dns.add_alias(&format!("{alias}.test"), &format!("{host}.test"));
    }
    dns.add_alias("3.0.0.127.in-addr.arpa", "2.0.0.127.in-addr.arpa");
    assert_eq!(addresses(&resolver, "b.test").await, "[127.0.0.2]");
    assert_eq!(addresses(&resolver, "d.test").await, "[127.0.0.2]");
    assert_eq!(addresses(&resolver, "x.test").await, "the name has no such record");
    assert_eq!(resolver.reverse([127, 0, 0, 3].into()).await.unwrap(), ["a.test"]);
}

#[test]
fn the_search_list_is_the_last_one_given() {
    for (text, name, expected) in [
        ("search a b\ndomain c", "x", "x.c. x."),
        ("domain c\nsearch a. b", "x.y", "x.y. x.y.a. x.y.b."),
        ("search a\noptions ndots:0", "x", "x. x.a."),
        ("search a . a\noptions ndots:99", "x.y", "x.y.a. x.y."),
        ("search a\noptions no-tld-query", "x", "x.a."),
        ("search a..b _c # d\r\noptions novel ndots:2\r\nnovel", "x.y", "x.y._c. x.y."),
        ("search a", "x.", "x."),
        ("search a", "localhost", "localhost. localhost.a."),
    ] {
        let candidates = Conf::parse(text).candidates(&parse_name(name).unwrap());
        let candidates: Vec<_> = candidates.iter().map(Name::to_ascii).collect();
        assert_eq!(candidates.join(" "), expected, "{text}");
    }
}

#[test]
fn numbers_have_the_c_librarys_defaults_and_bounds() {
    let numbers = |text| {
        let Conf { options, .. } = Conf::parse(text);
        [options.ndots, options.timeout, options.attempts]
    };
    assert_eq!(numbers(""), [1, 5, 2]);
    assert_eq!(numbers("options ndots:0 timeout:0\noptions attempts:0"), [0, 1, 1]);
    assert_eq!(numbers("options ndots:99 timeout:99 attempts:99"), [15, 30, 5]);
}

#[test]
fn name_servers_may_have_a_port_or_a_zone_and_have_a_default() {
    let servers = |text: &str| {
        let servers = Conf::parse(text).or_local_host().servers;
        servers.iter().map(|it| it.socket_address().unwrap().to_string()).collect::<Vec<_>>()
    };
    assert_eq!(servers(""), ["127.0.0.1:53", "[::1]:53"]);
    let text = "nameserver [::1]:54 # ours\r\nnameserver\nnameserver junk\nnameserver 127.0.0.2;x";
    assert_eq!(servers(text), ["[::1]:54", "127.0.0.2:53"]);
    let text = "nameserver fe80::1%7\nnameserver [fe80::2%7]:54\nnameserver ::3\nnameserver ::4";
    assert_eq!(servers(text), ["[fe80::1%7]:53", "[fe80::2%7]:54", "[::3]:53"]);
}
