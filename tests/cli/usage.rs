//! Help, the version, completions, and command lines that must not start a server.

use quorate_harness::{Node, command};

use crate::{QUORATE, quorate, run};

#[test]
fn the_version_starts_with_the_line_that_tools_parse() {
    let expected = format!("etcd Version: 3.7.1\nquorate Version: {}\n", env!("CARGO_PKG_VERSION"));
    for spelling in ["--version", "-version", "version"] {
        let outcome = quorate(&[spelling]);
        assert!(outcome.code == Some(0) && outcome.stdout.starts_with(&expected), "{outcome:?}");
    }
}

#[test]
fn help_is_grouped_and_has_examples() {
    for spelling in ["--help", "-h", "help"] {
        let outcome = quorate(&[spelling]);
        assert_eq!(outcome.code, Some(0));
        for expected in [
            "\nExamples:\n",
            "\nTLS:\n",
            "  completions",
            "--resolve-timeout <DURATION>",
            "[default: 30s]",
        ] {
            assert!(outcome.stdout.contains(expected), "{expected}");
        }
    }
    assert!(quorate(&["help", "completions"]).stdout.contains("Usage: quorate completions"));
    let family = quorate(&["migrate", "--help"]).stdout;
    assert!(family.contains("raise-version  Raise the etcd version"), "{family}");
}

#[test]
fn a_closed_reader_is_no_failure() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let outcome = run(command(QUORATE).arg("--help").stdout(writer));
    assert_eq!((outcome.code, outcome.stderr.as_str()), (Some(0), ""));
}

#[test]
fn completions_know_flags_choices_and_commands() {
    for shell in ["bash", "zsh", "fish"] {
        let script = quorate(&["completions", shell]).stdout;
        for word in ["initial-cluster-state", "existing", "completions"] {
            assert!(script.contains(word), "{shell} lacks {word}");
        }
    }
}

#[test]
fn a_command_line_that_does_not_parse_exits_with_2() {
    for (args, expected) in [
        (&["--initial-clutser=x"][..], "did you mean --initial-cluster?"),
        (&["completion"], "did you mean completions?"),
        (&["completions", "csh"], "name one shell"),
        (&["snapshot"], "choose one of: snapshot save, "),
        (&["snapshto", "save", "--help"], "is not a valid flag or command"),
        (&["--name=a", "doctor"], "is not a valid flag"),
        (&["--\x1b[2J"], r"unknown flag --\u{1b}[2J"),
    ] {
        let outcome = quorate(args);
        assert!(outcome.code == Some(2) && outcome.stderr.contains(expected), "{outcome:?}");
    }
}

#[test]
fn a_variable_that_competes_with_a_flag_stops_the_start() {
    let node = Node::new(QUORATE, "b");
    let outcome = run(node.command().env("ETCD_NAME", "a"));
    assert!(outcome.code == Some(1) && outcome.stderr.contains("ETCD_NAME"), "{outcome:?}");
    assert!(!node.data_dir.exists());
}

#[test]
fn a_bad_url_is_quoted_with_its_fault() {
    for (url, fault) in [("http://::1:2379", "brackets"), ("http://127.0.0.1:2379/x", "path")] {
        let mut node = Node::new(QUORATE, "a");
        node.set_flag("--advertise-client-urls", url);
        let outcome = run(&mut node.command());
        assert_eq!(outcome.code, Some(2));
        for expected in ["--advertise-client-urls", &format!("{url:?}"), fault] {
            assert!(outcome.stderr.contains(expected), "{outcome:?}");
        }
    }
}
