//! The command line and the environment.

use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::config::scalar::parse_integer;

#[test]
fn gos_spellings_agree() {
    for line in ["-name x", "-name=x", "--name x", "--name=x", "--name y --name x", "--name x --"] {
        assert_eq!(config(line).member.name, "x", "{line}");
    }
    for (line, on) in
        [("", true), ("=false", false), ("=T", true), ("=0", false), ("=False", false)]
    {
        assert_eq!(config(&format!("--force-new-cluster{line}")).cluster.force_new, on, "{line}");
    }
    assert_eq!(config("--quota-backend-bytes -1").storage.quota_bytes, u64::MAX);
}

#[test]
fn durations() {
    let nanos = |text| parse_duration(text).map(|duration| duration.as_nanos());
    for (text, expected) in [
        ("0", 0),
        ("1d12h", 129_600_000_000_000),
        ("+5s", 5_000_000_000),
        ("1h2m3.5s", 3_723_500_000_000),
        (".5ms", 500_000),
        ("1.µs", 1_000),
        ("0.3333333333333333333333h", 1_199_999_999_999),
        ("9223372036854775807ns", i64::MAX as u128),
    ] {
        assert_eq!(nanos(text), Some(expected), "{text}");
    }
    for text in ["", "5", "s", ".s", "1w", "-1s", "1 s", "1s2", "1.2.3s", "2562048h", "1e3s"] {
        assert_eq!(nanos(text), None, "{text}");
    }
}

#[test]
fn integers() {
    for (text, expected) in [
        ("0", 0),
        ("-1", -1),
        ("0x1E", 30),
        ("010", 8),
        ("1_000", 1000),
        ("8.589934592e+09", 8 << 30),
        ("100.0", 100),
        ("18446744073709551615", i64::MAX),
    ] {
        assert_eq!(parse_integer(text), Some(expected), "{text}");
    }
    for text in ["", "-", "1.5", "1,000", "10.000", "8GB", "09", "inf", "1e30", "--1"] {
        assert_eq!(parse_integer(text), None, "{text}");
    }
}

#[test]
fn sizes_and_days_work_in_all_three_ways() {
    let plain = "--quota-backend-bytes=8589934592 --max-request-bytes=1500000 \
                 --auto-compaction-retention=24";
    let flags =
        "--quota-backend-bytes 8GiB --max-request-bytes=1.5MB -auto-compaction-retention 1d";
    let variables = [
        ("ETCD_QUOTA_BACKEND_BYTES", "8Gi"),
        ("ETCD_MAX_REQUEST_BYTES", "1500kb"),
        ("ETCD_AUTO_COMPACTION_RETENTION", "1d"),
    ];
    let file = "quota-backend-bytes: 8 GiB\nmax-request-bytes: 1.5M\nauto-compaction-retention: 1d";
    for loaded in [load_with(flags, &[]), load_with("", &variables), load_yaml(file)] {
        assert_eq!(picture(loaded), picture(load_with(plain, &[])));
    }
    for size in ["1.5", "10.000", "1,5GiB", "8GiBs", "GiB", "-1GiB", "99999PiB", "0.1B", "0.0001KB"]
    {
        assert_refused(load_with(&format!("--quota-backend-bytes={size}"), &[]), "like 8GiB");
    }
}

#[test]
fn a_value_keeps_its_spelling() {
    for value in ["-x", "-name", "--no-flag", "--", "-", "--help", "a=b", "=", "doctor", ""] {
        for args in [vec!["-name".into(), value.into()], vec![format!("--name={value}")]] {
            assert_eq!(SERVER.parse(&args).unwrap().values.text("name"), value, "{args:?}");
        }
    }
}

#[test]
fn the_last_of_a_flags_names_wins() {
    for (line, expected) in [
        ("--snapshot-catchup-entries 1 --experimental-snapshot-catchup-entries 2", 2),
        ("-experimental-snapshot-catchup-entries 2 --snapshot-catchup-entries 1", 1),
    ] {
        assert_eq!(config(line).raft.snapshot_catchup_entries, expected);
    }
    assert_refused(load_with("--experimental-max-learners x", &[]), "--experimental-max-learners:");
}

#[test]
fn the_flag_for_a_downgrade_to_3_4_is_accepted() {
    let loaded = load_with("--next-cluster-version-compatible", &[]);
    assert_eq!(picture(loaded), picture(load_with("", &[])));
}

