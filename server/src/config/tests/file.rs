//! `--config-file`.

use std::time::Duration;

use proptest::prelude::*;

use super::*;

const SAMPLE: &str = include_str!("../../../../deploy/quorate.yml");
const DENSE: &str = "name: &n a\ninitial-cluster-token: *n\nelection-timeout: 0x3e8\n\
    log-outputs: [stderr, 'b']\nwatch-progress-notify-interval: 1e+09\ncors: |\n  *\n\
    client-transport-security: &t {auto-tls: yes}\npeer-transport-security:\n  <<: *t\n";

#[track_caller]
fn assert_same(yaml: &str, flags: &str) {
    assert_eq!(picture(load_yaml(yaml)), picture(load_with(flags, &[])), "{yaml}");
}

#[test]
fn the_sample_loads_without_a_word() {
    let (config, notices) = load_yaml(SAMPLE).unwrap();
    assert_eq!(
        config.storage.auto_compaction,
        Some(AutoCompaction::Periodic(Duration::from_hours(1)))
    );
    assert_eq!(notices, []);
}

#[test]
fn defaults_are_those_of_the_flags() {
    assert_same("", "");
    assert_same(
        "name: a\nwal-dir:\ncors: ''\npre-vote: ~\nclient-transport-security:\n",
        "--name a",
    );
}

#[test]
fn durations_are_text_or_nanoseconds() {
    for value in ["1s", "1000000000", "'1000000000'", "1e+09"] {
        let (config, _) = load_yaml(format!("watch-progress-notify-interval: {value}")).unwrap();
        assert_eq!(config.member.watch_progress_interval, Duration::from_secs(1), "{value}");
    }
}

#[test]
fn values_as_people_write_them() {
    for (yaml, flags) in [
        ("name: 007", "--name 007"),
        ("Name: 'null'", "--name null"),
        ("max-txn-ops: '5'\npre-vote: \"false\"", "--max-txn-ops 5 --pre-vote=false"),
        ("pre-vote: no\nproxy: true", "--pre-vote=false --proxy on"),
        ("heartbeat-interval: 50ms", "--heartbeat-interval 50"),
        ("auto-compaction-retention: 2", "--auto-compaction-retention 2h"),
        ("cors: [a, b]", "--cors a,b"),
        ("cors: a, b", "--cors a,b"),
        ("cors: >\n  a,\n  b\n", "--cors a,b"),
        (
            "initial-cluster:\n  a: http://a:1\n  b: http://b:1",
            "--initial-cluster a=http://a:1,b=http://b:1",
        ),
        ("feature-gates: {CompactHashCheck: true}", "--feature-gates CompactHashCheck=true"),
        ("---\nname: a\n---\n", "--name a"),
        (r#"{"name": "a", "max-wals": 2}"#, "--name a --max-wals 2"),
        ("experimental-corrupt-check-time: 1m", "--corrupt-check-time 1m"),
    ] {
        assert_same(yaml, flags);
    }
}

#[test]
fn nested_sections_stand_for_flags() {
    assert_same(
        "client-transport-security: &tls {cert-file: c, key-file: k, client-cert-auth: true}
peer-transport-security:
  <<: *tls
  key-file: pk
  allowed-cn: [a, b]
socket-options: {reuse-port: true}
discovery-config:
  token: t
  client: {endpoints: ['d:1'], dial-timeout: 1000000000, secure: {cacert: ca}}",
        "--cert-file c --key-file k --client-cert-auth --peer-cert-file c --peer-key-file pk \
         --peer-client-cert-auth --peer-cert-allowed-cn a,b --socket-reuse-port --discovery-token t \
         --discovery-endpoints https://d:1 --discovery-dial-timeout 1s --discovery-cacert ca",
    );
}

#[test]
fn encodings_and_line_ends_change_nothing() {
    let windows = format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"));
    let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    let latin1_comment = [b"# caf\xe9\n", SAMPLE.as_bytes()].concat();
    for bytes in
        [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), latin1_comment, windows.clone().into()]
    {
        assert_eq!(picture(load_yaml(bytes)), picture(load_yaml(SAMPLE)));
    }
}

#[test]
fn doubtful_keys_are_named() {
    for (yaml, expected) in [
        ("name: a\ndata_dir: d", "data_dir (etcd.yml, line 2); did you mean data-dir?"),
        ("peer-transport-security:\n  client-cert-aut: true", "did you mean client-cert-auth?"),
        ("# nothing", "etcd.yml is empty"),
        ("client-transport-securty: {}", "did you mean client-transport-security?"),
        ("name: a\nname: b", "name (etcd.yml, line 2) overrides name (etcd.yml, line 1)"),
    ] {
        assert_warns(load_yaml(yaml), expected);
    }
}

#[test]
fn a_bad_file_names_the_place() {
    let laughs: String =
        (1..9).map(|n| format!("k{n}: &k{n} [{}]\n", format!("*k{},", n - 1).repeat(9))).collect();
    for (yaml, expected) in [
        ("name: a\nmax-wals: many", r#"max-wals (etcd.yml, line 2): "many" is not a whole number"#),
        ("name: [a, b]", "takes a single value"),
        ("name: a\n  b: c", "etcd.yml, line 2: this is not YAML"),
        ("peer-transport-security: yes", "must hold indented"),
        ("ETCD_NAME=a", "must hold YAML lines"),
        ("name: a\n---\nname: b", "second document"),
        ("name: a\0\nclient-cert-auth: true", "NUL"),
        ("# \u{a0}\nname:\u{a0}a", "line 2: replace the no-break space"),
        ("a: &a [*a]", "refers to itself"),
        (&"- ".repeat(100_000), "too deep"),
        (&format!("k0: &k0 x\n{laughs}"), "too many values"),
    ] {
        assert_refused(load_yaml(yaml), expected);
    }
    assert_refused(load_yaml(b"name: caf\xe9"), "not UTF-8");
    assert_refused(
        load_with("--config-file /no/such.yml", &[]),
        "cannot read --config-file /no/such",
    );
}

#[test]
fn a_file_replaces_flags_and_variables() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "max-wals: 2").unwrap();
    let variables = [("ETCD_CONFIG_FILE", file.path().to_str().unwrap()), ("ETCD_NAME", "a")];
    let loaded = || load_with("--name b --client-cert-auth", &variables);
    assert_eq!(picture(loaded()), picture(load_with("--max-wals 2", &[])));
    assert_warns(loaded(), "ignoring --client-cert-auth, --name, ETCD_NAME");
}

proptest! {
    #[test]
    fn no_file_causes_a_panic(yaml in r#"(name|cors|<<|&a |\*a|: |- |---|\n|  |[\[\]{},?|>!"'#%\t]|\PC){0,24}"#) {
        let _ = load_yaml(yaml);
    }

    #[test]
    fn no_edit_of_a_good_file_causes_a_panic(yaml in crate::mutations::of(&[SAMPLE, DENSE])) {
        let _ = load_yaml(yaml);
    }
}
