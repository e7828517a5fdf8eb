//! The loads, by name.

mod archive;
mod beside;
mod capacity;
mod features;
mod keys;
mod kubernetes;
mod operations;
mod pressure;
mod streams;

use std::pin::Pin;
use std::time::Duration;

use crate::bench::Bench;
use crate::client::Client;
use crate::report::Figure;

type Measuring = Pin<Box<dyn Future<Output = Vec<Figure>>>>;

pub(crate) struct Load {
    pub(crate) group: &'static str,
    pub(crate) name: &'static str,
    pub(crate) about: &'static str,
    pub(crate) run: fn(Bench) -> Measuring,
}

macro_rules! loads {
    ($($group:literal { $($name:literal, $about:literal: $run:expr;)* })*) => {
        pub(crate) const LOADS: &[Load] = &[$($(
            Load { group: $group, name: $name, about: $about, run: |bench| Box::pin($run(bench)) },
        )*)*];
    };
}

loads! {
    "plain" {
        "plain-put", "3 members, 40,000 puts of 256 B, 256 in flight": |bench| keys::put(plain(bench));
        "plain-put-one", "3 members, one put at a time to the leader": |bench| keys::put_one(plain(bench));
        "plain-read", "3 members, linearizable reads of 40,000 keys, 256 in flight": |bench| keys::read(plain(bench));
        "plain-create", "1 member, 50,000 Kubernetes-style create txns of 2 KiB": |bench| keys::create(plain(bench));
        "plain-list", "1 member, lists of 50,000 keys of 2 KiB, 4 at once": |bench| keys::list(plain(bench));
        "plain-page", "1 member, pages of 500 of those keys with the count, 4 at once": |bench| keys::page(plain(bench));
        "plain-watch", "3 members, 1,000 puts to 500 streams on one prefix, 16 writers": |bench| streams::fan_out(plain(bench));
    }
    "go" {
        "go-put", "plain-put, from the official Go client": |bench| keys::put(go(bench));
        "go-put-one", "plain-put-one, likewise": |bench| keys::put_one(go(bench));
        "go-read", "plain-read, likewise": |bench| keys::read(go(bench));
        "go-create", "plain-create, likewise": |bench| keys::create(go(bench));
        "go-list", "plain-list, likewise": |bench| keys::list(go(bench));
        "go-page", "plain-page, likewise": |bench| keys::page(go(bench));
        "go-watch", "plain-watch, likewise": |bench| streams::fan_out(go(bench));
    }
    "kubernetes" {
        "kubernetes", "3 members over TLS, the writes, watches and lists of 25,000 nodes": kubernetes::steady;
    }
    "peak" {
        "kubernetes-peak", "the highest multiple of those writes with a p99 under 100 ms": kubernetes::peak;
    }
    "cloud" {
        "cloud-put", "plain-put, with 2 ms more for each round trip between members and each sync": |bench| keys::put(cloud(bench));
        "cloud-put-one", "plain-put-one, likewise": |bench| keys::put_one(cloud(bench));
        "cloud-read", "plain-read, likewise": |bench| keys::read(cloud(bench));
        "cloud-kubernetes", "kubernetes, likewise": |bench| kubernetes::steady(cloud(bench));
    }
    "core" {
        "put", "3 members, 256 B puts, 256 in flight": keys::put;
        "put-one", "3 members, one put at a time to the leader": keys::put_one;
        "read", "3 members, linearizable reads, 256 in flight": keys::read;
        "create", "1 member, Kubernetes-style create txns of 2 KiB": keys::create;
        "list", "1 member, lists of 50,000 keys of 2 KiB, 4 at once": keys::list;
        "page", "1 member, pages of 500 of those keys with the count, 4 at once": keys::page;
        "watch", "1 member, events to 500 streams on one prefix, 16 writers": streams::fan_out;
    }
    "variants" {
        "put-tls", "put, over mutual TLS": |bench| keys::put(tls(bench));
        "read-tls", "read, over mutual TLS": |bench| keys::read(tls(bench));
        "watch-tls", "watch, over mutual TLS": |bench| streams::fan_out(tls(bench));
        "put-1000", "put, one in flight on each of 1,000 connections": |bench| keys::put(crowd(bench));
        "read-1000", "read, likewise": |bench| keys::read(crowd(bench));
        "put-5", "put, on 5 members": |bench| keys::put(five(bench));
        "read-5", "read, on 5 members": |bench| keys::read(five(bench));
        "put-sled", "put, with quorate on sled": |bench| keys::put(sled(bench));
    }
    "features" {
        "mixed", "3 members, 16 readers beside 256 writers": keys::read_under_writes;
        "leases", "3 members, 100,000 leases granted and kept alive": streams::leases;
        "watches", "1 member, 100,000 watches on distinct keys": streams::distinct_watches;
        "proxy", "1 member, directly and through a proxy (etcd's grpc-proxy)": features::proxy;
        "shared", "1 member, puts beside 1 and 1,000 equal watches on quorate's proxy": features::shared_watches;
        "auth", "3 members, auth on against off, and a burst of logins": features::auth;
        "failover", "3 members, 500 writes/s while the leader is stopped": operations::failover;
    }
    "beside" {
        "beside-nothing", "3 members, a quiet client's puts, pages and renewals": beside::nothing;
        "beside-puts", "the quiet client beside 2,048 puts in flight": beside::puts;
        "beside-lists", "the quiet client beside 8 lists of 100,000 keys at once": beside::lists;
        "beside-unread", "the quiet client beside 45 such lists that are never read": beside::unread;
        "beside-abandoned", "the quiet client beside 16 txns of 128 sorts, each given up after 1 s": beside::abandoned;
        "beside-replays", "the quiet client beside 100 watches from revision 1": beside::replays;
        "beside-connections", "the quiet client beside 1,000 connections with a put or a get each": beside::connections;
    }
    "sizes" {
        "keys-100k", "1 member, 100,000 keys of 256 B": |bench| keys::sized(bench, 100_000, 256);
        "keys-1m", "1 member, 1,000,000 keys of 256 B": |bench| keys::sized(bench, 1_000_000, 256);
        "keys-10m", "1 member, 10,000,000 keys of 256 B": |bench| keys::sized(bench, 10_000_000, 256);
        "data-8g", "1 member, 8 GB in values of 8 KiB": |bench| keys::sized(bench, 1_000_000, 8192);
    }
    "operations" {
        "backup", "1 member with 1 GB: save, restart and restore": operations::backup;
        "catch-up", "3 members with 1 GB: one catches up by snapshot": operations::catch_up;
        "maintenance", "1 member with 1 GB: 500 writes/s during maintenance": operations::maintenance;
    }
    "archive" {
        "archive-cost", "put, with --backup-url on all 3 members and without": archive::cost;
        "archive-restore", "1 member with 2 GB: restore and start, from an archive with 100,000 later writes": archive::recovery;
    }
    "capacity" {
        "put-15k", "3 members, 15 KB puts, 64 in flight": capacity::put;
        "data-2g", "1 member with 2 GB: memory, disk, restart, cold reads, deletion": capacity::two_gigabytes;
        "churn", "1 member, txns of 100 puts beside a compaction every second": pressure::churn;
        "join", "1 member with 2 GB: a new one catches up beside 30 MB/s of writes": pressure::join;
    }
    "huge" {
        "data-30g", "1 member with 30 GB in values of 15 KB; quorate only": capacity::thirty_gigabytes;
    }
}

