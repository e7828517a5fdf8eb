//! Loopback ports that no other test, in this process or another, is given.
//!
//! A process claims blocks of ports by locking one file for each, until it exits, so a port stays
//! reserved while its server is down. The Go tests in `e2e/` claim from the same files.

use std::fs::File;
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::sync::Mutex;

const BLOCK: usize = 64;

/// Below every system's ephemeral ports, and clear of the Procfile's.
const RANGES: [Range<u16>; 2] = [12416..19968, 24000..32000];

struct Claims {
    locks: Vec<File>,
    unused: Range<u16>,
}

static CLAIMS: Mutex<Claims> = Mutex::new(Claims { locks: Vec::new(), unused: 0..0 });

/// A port on 127.0.0.1 that is the caller's for as long as this process lives.
pub fn free_port() -> u16 {
    let mut claims = CLAIMS.lock().unwrap();
    loop {
        match claims.unused.next() {
            Some(port) if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() => return port,
            Some(_taken_by_a_stranger) => {}
            None => {
                let (first, lock) = claim_block();
                claims.locks.push(lock);
                claims.unused = first..first + BLOCK as u16;
            }
        }
    }
}

fn claim_block() -> (u16, File) {
    let mut blocks = RANGES.into_iter().flat_map(|range| range.step_by(BLOCK));
    let claimed = blocks.find_map(|first| {
        // Not TMPDIR: ports are shared by the whole machine, so their locks must be too.
        let lock = File::create(format!("/tmp/quorate-test-ports-{first}.lock")).ok()?;
        lock.try_lock().ok()?;
        Some((first, lock))
    });
    claimed.expect("every block of test ports is claimed")
}