#[test]
fn lists_are_repeated_or_comma_separated() {
    let flag = "--listen-peer-urls";
    let repeated = || load_with(&format!("{flag} http://[::1]:1 {flag} unix:///a.sock"), &[]);
    let joined = load_with(&format!("{flag} http://[::1]:1,unix:///a.sock,"), &[]);
    assert_eq!(picture(repeated()), picture(joined));
    assert_warns(repeated(), "--listen-peer-urls is repeated");
    let spelt_twice = config(&format!("{flag} http://[::0:0]:1,http://[::]:1"));
    assert_eq!(spelt_twice.peer.listen.len(), 1);
}

#[test]
fn a_bad_command_line_names_the_fault() {
    for (line, expected) in [
        ("--data-dri x", "unknown flag --data-dri; did you mean --data-dir?"),
        ("--listen_peer_urls x", "did you mean --listen-peer-urls?"),
        ("--zzz", "unknown flag --zzz; --help lists the flags"),
        ("--name", "--name needs a value"),
        ("--name --client-cert-auth", "--name needs a value"),
        ("--client-cert-auth false", r#""false" is not a valid flag; write --flag=false"#),
        ("--pre-vote=maybe", r#"--pre-vote: "maybe" is not true or false"#),
        ("--initial-cluster-state=old", r#""old" is not one of new, existing, auto"#),
        ("--resolve-timeout=30", "not a duration with a unit"),
        ("--max-txn-ops=-1", "the least is 0"),
        ("--max-learners=4294967296", "the most is 4294967295"),
    ] {
        assert_refused(load_with(line, &[]), expected);
    }
}

#[test]
fn a_flag_and_value_in_one_argument_does_not_echo_the_value() {
    let error = SERVER.parse(&["--discovery-password hunter2".into()]).err().unwrap().to_string();
    assert!(error.contains("write --discovery-password=VALUE") && !error.contains("hunter2"));
}

#[test]
fn flags_may_follow_operands() {
    let args = ["--debug", "a", "--name", "n", "-", "--", "--name"].map(String::from);
    let parsed = SERVER.parse(&args).unwrap();
    assert_eq!(parsed.operands, ["a", "-", "--name"]);
    assert_eq!(parsed.values.text("name"), "n");
}

#[test]
fn variables_fill_in_for_flags() {
    let variables = [
        ("ETCD_NAME", "a"),
        ("ETCD_EXPERIMENTAL_CORRUPT_CHECK_TIME", "1m"),
        ("ETCD_DATA_DIR", ""),
        ("ETCDCTL_API", "3"),
    ];
    let (config, notices) = load_with("--data-dir d", &variables).unwrap();
    assert_eq!((config.member.name.as_str(), config.storage.data_dir.to_str()), ("a", Some("d")));
    assert_eq!(config.checks.periodic, Some(Duration::from_secs(60)));
    assert_eq!(notices, []);
}

#[test]
fn a_bad_variable_is_named() {
    assert_refused(load_with("--name b", &[("ETCD_NAME", "a")]), "ETCD_NAME conflicts with --name");
    assert_refused(load_with("", &[("ETCD_PRE_VOTE", "2")]), "ETCD_PRE_VOTE: \"2\" is not");
    assert_warns(
        load_with("", &[("ETCD_DATADIR", "d")]),
        "ETCD_DATADIR; did you mean ETCD_DATA_DIR?",
    );
    assert_warns(load_with("", &[("ETCD_VERSION", "v3.5.0")]), "unknown environment variable");
}

const GOOD_LINES: &[&str] = &[
    "--name a --initial-cluster a=http://h:1,b=https://[::1]:2 -initial-advertise-peer-urls http://h:1",
    "--heartbeat-interval=100 --election-timeout 1000 --quota-backend-bytes=9223372036854775807",
    "--auto-compaction-mode periodic --auto-compaction-retention=1h30m0.5s --pre-vote=false",
    "--feature-gates=InitialCorruptCheck=true --auth-token=simple --grpc-keepalive-timeout=2562047h",
    "--enable-log-rotation --log-outputs=f --log-rotation-config-json={\"maxsize\":100}",
];

proptest! {
    #[test]
    fn no_edit_of_a_good_line_causes_a_panic(line in crate::mutations::of_text(GOOD_LINES)) {
        let _ = load_with(&line, &[]);
    }

    #[test]
    fn no_value_causes_a_panic(
        flag in prop::sample::select(SERVER.flags().map(|flag| flag.name).collect::<Vec<_>>()),
        value in r"(0|9223372036854775807|http://|unix:|\[|\]|[-+.,:=/%_ehms1]|\PC){0,6}",
    ) {
        if let Ok(arguments) = SERVER.parse(&[format!("--{flag}={value}")]) && flag != "config-file" {
            let _ = load(arguments, &Environment::new());
        }
    }
}
