//! Properties of every flag.

use std::collections::HashSet;

use super::*;
use crate::config::environment::variable_name;

/// Settings under which the flags that depend on others have an effect.
const CONTEXTS: [&str; 9] = [
    "",
    "--backup-url=file:///a",
    "--audit-log=a",
    "--enable-distributed-tracing",
    "--advertise-client-urls=http://a:1 --auto-tls --auto-compaction-retention=1",
    "--discovery-token=t --discovery-endpoints=d:1",
    "--discovery-srv=d --feature-gates=CompactHashCheck=true",
    "--log-outputs=f",
    "--log-outputs=f --enable-log-rotation",
];

/// A valid value other than the default.
fn unusual(flag: &Flag) -> &'static str {
    match (flag.name, flag.kind) {
        ("initial-cluster", _) => "a=http://a:1",
        ("discovery", _) => "http://d/t",
        ("discovery-endpoints" | "distributed-tracing-address", _) => "e:2",
        ("discovery-user", _) => "u:p",
        ("feature-gates", _) => "InitialCorruptCheck=true",
        ("cipher-suites", _) => "TLS_AES_128_GCM_SHA256",
        ("log-rotation-config-json", _) => r#"{"maxsize":1}"#,
        ("election-timeout", _) => "2000",
        ("trusted-proxies", _) => "10.0.0.0/8",
        ("client-limits-file", _) => "/dev/null",
        ("backup-url", _) => "s3://b/p",
        ("backup-recipient", _) => "age1ql3z7hjy54pw3hyww5ayyfg7zqgvc7w3j2elw8zmrj2kg5sfn9aqmcac8p",
        ("cache-bytes" | "audit-log-max-bytes", _) => "7MiB",
        (_, Kind::Bool) if flag.default == "true" => "false",
        (_, Kind::Bool) => "true",
        (_, Kind::Duration) => "7s",
        (_, Kind::Urls) => "http://127.0.0.7:7",
        (_, Kind::Choice(choices)) => choices.last().unwrap(),
        _ => "7",
    }
}

#[test]
fn names_are_unique() {
    let mut seen = HashSet::new();
    SERVER.flags().flat_map(Flag::names).for_each(|name| assert!(seen.insert(name), "{name}"));
}

#[test]
fn every_flag_in_use_reaches_the_config_in_all_three_ways() {
    // The first two are not settings, and a password is invisible on purpose.
    let exempt = ["version", "config-file", "discovery-password"];
    let used = SERVER.flags().filter(|flag| flag.treatment == Treatment::Used);
    for flag in used.filter(|flag| !exempt.contains(&flag.name)) {
        let (name, value) = (flag.name, unusual(flag));
        let effect = CONTEXTS.into_iter().find_map(|context| {
            let with = load_with(&format!("{context} --{name}={value}"), &[]).ok()?;
            let with = picture(Ok(with));
            (with != picture(load_with(context, &[]))).then_some((context, with))
        });
        let (context, expected) = effect.unwrap_or_else(|| panic!("--{name} changes nothing"));
        let others = context.split_whitespace().filter(|arg| !arg.contains(&format!("-{name}=")));
        let others: Vec<_> = others.collect();
        if flag.kind == Kind::List && others.len() < context.split_whitespace().count() {
            continue;
        }
        for alias in flag.names() {
            let by_variable =
                load_with(&others.join(" "), &[(&variable_name("ETCD", alias), value)]);
            assert_eq!(picture(by_variable), expected, "{alias}");
            let keys =
                others.iter().map(|arg| arg[2..].split_once('=').unwrap_or((&arg[2..], "true")));
            let lines =
                keys.chain([(alias, value)]).map(|(key, value)| format!("{key}: '{value}'\n"));
            assert_eq!(picture(load_yaml(lines.collect::<String>())), expected, "{alias}");
        }
    }
}

#[test]
fn no_other_flag_passes_in_silence() {
    for flag in SERVER.flags().filter(|flag| flag.treatment != Treatment::Used) {
        let said = match load_with(&format!("--{}={}", flag.name, unusual(flag)), &[]) {
            Ok((_, notices)) => notices.iter().map(|notice| format!("{notice:?}")).collect(),
            Err(error) => vec![error.to_string()],
        };
        assert!(matches!(&said[..], [line] if line.contains(flag.name)), "{}: {said:?}", flag.name);
    }
}

#[test]
fn the_manual_lists_every_flag() {
    let manual = include_str!("../../../../docs/configuration.md");
    let mut missing = String::new();
    for flag in SERVER.flags() {
        let default =
            if flag.default.is_empty() { String::new() } else { format!("`{}`", flag.default) };
        let row = format!("| `--{}` | {default} | {} |", flag.name, flag.help);
        let names = flag.names().map(|name| format!("`--{name}`"));
        for text in names.chain((flag.treatment != Treatment::Tuning).then_some(row)) {
            if !manual.contains(&text) {
                missing += &format!("{text}\n");
            }
        }
    }
    assert!(missing.is_empty(), "docs/configuration.md lacks:\n{missing}");
}
