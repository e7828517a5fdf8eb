//! Whether the listeners can be bound.

use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use super::data_dir::check_writable;
use super::without_tls;
use crate::cli::report::Section;
use crate::config::Config;
use crate::net::{Listener, SocketOptions, distinct_sockets};

pub(super) fn check(config: &Config, is_running: bool, mut section: Section) {
    if is_running {
        return section.ok("not tried, since the member is running");
    }
    // Held to the end, so that two URLs on one port show. Without SO_REUSEPORT, which would take
    // connections from the port's owner.
    let mut held = Vec::new();
    let shared = |urls| distinct_sockets(urls).map(|(url, _)| url).collect::<Vec<_>>();
    for (flag, urls) in [
        ("--listen-client-urls", shared(&config.client.listen)),
        ("--listen-client-http-urls", shared(&config.client.listen_http)),
        ("--listen-metrics-urls", shared(&config.client.listen_metrics)),
        ("--listen-peer-urls", config.peer.listen.iter().collect()),
    ] {
        for url in urls {
            let outcome = match url.socket_path() {
                Some(path) => check_socket(path).map_err(|why| format!("{flag}: {why}")),
                None => Listener::bind(&without_tls(url), flag, None, SocketOptions::default())
                    .map(|listener| held.push(listener))
                    .map_err(|error| error.to_string()),
            };
            match outcome {
                Ok(()) => section.ok(format!("{url} is free")),
                Err(why) if config.sockets.reuse_port && why.contains("in use") => {
                    section.warning(why)
                }
                Err(why) => section.fault(why),
            }
        }
    }
}

/// Binding would replace a stale socket file, so this only looks.
fn check_socket(path: &Path) -> Result<(), String> {
    let shown = path.display();
    match path.symlink_metadata() {
        Ok(file) if !file.file_type().is_socket() => {
            Err(format!("{shown} exists and is not a socket; choose another path"))
        }
        Ok(_) if UnixStream::connect(path).is_ok() => {
            Err(format!("another program listens on {shown}; stop it, or choose another path"))
        }
        _ => check_writable(&Path::new(".").join(path.parent().unwrap_or(path))),
    }
}