/// It holds far more than etcd advises.
pub(crate) const QUORATE_ONLY: &str = "data-30g";

/// A txn holds 100 of them, within the default `--max-request-bytes`.
const LARGE_VALUE_BYTES: usize = 15_000;
const PAGE_KEYS: u64 = 500;
/// Beside writes, maintenance is paced and may take minutes.
const LONG_CALL: Duration = Duration::from_secs(900);
/// For the loads that outgrow the default quota.
const LARGE_QUOTA: &str = "--quota-backend-bytes=34359738368";

fn plain(bench: Bench) -> Bench {
    Bench { client: Client::Plain, ..bench }
}

fn go(bench: Bench) -> Bench {
    Bench { client: Client::Go, ..bench }
}

fn cloud(bench: Bench) -> Bench {
    Bench { in_cloud: true, ..plain(bench) }
}

fn tls(bench: Bench) -> Bench {
    Bench { tls: true, ..bench }
}

fn crowd(bench: Bench) -> Bench {
    Bench { connections: 1000, ..bench }
}

fn five(bench: Bench) -> Bench {
    Bench { members: Some(5), ..bench }
}

fn sled(mut bench: Bench) -> Bench {
    if !bench.is_etcd {
        bench.flags.push("--backend=sled".into());
    }
    bench
}
