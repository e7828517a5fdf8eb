use crate::config::limits_file::parse;
use crate::service::shares::{ClientLimits, LimitTable};

const SAMPLE: &str = "\
log-only: true
everyone-else:
  requests-per-second: 1000
clients:
  kube-apiserver:
  backup: {bytes-per-second: 10MiB, log-only: false}
  '[2001:DB8:0::1]':
    watches: 0
    leases: 020
";

fn read(text: &str) -> Result<LimitTable, String> {
    parse(text.as_bytes(), "limits.yml").map_err(|error| error.to_string())
}

#[test]
fn a_named_client_has_only_its_own_limits() {
    let limits = |most, log_only| ClientLimits { most, log_only };
    let named = [
        ("kube-apiserver".into(), limits([None; 4], true)),
        ("backup".into(), limits([None, Some(10 << 20), None, None], false)),
        ("2001:db8::1".into(), limits([None, None, Some(0), Some(20)], true)),
    ];
    let table =
        LimitTable { named: named.into(), others: limits([Some(1000), None, None, None], true) };
    assert_eq!(read(SAMPLE).as_ref(), Ok(&table));
    assert_eq!(read(&format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))), Ok(table));
    assert_eq!(read("# nothing yet\n"), Ok(LimitTable::default()));
}

#[test]
fn a_fault_refuses_the_file_and_names_its_line() {
    for (text, complaint) in [
        (
            "client:\n  a:",
            "line 1: \"client\" is none of log-only, clients, everyone-else; did you mean clients?",
        ),
        ("clients:\n  a:\n    watchs: 1", "line 3: \"watchs\" is none of"),
        (
            "clients:\n  a:\n  watches: 1",
            "line 3: \"watches\" must be indented under a client's name",
        ),
        ("clients:\n  a:\n  a:", "line 3: \"a\" is there twice"),
        ("clients:\n  - a", "must hold indented"),
        ("clients:\n  10.0.0.0/8:", "give one IP address"),
        ("clients:\n  10.0.0.*:", "give one IP address"),
        ("clients:\n  10.0.0.3, 10.0.0.4:", "give one IP address"),
        ("clients:\n  everyone-else:", "without indentation"),
        ("everyone-else:\n  leases: 1\n  leases: 2", "line 3: \"leases\" is there twice"),
        ("everyone-else:\n  leases: -1", "must be a whole number, such as 500, not \"-1\""),
        ("everyone-else:\n  leases: 1,000", "not \"1,000\""),
        ("everyone-else:\n  leases:", "not \"\""),
        ("everyone-else:\n  requests-per-second: 0.5", "not \"0.5\""),
        ("everyone-else:\n  bytes-per-second: fast", "such as 10MiB"),
        ("log-only: perhaps", "true or false"),
    ] {
        let error = read(text).unwrap_err();
        assert!(error.starts_with("limits.yml") && error.contains(complaint), "{text:?}: {error}");
    }
}

proptest::proptest! {
    #[test]
    fn no_edit_of_a_good_file_causes_a_panic(yaml in crate::mutations::of(&[SAMPLE])) {
        let _any_answer = parse(&yaml, "limits.yml");
    }
}
