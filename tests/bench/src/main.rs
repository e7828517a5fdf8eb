//! Runs quorate and etcd in turn on the same work, and prints their figures side by side.

mod alarm;
mod anonymous;
mod bench;
mod chart;
mod client;
mod cloud;
mod corpus;
mod data;
mod files;
mod go_client;
mod http2;
mod loads;
mod meter;
mod noise;
mod plain;
mod probe;
mod protobuf;
mod report;
mod sampler;
mod traffic;
mod watchers;
mod work;

use std::fs;
use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Arg, ArgAction, ArgGroup, ArgMatches, Command, arg};
use serde_json::json;
use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

use bench::Bench;
use chart::Chart;
use client::Client;
use corpus::Corpus;
use loads::{LOADS, Load, QUORATE_ONLY};
use report::Figure;

fn command_line() -> Command {
    let names = LOADS.iter().flat_map(|load| [load.group, load.name]).chain(["all"]);
    let catalogue: String = LOADS
        .iter()
        .map(|load| format!("  {:<12}{:<20}{}\n", load.group, load.name, load.about))
        .collect();
    let count = |most| RangedU64ValueParser::<usize>::new().range(1..=most);
    let program = |path: &str| fs::canonicalize(path);
    Command::new("scripts/bench")
        .about("Runs quorate and etcd in turn on the same work. Data goes under TMPDIR.")
        .after_help(format!("Groups and loads:\n{catalogue}"))
        .args([
            Arg::new("loads")
                .help("Loads, groups or `all`")
                .num_args(1..)
                .default_value("plain")
                .value_parser(PossibleValuesParser::new(names))
                .hide_possible_values(true),
            arg!(--quorate <PATH> "The quorate binary").value_parser(program),
            arg!(--etcd <PATH> "The etcd binary").value_parser(program),
            arg!(--only <SERVER> "Measure one of them").value_parser(["quorate", "etcd"]),
            arg!(--runs <N> "Report the medians of this many runs")
                .value_parser(count(100))
                .default_value("1"),
            arg!(--scale <FACTOR> "Multiply the amount of work")
                .value_parser(positive)
                .default_value("1"),
            arg!(--connections <N> "Client connections, spread over the members")
                .value_parser(count(50_000))
                .default_value("12"),
            arg!(--members <N> "Override the cluster's size").value_parser(count(9)),
            arg!(--"value-bytes" <N> "Override the size of values")
                .value_parser(count(data::MAX_VALUE_BYTES as u64)),
            arg!(--objects <FILE> "Make values from this output of scripts/objects, not of random bytes")
                .value_parser(Corpus::read),
            arg!(--tls "Mutual TLS for clients and between members, except in the group `beside`"),
            arg!(--"same-address" "In the group `beside`, both clients connect from 127.0.0.1"),
            arg!(--"quorate-flag" <FLAG> "A flag for quorate's members")
                .allow_hyphen_values(true)
                .action(ArgAction::Append),
            arg!(--json <FILE> "Also write the figures to this file"),
            arg!(--chart <FILE> "Also draw the ratios in this SVG file").conflicts_with("only"),
        ])
        .group(ArgGroup::new("servers").args(["quorate", "etcd"]).multiple(true).required(true))
        .args_override_self(true)
}

fn positive(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&number| number > 0.0).ok_or("not a positive number")
}

fn benches(options: &ArgMatches) -> Vec<(&'static str, Bench)> {
    let bench = |server: &'static str| {
        let is_etcd = server == "etcd";
        let flags = options.get_many("quorate-flag").filter(|_| !is_etcd);
        let bench = Bench {
            program: options.get_one::<PathBuf>(server)?.clone(),
            is_etcd,
            quorate: options.get_one("quorate").cloned(),
            flags: flags.into_iter().flatten().cloned().collect(),
            client: Client::Lean,
            in_cloud: false,
            scale: *options.get_one("scale")?,
            connections: *options.get_one("connections")?,
            tls: options.get_flag("tls"),
            same_address: options.get_flag("same-address"),
            objects: options.get_one("objects").copied(),
            members: options.get_one("members").copied(),
            value_bytes: options.get_one("value-bytes").copied(),
        };
        Some((server, bench))
    };
    let is_wanted =
        |server: &&str| options.get_one::<String>("only").is_none_or(|only| only == server);
    ["quorate", "etcd"].into_iter().filter(is_wanted).filter_map(bench).collect()
}

/// The generator has one thread, so that it takes at most one core from the servers.
fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// The servers alternate, so that a drift in the machine's speed touches both.
fn measure<'a>(
    load: &Load,
    benches: &[(&'a str, Bench)],
    runs: usize,
) -> Vec<(&'a str, Vec<Figure>)> {
    let mut results = vec![Vec::new(); benches.len()];
    for _ in 0..runs {
        for ((_, bench), results) in benches.iter().zip(&mut results) {
            results.push(LocalSet::new().block_on(&runtime(), (load.run)(bench.clone())));
        }
    }
    benches
        .iter()
        .zip(results)
        .map(|((server, _), runs)| (*server, report::medians(&runs)))
        .collect()
}

fn main() {
    let options = command_line().get_matches();
    let benches = benches(&options);
    for (server, bench) in &benches {
        let version = quorate_harness::command(&bench.program).arg("--version").output().unwrap();
        let version = String::from_utf8_lossy(&version.stdout);
        let version = version.lines().find(|line| line.starts_with(server)).unwrap_or("?");
        println!("{server}: {} ({version})", bench.program.display());
    }

    let wanted: Vec<&String> = options.get_many("loads").unwrap().collect();
    let is_wanted =
        |load: &&Load| wanted.iter().any(|&w| [load.name, load.group, "all"].contains(&&**w));
    let (mut records, mut chart) = (Vec::new(), Chart::default());
    for load in LOADS.iter().filter(is_wanted) {
        println!("\n{}: {}", load.name, load.about);
        let mut benches = benches.clone();
        benches.retain(|(_, bench)| !(bench.is_etcd && load.name == QUORATE_ONLY));
        if benches.is_empty() {
            continue;
        }
        let columns = measure(load, &benches, *options.get_one("runs").unwrap());
        report::print_table(&columns);
        if let (Some(path), [(_, quorate), (_, etcd)]) =
            (options.get_one::<String>("chart"), &columns[..])
        {
            chart.add(load.name, quorate, etcd);
            fs::write(path, chart.svg().unwrap()).expect("a writable --chart file");
        }
        for (server, figures) in columns {
            records.extend(figures.into_iter().map(|Figure { name, value, unit }| {
                let unit = format!("{unit:?}");
                json!({"load": load.name, "server": server, "figure": name, "value": value, "unit": unit})
            }));
        }
        if let Some(path) = options.get_one::<String>("json") {
            fs::write(path, format!("{:#}\n", json!(records))).expect("a writable --json file");
        }
    }
}
